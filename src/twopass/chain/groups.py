"""What both kernels do with a group of pieces, before and after sweeping it."""

import math

from twopass.chain.layout import Layout
from twopass.chain.lifting import lift_rows
from twopass.chain.records import GROUP, Inputs, Matrix, Pieces, Scores, Scratch
from twopass.core.checks import Floats
from twopass.core.compile import helper, signed, subroutine, unsigned
from twopass.core.numbers import Number, Value

# A scaled sum of forward * emission * backward below this may have lost terms.
TRUSTED_TOTAL = 2.0**-500


@helper
def group_size(layout: Layout, scratch: Scratch, pieces: Pieces, start: int, stop: int) -> int:
    if layout.per_step:
        return 1
    count, rows = 1, pieces.rows[start]
    while count < min(GROUP, stop - start) and pieces.rows[start + count] <= pieces.rows[start + count - 1]:
        rows += pieces.rows[start + count]
        if rows > len(scratch.factors):
            break
        count += 1
    return count


@helper
def lift_emissions(
    number: Number, layout: Layout, inputs: Inputs, scratch: Scratch, pieces: Pieces, start: int, count: int
) -> bool:
    faint, target = False, 0
    for member in range(count):
        first, rows = pieces.row[start + member] - inputs.origin, pieces.rows[start + member]
        table, shifts = scratch.emissions, scratch.shifts
        faint |= lift_rows(number, layout, inputs.emissions, inputs.states, first, rows, table, target, shifts, target)
        scratch.starts[member], scratch.starts[member + 1] = target, target + rows
        target += rows
    return faint


@helper
def emissions_address(layout: Layout, inputs: Inputs, pieces: Pieces, piece: int) -> int:
    row = pieces.row[max(min(piece, len(pieces.row) - 1), 0)]
    return layout.address(inputs.emissions.logs, (row - inputs.origin) * inputs.states)


@helper
def end_message(pieces: Pieces, piece: int, way: int) -> int:
    """The message that a sweep in this direction starts from."""
    return pieces.left[piece] if way > 0 else pieces.right[piece]


@helper
def end_slot(scratch: Scratch, member: int, way: int) -> int:
    """Where, after those of the rows, the shift of a member's start or end weights is kept."""
    return len(scratch.factors) + 2 * member + (way < 0)


@helper
def shift_at(number: Number, scratch: Scratch, slot: int) -> float:
    return scratch.shifts[unsigned(slot)] if number.guarded else 0.0


@subroutine
def lift_ends(
    number: Number,
    layout: Layout,
    inputs: Inputs,
    scratch: Scratch,
    pieces: Pieces,
    start: int,
    count: int,
    way: int,
    table: Floats,
) -> bool:
    faint = False
    for member in range(count):
        row = scratch.starts[member] if way > 0 else scratch.starts[member + 1] - 1
        source, slot = end_message(pieces, start + member, way), end_slot(scratch, member, way)
        faint |= lift_rows(
            number, layout, inputs.messages, inputs.states, source, signed(1), table, row, scratch.shifts, slot
        )
    return faint


@helper
def gain_of(number: Number, matrix: Matrix, scratch: Scratch, member: int, way: int) -> float:
    """The log scale of the message at the far end of a sweep."""
    if not number.guarded:
        return 0.0
    first, steps = scratch.starts[member] + (way < 0), scratch.starts[member + 1] - scratch.starts[member] - 1
    bulk = number.bulk
    total = bulk.read(scratch.shifts, first, steps)
    for done in range(bulk.lanes, steps, bulk.lanes):
        total = total + bulk.read(scratch.shifts, first + done, steps - done)
    return scratch.shifts[end_slot(scratch, member, way)] + bulk.sum_of(total) + steps * matrix.shift


@helper
def through(number: Number, scratch: Scratch, index: int) -> Value:
    """The weight of all paths through the states at `index`."""
    weighted = number.times(number.load(scratch.forward, index), number.load(scratch.emissions, index))
    return number.times(weighted, number.load(scratch.backward, index))


@helper
def save_message(
    number: Number, states: int, scratch: Scratch, table: Floats, row: int, out: Scores, target: int
) -> float:
    """Save the message at `row` as logs whose largest is 0. Returns what that took out."""
    (logs, tangents), top = out, -math.inf
    for state in range(0, states, number.lanes):
        message = number.load(table, row * scratch.width + state)
        values = number.to_log(message)
        top = max(top, number.largest_of(values))
        number.write(logs, target * states + state, values, states - state)
        if number.dual:
            number.write(tangents, target * states + state, number.tangent(message), states - state)
    if number.modular or top == -math.inf:
        return 0.0
    for index in range(target * states, (target + 1) * states):
        logs[index] -= top
    return top

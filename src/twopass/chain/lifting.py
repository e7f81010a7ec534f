"""Bringing log weights into a number type, inside the kernels.

For a scaled type, the largest log is taken out first. What remains is *faint* if a finite log is so low
that a product of three weights could underflow. While nothing is faint, every zero is a true zero.
"""

import math

from twopass.chain.layout import Layout, Pattern
from twopass.chain.records import Scores
from twopass.core.checks import Floats
from twopass.core.compile import helper, kernel, subroutine
from twopass.core.numbers import Number

_FAINT = -230.0


@helper
def row_width(number: Number, layout: Layout, width: int) -> int:
    """`width`, as a constant where it is one."""
    return number.lanes if layout.narrow else width


@helper
def _exponentiate(number: Number, table: Floats, start: int, stop: int) -> bool:
    """Turn the logs and tangents in `table[:, start:stop]` into numbers. Returns whether any is faint."""
    lowest = number.zero()[0]
    for index in range(start, stop, number.lanes):
        logs, tangents = number.staged(table, index)
        lowest = number.least_above(logs, -math.inf, lowest)
        number.store(table, index, number.from_log(logs, tangents))
    return number.smallest_of(lowest) < _FAINT


@helper
def _lift_run(number: Number, table: Floats, start: int, stop: int) -> bool:
    if number.selective:
        return False
    bulk_stop = start + ((stop - start) & -number.bulk.lanes)
    faint = _exponentiate(number.bulk, table, start, bulk_stop)
    if number.lanes < number.bulk.lanes:
        faint |= _exponentiate(number, table, bulk_stop, stop)
    return faint and number.guarded


@subroutine
def lift_rows(
    number: Number,
    layout: Layout,
    scores: Scores,
    states: int,
    first: int,
    rows: int,
    table: Floats,
    target: int,
    shifts: Floats,
    slot: int,
) -> bool:
    """Lift `rows` rows of `scores` from `first` on, to `table` from row `target` on and `shifts` from `slot` on."""
    lanes = number.lanes
    width = row_width(number, layout, (states + lanes - 1) & -lanes)
    for row in range(rows):
        source, destination = (first + row) * states, (target + row) * width
        shift = 0.0
        if number.guarded:
            top = number.read(scores.logs, source, states, -math.inf)
            for state in range(lanes, width, lanes):
                top = number.larger(top, number.read(scores.logs, source + state, states - state, -math.inf))
            shift = number.largest_of(top)
            shift = shift if shift > -math.inf else 0.0
            number.write(shifts, slot + row, shift)
        for state in range(0, width, lanes):
            logs = number.read(scores.logs, source + state, states - state, -math.inf) - shift
            number.stage(table, destination + state, logs, number.read(scores.tangents, source + state, states - state))
    return _lift_run(number, table, target * width, (target + rows) * width)


@helper
def lift_matrix(
    number: Number, pattern: Pattern, transitions: Scores, offset: int, table: Floats
) -> tuple[float, bool]:
    """Lift the matrix that begins at `offset` in the order of `pattern`. Returns its shift, and whether it is faint."""
    scalar, size, top = number.scalar, len(pattern.slots), -math.inf
    for index in range(size):
        slot = scalar.read(pattern.slots, index)
        log = scalar.read(transitions.logs, offset + slot) if slot >= 0 else -math.inf
        top = scalar.larger(log, top)
        scalar.stage(table, index, log, scalar.read(transitions.tangents, offset + max(slot, 0)))
    shift = top if number.guarded and top > -math.inf else 0.0
    for index in range(0, size, number.lanes):
        logs, tangents = number.staged(table, index)
        number.stage(table, index, logs - shift, tangents)
    return shift, _lift_run(number, table, 0, size)


@kernel
def lift_shared_matrix(number: Number, pattern: Pattern, transitions: Scores, table: Floats) -> tuple[float, bool]:
    return lift_matrix(number, pattern, transitions, 0, table)

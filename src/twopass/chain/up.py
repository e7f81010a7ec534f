"""The kernel that sweeps one way, and what it can record on the way."""

from collections.abc import Callable
from typing import NamedTuple

from twopass.chain.groups import (
    TRUSTED_TOTAL,
    emissions_address,
    end_message,
    end_slot,
    gain_of,
    group_size,
    lift_emissions,
    lift_ends,
    save_message,
    shift_at,
    through,
)
from twopass.chain.layout import Layout
from twopass.chain.lifting import row_width
from twopass.chain.records import Inputs, Matrix, Pieces, Scratch
from twopass.chain.sweep import sweep
from twopass.core.checks import Array, Floats, Ints
from twopass.core.compile import helper, kernel, specialised, unsigned
from twopass.core.numbers import Number, Value


class Paths(NamedTuple):
    """For max: `pointers[row, state]` is the best choice across the step after `row`, and `states` the path.

    `pointers` has 8 spare entries at its end.
    """

    pointers: Array
    states: Ints


class Logs(NamedTuple):
    """Where to write each row's message as logs, and whether with that row's emission."""

    table: Floats
    inclusive: bool


@kernel
def up(
    number: Number,
    layout: Layout,
    inputs: Inputs,
    matrix: Matrix,
    scratch: Scratch,
    pieces: Pieces,
    start: int,
    stop: int,
    way: int,
    chained: bool,
    closes: bool,
    gains: Floats,
    record: Paths | Logs | None,
) -> int:
    """Sweep pieces `start:stop` one way, adding the log weight that each gains to `gains[0, piece]`.

    If it `closes`, a piece takes in the weights at its far end, and `gains[1, piece]` gets the tangent of its
    total. Otherwise the message that leaves it is saved. `chained` pieces need that, so they go in turn.
    Returns the first piece that it could not finish exactly.
    """
    table = scratch.forward
    while start != stop:
        count = 1 if chained else group_size(layout, scratch, pieces, start, stop)
        faint = lift_emissions(number, layout, inputs, scratch, pieces, start, count) | matrix.faint
        faint |= lift_ends(number, layout, inputs, scratch, pieces, start, count, way, table)
        following = start + (way if chained else count)
        coming = emissions_address(layout, inputs, pieces, following)
        if not sweep(layout, number, inputs, matrix, scratch, table, count, pieces.step[start], way, faint, coming):
            return start
        if closes:
            lift_ends(number, layout, inputs, scratch, pieces, start, count, -way, scratch.backward)
        for member in range(count):
            piece = start + member
            first, rows = scratch.starts[member], pieces.rows[piece]
            far = first + rows - 1 if way > 0 else first
            gain = gain_of(number, matrix, scratch, member, way)
            state = -1
            if not closes:
                target = end_message(pieces, piece, -way) - way
                gain += save_message(number, inputs.states, scratch, table, far, inputs.messages, target)
            else:
                total = _close(number, inputs, scratch, far)
                if number.guarded and total[0] < TRUSTED_TOTAL:
                    return piece
                gain += number.to_log(total) + shift_at(number, scratch, far)
                gain += shift_at(number, scratch, end_slot(scratch, member, -way))
                gains[1, piece], state = number.tangent(total), number.witness(total)
            _record(record, number, layout, inputs, matrix, scratch, pieces, piece, member, way, gains[0, piece], state)
            gains[0, piece] += gain
        start = following
    return stop


@helper
def _close(number: Number, inputs: Inputs, scratch: Scratch, row: int) -> Value:
    scalar = number.scalar
    total = scalar.zero()
    for state in range(inputs.states):
        total = scalar.plus(total, scalar.witnessed(through(scalar, scratch, row * scratch.width + state), state))
    return scalar.settle(total)


@specialised
def _record(record: type | None) -> Callable[..., None]:
    """Keep what the query wants of one piece. `state` is the best one at its far end, or -1 if it is not closed."""
    if record is None:
        return _record_nothing
    return _record_path if record is Paths else _record_logs


def _record_nothing(*_: object) -> None:
    pass


def _record_path(
    record: Paths,
    number: Number,
    layout: Layout,
    inputs: Inputs,
    matrix: Matrix,
    scratch: Scratch,
    pieces: Pieces,
    piece: int,
    member: int,
    way: int,
    offset: float,
    state: int,
) -> None:
    width, row, steps = row_width(number, layout, scratch.width), pieces.row[piece], pieces.rows[piece] - 1
    source, size, bulk = (scratch.starts[member] + (way > 0)) * width, steps * width, number.bulk
    for index in range(0, size, bulk.lanes):
        witnesses = bulk.witness(bulk.load(scratch.forward, source + index))
        bulk.write(record.pointers, row * width + index, witnesses, size - index)
    if state >= 0:
        record.states[row + steps] = state
        _follow(record, width, row + steps, row)


@helper
def _follow(paths: Paths, width: int, row: int, stop: int) -> None:
    way = 1 if stop > row else -1
    state, pointer = unsigned(paths.states[row]), (row + min(way, 0)) * width
    # When a row's pointers fit one word, it is loaded before the state is known, which halves the wait.
    while row != stop and width <= 8:
        word = unsigned(0)
        for byte in range(8):
            word |= unsigned(paths.pointers[unsigned(pointer + byte)]) << unsigned(8 * byte)
        state = (word >> (state << unsigned(3))) & unsigned(255)
        row, pointer = row + way, pointer + way * width
        paths.states[unsigned(row)] = state
    while row != stop:
        state = unsigned(paths.pointers[unsigned(pointer) + state])
        row, pointer = row + way, pointer + way * width
        paths.states[unsigned(row)] = state


@kernel
def follow(paths: Paths, width: int, row: int, stop: int) -> None:
    """Extend the path from `row`, where it is known, to `stop`."""
    _follow(paths, width, row, stop)


def _record_logs(
    record: Logs,
    number: Number,
    layout: Layout,
    inputs: Inputs,
    matrix: Matrix,
    scratch: Scratch,
    pieces: Pieces,
    piece: int,
    member: int,
    way: int,
    offset: float,
    state: int,
) -> None:
    states, rows, first = inputs.states, pieces.rows[piece], scratch.starts[member]
    scale = offset + shift_at(number, scratch, end_slot(scratch, member, way))
    for done in range(rows):
        row = done if way > 0 else rows - 1 - done
        target = pieces.row[piece] + row
        for at in range(0, states if row < pieces.owned[piece] else 0, number.lanes):
            if done:
                logs = number.to_log(number.load(scratch.forward, (first + row) * scratch.width + at)) + scale
            else:
                # The lifted copy of the first message may have lost its faint entries.
                entry = end_message(pieces, piece, way) * states
                logs = number.read(inputs.messages.logs, entry + at, states - at) + offset
            if record.inclusive:
                logs = logs + number.read(inputs.emissions.logs, (target - inputs.origin) * states + at, states - at)
            number.write(record.table, target * states + at, logs, states - at)
        scale += shift_at(number, scratch, first + row) + matrix.shift

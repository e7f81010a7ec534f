"""The two chain kernels. Each takes the pieces `start:stop` and returns the first that it could not finish."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from twopass.chain.layout import Layout
from twopass.chain.lifting import lift_rows, row_width
from twopass.chain.records import FIRST_CUT, GROUP, Inputs, Matrix, Pieces, Scores, Scratch
from twopass.chain.sweep import lift_step, sweep, terms_of
from twopass.core.checks import Array, Floats, Ints
from twopass.core.compile import helper, kernel, specialised, subroutine
from twopass.core.numbers import Number, Scaled, Value

# A scaled sum of forward * emission * backward below this may have lost terms.
_TRUSTED_TOTAL = 2.0**-500


class Paths(NamedTuple):
    """For max: `pointers[row, state]` is the best choice across the step after `row`, and `states` the path."""

    pointers: Array
    states: Ints


class Logs(NamedTuple):
    """Where to write each row's message as logs, and whether with that row's emission."""

    table: Floats
    inclusive: bool


class Pairs(NamedTuple):
    """Where pair marginals go: one K x K matrix for each step, or their sum. `sums` is zeroed scratch by term."""

    out: Floats
    each_step: bool
    sums: Floats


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
    """Sweep each piece one way, adding the log weight that it gains to `gains[0, piece]`.

    If it `closes`, a piece takes in the weights at its far end, and `gains[1, piece]` gets the tangent of its
    total. Otherwise the message that leaves it is saved. `chained` pieces need that, so they go in turn.
    """
    table = scratch.forward
    while start != stop:
        count = 1 if chained else _group_size(layout, scratch, pieces, start, stop)
        faint = _lift_emissions(number, layout, inputs, scratch, pieces, start, count) | matrix.faint
        faint |= _lift_ends(number, layout, inputs, scratch, pieces, start, count, way, table)
        if not sweep(layout, number, inputs, matrix, scratch, table, count, pieces.step[start], way, faint):
            return start
        if closes:
            _lift_ends(number, layout, inputs, scratch, pieces, start, count, -way, scratch.backward)
        for member in range(count):
            piece = start + member
            first, rows = scratch.starts[member], pieces.rows[piece]
            far = first + rows - 1 if way > 0 else first
            gain = _gain(number, matrix, scratch, member, way)
            state = -1
            if not closes:
                gain += _save_message(
                    number,
                    inputs.states,
                    scratch,
                    table,
                    far,
                    inputs.messages,
                    _end(pieces, piece, -way) - way,
                )
            else:
                total = _close(number, inputs, scratch, far)
                if number.guarded and total[0] < _TRUSTED_TOTAL:
                    return piece
                gain += _closing_gain(number, scratch, member, far, -way) + number.to_log(total)
                gains[1, piece], state = number.tangent(total), number.witness(total)
            _record(
                record,
                number,
                layout,
                inputs,
                matrix,
                scratch,
                pieces,
                piece,
                member,
                way,
                gains[0, piece],
                state,
            )
            gains[0, piece] += gain
        start += way if chained else count
    return stop


@kernel
def down(
    number: Scaled,
    layout: Layout,
    inputs: Inputs,
    forward: Matrix,
    backward: Matrix,
    scratch: Scratch,
    pieces: Pieces,
    start: int,
    stop: int,
    gains: Floats,
    exits: Scores,
    marginals: Floats,
    pairs: Pairs | None,
) -> int:
    """Sweep each piece both ways. marginals[t] is forward * emission * backward at t, normalised.

    `gains[piece]` is what a piece adds to log Z, and `exits` get the messages that leave it at cuts.
    `marginals` may be empty.
    """
    while start != stop:
        count = _group_size(layout, scratch, pieces, start, stop)
        step = pieces.step[start]
        faint = _lift_emissions(number, layout, inputs, scratch, pieces, start, count) | forward.faint
        if pairs is not None:
            for row in range(scratch.starts[count]):
                scratch.factors[row] = 1.0
        for way in (1, -1):
            matrix, table = (forward, scratch.forward) if way > 0 else (backward, scratch.backward)
            faint_end = _lift_ends(number, layout, inputs, scratch, pieces, start, count, way, table)
            if not sweep(layout, number, inputs, matrix, scratch, table, count, step, way, faint | faint_end):
                return start
            for member in range(count):
                far, beyond = (
                    scratch.starts[member + (way > 0)] - (way > 0),
                    _end(pieces, start + member, -way),
                )
                if beyond >= FIRST_CUT:
                    gain = _save_message(number, inputs.states, scratch, table, far, exits, beyond - way)
                else:
                    gain = _shift(number, scratch, far)
                if way > 0:
                    gains[start + member] = gain + _gain(number, matrix, scratch, member, way)
        for member in range(count):
            piece = start + member
            log_total = _combine(
                number, layout, inputs.states, scratch, pieces, piece, member, marginals, pairs
            )
            if math.isnan(log_total):
                return piece
            if pieces.right[piece] < FIRST_CUT:
                gains[piece] += log_total + _shift(number, scratch, _end_slot(scratch, member, -1))
            if pairs is not None:
                _share_pairs(number, layout, inputs, forward, scratch, pieces.step[piece], member, pairs)
        start += count
    return stop


@helper
def _group_size(layout: Layout, scratch: Scratch, pieces: Pieces, start: int, stop: int) -> int:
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
def _lift_emissions(
    number: Number, layout: Layout, inputs: Inputs, scratch: Scratch, pieces: Pieces, start: int, count: int
) -> bool:
    faint, target = False, 0
    for member in range(count):
        first, rows = pieces.row[start + member] - inputs.origin, pieces.rows[start + member]
        faint |= lift_rows(
            number,
            layout,
            inputs.emissions,
            inputs.states,
            first,
            rows,
            scratch.emissions,
            target,
            scratch.shifts,
            target,
        )
        scratch.starts[member], scratch.starts[member + 1] = target, target + rows
        target += rows
    return faint


@helper
def _end(pieces: Pieces, piece: int, way: int) -> int:
    """The message that a sweep in this direction starts from."""
    return pieces.left[piece] if way > 0 else pieces.right[piece]


@helper
def _end_slot(scratch: Scratch, member: int, way: int) -> int:
    """Where, after those of the rows, the shift of a member's start or end weights is kept."""
    return len(scratch.factors) + 2 * member + (way < 0)


@helper
def _shift(number: Number, scratch: Scratch, slot: int) -> float:
    return scratch.shifts[np.uint64(slot)] if number.guarded else 0.0


@subroutine
def _lift_ends(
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
        source, slot = _end(pieces, start + member, way), _end_slot(scratch, member, way)
        faint |= lift_rows(
            number,
            layout,
            inputs.messages,
            inputs.states,
            source,
            np.int64(1),
            table,
            row,
            scratch.shifts,
            slot,
        )
    return faint


@helper
def _gain(number: Number, matrix: Matrix, scratch: Scratch, member: int, way: int) -> float:
    """The log scale of the message at the far end of a sweep."""
    if not number.guarded:
        return 0.0
    first, steps = scratch.starts[member] + (way < 0), scratch.starts[member + 1] - scratch.starts[member] - 1
    bulk = number.bulk
    total = bulk.read(scratch.shifts, first, steps)
    for done in range(bulk.lanes, steps, bulk.lanes):
        total = bulk.sum(total, bulk.read(scratch.shifts, first + done, steps - done))
    return scratch.shifts[_end_slot(scratch, member, way)] + bulk.sum_of(total) + steps * matrix.shift


@helper
def _closing_gain(number: Number, scratch: Scratch, member: int, row: int, way: int) -> float:
    return _shift(number, scratch, row) + _shift(number, scratch, _end_slot(scratch, member, way))


@helper
def _close(number: Number, inputs: Inputs, scratch: Scratch, row: int) -> Value:
    scalar = number.scalar
    total = scalar.zero()
    for state in range(inputs.states):
        total = scalar.plus(
            total, scalar.witnessed(_through(scalar, scratch, row * scratch.width + state), state)
        )
    return scalar.settle(total)


@helper
def _through(number: Number, scratch: Scratch, index: int) -> Value:
    """The weight of all paths through the states at `index`."""
    weighted = number.times(number.load(scratch.forward, index), number.load(scratch.emissions, index))
    return number.times(weighted, number.load(scratch.backward, index))


@helper
def _save_message(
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


@specialised
def _record(record: type | None) -> Callable[..., None]:
    """Keep what the query wants of one piece. `state` is the best one at its far end, or -1 if it is not closed."""
    return {Paths: _record_path, Logs: _record_logs, None: _record_nothing}[record]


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
    state, pointer = np.uint64(paths.states[row]), (row + min(way, 0)) * width
    while row != stop:
        state = np.uint64(paths.pointers[np.uint64(pointer) + state])
        row, pointer = row + way, pointer + way * width
        paths.states[np.uint64(row)] = state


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
    scale = offset + _shift(number, scratch, _end_slot(scratch, member, way))
    for done in range(rows):
        row = done if way > 0 else rows - 1 - done
        target = pieces.row[piece] + row
        for at in range(0, states if row < pieces.owned[piece] else 0, number.lanes):
            if done:
                logs = number.sum(
                    number.to_log(number.load(scratch.forward, (first + row) * scratch.width + at)), scale
                )
            else:
                # The lifted copy of the first message may have lost its faint entries.
                logs = number.sum(
                    number.read(inputs.messages.logs, _end(pieces, piece, way) * states + at, states - at),
                    offset,
                )
            if record.inclusive:
                logs = number.sum(
                    logs,
                    number.read(inputs.emissions.logs, (target - inputs.origin) * states + at, states - at),
                )
            number.write(record.table, target * states + at, logs, states - at)
        scale += _shift(number, scratch, first + row) + matrix.shift


@helper
def _combine(
    number: Scaled,
    layout: Layout,
    states: int,
    scratch: Scratch,
    pieces: Pieces,
    piece: int,
    member: int,
    marginals: Floats,
    pairs: Pairs | None,
) -> float:
    """Write a piece's marginals. Returns the log of the sum at its last row, or NaN if the range was lost.

    For `pairs`, it leaves forward * emission in `forward`, and marginal / forward in `backward`.
    """
    lanes, width = number.lanes, row_width(number, layout, scratch.width)
    first, owned = scratch.starts[member], pieces.owned[piece] if len(marginals) else 0
    target, total = pieces.row[piece] * states, number.scalar.zero()
    for row in range(pieces.rows[piece]):
        at = (first + row) * width
        sums = _through(number, scratch, at)
        for state in range(lanes, width, lanes):
            sums = number.plus(sums, _through(number, scratch, at + state))
        total = number.settle(number.total(sums))
        if number.guarded and total[0] < _TRUSTED_TOTAL:
            return math.nan
        inverse = number.inverse(total)
        for state in range(0, width, lanes):
            share = number.times(_through(number, scratch, at + state), inverse)
            if row < owned:
                number.write(marginals, target + row * states + state, number.result(share), states - state)
            if pairs is not None:
                message = number.load(scratch.forward, at + state)
                arriving = number.scale(
                    number.times(share, number.inverse(message)), scratch.factors[first + row]
                )
                number.store(scratch.backward, at + state, arriving)
                number.store(
                    scratch.forward,
                    at + state,
                    number.times(message, number.load(scratch.emissions, at + state)),
                )
    return number.to_log(total)


@subroutine
def _share_pairs(
    number: Scaled,
    layout: Layout,
    inputs: Inputs,
    matrix: Matrix,
    scratch: Scratch,
    step: int,
    member: int,
    pairs: Pairs,
) -> None:
    """pair[t, i, j] = forward[t, i] * transition[i, j] * backward[t + 1, j], on the tables that `_combine` left."""
    lanes, width = number.lanes, scratch.width
    first, steps = scratch.starts[member], scratch.starts[member + 1] - scratch.starts[member] - 1
    together = 1 if layout.per_step or pairs.each_step else max(steps, 1)
    for done in range(0, steps, together):
        lift_step(layout, number, inputs, matrix, scratch, step, done, np.int64(1))
        for state in range(0, width, lanes):
            first_term, stop_term = terms_of(number, matrix, state)
            for term in range(first_term, stop_term):
                total, source = number.zero(), matrix.pattern.sources[term]
                for at in range((first + done) * width, (first + done + together) * width, width):
                    leaving = layout.sources_within(number, scratch.forward, at, source, width)
                    total = number.plus(
                        total, number.times(leaving, number.load(scratch.backward, at + width + state))
                    )
                share = number.result(number.times(total, number.load(matrix.table, term * lanes)))
                number.write(
                    pairs.sums, term * lanes, number.sum(number.read(pairs.sums, term * lanes), share)
                )
        if pairs.each_step:
            offset = (step + done) * inputs.states**2
            for index in range(len(pairs.sums)):
                if matrix.pattern.slots[index] >= 0:
                    pairs.out[offset + matrix.pattern.slots[index]] = pairs.sums[index]
                pairs.sums[index] = 0.0

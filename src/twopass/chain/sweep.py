"""The recurrence that every chain query runs, in either direction:

    next[j] = sum over i of message[i] * emission[i] * transition[i, j]

A message leaves out its own row's emission. Backwards, the matrix is transposed.

Scaled numbers are exact as long as this guard holds. Underflow inside one step costs an entry of `next`
less than K * 2**-820, so an entry above 2**-700 is right whatever was lost on the way to it. An entry
that is zero is right when no input is faint. Anything else ends the sweep, and the caller goes wide.
"""

import math
from collections.abc import Callable

from twopass.chain.layout import SCALED_WINDOW, Layout
from twopass.chain.lifting import lift_matrix, row_width
from twopass.chain.records import Inputs, Matrix, Scratch
from twopass.core.checks import Floats
from twopass.core.compile import helper, specialised, unsigned
from twopass.core.numbers import Number, Scaled, Value

_TRUSTED = 2.0**-700
_WIDEST_RATIO = SCALED_WINDOW**2 / 2.0**20


@specialised
def sweep(layout: Layout) -> Callable[..., bool]:
    """Fill `table` for the group's `count` pieces, from the message at each one's first row (last, if `way` is -1).

    Pieces come longest first, and with per-step transitions, which begin at `step`, one at a time.
    Meanwhile it fetches the rows at the address `coming` into cache. Returns False if the range was lost.
    """
    return _sweep_in_registers if layout.narrow else _sweep_in_memory


def _sweep_in_registers(
    layout: Layout,
    number: Number,
    inputs: Inputs,
    matrix: Matrix,
    scratch: Scratch,
    table: Floats,
    count: int,
    step: int,
    way: int,
    faint: bool,
    coming: int,
) -> bool:
    lanes, starts, watched, done = number.lanes, scratch.starts, inputs.states * faint, 0
    # A step is mostly latency, so the pieces of a group take turns until one is left.
    while count > 1:
        if starts[count] - starts[count - 1] <= done + 1:
            count -= 1
            continue
        fine, ends, offset = True, starts[way < 0 :], (done if way > 0 else -1 - done) * lanes
        for member in range(count):
            at = ends[member] * lanes + offset
            weighted = number.times(number.load(table, at), number.load(scratch.emissions, at))
            message = layout.product(number, weighted, matrix.table)
            number.store(table, at + way * lanes, message)
            fine &= layout.in_window(number, message, watched)
            coming = layout.fetch_row(coming, inputs.states)
        done += 1
        if not (fine or _rebalance_group(layout, number, inputs.states, scratch, table, count, done, way, faint)):
            return False
    row = _row(scratch, 0, done, way)
    message = number.load(table, row * lanes)
    while done < starts[1] - 1:
        if layout.per_step:
            faint |= lift_step(layout, number, inputs, matrix, scratch, step, row, way)
        weighted = number.times(message, number.load(scratch.emissions, row * lanes))
        message = layout.product(number, weighted, matrix.table)
        row, done, coming = row + way, done + 1, layout.fetch_row(coming, inputs.states)
        number.store(table, row * lanes, message)
        if not layout.in_window(number, message, inputs.states * faint):
            if not _rebalance(number, inputs.states, scratch, table, row, way, faint):
                return False
            message = number.load(table, row * lanes)
    return True


def _sweep_in_memory(
    layout: Layout,
    number: Number,
    inputs: Inputs,
    matrix: Matrix,
    scratch: Scratch,
    table: Floats,
    count: int,
    step: int,
    way: int,
    faint: bool,
    coming: int,
) -> bool:
    lanes, width, starts, weighted = number.lanes, scratch.width, scratch.starts, scratch.weighted
    # A diagonal may begin before its row or end after it, so a pack of zeros lies between the rows.
    stride = width + lanes
    for member in range(count + 1):
        number.store(weighted, member * stride, number.zero())
    for done in range(starts[1] - 1):
        while starts[count] - starts[count - 1] <= done + 1:
            count -= 1
        if layout.per_step:
            faint |= lift_step(layout, number, inputs, matrix, scratch, step, _row(scratch, 0, done, way), way)
        for member in range(count):
            at = _row(scratch, member, done, way) * width
            for state in range(0, width, lanes):
                value = number.times(number.load(table, at + state), number.load(scratch.emissions, at + state))
                number.store(weighted, member * stride + lanes + state, value)
        fine = True
        for state in range(0, width, lanes):
            watched, member = (inputs.states - state) * faint, 0
            while number.light and member + 4 <= count:
                for message in _four_sums(layout, number, matrix, weighted, member * stride + lanes, stride, state):
                    number.store(table, _row(scratch, member, done + 1, way) * width + state, message)
                    fine &= layout.in_window(number, message, watched)
                    member += 1
            while member < count:
                message = _one_sum(layout, number, matrix, weighted, member * stride + lanes, state)
                number.store(table, _row(scratch, member, done + 1, way) * width + state, message)
                fine &= layout.in_window(number, message, watched)
                member += 1
        if not (fine or _rebalance_group(layout, number, inputs.states, scratch, table, count, done + 1, way, faint)):
            return False
    return True


@helper
def _rebalance_group(
    layout: Layout,
    number: Number,
    states: int,
    scratch: Scratch,
    table: Floats,
    count: int,
    done: int,
    way: int,
    faint: bool,
) -> bool:
    width = row_width(number, layout, scratch.width)
    for member in range(count):
        row, fine = _row(scratch, member, done, way), True
        for state in range(0, width, number.lanes):
            fine &= layout.in_window(number, number.load(table, row * width + state), (states - state) * faint)
        if not (fine or _rebalance(number, states, scratch, table, row, way, faint)):
            return False
    return True


@helper
def _row(scratch: Scratch, member: int, done: int, way: int) -> int:
    return scratch.starts[unsigned(member)] + done if way > 0 else scratch.starts[unsigned(member + 1)] - 1 - done


@helper
def terms_of(number: Number, matrix: Matrix, state: int) -> tuple[int, int]:
    """The terms of the pack that begins at `state`."""
    pack = unsigned(state) // unsigned(number.lanes)
    return matrix.pattern.first_term[pack], matrix.pattern.first_term[pack + unsigned(1)]


@helper
def _one_sum(layout: Layout, number: Number, matrix: Matrix, weighted: Floats, row: int, state: int) -> Value:
    total = number.zero()
    first, stop = terms_of(number, matrix, state)
    for term in range(first, stop):
        source = matrix.pattern.sources[unsigned(term)] if layout.diagonal else term - first
        weights = number.load(matrix.table, term * number.lanes)
        total = number.plus(total, number.times(layout.sources(number, weighted, row, source), weights))
    return total


@helper
def _four_sums(
    layout: Layout, number: Number, matrix: Matrix, weighted: Floats, row: int, stride: int, state: int
) -> tuple[Value, ...]:
    """`_one_sum` for four rows, which keeps the multipliers busy instead of waiting for the matrix."""
    a = b = c = d = number.zero()
    first, stop = terms_of(number, matrix, state)
    for term in range(first, stop):
        source = matrix.pattern.sources[unsigned(term)] if layout.diagonal else term - first
        weights = number.load(matrix.table, term * number.lanes)
        a = number.plus(a, number.times(layout.sources(number, weighted, row, source), weights))
        b = number.plus(b, number.times(layout.sources(number, weighted, row + stride, source), weights))
        c = number.plus(c, number.times(layout.sources(number, weighted, row + 2 * stride, source), weights))
        d = number.plus(d, number.times(layout.sources(number, weighted, row + 3 * stride, source), weights))
    return a, b, c, d


@specialised
def lift_step(layout: Layout) -> Callable[..., bool]:
    """Lift the matrix of the step that leaves `row`. Returns whether it is faint."""
    return _lift_step if layout.per_step else lambda layout, number, inputs, matrix, scratch, step, row, way: False


def _lift_step(
    layout: Layout, number: Number, inputs: Inputs, matrix: Matrix, scratch: Scratch, step: int, row: int, way: int
) -> bool:
    offset = (step + row + min(way, 0)) * inputs.states**2
    shift, faint = lift_matrix(number, matrix.pattern, inputs.transitions, offset, matrix.table)
    scratch.shifts[row] += shift
    return faint


@specialised
def _rebalance(number: Number) -> Callable[..., bool]:
    """Bring the message at `row` back into its window. Returns False if that cannot be done exactly."""
    return _rescale if number.guarded else _settle


def _settle(number: Number, states: int, scratch: Scratch, table: Floats, row: int, way: int, faint: bool) -> bool:
    for index in range(row * scratch.width, (row + 1) * scratch.width, number.lanes):
        number.store(table, index, number.settle(number.load(table, index)))
    return True


def _rescale(number: Scaled, states: int, scratch: Scratch, table: Floats, row: int, way: int, faint: bool) -> bool:
    start, highest, lowest = row * scratch.width, 0.0, math.inf
    for index in range(start, start + states):
        weight = number.scalar.load(table, index)[0]
        if weight > 0.0:
            highest, lowest = max(highest, weight), min(lowest, weight)
        elif faint:
            return False
    if highest == 0.0:
        return True
    if lowest < _TRUSTED or highest > lowest * _WIDEST_RATIO:
        return False
    factor = 1 / (math.sqrt(highest) * math.sqrt(lowest))
    for index in range(start, start + scratch.width, number.lanes):
        number.store(table, index, number.scale(number.load(table, index), factor))
    scratch.shifts[row - way] -= math.log(factor)
    if way > 0:
        scratch.factors[row] = factor
    return True

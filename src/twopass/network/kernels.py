"""The passes over a network's program (see `tiles`). `values` and `shares` hold all its tables, end to end."""

import math
from typing import NamedTuple

from twopass.core.checks import Array, Floats, Ints
from twopass.core.compile import helper, kernel, signed, unsigned
from twopass.core.numbers import Number, Scaled, Value
from twopass.core.random import draw, stream
from twopass.network.program import Program
from twopass.network.tiles import ADJACENT, SAME

# The smallest product that scaled numbers are trusted with.
SMALLEST_SCALED = 1e-290


class Tables(NamedTuple):
    """For scaled numbers, each table is used times `scales[t]`, which makes its largest entry 1.

    `lowest[t]` is its smallest entry above zero, before that.
    """

    values: Floats
    scales: Floats
    lowest: Floats


class _Step(NamedTuple):
    """One step's shape, and where its modes, offsets, inputs and result are."""

    slots: int
    rows: int
    repeats: int
    stride: int
    modes: int
    outer: int
    inner: int
    first_input: int
    inputs: int
    table: int


@helper
def _step(program: Program, index: int) -> _Step:
    shapes, first = program.shapes, program.first_input[index]
    inputs, repeats, modes = program.first_input[index + 1] - first, shapes[index, 2], shapes[index, 4]
    table = len(program.offsets) - 1 - len(shapes) + index
    outer = modes + inputs
    slots, rows, stride, inner = shapes[index, 0], shapes[index, 1], shapes[index, 3], outer + inputs * repeats
    return _Step(slots, rows, repeats, stride, modes, outer, inner, first, inputs, table)


@helper
def _at(array: Array, index: int) -> int:
    return signed(array[unsigned(index)])


@helper
def _locate(program: Program, step: _Step, which: int, repeat: int, slot: int, row: int) -> tuple[int, int, int]:
    """An input's table, its outer offset, and where its inner offsets from `row` on are in `indices`."""
    outer = _at(program.indices, step.outer + which * step.repeats + repeat)
    inner = step.inner + (which * step.slots + slot) * step.stride + row
    return _at(program.inputs, step.first_input + which), outer, inner


@helper
def _product(number: Number, program: Program, tables: Tables, step: _Step, repeat: int, slot: int, row: int) -> Value:
    product = number.one()
    for which in range(step.inputs):
        table, outer, inner = _locate(program, step, which, repeat, slot, row)
        base, mode = _at(program.offsets, table) + outer, _at(program.indices, step.modes + which)
        if number.lanes == 1 or mode == SAME:
            value = number.load_spread(tables.values, base + _at(program.indices, inner))
        elif mode == ADJACENT:
            value = number.load(tables.values, base + _at(program.indices, inner), step.rows - row)
        else:
            value = number.gather(tables.values, base, program.indices, inner)
        if number.guarded:
            value = number.scale(value, tables.scales[unsigned(table)])
        product = number.times(product, value)
        if which & 127 == 127:
            product = number.settle(product)
    return product


@kernel
def up(
    number: Number, program: Program, tables: Tables, start: int, stop: int, first_repeat: int, stop_repeat: int
) -> bool:
    """result[repeat, row] = sum over slots of the product of the inputs, for part of steps `start:stop`.

    Returns False, before anything is lost, if a product of scaled numbers could underflow.
    """
    for index in range(start, stop):
        step = _step(program, index)
        if number.guarded:
            smallest = 1.0
            for which in range(step.first_input, step.first_input + step.inputs):
                smallest *= min(tables.lowest[program.inputs[which]] * tables.scales[program.inputs[which]], 1.0)
            if smallest < SMALLEST_SCALED:
                return False
        highest = number.zero()[0]
        lowest = highest + tables.lowest[step.table]
        for repeat in range(first_repeat, min(stop_repeat, step.repeats)):
            target = program.offsets[step.table] + repeat * step.rows
            for row in range(0, step.rows, number.lanes):
                total = number.zero()
                for slot in range(step.slots):
                    total = number.plus(total, _product(number, program, tables, step, repeat, slot, row))
                number.store(tables.values, target + row, number.settle(total), step.rows - row)
                highest, lowest = number.larger(total[0], highest), number.least_above(total[0], 0.0, lowest)
        if number.guarded:
            tables.scales[step.table] = min(tables.scales[step.table], 1 / max(number.largest_of(highest), 1e-300))
            tables.lowest[step.table] = number.smallest_of(lowest)
    return True


@kernel
def down(
    number: Scaled,
    program: Program,
    tables: Tables,
    shares: Floats,
    start: int,
    stop: int,
    first_repeat: int,
    stop_repeat: int,
) -> None:
    """Divide each result's share among its slots, and add a slot's part to the share of each of its factors."""
    plain = number.plain
    for index in range(stop - 1, start - 1, -1):
        step = _step(program, index)
        for repeat in range(first_repeat, min(stop_repeat, step.repeats)):
            source = program.offsets[step.table] + repeat * step.rows
            for row in range(0, step.rows, number.lanes):
                count = step.rows - row
                above = plain.load(shares, source + row, count)
                inverse = number.inverse(number.load(tables.values, source + row, count))
                for slot in range(step.slots):
                    fraction = number.times(_product(number, program, tables, step, repeat, slot, row), inverse)
                    share = plain.times(above, number.to_plain(fraction))
                    for which in range(step.inputs):
                        table, outer, inner = _locate(program, step, which, repeat, slot, row)
                        base, mode = (_at(program.offsets, table) + outer, _at(program.indices, step.modes + which))
                        if mode == SAME:
                            plain.scalar.accumulate(shares, base + _at(program.indices, inner), plain.total(share))
                        elif mode == ADJACENT:
                            plain.accumulate(shares, base + _at(program.indices, inner), share, count)
                        else:
                            plain.scatter(shares, base, program.indices, inner, share)


@kernel
def traceback(
    number: Number, program: Program, tables: Tables, known: int, choices: Ints, scores: Floats, entries: Ints
) -> None:
    """From the last step back, take the slot in `choices` for the first `known` and the best one after.

    `entries[t]` gets the entry of table t that is used, and `scores[point, slot]` what each slot offers.
    """
    for point in range(len(choices)):
        step = _step(program, len(choices) - 1 - point)
        repeat, row = divmod(entries[step.table], step.rows)
        best, best_score = 0, -math.inf
        for slot in range(step.slots):
            score = _product(number, program, tables, step, repeat, slot, row)[0]
            if len(scores):
                scores[point, slot] = score
            if score > best_score:
                best, best_score = slot, score
        if point >= known:
            choices[point] = best
        for which in range(step.inputs):
            table, outer, inner = _locate(program, step, which, repeat, choices[point], row)
            entries[table] = outer + _at(program.indices, inner)


@kernel
def sample(
    number: Scaled,
    program: Program,
    tables: Tables,
    key: int,
    first: int,
    wanted: Ints,
    entries: Array,
    scratch: tuple[Floats, Ints, Ints],
) -> None:
    """`traceback` with random slots, for samples `first` onwards: table t's entries go to `entries[wanted[t]]`.

    Samples that reach the same row share its running sums, which are cached in `cumulative`.
    """
    cumulative, stamps, chosen = scratch
    count = entries.shape[1]
    for index in range(len(program.shapes) - 1, -1, -1):
        step, step_key = _step(program, index), stream(key, index)
        reached = entries[wanted[step.table]]
        for which in range(min(len(stamps), step.rows * step.repeats)):
            stamps[which] = -1
        for member in range(count):
            entry = _at(reached, member)
            repeat, row = divmod(entry, step.rows) if entry >= step.rows else (0, entry)
            cached = entry & (len(stamps) - 1)
            sums = cached * step.slots
            if _at(stamps, cached) != entry:
                stamps[cached], total = entry, 0.0
                inverse = number.inverse(number.load(tables.values, program.offsets[step.table] + entry))
                for slot in range(step.slots):
                    product = _product(number, program, tables, step, repeat, slot, row)
                    total += number.result(number.times(product, inverse))
                    cumulative[sums + slot] = total
            slot = draw(step_key, first + member, cumulative, sums, sums + step.slots) - sums
            chosen[0, unsigned(member)], chosen[1, unsigned(member)] = repeat, slot * step.stride + row
        for which in range(step.inputs):
            table, _, inner = _locate(program, step, which, 0, 0, 0)
            if wanted[table] >= 0:
                out, outer = entries[wanted[table]], step.outer + which * step.repeats
                for member in range(unsigned(count)):
                    base = _at(program.indices, outer + chosen[0, member])
                    out[member] = base + _at(program.indices, inner + chosen[1, member])

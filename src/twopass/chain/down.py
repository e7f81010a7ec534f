"""The kernel that sweeps both ways, and turns the two tables into marginals."""

import math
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
from twopass.chain.records import FIRST_CUT, Inputs, Matrix, Pieces, Scores, Scratch
from twopass.chain.sweep import lift_step, sweep, terms_of
from twopass.core.checks import Floats
from twopass.core.compile import helper, kernel, signed, subroutine
from twopass.core.numbers import Scaled


class Pairs(NamedTuple):
    """Where pair marginals go: one K x K matrix for each step, or their sum. `sums` is zeroed scratch by term."""

    out: Floats
    each_step: bool
    sums: Floats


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
    """Sweep pieces `start:stop` both ways. marginals[t] is forward * emission * backward at t, normalised.

    `gains[piece]` is what a piece adds to log Z, and `exits` get the messages that leave it at cuts.
    `marginals` may be empty. Returns the first piece that it could not finish exactly.
    """
    while start != stop:
        count = group_size(layout, scratch, pieces, start, stop)
        step = pieces.step[start]
        faint = lift_emissions(number, layout, inputs, scratch, pieces, start, count) | forward.faint
        if pairs is not None:
            for row in range(scratch.starts[count]):
                scratch.factors[row] = 1.0
        for way in (1, -1):
            matrix, table = (forward, scratch.forward) if way > 0 else (backward, scratch.backward)
            faint_end = lift_ends(number, layout, inputs, scratch, pieces, start, count, way, table)
            coming = emissions_address(layout, inputs, pieces, start + count)
            if way < 0:
                coming = layout.address(marginals, pieces.row[start] * inputs.states)
            if not sweep(layout, number, inputs, matrix, scratch, table, count, step, way, faint | faint_end, coming):
                return start
            for member in range(count):
                far = scratch.starts[member + (way > 0)] - (way > 0)
                beyond = end_message(pieces, start + member, -way)
                if beyond >= FIRST_CUT:
                    gain = save_message(number, inputs.states, scratch, table, far, exits, beyond - way)
                else:
                    gain = shift_at(number, scratch, far)
                if way > 0:
                    gains[start + member] = gain + gain_of(number, matrix, scratch, member, way)
        for member in range(count):
            piece = start + member
            log_total = _combine(number, layout, inputs.states, scratch, pieces, piece, member, marginals, pairs)
            if math.isnan(log_total):
                return piece
            if pieces.right[piece] < FIRST_CUT:
                gains[piece] += log_total + shift_at(number, scratch, end_slot(scratch, member, -1))
            if pairs is not None:
                _share_pairs(number, layout, inputs, forward, scratch, pieces.step[piece], member, pairs)
        start += count
    return stop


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
        sums = through(number, scratch, at)
        for state in range(lanes, width, lanes):
            sums = number.plus(sums, through(number, scratch, at + state))
        total = number.total(sums)
        if number.guarded and total[0] < TRUSTED_TOTAL:
            return math.nan
        inverse = number.inverse(total)
        for state in range(0, width, lanes):
            share = number.times(through(number, scratch, at + state), inverse)
            if row < owned:
                number.write(marginals, target + row * states + state, number.result(share), states - state)
            if pairs is not None:
                message = number.load(scratch.forward, at + state)
                arriving = number.scale(number.times(share, number.inverse(message)), scratch.factors[first + row])
                number.store(scratch.backward, at + state, arriving)
                leaving = number.times(message, number.load(scratch.emissions, at + state))
                number.store(scratch.forward, at + state, leaving)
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
        lift_step(layout, number, inputs, matrix, scratch, step, done, signed(1))
        for state in range(0, width, lanes):
            first_term, stop_term = terms_of(number, matrix, state)
            for term in range(first_term, stop_term):
                total, source = number.zero(), matrix.pattern.sources[term]
                for at in range((first + done) * width, (first + done + together) * width, width):
                    leaving = layout.sources_within(number, scratch.forward, at, source, width)
                    total = number.plus(total, number.times(leaving, number.load(scratch.backward, at + width + state)))
                share = number.result(number.times(total, number.load(matrix.table, term * lanes)))
                number.write(pairs.sums, term * lanes, number.read(pairs.sums, term * lanes) + share)
        if pairs.each_step:
            offset = (step + done) * inputs.states**2
            for index in range(len(pairs.sums)):
                if matrix.pattern.slots[index] >= 0:
                    pairs.out[offset + matrix.pattern.slots[index]] = pairs.sums[index]
                pairs.sums[index] = 0.0

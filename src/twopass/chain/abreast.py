"""Kernels for best paths through few states, with eight pieces side by side in the lanes of each vector.

A message of two or three states would leave most of a vector idle, and a traceback waits for memory at every
step. Here both run across pieces. Every table is [step or nothing, state, lane].
"""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from twopass.chain.records import Inputs, Pieces
from twopass.chain.schedule import Batch, Block
from twopass.chain.scratch import whole_lines
from twopass.chain.sweeper import Sweeper
from twopass.core.checks import Array, Floats, Ints
from twopass.core.compile import helper, kernel, unsigned
from twopass.core.lanes import constant, maximum, prefetch, transposed, where
from twopass.core.memory import borrowed
from twopass.core.numbers import ArgMax, Index, Real, Table
from twopass.core.static import Static

LANES = 8
# The relative difference between two sums of the same few hundred scores.
_ROUNDING = 2e-14


class Tables(NamedTuple):
    """Each lane has `steps` transitions, begins at row `rows`, and writes `owned` rows. `scores` holds messages.

    `emissions` and `path` hold only the `LANES` rows in hand, so they stay in the nearest cache.
    """

    emissions: Floats
    pointers: Array
    path: Ints
    scores: Floats
    steps: Ints
    rows: Ints
    owned: Ints


@dataclass(frozen=True)
class Abreast(Static):
    states: int

    def load(self, table: Table, step: Index) -> tuple[Real, ...]:
        return tuple(table.load((step * self.states + state) * LANES, LANES) for state in range(self.states))

    def store(self, table: Table, step: Index, values: tuple[Real, ...]) -> None:
        for state, value in enumerate(values):
            table.store((step * self.states + state) * LANES, value)

    def copy_in(self, inputs: Any, tables: Table, step: Index) -> None:
        """The emissions of `LANES` rows from `step` on."""
        firsts = [(tables.rows.load(lane) + step - inputs.origin) * self.states for lane in range(LANES)]
        counts = [(tables.steps.load(lane) + 1 - step) * self.states for lane in range(LANES)]
        for at in range(0, LANES * self.states, LANES):
            runs = [
                inputs.emissions.logs.load(f + at, LANES, count - at) for f, count in zip(firsts, counts, strict=True)
            ]
            for index, column in enumerate(transposed(runs), at):
                tables.emissions.store(index * LANES, column)

    def copy_out(self, paths: Table, tables: Table, step: Index) -> None:
        """The path of `LANES` rows from `step` on."""
        for lane, run in enumerate(transposed([self.path_at(tables, row) for row in range(LANES)])):
            paths.store(tables.rows.load(lane) + step, run, tables.owned.load(lane) - step)

    def prefetch(self, logs: Table, origin: Index, paths: Table, row: Index) -> None:
        """What `LANES` rows from `row` on will need."""
        prefetch(paths.address(row))
        for line in range(self.states):
            prefetch(logs.address((row - origin) * self.states + line * LANES))

    def advance(
        self, scores: tuple[Real, ...], tables: Table, step: Index, matrix: Table
    ) -> tuple[tuple[Real, ...], ...]:
        """The next message and its pointers. A lane that has ended keeps its message."""
        number, running = ArgMax(LANES), tables.steps.load(0, LANES) > step
        weighted = [
            score + emission
            for score, emission in zip(scores, self.load(tables.emissions, step & LANES - 1), strict=True)
        ]
        arrivals = []
        for target in range(self.states):
            terms = ((score + matrix.load(source * self.states + target),) for source, score in enumerate(weighted))
            arrivals.append(functools.reduce(number.plus, map(number.witnessed, terms, range(self.states))))
        kept = tuple(where(running, best[0], old) for best, old in zip(arrivals, scores, strict=True))
        return kept, tuple(map(number.witness, arrivals))

    def lowered(self, scores: tuple[Real, ...], taken: Real) -> tuple[tuple[Real, ...], Real]:
        """Move the best score into `taken`, so that a long piece's scores keep their digits."""
        top = functools.reduce(maximum, scores)
        top = where(top > -math.inf, top, 0.0)
        return tuple(score - top for score in scores), taken + top

    def zeros(self) -> Real:
        return constant(0.0, LANES)

    def retreat(self, states: Real, tables: Table, step: Index) -> Real:
        """Each lane's state before `step`, given the one after it."""
        earlier = constant(0, LANES)
        for state, pointer in enumerate(self.load(tables.pointers, step)):
            earlier = where(states.equals(state), pointer, earlier)
        earlier = where(tables.steps.load(0, LANES) > step, earlier, states)
        tables.path.store((step & LANES - 1) * LANES, earlier)
        return earlier

    def path_at(self, tables: Table, step: Index) -> Real:
        return tables.path.load((step & LANES - 1) * LANES, LANES)


@helper
def _assign_lanes(pieces: Pieces, start: int, count: int, tables: Tables) -> int:
    """Give `count` pieces a lane each. Returns their most steps."""
    most = 0
    for lane in range(LANES):
        piece = start + min(lane, count - 1)
        tables.steps[lane], tables.rows[lane] = pieces.rows[piece] - 1, pieces.row[piece]
        tables.owned[lane] = pieces.owned[piece] if lane < count else 0
        most = max(most, tables.steps[lane])
    return most


@kernel
def best_paths(
    shape: Abreast, inputs: Inputs, pieces: Pieces, start: int, stop: int, tables: Tables, scores: Floats, paths: Ints
) -> None:
    """Write the best path of each piece between its `left` and `right` weights, and the score of the rows it owns."""
    states, messages = shape.states, inputs.messages.logs
    for first in range(start, stop, LANES):
        count = min(LANES, stop - first)
        steps = _assign_lanes(pieces, first, count, tables)
        for lane in range(count):
            for state in range(states):
                tables.scores[state * LANES + lane] = messages[unsigned(pieces.left[first + lane] * states + state)]
        message, taken = shape.load(tables.scores, 0), shape.zeros()
        for step in range(steps):
            if step % LANES == 0:
                message, taken = shape.lowered(message, taken)
                shape.copy_in(inputs, tables, step)
            # Eight short runs at once are more than the processor foresees, so fetch the next ones meanwhile.
            coming = pieces.row[unsigned(min(first + LANES + step % LANES, stop - 1))]
            shape.prefetch(inputs.emissions.logs, inputs.origin, paths, coming + (step & -LANES))
            message, pointers = shape.advance(message, tables, step, inputs.transitions.logs)
            shape.store(tables.pointers, step, pointers)
        shape.store(tables.scores, 0, message)
        shape.store(tables.scores, 1, (taken,))
        for lane in range(count):
            last_row = tables.rows[lane] + tables.steps[lane] - inputs.origin
            best, last, final = -math.inf, 0, tables.owned[lane] > tables.steps[lane]
            for state in range(states):
                score = tables.scores[unsigned(state * LANES + lane)]
                if final:
                    score += inputs.emissions.logs[unsigned(last_row * states + state)]
                score += messages[unsigned(pieces.right[first + lane] * states + state)]
                last, best = last + (state - last) * (score > best), max(best, score)
            scores[first + lane] = best + tables.scores[states * LANES + lane]
            tables.path[steps % LANES * LANES + lane] = last
        current = shape.path_at(tables, steps)
        for step in range(steps, -1, -1):
            current = shape.retreat(current, tables, step)
            if step % LANES == 0:
                shape.copy_out(paths, tables, step)


@kernel
def crossings(
    shape: Abreast, inputs: Inputs, pieces: Pieces, start: int, stop: int, tables: Tables, out: Floats
) -> None:
    """out[piece, i, j] = the best score from state i at its first row to arriving in j at its last."""
    states = shape.states
    for first in range(start, stop, LANES):
        count = min(LANES, stop - first)
        steps = _assign_lanes(pieces, first, count, tables)
        for index in range(states * states * LANES):
            tables.scores[index] = 0.0 if index // LANES % (states + 1) == 0 else -math.inf
        for done in range(0, steps, LANES):
            shape.copy_in(inputs, tables, done)
            for source in range(states):
                message = shape.load(tables.scores, source)
                for step in range(done, done + LANES):
                    message = shape.advance(message, tables, step, inputs.transitions.logs)[0]
                shape.store(tables.scores, source, message)
        for lane in range(count):
            for source in range(states):
                for state in range(states):
                    out[first + lane, source, state] = tables.scores[(source * states + state) * LANES + lane]


@kernel
def states_at_cuts(matrices: Floats, states: Ints) -> None:
    """The best state between each pair of crossings, or -1 unless both make their far ends irrelevant."""
    for cut in range(len(states)):
        before, after = matrices[2 * cut], matrices[2 * cut + 1]
        source, target = _separation(before)[0], _separation(after)[1]
        states[cut], best = -1, -math.inf
        for state in range(len(before) if min(source, target) >= 0 else 0):
            if before[source, state] + after[state, target] > best:
                states[cut], best = state, before[source, state] + after[state, target]


@helper
def _separation(matrix: Floats) -> tuple[int, int]:
    """Where `matrix` is largest, if each entry is a term of its row plus one of its column; else (-1, -1)."""
    row = column = 0
    for i in range(len(matrix)):
        for j in range(len(matrix)):
            if matrix[i, j] > matrix[row, column]:
                row, column = i, j
    for i in range(len(matrix)):
        for j in range(len(matrix)):
            own, parts = matrix[i, j] + matrix[row, column], matrix[i, column] + matrix[row, j]
            if own != parts and not abs(own - parts) <= _ROUNDING * abs(matrix[row, column]):
                return -1, -1
    return row, column


def run_abreast(sweeper: Sweeper, kernel: Callable[..., None], batch: Batch, *outputs: Any) -> None:
    """Run one of these kernels on every block."""
    shape, rows = Abreast(sweeper.model.states), int(batch.pieces.rows.max()) + LANES
    sizes = [
        shape.states * LANES**2,
        rows * shape.states,
        LANES**2,
        (shape.states + 1) * shape.states * LANES,
        LANES,
        LANES,
        LANES,
    ]
    edges = list(itertools.accumulate(map(whole_lines, sizes), initial=0))
    types = (np.float64, np.uint8, np.int64, np.float64, np.int64, np.int64, np.int64)

    def run(block: Block) -> None:
        inputs, memory = sweeper.inputs(block), borrowed("chain", edges[-1])
        tables = Tables(*(memory[a:b].view(type_) for a, b, type_ in zip(edges, edges[1:], types, strict=False)))
        kernel(shape, inputs, batch.pieces, block.start, block.stop, tables, *outputs)

    sweeper.map(run, batch.blocks)

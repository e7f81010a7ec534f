"""Kernels for best paths through few states, with eight pieces side by side in the lanes of each vector.

A message of two or three states would leave most of a vector idle, and a traceback waits for memory at every
step. Here both run across pieces. Every table is [step or nothing, state, lane].
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

from twopass.chain.records import Inputs, Pieces
from twopass.core.checks import Array, Floats, Ints
from twopass.core.compile import helper, kernel, unsigned
from twopass.core.lanes import constant, prefetch, transposed, where
from twopass.core.numbers import ArgMax, Index, Real, Table
from twopass.core.static import Static

LANES = 8
# The relative difference between two sums of the same few hundred scores.
_ROUNDING = 2e-14


class Tables(NamedTuple):
    """Each lane has `steps` transitions, begins at row `rows`, and writes `owned` rows. `scores` is one message."""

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

    def copy_in(self, logs: Table, origin: Index, tables: Table, at: Index) -> None:
        """Entries `at` to `at + LANES` of each lane's emissions."""
        firsts = [(tables.rows.load(lane) - origin) * self.states + at for lane in range(LANES)]
        counts = [(tables.steps.load(lane) + 1) * self.states - at for lane in range(LANES)]
        for index, column in enumerate(transposed(list(map(logs.load, firsts, [LANES] * LANES, counts)))):
            tables.emissions.store((at + index) * LANES, column)

    def copy_out(self, paths: Table, tables: Table, at: Index) -> None:
        """Rows `at` to `at + LANES` of each lane's path."""
        for lane, run in enumerate(transposed([self.path_at(tables, at + row) for row in range(LANES)])):
            paths.store(tables.rows.load(lane) + at, run, tables.owned.load(lane) - at)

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
        weighted = [score + emission for score, emission in zip(scores, self.load(tables.emissions, step), strict=True)]
        arrivals = []
        for target in range(self.states):
            terms = ((score + matrix.load(source * self.states + target),) for source, score in enumerate(weighted))
            arrivals.append(functools.reduce(number.plus, map(number.witnessed, terms, range(self.states))))
        kept = tuple(where(running, best[0], old) for best, old in zip(arrivals, scores, strict=True))
        return kept, tuple(map(number.witness, arrivals))

    def retreat(self, states: Real, tables: Table, step: Index) -> Real:
        """Each lane's state before `step`, given the one after it."""
        earlier = constant(0, LANES)
        for state, pointer in enumerate(self.load(tables.pointers, step)):
            earlier = where(states.equals(state), pointer, earlier)
        earlier = where(tables.steps.load(0, LANES) > step, earlier, states)
        tables.path.store(step * LANES, earlier)
        return earlier

    def path_at(self, tables: Table, step: Index) -> Real:
        return tables.path.load(step * LANES, LANES)


@helper
def _stage(shape: Abreast, inputs: Inputs, pieces: Pieces, start: int, count: int, tables: Tables) -> int:
    """Copy in the emissions of `count` pieces. Returns their most steps."""
    most = 0
    for lane in range(LANES):
        piece = start + min(lane, count - 1)
        tables.steps[lane], tables.rows[lane] = pieces.rows[piece] - 1, pieces.row[piece]
        tables.owned[lane] = pieces.owned[piece] if lane < count else 0
        most = max(most, tables.steps[lane])
    for at in range(0, (most + 1) * shape.states, LANES):
        shape.copy_in(inputs.emissions.logs, inputs.origin, tables, at)
    return most


@kernel
def best_paths(
    shape: Abreast, inputs: Inputs, pieces: Pieces, start: int, stop: int, tables: Tables, scores: Floats, paths: Ints
) -> None:
    """Write the best path of each piece between its `left` and `right` weights, and the score of the rows it owns."""
    states, messages = shape.states, inputs.messages.logs
    for first in range(start, stop, LANES):
        count = min(LANES, stop - first)
        steps = _stage(shape, inputs, pieces, first, count, tables)
        for lane in range(count):
            for state in range(states):
                tables.scores[state * LANES + lane] = messages[unsigned(pieces.left[first + lane] * states + state)]
        message = shape.load(tables.scores, 0)
        for step in range(steps):
            # Eight short runs at once are more than the processor foresees, so fetch the next ones meanwhile.
            coming = pieces.row[unsigned(min(first + LANES + step % LANES, stop - 1))]
            shape.prefetch(inputs.emissions.logs, inputs.origin, paths, coming + (step & -LANES))
            message, pointers = shape.advance(message, tables, step, inputs.transitions.logs)
            shape.store(tables.pointers, step, pointers)
        shape.store(tables.scores, 0, message)
        for lane in range(count):
            best, last, final = -math.inf, 0, tables.owned[lane] > tables.steps[lane]
            for state in range(states):
                score = tables.scores[unsigned(state * LANES + lane)]
                if final:
                    score += tables.emissions[unsigned((tables.steps[lane] * states + state) * LANES + lane)]
                score += messages[unsigned(pieces.right[first + lane] * states + state)]
                last, best = last + (state - last) * (score > best), max(best, score)
            scores[first + lane], tables.path[steps * LANES + lane] = best, last
        current = shape.path_at(tables, steps)
        for step in range(steps - 1, -1, -1):
            current = shape.retreat(current, tables, step)
        for at in range(0, steps + 1, LANES):
            shape.copy_out(paths, tables, at)


@kernel
def crossings(
    shape: Abreast, inputs: Inputs, pieces: Pieces, start: int, stop: int, tables: Tables, out: Floats
) -> None:
    """out[piece, i, j] = the best score from state i at its first row to arriving in j at its last."""
    states = shape.states
    for first in range(start, stop, LANES):
        count = min(LANES, stop - first)
        steps = _stage(shape, inputs, pieces, first, count, tables)
        for source in range(states):
            for index in range(states * LANES):
                tables.scores[index] = 0.0 if index // LANES == source else -math.inf
            message = shape.load(tables.scores, 0)
            for step in range(steps):
                message = shape.advance(message, tables, step, inputs.transitions.logs)[0]
            shape.store(tables.scores, 0, message)
            for lane in range(count):
                for state in range(states):
                    out[first + lane, source, state] = tables.scores[state * LANES + lane]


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

"""Walking a chain from its first step, given the log weight of every continuation.

`ahead[t, j]` is the total (or best) log weight of steps t onwards from state j, its emission included.
"""

import math

import numpy as np

from twopass.chain.model import Model
from twopass.core.checks import Floats, Ints
from twopass.core.compile import kernel
from twopass.core.numbers import Scaled
from twopass.core.random import draw, stream
from twopass.core.ranking import Trace
from twopass.core.threads import get_num_threads, parallel_map, spans, stop_if_cancelled

_SAMPLES_TOGETHER = 128
_ENTRIES_PER_CALL = 2**20


def best_completion(model: Model, ahead: Floats, forced: Ints) -> Trace:
    """The best path of one sequence that begins with `forced`, and its alternatives."""
    path, scores = np.empty(model.rows, np.int64), np.empty_like(ahead)
    path[: len(forced)] = forced
    _complete(model.start, model.transitions.reshape(-1), model.per_step, ahead, len(forced), path, scores)
    return Trace.from_scores(path, scores)


@kernel
def _complete(
    start: Floats, transitions: Floats, per_step: bool, ahead: Floats, known: int, path: Ints, scores: Floats
) -> None:
    states = len(start)
    for row in range(len(path)):
        offset = (per_step * (row - 1) * states + path[row - 1]) * states if row else 0
        best = 0
        for state in range(states):
            scores[row, state] = (transitions[offset + state] if row else start[state]) + ahead[row, state]
            if scores[row, state] > scores[row, best]:
                best = state
        if row >= known:
            path[row] = best


def sample_paths(model: Model, ahead: Floats, key: int, paths: Ints) -> None:
    """Fill `paths` [n, rows]."""
    number = Scaled(2 if model.states <= 2 else 8)
    together = min(-(-len(paths) // get_num_threads()), _SAMPLES_TOGETHER)
    rows_per_call = max(1, _ENTRIES_PER_CALL // (together + model.states * min(together, model.states)))
    cuts = np.unique(np.searchsorted(model.first_row, range(0, model.rows, rows_per_call))).tolist()
    arrays = (model.start, model.transitions.reshape(-1), model.first_row, model.first_step, model.lengths)

    def run(task: tuple[tuple[int, int], int, int]) -> None:
        (first, stop), low, high = task
        slots = 1 << (min(model.states, _SAMPLES_TOGETHER) - 1).bit_length()
        cumulative, stamps = np.empty(slots * model.states), np.full(slots, -1)
        for done in range(0, int(model.lengths[low:high].max(initial=0)), rows_per_call):
            stop_if_cancelled()
            place = (first, low, high, done, done + rows_per_call)
            _sample(
                number, arrays, model.per_step, ahead.reshape(-1), key, place, cumulative, stamps, paths[first:stop]
            )

    groups = list(zip(cuts, [*cuts[1:], len(model.lengths)], strict=False))
    parallel_map(run, [(samples, *group) for samples in spans(len(paths), together) for group in groups])


@kernel
def _sample(
    number: Scaled,
    arrays: tuple[Floats, Floats, Ints, Ints, Ints],
    per_step: bool,
    ahead: Floats,
    key: int,
    place: tuple[int, int, int, int, int],
    cumulative: Floats,
    stamps: Ints,
    paths: Ints,
) -> None:
    """Draw positions `done:stop` of sequences `low:high`. Samples in the same state share its running sums."""
    start, transitions, first_row, first_step, lengths = arrays
    first_sample, low, high, done, stop = place
    states, lanes = len(start), number.lanes
    for sequence in range(low, high):
        for position in range(done, min(stop, lengths[sequence])):
            row = first_row[sequence] + position
            row_key = stream(key, row)
            for sample in range(len(paths)):
                previous = paths[sample, row - 1] if position else 0
                slot = previous & (len(stamps) - 1)
                sums = slot * states
                if stamps[slot] != row * states + previous:
                    stamps[slot] = row * states + previous
                    weights = transitions if position else start
                    step = per_step * (first_step[sequence] + position - 1)
                    offset = (step * states + previous) * states if position else 0
                    top = -math.inf
                    for state in range(0, states, lanes):
                        count = states - state
                        arriving = number.read(weights, offset + state, count, -math.inf)
                        logs = arriving + number.read(ahead, row * states + state, count)
                        number.write(cumulative, sums + state, logs, count)
                        top = max(top, number.largest_of(logs))
                    for state in range(0, states, lanes):
                        logs = number.read(cumulative, sums + state, states - state) - top
                        number.write(cumulative, sums + state, number.from_log(logs, logs)[0], states - state)
                    for index in range(sums + 1, sums + states):
                        cumulative[index] += cumulative[index - 1]
                paths[sample, row] = draw(row_key, first_sample + sample, cumulative, sums, sums + states) - sums

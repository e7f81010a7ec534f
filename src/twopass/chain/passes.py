"""Running the chain kernels over a schedule: scaled where that is exact, wide where it is not."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from twopass.chain import kernels
from twopass.chain.kernels import Logs, Pairs, Paths
from twopass.chain.model import Model
from twopass.chain.records import Inputs, Pieces, Scores, Scratch
from twopass.chain.schedule import Batch, Block, Schedule
from twopass.chain.scratch import scratch_for
from twopass.chain.transitions import Form, Transitions
from twopass.core.checks import Floats
from twopass.core.memory import require_memory
from twopass.core.numbers import Number, Wide
from twopass.core.threads import parallel_map, spans, stop_if_cancelled

_ROWS_PER_FOLLOW = 2**24
_MOST_PARTIAL_SUMS = 16


class Passes:
    """One query's sweeps in one number type. On dual numbers, the emissions' tangents are `direction`, and
    without one every score is its own tangent.
    """

    def __init__(
        self, model: Model, transitions: Transitions, schedule: Schedule, number: Number, direction: Floats | None = None
    ) -> None:
        self._model, self._transitions, self._schedule = model, transitions, schedule
        self._number, self._direction = number, direction
        self._transition_scores = transitions.scores(own_tangents=direction is None)
        require_memory(16 * schedule.message_rows * model.states, "the checkpoints of this chain", "work on shorter sequences")
        logs = np.empty((schedule.message_rows, model.states))
        logs[0], logs[1] = model.start, model.end
        logs = logs.reshape(-1)
        self._messages = Scores(logs, logs if not number.dual else logs.copy() if direction is None else np.zeros(len(logs)))

    def totals(self, paths: Paths | None = None) -> Floats:
        """[2, sequences]: each log total and its tangent. `paths` gets the best paths."""
        schedule = self._schedule
        meetings = [(end, (first + stop) // 2) for first, stop in schedule.long for end in (first, stop - 1)]
        gains = self._chain(meetings, paths)
        gains[:, schedule.middles.chosen] = self._close(schedule.middles, 1, None, paths)
        if paths is not None and meetings:
            self._map(lambda meeting: self._follow(paths, *meeting), meetings)
        return self._by_sequence(gains)

    def table(self, out: Floats, way: int, inclusive: bool) -> None:
        """Write every row's log message in one direction, with or without its emission."""
        schedule = self._schedule
        runs = [(first, stop - 1)[::way] for first, stop in schedule.long]
        gains = self._chain(runs, None)[0]
        offsets = np.zeros_like(gains)
        for first, stop in schedule.long:
            offsets[first:stop][::way][1:] = gains[first:stop][::way][:-1].cumsum()
        self._close(schedule.everything, way, offsets, Logs(out.reshape(-1), inclusive))

    def shares(self, marginals: Floats | None, pairs: Floats | None, each_step: bool = False) -> Floats:
        """Write the marginals of states, and of pairs at each step or summed. Returns each log total."""
        schedule, batch = self._schedule, self._schedule.everything
        runs = [(first, stop - 1) for first, stop in schedule.long]
        gains = self._chain([*runs, *(run[::-1] for run in runs)], None, keep=1)
        closed = np.empty((2, len(batch.pieces.row)))
        states = np.empty(0) if marginals is None else marginals.reshape(-1)

        def run(blocks: list[Block]) -> Floats | None:
            by_term: dict[Form, Pairs] = {}

            def attempt(form: Form, inputs: Inputs, scratch: Scratch, start: int, stop: int) -> int:
                forward, backward = (self._transitions.matrix(form, way, inputs.transitions) for way in (1, -1))
                if pairs is not None and form not in by_term:
                    by_term[form] = Pairs(pairs.reshape(-1), each_step, np.zeros(len(forward.pattern.slots)))
                return kernels.down(
                    *form[:2], inputs, forward, backward, scratch, batch.pieces, start, stop, closed, states, by_term.get(form)
                )

            for block in blocks:
                self._run(attempt, block)
            if pairs is None or each_step:
                return None
            slots = (self._transitions.matrix(form, 1, self._transition_scores).pattern.slots for form in by_term)
            return sum(np.bincount(slot + 1, part.sums, pairs.size + 1)[1:] for slot, part in zip(slots, by_term.values(), strict=True))

        summed = pairs is not None and not each_step
        size = -(-len(batch.blocks) // _MOST_PARTIAL_SUMS) if summed else 1
        for part in self._map(run, [batch.blocks[start:stop] for start, stop in spans(len(batch.blocks), size)]):
            if pairs is not None and part is not None:
                pairs += part.reshape(pairs.shape)
        final = batch.pieces.owned == batch.pieces.rows
        gains[0, batch.chosen] += np.where(final, closed[0], 0.0)
        return self._by_sequence(gains)[0]

    def _chain(self, runs: Sequence[tuple[int, int]], paths: Paths | None, keep: int | None = None) -> Floats:
        """Sweep each run of pieces from its first up to, not including, its second. Returns the pieces' gains.

        With `keep`, only those of the sweeps in that direction.
        """
        pieces = self._schedule.pieces
        gains = np.zeros((2, len(pieces.row)))
        discarded = np.zeros_like(gains) if keep and runs else gains

        def run(ends: tuple[int, int]) -> None:
            way = 1 if ends[1] > ends[0] else -1
            attempt = self._up(pieces, way, True, gains if way == keep else discarded, paths)
            for block in self._schedule.chained(*ends):
                self._run(attempt, block)

        self._map(run, runs)
        return gains

    def _close(self, batch: Batch, way: int, offsets: Floats | None, record: Paths | Logs | None) -> Floats:
        gains = np.zeros((2, len(batch.pieces.row)))
        if offsets is not None:
            gains[0] = offsets[batch.chosen]
        attempt = self._up(batch.pieces, way, False, gains, record)
        self._map(lambda block: self._run(attempt, block), batch.blocks)
        return gains

    def _up(self, pieces: Pieces, way: int, chained: bool, gains: Floats, record: Paths | Logs | None) -> Callable[..., int]:
        def attempt(form: Form, inputs: Inputs, scratch: Scratch, start: int, stop: int) -> int:
            matrix = self._transitions.matrix(form, way, inputs.transitions)
            return kernels.up(*form[:2], inputs, matrix, scratch, pieces, start, stop, way, chained, gains, record)

        return attempt

    def _run(self, attempt: Callable[..., int], block: Block) -> None:
        """Do a block, going wide from the piece at which scaled numbers lose their range."""
        stop_if_cancelled()
        model, states = self._model, self._model.states
        logs = model.block(block.first_row, block.stop_row).reshape(-1)
        tangents = logs if self._direction is None else self._direction[block.first_row : block.stop_row].reshape(-1)
        inputs = Inputs(states, block.first_row, Scores(logs, tangents), self._transition_scores, self._messages)
        start, number = block.start, self._number
        while start != block.stop:
            form = self._transitions.form(number)
            start = attempt(form, inputs, scratch_for(number.planes, form.width, self._schedule.scratch_rows), start, block.stop)
            number = Wide(dual=number.dual)

    def _follow(self, paths: Paths, end: int, middle: int) -> None:
        """Extend the best path from the `middle` piece to the far side of the piece at `end`."""
        pieces, outward = self._schedule.pieces, end > middle
        row, stop = (int(pieces.row[piece] + outward * (pieces.rows[piece] - 1)) for piece in (middle, end))
        while row != stop and end != middle:
            stop_if_cancelled()
            target = row + max(-_ROWS_PER_FOLLOW, min(stop - row, _ROWS_PER_FOLLOW))
            kernels.follow(paths, self._transitions.form(self._number).width, row, target)
            row = target

    def _map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return list(map(function, items)) if self._schedule.is_small else parallel_map(function, items)

    def _by_sequence(self, gains: Floats) -> Floats:
        first = self._schedule.first_piece
        if not self._schedule.long and gains.shape[1] == len(first) - 1:
            return gains
        totals, live = np.zeros((2, len(first) - 1)), first[:-1] < first[1:]
        with np.errstate(over="ignore"):
            totals[:, live] = np.add.reduceat(gains, first[:-1][live], axis=1)
        return totals

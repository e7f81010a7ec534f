"""Running the chain kernels on blocks: scaled where that is exact, wide where it is not."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from twopass.chain.model import Model
from twopass.chain.records import END, START, UNIFORM, Inputs, Pieces, Scores, Scratch
from twopass.chain.schedule import Block, Schedule
from twopass.chain.scratch import scratch_for
from twopass.chain.transitions import Form, Transitions
from twopass.chain.up import Logs, Paths, up
from twopass.core.checks import Floats
from twopass.core.numbers import Number, Wide
from twopass.core.threads import parallel_map, stop_if_cancelled

# Runs a kernel on pieces start:stop, and returns the first that it could not finish.
Attempt = Callable[[Form, Inputs, Scratch, int, int], int]


class Sweeper:
    """One query's sweeps in one number type, and the `messages` [rows, K] that they exchange.

    On dual numbers the emissions' tangents are `direction`; without one, every score is its own tangent.
    """

    def __init__(
        self,
        model: Model,
        transitions: Transitions,
        schedule: Schedule,
        number: Number,
        direction: Floats | None = None,
    ) -> None:
        self.model, self.transitions, self.schedule, self.number = model, transitions, schedule, number
        self._direction, self._transition_scores = (direction, transitions.scores(own_tangents=direction is None))
        self.messages = np.empty((schedule.message_rows, model.states))
        self.messages[START], self.messages[END], self.messages[UNIFORM] = model.start, model.end, 0.0
        logs = tangents = self.messages.reshape(-1)
        if number.dual:
            tangents = logs.copy() if direction is None else np.zeros(len(logs))
        self._messages = Scores(logs, tangents)

    def one_way(
        self,
        pieces: Pieces,
        way: int,
        gains: Floats,
        record: Paths | Logs | None,
        chained: bool = False,
        closes: bool = False,
    ) -> Attempt:
        """The kernel `up` with these arguments."""

        def attempt(form: Form, inputs: Inputs, scratch: Scratch, start: int, stop: int) -> int:
            matrix = self.transitions.matrix(form, way, inputs.transitions)
            return up(*form[:2], inputs, matrix, scratch, pieces, start, stop, way, chained, closes, gains, record)

        return attempt

    def inputs(self, block: Block) -> Inputs:
        stop_if_cancelled()
        first, stop = block.first_row, block.stop_row
        logs = self.model.block(first, stop).reshape(-1)
        tangents = logs if self._direction is None else self._direction[first:stop].reshape(-1)
        return Inputs(self.model.states, first, Scores(logs, tangents), self._transition_scores, self._messages)

    def run(self, attempt: Attempt, block: Block) -> None:
        """Do a block, going wide from the piece at which scaled numbers lose their range."""
        inputs, start, stop, number = self.inputs(block), block.start, block.stop, self.number
        while start != stop:
            form = self.transitions.form(number)
            scratch = scratch_for(number.planes, form.width, self.schedule.scratch_rows)
            start = attempt(form, inputs, scratch, start, stop)
            number = Wide(dual=number.dual)

    def in_turn(self, runs: Sequence[tuple[int, int]], paths: Paths | None = None) -> Floats:
        """Sweep each run of pieces from its first up to, not including, its second. Returns [2, pieces] gains."""
        pieces = self.schedule.pieces
        gains = np.zeros((2, len(pieces.row)))

        def sweep(run: tuple[int, int]) -> None:
            attempt = self.one_way(pieces, 1 if run[1] > run[0] else -1, gains, paths, chained=True)
            for block in self.schedule.chained(*run):
                self.run(attempt, block)

        self.map(sweep, runs)
        return gains

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return list(map(function, items)) if self.schedule.is_small else parallel_map(function, items)

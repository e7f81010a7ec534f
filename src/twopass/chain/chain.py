"""The `Chain` class."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from twopass.chain import passes, traceback
from twopass.chain.arguments import build_model
from twopass.chain.emissions import EmissionSource
from twopass.chain.forgetting import guessing_schedule
from twopass.chain.listing import PathListing
from twopass.chain.model import Model
from twopass.chain.schedule import Schedule
from twopass.chain.shares import shares
from twopass.chain.sweeper import Sweeper
from twopass.chain.transitions import Transitions
from twopass.chain.viterbi import best_paths
from twopass.core.checks import Floats, Ints, floats, refuse
from twopass.core.distribution import Distribution, Listing, Scored, Total, magnitude, require_digits
from twopass.core.errors import InputError
from twopass.core.lazy import lazy
from twopass.core.memory import require_memory
from twopass.core.numbers import ArgMax, Max, Number, Scaled
from twopass.core.ranking import Trace

# Past this, a total is probably one outlier's, and rounding would blur every other step.
_WORTH_CENTRING = 1e10


class ForwardBackward(NamedTuple):
    """Everything that one training step needs."""

    log_partition: Any
    marginals: Floats
    expected_transitions: Floats


class Chain(Distribution[Ints]):
    """Paths through K states. The parts are (step, state), and a path y has the score

        log_start[y[0]] + sum of log_emissions[t, y[t]] + sum of log_transitions[y[t], y[t + 1]] + log_end[y[-1]]

    `log_emissions` is [T, K] or an `EmissionSource`. A batch is padded [B, T, K], with optional `lengths`,
    or packed [sum of lengths, K] with them; its queries answer for every sequence. `log_step_transitions`
    replaces `log_transitions` with a matrix for each step. Neither it nor the emissions are copied, so do
    not change them while the chain is in use.

    >>> chain = Chain.from_probs([[0.9, 0.1], [0.4, 0.6]], [[0.8, 0.2], [0.2, 0.8]])
    >>> chain.best().value
    array([0, 0])
    """

    def __init__(
        self,
        log_emissions: ArrayLike | EmissionSource,
        log_transitions: ArrayLike | None = None,
        log_start: ArrayLike | None = None,
        log_end: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
        *,
        log_step_transitions: ArrayLike | None = None,
    ) -> None:
        self._model = build_model(
            log_emissions, log_transitions, log_start, log_end, lengths, log_step_transitions, True
        )

    @classmethod
    def from_probs(
        cls,
        emissions: ArrayLike,
        transitions: ArrayLike | None = None,
        start: ArrayLike | None = None,
        end: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
        *,
        step_transitions: ArrayLike | None = None,
    ) -> Chain:
        """The same from weights instead of their logs. They need not sum to 1."""
        return cls._of(build_model(emissions, transitions, start, end, lengths, step_transitions, False))

    @classmethod
    def _of(cls, model: Model) -> Chain:
        chain = cls.__new__(cls)
        chain._model = model
        return chain

    @property
    def lengths(self) -> Ints:
        """The length of each sequence."""
        return self._model.lengths

    def __getitem__(self, index: int) -> Chain:
        """One sequence of a batch."""
        if not hasattr(index, "__index__"):
            raise InputError(f"a batch is indexed by one whole number, not {index!r}")
        return self._of(self._model.item(range(len(self.lengths))[index]))

    def __repr__(self) -> str:
        sequences = f"{len(self.lengths)} sequences, " if self._model.batched else ""
        return f"<Chain of {sequences}{self.lengths.sum()} steps and {self._model.states} states>"

    # Queries of its own

    def forward(self) -> Floats:
        """[t, j]: the log weight of all paths up to state j at step t, its emission included. -inf in padding."""
        return self._table(Scaled(), 1, inclusive=True)

    def backward(self) -> Floats:
        """[t, j]: the log weight of all ways to go on from state j at step t, to the end. -inf in padding."""
        return self._table(Scaled(), -1, inclusive=False)

    def pair_marginals(self) -> Floats:
        """[t, i, j]: the probability of state i at step t and j at step t + 1; shaped as per-step transitions."""
        shape = (*self._model.step_shape, self._model.states, self._model.states)
        require_memory(
            8 * math.prod(shape), f"pair marginals of shape {shape}", "expected_transitions() gives their sum"
        )
        pairs = np.zeros(shape)
        self._shares(None, pairs, each_step=True)
        return pairs

    def expected_transitions(self) -> Floats:
        """[i, j]: the pair marginals summed over every step of every sequence."""
        pairs = np.zeros((self._model.states,) * 2)
        self._shares(None, pairs)
        return pairs

    def forward_backward(self) -> ForwardBackward:
        """`log_partition()`, `marginals()` and `expected_transitions()` from one pair of passes."""
        marginals, pairs = self._by_state("marginals", 0.0), np.zeros((self._model.states,) * 2)
        return ForwardBackward(self._unbatched(self._shares(marginals, pairs)), marginals, pairs)

    def score(self, value: ArrayLike) -> Any:
        """The log weight of a path, which is shaped as `best().value`. Its padding is ignored."""
        return self._unbatched(self._model.score(value))

    def top_k(self, k: int) -> list[Any]:
        """The `k` best paths; for a batch, such a list for each sequence."""
        if self._model.batched:
            return [self[index].top_k(k) for index in range(len(self.lengths))]
        return super().top_k(k)

    def ranked(self) -> Iterator[Scored[Ints]]:
        if self._model.batched:
            raise InputError("ranked() is for one sequence; call chain[index].ranked()")
        return super().ranked()

    # The engine's side of the shared queries

    @lazy
    def _transitions(self) -> Transitions:
        return Transitions(self._model.transitions)

    @lazy
    def _schedule(self) -> Schedule:
        return Schedule(self._model, self._transitions.nanoseconds_per_row)

    @lazy
    def _guessing_schedule(self) -> Schedule:
        return guessing_schedule(self._model, self._transitions, self._schedule)

    def _sweeper(self, number: Number) -> Sweeper:
        return Sweeper(self._model, self._transitions, self._schedule, number)

    def _shares(
        self, marginals: Floats | None, pairs: Floats | None, direction: Floats | None = None, each_step: bool = False
    ) -> Floats:
        schedule = self._guessing_schedule if direction is None else self._schedule
        sweeper = Sweeper(self._model, self._transitions, schedule, Scaled(dual=direction is not None), direction)
        log_totals = shares(sweeper, marginals, pairs, each_step)
        if (precise := self._precise(log_totals)) is not self:
            if pairs is not None:
                pairs[...] = 0.0
            precise._shares(marginals, pairs, direction, each_step)
        return log_totals

    def _precise(self, log_totals: Any) -> Chain:
        """This distribution in a form whose scores keep their digits. Raises if there is none, or no valid path."""
        self._require_feasible(log_totals)
        if self._model.is_centred:
            require_digits(log_totals)
            return self
        return self._centred if magnitude(log_totals) > _WORTH_CENTRING else self

    @lazy
    def _centred(self) -> Chain:
        return self._of(self._model.centred())

    def _unbatched(self, values: Floats) -> Any:
        return values if self._model.batched else values.item()

    def _by_state(self, what: str, padding: float) -> Floats:
        return self._model.output(what, (), (self._model.states,), padding)

    def _table(self, number: Number, way: int, inclusive: bool) -> Floats:
        table = self._by_state("a table", -math.inf)
        passes.table(self._sweeper(number), table, way, inclusive)
        return table

    def _up(self, number: Number) -> Total:
        totals = passes.totals(self._sweeper(number))
        # Only the entropy asks for dual numbers, and an offset does not change it.
        if number.dual and (precise := self._precise(totals[0])) is not self:
            return precise._up(number)
        return Total(*map(self._unbatched, totals))

    def _down(self, direction: Floats | None) -> Floats:
        marginals = self._by_state("marginals", 0.0)
        self._shares(marginals, None, direction)
        return marginals

    def _checked_direction(self, direction: ArrayLike) -> Floats:
        model = self._model
        array = floats("direction", direction, (*model.shape, model.states))
        refuse("direction", array, ~np.isfinite(array) & model.used_rows()[..., None], "it must be finite")
        return array.reshape(-1, model.states)

    def _best(self) -> tuple[Ints, Any]:
        paths = self._model.output("a path", (), (), -1)
        scores = best_paths(self._sweeper(ArgMax()), paths.reshape(-1))
        if (precise := self._precise(scores)) is not self:
            paths = precise._best()[0]
        return paths, self._unbatched(scores)

    @lazy
    def _best_ahead(self) -> Floats:
        require_memory(64 * self._model.rows * self._model.states, "ranking these paths", "use best() or sample()")
        return self._precise(self._log_partition)._table(Max(), -1, inclusive=True)

    def _trace(self, forced: Ints) -> Trace:
        return traceback.best_completion(self._precise(self._log_partition)._model, self._best_ahead, forced)

    def _structure(self, choices: Ints) -> Ints:
        return choices

    def _sample(self, n: int, key: int) -> Ints:
        if (precise := self._precise(self._log_partition)) is not self:
            return precise._sample(n, key)
        paths = self._model.output("samples", (n,), (), -1)
        if paths.size:
            traceback.sample_paths(self._model, self._table(Scaled(), -1, inclusive=True), key, paths.reshape(n, -1))
        return paths

    def _support(self) -> Chain:
        return self._of(self._model.support())

    def _cause_of_death(self, item: int) -> str:
        sequence = self[item]
        alive = sequence._table(Max(), 1, inclusive=True).max(axis=1) > -math.inf
        if alive.all():
            cause = f"no state that is possible at the last position, {len(alive) - 1}, may end the sequence"
        else:
            position = int(np.argmin(alive))
            emitted = (sequence._model.block(position, position + 1) > -math.inf).any()
            cause = f"no state {'that can be reached ' if emitted else ''}can emit position {position}"
        return f"{f'batch item {item}' if self._model.batched else 'the chain'} has no valid path: {cause}"

    def _listing(self) -> Listing:
        return PathListing(self._model)

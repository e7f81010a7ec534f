"""The queries that every engine answers, and those that follow from the others."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from twopass.core.checks import Ints, whole_number
from twopass.core.counting import count_from_residues
from twopass.core.errors import InfeasibleError, InputError
from twopass.core.lazy import lazy
from twopass.core.numbers import Modular, Number, Scaled
from twopass.core.random import Seed, key_from
from twopass.core.ranking import Trace, ranked_choices

Structure = TypeVar("Structure")

_LARGEST_TOTAL = 1e13


class Scored(NamedTuple, Generic[Structure]):
    """A structure and its unnormalised log weight."""

    value: Structure
    score: Any


class Total(NamedTuple):
    """What a pass up gives: the log of the total, and on dual numbers the expected score; both less `offset`."""

    log: Any
    expected_score: Any = 0.0
    offset: float = 0.0


class Distribution(ABC, Generic[Structure]):
    """A distribution over structures, each with probability exp(score) / Z.

    Scores are natural logs, and -inf forbids. A query that needs a valid structure raises
    `InfeasibleError` when there is none.
    """

    def log_partition(self) -> Any:
        """The log of the total weight Z; -inf when nothing is valid."""
        return _copy(self._log_partition)

    def marginals(self) -> Any:
        """The probability of each part, which is the gradient of log Z in that part's score."""
        return self._down(None)

    def hessian_product(self, direction: Any) -> Any:
        """How `marginals()` changes as the parts' scores move along `direction`, which has its shape.

        This is the covariance of each part with the sum of `direction` over a structure's parts.
        """
        return self._down(self._checked_direction(direction))

    def best(self) -> Scored[Structure]:
        """The structure with the highest score. Ties break the same way every time."""
        choices, score = self._best()
        return Scored(self._structure(choices), score)

    def ranked(self) -> Iterator[Scored[Structure]]:
        """Every valid structure, best first, each found only when it is asked for."""
        return self._ranked(None)

    def top_k(self, k: int) -> list[Any]:
        """The `k` best structures, best first; fewer when fewer exist."""
        k = whole_number("k", k)
        return list(itertools.islice(self._ranked(k), min(k, 2**62)))

    def sample(self, n: int, seed: Seed = None) -> Any:
        """`n` exact, independent draws. One seed gives one result at any thread count."""
        n, key = whole_number("n", n), key_from(seed)
        self._require_feasible(self._log_partition)
        return self._sample(n, key)

    @abstractmethod
    def score(self, value: Any) -> Any:
        """The log weight of a structure."""

    def log_prob(self, value: Any) -> Any:
        """The log probability of a structure."""
        score = self.score(value)
        self._require_feasible(self._log_partition)
        require_digits(self._log_partition)
        # Rounding must not make a certain structure more than certain.
        return _copy(np.minimum(score - self._log_partition, 0.0))

    def entropy(self) -> Any:
        """The entropy in nats."""
        total = self._up(Scaled(dual=True))
        self._require_feasible(total.log)
        require_digits(total.log)
        return _copy(np.maximum(total.log - total.expected_score, 0.0))

    def count(self) -> Any:
        """The number of valid structures, as an exact `int`."""
        support = self._support()
        return count_from_residues(
            support.log_partition(), lambda modulus: np.exp(support._up(Modular(parameter=modulus)).log)
        )

    @lazy
    def _log_partition(self) -> Any:
        total = self._up(Scaled())
        return total.log + total.offset

    def _require_feasible(self, log_totals: Any) -> None:
        dead = log_totals == -math.inf
        if np.any(dead):
            raise InfeasibleError(self._cause_of_death(int(np.argmax(dead))))

    def _ranked(self, limit: int | None) -> Iterator[Scored[Structure]]:
        try:
            choices, score = self._best()
        except InfeasibleError:
            return
        for found, found_score in ranked_choices(self._trace, choices, score, limit):
            yield Scored(self._structure(found), found_score)

    # What an engine supplies. A structure is identified by the choices that its traceback makes.

    @abstractmethod
    def _up(self, number: Number) -> Total:
        """The pass up. `Scaled` asks for the exact sum by any means; each score is its own tangent."""

    @abstractmethod
    def _down(self, direction: Any) -> Any:
        """Both passes: the marginals, or on dual numbers their derivative along `direction`."""

    @abstractmethod
    def _checked_direction(self, direction: Any) -> Any:
        """A user's `direction` in the form that `_down` takes."""

    @abstractmethod
    def _best(self) -> tuple[Ints, Any]:
        """The choices of the best structure, and its score."""

    @abstractmethod
    def _trace(self, forced: Ints) -> Trace:
        """The traceback that makes the `forced` choices first and the best ones after them."""

    @abstractmethod
    def _structure(self, choices: Ints) -> Structure:
        """What users see for these choices."""

    @abstractmethod
    def _sample(self, n: int, key: int) -> Any:
        """The stochastic traceback."""

    @abstractmethod
    def _support(self) -> Distribution[Structure]:
        """The same distribution with every finite score set to 0."""

    @abstractmethod
    def _cause_of_death(self, item: int) -> str:
        """Why nothing is valid; `item` is the position in a batch."""

    @abstractmethod
    def _listing(self) -> Listing:
        """The structures by their definition, for `brute_force`."""


class Listing(ABC):
    """Every structure of a distribution, written from its definition and sharing nothing with its kernels."""

    @abstractmethod
    def size(self) -> float:
        """How many structures there are, forbidden ones included, times the parts in one."""

    @abstractmethod
    def structures(self) -> Iterable[Any]:
        """Each structure once."""

    @abstractmethod
    def terms(self, structure: Any) -> Iterable[float]:
        """The log weights that add up to the score of `structure`."""

    @abstractmethod
    def tally(self, weighted: Iterable[tuple[Any, float]]) -> Any:
        """For each part, the summed weight of its occurrences, shaped as the marginals."""

    @abstractmethod
    def along(self, direction: Any, structure: Any) -> float:
        """The sum of `direction`, shaped as the marginals, over the parts of `structure`."""

    def collect(self, structures: list[Any]) -> Any:
        """Samples in the form that the engine returns them."""
        return structures

    def answer_with(self, solver: Callable[[Listing], Any]) -> Any:
        """What `brute_force` returns. A batch applies `solver` to each of its items instead."""
        return solver(self)


def magnitude(log_totals: Any) -> float:
    """The largest absolute value among the finite totals."""
    sizes = np.abs(log_totals)
    return float(sizes.max(where=sizes < math.inf, initial=0.0))


def require_digits(log_totals: Any) -> None:
    """Refuse to compare scores so large that a float has no digits left for their differences."""
    if (size := magnitude(log_totals)) > _LARGEST_TOTAL:
        raise InputError(
            f"the likeliest structures have scores of size {size:.3g}, at which a float cannot tell them apart; "
            "forbid with -inf instead of a large number, and look for outliers"
        )


def _copy(values: Any) -> Any:
    """A Python float for one distribution; for a batch, an array that the caller may change."""
    return np.array(values) if np.ndim(values) else float(values)

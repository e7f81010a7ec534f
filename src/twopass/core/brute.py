"""The shared queries by adding up every structure: slow, plain, and independent of the kernels."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from twopass.core.checks import whole_number
from twopass.core.distribution import Distribution, Listing, Scored
from twopass.core.errors import InfeasibleError, InputError, TooLargeError
from twopass.core.random import Seed, key_from


class BruteForce:
    """Answers the queries of `Distribution` from the list of all valid structures."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        scored = (Scored(structure, self.score(structure)) for structure in listing.structures())
        self._valid = sorted((item for item in scored if item.score > -math.inf), key=lambda item: -item.score)

    def _weights(self) -> list[float]:
        top = self.best().score
        return [math.exp(item.score - top) for item in self._valid]

    def _weighted(self) -> list[tuple[Any, float]]:
        weights = self._weights()
        total = math.fsum(weights)
        return [(item.value, weight / total) for item, weight in zip(self._valid, weights, strict=True)]

    def log_partition(self) -> float:
        return self.best().score + math.log(math.fsum(self._weights())) if self._valid else -math.inf

    def marginals(self) -> Any:
        return self._listing.tally(self._weighted())

    def hessian_product(self, direction: Any) -> Any:
        rows = [(value, share, self._listing.along(direction, value)) for value, share in self._weighted()]
        mean = math.fsum(share * amount for _, share, amount in rows)
        return self._listing.tally((value, share * (amount - mean)) for value, share, amount in rows)

    def best(self) -> Scored[Any]:
        if not self._valid:
            raise InfeasibleError("every structure has weight zero")
        return self._valid[0]

    def ranked(self) -> Iterator[Scored[Any]]:
        return iter(self._valid)

    def top_k(self, k: int) -> list[Scored[Any]]:
        return self._valid[: whole_number("k", k)]

    def sample(self, n: int, seed: Seed = None) -> Any:
        values, shares = zip(*self._weighted(), strict=True)
        drawn = np.random.default_rng(key_from(seed)).choice(len(values), whole_number("n", n), p=shares)
        return self._listing.collect([values[index] for index in drawn])

    def score(self, value: Any) -> float:
        return math.fsum(self._listing.terms(value))

    def log_prob(self, value: Any) -> float:
        self.best()
        return self.score(value) - self.log_partition()

    def entropy(self) -> float:
        return -math.fsum(share * math.log(share) for _, share in self._weighted() if share > 0)

    def count(self) -> int:
        return len(self._valid)


def brute_force(distribution: Distribution[Any], limit: int = 10**7) -> Any:
    """An object that answers the same queries as `distribution`, by listing every structure.

    Raises `TooLargeError` when the structures have more than `limit` parts in all.
    """
    if not isinstance(distribution, Distribution):
        raise InputError(
            f"brute_force takes a Hypergraph, a Chain or a network's distribution(), not {type(distribution).__name__}"
        )
    listing = distribution._listing()
    if (size := listing.size()) > limit:
        amount = f"about {size:.3g}" if size < 1e300 else "over 1e300"
        raise TooLargeError(
            f"the structures have {amount} parts in all, and the limit is {limit:,}; "
            "check a smaller model, or raise limit"
        )
    return listing.answer_with(BruteForce)

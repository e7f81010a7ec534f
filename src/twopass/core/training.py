"""The one EM loop."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from twopass.core.checks import whole_number
from twopass.core.errors import InputError
from twopass.core.threads import parallel_map

Weights = TypeVar("Weights")
Shard = TypeVar("Shard")
Statistics = tuple[Any, ...]


class Fit(NamedTuple, Generic[Weights]):
    """Trained weights, the objective before each step and after the last, and whether it stopped rising."""

    weights: Weights
    history: list[float]
    converged: bool


def map_and_sum(function: Callable[[Shard], Statistics], shards: Sequence[Shard]) -> Statistics:
    """Each field of `function(shard)` summed over the shards, in their order at any thread count."""
    return tuple(sum(field) for field in zip(*parallel_map(function, shards), strict=True))


def expectation_maximisation(
    expect: Callable[[Weights], Statistics],
    maximise: Callable[..., Weights],
    weights: Weights,
    max_iterations: int,
    tolerance: float,
) -> Fit[Weights]:
    """Alternate `objective, *counts = expect(weights)` and `weights = maximise(weights, *counts)`."""
    max_iterations = whole_number("max_iterations", max_iterations)
    if not tolerance >= 0:
        raise InputError(f"tolerance must be 0 or more, not {tolerance!r}")
    history: list[float] = []
    while True:
        objective, *counts = expect(weights)
        converged = bool(history) and abs(objective - history[-1]) < tolerance
        history.append(float(objective))
        if converged or len(history) > max_iterations:
            return Fit(weights, history, bool(converged))
        weights = maximise(weights, *counts)

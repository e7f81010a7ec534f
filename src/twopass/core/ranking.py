"""Lazy k-best for any engine that has a traceback (Lawler's partition of the search space)."""

import heapq
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from twopass.core.checks import Floats, Ints


class Trace(NamedTuple):
    """The choices of one traceback, and the alternatives to them.

    Alternative i keeps `choices[:points[i]]`, takes `options[i]` next and the best choices after
    that. It lowers the score by `regrets[i]`, which is not finite if it is invalid.
    """

    choices: Ints
    points: Ints
    options: Ints
    regrets: Floats

    @classmethod
    def from_scores(cls, choices: Ints, scores: Floats) -> "Trace":
        """From `scores[point, option]`: the best score that each option leads to, up to a shift per point."""
        chosen = np.arange(len(choices)), choices
        regrets = scores[chosen][:, None] - scores
        regrets[chosen] = np.inf
        points, options = np.nonzero(regrets < np.inf)
        return cls(choices, points, options, regrets[points, options])


def ranked_choices(
    trace: Callable[[Ints], Trace], best: Ints, best_score: float, limit: int | None
) -> Iterator[tuple[Ints, float]]:
    """Every valid sequence of choices with its score, best first. At most `limit` will be asked for.

    Each result owns the structures that share its choices up to its own deviation. Its alternatives
    past that point divide them without overlap, and only the best unused one waits in the queue.
    """
    queue: list[tuple[float, int, float, Trace, int]] = []
    ticket = itertools.count()

    def offer(score: float, parent: Trace, rank: int) -> None:
        if rank < len(parent.regrets) and float(parent.regrets[rank]) - score < np.inf:
            heapq.heappush(queue, (float(parent.regrets[rank]) - score, next(ticket), score, parent, rank))

    # Copies, because the caller may change what it gets.
    yield best.copy(), best_score
    offer(best_score, _ordered(trace(best), 0, limit), 0)
    while queue:
        loss, _, parent_score, parent, rank = heapq.heappop(queue)
        offer(parent_score, parent, rank + 1)
        point = parent.points[rank]
        found = trace(np.append(parent.choices[:point], parent.options[rank]))
        yield found.choices.copy(), 0.0 - loss
        offer(0.0 - loss, _ordered(found, point + 1, limit), 0)


def _ordered(trace: Trace, first_point: int, limit: int | None) -> Trace:
    """`trace` with only its `limit` best valid alternatives from `first_point` on, in order."""
    kept = np.flatnonzero((trace.points >= first_point) & (trace.regrets < np.inf))
    # A tie can come out a rounding error below zero.
    regrets = np.maximum(trace.regrets[kept], 0.0)
    if limit is not None and limit < len(kept):
        near = regrets <= np.partition(regrets, limit)[limit]
        kept, regrets = kept[near], regrets[near]
    order = np.argsort(regrets, kind="stable")[:limit]
    return Trace(trace.choices, trace.points[kept[order]], trace.options[kept[order]], regrets[order])

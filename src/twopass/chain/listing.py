"""A chain's paths by their definition, for `brute_force`."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from twopass.chain.model import Model
from twopass.core.checks import Array, Floats, Ints
from twopass.core.distribution import Listing, Scored
from twopass.core.random import Seed, key_from


class PathListing(Listing):
    def __init__(self, model: Model) -> None:
        self._model = model

    def size(self) -> float:
        lengths = self._model.lengths
        with np.errstate(over="ignore"):
            return float((float(self._model.states) ** lengths * lengths).sum())

    def answer_with(self, solver: Callable[[Listing], Any]) -> Any:
        model = self._model
        if model.batched:
            return _Batch(model, [PathListing(model.item(b)).answer_with(solver) for b in range(len(model.lengths))])
        self._emissions = model.block(0, model.rows).tolist()
        return solver(self)

    def structures(self) -> Iterator[Ints]:
        return (
            np.array(path, np.int64) for path in itertools.product(range(self._model.states), repeat=self._model.rows)
        )

    def terms(self, structure: Any) -> Iterator[float]:
        model, path = self._model, self._model.checked_paths(structure).tolist()
        for step, state in enumerate(path):
            yield self._emissions[step][state]
            if step:
                yield (model.transitions[step - 1] if model.per_step else model.transitions)[path[step - 1], state]
        if path:
            yield from (model.start[path[0]], model.end[path[-1]])

    def tally(self, weighted: Iterable[tuple[Ints, float]]) -> Floats:
        totals = np.zeros((self._model.rows, self._model.states))
        for path, weight in weighted:
            totals[np.arange(len(path)), path] += weight
        return totals

    def along(self, direction: Any, structure: Ints) -> float:
        return math.fsum(direction[step][state] for step, state in enumerate(structure))

    def collect(self, structures: list[Ints]) -> Ints:
        return np.array(structures, np.int64).reshape(len(structures), self._model.rows)


class _Batch:
    """Each sequence's answers, in the shapes that a batched `Chain` gives."""

    def __init__(self, model: Model, items: list[Any]) -> None:
        self._model, self._items = model, items

    def _split(self, values: Any) -> Iterator[tuple[Any, Array]]:
        used = np.asarray(values)[self._model.used_rows()]
        return zip(self._items, np.split(used, self._model.lengths.cumsum()[:-1]), strict=False)

    def _join(self, parts: list[Array], trailing: tuple[int, ...], padding: float) -> Array:
        joined = np.full((*self._model.shape, *trailing), padding)
        if parts:
            joined[self._model.used_rows()] = np.concatenate(parts)
        return joined

    def log_partition(self) -> Floats:
        return np.array([item.log_partition() for item in self._items])

    def marginals(self) -> Floats:
        return self._join([item.marginals() for item in self._items], (self._model.states,), 0.0)

    def hessian_product(self, direction: Any) -> Floats:
        return self._join(
            [item.hessian_product(part) for item, part in self._split(direction)], (self._model.states,), 0.0
        )

    def best(self) -> Scored[Ints]:
        found = [item.best() for item in self._items]
        return Scored(self._join([best.value for best in found], (), -1), np.array([best.score for best in found]))

    def top_k(self, k: int) -> list[list[Scored[Ints]]]:
        return [item.top_k(k) for item in self._items]

    def sample(self, n: int, seed: Seed = None) -> Ints:
        random = np.random.default_rng(key_from(seed))
        return np.moveaxis(self._join([item.sample(n, random).T for item in self._items], (n,), -1), -1, 0)

    def score(self, value: Any) -> Floats:
        return np.array([item.score(path) for item, path in self._split(value)])

    def log_prob(self, value: Any) -> Floats:
        return np.array([item.log_prob(path) for item, path in self._split(value)])

    def entropy(self) -> Floats:
        return np.array([item.entropy() for item in self._items])

    def count(self) -> list[int]:
        return [item.count() for item in self._items]

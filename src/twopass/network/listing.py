"""A network's assignments by their definition, for `brute_force`."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from twopass.core.checks import Floats
from twopass.core.distribution import Listing
from twopass.network.model import Model
from twopass.network.samples import Samples


class AssignmentListing(Listing):
    def __init__(self, model: Model, weights: Floats, observed: Mapping[int, int]) -> None:
        self._model, self._weights, self._observed = model, weights.tolist(), observed
        self._options = [
            [observed[index]] if index in observed else range(size) for index, size in enumerate(model.sizes)
        ]

    def size(self) -> float:
        return math.prod(float(len(options)) for options in self._options) * len(self._options)

    def structures(self) -> Iterator[dict[Any, Any]]:
        return map(self._model.assignment, itertools.product(*self._options))

    def terms(self, structure: Any) -> Iterator[float]:
        positions = self._model.complete_positions(structure)
        if any(positions[variable] != position for variable, position in self._observed.items()):
            yield -math.inf
        for scope, table, feature in self._model.factors:
            yield self._weights[feature] * float(table[tuple(positions[variable] for variable in scope)])

    def tally(self, weighted: Iterable[tuple[dict[Any, Any], float]]) -> dict[Any, Floats]:
        totals = {variable.name: np.zeros(len(variable.domain)) for variable in self._model.variables}
        for assignment, weight in weighted:
            for variable in self._model.variables:
                totals[variable.name][variable.position(assignment[variable.name])] += weight
        return totals

    def along(self, direction: Any, structure: dict[Any, Any]) -> float:
        return math.fsum(row[self._model.by_name[name].position(structure[name])] for name, row in direction.items())

    def collect(self, structures: list[dict[Any, Any]]) -> Samples:
        positions = np.array([self._model.complete_positions(structure) for structure in structures], np.int64)
        return Samples(self._model, positions.reshape(len(structures), len(self._options)).T)

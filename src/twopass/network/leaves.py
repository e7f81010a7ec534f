"""A network's factors under evidence, merged by scope into one array of log weights."""

import itertools
from collections.abc import Mapping

import numpy as np

from twopass.core.checks import LARGEST_SCORE, Floats, Ints
from twopass.core.errors import InputError
from twopass.network.model import UNWEIGHTED, Model


class Leaves:
    """Leaf i covers `scopes[i]` and is stored at `offsets[i] : offsets[i + 1]`.

    The first leaves are one for each `free` variable, so that their shares are its marginals. Each of
    those has an extra entry of weight zero, for padding to point at. Then comes one for constants.
    """

    def __init__(self, model: Model, observed: Mapping[int, int]) -> None:
        sizes = model.sizes
        self.fixed = {**{variable: 0 for variable, size in enumerate(sizes) if size == 1}, **observed}
        self.free = [variable for variable in range(len(sizes)) if variable not in self.fixed]
        numbers: dict[tuple[int, ...], int] = {(variable,): leaf for leaf, variable in enumerate(self.free)}
        numbers[()] = self.constant = len(numbers)
        lengths = [*(sizes[variable] + 1 for variable in self.free), 1]
        tables, owners, features = [np.zeros(1)], [self.constant], [UNWEIGHTED]
        fixed, every = self.fixed, slice(None)
        for scope, table, feature in model.factors:
            if fixed and not fixed.keys().isdisjoint(scope):
                table = table[tuple(fixed.get(variable, every) for variable in scope)]
                scope = tuple(variable for variable in scope if variable not in fixed)
            if (leaf := numbers.setdefault(scope, len(numbers))) == len(lengths):
                lengths.append(table.size)
            tables.append(table.ravel())
            owners.append(leaf)
            features.append(feature)
        self.scopes = list(numbers)
        self.offsets = np.fromiter(itertools.accumulate(lengths, initial=0), np.int64)
        counts = np.fromiter(map(len, tables), np.int64)
        self._values = np.concatenate(tables)
        shifts = np.repeat(self.offsets[owners] - counts.cumsum() + counts, counts)
        self._targets = shifts + np.arange(len(shifts))
        self._features = np.repeat(features, counts) % (len(model.features) + 1)
        self._feature_count = len(model.features)

    def weighted_sum(self, weights: Floats) -> Floats:
        """The leaves' entries when each feature, and last the unweighted tables, count with these `weights`."""
        factors = weights[self._features]
        with np.errstate(over="ignore", invalid="ignore"):
            return _sums_by(self._targets, np.where(factors == 0, 0.0, self._values * factors), self.offsets[-1])

    def log_weights(self, weights: Floats) -> Floats:
        logs = self.weighted_sum(weights)
        if not logs.max() <= LARGEST_SCORE:
            raise InputError(f"the feature weights {weights[:-1].tolist()} give scores above {LARGEST_SCORE}")
        logs[self.offsets[1 : len(self.free) + 1] - 1] = -np.inf
        return logs

    def feature_sums(self, shares: Floats) -> Floats:
        """For each feature, the sum of its terms' entries times their `shares`."""
        terms = self._features < self._feature_count
        return _sums_by(self._features[terms], self._values[terms] * shares[self._targets[terms]], self._feature_count)


def _sums_by(groups: Ints, values: Floats, count: int) -> Floats:
    return np.bincount(groups, values, count).astype(np.float64, copy=False)

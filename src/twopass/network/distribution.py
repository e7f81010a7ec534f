"""A network with its weights and evidence fixed: the object that answers queries."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from twopass.core.checks import Array, Floats, Ints, check_finite, floats
from twopass.core.distribution import Distribution, Listing, Total, require_digits
from twopass.core.errors import InputError
from twopass.core.lazy import lazy
from twopass.core.memory import require_memory
from twopass.core.numbers import Max, Number, Scaled
from twopass.core.ranking import Trace
from twopass.network.listing import AssignmentListing
from twopass.network.model import find
from twopass.network.passes import Messages
from twopass.network.plan import Plan, Plans
from twopass.network.samples import Samples


class NetworkDistribution(Distribution[dict[Any, Any]]):
    """Made by `Network.distribution`. A structure is a dict from variables' names to values.

    The parts are (variable, value): `marginals()` maps each name to probabilities in domain order.
    With evidence, Z is the total weight of the assignments that agree with it.
    """

    def __init__(self, plans: Plans, weights: Floats, observed: dict[int, int], order: tuple[int, ...] | None) -> None:
        self._plans, self._model, self._weights = plans, plans.model, weights
        self._observed, self._order = observed, order

    @property
    def clusters(self) -> list[tuple[Any, ...]]:
        """The cluster tree, in elimination order. A cluster sums out its first variable; its parent, its second."""
        return [tuple(self._model.variables[index].name for index in cluster) for cluster in self._plan.clusters]

    def expected_features(self) -> dict[Any, float]:
        """Each feature's mean, which is the derivative of log Z in its weight."""
        return dict(zip(self._model.features, self._plan.leaves.feature_sums(self._shares).tolist(), strict=True))

    def feature_covariance(self) -> Floats:
        """The features' covariance matrix, in the order of `expected_features()`."""
        leaves, count = self._plan.leaves, len(self._model.features)
        rows = [
            leaves.feature_sums(self._share_changes(leaves.weighted_sum(unit))) for unit in np.eye(count, count + 1)
        ]
        matrix = np.reshape(rows, (count, count))
        return (matrix + matrix.T) / 2

    def score(self, value: Mapping[Any, Any] | Samples) -> Any:
        """The log weight of a complete assignment, or an array of those of `Samples`."""
        if isinstance(value, Samples):
            theirs, ours = ([(v.name, v.domain) for v in model.variables] for model in (value._model, self._model))
            if theirs != ours:
                raise InputError("these samples come from a network with other variables")
            return self._scores(value._positions)
        return self._scores(np.array(self._model.complete_positions(value), np.int64)[:, None]).item()

    def __repr__(self) -> str:
        return f"<NetworkDistribution of {len(self._model.variables)} variables, {len(self._observed)} observed>"

    def _scores(self, positions: Array) -> Floats:
        scores = (self._weights[:, None] * self._model.feature_values(positions)).sum(axis=0)
        for variable, position in self._observed.items():
            scores[positions[variable] != position] = -math.inf
        return scores

    # The engine's side of the shared queries

    @lazy
    def _plan(self) -> Plan:
        return self._plans.get(self._observed, self._order)

    @lazy
    def _logs(self) -> Floats:
        return self._plan.leaves.log_weights(self._weights)

    @lazy
    def _sums(self) -> Messages:
        return Messages(self._plan, Scaled(), self._logs)

    @lazy
    def _maxima(self) -> Messages:
        return Messages(self._plan, Max(), self._logs)

    @lazy
    def _shares(self) -> Floats:
        return self._usable(self._sums).leaf_shares()

    def _share_changes(self, tangents: Floats) -> Floats:
        return self._usable(Messages(self._plan, Scaled(dual=True), self._logs, tangents)).leaf_shares()

    def _usable(self, messages: Messages) -> Messages:
        log_total = messages.total.log
        self._require_feasible(log_total)
        require_digits(log_total)
        return messages

    def _up(self, number: Number) -> Total:
        return (self._sums if number == Scaled() else Messages(self._plan, number, self._logs)).total

    def _down(self, direction: Floats | None) -> dict[Any, Floats]:
        shares = self._shares if direction is None else self._share_changes(direction)
        fixed, offsets = self._plan.leaves.fixed, iter(self._plan.leaves.offsets.tolist())
        by_name = {}
        for variable, size in zip(self._model.variables, self._model.sizes, strict=True):
            if variable.index in fixed:
                row = by_name[variable.name] = np.zeros(size)
                row[fixed[variable.index]] = direction is None
            else:
                by_name[variable.name] = shares[(offset := next(offsets)) : offset + size].copy()
        return by_name

    def _checked_direction(self, direction: Mapping[Any, Any]) -> Floats:
        if not isinstance(direction, Mapping):
            raise InputError(f"direction must map variables to vectors, not be a {type(direction).__name__}")
        leaves = self._plan.leaves
        offsets = dict(zip(leaves.free, leaves.offsets.tolist(), strict=False))
        tangents = np.zeros(leaves.offsets[-1])
        for key, given in direction.items():
            variable = find(self._model.by_name, key)
            name = f"direction[{variable.name!r}]"
            row = check_finite(name, floats(name, given, (len(variable.domain),)))
            if variable.index in offsets:
                tangents[offsets[variable.index] :][: len(row)] = row
        return tangents

    def _best(self) -> tuple[Ints, float]:
        total = self._usable(self._maxima).total
        return self._maxima.traceback(np.empty(0, np.int64))[0], total.log + total.offset

    def _trace(self, forced: Ints) -> Trace:
        return Trace.from_scores(*self._maxima.traceback(forced, with_scores=True)[:2])

    def _structure(self, choices: Ints) -> dict[Any, Any]:
        positions = self._positions(1)
        positions[self._plan.leaves.free, 0] = self._maxima.traceback(choices)[2]
        return self._model.assignment(positions[:, 0].tolist())

    def _sample(self, n: int, key: int) -> Samples:
        positions = self._positions(n)
        self._usable(self._sums).sample(key, positions)
        return Samples(self._model, positions)

    def _positions(self, n: int) -> Array:
        """[variables, n], with the observed variables' rows set."""
        sizes = self._model.sizes
        dtype = np.min_scalar_type(max(sizes, default=1) - 1)
        require_memory(len(sizes) * n * dtype.itemsize, f"drawing {n:,} samples", "draw fewer at a time")
        positions = np.zeros((len(sizes), n), dtype)
        for variable, position in self._observed.items():
            positions[variable] = position
        return positions

    def _support(self) -> NetworkDistribution:
        support = NetworkDistribution(self._plans, self._weights, self._observed, self._order)
        support.__dict__.update(_plan=self._plan, _logs=np.where(self._logs > -math.inf, 0.0, -math.inf))
        return support

    def _cause_of_death(self, item: int) -> str:
        plan, model = self._plan, self._model
        subject = "no assignment that agrees with the evidence is valid" if self._observed else "no assignment is valid"
        for scope, table, _ in model.factors:
            if np.max(table[tuple(self._observed.get(variable, slice(None)) for variable in scope)]) == -math.inf:
                return f"{subject}: the table on ({model.names(scope)}) allows none"
        dead = self._maxima.first_dead_table()
        # A product of some of a cluster's inputs has no cluster of its own: take the one that uses it.
        later = (cluster for table, cluster in plan.cluster_of_table.items() if table >= dead)
        cluster = plan.dead_cluster or (plan.leaves.scopes[dead] if dead < len(plan.leaves.scopes) else next(later, ()))
        return f"{subject}: the constraints that meet at {model.names(cluster)} cannot all hold"

    def _listing(self) -> Listing:
        return AssignmentListing(self._model, self._weights, self._observed)

"""The `Network` class: declaring a model."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from twopass.core.checks import (
    Floats,
    check_finite,
    check_scores,
    floats,
    frozen,
    logs_of,
    refuse,
    unknown,
    whole_number,
)
from twopass.core.errors import InputError
from twopass.core.files import DEFAULT_ENCODING, FilePath
from twopass.core.memory import require_memory
from twopass.network import uai
from twopass.network.distribution import NetworkDistribution
from twopass.network.model import UNWEIGHTED, Factor, Model, Variable, find
from twopass.network.plan import Plans

Scope = Iterable[Hashable]
Table = Callable[..., Any] | ArrayLike
Domain = Iterable[Hashable] | int

_LARGEST_SHARED_TABLE = 2**12


class Network:
    """Variables with finite domains. A valid assignment x has the weight

        product of factors(x) * exp(sum over features of weight * feature(x))

    A scope is a list of variables or their names. A table has one axis for each, in domain order; a
    callable takes one value for each, and is tabulated at once.

    >>> net = Network()
    >>> a, b = net.variables("x", 2, "ACGU")
    >>> net.constrain([a, b], lambda a, b: a + b in {"AU", "UA", "CG", "GC"})
    >>> net.distribution(evidence={a: "G"}).best().value
    {'x0': 'G', 'x1': 'C'}
    """

    def __init__(self) -> None:
        self._variables: dict[Hashable, Variable] = {}
        self._factors: list[Factor] = []
        self._feature_numbers: dict[Hashable, int] = {}
        self._feature_weights: dict[Hashable, float] = {}
        self._checked_tables: dict[Hashable, Floats] = {}
        self._plans: Plans | None = None

    @classmethod
    def read(cls, path: FilePath, encoding: str = DEFAULT_ENCODING) -> Network:
        """Read a UAI model file. Its variables, and each one's values, are the integers from 0."""
        sizes, factors = uai.read_model(path, encoding)
        network = cls()
        for name, size in enumerate(sizes):
            network.variable(name, size)
        for scope, logs in factors:
            network._add(scope, logs, UNWEIGHTED)
        return network

    def read_evidence(self, path: FilePath, encoding: str = DEFAULT_ENCODING) -> dict[Any, Any]:
        """Read a UAI evidence file for this network, as `distribution` takes it."""
        variables = list(self)
        pairs = uai.read_evidence(path, [len(variable.domain) for variable in variables], encoding)
        return {variables[index].name: variables[index].domain[position] for index, position in pairs.items()}

    def __getitem__(self, name: Hashable) -> Variable:
        return find(self._variables, name)

    def __iter__(self) -> Any:
        """The variables, in the order of their making."""
        return iter(self._variables.values())

    def __repr__(self) -> str:
        variables, tables, features = map(len, (self._variables, self._factors, self._feature_weights))
        return f"<Network of {variables} variables, {tables} tables and {features} features>"

    def variable(self, name: Hashable, domain: Domain) -> Variable:
        """Add a variable. `domain` lists its values; a string gives its letters, and a number n gives 0 to n - 1."""
        return self._add_variables([name], domain)[0]

    def variables(self, prefix: str, count: int, domain: Domain) -> list[Variable]:
        """Add `count` variables with one domain, named `prefix` followed by 0, 1, ..."""
        return self._add_variables([f"{prefix}{index}" for index in range(whole_number("count", count))], domain)

    def constrain(self, scope: Scope, allowed: Table) -> None:
        """Forbid the values of `scope` for which `allowed` is false."""
        predicate = (lambda *values: bool(allowed(*values))) if callable(allowed) else allowed
        self._add(*self._tabulate("constraint", scope, predicate, _constraint_logs), UNWEIGHTED)

    def factor(self, scope: Scope, weights: Table, log: bool = False) -> None:
        """Multiply the weight by `weights`, or with `log` by their exponentials."""
        self._add(*self._tabulate("factor", scope, weights, check_scores if log else logs_of), UNWEIGHTED)

    def term(self, feature: Hashable, scope: Scope, values: Table) -> None:
        """Add `values` to `feature`. A new feature has the weight 1."""
        if not isinstance(feature, Hashable):
            raise InputError(f"term takes a feature's name first, not {feature!r}")
        indices, table = self._tabulate("term", scope, values, check_finite)
        self._feature_weights.setdefault(feature, 1.0)
        self._add(indices, table, self._feature_numbers.setdefault(feature, len(self._feature_numbers)))

    @property
    def feature_weights(self) -> dict[Any, float]:
        """The weights that `distribution` starts from. Assign a mapping to change those that it names."""
        return dict(self._feature_weights)

    @feature_weights.setter
    def feature_weights(self, changes: Mapping[Any, float]) -> None:
        self._feature_weights = self._changed_weights(changes)

    def distribution(
        self,
        feature_weights: Mapping[Any, float] | None = None,
        evidence: Mapping[Any, Any] | None = None,
        order: Scope | None = None,
    ) -> NetworkDistribution:
        """The distribution over assignments that agree with `evidence`, with the named features reweighted.

        `order` is the order in which to eliminate variables; by default one is searched for that keeps
        the tables small. Later changes to the network do not reach the result.
        """
        plans = self._plans = self._plans or Plans(Model(self._variables, self._factors, self._feature_numbers))
        weights = np.array([*self._changed_weights({} if feature_weights is None else feature_weights).values(), 1.0])
        observed = plans.model.positions("evidence", {} if evidence is None else evidence)
        return NetworkDistribution(
            plans, weights, observed, None if order is None else self._checked_order(order, observed)
        )

    def _add_variables(self, names: list[Hashable], domain: Domain) -> list[Variable]:
        values = _checked_domain(domain)
        for name in names:
            if not isinstance(name, Hashable) or name in self._variables:
                raise InputError(f"{name!r} cannot name a new variable: it is taken, or not hashable")
        made = [Variable(name, values, index) for index, name in enumerate(names, len(self._variables))]
        self._variables.update(zip(names, made, strict=True))
        self._plans = None
        return made

    def _find_all(self, what: str, scope: Scope) -> list[Variable]:
        if isinstance(scope, str | Set) or not isinstance(scope, Iterable):
            raise InputError(f"{what} must be a list of variables, not {scope!r}")
        return [find(self._variables, name) for name in scope]

    def _tabulate(
        self, kind: str, scope: Scope, given: Table, convert: Callable[[str, Floats], Floats]
    ) -> tuple[tuple[int, ...], Floats]:
        variables = self._find_all("a scope", scope)
        shape = tuple([len(variable.domain) for variable in variables])
        try:
            if callable(given):
                require_memory(
                    48 * math.prod(shape), f"tabulating this {kind}", "split it into parts over fewer variables"
                )
                results = itertools.starmap(given, itertools.product(*(variable.domain for variable in variables)))
                table = floats("table", list(results), (math.prod(shape),)).reshape(shape)
            else:
                table = floats("table", given, shape)
            # Models repeat a few small tables many times, so each is checked and stored once.
            key = (convert, shape, table.tobytes()) if table.size <= _LARGEST_SHARED_TABLE else None
            if (checked := self._checked_tables.get(key)) is None:
                checked = frozen(convert("table", table.copy()))
                if key:
                    self._checked_tables[key] = checked
        except InputError as error:
            raise InputError(f"{kind} on {[variable.name for variable in variables]}: {error}") from None
        return tuple([variable.index for variable in variables]), checked

    def _add(self, scope: tuple[int, ...], table: Floats, feature: int) -> None:
        ordered = tuple(sorted(set(scope)))
        if ordered != scope:
            axes = np.indices([table.shape[scope.index(variable)] for variable in ordered], sparse=True)
            # This also takes the diagonal when a variable occurs twice.
            table = table[tuple(axes[ordered.index(variable)] for variable in scope)]
        self._factors.append(Factor(ordered, table, feature))
        self._plans = None

    def _changed_weights(self, changes: Mapping[Any, float]) -> dict[Hashable, float]:
        if not isinstance(changes, Mapping):
            raise InputError(f"feature_weights must map features to numbers, not be a {type(changes).__name__}")
        weights = dict(self._feature_weights)
        for feature, weight in changes.items():
            if feature not in weights:
                raise unknown("feature", feature, weights)
            name = f"feature_weights[{feature!r}]"
            weights[feature] = float(check_finite(name, floats(name, weight, ())))
        return weights

    def _checked_order(self, order: Scope, observed: Mapping[int, int]) -> tuple[int, ...]:
        listed: dict[int, None] = {}
        for variable in self._find_all("order", order):
            if variable.index in listed:
                raise InputError(f"order has variable {variable.name!r} twice")
            listed[variable.index] = None
        for variable in self:
            if variable.index not in listed and variable.index not in observed:
                raise InputError(f"order leaves out variable {variable.name!r}")
        return tuple(listed)


def _checked_domain(domain: Domain) -> tuple[Hashable, ...]:
    if not isinstance(domain, Iterable):
        domain = range(size := whole_number("domain", domain, least=1))
        require_memory(100 * size, f"a domain of {size:,} values", "split the variable into several")
    if isinstance(domain, set | frozenset):
        raise InputError("a domain needs an order, which a set lacks; pass sorted(domain)")
    values = tuple(domain.tolist() if isinstance(domain, np.ndarray) else domain)
    if not values or not all(isinstance(value, Hashable) for value in values) or len(set(values)) < len(values):
        raise InputError(f"a domain must list one or more distinct, hashable values, not {domain!r}")
    return values


def _constraint_logs(name: str, table: Floats) -> Floats:
    refuse(name, table, (table != 0) & (table != 1), "a constraint is true or false, and weights go in factor()")
    return np.where(table == 1, 0.0, -np.inf)

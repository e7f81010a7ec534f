"""What a network declares, frozen: variables, factors and features."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from twopass.core.checks import Array, Floats, unknown
from twopass.core.errors import InputError

# The feature number of constraints and plain factors, whose weight is always 1.
UNWEIGHTED = -1


@dataclass(frozen=True, eq=False)
class Variable:
    """A variable equals its name, so either can look it up."""

    name: Hashable
    domain: tuple[Hashable, ...]
    index: int = field(repr=False)

    def __eq__(self, other: object) -> bool:
        return self.name == (other.name if isinstance(other, Variable) else other)

    def __hash__(self) -> int:
        return hash(self.name)

    def position(self, value: Any) -> int:
        """Where `value` stands in the domain."""
        try:
            return self.domain.index(value)
        except ValueError:
            raise InputError(f"variable {self.name!r}: {unknown('value', value, self.domain)}") from None


class Factor(NamedTuple):
    """`table`, with an axis for each variable of `scope`, adds to a feature or directly to the score."""

    scope: tuple[int, ...]
    table: Floats
    feature: int


def find(variables: Mapping[Hashable, Variable], name: Any) -> Variable:
    try:
        return variables[name]
    except (KeyError, TypeError):
        raise unknown("variable", getattr(name, "name", name), variables) from None


class Model:
    """A network as it stood at one moment."""

    def __init__(
        self, variables: Mapping[Hashable, Variable], factors: Iterable[Factor], features: Iterable[Hashable]
    ) -> None:
        self.by_name, self.variables = dict(variables), tuple(variables.values())
        self.factors, self.features = tuple(factors), tuple(features)
        self.sizes = [len(variable.domain) for variable in self.variables]

    def positions(self, name: str, assignment: Any) -> dict[int, int]:
        """A mapping from variables to values, as one from their indices to positions in their domains."""
        if not isinstance(assignment, Mapping):
            raise InputError(f"{name} must map variables to values, not be a {type(assignment).__name__}")
        pairs = ((find(self.by_name, key), value) for key, value in assignment.items())
        return {variable.index: variable.position(value) for variable, value in pairs}

    def complete_positions(self, assignment: Any) -> list[int]:
        given = self.positions("an assignment", assignment)
        for variable in self.variables:
            if variable.index not in given:
                raise InputError(f"the assignment has no value for variable {variable.name!r}")
        return [given[index] for index in range(len(given))]

    def assignment(self, positions: Iterable[int]) -> dict[Any, Any]:
        return {variable.name: variable.domain[at] for variable, at in zip(self.variables, positions, strict=True)}

    def feature_values(self, positions: Array) -> Floats:
        """[features + 1, n] for `positions` [variables, n]. The last row is the unweighted part of the score."""
        values = np.zeros((len(self.features) + 1, positions.shape[1]))
        with np.errstate(over="ignore"):
            for scope, table, feature in self.factors:
                values[feature] += table[tuple(positions[variable] for variable in scope)]
        return values

    def names(self, variables: Iterable[int]) -> str:
        """A few variables' names, for a message."""
        names = [repr(self.variables[index].name) for index in variables]
        return ", ".join(names if len(names) <= 8 else [*names[:7], f"and {len(names) - 7} more"])

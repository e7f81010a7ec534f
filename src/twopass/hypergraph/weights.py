"""The weights of a hypergraph's symbols."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from twopass.core.checks import LARGEST_SCORE, Floats, floats, unknown
from twopass.core.errors import InputError
from twopass.core.numbers import Number, Wide
from twopass.core.semirings import Weight
from twopass.core.tables import lifted


class Weights:
    """Each symbol's weight twice: `logs` of the magnitude keep the range, and `values` the sign and the digits."""

    def __init__(self, names: Sequence[Hashable], logs: Floats, values: Floats) -> None:
        self.names, self.logs, self.values = names, logs, values

    @classmethod
    def ones(cls, names: Sequence[Hashable]) -> Weights:
        return cls(names, np.zeros(len(names)), np.ones(len(names)))

    def updated(self, weights: Any, log_weights: Any) -> Weights:
        """A copy changed by one of the arguments: a mapping of some symbols, or an array of all."""
        if weights is not None and log_weights is not None:
            raise InputError("give weights or log_weights, not both")
        name, given = ("weights", weights) if log_weights is None else ("log_weights", log_weights)
        if given is None:
            return self
        places: Any = slice(None)
        if isinstance(given, Mapping):
            index = {symbol: place for place, symbol in enumerate(self.names)}
            for symbol in given:
                if symbol not in index:
                    raise unknown("symbol", symbol, self.names)
            places, given = [index[symbol] for symbol in given], list(given.values())
        logs, values = self.logs.copy(), self.values.copy()
        given = floats(name, given, logs[places].shape)
        with np.errstate(all="ignore"):
            logs[places], values[places] = (
                (np.log(abs(given)), given) if log_weights is None else (given, np.exp(given))
            )
        if not logs.max(initial=0.0) <= LARGEST_SCORE:
            bad = int(np.argmin(logs <= LARGEST_SCORE))
            value = (values if log_weights is None else logs)[bad]
            raise InputError(f"{name}[{self.names[bad]!r}] is {'NaN' if np.isnan(value) else f'{value:+}'}")
        return Weights(self.names, logs, values)

    def require_positive(self) -> None:
        if self.values.min(initial=0.0) < 0:
            bad = int(np.argmin(self.values))
            raise InputError(
                f"symbol {self.names[bad]!r} has the negative weight {self.values[bad]}, so there are no "
                "probabilities or logs; total(tp.semirings.REAL) and gradient() take signed weights"
            )

    def table(self, number: Number) -> Floats:
        """The weights in a number type; on dual numbers each score is its own tangent."""
        self.require_positive()
        return lifted(number, self.logs)

    def signed_table(self) -> Floats:
        """The weights as `Wide` numbers, with exactly the user's digits so that cancellation is exact."""
        table = lifted(Wide(), self.logs)
        representable = abs(self.logs) < 700
        table[0] = np.copysign(table[0], self.values)
        table[:, representable] = np.frexp(self.values[representable])
        return table

    def each(self) -> list[Weight]:
        return list(map(Weight, self.names, self.values.tolist(), self.logs.tolist()))

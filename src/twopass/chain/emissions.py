"""Emissions that are computed a block of steps at a time, so that no T x K table exists."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from twopass.core.checks import LARGEST_SCORE, Array, Floats, check_scores, floats, frozen, integers, whole_number
from twopass.core.errors import InputError


class EmissionSource:
    """`fill(start, stop, out)` writes the log emissions of steps `start:stop` to `out` [stop - start, states].

    It is called from several threads, in any order and more than once for a step, and must always give
    the same values. In a batch, steps are numbered through the packed sequences.
    """

    def __init__(self, fill: Callable[[int, int, Floats], object], steps: int, states: int) -> None:
        if not callable(fill):
            raise InputError(f"fill must be a function of (start, stop, out), not {type(fill).__name__}")
        self.shape = (whole_number("steps", steps), whole_number("states", states, least=1))
        self._fill = fill

    @staticmethod
    def lookup(log_table: ArrayLike, symbols: ArrayLike) -> EmissionSource:
        """Step t has the log emissions `log_table[:, symbols[t]]`, from a table [states, symbols]."""
        table = check_scores("log_table", floats("log_table", log_table))
        indices = integers("symbols", symbols, 0, table.shape[-1] if table.ndim else 0, widen=False)
        if table.ndim != 2 or not len(table) or indices.ndim != 1:
            raise InputError(
                f"log_table must be [states, symbols] and symbols [steps], not {table.shape} and {indices.shape}"
            )
        return _Lookup(table.T.copy(), indices)

    def block(self, start: int, stop: int) -> Floats:
        """The checked log emissions of steps `start:stop`."""
        # An entry that `fill` leaves alone stays NaN, and is caught.
        out = np.full((stop - start, self.shape[1]), np.nan)
        self._fill(start, stop, out)
        if not out.max(initial=0.0) <= LARGEST_SCORE:
            step, state = np.argwhere(~(out <= LARGEST_SCORE))[0]
            found = "NaN, or nothing," if np.isnan(out[step, state]) else f"{out[step, state]:+}"
            raise InputError(f"the emission source wrote {found} for step {start + step}, state {state}")
        return frozen(out)


class _Lookup(EmissionSource):
    def __init__(self, rows: Floats, symbols: Array) -> None:
        self.shape, self._rows, self._symbols = (len(symbols), rows.shape[1]), rows, symbols

    def block(self, start: int, stop: int) -> Floats:
        return frozen(self._rows.take(self._symbols[start:stop], axis=0, mode="clip"))


class Derived(EmissionSource):
    """The blocks of other emissions from row `first` on, each passed through `change`."""

    def __init__(
        self,
        block: Callable[[int, int], Floats],
        first: int,
        steps: int,
        states: int,
        change: Callable[[Floats], Floats] = frozen,
    ) -> None:
        self.shape, self._block, self._first, self._change = (steps, states), block, first, change

    def block(self, start: int, stop: int) -> Floats:
        return self._change(self._block(self._first + start, self._first + stop))

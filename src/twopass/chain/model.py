"""A chain's scores and shape."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from twopass.chain.emissions import Derived, EmissionSource
from twopass.core.checks import Array, Floats, Ints, frozen, integers
from twopass.core.errors import InputError
from twopass.core.memory import require_memory
from twopass.core.threads import spans

_ENTRIES_PER_BLOCK = 2**18


@dataclass(frozen=True)
class Model:
    """Sequence b is `lengths[b]` rows of `emissions` [rows, K] from `first_row[b]` on.

    `transitions` is [K, K], or [steps, K, K] with sequence b's from `first_step[b]` on. `shape` and
    `step_shape` are what the user sees in place of rows and steps.
    """

    emissions: Floats | EmissionSource
    transitions: Floats
    start: Floats
    end: Floats
    lengths: Ints
    first_row: Ints
    first_step: Ints
    shape: tuple[int, ...]
    step_shape: tuple[int, ...]
    batched: bool
    has_padding: bool
    is_centred: bool = False

    @property
    def states(self) -> int:
        return len(self.start)

    @property
    def rows(self) -> int:
        return self.emissions.shape[0]

    @property
    def per_step(self) -> bool:
        return self.transitions.ndim == 3

    def block(self, start: int, stop: int) -> Floats:
        """The log emissions of rows `start:stop`."""
        if isinstance(self.emissions, EmissionSource):
            return self.emissions.block(start, stop)
        return self.emissions[start:stop]

    def used_rows(self) -> Array:
        """A mask of the rows that are not padding, in `shape`."""
        return unpadded(self.lengths, self.shape)

    def output(self, what: str, leading: tuple[int, ...], trailing: tuple[int, ...], padding: float | int) -> Array:
        """A result array [*leading, *shape, *trailing] of the type of `padding`, with only its padding set."""
        shape = (*leading, *self.shape, *trailing)
        require_memory(8 * math.prod(shape), f"{what} of shape {shape}", "work on fewer or shorter sequences at a time")
        return np.full(shape, padding) if self.has_padding else np.empty(shape, type(padding))

    def item(self, index: int) -> Model:
        """One sequence of a batch."""
        row, step, length = int(self.first_row[index]), int(self.first_step[index]), int(self.lengths[index])
        emissions = self.emissions
        if isinstance(emissions, EmissionSource):
            emissions = Derived(self.block, row, length, self.states)
        else:
            emissions = emissions[row : row + length]
        steps, zero = max(length - 1, 0), frozen(np.zeros(1, np.int64))
        transitions = self.transitions[step : step + steps] if self.per_step else self.transitions
        lengths = self.lengths[index : index + 1]
        return Model(
            emissions, transitions, self.start, self.end, lengths, zero, zero, (length,), (steps,), False, False
        )

    def support(self) -> Model:
        """The same model with every finite score set to 0."""
        return self._mapped(_flattened, _flattened)

    def centred(self) -> Model:
        """The same distribution with the largest score of each row and matrix taken out."""
        return replace(self._mapped(_centred, _centred_matrices), is_centred=True)

    def _mapped(self, by_row: Callable[[Floats], Floats], by_matrix: Callable[[Floats], Floats]) -> Model:
        emissions = Derived(self.block, 0, self.rows, self.states, by_row)
        start, end = by_row(self.start), by_row(self.end)
        return replace(self, emissions=emissions, transitions=by_matrix(self.transitions), start=start, end=end)

    def checked_paths(self, paths: ArrayLike) -> Ints:
        """One state for each row; 0 in the padding, whatever was there."""
        given = integers("path", paths, -(2**63))
        if given.shape != self.shape:
            raise InputError(f"path must have shape {self.shape}, not {given.shape}")
        return integers("path", given * self.used_rows() if self.has_padding else given, 0, self.states).reshape(-1)

    def score(self, paths: ArrayLike) -> Floats:
        """The log weight of each sequence's path."""
        states, terms = self.checked_paths(paths), np.empty(self.rows)
        for start, stop in spans(self.rows, _ENTRIES_PER_BLOCK // self.states):
            terms[start:stop] = self.block(start, stop).take(np.arange(stop - start) * self.states + states[start:stop])
        live = self.lengths > 0
        firsts, lasts = self.first_row[live], (self.first_row + self.lengths - 1)[live]
        pairs = states[:-1] * self.states + states[1:]
        if self.per_step and self.transitions.size:
            extents = np.diff(self.first_row, append=self.rows)
            steps = np.arange(self.rows) + np.repeat(self.first_step - self.first_row, extents)
            pairs += steps[:-1] * self.states**2
        leaving = np.zeros(self.rows)
        if self.transitions.size:
            self.transitions.take(pairs, out=leaving[:-1], mode="clip")
        leaving[lasts] = self.end[states[lasts]]
        with np.errstate(over="ignore", invalid="ignore"):
            terms += leaving
            terms[firsts] += self.start[states[firsts]]
            if self.has_padding:
                terms[~self.used_rows().reshape(-1)] = 0.0
            scores = np.zeros(len(self.lengths))
            scores[live] = np.add.reduceat(terms, firsts)
        return scores


def _flattened(scores: Floats) -> Floats:
    return frozen(np.where(scores > -np.inf, 0.0, -np.inf))


def _centred(scores: Floats, axes: int | tuple[int, int] = -1) -> Floats:
    top = scores.max(axis=axes, keepdims=True)
    with np.errstate(over="ignore"):
        return frozen(scores - np.where(np.isfinite(top), top, 0.0))


def _centred_matrices(scores: Floats) -> Floats:
    return _centred(scores, (-2, -1))


def unpadded(lengths: Ints, shape: tuple[int, ...]) -> Array:
    return np.arange(shape[1]) < lengths[:, None] if len(shape) == 2 else np.ones(shape, bool)

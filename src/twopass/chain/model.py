"""A chain's scores and shape, checked."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from twopass.chain.emissions import EmissionSource
from twopass.core.checks import LARGEST_SCORE, Array, Floats, Ints, check_scores, floats, frozen, integers, logs_of
from twopass.core.errors import InputError
from twopass.core.memory import require_memory
from twopass.core.threads import parallel_map, spans

_ENTRIES_PER_BLOCK, _ENTRIES_PER_CHECK = 2**18, 2**20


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
        return _used(self.lengths, self.shape)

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
            emissions = EmissionSource(
                lambda a, b, out: np.copyto(out, self.block(row + a, row + b)), length, self.states
            )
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

        def flat(scores: Floats) -> Floats:
            return frozen(np.where(scores > -np.inf, 0.0, -np.inf))

        emissions = self.emissions
        if isinstance(emissions, EmissionSource):
            emissions = EmissionSource(lambda a, b, out: np.copyto(out, flat(self.block(a, b))), *emissions.shape)
        else:
            emissions = flat(emissions)
        return replace(
            self, emissions=emissions, transitions=flat(self.transitions), start=flat(self.start), end=flat(self.end)
        )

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
            steps = np.arange(self.rows) + np.repeat(
                self.first_step - self.first_row, np.diff(self.first_row, append=self.rows)
            )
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


def _used(lengths: Ints, shape: tuple[int, ...]) -> Array:
    return np.arange(shape[1]) < lengths[:, None] if len(shape) == 2 else np.ones(shape, bool)


def build_model(
    emissions: Any, transitions: Any, start: Any, end: Any, lengths: Any, step_transitions: Any, logs: bool
) -> Model:
    """Check the arguments of `Chain`, or with `logs` false those of `Chain.from_probs`."""
    prefix = "log_" if logs else ""
    convert: Callable[..., Floats] = check_scores if logs else logs_of
    if not isinstance(emissions, EmissionSource):
        emissions = floats(f"{prefix}emissions", emissions)
    elif not logs:
        raise InputError("an EmissionSource gives logs; pass it to Chain, not Chain.from_probs")
    if len(emissions.shape) not in (2, 3) or not emissions.shape[-1]:
        raise InputError(f"{prefix}emissions must be [steps, states] or [batch, steps, states], not {emissions.shape}")
    shape, states = emissions.shape[:-1], emissions.shape[-1]
    batched = lengths is not None or len(shape) == 2
    lengths = _checked_lengths(lengths, shape)
    if len(shape) == 2:
        step_shape: tuple[int, ...] = (shape[0], max(shape[1] - 1, 0))
        first_row, first_step = np.arange(shape[0]) * shape[1], np.arange(shape[0]) * step_shape[1]
    elif batched:
        steps = np.maximum(lengths - 1, 0)
        first_row, first_step, step_shape = (lengths.cumsum() - lengths, steps.cumsum() - steps, (int(steps.sum()),))
    else:
        first_row = first_step = np.zeros(1, np.int64)
        step_shape = (max(shape[0] - 1, 0),)
    has_padding = len(shape) == 2 and bool((lengths < shape[1]).any())

    def scores(name: str, given: Any, expected: tuple[int, ...]) -> Floats:
        return frozen(
            np.zeros(expected)
            if given is None
            else convert(prefix + name, floats(prefix + name, given, expected).copy())
        )

    if not isinstance(emissions, EmissionSource):
        used = _used(lengths, shape)[..., None] if has_padding else True
        rows = emissions.reshape(-1, states)
        # On one thread this check would take a fifth of the time of a query.
        parts = [rows[start:stop] for start, stop in spans(len(rows), _ENTRIES_PER_CHECK // states)]
        if not (logs and all(parallel_map(lambda part: part.max() <= LARGEST_SCORE, parts))):
            rows = convert(f"{prefix}emissions", emissions, used).reshape(-1, states)
        emissions = rows
    if (transitions is None) == (step_transitions is None):
        raise InputError(f"give either {prefix}transitions or {prefix}step_transitions")
    if step_transitions is not None:
        name = f"{prefix}step_transitions"
        used = _used(lengths - 1, step_shape)[..., None, None] if has_padding else True
        transitions = convert(name, floats(name, step_transitions, (*step_shape, states, states)), used).reshape(
            -1, states, states
        )
    elif (transitions := floats(f"{prefix}transitions", transitions)).ndim > 2:
        raise InputError(
            f"{prefix}transitions must have shape {(states, states)}, not {transitions.shape}; "
            f"one matrix for each step goes in {prefix}step_transitions"
        )
    else:
        transitions = scores("transitions", transitions, (states, states))
    start, end = scores("start", start, (states,)), scores("end", end, (states,))
    return Model(
        emissions,
        transitions,
        start,
        end,
        lengths,
        frozen(first_row),
        frozen(first_step),
        shape,
        step_shape,
        batched,
        has_padding,
    )


def _checked_lengths(given: Any, shape: tuple[int, ...]) -> Ints:
    if given is None:
        return frozen(np.full(math.prod(shape[:-1]), shape[-1]))
    lengths = frozen(integers("lengths", given, 0, shape[-1] + 1).copy())
    if lengths.ndim != 1 or (len(shape) == 2 and len(lengths) != shape[0]):
        raise InputError(f"lengths must have one entry for each sequence, not shape {lengths.shape}")
    if len(shape) == 1 and lengths.sum() != shape[0]:
        raise InputError(f"lengths add up to {lengths.sum()}, but the packed emissions have {shape[0]} steps")
    return lengths

"""Checking the arguments of `Chain`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from twopass.chain.emissions import EmissionSource
from twopass.chain.model import Model, unpadded
from twopass.core.checks import LARGEST_SCORE, Floats, Ints, check_scores, floats, frozen, integers, logs_of
from twopass.core.errors import InputError
from twopass.core.threads import parallel_map, spans

_ENTRIES_PER_CHECK = 2**20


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
        if given is None:
            return frozen(np.zeros(expected))
        return frozen(convert(prefix + name, floats(prefix + name, given, expected).copy()))

    if not isinstance(emissions, EmissionSource):
        used = unpadded(lengths, shape)[..., None] if has_padding else True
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
        used = unpadded(lengths - 1, step_shape)[..., None, None] if has_padding else True
        matrices = floats(name, step_transitions, (*step_shape, states, states))
        transitions = convert(name, matrices, used).reshape(-1, states, states)
    elif (transitions := floats(f"{prefix}transitions", transitions)).ndim > 2:
        raise InputError(
            f"{prefix}transitions must have shape {(states, states)}, not {transitions.shape}; "
            f"one matrix for each step goes in {prefix}step_transitions"
        )
    else:
        transitions = scores("transitions", transitions, (states, states))
    start, end = scores("start", start, (states,)), scores("end", end, (states,))
    positions = lengths, frozen(first_row), frozen(first_step)
    return Model(emissions, transitions, start, end, *positions, shape, step_shape, batched, has_padding)


def _checked_lengths(given: Any, shape: tuple[int, ...]) -> Ints:
    if given is None:
        return frozen(np.full(math.prod(shape[:-1]), shape[-1]))
    lengths = frozen(integers("lengths", given, 0, shape[-1] + 1).copy())
    if lengths.ndim != 1 or (len(shape) == 2 and len(lengths) != shape[0]):
        raise InputError(f"lengths must have one entry for each sequence, not shape {lengths.shape}")
    if len(shape) == 1 and lengths.sum() != shape[0]:
        raise InputError(f"lengths add up to {lengths.sum()}, but the packed emissions have {shape[0]} steps")
    return lengths

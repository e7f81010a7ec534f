"""Checking arguments and bringing them into the form that kernels take."""

import difflib
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from twopass.core.errors import InputError
from twopass.core.memory import require_memory

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Array = NDArray[Any]

# Sums of scores must stay finite.
LARGEST_SCORE = 1e250


def frozen(array: Array) -> Array:
    """A read-only, C-ordered view: the one form in which kernels see what users pass."""
    view = np.asarray(array, order="C").view()
    view.flags.writeable = False
    return view


def real_array(name: str, values: ArrayLike) -> Array:
    """`values` as an array of booleans, integers or floats, in its own dtype."""
    if np.ma.is_masked(values):
        raise InputError(f"{name} has masked entries; fill them first")
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O":
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {'text' if array.dtype.kind in 'US' else array.dtype}")
    return array


def _converted(name: str, array: Array, dtype: DTypeLike) -> Array:
    if array.dtype != dtype or not array.flags.c_contiguous:
        size = array.size * np.dtype(dtype).itemsize
        require_memory(size, f"a contiguous {np.dtype(dtype)} copy of {name}", "work on a part at a time")
    return frozen(array.astype(dtype, order="C", copy=False))


def floats(name: str, values: ArrayLike, shape: tuple[int, ...] | None = None) -> Floats:
    """`values` as a frozen float64 array, of the given shape if there is one."""
    array = _converted(name, real_array(name, values), np.float64)
    if shape is not None and array.shape != shape:
        raise InputError(f"{name} must have shape {shape}, not {array.shape}")
    return array


def integers(name: str, values: ArrayLike, low: int, high: int | None = None, widen: bool = True) -> Ints:
    """`values` as a frozen array of integers from `low` up to, but not including, `high`; int64 if `widen`."""
    array = real_array(name, values)
    if array.size and array.dtype.kind not in "iu":
        raise InputError(f"{name} must hold integers, not {array.dtype}")
    top = 2**63 - 1 if high is None else high - 1
    if array.size and (array.min() < low or array.max() > top):
        allowed = f"at least {low}" if high is None else f"from {low} to {top}"
        refuse(name, array, (array < low) | (array > top), f"it must be {allowed}")
    return _converted(name, array, np.int64 if widen or not array.size else array.dtype)


def refuse(name: str, array: Array, bad: Array, reason: str) -> None:
    """Raise `InputError` on the first entry of `array` that is `bad`, if there is one."""
    if bad.any():
        index = np.unravel_index(np.argmax(bad), bad.shape)
        place = f"[{', '.join(map(str, index))}]" if index else ""
        value = str(array[index]).replace("nan", "NaN")
        raise InputError(f"{name}{place} is {'+inf' if value == 'inf' else value}; {reason}")


def check_scores(name: str, scores: Floats, used: Array | bool = True) -> Floats:
    """Refuse NaN and +inf among the `used` log weights."""
    if not scores.max(initial=0.0) <= LARGEST_SCORE:
        reason = f"a log weight must be -inf or a number up to {LARGEST_SCORE}"
        refuse(name, scores, ~(scores <= LARGEST_SCORE) & used, reason)
    return scores


def check_finite(name: str, array: Array) -> Array:
    """Refuse NaN and both infinities."""
    if array.dtype.kind == "f" and not np.isfinite([array.min(initial=0), array.max(initial=0)]).all():
        refuse(name, array, ~np.isfinite(array), "it must be finite")
    return array


def logs_of(name: str, weights: Floats, used: Array | bool = True) -> Floats:
    """The logs of `weights`, of which the `used` ones must be finite and not negative."""
    refuse(name, weights, ~((weights >= 0) & (weights < np.inf)) & used, "it must be finite and not negative")
    with np.errstate(divide="ignore", invalid="ignore"):
        return frozen(np.log(weights))


def whole_number(name: str, value: Any, least: int = 0) -> int:
    """`value` as an int of at least `least`."""
    if not hasattr(value, "__index__") or np.ndim(value) or operator.index(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return operator.index(value)


def unknown(kind: str, name: object, known: Iterable[object]) -> InputError:
    """The error for a name that is not among `known`, with the nearest or the first few that are."""
    names = [repr(option) for option in known]
    if len(names) <= 8:
        return InputError(f"unknown {kind} {name!r}; the choices are: {', '.join(names) or 'none'}")
    nearest = difflib.get_close_matches(repr(name), names[:10_000]) or names[:3]
    return InputError(f"unknown {kind} {name!r}; the {len(names)} choices include: {', '.join(nearest)}")

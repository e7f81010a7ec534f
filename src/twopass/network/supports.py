"""Listing the assignments of a cluster that its constraints allow."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from twopass.core.checks import Array, Ints


class Support:
    """Where a table of this `shape` can be non-zero, as sorted flat indices."""

    def __init__(self, shape: tuple[int, ...], codes: Ints) -> None:
        self.shape, self.codes = shape, codes
        self.density = len(codes) / math.prod(shape)


class Restriction(NamedTuple):
    """A support whose axes are these `axes` of a cluster."""

    axes: tuple[int, ...]
    support: Support


def encode(digits: Sequence[Array] | dict[int, Array], axes: Sequence[int], shape: Sequence[int], count: int) -> Ints:
    """Each assignment's flat index in a table over `axes` of a cluster of this `shape`."""
    codes = np.zeros(count, np.int64)
    for axis in axes:
        codes *= shape[axis]
        codes += digits[axis]
    return codes


def _decode(codes: Ints, axes: Sequence[int], shape: Sequence[int]) -> dict[int, Array]:
    digits = {}
    for axis in reversed(axes):
        rest = codes // shape[axis]
        digits[axis], codes = (codes - rest * shape[axis]).astype(np.min_scalar_type(shape[axis])), rest
    return digits


def join(
    shape: tuple[int, ...], restrictions: Sequence[Restriction], limit: float, require: Callable[[int], None]
) -> dict[int, Array] | None:
    """The assignments that every restriction allows, as a column for each axis; `None` past `limit` of them.

    `require(count)` may refuse each longer list before it is made.
    """
    covered = {axis for axes, _ in restrictions for axis in axes}
    free = [
        Restriction((axis,), Support((size,), np.arange(size)))
        for axis, size in enumerate(shape)
        if axis not in covered
    ]
    waiting, count = [*restrictions, *free], 1
    digits: dict[int, Array] = {}

    def growth(restriction: Restriction) -> float:
        return len(restriction.support.codes) / math.prod(shape[axis] for axis in restriction.axes if axis in digits)

    while waiting:
        axes, support = waiting.pop(min(range(len(waiting)), key=lambda index: growth(waiting[index])))
        shared = [axis for axis in axes if axis in digits]
        theirs = _decode(support.codes, axes, shape)
        keys = encode(theirs, shared, shape, len(support.codes))
        order = np.argsort(keys, kind="stable")
        keys, ours = keys[order], encode(digits, shared, shape, count)
        first = np.searchsorted(keys, ours)
        matches = np.searchsorted(keys, ours, "right") - first
        if (count := int(matches.sum())) > limit:
            return None
        require(count)
        kept = np.repeat(np.arange(len(matches)), matches)
        partners = order[np.arange(count) + (first - matches.cumsum() + matches)[kept]]
        digits = {axis: column[kept] for axis, column in digits.items()}
        digits.update((axis, theirs[axis][partners]) for axis in axes if axis not in shared)
    return digits

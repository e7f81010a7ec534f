"""Index patterns for one step of elimination, shared between steps of the same form.

A step writes `repeats * rows` entries. The one at (repeat, row) is a sum over `slots` of products, whose
factor from input i is that table's entry `outer[i, repeat] + inner[i, slot, row]`. A dense step repeats a
small pattern. A listed step has one repeat, and holds only the assignments that are valid.
"""

import math
from collections.abc import Sequence

import numpy as np

from twopass.core.checks import Array, Ints
from twopass.network.supports import Support, encode

LANES = 8
# How an input's entries lie within each run of LANES rows.
ADJACENT, SAME, SCATTERED = 0, 1, 2

_LEAST_ROWS, _TILE_ROWS = 32, 256


class Tile:
    def __init__(self, inner: Array, outer: Array, modes: Sequence[int], support: Support | None = None) -> None:
        self.inputs, self.slots, self.rows = inner.shape
        self.repeats, self.support = outer.shape[1], support
        self._inner, self._outer, self._modes = inner, outer, modes

    @property
    def stride(self) -> int:
        return -(-self.rows // LANES) * LANES

    def packed(self) -> Array:
        """Modes, then `outer`, then `inner` with its last row repeated up to `stride`."""
        inner = self._inner.take(np.arange(self.stride), axis=2, mode="clip")
        return np.concatenate([self._modes, self._outer.ravel(), inner.ravel()], dtype=np.uint32, casting="unsafe")

    def scatter(self, dead: int) -> "Tile":
        """A listed step with a row for every assignment, as a dense step needs its inputs."""
        assert self.support
        inner = _empty_listing(self.inputs, self.slots, math.prod(self.support.shape), dead)
        inner[:, :, self.support.codes] = self._inner
        return Tile(inner, self._outer, self._modes)


def tile_axes(shape: Sequence[int]) -> int:
    """How many of the last axes of a step's result make up its tile."""
    limit, rows = max(_TILE_ROWS, math.isqrt(math.prod(shape))), 1
    for count, size in enumerate(reversed(shape)):
        if rows * size > limit and rows >= _LEAST_ROWS:
            return count
        rows *= size
    return len(shape)


def vector_axes(shape: Sequence[int]) -> int:
    """How many of the last axes change within a run of LANES rows."""
    most = tile_axes(shape)
    return next((count for count in range(1, most) if math.prod(shape[-count:]) % LANES == 0), most)


def dense_tile(shape: tuple[int, ...], inputs: Sequence[tuple[int, ...]]) -> Tile:
    """Sum out axis 0 of a cluster of this `shape`. Each input is a dense table over the given axes."""
    strides = []
    for axes in inputs:
        row, stride = [0] * len(shape), 1
        for axis in reversed(axes):
            row[axis], stride = stride, stride * shape[axis]
        strides.append(row)
    split, vector = (len(shape) - tile_axes(shape[1:]), tuple(range(len(shape) - vector_axes(shape[1:]), len(shape))))
    modes = [
        SAME if set(axes).isdisjoint(vector) else ADJACENT if axes[-len(vector) :] == vector else SCATTERED
        for axes in inputs
    ]
    matrix = np.array(strides)

    def offsets(axes: Sequence[int]) -> Ints:
        table = np.zeros((len(inputs), 1), np.int64)
        for axis in reversed(axes):
            moves = matrix[:, axis, None] * np.arange(shape[axis])
            table = (moves[:, :, None] + table[:, None]).reshape(len(inputs), -1)
        return table

    inner = offsets([0, *range(split, len(shape))]).reshape(len(inputs), shape[0], -1)
    return Tile(inner, offsets(range(1, split)), modes)


def listed_tile(
    shape: tuple[int, ...], digits: dict[int, Array], inputs: Sequence[tuple[tuple[int, ...], Support | None]]
) -> Tile:
    """Sum out axis 0 over the assignments in `digits`. Input 0 is that variable's own leaf.

    An input with a support stores only those entries; one without is dense.
    """
    count = len(digits[0])
    separator = encode(digits, range(1, len(shape)), shape, count)
    order = np.argsort(separator * shape[0] + digits[0], kind="stable")
    separator, digits = separator[order], {axis: column[order] for axis, column in digits.items()}
    begins = np.diff(separator, prepend=-1) != 0
    starts, row = np.flatnonzero(begins), begins.cumsum() - 1
    slot = np.arange(count) - starts[row]
    inner = _empty_listing(len(inputs), int(slot.max()) + 1, len(starts), shape[0])
    for table, (axes, support) in zip(inner, inputs, strict=True):
        codes = encode(digits, axes, shape, count)
        table[slot, row] = np.searchsorted(support.codes, codes) if support else codes
    return Tile(
        inner, np.zeros((len(inputs), 1), np.int64), [SCATTERED] * len(inputs), Support(shape[1:], separator[starts])
    )


def _empty_listing(inputs: int, slots: int, rows: int, dead: int) -> Array:
    """Every product takes the entry of weight zero that ends the variable's own leaf."""
    inner = np.zeros((inputs, slots, rows), np.uint32)
    inner[0] = dead
    return inner

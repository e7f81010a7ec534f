"""The `SpanningTree` class and `tree_filter`."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from twopass.core.checks import (
    Array,
    Floats,
    Ints,
    check_finite,
    floats,
    frozen,
    integers,
    real_array,
    refuse,
    unknown,
    whole_number,
)
from twopass.core.errors import InputError, TooLargeError
from twopass.core.lazy import lazy
from twopass.core.memory import require_memory
from twopass.treefilter import sweeps
from twopass.treefilter.graph import graph_forest
from twopass.treefilter.grid import grid_forest
from twopass.treefilter.metrics import METRICS
from twopass.treefilter.rooting import Forest

DEFAULT_SIGMA = 0.1
_KERNEL_TYPES = (np.uint8, np.uint16, np.float32, np.float64)


class FilterGradients(NamedTuple):
    """Derivatives of a loss: in the features, shaped as they are, and in each node's affinity to its parent."""

    x: Array
    affinities: Floats


class SpanningTree:
    """A minimum spanning tree, or a forest when the graph has several pieces. Build it once and filter many times.

    >>> tree = SpanningTree.from_image([[0.0, 0.0, 1.0]])
    >>> tree.parent
    array([-1,  0,  1])
    >>> tree.filter([[1.0, 3.0, 8.0]], sigma=0.01).round(6)
    array([[2., 2., 8.]])
    """

    def __init__(
        self, forest: Forest, shape: tuple[int, ...], channel_axis: int = -1, mask: Array | None = None
    ) -> None:
        self._forest, self.shape, self._channel_axis, self._mask = forest, shape, channel_axis, mask

    @classmethod
    def from_image(
        cls, guide: ArrayLike, metric: str = "euclidean", channel_axis: int | None = -1, mask: ArrayLike | None = None
    ) -> SpanningTree:
        """The tree over a pixel grid, in which an edge is as long as the distance between its ends in `guide`.

        A 2-D array is a grey image, and a grey volume needs `channel_axis=None`. An unsigned guide is scaled
        to 0-1. A pixel at which `mask` is false is joined to nothing.
        """
        if metric not in METRICS:
            raise unknown("metric", metric, METRICS)
        given = real_array("guide", guide)
        if not given.ndim or not given.size:
            raise InputError(f"guide must be an image with at least one pixel, not of shape {given.shape}")
        axis = None if given.ndim <= 2 else channel_axis
        image = _channels_last("guide", given, axis)
        shape = image.shape[:-1]
        nodes, copied = math.prod(shape), 0 if image.dtype in _KERNEL_TYPES else 8 * image.shape[-1]
        _check_size(nodes, len(shape) * nodes, 16 + 24 * len(shape) + copied)
        if mask is not None:
            mask = real_array("mask", mask)
            if mask.shape != shape:
                raise InputError(f"mask must have the image's shape {shape}, not {mask.shape}")
            mask = check_finite("mask", mask) != 0
        largest = _largest_used("guide", given, axis, mask)
        # A power of two brings floats as high as their squares allow, so that small gaps keep their digits.
        scale = math.ldexp(1.0, min(480 - math.frexp(largest)[1], 1000)) if largest else 1.0
        unit = 1 / np.iinfo(image.dtype).max if image.dtype.kind == "u" else 1 / scale
        if largest > (1e150 if metric == "sqeuclidean" else 1e300):
            raise InputError(f"guide has values up to {largest}, so its distances overflow; scale it down")
        forest = grid_forest(_by_node(image), shape, metric, scale, unit, None if mask is None else mask.reshape(-1))
        return cls(forest, shape, -1 if channel_axis is None else channel_axis, mask)

    @classmethod
    def from_edges(cls, edges: ArrayLike, lengths: ArrayLike, nodes: int | None = None) -> SpanningTree:
        """The tree of an undirected graph: `edges` [m, 2] between nodes numbered from 0, and their `lengths` [m]."""
        nodes = None if nodes is None else whole_number("nodes", nodes, least=1)
        ends = integers("edges", edges, 0, nodes)
        if ends.size and (ends.ndim != 2 or ends.shape[1] != 2):
            raise InputError(f"edges must have shape (m, 2), not {ends.shape}")
        ends = ends.reshape(-1, 2)
        if nodes is None and not len(ends):
            raise InputError("there are no edges, so give the number of nodes")
        nodes = nodes or int(ends.max()) + 1
        lengths = check_finite("lengths", floats("lengths", lengths, (len(ends),)))
        refuse("lengths", lengths, lengths < 0, "it must not be negative")
        _check_size(nodes, len(ends), 48 + 48 * len(ends) / nodes)
        return cls(graph_forest(ends, lengths, nodes), (nodes,))

    @lazy
    def parent(self) -> Ints:
        """Each node's parent, with pixels in row-major order; -1 at a root. Node 0 is a root."""
        return frozen(self._forest.parent.astype(np.int64))

    @property
    def lengths(self) -> Floats:
        """The length of each node's edge to its parent; 0 at a root."""
        return frozen(self._forest.lengths)

    def __repr__(self) -> str:
        return f"<SpanningTree over {' x '.join(map(str, self.shape))} nodes>"

    def affinities(self, sigma: float = DEFAULT_SIGMA) -> Floats:
        """exp(-lengths / sigma)."""
        value = float(floats("sigma", sigma, ()))
        if not value > 0:
            raise InputError(f"sigma must be above 0, not {sigma!r}")
        return sweeps.affinities_from(self._forest, value)

    def filter(self, x: ArrayLike, sigma: float | None = None, *, affinities: ArrayLike | None = None) -> Array:
        """Each node's mean of `x` over its piece, weighted by the product of the affinities along each path.

        `x` has the tree's shape, with or without channels on `channel_axis` (else last). Give
        `sigma`, by default 0.1, or one affinity from 0 to 1 for each node's edge to its parent. The result
        is shaped as `x` and never rescaled: float32 for types that fit it, and otherwise float64.
        """
        given, table = self._features("x", x)
        weights = self._edge_affinities(sigma, affinities)
        return self._shaped_as(given, sweeps.filtered(self._forest, weights, table, _result_type(given)))

    def gradients(
        self, x: ArrayLike, upstream: ArrayLike, sigma: float | None = None, *, affinities: ArrayLike | None = None
    ) -> FilterGradients:
        """The exact derivatives of a loss, given its derivative `upstream` in the result of `filter`."""
        (given, table), (above, upstream_table) = self._features("x", x), self._features("upstream", upstream)
        if above.shape != given.shape:
            raise InputError(f"upstream must have the shape of x, {given.shape}, not {above.shape}")
        if self._mask is not None:
            # A masked value reaches only itself, whatever it is.
            table = frozen(np.where(self._mask.reshape(-1, 1), table, 0))
        weights = self._edge_affinities(sigma, affinities)
        by_feature, by_affinity = sweeps.gradients(self._forest, weights, table, upstream_table, _result_type(given))
        return FilterGradients(self._shaped_as(given, by_feature), by_affinity)

    def _edge_affinities(self, sigma: float | None, affinities: ArrayLike | None) -> Floats:
        if affinities is None:
            return frozen(self.affinities(DEFAULT_SIGMA if sigma is None else sigma))
        if sigma is not None:
            raise InputError("give sigma or affinities, not both")
        values, nodes = floats("affinities", affinities), len(self._forest.parent)
        if values.shape not in (self.shape, (nodes,)):
            raise InputError(f"affinities must have one entry for each of the {nodes} nodes, not shape {values.shape}")
        refuse("affinities", values, ~((values >= 0) & (values <= 1)), "it must be from 0 to 1")
        return values.reshape(-1)

    def _features(self, name: str, values: ArrayLike) -> tuple[Array, Array]:
        """The array as given, and as [nodes, channels]."""
        given = real_array(name, values)
        axis = self._channel_axis if given.ndim == len(self.shape) + 1 else None
        arranged = _channels_last(name, given, axis)
        if arranged.shape[:-1] != self.shape or not arranged.size:
            raise InputError(
                f"{name} must have shape {self.shape}, with or without channels on axis "
                f"{self._channel_axis}, not {given.shape}"
            )
        if not _largest_used(name, given, axis, self._mask) < 1e280:
            raise InputError(f"{name} has values above 1e280, whose sums could overflow; scale it down")
        return given, _by_node(arranged)

    def _shaped_as(self, given: Array, table: Array) -> Array:
        if given.ndim == len(self.shape):
            return table.reshape(self.shape)
        return np.moveaxis(table.reshape(*self.shape, -1), -1, self._channel_axis)


def tree_filter(
    x: ArrayLike,
    guide: ArrayLike | None = None,
    sigma: float = DEFAULT_SIGMA,
    *,
    metric: str = "euclidean",
    channel_axis: int | None = -1,
    mask: ArrayLike | None = None,
) -> Array:
    """Smooth `x` along the minimum spanning tree of `guide`, by default itself, keeping the guide's edges sharp.

    Short for `SpanningTree.from_image(guide, metric, channel_axis, mask).filter(x, sigma)`.
    """
    return SpanningTree.from_image(x if guide is None else guide, metric, channel_axis, mask).filter(x, sigma)


def _channels_last(name: str, array: Array, axis: int | None) -> Array:
    if axis is None:
        return array[..., None]
    if not isinstance(axis, int | np.integer) or axis not in range(-array.ndim, array.ndim):
        raise InputError(f"channel_axis is {axis!r}, but {name} has shape {array.shape}")
    return np.moveaxis(array, axis, -1)


def _largest_used(name: str, array: Array, axis: int | None, mask: Array | None) -> float:
    """The largest magnitude of a float array where `mask` holds, which must be finite. 0 for other types."""
    if array.dtype.kind != "f":
        return 0.0
    if mask is not None:
        array = np.where(mask if axis is None else np.expand_dims(mask, axis), array, 0)
    largest = float(np.maximum(array.max(), -array.min()))
    if not math.isfinite(largest):
        check_finite(name, array)
    return largest


def _result_type(array: Array) -> type:
    return np.float32 if np.can_cast(array.dtype, np.float32) else np.float64


def _by_node(array: Array) -> Array:
    dtype = array.dtype if array.dtype in _KERNEL_TYPES else _result_type(array)
    return frozen(np.ascontiguousarray(array, dtype)).reshape(-1, array.shape[-1])


def _check_size(nodes: int, edges: int, bytes_per_node: float) -> None:
    if max(nodes, edges) >= 2**31:
        raise TooLargeError(
            f"a tree takes under 2**31 nodes and edges, not {nodes:,} and {edges:,}; work on a part at a time"
        )
    require_memory(nodes * bytes_per_node, f"a tree of {nodes:,} nodes", "work on a part at a time")

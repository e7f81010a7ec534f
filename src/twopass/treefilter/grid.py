"""The minimum spanning forest of a pixel grid, built strip by strip on all cores.

The edge from pixel p along axis a is entry `origins[a] + p` of the flat weights, and a missing edge weighs
infinity. Padding in front lets a pixel on the border look backwards too.
"""

import math

import numpy as np

from twopass.core.checks import Array, Floats
from twopass.core.compile import kernel, signed, unsigned
from twopass.core.memory import borrowed
from twopass.core.threads import parallel_map, spans
from twopass.treefilter.boruvka import EdgeList, contract, number_components
from twopass.treefilter.metrics import Metric, measure
from twopass.treefilter.rooting import LIGHT_NODES, STRIP_NODES, Forest, root_forest

Axes = tuple[int, ...]

_STRIP_SLABS = 128
_LARGEST_STRIP = 2**22


def grid_forest(pixels: Array, shape: Axes, metric: str, scale: float, unit: float, mask: Array | None) -> Forest:
    """`pixels` is [nodes, channels]. Distances are taken between pixels times `scale`, and reported times `unit`."""
    (count, channels), flat = pixels.shape, pixels.reshape(-1)
    shape = tuple(size for size in shape if size > 1) or (1,)
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    origins = tuple(strides[0] + axis * count for axis in range(len(shape)))
    slabs = max(STRIP_NODES // strides[0], min(_STRIP_SLABS, _LARGEST_STRIP // strides[0]), 1)
    strips, parts = spans(count, slabs * strides[0]), spans(count, -(-LIGHT_NODES // strides[0]) * strides[0])
    # Sums of squares of bytes are whole numbers that a float32 holds exactly.
    dtype = np.float32 if pixels.itemsize == 1 and channels <= 256 else np.float64
    weights = borrowed("tree", origins[-1] + count).view(dtype)[: origins[-1] + count]
    weights[: origins[0]] = np.inf
    chosen, kind = np.zeros(len(weights), np.uint8), Metric.named(metric, channels)

    def weigh(strip: tuple[int, int]) -> None:
        start, stop = strip
        for size, stride, origin in zip(shape, strides, origins, strict=True):
            out, inside = weights[origin + start : origin + stop], max(min(stop, count - stride) - start, 0)
            measure(kind, flat[start * channels :], flat[(start + stride) * channels :], channels, scale, out[:inside])
            if mask is not None:
                out[:inside][~(mask[start:][:inside] & mask[start + stride :][:inside])] = np.inf
            out[inside:] = np.inf
            if stride != strides[0]:
                out.reshape(-1, size, stride)[:, -1] = np.inf

    parallel_map(weigh, parts)
    _join_strips(parallel_map(lambda strip: _contract_strip(weights, chosen, strides, origins, *strip), strips), chosen)
    degree, parent, lengths = np.empty(count, np.int32), np.empty(count, np.int32), np.empty(count)
    parallel_map(lambda strip: _link(chosen, strides, origins, *strip, degree, parent), parts)
    orders, backbone = root_forest(degree, parent, strips)
    root, units = metric == "euclidean", (unit, unit if metric == "sqeuclidean" else 1.0)
    parallel_map(lambda strip: _lengths(weights, parent, strides, origins, *strip, root, units, lengths), parts)
    return Forest(parent, lengths, strips, orders, backbone)


def _contract_strip(
    weights: Array, chosen: Array, strides: Axes, origins: Axes, start: int, stop: int
) -> tuple[EdgeList, int, int]:
    """What is left of a strip: its edges, its components, and how many edges come first and lead back."""
    size = stop - start
    room = len(strides) * size + strides[0] + 1
    memory = borrowed("strip", 3 * room)
    weight = memory[:room].view(weights.dtype)
    (first, second, ids, _) = memory[room:].view(np.uint32).reshape(4, room)
    hook, label = np.empty((2, size + 1), np.uint32)
    count, nodes, back = _first_round(
        weights, chosen, strides, origins, start, hook, label, EdgeList(first, second, weight, ids)
    )
    edges = EdgeList(first, second, weight.view(f"u{weight.itemsize}"), ids)
    count, nodes = contract(edges, count, nodes, chosen, partial=True)
    return EdgeList(*(column[:count].copy() for column in edges)), nodes, back


def _join_strips(parts: list[tuple[EdgeList, int, int]], chosen: Array) -> None:
    """Pair each strip's edges that lead on with the next one's that lead back, and finish the tree."""
    offset, leading_back = sum(nodes for _, nodes, _ in parts), np.empty(0, np.uint32)
    total, joined = offset, []
    for edges, nodes, back in reversed(parts):
        offset -= nodes
        first, second = edges.first + np.uint32(offset), edges.second[back:] + np.uint32(offset)
        second[second == offset + nodes] = leading_back
        joined.append((first[back:], second, edges.weight[back:], edges.id[back:]))
        leading_back = first[:back]
    edges = EdgeList(*map(np.concatenate, zip(*reversed(joined), strict=True)))
    contract(edges, len(edges.id), total, chosen, partial=False)


@kernel
def _first_round(
    weights: Array, chosen: Array, strides: Axes, origins: Axes, start: int, hook: Array, label: Array, edges: EdgeList
) -> tuple[int, int, int]:
    """Borůvka's first round as a stencil, then the edges between its components in order of (pixel, axis)."""
    size, axes = len(hook) - 1, len(strides)
    lightest = edges.weight
    for pixel in range(size):
        lightest[pixel], hook[pixel] = np.inf, pixel
    for side in range(2 * axes):
        step = strides[side - axes] if side >= axes else -strides[side]
        offered = weights[origins[side % axes] + start + min(step, 0) :]
        for pixel in range(size):
            better = offered[pixel] < lightest[pixel]
            hook[pixel] ^= (hook[pixel] ^ np.uint32(pixel + step)) & np.uint32(-np.int32(better))
            lightest[pixel] = min(offered[pixel], lightest[pixel])
    for pixel in range(size):
        hook[pixel] ^= (hook[pixel] ^ np.uint32(pixel)) & np.uint32(-np.int32(hook[pixel] >= size))
    for axis in range(axes):
        stride, marks = strides[axis], chosen[origins[axis] + start :]
        ahead = hook[min(stride, size) :]
        for pixel in range(size - stride):
            marks[pixel] = (hook[pixel] == np.uint32(pixel + stride)) | (ahead[pixel] == np.uint32(pixel))
    nodes = number_components(hook, size, label)

    first, second, weight, ids = edges
    kept = unsigned(0)
    for pixel in range(strides[0]):
        first[kept], second[kept], weight[kept] = label[pixel], nodes, weights[start + pixel]
        kept += unsigned(weights[start + pixel] < np.inf)
    back = signed(kept)
    for pixel in range(size):
        own = label[pixel]
        for axis in range(axes):
            edge, other = (unsigned(origins[axis] + start + pixel), label[unsigned(min(pixel + strides[axis], size))])
            value = weights[edge]
            first[kept], second[kept], weight[kept], ids[kept] = own, other, value, edge
            kept += unsigned((own != other) & (value < np.inf))
    return signed(kept), nodes, back


@kernel
def _link(chosen: Array, strides: Axes, origins: Axes, start: int, stop: int, degree: Array, neighbours: Array) -> None:
    """Each pixel's degree in the tree, and the xor of its neighbours."""
    degree, neighbours = degree[start:stop], neighbours[start:stop]
    for pixel in range(stop - start):
        degree[pixel] = neighbours[pixel] = 0
    for axis in range(len(strides)):
        stride = strides[axis]
        ahead, behind = chosen[origins[axis] + start :], chosen[origins[axis] + start - stride :]
        for pixel in range(stop - start):
            on, back, node = np.int32(ahead[pixel]), np.int32(behind[pixel]), start + pixel
            degree[pixel] += on + back
            neighbours[pixel] ^= (-on & (node + stride)) ^ (-back & (node - stride))


@kernel
def _lengths(
    weights: Array,
    parent: Array,
    strides: Axes,
    origins: Axes,
    start: int,
    stop: int,
    root: bool,
    units: tuple[float, float],
    lengths: Floats,
) -> None:
    parent, lengths = parent[start:stop], lengths[start:stop]
    for pixel in range(stop - start):
        lengths[pixel] = 0.0
    for axis in range(len(strides)):
        stride = strides[axis]
        ahead, behind = weights[origins[axis] + start :], weights[origins[axis] + start - stride :]
        for pixel in range(stop - start):
            step, on, back = (parent[pixel] - start - pixel, np.float64(ahead[pixel]), np.float64(behind[pixel]))
            lengths[pixel] += on if step == stride else 0.0
            lengths[pixel] += back if (step == -stride) & (parent[pixel] >= 0) else 0.0
    for pixel in range(stop - start):
        lengths[pixel] = (math.sqrt(lengths[pixel]) if root else lengths[pixel]) * units[0] * units[1]

"""Running the sweeps over a forest's strips, a few channels at a time."""

from collections.abc import Callable
from functools import partial

import numpy as np

from twopass.core.checks import Array, Floats
from twopass.core.memory import borrowed, require_memory
from twopass.core.numbers import Scaled
from twopass.core.threads import parallel_map, spans
from twopass.treefilter import kernels
from twopass.treefilter.kernels import Channels
from twopass.treefilter.rooting import LIGHT_NODES, Forest

_WIDEST = 16
_NODES_PER_CALL = 2**22

ForStrip = Callable[[int, int], object]


def affinities_from(forest: Forest, sigma: float) -> Floats:
    out = np.empty(len(forest.parent))
    parts = [slice(*span) for span in spans(len(out), LIGHT_NODES)]
    parallel_map(lambda part: kernels.exponentiate(Scaled(8), forest.lengths[part], sigma, out[part]), parts)
    return out


def filtered(forest: Forest, affinities: Floats, x: Array, dtype: type) -> Array:
    """K x / K 1, for `x` [nodes, channels]."""
    number, groups, (table,), out = _prepare(x, dtype, tables=1)
    for group in groups:
        fill = partial(kernels.load, number, x, group, table)
        finish = partial(kernels.store, number, table, True, group, out)
        _sweep(number, forest, affinities, table, None, fill, [finish])
    return out


def gradients(forest: Forest, affinities: Floats, x: Array, upstream: Array, dtype: type) -> tuple[Array, Floats]:
    """The derivatives of sum(upstream * filtered) in `x` and in the affinities: two more sweeps."""
    number, groups, tables, out = _prepare(x, dtype, tables=4)
    sums, totals, gradient_sums, gradient_totals = tables
    by_affinity = np.zeros(len(x))
    add_affinities = partial(kernels.add_affinity_gradient, number, forest.parent, affinities, tables, by_affinity)
    for group in groups:
        _sweep(number, forest, affinities, totals, sums, partial(kernels.load, number, x, group, totals), [])
        fill = partial(kernels.load_gradient, number, upstream, group, totals, gradient_totals)
        store = partial(kernels.store, number, gradient_totals, False, group, out)
        _sweep(number, forest, affinities, gradient_totals, gradient_sums, fill, [store, add_affinities])
    return out, by_affinity


def _prepare(x: Array, dtype: type, tables: int) -> tuple[Channels, list[tuple[int, int]], tuple[Floats, ...], Array]:
    """The vector type, the (first, count) of each group of channels, the tables and the output."""
    nodes, channels = x.shape
    lanes = min(_WIDEST, 1 << channels.bit_length())
    size = nodes * (8 * lanes * tables + np.dtype(dtype).itemsize * channels)
    require_memory(
        size,
        f"filtering {nodes:,} nodes with {channels} channels",
        "filter fewer channels at a time, or a smaller image",
    )
    groups = [(start, stop - start) for start, stop in spans(channels, lanes - 1)]
    memory = borrowed("tree", tables * nodes * lanes)
    return Channels(lanes), groups, tuple(memory.reshape(tables, -1)), np.empty(x.shape, dtype)


def _sweep(
    number: Channels,
    forest: Forest,
    affinities: Floats,
    table: Floats,
    sums: Floats | None,
    fill: ForStrip,
    finish: list[ForStrip],
) -> None:
    """`fill` each strip of `table`, multiply by K in place, and `finish` each strip. `sums` keeps the pass up."""
    parent, strips = forest.parent, list(zip(forest.strips, forest.orders, strict=True))
    backbone = [forest.backbone[start:stop] for start, stop in spans(len(forest.backbone), _NODES_PER_CALL)]

    def up(strip: tuple[tuple[int, int], Array]) -> None:
        fill(*strip[0])
        kernels.up(number, strip[1], parent, affinities, table)

    def down(strip: tuple[tuple[int, int], Array]) -> None:
        kernels.down(number, strip[1], parent, affinities, table)
        for step in finish:
            step(*strip[0])

    parallel_map(up, strips)
    for part in backbone:
        kernels.up(number, part, parent, affinities, table)
    if sums is not None:
        sums[:] = table
    for part in reversed(backbone):
        kernels.down(number, part, parent, affinities, table)
    parallel_map(down, strips)

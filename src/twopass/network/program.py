"""A plan's steps as the flat arrays that kernels take."""

import itertools
from typing import NamedTuple

import numpy as np

from twopass.core.checks import Array, Ints
from twopass.network.tiles import Tile

_ENTRIES_PER_CALL = 2**24


class Program(NamedTuple):
    """Table t is stored from `offsets[t]` on. The leaves come first, and then each step's result.

    Step s multiplies the tables `inputs[first_input[s] : first_input[s + 1]]`. Row s of `shapes` is its
    tile's (slots, rows, repeats, stride, position in `indices`).
    """

    offsets: Ints
    first_input: Ints
    inputs: Ints
    shapes: Ints
    indices: Array


def assemble(leaf_offsets: Ints, steps: list[tuple[Tile, list[int]]]) -> Program:
    """`steps` are each a tile and the numbers of its input tables."""
    packed = {tile: tile.packed() for tile in dict.fromkeys(tile for tile, _ in steps)}
    starts = itertools.accumulate(map(len, packed.values()), initial=0)
    rows = {
        tile: (tile.slots, tile.rows, tile.repeats, tile.stride, start)
        for tile, start in zip(packed, starts, strict=False)
    }
    shapes = np.array([rows[tile] for tile, _ in steps])
    return Program(
        np.append(leaf_offsets, leaf_offsets[-1] + (shapes[:, 1] * shapes[:, 2]).cumsum()),
        np.cumsum([0, *(tile.inputs for tile, _ in steps)]),
        np.array([number for _, inputs in steps for number in inputs]),
        shapes,
        np.concatenate(list(packed.values())),
    )


def short_calls(program: Program) -> list[tuple[int, int, int, int]]:
    """The program cut into (first step, stop, first repeat, stop), so that Ctrl-C is never kept waiting."""
    work = program.shapes[:, :3].prod(axis=1) * np.diff(program.first_input)
    large = np.flatnonzero(work > _ENTRIES_PER_CALL)
    filled = np.flatnonzero(np.diff(work.cumsum() // _ENTRIES_PER_CALL))
    calls = []
    edges = sorted({0, len(work), *large.tolist(), *(large + 1).tolist(), *filled.tolist()})
    for start, stop in itertools.pairwise(edges):
        repeats = int(program.shapes[start:stop, 2].max())
        size = max(1, repeats * _ENTRIES_PER_CALL // int(work[start])) if stop == start + 1 else repeats
        calls += [(start, stop, first, first + size) for first in range(0, repeats, size)]
    return calls

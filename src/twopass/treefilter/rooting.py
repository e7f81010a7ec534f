"""Rooting a forest by peeling off its leaves, which also orders every child before its parent."""

from typing import NamedTuple

import numpy as np

from twopass.core.checks import Array, Floats
from twopass.core.compile import kernel, signed, unsigned
from twopass.core.threads import parallel_map

# The nodes in a strip, and in one part of a job that takes only a nanosecond for each.
STRIP_NODES, LIGHT_NODES = 2**15, 2**18

_BLOCK = 2**12
_PEELED = -1


class Forest(NamedTuple):
    """`parent` is -1 at a root, and `lengths` is that of the edge to it.

    Nodes are divided into `strips`, which are ranges. `orders[s]` lists the nodes whose whole subtree and
    parent lie in strip s, so strips can be swept at the same time. `backbone` lists the other non-roots.
    """

    parent: Array
    lengths: Floats
    strips: list[tuple[int, int]]
    orders: list[Array]
    backbone: Array


def root_forest(degree: Array, parent: Array, strips: list[tuple[int, int]]) -> tuple[list[Array], Array]:
    """Turn `parent` from the xor of each node's neighbours into its parent. Node 0 becomes a root."""

    def peel(strip: tuple[int, int], room: int = 0) -> Array:
        queue = np.empty((room or strip[1] - strip[0]) + 1, np.uint32)
        return queue[: _peel(degree, parent, *strip, queue)]

    degree[0] += 2
    orders = parallel_map(peel, strips)
    backbone = peel((0, len(parent)), len(parent) - sum(map(len, orders)))
    parent[0] = -1
    return orders, backbone


@kernel
def _peel(degree: Array, parent: Array, start: int, stop: int, queue: Array) -> int:
    """Peel leaves within `start:stop` until none is left. Returns how many; they begin `queue`.

    Going a block at a time keeps the order local, and the queue keeps its neighbours independent.
    """
    peeled = unsigned(0)
    for first in range(start, stop, _BLOCK):
        last = min(first + _BLOCK, stop)
        head = tail = peeled
        for node in range(unsigned(first), unsigned(last)):
            queue[tail] = node
            tail += unsigned(np.uint32(degree[node]) < 2)
        while head < tail:
            leaf = queue[head]
            head += unsigned(1)
            above = np.uint32(parent[leaf])
            if degree[leaf] == 0:
                degree[leaf] = parent[leaf] = _PEELED
            elif start <= above < stop:
                queue[peeled], degree[leaf] = leaf, _PEELED
                peeled += unsigned(1)
                parent[above] ^= leaf
                degree[above] -= 1
                queue[tail] = above
                tail += unsigned((degree[above] == 1) & (above < last))
    return signed(peeled)

"""Borůvka's algorithm: each component takes its lightest edge, and the graph is contracted.

Equal weights are ordered by their place in the list, so the tree is unique.
"""

from typing import NamedTuple

import numpy as np

from twopass.core.checks import Array
from twopass.core.compile import helper, kernel, signed, unsigned
from twopass.core.threads import stop_if_cancelled

_VISITS_PER_CALL = 2**24
_NONE = unsigned(2**64 - 1)
_HALF = unsigned(32)


class EdgeList(NamedTuple):
    """Ends and ids are uint32. `weight` holds the bits of floats that are not negative, which order as they do."""

    first: Array
    second: Array
    weight: Array
    id: Array


def contract(edges: EdgeList, count: int, nodes: int, chosen: Array, partial: bool) -> tuple[int, int]:
    """Set `chosen[id]` for tree edges among the first `count`, and contract them in place.

    In a `partial` graph the node numbered `nodes` stands for everything outside, and a component whose
    lightest edge leads there has to wait. Returns the edges and the nodes that are left.
    """
    lightest, (hook, label) = np.empty(nodes + 1, np.uint64), np.empty((2, nodes + 1), np.uint32)
    finished = False
    while not finished:
        stop_if_cancelled()
        count, nodes, finished = _rounds(edges, count, nodes, chosen, partial, lightest, hook, label)
    return count, nodes


@kernel
def _rounds(
    edges: EdgeList, count: int, nodes: int, chosen: Array, partial: bool, lightest: Array, hook: Array, label: Array
) -> tuple[int, int, bool]:
    first, second, weight, ids = edges
    visits = 0
    while count and visits < _VISITS_PER_CALL:
        visits += count
        _find_lightest(edges, count, nodes, lightest)
        for node in range(np.uint32(nodes)):
            hook[node] = node
            if lightest[node] != _NONE:
                taken = np.uint32(lightest[node])
                other = first[taken] ^ second[taken] ^ node
                if other != nodes:
                    hook[node], chosen[ids[taken]] = other, 1
        before, nodes = nodes, number_components(hook, nodes, label)
        kept = unsigned(0)
        for edge in range(unsigned(count)):
            a, b = label[first[edge]], label[second[edge]]
            first[kept], second[kept], weight[kept], ids[kept] = a, b, weight[edge], ids[edge]
            kept += unsigned(a != b)
        count = signed(kept)
        if partial and 4 * nodes > 3 * before:
            return count, nodes, True
    return count, nodes, count == 0


@helper
def _find_lightest(edges: EdgeList, count: int, nodes: int, lightest: Array) -> None:
    """The low half of `lightest[node]` becomes the place of its lightest edge."""
    first, second, weight, _ = edges
    for node in range(nodes + 1):
        lightest[node] = _NONE
    excess = unsigned(8 * weight.itemsize - 32)
    for edge in range(unsigned(count)):
        key = (unsigned(weight[edge]) >> excess << _HALF) | edge
        lightest[first[edge]] = min(lightest[first[edge]], key)
        lightest[second[edge]] = min(lightest[second[edge]], key)
    # The keys held only the high half of a double, so settle the near ties.
    for edge in range(unsigned(count if excess else 0)):
        for node in (first[edge], second[edge]):
            if weight[edge] < weight[np.uint32(lightest[node])]:
                lightest[node] = edge


@helper
def number_components(hook: Array, nodes: int, label: Array) -> int:
    """Label the trees that `hook` forms from 0, and the outside after them. Returns their number.

    The only cycles are nodes that hook themselves, and pairs that chose the same edge.
    """
    count = 0
    for node in range(np.uint32(nodes)):
        target = hook[node]
        is_root = (hook[target] == node) & (node <= target)
        hook[node] = target - (target - node) * np.uint32(is_root)
        label[node] = count
        count += is_root
    # Pointer jumping has no branch to mispredict, and two directions settle most trees at once.
    changed = True
    while changed:
        for node in range(np.uint32(nodes)):
            hook[node] = hook[hook[hook[node]]]
        changed = False
        for node in range(nodes - 1, -1, -1):
            target = hook[hook[hook[unsigned(node)]]]
            hook[unsigned(node)] = target
            changed |= hook[target] != target
    for node in range(np.uint32(nodes)):
        label[node] = label[hook[node]]
    label[nodes] = count
    return count

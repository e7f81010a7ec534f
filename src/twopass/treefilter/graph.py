"""The minimum spanning forest of any graph."""

import numpy as np

from twopass.core.checks import Array, Floats, Ints
from twopass.core.compile import kernel
from twopass.core.threads import spans
from twopass.treefilter.boruvka import EdgeList, contract
from twopass.treefilter.rooting import STRIP_NODES, Forest, root_forest


def graph_forest(ends: Ints, lengths: Floats, nodes: int) -> Forest:
    """`ends` is [edges, 2]. Loops are ignored."""
    ids = np.flatnonzero(ends[:, 0] != ends[:, 1]).astype(np.uint32)
    # abs() because the bits of -0.0 would sort last.
    edges = EdgeList(
        ends[ids, 0].astype(np.uint32), ends[ids, 1].astype(np.uint32), abs(lengths[ids]).view(np.uint64), ids
    )
    chosen = np.zeros(len(ends), np.uint8)
    contract(edges, len(ids), nodes, chosen, partial=False)
    in_tree = chosen.view(np.bool_)
    ends, (degree, parent) = ends.compress(in_tree, axis=0), np.zeros((2, nodes), np.int32)
    _link(ends, degree, parent)
    strips = spans(nodes, STRIP_NODES)
    orders, backbone = root_forest(degree, parent, strips)
    to_parent = np.zeros(nodes)
    to_parent[np.where(parent[ends[:, 0]] == ends[:, 1], ends[:, 0], ends[:, 1])] = lengths[in_tree]
    return Forest(parent, to_parent, strips, orders, backbone)


@kernel
def _link(ends: Ints, degree: Array, neighbours: Array) -> None:
    for edge in range(len(ends)):
        for side in range(2):
            degree[ends[edge, side]] += 1
            neighbours[ends[edge, side]] ^= ends[edge, 1 - side]

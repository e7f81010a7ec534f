"""A hypergraph's structure, checked and sorted so that every tail comes before its head."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from twopass.core.checks import Array, Ints, frozen
from twopass.core.compile import helper, kernel, signed
from twopass.core.errors import InputError, TooLargeError
from twopass.core.lazy import lazy
from twopass.core.memory import require_memory

_EDGES_PER_CALL = 2**23
_UNSEEN, _OPEN = -1, -2


class Edges(NamedTuple):
    """Edges grouped by head, and tails grouped by edge. Unsigned indices spare kernels a sign test."""

    first_edge: Array
    symbols: Array
    first_tail: Array
    tails: Array
    binary: Array
    """By node: whether each of its edges has two tails."""


class Topology:
    """Nodes and edges in sorted order, and the way back to the user's.

    Names are a `range` for a graph made from arrays.
    """

    def __init__(
        self, heads: Ints, symbols: Ints, tail_offsets: Ints, tails: Ints, root: int, node_names: Sequence[Hashable]
    ) -> None:
        nodes, count = len(node_names), len(heads)
        if max(nodes, count, len(tails)) >= 2**32:
            raise TooLargeError(
                f"a hypergraph holds under 2**32 nodes, edges and tails, not {max(nodes, count, len(tails)):,}"
            )
        require_memory(64 * nodes + 32 * count + 4 * len(tails), "this hypergraph", "number its nodes without gaps")
        heads, symbols, tail_offsets, tails = map(frozen, (heads, symbols, tail_offsets, tails))
        starts, by_head = np.zeros(nodes + 2, np.int64), np.empty(count, np.int64)
        _group_by_head(heads, starts, by_head)

        self.node_names = node_names
        self.position = np.full(nodes, _UNSEEN)
        self.node_order, self.edge_order = np.empty(nodes, np.int64), np.empty(count, np.int64)
        indices = (np.zeros(size, np.uint32) for size in (nodes + 1, count, count + 1, len(tails)))
        self.edges = Edges._make([*indices, np.ones(nodes, np.bool_)])
        stack = np.empty((nodes + 1, 3), np.int64)
        given = (starts, by_head, symbols, tail_offsets, tails)
        if depth := _sort(given, stack, self.position, self.node_order, self.edge_order, self.edges):
            path = stack[:depth, 0].tolist()
            cycle = [repr(node_names[node]) for node in path[path.index(path[-1]) :]]
            shown = cycle if len(cycle) <= 12 else [*cycle[:10], "...", cycle[-1]]
            raise InputError(f"the hypergraph has a cycle: {' needs '.join(shown)}")
        self.root = int(self.position[root])
        cuts = np.searchsorted(self.edges.first_edge, range(_EDGES_PER_CALL, count, _EDGES_PER_CALL)).tolist()
        self.node_spans = list(zip([0, *cuts], [*cuts, nodes], strict=True))

    @lazy
    def heads(self) -> Ints:
        return np.repeat(np.arange(len(self.position)), np.diff(self.edges.first_edge))

    @lazy
    def edge_position(self) -> Ints:
        """Where each of the user's edges stands in sorted order."""
        position = np.empty_like(self.edge_order)
        position[self.edge_order] = np.arange(len(position))
        return position

    @lazy
    def untied(self) -> Edges:
        """The same edges, each with its own symbol: its index in the user's order."""
        return self.edges._replace(symbols=self.edge_order.astype(np.uint32))

    @lazy
    def largest_arity(self) -> int:
        return int(np.diff(self.edges.first_tail).max(initial=0))

    def edges_of(self, node: int) -> range:
        return range(*self.edges.first_edge[node : node + 2].tolist())

    def tails_of(self, edge: int) -> list[int]:
        return self.edges.tails[self.edges.first_tail[edge] : self.edges.first_tail[edge + 1]].tolist()

    def name_of(self, node: int) -> Hashable:
        return self.node_names[self.node_order[node]]


def number_edges(
    edges: Iterable[Any], nodes: dict[Hashable, int], symbols: dict[Hashable, int]
) -> tuple[Ints, Ints, Ints, Ints]:
    """(head, symbol, tails) triples as arrays. New names are numbered in `nodes` and `symbols`."""
    heads, edge_symbols, offsets, tails = [], [], [0], []
    for index, edge in enumerate(edges):
        try:
            head, symbol, edge_tails = edge
            if isinstance(edge_tails, str | bytes):
                raise TypeError(f"write one tail as ({edge_tails!r},)")
            heads.append(nodes.setdefault(head, len(nodes)))
            edge_symbols.append(symbols.setdefault(symbol, len(symbols)))
            for tail in edge_tails:
                tails.append(nodes.setdefault(tail, len(nodes)))
        except (TypeError, ValueError) as error:
            raise InputError(f"edges[{index}] must be (head, symbol, tails), not {edge!r}: {error}") from None
        offsets.append(len(tails))
    return (np.array(heads, np.int64), np.array(edge_symbols, np.int64), np.array(offsets), np.array(tails, np.int64))


@kernel
def _group_by_head(heads: Ints, starts: Ints, by_head: Ints) -> None:
    """Counting sort: node v's edges become by_head[starts[v] : starts[v + 1]]."""
    for head in heads:
        starts[head + 2] += 1
    for node in range(2, len(starts)):
        starts[node] += starts[node - 1]
    for edge in range(len(heads)):
        by_head[starts[heads[edge] + 1]] = edge
        starts[heads[edge] + 1] += 1


@kernel
def _sort(given: tuple[Ints, ...], stack: Ints, position: Ints, node_order: Ints, edge_order: Ints, out: Edges) -> int:
    """Write nodes out in depth-first post-order, which keeps an order that is already valid.

    A row of `stack` is (node, slot of the edge in hand, tails of it seen). Returns 0, or on a cycle
    the depth of the stack, whose top repeats an earlier node.
    """
    starts, by_head, _, tail_offsets, tails = given
    placed = 0
    for origin in range(len(position)):
        if position[origin] != _UNSEEN:
            continue
        depth, node, slot, seen = 0, origin, starts[origin], 0
        position[node] = _OPEN
        while depth >= 0:
            if slot == starts[node + 1]:
                position[node], node_order[placed] = placed, node
                _place_edges(given, node, position, edge_order, out)
                placed += 1
                depth -= 1
                node, slot, seen = stack[depth, 0], stack[depth, 1], stack[depth, 2]
                continue
            first, stop = tail_offsets[by_head[slot]], tail_offsets[by_head[slot] + 1]
            while first + seen < stop and position[tails[first + seen]] >= 0:
                seen += 1
            if first + seen == stop:
                slot, seen = slot + 1, 0
                continue
            stack[depth, 0], stack[depth, 1], stack[depth, 2] = node, slot, seen
            node = tails[first + seen]
            depth, slot, seen = depth + 1, starts[node], 0
            if position[node] == _OPEN:
                stack[depth, 0] = node
                return depth + 1
            position[node] = _OPEN
    return 0


@helper
def _place_edges(given: tuple[Ints, ...], node: int, position: Ints, edge_order: Ints, out: Edges) -> None:
    starts, by_head, symbols, tail_offsets, tails = given
    target = signed(out.first_edge[position[node]])
    written = signed(out.first_tail[target])
    for slot in range(starts[node], starts[node + 1]):
        edge = by_head[slot]
        edge_order[target], out.symbols[target] = edge, symbols[edge]
        for index in range(tail_offsets[edge], tail_offsets[edge + 1]):
            out.tails[written] = position[tails[index]]
            written += 1
        out.binary[position[node]] &= tail_offsets[edge + 1] - tail_offsets[edge] == 2
        target += 1
        out.first_tail[target] = written
    out.first_edge[position[node] + 1] = target

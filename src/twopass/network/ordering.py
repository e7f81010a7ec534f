"""Searching for an elimination order whose tables are small."""

import math
from typing import NamedTuple

import numpy as np

from twopass.core.checks import Floats, Ints
from twopass.core.compile import helper, kernel, signed, subroutine, unsigned
from twopass.core.random import stream

# An assignment of a cluster is numbered with an int64.
MOST_BITS = 62
# The search may do about this much work for each table entry of its best order, up to a limit.
_EFFORT_PER_ENTRY, _MOST_EFFORT = 0.1, 1e8
_NO_ROOM = -1


class _Graph(NamedTuple):
    """`links[k]` is (neighbour, next link), and `keys` is an open hash set of the edges."""

    bits: Floats
    first_link: Ints
    links: Ints
    keys: Ints
    counts: Ints
    """Links used, and work done."""
    size: Floats
    """By variable: log2 of the table that eliminating it would need; negative once it is eliminated."""
    fill: Floats
    """By variable: the weight of the edges that eliminating it would add."""


def search_order(sizes: Ints, edges: Ints) -> Ints:
    """The best of several greedy orders for the graph with these `edges` [m, 2]. It is the same every time."""
    count, bits = len(sizes), np.log2(sizes)
    room, leaves = 4 * len(edges) + 64, 1 << max(count - 1, 1).bit_length()
    best, best_cost, effort, attempt = np.arange(count), math.inf, 0, 0
    while count and (attempt == 0 or effort < min(best_cost * _EFFORT_PER_ENTRY, _MOST_EFFORT)):
        links, keys = np.empty((room, 2), np.int64), np.zeros(1 << room.bit_length(), np.int64)
        graph = _Graph(bits, np.full(count, -1), links, keys, np.zeros(2, np.int64), bits.copy(), np.zeros(count))
        order, scores, winners = (np.empty(count, np.int64), np.full(leaves, np.inf), np.tile(np.arange(leaves), 2))
        # First the two classic rules, least fill and smallest table; then noisy blends of them.
        size_weight = (1e-3, 1e3, 1e-3, 0.3, 1.0)[attempt if attempt < 2 else 2 + attempt % 3]
        rule = (size_weight, 0.0 if attempt < 2 else 0.4, attempt)
        cost = _greedy(graph, edges, rule, best_cost, scores, winners, np.empty((2, MOST_BITS + 2), np.int64), order)
        effort += int(graph.counts[1]) + 30 * count + 20_000
        if cost == _NO_ROOM:
            room *= 4
            continue
        if cost < best_cost:
            best, best_cost = order, cost
        attempt += 1
    return best


@kernel
def _greedy(
    graph: _Graph,
    edges: Ints,
    rule: tuple[float, float, int],
    bound: float,
    scores: Floats,
    winners: Ints,
    lists: Ints,
    order: Ints,
) -> float:
    """Eliminate the variable of least score until none is left. Returns the summed table size.

    It gives up, returning infinity, on passing `bound`. `winners` is a tournament tree over `scores`.
    """
    for edge in range(len(edges)):
        if not _connected(graph, edges[edge, 0], edges[edge, 1]):
            _connect(graph, edges[edge, 0], edges[edge, 1])
    around, others, cost = lists[0], lists[1], 0.0
    for node in range(len(scores) - 1, 0, -1):
        winners[node] = winners[2 * node]
    for variable in range(len(order)):
        _measure_fill(graph, variable, others)
        _rank(graph, variable, rule, scores, winners)
    for step in range(len(order)):
        variable = order[step] = winners[1]
        cost += 2.0 ** graph.size[variable]
        if cost >= bound or graph.size[variable] > MOST_BITS:
            return math.inf
        degree = _neighbours(graph, variable, around)
        if graph.counts[0] + degree * degree > len(graph.links):
            return _NO_ROOM
        graph.size[variable] = -1.0
        _rank(graph, variable, rule, scores, winners)
        for i in range(degree):
            graph.size[around[i]] -= graph.bits[variable]
        for i in range(degree):
            for j in range(i):
                a, b = around[i], around[j]
                if _connected(graph, a, b):
                    continue
                # Their common neighbours have one pair less to fill. Look from the smaller side.
                near, far = (a, b) if graph.size[a] < graph.size[b] else (b, a)
                link = graph.first_link[near]
                while link >= 0:
                    common, link = graph.links[link, 0], graph.links[link, 1]
                    if graph.size[common] >= 0 and _connected(graph, common, far):
                        graph.fill[common] -= graph.bits[a] * graph.bits[b]
                        _rank(graph, common, rule, scores, winners)
                _connect(graph, a, b)
        for i in range(degree):
            _measure_fill(graph, around[i], others)
            _rank(graph, around[i], rule, scores, winners)
    return cost


@helper
def _slot(graph: _Graph, a: int, b: int) -> tuple[int, int]:
    """Where an edge is, or would be, in the hash set; and its key."""
    key, mask = (min(a, b) << 32) + max(a, b), unsigned(len(graph.keys) - 1)
    slot = (unsigned(key) * unsigned(0x9E3779B97F4A7C15) >> unsigned(32)) & mask
    while graph.keys[slot] != key and graph.keys[slot] != 0:
        slot = (slot + unsigned(1)) & mask
    return slot, key


@helper
def _connected(graph: _Graph, a: int, b: int) -> bool:
    graph.counts[1] += 1
    return graph.keys[_slot(graph, a, b)[0]] != 0


@subroutine
def _connect(graph: _Graph, a: int, b: int) -> None:
    slot, key = _slot(graph, a, b)
    graph.keys[slot] = key
    for one, other in ((a, b), (b, a)):
        link = graph.counts[0]
        graph.links[link, 0], graph.links[link, 1] = other, graph.first_link[one]
        graph.first_link[one], graph.counts[0] = link, link + 1
        graph.size[one] += graph.bits[other]


@subroutine
def _neighbours(graph: _Graph, variable: int, out: Ints) -> int:
    """List the neighbours that are left, and unlink the others."""
    count, previous, link = 0, -1, graph.first_link[variable]
    while link >= 0:
        neighbour, following = graph.links[link, 0], graph.links[link, 1]
        if graph.size[neighbour] >= 0:
            out[count], previous = neighbour, link
            count += 1
        elif previous < 0:
            graph.first_link[variable] = following
        else:
            graph.links[previous, 1] = following
        link = following
    return count


@subroutine
def _measure_fill(graph: _Graph, variable: int, scratch: Ints) -> None:
    # A hub cannot be eliminated yet, and counting its pairs would take quadratic time.
    fill = 1e18
    if graph.size[variable] <= MOST_BITS:
        fill = 0.0
        for i in range(_neighbours(graph, variable, scratch)):
            for j in range(i):
                if not _connected(graph, scratch[i], scratch[j]):
                    fill += graph.bits[scratch[i]] * graph.bits[scratch[j]]
    graph.fill[variable] = fill


@subroutine
def _rank(graph: _Graph, variable: int, rule: tuple[float, float, int], scores: Floats, winners: Ints) -> None:
    size_weight, noise, key = rule
    jitter = 1 + noise * signed(stream(key, variable) >> unsigned(11)) * 2.0**-53
    size = graph.size[variable]
    scores[variable] = (graph.fill[variable] + size_weight * size) * jitter if size >= 0 else math.inf
    node = (len(scores) + variable) >> 1
    while node:
        left, right = winners[2 * node], winners[2 * node + 1]
        winners[node] = right if scores[right] < scores[left] else left
        node >>= 1
    graph.counts[1] += 8

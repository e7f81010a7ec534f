"""The passes over a sorted hypergraph. `weights` is a table by symbol, and `inside` one by node."""

import math
from typing import NamedTuple

import numpy as np

from twopass.core.checks import Floats, Ints
from twopass.core.compile import helper, kernel, signed, unsigned
from twopass.core.numbers import Number, Scaled, Value
from twopass.core.random import draw, stream
from twopass.hypergraph.topology import Edges

Slots = tuple[int, int]

_ONE = np.uint32(1)
_TWO = np.uint32(2)
# How many powers of two the largest term of a sum may be from its unit.
_HEADROOM = 128
# Sums by symbol are spread over this many tables, so that edges with one symbol need not wait for each other.
COPIES = 4


class Sums(NamedTuple):
    """What the pass up leaves. `terms` by edge and `totals` by node are plain numbers, in each node's own unit."""

    inside: Floats
    terms: Floats
    totals: Floats


@helper
def _tail_slots(edges: Edges, edge: int, start: int, binary: bool) -> Slots:
    """Where an edge's tails are. Among the `binary` edges of one node, from `start` on, that takes no look-up."""
    if binary:
        first = edges.first_tail[start] + (edge - start) * _TWO
        return unsigned(first), unsigned(first + _TWO)
    return unsigned(edges.first_tail[edge]), unsigned(edges.first_tail[edge + _ONE])


@helper
def _edge_weight(number: Number, edges: Edges, weights: Floats, inside: Floats, edge: int, slots: Slots) -> Value:
    value = number.load(weights, edges.symbols[edge])
    first, stop = slots
    if first + _TWO == stop:
        left, right = number.load(inside, edges.tails[first]), number.load(inside, edges.tails[first + _ONE])
        return number.times(value, number.times(left, right))
    if first + _ONE == stop:
        return number.times(value, number.load(inside, edges.tails[first]))
    for slot in range(first, stop):
        value = number.settle(number.times(value, number.load(inside, edges.tails[slot])))
    return value


@helper
def _sum_node(number: Number, edges: Edges, weights: Floats, sums: Sums, node: int, unit: float, binary: bool) -> float:
    """Sum in units of 2**unit, and again in better ones if those are far off. Returns the best unit."""
    plain = number.plain
    start, stop = edges.first_edge[node], edges.first_edge[node + _ONE]
    while True:
        total, largest = plain.zero(), number.exponent(number.zero())
        for edge in range(start, stop):
            value = _edge_weight(number, edges, weights, sums.inside, edge, _tail_slots(edges, edge, start, binary))
            largest = number.larger(number.exponent(value), largest)
            term = number.to_plain(value, unit)
            plain.store(sums.terms, edge, term)
            total = plain.plus(total, plain.witnessed(term, edge))
        if not _HEADROOM < abs(largest - unit) < math.inf:
            break
        unit = largest
    plain.store(sums.totals, node, total)
    number.store(sums.inside, node, number.settle(number.from_plain(total, unit)))
    return largest if largest > -math.inf else unit


@kernel
def up(number: Number, edges: Edges, weights: Floats, sums: Sums, start: int, stop: int) -> None:
    """inside[v] = sum over v's edges of weights[symbol] * product of inside[tails], for v in start:stop."""
    # A node's unit nearly always suits the next, which saves a pass to find its largest term.
    unit = 0.0
    for node in range(unsigned(start), unsigned(stop)):
        if edges.binary[node]:
            unit = _sum_node(number, edges, weights, sums, node, unit, True)
        else:
            unit = _sum_node(number, edges, weights, sums, node, unit, False)


@helper
def _share_node(
    plain: Scaled, edges: Edges, sums: Sums, uses: Floats, counts: Floats, spacing: int, node: int, binary: bool
) -> None:
    rate = plain.times(plain.load(uses, node), plain.inverse(plain.load(sums.totals, node)))
    start, edge = edges.first_edge[node], unsigned(edges.first_edge[node + _ONE])
    # Edges go downwards as nodes do, so that memory is read as one stream, which the processor fetches ahead.
    while edge > start:
        edge -= unsigned(1)
        share = plain.times(rate, plain.load(sums.terms, edge))
        plain.accumulate(counts, edges.symbols[edge] + (edge & np.uint32(COPIES - 1)) * spacing, share)
        first, stop = _tail_slots(edges, edge, start, binary)
        if first + _TWO == stop:
            plain.accumulate(uses, edges.tails[first], share)
            plain.accumulate(uses, edges.tails[first + _ONE], share)
        else:
            for slot in range(first, stop):
                plain.accumulate(uses, edges.tails[slot], share)


@kernel
def down(
    plain: Scaled, edges: Edges, sums: Sums, uses: Floats, counts: Floats, spacing: int, start: int, stop: int
) -> None:
    """Share each node's expected uses among its edges, in proportion to their terms.

    An edge passes its share on to its symbol's entry of `counts` and its tails' entries of `uses`.
    The copies of `counts` are `spacing` apart.
    """
    for node in range(stop - 1, start - 1, -1):
        if edges.binary[node]:
            _share_node(plain, edges, sums, uses, counts, unsigned(spacing), unsigned(node), True)
        else:
            _share_node(plain, edges, sums, uses, counts, unsigned(spacing), unsigned(node), False)


@kernel
def differentiate(
    number: Number,
    edges: Edges,
    weights: Floats,
    inside: Floats,
    outside: Floats,
    gradient: Floats,
    before: Floats,
    start: int,
    stop: int,
) -> None:
    """outside[v] = dZ / d inside[v], and gradient[symbol] = dZ / d weights[symbol].

    Unlike `down` this never divides, so it holds at zero and negative weights. `before[i]` is scratch
    for the product of what precedes an edge's tail i.
    """
    for node in range(stop - 1, start - 1, -1):
        above = number.settle(number.load(outside, node))
        for edge in range(edges.first_edge[node], edges.first_edge[node + 1]):
            first = signed(edges.first_tail[edge])
            arity = signed(edges.first_tail[edge + _ONE]) - first
            product = number.load(weights, edges.symbols[edge])
            for slot in range(arity):
                number.store(before, slot, product)
                product = number.settle(number.times(product, number.load(inside, edges.tails[first + slot])))
            after = above
            for slot in range(arity - 1, -1, -1):
                tail = edges.tails[first + slot]
                number.accumulate(outside, tail, number.times(number.load(before, slot), after))
                after = number.settle(number.times(after, number.load(inside, tail)))
            number.accumulate(gradient, edges.symbols[edge], after)


@kernel
def running_sums(edges: Edges, terms: Floats, cumulative: Floats) -> None:
    """cumulative[e] = the sum of the terms of e and its head's earlier edges."""
    for node in range(len(edges.first_edge) - 1):
        total = 0.0
        for edge in range(edges.first_edge[node], edges.first_edge[node + 1]):
            total += terms[edge]
            cumulative[edge] = total


@kernel
def best_sizes(edges: Edges, best_edge: Ints, sizes: Floats) -> None:
    """sizes[v] = the number of edges in v's best derivation, which sharing can make exponential."""
    for node in range(len(sizes)):
        sizes[node] = 1.0
        edge = best_edge[node]
        if edges.first_edge[node] <= edge < edges.first_edge[node + 1]:
            for slot in range(edges.first_tail[edge], edges.first_tail[edge + 1]):
                sizes[node] += sizes[edges.tails[slot]]


@kernel
def traceback(
    edges: Edges,
    root: int,
    forced: Ints,
    best_edge: Ints,
    cumulative: Floats,
    key: int,
    first: int,
    ends: Ints,
    out: Ints,
) -> int:
    """Write derivations `first`, `first + 1`, ... to `out` in pre-order, and where each stops to `ends`.

    After the `forced` edges a node takes its `best_edge`, or when that is empty a random one. Nodes
    that wait are stacked at the far end of `out`. Returns how many derivations fitted.
    """
    written = 0
    for index in range(len(ends)):
        own_key, start, top = stream(key, first + index), written, len(out) - 1
        if top < written:
            return index
        out[top] = root
        while top < len(out):
            node, step = out[top], written - start
            if step < len(forced):
                edge = forced[step]
            elif len(best_edge):
                edge = best_edge[node]
            else:
                edge = draw(
                    own_key, step, cumulative, signed(edges.first_edge[node]), signed(edges.first_edge[node + 1])
                )
            first_tail = signed(edges.first_tail[edge])
            arity = signed(edges.first_tail[edge + 1]) - first_tail
            top += 1 - arity
            if top <= written:
                return index
            for slot in range(arity):
                out[top + slot] = edges.tails[first_tail + slot]
            out[written] = edge
            written += 1
        ends[index] = written
    return len(ends)

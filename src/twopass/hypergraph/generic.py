"""Both passes on Python objects, for semirings that no kernel can hold."""

import itertools
from typing import Any

from twopass.core.errors import InputError
from twopass.core.semirings import Semiring
from twopass.hypergraph.topology import Topology


def inside(semiring: Semiring[Any], topology: Topology, weights: list[Any]) -> list[Any]:
    """By sorted node. An edge multiplies its weight and then its tails, from left to right."""
    first_edge, symbols, first_tail, tails, _ = (array.tolist() for array in topology.edges)
    plus, times = semiring.plus, semiring.times
    values: list[Any] = []
    for start, stop in itertools.pairwise(first_edge):
        total = semiring.zero
        for edge in range(start, stop):
            product = weights[symbols[edge]]
            for tail in tails[first_tail[edge] : first_tail[edge + 1]]:
                product = times(product, values[tail])
            total = plus(total, product)
        values.append(total)
    return values


def outside(semiring: Semiring[Any], topology: Topology, weights: list[Any]) -> list[Any]:
    """By sorted node."""
    if not semiring.commutative:
        raise InputError("outside weights need a commutative semiring")
    below = inside(semiring, topology, weights)
    values = [semiring.zero] * len(below)
    values[topology.root] = semiring.one
    for node in range(topology.root, -1, -1):
        for edge in topology.edges_of(node):
            tails = topology.tails_of(edge)
            weight = weights[topology.edges.symbols[edge]]
            before = list(itertools.accumulate((below[tail] for tail in tails[:-1]), semiring.times, initial=weight))
            after = values[node]
            for tail, product in zip(reversed(tails), reversed(before), strict=False):
                values[tail] = semiring.plus(values[tail], semiring.times(product, after))
                after = semiring.times(after, below[tail])
    return values

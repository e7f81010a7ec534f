"""A hypergraph's derivations by their definition, for `brute_force`."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from twopass.core.checks import Floats
from twopass.core.distribution import Listing
from twopass.hypergraph.derivation import Derivation, checked_preorder
from twopass.hypergraph.topology import Topology
from twopass.hypergraph.weights import Weights


class DerivationListing(Listing):
    def __init__(self, topology: Topology, weights: Weights) -> None:
        weights.require_positive()
        self._topology, self._weights = topology, weights

    def size(self) -> float:
        counts: list[float] = []
        longest: list[float] = []
        for node in range(self._topology.root + 1):
            edges = [self._topology.tails_of(edge) for edge in self._topology.edges_of(node)]
            # A dead end counts as a derivation, since finding it takes as long.
            counts.append(sum(math.prod(counts[tail] for tail in tails) for tails in edges) * 1.0 or 1.0)
            longest.append(1.0 + max((sum(longest[tail] for tail in tails) for tails in edges), default=0))
        return counts[-1] * longest[-1]

    def structures(self) -> Iterator[Derivation]:
        partial: list[tuple[list[int], list[int]]] = [([], [self._topology.root])]
        while partial:
            chosen, waiting = partial.pop()
            if not waiting:
                yield Derivation(self._topology, self._weights.names, np.array(chosen))
                continue
            for edge in reversed(self._topology.edges_of(waiting[0])):
                partial.append(([*chosen, edge], self._topology.tails_of(edge) + waiting[1:]))

    def terms(self, structure: Any) -> Floats:
        return self._weights.logs[self._topology.edges.symbols[checked_preorder(self._topology, structure)]]

    def tally(self, weighted: Iterable[tuple[Derivation, float]]) -> Floats:
        uses = np.zeros(len(self._topology.edge_order))
        for derivation, weight in weighted:
            for edge in derivation.edges:
                uses[edge] += weight
        return uses

    def along(self, direction: Any, structure: Derivation) -> float:
        return math.fsum(direction[edge] for edge in structure.edges)

"""One structure of a hypergraph."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from twopass.core.checks import Ints, integers
from twopass.core.errors import InputError
from twopass.hypergraph.topology import Topology


class Derivation:
    """A tree of edges. It is stored flat, so any depth prints, compares and hashes."""

    __slots__ = ("_preorder", "_symbol_names", "_topology")

    def __init__(self, topology: Topology, symbol_names: Sequence[Hashable], preorder: Ints) -> None:
        self._topology, self._symbol_names, self._preorder = topology, symbol_names, preorder

    @property
    def edges(self) -> tuple[int, ...]:
        """Indices into the hypergraph's edges as they were given, each before those of its tails."""
        return tuple(self._topology.edge_order[self._preorder].tolist())

    @property
    def symbols(self) -> tuple[Hashable, ...]:
        """The symbol of each of `edges`."""
        return tuple(self._symbol_names[symbol] for symbol in self._topology.edges.symbols[self._preorder])

    @property
    def head(self) -> Hashable:
        return self._topology.name_of(self._topology.heads[self._preorder[0]])

    @property
    def symbol(self) -> Hashable:
        return self._symbol_names[self._topology.edges.symbols[self._preorder[0]]]

    @property
    def children(self) -> tuple[Derivation, ...]:
        """The derivations of the top edge's tails."""
        # A child ends where the number of nodes still waiting reaches a new low.
        waiting = np.minimum.accumulate(np.cumsum(self._arities() - 1))
        stops = (np.flatnonzero(np.diff(waiting)) + 2).tolist()
        parts = map(slice, [1, *stops], stops)
        return tuple(Derivation(self._topology, self._symbol_names, self._preorder[part]) for part in parts)

    def _arities(self) -> Ints:
        first_tail = self._topology.edges.first_tail
        return (first_tail[self._preorder + 1] - first_tail[self._preorder]).astype(np.int64)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Derivation) and self.edges == other.edges

    def __hash__(self) -> int:
        return hash(self.edges)

    def __str__(self) -> str:
        words, waiting = [], []
        for symbol, arity in zip(self.symbols, self._arities().tolist(), strict=True):
            words.append(f"({symbol}" if arity else str(symbol))
            waiting.append(arity)
            while len(waiting) > 1 and not waiting[-1]:
                waiting.pop()
                waiting[-1] -= 1
                words[-1] += "" if waiting[-1] else ")"
        return " ".join(words)

    def __repr__(self) -> str:
        return f"<Derivation {self}>"


def checked_preorder(topology: Topology, value: Any) -> Ints:
    """The sorted edge numbers of a `Derivation`, or of a list like its `edges`, that derives the root."""
    given = integers("derivation", value.edges if isinstance(value, Derivation) else value, 0, len(topology.edge_order))
    if given.ndim != 1:
        raise InputError("a derivation is a Derivation, or a flat list of edge indices in pre-order")
    preorder = topology.edge_position[given]
    waiting = [topology.root]
    for step, edge in enumerate(preorder.tolist()):
        if not waiting:
            raise InputError(f"the derivation is complete after {step} edges, but has {len(given)}")
        if topology.heads[edge] != (node := waiting.pop()):
            raise InputError(
                f"derivation[{step}] must derive {topology.name_of(node)!r}, and edge {given[step]} does not"
            )
        waiting += reversed(topology.tails_of(edge))
    if waiting:
        raise InputError(f"the derivation ends without deriving {topology.name_of(waiting[-1])!r}")
    return preorder

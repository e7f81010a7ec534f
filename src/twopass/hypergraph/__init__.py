"""The general engine: any acyclic hypergraph, in any semiring."""

from twopass.hypergraph.derivation import Derivation
from twopass.hypergraph.em import fit_em
from twopass.hypergraph.graph import Hypergraph

__all__ = ["Derivation", "Hypergraph", "fit_em"]

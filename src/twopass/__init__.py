"""Exact, differentiable inference by dynamic programming."""

from twopass.chain import Chain, EmissionSource
from twopass.core import semirings
from twopass.core.brute import brute_force
from twopass.core.distribution import Distribution, Scored
from twopass.core.errors import InfeasibleError, InputError, TooLargeError, TwopassError
from twopass.core.semirings import Semiring
from twopass.core.threads import get_num_threads, set_num_threads
from twopass.hypergraph import Derivation, Hypergraph, fit_em
from twopass.network import Network, NetworkDistribution, Samples, Variable
from twopass.treefilter import SpanningTree, tree_filter

__all__ = [
    "Chain",
    "Derivation",
    "Distribution",
    "EmissionSource",
    "Hypergraph",
    "InfeasibleError",
    "InputError",
    "Network",
    "NetworkDistribution",
    "Samples",
    "Scored",
    "Semiring",
    "SpanningTree",
    "TooLargeError",
    "TwopassError",
    "Variable",
    "brute_force",
    "fit_em",
    "get_num_threads",
    "semirings",
    "set_num_threads",
    "tree_filter",
]

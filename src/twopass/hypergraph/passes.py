"""Running the kernels: one pass up, and everything that can be read from it."""

import numpy as np

from twopass.core.checks import Floats, Ints, frozen
from twopass.core.errors import TooLargeError
from twopass.core.lazy import lazy
from twopass.core.memory import require_memory
from twopass.core.numbers import Number
from twopass.core.tables import lifted
from twopass.core.threads import parallel_map, spans, stop_if_cancelled
from twopass.hypergraph import kernels
from twopass.hypergraph.topology import Edges, Topology

_NO_EDGES = frozen(np.empty(0, np.int64))
_FEW_SYMBOLS = 1024
_EDGES_PER_TRACEBACK = 2**17


class Inside:
    """The inside weights of every node, in one number type. `weights` is a table by symbol of `edges`."""

    def __init__(self, number: Number, topology: Topology, edges: Edges, weights: Floats) -> None:
        self.number, self.topology, self.edges, self.weights = number, topology, edges, weights
        self.table = number.table(len(topology.position))
        self.terms = number.plain.table(len(edges.symbols))
        self._sums = kernels.Sums(self.table, self.terms, number.plain.table(len(topology.position)))
        for span in topology.node_spans:
            kernels.up(number, edges, weights, self._sums, *span)
        _require_in_range(self.table[0 if number.selective else -1], "the log of a node's weight")

    @property
    def at_root(self) -> Floats:
        return self.table[:, self.topology.root : self.topology.root + 1]

    def counts(self, by_edge: bool = False) -> Floats:
        """Expected uses by symbol or by the user's edge; on dual numbers, their derivatives."""
        plain = self.number.plain
        edges, symbols = (self.topology.untied, self.terms.shape[1]) if by_edge else (self.edges, self.weights.shape[1])
        spacing = symbols if symbols <= _FEW_SYMBOLS else 0
        sizes = (self.table.shape[1], max(symbols, kernels.COPIES * spacing))
        uses, counts = (np.zeros((size, plain.planes)).T for size in sizes)
        uses[0, self.topology.root] = 1.0
        for span in reversed(self.topology.node_spans):
            kernels.down(plain, edges, self._sums, uses, counts, spacing, *span)
        _require_in_range(uses[0], "a node's expected number of uses")
        return counts[-1].reshape(-1, spacing).sum(axis=0) if spacing else np.ascontiguousarray(counts[-1])

    def derivatives(self) -> tuple[Floats, Floats]:
        """Tables of the outside weight by node, and of the gradient by symbol."""
        number, topology = self.number, self.topology
        seeds = np.full(len(topology.position), -np.inf)
        seeds[topology.root] = 0.0
        outside, gradient = lifted(number, seeds), lifted(number, np.full(self.weights.shape[1], -np.inf))
        scratch = number.table(topology.largest_arity + 2)
        for span in reversed(topology.node_spans):
            kernels.differentiate(number, self.edges, self.weights, self.table, outside, gradient, scratch, *span)
        return outside, gradient

    @lazy
    def _best_edges(self) -> tuple[Ints, float]:
        """Each node's best edge, and the size of the best derivation."""
        best_edge, sizes = frozen(self.table[1]).view(np.int64), np.empty(self.table.shape[1])
        kernels.best_sizes(self.edges, best_edge, sizes)
        return best_edge, sizes[self.topology.root]

    def best_derivation(self, forced: Ints = _NO_EDGES) -> Ints:
        best_edge, size = self._best_edges
        return self._derivations(frozen(forced), best_edge, np.empty(0), 0, (0, 1), size)[0]

    def sample(self, n: int, key: int) -> list[Ints]:
        size = float(self.counts().sum())
        require_memory(n * (16 * size + 200), f"drawing {n:,} derivations", "draw fewer at a time")
        cumulative = np.empty(len(self.edges.symbols))
        kernels.running_sums(self.edges, self.terms[0], cumulative)
        batches = parallel_map(
            lambda span: self._derivations(_NO_EDGES, _NO_EDGES, cumulative, key, span, size),
            spans(n, int(_EDGES_PER_TRACEBACK / size)),
        )
        return [derivation for batch in batches for derivation in batch]

    def _derivations(
        self, forced: Ints, best_edge: Ints, cumulative: Floats, key: int, span: tuple[int, int], size: float
    ) -> list[Ints]:
        """The derivations numbered in `span`, given their expected `size`."""
        first, stop = span
        found: list[Ints] = []
        while first < stop:
            stop_if_cancelled()
            room = 1.1 * size * (stop - first) + 64
            require_memory(16 * room, f"a derivation of {size:.3g} edges", "marginals() gives each edge's uses")
            ends, out = np.empty(stop - first, np.int64), np.empty(int(room), np.int64)
            fitted = kernels.traceback(
                self.edges, self.topology.root, forced, best_edge, cumulative, key, first, ends, out
            )
            stops = ends[:fitted].tolist()
            found += map(out.__getitem__, map(slice, [0, *stops], stops))
            first, size = first + fitted, size * 2
        return found


def _require_in_range(values: Floats, what: str) -> None:
    if not values.max() < 1e300:
        raise TooLargeError(f"{what} is above 1e300, because shared nodes multiply at every level; use fewer levels")

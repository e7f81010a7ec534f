"""The `Hypergraph` class."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from twopass.core.checks import Array, Floats, Ints, check_finite, floats, integers, unknown, whole_number
from twopass.core.distribution import Distribution, Listing, Total
from twopass.core.errors import InputError
from twopass.core.lazy import lazy
from twopass.core.memory import require_memory
from twopass.core.numbers import ArgMax, Number, Wide
from twopass.core.ranking import Trace
from twopass.core.semirings import BOOLEAN, COUNTING, LOG, MAX, REAL, Expectation, ExpectationSemiring, Semiring
from twopass.core.tables import lifted, logs_in
from twopass.hypergraph import drawing, generic
from twopass.hypergraph.derivation import Derivation, checked_preorder
from twopass.hypergraph.listing import DerivationListing
from twopass.hypergraph.passes import Inside
from twopass.hypergraph.topology import Topology, number_edges
from twopass.hypergraph.weights import Weights

BySymbol = Mapping[Any, float] | ArrayLike | None


class Hypergraph(Distribution[Derivation]):
    """An acyclic hypergraph. Its structures are the derivations of `root`, and its parts are the edges.

    Each edge is (head, symbol, tails), with any hashable names. Edges with one symbol share one weight:
    give every symbol's in `weights` or `log_weights`, or neither for weights of 1. A node that heads no
    edge has weight 0.

    >>> edges = [("S02", "SS", ("S01", "S12")), ("S01", "a", ()), ("S12", "a", ())]
    >>> graph = Hypergraph(edges, root="S02", weights={"SS": 0.4, "a": 0.6})
    >>> print(graph.best().value)
    (SS a a)
    """

    _topology: Topology
    _weights: Weights

    def __init__(
        self,
        edges: Iterable[tuple[Hashable, Hashable, Iterable[Hashable]]],
        root: Hashable,
        weights: Mapping[Any, float] | None = None,
        log_weights: Mapping[Any, float] | None = None,
    ) -> None:
        given = weights if log_weights is None else log_weights
        if given is not None and not isinstance(given, Mapping):
            raise InputError(f"weights must map symbols to numbers, not be a {type(given).__name__}")
        nodes: dict[Hashable, int] = {}
        symbols = {symbol: place for place, symbol in enumerate(given or ())}
        arrays = number_edges(edges, nodes, symbols)
        if given is not None and len(symbols) > len(given):
            raise InputError(f"symbol {list(symbols)[len(given)]!r} has no weight")
        if not isinstance(root, Hashable) or root not in nodes:
            raise unknown("root", root, nodes)
        self._weights = Weights.ones(tuple(symbols)).updated(weights, log_weights)
        self._topology = Topology(*arrays, nodes[root], tuple(nodes))

    @classmethod
    def from_arrays(
        cls,
        heads: ArrayLike,
        symbols: ArrayLike,
        tail_offsets: ArrayLike,
        tails: ArrayLike,
        root: int,
        weights: ArrayLike | None = None,
        log_weights: ArrayLike | None = None,
    ) -> Hypergraph:
        """Edge e has head `heads[e]`, symbol `symbols[e]` and tails `tails[tail_offsets[e] : tail_offsets[e + 1]]`.

        Nodes and symbols are numbered from 0, and edges come in any order. Results by node or by symbol
        are arrays.
        """
        given = weights if log_weights is None else log_weights
        count = None if given is None else floats("weights", given).size
        heads, tails = integers("heads", heads, 0), integers("tails", tails, 0)
        symbols, offsets = integers("symbols", symbols, 0, count), integers("tail_offsets", tail_offsets, 0)
        if heads.ndim != 1 or tails.ndim != 1 or symbols.shape != heads.shape or offsets.shape != (len(heads) + 1,):
            raise InputError(
                "heads, symbols, tail_offsets and tails must have shapes (E,), (E,), (E + 1,) and (tails,), "
                f"not {heads.shape}, {symbols.shape}, {offsets.shape} and {tails.shape}"
            )
        if offsets[0] != 0 or offsets[-1] != len(tails) or (offsets[1:] < offsets[:-1]).any():
            raise InputError(f"tail_offsets must rise from 0 to {len(tails)}, the number of tails")
        nodes = range(int(max(heads.max(initial=-1), tails.max(initial=-1))) + 1)
        if whole_number("root", root) >= len(nodes):
            raise InputError(f"unknown root {root}; the edges have {len(nodes)} nodes")
        names = range(int(symbols.max(initial=-1)) + 1 if count is None else count)
        require_memory(48 * len(names), "this hypergraph", "number its symbols without gaps")
        by_symbol = Weights.ones(names).updated(weights, log_weights)
        return cls._from_parts(Topology(heads, symbols, offsets, tails, root, nodes), by_symbol)

    @classmethod
    def _from_parts(cls, topology: Topology, weights: Weights) -> Hypergraph:
        graph = cls.__new__(cls)
        graph._topology, graph._weights = topology, weights
        return graph

    def reweighted(self, weights: BySymbol = None, log_weights: BySymbol = None) -> Hypergraph:
        """The same compiled structure with new weights. Symbols that a mapping leaves out keep theirs."""
        return self._from_parts(self._topology, self._weights.updated(weights, log_weights))

    @property
    def nodes(self) -> Sequence[Hashable]:
        return self._topology.node_names

    @property
    def symbols(self) -> Sequence[Hashable]:
        return self._weights.names

    @property
    def root(self) -> Hashable:
        return self._topology.name_of(self._topology.root)

    @property
    def weights(self) -> Any:
        return _by_name(self.symbols, self._weights.values.copy())

    @property
    def log_weights(self) -> Any:
        self._weights.require_positive()
        return _by_name(self.symbols, self._weights.logs.copy())

    def __repr__(self) -> str:
        return f"<Hypergraph of {len(self.nodes)} nodes and {len(self._topology.edge_order)} edges, root {self.root!r}>"

    # Queries of its own

    def total(self, semiring: Semiring[Any]) -> Any:
        """The sum over derivations of the product of their edges' weights, in any semiring."""
        if semiring is COUNTING:
            return self.count()
        if semiring is BOOLEAN:
            return self._support().total(MAX) == 0
        if isinstance(semiring, ExpectationSemiring):
            counts = dict(zip(self.symbols, self._sums.counts().tolist(), strict=True))
            for symbol in semiring.features.keys() - counts.keys():
                raise unknown("symbol", symbol, self.symbols)
            mean = sum((counts[symbol] * value for symbol, value in semiring.features.items()), 0.0)
            return Expectation(self.log_partition(), mean)
        return self._in_semiring(semiring, outside=False).item(self._topology.root)

    def inside(self, semiring: Semiring[Any] = LOG) -> Any:
        """By node, the total weight of its derivations; logs by default."""
        return _by_name(self.nodes, self._in_semiring(semiring, outside=False)[self._topology.position])

    def outside(self, semiring: Semiring[Any] = LOG) -> Any:
        """By node, the derivative of Z in that node's inside weight; logs by default."""
        return _by_name(self.nodes, self._in_semiring(semiring, outside=True)[self._topology.position])

    def gradient(self, log: bool = False) -> Any:
        """By symbol, the derivative of Z in its weight, which may be zero or negative.

        With `log`, the logs of those derivatives, which stay in range when Z does not fit a float.
        """
        table = (self._sums if log else self._signed_sums).derivatives()[1]
        return _by_name(self.symbols, logs_in(Wide(), table)[0] if log else _reals(table))

    def expected_counts(self) -> Any:
        """By symbol, the expected number of uses: the derivative of log Z in its log weight."""
        self._require_feasible(self._log_partition)
        return _by_name(self.symbols, self._sums.counts())

    def score(self, value: Derivation | Sequence[int]) -> float:
        """The log weight of a `Derivation`, or of a list of edge indices in pre-order."""
        self._weights.require_positive()
        return float(self._weights.logs[self._topology.edges.symbols[checked_preorder(self._topology, value)]].sum())

    def to_dot(self) -> str:
        """The hypergraph in Graphviz's DOT: nodes as ellipses, edges as boxes."""
        return drawing.structure_dot(self._topology, self._weights)

    def computation_dot(self) -> str:
        """The sums and products that give Z, each with its value and the derivative of Z in it, as DOT."""
        return drawing.computation_dot(self._signed_sums, self._weights)

    def _in_semiring(self, semiring: Semiring[Any], outside: bool) -> Array:
        """Inside or outside weights by sorted node, from a kernel where there is one."""
        if not isinstance(semiring, Semiring):
            raise InputError(f"semiring must be a tp.Semiring, such as tp.semirings.REAL, not {semiring!r}")
        if not semiring.signed:
            self._weights.require_positive()
        if semiring in (LOG, MAX, REAL):
            inside = self._sums if semiring is LOG else self._maxima if semiring is MAX else self._signed_sums
            table = inside.derivatives()[0] if outside else inside.table
            return _reals(table) if semiring is REAL else logs_in(inside.number, table)[0]
        weights = [semiring.lift(weight) for weight in self._weights.each()]
        values = (generic.outside if outside else generic.inside)(semiring, self._topology, weights)
        return np.fromiter(values, object, len(values))

    # The engine's side of the shared queries

    def _inside(self, number: Number) -> Inside:
        return Inside(number, self._topology, self._topology.edges, self._weights.table(number))

    @lazy
    def _sums(self) -> Inside:
        return self._inside(Wide())

    @lazy
    def _maxima(self) -> Inside:
        return self._inside(ArgMax())

    @lazy
    def _signed_sums(self) -> Inside:
        return Inside(Wide(), self._topology, self._topology.edges, self._weights.signed_table())

    def _up(self, number: Number) -> Total:
        # A node's weight can be any distance from its neighbour's, so no shared scale would hold.
        number = Wide(dual=number.dual) if number.guarded else number
        inside = self._sums if number == Wide() else self._inside(number)
        return Total(*(values.item() for values in logs_in(number, inside.at_root)))

    def _down(self, direction: Floats | None) -> Floats:
        self._require_feasible(self._log_partition)
        if direction is None:
            return self._sums.counts(by_edge=True)
        topology = self._topology
        symbols = topology.edges.symbols[topology.edge_position]
        number = Wide(dual=True)
        weights = lifted(number, self._weights.logs[symbols], direction)
        return Inside(number, topology, topology.untied, weights).counts()

    def _checked_direction(self, direction: ArrayLike) -> Floats:
        return check_finite("direction", floats("direction", direction, self._topology.edge_order.shape))

    def _best(self) -> tuple[Ints, float]:
        score = float(self._maxima.at_root[0, 0])
        self._require_feasible(score)
        return self._maxima.best_derivation(), score

    def _trace(self, forced: Ints) -> Trace:
        chosen = self._maxima.best_derivation(forced)
        heads, first_edge = self._topology.heads[chosen], self._topology.edges.first_edge
        firsts = first_edge[heads].astype(np.int64)
        degrees = first_edge[heads + 1] - firsts
        require_memory(64 * int(degrees.sum()), "ranking derivations this large", "use best() or sample()")
        points = np.repeat(np.arange(len(chosen)), degrees)
        options = np.arange(len(points)) + (firsts - np.cumsum(degrees) + degrees)[points]
        scores, taken = self._maxima.terms[0], chosen[points]
        return Trace(chosen, points, options, np.where(options == taken, np.inf, scores[taken] - scores[options]))

    def _structure(self, choices: Ints) -> Derivation:
        return Derivation(self._topology, self._weights.names, choices)

    def _sample(self, n: int, key: int) -> list[Derivation]:
        return list(map(self._structure, self._sums.sample(n, key)))

    def _support(self) -> Hypergraph:
        return self.reweighted(weights=self._weights.logs > -math.inf)

    def _cause_of_death(self, item: int) -> str:
        topology, scores = self._topology, self._maxima.table[0]
        node, reason = topology.root, "heads no edge"
        while edges := topology.edges_of(node):
            allowed = [edge for edge in edges if self._weights.logs[topology.edges.symbols[edge]] > -math.inf]
            dead = [tail for edge in allowed[:1] for tail in topology.tails_of(edge) if scores[tail] == -math.inf]
            if not dead:
                reason = "has only edges of weight zero"
                break
            node = dead[0]
        return f"the root {self.root!r} has no derivation: node {topology.name_of(node)!r} {reason}"

    def _listing(self) -> Listing:
        return DerivationListing(self._topology, self._weights)


def _by_name(names: Sequence[Hashable], values: Array) -> Any:
    return values if isinstance(names, range) else dict(zip(names, values.tolist(), strict=True))


def _reals(table: Floats) -> Floats:
    """`Wide` numbers as floats, which may overflow to infinity or underflow to zero."""
    with np.errstate(over="ignore", under="ignore"):
        return np.ldexp(table[0], table[1].clip(-4096, 4096).astype(np.int32))

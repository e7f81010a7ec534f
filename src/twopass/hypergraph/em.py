"""EM for weights that a collection of hypergraphs share."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from twopass.core.checks import Floats, Ints, unknown
from twopass.core.errors import InfeasibleError, InputError
from twopass.core.training import Fit, expectation_maximisation, map_and_sum
from twopass.hypergraph.graph import Hypergraph

_EDGES_PER_SHARD = 2**17

Groups = Callable[[Any], Hashable] | Iterable[Iterable[Hashable]]


def fit_em(
    graphs: Iterable[Hypergraph],
    groups: Groups,
    *,
    pseudocount: float = 0.0,
    max_iterations: int = 100,
    tolerance: float = 1e-6,
) -> Fit[Any]:
    """Raise the summed log Z of `graphs` by EM, starting from their weights.

    `groups` says which weights must sum to 1: lists of symbols, or a function from a symbol to its group's
    name, such as a rule's left side. A symbol in no group (the function gives `None`) keeps its weight.
    `pseudocount` is added to each expected count, which is MAP training
    under a Dirichlet prior. Training stops when the objective changes by less than `tolerance`.
    """
    graphs = list(graphs) if isinstance(graphs, Iterable) else []
    if not graphs or not all(isinstance(graph, Hypergraph) for graph in graphs):
        raise InputError("graphs must be a collection of one or more Hypergraph objects")
    if not 0 <= pseudocount < np.inf:
        raise InputError(f"pseudocount must be finite and not negative, not {pseudocount!r}")
    index: dict[Hashable, int] = {}
    numbering: dict[Sequence[Hashable], Ints] = {}
    for graph in graphs:
        if graph.symbols not in numbering:
            numbering[graph.symbols] = np.array([index.setdefault(name, len(index)) for name in graph.symbols])
    places = [numbering[graph.symbols] for graph in graphs]
    start = _shared_log_weights(graphs, places, list(index))
    trained, group_of = _number_groups(groups, index)
    # A weight of zero is part of the structure: the prior does not bring it to life.
    alive = start[trained] > -np.inf
    trained, group_of = trained[alive], group_of[alive]
    shards = _shards(graphs, places, len(index))

    def expect(logs: Floats) -> tuple[float, Floats]:
        def count(shard: Hypergraph) -> tuple[float, Floats]:
            shard = shard.reweighted(log_weights=np.append(logs, 0.0))
            return shard.log_partition(), shard.expected_counts()[:-1]

        log_total, counts = map_and_sum(count, shards)
        return log_total + (pseudocount * logs[trained].sum() if pseudocount else 0.0), counts

    def maximise(logs: Floats, counts: Floats) -> Floats:
        counts = counts[trained] + pseudocount
        with np.errstate(divide="ignore"):
            # A group that nothing uses keeps its proportions.
            shares = np.where(np.bincount(group_of, counts)[group_of] > 0, np.log(counts), logs[trained])
        totals, logs = np.full(group_of.max(initial=0) + 1, -np.inf), logs.copy()
        np.logaddexp.at(totals, group_of, shares)
        logs[trained] = shares - totals[group_of]
        return logs

    try:
        fit = expectation_maximisation(expect, maximise, start, max_iterations, tolerance)
    except InfeasibleError:
        item = next(item for item, graph in enumerate(graphs) if graph.log_partition() == -np.inf)
        raise InfeasibleError(f"graphs[{item}]: {graphs[item]._cause_of_death(0)}") from None
    with np.errstate(over="ignore"):
        weights = np.exp(fit.weights)
    numbered = all(isinstance(graph.symbols, range) for graph in graphs)
    return Fit(weights if numbered else dict(zip(index, weights.tolist(), strict=True)), fit.history, fit.converged)


def _shared_log_weights(graphs: list[Hypergraph], places: list[Ints], names: list[Hashable]) -> Floats:
    logs = np.full(len(names), np.nan)
    for item, (graph, place) in enumerate(zip(graphs, places, strict=True)):
        graph._weights.require_positive()
        known, own = logs[place], graph._weights.logs
        if (differs := ~np.isnan(known) & ~np.isclose(known, own, rtol=0, atol=1e-12)).any():
            raise InputError(
                f"graphs[{item}] and an earlier graph weigh symbol {names[place[differs][0]]!r} differently"
            )
        logs[place] = own
    return logs


def _number_groups(groups: Groups, index: dict[Hashable, int]) -> tuple[Ints, Ints]:
    """The symbols that are in a group, and the number of each one's group."""
    group_of: dict[int, int] = {}
    if callable(groups):
        numbers: dict[Hashable, int] = {}
        for symbol, place in index.items():
            if (name := groups(symbol)) is not None:
                group_of[place] = numbers.setdefault(name, len(numbers))
    else:
        for number, group in enumerate(groups):
            if isinstance(group, str) or not isinstance(group, Iterable):
                raise InputError(f"groups[{number}] must be a list of symbols, not {group!r}")
            for symbol in group:
                if symbol not in index:
                    raise unknown("symbol", symbol, index)
                if group_of.setdefault(index[symbol], number) != number:
                    raise InputError(f"symbol {symbol!r} is in two groups")
    return np.array(list(group_of), np.int64), np.array(list(group_of.values()), np.int64)


def _shards(graphs: list[Hypergraph], places: list[Ints], symbol_count: int) -> list[Hypergraph]:
    """Runs of graphs joined under one edge, so that Z is their product and one call counts them all."""
    sizes = np.cumsum([len(graph._topology.edge_order) for graph in graphs])
    cuts = np.flatnonzero(np.diff(sizes // max(_EDGES_PER_SHARD, 8 * symbol_count))) + 1
    shards = []
    for run in np.split(np.arange(len(graphs)), cuts):
        parts, roots, nodes = [], [], 0
        for item in run:
            topology = graphs[item]._topology
            _, symbols, first_tail, tails, _ = topology.edges
            parts.append((topology.heads + nodes, places[item][symbols], np.diff(first_tail), tails + np.int64(nodes)))
            roots.append(topology.root + nodes)
            nodes += len(topology.position)
        joining_edge = ([nodes], [symbol_count], [len(roots)], roots)
        heads, symbols, arities, tails = map(np.concatenate, zip(*parts, joining_edge, strict=True))
        shards.append(Hypergraph.from_arrays(heads, symbols, np.append(0, arities.cumsum()), tails, nodes))
    return shards

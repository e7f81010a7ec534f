"""Compiling a network into steps: one for each cluster of a bucket tree, and a last one for the total."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from twopass.core.errors import TooLargeError
from twopass.core.memory import require_memory
from twopass.network import tiles
from twopass.network.leaves import Leaves
from twopass.network.model import Model
from twopass.network.ordering import MOST_BITS, search_order
from twopass.network.program import assemble, short_calls
from twopass.network.supports import Restriction, Support, join
from twopass.network.tiles import Tile

WAY_OUT = "observe some variables, remove dependencies, or pass a better order"

_PLANS_KEPT = 4
# Listing an assignment costs about as much as this many dense entries.
_LISTING_COST = 64
# Sorting a longer list would keep Ctrl-C waiting.
_MOST_LISTED = 2**23
# Up to this many entries in all, dense loops finish before listing would.
_QUICK_TOTAL = 2**22
_LARGE_CLUSTER = 2**13
# Inputs are multiplied together first while their product is this much smaller than the cluster.
_GROUP_SHRINK = 16


@dataclass(slots=True)
class _Table:
    number: int
    scope: tuple[int, ...]
    support: Support | None = None


class Plan:
    """The program for one model, evidence and order. It does not depend on the feature weights."""

    def __init__(self, model: Model, observed: Mapping[int, int], order: Sequence[int] | None) -> None:
        self._model, self.leaves = model, Leaves(model, observed)
        leaves = self.leaves
        self.order = (
            self._search() if order is None else [variable for variable in order if variable not in leaves.fixed]
        )
        self._rank = {variable: rank for rank, variable in enumerate(self.order)}
        self._steps: list[tuple[Tile, list[int]]] = []
        self._tiles: dict[Hashable, Tile | None] = {}
        self._bytes = 0
        self.cluster_of_table: dict[int, tuple[int, ...]] = {}
        self.dead_cluster: tuple[int, ...] | None = None

        buckets: list[list[_Table]] = [[] for _ in range(len(self.order) + 1)]
        tables = [_Table(*leaf) for leaf in enumerate(leaves.scopes)]
        for table in tables:
            buckets[min(map(self._rank.__getitem__, table.scope), default=-1)].append(table)
        self.clusters = self._clusters(buckets)
        sizes = [self._size(cluster) for cluster in self.clusters]
        self._total = sum(sizes)
        worth_listing = self._worth_listing(sizes)
        constraints = self._find_constraints(tables) if any(worth_listing) else {}
        for cluster, inputs, listing in zip(self.clusters, buckets, worth_listing, strict=False):
            message = self._listed(cluster, inputs, constraints) if listing and constraints else None
            if self.dead_cluster:
                buckets[-1] = [tables[leaves.constant]]
                break
            message = message or self._dense(cluster[0], cluster[1:], inputs)
            self.cluster_of_table[message.number] = cluster
            buckets[self._rank[cluster[1]] if len(cluster) > 1 else -1].append(message)
        self._dense(None, (), buckets[-1])
        self.program = assemble(leaves.offsets, self._steps)
        self.calls = short_calls(self.program)
        del self._steps, self._tiles

    def _size(self, scope: Sequence[int] | set[int]) -> int:
        return math.prod(map(self._model.sizes.__getitem__, scope))

    def _search(self) -> list[int]:
        free = np.array(self.leaves.free, np.int64)
        edges = [pair for scope in self.leaves.scopes[len(free) :] for pair in itertools.combinations(scope, 2)]
        compact = np.searchsorted(free, np.array(edges, np.int64).reshape(-1, 2))
        return free[search_order(np.array(self._model.sizes, np.int64)[free], compact)].tolist()

    def _clusters(self, buckets: list[list[_Table]]) -> list[tuple[int, ...]]:
        """For each variable in turn: itself, then those that it shares with its parent, in elimination order."""
        members = [set().union(*(table.scope for table in bucket)) for bucket in buckets[:-1]]
        clusters = []
        for variables in members:
            cluster = tuple(sorted(variables, key=self._rank.__getitem__))
            if self._size(cluster) >> MOST_BITS:
                raise TooLargeError(
                    f"this network needs a cluster of at least {len(cluster)} variables, with over "
                    f"{2.0**MOST_BITS:.2g} assignments; {WAY_OUT}"
                )
            if len(cluster) > 1:
                members[self._rank[cluster[1]]].update(cluster[1:])
            clusters.append(cluster)
        return clusters

    def _worth_listing(self, sizes: list[int]) -> list[bool]:
        """The large clusters, and all below them, whose zeros they need to know."""
        worth = [False] * len(sizes)
        for rank in reversed(range(len(sizes) if self._total > _QUICK_TOTAL else 0)):
            cluster = self.clusters[rank]
            worth[rank] = sizes[rank] > _LARGE_CLUSTER or (len(cluster) > 1 and worth[self._rank[cluster[1]]])
        return worth

    def _find_constraints(self, tables: list[_Table]) -> dict[int, list[_Table]]:
        """Give each leaf that has zeros its support. Returns those leaves, by their first variable."""
        allowed = self.leaves.log_weights(np.append(np.zeros(len(self._model.features)), 1.0)) > -np.inf
        shared: dict[Hashable, Support] = {}
        constraints: dict[int, list[_Table]] = {}
        for table, offset in zip(tables, self.leaves.offsets.tolist(), strict=False):
            shape = tuple(self._model.sizes[variable] for variable in table.scope)
            mask = allowed[offset : offset + math.prod(shape)]
            if shape and not mask.all():
                table.support = shared.setdefault((shape, mask.tobytes()), Support(shape, np.flatnonzero(mask)))
                constraints.setdefault(table.scope[0], []).append(table)
        return constraints

    def _is_listed(self, table: _Table) -> bool:
        return table.support is not None and table.number >= len(self.leaves.scopes)

    def _listed(
        self, cluster: tuple[int, ...], inputs: list[_Table], constraints: dict[int, list[_Table]]
    ) -> _Table | None:
        """A step over the valid assignments only, if they are few enough."""
        axis_of = {variable: axis for axis, variable in enumerate(cluster)}
        shape = tuple(self._model.sizes[variable] for variable in cluster)
        # A constraint that a later cluster will apply can already rule assignments out here.
        later = [
            table
            for variable in cluster[1:]
            for table in constraints.get(variable, ())
            if set(table.scope) <= set(cluster[1:])
        ]
        restrictions = [
            Restriction(tuple(map(axis_of.__getitem__, t.scope)), t.support) for t in inputs + later if t.support
        ]
        forms = [(tuple(map(axis_of.__getitem__, t.scope)), t.support if self._is_listed(t) else None) for t in inputs]
        key = (shape, tuple(restrictions), tuple(forms))
        if key not in self._tiles:
            size = math.prod(shape)
            # A small cluster is listed even at a loss, to tell the larger ones above it where it is zero.
            limit = max(size / _LISTING_COST, min(size * 0.75, self._total / _LISTING_COST**2, 2**18))
            digits, limit = None, min(limit, _MOST_LISTED)
            if size * math.prod(support.density for _, support in restrictions) <= limit:
                entry_bytes = 2 * len(shape) + 16 * len(inputs) + 64
                digits = join(shape, restrictions, limit, lambda count: self._require(count * entry_bytes))
            if digits and not len(digits[0]):
                self.dead_cluster = cluster
                return None
            self._tiles[key] = tile = tiles.listed_tile(shape, digits, forms) if digits else None
            self._bytes += 8 * tile.inputs * tile.slots * tile.stride if tile else 0
        tile = self._tiles[key]
        return self._add_step(tile, inputs, cluster[1:]) if tile else None

    def _dense(self, variable: int | None, scope: tuple[int, ...], inputs: list[_Table]) -> _Table:
        """A step that multiplies `inputs` and sums `variable`, if any, out."""
        sizes = self._model.sizes
        shape = (1 if variable is None else sizes[variable], *[sizes[other] for other in scope])
        if (size := math.prod(shape)) > _LARGE_CLUSTER:
            self._require(8 * size // shape[0])
            if size // shape[0] >> 32:
                raise TooLargeError(f"a table of {size // shape[0]:,} entries is beyond the limit of 2**32; {WAY_OUT}")
            if len(inputs) > 2 or variable is not None:
                inputs = self._grouped(inputs, size, set(scope[len(scope) - tiles.vector_axes(shape[1:]) :]))
        axis_of = {other: axis for axis, other in enumerate((variable, *scope))}
        for table in inputs:
            if table.support and self._is_listed(table):
                self._scatter(table)
        key = (shape, *[tuple(map(axis_of.__getitem__, table.scope)) for table in inputs])
        tile = self._tiles[key] = self._tiles.get(key) or tiles.dense_tile(shape, key[1:])
        return self._add_step(tile, inputs, scope)

    def _grouped(self, inputs: list[_Table], size: int, vector: set[int]) -> list[_Table]:
        """Multiply small inputs together first, and widen them so that each is read by whole vectors."""
        groups: list[tuple[set[int], list[_Table]]] = []
        for table in sorted(inputs, key=lambda table: -self._size(table.scope)):
            scope = set(table.scope) if vector.isdisjoint(table.scope) else vector.union(table.scope)
            for variables, members in groups:
                if self._size(variables | scope) * _GROUP_SHRINK <= size:
                    variables |= scope
                    members.append(table)
                    break
            else:
                groups.append((scope, [table]))
        return [
            self._dense(None, tuple(sorted(variables, key=self._rank.__getitem__)), members)
            if self._size(variables) * _GROUP_SHRINK <= size
            else members[0]
            for variables, members in groups
        ]

    def _scatter(self, table: _Table) -> None:
        step = table.number - len(self.leaves.scopes)
        tile, inputs = self._steps[step]
        self._bytes += (8 + 12 * tile.inputs * tile.slots) * self._size(table.scope)
        self._require(0)
        self._steps[step] = (tile.scatter(self._model.sizes[self.cluster_of_table[table.number][0]]), inputs)

    def _add_step(self, tile: Tile, inputs: list[_Table], scope: tuple[int, ...]) -> _Table:
        self._steps.append((tile, [table.number for table in inputs]))
        self._bytes += 8 * tile.rows * tile.repeats
        return _Table(len(self.leaves.scopes) + len(self._steps) - 1, scope, tile.support)

    def _require(self, size: float) -> None:
        if self._bytes + size > 2**24:
            require_memory(
                self._bytes + size,
                f"this network, with {max(map(len, self.clusters))} variables in a cluster,",
                WAY_OUT,
            )


class Plans:
    """The latest plans of one model, so that reweighting does not decompose again."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._kept: dict[Hashable, Plan] = {}

    def get(self, observed: Mapping[int, int], order: tuple[int, ...] | None) -> Plan:
        key, kept = (frozenset(observed.items()), order), self._kept
        if key not in kept:
            # Replaced whole, so that other threads never see it change.
            kept = self._kept = dict([*kept.items(), (key, Plan(self.model, observed, order))][-_PLANS_KEPT:])
        return kept[key]

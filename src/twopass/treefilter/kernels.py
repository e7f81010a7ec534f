"""The two sweeps. A table holds one float64 vector for each node: some channels, and last the weight z.

With s the affinity of a node to its parent, and K the products of affinities along paths:

    up:    sums[i]   = v[i] + sum over children c of s[c] * sums[c]
    down:  (K v)[i]  = (1 - s[i]**2) * sums[i] + s[i] * (K v)[parent]
"""

from dataclasses import dataclass

from twopass.core.checks import Array, Floats
from twopass.core.compile import kernel, unsigned
from twopass.core.lanes import FLOAT, lane_numbers, where
from twopass.core.numbers import Index, Real, Scaled, Table, Value

# The first of some channels, and their number.
Group = tuple[int, int]


@dataclass(frozen=True)
class Channels(Scaled):
    def channels(self, row: Table, group: tuple[Index, Index]) -> Real:
        """A group of channels from a vector of unsigned integers or floats, and then zeros."""
        return self.read(row, *group).converted(FLOAT)

    def with_weight(self, channels: Real, weight: Real) -> Value:
        return (where(lane_numbers(self.lanes) < self.lanes - 1, channels, weight),)

    def per_weight(self, channels: Real, a: Value) -> Real:
        """`channels` divided by the weight of `a`."""
        return channels * (1.0 / a[0].pick([self.lanes - 1]))

    def at(self, table: Table, node: Index) -> Value:
        return (self.read(table, node * self.lanes),)

    def put(self, table: Table, node: Index, a: Value) -> None:
        self.write(table, node * self.lanes, a[0])


@kernel
def exponentiate(number: Scaled, lengths: Floats, sigma: float, affinities: Floats) -> None:
    for node in range(0, len(lengths), number.lanes):
        logs = number.read(lengths, node, len(lengths) - node) / -sigma
        number.write(affinities, node, number.from_log(logs, logs)[0], len(lengths) - node)


@kernel
def load(number: Channels, x: Array, group: Group, table: Floats, start: int, stop: int) -> None:
    """v = a `group` of channels of `x` [nodes, channels], and 1."""
    for node in range(start, stop):
        number.put(table, node, number.with_weight(number.channels(x[unsigned(node)], group), 1.0))


@kernel
def up(number: Channels, order: Array, parent: Array, affinities: Floats, sums: Floats) -> None:
    for node in order:
        passed = number.scale(number.at(sums, node), affinities[node])
        number.put(sums, parent[node], number.plus(number.at(sums, parent[node]), passed))


@kernel
def down(number: Channels, order: Array, parent: Array, affinities: Floats, table: Floats) -> None:
    """Turn sums into K v, in place."""
    for index in range(len(order) - 1, -1, -1):
        node = order[unsigned(index)]
        affinity = affinities[node]
        own = number.scale(number.at(table, node), (1 - affinity) * (1 + affinity))
        number.put(table, node, number.plus(own, number.scale(number.at(table, parent[node]), affinity)))


@kernel
def store(number: Channels, table: Floats, normalise: bool, group: Group, out: Array, start: int, stop: int) -> None:
    for node in range(start, stop):
        value = number.at(table, node)
        channels = number.per_weight(value[0], value) if normalise else value[0]
        number.write(out[unsigned(node)], group[0], channels, group[1])


@kernel
def load_gradient(
    number: Channels, upstream: Array, group: Group, totals: Floats, table: Floats, start: int, stop: int
) -> None:
    """v = the derivative of the loss in `totals`, which is (K x, z), given that in y = K x / z."""
    for node in range(start, stop):
        total = number.at(totals, node)
        scaled = number.per_weight(number.channels(upstream[unsigned(node)], group), total)
        through_weight = number.total(number.times((scaled,), (number.per_weight(total[0], total),)))[0]
        number.put(table, node, number.with_weight(scaled, -through_weight))


@kernel
def add_affinity_gradient(
    number: Channels, parent: Array, affinities: Floats, tables: tuple[Floats, ...], out: Floats, start: int, stop: int
) -> None:
    """An edge carries what is below it on one side to what is above it on the other, in both directions."""
    sums, totals, gradient_sums, gradient_totals = tables
    for node in range(start, stop):
        if parent[node] >= 0:
            up_to, back = parent[node], -affinities[node]
            below, gradient_below = number.at(sums, node), number.at(gradient_sums, node)
            above = number.plus(number.at(totals, up_to), number.scale(below, back))
            gradient_above = number.plus(number.at(gradient_totals, up_to), number.scale(gradient_below, back))
            crossing = number.plus(number.times(gradient_below, above), number.times(gradient_above, below))
            out[node] += number.total(crossing)[0]

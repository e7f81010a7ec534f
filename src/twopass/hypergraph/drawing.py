"""A hypergraph, and the computation that sums it, as Graphviz DOT."""

import decimal
import math

from twopass.core.checks import Floats
from twopass.core.dot import digraph, label
from twopass.hypergraph.passes import Inside
from twopass.hypergraph.topology import Topology
from twopass.hypergraph.weights import Weights

# Decimals show weights that are far outside the range of a float.
_WIDE = decimal.Context(prec=20, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX, traps=[])


def _decimals(table: Floats) -> list[decimal.Decimal]:
    return [decimal.Decimal(mantissa) * 2 ** decimal.Decimal(exponent) for mantissa, exponent in table.T.tolist()]


def _show(value: decimal.Decimal) -> str:
    return f"{float(value):.6g}" if not value or abs(value.adjusted()) < 300 else f"{value:.6g}"


def _arrows(topology: Topology, edge: int) -> list[str]:
    tails = topology.tails_of(edge)
    numbered = [f" [{label(slot + 1)}]" if len(tails) > 1 else "" for slot in range(len(tails))]
    return [
        *(f"n{tail} -> e{edge}{text}" for tail, text in zip(tails, numbered, strict=True)),
        f"e{edge} -> n{topology.heads[edge]}",
    ]


def _node(topology: Topology, node: int, *lines: object) -> str:
    return f"n{node} [{label(*lines)}{', peripheries=2' if node == topology.root else ''}]"


def structure_dot(topology: Topology, weights: Weights) -> str:
    with decimal.localcontext(_WIDE):
        values = _decimals(weights.signed_table())
    statements = ["rankdir=BT"]
    statements += [_node(topology, node, topology.name_of(node)) for node in range(len(topology.position))]
    for edge, symbol in enumerate(topology.edges.symbols.tolist()):
        statements += [
            f"e{edge} [shape=box, {label(weights.names[symbol], _show(values[symbol]))}]",
            *_arrows(topology, edge),
        ]
    return digraph(statements)


def computation_dot(inside: Inside, weights: Weights) -> str:
    topology = inside.topology

    def lines(name: object, value: decimal.Decimal, gradient: decimal.Decimal) -> tuple[object, ...]:
        return name, f"value {_show(value)}", f"gradient {_show(gradient)}"

    with decimal.localcontext(_WIDE):
        values, below, above, gradients = map(_decimals, (inside.weights, inside.table, *inside.derivatives()))
        statements = ["rankdir=BT"]
        for symbol in sorted(set(topology.edges.symbols.tolist())):
            text = label(*lines(weights.names[symbol], values[symbol], gradients[symbol]))
            statements.append(f"w{symbol} [shape=note, {text}]")
        for node in range(len(below)):
            statements.append(_node(topology, node, *lines(f"sum {topology.name_of(node)}", below[node], above[node])))
        for edge, symbol in enumerate(topology.edges.symbols.tolist()):
            product = math.prod((below[tail] for tail in topology.tails_of(edge)), start=values[symbol])
            text = label(*lines("product", product, above[topology.heads[edge]]))
            statements += [
                f"e{edge} [shape=box, {text}]",
                f"w{symbol} -> e{edge} [style=dashed]",
                *_arrows(topology, edge),
            ]
    return digraph(statements)

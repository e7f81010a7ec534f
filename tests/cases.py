"""Random small distributions of every engine, for the contract suite."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st

import twopass as tp


class Case(NamedTuple):
    """`build(step)` is the distribution with its parts' scores moved `step` times `direction`."""

    build: Callable[[float], tp.Distribution]
    direction: Any


@st.composite
def score_makers(draw, forbidden=(0.0, 0.1, 0.3)):
    """A random generator, and a function from a shape to scores of one style."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    style, share = (draw(st.sampled_from(["smooth", "ties", "extreme", "spread"])), draw(st.sampled_from(forbidden)))

    def scores(*shape):
        values = {
            "smooth": random.normal(size=shape),
            "ties": random.integers(2, size=shape) * 1.0,
            "extreme": random.choice([-1000.0, 0.0, 1000.0], shape) + random.normal(size=shape),
            "spread": random.normal(0, 150, shape),
        }[style]
        return np.where(random.random(shape) < share, -np.inf, values)

    return random, scores


@st.composite
def hypergraphs(draw):
    random, scores = draw(score_makers())
    nodes, symbols = draw(st.integers(1, 4)), draw(st.integers(1, 5))
    edges = [
        (
            head,
            int(random.integers(symbols)),
            random.integers(max(head, 1), size=head and random.integers(4 - head // 2)).tolist(),
        )
        for head in range(nodes)
        for _ in range(random.integers(head == nodes - 1 or random.random() < 0.9, 3) + (head == 1))
    ]
    edges = [edges[index] for index in random.permutation(len(edges))]
    logs, direction = scores(symbols), random.normal(size=len(edges))

    def build(step):
        if not step:
            return tp.Hypergraph(edges, nodes - 1, log_weights=dict(enumerate(logs)))
        untied = [(head, index, tails) for index, (head, _, tails) in enumerate(edges)]
        return tp.Hypergraph(
            untied, nodes - 1, log_weights=dict(enumerate(logs[[edge[1] for edge in edges]] + step * direction))
        )

    return Case(build, direction)


@st.composite
def chains(draw, form="single"):
    random, scores = draw(score_makers())
    states = draw(st.integers(1, 4))
    longest = {1: 9, 2: 7, 3: 5, 4: 4}[states]
    lengths = np.array(
        draw(st.lists(st.integers(0, longest), min_size=1, max_size=1 if form in ("single", "source") else 3))
    )
    shape = (len(lengths), lengths.max()) if form == "padded" else (lengths.sum(),)
    steps = (len(lengths), max(lengths.max() - 1, 0)) if form == "padded" else (np.maximum(lengths - 1, 0).sum(),)
    emissions, direction = scores(*shape, states), random.normal(size=(*shape, states))
    arguments = {name: scores(states) for name in ("log_start", "log_end") if draw(st.booleans())}
    if draw(st.booleans()):
        arguments["log_transitions"] = scores(states, states)
    else:
        arguments["log_step_transitions"] = per_step = scores(*steps, states, states)
        if form == "padded":
            per_step[np.arange(steps[1]) >= lengths[:, None] - 1] = np.nan
    if form == "padded":
        emissions[np.arange(shape[1]) >= lengths[:, None]] = np.nan
    if form in ("padded", "packed"):
        arguments["lengths"] = lengths

    def build(step):
        table = emissions + step * direction
        source = tp.EmissionSource(lambda start, stop, out: np.copyto(out, table[start:stop]), len(table), states)
        return tp.Chain(source if form == "source" else table, **arguments)

    return Case(build, direction)


@st.composite
def networks(draw):
    random, scores = draw(score_makers(forbidden=(0.0, 0.1, 0.2)))
    sizes = random.choice([1, 2, 2, 2, 3, 3, 4], draw(st.integers(0, 6)))
    tables = []
    for _ in range(draw(st.integers(0, 9))):
        scope = random.integers(len(sizes), size=random.integers(4)).tolist() if len(sizes) else []
        tables.append((random.choice(["constraint", "factor", "a", "b"]), scope, scores(*sizes[scope])))
    weights = {"a": draw(st.sampled_from([-1.0, 0.0, 0.5]))} if any(kind == "a" for kind, _, _ in tables) else {}
    evidence = {name: int(random.integers(size)) for name, size in enumerate(sizes) if random.random() < 0.15}
    order = random.permutation(len(sizes)).tolist() if draw(st.booleans()) else None
    direction = {name: random.normal(size=size) for name, size in enumerate(sizes)}

    def build(step):
        net = tp.Network()
        for name, size in enumerate(sizes):
            net.variable(name, size)
        for kind, scope, table in tables:
            if kind == "constraint":
                net.constrain(scope, table > -np.inf)
            elif kind == "factor":
                net.factor(scope, table, log=True)
            else:
                net.term(str(kind), scope, np.nan_to_num(table, neginf=0.0))
        for name, row in direction.items() if step else ():
            net.factor([name], step * row, log=True)
        return net.distribution(weights, evidence, order)

    return Case(build, direction)


def flat(values):
    """Marginals of any engine as one vector."""
    return np.concatenate([[], *values.values()]) if isinstance(values, dict) else np.ravel(values)


def key(structure):
    """A structure of any engine as something hashable."""
    if isinstance(structure, dict):
        return tuple(structure.items())
    return tuple(structure.ravel().tolist()) if isinstance(structure, np.ndarray) else structure

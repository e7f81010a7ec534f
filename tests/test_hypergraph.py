import itertools
import math
import operator
import shutil
import subprocess
import xml.etree.ElementTree as ElementTree
from fractions import Fraction

import cases
import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose

import twopass as tp
from twopass import semirings


def forest(words, **weights):
    """The parses of that many words under S -> S S | 'a'."""
    edges = [((i, i + 1), "a", ()) for i in range(words)]
    edges += [((i, k), "SS", ((i, j), (j, k))) for i, j, k in itertools.combinations(range(words + 1), 3)]
    return tp.Hypergraph(edges, (0, words), **weights or {"weights": {"SS": 0.4, "a": 0.6}})


def catalan(n):
    return math.comb(2 * n, n) // (n + 1)


def test_g1():
    graph = forest(3)
    assert math.exp(graph.log_partition()) == pytest.approx(0.06912, rel=1e-12)
    assert graph.count() == 2
    assert graph.expected_counts() == pytest.approx({"SS": 2, "a": 3}, rel=1e-12)
    assert graph.gradient() == pytest.approx({"SS": 2 * 0.06912 / 0.4, "a": 3 * 0.06912 / 0.6}, rel=1e-12)
    assert forest(20).count() == 1_767_263_190
    assert forest(100).total(semirings.COUNTING) == catalan(99)


def test_totals_far_outside_a_float():
    graph = forest(30, log_weights={"SS": -1000.0, "a": 300.0})
    log_total = math.log(catalan(29)) - 29_000 + 9000
    assert graph.log_partition() == pytest.approx(log_total, abs=1e-9)
    assert graph.gradient(log=True)["a"] == pytest.approx(log_total + math.log(30) - 300, abs=1e-9)
    assert graph.entropy() == pytest.approx(math.log(catalan(29)), abs=1e-9)
    assert graph.total(semirings.expectation({"a": [1, 2]})).mean == pytest.approx([30, 60])


def copy_of(semiring):
    """The same semiring, unknown to the kernels."""
    return tp.Semiring(semiring.zero, semiring.one, semiring.plus, semiring.times, semiring.lift)


@given(cases.hypergraphs())
def test_kernels_agree_with_the_semirings_definitions(case):
    graph = case.build(0)
    for semiring, query in itertools.product((semirings.LOG, semirings.MAX), (graph.inside, graph.outside)):
        assert query(semiring) == pytest.approx(query(copy_of(semiring)), abs=1e-9)
    for semiring in (semirings.BOOLEAN, semirings.COUNTING):
        assert graph.total(semiring) == graph.total(copy_of(semiring))
    if graph.count():
        brute, features = tp.brute_force(graph), {symbol: symbol - 1.5 for symbol in graph.symbols}
        counts = dict.fromkeys(graph.symbols, 0.0)
        for derivation, _ in brute.ranked():
            for symbol in derivation.symbols:
                counts[symbol] += math.exp(brute.log_prob(derivation))
        assert graph.expected_counts() == pytest.approx(counts, abs=1e-9)
        mean = sum(counts[symbol] * value for symbol, value in features.items())
        for semiring in (semirings.expectation(features), copy_of(semirings.expectation(features))):
            assert graph.total(semiring) == pytest.approx((brute.log_partition(), mean), abs=1e-9)


@given(cases.hypergraphs())
def test_signed_and_zero_weights_have_exact_totals_and_gradients(case):
    graph = case.build(0)
    weights = {symbol: float(round(2 * value)) for symbol, value in zip(graph.symbols, itertools.cycle(case.direction))}
    derivations = [item.value.symbols for item in tp.brute_force(graph.reweighted(dict.fromkeys(weights, 1))).ranked()]
    graph, gradient = graph.reweighted(weights), dict.fromkeys(weights, 0.0)
    for symbols in derivations:
        for index, symbol in enumerate(symbols):
            gradient[symbol] += math.prod(map(weights.get, symbols[:index] + symbols[index + 1 :]))
    assert graph.total(semirings.REAL) == sum(math.prod(map(weights.get, symbols)) for symbols in derivations)
    assert graph.gradient() == gradient
    assert graph.outside(semirings.REAL) == graph.outside(copy_of(semirings.REAL))


def test_negative_weights_have_no_probabilities():
    graph = forest(2, weights={"SS": -1.0, "a": 2.0})
    assert graph.total(semirings.REAL) == -4
    assert graph.count() == 1
    for query in (
        graph.log_partition,
        graph.marginals,
        graph.best,
        graph.inside,
        graph.expected_counts,
        lambda: graph.top_k(1),
    ):
        with pytest.raises(tp.InputError, match="'SS' has the negative weight"):
            query()


def test_a_users_semiring_keeps_the_order_of_tails():
    strings = tp.Semiring(
        zero=frozenset(),
        one=frozenset({""}),
        plus=operator.or_,
        times=lambda a, b: frozenset(x + y for x in a for y in b),
        lift=lambda weight: frozenset({weight.symbol[0]}),
        commutative=False,
        idempotent=True,
    )
    strings.check([frozenset({"a"}), frozenset({"b", "ab"})])
    assert forest(3).total(strings) == {"SSaaa", "SaSaa"}
    with pytest.raises(tp.InputError, match="commutative"):
        forest(3).outside(strings)


def test_the_semiring_laws():
    def near(a, b):
        return np.allclose(a, b)

    semirings.LOG.check([-3.0, 2.5], near)
    semirings.MAX.check([-3.0, 2.5])
    semirings.REAL.check([Fraction(-1, 2), 3])
    semirings.BOOLEAN.check([])
    semirings.COUNTING.check([2, 5])
    semirings.expectation({}).check([semirings.Expectation(-1.0, 2.0), semirings.Expectation(3.0, -4.0)], near)
    with pytest.raises(tp.InputError, match=r"breaks a \+ a = a"):
        tp.Semiring(0, 1, operator.add, operator.mul, idempotent=True).check([])


def test_from_arrays_takes_edges_in_any_order():
    graph = tp.Hypergraph.from_arrays(
        [0, 2, 1, 1], [1, 0, 0, 1], [0, 2, 2, 3, 3], [1, 1, 2], root=0, weights=[0.5, 3.0]
    )
    assert_allclose(np.exp(graph.inside()), [3 * 3.25**2, 3.25, 0.5])
    assert_allclose(graph.marginals(), [1, 2 / 13, 2 / 13, 24 / 13])
    assert graph.best().value.edges == (0, 3, 3)
    assert graph.score([0, 2, 1, 3]) == pytest.approx(math.log(9 / 4))


def test_reweighted_shares_the_structure_and_leaves_the_original():
    graph = forest(3)
    changed = graph.reweighted(weights={"a": 1.0})
    assert changed._topology is graph._topology
    assert (graph.weights, changed.weights) == ({"SS": 0.4, "a": 0.6}, {"SS": 0.4, "a": 1.0})
    assert changed.total(semirings.REAL) == pytest.approx(0.32)


def test_depth_and_arity_have_no_limit():
    size = 200_000
    deep = tp.Hypergraph([*((n + 1, "s", (n,)) for n in reversed(range(size))), (0, "s", ())], size, {"s": 1.9})
    wide = tp.Hypergraph([("r", "s", ["leaf"] * size), ("leaf", "s", ())], "r", {"s": 1.9})
    for graph in (deep, wide):
        assert graph.log_partition() == pytest.approx((size + 1) * math.log(1.9), rel=1e-12)
        assert graph.expected_counts()["s"] == pytest.approx(size + 1, rel=1e-9)
        assert graph.gradient(log=True)["s"] == pytest.approx(math.log(size + 1) + size * math.log(1.9), rel=1e-12)
        assert graph.sample(1)[0] == graph.best().value
        assert str(graph.best().value).count("s") == size + 1


def test_derivations_are_trees():
    first, second = (item.value for item in forest(3).top_k(5))
    assert {str(first), str(second)} == {"(SS a (SS a a))", "(SS (SS a a) a)"}
    assert (first.head, first.symbol) == ((0, 3), "SS")
    assert [child.head for child in first.children] == [(0, 1), (1, 3)]
    assert first.children[0].children == ()


def test_ranking_is_lazy():
    assert len({item.value for item in itertools.islice(forest(60).ranked(), 200)}) == 200


def test_exponential_results_are_refused():
    graph = tp.Hypergraph([(0, "a", ()), (0, "b", ()), *((n + 1, "a", (n, n)) for n in range(80))], root=80)
    assert graph.log_partition() == pytest.approx(2.0**80 * math.log(2))
    for query in (graph.best, graph.count, lambda: graph.sample(1)):
        with pytest.raises(tp.TooLargeError):
            query()


def test_overflow_through_sharing_is_refused():
    edges = [(0, "a", ()), (0, "b", ()), *((n + 1, "s", (n, n)) for n in range(1100))]
    graph = tp.Hypergraph(edges, 1100)
    for query in (graph.count, graph.log_partition, graph.reweighted({"b": 0}).expected_counts):
        with pytest.raises(tp.TooLargeError, match="above 1e300"):
            query()


def test_em_normalises_a_group_whose_count_underflows():
    graph = tp.Hypergraph([("S", "a", ()), ("S", "b", ())], "S", log_weights={"a": 1000, "b": 5})
    assert tp.fit_em([graph], [["a"], ["b"]]).history == pytest.approx([1000, math.log(2), math.log(2)])


def test_em_finds_relative_frequencies():
    fit = tp.fit_em([forest(n) for n in (1, 2, 5, 120)], groups=[["SS", "a"]])
    assert fit.converged
    assert fit.weights == pytest.approx({"SS": 124 / 252, "a": 128 / 252}, abs=1e-12)
    assert tp.fit_em([forest(2)], lambda _: "S", pseudocount=1).weights == pytest.approx({"SS": 2 / 5, "a": 3 / 5})


def mixture(flips, weights):
    edges = [("root", ("pick", coin), [(coin, flip) for flip in flips]) for coin in "AB"]
    edges += [((coin, flip), (coin, flip), ()) for coin in "AB" for flip in set(flips)]
    return tp.Hypergraph(edges, "root", {symbol: weights[symbol] for _, symbol, _ in edges})


def test_em_steps_are_normalised_expected_counts_and_never_lose():
    start = {("pick", "A"): 0.5, ("pick", "B"): 0.5, ("A", "H"): 0.6, ("A", "T"): 0.4, ("B", "H"): 0.5, ("B", "T"): 0.5}
    corpus = ["HHHHHT", "HHHH", "TTTH", "TTTTTT", "HT"]
    graphs = [mixture(flips, start) for flips in corpus]
    counts = {symbol: sum(graph.expected_counts().get(symbol, 0) for graph in graphs) for symbol in start}

    def group(symbol):
        return None if symbol[0] == "pick" else symbol[0]

    step = tp.fit_em(graphs, group, max_iterations=1)
    assert not step.converged
    assert step.weights["A", "H"] == pytest.approx(counts["A", "H"] / (counts["A", "H"] + counts["A", "T"]), abs=1e-12)
    assert step.weights["pick", "A"] == 0.5
    fit = tp.fit_em(graphs, group, tolerance=1e-10)
    assert min(np.diff(fit.history)) > -1e-12
    assert fit.history[-1] == pytest.approx(
        sum(mixture(flips, fit.weights).log_partition() for flips in corpus), abs=1e-9
    )


def test_em_names_what_is_wrong():
    dead = tp.Hypergraph([("S", "a", ("gone",))], "S", {"a": 0.6})
    with pytest.raises(tp.InfeasibleError, match=r"graphs\[1\].*'gone' heads no edge"):
        tp.fit_em([forest(2), dead], [["SS", "a"]])
    with pytest.raises(tp.InputError, match="weigh symbol 'a' differently"):
        tp.fit_em([forest(2), forest(2).reweighted({"a": 1})], [["SS", "a"]])
    with pytest.raises(tp.InputError, match="unknown symbol 'b'"):
        tp.fit_em([forest(2)], [["b"]])


def test_computation_graph_shows_values_and_gradients():
    text = forest(2).computation_dot()
    assert r'"sum (0, 2)\nvalue 0.144\ngradient 1"' in text
    assert r'"a\nvalue 0.6\ngradient 0.48"' in text
    assert r'"product\nvalue 0.6\ngradient 0.24"' in text
    assert "value 5.07596e-435" in forest(1, log_weights={"a": -1000}).computation_dot()


def test_names_stay_text_in_drawings(needs):
    needs(shutil.which("dot"), "Graphviz is not installed")
    names = ['a"];x[label="', "back\\", "\\N", "<b>&amp;</b>"]
    graph = tp.Hypergraph([(names[0], names[1], (names[2], names[2])), (names[2], names[3], ())], names[0])
    for text in (graph.to_dot(), graph.computation_dot()):
        picture = subprocess.run(["dot", "-Tsvg"], input=text, capture_output=True, text=True, check=True).stdout
        shown = {node.text.removeprefix("sum ") for node in ElementTree.fromstring(picture).findall(".//{*}text")}
        assert shown >= set(names)


LEAF = [("A", "a", ())]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: tp.Hypergraph([("S", "s", ("A",)), ("A", "s", ("B",)), ("B", "s", ("A",))], "S"),
            "cycle: 'A' needs 'B' needs 'A'",
        ),
        (lambda: tp.Hypergraph([("A", "s", ("A",))], "A"), "cycle: 'A' needs 'A'"),
        (lambda: tp.Hypergraph(LEAF, "B"), "unknown root 'B'"),
        (lambda: tp.Hypergraph([], "B"), "unknown root 'B'"),
        (lambda: tp.Hypergraph(LEAF, "A", {"b": 1}), "symbol 'a' has no weight"),
        (lambda: tp.Hypergraph(LEAF, "A", {"a": np.nan}), r"weights\['a'\] is NaN"),
        (lambda: tp.Hypergraph(LEAF, "A", log_weights={"a": np.inf}), r"log_weights\['a'\] is \+inf"),
        (lambda: tp.Hypergraph(LEAF, "A", {"a": 1}, {"a": 0}), "not both"),
        (lambda: tp.Hypergraph([("A", "a", "BC")], "A"), r"edges\[0\].*\('BC',\)"),
        (lambda: tp.Hypergraph([("A", "a")], "A"), r"edges\[0\] must be"),
        (lambda: forest(2).reweighted({"b": 1}), "unknown symbol 'b'"),
        (lambda: forest(2).total(semirings.expectation({"b": 1})), "unknown symbol 'b'"),
        (lambda: semirings.expectation({"a": 1, "b": [1, 2]}), r"features\['b'\] must have shape"),
        (lambda: forest(2).total("real"), "semiring must be"),
        (lambda: forest(2).score([2, 1, 0]), r"derivation\[1\] must derive \(0, 1\)"),
        (lambda: forest(2).score([2, 0]), r"ends without deriving \(1, 2\)"),
        (lambda: forest(2).score([2, 0, 1, 1]), "complete after 3"),
        (lambda: tp.Hypergraph.from_arrays([0], [1], [0, 0], [], 0, [1.0]), r"symbols\[0\] is 1"),
        (lambda: tp.Hypergraph.from_arrays([0], [0], [0, 2], [1], 0), "tail_offsets must rise"),
        (lambda: tp.Hypergraph.from_arrays([0], [0], [0], [], 0), "must have shapes"),
        (lambda: tp.Hypergraph.from_arrays([0], [0], [0, 1], [-1], 0), r"tails\[0\] is -1"),
        (lambda: tp.Hypergraph.from_arrays([0], [0], [0, 0], [], 3), "unknown root 3"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(tp.InputError, match=message):
        call()

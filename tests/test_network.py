import itertools
import json
import math

import cases
import numpy as np
import pytest
from hypothesis import assume, given
from numpy.testing import assert_allclose

import twopass as tp
from benchmarks.rna_models import base_pairs, design_network


def pair_network():
    net = tp.Network()
    x = net.variables("x", 3, "ACGU")
    net.constrain([x[0], x[2]], lambda a, b: a + b in {"AU", "UA", "CG", "GC"})
    for variable in x:
        net.term("gc", [variable], lambda a: a in "GC")
    return net


def test_n1_free_positions():
    net = tp.Network()
    net.variables("x", 600, "ACGU")
    assert net.distribution().log_partition() == pytest.approx(831.7766166719, abs=1e-9)
    assert net.distribution().count() == 4**600


def bits_with_terms(count, values):
    net = tp.Network()
    for bit in net.variables("b", count, 2):
        net.term("f", [bit], values)
    return net.distribution()


def test_n3_small_large_and_negative_terms():
    assert bits_with_terms(100, [0, 0.009]).best().score == pytest.approx(0.9, abs=1e-12)
    assert bits_with_terms(3, [0, 1e7]).best().score == bits_with_terms(3, [0, 1e7]).log_partition() == 3e7
    assert bits_with_terms(100, [-10, -10]).log_partition() == pytest.approx(100 * (math.log(2) - 10), abs=1e-9)


def test_n10_equal_factors_both_count():
    net = tp.Network()
    scope = [net.variable(name, 2) for name in "AB"]
    for _ in range(2):
        net.factor(scope, [[1, 1], [3, 3]])
    assert_allclose(net.distribution().marginals()["A"], [0.1, 0.9], atol=1e-12)


@given(cases.networks())
def test_feature_moments_match_brute_force(case):
    distribution = case.build(0)
    brute = tp.brute_force(distribution)
    assume(brute.count())
    assignments = [item.value for item in brute.ranked()]
    shares = np.exp([brute.log_prob(assignment) for assignment in assignments])
    values = np.zeros((len(distribution.expected_features()), len(assignments)))
    for (scope, table, feature), (column, assignment) in itertools.product(
        distribution._model.factors, enumerate(assignments)
    ):
        if feature >= 0:
            values[feature, column] += table[tuple(assignment[name] for name in scope)]
    means = values @ shares
    assert_allclose(list(distribution.expected_features().values()), means, rtol=1e-12, atol=1e-9)
    centred, scale = values - means[:, None], abs(values).max(initial=1)
    assert_allclose(distribution.feature_covariance() / scale**2, centred * shares @ centred.T / scale**2, atol=1e-9)


def test_a_huge_constant_costs_no_digits():
    net = tp.Network()
    a, b, c = net.variables("x", 3, 2)
    for scope, table in (([a], [0, 1]), ([b, c], np.full((2, 2), -1e30)), ([c], [-1000, 0])):
        net.factor(scope, table, log=True)
    distribution, shares = net.distribution(), np.array([1, math.e]) / (1 + math.e)
    assert_allclose(distribution.marginals()[a], shares, atol=1e-12)
    assert distribution.entropy() == pytest.approx(math.log(2) - shares @ np.log(shares), abs=1e-9)
    assert distribution.best() == ({"x0": 1, "x1": 0, "x2": 1}, -1e30)


def test_many_unlikely_observations_do_not_underflow():
    net = tp.Network()
    root = net.variable("R", 2)
    net.factor([root], [0.3, 0.7])
    children = net.variables("c", 3000, "ab")
    for index, child in enumerate(children):
        net.factor([root, child], [[1e-3, 1 - 1e-3], [0.5, 0.5]][:: 1 if index < 1500 else -1])
    assert_allclose(net.distribution(evidence=dict.fromkeys(children, "a")).marginals()["R"], [0.3, 0.7], atol=1e-9)
    assert_allclose(net.distribution().marginals()["R"], [0.3, 0.7], atol=1e-9)


@pytest.mark.parametrize(("size", "width", "spread"), [(2, 14, 1), (3, 9, 1), (5, 6, 400), (11, 4, 1)])
def test_large_dense_clusters_match_the_joint_table(size, width, spread):
    random, net = np.random.default_rng(size), tp.Network()
    x, joint = net.variables("x", width + 1, size), np.zeros((size,) * (width + 1))
    for scope in [*itertools.combinations(range(width + 1), 2), tuple(range(width - 1))]:
        table = random.normal(0, spread, (size,) * len(scope))
        net.factor([x[index] for index in scope], table, log=True)
        joint += np.expand_dims(table, [axis for axis in range(width + 1) if axis not in scope])
    distribution, total = net.distribution(), np.logaddexp.reduce(joint.ravel())
    assert distribution.log_partition() == pytest.approx(total, abs=1e-9)
    assert tuple(distribution.best().value.values()) == np.unravel_index(joint.argmax(), joint.shape)
    assert_allclose([item.score for item in distribution.top_k(5)], np.sort(joint.ravel())[:-6:-1], atol=1e-9)
    samples = distribution.sample(4000, seed=0).indices
    for axis, row in enumerate(distribution.marginals().values()):
        assert_allclose(row, np.moveaxis(np.exp(joint - total), axis, 0).reshape(size, -1).sum(axis=1), atol=1e-9)
        assert_allclose(np.bincount(samples[:, axis], minlength=size) / 4000, row, atol=0.04)


def test_zeros_make_a_huge_cluster_small():
    net = tp.Network()
    queens = net.variables("q", 10, 10)
    for (i, a), (j, b) in itertools.combinations(enumerate(queens), 2):
        net.constrain([a, b], lambda x, y, gap=j - i: abs(x - y) not in (0, gap))
    distribution = net.distribution()
    assert distribution.count() == 724
    assert len(distribution.clusters[0]) == 10
    assert distribution._plan.program.offsets[-1] < 10**6
    assert (distribution.score(distribution.sample(100, seed=0)) == 0).all()


def test_rna_designs_match_published_counts_and_totals(data):
    designs = json.loads((data / "rna/design.json").read_text())
    for name, instance in designs["instances"].items():
        for energy, table in (("log_z_pairs", None), ("log_z_stacks", designs["stack_table"])):
            if instance[energy] is not None:
                distribution = design_network(instance["structures"], table).distribution()
                assert distribution.log_partition() == pytest.approx(instance[energy], abs=1e-9), name
                assert distribution.count() == int(instance["count"]), name
                pairs = [pair for structure in instance["structures"] for pair in base_pairs(structure)]
                seen = {design[i] + design[j] for design in distribution.sample(50, seed=0).strings() for i, j in pairs}
                assert seen <= {"AU", "UA", "CG", "GC", "GU", "UG"}


def test_the_order_is_chosen_by_table_size_or_given():
    net = tp.Network()
    ring = [net.variable(name, size) for name, size in zip("abcd", (100, 2, 100, 2), strict=True)]
    for pair in itertools.pairwise([*ring, ring[0]]):
        net.factor(pair, lambda a, b: 1 + (a + b) % 3)
    assert not any({"a", "c"} <= set(cluster) for cluster in net.distribution().clusters)
    given = net.distribution(order=list("bdac"))
    assert given.clusters == [("b", "a", "c"), ("d", "a", "c"), ("a", "c"), ("c",)]
    assert given.log_partition() == pytest.approx(net.distribution().log_partition(), abs=1e-9)


def test_weights_change_only_where_named_and_reuse_the_plan():
    net = pair_network()
    net.term("a", ["x1"], [1, 0, 0, 0])
    net.feature_weights = {"a": math.log(3)}
    flat, tilted = net.distribution({"gc": 0}), net.distribution()
    assert_allclose(flat.marginals()["x1"], np.array([3, 1, 1, 1]) / 6)
    assert net.feature_weights == {"gc": 1, "a": math.log(3)}
    assert flat._plan is tilted._plan


def test_a_distribution_is_a_snapshot():
    net, table = pair_network(), np.ones(4)
    net.factor(["x1"], table)
    table[0] = 0
    before = net.distribution()
    net.constrain(["x1"], lambda a: a == "A")
    assert (before.count(), net.distribution().count()) == (16, 4)


def test_samples():
    net = pair_network()
    net.variable("word", ["one", "three"])
    samples = net.distribution(evidence={net["x0"]: "G"}).sample(20, seed=0)
    rna = samples.strings(["x0", "x1", "x2"])
    assert rna == [sample["x0"] + sample["x1"] + sample["x2"] for sample in samples]
    assert samples.strings() == ["".join(sample.values()) for sample in samples]
    assert [["ACGU".index(base) for base in design] for design in rna] == samples.indices[:, :3].tolist()
    assert samples.features["gc"].tolist() == [design.count("G") + design.count("C") for design in rna]
    assert list(samples[3:5]) == [samples[3], samples[-16]]


def test_infeasible_networks_say_where():
    net = pair_network()
    with pytest.raises(tp.InfeasibleError, match=r"evidence.*\('x0', 'x2'\)"):
        net.distribution(evidence={"x0": "A", "x2": "A"}).marginals()
    triangle = net.variables("t", 3, 2)
    for pair in itertools.combinations(triangle, 2):
        net.constrain(pair, lambda a, b: a != b)
    with pytest.raises(tp.InfeasibleError, match=r"meet at 't\d', 't\d'"):
        net.distribution().sample(1)


@pytest.mark.parametrize("count", [40, 200])
def test_too_large_is_refused_before_allocating(count):
    net = tp.Network()
    for pair in itertools.combinations(net.variables("x", count, 2), 2):
        net.factor(pair, [[1, 2], [2, 1]])
    with pytest.raises(tp.TooLargeError, match=r"\d+ variables.*observe some"):
        net.distribution().log_partition()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: net.variable("x0", 2), "'x0' cannot name a new variable"),
        (lambda net: net.variable("y", "AA"), "distinct"),
        (lambda net: net.variable("y", []), "one or more"),
        (lambda net: net.variable("y", {"a", "b"}), "needs an order"),
        (lambda net: net.factor(["y"], [1]), "unknown variable 'y'"),
        (lambda net: net.factor("x0", [1] * 4), "must be a list of variables"),
        (lambda net: net.factor(["x0"], [1, 1]), r"factor on \['x0'\]: table must have shape \(4,\)"),
        (lambda net: net.factor(["x0"], [1, -1, 1, 1]), r"table\[1\] is -1"),
        (lambda net: net.factor(["x0"], [0, 0, np.inf, 0], log=True), r"table\[2\] is \+inf"),
        (lambda net: net.term("f", ["x0"], lambda a: math.nan), r"term on \['x0'\]: table\[0\] is NaN"),
        (lambda net: net.term("f", ["x0"], lambda a: a), "real numbers"),
        (lambda net: net.constrain(["x0"], [0.5] * 4), "true or false"),
        (lambda net: net.distribution({"at": 1}), "unknown feature 'at'"),
        (lambda net: net.distribution({"gc": math.inf}), r"feature_weights\['gc'\] is \+inf"),
        (lambda net: net.distribution({"gc": 1e300}).best(), "give scores above"),
        (lambda net: net.distribution(evidence={"y": "A"}), "unknown variable 'y'"),
        (lambda net: net.distribution(evidence={"x0": "T"}), "variable 'x0': unknown value 'T'"),
        (lambda net: net.distribution(order=["x0", "x1"]), "leaves out variable 'x2'"),
        (lambda net: net.distribution(order=["x0", "x0"]), "'x0' twice"),
        (lambda net: net.distribution().score({"x0": "A"}), "no value for variable 'x1'"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, message):
    net = pair_network()
    with pytest.raises(tp.InputError, match=message):
        call(net)
    assert repr(net) == repr(pair_network())

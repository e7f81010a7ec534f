"""Every engine answers the shared queries as brute force does."""

import collections
import math

import cases
import numpy as np
import pytest
from cases import flat, key
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import twopass as tp

# Lowered thresholds send inputs that brute force can list down the paths meant for large ones.
CUT_EVERYWHERE = {
    "chain.schedule._PIECE_COST": 8.0,
    "chain.schedule._THREAD_WORTH": 8.0,
    "chain.schedule._BLOCK_COST": 16.0,
}
GROUPED = {
    "network.plan._LARGE_CLUSTER": 2,
    "network.plan._GROUP_SHRINK": 2,
    "network.tiles._TILE_ROWS": 2,
    "network.tiles._LEAST_ROWS": 2,
    "network.program._ENTRIES_PER_CALL": 8,
}
LISTED = {**GROUPED, "network.plan._QUICK_TOTAL": 0, "network.plan._LISTING_COST": 1}
SINGLE = {
    "hypergraph": (cases.hypergraphs(), {}),
    "hypergraph in parts": (
        cases.hypergraphs(),
        {"hypergraph.topology._EDGES_PER_CALL": 2, "hypergraph.passes._EDGES_PER_TRACEBACK": 900},
    ),
    "chain": (cases.chains(), {}),
    "chain cut": (cases.chains(), CUT_EVERYWHERE),
    "chain source": (cases.chains("source"), {**CUT_EVERYWHERE, "chain.viterbi._ABREAST_PIECES": 1}),
    "network": (cases.networks(), {}),
    "network grouped": (cases.networks(), GROUPED),
    "network listed": (cases.networks(), LISTED),
}
BATCHED = {
    "padded": (cases.chains("padded"), {"chain.viterbi._ABREAST_PIECES": 1}),
    "packed cut": (cases.chains("packed"), CUT_EVERYWHERE),
}


def engine_fixture(engines):
    @pytest.fixture(params=engines)
    def strategy(request, monkeypatch):
        strategy, thresholds = engines[request.param]
        for name, value in thresholds.items():
            monkeypatch.setattr(f"twopass.{name}", value)
        return strategy

    return strategy


every, single = engine_fixture(SINGLE | BATCHED), engine_fixture(SINGLE)


def close(ours, theirs):
    assert np.shape(ours) == np.shape(theirs)
    assert_allclose(flat(ours), flat(theirs), rtol=0, atol=1e-9, equal_nan=False)


def feasible(draw, strategy):
    case = draw(strategy)
    distribution = case.build(0)
    brute = tp.brute_force(distribution)
    assume(np.all(brute.log_partition() > -math.inf))
    return case, distribution, brute


@given(st.data())
def test_log_partition_and_count(every, drawn):
    distribution = drawn.draw(every).build(0)
    brute = tp.brute_force(distribution)
    close(distribution.log_partition(), brute.log_partition())
    assert distribution.count() == brute.count()
    assert type(distribution.count()) is type(brute.count())


@given(st.data())
def test_marginals_entropy_and_hessian(every, drawn):
    case, distribution, brute = feasible(drawn.draw, every)
    close(distribution.marginals(), brute.marginals())
    close(distribution.entropy(), brute.entropy())
    close(distribution.hessian_product(case.direction), brute.hessian_product(case.direction))


@given(st.data())
def test_marginals_are_finite_differences_of_log_partition(every, drawn):
    case, distribution, _ = feasible(drawn.draw, every)
    step = 1e-3

    def difference(size):
        return np.sum(case.build(size).log_partition() - case.build(-size).log_partition()) / (2 * size)

    slope = (4 * difference(step) - difference(2 * step)) / 3
    assert flat(distribution.marginals()) @ flat(case.direction) == pytest.approx(slope, abs=1e-7)


@given(st.data())
def test_best_score_and_log_prob(every, drawn):
    case, distribution, brute = feasible(drawn.draw, every)
    value, score = distribution.best()
    close(score, brute.best().score)
    close(score, brute.score(value))
    assert key(value) == key(case.build(0).best().value)
    for structure in (value, *brute.sample(3, seed=0)):
        close(distribution.score(structure), brute.score(structure))
        close(distribution.log_prob(structure), brute.log_prob(structure))


@given(st.data(), st.sampled_from([0, 1, 3, 10, 10_000]))
def test_top_k(single, drawn, k):
    distribution = drawn.draw(single).build(0)
    brute, found = tp.brute_force(distribution), distribution.top_k(k)
    scores = [item.score for item in found]
    close(scores, [item.score for item in brute.top_k(k)])
    close(scores, [brute.score(item.value) for item in found])
    assert scores == sorted(scores, reverse=True)
    assert len({key(item.value) for item in found}) == len(found)
    assert [key(item.value) for item in found] == [
        key(item.value) for item, _ in zip(distribution.ranked(), found, strict=False)
    ]
    if found:
        assert key(found[0].value) == key(distribution.best().value)


@settings(max_examples=30)
@given(st.data())
def test_samples_pass_a_chi_square_test(single, drawn):
    _, distribution, brute = feasible(drawn.draw, single)
    count = 4000
    seen = collections.Counter(map(key, distribution.sample(count, seed=1)))
    expected = {key(value): count * math.exp(score - brute.log_partition()) for value, score in brute.ranked()}
    assert seen.keys() <= {structure for structure, mean in expected.items() if mean > 1e-6}
    # Rare structures share one bin, which the commonest joins so that it is never small.
    _, *bins = [structure for structure, mean in expected.items() if mean >= 10] or [None]
    observed, means = [seen[structure] for structure in bins], [expected[structure] for structure in bins]
    if bins:
        assert stats.chisquare([*observed, count - sum(observed)], [*means, count - sum(means)]).pvalue > 1e-5


@settings(max_examples=15)
@given(st.data())
def test_one_seed_gives_one_result_at_any_thread_count(every, threads, drawn):
    case, _, brute = feasible(drawn.draw, every)
    results = []
    for count in (1, 3):
        threads(count)
        distribution = case.build(0)
        samples = distribution.sample(300, seed=7)
        results.append(
            (list(map(key, samples)), flat(distribution.marginals()).tolist(), key(distribution.best().value))
        )
    assert results[0] == results[1]
    assert np.all(brute.score(samples[-1]) > -math.inf)
    assert len(distribution.sample(0)) == 0


@given(st.data())
def test_infeasible_queries_raise(every, drawn):
    case = drawn.draw(every)
    distribution = case.build(0)
    brute = tp.brute_force(distribution)
    assume(np.any(brute.log_partition() == -math.inf))
    for solver in (distribution, brute):
        for query, *arguments in (
            ["marginals"],
            ["best"],
            ["entropy"],
            ["sample", 1],
            ["hessian_product", case.direction],
        ):
            with pytest.raises(tp.InfeasibleError):
                getattr(solver, query)(*arguments)


@settings(max_examples=3)
@given(st.data())
def test_bad_arguments_are_named(single, drawn):
    _, distribution, _ = feasible(drawn.draw, single)
    for call, name in [
        (lambda: distribution.top_k(-1), "k must"),
        (lambda: distribution.sample(1.5), "n must"),
        (lambda: distribution.sample(1, seed="x"), "seed must"),
        (lambda: distribution.hessian_product("x"), "direction"),
        (lambda: distribution.score("x"), "path|derivation|assignment"),
    ]:
        with pytest.raises(tp.InputError, match=name):
            call()


def test_brute_force_refuses_what_it_cannot_list():
    net = tp.Network()
    net.variables("x", 600, "ACGU")
    doubling = tp.Hypergraph([(0, "a", ()), *((n + 1, "a", (n, n)) for n in range(2000))], root=2000)
    for distribution in (net.distribution(), tp.Chain(np.zeros((5000, 2)), np.zeros((2, 2))), doubling):
        with pytest.raises(tp.TooLargeError, match="limit"):
            tp.brute_force(distribution)
    with pytest.raises(tp.InputError, match="distribution"):
        tp.brute_force(net)

import itertools
import math
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import twopass as tp
from twopass.chain import viterbi
from twopass.chain.layout import diagonal_pattern

E = np.array([[0.9, 0.1], [0.1, 0.9]])


def log_sum(values, axis):
    return np.logaddexp.reduce(values, axis=axis)


def naive(emissions, transitions, start, end):
    """Log space, renormalised at each step so that long chains keep their digits."""
    steps = len(emissions)
    # The longest chains have few states, and there a float64 reference drifts more than the kernels do.
    emissions = emissions.astype(np.longdouble if len(start) < 8 else float)
    transitions = np.broadcast_to(transitions, (steps - 1, *transitions.shape[-2:]))
    forward, backward, best = np.empty_like(emissions), np.empty_like(emissions), start + emissions[0]
    forward[0], backward[-1], (ahead, behind) = best, end, np.zeros((2, steps), emissions.dtype)
    for t in range(1, steps):
        forward[t] = log_sum(forward[t - 1][:, None] + transitions[t - 1], 0) + emissions[t]
        backward[-1 - t] = log_sum(transitions[-t] + emissions[-t] + backward[-t], 1)
        ahead[t], behind[-1 - t] = forward[t].max(), backward[-1 - t].max()
        forward[t] -= ahead[t]
        backward[-1 - t] -= behind[-1 - t]
        best = (best[:, None] + transitions[t - 1]).max(axis=0) + emissions[t]
    nodes, pairs = forward + backward, forward[:-1, :, None] + transitions + (emissions + backward)[1:, None]
    return {
        "log_partition": math.fsum(ahead) + log_sum(forward[-1] + end, 0),
        "marginals": np.exp(nodes - log_sum(nodes, 1)[:, None]),
        "pair_marginals": np.exp(pairs - log_sum(log_sum(pairs, 2), 1)[:, None, None]),
        "forward": forward + ahead.cumsum()[:, None],
        "backward": backward + behind[::-1].cumsum()[::-1, None],
        "best": (best + end).max(),
    }


def random_scores(kind, states, lengths, random):
    steps = sum(lengths) - len(lengths)
    emissions = random.normal(size=(sum(lengths), states))
    transitions = random.normal(size=(steps, states, states) if "per step" in kind else (states, states))
    offset = np.arange(states) - np.arange(states)[:, None]
    if "outliers" in kind:
        emissions -= 3000 * (random.random(emissions.shape) < 0.2)
    if "left to right" in kind:
        emissions *= 8
        transitions[..., (offset < 0) | (offset > 2)] = -np.inf
    if "scattered" in kind:
        transitions[..., (random.random(offset.shape) > 1.5 / states) & (offset != 0)] = -np.inf
    if "sticky" in kind:
        emissions *= 0.2
        transitions += 12 * (offset == 0)
    if "masks" in kind:
        transitions[..., (random.random(offset.shape) < 0.3) & (offset != 0)] = -1e30
        emissions[:, 1:][random.random(emissions[:, 1:].shape) < 0.3] = -np.inf
    return emissions, transitions, random.normal(size=states), random.normal(size=states)


KINDS = ["dense", "sticky", "outliers", "masks", "left to right", "scattered, outliers"]
SHAPES = [(states, kind) for states in (2, 3, 7, 13, 24, 41, 70) for kind in KINDS]
SHAPES += [
    (3, "per step, outliers"),
    (24, "per step"),
    (70, "per step, left to right"),
    (260, "dense"),
    (260, "scattered"),
]


@pytest.mark.parametrize("batch", ["one long", "ragged"])
@pytest.mark.parametrize(("states", "kind"), SHAPES)
def test_matches_log_space(states, kind, batch, monkeypatch):
    monkeypatch.setattr("twopass.chain.schedule._WHOLE_ENTRIES", 2**12)
    random = np.random.default_rng(states)
    size = min(24_000 // states, 10**7 // states**2)
    lengths = [size] if batch == "one long" else [*random.integers(1, size // 20 + 2, 21), 1, size // 2]
    emissions, transitions, start, end = random_scores(kind, states, lengths, random)
    per_step = transitions.ndim == 3
    chain = tp.Chain(
        emissions,
        None if per_step else transitions,
        start,
        end,
        lengths,
        log_step_transitions=transitions if per_step else None,
    )
    matrices = (
        np.split(transitions, np.cumsum(np.subtract(lengths, 1))[:-1]) if per_step else [transitions] * len(lengths)
    )
    parts = [
        naive(*pair, start, end) for pair in zip(np.split(emissions, np.cumsum(lengths)[:-1]), matrices, strict=True)
    ]
    expected = {name: np.concatenate([np.atleast_1d(part[name]) for part in parts]) for name in parts[0]}

    for name in ("log_partition", "marginals", "pair_marginals", "forward", "backward"):
        assert_allclose(getattr(chain, name)(), expected[name], rtol=1e-12, atol=1e-9, err_msg=name)
    together = chain.forward_backward()
    assert_allclose(together.log_partition, expected["log_partition"], rtol=1e-12, atol=1e-9)
    assert_allclose(together.marginals, expected["marginals"], atol=1e-9)
    for summed in (together.expected_transitions, chain.expected_transitions()):
        assert_allclose(summed, expected["pair_marginals"].sum(axis=0), rtol=1e-9, atol=1e-9)
    paths, scores = chain.best()
    assert_allclose([scores, chain.score(paths)], [expected["best"]] * 2, rtol=1e-12, atol=1e-9)


@pytest.mark.parametrize(("states", "kind"), [(5, "sticky"), (20, "dense"), (40, "left to right")])
def test_derived_queries_beyond_brute_force(states, kind):
    random = np.random.default_rng(0)
    emissions, transitions, start, end = scores = random_scores(kind, states, [1500], random)
    chain, expected, direction = tp.Chain(*scores), naive(*scores), random.normal(size=emissions.shape)
    nodes, pairs = expected["marginals"], expected["pair_marginals"].sum(axis=0)
    mean = (nodes * emissions).sum() + pairs[pairs > 0] @ transitions[pairs > 0] + nodes[0] @ start + nodes[-1] @ end
    assert chain.entropy() == pytest.approx(expected["log_partition"] - mean, abs=1e-7)
    moved = [naive(emissions + step * direction, transitions, start, end)["marginals"] for step in (1e-5, -1e-5)]
    assert_allclose(chain.hessian_product(direction), (moved[0] - moved[1]) / 2e-5, atol=1e-6)

    samples = chain.sample(2000, seed=0)
    assert_allclose((samples[:, :, None] == np.arange(states)).mean(axis=0), nodes, atol=0.06)
    found = chain.top_k(20)
    assert_allclose([item.score for item in found], [chain.score(item.value) for item in found], rtol=1e-12)
    ways, allowed = np.ones(states, object), (transitions > -np.inf).astype(int).astype(object)
    for _ in range(199):
        ways = ways @ allowed
    assert tp.Chain(emissions[:200], transitions).count() == ways.sum()


@pytest.mark.parametrize("states", [2, 20])
@pytest.mark.parametrize("trouble", ["none", "long gaps", "no warm-up", "dead end"])
def test_guessed_checkpoints_are_exact_even_where_the_guess_fails(states, trouble, monkeypatch):
    monkeypatch.setattr("twopass.chain.forgetting._WORTH_A_TRIAL", 0)
    monkeypatch.setattr("twopass.chain.schedule._WHOLE_ENTRIES", 400 * states)
    random, lengths = np.random.default_rng(0), [9000, 30, 2500]
    emissions, transitions = random.normal(0, 4, (sum(lengths), states)), 7 * np.eye(states)
    if trouble == "long gaps":
        # With nothing observed, a sticky chain remembers for thousands of steps.
        emissions[300:1500] = emissions[4000:4500] = emissions[7500:11_000] = 0
    elif trouble == "no warm-up":
        monkeypatch.setattr("twopass.chain.forgetting._CHEAP_WARM_UP", 0)
        monkeypatch.setattr("twopass.chain.forgetting._memory", lambda *_: 1)
    elif trouble == "dead end":
        emissions[1000] = -np.inf
    chain = tp.Chain(emissions, transitions, lengths=lengths)
    assert chain._guessing_schedule.warm_up
    if trouble == "dead end":
        with pytest.raises(tp.InfeasibleError, match="position 1000"):
            chain.marginals()
        return
    parts = [naive(part, transitions, *np.zeros((2, states))) for part in np.split(emissions, np.cumsum(lengths)[:-1])]
    pairs, together = np.concatenate([part["pair_marginals"] for part in parts]), chain.forward_backward()
    assert_allclose(together.log_partition, [part["log_partition"] for part in parts], rtol=1e-13)
    for marginals in (together.marginals, chain.marginals()):
        assert_allclose(marginals, np.concatenate([part["marginals"] for part in parts]), rtol=0, atol=1e-10)
    assert_allclose(chain.pair_marginals(), pairs, rtol=0, atol=1e-10)
    assert_allclose(together.expected_transitions, pairs.sum(axis=0), rtol=1e-10)


@pytest.mark.parametrize("states", [1, 2, 3, 6, 11])
@pytest.mark.parametrize("kind", ["dense", "ties", "masks", "gaps", "sticky", "left to right", "dead end"])
@pytest.mark.parametrize("cut", [True, False])
def test_best_paths_abreast_match_one_at_a_time(states, kind, cut, monkeypatch):
    random = np.random.default_rng(states)
    lengths = [*random.integers(40, size=30), *([100_000, 70_001] if cut else [])]
    emissions, transitions, start, end = random_scores(kind, states, lengths, random)
    if kind == "ties":
        emissions, transitions = emissions.round(), transitions.round()
    elif kind == "gaps":
        transitions += 3 * np.eye(states)
        emissions[np.arange(len(emissions)) % 5000 < 150] = 0
    elif kind == "dead end":
        emissions[-100] = -np.inf
    pin_cuts, pinned = viterbi.pin_by_merging, []
    monkeypatch.setattr(viterbi, "pin_by_merging", lambda sweeper: pinned.append(pin_cuts(sweeper)) or pinned[-1])
    chain = tp.Chain(emissions, transitions, start, end, lengths)
    if kind == "dead end":
        with pytest.raises(tp.InfeasibleError):
            chain.best()
        return
    paths, scores = chain.best()
    if cut and states < 7 and kind in ("dense", "gaps"):
        assert pinned == [True]
    monkeypatch.setattr(viterbi, "_ABREAST_PIECES", math.inf)
    assert_allclose([scores, chain.score(paths)], [chain.best().score] * 2, rtol=1e-13, atol=1e-9)


def test_h1_start_and_end_weights():
    transitions = [[1 / 6, 2 / 6, 2 / 6], [3 / 8, 0, 2 / 8], [1 / 4, 3 / 4, 0]]
    chain = tp.Chain.from_probs(np.full((3, 3), 1 / 3), transitions, [1 / 4, 3 / 4, 0], [1 / 6, 3 / 8, 0])
    assert chain.log_partition() == pytest.approx(math.log(Fraction(1963, 373248)), abs=1e-12)
    assert chain.count() == len(chain.top_k(100)) == 9
    assert chain.best().value.tolist() == [1, 2, 1]
    assert chain.best().score == pytest.approx(math.log(1 / 512), abs=1e-12)
    assert_allclose(chain.marginals()[1], np.array([682, 72, 1209]) / 1963, atol=1e-12)


def test_h2_a_state_that_underflows_is_the_only_survivor():
    chain = tp.Chain.from_probs(E.T[[1] * 400 + [0] * 2000], [[0.99, 0.01], [0, 1]], [1, 0])
    assert chain.log_partition() == pytest.approx(-1155.8645608018, abs=1e-9)
    assert not chain.best().value.any()
    assert not chain.marginals().argmax(axis=1).any()


def test_h3_identity_transitions():
    chain = tp.Chain.from_probs(E.T[[0] * 400 + [1] * 800], np.eye(2), [0.5, 0.5])
    assert chain.log_partition() == pytest.approx(-1006.0155969044, abs=1e-9)
    assert_allclose(chain.marginals(), [[0, 1]] * 1200, atol=1e-12)


def test_small_marginals_keep_their_digits():
    chain = tp.Chain([[0.0, -300.0], [0.0, 0.0]], np.zeros((2, 2)))
    assert chain.marginals()[0, 1] == pytest.approx(math.exp(-300), rel=1e-12, abs=0)


def test_the_lowest_float_works_as_a_mask():
    low = np.finfo(float).min
    masked, forbidden = (tp.Chain([[0, x], [1, 2], [x, 0]], [[0, x], [0, 0]][::-1], [0, x]) for x in (low, -np.inf))
    for query in ("log_partition", "marginals", "entropy", "pair_marginals"):
        assert_allclose(getattr(masked, query)(), getattr(forbidden, query)(), atol=1e-12)


@pytest.mark.parametrize("offset", [-5e18, -1e30, 1e17, np.finfo(float).min])
@pytest.mark.parametrize("kind", ["dense", "left to right"])
def test_an_outlier_does_not_blur_the_other_steps(kind, offset):
    emissions, *rest = random_scores(kind, 3, [900], np.random.default_rng(0))
    emissions[400] = 0
    plain, shifted = tp.Chain(emissions, *rest), tp.Chain(emissions + offset * (np.arange(900) == 400)[:, None], *rest)
    assert shifted.log_partition() == pytest.approx(offset)
    for query in ("marginals", "pair_marginals", "expected_transitions", "entropy"):
        assert_allclose(getattr(shifted, query)(), getattr(plain, query)(), atol=1e-9)
    assert_array_equal(shifted.sample(5, seed=0), plain.sample(5, seed=0))
    assert_array_equal(*([item.value for item in chain.top_k(3)] for chain in (shifted, plain)))


def test_scores_without_digits_left_are_refused():
    chain = tp.Chain([[0, 0, 0], [0, -1e30, -1e30]], np.log([[1e-9, 1, 1]] * 3) - [np.inf, 0, 0])
    assert chain.log_partition() == pytest.approx(-1e30)
    for query in (chain.marginals, chain.best, chain.entropy, lambda: chain.sample(1), lambda: chain.log_prob([0, 1])):
        with pytest.raises(tp.InputError, match="cannot tell them apart"):
            query()


def test_padded_batches_have_the_documented_shapes():
    emissions = np.random.default_rng(0).normal(size=(3, 4, 2))
    chain = tp.Chain(emissions, np.log(E), lengths=[4, 2, 0])
    assert chain.log_partition()[2] == 0
    assert_array_equal(chain.best().value[1:, 2:], -1)
    assert chain.sample(5).shape == (5, 3, 4)
    assert_array_equal(chain.sample(5)[:, 1, 2:], -1)
    assert_array_equal(chain.forward()[1, 2:], -np.inf)
    assert_allclose(chain.pair_marginals().sum(axis=(2, 3)), [[1, 1, 1], [1, 0, 0], [0, 0, 0]])
    assert [len(found) for found in chain.top_k(5)] == [5, 4, 1]
    assert_allclose(chain[-2].marginals(), tp.Chain(emissions[1, :2], np.log(E)).marginals())
    assert tp.Chain(np.zeros((0, 4, 2)), E).marginals().shape == (0, 4, 2)
    assert tp.Chain(np.zeros((0, 4, 2)), E).best().value.shape == (0, 4)


def test_the_sequences_of_a_batch_are_sampled_independently():
    samples = tp.Chain(np.zeros((2, 2, 2)), np.zeros((2, 2))).sample(16_000, seed=0)
    assert_allclose(np.bincount(samples.reshape(-1, 4) @ [1, 2, 4, 8]), 1000, atol=150)


def test_a_source_is_never_held_whole():
    steps, states = 400_000, 32
    table, symbols = np.random.default_rng(0).normal(size=(states, 4)), np.arange(steps, dtype=np.int32) % 4
    chain = tp.Chain(tp.EmissionSource.lookup(table, symbols), np.zeros((states, states)))
    chain.log_partition()
    tracemalloc.start()
    total = tp.Chain(tp.EmissionSource.lookup(table, symbols), np.zeros((states, states))).log_partition()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == pytest.approx(log_sum(table, 0).sum() * steps / 4, rel=1e-12)
    assert peak < steps * states * 8 / 5


def test_sparse_transitions_are_stored_by_their_non_zeros():
    random = np.random.default_rng(0)
    band, scattered = (np.eye(1000, dtype=bool) | np.eye(1000, k=1, dtype=bool), random.random((1000, 1000)) < 0.003)
    assert len(diagonal_pattern(band, 8, False).slots) <= 1.1 * band.sum()
    assert len(diagonal_pattern(scattered, 8, True).sources) <= scattered.sum()
    for allowed in (band, scattered):
        assert (
            tp.Chain.from_probs(np.ones((2, 1000)), allowed)._transitions.nanoseconds_per_row
            < 0.1 * tp.Chain.from_probs(np.ones((2, 1000)), allowed + 1.0)._transitions.nanoseconds_per_row
        )


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda a: a.astype(np.float32),
        lambda a: np.repeat(a, 2, 0)[::2],
        np.ndarray.tolist,
        lambda a: a.astype(">f8"),
    ],
)
def test_any_array_layout_gives_the_same_answer(arrange):
    emissions = np.arange(12.0).reshape(6, 2) % 5
    assert_array_equal(
        tp.Chain(arrange(emissions), arrange(emissions[:2])).marginals(), tp.Chain(emissions, emissions[:2]).marginals()
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"emissions": [[1, 1], [0, 0], [1, 1]], "transitions": E}, "no state can emit position 1"),
        ({"emissions": [[1, 0], [1, 0], [0, 1]], "transitions": np.eye(2)}, "reached can emit position 2"),
        ({"emissions": [[1, 0]], "transitions": E, "end": [0, 1]}, "last position, 0, may end"),
        ({"emissions": [[1, 1], [1, 1], [0, 0]], "transitions": E, "lengths": [1, 2]}, "batch item 1 .* position 1"),
    ],
)
def test_infeasible_chains_say_where_they_die(arguments, message):
    chain = tp.Chain.from_probs(**arguments)
    assert np.min(chain.log_partition()) == -np.inf
    for query in (
        chain.best,
        chain.marginals,
        chain.pair_marginals,
        chain.expected_transitions,
        chain.forward_backward,
    ):
        with pytest.raises(tp.InfeasibleError, match=message):
            query()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tp.Chain([[0, np.nan]], E), r"log_emissions\[0, 1\] is NaN"),
        (lambda: tp.Chain([[[0, 0], [np.inf, 0]]], E, lengths=[2]), r"log_emissions\[0, 1, 0\] is \+inf"),
        (lambda: tp.Chain(E, [[0, 0], [np.nan, 0]]), r"log_transitions\[1, 0\] is NaN"),
        (lambda: tp.Chain(E, E, [np.inf, 0]), r"log_start\[0\] is \+inf"),
        (lambda: tp.Chain(E, E, None, [0]), r"log_end must have shape \(2,\)"),
        (lambda: tp.Chain(E, np.zeros((3, 3))), r"log_transitions must have shape \(2, 2\)"),
        (lambda: tp.Chain(E, E[None]), "goes in log_step_transitions"),
        (lambda: tp.Chain(E, log_step_transitions=[E, E]), r"log_step_transitions must have shape \(1, 2, 2\)"),
        (lambda: tp.Chain(E), "either log_transitions or"),
        (lambda: tp.Chain([0, 0], E), "log_emissions must be"),
        (lambda: tp.Chain([[0, 0], [0]], E), "log_emissions must be a rectangular"),
        (lambda: tp.Chain(E + 0j, E), "real numbers"),
        (lambda: tp.Chain(E, E, lengths=[1, 2]), "lengths add up to 3"),
        (lambda: tp.Chain([E], E, lengths=[3]), r"lengths\[0\] is 3"),
        (lambda: tp.Chain([E], E, lengths=[1, 1]), "one entry for each sequence"),
        (lambda: tp.Chain([E], E, lengths=[1.5]), "lengths must hold integers"),
        (lambda: tp.Chain.from_probs(-E, E), r"emissions\[0, 0\] is -0.9"),
        (lambda: tp.Chain(E, E).score([0, 2]), r"path\[1\] is 2"),
        (lambda: tp.Chain(E, E).score([0]), "path must have shape"),
        (lambda: tp.Chain([E], E).ranked(), "one sequence"),
        (lambda: tp.EmissionSource.lookup(E, [0, -1]), r"symbols\[1\] is -1"),
        (lambda: tp.EmissionSource.lookup(E, [7]), r"symbols\[0\] is 7"),
        (lambda: tp.Chain(tp.EmissionSource(lambda *_: None, 3, 2), E).best(), "NaN, or nothing, for step 0"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(tp.InputError, match=message):
        call()


def test_too_large_is_refused_before_allocating():
    chain = tp.Chain(tp.EmissionSource(lambda *_: None, 10**13, 2), E)
    small = tp.Chain(np.zeros((1000, 2)), E)
    for query in (
        chain.log_partition,
        chain.marginals,
        chain.best,
        chain.forward,
        chain.pair_marginals,
        lambda: small.sample(10**12),
        lambda: tp.Chain(np.broadcast_to(0.0, (10**13, 2)), E),
    ):
        with pytest.raises(tp.TooLargeError, match="GB"):
            query()


def test_ties_prefer_the_lowest_state():
    for steps, states in itertools.product((5, 100_000), (2, 5, 20)):
        assert not tp.Chain(np.zeros((steps, states)), np.zeros((states, states))).best().value.any()

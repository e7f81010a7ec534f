"""Chain posteriors and Viterbi, against hmmlearn and dynamax.

Each contender starts from a table of emissions in the form that it prefers, so none computes emissions.
"""

import jax
import numpy as np
from dynamax.hidden_markov_model import hmm_posterior_mode, hmm_smoother
from hmmlearn.base import BaseHMM

import twopass as tp
from benchmarks.harness import Row

jax.config.update("jax_enable_x64", True)

SHORT = 50
GC_CONTENT = np.array([[0.3, 0.2, 0.2, 0.3], [0.2, 0.3, 0.3, 0.2]])


class GivenEmissions(BaseHMM):
    """Takes likelihoods where it scales, and otherwise their logs."""

    def _compute_likelihood(self, X):
        return X

    def _compute_log_likelihood(self, X):
        return X


def sticky_transitions(states, random):
    return 0.9 * np.eye(states) + 0.1 * random.dirichlet(np.ones(states), states)


def left_to_right_transitions(states):
    return 0.99 * np.eye(states) + 0.01 * np.eye(states)[np.minimum(np.arange(states) + 1, states - 1)]


def compiled(function, batch):
    """One sequence is not mapped over, since that would slow it down."""
    return jax.jit(jax.vmap(function) if batch > 1 else lambda logs: function(logs[0]))


def both_rows(transitions, start, batch, steps, floor, random, kind=""):
    states, lengths, left_to_right = len(start), [steps] * batch, kind == "left to right"
    table = GC_CONTENT if kind == "weak signal" else random.dirichlet(np.ones(20), states)
    emissions = table.T[random.integers(table.shape[1], size=(batch, steps))]
    with np.errstate(divide="ignore"):
        logs, log_transitions, log_start = map(np.log, (emissions, transitions, start))
    model = GivenEmissions(states, implementation="log" if left_to_right else "scaling")
    model.startprob_, model.transmat_ = start, transitions
    smooth = compiled(lambda logs: hmm_smoother(start, transitions, logs).smoothed_probs, batch)
    decode = compiled(lambda logs: hmm_posterior_mode(start, transitions, logs), batch)
    on_device = jax.numpy.asarray(logs)

    def chain():
        return tp.Chain(logs if batch > 1 else logs[0], log_transitions, log_start)

    def same_posteriors(ours, theirs):
        # Log space drifts on a long chain: its values pass 1e5, where a float has ten decimals.
        np.testing.assert_allclose(ours, np.reshape(theirs, ours.shape), atol=1e-6 if left_to_right else 1e-9)

    def same_score(ours, theirs):
        np.testing.assert_allclose(ours.score, chain().score(np.reshape(theirs, ours.value.shape)), rtol=1e-12)

    posterior_peers = {
        "hmmlearn": lambda: model.predict_proba(emissions.reshape(-1, states), lengths),
        "dynamax": lambda: smooth(on_device).block_until_ready(),
    }
    if left_to_right:
        # Both scaled peers give wrong posteriors here.
        posterior_peers = {"hmmlearn (log)": lambda: model.predict_proba(logs.reshape(-1, states), lengths)}
    viterbi_peers = {
        "hmmlearn": lambda: model.decode(logs.reshape(-1, states), lengths)[1],
        "dynamax": lambda: decode(on_device).block_until_ready(),
    }
    name = f"K = {states}, {batch:,} x {steps:,}{kind and ', '}{kind}"
    yield Row(f"posteriors, {name}", lambda: chain().marginals(), posterior_peers, same_posteriors, floor)
    yield Row(f"Viterbi, {name}", lambda: chain().best(), viterbi_peers, same_score, floor)


def rows():
    random = np.random.default_rng(0)
    for states in (2, 3, 4, 8, 12, 16, 32, 50, 64, 128, 256):
        transitions, start = sticky_transitions(states, random), np.full(states, 1 / states)
        steps = min(10**6, round(4 * 10**8 // states**2, -3))
        yield from both_rows(transitions, start, 1, steps, 2 if states >= 128 else 3, random)
        yield from both_rows(transitions, start, max(2000, steps // SHORT), SHORT if states < 128 else 20, 3, random)
    for states, steps in ((4, 10**6), (32, 100_000), (256, 6000)):
        transitions, start = left_to_right_transitions(states), np.eye(states)[0]
        yield from both_rows(transitions, start, 1, steps, 3, random, "left to right")
    yield from both_rows(
        np.array([[0.999, 0.001], [0.001, 0.999]]), np.full(2, 0.5), 1, 10**6, 3, random, "weak signal"
    )

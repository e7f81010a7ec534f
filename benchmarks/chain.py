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


class GivenEmissions(BaseHMM):
    """Takes likelihoods for `predict_proba`, and their logs for `decode`."""

    def _compute_likelihood(self, X):
        return X

    def _compute_log_likelihood(self, X):
        return X


def sticky_transitions(states, random):
    return 0.9 * np.eye(states) + 0.1 * random.dirichlet(np.ones(states), states)


def left_to_right_transitions(states, random):
    return 0.99 * np.eye(states) + 0.01 * np.eye(states)[np.minimum(np.arange(states) + 1, states - 1)]


def both_rows(name, transitions, start, batch, steps, floor, random):
    states = len(start)
    emissions = random.dirichlet(np.ones(20), states).T[random.integers(20, size=(batch, steps))]
    logs = np.log(emissions)
    with np.errstate(divide="ignore"):
        log_transitions, log_start = np.log(transitions), np.log(start)
    model = GivenEmissions(states, implementation="scaling")
    model.startprob_, model.transmat_, lengths = start, transitions, [steps] * batch
    smooth = jax.jit(
        jax.vmap(lambda one: hmm_smoother(start, transitions, one).smoothed_probs)
        if batch > 1
        else lambda all_: hmm_smoother(start, transitions, all_[0]).smoothed_probs
    )
    decode = jax.jit(
        jax.vmap(lambda one: hmm_posterior_mode(start, transitions, one))
        if batch > 1
        else lambda all_: hmm_posterior_mode(start, transitions, all_[0])
    )
    on_device = jax.numpy.asarray(logs)

    def chain():
        return tp.Chain(logs if batch > 1 else logs[0], log_transitions, log_start)

    def same_posteriors(ours, theirs):
        np.testing.assert_allclose(ours, np.reshape(theirs, ours.shape), atol=1e-9)

    def same_score(ours, theirs):
        np.testing.assert_allclose(
            ours.score, chain().score(np.reshape(theirs, ours.value.shape)), rtol=1e-12
        )

    name = f"{name}K = {states}, {batch:,} x {steps:,}"
    posterior_peers = {
        "hmmlearn": lambda: model.predict_proba(emissions.reshape(-1, states), lengths),
        "dynamax": lambda: smooth(on_device).block_until_ready(),
    }
    viterbi_peers = {
        "hmmlearn": lambda: model.decode(logs.reshape(-1, states), lengths)[1],
        "dynamax": lambda: decode(on_device).block_until_ready(),
    }
    yield Row(f"posteriors, {name}", lambda: chain().marginals(), posterior_peers, same_posteriors, floor)
    yield Row(f"Viterbi, {name}", lambda: chain().best(), viterbi_peers, same_score, floor)


def rows():
    random = np.random.default_rng(0)
    for states in (2, 3, 4, 8, 12, 16, 32, 50, 64, 128, 256):
        transitions, start = sticky_transitions(states, random), np.full(states, 1 / states)
        steps = min(10**6, round(4 * 10**8 // states**2, -3))
        yield from both_rows("", transitions, start, 1, steps, 2 if states >= 128 else 3, random)
        batch = max(2000, steps // SHORT)
        yield from both_rows("", transitions, start, batch, SHORT if states < 128 else 20, 3, random)

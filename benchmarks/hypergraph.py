"""Expected counts on a million edges, against PyTorch's autograd over the same graph."""

import numpy as np
import torch

import twopass as tp
from benchmarks.harness import Row

SYMBOLS = 1000


def parse_chart(words, labels, rules, random):
    """Binary edges (head, symbol, left, right) by span width, and the number of leaves."""
    first = np.cumsum([0, *(labels * np.arange(words, 0, -1))])
    parent, left, right = random.integers(labels, size=(3, rules))
    parent[:labels] = np.arange(labels)
    levels = []
    for width in range(2, words + 1):
        start, split, rule = (axis.ravel() for axis in np.indices((words - width + 1, width - 1, rules)))
        split = split + 1
        head = first[width - 1] + start * labels + parent[rule]
        tails = (
            first[split - 1] + start * labels + left[rule],
            first[width - split - 1] + (start + split) * labels + right[rule],
        )
        levels.append((head, rule, *tails))
    return levels, int(first[1])


def random_layers(layers, nodes, degree, random):
    """As `parse_chart`, but with tails anywhere below, so that nothing is near in memory."""
    levels = []
    for layer in range(1, layers + 1):
        head = np.repeat(np.arange(layer * nodes, (layer + 1) * nodes), degree)
        below = random.integers((layer - 1) * nodes, layer * nodes, len(head))
        levels.append(
            (head, random.integers(SYMBOLS, size=len(head)), below, random.integers(layer * nodes, size=len(head)))
        )
    top = np.arange(layers * nodes, (layers + 1) * nodes)
    return [*levels, (np.full(nodes, top[-1] + 1), top % SYMBOLS, top, top[::-1].copy())], nodes


def build(levels, leaves):
    head, symbol, left, right = map(np.concatenate, zip(*levels, strict=True))
    offsets = np.concatenate([np.zeros(leaves, int), 2 * np.arange(len(head) + 1)])
    heads, symbols = np.append(np.arange(leaves), head), np.append(np.arange(leaves) % SYMBOLS, symbol)
    tails = np.column_stack([left, right]).ravel()
    return tp.Hypergraph.from_arrays(
        heads, symbols, offsets, tails, root=int(head.max()), log_weights=np.zeros(SYMBOLS)
    )


def autograd_counts(levels, leaves, log_weights):
    weights = torch.tensor(log_weights, requires_grad=True)
    inside = weights[torch.arange(leaves) % SYMBOLS]
    for size, head, symbol, left, right in levels:
        score = weights.index_select(0, symbol) + inside.index_select(0, left) + inside.index_select(0, right)
        top = score.new_full((size,), -torch.inf).scatter_reduce(0, head, score.detach(), "amax")
        total = score.new_zeros(size).index_add(0, head, (score - top.index_select(0, head)).exp())
        inside = torch.cat([inside, total.log() + top])
    inside[-1].backward()
    return weights.grad.numpy()


def row(name, levels, leaves, log_weights):
    graph = build(levels, leaves)
    tensors = [(int(np.ptp(head)) + 1, *map(torch.tensor, (head - head.min(), *rest))) for head, *rest in levels]
    return Row(
        f"expected counts, {name}, {sum(len(level[0]) for level in levels) + leaves:,} edges",
        lambda: graph.reweighted(log_weights=log_weights).expected_counts(),
        {"PyTorch": lambda: autograd_counts(tensors, leaves, log_weights)},
        lambda ours, theirs: np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-12),
        floor=4,
    )


def rows():
    torch.set_num_threads(tp.get_num_threads())
    random = np.random.default_rng(0)
    log_weights = random.normal(-2, 1, SYMBOLS)
    yield row("parse chart", *parse_chart(40, 16, 94, random), log_weights)
    yield row("random layers", *random_layers(20, 5000, 10, random), log_weights)
    yield row("deep chart", *parse_chart(182, 1, 1, random), log_weights)

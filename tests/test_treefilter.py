import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import distance
from skimage import data as photos

import twopass as tp
from benchmarks.treefilter import scipy_filter


def kruskal(edges, lengths, nodes):
    """The tree's edges and their lengths. Equal lengths go in the order of the list."""
    piece, tree = list(range(nodes)), {}
    for index in np.argsort(lengths, kind="stable"):
        a, b = (piece[end] for end in edges[index])
        if a != b:
            piece = [a if label == b else label for label in piece]
            tree[frozenset(edges[index])] = lengths[index]
    return tree


def edges_of(tree):
    return {
        frozenset((node, parent)): tree.lengths[node] for node, parent in enumerate(tree.parent.tolist()) if parent >= 0
    }


def dense_filter(parent, affinities, x):
    """The definition: K[m, k] is the product of the affinities on the path from m to k."""
    nodes = len(parent)
    neighbours = [[] for _ in range(nodes)]
    for node in np.flatnonzero(parent >= 0):
        neighbours[node].append((parent[node], affinities[node]))
        neighbours[parent[node]].append((node, affinities[node]))
    kernel = np.zeros((nodes, nodes), affinities.dtype)
    for source in range(nodes):
        reached = [(source, -1, 1.0)]
        for node, previous, product in reached:
            kernel[source, node] = product
            reached += [(other, node, product * affinity) for other, affinity in neighbours[node] if other != previous]
    return kernel @ x / kernel.sum(axis=1, keepdims=True)


@pytest.fixture(params=["one strip", "many strips"])
def strips(request, monkeypatch):
    if request.param == "many strips":
        for name, value in {
            "grid.STRIP_NODES": 6,
            "graph.STRIP_NODES": 6,
            "grid._STRIP_SLABS": 1,
            "boruvka._VISITS_PER_CALL": 1,
            "sweeps._NODES_PER_CALL": 3,
        }.items():
            monkeypatch.setattr(f"twopass.treefilter.{name}", value)


@given(
    shape=st.lists(st.integers(1, 7), min_size=1, max_size=3).map(tuple),
    kind=st.sampled_from(
        [
            ("euclidean", 3, "u1"),
            ("chebyshev", 3, "u1"),
            ("cityblock", 1, "u2"),
            ("sqeuclidean", 6, "f8"),
            ("euclidean", 1, "f8"),
        ]
    ),
    levels=st.sampled_from([1, 3, 200]),
    masked=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_image_trees_are_kruskals(strips, shape, kind, levels, masked, seed):
    (metric, channels, dtype), random = kind, np.random.default_rng(seed)
    guide, mask = (
        random.integers(levels, size=(*shape, channels)).astype(dtype),
        random.random(shape) < (0.8 if masked else 1),
    )
    if len(shape) == 1:
        guide, mask, shape = guide[None], mask[None], (1, *shape)
    index, pixels = np.arange(mask.size).reshape(shape), guide.reshape(-1, channels).astype(float)
    edges = [
        (index[at], index[there])
        for at in np.ndindex(shape)
        for step in np.eye(len(shape), dtype=int)
        if ((there := tuple(at + step)) < np.array(shape)).all() and mask[at] and mask[there]
    ]
    unit = np.iinfo(dtype).max if dtype[0] == "u" else 1
    lengths = np.array([getattr(distance, metric)(pixels[a], pixels[b]) for a, b in edges]).round(9) / unit
    tree = tp.SpanningTree.from_image(guide, metric, mask=mask if masked else None)
    assert edges_of(tree) == pytest.approx(kruskal(edges, lengths, mask.size), abs=1e-9)
    assert tree.parent[0] == -1
    assert not tree.lengths[tree.parent < 0].any()
    assert_allclose(
        tree.filter(pixels.reshape(guide.shape), 0.7).reshape(pixels.shape),
        dense_filter(tree.parent, np.exp(-tree.lengths / 0.7), pixels),
        atol=1e-9,
    )


@given(
    nodes=st.integers(1, 25),
    count=st.integers(0, 50),
    channels=st.sampled_from([1, 3, 4, 17]),
    seed=st.integers(0, 1000),
)
def test_graph_filter_and_gradients_match_the_definition(strips, nodes, count, channels, seed):
    random = np.random.default_rng(seed)
    # Lengths that differ only in their last bits must still be told apart.
    edges, lengths = (
        random.integers(nodes, size=(count, 2)),
        random.integers(3, size=count) + 1e-14 * random.integers(3, size=count),
    )
    tree = tp.SpanningTree.from_edges(edges, lengths, nodes)
    assert edges_of(tree) == kruskal(edges.tolist(), lengths, nodes)

    (x, upstream), affinities = (random.normal(size=(2, nodes, channels)), random.uniform(-0.2, 1.2, nodes).clip(0, 1))
    assert_allclose(tree.filter(x, affinities=affinities), dense_filter(tree.parent, affinities, x), atol=1e-9)
    gradients = tree.gradients(x, upstream, affinities=affinities)
    assert_allclose(gradients.x, dense_filter(tree.parent, affinities, np.eye(nodes)).T @ upstream, atol=1e-9)
    # A complex step gives the derivative to full precision.
    slopes = [
        (dense_filter(tree.parent, affinities + 1e-30j * unit, x) * upstream).sum().imag * 1e30
        for unit in np.eye(nodes)
    ]
    assert_allclose(gradients.affinities, slopes, atol=1e-9)


def test_a_photo_matches_scipy_at_any_thread_count(threads):
    photo, results = photos.astronaut()[:300], []
    for count in (1, 3):
        threads(count)
        results.append(tp.tree_filter(photo, photo))
    assert_array_equal(*results)
    assert_allclose(results[0], scipy_filter(photo), rtol=1e-6, atol=1e-6)


def test_t1_a_constant_guide_gives_the_mean():
    x = np.random.default_rng(0).random((400, 300, 2))
    tree = tp.SpanningTree.from_image(np.full((400, 300), 7, np.uint8))
    assert (tree.parent < 0).sum() == 1
    assert_allclose(tree.filter(x), np.broadcast_to(x.mean(axis=(0, 1)), x.shape), rtol=1e-9)


def test_t2_units_do_not_matter():
    random = np.random.default_rng(0)
    guide, x = random.random((2, 60, 50, 3))
    for factor in (0.01, 1e-200, 1e200):
        assert_allclose(tp.tree_filter(x, guide * factor, 0.3 * factor), tp.tree_filter(x, guide, 0.3), rtol=1e-9)
    assert tp.SpanningTree.from_image([[0, 1, 3, 1e200]]).lengths.tolist() == [0, 1, 2, 1e200]
    # One row has only one tree, so ties cannot differ. On a photo they can, and the total length cannot.
    row, photo = random.integers(256, size=(1, 50, 3), dtype=np.uint8), photos.coffee()
    for same in (row / 255, row.astype(np.uint16) * 257, row.astype(np.uint32) * 0x01010101):
        assert_allclose(tp.tree_filter(x[:1], same, 0.5), tp.tree_filter(x[:1], row, 0.5), rtol=1e-9)
    assert tp.SpanningTree.from_image(photo).lengths.sum() == pytest.approx(
        tp.SpanningTree.from_image(photo / 255).lengths.sum(), rel=1e-12
    )


def test_t3_tiny_images_and_separate_pieces():
    assert tp.tree_filter([[5.0]], [[1.0]]).tolist() == [[5.0]]
    assert_allclose(tp.tree_filter([[1.0, 2, 6]], np.zeros((1, 3))), 3)
    assert_allclose(tp.tree_filter([[1.0], [2], [6]], np.zeros((3, 1))), 3)
    x, mask = np.array([[1.0, 3, np.nan, 10, 20]]), [[1, 1, 0, 1, 1]]
    tree = tp.SpanningTree.from_image(x * 0, mask=mask)
    assert_allclose(tree.filter(x), [[2, 2, np.nan, 15, 15]])
    assert_allclose(tree.gradients(x, np.ones((1, 5))).affinities, 0, atol=1e-12)
    assert_allclose(tp.SpanningTree.from_edges([[0, 3], [4, 1]], [0, 0]).filter([1, 2, 3, 5, 6]), [3, 4, 3, 3, 4])


def test_long_paths_and_half_floats_neither_recurse_nor_overflow():
    assert_allclose(
        tp.tree_filter(np.arange(10**7, dtype=np.float32) % 2, np.zeros(10**7, np.uint8))[::1000], 0.5, rtol=1e-6
    )
    result = tp.tree_filter(np.full((512, 512), 1000, np.float16), photos.camera(), sigma=10)
    assert result.dtype == np.float32
    assert_allclose(result, 1000, rtol=1e-6)


def test_channel_axes():
    guide, x = np.random.default_rng(0).random((2, 5, 6, 3))
    first = tp.tree_filter(np.moveaxis(x, -1, 0), np.moveaxis(guide, -1, 0), channel_axis=0)
    assert_array_equal(np.moveaxis(first, 0, -1), tp.tree_filter(x, guide))
    assert_array_equal(tp.tree_filter(x[..., 0], guide), tp.tree_filter(x, guide)[..., 0])
    grey = tp.tree_filter(np.moveaxis(x, -1, 0), guide[..., 0], channel_axis=0)
    assert_array_equal(np.moveaxis(grey, 0, -1), tp.tree_filter(x, guide[..., 0]))
    assert len(tp.SpanningTree.from_image(guide, channel_axis=None).parent) == 90


GREY = np.zeros((2, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tp.tree_filter(GREY, [[0, 0, 0], [0, math.nan, 0]]), r"guide\[1, 1\] is NaN"),
        (lambda: tp.tree_filter(GREY + np.inf, GREY), r"x\[0, 0\] is \+inf"),
        (lambda: tp.tree_filter(GREY.T, GREY), r"x must have shape \(2, 3\)"),
        (lambda: tp.tree_filter(GREY, np.zeros((0, 3))), "at least one pixel"),
        (lambda: tp.tree_filter(GREY, GREY, sigma=0), "sigma must be above 0"),
        (lambda: tp.tree_filter(GREY, GREY, sigma=math.nan), "sigma must be above 0"),
        (lambda: tp.tree_filter(GREY, GREY, metric="l2"), "unknown metric 'l2'.*euclidean"),
        (lambda: tp.tree_filter(GREY, GREY, mask=[1, 1]), "mask must have"),
        (lambda: tp.tree_filter(GREY, GREY[None], channel_axis=3), "channel_axis is 3"),
        (lambda: tp.SpanningTree.from_image(GREY).filter(GREY, affinities=GREY + 2), "from 0 to 1"),
        (lambda: tp.SpanningTree.from_image(GREY).filter(GREY, affinities=[1]), "each of the 6 nodes"),
        (lambda: tp.SpanningTree.from_image(GREY).filter(GREY, 1, affinities=GREY), "not both"),
        (lambda: tp.SpanningTree.from_image(GREY).gradients(GREY, GREY[..., None]), "upstream must have"),
        (lambda: tp.SpanningTree.from_edges([[0, 5]], [1], nodes=3), r"edges\[0, 1\] is 5"),
        (lambda: tp.SpanningTree.from_edges([[0, 1]], [-1]), r"lengths\[0\] is -1"),
        (lambda: tp.SpanningTree.from_edges([0, 1, 2], [1]), "edges must have shape"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(tp.InputError, match=message):
        call()


def test_too_large_is_refused_before_allocating(monkeypatch):
    with pytest.raises(tp.TooLargeError):
        tp.SpanningTree.from_image(np.broadcast_to(np.uint8(0), (10**6, 10**6)))
    monkeypatch.setenv("TWOPASS_MEMORY_GB", "0.02")
    with pytest.raises(tp.TooLargeError, match=r"limit is 0\.02"):
        tp.tree_filter(np.zeros((512, 512, 8)), np.zeros((512, 512)))

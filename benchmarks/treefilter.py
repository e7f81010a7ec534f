"""The tree filter of a photo, with its tree, against SciPy's spanning tree and triangular solves."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg
from skimage import data

import twopass as tp
from benchmarks.harness import Row

SIGMA = 0.1


def scipy_filter(photo):
    height, width, channels = photo.shape
    count = height * width
    pixels = photo.reshape(count, channels).astype(np.int32)
    index = np.arange(count, dtype=np.int32).reshape(height, width)
    first = np.append(index[:-1], index[:, :-1])
    second = np.append(index[1:], index[:, 1:])
    gaps = pixels[first] - pixels[second]
    # The fraction breaks ties as twopass does, so that the results can be compared. It also avoids weights of 0.
    keys = np.einsum("ij,ij->i", gaps, gaps) + (2.0 * first + (second == first + 1) + 1) / (2 * count + 2)
    tree = csgraph.minimum_spanning_tree(sparse.csr_array((keys, (first, second)), (count, count)), overwrite=True)
    order, parent = csgraph.breadth_first_order(tree, 0, directed=False)
    rank = np.empty(count, np.int32)
    rank[order] = np.arange(count)
    above, ordered = rank[parent[order[1:]]], pixels[order]
    affinity = np.exp(-np.linalg.norm(ordered[1:] - ordered[above], axis=1) / (255 * SIGMA))
    lower = sparse.csr_array((-affinity, above, np.append(0, np.arange(count)).astype(np.int32)), (count, count))
    lower = lower + sparse.eye_array(count, format="csr")
    sums = linalg.spsolve_triangular(
        lower.T, np.column_stack([ordered, np.ones(count)]), lower=False, unit_diagonal=True
    )
    sums[1:] *= (1 - affinity**2)[:, None]
    totals = linalg.spsolve_triangular(lower, sums, lower=True, unit_diagonal=True)
    return (totals[:, :-1] / totals[:, -1:])[rank].reshape(photo.shape)


def row(name, photo):
    return Row(
        f"{name}, {photo.shape[0]} x {photo.shape[1]}",
        lambda: tp.tree_filter(photo, photo, sigma=SIGMA),
        {"SciPy": lambda: scipy_filter(photo)},
        lambda ours, theirs: np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-6),
        floor=10,
    )


def rows():
    # Mirrored copies keep a photo's fine detail, which enlarging would smooth away.
    for name, photo in (("astronaut", data.astronaut()), ("coffee", data.coffee())):
        for size in (512, 1024, 2048):
            extra = [(0, max(size - length, 0)) for length in photo.shape[:2]]
            yield row(name, np.pad(photo, [*extra, (0, 0)], "symmetric")[:size, :size].copy())

"""Threads, forks, Ctrl-C, and the promise that inputs stay as they were."""

import itertools
import multiprocessing
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cases import flat
from numpy.testing import assert_array_equal

import twopass as tp


def make_inputs():
    random = np.random.default_rng(0)
    return {
        "emissions": random.normal(size=(200_000, 3)),
        "transitions": random.normal(size=(3, 3)),
        "lengths": np.array([150_000, 50_000]),
        "image": random.random((300, 300, 3)),
        "affinities": random.random(90_000),
        "heads": np.array([2, 1, 0, 1]),
        "offsets": np.array([0, 2, 3, 3, 3]),
        "tails": np.array([1, 1, 0]),
    }


def make_objects(emissions, transitions, lengths, image, affinities, heads, offsets, tails):
    net = tp.Network()
    for pair in itertools.pairwise(net.variables("x", 300, 3)):
        net.factor(pair, transitions, log=True)
    graph = tp.Hypergraph.from_arrays(heads, heads, offsets, tails, 2, log_weights=transitions[0])
    return (
        tp.Chain(emissions, transitions, transitions[0], lengths=lengths),
        net.distribution(),
        graph,
        tp.SpanningTree.from_image(image),
    )


def answers(objects, inputs):
    *distributions, tree = objects
    parts = [flat(query()) for item in distributions for query in (item.marginals, item.log_partition, item.entropy)]
    parts += [flat(item.score(item.best().value)) for item in distributions]
    parts += [flat(distributions[0].sample(2, seed=0)), flat(distributions[1].sample(3000, seed=0).indices)]
    parts += [
        flat(tree.filter(inputs["image"])),
        *map(flat, tree.gradients(inputs["image"], inputs["image"], affinities=inputs["affinities"])),
    ]
    return np.concatenate(parts)


def fresh_answers(_=None):
    inputs = make_inputs()
    return answers(make_objects(**inputs), inputs)


def test_inputs_are_never_modified():
    inputs = make_inputs()
    answers(make_objects(**inputs), inputs)
    for name, original in make_inputs().items():
        assert_array_equal(inputs[name], original)
        assert inputs[name].flags.writeable


def test_changing_a_result_does_not_change_the_next():
    *distributions, _ = make_objects(**make_inputs())
    for item, query in itertools.product(distributions, ("marginals", "log_partition")):
        result = getattr(item, query)()
        original = flat(result).copy()
        for array in result.values() if isinstance(result, dict) else [np.asarray(result)]:
            array[...] = 7
        assert_array_equal(flat(getattr(item, query)()), original)


def test_several_threads_share_objects():
    inputs, expected = make_inputs(), fresh_answers()
    shared = make_objects(**inputs)
    with ThreadPoolExecutor(6) as pool:
        for result in pool.map(lambda n: fresh_answers() if n % 2 else answers(shared, inputs), range(12)):
            assert_array_equal(result, expected)


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_forked_child_has_a_working_pool(threads):
    threads(2)
    expected = fresh_answers()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        for result in pool.map_async(fresh_answers, range(2)).get(timeout=120):
            assert_array_equal(result, expected)


def test_objects_can_be_sent_to_another_process():
    inputs = make_inputs()
    objects = make_objects(**inputs)
    expected = answers(objects, inputs)
    assert_array_equal(answers(pickle.loads(pickle.dumps(objects)), inputs), expected)
    table = inputs["transitions"]
    sequence = tp.Chain(tp.EmissionSource.lookup(table, [0, 2, 1]), table, lengths=[1, 2])[1]
    assert_array_equal(pickle.loads(pickle.dumps(sequence)).marginals(), tp.Chain(table.T[[2, 1]], table).marginals())


LONG_JOBS = {
    "chain": """
def job(scale):
    source = tp.EmissionSource.lookup(np.zeros((300, 1)), np.zeros(1000 * scale**2, np.uint8))
    return tp.Chain(source, np.zeros((300, 300))).log_partition
""",
    "network": """
def job(scale):
    net = tp.Network()
    x = net.variables("x", 2, 100) + net.variables("y", 1, 30 * scale)
    for pair in itertools.combinations(x, 2):
        net.factor(pair, np.ones([len(variable.domain) for variable in pair]))
    return lambda: net.distribution().sample(scale**4).features
""",
    "hypergraph": """
def job(scale):
    depth = min(scale, 21)
    return tp.Hypergraph([(0, "a", ()), (0, "b", ()), *((n + 1, "a", (n, n)) for n in range(depth))], depth).count
""",
    "tree": """
def job(scale):
    image = np.random.default_rng(0).integers(256, size=(50 * scale, 50 * scale), dtype=np.uint8)
    return lambda: tp.tree_filter(np.broadcast_to(image[..., None], (*image.shape, 30)), image)
""",
}


@pytest.mark.parametrize("engine", LONG_JOBS)
def test_ctrl_c_ends_a_long_job_within_a_second(engine):
    program = f"import itertools, numpy as np, twopass as tp{LONG_JOBS[engine]}"
    program += "job(1)()\nrun = job(100)\nprint(flush=True)\nwhile True: run()"
    with subprocess.Popen(
        [sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            process.stdout.readline()
            time.sleep(0.5)
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate(timeout=1)[1]
        finally:
            process.kill()

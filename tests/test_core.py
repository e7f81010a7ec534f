import decimal
import math
import os
import shutil
import stat
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import twopass as tp
from twopass.core.files import write_atomically
from twopass.core.numbers import Scaled, Wide
from twopass.core.tables import lifted, logs_in
from twopass.core.threads import parallel_map, stop_if_cancelled

PROGRAM = """
import logging, twopass as tp
logging.basicConfig(); logging.getLogger("twopass").setLevel("INFO")
print(tp.Hypergraph([("A", "a", ())], "A", log_weights={"a": 0.25}).log_partition())
"""


def python(program, **environment):
    done = subprocess.run(
        [sys.executable, "-c", program], env={**os.environ, **environment}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def test_exp_and_log_are_accurate():
    logs = np.concatenate([np.random.default_rng(0).normal(0, scale, 300) for scale in (1e-9, 1, 100, 1e5)])
    with decimal.localcontext(prec=40):
        for log, (mantissa, exponent) in zip(logs, lifted(Wide(), logs).T, strict=True):
            ratio = decimal.Decimal(mantissa) * decimal.Decimal(2) ** int(exponent) / decimal.Decimal(log).exp()
            assert abs(ratio - 1) < 1e-15
    logs = np.append(logs, [0, -np.inf, 1e200, -1e200])
    assert_allclose(logs_in(Wide(), lifted(Wide(), logs))[0], logs, rtol=1e-15, atol=1e-15)
    assert lifted(Scaled(), np.array([0, -np.inf, -800.0])).tolist() == [[1, 0, 0]]


def test_import_loads_no_front_end():
    loaded = python("import sys, twopass; print(*sys.modules)").stdout.split()
    assert not {"torch", "matplotlib", "dask", "typer", "rich", "PIL"} & set(loaded)


def test_the_cache_is_reused_and_survives_damage_and_edits(tmp_path):
    shutil.copytree(Path(tp.__file__).parent, tmp_path / "twopass")
    cache = tmp_path / "cache"

    def run():
        done = python(PROGRAM, TWOPASS_CACHE_DIR=str(cache), PYTHONPATH=str(tmp_path))
        return float(done.stdout), done.stderr

    total, messages = run()
    assert total == pytest.approx(0.25)
    assert "compiling twopass.hypergraph.kernels.up" in messages
    assert not any(unused in messages for unused in ("down", "chain", "network"))
    assert run() == (total, "")

    (damaged,) = cache.glob("*kernels.up-*")
    damaged.write_bytes(damaged.read_bytes()[:-100])
    assert run() == (total, "INFO:twopass:compiling twopass.hypergraph.kernels.up\n")

    # The edit is in a helper, not in a kernel's own file.
    helper = tmp_path / "twopass/core/elementary.py"
    helper.write_text(helper.read_text().replace("+ ratio * series", "+ ratio * series + 1.0"))
    assert run()[0] == pytest.approx(1.25)


def test_an_unwritable_cache_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    assert float(python(PROGRAM, TWOPASS_CACHE_DIR=str(tmp_path / "file/cache")).stdout) == pytest.approx(0.25)


def test_kernels_build_for_a_processor_without_wide_vectors():
    program = """
import numpy as np, twopass as tp
scores = np.random.default_rng(0).normal(size=(21, 21))
net = tp.Network()
net.factor(net.variables("x", 2, 21), scores, log=True)
chain = tp.Chain(scores, scores)
for values in chain.marginals(), net.distribution().marginals()["x0"], tp.tree_filter(scores, sigma=1):
    print(*values.ravel())
"""
    native, generic = (
        np.array(python(program, **cpu).stdout.split(), float) for cpu in ({}, {"NUMBA_CPU_NAME": "generic"})
    )
    assert_allclose(generic, native, atol=1e-12)


def test_parallel_map_keeps_order_nests_and_stops_on_an_error(threads):
    threads(3)
    assert parallel_map(lambda n: sum(parallel_map(abs, range(-n, 0))), range(50)) == [
        n * (n + 1) // 2 for n in range(50)
    ]
    started = threading.Event()

    def job(item):
        if item:
            started.wait()
            raise KeyError(item)
        started.set()
        while True:
            stop_if_cancelled()

    with pytest.raises(KeyError):
        parallel_map(job, [0, 1])


def test_settings_are_checked(monkeypatch):
    with pytest.raises(tp.InputError, match="at least 1"):
        tp.set_num_threads(0)
    monkeypatch.setenv("TWOPASS_NUM_THREADS", "5")
    assert tp.get_num_threads() == 5
    monkeypatch.setenv("TWOPASS_NUM_THREADS", "many")
    with pytest.raises(tp.InputError, match="TWOPASS_NUM_THREADS"):
        tp.get_num_threads()
    monkeypatch.setenv("TWOPASS_MEMORY_GB", "lots")
    with pytest.raises(tp.InputError, match="TWOPASS_MEMORY_GB"):
        tp.Network().variable("x", 10**9)


def test_errors_share_a_base():
    assert all(issubclass(error, tp.TwopassError) for error in (tp.InputError, tp.InfeasibleError, tp.TooLargeError))
    assert issubclass(tp.InputError, ValueError)


def test_a_failed_write_leaves_the_old_file_whole(tmp_path):
    path = tmp_path / "result"
    path.write_text("old")
    path.chmod(0o600)
    with pytest.raises(ZeroDivisionError), write_atomically(path) as file:
        file.write(b"new" * (1 // math.floor(0.5)))
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])
    (tmp_path / "link").symlink_to(path)
    with write_atomically(tmp_path / "link") as file:
        file.write(b"new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", 0o600)

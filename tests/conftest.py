import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import twopass as tp

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("EXAMPLES", 100)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def needs():
    """Skip a test when something from outside is missing. CI must have everything."""

    def check(present, reason):
        if not present:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)

    return check


@pytest.fixture(scope="session")
def data(needs):
    """The folder of real data beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    needs(folder.is_dir(), f"no real data in {folder}")
    return folder


@pytest.fixture
def command(tmp_path):
    """Run `twopass` in a scratch folder, and check its exit status."""

    def run(*arguments, status=0, **environment):
        done = subprocess.run(
            [sys.executable, "-m", "twopass", *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, "COLUMNS": "200", **environment},
            capture_output=True,
            text=True,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def threads():
    """`tp.set_num_threads`, undone after the test."""
    yield tp.set_num_threads
    tp.set_num_threads(None)

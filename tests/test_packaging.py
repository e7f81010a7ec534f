"""Both ways of installing work away from the checkout. Dependencies come from the environment in use."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installs_and_runs_outside_the_checkout(source, tmp_path, needs):
    if source == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        needs((ROOT / ".git").exists(), "this is not a git checkout")
        requirement = f"git+{ROOT.as_uri()}"
    target = tmp_path / "installed"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", target, requirement)
    away = {
        "cwd": tmp_path,
        "env": {**os.environ, "PYTHONPATH": str(target), "TWOPASS_CACHE_DIR": str(tmp_path / "cache")},
    }
    assert run(sys.executable, "-c", "import twopass; print(twopass.__file__)", **away).startswith(str(target))
    assert "0.357688" in run(target / "bin/twopass", "infer", ROOT / "examples/sprinkler.uai", "-e", "2=1", **away)
    assert (target / "twopass/py.typed").exists()
    assert list(target.glob("*.dist-info/licenses/LICENSE"))

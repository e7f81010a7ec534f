"""10,000 RNA designs, from the target structures to the samples, against Infrared."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.harness import Measurement, Remote, Row
from benchmarks.rna_models import design_network

ROOT = Path(__file__).parents[1]
DESIGNS = ROOT.parent / "shared/data/rna/design.json"
INFRARED_PYTHON = Path(os.environ.get("INFRARED_PYTHON", ROOT / ".peers/infrared/bin/python"))
COUNT = 10_000
INSTANCES = ("RNAtabupath/alpha_operon", "RNAtabupath/ribD", "RNAdesign/3str/sq100", "RNAdesign/4str/sq1")


def row(name, structures, stack_energies):
    def ours():
        distribution = design_network(structures, stack_energies).distribution()
        return distribution, distribution.sample(COUNT, seed=0)

    def infrared():
        job = json.dumps({"structures": structures, "stacks": bool(stack_energies), "count": COUNT})
        command = [INFRARED_PYTHON, "-m", "benchmarks.infrared_peer"]
        result = json.loads(subprocess.check_output(command, input=job, cwd=ROOT, text=True))
        return Remote(result, Measurement(*result["measurement"]))

    def check(ours, theirs):
        distribution, samples = ours
        np.testing.assert_allclose(distribution.log_partition(), theirs["log_partition"], rtol=1e-9)
        exact = np.array(list(distribution.marginals().values()))
        for sequences in (samples.strings(), theirs["samples"]):
            seen = (np.array(list(map(list, sequences)))[..., None] == np.array(list("ACGU"))).mean(axis=0)
            np.testing.assert_allclose(seen, exact, atol=3 / COUNT**0.5)

    energy = "stacks" if stack_energies else "pairs"
    title = f"{name.split('/', 1)[1]}, {len(structures[0])} nt, {len(structures)} targets, {energy}"
    return Row(title, ours, {"Infrared": infrared}, check, floor=20)


def rows():
    for needed in (DESIGNS, INFRARED_PYTHON):
        if not needed.exists():
            print(f"skipped: {needed} is missing; see docs/performance.md", file=sys.stderr)
            return
    designs = json.loads(DESIGNS.read_text())
    for name in INSTANCES:
        for stack_energies in (None, designs["stack_table"]):
            yield row(name, designs["instances"][name]["structures"], stack_energies)

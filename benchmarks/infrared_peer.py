"""Runs in Infrared's own environment: a JSON job on standard input, its results on standard output."""

import json
import math
import sys

import infrared
from infrared import rna

from benchmarks.harness import measure
from benchmarks.rna_models import base_pairs


def sampler(structures, stacks):
    model = infrared.Model(len(structures[0]), 4)
    model.add_functions([rna.GCCont(i) for i in range(len(structures[0]))], "gc")
    model.set_feature_weight(-0.3, "gc")
    for number, structure in enumerate(structures):
        pairs = base_pairs(structure)
        model.add_constraints(rna.BPComp(i, j) for i, j in pairs)
        if stacks:
            terms = [rna.StackEnergy(i, j) for i, j in pairs if (i + 1, j - 1) in pairs]
        else:
            terms = [rna.BPEnergy(i, j, (i - 1, j + 1) not in pairs) for i, j in pairs]
        model.add_functions(terms, f"energy{number}")
        model.set_feature_weight(-1, f"energy{number}")
    return infrared.Sampler(model)


def draw(structures, stacks, count):
    engine = sampler(structures, stacks)
    return [engine.sample() for _ in range(count)]


job = json.load(sys.stdin)
result = {
    "samples": [rna.ass_to_seq(sample) for sample in draw(**job)],
    "log_partition": math.log(sampler(job["structures"], job["stacks"]).evaluate()),
    "measurement": measure(lambda: draw(**job)),
}
json.dump(result, sys.stdout)

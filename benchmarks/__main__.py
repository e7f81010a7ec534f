"""python -m benchmarks [SUITE ...] [--match TEXT]: print one Markdown table per suite."""

import argparse
import importlib

import twopass as tp
from benchmarks.harness import compare

# Each is a module here with a generator `rows()`.
SUITES = ("chain", "hypergraph", "network", "treefilter")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of: {', '.join(SUITES)}")
parser.add_argument("--match", default="", help="only rows whose name contains this")
arguments = parser.parse_args()

for suite in arguments.suites or SUITES:
    print(f"\n{suite}, {tp.get_num_threads()} threads\n")
    print("| Work | twopass ms | Fastest peer | Peer ms | Ratio | Floor | twopass MB | Peer MB |")
    print("|---|--:|---|--:|--:|--:|--:|--:|")
    for row in importlib.import_module(f"benchmarks.{suite}").rows():
        if arguments.match in row.name:
            ours, peer, theirs = compare(row)
            ratio = theirs.seconds / ours.seconds
            print(
                f"| {row.name} | {ours.seconds * 1e3:.2f} | {peer} | {theirs.seconds * 1e3:.2f} | {ratio:.1f}x "
                f"| {row.floor:g}x{'' if ratio >= row.floor else ' MISSED'} "
                f"| {ours.peak_bytes / 1e6:.0f} | {theirs.peak_bytes / 1e6:.0f} |",
                flush=True,
            )

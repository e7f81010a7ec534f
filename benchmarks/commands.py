"""python -m benchmarks.commands: each command's time with an empty cache, and with a warm one."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image
from skimage import data

ROOT = Path(__file__).parents[1]


def commands(folder):
    examples = ROOT / "examples"
    outputs = ["--segments", folder / "out.bed", "--posteriors", folder / "out.csv"]
    model = ["--model", examples / "gc_content.json"]
    yield "hmm decode, lambda, both files", ["hmm", "decode", examples / "lambda_NC_001416.fa", *model, *outputs]
    Image.fromarray(data.astronaut()).save(folder / "photo.png")
    yield "filter, 512 x 512 PNG", ["filter", folder / "photo.png", "--output", folder / "out.png"]
    yield "infer, sprinkler, 10 samples", ["infer", examples / "sprinkler.uai", "--samples", "10"]
    for path in sorted((ROOT.parent / "shared/data/networks/uai").glob("*.uai")):
        yield f"infer, {path.stem}", ["infer", path, "--evidence-file", f"{path}.evid"]


def seconds(arguments, cache):
    start, command = time.perf_counter(), [sys.executable, "-m", "twopass", *arguments]
    subprocess.run(command, env={**os.environ, "TWOPASS_CACHE_DIR": cache}, check=True, capture_output=True)
    return time.perf_counter() - start


print("| Command | First run, s | Warm, s |\n|---|--:|--:|")
with tempfile.TemporaryDirectory() as folder:
    for name, arguments in commands(Path(folder)):
        cache = tempfile.mkdtemp(dir=folder)
        first, *warm = (seconds(arguments, cache) for _ in range(4))
        print(f"| {name} | {first:.1f} | {min(warm):.2f} |", flush=True)

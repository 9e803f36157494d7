"""Sweeps a perceptron on Fashion-MNIST over 24 settings, in Lockstep and in PyTorch with a process
for each trial and one at a time on each core, from the command to the last score."""

import argparse
import csv
import itertools
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.machine import BINARY, KEEP_MEMORY, ROOT
from benchmarks.measure import output_of
from benchmarks.report import print_table, progress, spread

DATA = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
GRID: dict[str, list[float]] = {
    "batch.global": [128, 256, 512],
    "lr.base": [3e-4, 1e-3, 3e-3, 1e-2],
    "seed": [1, 2],
}
EPOCHS = 2
PAIRS = 3
RECIPE = f"""
extends: {ROOT / "recipes" / "fashion-cnn.yaml"}
model: {{layers: [flatten, linear: 256, relu, linear: 10]}}
batch: {{micro: null}}
optimizer: {{type: adamw, momentum: null, weight_decay: 0.01}}
lr: {{scaling: none, warmup: 0}}
train: {{duration: {EPOCHS} epochs}}
"""


def sweep(folder: Path, *overrides: str) -> float:
    """Gives the best accuracy."""
    recipe = folder.with_suffix(".yaml")
    recipe.write_text(RECIPE)
    grid = [f"{key}={','.join(map(str, values))}" for key, values in GRID.items()]
    output_of(BINARY, "sweep", recipe, *grid, *overrides, "parallel.backend=cpu", "--out", folder)
    with (folder / "results.csv").open(newline="") as results:
        return max(float(row["valid_accuracy"]) for row in csv.DictReader(results))


def peer_trial(folder: Path, values: tuple[float, ...]) -> float:
    """The venv has no bytecode, and compiling PyTorch's would take most of a trial."""
    variables = KEEP_MEMORY | {"PYTHONPYCACHEPREFIX": str(folder.parent / "bytecode")}
    python = ["env", "-u", "PYTHONDONTWRITEBYTECODE", *map("=".join, variables.items())]
    script = Path(__file__).with_name("peer_sweep.py")
    words = [*map(str, values), str(EPOCHS)]
    folder.mkdir(exist_ok=True)
    return float(output_of(*python, sys.executable, script, DATA, *words, folder / "-".join(words)))


def peer_sweep(folder: Path) -> float:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return max(pool.map(partial(peer_trial, folder), itertools.product(*GRID.values())))


def disk(folder: Path) -> str:
    return f"{sum(path.stat().st_size for path in folder.rglob('*')) / 2**20:.1f}"


def main() -> None:
    argparse.ArgumentParser(prog="scripts/benchmark sweep", description=__doc__).parse_args()
    with tempfile.TemporaryDirectory(prefix="lockstep-sweep-") as name:
        scratch = Path(name)
        sweep(scratch / "kept", "train.keep_checkpoints=2")
        peer_trial(scratch / "warm-up", (512, 1e-3, 1))
        seconds, ratios = [], []
        for pair in range(PAIRS):
            start = time.perf_counter()
            ours = sweep(scratch / f"ours-{pair}")
            middle = time.perf_counter()
            theirs = peer_sweep(scratch / f"theirs-{pair}")
            peer_seconds = time.perf_counter() - middle
            seconds.append(middle - start)
            ratios.append(peer_seconds / seconds[-1])
            progress(f"{seconds[-1]:.1f} s against {peer_seconds:.1f} s")
        row = {
            "Sweep, s": spread(seconds, ".1f"),
            "Against PyTorch": spread(ratios, ".1f"),
            "Best accuracy": f"{ours:.1%}",
            "PyTorch's": f"{theirs:.1%}",
            "Disk, MiB": disk(scratch / "ours-0"),
            "With two checkpoints a trial": disk(scratch / "kept"),
            "PyTorch's weights alone": disk(scratch / "theirs-0"),
        }
    print_table("A sweep", "Each PyTorch trial starts Python and reads the data.", [row])


if __name__ == "__main__":
    main()

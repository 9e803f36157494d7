"""Sets up each cause of poor scaling on two cores, and checks that `lockstep scale` names it."""

import json
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from PIL import Image

from benchmarks.machine import BINARY, ROOT
from benchmarks.measure import output_of
from benchmarks.report import Row, print_table, progress

CNN = str(ROOT / "recipes/bench/cnn.yaml")
HUGE_LINEAR = {
    "data": {"format": "synthetic", "samples": 1024, "size": 64, "channels": 1, "classes": 10},
    "model": {"layers": ["flatten", {"linear": 4096}, "relu", {"linear": 10}]},
    "optimizer": {"type": "sgd"},
    "lr": {"base": 0.01},
    "train": {"duration": "1 epoch"},
}


@dataclass(frozen=True)
class Case:
    name: str
    limit: str
    recipe: dict[str, Any]
    cores: int = 2


def large_jpegs(folder: Path) -> dict[str, Any]:
    random = np.random.default_rng(0)
    for index in range(32):
        coarse = Image.fromarray(random.integers(256, size=(150, 200, 3), dtype=np.uint8))
        (folder / f"class{index % 2}").mkdir(parents=True, exist_ok=True)
        coarse.resize((4000, 3000)).save(folder / f"class{index % 2}/{index}.jpg", quality=90)
    return {
        "extends": CNN,
        "data": {"format": "image_folder", "train": str(folder), "size": 64, "workers": 1},
        "batch": {"global": 16, "micro": 8},
    }


def cases(scratch: Path) -> list[Case]:
    three_micro_batches = {"extends": CNN, "batch": {"global": 96, "micro": 32}}
    return [
        Case("Large JPEGs on one worker", "input", large_jpegs(scratch / "photos")),
        Case(
            "A huge linear layer, a micro-batch of 2 for each device",
            "communication",
            HUGE_LINEAR | {"batch": {"global": 4, "micro": 2}},
        ),
        Case(
            "The same, with 16 such micro-batches",
            "small_shards",
            HUGE_LINEAR | {"batch": {"global": 32, "micro": 2}},
        ),
        Case("Three micro-batches on two devices", "imbalance", three_micro_batches),
        Case("Two devices confined to one core", "shared_hardware", {"extends": CNN}, cores=1),
    ]


def examine(case: Case, scratch: Path) -> Row:
    progress(case.name)
    recipe = scratch / "recipe.yaml"
    recipe.write_text(yaml.safe_dump(case.recipe | {"parallel": {"backend": "cpu", "devices": 2}}))
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[: case.cores]))
    found = json.loads(output_of("taskset", "-c", cores, BINARY, "scale", recipe, "--json"))
    speedup = next(trial["speedup"] for trial in found["trials"] if trial["devices"] == 2)
    return {
        "Case": case.name,
        "Speed-up": f"{speedup:.2f}",
        "Expected": f"`{case.limit}`",
        "Named": f"`{found['limit']}`",
        "Its cost": f"{found['costs'].get(found['limit'], 0):.0%}",
    }


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="lockstep-limits-") as scratch:
        rows = [examine(case, Path(scratch)) for case in cases(Path(scratch))]
    print_table("Limits", "Two CPU devices against one. A cost is a part of a step.", rows)
    sys.exit(any(row["Named"] != row["Expected"] for row in rows))


if __name__ == "__main__":
    main()

"""Counts what a training step of each GPU benchmark launches, moves and waits for.

No GPU takes part and nothing is timed: ledger.c counts, on the simulator.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from benchmarks.report import Row, print_table, progress

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("LOCKSTEP_BUILD", ROOT / "build")).resolve()
NAMES = ("cnn", "resnet50", "mobilenet_v2", "roberta", "gpt2")

H100_BYTES = 80 * 2**30
STEADY_STEP = 6  # by when all programs are graphs, and results are being read


@dataclass(frozen=True)
class Step:
    kernels: int  # ours, within graphs too
    cublas: int
    cudnn: int
    graphs: int
    copies: int  # and fills
    uploaded: int  # bytes
    waits: int
    stalls: int  # waits for the step that was queued last
    bytes: dict[str, int]  # by kind of call


def count_steps(recipe: Path, steps: int, overrides: Sequence[str] = ()) -> list[Step]:
    """The first steps of a run on one simulated H100."""
    environment = os.environ | {
        "LD_LIBRARY_PATH": str(BUILD / "simulator"),
        "LOCKSTEP_SIM_DEVICES": "1",
        "LOCKSTEP_SIM_MEMORY": str(H100_BYTES),
        "CUDA_VISIBLE_DEVICES": "0",
    }
    with tempfile.TemporaryDirectory(prefix="lockstep-costs-") as scratch:
        log = Path(scratch, "log")
        command = [str(BUILD / "benchmarks/lockstep_ledger"), "run", str(recipe), *overrides]
        command += ["parallel.backend=cuda", "--out", f"{scratch}/run"]
        with (
            log.open("w") as errors,
            subprocess.Popen(
                command, env=environment, stdout=subprocess.PIPE, stderr=errors
            ) as run,
        ):
            assert run.stdout
            lines = islice((line for line in run.stdout if line.startswith(b"{")), steps)
            counted = [Step(**json.loads(line)) for line in lines]
            run.kill()
        if len(counted) < steps:
            sys.exit(f"benchmark: {recipe} ended after {len(counted)} steps\n{log.read_text()}")
    return counted


def launches(name: str, step: Step) -> Row:
    return {
        "Workload": f"`{name}`",
        "Graph launches": str(step.graphs),
        "Our kernels": str(step.kernels),
        "cuBLASLt calls": str(step.cublas),
        "cuDNN calls": str(step.cudnn),
        "Copies and fills": str(step.copies),
        "Host waits": str(step.waits),
        "Of those, for the newest step": str(step.stalls),
    }


def traffic(name: str, step: Step) -> Row:
    total = sum(step.bytes.values())
    largest = sorted(step.bytes.items(), key=lambda item: -item[1])[:5]
    return {
        "Workload": f"`{name}`",
        "Uploaded, MB": f"{step.uploaded / 1e6:,.1f}",
        "Tensors, MB": f"{total / 1e6:,.0f}",
        "Largest shares": ", ".join(f"`{kind}` {count / total:.0%}" for kind, count in largest),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark gpu-costs", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(NAMES)}")
    names = parser.parse_args().names or NAMES
    for name in set(names) - set(NAMES):
        parser.error(f"there is no {name}; choose from {', '.join(NAMES)}")
    steps = {}
    for name in names:
        progress(f"counting {name}")
        steps[name] = count_steps(ROOT / f"recipes/bench/gpu-{name}.yaml", STEADY_STEP)[-1]
    caption = f"Of step {STEADY_STEP}, on one simulated GPU."
    print_table("Launches and waits", caption, [launches(*item) for item in steps.items()])
    print_table("Bytes", caption, [traffic(*item) for item in steps.items()])


if __name__ == "__main__":
    main()

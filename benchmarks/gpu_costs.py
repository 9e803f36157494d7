"""Counts what a training step launches, moves and waits for, in the GPU benchmarks and in recipes.

No GPU takes part and nothing is timed: ledger.c counts, on the simulator.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean

from benchmarks import stand_ins
from benchmarks.report import Row, print_table, progress

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("LOCKSTEP_BUILD", ROOT / "build")).resolve()

H100_BYTES = 80 * 2**30
HOST_GPUS = 8
STEADY_STEP = 6  # by when all programs are graphs, and results are being read
PLAIN_ATTENTION = {"LOCKSTEP_CUDA_ATTENTION": "plain"}


@dataclass(frozen=True)
class Workload:
    recipe: str  # recipes/RECIPE.yaml
    stand_in: Callable[[Path], list[str]] | None = None  # unless the recipe's data is synthetic
    gpus: tuple[int, ...] = (1, 2)
    steps: int = 1  # to average over, where micro-batches differ
    attends: bool = False


WORKLOADS = {
    "cnn": Workload("bench/gpu-cnn", gpus=(1,)),
    "resnet50": Workload("bench/gpu-resnet50", gpus=(1,)),
    "mobilenet_v2": Workload("bench/gpu-mobilenet_v2", gpus=(1,)),
    "roberta": Workload("bench/gpu-roberta", gpus=(1,), attends=True),
    "gpt2": Workload("bench/gpu-gpt2", gpus=(1,), attends=True),
    "qwen2": Workload("bench/gpu-qwen2", gpus=(1,)),
    "fashion-cnn": Workload("fashion-cnn", partial(stand_ins.fashion_mnist, samples=2_000)),
    "cifar10-resnet18": Workload("cifar10-resnet18", partial(stand_ins.cifar10, samples=2_000)),
    "imagenet-resnet50": Workload(
        "imagenet-resnet50", partial(stand_ins.photos, samples=2_000, classes=1000)
    ),
    "roberta-mlm": Workload(
        "roberta-mlm", partial(stand_ins.lines, samples=4_000), steps=10, attends=True
    ),
}


@dataclass(frozen=True)
class Step:
    """What one GPU was asked for."""

    gpu: int
    parameters: int  # that are trained
    micro: int  # samples
    micro_batches: int
    held: int  # bytes of weights, gradients and sums
    kernels: int  # ours, within graphs too
    cublas: int
    cudnn: int
    graphs: int  # launches
    copies: int  # and fills
    uploaded: int  # bytes
    waits: int
    stalls: int  # waits for the step that was queued last
    captured: int  # CUDA graphs that were made, which all come before the first step's end
    attention_flops: int  # of plain attention's matmuls, padding included
    collectives: int
    sent: int  # bytes, to other GPUs
    bytes: dict[str, int]  # by kind of call


def count_steps(
    recipe: Path,
    steps: int,
    overrides: Sequence[str] = (),
    gpus: int = 1,
    variables: dict[str, str] | None = None,
) -> list[Step]:
    """The first steps of a run on simulated H100s, for GPU 0. No other has more micro-batches."""
    environment = os.environ | {
        "LD_LIBRARY_PATH": str(BUILD / "simulator"),
        "LOCKSTEP_SIM_DEVICES": str(gpus),
        "LOCKSTEP_SIM_MEMORY": str(H100_BYTES),
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(gpus))),
        **(variables or {}),
    }
    with tempfile.TemporaryDirectory(prefix="lockstep-costs-") as scratch:
        log = Path(scratch, "log")
        command = [str(BUILD / "benchmarks/lockstep_ledger"), "run", str(recipe), *overrides]
        command += ["parallel.backend=cuda", f"parallel.devices={gpus}", "--out", f"{scratch}/run"]
        with (
            log.open("w") as errors,
            subprocess.Popen(
                command, env=environment, stdout=subprocess.PIPE, stderr=errors
            ) as run,
        ):
            assert run.stdout
            every = (Step(**json.loads(line)) for line in run.stdout if line.startswith(b"{"))
            counted = list(islice((step for step in every if step.gpu == 0), steps))
            run.kill()
        if len(counted) < steps:
            sys.exit(f"benchmark: {recipe} ended after {len(counted)} steps\n{log.read_text()}")
    return counted


def mean(steps: Sequence[Step], counter: str) -> float:
    return fmean(getattr(step, counter) for step in steps)


def launches(steps: Sequence[Step]) -> Row:
    counters = {
        "Graph launches": "graphs",
        "Our kernels": "kernels",
        "cuBLASLt calls": "cublas",
        "cuDNN calls": "cudnn",
        "Copies and fills": "copies",
        "Host waits": "waits",
        "Of those, for the newest step": "stalls",
    }
    return {heading: f"{mean(steps, counter):,.0f}" for heading, counter in counters.items()}


def traffic(steps: Sequence[Step]) -> Row:
    moved = {kind: fmean(step.bytes[kind] for step in steps) for kind in steps[0].bytes}
    total = sum(moved.values())
    largest = sorted(moved.items(), key=lambda item: -item[1])[:5]
    return {
        "Uploaded, MB": f"{mean(steps, 'uploaded') / 1e6:,.1f}",
        "Tensors, MB": f"{total / 1e6:,.0f}",
        "Largest shares": ", ".join(f"`{kind}` {count / total:.0%}" for kind, count in largest),
    }


def attention(first: Step, steps: Sequence[Step]) -> Row:
    return {
        "Attention, GFLOP": f"{mean(steps, 'attention_flops') / 1e9:,.1f}",
        "cuBLASLt calls": f"{mean(steps, 'cublas'):,.0f}",
        "CUDA graphs made": str(first.captured),
    }


def ddp_bytes(step: Step, gpus: int) -> float:
    """What a GPU sends in one ring all-reduce of fp32 gradients."""
    return 2 * (gpus - 1) / gpus * 4 * step.parameters


def one_each(step: Step, gpus: int) -> str:
    """The override that gives each GPU one micro-batch."""
    return f"batch.global={gpus * step.micro}"


def communication(step: Step, gpus: int) -> Row:
    return {
        "GPUs": str(gpus),
        "Micro-batches on each": str(step.micro_batches),
        "Collectives": str(step.collectives),
        "Sent, MB": f"{step.sent / 1e6:,.2f}",
        "DDP, MB": f"{ddp_bytes(step, gpus) / 1e6:,.2f}",
        "Ratio": f"{step.sent / ddp_bytes(step, gpus):.2f}",
        "Held, bytes a parameter": f"{step.held / step.parameters:.1f}",
    }


def count_workload(name: str, folder: Path, tables: dict[str, list[Row]]) -> None:
    workload = WORKLOADS[name]
    overrides = [*workload.stand_in(folder), "data.valid=null"] if workload.stand_in else []
    recipe = ROOT / f"recipes/{workload.recipe}.yaml"
    count = partial(count_steps, recipe, STEADY_STEP - 1 + workload.steps, overrides)
    for gpus in workload.gpus:
        progress(f"counting {name} on {gpus}")
        label = {"Workload": f"`{name}`", "GPUs": str(gpus)}
        steady = count(gpus)[-workload.steps :]
        tables["Launches and waits"].append(label | launches(steady))
        tables["Bytes"].append(label | traffic(steady))
        if gpus > 1:
            rows = [communication(steady[-1], gpus)]
            for many in (gpus, HOST_GPUS):
                words = [*overrides, one_each(steady[-1], many)]
                rows.append(communication(count_steps(recipe, 2, words, many)[-1], many))
            tables["Communication"] += [label | row for row in rows]
        if workload.attends:
            plain = count(gpus, PLAIN_ATTENTION)
            tables["Plain attention"].append(label | attention(plain[0], plain[-workload.steps :]))


def main() -> None:
    choices = ", ".join(WORKLOADS)
    parser = argparse.ArgumentParser(prog="scripts/benchmark gpu-costs", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"any of {choices}")
    names = parser.parse_args().names or list(WORKLOADS)
    for name in set(names) - set(WORKLOADS):
        parser.error(f"there is no {name}; choose from {choices}")
    tables: dict[str, list[Row]] = defaultdict(list)
    for name in names:
        with tempfile.TemporaryDirectory(prefix="lockstep-data-") as folder:
            count_workload(name, Path(folder), tables)
    for title, rows in tables.items():
        print_table(title, f"For a step of simulated GPU 0, from step {STEADY_STEP} on.", rows)


if __name__ == "__main__":
    main()

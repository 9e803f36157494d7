"""Measures one workload on one GPU, in Lockstep and in PyTorch in turns. gpu-check starts this."""

import argparse
import json
import sys
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import median

from benchmarks.measure import BenchmarkError, Job, time_job
from benchmarks.report import print_table, progress, spread

RECIPES = Path(__file__).resolve().parents[2] / "recipes" / "bench"
PAIRS = 3


@dataclass(frozen=True)
class Workload:
    warmup: int  # steps that neither side is timed on
    peer_options: tuple[str, ...]
    small: tuple[str, ...]  # overrides that the simulator can run


SMALL = ("batch.global=2", "batch.micro=2", "train.duration=2 steps")
SMALL_TEXT = ("data.sequence_length=16", "model.vocab_size=64")
# By the NAME of recipes/bench/gpu-NAME.yaml.
WORKLOADS = {
    "cnn": Workload(200, (), ("data.size=8",)),
    "resnet50": Workload(10, ("--compile",), ("data.size=32", "model.depth=18")),
    "mobilenet_v2": Workload(10, ("--compile",), ("data.size=32", "model.width=0.25")),
    "roberta": Workload(
        10,
        ("--compile", "--masked-head"),
        (*SMALL_TEXT, "model.num_hidden_layers=1", "model.hidden_size=64"),
    ),
    "gpt2": Workload(5, ("--compile",), (*SMALL_TEXT, "model.n_layer=1", "model.n_embd=96")),
}


def time_pair(arguments: argparse.Namespace, ours: Path, theirs: Path) -> tuple[float, float]:
    """The samples per second of each side."""
    workload, small = WORKLOADS[arguments.name], arguments.small
    warmup = 1 if small else workload.warmup
    command = [str(arguments.binary), "run", str(RECIPES / f"gpu-{arguments.name}.yaml")]
    command += ["--out", str(ours), "parallel.backend=cuda", f"train.log_every={warmup} steps"]
    command += [*SMALL, *workload.small] if small else []
    our_job = Job([command], [ours], {"LD_LIBRARY_PATH": arguments.libraries})
    our_rate = time_job(our_job, warmup).samples_per_second
    progress(f"Lockstep, {our_rate:,.1f} samples/s")
    (ours / "model.safetensors").unlink()

    theirs.mkdir()
    steps = json.loads((ours / "summary.json").read_text())["steps"]
    command = [sys.executable, "-m", "benchmarks.peer", str(ours), str(theirs), "--rank=0"]
    command += ["--ranks=1", f"--steps={steps}", f"--warmup={warmup}", *workload.peer_options]
    command += [f"--device={'cpu' if small else 'cuda'}"]
    # PyTorch cannot start with the simulator's libraries in place of its own.
    their_job = Job([command], [theirs], {"LD_LIBRARY_PATH": ""} if small else {})
    their_rate = time_job(their_job, warmup).samples_per_second
    progress(f"PyTorch, {their_rate:,.1f} samples/s")
    return our_rate, their_rate


def compare(arguments: argparse.Namespace) -> None:
    folder = arguments.folder
    pairs = [
        time_pair(arguments, folder / f"lockstep{pair}", folder / f"pytorch{pair}")
        for pair in range(1 if arguments.small else PAIRS)
    ]
    summary = json.loads((folder / "lockstep0" / "summary.json").read_text())
    way = "torch.compile" if "--compile" in WORKLOADS[arguments.name].peer_options else "eager"
    our_rate = median(ours for ours, _ in pairs)
    row = {
        "Workload": f"`{arguments.name}`",
        "Lockstep, samples/s": f"{our_rate:,.1f}",
        f"PyTorch ({way}), samples/s": f"{median(theirs for _, theirs in pairs):,.1f}",
        "Ratio": spread([ours / theirs for ours, theirs in pairs], ".2f"),
    }
    if "tokens" in summary:
        row["Lockstep, tokens/s"] = f"{our_rate * summary['tokens'] / summary['samples']:,.0f}"
    method = f"Whole steps after a warm-up: medians of {PAIRS} pairs, with the ratio's range."
    if arguments.small:
        method = "NOT A MEASUREMENT: one pair at small sizes, with PyTorch on the CPU."
    machine = f"{summary['hardware']['device']}; {summary['versions']['libraries']}"
    print_table("Speed", f"{machine}; PyTorch {version('torch')}.\n{method}", [row])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=WORKLOADS)
    parser.add_argument("folder", type=Path, help="for the runs")
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--libraries", required=True, help="Lockstep's LD_LIBRARY_PATH")
    parser.add_argument("--small", action="store_true", help="only try that both sides run")
    try:
        compare(parser.parse_args())
    except BenchmarkError as error:
        sys.exit(f"benchmark: {str(error).rstrip()}")


if __name__ == "__main__":
    main()

"""Measures Lockstep against PyTorch on this machine's cores, and prints Markdown tables."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.comparison import compare, print_comparisons
from benchmarks.loader import print_loader
from benchmarks.machine import Machine
from benchmarks.measure import BenchmarkError, time_job
from benchmarks.scaling import print_scaling
from benchmarks.tokenizer import FORTUNES, print_tokenizer
from benchmarks.workloads import FP32, WORKLOADS, Workload


def find_workload(name: str) -> Workload:
    for workload in WORKLOADS:
        if workload.name == name:
            return workload
    names = ", ".join(workload.name for workload in WORKLOADS)
    raise argparse.ArgumentTypeError(f"there is no {name}; choose from {names}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        type=find_workload,
        default=FP32,
        metavar="WORKLOAD",
        help=f"any of {', '.join(workload.name for workload in WORKLOADS)}; by default, "
        "those in fp32",
    )
    parser.add_argument("--scaling", action="store_true", help="also measure scaling over devices")
    parser.add_argument("--photos", type=Path, help="also measure the JPEG loader on this folder")
    parser.add_argument(
        "--tokenizer",
        nargs="?",
        type=Path,
        const=FORTUNES,
        metavar="FILE",
        help="also measure the tokenizer on this text; by default, on Debian's fortunes",
    )
    parser.add_argument("--pairs", type=int, default=3, metavar="N", help="at least 3, the default")
    arguments = parser.parse_args()
    if arguments.pairs < 3:
        parser.error("--pairs: a median needs at least 3")
    return arguments


def first_run(machine: Machine, workload: Workload) -> Path:
    """Resolves the recipe, and brings the binary and its libraries into the page cache."""
    job = machine.lockstep(workload.shortened())
    time_job(job, workload.warmup)
    return job.folders[0]


def benchmark(scratch: Path, arguments: argparse.Namespace) -> None:
    workloads, pairs = arguments.workloads, arguments.pairs
    machine = Machine(scratch, workloads[0])
    runs = {workload: first_run(machine, workload) for workload in workloads}
    results = [compare(machine, workload, run, pairs) for workload, run in runs.items()]
    print(machine.describe(runs[workloads[0]]))
    print_comparisons(results)
    if arguments.scaling:
        print_scaling(machine, workloads, pairs)
    if arguments.photos:
        print_loader(machine, arguments.photos.resolve(), pairs)
    if arguments.tokenizer:
        print_tokenizer(scratch, arguments.tokenizer, pairs)


def main() -> None:
    arguments = parse_arguments()
    try:
        with tempfile.TemporaryDirectory(prefix="lockstep-benchmark-") as scratch:
            benchmark(Path(scratch), arguments)
    except BenchmarkError as error:
        sys.exit(f"benchmark: {error}")


if __name__ == "__main__":
    main()

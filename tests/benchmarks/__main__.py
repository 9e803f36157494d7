"""Measures Lockstep against PyTorch on this machine's cores, and prints Markdown tables."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.comparison import compare, print_comparisons
from benchmarks.machine import Machine
from benchmarks.measure import BenchmarkError, time_job
from benchmarks.scaling import print_scaling
from benchmarks.workloads import WORKLOADS, Workload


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
        default=WORKLOADS,
        metavar="WORKLOAD",
        help=f"any of {', '.join(workload.name for workload in WORKLOADS)}; by default, all",
    )
    parser.add_argument("--scaling", action="store_true", help="also measure scaling over devices")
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


def benchmark(scratch: Path, workloads: list[Workload], pairs: int, scaling: bool) -> None:
    machine = Machine(scratch, workloads[0])
    runs = {workload: first_run(machine, workload) for workload in workloads}
    results = [compare(machine, workload, run, pairs) for workload, run in runs.items()]
    print(machine.describe(runs[workloads[0]]))
    print_comparisons(results)
    if scaling:
        print_scaling(machine, workloads, pairs)


def main() -> None:
    arguments = parse_arguments()
    try:
        with tempfile.TemporaryDirectory(prefix="lockstep-benchmark-") as scratch:
            benchmark(Path(scratch), arguments.workloads, arguments.pairs, arguments.scaling)
    except BenchmarkError as error:
        sys.exit(f"benchmark: {error}")


if __name__ == "__main__":
    main()

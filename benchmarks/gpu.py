"""Measures workloads on one GPU against their peers, within a time limit. gpu-check starts this."""

import argparse
import signal
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.gpu_comparison import Comparison, Setup
from benchmarks.gpu_report import group_section, heading, speed_section
from benchmarks.gpu_workloads import NAMES, Group, select

CLOSING_SHARE = 0.02  # of the time, kept for ending the last processes and removing their files


def deadlines(groups: list[Group], start: float, seconds: float) -> list[float]:
    """They are fixed beforehand, so a group inherits unused time and never takes a later one's."""
    shares = [group.share for group in groups]
    return [start + seconds * sum(shares[: i + 1]) / sum(shares) for i in range(len(shares))]


def publish(setup: Setup, section: str) -> None:
    with (setup.out / "benchmarks.md").open("a") as file:
        print(section, end="\n\n", file=file)
    print(section, end="\n\n", flush=True)


def run(groups: list[Group], setup: Setup, seconds: float) -> bool:
    """Whether Lockstep gave a figure for every workload, and failed in none."""
    ends = deadlines(groups, time.monotonic(), seconds * (1 - CLOSING_SHARE))
    publish(setup, heading(setup))
    comparisons = []
    for group, deadline in zip(groups, ends, strict=True):
        with tempfile.TemporaryDirectory(prefix="lockstep-benchmark-") as scratch:
            comparison = Comparison(group, setup, Path(scratch), deadline)
            comparisons.append(comparison)
            try:
                comparison.measure()
            finally:
                publish(setup, group_section(comparison))
    if len(comparisons) > 1:
        publish(setup, speed_section("All workloads", comparisons))
    return all(side.warmup and not side.failed for each in comparisons for side in each.ours)


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks.gpu", description=__doc__)
    parser.add_argument("name", choices=["all", *NAMES], metavar="NAME", help="%(choices)s")
    parser.add_argument("folder", type=Path, help="for the tables, profiles and logs")
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--libraries", required=True, help="Lockstep's LD_LIBRARY_PATH")
    parser.add_argument("--seconds", type=float, default=540, help="the time for all workloads")
    parser.add_argument("--small", action="store_true", help="only try that both sides run")
    arguments = parser.parse_args()
    if not arguments.seconds > 0:
        parser.error(f"--seconds must be above 0, not {arguments.seconds:g}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    setup = Setup(arguments.binary, arguments.libraries, arguments.folder, arguments.small)
    # Unwinding prints what the current group has measured so far.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(0 if run(select(arguments.name), setup, arguments.seconds) else 1)


if __name__ == "__main__":
    main()

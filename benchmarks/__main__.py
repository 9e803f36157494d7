"""Measures Lockstep against PyTorch on this machine's cores, and prints Markdown tables."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.augment import print_augmentations
from benchmarks.comparison import compare_all, print_comparisons
from benchmarks.loader import print_loader
from benchmarks.machine import Machine
from benchmarks.measure import BenchmarkError
from benchmarks.scaling import print_scaling
from benchmarks.tokenizer import FORTUNES, print_tokenizer
from benchmarks.workloads import GROUPS, WORKLOADS, Workload

CHOICES = GROUPS | {workload.name: [workload] for workload in WORKLOADS}


def find_workloads(name: str) -> list[Workload]:
    if name not in CHOICES:
        raise argparse.ArgumentTypeError(f"there is no {name}; choose from {', '.join(CHOICES)}")
    return CHOICES[name]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        type=find_workloads,
        metavar="WORKLOAD",
        help=f"any of {', '.join(CHOICES)}; by default fp32 and bf16, then scaling in fp32, and "
        "the tokenizer",
    )
    parser.add_argument("--scaling", action="store_true", help="also measure scaling over devices")
    parser.add_argument("--scaling-only", action="store_true", help="that, with no PyTorch model")
    parser.add_argument(
        "--photos", type=Path, help="also measure formats and augmentations on these JPEGs"
    )
    parser.add_argument(
        "--tokenizer",
        nargs="?",
        type=Path,
        const=FORTUNES,
        metavar="FILE",
        help="also measure the tokenizer on this text; by default, on Debian's fortunes",
    )
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    parser.add_argument("--pairs", type=int, default=3, metavar="N", help="at least 3, the default")
    arguments = parser.parse_args()
    if arguments.pairs < 3:
        parser.error("--pairs: a median needs at least 3")
    return arguments


def benchmark(scratch: Path, arguments: argparse.Namespace) -> None:
    workloads = [workload for group in arguments.workloads for workload in group]
    scaled = workloads if arguments.scaling or arguments.scaling_only else []
    text, pairs = arguments.tokenizer, arguments.pairs
    if not workloads:
        workloads, scaled, text = GROUPS["fp32"] + GROUPS["bf16"], GROUPS["fp32"], text or FORTUNES
    machine = Machine(scratch, workloads[0], arguments.avx2)
    print(machine.describe(workloads[0]))
    if not arguments.scaling_only:
        print_comparisons(compare_all(machine, workloads, pairs))
    if scaled:
        print_scaling(machine, scaled, pairs)
    if arguments.photos:
        print_loader(machine, arguments.photos.resolve(), scratch, pairs)
        print_augmentations(arguments.photos, pairs)
    if text:
        print_tokenizer(scratch, text, pairs)


def main() -> None:
    arguments = parse_arguments()
    try:
        with tempfile.TemporaryDirectory(prefix="lockstep-benchmark-") as scratch:
            benchmark(Path(scratch), arguments)
    except BenchmarkError as error:
        sys.exit(f"benchmark: {error}")


if __name__ == "__main__":
    main()

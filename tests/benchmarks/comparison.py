"""Lockstep against PyTorch at its best, in turns, so that both meet the same machine."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.machine import PEERS, PLAIN_PEER, Machine, Peer, plan
from benchmarks.measure import Job, Timing, peak_bytes, time_job
from benchmarks.report import Row, mebibytes, print_table, progress, spread
from benchmarks.workloads import Workload


@dataclass(frozen=True)
class Pair:
    ours: Timing
    theirs: Timing
    ceiling: float


@dataclass(frozen=True)
class Comparison:
    workload: Workload
    tried: dict[Peer, Timing]
    best: Peer
    pairs: list[Pair]
    our_bytes: int
    their_bytes: dict[Peer, int]


def compare(machine: Machine, workload: Workload, run: Path, pairs: int) -> Comparison:
    """`run` is a finished run of the workload, which tells PyTorch what to train."""

    def timed(name: str, job: Job) -> Timing:
        timing = time_job(job, workload.warmup)
        progress(f"{workload.name}: {name}, {timing.samples_per_second:,.1f} samples/s")
        return timing

    short = workload.shortened()
    tried = {
        peer: timed(f"trying {peer.name}", machine.pytorch(short, peer, run)) for peer in PEERS
    }
    best = max(tried, key=lambda peer: tried[peer].samples_per_second)
    measured = []
    for _ in range(pairs):
        ceiling = machine.ceiling()
        ours = timed("Lockstep", machine.lockstep(workload))
        theirs = timed("PyTorch", machine.pytorch(workload, best, run))
        measured.append(Pair(ours, theirs, ceiling))

    progress(f"{workload.name}: memory")
    their_bytes = {
        peer: peak_bytes(machine.pytorch(short, peer, run)) for peer in {best, PLAIN_PEER}
    }
    our_bytes = peak_bytes(machine.lockstep(short))
    return Comparison(workload, tried, best, measured, our_bytes, their_bytes)


def speed_row(result: Comparison) -> Row:
    planned, pairs = plan(result.workload), result.pairs
    ours = [pair.ours.samples_per_second for pair in pairs]
    theirs = [pair.theirs.samples_per_second for pair in pairs]
    ratios = [pair.ours.samples_per_second / pair.theirs.samples_per_second for pair in pairs]
    flops = planned["flops_per_sample"]
    shares = [pair.ours.samples_per_second * flops / pair.ceiling for pair in pairs]
    return {
        "Workload": f"`{result.workload.name}`",
        "Devices": str(planned["devices"]),
        "Lockstep, samples/s": f"{median(ours):,.1f}",
        "PyTorch, samples/s": f"{median(theirs):,.1f}",
        "Ratio": spread(ratios, ".2f"),
        "Ceiling, GFLOP/s": f"{median(pair.ceiling for pair in pairs) / 1e9:,.0f}",
        "Lockstep's share": f"{median(shares):.0%}",
    }


def tried_row(result: Comparison) -> Row:
    row = {"Workload": f"`{result.workload.name}`"}
    for peer, timing in result.tried.items():
        rate = f"{timing.samples_per_second:,.1f}"
        row[peer.name] = f"**{rate}**" if peer == result.best else rate
    return row


def memory_row(result: Comparison) -> Row:
    return {
        "Workload": f"`{result.workload.name}`",
        "Lockstep": mebibytes(result.our_bytes),
        "PyTorch, fastest": mebibytes(result.their_bytes[result.best]),
        f"PyTorch, {PLAIN_PEER.name}": mebibytes(result.their_bytes[PLAIN_PEER]),
        "Against the smaller": f"{result.our_bytes / min(result.their_bytes.values()):.0%}",
    }


def start_row(result: Comparison) -> Row:
    return {
        "Workload": f"`{result.workload.name}`",
        "Lockstep": spread([pair.ours.first_step_seconds for pair in result.pairs], ".2f"),
        "PyTorch, fastest": spread(
            [pair.theirs.first_step_seconds for pair in result.pairs], ".2f"
        ),
    }


def print_comparisons(results: Sequence[Comparison]) -> None:
    print_table(
        "Speed",
        f"Whole steps after a warm-up: medians of {len(results[0].pairs)} pairs of runs, with the "
        "ratio's range.\nThe ceiling is a loop of fp32 multiply-adds on every core at once. The "
        "share counts the model's\nnominal operations, of which a fast algorithm does fewer.",
        [speed_row(result) for result in results],
    )
    print_table(
        "PyTorch at its best",
        "Samples/s in one short run of each; the pairs use the fastest. All have channels-last "
        "tensors, a fused\noptimizer and batches made beforehand, and all but the first have "
        "malloc set to keep freed memory.",
        [tried_row(result) for result in results],
    )
    print_table(
        "Peak memory",
        "MiB over all processes, with shared pages counted once (PSS), sampled in a short run.",
        [memory_row(result) for result in results],
    )
    print_table(
        "Start-up",
        "Seconds from the command to the end of the first step: the pairs' median and range.",
        [start_row(result) for result in results],
    )

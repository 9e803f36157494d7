"""Lockstep against PyTorch at its best, in turns, so that both meet the same machine."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from benchmarks.machine import PEERS, PLAIN_PEER, Machine, Peer, plan
from benchmarks.measure import Job, Timing, peak_bytes, time_job
from benchmarks.report import Row, mebibytes, print_table, progress, spread
from benchmarks.workloads import Workload


@dataclass(frozen=True)
class Pair:
    ours: Timing
    theirs: Timing
    peak: float


@dataclass(frozen=True)
class Comparison:
    workload: Workload
    rival: Workload  # what PyTorch ran
    tried: dict[Peer, Timing]
    best: Peer
    pairs: list[Pair]
    our_bytes: int
    promise_share: float


def compare(
    machine: Machine, workload: Workload, pairs: int, earlier: Sequence[Comparison]
) -> Comparison:
    def timed(name: str, job: Job, watch_memory: bool = False) -> Timing:
        timing = time_job(job, workload.warmup, watch_memory)
        progress(f"{workload.name}: {name}, {timing.samples_per_second:,.1f} samples/s")
        return timing

    # The first run also tells PyTorch what to train.
    first = machine.lockstep(workload)
    our_work = workload.lasting(timed("trying Lockstep", first).steps_per_second)
    run = first.folders[0]
    rival = machine.for_pytorch(workload)
    tried = next((result.tried for result in earlier if result.rival == rival), None) or {
        peer: timed(f"trying {peer.name}", machine.pytorch(rival, peer, run), watch_memory=True)
        for peer in PEERS
    }
    best = max(tried, key=lambda peer: tried[peer].samples_per_second)
    their_work = rival.lasting(tried[best].steps_per_second)
    measured = []
    for _ in range(pairs):
        peak = machine.peak(workload.precision)
        ours = timed("Lockstep", machine.lockstep(our_work))
        theirs = timed("PyTorch", machine.pytorch(their_work, best, run))
        measured.append(Pair(ours, theirs, peak))

    our_bytes = peak_bytes(machine.lockstep(workload))
    profiled = machine.lockstep(our_work, "--profile")
    time_job(profiled, workload.warmup)
    profile = json.loads((profiled.folders[0] / "profile.json").read_text())
    return Comparison(workload, rival, tried, best, measured, our_bytes, profile["promise_share"])


def compare_all(machine: Machine, workloads: Sequence[Workload], pairs: int) -> list[Comparison]:
    results: list[Comparison] = []
    for workload in workloads:
        results.append(compare(machine, workload, pairs, results))
    return results


def speed_row(result: Comparison) -> Row:
    planned, pairs = plan(result.workload), result.pairs
    ours = [pair.ours.samples_per_second for pair in pairs]
    theirs = [pair.theirs.samples_per_second for pair in pairs]
    ratios = [pair.ours.samples_per_second / pair.theirs.samples_per_second for pair in pairs]
    flops = planned["flops_per_sample"]
    shares = [pair.ours.samples_per_second * flops / pair.peak for pair in pairs]
    return {
        "Workload": f"`{result.workload.name}`",
        "Lockstep, samples/s": f"{median(ours):,.1f}",
        "PyTorch, samples/s": f"{median(theirs):,.1f}",
        "Ratio": spread(ratios, ".2f"),
        "Peak, GFLOP/s": f"{median(pair.peak for pair in pairs) / 1e9:,.0f}",
        "Lockstep's share": f"{median(shares):.0%}",
        "Cost of the promise": f"{result.promise_share:.1%}",
    }


def tried_row(result: Comparison) -> Row:
    row = {"Workload": f"`{result.rival.name}`"}
    for peer, timing in result.tried.items():
        rate = f"{timing.samples_per_second:,.1f}"
        row[peer.name] = f"**{rate}**" if peer == result.best else rate
    return row


def memory_row(result: Comparison) -> Row:
    fastest, plain = (result.tried[peer].warmup_bytes for peer in (result.best, PLAIN_PEER))
    return {
        "Workload": f"`{result.workload.name}`",
        "Lockstep": mebibytes(result.our_bytes),
        "PyTorch, fastest": mebibytes(fastest),
        f"PyTorch, {PLAIN_PEER.name}": mebibytes(plain),
        "Against the smaller": f"{result.our_bytes / min(fastest, plain):.0%}",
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
    if any(result.rival != result.workload for result in results):
        print("\nWithout instructions for bf16, PyTorch is fastest in fp32, and runs in that.")
    print_table(
        "Speed",
        f"Whole steps after a warm-up: medians of {len(results[0].pairs)} pairs of runs, with the "
        "ratio's range.\nThe peak is a loop of multiply-adds in that precision, on every core "
        "at once. The share counts\nthe model's nominal operations, of which a fast algorithm does "
        "fewer. The promise's cost is its\nshare of a step, from `run --profile`.",
        [speed_row(result) for result in results],
    )
    print_table(
        "PyTorch at its best",
        "Samples/s in one short run of each; the pairs use the fastest. All have channels-last "
        "tensors, a fused\noptimizer and batches made beforehand, and all but the first have "
        "malloc set to keep freed memory.",
        [tried_row(result) for result in {result.rival: result for result in results}.values()],
    )
    print_table(
        "Peak memory",
        "MiB over all processes, with shared pages counted once (PSS). Lockstep's is of a whole "
        "short run,\nand PyTorch's of its warm-up.",
        [memory_row(result) for result in results],
    )
    print_table(
        "Start-up",
        "Seconds from the command to the end of the first step: the pairs' median and range.",
        [start_row(result) for result in results],
    )

"""What threads buy one CPU device: measured on this machine's cores, and projected onto more."""

import tempfile
from pathlib import Path
from statistics import median

from benchmarks.machine import BINARY, Machine
from benchmarks.measure import BenchmarkError, logged_steps, output_of, time_job
from benchmarks.report import Row, print_table, progress, spread
from benchmarks.workloads import GROUPS, Workload

PAIRS = 5
PROJECTED_THREADS = (2, 4, 16, 64)
PIECES = BINARY.parent / "benchmarks" / "lockstep_pieces"


def on_threads(threads: int) -> tuple[str, str]:
    return ("parallel.devices=1", f"parallel.threads={threads}")


def projected_seconds(machine: Machine, workload: Workload, threads: int) -> float:
    """The time outside the kernels' loops stays as it is."""
    job = machine.lockstep(workload, *on_threads(threads), binary=PIECES)
    measured, projected = map(float, output_of(*job.commands[0]).split()[-2:])
    total: float = logged_steps(job.folders[0])[workload.total_steps]["training_seconds"]
    return total - measured + projected


def threads_row(machine: Machine, workload: Workload) -> Row:
    def rate(threads: int, copies: int = 1) -> float:
        job = machine.lockstep(workload, *on_threads(threads), copies=copies)
        return time_job(job, workload.warmup).samples_per_second

    trial = time_job(machine.lockstep(workload, *on_threads(1)), workload.warmup)
    workload = workload.lasting(trial.steps_per_second)
    speedups, ceilings = [], []
    for _ in range(PAIRS):
        alone = rate(1)
        speedups.append(rate(machine.cores) / alone)
        ceilings.append(rate(1, copies=machine.cores) / alone)
        progress(f"{workload.name}: {speedups[-1]:.2f} of {ceilings[-1]:.2f}")
    row = {
        "Workload": f"`{workload.name}`",
        f"{machine.cores} threads": spread(speedups, ".2f"),
        f"{machine.cores} runs at once": f"{median(ceilings):.2f}",
    }
    one = projected_seconds(machine, workload, 1)
    for threads in PROJECTED_THREADS:
        speedup = one / projected_seconds(machine, workload, threads)
        row[f"Projected on {threads}"] = f"{speedup:.1f}"
    return row


def main() -> None:
    workloads = [workload for workload in GROUPS["fp32"] if not workload.peer_options]
    with tempfile.TemporaryDirectory(prefix="lockstep-threads-") as scratch:
        machine = Machine(Path(scratch), workloads[0], only_avx2=False)
        if machine.cores < 2:
            raise BenchmarkError("threads need two cores")
        rows = [threads_row(machine, workload) for workload in workloads]
    print_table(
        "Threads",
        f"Speed-ups of one device over one thread: medians of {PAIRS} turns, with their range. "
        "Independent runs\nat once are the most that the machine allows. A projection counts "
        "each loop's pieces, and leaves out\nmemory bandwidth and the cost of waking threads.",
        rows,
    )


if __name__ == "__main__":
    main()

"""N devices in one run against N runs of one device each, which have nothing to exchange."""

from collections.abc import Sequence
from statistics import median

from benchmarks.machine import Machine, plan
from benchmarks.measure import BenchmarkError, peak_bytes, time_job
from benchmarks.report import Row, mebibytes, print_table, progress, spread
from benchmarks.workloads import Workload

MODES = ("threads", "processes")


def scaling_row(machine: Machine, workload: Workload, mode: str, pairs: int) -> Row:
    devices, planned = machine.cores, plan(workload)
    if devices < 2:
        raise BenchmarkError("scaling needs two cores")
    micro = min(planned["micro_batch"], max(1, planned["global_batch"] // devices))
    common = (f"parallel.mode={mode}", "parallel.threads=1", f"batch.micro={micro}")
    one = (*common, "parallel.devices=1")
    many = (*common, f"parallel.devices={devices}")

    rate = time_job(machine.lockstep(workload, *many), workload.warmup).steps_per_second
    joint_work, separate_work = workload.lasting(rate), workload.lasting(rate / devices)
    together, apart = [], []
    for _ in range(pairs):
        joint = time_job(machine.lockstep(joint_work, *many), workload.warmup)
        separate = time_job(machine.lockstep(separate_work, *one, copies=devices), workload.warmup)
        together.append(joint.samples_per_second)
        apart.append(separate.samples_per_second)
        progress(f"{workload.name}: {mode}, {together[-1]:,.1f} of {apart[-1]:,.1f} samples/s")

    one_bytes = peak_bytes(machine.lockstep(workload, *one))
    many_bytes = peak_bytes(machine.lockstep(workload, *many))
    return {
        "Workload": f"`{workload.name}`",
        "Mode": mode,
        "N": str(devices),
        "N devices, samples/s": f"{median(together):,.1f}",
        "N runs, samples/s": f"{median(apart):,.1f}",
        "Share": spread([a / b for a, b in zip(together, apart, strict=True)], ".0%"),
        "One device, MiB": mebibytes(one_bytes),
        "Each added device, MiB": mebibytes((many_bytes - one_bytes) / (devices - 1)),
    }


def print_scaling(machine: Machine, workloads: Sequence[Workload], pairs: int) -> None:
    distinct = [workload for workload in workloads if not workload.peer_options]
    print_table(
        "Scaling",
        "One run on N devices against N independent one-device runs at once, which is the most "
        f"that this\nmachine allows: medians of {pairs} pairs, with the share's range. Memory is "
        "peak PSS over all processes.",
        [scaling_row(machine, workload, mode, pairs) for workload in distinct for mode in MODES],
    )

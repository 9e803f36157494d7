"""Decoding and augmenting JPEGs on one core, against torchvision with Pillow."""

import sys
import time
from pathlib import Path
from statistics import median

from benchmarks.machine import Machine
from benchmarks.measure import output_of, time_job
from benchmarks.report import print_table, progress, spread
from benchmarks.workloads import Workload

BATCH = 32


def peer_rate(photos: Path, workload: Workload) -> float:
    """Images per second as bytes, which leaves out the conversion that Lockstep's rate includes."""
    import torch
    from torchvision import datasets, transforms  # type: ignore[import-untyped]

    torch.set_num_threads(1)
    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    images = datasets.ImageFolder(photos, transforms.Compose([*steps, transforms.PILToTensor()]))
    order = torch.randint(len(images), (workload.total_steps, BATCH)).tolist()
    start = 0.0
    for step, indices in enumerate(order):
        if step == workload.warmup:
            start = time.perf_counter()
        torch.stack([images[index][0] for index in indices])
    return workload.steps * BATCH / (time.perf_counter() - start)


def loader_workload(photos: str) -> Workload:
    overrides = (f"data.train='{photos.replace(chr(39), 2 * chr(39))}'", f"batch.global={BATCH}")
    return Workload("jpeg", recipe="jpeg", warmup=5, steps=60, overrides=overrides)


def print_loader(machine: Machine, photos: Path, pairs: int) -> None:
    workload = loader_workload(str(photos))
    ours, theirs = [], []
    for _ in range(pairs):
        ours.append(time_job(machine.lockstep(workload), workload.warmup).samples_per_second)
        theirs.append(float(output_of(sys.executable, "-m", __name__, photos)))
        progress(f"jpeg: {ours[-1]:,.0f} against {theirs[-1]:,.0f} images/s")
    row = {
        "Photos": f"`{photos.name}`",
        "Lockstep, images/s": f"{median(ours):,.0f}",
        "torchvision, images/s": f"{median(theirs):,.0f}",
        "Ratio": spread([a / b for a, b in zip(ours, theirs, strict=True)], ".2f"),
    }
    print_table(
        "JPEG loader",
        f"A random resized crop to 224x224 and a flip, on one core: medians of {pairs} pairs. "
        "Lockstep's time\nincludes training a model of a few weights.",
        [row],
    )


if __name__ == "__main__":
    print(peer_rate(Path(sys.argv[1]), loader_workload(sys.argv[1])))

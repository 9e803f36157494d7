"""Runs trainers, and measures them all alike: from outside, and through metrics.jsonl."""

import json
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil


class BenchmarkError(Exception):
    pass


@dataclass(frozen=True)
class Job:
    """Commands that run at once, and the folders in which they log steps."""

    commands: list[list[str]]
    folders: list[Path]
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Timing:
    samples_per_second: float
    first_step_seconds: float


def output_of(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise BenchmarkError(f"{shlex.join(map(str, command))} failed:\n{result.stderr}")
    return result.stdout


@contextmanager
def running(job: Job) -> Iterator[tuple[list[int], Callable[[], bool]]]:
    """Yields the processes' ids, and a test of whether any still runs that raises on a failure."""
    with ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile("a+"))
        processes = []
        for command in job.commands:
            process = subprocess.Popen(
                command, env=os.environ | job.environment, stdout=log, stderr=log
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            processes.append(process)

        def busy() -> bool:
            statuses = [process.poll() for process in processes]
            for command, status in zip(job.commands, statuses, strict=True):
                if status:
                    log.seek(0)
                    raise BenchmarkError(f"{shlex.join(command)} gave {status}:\n{log.read()}")
            return None in statuses

        yield [process.pid for process in processes], busy


def rate_after(warmup: int, folder: Path) -> float:
    """Samples per second, from the end of step `warmup` to the end of the last step."""
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    steps = {line["step"]: line for line in lines if line["split"] == "train"}
    first, last = steps[warmup], steps[max(steps)]
    seconds: float = last["training_seconds"] - first["training_seconds"]
    samples: int = last["samples"] - first["samples"]
    return samples / seconds


def time_job(job: Job, warmup: int) -> Timing:
    """The rate is summed over the job's folders."""
    metrics = job.folders[0] / "metrics.jsonl"
    start = time.perf_counter()
    with running(job) as (_, busy):
        while busy() and not (metrics.exists() and metrics.stat().st_size):
            time.sleep(0.002)
        first_step = time.perf_counter() - start
        while busy():
            time.sleep(0.2)
    return Timing(sum(rate_after(warmup, folder) for folder in job.folders), first_step)


def resident_bytes(pids: Sequence[int]) -> int:
    """The PSS of these processes and their descendants, in which a shared page counts once."""
    total = 0
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(pid)
            for process in (parent, *parent.children(recursive=True)):
                total += process.memory_full_info().pss
    return total


def peak_bytes(job: Job) -> int:
    """Takes a run of its own, since reading a process's page tables slows it."""
    peak = 0
    with running(job) as (pids, busy):
        while busy():
            peak = max(peak, resident_bytes(pids))
            time.sleep(0.01)
    return peak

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
from typing import Any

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
    steps_per_second: float
    first_step_seconds: float
    warmup_bytes: int  # the peak until the warm-up ended, if that was watched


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


def logged_steps(folder: Path) -> dict[int, Any]:
    """By number. A line that is still being written is left out."""
    metrics = folder / "metrics.jsonl"
    lines = metrics.read_text().split("\n")[:-1] if metrics.exists() else []
    return {line["step"]: line for line in map(json.loads, lines) if line["split"] == "train"}


def rate_after(warmup: int, folder: Path, unit: str) -> float:
    """So many of `unit` a second, from the end of step `warmup` to the end of the last step."""
    steps = logged_steps(folder)
    first, last = steps[warmup], steps[max(steps)]
    seconds: float = last["training_seconds"] - first["training_seconds"]
    count: int = last[unit] - first[unit]
    return count / seconds


def time_job(job: Job, warmup: int, watch_memory: bool = False) -> Timing:
    """The rate of samples is summed over the job's folders. Watching memory slows the warm-up."""
    folder, peak = job.folders[0], 0
    start = time.perf_counter()
    with running(job) as (pids, busy):

        def await_step(step: int) -> float:
            nonlocal peak
            while busy() and max(logged_steps(folder), default=0) < step:
                peak = max(peak, resident_bytes(pids) if watch_memory else 0)
                time.sleep(0.02 if watch_memory else 0.002)
            return time.perf_counter() - start

        first_step = await_step(1)
        if watch_memory:
            await_step(warmup)
        while busy():
            time.sleep(0.1)
    samples = sum(rate_after(warmup, each, "samples") for each in job.folders)
    return Timing(samples, rate_after(warmup, folder, "step"), first_step, peak)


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
    """To the very end, so it takes a run of its own: reading a process's page tables slows it."""
    peak = 0
    with running(job) as (pids, busy):
        while busy():
            peak = max(peak, resident_bytes(pids))
            time.sleep(0.01)
    return peak

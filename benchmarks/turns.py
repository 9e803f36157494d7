"""Trainers that take turns on one GPU.

Each process trains without end and is suspended between its turns, so that it starts up and
compiles only once. A turn lasts for a time, whatever the speed, and no wait outlasts the deadline.
"""

import ctypes
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.measure import BenchmarkError, logged_steps

PR_SET_PDEATHSIG = 1
POLL_SECONDS = 0.05


class OutOfTime(BenchmarkError):
    def __init__(self) -> None:
        super().__init__("ran out of time")


@dataclass(frozen=True)
class Turn:
    seconds: float  # that are timed, at least
    # Not timed: the suspension itself, the steps that were queued before it, and the time in which
    # the GPU finishes what the other side had queued.
    settle_steps: int
    settle_seconds: float


@dataclass(frozen=True)
class Rate:
    """For each second."""

    samples: float
    tokens: float  # 0 unless they are logged


def check_time(deadline: float) -> None:
    """A deadline is a value of time.monotonic()."""
    if time.monotonic() > deadline:
        raise OutOfTime


def die_with_parent() -> None:
    """Or a trainer would hold the GPU for ever once the benchmark had been killed."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


@dataclass(frozen=True)
class Process:
    popen: subprocess.Popen[bytes]
    log: Path

    def send(self, number: signal.Signals) -> None:
        """To its children too, such as the workers of torch.compile."""
        with suppress(ProcessLookupError):
            os.killpg(self.popen.pid, number)

    def failure(self) -> BenchmarkError:
        lines = self.log.read_text(errors="replace").strip().splitlines() or ["no output"]
        status = self.popen.returncode
        return BenchmarkError(f"failed with status {status}: {lines[-1]} (see {self.log.name})")

    def finish(self, deadline: float) -> None:
        try:
            if self.popen.wait(deadline - time.monotonic()):
                raise self.failure()
        except subprocess.TimeoutExpired:
            raise OutOfTime from None

    def await_line(self, run: Path, wanted: Callable[[Any], bool], deadline: float) -> Any:
        """The first line of the run's metrics.jsonl that is wanted."""
        while self.popen.poll() is None:
            if line := next(filter(wanted, logged_steps(run).values()), None):
                return line
            check_time(deadline)
            time.sleep(POLL_SECONDS)
        raise self.failure()

    def take_turn(self, run: Path, turn: Turn, deadline: float) -> Rate:
        """Lets it train for a turn, and suspends it. `run` is the folder in which it logs steps."""

        def await_later(start: Any, steps: int, seconds: float) -> Any:
            step, clock = start["step"] + steps, start["training_seconds"] + seconds
            return self.await_line(
                run,
                lambda line: line["step"] >= step and line["training_seconds"] >= clock,
                deadline,
            )

        before = max(logged_steps(run), default=0)
        self.send(signal.SIGCONT)
        try:
            resumed = self.await_line(run, lambda line: line["step"] > before, deadline)
            first = await_later(resumed, turn.settle_steps, turn.settle_seconds)
            last = await_later(first, 1, turn.seconds)
        finally:
            self.send(signal.SIGSTOP)
        seconds = last["training_seconds"] - first["training_seconds"]
        counts = (last.get(unit, 0) - first.get(unit, 0) for unit in ("samples", "tokens"))
        return Rate(*(count / seconds for count in counts))


@contextmanager
def started(command: list[str], environment: dict[str, str], log: Path) -> Iterator[Process]:
    with log.open("w") as output:
        popen = subprocess.Popen(
            command,
            env=os.environ | environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=die_with_parent,
        )
    process = Process(popen, log)
    try:
        yield process
    finally:
        process.send(signal.SIGKILL)
        # A process that is stuck in the driver may never end.
        with suppress(subprocess.TimeoutExpired):
            popen.wait(5)

"""Measures one group of workloads by a deadline. What fails is noted, and the rest goes on."""

import json
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.gpu_workloads import RECIPES, Group, Measured, Workload
from benchmarks.measure import BenchmarkError
from benchmarks.report import progress
from benchmarks.turns import OutOfTime, Process, Rate, Turn, check_time, started


@dataclass(frozen=True)
class Method:
    pairs: int
    turn: Turn
    profile_steps: int  # for each step of the group's log_every
    peer_device: str


# A GPU's results are read two steps late.
FULL = Method(3, Turn(1.5, settle_steps=4, settle_seconds=0.25), 10, "cuda")
SMALL = Method(1, Turn(0, settle_steps=0, settle_seconds=0), 2, "cpu")
SMALL_SAMPLES = 1000  # one for each of ImageNet's classes

# Only training steps are timed. The rate changes no timing, and a low one keeps random labels from
# diverging.
TIMING_ONLY = (
    "parallel={backend: cuda, devices: 1}",
    "data.valid=null",
    "train={duration: 1000000 steps, eval_every: never, checkpoint_every: never, best_by: null}",
    "lr={base: 1e-5, warmup: 0, schedule: constant, milestones: null, final_fraction: null}",
)
# In place of a download: one step on the CPU writes weights of the right names and shapes.
RANDOM_DINOV2 = (
    str(RECIPES / "bench/untuned/dinov2.yaml"),
    "data={samples: 2, size: 14}",
    "optimizer=sgd",
    "batch={global: 2, micro: 2}",
    "train={duration: 1 step, precision: fp32}",
    "lr.base=0",
    "parallel.backend=cpu",
)


@dataclass(frozen=True)
class Setup:
    binary: Path
    libraries: str  # Lockstep's LD_LIBRARY_PATH
    out: Path
    small: bool

    @property
    def method(self) -> Method:
        return SMALL if self.small else FULL


@dataclass
class Side:
    """What is known so far of one of our workloads, or of the peer."""

    name: str
    warmup: Rate | None = None  # of a first turn, which is in no pair
    rates: list[Rate] = field(default_factory=list)  # one for each round
    recipe: str = ""  # as the run resolved it
    profile: Any = None
    summary: Any = None
    notes: list[str] = field(default_factory=list)
    failed: bool = False  # for another reason than time

    @property
    def best_rates(self) -> list[Rate]:
        """The warm-up's is better than none."""
        return self.rates or ([self.warmup] if self.warmup else [])


@contextmanager
def noting_failure(side: Side, subject: str) -> Iterator[None]:
    try:
        yield
    except (BenchmarkError, ImportError, OSError) as error:
        said = error if isinstance(error, BenchmarkError) else f"failed: {error}"
        side.notes.append(f"{subject} {said}")
        side.failed |= not isinstance(error, OutOfTime)
        progress(f"{side.name}: {side.notes[-1]}")


class Comparison:
    def __init__(self, group: Group, setup: Setup, scratch: Path, deadline: float) -> None:
        self.group, self.setup, self.scratch, self.deadline = group, setup, scratch, deadline
        self.ours = [Side(workload.name) for workload in group.workloads]
        self.peer = Side(f"{self.ours[0].name}-pytorch")
        self.log_every = 1 if setup.small else group.log_every
        self.words: dict[str, list[str]] = {}  # by workload: its recipe and overrides
        self.trainers: dict[str, Process] = {}  # by side, while they can take another turn

    def measure(self) -> None:
        """Our own figures and profiles come first, since the peer may take all the time left."""
        with ExitStack() as processes:
            for index, workload in enumerate(self.group.workloads):
                side, deadline = self.ours[index], self.part_of_time_left(len(self.ours) - index)
                with noting_failure(side, "Lockstep"):
                    check_time(deadline)
                    self.words[side.name] = self.prepare(workload, deadline)
                    # First, since the GPU may not hold a large model twice.
                    with noting_failure(side, "The profile"):
                        self.profile(side, (time.monotonic() + deadline) / 2)
                    self.start_ours(processes, side, deadline)
            running = [side for side in self.ours if side.name in self.trainers]
            if running and isinstance(self.group.peer, Measured):
                with noting_failure(self.peer, "PyTorch"):
                    self.start_peer(processes, running[0], self.group.peer)
            self.take_pairs()

    def part_of_time_left(self, parts: int) -> float:
        """An earlier deadline, so that a process that hangs leaves time for the others."""
        now = time.monotonic()
        return now + (self.deadline - now) / parts

    def take_pairs(self) -> None:
        """A round pairs each of our workloads with the same turn of the peer."""
        for side in [*self.ours, self.peer] * self.setup.method.pairs:
            if side.name in self.trainers and time.monotonic() < self.deadline:
                with noting_failure(side, "PyTorch" if side is self.peer else "Lockstep"):
                    process = self.trainers.pop(side.name)
                    side.rates.append(self.take_turn(side, process, self.deadline))

    def take_turn(self, side: Side, process: Process, deadline: float) -> Rate:
        rate = process.take_turn(self.scratch / side.name, self.setup.method.turn, deadline)
        self.trainers[side.name] = process
        with (self.setup.out / "turns.jsonl").open("a") as file:
            line = {"side": side.name, "warmup": not side.warmup, "per_second": asdict(rate)}
            print(json.dumps(line), file=file)
        progress(f"{side.name}: {rate.samples:,.1f} samples/s")
        return rate

    def lockstep_run(self, run: Path, *words: str) -> AbstractContextManager[Process]:
        command = [str(self.setup.binary), "run", *words, "--out", str(run)]
        environment = {"LD_LIBRARY_PATH": self.setup.libraries}
        return started(command, environment, self.setup.out / f"{run.name}.log")

    def prepare(self, workload: Workload, deadline: float) -> list[str]:
        """Writes what the recipe reads, and returns it with its overrides."""
        words = [str(RECIPES / f"{workload.recipe}.yaml"), *workload.overrides, *TIMING_ONLY]
        words.append(f"train.log_every={self.log_every} steps")
        if stand_in := workload.stand_in:
            folder = self.scratch / f"{workload.name}-data"
            folder.mkdir()
            words += stand_in.write(folder, SMALL_SAMPLES if self.setup.small else stand_in.samples)
        if workload.pretrained:
            run = self.scratch / f"{workload.name}-weights"
            with self.lockstep_run(run, *RANDOM_DINOV2) as process:
                process.finish(deadline)
            words.append(f"model.weights={run}")
        if self.setup.small:
            words += ["batch={global: 2, micro: 2}", *self.group.small]
        return words

    def start_ours(self, processes: ExitStack, side: Side, deadline: float) -> None:
        run = self.scratch / side.name
        process = processes.enter_context(self.lockstep_run(run, *self.words[side.name]))
        side.warmup = self.take_turn(side, process, deadline)
        side.recipe = (run / "recipe.yaml").read_text()

    def profile(self, side: Side, deadline: float) -> None:
        run = self.scratch / f"{side.name}-profile"
        steps = self.setup.method.profile_steps * self.log_every
        words = [*self.words[side.name], f"train.duration={steps} steps", "--profile"]
        with self.lockstep_run(run, *words) as process:
            process.finish(deadline)
        shutil.copy(run / "profile.json", self.setup.out / f"{run.name}.json")
        side.profile = json.loads((run / "profile.json").read_text())
        side.summary = json.loads((run / "summary.json").read_text())

    def start_peer(self, processes: ExitStack, like: Side, peer: Measured) -> None:
        run, out = self.scratch / like.name, self.scratch / self.peer.name
        out.mkdir()
        command = [sys.executable, "-m", "benchmarks.gpu_peer", str(run), str(out)]
        command += [f"--parameters={like.summary['parameters']}"] if like.summary else []
        command += [f"--device={self.setup.method.peer_device}"]
        command += ["--compile"] if peer.compiled else []
        # PyTorch keeps the caller's libraries, but cannot start with the simulator's.
        environment = {"LD_LIBRARY_PATH": ""} if self.setup.small else {}
        log = self.setup.out / f"{self.peer.name}.log"
        process = processes.enter_context(started(command, environment, log))
        self.peer.warmup = self.take_turn(self.peer, process, self.deadline)

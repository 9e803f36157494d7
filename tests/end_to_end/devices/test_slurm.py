"""The shipped batch script and the manual's job array, under a real Slurm."""

import csv
import re
import time

import pytest
import yaml
from jobs import checkpoints, endless, held, outcome, wait_until
from slurm import running_slurm

from harness import BUILD, ROOT, Run, read_tensors, small

SCRIPT = ROOT / "recipes/slurm.sbatch"
TWO_TASKS = ["--nodes=1", "--ntasks-per-node=2", "--gpus-per-node=2", "--cpus-per-task=1"]


@pytest.fixture(scope="module")
def slurm():
    with running_slurm() as cluster:
        yield cluster


class Batch(Run):
    """A run of recipes/slurm.sbatch, with a task on each of two simulated GPUs."""

    def __init__(self, slurm, gpus, recipe):
        self.slurm = slurm
        self.folder = gpus.folder / "a run"
        self.log = gpus.folder / "slurm.out"
        self.job = slurm.submit(
            gpus, *TWO_TASKS, SCRIPT, gpus.recipe(recipe), self.folder, "seed=7"
        )

    @property
    def output(self):
        return self.log.read_text()

    @property
    def steps(self):
        path = self.folder / "metrics.jsonl"
        return path.read_bytes().count(b"\n") if path.exists() else 0

    @property
    def saved(self):
        return max(checkpoints(self.folder), default=0)

    def advance(self):
        goal = max(self.steps, self.saved) + 3

        def has_advanced():
            assert self.slurm.field(self.job, "JobState") in (["PENDING"], ["RUNNING"]), self.output
            return self.steps >= goal

        wait_until(has_advanced, pause=0.1)

    def stops_as(self, state, *command):
        """The command must cost no step, even where the files take a while to write."""
        self.advance()
        steps = self.steps
        with held(self.folder / "summary.json.partial") as is_waiting:
            self.slurm(*command, self.job)
            wait_until(is_waiting)
            time.sleep(1)
        assert self.slurm.wait(self.job) == [state], self.output
        assert steps <= self.saved == self.summary["steps"], self.output


@pytest.fixture
def gpus(lockstep):
    if not (BUILD / "lockstep-mpi.so").exists():
        pytest.skip("this needs a build that found MPI")
    return lockstep.simulating(2)


def test_two_tasks_give_the_bytes_of_a_lone_run(slurm, gpus):
    run = Batch(slurm, gpus, small())
    assert slurm.finish(run.job) == ["COMPLETED"], run.output
    hardware = run.summary["hardware"]
    assert (hardware["devices"], hardware["transport"]) == (2, "nccl")
    assert outcome(run.folder) == outcome(gpus.run(small(), "seed=7", "parallel.devices=1").folder)


def saved_state(run):
    """The last checkpoint's weights and optimizer state."""
    *_, path = checkpoints(run.folder).values()
    return {name: x.tobytes() for name, x in read_tensors(path).items() if x.dtype == "f4"}


def test_a_job_that_is_signalled_requeued_and_cancelled_loses_no_step(slurm, gpus):
    run = Batch(slurm, gpus, endless())
    run.advance()
    slurm("scancel", "--signal=USR1", run.job)
    wait_until(lambda: run.saved)

    # What Slurm sends before the time limit, which it checks too seldom to wait for here.
    (warning,) = re.findall(r"^#SBATCH --signal=B:(\w+)@", SCRIPT.read_text(), re.MULTILINE)
    run.stops_as("PENDING", "scancel", "--batch", f"--signal={warning}")
    slurm.release(run.job)
    run.stops_as("PENDING", "scontrol", "requeue")  # as in a preemption
    slurm.release(run.job)
    run.stops_as("CANCELLED", "scancel")

    assert run.output.count("from the checkpoint of step") == 2
    alone = gpus.run(endless(), "seed=7", "parallel.devices=1", f"--steps={run.saved}")
    assert saved_state(run) == saved_state(alone)
    assert run.series("loss") == alone.series("loss")


def test_a_job_array_fills_one_sweep(slurm, lockstep):
    manual = (ROOT / "docs/sweeps.md").read_text()
    (script,) = re.findall(r"```sh\n((?:#!.*\n)?#SBATCH --array.*\n.*\n)```", manual)
    (lockstep.folder / "array.sbatch").write_text(script.replace("/8", "/3"))
    recipe = small(sweep={"grid": {"lr.base": [0.001, 0.01], "seed": [1, 2]}})
    (lockstep.folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    job = slurm.submit(lockstep, "--array=0-2", "--gpus=1", "array.sbatch")
    assert slurm.finish(job) == ["COMPLETED"] * 3, (lockstep.folder / "slurm.out").read_text()

    lockstep("sweep", "recipe.yaml", "--out", "runs/whole")
    array, whole = (lockstep.folder / "runs" / name for name in ("array", "whole"))
    trials = [path.name for path in whole.glob("trial-*")]
    assert len(trials) == 4
    assert all(outcome(array / trial) == outcome(whole / trial) for trial in trials)

    def ranking(sweep):
        with (sweep / "results.csv").open() as file:
            return [(row["rank"], row["status"], row["valid_loss"]) for row in csv.DictReader(file)]

    assert ranking(array) == ranking(whole)

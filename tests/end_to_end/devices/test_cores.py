"""How devices and threads divide the cores. Larger machines are in tests/unit/train_cores.c."""

import json
import os
import re

import pytest
import yaml
from jobs import rewind

from harness import Run, assert_mentions, samples, small

CORES = sorted(os.sched_getaffinity(0))[:2]
ON_TWO = {"prefix": ["taskset", "-c", ",".join(map(str, CORES))]}
ON_ONE = {"prefix": ["taskset", "-c", CORES[0]]}

pytestmark = pytest.mark.skipif(len(CORES) < 2, reason="this needs two cores")


def sizeable(micro_batches):
    """Kernels that are worth splitting."""
    conv = {"conv": {"channels": 32, "kernel": 3, "padding": 1}}
    return small(
        data={"format": "synthetic", "samples": 64, "size": 16, "channels": 3, "classes": 4},
        model={"layers": [conv, "relu", conv, "relu", "global_avg_pool", "flatten", {"linear": 4}]},
        batch={"global": 8 * micro_batches, "micro": 8},
        train={"duration": "2 steps"},
    )


def split(found):
    return found["devices"], found["threads"]


@pytest.mark.parametrize(
    ("recipe", "overrides", "expected"),
    [
        (sizeable(1), [], (1, 2)),
        (sizeable(3), [], (1, 2)),
        (sizeable(4), [], (2, 1)),
        (small(), ["batch.global=24", "batch.micro=8"], (2, 1)),
        (sizeable(3), ["parallel.mode=processes"], (1, 2)),
        (sizeable(4), ["parallel.devices=1"], (1, 2)),
        (sizeable(4), ["parallel.threads=2"], (1, 2)),
        (sizeable(3), ["parallel.threads=1"], (2, 1)),
    ],
)
def test_auto_fills_the_cores(lockstep, recipe, overrides, expected):
    plan = lockstep.plan(recipe, *overrides, **ON_TWO)
    assert (split(plan), plan["warnings"]) == (expected, [])
    assert split(lockstep.run(recipe, *overrides, **ON_TWO).summary["hardware"]) == expected
    assert split(lockstep.plan(recipe, **ON_ONE)) == (1, 1)


def test_threads_are_told_and_idle_cores_are_not(lockstep):
    run = lockstep.run(sizeable(1), **ON_TWO)
    assert "threads  2 for each device, on 2 usable cores" in run.result.stderr
    assert "idle " not in run.result.stderr
    assert "1 cpu device of 2 threads" in (run.folder / "report.html").read_text()
    assert run.recipe["parallel"]["threads"] == "auto"


def test_more_than_the_cores_is_allowed_with_a_warning(lockstep):
    plan = lockstep.plan(sizeable(4), "parallel.devices=3", **ON_TWO)
    assert split(plan) == (3, 1)
    assert "3 devices share 2 cores" in plan["warnings"][0]
    run = lockstep.run(sizeable(4), "parallel.threads=16", **ON_TWO)
    assert split(run.summary["hardware"]) == (1, 16)
    assert "16 threads share 2 cores" in run.result.stderr
    assert_mentions(lockstep.refusal(small(), "parallel.threads=0"), "parallel.threads", "auto")


@pytest.mark.parametrize("command", ["eval", "predict"])
def test_saved_weights_are_used_on_threads_too(lockstep, command):
    """They share the placement with training, which says when its threads are too many."""
    run = lockstep.run(sizeable(1))
    inputs = lockstep.array(abs(64 * samples(2, [16, 16, 3])[0]).astype("u1"))
    words = [inputs] if command == "predict" else ["--split=train"]
    alone = lockstep(command, run.folder, *words, "--json", **ON_ONE)
    crowded = lockstep(command, run.folder, *words, "parallel.threads=3", "--json", **ON_TWO)
    assert "3 threads share 2 cores" in crowded.stderr
    assert crowded.stdout == alone.stdout


def test_gpus_ignore_threads(lockstep):
    plan = lockstep.simulating(2).plan(sizeable(4), "parallel.threads=16")
    assert (split(plan), plan["warnings"]) == ((2, 1), [])


def test_a_run_resumes_on_other_threads_and_without_the_key(lockstep):
    run = lockstep.run(small(), "train.checkpoint_every=4 steps", "parallel.threads=1")
    weights, recipe = run.weights, run.recipe
    del recipe["parallel"]["threads"]
    (run.folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    rewind(run.folder, 8)
    lockstep("resume", run.folder, "parallel.devices=1", **ON_TWO)
    assert (run.weights, split(run.summary["hardware"])) == (weights, (1, 2))


def test_the_plan_counts_each_threads_scratch(lockstep):
    few, many = (
        lockstep.plan(sizeable(1), f"parallel.threads={threads}")["host_bytes"]
        for threads in (1, 65)
    )
    assert 1 < (many - few) / 64 / 2**20 < 8


def test_scale_holds_the_threads_and_then_varies_them(lockstep):
    def scale(*words):
        recipe = lockstep.recipe(sizeable(3))
        return lockstep("scale", recipe, "--seconds=0", *words, **ON_TWO).stdout

    out = lockstep.fresh("scale")
    found = json.loads(scale("--json", "--out", out))
    assert {split(trial) for trial in found["trials"]} == {(1, 2)}
    trials = found["thread_trials"]
    assert [split(trial) for trial in trials] == [(1, 1), (1, 2), (2, 1)]
    speedup = trials[1]["samples_per_second"] / trials[0]["samples_per_second"]
    assert (trials[1]["speedup"], 2 * trials[1]["efficiency"]) == pytest.approx((speedup, speedup))
    assert "against one core" in (out / "report.html").read_text()

    found = json.loads(scale("--json", "parallel.devices=2"))
    assert {split(trial) for trial in found["trials"]} == {(1, 1), (2, 1)}
    assert re.search(r"devices x threads.*\n +1 x 1 .*\n +1 x 2 ", scale())


@pytest.mark.parametrize(
    ("micro_batches", "words", "expected"),
    [
        (1, ["seed=1,2"], [(1, 1), (1, 1)]),
        (1, ["seed=1,2", "parallel.devices=1"], [(1, 2), (1, 2)]),
        (1, ["seed=1,2", "parallel.threads=2"], [(1, 2), (1, 2)]),
        (1, ["sweep.grid={seed: [1]}"], [(1, 2)]),
        (4, ["sweep.grid={seed: [1]}"], [(2, 1)]),
        (1, ["parallel.threads=1,2"], [(1, 1), (1, 2)]),
    ],
)
def test_a_sweep_divides_the_cores(lockstep, micro_batches, words, expected):
    out = lockstep.fresh("sweep")
    recipe = lockstep.recipe(sizeable(micro_batches))
    said = lockstep("sweep", recipe, *words, "--out", out, **ON_TWO).stderr
    trials = [Run(folder, None) for folder in sorted(out.glob("trial-*"))]
    assert [split(trial.summary["hardware"]) for trial in trials] == expected
    assert ("up to 2 trials at a time" in said) == (len(words) == 1 and "parallel" not in words[0])
    if "parallel.threads" not in str(words):
        assert trials[0].recipe["parallel"]["threads"] == "auto"


def test_a_report_compares_unequal_devices_by_their_cores(lockstep):
    runs = [lockstep.run(sizeable(1), f"parallel.threads={threads}") for threads in (1, 2)]
    lockstep("report", *(run.folder for run in runs))
    assert_mentions((lockstep.folder / "report.html").read_text(), ">cores<", "of 2 threads")


def test_a_process_without_a_micro_batch_leaves_its_core_to_another(lockstep):
    recipe = small(
        data={"format": "synthetic", "samples": 256, "size": 16, "channels": 1, "classes": 4},
        model={"layers": ["flatten", {"linear": 300}, "relu", {"linear": 4}]},
        batch={"global": 256},
        train={"duration": "2 steps"},
    )
    run = lockstep.run(recipe, "parallel.mode=processes", **ON_TWO)
    assert split(run.summary["hardware"]) == (2, 2)
    assert "warning" not in run.result.stderr
    assert run.weights == lockstep.run(recipe, **ON_ONE).weights


def test_the_plan_counts_the_scratch_of_each_thread(lockstep):
    """In bf16, a pool's gradient sums a whole sample in fp32: here 16 MiB."""
    layers = [{"conv": {"channels": 64, "kernel": 1}}, {"max_pool": 2}, "global_avg_pool"]
    recipe = small(
        data={"format": "synthetic", "samples": 8, "size": 256, "channels": 1, "classes": 4},
        model={"layers": [*layers, "flatten", {"linear": 4}]},
        batch={"global": 2},
        train={"duration": "2 steps", "precision": "bf16"},
    )
    one, many = (lockstep.plan(recipe, f"parallel.threads={n}")["host_bytes"] for n in (1, 11))
    assert many - one >= 10 * 15 * 2**20

"""The default micro-batch, which is larger where each would mostly pay for its gradient."""

import json
import os
import shlex

import pytest
import yaml
from jobs import on, rewind

from harness import Run, assert_mentions, small

LAYERS = ["flatten", {"linear": 32}, "relu", {"dropout": 0.25}, {"linear": 4}]
DATA = {"format": "synthetic", "samples": 1280, "size": 8, "channels": 3, "classes": 4}


def perceptron(layers=LAYERS):
    return small(
        data=DATA | {"valid": "20%"},
        model={"layers": layers},
        batch={"global": 256},
        train={"duration": "4 steps", "checkpoint_every": "2 steps", "log_every": "1 step"},
    )


def convolving(padding):
    """Each weight is used at 4 places, or with padding at 16."""
    conv = {"channels": 64, "kernel": 7, "padding": padding}
    return perceptron([{"conv": conv}, "global_avg_pool", "flatten", {"linear": 4}])


@pytest.mark.parametrize(
    ("recipe", "overrides", "micro"),
    [
        (perceptron(), [], 256),
        (perceptron(), ["batch.global=1024"], 256),
        (perceptron(), ["batch.global=600"], 200),
        (perceptron(), ["batch.global=600", "batch.norm_group=30"], 150),
        (perceptron(), ["batch.micro=32"], 32),
        (perceptron(), ["data.augment=[mixup]"], 32),
        (perceptron([*LAYERS[:2], "batch_norm", LAYERS[-1]]), [], 32),
        (convolving(padding=0), [], 64),
        (convolving(padding=1), [], 32),
        (perceptron(["global_avg_pool", "flatten", {"linear": 4}]), ["data.size=128"], 64),
    ],
)
def test_the_default_follows_from_the_shapes(lockstep, recipe, overrides, micro):
    plan = lockstep.plan(recipe, *overrides)
    assert (plan["micro_batch"], plan["warnings"]) == (micro, [])
    assert lockstep.simulating(2).plan(recipe, *overrides)["micro_batch"] == micro


@pytest.mark.parametrize(("mode", "used"), [("threads", 2), ("processes", 3)])
def test_devices_without_a_micro_batch_change_no_bit(on_each_backend, mode, used):
    lockstep, words = on_each_backend, ["batch.global=512", "train.precision=fp32"]
    alone = lockstep.run(perceptron(), *words, "parallel.devices=1", "batch.micro=256")
    run = lockstep.run(perceptron(), *words, *on(3, mode), "--trace", "--profile")
    assert run.weights == alone.weights
    assert run.series("noise_scale") == alone.series("noise_scale")
    assert run.summary["hardware"]["devices"] == used
    assert run.result.stderr.startswith("idle ")
    assert "micro-batch" not in run.result.stderr.partition("warning")[2]

    lockstep("verify", run.folder)
    rewind(run.folder, 2)
    lockstep("resume", run.folder)
    assert run.weights == alone.weights


def test_devices_that_are_left_out_share_no_core(lockstep):
    one_core = ["taskset", "-c", min(os.sched_getaffinity(0))]
    assert lockstep.plan(perceptron(), "parallel.devices=4", prefix=one_core)["warnings"] == []


def test_an_idle_rank_adds_nothing_to_staged_sums(lockstep):
    gpus = lockstep.simulating(2)
    run = gpus.run(perceptron(), *on(2), "parallel.transport=host")
    assert run.weights == gpus.run(perceptron()).weights


def test_a_stated_micro_batch_that_leaves_devices_out_is_a_warning(lockstep):
    words = "batch.micro=128", "parallel.devices=4", "parallel.threads=1"
    warnings = lockstep.plan(perceptron(), *words)["warnings"]
    assert_mentions(warnings[-1], "only 2 of the 4", "batch.micro=64")
    assert_mentions(lockstep.refusal(perceptron(), "parallel.devices=9"), "8 micro-batches")


@pytest.mark.parametrize("began_with", [["batch.micro=32"], []])
def test_a_run_keeps_its_micro_batch(lockstep, began_with):
    run = lockstep.run(perceptron(), *began_with)
    weights = run.weights
    rewind(run.folder, 2)
    lockstep("run", lockstep.recipe(perceptron()), "--resume", "--out", run.folder)
    assert run.weights == weights


def test_a_sweep_keeps_its_micro_batch(lockstep):
    out = lockstep.fresh("sweep")
    words = "sweep", lockstep.recipe(perceptron()), "seed=1,2", "--out", out
    words += ("train.keep_checkpoints=2",)
    lockstep(*words, "batch.micro=32")
    trial = Run(out / "trial-001", None)
    weights = trial.weights
    rewind(trial.folder, 2)
    lockstep(*words)
    assert trial.weights == weights
    assert yaml.safe_load((out / "best.yaml").read_text())["batch"]["micro"] == 32


@pytest.mark.parametrize("mode", ["threads", "processes"])
def test_scale_and_tune_bear_idle_devices(lockstep, mode):
    words = lockstep.recipe(perceptron()), *on(2, mode)
    assert json.loads(lockstep("scale", *words, "--seconds=0", "--json").stdout)["trials"]
    overrides = shlex.split(lockstep("tune", *words, "--seconds=0").stdout.splitlines()[-1])
    lockstep.plan(*words, *overrides)

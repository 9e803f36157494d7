"""fp16's loss scale: it backs off, grows, is saved, and hides neither a step nor a divergence."""

import shutil

import numpy as np
import pytest
from jobs import MODES, on, outcome, rewind

from harness import ROOT, Run, assert_mentions, plain, samples, small

FP16 = "train.precision=fp16"
SAVED = ["train.checkpoint_every=1 step", "train.keep_checkpoints=100"]
LAYERS = [
    {"conv": {"channels": 8, "kernel": 3, "padding": 1}},
    *["batch_norm", "relu", "flatten", {"dropout": 0.2}, {"linear": 3}],
]


def with_an_outlier(lockstep, size=1e4):
    """Five steps of regression. One sample of the third has such a target, so one rank meets it."""
    x, y = samples(80, [4, 4, 3])[0], samples(80, [3], seed=1)[0]
    y[37] = size
    data = lockstep.arrays(train=(x, y), valid=(x[:5], y[:5]))
    recipe = plain(data, LAYERS, loss="mse", optimizer="adamw", lr={"base": 0.01})
    recipe["train"] |= {"duration": "1 epoch", "precision": "fp16"}
    return recipe | {"batch": {"global": 16, "micro": 2}}


def resumed(lockstep, run, step, *words):
    copy = Run(shutil.copytree(run.folder, lockstep.fresh("run")), None)
    rewind(copy.folder, step)
    assert f"checkpoint of step {step}\n" in lockstep("resume", copy.folder, *words).stderr
    return copy


def assert_same(runs, first):
    for run in runs:
        assert outcome(run.folder) == outcome(first.folder), run.folder
        assert run.summary["repeated_steps"] == first.summary["repeated_steps"], run.folder


@pytest.mark.parametrize("gpus", [0, 8], ids=["cpu", "simulator"])
def test_the_same_bytes_through_an_overflow_and_a_resume(lockstep, gpus):
    machine = lockstep.simulating(gpus) if gpus else lockstep
    machine.env["LOCKSTEP_SIM_CAPABILITY"] = "75"
    recipe = with_an_outlier(machine)
    first = machine.run(recipe, *SAVED, *on(1, "threads"))
    scales = first.series("loss_scale")
    assert scales[2] == scales[1] / 4  # however often the outlier's step was repeated
    assert first.summary["repeated_steps"] > 3
    assert first.summary["steps"] == len(scales) == 5

    counts = [(n, mode) for n in (1, 2, 3, 8) for mode in MODES][1:]
    runs = [machine.run(recipe, *on(*count)) for count in counts]
    runs += [resumed(machine, first, 2, *on(3)), resumed(machine, first, 3, *on(8, "threads"))]
    assert_same(runs, first)


@pytest.mark.parametrize("capability", ["75", "90"], ids=["plain", "fused"])
def test_the_same_bytes_with_attention(lockstep, capability):
    gpus, recipe = lockstep.simulating(8), ROOT / "recipes/check/language-small.yaml"
    gpus.env["LOCKSTEP_SIM_CAPABILITY"] = capability
    words = [FP16, "batch.global=16", "data.valid=1%", "train.log_every=1 step"]
    words += ["model.initializer_range=1"]  # so that the first step overflows
    first = gpus.run(recipe, *words, *SAVED, *on(1, "threads"))
    assert ("attention:" in first.summary["versions"].get("engines", "")) == (capability == "90")
    assert first.series("loss_scale")[-1] < 2**16
    runs = [
        gpus.run(recipe, *words, *on(n, mode)) for n, mode in [(2, "processes"), (8, "threads")]
    ]
    assert_same([*runs, resumed(gpus, first, 2, *on(3))], first)


def test_no_step_is_lost_and_the_scale_is_taken_out_again(on_each_backend):
    recipe = with_an_outlier(on_each_backend)
    run, exact = on_each_backend.run(recipe), on_each_backend.run(recipe, "train.precision=fp32")
    assert run.summary["repeated_steps"] > exact.summary["repeated_steps"]
    for key in "loss", "grad_norm", "noise_variance":
        assert run.series(key)[1:] == pytest.approx(exact.series(key)[1:], rel=0.02)
    assert "loss_scale" not in exact.metrics()[0]


def test_small_gradients_survive_and_the_scale_grows(lockstep):
    """Unscaled, each output's gradient would be below the smallest fp16, 6e-8."""
    x, y = samples(8, [4])[0], 1e-8 * samples(8, [2], seed=1)[0]
    recipe = plain(
        lockstep.arrays(train=(x, y)), [{"linear": {"features": 2, "bias": False}}], loss="mse"
    )
    start = lockstep.starting_from({"0.weight": np.zeros((2, 4), "f4")})
    words = [FP16, "lr.base=0.1", "train.duration=500 steps", "train.log_every=250 steps"]
    run = lockstep.run(recipe, start, *words)
    assert run.series("loss_scale") == [2**16, 2**17, 2**18]
    assert run.series("grad_norm")[0] == pytest.approx(np.linalg.norm(y.T @ x / 8), rel=0.01)


def test_a_checkpoint_with_a_loss_scale_of_one(lockstep):
    """Its exponent is 0, which a checkpoint leaves out."""
    x, y = samples(8, [4])[0], 1e6 + samples(8, [2], seed=1)[0]
    recipe = plain(lockstep.arrays(train=(x, y), valid=(x, y)), [{"linear": 2}], loss="mse")
    first = lockstep.run(recipe, *SAVED, FP16, "lr.base=1e-9", "train.duration=9 steps")
    assert first.series("loss_scale")[7] == 1
    assert_same([resumed(lockstep, first, 8)], first)


def test_gradients_that_no_scale_holds_are_a_divergence(on_each_backend):
    run = on_each_backend.run(with_an_outlier(on_each_backend, 1e14), status=1)
    assert (run.summary["status"], run.summary["diverged_step"]) == ("diverged", 3)
    assert run.summary["repeated_steps"] == 16
    assert_mentions(run.result.stderr, "gradient", "lr.base")


def test_a_forward_pass_that_overflows_says_so(lockstep):
    x, y = samples(8, [4])
    recipe = plain(lockstep.arrays(train=(x * 1e5, y)), [{"linear": 3}], lr={"base": 1e-9})
    run = lockstep.run(recipe, FP16, status=1)
    assert (run.summary["diverged_step"], run.summary["repeated_steps"]) == (1, 0)
    assert_mentions(run.result.stderr, "forward pass", "65,504", "train.precision=bf16")

    run = lockstep.run(recipe | {"data": lockstep.arrays(train=(x, y))}, FP16)
    large = lockstep.arrays(test=(x * 1e5, y))["test"]
    scoring = ["eval", run.folder, "--split", "test", f"data.test={large}"]
    for words in scoring, ["predict", run.folder, lockstep.array(x * 1e5)]:
        assert_mentions(lockstep(*words, status=1).stderr, "65,504", "train.precision=fp32")
        lockstep(*words, "train.precision=fp32")


def test_a_cpu_scores_and_continues_a_gpus_run(lockstep):
    gpu, env = lockstep.simulating(1), {"LOCKSTEP_SIM_CAPABILITY": "75"}
    run = gpu.run(small(), "train.precision=mixed", env=env)
    assert "warning: CPUs emulate" not in run.result.stderr
    assert lockstep.score(run)["loss"] == pytest.approx(run.summary["valid"]["loss"], rel=2**-10)
    paused = gpu.run(small(), "train.precision=mixed", "--steps", 3, env=env)
    assert "CPUs emulate fp16" in lockstep("resume", paused.folder).stderr
    assert paused.series("loss") == pytest.approx(run.series("loss"), rel=0.01)


def test_emulation_is_portable(lockstep):
    run = lockstep.run(small(), FP16)
    other = lockstep.run(small(), FP16, "parallel.threads=3", env={"LOCKSTEP_CPU_ISA": "portable"})
    assert (run.weights, run.summary["portable"]) == (other.weights, True)

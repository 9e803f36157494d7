"""Batch settings, durations and the learning rate, against their formulas."""

import math

import pytest

from harness import assert_mentions, small

# What is left of the peak at a fraction of the steps that follow the warm-up.
DECAYS = {
    "constant": lambda t: 1,
    "linear": lambda t: 0.1 + 0.9 * (1 - t),
    "wsd": lambda t: 0.1 + 0.9 * min(1, 4 * (1 - t)),  # a fifth of the run is 2 of these 8 steps
    "cosine": lambda t: 0.1 + 0.9 * (1 + math.cos(math.pi * t)) / 2,
}


def rates(lockstep, lr, *overrides):
    return lockstep.run(small(lr=lr), "train.duration=12 steps", *overrides).series("lr")


@pytest.mark.parametrize("schedule", DECAYS)
@pytest.mark.parametrize(("scaling", "power"), [("none", 0), ("linear", 1), ("sqrt", 0.5)])
def test_scaling_moves_the_whole_schedule(lockstep, schedule, scaling, power):
    lr = {"base": 0.002, "base_batch": 4, "scaling": scaling, "warmup": "4 steps"}
    lr |= {"schedule": schedule, "final_fraction": 0.1}
    peak = 0.002 * (20 / 4) ** power
    shape = [0.25, 0.5, 0.75, 1] + [DECAYS[schedule](step / 8) for step in range(8)]
    assert rates(lockstep, lr) == pytest.approx([peak * part for part in shape], rel=1e-12)
    assert lockstep.plan(small(lr=lr))["peak_lr"] == pytest.approx(peak, rel=1e-12)


@pytest.mark.parametrize(
    ("cooldown", "last"),
    [("1 epoch", [1, 1, 0.75, 0.5, 0.25]), ("100%", [0.5, 0.4, 0.3, 0.2, 0.1]), (0, [1] * 5)],
)
def test_a_cooldown_ends_the_run_and_leaves_the_warm_up_whole(lockstep, cooldown, last):
    lr = {"base": 1e-3, "schedule": "wsd", "warmup": "2 steps", "cooldown": cooldown}
    parts = [rate / 1e-3 for rate in rates(lockstep, lr)]
    assert parts[:3] + parts[-5:] == pytest.approx([0.5, 1, 1, *last], rel=1e-12)


def test_a_step_schedule_drops_after_each_milestone(lockstep):
    lr = {"base": 0.01, "schedule": "step", "factor": 0.5, "warmup": "2 steps"}
    lr["milestones"] = ["1 epoch", "50%", "200 samples"]
    shape = [0.5, 1, 1, 1] + [0.5] * 2 + [0.25] * 4 + [0.125] * 2
    assert rates(lockstep, lr) == pytest.approx([0.01 * part for part in shape], rel=1e-12)


def test_rates_depend_on_step_and_global_batch_alone(on_each_backend):
    lr = {"base": 0.01, "base_batch": 8, "scaling": "sqrt", "warmup": "25%", "schedule": "cosine"}
    one = rates(on_each_backend, lr, "parallel.devices=1", "batch.micro=20")
    assert rates(on_each_backend, lr, "parallel.devices=4", "batch.per_device=5") == one


@pytest.mark.parametrize(
    ("duration", "steps"),
    [("1 step", 1), ("3 epochs", 12), ("0.5 epochs", 2), ("100 samples", 5), ("1e3 steps", 1000)],
)
def test_durations(lockstep, duration, steps):
    assert lockstep.plan(small(), f"train.duration={duration}")["steps"] == steps


@pytest.mark.parametrize(("size", "micro"), [(96, 32), (48, 24), (50, 25), (20, 20), (3, 3)])
def test_micro_defaults_to_the_largest_divisor_up_to_32(lockstep, size, micro):
    plan = lockstep.plan(small(batch={"global": size}))
    assert (plan["micro_batch"], plan["norm_group"]) == (micro, micro)


def test_per_device_multiplies_and_warns(lockstep):
    plan = lockstep.plan(small(batch={"per_device": 6}), "parallel.devices=3")
    assert (plan["global_batch"], plan["micro_batch"]) == (18, 6)
    assert any("changes the result" in warning for warning in plan["warnings"])


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("batch.micro=8", ["batch.micro", "does not divide", "20", "try 5"]),
        ("batch.norm_group=3", ["batch.norm_group", "does not divide", "try 2"]),
        ("batch.global=0", ["batch.global", "at least 1"]),
        ("batch.global=20.5", ["batch.global", "20.5"]),
        ("batch.global=100", ["batch.global", "96 training samples"]),
        ("batch={global: 37, micro: null}", ["37", "batch.micro"]),
        ("batch={global: 20, per_device: 4}", ["per_device", "not both"]),
        ("batch.per_device=4", ["per_device", "parallel.devices"]),
        ("parallel.devices=6", ["parallel.devices", "5 micro-batches", "batch.micro=2"]),
        ("parallel.devices=0", ["parallel.devices"]),
        ("parallel.devices=[]", ["parallel.devices"]),
        ("parallel.transport=nccl", ["parallel.transport", "GPU"]),
        ("lr.scaling=linear", ["lr.scaling", "base_batch"]),
        ("lr.schedule=step", ["lr.milestones"]),
        ("lr.schedule=cosin", ["lr.schedule", "cosine"]),
        ("lr.base=-0.1", ["lr.base", "at least 0"]),
        ("lr.warmup=5", ["lr.warmup", "steps"]),
        ("train.duration=10", ["train.duration", "ambiguous", "epochs", "steps"]),
        ("train.duration=0 epochs", ["train.duration"]),
        ("train.duration=-1 steps", ["train.duration"]),
        ("train.duration=50%", ["train.duration", "epochs"]),
        ("train.duration=100 tokens", ["train.duration", "no tokens"]),
        ("train.duration=3 epocs", ["train.duration", "epochs"]),
        ("train.duration=1e15 epochs", ["train.duration", "limit"]),
        ("train.clip_norm=0", ["train.clip_norm", "above 0"]),
        ("optimizer={type: sgd, nesterov: true}", ["optimizer.nesterov", "momentum"]),
        ("optimizer.momentum=0.9", ["momentum", "sgd"]),
        ("optimizer.betas=[0.9]", ["optimizer.betas", "two"]),
        ("optimizer.betas=[0.9, 1]", ["optimizer.betas", "below 1"]),
        ("loss.label_smoothing=1.5", ["loss.label_smoothing", "at most 1"]),
    ],
)
def test_bad_settings_are_refused(lockstep, override, words):
    assert_mentions(lockstep.refusal(small(), override), *words)

"""The gradient noise scale, against per-sample gradients of softmax regression in NumPy."""

import numpy as np
import pytest

from harness import plain, samples

KEYS = "noise_signal", "noise_variance", "noise_scale"
NO_TARGET = -100
FEATURES, CLASSES = 20, 3
LINEAR = [{"linear": {"features": CLASSES, "bias": False}}]
START = 0.1 * samples(CLASSES, [FEATURES], seed=1)[0]
STILL = "lr.base=1e-30"


def problem(count):
    """Labels that follow from the inputs, so that there is a signal."""
    x, _ = samples(count, [FEATURES])
    return x, x[:, :CLASSES].argmax(1)


def sample_gradients(x, y):
    logits = x.astype("f8") @ START.T
    chances = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
    errors = (chances - np.eye(CLASSES)[y.clip(0)]) * (y != NO_TARGET)[:, None]
    return (errors[:, :, None] * x[:, None, :]).reshape(len(y), -1)


def regress(lockstep, x, y, *overrides):
    recipe = plain(lockstep.arrays(train=(x, y)), LINEAR)
    return lockstep.run(recipe, lockstep.starting_from({"0.weight": START}), STILL, *overrides)


def noise_of(run):
    return [run.series(key) for key in KEYS]


def test_the_noise_scale_is_that_of_the_per_sample_gradients(lockstep):
    """With many more samples than a batch, drawing without replacement makes no difference."""
    x, y = problem(12800)
    gradients = sample_gradients(x, y)
    signal, variance = np.square(gradients.mean(0)).sum(), gradients.var(0).sum()
    batch = "batch={global: 64, micro: 8}"
    run = regress(lockstep, x, y, batch, "data.shuffle=true", "train.duration=1 epoch")
    last = run.metrics()[-1]
    assert [last[key] for key in KEYS] == pytest.approx(
        [signal, variance, variance / signal], rel=0.2
    )
    assert run.summary["noise_scale"] == last["noise_scale"]


def test_each_line_averages_all_steps_that_had_targets(on_each_backend):
    x, y = problem(40)
    y[1:4] = y[16:24] = NO_TARGET
    run = regress(on_each_backend, x, y, "train.duration=1 epoch", "train.log_every=5 steps")
    targets = (y != NO_TARGET).reshape(5, 8).sum(1)
    sums = sample_gradients(x, y).reshape(5, 4, 2, -1).sum(2)
    micro_batches = 4 * sums[targets > 0] / targets[targets > 0, None, None]
    small, big = np.square(micro_batches).sum(2).mean(1), np.square(micro_batches.mean(1)).sum(1)
    estimates = np.array([(8 * big - 2 * small) / (8 - 2), (small - big) / (1 / 2 - 1 / 8)])
    first, last = ([line[key] for key in KEYS[:2]] for line in run.metrics())
    assert first == pytest.approx(estimates[:, 0], rel=1e-4)
    weights = 0.99 ** np.arange(4)[::-1]
    assert last == pytest.approx(np.average(estimates, 1, weights), rel=1e-4)


def test_there_is_no_scale_until_the_signal_is_positive(lockstep):
    """The micro-batches' gradients cancel."""
    x = np.ones((8, 1), "f4")
    recipe = plain(lockstep.arrays(train=(x, np.arange(8) // 4)), [{"linear": {"features": 2}}])
    zeros = {"0.weight": np.zeros((2, 1), "f4"), "0.bias": np.zeros(2, "f4")}
    run = lockstep.run(recipe, lockstep.starting_from(zeros))
    (line,) = run.metrics()
    assert line["noise_signal"] < 0 < line["noise_variance"]
    assert line["noise_scale"] is None
    assert run.summary["noise_scale"] is None


def test_one_micro_batch_gives_no_estimate(lockstep):
    run = regress(lockstep, *problem(8), "batch.micro=8")
    assert not set(KEYS) & (run.metrics()[0].keys() | run.summary.keys())


def test_gradients_whose_squares_overflow_a_float_are_measured(on_each_backend):
    """The first step moves the scale of the sum."""
    x, y = problem(8)

    def last_line(factor):
        data = on_each_backend.arrays(train=(x, factor * (1 + y[:, None]).astype("f4")))
        recipe = plain(data, [{"linear": {"features": 1, "bias": False}}], loss={"type": "mse"})
        start = on_each_backend.starting_from({"0.weight": np.zeros((1, FEATURES), "f4")})
        scale = f"data.normalize={{mean: 0, std: {1 / factor}}}"
        return on_each_backend.run(
            recipe, start, scale, "lr.base=1e-60", "train.duration=2 steps"
        ).metrics()[-1]

    small, huge = last_line(1.0), last_line(2.0**40)
    assert huge["grad_norm"] > 2.0**70
    for key in KEYS[:2]:
        assert huge[key] == pytest.approx(small[key] * 2.0**160, rel=1e-5)


def test_the_estimates_are_the_same_on_any_devices(on_each_backend):
    """Wide enough for NCCL to cut the gradients into buckets."""
    data = on_each_backend.arrays(train=problem(16))
    layers = [{"linear": {"features": features}} for features in (256, 300, CLASSES)]
    one, two, three = (
        noise_of(
            on_each_backend.run(
                plain(data, layers),
                "lr.base=0.01",
                "train.duration=2 steps",
                f"parallel.devices={n}",
            )
        )
        for n in (1, 2, 3)
    )
    assert one == two == three
    assert all(variance > 0 for variance in one[1])


def test_a_resumed_run_goes_on_with_the_same_averages(lockstep):
    run = regress(
        lockstep, *problem(32), "train.duration=4 steps", "train.checkpoint_every=2 steps"
    )
    unbroken = noise_of(run)
    for name in "summary.json", "model.safetensors", "checkpoints/step-00000004.safetensors":
        (run.folder / name).unlink()
    lockstep("resume", run.folder, "parallel.devices=3")
    assert noise_of(run) == unbroken

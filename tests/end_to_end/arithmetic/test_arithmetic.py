"""Means, counts and ranges, checked on softmax regression, which NumPy can do exactly."""

import numpy as np
import pytest

from harness import EPSILON, assert_mentions, plain, samples, small

NO_TARGET = -100
LINEAR = [{"linear": {"features": 3, "bias": False}}]
START = samples(3, [5], seed=1)[0]
ROUNDING = 16 * EPSILON


def score(weight, x, y):
    """The mean loss, the accuracy and the loss's gradient, over the samples with a target."""
    x, y = x[y != NO_TARGET].astype("f8"), y[y != NO_TARGET]
    logits = x @ weight.T
    logs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    truth = np.eye(3)[y]
    gradient = (np.exp(logs) - truth).T @ x / len(y)
    return -(logs * truth).sum() / len(y), np.mean(logits.argmax(1) == y), gradient


def regress(lockstep, splits, *overrides, start=START, **options):
    recipe = plain(lockstep.arrays(**splits), LINEAR)
    return lockstep.run(recipe, lockstep.starting_from({"0.weight": start}), *overrides, **options)


@pytest.mark.parametrize("devices", [1, 3])
def test_micro_batches_with_1_and_100_and_no_targets_weigh_each_target_equally(
    on_each_backend, devices
):
    x, y = samples(300, [5])
    y[1:100] = y[200:] = NO_TARGET
    batch = "batch={global: 300, micro: 100}"
    run = regress(on_each_backend, {"train": (x, y)}, batch, f"parallel.devices={devices}")
    loss, accuracy, gradient = score(START, x, y)
    (step,) = run.metrics()
    assert step["loss"] == pytest.approx(loss, rel=ROUNDING)
    assert step["accuracy"] == pytest.approx(accuracy)
    assert step["grad_norm"] == pytest.approx(np.linalg.norm(gradient), rel=ROUNDING)
    assert run.tensors["0.weight"] == pytest.approx(START - 0.5 * gradient, abs=ROUNDING)


@pytest.mark.parametrize("optimizer", ["{type: sgd, momentum: 0.9}", "{type: adamw}"])
def test_a_step_without_targets_changes_nothing_and_is_counted(on_each_backend, optimizer):
    """Neither weights, running statistics nor the optimizer's state, which the next step shows."""
    x, y = samples(24, [5])
    y[8:16] = NO_TARGET

    def train(kept):
        data = on_each_backend.arrays(train=(x[kept], y[kept]))
        overrides = f"optimizer={optimizer}", "optimizer.weight_decay=0.1", "train.duration=1 epoch"
        return on_each_backend.run(plain(data, ["batch_norm", *LINEAR]), *overrides)

    with_gap, without = train(slice(None)), train(y != NO_TARGET)
    assert with_gap.weights == without.weights
    counts = [with_gap.summary[key] for key in ("steps", "empty_steps", "repeated_steps")]
    assert counts == [3, 1, 0]
    assert with_gap.series("loss")[1] is None


@pytest.mark.parametrize("count", [3, 21])
@pytest.mark.parametrize(("devices", "micro"), [(1, 8), (2, 4), (4, 2), (4, 1)])
def test_each_validation_sample_is_scored_once(on_each_backend, count, devices, micro):
    splits = {"train": samples(8, [5]), "valid": samples(count, [5], seed=2)}
    run = regress(on_each_backend, splits, f"parallel.devices={devices}", f"batch.micro={micro}")
    loss, accuracy, _ = score(run.tensors["0.weight"], *splits["valid"])
    expected = {"loss": loss, "accuracy": accuracy, "top5_accuracy": 1, "samples": count}
    valid = run.summary["valid"]
    counts = [entry["samples"] for entry in valid.pop("classes")]
    assert counts == list(np.unique(splits["valid"][1], return_counts=True)[1])
    assert {key: valid[key] for key in expected} == pytest.approx(expected, rel=ROUNDING)


def test_validation_leaves_out_samples_without_a_target(on_each_backend):
    x, y = samples(11, [5], seed=2)
    y[[0, 1, 4, 10]] = NO_TARGET
    run = regress(on_each_backend, {"train": samples(8, [5]), "valid": (x, y)})
    loss, accuracy, _ = score(run.tensors["0.weight"], x, y)
    assert run.summary["valid"]["loss"] == pytest.approx(loss, rel=ROUNDING)
    assert run.summary["valid"]["accuracy"] == pytest.approx(accuracy)


def test_validation_has_no_dropout_or_augmentation(on_each_backend):
    still = "lr.base=0", "model.layers[1]={batch_norm: {momentum: 0}}", "train.duration=2 steps"
    noisy = on_each_backend.run(small(), *still, "train.eval_every=1 step")
    calm = on_each_backend.run(small(), *still, "data.augment=[]", "model.layers[5].dropout.rate=0")
    assert noisy.series("loss", "valid") == 2 * calm.series("loss", "valid")


def test_an_epoch_takes_each_sample_once_in_a_new_order_and_drops_the_rest(lockstep):
    """With one-hot inputs and tiny steps, a weight's change counts its sample's visits."""

    def visits(epochs):
        data = lockstep.arrays(train=(np.eye(29, dtype="f4"), np.arange(29) % 2))
        start = lockstep.starting_from({"0.weight": np.zeros((3, 29), "f4")})
        overrides = "data.shuffle=true", "lr.base=1e-4", f"train.duration={epochs} epochs"
        weight = lockstep.run(plain(data, LINEAR), start, *overrides).tensors["0.weight"]
        return np.round(weight.max(0) / (1e-4 * 2 / 3 / 8)).astype(int)

    first = visits(1)
    second = visits(2) - first
    assert sorted(first) == sorted(second) == [0] * 5 + [1] * 24
    assert list(first) != list(second)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize("decay_all", [False, True])
def test_norm_gains_and_biases_are_exempt_from_decay(on_each_backend, optimizer, decay_all):
    layers = [{"conv": {"channels": 2, "kernel": 2}}, "batch_norm", "flatten", {"linear": 3}]
    recipe = plain(on_each_backend.arrays(train=samples(8, [3, 3])), layers)
    start = {k: v + 1 for k, v in on_each_backend.run(recipe).tensors.items() if v.ndim}
    recipe["optimizer"] = {"type": optimizer, "decay_all": decay_all}
    weights = on_each_backend.starting_from(start)
    free, decayed = (
        on_each_backend.run(recipe, weights, f"optimizer.weight_decay={decay}").tensors
        for decay in (0, 0.25)
    )
    decaying = ["0.weight", "3.weight"] + decay_all * ["0.bias", "1.weight", "1.bias", "3.bias"]
    for name, value in start.items():
        shrinkage = 0.5 * 0.25 * value * (name in decaying)
        assert free[name] - decayed[name] == pytest.approx(shrinkage, abs=ROUNDING), name


@pytest.mark.parametrize("before", ["flatten", "global_avg_pool"])
@pytest.mark.parametrize("batch", ["batch.micro=1", "batch.norm_group=1"])
def test_batch_norm_of_one_value_is_refused(on_each_backend, before, batch):
    recipe = small(model={"layers": [before, "batch_norm", "flatten", {"linear": 4}]})
    assert_mentions(on_each_backend.refusal(recipe, batch), "batch_norm", "one value", "batch.")


def test_batch_norm_of_one_image_is_allowed(on_each_backend):
    run = on_each_backend.run(small(), "batch.micro=1", "train.duration=1 step")
    assert run.summary["status"] == "finished"


@pytest.mark.parametrize(
    "layer",
    [
        {"linear": 2**26},  # 3 x 2^32 weights, which is 0 in 32 bits
        {"conv": {"channels": 2**24, "kernel": 1}},  # few weights, but 2^32 outputs
        {"conv": {"channels": 2**31 - 1, "kernel": 65536, "padding": 65536}},  # past 64 bits
    ],
    ids=["weights", "outputs", "overflow"],
)
def test_a_tensor_past_what_kernels_index_is_refused(on_each_backend, layer):
    layers = ["flatten"] * ("linear" in layer) + [layer, "flatten", {"linear": 4}]
    message = on_each_backend.refusal(small(model={"layers": layers}))
    assert_mentions(message, "limit", str(2**31 - 1))


def test_a_model_of_more_than_32_bits_of_parameters_is_counted(lockstep):
    layers = ["flatten", {"repeat": {"times": 7, "layers": [{"linear": 30_000}]}}]
    plan = lockstep.plan(small(model={"layers": layers}))
    assert plan["parameters"] == 193 * 30_000 + 6 * 30_001 * 30_000
    assert plan["device_bytes"] > 4 * plan["parameters"]


@pytest.mark.parametrize("size", [1e7, 1e10])
@pytest.mark.parametrize("calm_steps", [0, 2])
def test_a_step_with_a_huge_gradient_is_repeated_and_applied(on_each_backend, size, calm_steps):
    x, y = samples(48, [5])
    x[8 * calm_steps :] *= size
    rate = 0.1 / size
    overrides = f"lr.base={rate}", "train.duration=1 epoch"
    runs = [
        regress(on_each_backend, {"train": (x, y)}, *overrides, f"parallel.devices={devices}")
        for devices in (1, 3, 4)
    ]
    assert runs[0].weights == runs[1].weights == runs[2].weights
    assert [run.summary["repeated_steps"] for run in runs] == [1, 1, 1]
    assert runs[0].series("step") == [1, 2, 3, 4, 5, 6]
    assert "warning" not in runs[0].result.stderr

    weight = START.astype("f8")
    for step, line in enumerate(runs[0].metrics()):
        loss, _, gradient = score(weight, x[8 * step :][:8], y[8 * step :][:8])
        assert line["loss"] == pytest.approx(loss, rel=ROUNDING)
        assert line["grad_norm"] == pytest.approx(np.linalg.norm(gradient), rel=ROUNDING)
        weight -= rate * gradient
    assert runs[0].tensors["0.weight"] == pytest.approx(weight, abs=ROUNDING)


def test_precision_returns_after_huge_gradients(on_each_backend):
    x, y = samples(24, [5])
    x[:8] *= 1e10
    x[8:] *= 1e-3
    run = regress(on_each_backend, {"train": (x, y)}, "lr.base=0", "train.duration=1 epoch")
    norm = np.linalg.norm(score(START, x[16:], y[16:])[2])
    assert run.series("grad_norm")[2] == pytest.approx(norm, rel=ROUNDING)


def test_running_statistics_hold_huge_and_tiny_features(on_each_backend):
    x, y = samples(8, [3])
    x *= np.array([1e10, 1, 1e-4], "f4")
    layers = [{"batch_norm": {"momentum": 1}}, *LINEAR]
    run = on_each_backend.run(plain(on_each_backend.arrays(train=(x, y)), layers), "batch.micro=4")
    groups = x.astype("f8").reshape(2, 4, 3)
    variance = groups.var(1, ddof=1).mean(0)
    assert run.tensors["0.running_var"] == pytest.approx(variance, rel=ROUNDING, abs=0)
    error = run.tensors["0.running_mean"] - groups.mean((0, 1))
    assert np.all(abs(error) <= ROUNDING * np.sqrt(variance))


@pytest.mark.parametrize("devices", [1, 3])
def test_one_overflowing_sample_ends_the_run_at_its_step(on_each_backend, devices):
    x, y = samples(48, [5])
    x[23] = 3e38 * np.sign(START[0])
    overrides = "train.duration=1 epoch", "train.log_every=never", f"parallel.devices={devices}"
    run = regress(on_each_backend, {"train": (x, y)}, *overrides, status=1)
    assert (run.summary["status"], run.summary["steps"]) == ("diverged", 3)
    assert_mentions(run.result.stderr, "diverged", "step 3")
    assert run.series("step")[-1] == 3
    assert not (run.folder / "model.safetensors").exists()


@pytest.mark.parametrize("duration", ["1 step", "10 steps"])
def test_a_rate_that_overflows_the_weights_is_a_divergence(on_each_backend, duration):
    x, y = samples(8, [5])
    overrides = "lr.base=1e37", f"train.duration={duration}"
    run = regress(on_each_backend, {"train": (1000 * x, y)}, *overrides, status=1)
    assert run.summary["status"] == "diverged"
    assert_mentions(run.result.stderr, "diverged", "lr")
    assert not (run.folder / "model.safetensors").exists()


@pytest.mark.parametrize(("scored", "other"), [("valid", "test"), ("test", "valid")])
def test_scoring_one_split_does_not_need_the_other(lockstep, scored, other):
    splits = {name: samples(8, [5], seed=i) for i, name in enumerate(["train", "valid", "test"])}
    run = regress(lockstep, splits)
    result = lockstep.score(run, "--split", scored, f"data.{other}.images=absent.npy")
    loss, _, _ = score(run.tensors["0.weight"], *splits[scored])
    assert result["loss"] == pytest.approx(loss, rel=ROUNDING)

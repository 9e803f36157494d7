"""Gradients and batches of any size give the result that exact arithmetic, or PyTorch, would."""

import numpy as np
import pytest

from harness import EPSILON, plain, samples, small

ONE_OUTPUT = [{"linear": {"features": 1, "bias": False}}]


def test_rare_large_targets_move_the_bias_as_in_doubles(on_each_backend):
    """Each is followed at once by a validation, a checkpoint or the end, or by queued steps."""
    x, y = np.zeros((8 * 24, 1), "f4"), np.zeros((8 * 24, 1), "f4")
    y[[8 * 0, 8 * 5, 8 * 11, 8 * 13, 8 * 23], 0] = 1e7, 1e10, 1e13, 1e16, 1e19
    data = on_each_backend.arrays(train=(x, y), valid=(x[:2], x[:2]))
    recipe = plain(data, [{"linear": 1}], loss="mse", lr={"base": 1e-3})
    start = on_each_backend.starting_from({"0.weight": x[:1], "0.bias": x[0]})
    every = ["train.eval_every=6 steps", "train.checkpoint_every=4 steps"]
    run = on_each_backend.run(recipe, start, "train.duration=1 epoch", *every)
    bias = 0.0
    for batch in y.astype("f8").reshape(-1, 8):
        bias -= 1e-3 * 2 * np.mean(bias - batch)
    assert run.tensors["0.bias"][0] == pytest.approx(bias, rel=32 * EPSILON)
    assert run.summary["repeated_steps"] >= 5
    assert run.summary["skipped_steps"] == 0
    assert run.series("step") == list(range(1, 25))
    assert run.series("step", "valid") == [6, 12, 18, 24]
    assert all(seconds > 0 for seconds in run.series("compute_seconds"))


@pytest.mark.parametrize("power", [-12, -27, -45])
def test_tiny_inputs_learn_what_ordinary_ones_do(on_each_backend, power):
    """Scaled by a power of two, and with a rate that undoes it, SGD takes the same steps."""
    x = samples(64, [4])[0]

    def train(scale, *overrides):
        data = on_each_backend.arrays(train=(x * scale, x.sum(1, keepdims=True) * scale))
        recipe = plain(data, ONE_OUTPUT, loss="mse", lr={"base": 0.1 / scale**2})
        return on_each_backend.run(recipe, "train.duration=20 steps", *overrides)

    tiny = train(2.0**power)
    assert tiny.tensors["0.weight"] == pytest.approx(train(1).tensors["0.weight"], rel=8 * EPSILON)
    paused = train(2.0**power, "parallel.devices=3", "--steps", 7)
    on_each_backend("resume", paused.folder, "parallel.devices=1")
    assert paused.weights == tiny.weights


@pytest.mark.parametrize("batch", [{"global": 4}, {"global": 32}, {"global": 96, "micro": 12}])
def test_running_statistics_forget_by_samples_and_not_by_steps(on_each_backend, batch):
    """After 24 forward passes, PyTorch's running statistics have 0.9^24 of the way to go."""
    x, y = np.full((96, 3), 5, "f4"), samples(96, [3])[1]
    recipe = plain(on_each_backend.arrays(train=(x, y)), ["batch_norm", {"linear": 3}])
    recipe["batch"] = {"micro": 4, "norm_group": 4} | batch
    tensors = on_each_backend.run(recipe, "train.duration=1 epoch").tensors
    assert tensors["0.running_mean"] == pytest.approx(5 * (1 - 0.9**24), rel=32 * EPSILON)
    assert tensors["0.running_var"] == pytest.approx(0.9**24, rel=32 * EPSILON)


TEXT = {
    "data": {"format": "synthetic_tokens", "samples": 40, "sequence_length": 8, "valid": "20%"},
    "model": {"type": "gpt2", "vocab_size": 32, "n_layer": 1, "n_embd": 16, "n_head": 1},
}


@pytest.mark.parametrize("sections", [{}, TEXT], ids=["images", "text"])
def test_label_smoothing_changes_the_training_loss_and_no_score(on_each_backend, sections):
    recipe = small(lr={"base": 0}, train={"duration": "1 step"}, **sections)
    sharp, smooth = (on_each_backend.run(recipe, f"loss.label_smoothing={s}") for s in (0, 0.2))
    assert sharp.series("loss") != smooth.series("loss")
    assert sharp.summary["valid"] == smooth.summary["valid"]
    assert on_each_backend.score(smooth)["loss"] == sharp.summary["valid"]["loss"]

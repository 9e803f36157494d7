"""In bf16 the optimizer writes the weights that graphs read, and ranks exchange those."""

import re

import numpy as np
import pytest

from harness import plain, samples, small

BF16 = "train.precision=bf16"
CHUNK = 1024


def rounded(values):
    """To bf16, to nearest even."""
    bits = values.view("u4")
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view("f4")


def test_no_micro_batch_casts_a_weight(lockstep):
    words = lockstep.recipe(small()), BF16, "model.freeze=[0.*]", "--graph"
    narrowed, _, final = lockstep("plan", *words).stdout.partition("backward graph")
    casts = re.compile(r"cast\((\d+\.\w+)\)")
    assert set(casts.findall(narrowed)) == {"0.weight", "6.weight", "8.weight"}
    assert "6.weight" in final
    assert not casts.findall(final)


def test_a_matrix_comes_back_in_two_bytes_and_its_bias_in_four(lockstep):
    recipe = plain(lockstep.arrays(train=samples(8, [CHUNK])), [{"linear": {"features": 3}}])
    fp32, bf16 = (lockstep.plan(recipe, "parallel.devices=1", *words) for words in ([], [BF16]))
    assert fp32["exchanged_bytes"] == 4 * CHUNK * (8 + 4)
    assert bf16["exchanged_bytes"] == 3 * CHUNK * (8 + 2) + CHUNK * (8 + 4)


def test_a_convolutions_gradient_leaves_in_two_bytes_and_a_matrixs_in_four(lockstep):
    layers = [{"conv": {"channels": CHUNK, "kernel": 1, "bias": False}}, "flatten"]
    layers += [{"linear": {"features": 3, "bias": False}}]
    recipe = plain(lockstep.arrays(train=samples(8, [2, 5, 4])), layers)
    plan = lockstep.simulating(2).plan(recipe, BF16, "batch.micro=4")
    assert plan["exchanged_bytes"] == 4 * CHUNK * (2 + 2) + 30 * CHUNK * (4 + 2)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "lamb"])
def test_every_device_reads_the_rounding_of_the_saved_weights(on_each_backend, optimizer):
    """One-hot samples make the outputs the weights as they were read, and the loss their mean
    square. Each device owns a third of the matrix, and scores a third of the samples."""
    x, y = np.eye(48, dtype="f4"), np.zeros((48, 64), "f4")
    data = on_each_backend.arrays(train=(x, y), valid=(x, y))
    recipe = plain(data, [{"linear": {"features": 64, "bias": False}}], loss="mse")
    words = f"optimizer={optimizer}", "batch={global: 48, micro: 16}", "parallel.devices=3"
    run = on_each_backend.run(recipe, BF16, *words, "lr.base=0.1")
    weights = run.tensors["0.weight"]
    assert np.mean(weights != rounded(weights)) > 0.9
    expected = np.square(rounded(weights), dtype="f8").mean()
    assert run.summary["valid"]["loss"] == pytest.approx(expected, rel=1e-6)
    assert on_each_backend.score(run)["loss"] == run.summary["valid"]["loss"]

"""The task multilabel: any number of classes for each sample."""

import csv

import numpy as np
import pytest

from harness import assert_mentions, plain, samples, small, tensor_file

START = {
    "0.weight": samples(4, [5], seed=1)[0],
    "0.bias": np.array([0.5, -0.5, 0, 1], "f4"),
}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def sets(count, seed):
    """The last class has no positive."""
    inputs = samples(count, [5], seed=seed)[0]
    return inputs, (inputs[:, :4] > [0, 0.5, -0.5, 9]).astype("u1")


def multilabel(lockstep, **splits):
    return plain(lockstep.arrays(**splits), [{"linear": 4}], task="multilabel")


def loss_of(logits, y, weights):
    return -np.mean(weights * y * np.log(sigmoid(logits)) + (1 - y) * np.log(sigmoid(-logits)))


@pytest.mark.parametrize("weights", [None, [2, 0, 0.5, 3], "balanced"])
def test_a_step_and_its_validation_follow_the_formula(on_each_backend, weights):
    lockstep = on_each_backend
    (x, y), (valid_x, valid_y) = sets(8, 0), sets(11, 1)
    recipe = multilabel(lockstep, train=(x, y), valid=(valid_x, valid_y))
    run = lockstep.run(recipe | {"loss": {"class_weights": weights}}, lockstep.starting_from(START))

    if weights == "balanced":
        weights = [*(8 - y.sum(0)[:3]) / y.sum(0)[:3], 1]
    weights = np.array(weights or 1)
    logits = x.astype("f8") @ START["0.weight"].T + START["0.bias"]
    slopes = ((1 - y) * sigmoid(logits) - weights * y * sigmoid(-logits)) / y.size
    (line,) = run.metrics()
    assert line["loss"] == pytest.approx(loss_of(logits, y, weights), rel=1e-6)
    assert line["accuracy"] == ((logits > 0) == y).all(1).mean()
    trained = START["0.weight"] - 0.5 * slopes.T @ x
    np.testing.assert_allclose(run.tensors["0.weight"], trained, atol=1e-6)

    logits = valid_x @ trained.T + START["0.bias"] - 0.5 * slopes.sum(0)
    valid = run.summary["valid"]
    assert valid["loss"] == pytest.approx(loss_of(logits, valid_y, weights), rel=1e-6)
    assert lockstep.score(run, "data.train.images=gone.npy")["loss"] == valid["loss"]


def test_any_device_count_gives_the_same_weights(on_each_backend):
    recipe = small(task="multilabel", loss={"class_weights": "balanced"})
    one, two = (on_each_backend.run(recipe, f"parallel.devices={n}") for n in (1, 2))
    assert one.weights == two.weights
    assert one.summary["valid"] == two.summary["valid"]


def test_predict_lists_the_classes_above_one_half(lockstep):
    x, y = sets(40, 0)
    recipe = multilabel(lockstep, train=(x, y))
    run = lockstep.run(recipe, "lr.base=0", lockstep.starting_from(START))
    inputs = lockstep.array(x)
    probabilities = sigmoid(x @ START["0.weight"].T + START["0.bias"])
    rows = list(
        csv.DictReader(lockstep("predict", run.folder, inputs, "--csv").stdout.splitlines())
    )
    entries = lockstep.predict(run, inputs)
    assert {0, 1, 2} <= {len(entry["labels"]) for entry in entries}
    for entry, row, expected in zip(entries, rows, probabilities, strict=True):
        (chosen,) = np.nonzero(expected > 0.5)
        assert entry["labels"] == chosen.tolist()
        assert entry["classes"] == [str(c) for c in chosen]
        assert entry["probabilities"] == pytest.approx(expected[chosen], rel=1e-5)
        assert row["classes"] == "; ".join(entry["classes"])
        assert row["probabilities"] == "; ".join(f"{p:.4f}" for p in entry["probabilities"])


@pytest.mark.parametrize(
    ("labels", "overrides", "words"),
    [
        (np.arange(8), [], ["labels", "sample 2", "0 or 1", "task: classification"]),
        (np.zeros((8, 2, 2)), [], ["labels", "N x K"]),
        (np.ones((8, 3)), [], ["model", "4 outputs", "give it 3"]),
        (np.ones((8, 4)), ["loss.class_weights=[1, 2]"], ["class_weights", "2 weights"]),
        (np.ones((8, 4)), ["loss.label_smoothing=0.1"], ["label_smoothing", "remove"]),
        (np.ones((8, 4)), ["data.augment=[mixup]"], ["augment", "multilabel"]),
    ],
)
def test_what_is_not_a_set_of_classes_is_refused(lockstep, labels, overrides, words):
    recipe = multilabel(lockstep, train=(sets(8, 0)[0], labels))
    assert_mentions(lockstep.refusal(recipe, *overrides), *words)


@pytest.mark.parametrize("weights", [None, [1, 2, 3, 4], "balanced"])
def test_a_new_head_on_pretrained_weights_starts_at_the_log_odds(lockstep, weights):
    x, y = sets(12, seed=2)
    recipe = multilabel(lockstep, train=(x, y))
    recipe["model"]["layers"] = [{"linear": 4}, {"linear": 4}]
    recipe["model"]["weights"] = lockstep.file(tensor_file(START), ".safetensors")
    recipe |= {"loss": {"class_weights": weights}, "lr": {"base": 0}}
    odds = (y.sum(0) * (weights if isinstance(weights, list) else 1) + 1) / ((1 - y).sum(0) + 1)
    expected = np.zeros(4) if weights == "balanced" else np.log(odds)
    run = lockstep.run(recipe)
    np.testing.assert_allclose(run.tensors["1.bias"], expected, atol=1e-6)

    kept = run.tensors | {"1.bias": START["0.bias"]}
    recipe["model"]["weights"] = lockstep.file(tensor_file(kept), ".safetensors")
    np.testing.assert_array_equal(lockstep.run(recipe).tensors["1.bias"], START["0.bias"])

"""The metrics against scikit-learn's and SciPy's."""

import json

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics

from given_outputs import columns, noisy_logits, predictions, run_giving

# They warn of each absent class and each division by zero, which are tried on purpose.
pytestmark = pytest.mark.filterwarnings("ignore")


def assert_equal(found, expected):
    for name, value in expected.items():
        wanted = None if np.isnan(value) else pytest.approx(value, rel=1e-13, abs=1e-15)
        assert found[name] == wanted, name


def assert_classes_equal(classes, truth, predicted, probabilities):
    """Each argument but the first has a column for each class."""
    for entry in classes:
        c = entry["label"]
        scores = metrics.precision_recall_fscore_support(truth[:, c], predicted[:, c], labels=[1])
        expected = dict(
            zip(["precision", "recall", "f1", "samples"], np.ravel(scores), strict=True)
        )
        expected["auroc"] = metrics.roc_auc_score(truth[:, c], probabilities[:, c])
        assert_equal(entry, expected)


def rounded(logits, labels):
    return np.round(logits), labels


def with_absent_classes():
    """Class 3 is predicted but never true, 4 is true but never predicted, and 5 is neither."""
    logits, labels = noisy_logits(90, 6)
    logits[:, 4:] = -9
    return logits, np.where(np.isin(labels, [3, 5]), 0, labels)


def with_unlabelled_samples():
    logits, labels = noisy_logits(50, 3)
    return logits, np.where(np.arange(50) % 4 == 0, -100, labels)


CLASSES = {
    "two": noisy_logits(301, 2, skill=1),
    "two-tied": rounded(*noisy_logits(301, 2, skill=1)),
    "two-saturated": (30 * noisy_logits(301, 2)[0], noisy_logits(301, 2)[1]),
    "many": noisy_logits(1500, 77),
    "many-tied": rounded(*noisy_logits(400, 5)),
    "constant": (np.zeros((30, 3)), np.arange(30) % 3),
    "one-true-class": (noisy_logits(20, 2)[0], np.ones(20, int)),
    "absent": with_absent_classes(),
    "unlabelled": with_unlabelled_samples(),
    "barely-apart": ([[0, 1e-9, 0], [1e-9, 0, 0], [0, 0, 1e-9], [0, 0, 0]], np.array([1, 0, 2, 1])),
}


@pytest.mark.parametrize("case", CLASSES)
def test_classification(lockstep, case):
    logits, labels = CLASSES[case]
    run = run_giving(lockstep, logits, labels, "parallel.devices=2")
    rows = predictions(lockstep, run)
    logits, labels = np.array(logits, "f4")[labels >= 0], labels[labels >= 0]
    predicted, classes = logits.argmax(1), np.arange(logits.shape[1])
    assert [int(row["label"]) for row in rows] == labels.tolist()
    assert [int(row["predicted"]) for row in rows] == predicted.tolist()
    probabilities = columns(rows, "probability_")
    softmax = special.softmax(logits.astype("f8"), axis=1)
    np.testing.assert_allclose(probabilities, softmax, rtol=3e-7, atol=2e-38)

    valid = run.summary["valid"]
    if len(classes) == 2:
        auroc = metrics.roc_auc_score(labels, probabilities[:, 1])
    else:
        auroc = metrics.roc_auc_score(labels, probabilities, multi_class="ovr", labels=classes)
    expected = {
        "accuracy": metrics.accuracy_score(labels, predicted),
        "auroc": auroc,
        "f1": metrics.f1_score(labels, predicted, average="macro"),
        "matthews": metrics.matthews_corrcoef(labels, predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted),
    }
    assert_equal(valid, expected)
    assert (
        valid["confusion"] == metrics.confusion_matrix(labels, predicted, labels=classes).tolist()
    )
    assert [entry["label"] for entry in valid["classes"]] == np.unique(labels).tolist()
    if len(classes) == 2:
        probabilities[:, 0] = -probabilities[:, 1]
    one_hot = np.eye(len(classes), dtype=int)
    assert_classes_equal(valid["classes"], one_hot[labels], one_hot[predicted], probabilities)


@pytest.mark.parametrize("case", ["plain", "tied", "absent", "nothing", "barely-apart"])
def test_multilabel(lockstep, case):
    random = np.random.default_rng(0)
    truth = (random.random((203, 5)) < [0.5, 0.1, 0.9, 0.3, 0.03]).astype(int)
    logits = random.normal(size=truth.shape) + 2 * truth - 1
    if case == "tied":
        logits = np.round(logits)
    if case == "barely-apart":
        logits *= 1e-9
    if case in ("absent", "nothing"):
        empty = slice(4 if case == "absent" else 0, None)
        truth[:, empty], logits[:, empty] = 0, -1
    run = run_giving(lockstep, logits, truth, "parallel.devices=2", task="multilabel")
    rows = predictions(lockstep, run)
    predicted = (logits > 0).astype(int)
    for key, sets in ("label", truth), ("predicted", predicted):
        assert [row[key] for row in rows] == ["; ".join(map(str, np.flatnonzero(s))) for s in sets]
    probabilities = columns(rows, "probability_")
    np.testing.assert_allclose(probabilities, special.expit(logits), rtol=5e-7)

    valid = run.summary["valid"]
    expected = {
        "accuracy": metrics.accuracy_score(truth, predicted),
        "auroc": metrics.roc_auc_score(truth, probabilities),
        "f1": metrics.f1_score(truth, predicted, average="macro"),
        "f1_micro": metrics.f1_score(truth, predicted, average="micro"),
    }
    assert_equal(valid, expected)
    assert valid["confusion"] == metrics.multilabel_confusion_matrix(truth, predicted).tolist()
    assert len(valid["classes"]) == 5
    assert_classes_equal(valid["classes"], truth, predicted, probabilities)


NOISE = np.random.default_rng(0).normal(size=(2, 101, 3))
NUMBERS = {
    "one": (NOISE[0, :, :1] + NOISE[1, :, :1], NOISE[0, :, :1]),
    "several": (NOISE[0] * [1, -1, 50] + NOISE[1], NOISE[0] * [1, 1, 50]),
    "far-from-zero": (1e5 + NOISE[0] + NOISE[1], 1e5 + NOISE[0]),
    "constant-output": (np.full((101, 3), 0.1), NOISE[0]),
    "constant-target": (NOISE[0], np.full((101, 3), 0.1)),
    "both-constant": (np.full((9, 2), 0.1), np.full((9, 2), 0.1)),
    "one-sample": (NOISE[0, :1], NOISE[1, :1]),
}


@pytest.mark.parametrize("case", NUMBERS)
def test_regression(lockstep, case):
    outputs, truth = (array.astype("f4") for array in NUMBERS[case])
    run = run_giving(lockstep, outputs, truth, "parallel.devices=2", task="regression")
    rows = predictions(lockstep, run)
    assert np.array_equal(columns(rows, "label"), truth)
    assert np.array_equal(columns(rows, "predicted"), outputs)
    outputs, truth = outputs.astype("f8"), truth.astype("f8")
    expected = {
        "mae": metrics.mean_absolute_error(truth, outputs),
        "rmse": metrics.root_mean_squared_error(truth, outputs),
        "r2": metrics.r2_score(truth, outputs),
        "pearson": stats.pearsonr(truth, outputs).statistic.mean() if len(truth) > 1 else np.nan,
    }
    assert_equal(run.summary["valid"], expected)


@pytest.mark.parametrize("case", ["two-tied", "many-tied", "two"])
def test_the_points_of_a_roc_curve_are_among_scikit_learns(lockstep, case):
    logits, labels = CLASSES[case]
    run = run_giving(lockstep, logits, labels)
    probabilities = columns(predictions(lockstep, run), "probability_")
    curves = json.loads((run.folder / "validation.json").read_text())["roc"]
    assert len(curves) == (1 if case.startswith("two") else 5)
    for curve in curves:
        c = int(curve["class"])
        x, y, _ = metrics.roc_curve(labels == c, probabilities[:, c], drop_intermediate=False)
        points = np.array([curve["false_positive_rates"], curve["true_positive_rates"]]).T
        distances = np.abs(points[:, None] - np.array([x, y]).T).sum(2)
        assert distances.min(1).max() < 1e-6
        is_corner = (np.diff(y, prepend=0) > 0) | (np.diff(y, append=1) > 0)
        assert distances.min(0)[is_corner].max() < 1 / 128
        assert points[[0, -1]].tolist() == [[0, 0], [1, 1]]

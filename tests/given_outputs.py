"""Runs whose model gives just the outputs that a test has chosen, to try the metrics on."""

import csv

import numpy as np

from harness import plain


def run_giving(lockstep, outputs, labels, *overrides, task="classification", **options):
    """The validation inputs are the outputs, and the model is an identity that does not learn."""
    outputs = np.array(outputs, "f4")
    width = outputs.shape[1]
    taught = np.arange(8) % 2 if task == "classification" else np.zeros((8, width))
    data = lockstep.arrays(train=(np.zeros((8, width), "f4"), taught), valid=(outputs, labels))
    recipe = plain(data, [{"linear": {"features": width, "bias": False}}], task=task)
    start = lockstep.starting_from({"0.weight": np.eye(width, dtype="f4")})
    return lockstep.run(recipe, start, "lr.base=0", *overrides, **options)


def noisy_logits(count, classes, skill=2, seed=0):
    """Logits that favour their labels, and those labels."""
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=count)
    return random.normal(size=(count, classes)) + skill * np.eye(classes)[labels], labels


def predictions(lockstep, run, *words):
    """The rows of `eval --predictions`."""
    path = lockstep.fresh("predictions", ".csv")
    lockstep("eval", run.folder, *words, "--predictions", path)
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def columns(rows, prefix):
    names = [name for name in rows[0] if name.startswith(prefix)]
    return np.array([[row[name] for name in names] for row in rows], "f4")

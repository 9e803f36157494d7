"""Regression on a table's texts and images learns standardised targets, and answers in their own
units wherever its weights go."""

import json

import numpy as np
import pytest
from jobs import on

from classifiers import TOPICS, classifier_recipe, labelled_rows
from pictures import CLASSES, on_photos, photos


def texts(lockstep, scale=1.0, shift=0.0):
    rows = labelled_rows(60)
    for row in rows:
        row["score"] = list(TOPICS).index(row["topic"]) * scale + shift
    recipe = classifier_recipe(lockstep, "bert", rows=rows, task="regression")
    recipe["data"]["columns"]["label"] = "score"
    return recipe, [rows[0]["first"], rows[1]["first"]]


def images(lockstep, scale=1.0, shift=0.0):
    folder = photos(lockstep)
    rows = [
        f"{path},{CLASSES.index(path.parent.name) * scale + shift}"
        for path in sorted(folder.rglob("*.jpg"))
    ]
    table = lockstep.file("\n".join(["image,price", *rows]).encode(), ".csv")
    columns = {"image": "image", "label": "price"}
    recipe = on_photos(table, classes=1, format="table", columns=columns, valid="25%")
    recipe["model"]["layers"].remove("batch_norm")
    return recipe | {"task": "regression"}, [folder / "ant"]


@pytest.mark.parametrize("make", [texts, images])
def test_the_targets_units_change_only_the_answers(on_each_backend, make):
    lockstep = on_each_backend
    unit, inputs = make(lockstep)
    first = lockstep.run(unit)
    run = lockstep.run(make(lockstep, 1024, 65536)[0], *on(3))
    assert "slow to reach" not in run.result.stderr
    assert run.series("loss") == pytest.approx(first.series("loss"), rel=1e-4)
    valid = run.summary["valid"]
    assert valid["rmse"] == pytest.approx(1024 * first.summary["valid"]["rmse"], rel=1e-4)
    assert [lockstep.score(run)[name] for name in ("loss", "rmse")] == [
        valid["loss"],
        valid["rmse"],
    ]
    expected = lockstep.outputs(first, *inputs) * 1024 + 65536
    assert lockstep.outputs(run, *inputs) == pytest.approx(expected, abs=0.5)


def outputs_of(lockstep, *words):
    return np.array([entry["outputs"] for entry in json.loads(lockstep(*words, "--json").stdout)])


@pytest.mark.parametrize("make", [texts, images])
def test_the_scales_follow_the_weights(lockstep, make):
    recipe, inputs = make(lockstep, 1024, 65536)
    run = lockstep.run(recipe)
    expected = lockstep.outputs(run, *inputs)
    for weights in run.folder, lockstep.export(run):
        given = "predict", lockstep.recipe(recipe), f"model.weights={weights}", *inputs
        assert outputs_of(lockstep, *given) == pytest.approx(expected, rel=1e-6)
        other_data = make(lockstep, 1, 5)[0]
        resting = lockstep.run(other_data, f"model.weights={weights}", "lr.base=1e-30")
        assert lockstep.outputs(resting, *inputs) == pytest.approx(expected, rel=1e-6)

    paused = lockstep.run(recipe, "--steps=2")
    lockstep("resume", paused.folder)
    assert paused.weights == run.weights


def test_a_run_that_began_without_scales_goes_on_without(lockstep):
    paused = lockstep.run(texts(lockstep, 1024, 65536)[0], "--steps=2")
    (paused.folder / "targets.json").unlink()
    assert "slow to reach" in lockstep("resume", paused.folder).stderr
    assert paused.series("loss")[-1] > 65536**2 / 2

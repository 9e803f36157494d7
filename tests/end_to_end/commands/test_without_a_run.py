"""`eval` and `predict` on weights that come with no run."""

import contextlib
import json
import shutil

import numpy as np
import pytest

from classifiers import TOPICS, classifier_recipe, labelled_rows, table_of
from harness import Lockstep, assert_mentions, plain, read_tensors, small, tensor_file
from language import language_recipe
from mock_hub import MockHub
from pictures import CLASSES, on_photos, photos


def output(lockstep, *words):
    return json.loads(lockstep(*words, "--json").stdout)


def scores(found):
    return {key: value for key, value in found.items() if key not in ("weights", "step")}


def edited(lockstep, folder, **config):
    """A copy of a folder of weights as another program would have saved it."""
    copy = shutil.copytree(folder, lockstep.fresh("weights"))
    (copy / "model.safetensors").write_bytes(tensor_file(read_tensors(copy / "model.safetensors")))
    earlier = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(earlier | config))
    return copy


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """A run on photos, its export, and those photos."""
    lockstep = Lockstep(tmp_path_factory.mktemp("images"))
    folder = photos(lockstep, each=4)
    recipe = on_photos(folder, valid=str(photos(lockstep, each=3, seed=1)), size=32)
    recipe |= {"model": {"type": "mobilenet_v2", "width": 0.35}, "batch": {"global": 4}}
    run = lockstep.run(recipe, "train={duration: 2 steps, checkpoint_every: never}")
    return run, lockstep.export(run, "--for", "timm"), recipe["data"]["valid"]


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    lockstep = Lockstep(tmp_path_factory.mktemp("texts"))
    run = lockstep.run(classifier_recipe(lockstep, "distilbert"))
    return run, lockstep.export(run)


def labels_of(lockstep, *words):
    """Each class's name and number, with its samples."""
    found = output(lockstep, "eval", *words)["classes"]
    return [(entry["class"], entry["label"], entry["samples"]) for entry in found]


def test_an_export_of_images_does_as_its_run(lockstep, images):
    run, export, valid = images
    weights = edited(lockstep, export)
    assert output(lockstep, "predict", weights, valid) == lockstep.predict(run, valid)
    batch = "batch.global=4"
    found = output(lockstep, "eval", weights, f"data.valid={valid}", batch, "parallel.devices=1")
    assert (found["weights"], found["step"]) == (str(weights), None)
    assert scores(found) == scores(lockstep.score(run))
    recipe = {"data": {"format": "image_folder", "test": valid}, "model": {"weights": str(weights)}}
    tested = output(lockstep, "eval", lockstep.recipe(recipe), batch, "--split", "test")
    assert tested == found | {"split": "test"}


def test_classes_are_matched_by_name_and_the_head_stays_whole(lockstep, images):
    _, export, _ = images
    weights = edited(lockstep, export, label_names=["other", CLASSES[1].upper(), CLASSES[0]])
    two = photos(lockstep, each=4, classes=CLASSES[:2])
    (two / CLASSES[0] / "3.jpg").unlink()
    expected = [(CLASSES[1].upper(), 1, 4), (CLASSES[0], 2, 3)]
    assert labels_of(lockstep, weights, f"data.valid={two}") == expected
    assert labels_of(lockstep, weights, f"data.train={two}", "--split", "train") == expected
    held = labels_of(lockstep, weights, f"data.train={two}", "data.valid=50%")
    assert [entry[1] for entry in held] == [1, 2]

    predicted = [entry["label"] for entry in output(lockstep, "predict", weights, two)]
    truth = [2 if f"/{CLASSES[0]}/" in str(path) else 1 for path in sorted(two.glob("*/*"))]
    confusion = np.zeros((3, 3), int)
    np.add.at(confusion, (truth, predicted), 1)
    assert output(lockstep, "eval", weights, f"data.valid={two}")["confusion"] == confusion.tolist()


def test_weights_without_names_take_numbers_or_the_order(lockstep, images):
    _, export, valid = images
    weights = edited(lockstep, export, label_names=None)
    numbered = photos(lockstep, each=2, classes=["2", "0"])
    assert labels_of(lockstep, weights, f"data.valid={numbered}") == [("0", 0, 2), ("2", 2, 2)]
    in_order = [(name, label, 3) for label, name in enumerate(sorted(CLASSES))]
    assert labels_of(lockstep, weights, f"data.valid={valid}") == in_order
    fewer = photos(lockstep, each=2, classes=CLASSES[:2])
    refused = lockstep("eval", weights, f"data.valid={fewer}", status=2).stderr
    assert_mentions(refused, "data.valid", "2 classes", "3 outputs", "number")


def test_what_would_not_score_the_weights_is_refused(lockstep, images):
    _, export, valid = images
    headless = edited(lockstep, export, num_classes=0, label_names=None)
    tensors = read_tensors(headless / "model.safetensors")
    kept = {name: x for name, x in tensors.items() if not name.startswith("classifier")}
    (headless / "model.safetensors").write_bytes(tensor_file(kept))
    twice = edited(lockstep, export, label_names=[CLASSES[0], CLASSES[0], CLASSES[1]])
    strangers = photos(lockstep, each=2, classes=[CLASSES[0], "zebra"])
    data = f"data.valid={valid}"
    for words, mentions in [
        (["eval", headless, data], ["model.weights", "no head", "random"]),
        (["predict", headless, valid], ["model.weights", "no head", "random"]),
        (["eval", export, data, "model.classes=5"], ["model.classes", "3 outputs", "random"]),
        (["eval", export, f"data.valid={strangers}"], ["data.valid", "no class", "zebra"]),
        (["eval", twice, data], ["two classes named", CLASSES[0]]),
        (["eval", export], ["no data.valid"]),
        (["eval", export, "data.valid=10%"], ["no data.train"]),
        (["eval", export, data, "--weights", "best"], ["--weights", "not a run folder"]),
        (["eval", lockstep.recipe(small())], ["model.weights", "names none"]),
    ]:
        result = lockstep(*words, status=2)
        assert_mentions(result.stderr, *mentions)
        assert not result.stdout


def test_a_recipe_takes_a_runs_weights_for_its_list_of_layers(lockstep):
    run = lockstep.run(small())
    recipe, weights = lockstep.recipe(small()), f"model.weights={run.folder}"
    assert scores(output(lockstep, "eval", recipe, weights)) == scores(lockstep.score(run))
    wider = small()
    wider["model"]["layers"][-1] = {"linear": 6}
    refused = lockstep("eval", lockstep.recipe(wider), weights, status=2).stderr
    assert_mentions(refused, "would be new", "6 outputs")


def test_the_columns_of_multilabel_are_matched_by_name(lockstep):
    rows = [{"x": i % 5, "y": i % 3, "a": i % 2, "b": int(i % 5 > 2)} for i in range(30)]
    table = lockstep.file(table_of(rows), ".csv")
    columns = {"features": ["x", "y"], "label": ["a", "b"]}
    data = {"format": "table", "train": table, "columns": columns}
    recipe = lockstep.recipe(plain(data, [{"linear": 2}], task="multilabel"))
    run = lockstep.run(recipe)
    words = recipe, f"model.weights={run.folder}", "data.columns.label=[b, a]"
    found = output(lockstep, "eval", *words, "data.train=null", f"data.valid={table}")
    assert scores(found) == scores(lockstep.score(run, "--split", "train")) | {"split": "valid"}
    assert output(lockstep, "predict", *words, table) == lockstep.predict(run, table)


def test_a_classifier_of_text_needs_only_its_folder(lockstep, texts):
    run, export = texts
    weights = edited(lockstep, export)
    said = output(lockstep, "predict", weights, "my card", "rain")
    assert [entry["class"] for entry in said] == [
        entry["class"] for entry in lockstep.predict(run, "my card", "rain")
    ]
    rows = labelled_rows(20, seed=1)
    names = list(TOPICS)
    spellings = [str.upper, names.index]
    found = []
    for spell in spellings:
        table = [{"text": row["first"], "label": spell(row["topic"])} for row in rows]
        found.append(
            output(
                lockstep, "eval", weights, f"data.valid={lockstep.file(table_of(table), '.csv')}"
            )
        )
    own = lockstep.score(run, f"data.valid={lockstep.file(table_of(rows), '.csv')}")
    assert found[0] == found[1]
    assert found[0]["confusion"] == own["confusion"]
    assert found[0]["loss"] == pytest.approx(own["loss"], rel=1e-6)


@pytest.mark.parametrize(
    ("problem", "key"), [("multi_label_classification", "classes"), ("regression", "outputs")]
)
def test_the_problem_type_is_the_task(lockstep, texts, problem, key):
    weights = edited(lockstep, texts[1], problem_type=problem)
    (entry,) = output(lockstep, "predict", weights, "my card")
    assert key in entry
    assert "class" not in entry


def test_a_language_model_by_its_name_on_the_hub(lockstep):
    recipe = language_recipe(lockstep, "gpt2")
    run = lockstep.run(recipe)
    export = lockstep.export(run)
    with contextlib.closing(MockHub(lockstep.folder / "hf")) as hub:
        commit = hub.publish({path.name: path.read_bytes() for path in export.iterdir()})
        lockstep.env = hub.environment(lockstep.env)
        words = (
            "the cat",
            "--tokens",
            3,
            f"data.sequence_length={run.recipe['data']['sequence_length']}",
        )
        assert output(lockstep, "predict", hub.reference, *words) == lockstep.predict(run, *words)
        path = lockstep.recipe(recipe | {"model": {"weights": hub.reference}})
        found = output(lockstep, "eval", path)
    assert found["weights"] == f"{hub.reference}@{commit}"
    assert scores(found) == scores(lockstep.score(run))


def test_a_language_model_is_not_scored_as_a_classifier(lockstep):
    export = lockstep.export(lockstep.run(language_recipe(lockstep, "roberta")))
    recipe = classifier_recipe(lockstep, "roberta", model={"weights": str(export)})
    refused = lockstep("eval", lockstep.recipe(recipe), status=2).stderr
    assert_mentions(refused, "model.weights", "random", "lockstep run")

"""What a finished run is for: predict, export, and scores by class."""

import csv
import io
import json
import os
import shutil

import numpy as np
import pytest
from jobs import contents, on

from harness import EPSILON, assert_mentions, plain, read_tensors, samples, small
from pictures import CLASSES, cut_off, encoded, on_photos, photos, picture, write_files

IMAGE = encoded(picture(0))


@pytest.fixture
def trained(lockstep):
    """A run whose training data has gone."""
    folder = photos(lockstep)
    run = lockstep.run(on_photos(folder, valid="25%", normalize={"mean": 0.4, "std": 0.3}))
    shutil.rmtree(folder)
    return run


def test_predictions_are_what_validation_scored(on_each_backend):
    """So they have its framing and normalisation, and no augmentation."""
    valid = photos(on_each_backend, each=3, seed=1)
    data = {"crop_fraction": 0.8, "augment": ["random_flip", "mixup"], "normalize": {"std": 0.3}}
    recipe = on_photos(photos(on_each_backend), valid=str(valid), **data)
    run = on_each_backend.run(recipe, *on(3))
    outputs, labels = on_each_backend.outputs(run, valid).astype("f8"), np.arange(9) // 3
    loss = np.mean(np.log(np.exp(outputs).sum(1)) - outputs[range(9), labels])
    assert run.summary["valid"]["loss"] == pytest.approx(loss, rel=16 * EPSILON)
    assert run.summary["valid"]["accuracy"] == pytest.approx(np.mean(outputs.argmax(1) == labels))


def test_text_csv_and_json_say_the_same(lockstep, trained):
    folder = photos(lockstep, each=1, classes="edcba")
    entries = lockstep.predict(trained, folder)
    assert [entry["file"] for entry in entries] == [f"{folder}/{c}/0.jpg" for c in "abcde"]
    for entry in entries:
        odds = np.exp(entry["outputs"])
        assert (entry["label"], entry["class"]) == (odds.argmax(), CLASSES[odds.argmax()])
        assert entry["probability"] == pytest.approx(odds.max() / odds.sum())
    rows = [[e["file"], e["class"], f"{e['probability']:.4f}"] for e in entries]
    text = lockstep("predict", trained.folder, folder)
    assert [line.split("\t") for line in text.stdout.splitlines()] == rows
    assert text.stderr == "using    the final weights, of step 6\n"
    table = lockstep("predict", trained.folder, folder, "--csv").stdout
    assert list(csv.reader(io.StringIO(table))) == [["file", "class", "probability"], *rows]


def test_an_image_gets_one_answer_in_any_company(lockstep, trained):
    image = encoded(picture(0, 14, 12), "PNG")
    folder = write_files(photos(lockstep, each=1), {"z.png": image})
    array = lockstep.array(np.stack([picture(seed, 14, 12) for seed in (1, 0)]))
    entries = lockstep.predict(trained, folder / "z.png", array, folder)
    names = [entry["file"] for entry in entries]
    assert names[:3] == [f"{folder}/z.png", f"{array}[0]", f"{array}[1]"]
    assert len(names) == 3 + 4
    outputs = [entry["outputs"] for entry in entries]
    assert outputs[0] == outputs[2] == outputs[-1] != outputs[1]


HOSTILE = ['a,"b".jpg', "two\nlines.jpg", "tab\t\x1b[2J.jpg", "日本語.jpg", "x=1.jpg", "%s%n.jpg"]
FORMULAS = ["=1+1.jpg", "+1.jpg", "@SUM(1).jpg"]


def test_hostile_names_stay_in_their_fields(lockstep):
    recipe = on_photos(photos(lockstep, classes=['=HYPERLINK("x","y")', "other"]), classes=2)
    recipe["model"]["layers"] = ["flatten", {"linear": 2}]
    certain = {"1.weight": np.zeros((2, 12 * 14 * 3), "f4"), "1.bias": np.array([20, 0], "f4")}
    run = lockstep.run(recipe, lockstep.starting_from(certain), "lr.base=0")
    names = HOSTILE + FORMULAS
    write_files(lockstep.folder, dict.fromkeys(names, IMAGE))
    assert [entry["file"] for entry in lockstep.predict(run, *names)] == names
    table = lockstep("predict", run.folder, *names, "--csv").stdout
    shown = HOSTILE + [f"'{name}" for name in FORMULAS]
    expected = [[name, """'=HYPERLINK("x","y")""", "1.0000"] for name in shown]
    assert list(csv.reader(io.StringIO(table)))[1:] == expected
    text = lockstep("predict", run.folder, *names).stdout
    assert [line.count("\t") for line in text.splitlines()] == [2] * len(names)
    assert "\x1b" not in text


def test_a_name_that_is_not_utf8_leaves_json_valid(lockstep, trained):
    folder = write_files(lockstep.fresh("new"), {os.fsdecode(b"caf\xe9.jpg"): IMAGE})
    assert [entry["file"] for entry in lockstep.predict(trained, folder)] == [f"{folder}/caf?.jpg"]


def test_regression_prints_its_outputs(on_each_backend):
    x, y = samples(11, [5])[0], samples(11, [2], seed=1)[0]
    data = on_each_backend.arrays(train=(x, y))
    run = on_each_backend.run(plain(data, [{"linear": 2}], loss="mse"))
    path = data["train"]["images"]
    expected = x @ run.tensors["0.weight"].T + run.tensors["0.bias"]
    outputs = on_each_backend.outputs(run, path)
    assert outputs == pytest.approx(expected, abs=16 * EPSILON)
    assert on_each_backend.predict(run, path)[0].keys() == {"file", "outputs"}
    table = on_each_backend("predict", run.folder, path, "--csv").stdout
    header, *rows = csv.reader(io.StringIO(table))
    assert header == ["file", "output_0", "output_1"]
    assert np.array_equal(np.array([row[1:] for row in rows], "f4"), outputs)
    assert_mentions(
        on_each_backend("predict", run.folder, on_each_backend.file(IMAGE), status=2).stderr, ".npy"
    )


def test_a_run_from_gpus_is_used_where_there_is_none(lockstep):
    gpus, path = lockstep.simulating(2), lockstep.array(samples(3, [5])[0])
    recipe = plain(lockstep.arrays(train=samples(8, [5])), [{"linear": 3}])
    run = gpus.run(recipe, "train.precision=tf32", "parallel.devices=2")
    assert lockstep.outputs(run, path) == pytest.approx(gpus.outputs(run, path), abs=2**-8)
    assert (lockstep.export(run) / "model.safetensors").read_bytes() == run.weights


def test_the_best_weights_are_there_to_choose(lockstep):
    x, y = samples(8, [5])
    data = lockstep.arrays(train=(x, y), valid=(x, (y + 1) % 3))
    run = lockstep.run(plain(data, [{"linear": 3}]), "train.duration=9 steps")
    best = read_tensors(run.folder / "best.safetensors")
    assert not np.array_equal(best["0.weight"], run.tensors["0.weight"])
    outputs = lockstep.outputs(run, data["valid"]["images"], "--weights", "best")
    assert outputs == pytest.approx(x @ best["0.weight"].T + best["0.bias"], abs=16 * EPSILON)
    exported = lockstep.export(run, "--weights", "best") / "model.safetensors"
    np.testing.assert_equal(read_tensors(exported), best)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["predict"], ["images", ".npy"]),
        (["predict", "absent.jpg"], ["absent.jpg", "No such file"]),
        (["predict", "cut.jpg"], ["cut.jpg"]),
        (["predict", "empty"], ["empty", "no images"]),
        (["predict", "vectors.npy"], ["vectors.npy", "12x14x3"]),
        (["predict", "good.jpg", "--csv", "--json"], ["--csv", "--json"]),
        (["predict", "good.jpg", "--weights", "last"], ["last", "final", "best"]),
        (["predict", "good.jpg", "model.layers[4].linear=4"], ["4.weight"]),
        (["export"], ["--out"]),
        (["export", "--out", "out", "--for", "keras"], ["keras", "torchvision", "timm"]),
        (["export", "--out", "out", "--for", "timm"], ["timm has no", "--for"]),
        (["export", "--out", "good.jpg"], ["good.jpg"]),
        (["export", "--out", "my.onnx", "--for", "onnx"], ["folder", "model.onnx"]),
    ],
    ids=" ".join,
)
def test_a_wrong_request_is_refused(lockstep, trained, words, said):
    write_files(lockstep.folder, {"good.jpg": IMAGE, "cut.jpg": IMAGE, "empty/notes.txt": b""})
    cut_off(lockstep.folder / "cut.jpg")
    np.save(lockstep.folder / "vectors.npy", np.zeros((2, 5)))
    result = lockstep(words[0], trained.folder, *words[1:], status=2)
    assert_mentions(result.stderr, *said)
    assert not result.stdout
    assert not (lockstep.folder / "out").exists()


@pytest.mark.parametrize("words", [["predict", "a.jpg"], ["export", "--out", "out"]], ids=" ".join)
def test_weights_that_are_not_there_are_explained(lockstep, words):
    run = lockstep.run(small(), "data.valid=null")

    def said(folder, *more):
        return lockstep(words[0], folder, *words[1:], *more, status=2).stderr

    assert_mentions(said(run.folder, "--weights", "best"), "best", "validation")
    (run.folder / "model.safetensors").unlink()
    assert_mentions(said(run.folder), "not finished", "resume")
    assert_mentions(said(lockstep.folder), "run")


def test_an_export_says_how_to_use_it(lockstep, trained):
    out = lockstep.export(trained)
    assert (out / "model.safetensors").read_bytes() == trained.weights
    assert b'"format":"pt"' in trained.weights
    config = json.loads((out / "config.json").read_text())
    assert (config["num_classes"], config["label_names"]) == (3, list(CLASSES))
    expected = {"input_size": [3, 12, 14], "mean": [0.4] * 3, "std": [0.3] * 3, "crop_pct": 1}
    assert {key: config["pretrained_cfg"][key] for key in expected} == expected


def test_an_export_overwrites_nothing(lockstep, trained):
    for out in (lockstep.export(trained), trained.folder):
        before = contents(out)
        assert "already has" in lockstep("export", trained.folder, "--out", out, status=2).stderr
        assert contents(out) == before


def test_eval_prints_top_5_and_each_class(lockstep):
    names = list("abcdefg")
    run = lockstep.run(on_photos(photos(lockstep, 4, names), classes=7, valid="50%"))
    score = lockstep.score(run, *on(3))
    assert {key: score[key] for key in run.summary["valid"]} == run.summary["valid"]
    first, _, _, *lines = lockstep("eval", run.folder).stdout.splitlines()
    assert f"top-5 {score['top5_accuracy']:.2%}" in first
    keys = "precision", "accuracy", "f1", "auroc"
    expected = [[*(f"{c[key]:.4f}" for key in keys), "2", c["class"]] for c in score["classes"]]
    assert [line.split() for line in lines] == expected
    assert len(lines) == len(names)


def test_top_lists_the_likeliest_classes(lockstep, trained):
    folder = photos(lockstep, each=1)
    for top in 2, 9:
        for entry in lockstep.predict(trained, folder, "--top", top):
            odds = np.exp(entry["outputs"])
            order = np.argsort(-odds)[:top]
            assert entry["classes"] == [CLASSES[c] for c in order]
            assert entry["probabilities"] == pytest.approx(odds[order] / odds.sum())

"""Identical samples stay on one side of a split that Lockstep draws."""

import csv
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from jobs import on

from harness import ROOT, Run, assert_mentions, plain, samples
from pictures import encoded, picture, write_files

Image = pytest.importorskip("PIL.Image")

ANYWHERE = "data.copies=anywhere"
LAYERS = ["flatten", {"linear": 2}]


def held_out(lockstep, recipe, *overrides):
    """The names of the validation samples."""
    run = lockstep.run(recipe, *overrides)
    assert "warning" not in run.result.stderr or ANYWHERE in overrides
    listed = lockstep.fresh("predictions", ".csv")
    lockstep("eval", run.folder, "--predictions", listed)
    return {row[0] for row in list(csv.reader(listed.read_text().splitlines()))[1:]}


def leaked(contents, held):
    assert held <= contents.keys()
    return {contents[name] for name in held} & {contents[name] for name in contents.keys() - held}


def image_set(lockstep, files, kind="image_folder"):
    """A recipe for the files, and the bytes of each sample by its name."""
    folder = write_files(lockstep.fresh("photos"), files)
    contents = {str(folder / name): content for name, content in files.items()}
    data = {"format": kind, "train": str(folder), "size": 4}
    if kind == "table":
        rows = "".join(f"{folder / name},{name[0]}\n" for name in files)
        data["train"] = lockstep.file(f"path,label\n{rows}".encode(), ".csv")
        data["columns"] = {"image": "path", "label": "label"}
    return plain(data, LAYERS, lr={"base": 0.01}), contents


def array_set(lockstep, inputs, labels, kind="npy"):
    data = lockstep.arrays(train=(inputs, labels))
    name = data["train"]["images"]
    if kind == "cifar":
        records = np.column_stack([labels.astype("u1"), inputs]).tobytes()
        data = {"format": kind, "train": (name := lockstep.file(records, ".bin"))}
    contents = {f"{name}[{i}]": row.tobytes() for i, row in enumerate(inputs)}
    return plain(data, ["flatten", {"linear": "auto"}], lr={"base": 0.001}), contents


def tripled(lockstep, kind):
    """Sixty samples, three times each."""
    if kind in ("npy", "cifar"):
        inputs = np.random.default_rng(0).integers(256, size=(60, 3072), dtype="u1")
        return array_set(lockstep, np.tile(inputs, (3, 1)), np.arange(180) % 2, kind)
    files = {f"{'ab'[i % 2]}/{i}.jpg": encoded(picture(i % 60)) for i in range(180)}
    return image_set(lockstep, files, kind)


def patients(count=20):
    return {
        f"{'ab'[p % 2]}/patient{p}/{i}.jpg": encoded(picture([p, i]))
        for p in range(count)
        for i in range(3)
    }


@pytest.mark.parametrize("kind", ["image_folder", "table", "npy", "cifar"])
def test_a_percentage_keeps_copies_together_and_its_size(lockstep, kind):
    recipe, contents = tripled(lockstep, kind)
    drawn = held_out(lockstep, recipe, "data.valid=20%", ANYWHERE)
    held = held_out(lockstep, recipe, "data.valid=20%")
    assert leaked(contents, drawn)
    assert not leaked(contents, held)
    assert len(held) == len(drawn) == 36
    assert {contents[name] for name in held ^ drawn} == leaked(contents, drawn)


@pytest.mark.parametrize("kind", ["image_folder", "npy"])
def test_folds_keep_copies_together_and_validate_each_sample_once(lockstep, kind):
    recipe, contents = tripled(lockstep, kind)
    folds = [held_out(lockstep, recipe, "data.folds=3", f"data.fold={i}") for i in range(3)]
    assert [leaked(contents, fold) for fold in folds] == [set()] * 3
    assert sorted(name for fold in folds for name in fold) == sorted(contents)


@pytest.mark.parametrize("kind", ["image_folder", "npy"])
def test_processes_agree_on_the_split(lockstep, kind):
    recipe, _ = tripled(lockstep, kind)
    alone = lockstep.run(recipe, "data.valid=20%")
    assert "changed sides to keep copies together" in alone.result.stderr
    both = lockstep.run(recipe, "data.valid=20%", *on(2), "parallel.mode=processes")
    assert both.summary["data_fingerprint"] == alone.summary["data_fingerprint"]


@pytest.mark.parametrize("split", ["data.valid=30%", "data.folds=3"])
def test_subfolders_that_share_an_image_go_together_and_whole(lockstep, split):
    files = patients()
    for p in range(10):
        files[f"{'ab'[p % 2]}/patient{p}/0.jpg"] = encoded(picture([p + 10, 1]))
    recipe, contents = image_set(lockstep, files)
    assert leaked(contents, held_out(lockstep, recipe, split, ANYWHERE))
    held = held_out(lockstep, recipe, split)
    assert not leaked(contents, held)
    assert len(held) == 3 * len({Path(name).parent for name in held})


def test_a_blank_image_in_every_subfolder_trains_and_moves_nothing_else(lockstep):
    files = patients()
    files |= {name: encoded(picture(99)) for name in files if name.endswith("/0.jpg")}
    recipe, _ = image_set(lockstep, files)
    drawn = held_out(lockstep, recipe, "data.valid=30%", ANYWHERE)
    held = held_out(lockstep, recipe, "data.valid=30%")
    assert held == {name for name in drawn if not name.endswith("/0.jpg")} != drawn


def test_files_of_one_size_that_differ_in_one_byte_are_no_copies(lockstep):
    def bitmap(i):
        pixels = np.zeros((128, 128), "u1")
        pixels[-(i % 2), -(i % 2)] = i + 1
        return encoded(Image.fromarray(pixels), "TIFF")

    recipe, _ = image_set(lockstep, {f"{'ab'[i % 2]}/{i}.tif": bitmap(i) for i in range(20)})
    recipe["data"]["valid"] = "25%"
    assert held_out(lockstep, recipe) == held_out(lockstep, recipe, ANYWHERE)


def test_equal_rows_are_no_copies_where_few_differ(lockstep):
    def moves(distinct):
        inputs, labels = samples(distinct, [2])
        recipe, _ = array_set(lockstep, np.tile(inputs, (2, 1)), np.tile(labels, 2))
        return "changed sides" in str(lockstep.plan(recipe, "data.valid=20%")["notes"])

    assert [moves(49), moves(50)] == [False, True]


def test_training_keeps_a_class_whose_images_are_all_one(lockstep):
    files = {f"a/{i}.jpg": encoded(picture(i)) for i in range(20)}
    files |= {f"b/{i}.jpg": encoded(picture(99)) for i in range(4)}
    recipe, _ = image_set(lockstep, files)
    held = held_out(lockstep, recipe, "data.valid=75%", "batch.global=2")
    assert {Path(name).parent.name for name in held} == {"a"}


def test_classes_that_are_one_image_each_cannot_be_split(lockstep):
    files = {f"{c}/{i}.jpg": encoded(picture(c)) for c in range(2) for i in range(8)}
    recipe, _ = image_set(lockstep, files)
    assert_mentions(lockstep.refusal(recipe, "data.valid=25%"), "holds out none", "copies")
    warnings = lockstep.plan(recipe, "data.valid=25%", ANYWHERE)["warnings"]
    assert "4 of the 4 images of data.valid" in "".join(warnings)


def test_many_files_of_one_size_are_read_once_until_one_changes(lockstep):
    jpeg = encoded(picture(0))
    files = {f"{'ab'[i % 2]}/{i}.jpg": jpeg + b"%04d" % (i % 2100) for i in range(4200)}
    recipe, contents = image_set(lockstep, files)
    path = lockstep.recipe(recipe)

    def plan(**options):
        result = lockstep("plan", path, "data.valid=20%", **options)
        moved = re.search(r"\S+ samples then changed sides", result.stdout)
        return "looking for copies" in result.stderr, moved and moved[0]

    is_read, moved = plan()
    assert is_read
    assert moved
    assert plan() == (False, moved)
    assert plan(env={"XDG_CACHE_HOME": lockstep.file(b"")}) == (False, moved)
    os.utime(min(contents), (0, 0))
    assert plan() == (True, moved)


@pytest.fixture
def old(tmp_path):
    """Written before data.copies, on 60 rows that are there twice. `run` is paused at step 2 of 4.
    `sweep` has begun no trial, and its model ends in a sigmoid, which was then accepted."""
    return shutil.copytree(ROOT / "tests/formats/copies", tmp_path / "old")


def test_an_earlier_run_keeps_its_split(lockstep, old):
    run = Run(old / "run", None)
    before = run.summary
    assert lockstep.score(run, "--weights", "latest")["loss"] == pytest.approx(
        before["valid"]["loss"]
    )
    longer = Run(lockstep.fresh("run"), None)
    lockstep("resume", run.folder, "train.duration=6 steps", "--out", longer.folder)
    repeated = lockstep.run(run.folder / "recipe.yaml")
    lockstep("run", old / "recipe.yaml", "--out", run.folder, "--resume", "--steps=3")
    lockstep("resume", run.folder)
    for later in (run, longer, repeated):
        assert later.summary["data_fingerprint"] == before["data_fingerprint"]
        assert lockstep.score(later)["samples"] == 24
    fresh = lockstep.run(old / "recipe.yaml")
    assert fresh.summary["data_fingerprint"] != before["data_fingerprint"]


def test_an_earlier_sweep_keeps_its_split_and_its_last_layer(lockstep, old):
    assert "takes logits" in lockstep("resume", old / "sweep").stderr
    trials = [Run(folder, None) for folder in (old / "sweep").glob("trial-*")]
    expected = json.loads((old / "run/summary.json").read_text())["data_fingerprint"]
    assert [trial.summary["data_fingerprint"] for trial in trials] == [expected] * 2
    lockstep("verify", trials[0].folder)
    anew = lockstep("sweep", old / "sigmoid.yaml", "lr.base=0.1,0.2", status=2)
    assert "takes logits" in anew.stderr

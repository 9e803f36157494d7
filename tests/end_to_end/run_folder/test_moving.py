"""A project that is moved or copied whole, and a run folder that is moved alone."""

import json
import shutil

import numpy as np
import pytest
import yaml

from harness import Run, samples, small
from language import language_recipe, prose


def save_arrays(folder, seed=0):
    (folder / "data").mkdir(parents=True, exist_ok=True)
    for offset, split in enumerate(("train", "valid")):
        inputs, labels = samples(60, (8, 8, 3), 4, seed + offset)
        np.save(folder / f"data/{split}-x.npy", inputs)
        np.save(folder / f"data/{split}-y.npy", labels)


@pytest.fixture
def project(lockstep):
    """With data, weights and a recipe. Its name is not UTF-8, and looks like a variable."""
    folder = lockstep.folder / "home" / "${here} \udce9"
    save_arrays(folder)
    data = {"format": "npy"} | {
        split: {"images": f"../data/{split}-x.npy", "labels": f"../data/{split}-y.npy"}
        for split in ("train", "valid")
    }
    recipe = small(data=data)
    recipe["model"]["weights"] = "../start"
    shutil.move(lockstep.export(lockstep.run(small())), folder / "start")
    (folder / "recipes").mkdir()
    (folder / "recipes/r.yaml").write_text(yaml.safe_dump(recipe))
    return folder


def train(lockstep, project, name, *words):
    out = project / "runs" / name
    lockstep("run", project / "recipes/r.yaml", "--out", out, *words, errors="replace")
    return Run(out, None)


def call(lockstep, *words, **options):
    return lockstep(*words, errors="replace", **options)


def test_a_project_can_be_moved(lockstep, project):
    whole = train(lockstep, project, "whole")
    weights, loss = whole.weights, whole.summary["valid"]["loss"]
    train(lockstep, project, "paused", "--steps=4")
    there = project.rename(lockstep.folder / "there")
    call(lockstep, "verify", there / "runs/whole")
    assert json.loads(call(lockstep, "eval", there / "runs/whole", "--json").stdout)["loss"] == loss
    call(lockstep, "predict", there / "runs/whole", there / "data/valid-x.npy")
    assert "\npaths " in call(lockstep, "resume", there / "runs/paused").stderr
    assert Run(there / "runs/paused", None).weights == weights

    # Again, with one folder that has been written since, and at another depth.
    yonder = there.rename(lockstep.folder / "home/yonder")
    (yonder / "runs/paused").rename(yonder / "paused")
    call(lockstep, "verify", yonder / "paused")
    call(lockstep, "run", yonder / "runs/whole/recipe.yaml", "--out", "again")
    assert Run(lockstep.folder / "again", None).weights == weights


def test_a_copy_uses_its_own_files(lockstep, project):
    run = train(lockstep, project, "a", "--steps=4")
    latest = ["--weights", "latest"]
    score = lockstep.score(run, *latest)
    copy = shutil.copytree(project, lockstep.folder / "copy")
    save_arrays(project, seed=5)
    assert lockstep.score(run, *latest) != score
    assert json.loads(call(lockstep, "eval", copy / "runs/a", "--json", *latest).stdout) == score
    call(lockstep, "resume", copy / "runs/a", "--steps=6")

    second = shutil.copytree(copy, lockstep.folder / "second")
    save_arrays(second, seed=5)
    assert "data has changed" in call(lockstep, "resume", second / "runs/a", status=2).stderr


def test_a_run_that_is_moved_alone_keeps_its_data(lockstep, project):
    weights = train(lockstep, project, "whole").weights
    other = lockstep.folder / "other"
    save_arrays(other, seed=5)
    (other / "runs").mkdir()
    moved = train(lockstep, project, "a", "--steps=4").folder.rename(other / "runs/a")
    copied = shutil.copytree(moved, lockstep.folder / "deep/down/runs/a")
    for folder in (moved, copied):
        call(lockstep, "resume", folder)
        assert Run(folder, None).weights == weights


def test_a_link_to_data_elsewhere_moves_with_the_project(lockstep, project):
    (project / "data").symlink_to((project / "data").rename(lockstep.folder / "store"))
    train(lockstep, project, "a")
    call(lockstep, "verify", project.rename(lockstep.folder / "there") / "runs/a")


def test_a_text_project_and_its_extension_can_be_moved(lockstep):
    here = lockstep.fresh("here", make=True)
    (here / "t.txt").write_text(prose(60))
    lockstep("tokenizer", "train", here / "t.txt", "--out", here / "t.json", "--vocab-size", 290)
    recipe = language_recipe(lockstep, "gpt2")
    recipe["data"] |= {"train": "t.txt", "tokenizer": "t.json", "cache": "cache"}
    (here / "r.yaml").write_text(yaml.safe_dump(recipe))
    lockstep("run", here / "r.yaml", "--out", here / "a")
    lockstep("resume", here / "a", "train.duration=12 steps", "--steps=8", "--out", here / "b")
    shutil.rmtree(here / "cache")
    there = here.rename(lockstep.folder / "there")
    lockstep("resume", there / "a", "train.duration=12 steps", "--out", there / "b")
    yonder = there.rename(lockstep.folder / "yonder")
    for words in (["verify", yonder / "a"], ["verify", yonder / "b"], ["eval", yonder / "b"]):
        lockstep(*words)
    assert not here.exists()
    assert not there.exists()


@pytest.mark.parametrize("way", ["moved", "copied", "moved alone"])
def test_a_sweep_goes_on_in_its_new_place(lockstep, project, way):
    here = project.rename(lockstep.folder / "here")
    inside = type(lockstep)(here)
    words = ["sweep", "recipes/r.yaml", "lr.base=0.01,0.02", f"model.weights={here}/start"]
    inside(*words, "--out", "runs/whole")
    inside(*words, "--out", "runs/half", "--part", "0/2")
    there = lockstep.folder / "there"
    if way == "moved alone":
        there.mkdir()
        (here / "runs").rename(there / "runs")
    elif way == "moved":
        here.rename(there)
    else:
        shutil.copytree(here, there)
        save_arrays(here, seed=5)
        shutil.rmtree(here / "start")
    lockstep("resume", there / "runs/half")
    for trial in ("trial-000", "trial-001"):
        lockstep("diff", there / "runs/half" / trial, there / "runs/whole" / trial)
    lockstep("verify", there / "runs/half/trial-000")
    best = lockstep.run(there / "runs/whole/best.yaml").weights
    assert best in [path.read_bytes() for path in there.glob("runs/half/*/model.safetensors")]

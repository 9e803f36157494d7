"""Which weights `eval`, `predict` and `export` take, and which data `eval` needs."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from jobs import MODES, Job, checkpoints, endless, held, on

from harness import ROOT, Run, assert_mentions, read_tensors, samples, small
from language import language_recipe, prose
from pictures import on_photos, photos

LATEST = ["--weights", "latest"]
CONSTANT = {"base": 0.01}


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_scores_as_logged(lockstep, run, *words):
    score = lockstep.score(run, *words)
    assert {key: score[key] for key in run.summary["valid"]} == run.summary["valid"]


def test_a_paused_run_can_be_scored_and_exported(on_each_backend):
    lockstep = on_each_backend
    paused = lockstep.run(small(lr=CONSTANT), "--steps=6")
    ended = lockstep.run(small(lr=CONSTANT), "train.duration=6 steps")
    assert "--weights latest" in lockstep("eval", paused.folder, status=2).stderr
    for mode in MODES:
        score = lockstep.score(paused, *LATEST, *on(2, mode))
        assert score == lockstep.score(ended) | {"weights": "latest", "step": 6}
    assert files(lockstep.export(paused, *LATEST)) == files(lockstep.export(ended))
    new = lockstep.array(np.random.default_rng(0).integers(256, size=(2, 8, 8, 3), dtype="u1"))
    assert lockstep.predict(paused, new, *LATEST) == lockstep.predict(ended, new)


def test_a_paused_language_model_is_served_too(lockstep):
    recipe = language_recipe(lockstep, "gpt2", lr=CONSTANT)
    paused, ended = (
        lockstep.run(recipe, "--steps=3"),
        lockstep.run(recipe, "train.duration=3 steps"),
    )
    assert_scores_as_logged(lockstep, paused, *LATEST)
    assert files(lockstep.export(paused, *LATEST)) == files(lockstep.export(ended))
    assert lockstep.predict(paused, "the", *LATEST) == lockstep.predict(ended, "the")


def test_latest_serves_a_running_and_a_killed_run(lockstep):
    often = ["train.checkpoint_every=1 step", "train.keep_checkpoints=1", *on(1, "threads")]
    with Job.run(lockstep, endless(), *often) as job:
        job.wait_until(lambda: checkpoints(job.folder))
        scores = [lockstep.score(job, *LATEST) for _ in range(5)]
    assert lockstep.score(job, *LATEST)["step"] == max(checkpoints(job.folder))
    first = lockstep.run(endless(), f"train.duration={scores[0]['step']} steps")
    assert first.summary["valid"]["loss"] == scores[0]["loss"]


def test_latest_passes_over_a_damaged_checkpoint(lockstep):
    run = lockstep.run(small(), "train.checkpoint_every=2 steps", "--steps=6")
    for step, status, said in ((6, 0, "of step 4"), (4, 2, "no good checkpoint")):
        path = checkpoints(run.folder)[step]
        content = bytearray(path.read_bytes())
        content[-100] ^= 1
        path.write_bytes(content)
        result = lockstep("eval", run.folder, *LATEST, status=status)
        assert said in result.stdout + result.stderr
    assert list(checkpoints(run.folder)) == [4, 6]


def test_latest_of_a_finished_run_needs_no_checkpoint(lockstep):
    run = lockstep.run(small(), "train.checkpoint_every=never")
    assert_scores_as_logged(lockstep, run, *LATEST)


def test_a_checkpoint_without_a_signature_is_served(lockstep, tmp_path):
    old = Run(shutil.copytree(ROOT / "tests/formats/1/run", tmp_path / "old"), None)
    expected = files(lockstep.export(old, *LATEST))
    score = lockstep.score(old, *LATEST)
    (old.folder / "best.safetensors").unlink()
    out = lockstep.export(old, *LATEST)
    assert files(out) == expected
    assert lockstep.score(old, *LATEST) == score
    stored = checkpoints(old.folder)[5].read_bytes()
    assert read_tensors(out / "model.safetensors")["5.weight"].tobytes() in stored


def test_the_best_score_and_the_weights_in_use_are_named(lockstep):
    data = lockstep.arrays(train=samples(40, (8, 8, 3), 4), valid=samples(20, (8, 8, 3), 4, 1))
    run = lockstep.run(small(data=data, lr=CONSTANT), "train.eval_every=1 step")
    best = min(run.metrics("valid"), key=lambda line: line["loss"])
    assert best["step"] < 10
    line = (
        f"best     loss {best['loss']:.4f}, accuracy {best['accuracy']:.2%} at step {best['step']}"
    )
    assert line in run.result.stdout
    new = data["valid"]["images"]
    for name, step in (("final", 10), ("best", best["step"])):
        said, option = f"the {name} weights, of step {step}\n", f"--weights={name}"
        assert said in lockstep("eval", run.folder, option).stdout
        assert said in lockstep("export", run.folder, option, "--out", name).stdout
        assert lockstep.score(run, option)["step"] == step
        predicted = lockstep("predict", run.folder, new, option, "--json")
        assert said in predicted.stderr
        assert len(json.loads(predicted.stdout)) == 20


def test_eval_needs_no_training_images(lockstep):
    train, valid = photos(lockstep), photos(lockstep, 3, seed=1)
    for image in range(5):
        (train / f"bee/{image}.jpg").unlink()
    shutil.rmtree(valid / "ant")
    recipe = on_photos(train, valid=str(valid), test=str(photos(lockstep, 1)))
    run = lockstep.run(recipe | {"loss": {"class_weights": "balanced"}})
    shutil.rmtree(train)
    shutil.rmtree(recipe["data"]["test"])
    assert_scores_as_logged(lockstep, run, *on(2))
    (valid / "bee").rename(valid / "wasp")
    assert_mentions(lockstep("eval", run.folder, status=2).stderr, "has no class", "wasp")


@pytest.mark.parametrize("kind", ["classes", "regression", "gpt2", "roberta"])
def test_eval_opens_only_its_split(lockstep, kind):
    if kind in ("gpt2", "roberta"):
        recipe = language_recipe(lockstep, kind)
        recipe["data"]["valid"] = lockstep.file(prose(9, 1).encode())
        training_file = recipe["data"]["train"]
    else:
        train, valid = samples(40, (8, 8, 3), 4), samples(9, (8, 8, 3), 2, 1)
        if kind == "regression":
            train, valid = ((x, x[:, 0, :4, 0]) for x, _ in (train, valid))
        recipe = small(data=lockstep.arrays(train=train, valid=valid))
        recipe["loss"] = "mse" if kind == "regression" else {"class_weights": "balanced"}
        training_file = recipe["data"]["train"]["images"]
    run = lockstep.run(recipe)
    Path(training_file).unlink()
    assert_scores_as_logged(lockstep, run)


def test_a_percentage_needs_the_training_files_alone_and_a_test_set_does_not(lockstep):
    data = lockstep.arrays(train=samples(60, (8, 8, 3), 4), test=samples(9, (8, 8, 3), 4, 1))
    run = lockstep.run(small(data=data | {"valid": "20%"}))
    expected = lockstep.score(run, "--split=test")
    train, test = Path(data["train"]["images"]), Path(data["test"]["images"])
    away = test.rename(lockstep.fresh("away"))
    assert_scores_as_logged(lockstep, run)
    away.rename(test)
    train.unlink()
    assert lockstep.score(run, "--split=test") == expected
    assert_mentions(lockstep("eval", run.folder, status=2).stderr, train.name, "--split test")


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize("change", ["data.valid=30%", "data.split_seed=1", "data.samples=100"])
def test_eval_never_holds_out_what_was_trained_on(lockstep, change, recorded):
    run = lockstep.run(small(), "--steps=6")
    if not recorded:
        (run.folder / "data.json").unlink()
        (run.folder / "summary.json").unlink()
    lockstep("eval", run.folder, *LATEST)
    refusal = lockstep("eval", run.folder, change, *LATEST, status=2)
    assert_mentions(refusal.stderr, "trained on", "data.valid=FILES", "--split test")
    assert not refusal.stdout


@pytest.mark.parametrize("kind", ["lines", "stream", "tokens"])
def test_held_out_text_may_be_scored_at_another_length(lockstep, kind):
    recipe = language_recipe(lockstep, "gpt2")
    if kind == "tokens":
        tokens = np.random.default_rng(0).integers(290, size=1000, dtype="u2")
        recipe["data"] |= {"format": "tokens", "train": lockstep.file(tokens.tobytes(), ".bin")}
    else:
        recipe["data"]["split"] = kind
    run = lockstep.run(recipe)
    assert lockstep.score(run, "--split=train")["samples"] == lockstep.plan(recipe)["train_samples"]
    shorter = lockstep.score(run, "data.sequence_length=8")
    assert shorter["samples"] > run.summary["valid"]["samples"]
    assert "trained on" in lockstep("eval", run.folder, "data.valid=30%", status=2).stderr


def test_eval_refuses_training_files_as_held_out_ones(lockstep):
    corpus = lockstep.fresh("corpus", make=True)
    for seed, name in enumerate("ab"):
        (corpus / f"{name}.txt").write_text(prose(40, seed))
    recipe = language_recipe(lockstep, "gpt2")
    recipe["data"] |= {"train": str(corpus), "valid": str(corpus / "b.txt")}
    run = lockstep.run(recipe)
    assert_scores_as_logged(lockstep, run)
    for words in ([f"data.valid={corpus}/a.txt"], [f"data.test={corpus}", "--split=test"]):
        assert "was trained on" in lockstep("eval", run.folder, *words, status=2).stderr
    # As in a folder of the version that trained on all of the corpus.
    (run.folder / "data.json").unlink()
    assert "warning: this result is too good" in lockstep("eval", run.folder).stderr


@pytest.mark.parametrize("moved", [0, 1, 2])
def test_a_killed_export_is_mended_by_the_same_command(lockstep, moved):
    """The files stand as a kill leaves them after so many were moved into place."""
    run = lockstep.run(small())
    expected = files(lockstep.export(run)) | {"README.md": b"mine"}
    out = lockstep.fresh("out", make=True)
    (out / "README.md").write_bytes(b"mine")
    with (
        held(out / ".lockstep-publishing.partial") as is_waiting,
        Job(lockstep, out, "export", run.folder, "--out", out) as job,
    ):
        job.wait_until(is_waiting)
        assert "another command" in lockstep("export", run.folder, "--out", out, status=2).stderr
    assert job.wait() == 128 + signal.SIGKILL
    assert [path.name for path in out.glob("[!.]*")] == ["README.md"]
    if moved:
        (out / ".lockstep-publishing").write_text("model.safetensors\nconfig.json\n")
    for name in ["config.json", "model.safetensors"][:moved]:
        (out / ".lockstep-staging" / name).rename(out / name)
    lockstep("export", run.folder, "--out", out)
    assert files(out) == expected

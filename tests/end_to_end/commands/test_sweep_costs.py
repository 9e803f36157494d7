"""What trials share, what they leave on the disk, and what `plan` says of that."""

import json
import os
import signal
from pathlib import Path

import pytest
from jobs import wait_until
from test_sweep import ENDLESS, TINY, Sweep, has_stepped

from classifiers import classifier_recipe
from harness import assert_mentions, small
from language import language_recipe
from pictures import cut_off, on_photos, photos

WIDE = small(
    model={"layers": ["flatten", {"linear": 4096}, "relu", {"linear": 4}]},
    train={"duration": "2 epochs"},
)


def disk_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def weight_files(run):
    return sorted(path.name for path in run.folder.rglob("*.safetensors"))


def test_data_is_opened_once_while_its_settings_agree(lockstep):
    """Whoever opens the data warns once of a damaged image."""
    folder = photos(lockstep)
    cut_off(min(folder.rglob("*.jpg")))
    recipe = on_photos(folder, on_error="replace")
    words = ("data.shuffle=true,false", "seed=1,2,3", "train.duration=2 epochs")
    sweep = Sweep(lockstep, recipe, *words, "parallel.devices=1")()
    logs = [log.read_text() for log in sorted((sweep.folder / "logs").iterdir())]
    assert [min(folder.rglob("*.jpg")).name in log for log in logs] == [True, False, False] * 2
    assert [log.count("finished") for log in logs] == [1] * 6
    for trial, shuffle, seed in (2, "true", 3), (4, "false", 2):
        alone = lockstep.run(recipe, f"data.shuffle={shuffle}", f"seed={seed}", words[-1])
        assert sweep.trial(trial).weights == alone.weights
        assert sweep.trial(trial).summary["damaged_samples"] == alone.summary["damaged_samples"]


@pytest.mark.parametrize(
    ("recipe_of", "family"), [(language_recipe, "roberta"), (classifier_recipe, "bert")]
)
def test_a_trial_on_kept_text_is_the_run_it_would_be_alone(lockstep, recipe_of, family):
    recipe = recipe_of(lockstep, family)
    sweep = Sweep(lockstep, recipe, "seed=1,2", "parallel.devices=1")()
    alone = lockstep.run(recipe, "seed=2")
    assert sweep.trial(1).weights == alone.weights
    for name in "tokenizer.json", "config.json", "data.json":
        assert (sweep.trial(1).folder / name).read_bytes() == (alone.folder / name).read_bytes()


def test_a_crash_takes_neither_the_trial_before_nor_the_one_after(lockstep):
    durations = f"train.duration=2 steps,{ENDLESS.partition('=')[2]},3 steps"
    sweep = Sweep(lockstep, TINY, durations, "train.eval_every=never", "train.log_every=never")
    with sweep.start("parallel.devices=1") as process:
        wait_until(lambda: has_stepped(sweep.trial(1)))
        worker = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
        os.kill(int(worker), signal.SIGSEGV)
        process.communicate()
    assert sweep.column("status") == ["finished", "failed", "finished"]


def test_a_trial_may_have_a_process_for_each_device(lockstep):
    words = ("parallel.mode=processes", "parallel.devices=2", "sweep.trial_devices=2")
    sweep = Sweep(lockstep, small(), "seed=1,2", *words)()
    assert sweep.trial(1).summary["hardware"]["mode"] == "processes"
    assert sweep.trial(1).weights == lockstep.run(small(), "seed=2").weights


def test_a_finished_trial_keeps_what_it_takes_to_use_it(lockstep):
    sweep = Sweep(lockstep, WIDE, "lr.base=1e-5,1e-4")()
    trial, alone = sweep.trial(0), lockstep.run(WIDE, "lr.base=1e-5")
    assert alone.summary["best"]["step"] == alone.summary["steps"]
    assert weight_files(trial) == ["model.safetensors"]
    assert disk_of(trial.folder) < disk_of(alone.folder) / 4
    for weights in "final", "best", "latest":
        ours, theirs = (lockstep.score(run, "--weights", weights) for run in (trial, alone))
        assert (ours["loss"], ours["step"]) == (theirs["loss"], theirs["step"])
    assert (lockstep.export(trial, "--for=onnx", "--weights=best") / "model.onnx").exists()
    lockstep("verify", trial.folder)
    assert "already finished" in lockstep("resume", trial.folder).stdout
    longer = ("train.duration=3 epochs", "--out", lockstep.fresh("longer"))
    assert_mentions(lockstep("resume", trial.folder, *longer, status=2).stderr, "lockstep run")
    assert lockstep.run(sweep.folder / "best.yaml").recipe["train"]["keep_checkpoints"] == 2

    kept = Sweep(lockstep, WIDE, "lr.base=1e-5,1e-4", "train.keep_checkpoints=1")()
    lockstep("resume", kept.trial(0).folder, *longer)


def test_best_weights_that_are_not_the_final_ones_stay(lockstep):
    words = ("train.eval_every=1 step", "lr={base: 0.03, schedule: constant}", "seed=3")
    alone = lockstep.run(small(), *words)
    assert alone.summary["best"]["step"] < alone.summary["steps"]
    lean = lockstep.run(small(), *words, "train.keep_checkpoints=0")
    assert weight_files(lean) == ["best.safetensors", "model.safetensors"]
    assert lockstep.score(lean, "--weights=best")["loss"] == alone.summary["best"]["loss"]


def test_only_trials_that_may_go_on_have_a_checkpoint(lockstep):
    words = ("lr.base=3e38,0.01,0.1,1", "optimizer.weight_decay=1", "train.checkpoint_every=1 step")
    sweep = Sweep(lockstep, TINY, *words, "sweep.halving=2")("--part=1/4")
    assert sweep.column("status")[1] == "paused"
    assert weight_files(sweep.trial(1)) == ["step-00000002.safetensors"]
    assert sorted(sweep().column("status")) == ["diverged", "dropped", "dropped", "finished"]
    assert not list(sweep.folder.glob("*/checkpoints/*"))


def test_plan_gives_the_disk_of_a_run_and_of_a_sweep(lockstep):
    for words in [], ["train.ema=0.9"], ["optimizer={type: sgd}", "train.checkpoint_every=never"]:
        taken = disk_of(lockstep.run(WIDE, *words).folder)
        assert taken <= lockstep.plan(WIDE, *words)["disk_bytes"] < 1.05 * taken
    grid = "lr.base=1e-5,1e-4,1e-3"
    planned = lockstep.plan(WIDE, grid, "train.keep_checkpoints=1")["sweep"]
    taken = disk_of(Sweep(lockstep, WIDE, grid, "train.keep_checkpoints=1")().folder)
    assert planned["trials"] == 3
    assert taken <= planned["disk_bytes"] < 1.05 * taken < planned["peak_disk_bytes"]

    section = WIDE | {"sweep": {"grid": {"lr.base": [1e-5, 1e-4, 1e-3]}}}
    assert lockstep.plan(section)["sweep"] == lockstep.plan(WIDE, grid)["sweep"]
    assert lockstep("plan", lockstep.recipe(section)).stdout.count("\ndisk  ") == 2
    refused = lockstep.plan(section, "sweep.grid.batch.global=[20, 7]")
    assert_mentions(json.dumps(refused["warnings"]), "would refuse", "batch.global=7")
    assert (
        "batch.global=7"
        in lockstep("plan", lockstep.recipe(WIDE), "batch.global=20,7", status=2).stderr
    )

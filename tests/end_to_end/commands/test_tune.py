"""`tune`. What it concludes from given losses is in tests/scale/."""

import json
import shlex
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from harness import SMALL, assert_mentions, plain

BRIEF = "--seconds=0"


def regression(lockstep, spread=1, steps=400):
    """Least squares, on which plain SGD diverges at rates past about 1 / spread²."""
    random = np.random.default_rng(0)
    inputs = random.normal(size=(4096, 4)).astype("f4")
    targets = (10 * inputs.sum(1, keepdims=True) + 10 * random.normal(size=(4096, 1))).astype("f4")
    data = lockstep.arrays(train=(spread * inputs, targets)) | {"valid": "25%"}
    recipe = plain(data, [{"linear": 1}], loss="mse", batch={"global": 32, "micro": 16})
    return recipe | {"train": {"duration": f"{steps} steps"}, "parallel": {"devices": 1}}


def tune(lockstep, recipe, *words):
    return json.loads(lockstep("tune", lockstep.recipe(recipe), BRIEF, "--json", *words).stdout)


def overrides_of(found):
    return [entry["override"] for entry in found["overrides"]]


def marked(found, mark):
    (trial,) = (trial for trial in found["trials"] if trial[mark])
    return trial


@pytest.mark.parametrize("spread", [1, 10])
def test_the_rate_is_below_the_edge_of_stability(on_each_backend, spread):
    recipe = regression(on_each_backend, spread, steps=60)
    found = tune(on_each_backend, recipe, "lr.base=1e-7", "--only=rate")
    assert 0.03 < found["range_test"]["lr_of_least_loss"] * spread**2 < 1
    assert 0.01 < found["peak_lr"] * spread**2 < 1
    assert {trial["global_batch"] for trial in found["trials"]} == {32}
    changes = {entry["override"]: entry["changes_result"] for entry in found["overrides"]}
    assert changes.pop(f"lr.base={found['peak_lr']:g}")
    assert changes == {"batch.global=32": False, "batch.micro=16": False}


SCHEDULES = {
    "step": {"warmup": "10 steps", "schedule": "step", "milestones": ["50 steps", "50%"]},
    "wsd": {"schedule": "wsd", "cooldown": "30 steps", "scaling": "linear", "base_batch": 8},
}


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_the_scores_are_those_of_the_users_own_runs(lockstep, schedule):
    recipe = regression(lockstep) | {"lr": SCHEDULES[schedule] | {"base": 1e-4}}
    recipe["train"] |= {"patience": 20, "eval_every": "40 steps"}
    found = tune(lockstep, recipe)
    assert found["global_batch"] < 32
    before, after = lockstep.run(recipe), lockstep.run(recipe, *overrides_of(found))
    assert marked(found, "own")["score"] == before.summary["valid"]["loss"]
    assert marked(found, "advised")["score"] == after.summary["valid"]["loss"] < 110
    assert after.summary["samples"] == before.summary["samples"]
    assert found["samples"] <= 5 * before.summary["samples"]


def test_the_last_line_cures_a_recipe_that_diverges(lockstep):
    recipe = lockstep.recipe(regression(lockstep, 10))
    lockstep.run(recipe, status=1)
    text = lockstep("tune", recipe, "data.valid=null", BRIEF).stdout
    assert_mentions(text, "(the recipe's): diverged", "train loss")
    run = lockstep.run(recipe, *shlex.split(text.splitlines()[-1]))
    assert run.summary["valid"]["loss"] < 110  # the noise in the targets makes it 100


def test_neither_devices_nor_timings_change_the_advice(lockstep):
    recipe = regression(lockstep) | {"parallel": {}}
    one = tune(lockstep, recipe, "parallel.devices=1", "parallel.threads=1")
    other = tune(lockstep, recipe, "--seconds=0.02")
    assert (one["trials"], one["overrides"]) == (other["trials"], other["overrides"])


def test_a_small_budget_shortens_every_trial(lockstep):
    found = tune(lockstep, regression(lockstep, steps=4000), "--budget=0.5")
    assert {trial["length"] for trial in found["trials"]} == {0.1 / 8, 0.1}
    assert 0.35 < found["samples"] / (4000 * 32) <= 0.5


def test_advice_suits_batch_norm_and_the_stated_devices(lockstep):
    recipe = regression(lockstep, steps=100) | {"batch": {"per_device": 32}, "lr": {"base": 1e-5}}
    recipe["model"]["layers"] = ["batch_norm", {"linear": 1}]
    recipe["parallel"] = {"devices": 2}
    found = tune(lockstep, recipe)
    assert min(trial["global_batch"] for trial in found["trials"]) == 16
    run = lockstep.run(recipe, *overrides_of(found))
    assert marked(found, "advised")["score"] == run.summary["valid"]["loss"]


def unlearnable(lockstep):
    """Its gradients are zero, so no rate changes anything."""
    data = lockstep.arrays(train=(np.zeros((64, 2), "f4"), np.arange(64) % 2))
    recipe = plain(data, [{"linear": {"features": 2, "bias": False}}])
    return lockstep.recipe(recipe | {"train": {"duration": "100 steps"}})


def test_one_process_runs_every_stage(lockstep):
    children = set()
    with lockstep.start("tune", unlearnable(lockstep), "parallel.devices=1", BRIEF) as process:
        listing = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        while process.poll() is None:
            children |= set(listing.read_text().split())
            time.sleep(0.002)
    assert (process.returncode, len(children)) == (0, 1)


def test_the_recipe_stands_when_nothing_does_better(lockstep):
    text = lockstep("tune", unlearnable(lockstep), BRIEF).stdout
    assert_mentions(text, "never clearly fell", "no estimate", "keep the recipe's settings")
    assert "lr.base" not in text


@pytest.mark.parametrize("word", ["--budget=0", "--budget=1", "--budget=much", "--only=batch"])
def test_wrong_options_are_refused(lockstep, word):
    refusal = lockstep("tune", lockstep.recipe(SMALL), word, status=2).stderr
    assert word.partition("=")[0] in refusal


def test_findings_come_at_once_and_a_signal_leaves_nothing(lockstep, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    recipe = lockstep.recipe(regression(lockstep, steps=10**9))
    with lockstep.start("tune", recipe, env={"TMPDIR": str(scratch)}) as process:
        next(line for line in process.stdout if line.startswith("range"))
        process.send_signal(signal.SIGTERM)
        assert process.wait(timeout=60) == 128 + signal.SIGTERM
    assert not list(scratch.iterdir())

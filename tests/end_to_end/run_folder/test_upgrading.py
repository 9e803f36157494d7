"""Runs and sweeps that were begun in another way never mix that with today's."""

import json
import shutil

from jobs import checkpoints, contents
from test_forged import forge

from harness import ROOT, Run, assert_mentions, small

RATES = "lr.base=0.01,0.02"


def smoothed_old_run(lockstep):
    """Of format 1, with a best loss that no validation can beat."""
    run = Run(shutil.copytree(ROOT / "tests/formats/1/run", lockstep.fresh("old")), None)
    old, new = b"label_smoothing: 0", b"label_smoothing: 0.2"
    forge(checkpoints(run.folder)[5], old, new)
    recipe, best = run.folder / "recipe.yaml", run.folder / "best.json"
    recipe.write_bytes(recipe.read_bytes().replace(old, new))
    best.write_text(json.dumps(json.loads(best.read_text()) | {"loss": 0.0}))
    return run


def least_loss_after(run, step):
    return min(line["loss"] for line in run.metrics("valid") if line["step"] > step)


def test_a_smoothed_best_loss_is_not_compared_with_plain_ones(lockstep):
    old = smoothed_old_run(lockstep)
    earlier = (old.folder / "best.safetensors").read_bytes()
    extension = Run(lockstep.fresh("run"), None)
    lockstep("resume", old.folder, "--out", extension.folder)
    assert_mentions(lockstep("resume", old.folder).stderr, "best-smoothed.safetensors")
    for run in old, extension:
        assert 0 < run.summary["best"]["loss"] <= least_loss_after(run, 5)
    assert (old.folder / "best-smoothed.safetensors").read_bytes() == earlier


def half_a_sweep(lockstep, recipe):
    out = lockstep.fresh("sweep")
    lockstep("sweep", lockstep.recipe(recipe), RATES, "--part", "0/2", "--out", out)
    return out


def call_format_1(trial):
    summary = trial / "summary.json"
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"format": 1}))


def test_a_sweep_keeps_the_precision_that_it_began_in(lockstep):
    out = half_a_sweep(lockstep, small(parallel={"devices": 1}))
    lockstep.simulating(1)("resume", out)
    second = Run(out / "trial-001", None)
    assert second.summary["hardware"]["backend"] == "cuda"
    assert second.recipe["train"]["precision"] == "fp32"


def test_a_sweep_does_not_rank_smoothed_losses_with_plain_ones(lockstep):
    out = half_a_sweep(lockstep, small(loss={"label_smoothing": 0.2}))
    ended = shutil.copytree(out, lockstep.fresh("sweep"))
    call_format_1(out / "trial-000")
    before = contents(out / "trial-000")
    assert_mentions(lockstep("resume", out, status=2).stderr, "label smoothing", "--out")
    assert contents(out / "trial-000") == before
    assert not (out / "trial-001").exists()

    lockstep("resume", ended)
    for trial in ended.glob("trial-*"):
        call_format_1(trial)
    lockstep("resume", ended)


def test_an_old_sweep_whose_data_differs_says_what_to_do(lockstep):
    out = half_a_sweep(lockstep, small())
    (out / "location.json").unlink()
    message = lockstep("resume", out, "data.samples=100", status=2).stderr
    assert_mentions(message, "an earlier Lockstep", "another --out")

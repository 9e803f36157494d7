"""Short runs that start every kind of thread. scripts/check-sanitizers runs them."""

import signal
import time

import pytest

from harness import small
from language import MODELS, language_recipe, prose
from pictures import cut_off, on_photos, photos

THREADS = "parallel.devices=3", "data.workers=2"
BUSY = "train.eval_every=2 steps", "train.checkpoint_every=3 steps"


@pytest.mark.parametrize(
    "overrides",
    [
        ["optimizer=adamw"],
        ["optimizer=lamb", "train.precision=bf16", "data.workers=0"],
        ["optimizer={type: sgd, momentum: 0.9}", "train.clip_norm=off", "parallel.devices=5"],
        ["optimizer=lars", "parallel.mode=processes"],
        ["--trace"],
    ],
    ids=" ".join,
)
def test_steps_with_validation_and_checkpoints(lockstep, overrides):
    assert lockstep.run(small(), *THREADS, *BUSY, *overrides).summary["steps"] == 10


@pytest.mark.parametrize("mode", ["threads", "processes"])
def test_devices_that_have_several_threads(lockstep, mode):
    conv = {"conv": {"channels": 16, "kernel": 3, "padding": 1}}
    layers = [conv, "batch_norm", "relu", conv, "relu", "flatten", {"linear": 64}, {"linear": 4}]
    data = {"format": "synthetic", "samples": 64, "size": 24, "channels": 3, "classes": 4}
    recipe = small(data=data, model={"layers": layers})
    words = "parallel.devices=2", "parallel.threads=3", f"parallel.mode={mode}"
    assert lockstep.run(recipe, *words, "train.duration=3 steps").summary["steps"] == 3


def test_a_model_that_is_summed_in_several_pieces(lockstep):
    layers = ["flatten", {"linear": 300}, "batch_norm", "relu", {"linear": 300}, {"linear": 4}]
    run = lockstep.run(small(model={"layers": layers}), *THREADS, "train.duration=3 steps")
    assert run.summary["steps"] == 3


@pytest.mark.parametrize("cache", [[], ["data.cache=kept"]])
def test_images_of_which_one_is_damaged(lockstep, cache):
    folder = photos(lockstep)
    cut_off(folder / "bee" / "3.jpg")
    augment = ["random_resized_crop", "random_flip", "mixup"]
    recipe = on_photos(folder, valid="25%", on_error="replace", augment=augment)
    assert "3.jpg" in lockstep.run(recipe, *THREADS, *BUSY, *cache).result.stderr


def test_a_worker_that_fails(lockstep):
    folder = photos(lockstep)
    cut_off(folder / "bee" / "3.jpg")
    assert "3.jpg" in lockstep.run(on_photos(folder), *THREADS, status=2).result.stderr


def test_a_run_that_diverges(lockstep):
    run = lockstep.run(small(), *THREADS, "lr.base=1e30", status=1)
    assert run.summary["status"] == "diverged"


@pytest.mark.parametrize("family", MODELS)
def test_text(lockstep, family):
    run = lockstep.run(language_recipe(lockstep, family), *THREADS, *BUSY)
    assert lockstep.score(run, *THREADS)["loss"] == run.summary["valid"]["loss"]


def test_text_that_is_long_enough_to_share_among_threads(lockstep):
    recipe = language_recipe(lockstep, "gpt2")
    recipe["data"]["train"] = lockstep.file(prose(1000).encode() * 60)
    assert lockstep.plan(recipe)["train_samples"] > 40_000


def test_signals_while_events_for_tensorboard_are_written(lockstep):
    out = lockstep.fresh("run")
    words = "run", lockstep.recipe(small()), *THREADS, "train.duration=1000000 steps", "--out", out
    with lockstep.start(*words) as process:
        try:
            deadline = time.monotonic() + 120
            while not any(path.stat().st_size > 1000 for path in out.rglob("*tfevents*")):
                assert process.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.05)
            process.send_signal(signal.SIGUSR1)
            process.send_signal(signal.SIGTERM)
            process.communicate(timeout=120)
        finally:
            process.kill()
    assert process.returncode == 128 + signal.SIGTERM

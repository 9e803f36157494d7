"""`scale` and `tune`. What `scale` concludes from timings is in tests/scale/."""

import json
import shlex
import signal

import numpy as np
import pytest

from harness import SMALL, assert_mentions, plain

BRIEF = "--seconds=0"


@pytest.fixture
def scratch(tmp_path):
    folder = tmp_path / "scratch"
    folder.mkdir()
    return folder


def test_scale_tries_devices_modes_and_workers(on_each_backend, scratch):
    recipe, out = on_each_backend.recipe(SMALL), on_each_backend.fresh("scale")
    words = ["parallel.devices=3", BRIEF, "--link=10,2", "--json", "--out", out]
    found = json.loads(
        on_each_backend("scale", recipe, *words, env={"TMPDIR": str(scratch)}).stdout
    )
    assert not list(scratch.iterdir())
    assert json.loads((out / "scale.json").read_text()) == found
    assert "rojection" in (out / "report.html").read_text()

    trials = found["trials"]
    tried = {(trial["devices"], trial["mode"], trial["workers"]) for trial in trials}
    assert len(tried) == len(trials)
    assert tried > {(1, "threads", "auto"), (3, "threads", 0)} | {
        (devices, mode, "auto") for devices in (2, 3) for mode in ("threads", "processes")
    }
    for trial in trials:
        assert trial["samples_per_second"] == pytest.approx(20 / sum(trial["time"].values()))
        speedup = trial["samples_per_second"] / trials[0]["samples_per_second"]
        assert trial["efficiency"] * trial["devices"] == pytest.approx(speedup)
    assert found["limit"] in [*found["costs"], "none"]
    sizes = [(row["devices"], row["global_batch"]) for row in found["projection"]]
    assert sizes == [(8, 32), (64, 256), (512, 2048)]
    assert found["links"] == {"within_host": 10, "between_hosts": 2, "given": True}


def test_scale_labels_its_projection(lockstep):
    text = lockstep("scale", lockstep.recipe(SMALL), "parallel.devices=1", BRIEF).stdout
    assert_mentions(text, "not a measurement", "assumed", "limit ", "advice ")


@pytest.mark.parametrize("command", ["scale", "tune"])
def test_a_wrong_recipe_is_refused_at_its_place(lockstep, command):
    refusal = lockstep(command, lockstep.recipe(SMALL), "batch.micro=7", status=2).stderr
    assert_mentions(refusal, "batch.micro", "does not divide")


@pytest.mark.parametrize("speeds", ["fast", "0", "25,", "1,2,3"])
def test_wrong_link_speeds_are_refused(lockstep, speeds):
    assert "GB/s" in lockstep("scale", lockstep.recipe(SMALL), f"--link={speeds}", status=2).stderr


def test_a_signal_stops_the_trials_and_leaves_nothing(lockstep, scratch):
    words = ["scale", lockstep.recipe(SMALL), "--seconds=100"]
    with lockstep.start(*words, env={"TMPDIR": str(scratch)}) as process:
        next(line for line in process.stderr if "round 1" in line)
        process.send_signal(signal.SIGTERM)
        assert process.wait(timeout=60) == 128 + signal.SIGTERM
    assert not list(scratch.iterdir())


def regression(lockstep, spread):
    """Least squares, on which plain SGD diverges at rates past about 1 / spread²."""
    random = np.random.default_rng(0)
    inputs = random.normal(size=(4096, 4)).astype("f4")
    targets = (10 * inputs.sum(1, keepdims=True) + 10 * random.normal(size=(4096, 1))).astype("f4")
    data = lockstep.arrays(train=(spread * inputs, targets))
    recipe = plain(data, [{"linear": 1}], loss="mse", batch={"global": 32, "micro": 16})
    return recipe | {"train": {"duration": "1000 steps"}, "parallel": {"devices": 1}}


@pytest.mark.parametrize("spread", [1, 10])
def test_tune_finds_a_rate_below_the_edge_of_stability(on_each_backend, spread):
    recipe = on_each_backend.recipe(regression(on_each_backend, spread))
    found = json.loads(on_each_backend("tune", recipe, BRIEF, "--json").stdout)
    assert 0.03 < found["range_test"]["lr_of_least_loss"] * spread**2 < 1
    assert found["global_batch"] <= max(found["noise_scale"], 16)
    overrides = {entry["override"].partition("=")[0]: entry for entry in found["overrides"]}
    assert overrides["batch.global"]["changes_result"] == (found["global_batch"] != 32)
    assert overrides["lr.base"]["changes_result"]


def test_what_tune_prints_can_be_pasted_and_trains(lockstep):
    recipe = lockstep.recipe(regression(lockstep, 10))
    lockstep.run(recipe, status=1)
    overrides = shlex.split(lockstep("tune", recipe, BRIEF).stdout.splitlines()[-1])
    run = lockstep.run(recipe, *overrides)
    assert run.summary["samples"] == pytest.approx(32000, rel=0.01)
    assert np.mean(run.series("loss")[-10:]) < 150  # the noise in the targets makes it 100


def test_tune_keeps_a_schedule_in_its_place_in_the_data(lockstep):
    rate = {
        "base": 0.01,
        "warmup": "10 steps",
        "schedule": "step",
        "milestones": ["50 steps", "50%"],
    }
    recipe = lockstep.recipe(regression(lockstep, 1) | {"lr": rate})
    text = lockstep("tune", recipe, "batch.global=48", BRIEF).stdout  # no doubling of 16
    overrides = shlex.split(text.splitlines()[-1])
    assert {"lr.warmup=480 samples", "lr.milestones=[2400 samples, 24000 samples]"} < set(overrides)
    lockstep.plan(recipe, *overrides)


def test_tune_says_when_it_learns_nothing(lockstep):
    data = lockstep.arrays(train=(np.zeros((64, 2), "f4"), np.arange(64) % 2))
    recipe = lockstep.recipe(plain(data, [{"linear": {"features": 2, "bias": False}}]))
    text = lockstep("tune", recipe, BRIEF).stdout
    assert_mentions(text, "never clearly fell", "no estimate")
    assert "lr.base" not in text

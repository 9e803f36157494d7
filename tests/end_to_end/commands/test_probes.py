"""`scale`, and what `tune` shares with it. What it concludes is in tests/scale/."""

import json
import signal

import pytest

from harness import SMALL, assert_mentions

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

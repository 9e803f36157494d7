"""A run folder describes the run that it holds, whatever was done to it in between."""

import json
import os
import shutil
import subprocess
import termios
import time

import pytest
from jobs import MODES, Job, checkpoints, endless, on, outcome, rewind

from harness import DRIVE, assert_mentions, small

OFTEN = ["train.checkpoint_every=2 steps", "train.keep_checkpoints=9"]


def test_other_starting_weights_are_refused_but_vanished_ones_are_not(lockstep):
    first, second = (lockstep.run(small(), f"seed={seed}").folder for seed in (7, 8))
    run = lockstep.run(small(), *OFTEN, f"model.weights={first}")
    expected = outcome(run.folder)
    rewind(run.folder, 4)
    for other in (second, "null"):
        refusal = lockstep("resume", run.folder, f"model.weights={other}", status=2).stderr
        assert_mentions(refusal, "model.weights is not what it started from")
    shutil.rmtree(first)
    lockstep("resume", run.folder)
    assert outcome(run.folder) == expected


def test_a_run_from_the_seed_takes_no_weights_later(lockstep):
    run = lockstep.run(small(), *OFTEN)
    words = [f"model.weights={lockstep.run(small()).folder}"]
    assert "model.weights" in lockstep("resume", run.folder, *words, status=2).stderr


def test_starting_over_forgets_the_earlier_best(lockstep):
    run = lockstep.run(small())
    expected = outcome(run.folder)
    rewind(run.folder, 0)
    (run.folder / "best.json").write_text('{"loss": 0, "accuracy": 1, "step": 3}')
    lockstep("resume", run.folder)
    assert outcome(run.folder) == expected


def test_an_extension_does_not_start_over(lockstep):
    run, longer = lockstep.run(small()), lockstep.fresh("run")
    lockstep("resume", run.folder, "train.duration=14 steps", "--out", longer)
    parent = json.loads((longer / "parent.json").read_text())
    assert parent == {"folder": f"{DRIVE}{run.folder}", "step": 10}
    rewind(longer, 0)
    assert "parent.json" in lockstep("resume", longer, status=2).stderr


def test_an_extension_takes_no_best_from_steps_that_it_lacks(lockstep):
    run, shorter = lockstep.run(small(), *OFTEN, "train.eval_every=never"), lockstep.fresh("run")
    assert run.summary["best"]["step"] == 10
    rewind(run.folder, 4)
    lockstep("resume", run.folder, "train.duration=5 steps", "--out", shorter)
    assert json.loads((shorter / "best.json").read_text())["step"] == 5


def test_checkpoints_serve_without_the_metrics(lockstep):
    run = lockstep.run(small(), *OFTEN)
    weights = run.weights
    rewind(run.folder, 4)
    (run.folder / "metrics.jsonl").unlink()
    lockstep("resume", run.folder)
    assert run.weights == weights


@pytest.mark.parametrize("mode", MODES)
def test_closed_streams_damage_no_file(lockstep, mode):
    closing = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"]
    run = lockstep.run(small(), *on(2, mode), prefix=closing)
    assert outcome(run.folder) == outcome(lockstep.run(small()).folder)


def test_a_paused_terminal_is_no_stall(lockstep):
    leader, terminal = os.openpty()
    reader = subprocess.Popen(
        ["cat"], stdin=leader, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    words = [*on(2, "threads"), "parallel.timeout=1", "train.checkpoint_every=50 steps"]
    try:
        with Job.run(lockstep, endless(), *words, stderr=terminal, env={"TERM": "xterm"}) as job:
            job.wait_until(lambda: checkpoints(job.folder))
            termios.tcflow(terminal, termios.TCOOFF)
            time.sleep(2.5)
            termios.tcflow(terminal, termios.TCOON)
            goal = job.lines + 20
            job.wait_until(lambda: job.lines > goal)
    finally:
        reader.kill()
        reader.wait()
        os.close(leader)
        os.close(terminal)

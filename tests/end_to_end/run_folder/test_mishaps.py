"""A kill at any write, an I/O error at any read, and no memory at any allocation lose nothing."""

import itertools
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from jobs import checkpoints, contents, outcome

from harness import small


@pytest.fixture(scope="module")
def preloaded(tmp_path_factory):
    """The environment that loads mishaps.c."""
    if not shutil.which("cc"):
        pytest.skip("no C compiler")
    library = tmp_path_factory.mktemp("mishaps") / "mishaps.so"
    source = Path(__file__).with_name("mishaps.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    return {"LD_PRELOAD": str(library)}


def brief(**train):
    """Three steps, validated after each."""
    recipe = small(lr={"base": 0.01}, parallel={"devices": 1})
    recipe["model"]["layers"] = ["flatten", {"linear": {"features": 4}}]
    recipe["train"] |= {"duration": "3 steps", "eval_every": "2 steps", "keep_checkpoints": 1}
    recipe["train"] |= {"checkpoint_every": "2 steps"} | train
    return recipe


def all_of(folder):
    """The outcome, and that the files which follow the summary are whole."""
    (events,) = folder.glob("events.*")
    assert (folder / "report.html").read_text().endswith("</html>\n")
    assert not list(folder.rglob("*.partial"))
    return outcome(folder) | {
        "events": events.stat().st_size,
        "trail": (folder / "steps.bin").read_bytes(),
        "checkpoints": list(checkpoints(folder)),
    }


@pytest.mark.parametrize("kind", ["new", "never saving", "extension"])
def test_a_kill_at_any_write_is_mended_by_the_same_command(lockstep, preloaded, kind):
    out = lockstep.fresh("run")
    recipe = brief(checkpoint_every="never") if kind == "never saving" else brief()
    words = ["run", lockstep.recipe(recipe), "--resume", "--out", out]
    if kind == "extension":
        words = ["resume", lockstep.run(recipe).folder, "train.duration=4 steps", "--out", out]
    lockstep(*words)
    expected = all_of(out)
    for write in itertools.count(1):
        shutil.rmtree(out)
        killed = lockstep(*words, env=preloaded | {"KILL_AT_WRITE": str(write)}, status=None)
        if killed.returncode != -signal.SIGKILL:
            break
        lockstep(*words, env=preloaded)
        assert all_of(out) == expected, write
    assert write > 30


@pytest.mark.parametrize("state", ["paused", "finished"])
def test_an_io_error_is_never_taken_for_an_answer(lockstep, preloaded, state):
    path = lockstep.recipe(brief())
    expected = outcome(lockstep.run(path).folder)
    source = lockstep.run(path, *(["--steps", 2] if state == "paused" else [])).folder
    out = lockstep.fresh("run")
    words = ["run", path, "--resume", "--out", out]
    refusals = 0
    for read in itertools.count(1):
        shutil.copytree(source, out)
        before = contents(out)
        env = preloaded | {"FAIL_UNDER": str(out), "FAIL_AT_READ": str(read)}
        result = lockstep(*words, env=env, status=None)
        said = result.stdout + result.stderr
        if "mishap\n" not in said:
            break
        assert not [word for word in ("damaged", "starts over", "/proc/") if word in said], said
        if result.returncode:
            assert "Input/output error" in said, said
        if "\nfolder " not in said:
            assert contents(out) == before, said
            refusals += result.returncode == 2
        else:
            assert state == "paused"
            lockstep(*words, env=preloaded)
            assert outcome(out) == expected, said
        shutil.rmtree(out)
    assert refusals > 20


def test_running_out_of_memory_has_a_message(lockstep, preloaded):
    path = lockstep.recipe(brief())
    folder = lockstep.run(path, "--steps", 2).folder
    expected = outcome(lockstep.run(path).folder)
    allocation, failures = 200, 0
    while True:
        out = shutil.copytree(folder, lockstep.fresh("run"))
        env = preloaded | {"FAIL_AT_MALLOC": str(allocation)}
        result = lockstep("resume", out, env=env, status=None)
        if not result.returncode:
            break
        assert result.returncode > 0, (allocation, result.stderr)
        assert "memory" in result.stderr.splitlines()[-1], (allocation, result.stderr)
        lockstep("resume", out, env=preloaded)
        assert outcome(out) == expected
        allocation += allocation // 4
        failures += 1
    assert failures > 8


def test_a_sweep_killed_at_any_write_is_mended_by_the_same_command(lockstep, preloaded):
    """Its trials inherit the mishap, and are killed at their own Nth write."""
    out = lockstep.fresh("sweep")
    words = ["sweep", lockstep.recipe(brief()), "lr.base=0.01,0.02", "--out", out]
    lockstep(*words, env=preloaded)
    expected = [all_of(trial) for trial in sorted(out.glob("trial-*"))]
    for write in range(1, 60, 3):
        shutil.rmtree(out)
        lockstep(*words, env=preloaded | {"KILL_AT_WRITE": str(write)}, status=None)
        lockstep(*words, env=preloaded)
        assert [all_of(trial) for trial in sorted(out.glob("trial-*"))] == expected, write

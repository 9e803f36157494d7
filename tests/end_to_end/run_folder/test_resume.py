"""However a run is broken off, it goes on to the bytes of the unbroken run."""

import json
import random
import re
import resource
import shutil
import signal
import time

import numpy as np
import pytest
from jobs import (
    MODES,
    Job,
    checkpoints,
    contents,
    held,
    on,
    outcome,
    rewind,
    small_disk,
)

from harness import BUNDLED_LIBRARIES, Run, small

EVERY_STEP = ["train.checkpoint_every=1 step", "train.keep_checkpoints=100"]
CONSTANT = {"base": 0.01, "warmup": "4 steps"}


def interrupted(lockstep, recipe, *overrides, step=8):
    """A folder that has been wound back to `step`, and the outcome that it had."""
    folder = lockstep.run(recipe, *overrides, "train.keep_checkpoints=100").folder
    expected = outcome(folder)
    rewind(folder, step)
    return folder, expected


def test_a_run_resumes_from_any_step(on_each_backend):
    lockstep = on_each_backend
    scaled = ["lr.scaling=linear", "lr.base_batch=10", "data.workers=2"]
    whole = lockstep.run(small(), *EVERY_STEP, *scaled, *on(2, "threads")).folder
    for step in range(11):
        folder = shutil.copytree(whole, lockstep.fresh("run"))
        rewind(folder, step)
        said = lockstep("resume", folder, *on(step % 4 + 1, MODES[step // 2 % 2])).stderr
        assert (f"from the checkpoint of step {step}\n" if step else "starts over") in said
        assert outcome(folder) == outcome(whole)


def half_saved(folder):
    return any(folder.glob("checkpoints/*.partial"))


def kill_at_random(job, chance, line, at_end):
    """During start-up, or else once `line` is logged: in the next save, or after a moment."""
    moment = chance.choice(["start", "save", "save", "step", "step"])
    delay = chance.random()
    if moment == "start":
        time.sleep(0.05 * delay)
        return
    job.wait_until(lambda: "\nfolder " in job.output and job.lines >= line)
    if moment == "step":
        time.sleep(0.003 * delay)
    while moment == "save" and not at_end():
        job.wait_until(lambda: half_saved(job.folder) or at_end(), pause=0.0001)
        job.signal(signal.SIGSTOP)
        if half_saved(job.folder):
            return
        job.signal(signal.SIGCONT)


def test_fifty_kills_change_nothing(lockstep):
    steps = 1500
    recipe = small()
    recipe["lr"]["base"] = 1e-4  # so that the best weights keep changing
    recipe["train"] |= {
        "duration": f"{steps} steps",
        "checkpoint_every": "3 steps",
        "eval_every": "7 steps",
    }
    path, out = lockstep.recipe(recipe), lockstep.fresh("run")
    with Job.run(lockstep, path, *on(1, "threads"), out=out) as job:
        job.advance(1)
    chance = random.Random(0)
    devices, in_save, saved_steps = 1, 0, set()
    for line in sorted(chance.sample(range(steps), 49)):
        devices = chance.choice([count for count in (1, 2, 3, 4) if count != devices])
        words = chance.choice([["resume", out], ["run", path, "--out", out, "--resume"]])
        # The run cannot finish early, however long this test is kept waiting.
        with (
            held(out / "model.safetensors.partial") as at_end,
            Job(lockstep, out, *words, *on(devices, chance.choice(MODES))) as job,
        ):
            kill_at_random(job, chance, line, at_end)
        assert job.wait() == 128 + signal.SIGKILL, job.output
        assert "damaged" not in job.output
        in_save += half_saved(out) and "\nfolder " in job.output
        saved_steps.add(max(checkpoints(out), default=0))
    lockstep("resume", out)
    unbroken = lockstep.run(path, *on(1, "threads"), "train.checkpoint_every=never")
    assert outcome(out) == outcome(unbroken.folder)
    assert not list(out.rglob("*.partial"))
    assert in_save >= 3
    assert len(saved_steps) >= 15


def assert_lost_only_unsaved_steps(folder, said):
    assert "the checkpoint of step 4 is whole" in said
    assert "loses 4 steps" in said
    assert list(checkpoints(folder)) == [4]
    assert not list(folder.rglob("*.partial"))


@pytest.mark.parametrize("mode", MODES)
def test_a_full_disk_loses_only_the_steps_since_the_last_checkpoint(on_each_backend, mode):
    lockstep = on_each_backend
    source, expected = interrupted(lockstep, small(), step=4)
    with small_disk(lockstep, "size=1m") as (place, disk, enter):
        folder = shutil.copytree(source, disk / "run")
        room = checkpoints(folder)[4].stat().st_size // 2
        (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - room))
        words = ["resume", place / "run", *on(2, mode), "train.keep_checkpoints=1"]
        said = lockstep(*words, prefix=enter, status=1).stderr
        assert "step-00000008.safetensors: No space left on device" in said
        assert_lost_only_unsaved_steps(folder, said)
        (disk / "filler").unlink()
        assert "from the checkpoint of step 4" in lockstep(*words, prefix=enter).stderr
        assert outcome(folder) == expected


def test_a_file_size_limit_is_as_a_full_disk(lockstep):
    folder, expected = interrupted(lockstep, small(), step=4)
    limit = checkpoints(folder)[4].stat().st_size // 2
    options = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))}
    said = lockstep("resume", folder, status=1, **options).stderr
    assert "File too large" in said
    assert Run(folder, None).summary["status"] == "failed"
    assert_lost_only_unsaved_steps(folder, said)
    assert "from the checkpoint of step 4" in lockstep("resume", folder, *on(3)).stderr
    assert outcome(folder) == expected
    assert "no checkpoint yet" in lockstep.run(small(), status=1, **options).result.stderr


def flip(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


DAMAGE = {
    "length": lambda data: flip(data, 0),
    "header": lambda data: flip(data, data.index(b"checkpoint_format") + 20),
    "tensor": lambda data: flip(data, len(data) // 2),
    "checksum": lambda data: flip(data, len(data) - 1),
    "truncated": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: bytes(len(data)),
    "empty": lambda data: b"",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_passed_over(lockstep, damage):
    folder, expected = interrupted(lockstep, small())
    newest = checkpoints(folder)[8]
    newest.write_bytes(DAMAGE[damage](newest.read_bytes()))
    said = lockstep("resume", folder, *on(2)).stderr
    assert "the checkpoint of step 8 is damaged" in said
    assert "from the checkpoint of step 4" in said
    assert outcome(folder) == expected


def test_a_damaged_checkpoint_does_not_count_as_kept(lockstep):
    folder, _ = interrupted(lockstep, small())
    checkpoints(folder)[8].write_bytes(b"")
    lockstep("resume", folder, "train.checkpoint_every=10 steps", "train.keep_checkpoints=2")
    assert list(checkpoints(folder)) == [4, 10]


def test_a_checkpoint_out_of_reach_is_not_taken_for_damaged(lockstep):
    folder, _ = interrupted(lockstep, small())
    newest = checkpoints(folder)[8]
    newest.unlink()
    newest.symlink_to("unmounted")
    before = contents(folder)
    assert f"cannot read {newest}" in lockstep("resume", folder, status=2).stderr
    assert contents(folder) == before


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("lr.base=0.02", "lr.base was 0.01 and is now 0.02"),
        ("batch.global=40", "batch.global was 20 and is now 40"),
        ("seed=2", "seed was 1 and is now 2"),
        ("optimizer=sgd", "optimizer"),
        ("data.augment=[]", "data.augment"),
        ("train.duration=20 steps", "--out"),
    ],
)
def test_a_change_to_the_result_is_refused_by_name(lockstep, change, named, mode):
    folder, _ = interrupted(lockstep, small())
    before = contents(folder)
    for words in (
        ["resume", folder],
        ["run", lockstep.recipe(small()), "--resume", "--out", folder],
    ):
        assert named in lockstep(*words, change, *on(2, mode), status=2).stderr
    assert contents(folder) == before


def test_data_may_move_but_not_change(lockstep):
    images = np.random.default_rng(0).integers(256, size=(120, 8, 8, 3), dtype="uint8")
    np.save(lockstep.folder / "x.npy", images)
    np.save(lockstep.folder / "y.npy", np.arange(120) % 4)
    data = {"format": "npy", "train": {"images": "x.npy", "labels": "y.npy"}, "valid": "20%"}
    folder, expected = interrupted(lockstep, small(data=data))
    (lockstep.folder / "x.npy").rename(lockstep.folder / "moved.npy")
    images[77, 3, 3, 1] ^= 1
    np.save(lockstep.folder / "x.npy", images)
    assert "its data has changed" in lockstep("resume", folder, status=2).stderr
    lockstep("resume", folder, "data.train.images=moved.npy")
    assert outcome(folder) == expected


def changes_named(said):
    return set(re.findall(r"the checkpoint's (\w+) was", said))


def test_a_changed_build_is_named_on_gpus(lockstep):
    gpus = lockstep.simulating(1)
    folder, _ = interrupted(gpus, small())
    gpus.binary = gpus.rebuilt()
    assert changes_named(gpus("resume", folder).stderr) == {"build"}


def test_changed_source_is_named(lockstep):
    folder, _ = interrupted(lockstep, small())
    lockstep.binary = lockstep.rebuilt(other_source=True)
    assert "source" in changes_named(lockstep("resume", folder, env=BUNDLED_LIBRARIES).stderr)


def test_a_changed_device_or_library_is_named(lockstep):
    folder, _ = interrupted(lockstep, small())
    assert not changes_named(lockstep("resume", folder, *on(3)).stderr)
    rewind(folder, 8)
    simulated = lockstep.simulating(2)
    simulated.binary = lockstep.binary  # the fenced one is another build
    said = simulated("resume", folder, *on(2)).stderr
    assert changes_named(said) == {"backend", "device", "libraries"}


def extend(lockstep, folder, steps, *overrides):
    out = lockstep.fresh("run")
    length = f"train.duration={steps} steps"
    return Run(out, lockstep("resume", folder, length, *overrides, "--out", out))


@pytest.mark.parametrize("mode", MODES)
def test_an_extended_run_is_the_longer_run(on_each_backend, mode):
    lockstep = on_each_backend
    short = lockstep.run(small(lr=CONSTANT), "train.duration=8 steps").folder
    before = contents(short)
    longer = extend(lockstep, short, 18, *on(3, mode))
    unbroken = lockstep.run(small(lr=CONSTANT), "train.duration=18 steps")
    assert outcome(longer.folder) == outcome(unbroken.folder)
    assert "\nschedule " not in longer.result.stderr
    assert contents(short) == before


@pytest.mark.parametrize("mode", MODES)
def test_an_extended_run_does_not_warm_up_again(lockstep, mode):
    recipe = small(lr={"base": 0.01, "warmup": "50%"})
    longer = extend(
        lockstep, lockstep.run(recipe, "train.duration=8 steps").folder, 40, *on(2, mode)
    )
    assert "lr.warmup stays at 4 steps" in longer.result.stderr
    assert {line["lr"] for line in longer.metrics()[3:]} == {0.01}
    assert outcome(longer.folder) == outcome(lockstep.run(longer.folder / "recipe.yaml").folder)


def test_an_extended_run_is_killed_and_resumed_in_turn(lockstep):
    short = lockstep.run(small()).folder
    expected = outcome(extend(lockstep, short, 2000, "train.checkpoint_every=never").folder)
    out = lockstep.fresh("run")
    words = ["train.duration=2000 steps", "train.checkpoint_every=never", "--out", out]
    with Job(lockstep, out, "resume", short, *words, *on(2)) as job:
        job.wait_until(lambda: job.lines > 20)
    assert job.wait() == 128 + signal.SIGKILL
    shutil.rmtree(short)
    assert list(checkpoints(out)) == [10]
    lockstep("resume", out, *on(3, "threads"))
    assert outcome(out) == expected


@pytest.mark.parametrize("written", [1, 4, 6])
def test_an_extension_that_was_killed_before_its_recipe_is_made_again(lockstep, written):
    short = lockstep.run(small()).folder
    expected = extend(lockstep, short, 14).folder
    order = ["parent.json", "metrics.jsonl", "steps.bin", "best.safetensors", "best.json"]
    order.append("checkpoints")
    cut = lockstep.fresh("cut", make=True)
    for name in order[:written]:
        (shutil.copytree if name == "checkpoints" else shutil.copy)(expected / name, cut / name)
    for name in (".lock", "steps.bin.partial", "notes.txt"):
        (cut / name).touch()
    assert "repeat that command" in lockstep("resume", cut, status=2).stderr

    words = "resume", short, "train.duration=14 steps", "--out", cut
    before = contents(cut)
    assert "is not empty" in lockstep(*words, status=2).stderr
    assert contents(cut) == before
    (cut / "notes.txt").unlink()
    lockstep(*words)
    assert outcome(cut) == outcome(expected)
    assert list(checkpoints(cut)) == list(checkpoints(expected))


def test_an_extension_that_cannot_be_is_refused(lockstep):
    folder, out = lockstep.run(small()).folder, lockstep.fresh("run")
    unsaved = lockstep.run(small(), "train.checkpoint_every=never").folder
    for words, named in (
        ([folder, "train.duration=5 steps", "--out", out], "already at step 10"),
        ([folder, "seed=7", "lr.base=1", "--out", out], "seed was"),
        ([folder, "--out", folder], "already holds a run"),
        ([unsaved, "--out", out], "no good checkpoint"),
    ):
        assert named in lockstep("resume", *words, status=2).stderr
        assert not out.exists()


def test_a_run_that_was_stopped_reports_its_whole_training_time(lockstep):
    folder, _ = interrupted(lockstep, small())
    lockstep("resume", folder)
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    seconds = [line["training_seconds"] for line in lines]
    assert seconds == sorted(seconds)
    assert seconds[-1] == Run(folder, None).summary["training_seconds"] > 0

"""A run keeps to its own folder, saves in time, and is resumed only when nothing can be lost."""

import json
import os
import pty
import shutil
import signal

import numpy as np
import pytest
from jobs import MODES, Job, checkpoints, contents, endless, held, on, outcome, rewind
from test_forged import forge

from harness import ROOT, Run, read_tensors, small

OFTEN = ["train.checkpoint_every=5 steps", "train.eval_every=3 steps"]
SELDOM = "train.checkpoint_every=900000000 steps"


@pytest.mark.parametrize("mode", MODES)
def test_a_renamed_run_leaves_the_next_holder_of_its_name_alone(lockstep, mode):
    moved = lockstep.fresh("moved")
    with Job.run(lockstep, endless(), *OFTEN, *on(2, mode), "--trace", "--profile") as job:
        job.advance(30)
        job.suspend()
        name, job.folder = job.folder, job.folder.rename(moved)
        lockstep("run", lockstep.recipe(small()), "--out", name)
        before = contents(name)
        job.signal(signal.SIGCONT)
        job.advance(30)
        job.signal(signal.SIGTERM)
        assert job.wait() == 128 + signal.SIGTERM
    assert contents(name) == before
    assert max(checkpoints(moved)) == job.summary["steps"]
    assert {"report.html", "trace.json", "profile.json"} <= set(os.listdir(moved))
    assert f"continues the run in {moved}" in job.output
    assert "/proc/" not in job.output + (moved / "report.html").read_text()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("saving", [OFTEN, []], ids=["often", "never"])
def test_a_run_whose_folder_is_removed_stops(lockstep, mode, saving):
    with Job.run(lockstep, endless(), *saving, *on(2, mode)) as job:
        job.advance()
        job.suspend()
        shutil.rmtree(job.folder)
        lockstep("run", lockstep.recipe(small()), "--out", job.folder)
        before = contents(job.folder)
        job.signal(signal.SIGCONT)
        assert job.wait() == 1
    assert job.output.count(f"the folder {job.folder}, or its .lock, was removed") == 1
    assert "is whole" not in job.output
    assert contents(job.folder) == before


@pytest.mark.parametrize("fate", ["renamed", "removed"])
def test_a_sweep_keeps_to_its_folder_too(lockstep, fate):
    out, moved = lockstep.fresh("sweep"), lockstep.fresh("moved")
    path = lockstep.recipe(small(parallel={"devices": 1}))
    words = ["sweep", path, "lr.base=0.01,0.02", "--out", out]
    lockstep(*words)
    shutil.rmtree(out / "trial-000")
    shutil.rmtree(out / "trial-001")
    (out / "results.csv").unlink()
    with held(out / "trial-000/.lock") as waiting:
        job = Job(lockstep, out, *words)
        job.wait_until(waiting)
        out.rename(moved) if fate == "renamed" else shutil.rmtree(out)
        out.mkdir()
    with job:
        assert job.wait() == (0 if fate == "renamed" else 1), job.output
    assert not os.listdir(out)
    assert "/proc/" not in job.output
    if fate == "removed":
        assert f"the folder {out} was removed" in job.output
        return
    assert (moved / "results.csv").read_text().count("finished") == 2
    assert f"results  {moved}/results.csv" in job.output
    assert not [path for path, (data, _) in contents(moved).items() if b"/proc/" in data]


@pytest.mark.parametrize(
    "files",
    [
        ["checkpoints/step-00000004.safetensors"],
        ["model.safetensors", "checkpoints/epoch-1.pt"],
        ["model.safetensors", "metrics.jsonl", "summary.json", "best.json", ".lock"],
    ],
)
def test_a_project_is_not_taken_for_a_run(lockstep, files):
    project = lockstep.fresh("project", make=True)
    recipe = shutil.copy(lockstep.run(small()).folder / "recipe.yaml", project)
    for name in files:
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text('{"mine": true}\n')
    before = contents(project)
    assert "is not empty" in lockstep("run", recipe, "--out", project, "--resume", status=2).stderr
    assert "is not a run folder" in lockstep("resume", project, status=2).stderr
    assert contents(project) == before


def test_a_recipe_and_its_checkpoints_are_enough_to_resume(lockstep):
    whole, copy = lockstep.run(small()), Run(lockstep.fresh("copy", make=True), None)
    paused = lockstep.run(small(), "--steps", 6).folder
    shutil.copy(paused / "recipe.yaml", copy.folder)
    shutil.copytree(paused / "checkpoints", copy.folder / "checkpoints")
    lockstep("resume", copy.folder)
    assert copy.weights == whole.weights


def unmount(folder):
    shutil.rmtree(folder / "checkpoints")
    (folder / "checkpoints").symlink_to("../unmounted")


def damage_all(folder):
    for path in checkpoints(folder).values():
        path.write_bytes(path.read_bytes()[:-1])


def remove_all(folder, *others):
    shutil.rmtree(folder / "checkpoints")
    for name in others:
        (folder / name).unlink()


LOSSES = {
    "out of reach": (unmount, "cannot read the folder"),
    "damaged": (damage_all, "all are damaged"),
    "removed": (lambda at: remove_all(at, "summary.json", "steps.bin"), "are gone"),
    "removed from a paused copy": (
        lambda at: remove_all(at, ".checkpointed", "steps.bin"),
        "are gone",
    ),
    "removed from a killed copy": (
        lambda at: remove_all(at, ".checkpointed", "summary.json"),
        "are gone",
    ),
    "best score damaged": (lambda at: (at / "best.json").write_text("{"), "best.json is damaged"),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_run_does_not_start_over_on_top_of_its_work(lockstep, loss):
    path = lockstep.recipe(small())
    folder = lockstep.run(path, "--steps", 9).folder
    spoil, named = LOSSES[loss]
    spoil(folder)
    before = contents(folder)
    for words in (["resume", folder], ["run", path, "--out", folder, "--resume"]):
        assert named in lockstep(*words, status=2).stderr
    assert contents(folder) == before


def test_a_finished_run_needs_no_checkpoints(lockstep):
    folder = lockstep.run(small()).folder
    remove_all(folder)
    assert "has already finished" in lockstep("resume", folder).stdout


def test_a_run_killed_before_its_first_checkpoint_keeps_what_it_wrote(lockstep):
    out = lockstep.fresh("run")
    words = ["run", lockstep.recipe(endless()), SELDOM, OFTEN[1], "--out", out, "--resume"]
    for attempt in 1, 2:
        with Job(lockstep, out, *words) as job:
            job.wait_until(lambda: "step 6, epoch" in job.output)
        kept = {name: (out / name).read_bytes() for name in ("metrics.jsonl", "best.safetensors")}
        if attempt == 1:
            first = kept
    assert "starts over" in lockstep(*words, "--steps", 2).stderr
    for name in kept:
        assert (out / "attempt-1" / name).read_bytes() == first[name]
        assert (out / "attempt-2" / name).read_bytes() == kept[name]
    assert Run(out, None).series("step") == [1, 2]


def test_a_damaged_checkpoint_is_set_aside(lockstep):
    folder = lockstep.run(small(), "train.keep_checkpoints=3").folder
    for damage in b"first", b"second":
        rewind(folder, 8)
        checkpoints(folder)[8].write_bytes(damage)
        lockstep("resume", folder)
    aside = sorted(folder.glob("checkpoints/step-00000008.safetensors.damaged*"))
    assert [path.read_bytes() for path in aside] == [b"first", b"second"]


@pytest.mark.parametrize("mode", MODES)
def test_a_resume_whose_devices_do_not_open_changes_nothing(lockstep, mode):
    gpus = lockstep.simulating(2)
    folder = gpus.run(small(), "--steps", 9, "train.keep_checkpoints=3").folder
    checkpoints(folder)[9].write_bytes(b"damaged")
    before = contents(folder)
    words = ["resume", folder, *on(2, mode), "train.keep_checkpoints=1"]
    said = gpus(*words, env={"LOCKSTEP_SIM_FAIL": "cuMemAlloc:1@1"}, status=None)
    assert said.returncode
    assert "\nfolder " in said.stderr
    assert contents(folder) == before


@pytest.mark.parametrize("mode", MODES)
def test_checkpoints_are_also_saved_by_the_clock(on_each_backend, mode):
    lockstep = on_each_backend
    words = [*on(2, mode), "train.keep_checkpoints=99", "train.duration=12 steps", SELDOM]
    untimed = lockstep.run(small(), *words)
    timed = lockstep.run(small(), *words, "train.checkpoint_minutes=1e-9")
    assert untimed.recipe["train"]["checkpoint_minutes"] == 10
    assert list(checkpoints(untimed.folder)) == [12]
    assert len(checkpoints(timed.folder)) >= 4  # a GPU's host learns of a request two steps late
    assert "signal" not in timed.result.stderr
    rewind(timed.folder, min(checkpoints(timed.folder)))
    lockstep("resume", timed.folder, "train.checkpoint_minutes=never")
    assert outcome(timed.folder) == outcome(untimed.folder)


def test_the_clock_starts_again_at_each_save(lockstep):
    words = [SELDOM, "train.checkpoint_minutes=0.002", "train.keep_checkpoints=99"]
    with Job.run(lockstep, endless(), *words) as job:
        job.wait_until(lambda: len(checkpoints(job.folder)) >= 3)
    times = [path.stat().st_mtime for path in checkpoints(job.folder).values()]
    assert min(np.diff(times)) > 0.1


def test_never_also_stops_the_clock(lockstep):
    run = lockstep.run(small(), "train.checkpoint_every=never", "train.checkpoint_minutes=1e-9")
    assert not checkpoints(run.folder)


def hearing_hang_ups():
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.mark.parametrize("mode", MODES)
def test_a_closed_terminal_saves_and_stops(on_each_backend, mode):
    window, terminal = pty.openpty()
    options = {"stdout": terminal, "stderr": terminal, "preexec_fn": hearing_hang_ups}
    with Job.run(on_each_backend, endless(), *on(2, mode), **options) as job:
        os.close(terminal)
        job.wait_until(lambda: job.lines > 3)
        os.close(window)
        job.signal(signal.SIGHUP)
        assert job.wait() == 128 + signal.SIGHUP
    assert (job.summary["status"], job.summary["signal"]) == ("interrupted", "SIGHUP")
    assert list(checkpoints(job.folder)) == [job.summary["steps"]]


@pytest.mark.parametrize("mode", MODES)
def test_nohup_is_respected(lockstep, mode):
    with Job.run(lockstep, endless(), *on(2, mode), prefix=["nohup"]) as job:
        job.advance()
        job.signal(signal.SIGHUP)
        job.advance(300)
    assert not checkpoints(job.folder)


def test_a_hang_up_stops_a_sweep_and_saves_its_trial(lockstep):
    out = lockstep.fresh("sweep")
    words = ["sweep", lockstep.recipe(endless()), "seed=1,2", "parallel.devices=1", "--out", out]
    with Job(lockstep, out / "trial-000", *words, preexec_fn=hearing_hang_ups) as job:
        job.wait_until(lambda: job.lines)
        job.signal(signal.SIGHUP, "launcher")
        assert job.wait() == 128 + signal.SIGHUP
    assert checkpoints(job.folder)
    assert "trial-000 interrupted" in job.output
    assert not (out / "trial-001").exists()


def test_an_old_run_whose_data_is_now_read_differently_goes_on_in_a_new_folder(lockstep):
    old = shutil.copytree(ROOT / "tests/formats/1/run", lockstep.fresh("old"))
    lockstep("resume", old, "--steps", 5, "--out", same := lockstep.fresh("same"))
    fingerprint = Run(old, None).summary["data_fingerprint"].encode()
    forge(checkpoints(old)[5], fingerprint, fingerprint[::-1])
    (old / ".lock").touch()
    before = contents(old)
    said = lockstep("resume", old, status=2).stderr
    assert "cannot be continued exactly" in said
    assert f"resume {old} --out NEW" in said

    new = lockstep.fresh("new")
    said = lockstep("resume", old, "--steps", 5, "--out", new).stderr
    assert "its best score is not carried over" in said
    assert contents(old) == before
    assert (same / "best.json").exists()
    assert not (new / "best.json").exists()
    lockstep("resume", new)
    lockstep("resume", same)
    np.testing.assert_equal(*(read_tensors(run / "model.safetensors") for run in (new, same)))
    assert json.loads((new / "best.json").read_text())["step"] > 5


def test_other_data_is_no_excuse_for_another_tokenizer(lockstep):
    def trained_on(sentence):
        data = {"format": "text", "train": lockstep.file(sentence * 50, ".txt")}
        model = {"type": "gpt2", "n_layer": 1, "n_embd": 16, "n_head": 2, "vocab_size": 260}
        recipe = small(data=data | {"sequence_length": 8}, model=model, batch={"global": 2})
        return lockstep.run(recipe, "--steps", 2).folder

    old, other = trained_on(b"ravens watch the mill\n"), trained_on(b"otters carry a boat\n")
    forge(checkpoints(old)[2], b'"checkpoint_format":"2"', b'"checkpoint_format":"1"')
    words = ["resume", old, f"data.tokenizer={other / 'tokenizer.json'}", "--out", "new"]
    assert "its data has changed" in lockstep(*words, status=2).stderr

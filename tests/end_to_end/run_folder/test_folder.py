"""Who may write a run folder, what it keeps, and scoring what it has kept."""

import json
import signal
from contextlib import ExitStack

import numpy as np
import pytest
from jobs import MODES, Job, checkpoints, contents, endless, on, outcome, rewind, small_disk

from harness import small


@pytest.mark.parametrize("mode", MODES)
def test_an_occupied_folder_is_refused_and_left_alone(lockstep, mode):
    path, own = lockstep.recipe(small()), lockstep.fresh("own", make=True)
    (own / "recipe.yaml").write_text("mine")
    for folder, options, named in (
        (lockstep.run(path).folder, [], "already holds a run"),
        (own, [], "is not empty"),
        (own, ["--resume"], "is not empty"),
    ):
        before = contents(folder)
        said = lockstep("run", path, *on(2, mode), "--out", folder, *options, status=2).stderr
        assert said.count(named) == 1
        assert contents(folder) == before


def test_a_second_writer_is_refused(lockstep):
    with Job.run(lockstep, endless(), *on(2)) as job:
        job.advance()
        job.suspend()
        before = contents(job.folder)
        assert "another run is writing" in lockstep("resume", job.folder, status=2).stderr
        assert contents(job.folder) == before
        job.signal(signal.SIGCONT)
        job.advance()


def test_twenty_runs_started_at_once_get_twenty_folders(lockstep):
    path = lockstep.recipe(small())
    with ExitStack() as stack:
        words = ["run", path, "parallel.devices=1"]
        jobs = [stack.enter_context(Job(lockstep, None, *words)) for _ in range(20)]
        assert [job.wait() for job in jobs] == [0] * 20
    first, *others = map(outcome, (lockstep.folder / "runs").iterdir())
    assert others == [first] * 19


@pytest.mark.parametrize("inside", ["", "run"])
def test_an_unwritable_folder_is_found_at_the_start(lockstep, inside):
    with small_disk(lockstep, "ro") as (disk, _, enter):
        words = ["run", lockstep.recipe(endless()), "--out", disk / inside]
        said = lockstep(*words, prefix=enter, status=2).stderr
    assert f"{disk / inside}: Read-only file system" in said


def test_a_folder_without_a_run_is_named(lockstep):
    for command in ("resume", "eval"):
        assert "absent is not a run folder" in lockstep(command, "absent", status=2).stderr
        assert "it has no recipe.yaml" in lockstep(command, ".", status=2).stderr


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("state", ["absent", "empty", "interrupted"])
def test_run_with_resume_starts_or_continues(lockstep, state, mode):
    path = lockstep.recipe(small())
    whole = lockstep.run(path).folder
    expected = outcome(whole)
    rewind(whole, 8)
    out = whole if state == "interrupted" else lockstep.fresh("run", make=state == "empty")
    said = lockstep("run", path, *on(3, mode), "--out", out, "--resume").stderr
    assert ("from the checkpoint of step 8" in said) == (state == "interrupted")
    assert outcome(out) == expected


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("every", ["1 epoch", "never"])
def test_a_finished_run_is_left_as_it_is(lockstep, every, mode):
    path, saving = lockstep.recipe(small()), f"train.checkpoint_every={every}"
    folder = lockstep.run(path, saving).folder
    before = contents(folder)
    for words in (["resume", folder], ["run", path, saving, "--out", folder, "--resume"]):
        assert lockstep(*words, *on(2, mode)).stdout.count("has already finished") == 1
        assert "seed was 1" in lockstep(*words, *on(2, mode), "seed=2", status=2).stderr
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("every", "keep", "kept"),
    [
        ("3 steps", 1, [10]),
        ("3 steps", 3, [6, 9, 10]),
        ("1 epoch", 9, [4, 8, 10]),
        ("never", 2, []),
    ],
)
def test_the_newest_checkpoints_are_kept(lockstep, every, keep, kept):
    run = lockstep.run(small(), f"train.checkpoint_every={every}", f"train.keep_checkpoints={keep}")
    assert list(checkpoints(run.folder)) == kept


@pytest.fixture
def overfitting(on_each_backend):
    """A recipe on random labels, whose best weights are not its last."""
    chance = np.random.default_rng(0)
    data = {"format": "npy"}
    for split, count in (("train", 60), ("valid", 21), ("test", 3)):
        images, labels = (on_each_backend.folder / f"{split}_{part}.npy" for part in "xy")
        np.save(images, chance.integers(256, size=(count, 8, 8, 3), dtype="uint8"))
        np.save(labels, chance.integers(4, size=count))
        data[split] = {"images": str(images), "labels": str(labels)}
    recipe = small(data=data, lr={"base": 0.01})
    recipe["train"] |= {"duration": "16 steps", "eval_every": "1 step"}
    return recipe


def score(lockstep, folder, *words):
    result = json.loads(lockstep("eval", folder, *words, "--json").stdout)
    return result["loss"], result["accuracy"], result["samples"]


def logged(line):
    return line["loss"], line["accuracy"], line["scored"]


@pytest.mark.parametrize(("key", "pick"), [("loss", min), ("accuracy", max)])
def test_eval_gives_the_logged_figures(on_each_backend, overfitting, key, pick):
    run = on_each_backend.run(overfitting, f"train.best_by={key}")
    lines = run.metrics("valid")
    best = pick(lines, key=lambda line: line[key])  # the first of equals
    assert run.summary["best"]["step"] == best["step"] < 16
    before = contents(run.folder)
    for words in (on(1, "threads"), on(2), on(3, "threads"), on(4)):
        assert score(on_each_backend, run.folder, *words) == logged(lines[-1])
        assert score(on_each_backend, run.folder, *words, "--weights", "best") == logged(best)
    assert contents(run.folder) == before


def test_eval_scores_the_test_split(on_each_backend, overfitting):
    folder = on_each_backend.run(overfitting).folder
    as_valid = f"data.valid={json.dumps(overfitting['data']['test'])}"
    expected = logged(on_each_backend.run(overfitting, as_valid).metrics("valid")[-1])
    assert expected[2] == 3
    for words in (on(1, "threads"), on(4)):
        assert score(on_each_backend, folder, *words, "--split", "test") == expected


@pytest.mark.parametrize("mode", MODES)
def test_eval_says_what_is_missing(lockstep, mode):
    folder = lockstep.run(small(), *on(2, mode)).folder
    assert "no data.test" in lockstep("eval", folder, "--split", "test", status=2).stderr
    rewind(folder, 8)
    assert "has not finished" in lockstep("eval", folder, status=2).stderr
    best = folder / "best.safetensors"
    best.write_bytes(best.read_bytes()[:-9])
    assert "cut short" in lockstep("eval", folder, "--weights", "best", status=2).stderr

"""The rate of a run that `resume --out` extends."""

import math

import pytest
from jobs import MODES, on, outcome

from harness import Run, assert_mentions, small

COSINE = {"base": 0.01, "warmup": "2 steps", "schedule": "cosine"}
CONSTANT = {"base": 0.01, "warmup": "2 steps"}


def extend(lockstep, run, steps, *words):
    out = lockstep.fresh("run")
    length = f"train.duration={steps} steps"
    return Run(out, lockstep("resume", run.folder, length, *words, "--out", out))


def cosine(step, steps):
    return 0.01 * (1 + math.cos(math.pi * (step - 2) / (steps - 2))) / 2


def climb(start, targets, length):
    return [start + (to - start) * min((i + 1) / length, 1) for i, to in enumerate(targets)]


@pytest.mark.parametrize(
    ("words", "length"),
    [([], 10), (["lr.warmup=4 steps"], 4), (["lr.warmup=20%"], 6), (["lr.warmup=0"], 1)],
)
def test_a_finished_cosine_run_warms_up_to_its_new_schedule(lockstep, words, length):
    longer = extend(lockstep, lockstep.run(small(lr=COSINE)), 40, *words)
    expected = climb(cosine(9, 10), [cosine(step, 40) for step in range(10, 40)], length)
    assert longer.series("lr")[10:] == pytest.approx(expected, rel=1e-6)
    assert "\nschedule it now spans 40 steps and not 10" in longer.result.stderr


@pytest.mark.parametrize(
    ("lr", "words", "expected"),
    [
        (CONSTANT, ["lr.base=0.02"], climb(0.01, [0.02] * 10, 5)),
        (CONSTANT, ["lr.base=0.001"], [0.001] * 10),
        (CONSTANT, ["lr.warmup=5 steps"], [0.01] * 10),
        (CONSTANT, ["lr={schedule: step, milestones: [15 steps]}"], [0.01] * 5 + [0.001] * 5),
        (COSINE, ["lr.schedule=constant"], climb(cosine(9, 10), [0.01] * 10, 5)),
        (
            CONSTANT | {"schedule": "step", "milestones": ["75%"]},
            [],
            climb(0.001, [0.01] * 5 + [0.001] * 5, 5),
        ),
    ],
)
def test_an_extension_may_set_the_rate(lockstep, lr, words, expected):
    longer = extend(lockstep, lockstep.run(small(lr=lr)), 20, *words)
    assert longer.series("lr")[10:] == pytest.approx(expected, rel=1e-6)
    lockstep("verify", longer.folder)


@pytest.mark.parametrize("mode", MODES)
def test_the_command_that_began_an_extension_continues_it(lockstep, mode):
    first = lockstep.run(small())
    words = ["lr.base=0.02", "lr.warmup=25%", *on(2, mode)]
    paused = extend(lockstep, first, 30, *words, "--steps=12")
    again = ["resume", first.folder, "train.duration=30 steps", "--out", paused.folder]
    assert "lr.warmup" in lockstep(*again, *words, "lr.warmup=9 steps", status=2).stderr
    lockstep(*again, *words, "--steps=14")
    lockstep("resume", paused.folder)
    assert paused.weights == extend(lockstep, first, 30, *words).weights


def test_a_resume_in_place_may_not(lockstep):
    run = lockstep.run(small(), "--steps=4")
    refusal = lockstep("resume", run.folder, "lr.base=0.5", status=2).stderr
    assert_mentions(refusal, "lr.base was 0.01", "--out")


@pytest.mark.parametrize("mode", MODES)
def test_an_extension_resumes_verifies_and_is_extended_again(on_each_backend, mode):
    lockstep = on_each_backend
    first = lockstep.run(small(lr=COSINE))
    words = ["lr.base=0.02", "lr.schedule=constant"]
    unbroken = extend(lockstep, first, 30, *words)
    paused = extend(lockstep, first, 30, *words, "--steps=15", *on(2, mode))
    # In the middle of its warm-up, which an extension with the same schedule carries on.
    assert extend(lockstep, paused, 30).weights == unbroken.weights
    lockstep("resume", paused.folder, *on(3, mode))
    assert outcome(paused.folder) == outcome(unbroken.folder)

    again = extend(lockstep, paused, 34, "lr.base=0.04")
    assert again.series("lr")[29:] == pytest.approx([0.02, 0.03, 0.04, 0.04, 0.04], rel=1e-6)
    lockstep("verify", paused.folder)
    lockstep("verify", again.folder, *on(1, "threads"))


def test_a_run_that_is_extended_within_its_warm_up_is_the_longer_run(lockstep):
    recipe = small(lr={"base": 0.01, "warmup": "8 steps", "schedule": "cosine"})
    longer = extend(lockstep, lockstep.run(recipe, "--steps=5"), 20)
    assert longer.weights == lockstep.run(recipe, "train.duration=20 steps").weights

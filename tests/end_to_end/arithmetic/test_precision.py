"""What train.precision's auto and mixed become, and that a run keeps it."""

import pytest

from harness import assert_mentions, small
from shipped import RECIPES

SHORT = "train.duration=3 steps"


def precision(run):
    return run.recipe["train"]["precision"]


@pytest.mark.parametrize(
    ("capabilities", "words", "expected"),
    [
        ("90", [], "tf32"),
        ("80", ["train.precision=auto"], "tf32"),
        ("90", ["train.precision=mixed"], "bf16"),
        ("75", [], "fp32"),
        ("75", ["train.precision=mixed"], "fp16"),
    ],
)
def test_a_gpu_uses_the_tensor_cores_that_it_has(lockstep, capabilities, words, expected):
    gpu, env = lockstep.simulating(1), {"LOCKSTEP_SIM_CAPABILITY": capabilities}
    run = gpu.run(small(), SHORT, *words, env=env)
    assert precision(run) == expected
    assert "emulated" not in run.result.stderr
    assert run.weights == gpu.run(small(), SHORT, f"train.precision={expected}", env=env).weights
    exact = gpu.run(small(), SHORT, "train.precision=fp32", env=env)
    assert (run.weights == exact.weights) == (expected == "fp32")


@pytest.mark.parametrize("env", [{}, {"LOCKSTEP_CPU_ISA": "portable"}], ids=["own", "portable"])
def test_a_cpu_takes_bf16_only_where_it_is_native(lockstep, env):
    assert precision(lockstep.run(small(), SHORT, env=env)) == "fp32"
    stated = lockstep.run(small(), SHORT, "train.precision=bf16", env=env)
    mixed = lockstep.run(small(), SHORT, "train.precision=mixed", env=env)
    assert precision(mixed) == ("fp32" if "emulated" in stated.result.stderr else "bf16")
    assert "emulated" not in mixed.result.stderr


def test_a_requeued_run_keeps_the_precision_that_it_began_in(lockstep):
    """As one that an earlier release began in fp32, its default, does."""
    gpu = lockstep.simulating(1)
    run = gpu.run(small(), "train.precision=fp32", "--steps", 3)
    again = ["run", gpu.recipe(small()), "--out", run.folder, "--resume"]
    assert_mentions(gpu(*again, "train.precision=tf32", status=2).stderr, "train.precision")
    gpu(*again)
    assert run.weights == gpu.run(small(), "train.precision=fp32").weights


def test_a_gpus_run_is_scored_and_continued_without_one(lockstep):
    run = lockstep.simulating(1).run(small(), "--steps", 3)
    assert "backend was cuda" in lockstep("resume", run.folder).stderr
    assert (run.summary["status"], precision(run)) == ("finished", "tf32")
    assert lockstep.score(run)["loss"] == run.summary["valid"]["loss"]
    assert_mentions(lockstep.refusal(small(), "train.precision=tf32"), "needs a GPU", "auto")


def test_no_recipe_for_users_needs_a_kind_of_device():
    stated = [path.name for path in RECIPES if "precision: bf16" in path.read_text()]
    assert [name for name in stated if not name.startswith("gpu-")] == []

"""A portable run can be resumed, verified and shared on another processor, or by another build."""

import json
from pathlib import Path

import pytest
from jobs import rewind

from harness import BUNDLED_LIBRARIES, SMALL, Lockstep

OFTEN = "train.checkpoint_every=4 steps"
FEATURES = set(Path("/proc/cpuinfo").read_text().split())

pytestmark = pytest.mark.skipif(
    not FEATURES & {"fma", "asimd"}, reason="a processor without FMA is not portable"
)


@pytest.fixture
def elsewhere(lockstep):
    """Another build, on the narrowest instruction set."""
    other = Lockstep(lockstep.fresh("elsewhere", make=True))
    other.binary = lockstep.rebuilt()
    other.env |= BUNDLED_LIBRARIES | {"LOCKSTEP_CPU_ISA": "portable"}
    return other


def keys(differences):
    return {entry["key"] for entry in differences}


def test_verify_agrees_and_names_the_processor_as_not_bearing(lockstep, elsewhere):
    run = lockstep.run(SMALL)
    assert run.summary["portable"] is True
    found = json.loads(elsewhere("verify", run.folder, "--json").stdout)
    assert (found["verdict"], found["bearing"]) == ("same", [])
    assert keys(found["not_bearing"]) >= {"build", "device"}


def test_a_resume_says_nothing_and_ends_in_the_same_bytes(lockstep, elsewhere):
    run = lockstep.run(SMALL, OFTEN)
    weights = run.weights
    rewind(run.folder, 8)
    assert "the checkpoint's" not in elsewhere("resume", run.folder).stderr
    assert (run.weights, run.summary["portable"]) == (weights, True)


def test_bf16_is_portable_only_where_it_is_emulated(lockstep, elsewhere):
    own, emulated = (each.run(SMALL, "train.precision=bf16") for each in (lockstep, elsewhere))
    is_native = "emulated" not in own.result.stderr
    assert (own.summary["portable"], emulated.summary["portable"]) == (not is_native, True)
    found = json.loads(lockstep("diff", own.folder, emulated.folder, "--json").stdout)
    assert keys(found["bearing"]) == ({"build", "device", "portable"} if is_native else set())


def test_steps_on_a_gpu_end_a_runs_portability(lockstep):
    run = lockstep.simulating(1).run(SMALL, "train.precision=fp32", "--steps=4")
    assert "the checkpoint's device was" in lockstep("resume", run.folder).stderr
    assert run.summary["portable"] is False

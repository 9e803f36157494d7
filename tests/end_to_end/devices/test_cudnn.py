"""The real cuDNN, with no GPU, judges the graphs of the shipped recipes (tests/cudnn/recipes.c).
With LOCKSTEP_CUDNN=all it compiles every kernel, which takes minutes. With LOCKSTEP_CUDNN=old it
plans for a V100 instead, which needs cuDNN 9.10 and a build with CUDA 12."""

import os
import re
import subprocess

import pytest

from harness import BUILD, ROOT, small
from shipped import RECIPES, write_stand_ins

CHECKER = BUILD / "tests/cudnn/check_cudnn"
SKIPPED = 77


def check(lockstep, *words, env=None):
    """The outcome, and the counts of sound and failed plans by architecture and subject."""
    if not CHECKER.exists():
        pytest.skip("this build has no cuDNN check")
    result = subprocess.run(
        [CHECKER, *words], env=lockstep.env | (env or {}), capture_output=True, text=True
    )
    if result.returncode == SKIPPED:
        pytest.skip(result.stdout)
    print(result.stdout, result.stderr)
    rows = re.findall(r"^(sm_\d+ \w+): (\d+) sound, .* (\d+) failed$", result.stdout, re.MULTILINE)
    assert len(rows) == (2 if "old" in words else 8)
    return result.returncode, {name: (int(sound), int(failed)) for name, sound, failed in rows}


def test_every_graph_of_every_recipe_has_a_deterministic_plan(lockstep):
    env = write_stand_ins(lockstep.fresh("stand-ins", make=True))
    env["WEIGHTS"] = str(
        lockstep.run(small(model={"type": "resnet"}), "train.duration=1 step").folder
    )
    mode = os.environ.get("LOCKSTEP_CUDNN", "").split()
    status, counts = check(lockstep, *mode, *RECIPES, env=env)
    assert status == 0
    if mode == ["old"]:
        assert counts["sm_70 convolution"][0] > 500
        return
    assert counts["sm_75 convolution"][0] > 700
    assert counts["sm_90 convolution"][0] > 1000
    assert counts["sm_90 attention"][0] > 10


def test_a_planted_wrong_type_fails_every_plan(lockstep):
    recipes = [ROOT / f"recipes/bench/{name}.yaml" for name in ("cnn", "roberta")]
    status, counts = check(lockstep, "wrong-type", *recipes)
    assert status == 1
    assert [name for name, (sound, _) in counts.items() if sound] == []
    assert counts["sm_90 convolution"][1] > 0
    assert counts["sm_90 attention"][1] > 0

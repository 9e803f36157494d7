"""What a step asks of a GPU, as benchmarks/ledger.c counts it."""

import re

import pytest

from benchmarks.gpu_costs import count_steps
from harness import ROOT, small

UNINTERRUPTED = ["train.checkpoint_every=never", "train.eval_every=1000 steps"]


def test_the_host_never_waits_for_the_step_that_it_has_just_queued(lockstep):
    """Five micro-batches a step take the ring of uploads round three times."""
    recipe = lockstep.simulating(1).recipe(small())
    steps = count_steps(recipe, 20, ["train.duration=30 steps", *UNINTERRUPTED])[3:]
    assert all(step.waits > 0 and step.stalls == 0 for step in steps), steps
    assert len({(step.graphs, step.kernels, step.cublas, step.cudnn) for step in steps}) == 1


def test_the_ring_of_uploads_grows_to_hold_a_large_micro_batch(lockstep):
    """A micro-batch of 38.5 MB is more than the 32 MiB that the ring starts with."""
    recipe = lockstep.simulating(1).recipe(ROOT / "recipes/bench/gpu-resnet50.yaml")
    step = count_steps(recipe, 4, ["model.depth=18"])[-1]
    assert step.uploaded > 32 * 2**20
    assert step.stalls == 0


def test_a_wait_for_the_newest_step_is_counted(lockstep):
    recipe = lockstep.simulating(1).recipe(small())
    steps = count_steps(recipe, 6, ["train.checkpoint_every=4 steps"])
    assert [step.stalls > 0 for step in steps[3:]] == [False, True, False]


@pytest.mark.parametrize("name", ["roberta", "gpt2"])
def test_no_pass_over_a_product_only_adds_or_widens(lockstep, name):
    plan = lockstep("plan", ROOT / f"recipes/bench/gpu-{name}.yaml", "--graph").stdout
    graph = plan[plan.index("memory graph") :]
    products = set(re.findall(r" matmul\S*\(.*\) -> (%\d+)", graph))
    passed_over = " ".join(re.findall(r" (?:add|bias|cast)\((.*)\) ->", graph))
    assert "matmul+bias" in graph
    assert products
    assert not products & set(re.findall(r"%\d+", passed_over))

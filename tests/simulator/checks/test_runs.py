"""Whole runs on two simulated GPUs, under eight orders of streams, blocks, warps and lanes."""

import pytest

from end_to_end.promise import outcome, run_on_gpus
from harness import Lockstep, small
from language import language_recipe

SEEDS = range(8)


def image(gpus):
    """On one stream, so that a micro-batch overwrites the gradients of the one before."""
    return small(batch={"global": 12, "micro": 4}, parallel={"streams": 1})


def buckets(gpus):
    """Gradients set off and weights arrive in several parts, while others are computed."""
    layers = ["flatten", {"linear": 400}, "relu", {"linear": 400}, "relu", {"linear": 4}]
    recipe = small(model={"layers": layers}, batch={"global": 4, "micro": 2})
    recipe["data"] |= {"samples": 20}
    recipe["train"]["precision"] = "bf16"
    return recipe


def staged(gpus):
    """The same buckets go through the host."""
    return buckets(gpus) | {"parallel": {"transport": "host"}}


def streams(gpus):
    """Each GPU computes two micro-batches at once, twice, and sends its sum."""
    return small(batch={"global": 32, "micro": 4}, parallel={"streams": 2})


def roberta(gpus):
    return language_recipe(gpus, "roberta", batch={"global": 6, "micro": 2})


def gpt2(gpus):
    """In bf16, which has cuDNN's attention where fp32 has ours."""
    recipe = language_recipe(gpus, "gpt2", batch={"global": 6, "micro": 2})
    recipe["train"]["precision"] = "bf16"
    return recipe


@pytest.fixture(scope="module", params=[image, buckets, staged, streams, roberta, gpt2])
def model(request, tmp_path_factory):
    """The GPUs, a recipe, and what it gives on one of them."""
    gpus = Lockstep(tmp_path_factory.mktemp("model"), gpus=2)
    recipe = request.param(gpus)
    recipe["train"]["duration"] = "3 steps"
    return gpus, recipe, outcome(run_on_gpus(gpus, recipe | {"parallel": {}}, 1, "host", 0))


@pytest.mark.parametrize("seed", SEEDS)
def test_two_gpus_give_the_bytes_of_one(model, seed):
    gpus, recipe, expected = model
    mode = "processes" if seed % 4 == 3 else "threads"
    recipe = recipe | {"parallel": recipe.get("parallel", {}) | {"mode": mode}}
    transport = recipe["parallel"].get("transport", "nccl")
    same = outcome(run_on_gpus(gpus, recipe, 2, transport, seed)) == expected
    assert same, "two GPUs gave other bytes than one"

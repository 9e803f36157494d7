"""Recipes drawn at random keep the promise, and their gradients are right.

LOCKSTEP_TEST_SEEDS=N tries the first N seeds, and A:B those from A to below B. GPUs, simulated
and real, take one seed in eight.
"""

import os
from pathlib import Path
from random import Random

import doubles
import drawn
import numpy as np
import pytest
import yaml
from promise import outcome, run_on

from harness import BACKENDS, EPSILON, on_backend

SEEDS = range(*map(int, os.environ.get("LOCKSTEP_TEST_SEEDS", "16").split(":")))
CASES = [
    on_backend(name, seed) for name in BACKENDS for seed in SEEDS if name == "cpu" or seed % 8 == 0
]
GPUS = 3

# The deviation of a computed number, as a part of its size. In fp32, long sums make it several
# roundings; in bf16, only the result is rounded.
BLUR = {"fp32": 8 * EPSILON, "bf16": 2.0**-9}

# So large that a step keeps the gradient's digits, and a power of two, so that it rounds nothing.
RATE = 2**20


class Case:
    """What a seed decides, but for the recipe. A failed test shows what is printed."""

    def __init__(self, folder, seed, backend):
        self.random, self.numbers = Random(seed), np.random.default_rng(seed)
        self.gpus = 0 if backend == "cpu" else GPUS
        self.largest = 5 if self.gpus else 14
        self.lockstep = BACKENDS[backend](folder, self.gpus)
        isa = self.random.choice(["", "", "avx2", "portable"])
        if isa == "avx2" and " avx2 " not in Path("/proc/cpuinfo").read_text():
            isa = ""
        self.lockstep.env |= {"LOCKSTEP_CPU_ISA": isa, "LOCKSTEP_SIM_SEED": str(seed)}
        print(f"LOCKSTEP_TEST_SEEDS={seed}:{seed + 1} LOCKSTEP_CPU_ISA={isa}")

    def assert_keeps_the_promise(self, recipe):
        print(yaml.safe_dump(recipe, default_flow_style=None, width=100))
        alone = run_on(self.lockstep, recipe, 1, "data.workers=0")
        micro_batches = recipe["batch"]["global"] // recipe["batch"]["micro"]
        way = drawn.spread(self.random, micro_batches, self.gpus)
        if self.gpus and way[0] > self.lockstep.gpus:  # NCCL cannot join devices that share a GPU
            way = (*way, "parallel.transport=host")
        assert outcome(run_on(self.lockstep, recipe, *way)) == outcome(alone), way
        return alone

    def step(self, recipe, tensors, rate):
        """Of plain SGD, on the first batch."""
        recipe = recipe | {
            "data": {k: v for k, v in recipe["data"].items() if k != "valid"} | {"shuffle": False},
            "optimizer": {"type": "sgd"},
            "lr": {"base": rate},
            "train": recipe["train"] | {"duration": "1 step", "clip_norm": "off"},
        }
        return run_on(self.lockstep, recipe, 1, self.lockstep.starting_from(tensors))

    def gradients(self, recipe, tensors):
        run = self.step(recipe, tensors, RATE)
        moves = {k: (tensors[k].astype("f8") - v) / RATE for k, v in run.tensors.items()}
        return moves | {"loss": run.series("loss")[0]}

    def stirred(self, tensors):
        """With gains and biases that differ, so that one taken for another shows."""
        return {
            name: x + self.numbers.normal(0, 0.2, x.shape).astype("f4")
            if x.ndim == 1 and "running" not in name
            else x
            for name, x in tensors.items()
        }

    def layers(self):
        """A recipe, and its splits."""
        recipe, shape, outputs = drawn.layer_recipe(self.random, self.largest)
        splits = {}
        for split, count in [("train", recipe["batch"]["global"]), ("valid", 7)]:
            targets = self.numbers.integers(outputs, size=count)
            targets[0] = outputs - 1
            if (targets == outputs - 1).all():  # one class would be refused
                targets[-1] = 0
            if recipe["loss"]["type"] == "mse":
                targets = self.numbers.normal(size=(count, outputs)).astype("f4")
            splits[split] = self.numbers.normal(size=(count, *shape)).astype("f4"), targets
        return recipe | {"data": self.lockstep.arrays(**splits)}, splits


def blurred(size, seed, sign):
    numbers = np.random.default_rng(seed)

    def blur(x):
        scale = np.sqrt((x * x + np.mean(x * x)) / 2)
        return x + sign * size * scale * numbers.standard_normal(x.shape, "f4")

    return blur


def disagreements(ours, recipe, tensors, samples, training=True):
    """The results that are further from the exact ones than rounding explains.

    What rounding explains is four times the furthest that blurring every tensor moves a result.
    That is partly luck, as it tips a few ReLUs and pools, so a suspect gets more tries.
    """
    size = BLUR[recipe["train"]["precision"]]
    exact = doubles.solve(recipe, tensors, *samples, lambda x: x, training)
    errors = {name: np.linalg.norm(ours[name] - x) for name, x in exact.items()}
    # The step and the fixed-point sum round too.
    floors = {name: EPSILON * np.linalg.norm(tensors.get(name, 0)) / RATE for name in exact}
    bounds = {k: 2 * size * np.linalg.norm(x) + floors[k] + 2**-40 for k, x in exact.items()}
    for attempt in range(24):
        blur = blurred(size, attempt // 2, (-1) ** attempt)
        rough = doubles.solve(recipe, tensors, *samples, blur, training)
        bounds = {k: max(bounds[k], 4 * np.linalg.norm(rough[k] - exact[k])) for k in exact}
        beyond = {
            k: f"{errors[k]:.2e} > {bounds[k]:.2e}" for k in exact if not errors[k] <= bounds[k]
        }
        if not beyond:
            break
    return beyond


@pytest.mark.parametrize(("backend", "seed"), CASES)
def test_layers(tmp_path, seed, backend):
    case = Case(tmp_path, seed, backend)
    recipe, splits = case.layers()
    run = case.assert_keeps_the_promise(recipe)
    assert not disagreements(run.summary["valid"], recipe, run.tensors, splits["valid"], False)

    start = case.stirred(run.tensors)
    weights = [name for name in sorted(start) if name.endswith(("weight", "bias"))]
    frozen = case.random.sample(weights, len(weights) // 2) if case.random.random() < 0.25 else []
    if frozen:
        print("frozen for the gradient:", frozen)
        recipe["model"]["freeze"] = frozen
    ours = case.gradients(recipe, start)
    assert not disagreements(ours, recipe, start, splits["train"])
    assert not [name for name in frozen if ours[name].any()]


def test_a_gradient_that_is_wrong_by_a_thousandth_is_caught(tmp_path):
    case = Case(tmp_path, 1, "cpu")
    recipe, splits = case.layers()
    recipe["train"]["precision"] = "fp32"
    start = case.stirred(case.lockstep.run(recipe).tensors)
    ours = case.gradients(recipe, start)
    for name in [name for name, x in start.items() if x.ndim > 1][:2]:
        wrong = ours | {name: ours[name] * 1.001}
        assert list(disagreements(wrong, recipe, start, splits["train"])) == [name]


@pytest.mark.parametrize(("backend", "seed"), [case for case in CASES if case.values[1] % 3 == 0])
def test_language_models(tmp_path, seed, backend):
    case = Case(tmp_path, seed, backend)
    recipe = drawn.language_recipe(case.random, case.largest)
    start = case.stirred(case.assert_keeps_the_promise(recipe).tensors)
    if case.gpus and recipe["train"]["precision"] == "bf16":
        # cuDNN's fused attention draws a mask of its own, which fp32 would not repeat.
        for key in recipe["model"].keys() & {"attn_pdrop", "attention_probs_dropout_prob"}:
            recipe["model"][key] = 0
    ours = case.gradients(recipe, start)
    length = np.sqrt(sum(np.sum(ours[name] ** 2) for name in start))

    if recipe["train"]["precision"] == "bf16":
        recipe["train"]["precision"] = "fp32"
        narrow, ours = ours, case.gradients(recipe, start)
        for name in start:
            scale = np.linalg.norm(ours[name]) + length / 16
            assert np.linalg.norm(narrow[name] - ours[name]) <= 32 * BLUR["bf16"] * scale, name

    # Along the gradient of each tensor that has one, by a part that is drawn for it, so that a
    # small tensor counts as much as a large one.
    norms = {name: np.linalg.norm(ours[name]) for name in start}
    way = {k: ours[k] * case.random.random() / (norms[k] + length / 64) for k in start}
    slope = sum(np.sum(way[name] * ours[name]) for name in start)
    stride = 0.004 / slope
    ahead, behind = (
        case.step(recipe, {k: (x + h * way[k]).astype("f4") for k, x in start.items()}, 0)
        for h in (stride, -stride)
    )
    rise = ahead.series("loss")[0] - behind.series("loss")[0]
    assert rise / (2 * stride) == pytest.approx(slope, rel=1e-3)

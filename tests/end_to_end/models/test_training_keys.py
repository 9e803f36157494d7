"""model.norm, model.drop_path and model.recompute, in the image families and in lists of layers."""

import numpy as np
import pytest

from harness import assert_mentions, plain, small
from pictures import on_photos, photos

POINTWISE = {"conv": {"channels": 8, "kernel": 1}}
DEPTHWISE = {"conv": {"channels": 8, "kernel": 3, "padding": 1, "groups": 8}}
BRANCH = ["batch_norm", "relu", DEPTHWISE, "batch_norm", "relu", {"dropout": 0.1}, POINTWISE]
HEAD = ["global_avg_pool", "flatten", {"linear": 4}]
BLOCKS = {"repeat": {"times": 8, "layers": [{"residual": BRANCH}]}}
MODELS = {
    "layers": {"layers": [POINTWISE, BLOCKS, *HEAD]},
    "resnet": {"type": "resnet", "depth": 50, "cardinality": 2, "base_width": 2},
    "mobilenet_v2": {"type": "mobilenet_v2", "width": 0.25},
    "efficientnet": {"type": "efficientnet", "width": 0.25},
    "convnext": {"type": "convnext", "width": 8},
}
SHORT = ["data.size=32", "data.samples=10", "train={duration: 2 steps, checkpoint_every: never}"]


@pytest.mark.parametrize(
    ("family", "precision"),
    [*((family, "fp32") for family in MODELS), ("layers", "bf16"), ("convnext", "bf16")],
)
def test_recomputing_saves_memory_and_changes_no_bit(lockstep, family, precision):
    recipe = small(model=MODELS[family] | {"drop_path": 0.3}, batch={"global": 4}, optimizer="sgd")
    words, again = [*SHORT, f"train.precision={precision}"], "model.recompute=true"
    assert lockstep.run(recipe, *words, again).weights == lockstep.run(recipe, *words).weights
    large = [*words, "data.size=256", "batch.global=8"]
    kept, recomputed = lockstep.plan(recipe, *large), lockstep.plan(recipe, *large, again)
    assert recomputed["arena_bytes"] < 0.75 * kept["arena_bytes"]
    assert 1.15 < recomputed["flops_per_sample"] / kept["flops_per_sample"] < 1.36


def test_recomputing_changes_no_bit_on_a_gpu(on_gpus):
    gpu, recipe = on_gpus(1), small(model=MODELS["layers"] | {"drop_path": 0.3})
    words = ["data.samples=25", "train.duration=1 step"]
    assert (
        gpu.run(recipe, *words, "model.recompute=true").weights == gpu.run(recipe, *words).weights
    )


def test_a_lists_residuals_are_dropped_at_rising_rates(lockstep):
    """Branch k adds 1 to output k, and so its bias gets 2 / 3 / (1 - rate) for a gradient."""
    zeros = np.zeros((8192, 3), "f4")
    layers = [{"repeat": {"times": 3, "layers": [{"residual": [{"linear": 3}]}]}}]
    recipe = plain(lockstep.arrays(train=(zeros, zeros)), layers, loss="mse", lr={"base": 1.5})
    start = {f"{k}.layers.0.weight": zeros[:3] for k in range(3)}
    start |= {f"{k}.layers.0.bias": np.eye(3, dtype="f4")[k] for k in range(3)}
    words = ["model.drop_path=0.5", "batch={global: 8192, micro: 1024}"]
    tensors = lockstep.run(recipe, lockstep.starting_from(start), *words).tensors
    steps = [1 - tensors[f"{k}.layers.0.bias"][k] for k in range(3)]
    assert steps == pytest.approx([1, 1 / 0.75, 1 / 0.5], rel=0.05)


def test_frozen_statistics_stay_while_the_norms_weight_trains(lockstep):
    first = lockstep.run(small())
    words = [f"model.weights={first.folder}", "model.norm=frozen", "batch.micro=1"]
    assert lockstep.plan(small(), *words)["warnings"] == []
    before, after = first.tensors, lockstep.run(small(), *words).tensors
    for name in ("1.running_mean", "1.running_var"):
        np.testing.assert_equal(after[name], before[name])
    assert (after["1.weight"] != before["1.weight"]).all()
    assert "normalises nothing" in "".join(lockstep.plan(small(), "model.norm=frozen")["warnings"])


def test_group_norm_keeps_the_weight_and_bias_and_drops_the_statistics(lockstep):
    first = lockstep.run(small())
    run = lockstep.run(small(), f"model.weights={first.folder}", "model.norm=group", "lr.base=0")
    assert "statistics are dropped" in run.result.stderr
    assert {name for name in run.tensors if name.startswith("1.")} == {"1.weight", "1.bias"}
    np.testing.assert_equal(run.tensors["1.weight"], first.tensors["1.weight"])


def test_weights_of_group_norm_bring_it_along(lockstep):
    model = {"type": "mobilenet_v2", "width": 0.1, "norm": "group"}
    first = lockstep.run(small(model=model), "train.duration=1 step")
    recipe = small(model={"weights": str(lockstep.export(first))})
    assert lockstep.run(recipe, "train.duration=1 step").recipe["model"]["norm"] == "group"
    assert_mentions(lockstep.refusal(recipe, "model.norm=frozen"), "model.norm", "with GroupNorm")


def test_weights_of_batch_norm_are_not_scored_with_group_norm(lockstep):
    recipe = on_photos(photos(lockstep), valid="25%") | {"model": MODELS["mobilenet_v2"]}
    export = lockstep.export(lockstep.run(recipe, "train.duration=1 step"))
    words = ["eval", lockstep.recipe(recipe), f"model.weights={export}"]
    lockstep(*words)
    assert "trained with BatchNorm" in lockstep(*words, "model.norm=group", status=2).stderr


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ({"type": "convnext", "norm": "frozen"}, ["model.norm", "efficientnet"]),
        ({"type": "convnext", "depths": [1, 2, 3]}, ["model.depths", "list of 4"]),
        ({"type": "convnext", "depths": [1, 0, 1, 1]}, ["model.depths[1]"]),
        ({"type": "convnext"}, ["stages.2.downsample"]),
        ({"type": "resnet", "cardinality": 32}, ["model.cardinality", "depth of 50"]),
    ],
    ids=str,
)
def test_sizes_that_a_family_cannot_have_are_refused(lockstep, model, words):
    assert_mentions(lockstep.refusal(small(model=model)), *words)

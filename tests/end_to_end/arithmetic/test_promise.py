"""The weights are the same bytes however the work is spread."""

import pytest
from promise import outcome, run_on, run_on_gpus

from harness import EPSILON, small

OPTIMIZERS = {
    "sgd": {"type": "sgd", "momentum": 0.9, "nesterov": True, "weight_decay": 5e-4},
    "adamw": {"type": "adamw", "weight_decay": 0.01},
}


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_any_number_of_cores_and_workers(lockstep, optimizer):
    recipe = small(optimizer=OPTIMIZERS[optimizer])
    expected = outcome(run_on(lockstep, recipe, 1, "data.workers=0"))
    for devices, workers in [(1, 3), (2, 0), (2, "auto"), (3, 1), (4, 2), (4, 7), (5, 0)]:
        run = run_on(lockstep, recipe, devices, f"data.workers={workers}")
        assert outcome(run) == expected, (devices, workers)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_any_number_of_gpus(on_gpus, optimizer):
    gpus = on_gpus(3)
    recipe = small(optimizer=OPTIMIZERS[optimizer])
    expected = outcome(run_on_gpus(gpus, recipe, 1, "host", 0))
    ways = [(2, "nccl", 0), (3, "nccl", 1), (2, "host", 2), (3, "host", 3), (1, "nccl", 4)]
    for way in ways:
        assert outcome(run_on_gpus(gpus, recipe, *way)) == expected, way


def test_a_model_that_is_summed_in_several_buckets(on_gpus):
    """Each hidden layer's gradient is large enough to set off while the next is computed."""
    hidden = {"repeat": {"times": 3, "layers": [{"linear": 270}, "batch_norm", "relu"]}}
    layers = ["flatten", {"linear": 270}, {"dropout": 0.1}, hidden, {"linear": 4}]
    recipe = small(model={"layers": layers}, batch={"global": 12, "micro": 4})
    recipe["train"]["duration"] = "3 steps"
    gpus = on_gpus(3)
    alone = run_on_gpus(gpus, recipe, 1, "host", 0)
    assert alone.summary["parameters"] > 200_000
    for way in [(2, "nccl", 0), (3, "nccl", 5), (2, "host", 6)]:
        assert outcome(run_on_gpus(gpus, recipe, *way)) == outcome(alone), way


def test_a_model_with_fewer_tensors_than_devices(on_each_backend):
    recipe = small(model={"layers": ["flatten", {"linear": {"features": 4, "bias": False}}]})
    assert outcome(run_on(on_each_backend, recipe, 4)) == outcome(
        run_on(on_each_backend, recipe, 1)
    )


def test_norm_groups_within_micro_batches(on_each_backend):
    recipe = small(batch={"global": 18, "micro": 6, "norm_group": 2})
    assert outcome(run_on(on_each_backend, recipe, 2)) == outcome(
        run_on(on_each_backend, recipe, 3)
    )


def test_gpus_agree_with_the_cpu_within_rounding(lockstep, on_gpus):
    """Both draw the same samples, crops and dropout masks, or the losses would differ by 1e-2."""
    recipe = small(optimizer=OPTIMIZERS["sgd"])
    recipe["train"]["precision"] = "fp32"
    cpu, gpu = lockstep.run(recipe), on_gpus(2).run(recipe)
    rounding = 32 * EPSILON
    for key, split in [("loss", "train"), ("grad_norm", "train"), ("loss", "valid")]:
        assert gpu.series(key, split) == pytest.approx(cpu.series(key, split), rel=rounding)


@pytest.mark.parametrize(
    "change",
    [
        "seed=2",
        "seed=4294967297",
        "data.shuffle=false",
        "data.augment=[random_flip]",
        "data.augment=[random_crop: 1]",
        "model.layers[5].dropout.rate=0",
        "batch.norm_group=2",
    ],
)
def test_each_source_of_variety_is_at_work(lockstep, change):
    assert lockstep.run(small(), change).weights != lockstep.run(small()).weights


def test_recording_changes_no_weight(lockstep):
    quiet = [f"train.{key}_every=never" for key in ("eval", "log", "checkpoint")]
    busy = [f"train.{key}_every=1 step" for key in ("eval", "log", "checkpoint")]
    assert lockstep.run(small(), *quiet).weights == lockstep.run(small(), *busy).weights


def test_the_recorded_recipe_repeats_the_run(on_each_backend):
    overrides = ["seed=9", "lr.base=0.0123456789012345", "batch.per_device=6"]
    first = run_on(on_each_backend, small(), 3, *overrides)
    again = on_each_backend.run(first.folder / "recipe.yaml")
    assert outcome(again) == outcome(first)
    assert again.recipe == first.recipe
    assert outcome(run_on(on_each_backend, first.folder / "recipe.yaml", 2)) == outcome(first)

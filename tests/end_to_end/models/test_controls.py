"""Parameter groups, layer-wise decay of the rate, averaged weights and early stopping."""

import json
import re
import shutil

import numpy as np
import pytest
from jobs import assert_same_everywhere, checkpoints, on, outcome, rewind

from classifiers import classifier_recipe
from harness import Run, assert_mentions, plain, read_tensors, samples, small
from language import language_recipe

GROUPS = "optimizer.groups=[{weights: '*.bias', lr_factor: 2, weight_decay: 0.1}]"
CONTROLS = [GROUPS, "lr.layer_decay=0.6", "lr.schedule=wsd", "train.ema=0.7"]
VARIANTS = {
    "adamw": [],
    "plain sgd in bf16": ["optimizer.type=sgd", "train.precision=bf16"],
    "lars in fp16": ["optimizer.type=lars", "optimizer.momentum=0.9", "train.precision=fp16"],
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_all_keep_the_promise(on_each_backend, variant):
    words = [*CONTROLS, *VARIANTS[variant], "train.duration=5 steps"]
    assert_same_everywhere(on_each_backend, small(), *words)


def test_an_average_in_several_buckets_and_streams(on_gpus):
    hidden = {"repeat": {"times": 3, "layers": [{"linear": 270}, "batch_norm", "relu"]}}
    layers = ["flatten", {"linear": 270}, hidden, {"linear": 4}]
    recipe = small(model={"layers": layers}, batch={"global": 16, "micro": 4})
    recipe["train"] = {"duration": "3 steps", "eval_every": "2 steps", "precision": "bf16"}
    recipe["data"]["valid"] = "5%"
    gpus = on_gpus(2)
    alone, spread = (gpus.run(recipe, "train.ema=0.9", f"parallel.devices={n}") for n in (1, 2))
    assert outcome(spread.folder) == outcome(alone.folder)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_average_is_what_is_used_and_training_does_not_see_it(on_each_backend, precision):
    lockstep = on_each_backend
    words = [f"train.precision={precision}", "train.eval_every=3 steps", *on(2, "threads")]
    bare = lockstep.run(small(), *words)
    run = lockstep.run(small(), *words, "train.ema=0.9", "--steps=6")
    assert lockstep.score(run, "--weights=latest")["loss"] == run.series("loss", "valid")[-1]
    lockstep("resume", run.folder)
    assert run.series("loss") == bare.series("loss")
    assert lockstep.score(run)["loss"] == run.summary["valid"]["loss"]
    assert lockstep.score(run, "--weights=best")["loss"] == run.summary["best"]["loss"]
    saved = read_tensors(checkpoints(run.folder)[10])
    for name, current in bare.tensors.items():
        if "num_batches" not in name:
            assert np.array_equal(saved[f"optimizer.current.{name}"], current), name
            assert np.array_equal(saved[name], run.tensors[name]), name
            assert not np.array_equal(run.tensors[name], current), name
    assert not any("current" in name for name in read_tensors(checkpoints(bare.folder)[10]))


def depths_below_the_head(lockstep, recipe):
    """Of each weight that has a gradient, by how far one step of SGD moves it."""
    recipe = recipe | {"optimizer": {"type": "sgd"}, "lr": {"base": 100}}
    recipe["train"] = {"duration": "1 step", "checkpoint_every": "never"}
    recipe["data"] = recipe["data"] | {"valid": None}
    start, whole, decayed = (
        lockstep.run(recipe, word).tensors
        for word in ("lr.base=0", "lr.layer_decay=1", "lr.layer_decay=0.5")
    )
    moves = {k: [np.linalg.norm(run[k] - start[k]) for run in (whole, decayed)] for k in start}
    return {name: round(np.log2(a / b)) for name, (a, b) in moves.items() if a > 1e-4}


def assert_depths(found, expected):
    """`expected` has a pattern for the names at each depth, from the head down."""
    for name, depth in found.items():
        assert re.match(expected[depth], name), (name, depth)
    assert set(found.values()) == set(range(len(expected)))


def test_depths_in_a_list_of_layers(lockstep):
    block = {"residual": ["layer_norm", {"linear": 6}, "gelu", {"linear": 6}]}
    layers = [{"linear": 6}, "batch_norm", block, block, "layer_norm", {"linear": 3}]
    recipe = plain(lockstep.arrays(train=samples(8, [5])), layers)
    assert_depths(depths_below_the_head(lockstep, recipe), [r"5\.", r"[34]\.", r"2\.", r"[01]\."])


def test_depths_in_a_vision_transformer_of_layers(lockstep):
    halves = [{"residual": ["layer_norm", inner]} for inner in ({"attention": 2}, {"linear": 8})]
    blocks = {"repeat": {"name": "blocks", "times": 2, "layers": halves}}
    stem = [{"patches": {"size": 2, "features": 8}}, "class_token", "position_embedding"]
    layers = [*stem, blocks, {"token_pool": "first"}, {"linear": {"name": "head", "features": 3}}]
    found = depths_below_the_head(
        lockstep, plain(lockstep.arrays(train=samples(8, [4, 4, 1])), layers)
    )
    assert_depths(found, ["head", r"blocks\.1", r"blocks\.0", r"[012]\."])


def test_depths_in_language_models(lockstep):
    found = depths_below_the_head(lockstep, language_recipe(lockstep, "gpt2"))
    assert_depths(found, [r".*\.(h\.1|ln_f)\.", r".*\.h\.0\.", r".*\.w[tp]e\."])
    blocks = [r".*\.layer\.1\.", r".*\.layer\.0\.", r".*\.embeddings\."]
    found = depths_below_the_head(lockstep, language_recipe(lockstep, "roberta"))
    assert_depths(found, ["lm_head", *blocks])
    found = depths_below_the_head(lockstep, classifier_recipe(lockstep, "bert"))
    assert_depths(found, ["classifier|bert.pooler", *blocks])


def test_the_plan_shows_them(lockstep):
    shown = lockstep("plan", lockstep.recipe(small()), *CONTROLS, "train.patience=2").stdout
    assert_mentions(
        shown,
        "lr x 2, weight decay 0.1, for 44 trained parameters in 3 tensors",
        "lr x 0.6 for each of 2 blocks below the head, down to x 0.36",
        "its decay warms up to 0.7",
        "after 2 validations without a better loss, which take 8 steps",
        "linear to 0 in the last 2 steps",
    )


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["optimizer.groups=[weights: [0.*, fc.*]]"], ["groups[0].weights", "fc.*", "no weight"]),
        (["optimizer.groups=[weights: '*.running_mean']"], ["names no weight"]),
        (["optimizer.groups=[weights: '*', weights: 0.*]"], ["groups[1]", "first match"]),
        (["optimizer.groups=[weights: []]"], ["groups[0].weights", "empty"]),
        (["optimizer.groups=[weights: '*(*)']"], ["groups[0].weights", "repeats a group"]),
        (["optimizer.groups=[lr_factor: 2]"], ["groups[0].weights", "required"]),
        (["optimizer.groups=[{weights: '*', lr: 2}]"], ["did you mean lr_factor?"]),
        (["train.ema=1"], ["train.ema", "below 1"]),
        (["train.patience=2", "data.valid=null"], ["train.patience", "data.valid"]),
        (["train.patience=2", "train.eval_every=never"], ["train.patience", "eval_every"]),
    ],
)
def test_refusals(lockstep, overrides, words):
    assert_mentions(lockstep.refusal(small(), *overrides), *words)


def overfitting(lockstep):
    """The labels are random, so the validation loss soon rises."""
    data = lockstep.arrays(train=samples(16, [12]), valid=samples(16, [12], seed=1))
    train = {"duration": "60 steps", "eval_every": "2 steps", "checkpoint_every": "5 steps"}
    train |= {"log_every": "7 steps", "keep_checkpoints": 100, "patience": 3}
    return plain(data, [{"linear": 3}], lr={"base": 0.1}, train=train)


def first_stop(run, metric, patience):
    """Keras's and transformers' rule, on a run that did not stop."""
    best, waited = None, 0
    for line in run.metrics("valid"):
        cost = line[metric] if metric == "loss" else -line[metric]
        best, waited = (cost, 0) if best is None or cost < best else (best, waited + 1)
        if waited == patience:
            return line["step"]
    raise AssertionError("it never would")


@pytest.mark.parametrize("metric", ["loss", "accuracy"])
def test_a_run_stops_early_on_all_ranks(on_each_backend, metric):
    lockstep = on_each_backend
    recipe, by = overfitting(lockstep), f"train.best_by={metric}"
    whole = lockstep.run(recipe, by, "train.patience=null", "parallel.devices=1")
    step = first_stop(whole, metric, 3)
    run = assert_same_everywhere(lockstep, recipe, by, "train.checkpoint_every=1 step")
    assert [run.summary[key] for key in ("status", "stopped_early")] == ["finished", True]
    assert run.summary["steps"] == run.series("step")[-1] == step == run.summary["best"]["step"] + 6
    assert_mentions(
        run.result.stdout, f"stopped early, after 3 validations without a better {metric}"
    )
    assert "stopped_early" not in whole.summary


def test_resuming_extending_and_verifying_a_run_that_stopped_early(lockstep):
    run = lockstep.run(overfitting(lockstep))
    step = run.summary["steps"]
    assert step % 5
    assert max(checkpoints(run.folder)) == step
    for earlier in checkpoints(run.folder):
        killed = shutil.copytree(run.folder, lockstep.fresh("run"))
        rewind(killed, earlier)
        lockstep("resume", killed)
        assert outcome(killed) == outcome(run.folder), earlier
    assert "already finished" in lockstep("resume", run.folder).stdout
    lockstep("verify", run.folder, "parallel.devices=2")
    for change in ("train.eval_every=3 steps", "train.best_by=accuracy", "train.patience=4"):
        assert_mentions(lockstep("resume", run.folder, change, status=2).stderr, change[:10])

    longer = Run(lockstep.fresh("run"), None)
    lockstep("resume", run.folder, "train.patience=2", "--out", longer.folder)
    assert longer.series("step", "valid") == list(range(2, step + 5, 2))
    lockstep("verify", longer.folder)


def test_a_sweep_halves_trials_that_stop_early(lockstep):
    folder = lockstep.fresh("sweep")
    words = ["lr.base=0.3,0.5,1,2", "sweep.halving=2", "train.patience=1", "--out", folder]
    lockstep("sweep", lockstep.recipe(overfitting(lockstep)), *words)
    summaries = [json.loads(path.read_text()) for path in folder.glob("trial-*/summary.json")]
    assert [summary["stopped_early"] for summary in summaries] == [True] * 4
    best = lockstep.run(folder / "best.yaml").summary["valid"]["loss"]
    assert best == min(summary["valid"]["loss"] for summary in summaries)

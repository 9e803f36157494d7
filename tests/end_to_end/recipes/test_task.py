"""The `task` key, and the metrics that a task gives train.best_by."""

import json
import shutil

import pytest

from harness import ROOT, Run, assert_mentions, plain, samples, small
from language import language_recipe


def recipe_for(lockstep, kind):
    if kind == "numbers":
        data = lockstep.arrays(train=(samples(16, [5])[0], samples(16, [2])[0]))
        return plain(data | {"valid": "25%"}, [{"linear": 2}], batch={"global": 4})
    return small() if kind == "images" else language_recipe(lockstep, kind)


@pytest.mark.parametrize(
    ("kind", "words", "task", "loss"),
    [
        ("images", [], "classification", "cross_entropy"),
        ("numbers", ["loss=mse"], "regression", "mse"),
        ("images", ["loss=binary_cross_entropy"], "multilabel", "binary_cross_entropy"),
        ("roberta", [], "masked_lm", "cross_entropy"),
        ("gpt2", [], "causal_lm", "cross_entropy"),
    ],
)
def test_a_task_is_inferred_or_stated_alike(lockstep, kind, words, task, loss):
    recipe = recipe_for(lockstep, kind)
    inferred = lockstep.run(recipe, *words)
    stated = lockstep.run(recipe, f"task={task}")
    assert (inferred.recipe["task"], inferred.recipe["loss"]["type"]) == (task, loss)
    assert stated.recipe == inferred.recipe
    assert stated.weights == inferred.weights


@pytest.mark.parametrize(
    ("kind", "overrides", "words"),
    [
        (
            "images",
            ["task=causal_lm"],
            ["task", "layers", "classification, multilabel or regression"],
        ),
        ("gpt2", ["task=masked_lm"], ["task", "gpt2", "use causal_lm"]),
        ("roberta", ["task=regression"], ["task", "roberta", "use masked_lm"]),
        ("images", ["task=detection"], ["task", "unknown choice"]),
        ("numbers", ["task=classification", "loss=mse"], ["loss.type", "needs cross_entropy"]),
        ("numbers", ["task=regression", "loss=cross_entropy"], ["loss.type", "needs mse"]),
        ("numbers", ["task=regression", "loss.label_smoothing=0.1"], ["label_smoothing", "remove"]),
        (
            "images",
            ["train.best_by=perplexity"],
            ["train.best_by", "accuracy, top5_accuracy, auroc"],
        ),
        ("gpt2", ["data.mask_rate=0.3"], ["data.mask_rate", "masked_lm", "causal_lm"]),
        ("roberta", ["train.best_by=bits_per_byte"], ["train.best_by", "masked_lm"]),
        (
            "gpt2",
            ["data={format: synthetic_tokens}", "train.best_by=bits_per_byte"],
            ["train.best_by", "data.tokenizer"],
        ),
    ],
)
def test_what_does_not_go_together_is_refused(lockstep, kind, overrides, words):
    message = lockstep.refusal(recipe_for(lockstep, kind), *overrides)
    assert_mentions(message, "command line", *words)


def test_the_task_is_no_change_to_a_run_from_before_the_key(lockstep, tmp_path):
    kept = ROOT / "tests" / "formats" / "2" / "run"
    old = Run(shutil.copytree(kept, tmp_path / "old"), None)
    assert "task" not in old.recipe
    lockstep("resume", old.folder, "task=classification")
    assert old.recipe["task"] == "classification"
    shown = lockstep("diff", kept, old.folder, status=None).stdout
    assert shown
    assert "classification" not in shown


@pytest.mark.parametrize(
    ("kind", "metric", "pick", "words"),
    [
        ("images", "top5_accuracy", max, "top-5 accuracy"),
        ("roberta", "perplexity", min, "perplexity"),
        ("gpt2", "bits_per_byte", min, "bits per byte"),
    ],
)
def test_any_metric_of_the_task_picks_and_ranks(lockstep, kind, metric, pick, words):
    recipe = lockstep.recipe(recipe_for(lockstep, kind))
    run = lockstep.run(recipe, "train.eval_every=1 step", f"train.best_by={metric}")
    best = pick(run.metrics("valid"), key=lambda line: line[metric])
    assert (run.summary["best"]["step"], run.summary["best"][metric]) == (
        best["step"],
        best[metric],
    )
    swept = ("lr.base=0,0.01", f"train.best_by={metric}", "--out", "sweep", "--json")
    found = json.loads(lockstep("sweep", recipe, *swept).stdout)
    assert (found["metric"], found["higher_is_better"]) == (f"valid {words}", pick is max)
    means = [entry["mean"] for entry in found["ranked"]]
    assert means[0] == pick(means)


def test_a_run_that_has_another_tasks_key_still_opens(lockstep):
    run = lockstep.run(language_recipe(lockstep, "gpt2"))
    scores = lockstep("eval", run.folder, "--json").stdout
    recipe = run.folder / "recipe.yaml"
    assert "mask_rate: 0.15" in recipe.read_text()
    recipe.write_text(recipe.read_text().replace("mask_rate: 0.15", "mask_rate: 0.3"))
    assert lockstep("eval", run.folder, "--json").stdout == scores
    lockstep("predict", run.folder, "a", "--tokens", 1)
    lockstep("verify", run.folder)

"""Where the metrics show and what they rank, and `eval --predictions`."""

import csv
import json
import shutil

import numpy as np
import pytest
from promise import outcome

from given_outputs import noisy_logits, predictions, run_giving
from harness import assert_mentions, plain, samples
from language import language_recipe
from pictures import encoded, picture, write_files

TASKS = {
    "classification": ["auroc", "f1", "matthews", "balanced_accuracy"],
    "multilabel": ["auroc", "f1", "f1_micro"],
    "regression": ["mae", "rmse", "r2", "pearson"],
}


def learnable(lockstep, task):
    x = samples(96, [4])[0]
    labels = {"classification": x[:, :3].argmax(1), "multilabel": x[:, :3] > 0}.get(task, x[:, :3])
    data = lockstep.arrays(train=(x, labels * 1)) | {"valid": "33%"}
    recipe = plain(data, [{"linear": 3}], task=task, lr={"base": 0.05})
    recipe["train"] |= {"duration": "4 steps", "eval_every": "1 step"}
    return lockstep.recipe(recipe)


@pytest.mark.parametrize("task", TASKS)
def test_no_metric_depends_on_the_devices(on_each_backend, task):
    """The outputs travel in several pieces, and the ranks have unequal parts."""
    logits, labels = noisy_logits(1801, 40)
    targets = {"classification": labels, "multilabel": (logits > 1) * 1}.get(task, logits**2)
    noisy = logits + noisy_logits(1801, 40, 0, seed=1)[0]

    def results(*overrides):
        batch = "batch={global: 8, micro: 2}"
        run = run_giving(on_each_backend, noisy, targets, batch, *overrides, task=task)
        assert None not in [run.summary["valid"][name] for name in TASKS[task]]
        details = json.loads((run.folder / "validation.json").read_text())
        for mistake in details["mistakes"]:
            mistake["sample"] = mistake["sample"].partition("[")[2]
        return outcome(run), details

    expected = results("parallel.devices=1")
    assert results("parallel.devices=3") == expected
    assert results("parallel.devices=2", "parallel.mode=processes") == expected


def test_ranks_without_a_sample_to_evaluate(lockstep):
    found = [
        run_giving(lockstep, *noisy_logits(3, 2), f"parallel.devices={n}").summary["valid"]
        for n in (1, 4)
    ]
    assert found[0] == found[1]


@pytest.mark.parametrize(
    ("task", "metric", "words"),
    [
        ("classification", "matthews", "Matthews correlation"),
        ("multilabel", "auroc", "AUROC"),
        ("regression", "rmse", "RMSE"),
    ],
)
def test_the_metrics_are_logged_and_any_of_them_ranks(lockstep, task, metric, words):
    recipe, best_by = learnable(lockstep, task), f"train.best_by={metric}"
    run = lockstep.run(recipe, best_by)
    lines, valid, scores = run.metrics("valid"), run.summary["valid"], lockstep.score(run)
    for name in TASKS[task] + ["confusion"] * (task != "regression"):
        assert lines[-1][name] == valid[name] == scores[name]
        assert name not in run.metrics()[-1]
    pick = min if metric == "rmse" else max
    assert len({line[metric] for line in lines}) > 1
    assert run.summary["best"]["step"] == pick(lines, key=lambda line: line[metric])["step"]
    assert run.result.stderr.count(f", {words} ") == len(lines)
    assert run.result.stdout.count(f", {words} ") == 2

    swept = lockstep("sweep", recipe, "lr.base=0,0.2", best_by, "--out", "sweep", "--json")
    first, second = json.loads(swept.stdout)["ranked"]
    assert first["values"] == {"lr.base": 0.2}
    assert first["mean"] == pick(first["mean"], second["mean"])
    with (lockstep.folder / "sweep/results.csv").open() as file:
        row = next(csv.DictReader(file))
    assert list(row)[-len(TASKS[task]) - 1 :] == ["error", *(f"valid_{n}" for n in TASKS[task])]
    assert float(row[f"valid_{metric}"]) == first["mean"] == first["trials"][0][f"valid_{metric}"]


def test_the_lines_show_the_few_that_matter(lockstep):
    two = run_giving(lockstep, [[1, 0], [0, 1], [0, 2], [0, 3]], np.array([0, 0, 1, 1]))
    assert "accuracy 75.00%, AUROC 1.0000, macro F1 0.7333 on 4 samples" in two.result.stdout
    assert lockstep("eval", two.folder).stdout.splitlines()[1:] == [
        "         Matthews correlation 0.5774, balanced accuracy 75.00%",
        "  precision     recall         F1      AUROC    samples  class",
        "     1.0000     0.5000     0.6667     1.0000          2  0",
        "     0.6667     1.0000     0.8000     1.0000          2  1",
    ]
    three = run_giving(lockstep, np.eye(3), np.arange(3))
    assert "accuracy 100.00% on 3 samples" in three.result.stdout


def test_an_undefined_metric_never_wins(lockstep):
    """From zeros and at a rate of 0, the outputs are constant and have no correlation."""
    start = lockstep.starting_from(
        {"0.weight": np.zeros((3, 4), "f4"), "0.bias": np.zeros(3, "f4")}
    )
    words = learnable(lockstep, "regression"), start, "train.best_by=pearson"
    run = lockstep.run(*words, "lr.base=0")
    assert run.summary["valid"]["pearson"] is None
    assert "best" not in run.summary
    assert not (run.folder / "best.safetensors").exists()
    assert "Pearson correlation undefined" in run.result.stdout
    assert_mentions(run.result.stderr, "no best weights", "train.best_by")

    found = json.loads(lockstep("sweep", *words, "lr.base=0,0.1", "--out", "a", "--json").stdout)
    assert found["best"] == "trial-001"
    failed = lockstep("sweep", *words, "lr.base=0", "seed=1,2", "--out", "b", status=1)
    assert_mentions(failed.stderr, "Pearson correlation is undefined")
    assert not (lockstep.folder / "b/best.yaml").exists()


def test_a_setting_with_an_undefined_repeat_ranks_after_the_others(lockstep):
    words = learnable(lockstep, "regression"), "lr.base=0,0.2", "seed=1,2", "train.best_by=r2"
    lockstep("sweep", *words, "--out", "sweep")
    path = lockstep.folder / "sweep/trial-002/summary.json"
    summary = json.loads(path.read_text())
    summary["valid"]["r2"] = None
    path.write_text(json.dumps(summary))
    lockstep("report", "sweep")
    with (lockstep.folder / "sweep/results.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert float(rows[0]["lr.base"]) == 0
    assert float(rows[0]["mean"]) < float(rows[-1]["mean"])


@pytest.mark.parametrize(("classes", "logged", "kept"), [(16, 1, 1), (17, 0, 1), (129, 0, 0)])
def test_a_large_confusion_matrix_is_left_out(lockstep, classes, logged, kept):
    run = run_giving(lockstep, *noisy_logits(300, classes))
    assert ("confusion" in run.metrics("valid")[0]) == logged
    assert ("confusion" in run.summary["valid"]) == kept
    assert "Most often confused" in (run.folder / "report.html").read_text()


def test_past_the_limit_the_sums_remain(lockstep):
    data = {"format": "synthetic", "size": 1, "channels": 1, "samples": 4100, "valid": "50%"}
    recipe = plain(data, ["flatten", {"linear": 1 << 16}], batch={"global": 64})
    run = lockstep.run(recipe)
    valid = run.summary["valid"]
    assert (valid["samples"], valid["f1"], valid["classes"][0]["f1"]) == (2050, None, None)
    assert valid["accuracy"] >= 0
    refused = lockstep("eval", run.folder, "--predictions", "p.csv", status=2).stderr
    assert_mentions(refused, "--predictions", "134,217,728")


def test_the_worst_mistakes_are_those_least_sure_of_the_truth(lockstep):
    logits, labels = noisy_logits(200, 5, skill=1)
    run = run_giving(lockstep, logits, labels)
    rows = [row for row in predictions(lockstep, run) if row["label"] != row["predicted"]]
    rows.sort(key=lambda row: float(row[f"probability_{row['label']}"]))
    details = json.loads((run.folder / "validation.json").read_text())
    keys = "sample", "label", "predicted"
    assert [[m[k] for k in keys] for m in details["mistakes"]] == [
        [row[k] for k in keys] for row in rows[:20]
    ]
    matrix = np.array(run.summary["valid"]["confusion"]) * (1 - np.eye(5, dtype=int))
    pairs = details["confused"]
    assert [pair["samples"] for pair in pairs] == sorted(matrix.ravel(), reverse=True)[:12]
    assert all(matrix[int(p["label"]), int(p["predicted"])] == p["samples"] for p in pairs)


def test_predictions_name_their_files_and_keep_names_as_text(lockstep):
    names = ['=1+1, "a"', "plain"]
    files = {f"{name}/{i}.jpg": encoded(picture(i)) for name in names for i in range(4)}
    photos = write_files(lockstep.fresh("photos"), files)
    run = lockstep.run(
        plain(
            {"format": "image_folder", "train": str(photos), "size": 4}, ["flatten", {"linear": 2}]
        )
    )
    rows = predictions(lockstep, run, "--split", "train")
    assert list(rows[0]) == ["sample", "label", "predicted", *(f"probability_{n}" for n in names)]
    assert [row["sample"] for row in rows] == [str(photos / name) for name in files]
    assert [row["label"] for row in rows] == ["'" + names[0]] * 4 + [names[1]] * 4
    said = {entry["file"]: entry["class"] for entry in lockstep.predict(run, photos)}
    assert {row["sample"]: row["predicted"].lstrip("'") for row in rows} == said


def test_predictions_replace_only_predictions(lockstep):
    run = run_giving(lockstep, *noisy_logits(9, 3))
    for _ in range(2):
        lockstep("eval", run.folder, "--predictions", "p.csv")
    link = lockstep.folder / "link.csv"
    link.symlink_to(run.recipe["data"]["valid"]["labels"])
    for path in link, run.folder / "model.safetensors", run.folder / "recipe.yaml":
        before = path.read_bytes()
        result = lockstep("eval", run.folder, "--predictions", path, status=2)
        assert_mentions(result.stderr, "--predictions", "is kept")
        assert (path.read_bytes(), result.stdout) == (before, "")
    for path in "gone/p.csv", run.folder, "":
        assert not lockstep("eval", run.folder, "--predictions", path, status=2).stdout


def test_predictions_that_are_the_data_are_kept(lockstep):
    run = run_giving(lockstep, *noisy_logits(16, 2))
    lockstep("eval", run.folder, "--predictions", "p.csv")
    shutil.copy(lockstep.folder / "p.csv", lockstep.folder / "q.csv")
    columns = {"features": ["probability_0", "probability_1"], "label": "label"}
    data = {"format": "table", "train": "p.csv", "valid": "q.csv", "columns": columns}
    stacked = lockstep.run(plain(data, [{"linear": 2}]))
    for name in "p.csv", "q.csv":
        refused = lockstep("eval", stacked.folder, "--predictions", name, status=2).stderr
        assert_mentions(refused, name, "data")


def test_a_language_model_has_no_predictions_file(lockstep):
    run = lockstep.run(language_recipe(lockstep, "gpt2"))
    refused = lockstep("eval", run.folder, "--predictions", "p.csv", status=2).stderr
    assert_mentions(refused, "--predictions", "causal_lm")

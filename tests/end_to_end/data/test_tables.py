"""Tables of features: their labels, groups and folds, and the encoding that the weights carry."""

import csv
import json
import re

import numpy as np
import pytest

from harness import assert_mentions

COLOURS = ["red", "green", "blue"]


def people(count=120, seed=0):
    """Rows whose label follows from an age and a colour. Every ninth age is missing."""
    random = np.random.default_rng(seed)
    rows = []
    for i in range(count):
        age, colour = round(random.uniform(20, 80), 1), COLOURS[random.integers(3)]
        label = "ill" if age + 20 * (colour == "red") > 55 else "well"
        rows.append({"age": "" if i % 9 == 8 else age, "colour": colour, "label": label})
    return rows


def save(lockstep, rows, path=None, **dialect):
    path = path or lockstep.fresh("table", ".csv")
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return str(path)


def recipe(train, outputs=2, **data):
    columns = {"label": "label"} | data.pop("columns", {})
    return {
        "data": {"format": "table", "train": train, "columns": columns} | data,
        "model": {"layers": [{"linear": 16}, "relu", {"linear": outputs}]},
        "batch": {"global": 16, "micro": 4},
        "optimizer": {"type": "adamw"},
        "lr": {"base": 0.02},
        "train": {"duration": "20 steps"},
    }


def encoding(run):
    inputs = json.loads((run.folder / "features.json").read_text())["inputs"]
    return {feature.pop("column"): feature for feature in inputs}


def encoded(rows, fitted):
    """The inputs of `people`, by NumPy."""
    ages = np.array([float(row["age"] or "nan") for row in rows])
    known = np.array([float(row["age"]) for row in fitted if row["age"] != ""])
    standard = np.nan_to_num((ages - known.mean()) / known.std())
    one_hot = [[row["colour"] == colour for colour in sorted(COLOURS)] for row in rows]
    return np.column_stack([standard, np.isnan(ages), one_hot]).astype("f4")


def held_out(lockstep, run):
    """The indices of the rows that a run validates on, in a table with a line for each."""
    path = lockstep.fresh("predictions", ".csv")
    lockstep("eval", run.folder, "--predictions", path)
    with open(path) as file:
        return [int(row[0].rsplit(":", 1)[1]) - 2 for row in list(csv.reader(file))[1:]]


def test_a_table_trains_as_its_encoding_by_numpy(lockstep):
    rows = people()
    labels = np.array([row["label"] == "well" for row in rows], "i8")
    table = recipe(save(lockstep, rows))
    arrays = table | {"data": lockstep.arrays(train=(encoded(rows, rows), labels))}
    run = lockstep.run(table)
    assert "warning" not in run.result.stderr
    for name, expected in lockstep.run(arrays).tensors.items():
        np.testing.assert_array_equal(run.tensors[name], expected)


def test_the_same_weights_on_any_devices(on_each_backend):
    lockstep = on_each_backend
    table = recipe(save(lockstep, people()), valid="20%")
    ways = [[], ["parallel.devices=3"], ["parallel.devices=2", "parallel.mode=processes"]]
    assert len({lockstep.run(table, "parallel.devices=1", *way).weights for way in ways}) == 1


def test_the_encoding_is_of_the_training_part_and_predict_uses_it(lockstep):
    rows = people()
    train = save(lockstep, rows)
    run = lockstep.run(recipe(train, valid="25%"))
    held = held_out(lockstep, run)
    kept = [row for i, row in enumerate(rows) if i not in held]
    assert len(held) == 30
    ages = [row["age"] for row in kept if row["age"] != ""]
    assert encoding(run)["age"]["mean"] == pytest.approx(np.mean(ages), rel=1e-12)

    # No labels, the columns in another order and case, and a colour that training never saw.
    new = [{"age": 30, "colour": "red"}, {"age": "", "colour": "pink"}]
    path = save(lockstep, [{"Colour": r["colour"].upper(), "x": 1, "AGE": r["age"]} for r in new])
    (run.folder / "features.json").unlink()
    lockstep.folder.joinpath(train).unlink()
    weights = run.tensors
    hidden = np.maximum(encoded(new, kept) @ weights["0.weight"].T + weights["0.bias"], 0)
    expected = hidden @ weights["2.weight"].T + weights["2.bias"]
    np.testing.assert_allclose(lockstep.outputs(run, path), expected, atol=1e-5)
    entries = lockstep.predict(run, path)
    assert [entry["file"] for entry in entries] == [f"{path}:2", f"{path}:3"]
    assert [entry["class"] for entry in entries] == [["ill", "well"][i] for i in expected.argmax(1)]


def test_fine_tuning_keeps_the_encoding_through_a_resume(lockstep):
    first = lockstep.run(recipe(save(lockstep, people())))
    older = [row | {"age": row["age"] and row["age"] + 30} for row in people(seed=1)]
    table = recipe(save(lockstep, older))
    start = f"model.weights={first.folder}"
    whole, paused = lockstep.run(table, start), lockstep.run(table, start, "--steps=7")
    assert encoding(whole) == encoding(first)
    (first.folder / "model.safetensors").unlink()
    lockstep("resume", paused.folder)
    assert paused.weights == whole.weights


def test_regression_learns_and_answers_in_the_targets_own_units(lockstep):
    def prices(seed):
        rows = [row for row in people(seed=seed) if row["age"]]
        return [row | {"label": round(250_000 + 1000 * row["age"])} for row in rows]

    valid = save(lockstep, prices(1))
    table = recipe(save(lockstep, prices(0)), outputs="auto", valid=valid)
    run = lockstep.run(table, "task=regression", "train.duration=100 steps", "parallel.devices=2")
    errors = lockstep.outputs(run, valid)[:, 0] - [row["label"] for row in prices(1)]
    assert run.summary["valid"]["r2"] > 0.99
    assert run.summary["valid"]["mae"] == pytest.approx(abs(errors).mean(), rel=1e-5)
    assert lockstep.score(run)["mae"] == run.summary["valid"]["mae"]
    variance = np.var([row["label"] for row in prices(0)])
    assert run.summary["valid"]["loss"] == pytest.approx((errors**2).mean() / variance, rel=1e-3)


@pytest.mark.parametrize(
    "spell",
    ["|".join, ", ".join, " ".join, str, json.dumps],
    ids=["bar", "comma", "space", "repr", "json"],
)
def test_listed_classes_are_as_columns_of_flags(lockstep, spell):
    classes = ["cough", "fever", "rash"]
    sets = [[c for bit, c in enumerate(classes) if (1 + i % 7) >> bit & 1] for i in range(120)]
    pairs = list(zip(people(), sets, strict=True))
    flags = [row | {c: ["no", "TRUE"][c in names] for c in classes} for row, names in pairs]
    columns = {"label": classes, "features": ["age", "colour"]}
    expected = lockstep.run(recipe(save(lockstep, flags), outputs="auto", columns=columns))
    assert expected.recipe["task"] == "multilabel"
    listed = recipe(save(lockstep, [row | {"label": spell(names)} for row, names in pairs]), "auto")
    assert lockstep.run(listed, "task=multilabel").weights == expected.weights


def test_untidy_cells_give_the_clean_result(lockstep):
    rows = people()
    clean = lockstep.run(recipe(save(lockstep, rows))).weights
    untidy = []
    for i, row in enumerate(rows):
        colour = [row["colour"].upper(), f" {row['colour']} "][i % 2]
        age = str(row["age"]).replace(".", ",") or ["NA", "#N/A", "?"][i % 3]
        cells = {"": i, "Row ID": 7 * i % 120, "Name": f"person {i}", "Age": age}
        untidy.append(cells | {"Colour ": colour, "LABEL": row["label"] + " "})
        if i % 40 == 0:
            untidy.append(untidy[-1] | {"": i + 0.0, "LABEL": ["", "N/A", "null"][i // 40]})
    run = lockstep.run(recipe(save(lockstep, untidy, delimiter=";")))
    assert run.weights == clean
    assert_mentions(run.result.stderr, "3 rows with no label", "ids or free text", "Row ID", "Name")


def test_files_folders_and_patterns(lockstep):
    rows = people()
    folder = lockstep.fresh("parts", make=True)
    first = save(lockstep, rows[:50], folder / "train-0.csv")
    second = save(lockstep, [dict(reversed(r.items())) for r in rows[50:]], folder / "train-1.csv")
    valid = save(lockstep, people(seed=1), folder / "valid.csv")
    (folder / "README.md").write_text("About these tables")
    sources = [save(lockstep, rows), [first, second], str(folder), f"{folder}/*.csv"]
    assert len({lockstep.run(recipe(train, valid=valid)).weights for train in sources}) == 1
    assert_mentions(lockstep.refusal(recipe(f"{folder}/*.csv")), "valid.csv", "for evaluation")
    assert_mentions(lockstep.refusal(recipe(f"{folder}/*.tsv")), "data.train", "no file matches")


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["10", "9", "-1"], ["-1", "9", "10"]),
        (["1.0", "2", "3.0", "1"], ["1", "2", "3"]),
        (["2.0", "0.0", "1.0"], None),
        (["b", "B", "a"], ["B", "a", "b"]),
        (["None", "mild", "a, b"], ["None", "a, b", "mild"]),
    ],
)
def test_the_order_of_classes(lockstep, labels, classes):
    rows = [row | {"label": labels[i % len(labels)]} for i, row in enumerate(people())]
    content = lockstep.run(recipe(save(lockstep, rows), outputs=3)).weights
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    assert json.loads(header["__metadata__"]["lockstep"]).get("classes") == classes


def with_cell(index, **cells):
    rows = people()
    rows[index] |= cells
    return rows


def labelled(labels):
    return [row | {"label": labels[i % len(labels)]} for i, row in enumerate(people())]


@pytest.mark.parametrize(
    ("train", "valid", "columns", "words"),
    [
        (with_cell(5, age="4O"), None, {}, [".csv:7", "age", "numbers", "4o"]),
        (with_cell(5, age="1e99"), None, {}, [".csv:7", "age", "not finite"]),
        (people(), with_cell(3, age="old"), {}, ["data.valid", ".csv:5", "age"]),
        (people(), with_cell(3, label="wel"), {}, ["data.valid", ".csv:5", "wel", "nearest"]),
        (with_cell(3, label="Well"), None, {}, ["Well", "differ only in case"]),
        (labelled(["NA", "EU", "AS"]), None, {}, ["NA may be a class"]),
        (labelled([0.5, 1.5, 2.25]), None, {}, ["task: regression"]),
        (labelled(range(100, 1300, 10)), None, {}, ["task: regression"]),
        (labelled(["a", "b", "a|b"]), None, {}, [".csv:4", "task: multilabel"]),
        (labelled([""]), None, {}, ["no row with a label"]),
        (people(), None, {"features": ["age", "Label"]}, ["data.columns.label", "an input too"]),
        (people(), None, {"features": ["height"]}, ["height", "colour"]),
        (people(), None, {"group": "age"}, [".csv:10", "either side"]),
        (people(), people(), {"group": "colour"}, ["data.valid", ".csv:2", "training set too"]),
    ],
)
def test_refusals(lockstep, train, valid, columns, words):
    table = recipe(save(lockstep, train), columns=columns, valid=valid and save(lockstep, valid))
    assert_mentions(lockstep.refusal(table), *words)


def test_columns_by_number(lockstep):
    path = save(lockstep, people())
    bare = lockstep.file(lockstep.folder.joinpath(path).read_bytes().split(b"\n", 1)[1], ".csv")
    expected = lockstep.run(recipe(path)).tensors
    by_number = {"columns": {"label": 2}}
    for table in recipe(bare, **by_number), recipe(path, header="present", **by_number):
        np.testing.assert_equal(lockstep.run(table).tensors, expected)
    assert_mentions(lockstep.refusal(recipe(path, **by_number)), ".csv:1", "data.header")


def test_keys_of_other_inputs_are_refused_and_not_written(lockstep):
    table = recipe(save(lockstep, people()))
    assert_mentions(lockstep.refusal(table, "data.size=64"), "data.size", "data.columns.image")
    assert not {"size", "normalize", "augment"} & set(lockstep.run(table).recipe["data"])


def patients():
    """200 rows of 40 patients, of whom 10 are ill."""
    sizes = [2, 8, 5, 5] * 10
    owners = [patient for patient, size in enumerate(sizes) for _ in range(size)]
    np.random.default_rng(0).shuffle(owners)
    return [
        row | {"label": "ill" if owner < 10 else "well", "patient": f"p{owner}"}
        for row, owner in zip(people(200), owners, strict=True)
    ]


def test_groups_stay_whole(lockstep):
    rows = patients()
    table = recipe(save(lockstep, rows), valid="25%", columns={"group": "patient"})
    splits = []
    for seed in range(3):
        run = lockstep.run(table, f"data.split_seed={seed}", "train.duration=1 step")
        assert "patient" not in encoding(run)
        held = held_out(lockstep, run)
        sides = [{r["patient"] for i, r in enumerate(rows) if (i in held) == h} for h in (0, 1)]
        assert not sides[0] & sides[1]
        assert abs(len(held) - 50) <= 8  # the largest group
        assert abs(sum(rows[i]["label"] == "ill" for i in held) - 12.5) <= 8
        splits.append(tuple(held))
    assert len(set(splits)) == 3


@pytest.mark.parametrize("group", [None, "patient"])
def test_folds_divide_the_rows(lockstep, group):
    rows = patients()
    table = recipe(save(lockstep, rows), folds=4, columns={"group": group})
    runs = [lockstep.run(table, f"data.fold={k}", "train.duration=1 step") for k in range(4)]
    folds = [held_out(lockstep, run) for run in runs]
    assert sorted(i for fold in folds for i in fold) == list(range(200))
    slack = 8 if group else 1
    for fold in folds:
        assert abs(len(fold) - 50) <= slack
        assert abs(sum(rows[i]["label"] == "ill" for i in fold) - 12.5) <= slack
    if group:
        assert sum(len({rows[i]["patient"] for i in fold}) for fold in folds) == 40
    assert_mentions(lockstep.refusal(table, "data.fold=4"), "data.fold", "0 to 3")
    assert_mentions(lockstep.refusal(table, "data.valid=10%"), "data.folds", "data.valid")
    assert_mentions(lockstep.refusal(table, "data.folds=null", "data.fold=1"), "no folds")


def test_a_sweep_ranks_by_the_mean_of_the_folds(lockstep):
    out = lockstep.fresh("sweep")
    table = lockstep.recipe(recipe(save(lockstep, people()), folds=3))
    result = lockstep("sweep", table, "data.fold=0,1,2", "lr.base=0.0001,0.02", "--out", out)
    losses = {}
    for path in out.glob("trial-*/summary.json"):
        rate = re.search(r"base: (\S+)", (path.parent / "recipe.yaml").read_text())[1]
        losses.setdefault(float(rate), []).append(json.loads(path.read_text())["valid"]["loss"])
    assert [len(set(each)) for each in losses.values()] == [3, 3]
    assert f"{np.mean(losses[0.02]):.4f}" in result.stdout

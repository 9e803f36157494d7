"""Parquet files that pyarrow writes, through DuckDB's library."""

import csv
import decimal
import json
import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import assert_mentions
from pictures import on_photos, photos
from table_files import DUMP, read_table, table_refusal

pytestmark = pytest.mark.skipif(
    "LOCKSTEP_DUCKDB" not in os.environ, reason="LOCKSTEP_DUCKDB is not set"
)

IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
# A child's peak starts at its parent's, so a small parent comes between.
PEAK = (
    "import resource, subprocess, sys; subprocess.check_call(sys.argv[1:]); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def save(path, columns, features=None, **options):
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table(columns, metadata=metadata), path, **options)
    return path


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd", "gzip"])
def test_rows_come_in_the_files_order(tmp_path, compression):
    random = np.random.default_rng(0)
    count = 7000
    columns = {
        "text": [None if i % 7 == 0 else f"row {i}" + "é" * (i % 11) for i in range(count)],
        "real": (random.normal(size=count) * 10.0 ** random.integers(-20, 20, count)).tolist(),
        "whole": random.integers(-(2**50), 2**50, count).tolist(),
        "tags": [None if i % 5 == 0 else [f"tag {j}" for j in range(i % 4)] for i in range(count)],
    }
    path = save(tmp_path / "a.parquet", columns, row_group_size=2500, compression=compression)
    table = read_table(path, "others", "numbers")
    assert table.rows == [list(row.values()) for row in pq.read_table(path).to_pylist()]
    assert table.lines == list(range(1, count + 1))


def test_each_type_of_column(tmp_path):
    columns = {
        "single": (pa.array([0.1, float("nan")], pa.float32()), ["0.1", None]),
        "flag": ([True, None], ["true", None]),
        "price": ([decimal.Decimal("1.50"), None], ["1.50", None]),
        "kind": (pa.array(["a\r\nb", ""]).dictionary_encode(), ["a\nb", None]),
        "blob": ([b"\0\xff", None], [{"hex": "00ff"}, None]),
        "ids": ([[1, None], []], [["1", None], []]),
        "image": (
            pa.array([{"bytes": b"\1", "path": "a"}, {"path": "b.png"}], IMAGE),
            [{"hex": "01"}, "b.png"],
        ),
        "gone": (pa.array([None, {}], IMAGE), [None, None]),
        "nothing": (pa.nulls(2), [None, None]),
    }
    stored = {name: values for name, (values, _) in columns.items()} | {"__index_level_0__": [5, 9]}
    table = read_table(save(tmp_path / "a.parquet", stored), "others")
    found = dict(zip(table.columns, map(list, zip(*table.rows, strict=True)), strict=True))
    assert found == {name: cells for name, (_, cells) in columns.items()}


def test_class_names_from_hugging_faces_metadata(tmp_path):
    label = {"names": ["no", "yes"], "_type": "ClassLabel"}
    features = {
        "a": {"_type": "Value"},
        "b": label,
        "c": {"feature": label, "_type": "List"},
        "d": [label],
    }
    columns = {"a": [-1, 0], "b": [-1, 1], "c": [[0], [0, 1]], "d": [[], [1]]}
    table = read_table(save(tmp_path / "a.parquet", columns, features), "a", "B", "others")
    assert table.class_names == [[], *[["no", "yes"]] * 3]
    assert [row[:2] for row in table.rows] == [["-1", "-1"], ["0", "1"]]


def test_paths_and_names_are_only_text(tmp_path):
    name = "x\"; SELECT '$1"
    save(tmp_path / "part=1" / "a1.parquet", {name: ["the other file"]})
    for file in ["a[1].parquet", "*.parquet", "it's?.gz"]:
        table = read_table(save(tmp_path / "part=1" / file, {name: [file]}), name, "others")
        assert (table.columns, table.rows) == ([name], [[file]])


def test_refusals(tmp_path):
    columns = {"nested": [[[1]]], "struct": [{"a": 1}], "zero": ["\0"], "text": ["a"]}
    path = save(tmp_path / "a.parquet", columns)
    assert_mentions(table_refusal(path, "nested"), 'a.parquet: column "nested"', "nests")
    assert_mentions(table_refusal(path, "struct"), 'column "struct"', "{bytes, path}")
    assert_mentions(table_refusal(path, "zero"), 'a.parquet:1: column "zero"', "NUL")
    assert_mentions(table_refusal(path, "txet"), 'the nearest is "text"')
    path.write_bytes(path.read_bytes()[:-20])
    assert_mentions(table_refusal(path, "text"), "a.parquet", "cut off")


def test_damage_in_a_later_row_group_is_no_end_of_the_file(tmp_path):
    path = save(
        tmp_path / "a.parquet", {"a": [f"row {i}" for i in range(90000)]}, row_group_size=30000
    )
    start = pq.read_metadata(path).row_group(2).column(0).data_page_offset
    content = bytearray(path.read_bytes())
    content[start : start + 64] = b"\xff" * 64
    path.write_bytes(content)
    assert_mentions(table_refusal(path, "a", "count"), "damaged")


def test_memory_does_not_grow_with_the_file(tmp_path):
    def peak_mib(groups):
        random = np.random.default_rng(0)
        group = pa.table({"image": [random.bytes(1 << 16) for _ in range(32)]})
        path = tmp_path / "a.parquet"
        with pq.ParquetWriter(path, group.schema, compression="none") as writer:
            for _ in range(groups):
                writer.write_table(group)
        command = [sys.executable, "-S", "-c", PEAK, DUMP, path, "image", "count"]
        return int(subprocess.check_output(command).split()[-1]) >> 10

    assert peak_mib(48) < peak_mib(8) + 20


def test_a_run_equals_one_from_csv(lockstep):
    random = np.random.default_rng(0)
    columns = {"x": random.normal(size=60).tolist(), "kind": random.choice(["a", "b"], 60).tolist()}
    labels = random.integers(2, size=60).tolist()
    names = ["no", "yes"]
    features = {"label": {"names": names, "_type": "ClassLabel"}}
    parquet = save(lockstep.fresh("table", ".parquet"), columns | {"label": labels}, features)
    text = lockstep.fresh("table", ".csv")
    with text.open("w") as file:
        rows = zip(*columns.values(), (names[label] for label in labels), strict=True)
        csv.writer(file).writerows([[*columns, "label"], *rows])
    recipe = {
        "data": {"format": "table", "columns": {"label": "label"}},
        "model": {"layers": [{"linear": 2}]},
        "batch": {"global": 12},
        "lr": {"base": 0.01},
        "train": {"duration": "5 steps"},
    }
    first, second = (lockstep.run(recipe, f"data.train={path}") for path in [text, parquet])
    assert first.weights == second.weights


def test_images_that_a_file_holds_train_as_their_folder_does(lockstep):
    folder = photos(lockstep)
    paths = sorted(folder.glob("*/*"))
    images = [{"bytes": path.read_bytes(), "path": path.name} for path in paths]

    def holding(images, labels):
        columns = {"image": pa.array(images, IMAGE), "label": labels}
        return str(save(lockstep.fresh("table", ".parquet"), columns, row_group_size=10))

    labels = [path.parent.name for path in paths]
    settings = {"format": "table", "columns": {"image": "image", "label": "label"}}
    recipe = on_photos(holding(images, labels), **settings)
    expected = lockstep.run(on_photos(folder))
    run = lockstep.run(recipe, "parallel.devices=3", "parallel.mode=processes")
    assert run.weights == expected.weights
    (pack,) = lockstep.folder.glob("cache/lockstep/*.pack")
    assert pack.read_bytes() == b"".join(image["bytes"] for image in images)
    assert lockstep.run(recipe, "data.cache=kept").weights == expected.weights
    np.testing.assert_equal(*(lockstep.outputs(run, p) for p in (recipe["data"]["train"], folder)))

    # Equal bytes are one image, and training leaves out what validation has.
    valid = f"data.valid={holding(images[:2], labels[:2])}"
    rest = on_photos(holding(images[2:], labels[2:]), **settings)
    assert lockstep.run(recipe, valid).weights == lockstep.run(rest, valid).weights

    images[4] = {"bytes": images[4]["bytes"][:-40]}
    damaged = lockstep.run(on_photos(holding(images, labels), **settings), status=2)
    assert_mentions(damaged.result.stderr, ".parquet:5", "cut off")
    images[4] = {"path": str(paths[4])}
    mixed = lockstep.refusal(on_photos(holding(images, labels), **settings))
    assert_mentions(mixed, ".parquet:5", "one way")

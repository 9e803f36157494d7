"""Images that a table lists."""

import numpy as np
import pytest
from jobs import rewind

from harness import assert_mentions
from pictures import CLASSES, cut_off, encoded, on_photos, photos, picture, write_files

ROWS = [(f"{name}/{i}.jpg", name) for name in CLASSES for i in range(8)]


def table(folder, rows=ROWS, name="train.csv"):
    lines = "".join(f"{image},{label}\n" for image, label in rows)
    (folder / name).write_text(f"image,label\n{lines}")
    return str(folder / name)


def on_table(path, **data):
    return on_photos(path, format="table", columns={"image": "image", "label": "label"}, **data)


def test_a_table_trains_as_the_folder_does_however_it_spells_paths(lockstep):
    folder = photos(lockstep)
    settings = {"augment": ["random_resized_crop", "random_flip"]}
    expected = lockstep.run(on_photos(folder, **settings)).weights
    write_files(folder, {"ant/0.xml": b"<annotation/>", "ant/1.jpg.bak": b""})
    spellings = [
        lambda path: path,
        lambda path: f" .\\{path.replace('/', chr(92))} ",
        lambda path: path.removesuffix(".jpg"),
        lambda path: folder / path,
    ]
    rows = [(spellings[i % 4](path), label) for i, (path, label) in enumerate(ROWS)]
    rows[0] = "ant/0", "ant"
    assert lockstep.run(on_table(table(folder, rows), **settings)).weights == expected
    elsewhere = on_table(table(lockstep.folder, rows), root=str(folder), **settings)
    assert lockstep.run(elsewhere).weights == expected

    cached = lockstep.run(elsewhere, "data.cache=kept").weights
    assert cached == lockstep.run(on_photos(folder, **settings), "data.cache=kept").weights


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("ant/9.jpg", ["train.csv:5", "9.jpg", "data.root"]),
        ("absent/9", ["train.csv:5", "no image file"]),
        ("ant", ["train.csv:5", "no image file"]),
        ("", ["train.csv:5", '"image" has no image']),
        ("twice", ["train.csv:5", ".png", ".jpg", "give the suffix"]),
        ("other.gif", ["other.gif", "convert", "on_error"]),
    ],
)
def test_a_row_without_a_readable_file_is_refused_before_training(lockstep, cell, words):
    files = dict.fromkeys(["twice.jpg", "twice.png", "other.gif"], b"GIF89a")
    folder = write_files(photos(lockstep), files)
    path = table(folder, [*ROWS[:3], (cell, "ant"), *ROWS[3:]])
    assert_mentions(lockstep.refusal(on_table(path)), "data.train", *words)


def test_an_image_that_is_listed_twice_stays_on_one_side(lockstep):
    """Its two rows have opposite labels, so validation is right on exactly half of them."""
    folder = photos(lockstep)
    (folder / "link").symlink_to(".")
    rows = [(path, "a") for path, _ in ROWS] + [(f"link/{path[:-4]}", "b") for path, _ in ROWS]
    for seed in range(4):
        recipe = on_table(table(folder, rows), classes=2, valid="40%", split_seed=seed)
        assert lockstep.run(recipe).summary["valid"]["accuracy"] == 0.5


def test_training_leaves_out_the_images_of_the_other_splits(lockstep):
    folder = photos(lockstep)
    others = {"valid": table(folder, ROWS[::4], "valid.csv")}
    others["test"] = table(folder, [("./bee/1", "bee")], "test.csv")
    run = lockstep.run(on_table(table(folder), **others))
    assert_mentions(run.result.stdout + run.result.stderr, "leaves out 6 of the images")
    rest = [row for row in ROWS if row not in [*ROWS[::4], ROWS[9]]]
    assert run.weights == lockstep.run(on_table(table(folder, rest, "rest.csv"), **others)).weights

    same = lockstep.run(on_table(table(folder), valid=table(folder, name="copy.csv")))
    assert_mentions(same.result.stderr, "data.valid has all the files of data.train")
    assert same.weights == lockstep.run(on_table(table(folder))).weights


def test_damaged_and_changed_images_are_dealt_with_as_in_a_folder(lockstep):
    folder = photos(lockstep)
    run = lockstep.run(on_table(table(folder)))
    rewind(run.folder, 4)
    cut_off(folder / "bee/3.jpg")
    assert_mentions(lockstep("resume", run.folder, status=2).stderr, "data has changed")
    stopped = lockstep.run(on_table(table(folder)), status=2)
    assert_mentions(stopped.result.stderr, "3.jpg", "cut off", "on_error")
    replaced = lockstep.run(on_table(table(folder), on_error="replace"))
    assert replaced.weights == lockstep.run(on_photos(folder, on_error="replace")).weights


def test_predict_takes_a_table_or_files(lockstep):
    folder = photos(lockstep)
    run = lockstep.run(on_table(table(folder)))
    write_files(folder, {"new.png": encoded(picture(9), "PNG"), "new.csv": b"image\nnew\nbee/2\n"})
    listed = lockstep.predict(run, folder / "new.csv")
    assert [entry["file"] for entry in listed] == [f"{folder}/new.png", f"{folder}/bee/2.jpg"]
    files = lockstep.outputs(run, folder / "new.png", folder / "bee/2.jpg")
    np.testing.assert_equal(np.array([entry["outputs"] for entry in listed], "f4"), files)

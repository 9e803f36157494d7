"""Folders of images and CIFAR's files, as people have them."""

import io
import struct
import zlib

import numpy as np
import pytest
from jobs import MODES, Job, contents, on, rewind

from harness import EPSILON, assert_mentions, plain
from pictures import CLASSES, cut_off, encoded, on_photos, photos, picture, write_files

Image = pytest.importorskip("PIL.Image")

WIDTH, HEIGHT = 16, 12
PICTURE = picture(0, WIDTH, HEIGHT)
GREY = PICTURE.convert("L")
DEEP = np.arange(WIDTH * HEIGHT, dtype="u2").reshape(HEIGHT, WIDTH) * 3 + 30000


def as_seen(file):
    return file, Image.open(io.BytesIO(file)).convert("RGB")


def translucent():
    image = PICTURE.copy()
    image.putalpha(picture(1, WIDTH, HEIGHT).convert("L"))
    white = Image.new("RGBA", image.size, "white")
    return encoded(image, "PNG"), Image.alpha_composite(white, image).convert("RGB")


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    file, stored = as_seen(encoded(PICTURE.rotate(90, expand=True), exif=exif.tobytes()))
    return file, stored.rotate(-90, expand=True)


# A file's name: its bytes, and the picture that a person sees.
KINDS = {
    "plain.jpg": as_seen(encoded(PICTURE)),
    "grey.jpg": as_seen(encoded(GREY)),
    "grey.png": as_seen(encoded(GREY, "PNG")),
    "deep.png": (encoded(Image.fromarray(DEEP), "PNG"), np.dstack([DEEP / 257] * 3)),
    "palette.png": as_seen(encoded(PICTURE.quantize(17), "PNG")),
    "alpha.png": translucent(),
    "cmyk.jpg": as_seen(encoded(PICTURE.convert("CMYK"))),
    "progressive.jpeg": as_seen(encoded(PICTURE, progressive=True)),
    "png.JPEG": as_seen(encoded(PICTURE, "PNG")),
    "turned.JpG": turned(),
}


def test_every_kind_of_file_gives_the_picture_that_a_person_sees(on_each_backend):
    """The model's outputs are its inputs."""
    folder = write_files(on_each_backend.fresh("all"), {f"a/{n}": k[0] for n, k in KINDS.items()})
    write_files(folder, {"b/0.jpg": encoded(PICTURE)})
    data = {"format": "image_folder", "train": str(folder), "size": [HEIGHT, WIDTH]}
    recipe = plain(data, [{"conv": {"channels": 3, "kernel": 1, "bias": False}}, "flatten"])
    start = on_each_backend.starting_from({"0.weight": np.eye(3, dtype="f4")[..., None, None]})
    run = on_each_backend.run(recipe, start, "lr.base=0")
    outputs = on_each_backend.outputs(run, *(folder / "a" / name for name in KINDS))
    for name, found in zip(KINDS, outputs, strict=True):
        expected = np.asarray(KINDS[name][1]).transpose(2, 0, 1).ravel() / 255
        assert found == pytest.approx(expected, abs=2 * EPSILON), name


@pytest.mark.parametrize("channels", [1, 3])
def test_a_folder_trains_as_the_array_of_its_pixels_does(lockstep, channels):
    """Classes and files are taken in the order of their bytes."""
    names = ["B/10.jpg", "B/9.jpg", "B/z/1.jpg", "a/A.jpg", "a/a.jpg", "é/1.jpg"]
    files = {name: encoded(picture(i, 14, 12)) for i, name in enumerate(names)}
    images = [as_seen(file)[1].convert("L" if channels == 1 else "RGB") for file in files.values()]
    folder = write_files(lockstep.fresh("photos"), dict(reversed(files.items())))
    recipe = on_photos(folder, channels=channels)
    arrays = lockstep.arrays(train=(np.stack(images), np.array([0, 0, 0, 1, 1, 2])))
    ours, expected = lockstep.run(recipe).tensors, lockstep.run(recipe | {"data": arrays}).tensors
    np.testing.assert_equal(ours, expected)


def test_clutter_is_neither_classes_nor_samples(lockstep):
    folder = photos(lockstep)
    clean = lockstep.run(on_photos(folder))
    hidden = [".git/0.jpg", "ant/.0.jpg", "ant/.ipynb_checkpoints/0.jpg", "__MACOSX/ant/0.jpg"]
    write_files(folder, dict.fromkeys(hidden, encoded(PICTURE)))
    write_files(folder, dict.fromkeys(["LICENSE.txt", ".DS_Store", "bee/Thumbs.db"], b"text"))
    cluttered = lockstep.run(on_photos(folder))
    assert cluttered.weights == clean.weights
    assert cluttered.summary["data_fingerprint"] == clean.summary["data_fingerprint"]


def test_extensions_match_in_any_case(lockstep):
    names = ["ant/a.JPG", "ant/b.Jpeg", "bee/c.PNG"]
    folder = write_files(photos(lockstep), dict.fromkeys(names, encoded(PICTURE)))
    assert lockstep.plan(on_photos(folder))["train_samples"] == 24 + 3


def test_class_numbers_come_from_the_training_set(lockstep):
    train, valid = photos(lockstep), photos(lockstep, each=5, classes=["cat"], seed=1)
    run = lockstep.run(on_photos(train, valid=str(valid)))
    outputs = lockstep.outputs(run, valid).astype("f8")
    loss = np.mean(np.log(np.exp(outputs).sum(1)) - outputs[:, CLASSES.index("cat")])
    assert run.summary["valid"]["loss"] == pytest.approx(loss, rel=16 * EPSILON)
    assert [(c["class"], c["samples"]) for c in run.summary["valid"]["classes"]] == [("cat", 5)]


def test_a_part_that_is_held_out_has_each_class(lockstep):
    run = lockstep.run(on_photos(photos(lockstep), valid="25%"))
    held = [(c["class"], c["samples"]) for c in run.summary["valid"]["classes"]]
    assert held == [(name, 2) for name in CLASSES]


def test_eval_refuses_classes_that_have_changed_their_numbers(lockstep):
    folder = photos(lockstep)
    run = lockstep.run(on_photos(folder, valid="25%"))
    (folder / "ant").rename(folder / "wasp")
    assert_mentions(lockstep("eval", run.folder, status=2).stderr, "ant", "bee")


def with_size(png, width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


DAMAGE = {
    "cut-off JPEG": (encoded(picture(0))[:-40], []),
    "cut-off PNG": (encoded(picture(0), "PNG")[:-40], []),
    "empty": (b"", []),
    "web page": (b"<!DOCTYPE html><html>Not found</html>", ["HTML"]),
    "past the limit": (with_size(encoded(PICTURE, "PNG"), 100_000, 100_000), ["limit"]),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_image_is_named_and_stops_the_run_or_is_counted(lockstep, damage):
    content, words = DAMAGE[damage]
    recipe = on_photos(write_files(photos(lockstep), {"bee/3.jpg": content}))
    stopped = lockstep.run(recipe, status=2)
    assert "bee/3.jpg" in stopped.result.stderr
    assert_mentions(stopped.result.stderr, "on_error", *words)
    assert not (stopped.folder / "model.safetensors").exists()
    replaced = lockstep.run(recipe, "data.on_error=replace")
    assert replaced.result.stderr.count("bee/3.jpg") == 1
    assert replaced.summary["damaged_samples"] == 2


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("split", ["train", "valid"])
def test_an_unreadable_image_on_one_rank_ends_all_with_its_name(on_each_backend, split, mode):
    """Unshuffled, the last image is the last rank's."""
    folders = {name: photos(on_each_backend) for name in ("train", "valid")}
    cut_off(folders[split] / "cat/7.jpg")
    recipe = on_photos(folders["train"], valid=str(folders["valid"]), shuffle=False)
    with Job.run(on_each_backend, recipe, *on(3, mode)) as job:
        assert job.wait(20) == 2, job.output
    assert job.output.count(f"{folders[split]}/cat/7.jpg") == 1, job.output
    assert job.summary["status"] == "failed"
    assert "cat/7.jpg" in job.summary["error"]


def test_a_run_that_damage_stopped_goes_on_with_replace(lockstep):
    folder = photos(lockstep)
    cut_off(folder / "cat/7.jpg")
    recipe = on_photos(folder, shuffle=False)
    run = lockstep.run(recipe, "train.checkpoint_every=1 step", status=2)
    lockstep("resume", run.folder, "data.on_error=replace")
    assert run.weights == lockstep.run(recipe, "data.on_error=replace").weights


def test_a_changed_image_is_noticed_on_resuming(lockstep):
    folder = photos(lockstep)
    run = lockstep.run(on_photos(folder))
    rewind(run.folder, 4)
    write_files(folder, {"bee/3.jpg": encoded(PICTURE)})
    assert_mentions(lockstep("resume", run.folder, status=2).stderr, "data")


FILES = {".jpg": encoded(PICTURE), ".txt": b"notes", ".gif": encoded(PICTURE, "GIF")}
LAYOUTS = {
    "no classes": (["0.jpg"], ["class folders"]),
    "splits": (["train/ant/0.jpg", "val/ant/0.jpg"], ["splits", "data.valid"]),
    "a stray image": (["ant/0.jpg", "stray.jpg"], ["stray.jpg", "no class"]),
    "an empty class": (["ant/0.jpg", "bee/notes.txt"], ["bee", "no images"]),
    "another format": (["ant/0.jpg", "ant/1.gif"], ["1.gif", "convert"]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_wrong_layout_is_refused(lockstep, layout):
    names, words = LAYOUTS[layout]
    folder = write_files(lockstep.fresh("photos"), {name: FILES[name[-4:]] for name in names})
    assert_mentions(lockstep.refusal(on_photos(folder)), "data.train", *words)


def test_a_class_that_training_lacks_is_refused(lockstep):
    valid = photos(lockstep, classes=["ant", "cats"])
    message = lockstep.refusal(on_photos(photos(lockstep), valid=str(valid)))
    assert_mentions(message, "data.valid", "cats", "nearest class is cat")


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("data.train=absent", ["absent", "No such file"]),
        ("data.channels=2", ["data.channels", "1 or 3"]),
        ("data.augment=[mixup, random_flip]", ["mixup", "last"]),
        ("data.augment=[random_resized_crop: {scale: [1, 0.5]}]", ["scale"]),
        ("data.cache=/dev/null/cache", ["data.cache"]),
        ("model.layers[4].linear=2", ["3 classes", "2 outputs"]),
        ("loss=mse", ["regression", "npy"]),
    ],
)
def test_bad_settings_are_refused(lockstep, override, words):
    assert_mentions(lockstep.refusal(on_photos(photos(lockstep)), override), *words)


def test_a_cache_changes_no_weight_and_is_made_once(lockstep):
    recipe = on_photos(photos(lockstep), valid="25%", augment=["random_flip", "mixup"])
    expected = lockstep.run(recipe).weights
    assert lockstep.run(recipe, "data.cache=cache", *on(3)).weights == expected
    made = contents(lockstep.folder / "cache")
    assert made
    assert lockstep.run(recipe, "data.cache=cache").weights == expected
    assert contents(lockstep.folder / "cache") == made


def test_a_cache_is_never_stale(lockstep):
    folder = photos(lockstep)

    def assert_current(*overrides):
        cached = lockstep.run(on_photos(folder, cache="cache"), *overrides)
        assert cached.weights == lockstep.run(on_photos(folder), *overrides).weights

    assert_current()
    write_files(folder, {"bee/3.jpg": encoded(PICTURE)})
    assert_current()
    for path in lockstep.folder.glob("cache/*"):
        path.write_bytes(path.read_bytes()[:-1])
    assert_current()
    assert_current("data.resize=pad")


def test_a_cache_finds_damage_before_training(lockstep):
    folder = photos(lockstep)
    cut_off(folder / "cat/7.jpg")
    recipe = on_photos(folder, cache="cache")
    assert "cat/7.jpg" in lockstep.refusal(recipe)
    assert lockstep.run(recipe, "data.on_error=replace").summary["damaged_samples"] == 2


PIXELS = np.random.default_rng(0).integers(256, size=(16, 32, 32, 3), dtype="u1")


def records(rows, *labels):
    planes = PIXELS.transpose(0, 3, 1, 2).reshape(len(PIXELS), -1)
    return np.column_stack([*labels, planes]).astype("u1")[rows].tobytes()


def cifar(edition):
    """The files of an unpacked archive, and the labels that count."""
    labels = np.arange(16) * 7 % edition
    names = "".join(f"kind {i}\n" for i in range(edition)).encode() + b"\n"
    if edition == 10:
        files = {f"data_batch_{i + 1}.bin": records([2 * i, 2 * i + 1], labels) for i in range(5)}
        files |= {"test_batch.bin": records(slice(10, 16), labels), "batches.meta.txt": names}
    else:
        splits = {"train.bin": slice(10), "test.bin": slice(10, 16)}
        files = {name: records(rows, labels // 5, labels) for name, rows in splits.items()}
        files["fine_label_names.txt"] = names
    return files, labels


@pytest.mark.parametrize("edition", [10, 100])
def test_cifar_trains_as_the_array_of_its_pixels_does(lockstep, edition):
    files, labels = cifar(edition)
    folder = str(write_files(lockstep.fresh("cifar"), files))
    arrays = lockstep.arrays(train=(PIXELS[:10], labels[:10]), valid=(PIXELS[10:], labels[10:]))
    ours, expected = (
        lockstep.run(on_photos(None, edition) | {"data": data})
        for data in ({"format": "cifar", "train": folder, "valid": folder}, arrays)
    )
    np.testing.assert_equal(ours.tensors, expected.tensors)
    assert ours.series("loss", "valid") == expected.series("loss", "valid")
    names = [entry["class"] for entry in ours.summary["valid"]["classes"]]
    assert names == [f"kind {label}" for label in sorted(labels[10:])]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (cifar(10)[0]["data_batch_2.bin"][:-1], ["cut short"]),
        (cifar(100)[0]["train.bin"], ["CIFAR-100", "CIFAR-10"]),
        (b"\x80\x02}q\x01(U\x0bbatch_label", ["Python version", "binary"]),
    ],
    ids=["cut short", "mixed editions", "pickled"],
)
def test_bad_cifar_files_are_refused(lockstep, content, words):
    folder = write_files(lockstep.fresh("cifar"), cifar(10)[0] | {"data_batch_2.bin": content})
    recipe = on_photos(None, 10) | {"data": {"format": "cifar", "train": str(folder)}}
    assert_mentions(lockstep.refusal(recipe), "data_batch_2.bin", *words)

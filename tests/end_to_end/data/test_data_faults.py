"""Data that would leak, be misread or change under a run, if nothing looked."""

import os
import signal
import struct
from pathlib import Path

import numpy as np
import pytest
from jobs import MODES, Job, checkpoints, endless, on

from harness import assert_mentions, plain, samples
from language import MODELS
from pictures import encoded, on_photos, photos, picture, write_files

Image = pytest.importorskip("PIL.Image")

JPEG = encoded(picture(0))


def notes(plan, subject):
    return [note["text"] for note in plan["notes"] if note["subject"] == subject]


def test_patients_with_labels_that_mean_nothing_score_as_chance_does(lockstep):
    random = np.random.default_rng(0)
    files = {}
    for patient in range(100):
        look = random.integers(236, size=(16, 16))
        for i in range(4):
            image = Image.fromarray((look + random.integers(20, size=look.shape)).astype("u1"))
            files[f"{patient % 2}/patient{patient}/{i}.png"] = encoded(image, "PNG")
    folder = write_files(lockstep.fresh("scans"), files)
    data = {"valid": "30%", "size": 16, "channels": 1, "normalize": {"mean": 0.5, "std": 0.25}}
    recipe = on_photos(folder, **data) | {
        "model": {"layers": ["flatten", {"linear": 2}]},
        "batch": {"global": 28},
        "parallel": {"devices": 1},
        "train": {"duration": "10 epochs", "eval_every": "never"},
    }
    assert "30 of 100 subfolders" in notes(lockstep.plan(recipe), "split")[0]
    run = lockstep.run(recipe)
    assert "warning" not in run.result.stderr
    assert lockstep.score(run, "--split", "train")["accuracy"] > 0.95
    assert run.summary["valid"]["accuracy"] < 0.8


def test_the_plan_says_how_arrays_were_split(lockstep):
    recipe = on_arrays(lockstep, pixels().astype("u1"))
    plan = lockstep.plan(recipe, "data.valid=25%")
    assert notes(plan, "split") == ["validation is a random 25% of each class"]


def test_splits_within_the_training_folder_train_as_those_beside_it_do(lockstep):
    train, valid, test = (photos(lockstep, each=4, seed=seed) for seed in range(3))
    beside = lockstep.run(on_photos(train, valid=str(valid), test=str(test)))
    valid, test = valid.rename(train / "a-val"), test.rename(train / "bee/final")
    within = lockstep.run(on_photos(train, valid=str(valid), test=str(test)), *on(2))
    assert within.weights == beside.weights
    assert within.summary["data_fingerprint"] == beside.summary["data_fingerprint"]
    assert lockstep.score(within, "--split", "train")["samples"] == 12


def test_a_cifar_file_that_validates_is_not_trained_on(lockstep):
    records = b"".join(bytes([label]) + bytes(3072) for label in range(3))
    names = [f"data_batch_{i}.bin" for i in range(1, 6)]
    folder = write_files(lockstep.fresh("cifar"), dict.fromkeys(names, records))
    data = {"format": "cifar", "train": str(folder), "valid": f"{folder}/./{names[4]}"}
    assert lockstep.plan(on_photos(None, 10) | {"data": data})["train_samples"] == 12


def test_validating_on_the_training_folder_is_warned_of(lockstep):
    folder = photos(lockstep)
    run = lockstep.run(on_photos(folder, valid=str(folder)))
    assert_mentions(run.result.stderr, "data.valid has all the files of data.train")


def test_copies_of_validation_images_in_training_are_told(lockstep):
    train, valid = photos(lockstep), photos(lockstep, seed=1)
    recipe = on_photos(train, valid=str(valid)) | {"batch": {"global": 8}}
    # Of one size, yet another picture.
    original = (valid / "ant/0.jpg").read_bytes()
    write_files(train, {"ant/near.jpg": original[:-3] + bytes([original[-3] ^ 1]) + original[-2:]})
    assert notes(lockstep.plan(recipe), "split") == []
    write_files(train, {"bee/copy.jpg": (valid / "bee/3.jpg").read_bytes()})
    plan = lockstep.plan(recipe)
    assert_mentions(notes(plan, "split")[0], "also has 1 image of data.valid", "3.jpg")
    assert plan["warnings"] == []
    write_files(train, {f"cat/c{i}.jpg": (valid / f"cat/{i}.jpg").read_bytes() for i in range(2)})
    (warning,) = lockstep.plan(recipe)["warnings"]
    assert "3 of the 24 images of data.valid are in data.train too" in warning


def test_validating_on_a_copy_of_the_training_arrays_is_warned_of(lockstep):
    def warnings(valid):
        data = lockstep.arrays(train=samples(8, [4]), valid=valid)
        return "".join(lockstep.plan(plain(data, [{"linear": 3}]))["warnings"])

    assert "data.valid has all the files of data.train" in warnings(samples(8, [4]))
    assert warnings(samples(8, [4], seed=1)) == ""


def test_rows_on_both_sides_are_warned_of_unless_rows_often_repeat(lockstep):
    def warnings(train, valid):
        data = {"format": "table", "columns": {"label": "y"}}
        for split, values in ("train", train), ("valid", valid):
            rows = "".join(f"{value},{value % 2}\n" for value in values)
            data[split] = lockstep.file(f"x,y\n{rows}".encode(), ".csv")
        return "".join(lockstep.plan(plain(data, [{"linear": 2}]))["warnings"])

    assert "4 of the 10 rows of data.valid" in warnings(range(20), range(16, 26))
    assert warnings(range(20), range(20, 30)) == ""
    assert warnings([0, 1, 2] * 7, [0, 1, 2]) == ""
    assert "has all the files" in warnings([0, 1, 2] * 7, [0, 1, 2] * 7)


def test_a_file_servers_thumbnails_are_no_samples(lockstep):
    names = ["@eaDir/ant/x.jpg", "ant/@eaDir/0.jpg/SYNOPHOTO_THUMB_M.jpg", "#recycle/old.jpg"]
    plan = lockstep.plan(on_photos(write_files(photos(lockstep), dict.fromkeys(names, JPEG))))
    assert plan["train_samples"] == 24
    assert notes(plan, "ignored") == ["3 files (3 hidden) in data.train"]


def test_images_are_known_by_content_whatever_their_names(lockstep):
    folder = photos(lockstep)
    expected = lockstep.run(on_photos(folder)).weights
    for i, suffix in enumerate(["", ".dat", ".jpg?w=300", ".webp", ".840.113"]):
        (folder / f"ant/{i}.jpg").rename(folder / f"ant/{i}{suffix}")
    run = lockstep.run(on_photos(folder))
    assert run.weights == expected
    assert len(lockstep.outputs(run, folder)) == 24


def test_the_plan_counts_what_it_ignores(lockstep):
    folder = photos(lockstep)
    assert notes(lockstep.plan(on_photos(folder)), "ignored") == []
    strays = {"ant/1.txt": b"BMI,age\n22,40\n", "bee/2.TXT": b"", "README": b"Ants", "cat/.x": JPEG}
    plan = lockstep.plan(on_photos(write_files(folder, strays | {"ant/0.jpg.bak": JPEG})))
    assert plan["train_samples"] == 24
    assert notes(plan, "ignored") == [
        '5 files (1 without a suffix, 1 ".bak", 2 ".txt", 1 hidden) in data.train'
    ]


@pytest.mark.parametrize("content", [b"GIF89a", encoded(picture(0), "BMP")], ids=len)
def test_an_unreadable_format_without_a_suffix_does_not_vanish(lockstep, content):
    folder = photos(lockstep)
    run = lockstep.run(on_photos(folder, valid="25%"))
    recipe = on_photos(write_files(folder, {"bee/IM0001": content}))
    assert "bee/IM0001" in lockstep.refusal(recipe)
    plan = lockstep.plan(recipe, "data.on_error=replace")
    assert "1 in other image formats" in notes(plan, "ignored")[0]
    assert lockstep.score(run)["loss"] == run.summary["valid"]["loss"]


def with_bad_checksum(png, kind):
    start = png.index(kind)
    end = start + 4 + struct.unpack(">I", png[start - 4 : start])[0]
    return png[:end] + bytes(4) + png[end + 4 :]


def test_only_the_checksums_of_a_pngs_critical_chunks_matter(lockstep):
    png = encoded(picture(0).quantize(4), "PNG", transparency=1)
    comment = b"\0\0\0\3tEXta\0b\0\0\0\0"
    stale = with_bad_checksum(png[:33] + comment + png[33:-12] + comment + png[-12:], b"tRNS")
    files = {"sound.png": png, "stale.png": stale, "broken.png": with_bad_checksum(png, b"IDAT")}
    folder = write_files(lockstep.fresh("new"), files)
    run = lockstep.run(on_photos(photos(lockstep)))
    np.testing.assert_equal(*lockstep.outputs(run, folder / "sound.png", folder / "stale.png"))
    assert "CRC" in lockstep("predict", run.folder, folder / "broken.png", status=2).stderr


def on_tokens(lockstep, ids, vocabulary=290):
    return {
        "data": {"format": "tokens", "train": lockstep.file(ids.tobytes()), "sequence_length": 8},
        "model": MODELS["gpt2"] | {"vocab_size": vocabulary, "n_layer": 1},
        "batch": {"global": 2},
        "lr": {"base": 0.01},
        "train": {"duration": "2 steps"},
    }


@pytest.mark.parametrize("kind", ["uint8", "int32", "uint32", "int64", "uint64"])
def test_ids_of_a_stated_type_train_as_16_bit_ones_do(lockstep, kind):
    ids = np.random.default_rng(0).integers(20, size=1024)
    recipe = on_tokens(lockstep, ids.astype(kind))
    assert_mentions(lockstep.refusal(recipe), f"{8 * np.dtype(kind).itemsize} bits", "token_type")
    expected = lockstep.run(on_tokens(lockstep, ids.astype("uint16"))).weights
    assert lockstep.run(recipe, f"data.token_type={kind}").weights == expected


@pytest.mark.parametrize(
    ("kind", "vocabulary", "count"),
    [
        ("<u4", 2, 4096),
        ("<u4", 200, 40),
        ("<u4", 262208, 4096),
        ("<i8", 128256, 4096),
        ("<f4", 50257, 4096),
        ("<f8", 290, 4096),
        (">u4", 290, 4096),
    ],
)
def test_other_types_are_not_read_as_16_bits(lockstep, kind, vocabulary, count):
    """The long files start with padding."""
    ids = np.random.default_rng(0).integers(vocabulary, size=count)
    ids[: count // 2048 * 1024] = 0
    assert_mentions(lockstep.refusal(on_tokens(lockstep, ids.astype(kind), 65536)), "token_type")


@pytest.mark.parametrize("vocabulary", [2, 4, 65, 256, 258, 50257])
def test_16_bit_ids_of_any_vocabulary_are_not_doubted(lockstep, vocabulary):
    ids = np.random.default_rng(0).integers(vocabulary, size=4097).astype("u2")
    assert lockstep.plan(on_tokens(lockstep, ids, 65536))["train_samples"] == 512


def test_an_id_past_32_bits_does_not_wrap_around(lockstep):
    recipe = on_tokens(lockstep, np.array([1, 2, 2**32 + 3, *range(30)]))
    assert_mentions(lockstep.refusal(recipe, "data.token_type=int64"), "token 2")


def pixels():
    return np.random.default_rng(0).integers(256, size=(16, 6, 6, 3))


def on_arrays(lockstep, images, labels=None, **splits):
    labels = np.arange(16) % 2 if labels is None else labels
    arrays = {name: (x, labels) for name, x in (splits | {"train": images}).items()}
    return plain(lockstep.arrays(**arrays), ["flatten", {"linear": 2}])


def test_one_class_is_refused(lockstep):
    assert_mentions(lockstep.refusal(on_photos(photos(lockstep, classes=["ant"]))), '"ant"', "two")
    labels = np.array([1, -100] * 8)
    assert_mentions(lockstep.refusal(on_arrays(lockstep, pixels(), labels)), "one class 1")


def test_weights_for_pixels_refuse_values_of_another_range(lockstep):
    normalize = "data.normalize={mean: 0.45, std: 0.25}"
    start = lockstep.run(on_arrays(lockstep, pixels().astype("u1")), normalize)
    weights = f"model.weights={start.folder}"
    wrong = {
        "astype('uint8')": [pixels().astype("f4"), pixels()],
        "black": [pixels().astype("u2") // 128, pixels() / 255 / 255],
        "mean: 0, std: 1": [(pixels() / 255 - 0.45) / 0.25],
    }
    for remedy, arrays in wrong.items():
        for images in arrays:
            assert_mentions(lockstep.refusal(on_arrays(lockstep, images), weights), remedy)
    for images in pixels() / 255, pixels().astype("u2"):
        lockstep.plan(on_arrays(lockstep, images), weights)
    lockstep.plan(on_arrays(lockstep, pixels()), weights, "data.normalize={mean: 115, std: 64}")


@pytest.mark.parametrize(
    ("images", "normalize", "words"),
    [
        (pixels().astype("u1"), "{mean: [0, 116, 103]}", ["mean is 116", "by 255"]),
        (pixels().astype("u1"), "{std: 255}", ["std is 255", "by 255"]),
        (pixels() / 255, "{mean: 123, std: 58}", ["mean is 123", "by 255"]),
        (pixels().astype("f4"), "{mean: 0.5, std: 0.25}", ["0 to 255", "data.normalize is for"]),
    ],
)
def test_a_normalisation_for_another_range_is_refused(lockstep, images, normalize, words):
    message = lockstep.refusal(on_arrays(lockstep, images), f"data.normalize={normalize}")
    assert_mentions(message, *words)


def test_splits_of_different_ranges_are_refused(lockstep):
    recipe = on_arrays(lockstep, pixels() / 255, valid=pixels().astype("f4"))
    assert_mentions(lockstep.refusal(recipe), "data.valid", "alike")


def test_an_existing_run_is_only_warned_of_its_data(lockstep):
    run = lockstep.run(on_arrays(lockstep, pixels() / 255), "data.normalize.mean=0.5")
    files = lockstep.arrays(test=(pixels().astype("f4"), np.arange(16) % 2))["test"]
    scored = lockstep("eval", run.folder, f"data.test={files}", "--split", "test")
    assert_mentions(scored.stderr, "warning", "0 to 255")


@pytest.mark.parametrize("mode", MODES)
def test_a_run_stops_at_an_array_that_is_saved_again_and_resumes_with_the_old(
    on_each_backend, mode
):
    recipe = on_arrays(on_each_backend, pixels().astype("u1"))
    recipe |= {"lr": {"base": 0.01}, "train": endless()["train"]}
    path = Path(recipe["data"]["train"]["images"])
    with Job.run(on_each_backend, recipe, *on(2, mode)) as job:
        job.wait_until(lambda: job.lines)
        job.process.send_signal(signal.SIGUSR1)
        job.wait_until(lambda: checkpoints(job.folder))
        os.truncate(path, 0)
        assert job.wait(20) == 2, job.output
    assert f"{path}: the data changed" in job.summary["error"]
    np.save(path, pixels().astype("u1"))
    on_each_backend("resume", job.folder, "--steps", max(checkpoints(job.folder)) + 1)


def test_a_run_stops_at_a_file_that_it_does_not_read_again(lockstep):
    recipe = on_arrays(lockstep, pixels().astype("u1")) | {"train": endless()["train"]}
    path = recipe["data"]["train"]["labels"]
    with Job.run(lockstep, recipe) as job:
        job.wait_until(lambda: job.lines)
        os.remove(path)
        assert job.wait(20) == 2, job.output
    assert f"{path}: the data changed" in job.output


def test_a_split_that_the_recipe_does_not_name_is_no_class(lockstep):
    folder = photos(lockstep, classes=["a", "b", "valid"])
    lockstep.plan(on_photos(folder))
    write_files(folder, {"test/b/0.jpg": JPEG})
    assert_mentions(lockstep.refusal(on_photos(folder, classes=4)), "test/ looks like a split")
    lockstep.plan(on_photos(folder, test=str(folder / "test")))

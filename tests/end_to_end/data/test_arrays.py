"""IDX and .npy files: equivalent ones train alike, and bad ones are refused by name."""

import gzip
import io
import struct

import numpy as np
import pytest

from harness import EPSILON, assert_mentions, plain, samples

PIXELS = np.random.default_rng(0).integers(256, size=(16, 5, 6), dtype="u1")
LABELS = np.arange(16, dtype="u1") % 3
FLOATS = PIXELS.astype("f4") / 64
LAYERS = [{"conv": {"channels": 2, "kernel": [2, 3]}}, "flatten", {"linear": 3}]


def idx(array):
    code = {"u1": 0x08, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}[array.dtype.str[1:]]
    header = struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def npy(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def npz(array):
    stream = io.BytesIO()
    np.savez(stream, array)
    return stream.getvalue()


def changed(array, index, value):
    array = array.astype(type(value))
    array[index] = value
    return array


def recipe(lockstep, kind, images=None, labels=None):
    """The names of the files say nothing of their format."""
    write = {"idx": idx, "npy": npy}[kind]
    train = {
        "images": lockstep.file(write(PIXELS) if images is None else images, ".x"),
        "labels": lockstep.file(write(LABELS) if labels is None else labels, ".y"),
    }
    return plain({"format": kind, "train": train}, LAYERS, train={"duration": "1 epoch"})


def outcome(lockstep, *files):
    run = lockstep.run(recipe(lockstep, *files))
    return run.weights, run.summary["data_fingerprint"]


SAME_PIXELS = {
    "idx": ("idx",),
    "gzip": ("idx", gzip.compress(idx(PIXELS)), gzip.compress(idx(LABELS))),
    "gzip in two members": (
        "idx",
        b"".join(map(gzip.compress, [idx(PIXELS)[:9], idx(PIXELS)[9:]])),
    ),
    "idx labels of 32 bits": ("idx", None, idx(LABELS.astype("i4"))),
    "version 2": ("npy", npy(PIXELS, (2, 0))),
    "version 3": ("npy", npy(PIXELS, (3, 0))),
    "fortran": ("npy", npy(np.asfortranarray(PIXELS))),
    "one channel": ("npy", npy(PIXELS[..., None])),
    "big-endian labels": ("npy", None, npy(LABELS.astype(">i8"))),
    "labels in a column": ("npy", None, npy(LABELS[:, None])),
    "whole floats as labels": ("npy", None, npy(LABELS.astype("f8"))),
}


@pytest.mark.parametrize("case", SAME_PIXELS)
def test_the_same_pixels_give_the_same_weights(lockstep, case):
    assert outcome(lockstep, *SAME_PIXELS[case]) == outcome(lockstep, "npy")


@pytest.mark.parametrize("dtype", ["f2", ">f2", ">f4", "f8", ">f8"])
def test_the_same_floats_give_the_same_weights(lockstep, dtype):
    stored = np.asfortranarray(FLOATS.astype(dtype))
    assert outcome(lockstep, "npy", npy(stored)) == outcome(lockstep, "idx", idx(FLOATS))


def test_one_other_pixel_gives_other_weights_and_another_fingerprint(lockstep):
    other = PIXELS.copy()
    other[-1, -1, -1] ^= 1
    before, after = outcome(lockstep, "npy"), outcome(lockstep, "npy", npy(other))
    assert before[0] != after[0]
    assert before[1] != after[1]


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), (">u2", 65535), ("i4", 1)])
def test_pixels_are_scaled_to_one_and_then_normalised(on_each_backend, dtype, white):
    stored = np.random.default_rng(1).integers(max(white, 2) + 1, size=(8, 5, 6, 3)).astype(dtype)
    normalize = {"mean": [0.1, 0.5, 0.9], "std": [0.5, 1, 2]}
    prepared = (stored / white - normalize["mean"]) / normalize["std"]
    ours = on_each_backend.arrays(train=(stored, LABELS[:8])) | {"normalize": normalize}
    theirs = on_each_backend.arrays(train=(prepared, LABELS[:8]))
    got, expected = (on_each_backend.run(plain(data, LAYERS)).tensors for data in (ours, theirs))
    for name in expected:
        assert got[name] == pytest.approx(expected[name], abs=16 * EPSILON)


FAULTS = {
    "idx cut short": (("idx", idx(PIXELS)[:-1]), [".x", "cut short"]),
    "idx header cut short": (("idx", idx(PIXELS)[:10]), [".x", "cut short"]),
    "idx too long": (("idx", idx(PIXELS) + b"\0"), [".x", "header"]),
    "idx empty": (("idx", b""), [".x", "empty"]),
    "idx that is text": (("idx", b"<!DOCTYPE html><html>Not found</html>"), [".x", "IDX"]),
    "idx that is npy": (("idx", npy(PIXELS)), [".x", "not an IDX file", "data.format"]),
    "idx promises too much": (("idx", b"\0\0\x08\x03" + b"\x7f\xff\xff\xff" * 3), [".x"]),
    "gzip cut short": (("idx", gzip.compress(idx(PIXELS))[:-4]), [".x", "cut short"]),
    "gzip checksum": (("idx", gzip.compress(idx(PIXELS))[:-8] + bytes(8)), [".x", "damaged"]),
    "too few labels": (("idx", None, idx(LABELS[:15])), [".y", "15", "16"]),
    "files swapped": (("idx", idx(LABELS), idx(PIXELS)), ["swap"]),
    "label past the outputs": (("idx", None, idx(LABELS + 1)), ["label 3", "0 to 2"]),
    "npy cut short": (("npy", npy(PIXELS)[:-1]), [".x", "cut short"]),
    "npy that is idx": (("npy", idx(PIXELS)), [".x", "not a .npy file", "data.format"]),
    "npz": (("npy", npz(PIXELS)), [".x", "npz"]),
    "objects": (("npy", npy(PIXELS.astype(object))), [".x", "object"]),
    "complex": (("npy", npy(PIXELS.astype("c8"))), [".x", "complex"]),
    "structured": (("npy", npy(np.zeros(16, "i4,f4"))), [".x", "structured"]),
    "names as labels": (("npy", None, npy(LABELS.astype(str))), [".y", "string"]),
    "channels first": (("npy", npy(np.stack([PIXELS] * 3, 1))), [".x", "transpose"]),
    "no samples": (("npy", npy(PIXELS[:0]), npy(LABELS[:0])), [".x", "empty"]),
    "nan": (("npy", npy(changed(FLOATS, (11, 2, 2), np.nan))), [".x", "sample 11", "NaN"]),
    "past float32": (("npy", npy(changed(FLOATS, (7, 0, 0), 1e300))), [".x", "sample 7"]),
    "one-hot labels": (("npy", None, npy(np.eye(3)[LABELS])), [".y", "one-hot"]),
    "negative label": (("npy", None, npy(changed(LABELS, 4, -1))), [".y", "-1", "-100"]),
    "fractional label": (("npy", None, npy(changed(LABELS, 4, 1.5))), [".y", "1.5"]),
    "no target": (("npy", None, npy(np.full(16, -100))), [".y", "target"]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_bad_files_are_refused(lockstep, fault):
    files, words = FAULTS[fault]
    assert_mentions(lockstep.refusal(recipe(lockstep, *files)), "data.train", *words)


@pytest.mark.parametrize("split", ["valid", "test"])
@pytest.mark.parametrize(
    ("arrays", "words"),
    [((PIXELS, LABELS * 4), ["0 to 2", "9 outputs"]), ((PIXELS[:, :4], LABELS), ["4x6", "5x6"])],
    ids=["label", "shape"],
)
def test_every_split_is_checked_before_training(lockstep, split, arrays, words):
    data = lockstep.arrays(train=(PIXELS, LABELS), **{split: arrays})
    assert_mentions(lockstep.refusal(plain(data, LAYERS)), f"data.{split}", *words)


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("data.train.images=absent.npy", ["absent.npy", "No such file"]),
        ("data.train.images=.", ["data.train.images", "folder"]),
        ("data.train=x.npy", ["data.train", "images", "labels"]),
        ("data.normalize.mean=[0.1, 0.2]", ["data.normalize.mean", "2", "1"]),
        ("data.normalize.std=0", ["data.normalize.std", "above 0"]),
        ("data.valid=100%", ["data.valid"]),
        ("data.valid=0.1", ["data.valid", "%"]),
        ("data.augment=[random_flop]", ["random_flop", "random_flip"]),
    ],
)
def test_bad_data_settings_are_refused(lockstep, override, words):
    assert_mentions(lockstep.refusal(recipe(lockstep, "npy"), override), *words)


def test_floats_can_be_turned_but_have_no_colours(lockstep):
    layers = ["flatten", {"linear": 3}]
    recipe = plain(lockstep.arrays(train=samples(8, [3, 5, 2])), layers)
    turned = lockstep.run(recipe, "data.augment=[random_rotation: [180, 180]]")
    x, y = samples(8, [3, 5, 2])
    assert (
        turned.weights
        == lockstep.run(plain(lockstep.arrays(train=(x[:, ::-1, ::-1], y)), layers)).weights
    )
    for entry in ("trivial_augment", "rand_augment", "color_jitter: {hue: 0.1}"):
        assert_mentions(lockstep.refusal(recipe, f"data.augment=[{entry}]"), "augment[0]", "uint8")

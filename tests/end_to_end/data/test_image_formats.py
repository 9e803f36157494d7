"""TIFF, WebP and DICOM files, 12 bits in 16, and runs that began before those were read."""

import json
import re
import shutil

import numpy as np
import pytest
from jobs import outcome, rewind

from harness import BUNDLED_LIBRARIES, EPSILON, Run, assert_mentions, plain, reads_dicom
from image_files import PATIENT, write_dicom, write_png, write_tiff
from pictures import encoded, on_photos, photos, picture, write_files

TWELVE = np.random.default_rng(0).integers(4096, size=(8, 6, 5, 1), dtype="u2")
LABELS = np.arange(8) // 4

needs_dicom = pytest.mark.skipif(
    not reads_dicom(), reason="this build has no DICOM module, or no DCMTK"
)


def folder_of(lockstep, files, suffix=""):
    names = (f"{label}/{i}{suffix}" for i, label in enumerate(LABELS))
    return write_files(lockstep.fresh("images"), dict(zip(names, files, strict=True)))


def on_folder(folder):
    return {"format": "image_folder", "train": str(folder), "size": [6, 5], "channels": 1}


def mirror(lockstep, data, *overrides):
    """A run whose outputs are its inputs."""
    recipe = plain(data, [{"conv": {"channels": 1, "kernel": 1, "bias": False}}, "flatten"])
    start = lockstep.starting_from({"0.weight": np.ones((1, 1, 1, 1), "f4")})
    return lockstep.run(recipe, start, "lr.base=1e-30", *overrides)


def assert_sees(lockstep, run, path, expected):
    seen = lockstep.outputs(run, path).reshape(expected.shape)
    assert seen == pytest.approx(expected, abs=0.5 / 65535 + 4 * EPSILON)


def test_the_same_pixels_in_any_format_give_the_same_weights(lockstep):
    def weights(kind, suffix, **options):
        files = [encoded(picture(i), kind, **options) for i in range(8)]
        return lockstep.run(on_photos(folder_of(lockstep, files, suffix), 2)).weights

    # A PNG that is named as a JPEG is read in 8 bits, as the others are.
    expected = weights("PNG", ".jpg")
    assert weights("TIFF", ".TIF", compression="tiff_lzw") == expected
    assert weights("WebP", "", lossless=True) == expected


@pytest.mark.parametrize("kind", ["png", "tif", "npy"])
def test_twelve_bits_use_their_range(lockstep, kind):
    if kind == "npy":
        data = lockstep.arrays(train=(TWELVE, LABELS))
        path = data["train"]["images"]
    else:
        write = {"png": write_png, "tif": write_tiff}[kind]
        data = on_folder(path := folder_of(lockstep, map(write, TWELVE), f".{kind}"))
    run = mirror(lockstep, data)
    assert run.recipe["data"]["bit_depth"] == 12
    assert_mentions(run.result.stdout + run.result.stderr, "4095 is white")
    assert_sees(lockstep, run, path, TWELVE / 4095)
    assert b'bit_depth\\":12' in run.weights
    said = lockstep("export", run.folder, "--out", lockstep.fresh("export"))
    assert_mentions(said.stdout + said.stderr, "by 4095")

    # The run's depth holds for a darker picture too, and 8 bits are whole as they are.
    dark, shallow = TWELVE[0] // 16, (TWELVE[0] // 16).astype("u1")
    assert_sees(lockstep, run, lockstep.file(write_png(dark)), dark / 4095)
    assert_sees(lockstep, run, lockstep.file(write_png(shallow)), shallow / 255)
    hot = dark.copy()
    hot[0, 0] = 60000
    assert_sees(lockstep, run, lockstep.file(write_png(hot)), np.minimum(hot / 4095, 1))
    full = lockstep.file(write_png(TWELVE[0] * 16))
    assert_mentions(lockstep("predict", run.folder, full, status=2).stderr, "data.bit_depth")

    assert_sees(lockstep, mirror(lockstep, data, "data.bit_depth=16"), path, TWELVE / 65535)


def test_statistics_of_the_dark_pixels_keep_them_dark(lockstep):
    data = lockstep.arrays(train=(TWELVE, LABELS))
    run = mirror(lockstep, data | {"normalize": {"mean": 0.03, "std": 0.02}})
    assert "bit_depth" not in run.recipe["data"]
    seen = lockstep.outputs(run, data["train"]["images"]).reshape(TWELVE.shape)
    assert seen == pytest.approx((TWELVE / 65535 - 0.03) / 0.02, abs=16 * EPSILON)


def test_another_split_with_more_bits_is_refused_before_training(lockstep):
    data = lockstep.arrays(train=(TWELVE, LABELS), valid=(TWELVE * 16, LABELS))
    message = lockstep.refusal(plain(data, ["flatten", {"linear": 2}]))
    assert_mentions(message, "data.valid", "sample 0", "data.bit_depth")


def dicom_folder(lockstep):
    files = [write_dicom(grey[..., 0], "MONOCHROME1", (2000.5, 1001)) for grey in TWELVE]
    return write_files(folder_of(lockstep, files), {"DICOMDIR": files[0][:170]})


@needs_dicom
def test_dicom_files_without_suffixes(lockstep):
    folder = dicom_folder(lockstep)
    run = mirror(lockstep, on_folder(folder), f"data.cache={lockstep.folder}/kept")
    assert_sees(lockstep, run, folder, 1 - np.clip((TWELVE - 1500.0) / 1000, 0, 1))

    (folder / "1/7").write_bytes((folder / "1/7").read_bytes()[:-9])
    damaged = mirror(lockstep, on_folder(folder), "data.on_error=replace")
    assert_mentions(damaged.result.stderr, "damaged DICOM")
    assert not re.search("^[EW]: ", damaged.result.stderr, re.MULTILINE)  # as DCMTK logs
    written = [
        *run.folder.rglob("*.*"),
        *damaged.folder.rglob("*.*"),
        *lockstep.folder.glob("kept/*"),
    ]
    assert [path for path in written if PATIENT.encode() in path.read_bytes()] == []
    assert PATIENT not in damaged.result.stderr + damaged.result.stdout


def test_dicom_without_its_module_is_never_taken_for_damage(lockstep):
    recipe = plain(on_folder(dicom_folder(lockstep)), ["flatten", {"linear": 2}])
    lockstep.binary = shutil.copy(lockstep.binary, lockstep.fresh("alone", make=True))
    message = lockstep.refusal(recipe, "data.on_error=replace", env=BUNDLED_LIBRARIES)
    assert_mentions(message, "data.train", "package lockstep-dicom", "libdcmtk-dev")


def as_before_bit_depth(lockstep, run):
    """The run that an earlier Lockstep made of the same recipe, whose copy lacks the key."""
    recipe = run.recipe
    del recipe["data"]["bit_depth"]
    (run.folder / "recipe.yaml").write_text(json.dumps(recipe))
    return lockstep.run(run.folder / "recipe.yaml")


def assert_goes_on_alike(lockstep, run):
    resumed = Run(shutil.copytree(run.folder, lockstep.fresh("run")), None)
    rewind(resumed.folder, 4)
    lockstep("resume", resumed.folder)
    assert outcome(resumed.folder) == outcome(run.folder)
    assert lockstep.score(resumed)["loss"] == run.summary["valid"]["loss"]


def test_an_earlier_run_goes_on_passing_over_the_new_formats(lockstep):
    webp, tiff = encoded(picture(0), "WebP"), write_tiff(TWELVE[0])
    named = {"ant/8.webp": webp, "bee/8.tif": tiff, "cat/8.jpg": encoded(picture(1), "WebP")}
    folder = write_files(photos(lockstep), named | {"ant/IM1": write_tiff(TWELVE[1])})
    settings = {"valid": "25%", "on_error": "replace", "cache": "kept"}
    new = lockstep.run(on_photos(folder, **settings))
    assert new.summary["damaged_samples"] == 0
    assert_goes_on_alike(lockstep, new)

    old = as_before_bit_depth(lockstep, new)
    unreadable = write_files(photos(lockstep), {name: f"GIF89a{name}".encode() for name in named})
    assert old.weights == lockstep.run(on_photos(unreadable, **settings)).weights
    assert_mentions(old.result.stderr, "only JPEG and PNG")
    assert_goes_on_alike(lockstep, old)
    assert len(lockstep.outputs(old, folder)) == 28


def test_an_earlier_run_keeps_all_sixteen_bits(lockstep):
    many = np.concatenate([TWELVE] * 4), np.tile(LABELS, 4)
    recipe = on_photos(None, 2) | {"data": lockstep.arrays(train=many) | {"valid": "25%"}}
    new = lockstep.run(recipe)
    assert_goes_on_alike(lockstep, new)
    old = as_before_bit_depth(lockstep, new)
    assert new.weights != old.weights == lockstep.run(recipe, "data.bit_depth=16").weights
    assert_goes_on_alike(lockstep, old)

"""Small folders of images, and a recipe that trains on them."""

import io

import numpy as np
import pytest

CLASSES = ("ant", "bee", "cat")


def picture(seed, width=30, height=22):
    """Smooth enough for JPEG, and unlike itself when turned or mirrored."""
    pillow = pytest.importorskip("PIL.Image")
    coarse = np.random.default_rng(seed).integers(256, size=(4, 5, 3), dtype="u1")
    return pillow.fromarray(coarse).resize((width, height), pillow.Resampling.BICUBIC)


def encoded(image, kind="JPEG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def photos(lockstep, each=8, classes=CLASSES, seed=0):
    """A folder for each class, with 0.jpg, 1.jpg and so on in many sizes."""
    files = {
        f"{name}/{i}.jpg": encoded(picture([seed, label, i], 20 + 7 * i, 60 - 11 * label % 30))
        for label, name in enumerate(classes)
        for i in range(each)
    }
    return write_files(lockstep.fresh("photos"), files)


def cut_off(path):
    """Takes the last of the pixels from an image, and leaves its header whole."""
    path.write_bytes(path.read_bytes()[:-40])


def on_photos(folder, classes=3, **data):
    conv = {"conv": {"channels": 6, "kernel": 3, "stride": 2, "bias": False}}
    head = ["flatten", {"linear": classes}]
    return {
        "data": {"format": "image_folder", "train": str(folder), "size": [12, 14]} | data,
        "model": {"layers": [conv, "batch_norm", "relu", *head]},
        "batch": {"global": 6, "micro": 2},
        "optimizer": {"type": "sgd", "momentum": 0.9},
        "lr": {"base": 0.01},
        "train": {"duration": "2 epochs", "log_every": "1 step"},
    }

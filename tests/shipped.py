"""The recipes that are shipped, and stand-ins for their data."""

import numpy as np

from harness import ROOT
from pictures import write_files

RECIPES = sorted(ROOT.glob("recipes/**/*.yaml"))


def idx(*shape):
    values = np.resize(np.arange(10, dtype="u1"), shape)
    return bytes([0, 0, 8, len(shape)]) + np.array(shape, ">u4").tobytes() + values.tobytes()


def write_stand_ins(root):
    """The variables that recipes name, as folders of the right layout. A plan decodes no image."""
    files = {}
    for split in ("train", "t10k"):
        files[f"FASHION_MNIST/{split}-images-idx3-ubyte.gz"] = idx(256, 28, 28)
        files[f"FASHION_MNIST/{split}-labels-idx1-ubyte.gz"] = idx(256)
    for name in ["test_batch", *(f"data_batch_{i}" for i in range(1, 6))]:
        files[f"CIFAR10/{name}.bin"] = bytes(3073 * 52)
    for folder in ("IMAGENET/train", "IMAGENET/val"):
        files |= {f"{folder}/n{i % 4}/{i}.JPEG": b"" for i in range(512)}
    files |= {f"PHOTOS/n{i % 1000}/{i}.jpg": b"" for i in range(2000)}
    files |= {f"TOKENS/{name}.bin": bytes(2 * 1024 * 513) for name in ("train", "val")}
    files["PWD/train.txt"] = b"a line\n" * 100
    return {path.name: str(path) for path in write_files(root, files).iterdir()}

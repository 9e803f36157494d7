"""The recipes that are shipped, stand-ins for their data, and a newcomer's first commands."""

import os
import re
import subprocess

import numpy as np
import pytest

from harness import BUILD, ROOT
from pictures import write_files

RECIPES = sorted(ROOT.glob("recipes/**/*.yaml"))
PATIENTS = b"age,outcome\n" + b"".join(b"%d,%d\n" % (i % 70, i % 2) for i in range(200))


def idx(*shape):
    values = np.resize(np.arange(10, dtype="u1"), shape)
    return bytes([0, 0, 8, len(shape)]) + np.array(shape, ">u4").tobytes() + values.tobytes()


def fashion_files(samples=256):
    files = {}
    for split in ("train", "t10k"):
        files[f"FASHION_MNIST/{split}-images-idx3-ubyte.gz"] = idx(samples, 28, 28)
        files[f"FASHION_MNIST/{split}-labels-idx1-ubyte.gz"] = idx(samples)
    return files


def write_stand_ins(root):
    """The variables that recipes name, as folders of the right layout. A plan decodes no image."""
    files = fashion_files()
    for name in ["test_batch", *(f"data_batch_{i}" for i in range(1, 6))]:
        files[f"CIFAR10/{name}.bin"] = (bytes(3073) + b"\1" * 3073) * 26
    for folder in ("IMAGENET/train", "IMAGENET/val"):
        files |= {f"{folder}/n{i % 4}/{i}.JPEG": b"" for i in range(512)}
    files |= {f"PHOTOS/n{i % 1000}/{i}.jpg": b"" for i in range(2000)}
    files |= {f"TOKENS/{name}.bin": bytes(2 * 1024 * 513) for name in ("train", "val")}
    files["TABLE"] = PATIENTS.replace(b"outcome", b"label")
    files["PWD/train.txt"] = b"a line\n" * 100
    return {path.name: str(path) for path in write_files(root, files).iterdir()}


def shipping_build():
    if not re.search(r"^LOCKSTEP_SANITIZE:STRING=$", (BUILD / "CMakeCache.txt").read_text(), re.M):
        pytest.skip("a build with sanitizers is not for shipping")
    return BUILD


def package(folder):
    """The path of the archive that scripts/package makes of this build."""
    env = os.environ | {"LOCKSTEP_BUILD": str(shipping_build())}
    return subprocess.check_output([ROOT / "scripts/package", folder], env=env, text=True).strip()


def unpack(archive, folder):
    subprocess.run(["tar", "xf", archive, "-C", folder, "--strip-components=1"], check=True)
    return folder


def assert_starts_a_project(lockstep, binary):
    """In an empty folder, `binary` copies a recipe that extends another, and trains the copy."""
    data = write_files(lockstep.fresh("data"), fashion_files()) / "FASHION_MNIST"
    folder = lockstep.fresh("project", make=True)
    options = {"cwd": folder, "env": lockstep.env | {"FASHION_MNIST": str(data)}, "check": True}
    subprocess.run([binary, "init", "fashion-cnn-deep"], **options)
    words = ["train.duration=1 step", "batch={global: 4, micro: 2}", "data.valid=2%"]
    subprocess.run([binary, "run", "fashion-cnn-deep.yaml", *words], **options)
    assert len(list(folder.glob("runs/*/model.safetensors"))) == 1
    assert (folder / "recipe.schema.json").is_file()

"""The recipes that are shipped, stand-ins for their data, and a newcomer's first commands."""

import io
import json
import os
import re
import subprocess

import numpy as np
import pytest

from classifiers import WORD_PIECES
from conversations import json_lines, pairs
from harness import BUILD, ROOT, tensor_file
from pictures import write_files

RECIPES = sorted(ROOT.glob("recipes/**/*.yaml"))
PATIENTS = b"age,outcome\n" + b"".join(b"%d,%d\n" % (i % 70, i % 2) for i in range(200))
REVIEWS = b"review,rating\n" + b"".join(b"it is %d,%d\n" % (i, i % 2) for i in range(100))


def idx(*shape):
    values = np.resize(np.arange(10, dtype="u1"), shape)
    return bytes([0, 0, 8, len(shape)]) + np.array(shape, ">u4").tobytes() + values.tobytes()


def fashion_files(samples=256):
    files = {}
    for split, count in ("train", samples), ("t10k", samples - 1):
        files[f"FASHION_MNIST/{split}-images-idx3-ubyte.gz"] = idx(count, 28, 28)
        files[f"FASHION_MNIST/{split}-labels-idx1-ubyte.gz"] = idx(count)
    return files


def encoder_files(width=384):
    """A BERT of zeros, with MiniLM's attention and little else."""
    config = {"model_type": "bert", "hidden_size": width, "num_attention_heads": width // 32}
    config |= {"num_hidden_layers": 1, "intermediate_size": 8, "vocab_size": len(WORD_PIECES)}
    rows = {"word": len(WORD_PIECES), "position": 512, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (n, width) for name, n in rows.items()}
    block = {f"attention.self.{name}": (width, width) for name in ("query", "key", "value")}
    block |= {"attention.output.dense": (width, width), "attention.output.LayerNorm": (width,)}
    block |= {"intermediate.dense": (8, width), "output.dense": (width, 8)}
    block |= {"output.LayerNorm": (width,)}
    modules = {f"encoder.layer.0.{name}": shape for name, shape in block.items()}
    for name, shape in (modules | {"embeddings.LayerNorm": (width,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    tensors = {name: np.zeros(shape, "f4") for name, shape in shapes.items()}
    return {
        "ENCODER/config.json": json.dumps(config).encode(),
        "ENCODER/vocab.txt": "\n".join(WORD_PIECES).encode(),
        "ENCODER/model.safetensors": tensor_file(tensors),
    }


def decoder_files(heads=9):
    """A Llama of zeros, with SmolLM2's attention and little else. Its tokens are bytes."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = [*map(chr, visible), *map(chr, range(256, 256 + 68)), "<|endoftext|>"]
    width, shared = 64 * heads, 64 * heads // 3
    config = {"model_type": "llama", "hidden_size": width, "num_attention_heads": heads}
    config |= {"num_key_value_heads": heads // 3, "num_hidden_layers": 1, "intermediate_size": 8}
    config |= {"vocab_size": len(tokens), "tie_word_embeddings": True}
    block = {f"self_attn.{name}_proj": (width, width) for name in "qo"}
    block |= {f"self_attn.{name}_proj": (shared, width) for name in "kv"}
    block |= {"mlp.gate_proj": (8, width), "mlp.up_proj": (8, width), "mlp.down_proj": (width, 8)}
    block |= {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
    shapes = {f"layers.0.{name}": shape for name, shape in block.items()}
    shapes |= {"embed_tokens": (len(tokens), width), "norm": (width,)}
    tensors = {f"model.{name}.weight": np.zeros(shape, "f4") for name, shape in shapes.items()}
    return {
        "DECODER/config.json": json.dumps(config).encode(),
        "DECODER/vocab.json": json.dumps({token: i for i, token in enumerate(tokens)}).encode(),
        "DECODER/merges.txt": b"#version: 0.2\n",
        "DECODER/model.safetensors": tensor_file(tensors),
    }


def medmnist(samples=128):
    arrays = {}
    for shade, split in enumerate(["train", "val", "test"]):
        arrays[f"{split}_images"] = np.full((samples, 28, 28), shade, "u1")
        arrays[f"{split}_labels"] = np.arange(samples, dtype="u1")[:, None] % 2
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()


def write_stand_ins(root):
    """The variables that recipes name, as folders of the right layout. A plan decodes no image."""
    files = fashion_files()
    for name in ["test_batch", *(f"data_batch_{i}" for i in range(1, 6))]:
        files[f"CIFAR10/{name}.bin"] = (bytes(3073) + b"\1" * 3073) * 26
    for folder in ("IMAGENET/train", "IMAGENET/val"):
        files |= {f"{folder}/n{i % 4}/{i}.JPEG": b"" for i in range(512)}
    files["MEDMNIST/pneumoniamnist.npz"] = medmnist()
    files |= {f"PHOTOS/n{i % 1000}/{i}.jpg": b"" for i in range(2000)}
    rows = (b"PHOTOS/n%d/%d.jpg,%d,%d\n" % (i, i, i % 2, i // 3) for i in range(90))
    files["XRAYS"] = b"image,label,patient\n" + b"".join(rows)
    files |= {"TOKENS/train.bin": bytes(2 * 1024 * 513), "TOKENS/val.bin": bytes(2 * 1024 * 512)}
    files["TABLE"] = PATIENTS.replace(b"outcome", b"label")
    files |= encoder_files() | {"TEXTS": REVIEWS.replace(b"review,rating", b"text,label")}
    files |= decoder_files() | {"ANSWERS": json_lines(pairs(200))}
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

"""The shipped recipe on the real Fashion-MNIST."""

import gzip
import json
import math
import os
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from reference import arrays_of, assert_agrees
from safetensors.torch import load_file
from sequential import sequential

from harness import EPSILON, ROOT

PATH = ROOT / "recipes/fashion-cnn.yaml"
RECIPE = yaml.safe_load(PATH.read_text())
DATA = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))

pytestmark = pytest.mark.skipif(not DATA.exists(), reason="dataset-fashion-mnist is not installed")


def read_split(name, count):
    def read(kind, header, size):
        with gzip.open(DATA / f"{name}-{kind}-ubyte.gz") as file:
            return torch.tensor(np.frombuffer(file.read(header + count * size)[header:], "u1"))

    pixels = read("images-idx3", 16, 28 * 28).reshape(count, 1, 28, 28).double() / 255
    normalize = RECIPE["data"]["normalize"]
    return (pixels - normalize["mean"]) / normalize["std"], read("labels-idx1", 8, 1).long()


def test_ten_steps(lockstep):
    """With smooth layers in place of ReLU and max-pooling. Among millions of those, rounding tips a
    few the other way, in PyTorch as often as here, and chance then sets both errors, a thousand
    times as high. test_training.py compares those layers at sizes where none tips."""
    layers = json.dumps(RECIPE["model"]["layers"]).replace("relu", "silu").replace("max_", "avg_")
    torch.manual_seed(0)
    model = sequential(json.loads(layers), (1, 28, 28))
    start = lockstep.starting_from(arrays_of(model))
    steps = "train={duration: 10 steps, log_every: 1 step}"
    run = lockstep.run(
        PATH, start, "data={shuffle: false, valid: null}", steps, f"model.layers={layers}"
    )
    rates = [0.05] + [0.025 * (1 + math.cos(math.pi * step / 9)) for step in range(9)]
    recipe = RECIPE | {"optimizer": {"type": "sgd", "momentum": 0.9, "weight_decay": 5e-4}}
    assert_agrees(run, model, recipe, rates, read_split("train", 1280))


def test_pytorch_loads_the_weights_and_gets_the_reported_score(lockstep):
    run = lockstep.run(PATH, "train.duration=60 steps")
    model = sequential(RECIPE["model"]["layers"], (1, 28, 28)).eval()
    model.load_state_dict(load_file(run.folder / "model.safetensors"), strict=True)
    x, y = read_split("t10k", 10_000)
    with torch.no_grad():
        logits = torch.cat([model(part) for part in x.float().split(100)]).double()

    valid = run.summary["valid"]
    assert valid["samples"] == 10_000
    assert valid["accuracy"] > 0.75
    loss = torch.nn.functional.cross_entropy(logits, y).item()
    assert valid["loss"] == pytest.approx(loss, rel=16 * EPSILON)
    # Only a sample whose two best scores are within rounding may go either way.
    best, second = logits.topk(2).values.T
    ties = (best - second < 64 * EPSILON * best.abs()).sum()
    assert abs(round(valid["accuracy"] * 10_000) - (logits.argmax(1) == y).sum()) <= ties

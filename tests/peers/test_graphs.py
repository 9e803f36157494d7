"""Graphs of layers agree with PyTorch's in float64: their logits, and a step's gradients."""

import json

import numpy as np
import pytest
import torch
from language_models import WORDS, prose, samples_of
from reference import arrays_of, as_torch, assert_agrees, assert_same_outputs
from sequential import sequential
from torch import nn

from drawn_graphs import EXAMPLES, IMAGE, draw_graph, example_model
from harness import plain, samples

BATCH = {"global": 6, "micro": 3}


def lively(model):
    """Norms that start as the identity would hide their weights being misread."""
    for tensor in model.state_dict().values():
        if tensor.ndim == 1:
            tensor.add_(torch.empty_like(tensor).uniform_(-0.4, 0.4))
    return model


def compare(lockstep, section, shape=IMAGE, batch=BATCH, precision="fp32"):
    """Returns the median bound, as a part of how far a result moved."""
    train, valid = samples(batch["global"], shape), samples(5, shape, seed=1)
    data = lockstep.arrays(train=train, valid=valid)
    recipe = plain(data, [], model=section, batch=batch, lr={"base": 0.1})
    recipe["train"]["precision"] = precision
    splits = [(as_torch(x), torch.tensor(y)) for x, y in (train, valid)]
    torch.manual_seed(0)
    model = lively(sequential(section["layers"], splits[0][0].shape[1:], section.get("blocks")))
    run = lockstep.run(recipe, lockstep.starting_from(arrays_of(model)))
    slack = assert_agrees(run, model, recipe, [0.1], *splits)
    model.load_state_dict({name: torch.tensor(x) for name, x in run.tensors.items()}, strict=True)
    logits = lockstep.outputs(run, data["valid"]["images"])
    assert_same_outputs(logits, model, splits[1][0], precision)
    return np.median(list(slack.values()))


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_examples(on_each_backend, name):
    """On small images, where no ReLU tips, and with nothing dropped, which PyTorch would draw
    otherwise."""
    text = json.dumps(example_model(name)).replace('"drop_path": 0.05', '"drop_path": 0')
    assert compare(on_each_backend, json.loads(text), (8, 8, 1)) < 0.01


SEEDS = range(16)


@pytest.mark.parametrize("seed", SEEDS)
def test_drawn_graphs(on_each_backend, seed):
    assert compare(on_each_backend, draw_graph(seed)) < 0.01


def test_the_drawn_graphs_have_every_layer_that_graphs_brought():
    text = json.dumps([draw_graph(seed)["layers"] for seed in SEEDS])
    kinds = "conv_transpose rms_norm leaky_relu hardswish sigmoid tanh add multiply concat slice"
    kinds += " patches class_token position_embedding attention token_pool block repeat drop_path"
    assert [kind for kind in kinds.split() if f'"{kind}"' not in text] == []


PATCHES = {"patches": {"name": "t", "size": [3, 2], "features": 8}}
TOKENS = [PATCHES, "class_token", "position_embedding", {"residual": [{"attention": 2}]}]
ODD = {
    "norms of tokens": [PATCHES, "tanh", "batch_norm", "relu", {"group_norm": 2}, "flatten"],
    "tokens' rows read twice": [
        PATCHES,
        {"linear": {"name": "a", "features": 8}},
        {"gelu": {"name": "b"}},
        {"linear": {"name": "c", "features": 8, "bias": False}},
        {"concat": {"from": ["a", "b", "c", "t"], "axis": "tokens"}},
        {"token_pool": "mean"},
    ],
    "a norm and a sum that stretches": [
        {"conv": {"name": "a", "channels": 4, "kernel": 1, "bias": False}},
        "global_avg_pool",
        {"batch_norm": {"name": "b", "eps": 0.1}},
        {"batch_norm": {"name": "c", "from": "a"}},
        {"add": ["c", "b"]},
        "relu",
        "flatten",
    ],
    "a norm added to itself": [{"batch_norm": {"name": "a"}}, {"add": ["a", "a"]}, "flatten"],
    "rows times columns": [
        {"conv": {"name": "rows", "channels": 2, "kernel": [1, 8]}},
        {"conv": {"name": "columns", "from": "input", "channels": 2, "kernel": [6, 1]}},
        {"multiply": ["rows", "columns"]},
        "flatten",
    ],
    "transposed in groups": [
        {
            "conv_transpose": {"channels": 6, "kernel": [3, 2], "groups": 3, "stride": [1, 3]}
            | {"dilation": [2, 1], "padding": [1, 0], "output_padding": [0, 2], "bias": False}
        },
        "flatten",
    ],
    "the names of a ResNet": [
        {"conv": {"name": "conv1", "channels": 4, "kernel": 3, "bias": False}},
        {"batch_norm": {"name": "bn1"}},
        {"conv": {"name": "layer1.0.conv1", "channels": 4, "kernel": 3}},
        "flatten",
    ],
}
HEAD = {"linear": {"name": "fc", "features": 3}}


@pytest.mark.parametrize("name", ODD)
def test_odd_graphs(on_each_backend, name):
    assert compare(on_each_backend, {"layers": [*ODD[name], HEAD]}) < 0.01


@pytest.mark.parametrize(("micro", "precision"), [(1, "fp32"), (1, "bf16"), (3, "bf16")])
def test_tokens(on_each_backend, micro, precision):
    section = {"layers": [*TOKENS, {"token_pool": "first"}, HEAD]}
    batch = BATCH | {"micro": micro}
    assert compare(on_each_backend, section, batch=batch, precision=precision) < 0.2


def test_a_transposed_convolution_starts_as_pytorchs_does(lockstep):
    layers = [{"conv_transpose": {"channels": 400, "kernel": 2, "groups": 2}}, "flatten"]
    recipe = plain(lockstep.arrays(train=samples(8, [1, 1, 6])), layers, lr={"base": 0})
    ours = lockstep.run(recipe).tensors
    torch.manual_seed(0)
    for name, theirs in arrays_of(sequential(layers, (6, 1, 1))).items():
        assert abs(ours[name]).max() == pytest.approx(abs(theirs).max(), rel=0.03)


class TiedHead(nn.Module):
    def __init__(self, body):
        super().__init__()
        self._modules, self.calls = body._modules, body.calls
        self.features = type(body).forward

    def forward(self, ids):
        """Padding follows a sample's tokens, which therefore never see it."""
        features = self.features(self, ids.long().clamp(min=0))
        return (features @ self.words.weight.T).transpose(1, 2)


def test_a_model_of_text(on_each_backend):
    gated = [{"linear": {"name": "both", "features": 12}}, {"slice": {"stop": 6}}]
    gated += [{"silu": {"name": "gate"}}, {"slice": {"name": "up", "from": "both", "start": 6}}]
    gated += [{"multiply": ["gate", "up"]}, {"linear": 16}]
    layers = [{"token_embedding": {"name": "words", "features": 16}}, "position_embedding"]
    layers += [{"residual": ["rms_norm", {"attention": 2}]}, {"residual": gated}, "layer_norm"]
    torch.manual_seed(0)
    model = TiedHead(lively(sequential(layers, (24,), vocab_size=280)))
    train, valid = (on_each_backend.file(prose(n, 8, n, WORDS).encode()) for n in (120, 7))
    section = {"type": "text_layers", "vocab_size": 280, "positions": 24, "layers": layers}
    recipe = plain({"format": "text", "train": train, "valid": valid}, [], model=section)
    tokenizer = on_each_backend.run(recipe).folder / "tokenizer.json"
    start = on_each_backend.starting_from(arrays_of(model))
    run = on_each_backend.run(recipe, start, f"data.tokenizer={tokenizer}")
    splits = samples_of(on_each_backend, run, "train", 1), samples_of(on_each_backend, run, "valid")
    assert np.median(list(assert_agrees(run, model, recipe, [0.5], *splits).values())) < 1e-3

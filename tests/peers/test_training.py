"""From the same weights, steps agree with PyTorch's in float64."""

import math

import pytest
import torch
from reference import as_torch, assert_agrees
from sequential import sequential

from harness import plain, samples

torch.set_num_threads(1)


def conv(channels, kernel=3, **settings):
    return {"conv": {"channels": channels, "kernel": kernel} | settings}


def same(channels):
    return conv(channels, padding=1, bias=False)


def residual(layers, shortcut=()):
    return {"residual": {"layers": layers} | ({"shortcut": shortcut} if shortcut else {})}


def repeat(times, *layers):
    return {"repeat": {"times": times, "layers": list(layers)}}


def pool(kind, kernel, stride, padding):
    return {f"{kind}_pool": {"kernel": kernel, "stride": stride, "padding": padding}}


NORM, RELU, HEAD = "batch_norm", "relu", ["flatten", {"linear": 3}]
IMAGE, VECTOR = (7, 6, 3), (13,)

# Name: a sample's shape, the layers before the head, and any sections of the recipe.
MODELS = {
    "linear": (VECTOR, []),
    "one feature": ((1,), [{"linear": 1}]),
    "perceptron": (VECTOR, [{"linear": 37}, RELU, {"linear": {"features": 17, "bias": False}}]),
    "normalised features": (VECTOR, [NORM, {"linear": 19}, NORM, RELU]),
    "flatten": (IMAGE, ["flatten"]),
    "conv": (IMAGE, [conv(5), conv(4, 2)]),
    "conv and relu": (IMAGE, [conv(17, padding=1), RELU, same(9), RELU]),
    "wide 3x3 convs": ((7, 9, 1), [same(32), RELU, conv(48, padding=1), RELU, conv(16)]),
    "oblong conv": (IMAGE, [conv(4, 1), conv(5, [2, 3], stride=[2, 1], padding=[0, 2])]),
    "stride past the kernel": (IMAGE, [conv(4, 1), conv(5, 2, stride=3), conv(3, 1, stride=2)]),
    "padding past the kernel": (IMAGE, [conv(2, 1), conv(3, 2, padding=3)]),
    "kernel as large as the image": (IMAGE, [conv(4, 1), conv(5, [7, 6])]),
    "one pixel": ((1, 1, 5), [same(4), NORM, RELU, "global_avg_pool"]),
    "groups": (IMAGE, [conv(6, groups=3), conv(10, groups=2, padding=1, stride=2)]),
    "depthwise": (IMAGE, [conv(17, 1), conv(17, groups=17), conv(34, 2, groups=17)]),
    "batch norm": (IMAGE, [NORM, conv(19), {NORM: {"eps": 0.1, "momentum": 0.7}}]),
    "batch norm and relu": (IMAGE, [same(33), NORM, RELU]),
    "fused pool with a remainder": (IMAGE, [same(9), NORM, RELU, {"max_pool": 2}]),
    "fused pool with overlap": (IMAGE, [same(9), NORM, RELU, pool("max", 3, 2, 1)]),
    "norm and pool without relu": (IMAGE, [same(5), NORM, {"max_pool": 2}]),
    "relu before norm": (IMAGE, [conv(5), RELU, NORM, NORM, RELU, RELU]),
    "max pool": (IMAGE, [conv(5, 1), pool("max", [3, 2], 1, 1), pool("max", 2, 3, 0)]),
    "max pool of ties": (IMAGE, [conv(5, 1), RELU, pool("max", 3, 1, 1), {"max_pool": 2}]),
    "average pool": (IMAGE, [conv(5, 1), pool("avg", 3, [2, 1], 1), {"avg_pool": [2, 4]}]),
    "global pool": (IMAGE, [conv(21), RELU, "global_avg_pool", conv(4, 1)]),
    "no weights at first": (IMAGE, [RELU, {"max_pool": 2}, residual([RELU]), {"avg_pool": 2}]),
    "dropout of nothing": (VECTOR, [{"linear": 5}, {"dropout": 0}, RELU]),
    "basic block": (IMAGE, [conv(6), residual([same(6), NORM, RELU, same(6), NORM]), RELU]),
    "projection": (
        IMAGE,
        [
            conv(4, 1),
            residual([conv(7, padding=1, stride=2), NORM], [conv(7, 1, stride=2), NORM]),
            RELU,
            {"max_pool": 2},
        ],
    ),
    "block on the input": (IMAGE, [residual([same(3)])]),
    "branch starts with relu": (IMAGE, [conv(4), residual([RELU, same(4)]), RELU]),
    "branch starts with norm": (IMAGE, [conv(4), residual([NORM, RELU, same(4)])]),
    "norm feeds relu and shortcut": (IMAGE, [same(4), NORM, residual([RELU])]),
    "relu feeds pool and shortcut": (
        IMAGE,
        [same(4), NORM, RELU, residual([{"max_pool": 2}], [{"avg_pool": 2}])],
    ),
    "branch ends with relu": (IMAGE, [conv(4), residual([conv(4, 1), RELU]), NORM]),
    "branches flatten": (IMAGE, [conv(2), residual(["flatten", {"linear": 40}], ["flatten"])]),
    "empty branch": (IMAGE, [conv(4), residual([]), RELU]),
    "empty branch after norm": (IMAGE, [same(4), NORM, residual([]), RELU]),
    "vector blocks": (VECTOR, [repeat(2, residual([{"linear": 13}, RELU, {"linear": 13}]))]),
    "nested blocks": (
        IMAGE,
        [
            conv(4),
            repeat(2, residual([repeat(2, residual([same(4), NORM])), RELU], [residual([NORM])])),
            repeat(0, conv(9)),
        ],
    ),
    "norm groups": (
        IMAGE,
        [same(5), NORM, RELU, {"max_pool": 2}, residual([same(5), NORM]), RELU, "flatten", NORM],
        {"batch": {"global": 24, "micro": 12, "norm_group": 4}},
    ),
    "groups of one image": (IMAGE, [NORM], {"batch": {"global": 6, "micro": 3, "norm_group": 1}}),
    "shards of one": (IMAGE, [conv(4), NORM, RELU], {"batch": {"global": 3, "micro": 1}}),
    "one odd shard": (VECTOR, [{"linear": 70}, NORM], {"batch": {"global": 67, "micro": 67}}),
    "label smoothing": (VECTOR, [{"linear": 5}], {"loss": {"label_smoothing": 0.2}}),
}

# Models whose scores come from something other than a linear layer.
HEADLESS = {
    "pooled scores": (IMAGE, [conv(3), "global_avg_pool", "flatten"]),
    "flattened scores": (IMAGE, [conv(70, 4, stride=2), "flatten"]),
    "normalised scores": (VECTOR, [{"linear": 3}, NORM, RELU]),
    "summed scores": (VECTOR, [{"linear": 3}, residual([{"linear": 3}])]),
}


def compare(lockstep, shape, layers, rates, **sections):
    sections = {"batch": {"global": 15, "micro": 5}, "lr": {"base": rates[0]}} | sections
    train, valid = samples(2 * sections["batch"]["global"], shape), samples(7, shape, seed=1)
    train[1][1] = -100
    recipe = plain(lockstep.arrays(train=train, valid=valid), layers) | sections
    recipe["train"] |= {"duration": f"{len(rates)} steps", "log_every": "1 step"}
    splits = [(as_torch(x), torch.tensor(y)) for x, y in (train, valid)]

    torch.manual_seed(0)
    model = sequential(layers, splits[0][0].shape[1:])
    for norm in model.modules():
        if hasattr(norm, "running_var"):
            # Gains of both signs, since a negative one turns a pool's maximum into a minimum.
            for tensor in (norm.weight, norm.bias, norm.running_mean):
                tensor.data.uniform_(-1, 1)
            norm.running_var.uniform_(0.5, 2)
    start = lockstep.starting_from({k: v.numpy() for k, v in model.state_dict().items()})
    run = lockstep.run(recipe, start)
    assert_agrees(run, model, recipe, rates, *splits)


@pytest.mark.parametrize("name", MODELS | HEADLESS)
def test_layers(on_each_backend, name):
    shape, layers, *sections = (MODELS | HEADLESS)[name]
    layers = layers + HEAD * (name in MODELS)
    compare(on_each_backend, shape, layers, [0.1, 0.1], **dict(*sections))


SGD, ADAMW = {"type": "sgd"}, {"type": "adamw"}
OPTIMIZERS = {
    "sgd": SGD,
    "momentum": SGD | {"momentum": 0.9},
    "nesterov": SGD | {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1},
    "sgd decays all": SGD | {"momentum": 0.9, "weight_decay": 0.1, "decay_all": True},
    "adamw": ADAMW,
    "adamw decays": ADAMW | {"weight_decay": 0.1, "betas": [0.7, 0.9], "eps": 1e-3},
    "adamw decays all": ADAMW | {"weight_decay": 0.1, "decay_all": True},
}
CNN = [same(6), NORM, RELU, {"max_pool": 2}, "flatten", {"linear": 30}, RELU, {"linear": 3}]


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_ten_steps(on_each_backend, name):
    compare(on_each_backend, IMAGE, CNN, [0.02] * 10, optimizer=OPTIMIZERS[name])


@pytest.mark.parametrize("name", ["nesterov", "adamw decays"])
@pytest.mark.parametrize("limit", [0.05, 1000])
def test_ten_clipped_steps(on_each_backend, name, limit):
    sections = {"optimizer": OPTIMIZERS[name], "train": {"clip_norm": limit}}
    compare(on_each_backend, IMAGE, CNN, [0.02] * 10, **sections)


SCHEDULES = {
    "linear": [1 - step / 8 for step in range(8)],
    "cosine": [(1 + math.cos(math.pi * step / 8)) / 2 for step in range(8)],
    "step": [1] * 3 + [0.1] * 5,
}


@pytest.mark.parametrize("name", ["momentum", "adamw decays"])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_ten_scheduled_steps(on_each_backend, name, schedule):
    lr = {"base": 0.01, "base_batch": 5, "scaling": "linear", "warmup": "20%", "schedule": schedule}
    lr |= {"milestones": ["5 steps"]} if schedule == "step" else {}
    rates = [0.03 * part for part in [0.5, 1, *SCHEDULES[schedule]]]
    compare(on_each_backend, IMAGE, CNN, rates, optimizer=OPTIMIZERS[name], lr=lr)


@pytest.mark.parametrize("name", ["momentum", "adamw"])
def test_the_comparison_notices_a_rate_that_is_off_by_a_ten_thousandth(lockstep, name):
    with pytest.raises(AssertionError, match="against a bound"):
        compare(
            lockstep, IMAGE, CNN, [0.02] * 10, optimizer=OPTIMIZERS[name], lr={"base": 0.020002}
        )

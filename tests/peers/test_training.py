"""From the same weights, steps agree with PyTorch's in float64."""

import math

import numpy as np
import pytest
import torch
from reference import arrays_of, as_torch, assert_agrees
from sequential import sequential

from harness import plain, samples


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
BLOCKS = [same(4), NORM, RELU, residual([same(4), NORM]), RELU, conv(5), NORM, RELU]


def frozen(*globs):
    return {"model": {"freeze": list(globs)}}


def weighted(weights, **settings):
    return {"loss": {"class_weights": weights} | settings}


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
    "narrowing 1x1 convs": ((5, 4, 192), [conv(32, 1), conv(96, 1), conv(16, 1)]),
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
    "upsample": (IMAGE, [conv(5, 2, stride=2), "upsample", conv(8), {"upsample": [3, 1]}]),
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
        # Four outputs of a ReLU can have next to no variance, and then each side's error is luck.
        {"batch": {"global": 72, "micro": 36, "norm_group": 12}},
    ),
    "smooth norm groups": (
        IMAGE,
        [same(5), NORM, "silu", residual([same(5), NORM]), "flatten", NORM],
        {"batch": {"global": 24, "micro": 12, "norm_group": 4}},
    ),
    "groups of one image": (IMAGE, [NORM], {"batch": {"global": 6, "micro": 3, "norm_group": 1}}),
    "micro-batches of one": (IMAGE, [conv(4), NORM, RELU], {"batch": {"global": 3, "micro": 1}}),
    "one odd micro-batch": (VECTOR, [{"linear": 70}, NORM], {"batch": {"global": 67, "micro": 67}}),
    "label smoothing": (VECTOR, [{"linear": 5}], {"loss": {"label_smoothing": 0.2}}),
    "relu6": (IMAGE, ["relu6", conv(17), "relu6", "flatten", {"linear": 9}, "relu6"]),
    "norm and relu6": (IMAGE, [same(17), NORM, "relu6", {"max_pool": 2}, same(8), NORM, "relu6"]),
    "gelu": (IMAGE, [conv(17), "gelu", same(8), NORM, "gelu", "flatten", {"linear": 9}, "gelu"]),
    "silu": (IMAGE, [conv(17), "silu", same(8), NORM, "silu", {"max_pool": 2}]),
    "activations after sums": (
        IMAGE,
        [conv(4), *(x for kind in ("relu6", "gelu", "silu") for x in (residual([same(4)]), kind))],
    ),
    "group norm": (
        IMAGE,
        [{"group_norm": 3}, conv(18), {"group_norm": {"groups": 2, "eps": 0.1}}, RELU],
    ),
    "group norm in micro-batches of one": (
        IMAGE,
        [same(64), "group_norm", "silu", residual([conv(64, 1), {"group_norm": 1}])],
        {"batch": {"global": 2, "micro": 1}},
    ),
    "group norm of features": (VECTOR, [{"linear": 20}, {"group_norm": 4}]),
    "layer norm": (VECTOR, ["layer_norm", {"linear": 70}, {"layer_norm": {"eps": 0.1}}, "gelu"]),
    "layer norm of pixels": (IMAGE, [conv(19), residual(["layer_norm", conv(19, 1)])]),
    "a strip": ((2, 37, 1), [conv(8, stride=2, padding=1), NORM, "relu6", "global_avg_pool"]),
    "inverted residual": (
        (9, 5, 8),
        [
            residual([conv(24, 1), "relu6", conv(24, 5, padding=2, groups=24), NORM, conv(8, 1)]),
            conv(8, padding=1, stride=2, groups=8),
        ],
    ),
    "mse": (VECTOR, [{"linear": 5}, "gelu"], {"loss": {"type": "mse"}}),
    "class weights": (VECTOR, [{"linear": 5}], weighted([0.2, 0, 30])),
    "smoothed class weights": (VECTOR, [{"linear": 5}], weighted([3, 1, 0.5], label_smoothing=0.2)),
    "balanced classes": (VECTOR, [{"linear": 5}], weighted("balanced")),
    "frozen stem": (IMAGE, BLOCKS, frozen("0.*", "1.*")),
    "frozen block": (IMAGE, BLOCKS, frozen("3.*")),
    "frozen but for the head": (IMAGE, BLOCKS, frozen("!(9.*)")),
    "frozen but for the stem": (IMAGE, BLOCKS, frozen("!(0.*)")),
    "frozen gains": (IMAGE, BLOCKS, frozen("[16].weight", "5.weight")),
    "frozen biases": (IMAGE, BLOCKS, frozen("*.bias")),
    "frozen fused pool": (IMAGE, [same(9), NORM, RELU, {"max_pool": 2}], frozen("1.*")),
    "frozen group and layer norms": (
        IMAGE,
        [conv(6), {"group_norm": 2}, "layer_norm", {"group_norm": 3}, "layer_norm"],
        frozen("[12].*", "3.weight", "4.bias"),
    ),
}

# Models whose scores come from something other than a linear layer.
HEADLESS = {
    "pooled scores": (IMAGE, [conv(3), "global_avg_pool", "flatten"]),
    "flattened scores": (IMAGE, [conv(70, 4, stride=2), "flatten"]),
    "normalised scores": (VECTOR, [{"linear": 3}, NORM, RELU]),
    "summed scores": (VECTOR, [{"linear": 3}, residual([{"linear": 3}])]),
}


def reach_six(module):
    """Lets what comes before a ReLU6 pass both of its corners."""
    if getattr(module, "bias", None) is not None:
        module.bias.data.uniform_(-1, 7)


def compare(lockstep, shape, layers, rates, **sections):
    sections = {"batch": {"global": 15, "micro": 5}, "lr": {"base": rates[0]}} | sections
    train, valid = samples(2 * sections["batch"]["global"], shape), samples(7, shape, seed=1)
    train[1][1] = -100
    if sections.get("loss") == {"type": "mse"}:
        train, valid = ((x, samples(len(x), [3], seed=2)[0]) for x, _ in (train, valid))
    recipe = plain(lockstep.arrays(train=train, valid=valid), layers) | sections
    recipe["model"] = recipe["model"] | {"layers": layers}
    steps = {"duration": f"{len(rates)} steps", "log_every": "1 step"}
    recipe["train"] = {"precision": "fp32"} | recipe["train"] | steps
    splits = [(as_torch(x), torch.tensor(y)) for x, y in (train, valid)]

    torch.manual_seed(0)
    model = sequential(layers, splits[0][0].shape[1:])
    previous = None
    for norm in model.modules():
        if hasattr(norm, "running_var"):
            # Gains of both signs, since a negative one turns a pool's maximum into a minimum.
            for tensor in (norm.weight, norm.bias, norm.running_mean):
                tensor.data.uniform_(-1, 1)
            norm.running_var.uniform_(0.5, 2)
        elif isinstance(norm, torch.nn.GroupNorm | torch.nn.LayerNorm):
            for tensor in (norm.weight, norm.bias):
                tensor.data.uniform_(-1, 1)
        elif isinstance(norm, torch.nn.ReLU6):
            reach_six(previous)
        previous = norm
    start = lockstep.starting_from(arrays_of(model))
    run = lockstep.run(recipe, start)
    return assert_agrees(run, model, recipe, rates, *splits)


def compare_row(lockstep, name, rates, **more):
    shape, layers, *sections = (MODELS | HEADLESS)[name]
    layers = layers + HEAD * (name in MODELS)
    return compare(lockstep, shape, layers, rates, **dict(*sections), **more)


@pytest.mark.parametrize("name", MODELS | HEADLESS)
def test_layers(on_each_backend, name):
    compare_row(on_each_backend, name, [0.01 if "relu6" in name else 0.1] * 2)


IN_BF16 = [
    *["perceptron", "normalised features", "wide 3x3 convs", "groups", "depthwise", "average pool"],
    *[
        "fused pool with a remainder",
        "projection",
        "smooth norm groups",
        "norm and relu6",
        "gelu",
        "silu",
    ],
    *["group norm", "layer norm", "layer norm of pixels", "inverted residual", "mse"],
    *["smoothed class weights", "frozen block", "frozen gains", "pooled scores"],
    *["no weights at first", "narrowing 1x1 convs"],
]


@pytest.mark.parametrize("name", IN_BF16)
def test_layers_in_bf16(on_each_backend, name):
    slack = compare_row(on_each_backend, name, [0.01] * 2, train={"precision": "bf16"})
    assert np.median(list(slack.values())) < 0.5


@pytest.mark.parametrize("name", ["wide 3x3 convs", "inverted residual", "group norm", "mse"])
def test_layers_in_fp16(on_each_backend, name):
    slack = compare_row(on_each_backend, name, [0.01] * 2, train={"precision": "fp16"})
    assert np.median(list(slack.values())) < 0.1


@pytest.mark.parametrize("name", ["perceptron", "wide 3x3 convs", "inverted residual"])
def test_layers_in_tf32(lockstep, name):
    slack = compare_row(lockstep.simulating(2), name, [0.01] * 2, train={"precision": "tf32"})
    assert np.median(list(slack.values())) < 0.1


@pytest.mark.parametrize(("classes", "precision"), [(3, "fp32"), (40, "fp32"), (40, "bf16")])
def test_top_5_and_accuracy_by_class(on_each_backend, classes, precision):
    train, (x, y) = samples(8, VECTOR, classes), samples(203, VECTOR, classes - 1, seed=1)
    y[5] = -100
    data = on_each_backend.arrays(train=train, valid=(x, y))
    recipe = plain(data, [{"linear": classes}], batch={"global": 8, "micro": 4})
    run = on_each_backend.run(recipe, f"train.precision={precision}")
    scores = torch.tensor(on_each_backend.outputs(run, data["valid"]["images"]))
    # Of equal scores, which bf16 makes common, the first class's comes first.
    hits = (scores.argsort(descending=True, stable=True).numpy() == y[:, None])[y >= 0]
    valid, y = run.summary["valid"], y[y >= 0]
    assert valid["accuracy"] == pytest.approx(hits[:, 0].mean())
    assert valid["top5_accuracy"] == pytest.approx(hits[:, :5].any(1).mean())
    keys = "class", "accuracy", "samples"
    assert [{key: entry[key] for key in keys} for entry in valid["classes"]] == [
        {"class": str(c), "accuracy": pytest.approx(hits[y == c, 0].mean()), "samples": count}
        for c, count in zip(*np.unique(y, return_counts=True), strict=True)
    ]


SGD, ADAMW = {"type": "sgd"}, {"type": "adamw"}
LARS, LAMB = {"type": "lars", "momentum": 0.9, "trust_coefficient": 0.5}, {"type": "lamb"}
OPTIMIZERS = {
    "sgd": SGD,
    "momentum": SGD | {"momentum": 0.9},
    "nesterov": SGD | {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1},
    "sgd decays all": SGD | {"momentum": 0.9, "weight_decay": 0.1, "decay_all": True},
    "adamw": ADAMW,
    "adamw decays": ADAMW | {"weight_decay": 0.1, "betas": [0.7, 0.9], "eps": 1e-3},
    "adamw decays all": ADAMW | {"weight_decay": 0.1, "decay_all": True},
    "lars": {"type": "lars"},
    "lars decays": LARS | {"weight_decay": 0.1, "nesterov": True, "eps": 1e-3},
    "lars decays all": LARS | {"weight_decay": 0.1, "decay_all": True},
    "lamb": LAMB,
    "lamb decays": LAMB | {"weight_decay": 0.1, "betas": [0.7, 0.9], "eps": 1e-3},
    "lamb decays all": LAMB | {"weight_decay": 0.1, "decay_all": True},
}
CNN = [same(6), NORM, RELU, {"max_pool": 2}, "flatten", {"linear": 30}, RELU, {"linear": 3}]


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_ten_steps(on_each_backend, name):
    compare(on_each_backend, IMAGE, CNN, [0.02] * 10, optimizer=OPTIMIZERS[name])


@pytest.mark.parametrize("name", ["nesterov", "adamw decays", "lars decays", "lamb decays"])
@pytest.mark.parametrize("limit", [0.05, 1000])
def test_ten_clipped_steps(on_each_backend, name, limit):
    sections = {"optimizer": OPTIMIZERS[name], "train": {"clip_norm": limit}}
    compare(on_each_backend, IMAGE, CNN, [0.02] * 10, **sections)


@pytest.mark.parametrize(
    "name", ["sgd decays all", "adamw decays all", "lars decays", "lamb decays"]
)
def test_ten_steps_leave_frozen_weights_to_the_bit(on_each_backend, name):
    sections = {"optimizer": OPTIMIZERS[name], "train": {"clip_norm": 0.05}}
    compare(on_each_backend, IMAGE, CNN, [0.02] * 10, **sections, **frozen("1.*", "5.weight"))


GROUPS = [
    {"weights": "5.bias", "lr_factor": 3, "weight_decay": 0.3},
    {"weights": "5.*", "lr_factor": 0.2},
    {"weights": "[17].*", "weight_decay": 0},
    {"weights": "*.weight", "lr_factor": 0.5, "weight_decay": 0.02},
]


@pytest.mark.parametrize("name", ["nesterov", "adamw decays", "lars decays", "lamb decays"])
def test_ten_steps_with_groups_and_an_average(on_each_backend, name):
    """The decay warms up to its limit in step 7."""
    sections = {"optimizer": OPTIMIZERS[name] | {"groups": GROUPS}, "train": {"ema": 0.7}}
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


@pytest.mark.parametrize("name", ["momentum", "adamw", "lars decays", "lamb"])
def test_the_comparison_notices_a_rate_that_is_off_by_a_ten_thousandth(lockstep, name):
    with pytest.raises(AssertionError, match="against a bound"):
        compare(
            lockstep, IMAGE, CNN, [0.02] * 10, optimizer=OPTIMIZERS[name], lr={"base": 0.020002}
        )

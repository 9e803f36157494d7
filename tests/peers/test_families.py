"""ResNet, MobileNetV2 and MNASNet against torchvision's."""

import numpy as np
import pytest
import torch
from families import holding, mobile, resnet, settled, tinted, title, torchvision_model
from reference import (
    arrays_of,
    as_torch,
    assert_agrees,
    assert_same_outputs,
    distance_between_distributions,
)

from harness import plain, samples

WIDTHS = [0.1, 0.35, 0.5, 0.75, 1, 1.3, 1.4]
ALL = [resnet(depth, stem) for depth in (18, 34, 50) for stem in ("imagenet", "small")]
ALL += [mobile(kind, width) for kind in ("mobilenet_v2", "mnasnet") for width in WIDTHS]


def one_step(lockstep, settings, data, classes=10, **sections):
    recipe = plain(lockstep.arrays(train=data), [], model=settings | {"classes": classes})
    return recipe | {"batch": {"global": len(data[0]), "micro": len(data[0])}} | sections


def two_classes(shape):
    return samples(2, shape)[0], np.arange(2)


@pytest.mark.parametrize("settings", ALL, ids=title)
def test_parameter_counts_are_equal(lockstep, settings):
    with torch.device("meta"):
        theirs = sum(weight.numel() for weight in torchvision_model(settings, 1000).parameters())
    recipe = one_step(lockstep, settings, two_classes([32, 32, 3]), classes=1000)
    assert lockstep.plan(recipe)["parameters"] == theirs


@pytest.mark.parametrize(
    "settings",
    [resnet(18), resnet(50, "small"), mobile("mobilenet_v2", 1), mobile("mnasnet", 1)],
    ids=title,
)
def test_weights_start_as_torchvisions_do(lockstep, settings):
    recipe = one_step(lockstep, settings, samples(2, [4, 4, 3]), classes=500, lr={"base": 0})
    ours = lockstep.run(recipe).tensors
    torch.manual_seed(0)
    for name, weight in torchvision_model(settings, 500).named_parameters():
        found, expected = (x.ravel()[-20_000:] for x in (ours[name], weight.detach().numpy()))
        if expected.min() == expected.max():
            assert np.array_equal(found, expected), name
        else:
            assert distance_between_distributions(found, expected) < 2.8, name


def compare(lockstep, settings, shape, precision):
    """At this rate a step shows every gradient, well above the rounding of its weight."""
    x, y = tinted(4, [*shape, 3])
    torch.manual_seed(0)
    model = settled(torchvision_model(settings, 10), as_torch(x))
    recipe = one_step(lockstep, settings, (x, y), lr={"base": 256})
    recipe["train"]["precision"] = precision
    start = lockstep.starting_from(arrays_of(model))
    run = lockstep.run(recipe, start)
    nudges = 0 if settings["type"] == "resnet" else 2
    slack = assert_agrees(run, model, recipe, [256], (as_torch(x), torch.tensor(y)), nudges=nudges)
    filters = [slack[name] for name, weight in model.named_parameters() if weight.ndim > 1]
    assert np.median(filters) < {"fp32": 0.01, "tf32": 0.25, "bf16": 0.75}[precision]

    logits = lockstep.outputs(holding(lockstep, recipe, start), lockstep.array(3 * x))
    assert_same_outputs(logits, model, as_torch(3 * x), precision)


ON_THE_CPU = [
    (resnet(18), (40, 33)),
    (resnet(34), (33, 40)),
    (resnet(50), (40, 33)),
    (resnet(18, "small"), (12, 9)),
    (mobile("mobilenet_v2", 0.35), (64, 48)),
    (mobile("mobilenet_v2", 1.4), (40, 33)),
    (mobile("mnasnet", 0.5), (48, 64)),
    (mobile("mnasnet", 1.3), (40, 33)),
]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(("settings", "shape"), ON_THE_CPU, ids=[title(s) for s, _ in ON_THE_CPU])
def test_logits_and_gradients(lockstep, settings, shape, precision):
    compare(lockstep, settings, shape, precision)


def test_gradients_where_a_block_does_not_store_its_expansion(lockstep):
    settings, shape = mobile("mobilenet_v2", 1), (192, 160)
    recipe = lockstep.recipe(one_step(lockstep, settings, tinted(4, [*shape, 3])))
    assert "conv+moments+batch_norm+relu6+conv" in lockstep("plan", recipe, "--graph").stdout
    compare(lockstep, settings, shape, "fp32")


@pytest.mark.parametrize(
    ("settings", "precision"),
    [
        (resnet(18), "tf32"),
        (mobile("mobilenet_v2", 0.35), "bf16"),
        (mobile("mnasnet", 0.1), "fp32"),
    ],
    ids=["resnet", "mobilenet_v2", "mnasnet"],
)
def test_logits_and_gradients_on_a_simulated_gpu(lockstep, settings, precision):
    compare(lockstep.simulating(1), settings, (33, 33), precision)

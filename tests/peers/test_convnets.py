"""ConvNeXt, EfficientNet and the ResNets' relatives against timm's, with each norm."""

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
from families import settled, tinted
from PIL import Image
from reference import (
    arrays_of,
    as_torch,
    assert_agrees,
    assert_same_outputs,
    distance_between_distributions,
)
from safetensors.torch import load_file
from test_families import one_step, two_classes
from test_published_without_a_run import output
from test_timm_folders import recipe_for, saved
from timm.layers import DropPath
from timm.models.efficientnet import _gen_efficientnet
from torch import nn

from harness import assert_mentions
from pictures import encoded, picture, write_files

CONVNEXT = {"type": "convnext", "width": 8, "depths": [1, 2, 3, 1]}
# A narrower one has biases of two elements, where PyTorch can be nearly exact by luck.
EFFICIENTNET = {"type": "efficientnet", "width": 0.75, "depth": 0.4, "dropout": 0}
RESNEXT = {"type": "resnet", "depth": 50, "cardinality": 8, "base_width": 2}


def timm_model(settings, classes=10):
    options = {"num_classes": classes, "drop_path_rate": settings.get("drop_path", 0)}
    torch.manual_seed(0)
    if settings["type"] == "efficientnet":
        return _gen_efficientnet("efficientnet_b0", settings["width"], settings["depth"], **options)
    if settings["type"] == "convnext":
        options["dims"] = [settings["width"] << stage for stage in range(4)]
    options |= {key: settings[key] for key in settings.keys() & SAME_IN_TIMM}
    return timm.create_model(BASES[settings["type"]], **options)


BASES = {"convnext": "convnext_tiny", "resnet": "resnet50"}
SAME_IN_TIMM = {"depths", "conv_mlp", "cardinality", "base_width"}


def like_a_trained_one(settings, x):
    """From timm's start, a ConvNeXt's blocks would add nothing that a test could see. And under
    group norm, the large biases that calm a BatchNorm would drown the input."""
    model = timm_model(settings)
    if settings["type"] != "convnext" and settings.get("norm") != "group":
        return settled(model, x)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.ndim > 1:
                weight.normal_(0, weight[0].numel() ** -0.5)
            else:
                weight.uniform_(*((-0.3, 0.3) if name.endswith("bias") else (0.5, 1)))
    return model


class GroupNormInPlace(nn.GroupNorm):
    """With the weight and bias of a BatchNorm, and the activation that timm keeps within one."""

    def __init__(self, norm):
        channels = norm.num_features
        groups = max(count for count in range(1, 33) if channels % count == 0 and count < channels)
        super().__init__(groups, channels)
        self.weight, self.bias = norm.weight, norm.bias
        self.act = getattr(norm, "act", nn.Identity())

    def forward(self, x):
        return self.act(super().forward(x))


def with_group_norm(model):
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.BatchNorm2d):
            model.set_submodule(name, GroupNormInPlace(module))
    return model


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("resnet101", {"type": "resnet", "depth": 101}),
        ("resnet152", {"type": "resnet", "depth": 152}),
        ("wide_resnet50_2", {"type": "resnet", "depth": 50, "base_width": 128}),
        ("resnext50_32x4d", {"type": "resnet", "depth": 50, "cardinality": 32, "base_width": 4}),
        ("efficientnet_b2", {"type": "efficientnet", "width": 1.1, "depth": 1.2}),
        ("efficientnet_b4", {"type": "efficientnet", "width": 1.4, "depth": 1.8}),
        ("convnext_tiny", {"type": "convnext"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_parameter_counts_are_equal(lockstep, name, settings):
    with torch.device("meta"):
        theirs = sum(weight.numel() for weight in timm.create_model(name).parameters())
    recipe = one_step(lockstep, settings, two_classes([32, 32, 3]), classes=1000)
    assert lockstep.plan(recipe)["parameters"] == theirs


@pytest.mark.parametrize("settings", [CONVNEXT, EFFICIENTNET], ids=["convnext", "efficientnet"])
def test_weights_start_as_timms_do(lockstep, settings):
    recipe = one_step(lockstep, settings, two_classes([32, 32, 3]), classes=50, lr={"base": 0})
    ours = lockstep.run(recipe).tensors
    for name, weight in timm_model(settings, 50).named_parameters():
        found, expected = ours[name].ravel(), weight.detach().numpy().ravel()
        if expected.min() == expected.max():
            assert np.array_equal(found, expected), name
        else:
            assert distance_between_distributions(found, expected) < 2.8, name


def assert_steps_alike(run, model, recipe, x, y):
    """At this rate a step shows every gradient, well above the rounding of its weight."""
    nudges = 0 if recipe["model"]["type"] == "convnext" else 2
    slack = assert_agrees(run, model, recipe, [256], (as_torch(x), torch.tensor(y)), nudges=nudges)
    filters = [slack[name] for name, x in model.named_parameters() if x.ndim > 1 and name in slack]
    assert np.median(filters) < {"fp32": 0.01, "bf16": 0.75}[recipe["train"]["precision"]]


COMPARED = {
    "convnext": (CONVNEXT, "fp32", 0),
    "convnext in bf16": (CONVNEXT, "bf16", 0),
    "convnext with conv_mlp": (CONVNEXT | {"conv_mlp": True}, "fp32", 0),
    "convnext on a simulated GPU": (CONVNEXT, "fp32", 1),
    "efficientnet": (EFFICIENTNET, "fp32", 0),
    "efficientnet, frozen": (EFFICIENTNET | {"norm": "frozen"}, "fp32", 0),
    "efficientnet, group": (EFFICIENTNET | {"norm": "group"}, "fp32", 0),
}


@pytest.mark.parametrize("case", COMPARED)
def test_logits_and_gradients(lockstep, case):
    settings, precision, gpus = COMPARED[case]
    lockstep = lockstep.simulating(gpus) if gpus else lockstep
    x, y = tinted(4, [66, 35, 3] if settings["type"] == "convnext" else [40, 33, 3])
    model = like_a_trained_one(settings, as_torch(x))
    start = lockstep.starting_from(arrays_of(model))
    if settings.get("norm") == "group":
        with_group_norm(model)
    recipe = one_step(lockstep, settings, (x, y), lr={"base": 256})
    recipe["train"]["precision"] = precision
    assert_steps_alike(lockstep.run(recipe, start), model, recipe, x, y)

    held = lockstep.run(recipe, start, "lr.base=0", "model.freeze=['!(*fc.*|classifier.*)']")
    logits = lockstep.outputs(held, lockstep.array(3 * x))
    assert_same_outputs(logits, model, as_torch(3 * x), precision)


class Scale(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return x * self.factor


@pytest.mark.parametrize(
    "settings",
    [CONVNEXT, EFFICIENTNET | {"norm": "frozen"}, RESNEXT | {"norm": "frozen"}],
    ids=lambda settings: settings["type"],
)
def test_paths_are_dropped_at_timms_rates(lockstep, settings):
    """On one sample, a branch was dropped if its weights stay. The others' scale shows the rate."""
    x, y = tinted(4, [33, 33, 3])
    start = arrays_of(like_a_trained_one(settings, as_torch(x)))
    settings = settings | {"drop_path": 0.7}
    recipe = one_step(lockstep, settings, (x, y), lr={"base": 256}, batch={"global": 1, "micro": 1})
    run = lockstep.run(recipe, lockstep.starting_from(start))

    model = timm_model(settings)
    model.load_state_dict({name: torch.tensor(tensor) for name, tensor in start.items()})
    ours, kept = run.tensors, []
    for name, block in list(model.named_modules()):
        if isinstance(getattr(block, "drop_path", None), DropPath):
            weight = f"{name}.{next(block.named_parameters())[0]}"
            is_kept = not np.array_equal(ours[weight], start[weight])
            block.drop_path = Scale(is_kept / (1 - block.drop_path.drop_prob))
            kept += [is_kept] if getattr(block, "has_skip", True) else []
    assert set(kept) == {False, True}
    assert_steps_alike(run, model, recipe, x[:1], y[:1])


@pytest.mark.parametrize(
    "settings",
    [
        CONVNEXT,
        {"type": "convnext", "width": 40, "depths": [2, 2, 6, 2], "conv_mlp": True},
        {"type": "resnet", "depth": 18, "norm": "group"},
    ],
    ids=["convnext of no name", "convnext_atto", "resnet with group norm"],
)
def test_timm_builds_an_export_from_its_config(lockstep, settings):
    x, y = tinted(2, [32, 32, 3])[0], np.arange(2)
    run = lockstep.run(one_step(lockstep, settings, (x, y), lr={"base": 0}))
    model = timm.create_model(f"local-dir:{lockstep.export(run)}", pretrained=True)
    assert_same_outputs(lockstep.outputs(run, lockstep.array(x)), model, as_torch(x))


@pytest.mark.parametrize(
    "name", ["timm/convnext_tiny.fb_in22k_ft_in1k", "timm/efficientnet_b0.ra_in1k"]
)
def test_a_published_model_gives_timms_outputs_and_goes_back(lockstep, name):
    model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    photo = write_files(lockstep.fresh("photos"), {"0.jpg": encoded(picture(7, 300, 260))})
    with torch.no_grad():
        (logits,) = model(prepare(Image.open(photo / "0.jpg"))[None])
    (said,) = output(lockstep, "predict", f"hf://{name}", photo / "0.jpg")
    np.testing.assert_allclose(said["outputs"], logits, atol=2e-3)

    recipe = recipe_for(lockstep, f"hf://{name}", size=32)
    recipe["model"]["freeze"] = ["!(head.fc.*|classifier.*)"]
    run = lockstep.run(recipe, env={"HF_HUB_CACHE": huggingface_hub.constants.HF_HUB_CACHE})
    exported = load_file(lockstep.export(run) / "model.safetensors")
    first, before = next((key, x.clone()) for key, x in model.state_dict().items())
    model.reset_classifier(3)
    model.load_state_dict(exported, strict=True)
    assert torch.equal(exported[first], before)


TINY = {"depths": [1] * 4, "dims": [8, 16, 32, 64]}


@pytest.mark.parametrize(
    ("architecture", "arguments", "words"),
    [
        ("tf_efficientnet_b0", {}, ["tf_efficientnet_b0", "pads"]),
        ("convnextv2_atto", TINY, ["ConvNeXt V2"]),
        ("convnext_atto_ols", TINY, ["overlapping stem"]),
        ("convnext_atto_rms", TINY, ["RMS norms"]),
        ("convnext_tiny_hnf", TINY, ["before it pools"]),
        ("convnext_large_mlp", TINY, ["hidden layer"]),
        ("convnext_xxlarge", TINY, ["convnext_xxlarge"]),
        ("convnext_tiny", TINY | {"norm_eps": 1e-5}, ["norm_eps"]),
        ("convnext_tiny", TINY | {"dims": [8, 16, 24, 32]}, ["stage 2", "double"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_variant_is_refused_by_name(lockstep, architecture, arguments, words):
    _, weights = saved(lockstep, architecture, prepare=lambda model, x: model, **arguments)
    assert_mentions(lockstep.refusal(recipe_for(lockstep, weights)), *words)

"""A recipe's model family as torchvision's module."""

import re

import numpy as np
import torch
from torch import nn
from torchvision import models

from harness import samples

# The range of a BatchNorm's biases, by its name. Most leave few ReLUs near their corner.
BIASES = {
    r".*conv\.[23]|.*layers\.7": (-0.1, 0.1),  # no activation follows
    # Before a 1x1 convolution and a norm, only the ReLUs that are off give a bias a gradient.
    r"layer\d.*bn2|.*conv\.1\.1|.*layers\.4": (0.4, 1.8),
    r".*": (1, 1.8),
}


def resnet(depth, stem="imagenet"):
    return {"type": "resnet", "depth": depth, "stem": stem}


def mobile(kind, width):
    return {"type": kind, "width": width, "dropout": 0}


def title(settings):
    return "-".join(str(value) for key, value in settings.items() if key != "dropout")


def torchvision_model(settings, classes):
    if settings["type"] == "mobilenet_v2":
        return models.MobileNetV2(classes, settings["width"], dropout=settings["dropout"])
    if settings["type"] == "mnasnet":
        return models.MNASNet(settings["width"], classes, settings["dropout"])
    model = models.get_model(f"resnet{settings['depth']}", num_classes=classes)
    if settings["stem"] == "small":
        model.conv1, model.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
        nn.init.kaiming_normal_(model.conv1.weight, mode="fan_out")
    return model


def ends_of_residuals(model):
    """The last BatchNorm of each branch that is added to its own input."""
    for name, block in model.named_modules():
        resnet_block = isinstance(block, models.resnet.BasicBlock | models.resnet.Bottleneck)
        flags = (getattr(block, flag, False) for flag in ("use_res_connect", "apply_residual"))
        if resnet_block or any(flags):
            inner = [n for n, m in block.named_modules() if isinstance(m, nn.BatchNorm2d)]
            yield f"{name}.{[n for n in inner if 'downsample' not in n][-1]}"


def tinted(count, shape):
    """Noise in a colour for each sample, so that samples still differ after pooling."""
    x, y = samples(count, shape, classes=3)
    return x + np.random.default_rng(1).normal(size=(count, 1, 1, shape[-1])).astype("f4"), y


def settled(model, x):
    """Gives a new model the calm of a trained one, and running statistics that suit `x`.

    From the usual start, with small batches, rounding to bf16 changes a deep model's gradients by
    as much as their size, and any result would be within a few times that.
    """
    norms = {name: m for name, m in model.named_modules() if isinstance(m, nn.BatchNorm2d)}
    (momentum,) = {norm.momentum for norm in norms.values()}
    with torch.no_grad():
        for name, norm in norms.items():
            norm.weight.uniform_(0.3, 0.6)
            norm.bias.uniform_(*next(BIASES[key] for key in BIASES if re.fullmatch(key, name)))
            norm.momentum = 1
        for name in ends_of_residuals(model):
            norms[name].weight *= 0.1
            norms[name].bias.uniform_(-0.1, 0.1)
        next(m for m in model.modules() if isinstance(m, nn.Linear)).weight.normal_(0, 0.01)
        model.train()(x)
        for norm in norms.values():
            norm.momentum = momentum
            norm.running_var *= torch.empty_like(norm.running_var).uniform_(0.85, 1.05)
            norm.num_batches_tracked.zero_()
    return model


def holding(lockstep, recipe, *overrides):
    """A run that ends with the weights and statistics that it starts from."""
    head = "fc" if recipe["model"]["type"] == "resnet" else "classifier"
    return lockstep.run(recipe, *overrides, "lr.base=0", f"model.freeze=['!({head}.*)']")

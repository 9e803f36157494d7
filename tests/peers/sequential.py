"""A recipe's layer list as the torch.nn.Sequential that loads its model.safetensors."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import nn

Layer = str | dict[str, Any]
Settings = dict[str, Any]

# The key that a lone value stands for, as in `linear: 10`.
SHORTHANDS = {
    "linear": "features",
    "max_pool": "kernel",
    "avg_pool": "kernel",
    "upsample": "scale",
    "dropout": "rate",
    "group_norm": "groups",
}
ACTIVATIONS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "relu6": nn.ReLU6,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
}


class Residual(nn.Module):
    def __init__(self, layers: nn.Sequential, shortcut: nn.Sequential) -> None:
        super().__init__()
        self.layers = layers
        self.shortcut = shortcut

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y: torch.Tensor = self.layers(x) + self.shortcut(x)
        return y


class ChannelNorm(nn.LayerNorm):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


def sequential(layers: Sequence[Layer], shape: Sequence[int]) -> nn.Sequential:
    """`shape` is one sample's in PyTorch's order: (channels, height, width) or (features,)."""
    model = nn.Sequential()
    probe = torch.zeros(1, *shape)
    for kind, settings in written_out(layers):
        model.append(module(kind, settings, probe.shape[1:]))
        with torch.no_grad():
            probe = model[-1].eval()(probe)
    return model.train()


def written_out(layers: Sequence[Layer]) -> Iterator[tuple[str, Settings]]:
    for layer in layers:
        entry: Settings = {layer: {}} if isinstance(layer, str) else layer
        ((kind, value),) = entry.items()
        if kind == "repeat":
            yield from written_out(value["layers"] * value["times"])
        elif isinstance(value, dict):
            yield kind, value
        else:
            yield kind, {"layers" if kind == "residual" else SHORTHANDS[kind]: value}


def module(kind: str, settings: Settings, shape: Sequence[int]) -> nn.Module:
    """Optional keys have PyTorch's names, so those left out take PyTorch's own defaults."""
    rest = dict(settings)
    match kind:
        case "conv":
            return nn.Conv2d(shape[0], rest.pop("channels"), rest.pop("kernel"), **rest)
        case "linear":
            return nn.Linear(shape[0], rest.pop("features"), **rest)
        case "batch_norm":
            return (nn.BatchNorm1d if len(shape) == 1 else nn.BatchNorm2d)(shape[0], **rest)
        case "group_norm":
            return nn.GroupNorm(rest.pop("groups", 32), shape[0], **rest)
        case "layer_norm":
            return ChannelNorm(shape[0], **rest)
        case _ if kind in ACTIVATIONS:
            return ACTIVATIONS[kind]()
        case "max_pool":
            return nn.MaxPool2d(rest.pop("kernel"), **rest)
        case "avg_pool":
            return nn.AvgPool2d(rest.pop("kernel"), **rest)
        case "global_avg_pool":
            return nn.AdaptiveAvgPool2d(1)
        case "upsample":
            scale = rest.get("scale", 2)
            return nn.Upsample(scale_factor=tuple(scale) if isinstance(scale, list) else scale)
        case "dropout":
            return nn.Dropout(*rest.values())
        case "flatten":
            return nn.Flatten()
        case "residual":
            shortcut = rest.get("shortcut", [])
            return Residual(sequential(rest["layers"], shape), sequential(shortcut, shape))
    raise ValueError(f"no PyTorch module for the layer {kind}")

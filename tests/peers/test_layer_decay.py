"""lr.layer_decay gives each weight the factor that timm gives it."""

import numpy as np
import pytest
import timm
import torch
from timm.optim import param_groups_layer_decay

from harness import plain, read_tensors, samples

DECAY = 0.8
VIT = {"num_hidden_layers": 3, "hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 32}
# timm's name, our settings, and what timm's model needs to have the same blocks.
MODELS = [
    ("resnet18", {"type": "resnet"}, {}),
    ("mobilenetv2_035", {"type": "mobilenet_v2", "width": 0.35}, {}),
    ("efficientnet_b0", {"type": "efficientnet"}, {}),
    (
        "convnext_tiny",
        {"type": "convnext", "width": 8, "depths": [1, 2, 3, 1]},
        {"depths": [1, 2, 3, 1]},
    ),
    ("vit_tiny_patch16_224", {"type": "vit"} | VIT, {"depth": 3}),
]


@pytest.mark.parametrize(("name", "settings", "arguments"), MODELS, ids=[row[0] for row in MODELS])
def test_factors_are_timms(lockstep, name, settings, arguments):
    """A weight decay this large drowns the gradient, and so shows each weight's rate."""
    recipe = plain(lockstep.arrays(train=(samples(2, [32, 32, 3])[0], np.arange(2))), [])
    recipe |= {"model": settings | {"classes": 2}, "batch": {"global": 2}}
    recipe["optimizer"] = {"type": "adamw", "weight_decay": 1e6, "decay_all": True}
    start, end = (
        read_tensors(lockstep.export(lockstep.run(recipe, lr), "--for=timm") / "model.safetensors")
        for lr in ("lr.base=0", f"lr={{base: 5e-7, layer_decay: {DECAY}}}")
    )
    with torch.device("meta"):
        model = timm.create_model(name, num_classes=2, **arguments)
    names = {id(weight): key for key, weight in model.named_parameters()}
    theirs, ours = {}, {}
    for group in param_groups_layer_decay(model, layer_decay=DECAY):
        for key in (names[id(weight)] for weight in group["params"]):
            if abs(start[key]).mean() > 1e-3:
                theirs[key] = group["lr_scale"]
                ours[key] = 2 * np.linalg.norm(end[key] - start[key]) / np.linalg.norm(start[key])
    assert len(theirs) > len(names) / 3
    assert ours == pytest.approx(theirs, rel=0.01)

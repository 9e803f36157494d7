"""Folders as timm and transformers save them, and exports under timm's own preprocessing."""

import json

import numpy as np
import pytest
import timm
import torch
import transformers
from families import settled
from huggingface_hub import save_torch_state_dict
from safetensors.torch import save_file
from test_exchange import pngs
from timm.models._hub import save_config_for_hf

from harness import assert_mentions
from pictures import encoded, write_files

SIZES = [(48, 48), (101, 67), (67, 101), (50, 32), (33, 200), (13, 9)]
CLASSES = ["cat", "ant", "bee"]
SMALL = {"input_size": (3, 48, 48), "crop_pct": 0.8, "mean": (0.4, 0.5, 0.6), "std": (0.3,) * 3}


def saved(lockstep, architecture, prepare=settled, **arguments):
    """A model whose outputs depend on its input, and its folder."""
    torch.manual_seed(0)
    model = timm.create_model(architecture, num_classes=3, **arguments)
    folder = lockstep.fresh("hub", make=True)
    save_config_for_hf(model, folder / "config.json", {"label_names": CLASSES}, data_config=SMALL)
    save_file(prepare(model, torch.randn(8, 3, 48, 48)).state_dict(), folder / "model.safetensors")
    return model.eval(), folder


def recipe_for(lockstep, weights, **data):
    _, images = pngs(lockstep, [(20, 20)] * 3)
    files = {f"{c}/0.png": encoded(image, "PNG") for c, image in zip(CLASSES, images, strict=True)}
    train = write_files(lockstep.fresh("train"), files)
    return {
        "data": {"format": "image_folder", "train": str(train)} | data,
        "model": {"weights": str(weights), "freeze": ["!(fc.*|classifier.*)"]},
        "batch": {"global": 2},
        "lr": {"base": 0},
        "train": {"duration": "1 step", "checkpoint_every": "never"},
    }


def timms_logits(folder, images, **changes):
    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_data_config(changes, model=model))
    with torch.no_grad():
        return model(torch.stack([transform(image) for image in images])).numpy()


def assert_predicts_alike(ours, folder, images, columns=slice(None)):
    """Pillow rounds pixels to 8 bits. That must matter far less than the smallest other crop."""
    theirs = timms_logits(folder, images)
    slip = abs(timms_logits(folder, images, crop_pct=0.78) - theirs).max()
    assert abs(ours - theirs[:, columns]).max() < slip / 5


@pytest.mark.parametrize("architecture", ["resnet34", "mobilenetv2_050", "mnasnet_075"])
def test_a_folder_alone_gives_timms_predictions(lockstep, architecture):
    _, weights = saved(lockstep, architecture)
    run = lockstep.run(recipe_for(lockstep, weights))
    folder, images = pngs(lockstep, SIZES)
    assert_predicts_alike(lockstep.outputs(run, folder), weights, images, np.argsort(CLASSES))


@pytest.mark.parametrize(
    "data",
    [
        {},
        {"size": 40, "crop_fraction": 1, "interpolation": "bilinear", "normalize": {"mean": 0.5}},
        {"size": [36, 52], "crop_fraction": 0.9, "resize": "stretch"},
        {"channels": 1},
    ],
    ids=str,
)
def test_an_export_predicts_the_same_under_timms_transform(lockstep, data):
    _, weights = saved(lockstep, "mobilenetv2_035")
    run = lockstep.run(recipe_for(lockstep, weights, **data))
    assert lockstep("export", run.folder, "--for", "timm", "--out", "export").stderr == ""
    folder, images = pngs(lockstep, SIZES)
    images = [image.convert("L" if "channels" in data else "RGB") for image in images]
    assert_predicts_alike(lockstep.outputs(run, folder), lockstep.folder / "export", images)
    again = timm.create_model(f"local-dir:{lockstep.folder}/export", pretrained=True, num_classes=7)
    assert again.classifier.out_features == 7


@pytest.mark.parametrize(
    ("architecture", "arguments", "word"),
    [
        ("resnetblur18", {}, "resnetblur18"),
        ("resnet18", {"act_layer": "silu"}, "act_layer"),
        ("resnet18", {"output_stride": 8}, "output_stride"),
        ("resnet18", {"global_pool": "max"}, "global_pool"),
    ],
)
def test_another_network_with_the_same_tensors_is_refused(lockstep, architecture, arguments, word):
    _, weights = saved(lockstep, architecture, **arguments)
    assert_mentions(lockstep.refusal(recipe_for(lockstep, weights), "model.type=resnet"), word)


def test_every_key_of_timms_pretrained_cfg_is_known(lockstep):
    _, weights = saved(lockstep, "mobilenetv2_035")
    keys = timm.models.PretrainedCfg().to_dict(remove_null=False)
    unset = {key: "text" for key, value in keys.items() if value is None}
    unset |= {"label_names": CLASSES, "label_offset": 0, "state_dict": None}
    config = json.loads((weights / "config.json").read_text())
    config["pretrained_cfg"] = keys | unset
    (weights / "config.json").write_text(json.dumps(config))
    lockstep.plan(recipe_for(lockstep, weights))


def test_hugging_faces_shards_load(lockstep):
    model, weights = saved(lockstep, "mobilenetv2_035")
    recipe = recipe_for(lockstep, weights)
    whole = lockstep.run(recipe)
    (weights / "model.safetensors").unlink()
    save_torch_state_dict(model.state_dict(), weights, max_shard_size="500KB")
    assert len(list(weights.glob("model-*.safetensors"))) > 2
    assert lockstep.run(recipe).weights == whole.weights


@pytest.mark.parametrize("stated", [[], ["model.type=resnet"]], ids=str)
def test_a_resnet_of_transformers_with_other_sizes_is_refused(lockstep, stated):
    config = transformers.ResNetConfig(hidden_sizes=[8], depths=[1])
    transformers.ResNetForImageClassification(config).save_pretrained(lockstep.folder / "hub")
    refusal = lockstep.refusal(recipe_for(lockstep, lockstep.folder / "hub"), *stated)
    assert_mentions(refusal, "config.json", "sizes", "resnet50")

"""Weights come from timm and torchvision, and go back to them."""

import json
from collections import OrderedDict
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
from families import holding, mobile, resnet, settled, title, torchvision_model
from PIL import Image
from reference import arrays_of, as_torch, assert_same_outputs
from safetensors.torch import load_file
from sequential import sequential
from torchvision import transforms

from harness import EPSILON, plain, samples
from pictures import CLASSES, encoded, on_photos, photos, picture, write_files

ONE_STEP = {"duration": "1 step", "checkpoint_every": "never"}


def pngs(lockstep, sizes):
    """Two class folders of pictures with fine detail, and the pictures."""
    random = np.random.default_rng(0)
    images = []
    for seed, size in enumerate(sizes):
        noise = Image.fromarray(random.integers(256, size=(*size[::-1], 3), dtype="u1"))
        images.append(Image.blend(picture(seed, *size), noise, 0.3))
    files = {f"{min(i, 1)}/{i}.png": encoded(image, "PNG") for i, image in enumerate(images)}
    return write_files(lockstep.fresh("pngs"), files), images


def timms_inputs(model, images):
    """As the model's configuration says to prepare them, in float64."""
    config = timm.data.resolve_model_data_config(model)
    pixels = map(timm.data.create_transform(**config, normalize=False), images)
    mean, std = (torch.tensor(config[key], dtype=torch.float64) for key in ("mean", "std"))
    return (torch.stack(list(pixels)).double() / 255 - mean[:, None, None]) / std[:, None, None]


@pytest.fixture(scope="module")
def pretrained():
    try:
        patterns = ["*.json", "*.safetensors"]
        return Path(
            huggingface_hub.snapshot_download("timm/resnet18.a1_in1k", allow_patterns=patterns)
        )
    except OSError as error:
        pytest.skip(f"timm/resnet18.a1_in1k cannot be downloaded: {error}")


def test_a_pretrained_resnet_gives_timms_logits(lockstep, pretrained):
    model = timm.create_model(f"local-dir:{pretrained}", pretrained=True)
    model.pretrained_cfg |= {"input_size": (3, 64, 64), "crop_pct": 1}
    folder, images = pngs(lockstep, [(64, 64)] * 4)
    settings = resnet(18) | {"classes": 1000, "weights": str(pretrained)}
    recipe = on_photos(folder, size=64, crop_fraction=1) | {"model": settings, "train": ONE_STEP}
    run = holding(lockstep, recipe, "batch.global=2")
    assert "is new" not in run.result.stderr
    config = json.loads((pretrained / "config.json").read_text())["pretrained_cfg"]
    assert run.recipe["data"]["normalize"] == {key: config[key] for key in ("mean", "std")}
    assert_same_outputs(lockstep.outputs(run, folder), model, timms_inputs(model, images))


def test_a_fine_tuned_resnet_goes_back_to_timm(lockstep, pretrained):
    settings = resnet(18) | {"weights": str(pretrained), "freeze": ["!(layer4.1.*|fc.*)"]}
    recipe = on_photos(photos(lockstep, each=2), size=48, crop_fraction=1) | {"model": settings}
    run = lockstep.run(recipe, "train.checkpoint_every=never")
    assert "fc.weight is new" in run.result.stderr
    model = timm.create_model(f"local-dir:{lockstep.export(run)}", pretrained=True)
    assert model.pretrained_cfg["label_names"] == list(CLASSES)
    folder, images = pngs(lockstep, [(48, 48)] * 4)
    assert_same_outputs(lockstep.outputs(run, folder), model, timms_inputs(model, images))


@pytest.mark.parametrize(
    ("name", "kind"), [("mobilenetv2_100", "mobilenet_v2"), ("mnasnet_100", "mnasnet")]
)
def test_timms_names_load(lockstep, name, kind):
    x, y = samples(4, [40, 33, 3])
    torch.manual_seed(0)
    model = settled(timm.create_model(name, num_classes=3), as_torch(x))
    recipe = plain(lockstep.arrays(train=(x, y)), [], model=mobile(kind, 1), batch={"global": 4})
    run = holding(lockstep, recipe, lockstep.starting_from(arrays_of(model)))
    assert "model.weights" not in run.result.stderr
    logits = lockstep.outputs(run, recipe["data"]["train"]["images"])
    assert_same_outputs(logits, model, as_torch(x))


def fine_tuned(lockstep, settings, **data):
    """A run of one step, on pictures that it also returns with their folder."""
    folder, images = pngs(lockstep, [(33, 40)] * 4)
    normalize = {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.25]}
    x = (np.stack(images) / 255 - normalize["mean"]) / normalize["std"]
    torch.manual_seed(0)
    start = settled(torchvision_model(settings, 5), as_torch(x).float())
    recipe = on_photos(folder, size=[40, 33], normalize=normalize, **data)
    recipe |= {"model": settings | {"classes": 5}, "batch": {"global": 4}, "train": ONE_STEP}
    run = lockstep.run(recipe, lockstep.starting_from(arrays_of(start)), "lr.base=1e-4")
    return run, images, as_torch(x), lockstep.outputs(run, folder)


@pytest.mark.parametrize(
    "settings",
    [resnet(18), *(mobile("mobilenet_v2", w) for w in (0.5, 1.4)), mobile("mnasnet", 0.75)],
    ids=title,
)
def test_an_export_loads_in_torchvision_and_timm(lockstep, settings):
    run, images, x, logits = fine_tuned(lockstep, settings)
    model = torchvision_model(settings, 5)
    state = OrderedDict(load_file(lockstep.export(run) / "model.safetensors"))
    # torchvision's MNASNet asks for a version number, which safetensors has no place for.
    state._metadata = model.state_dict()._metadata
    model.load_state_dict(state, strict=True)
    assert_same_outputs(logits, model, x)

    out = lockstep.export(run, "--for", "timm")
    model = timm.create_model(f"local-dir:{out}", pretrained=True)
    model.load_state_dict(load_file(out / "model.safetensors"), strict=True)
    assert_same_outputs(logits, model, timms_inputs(model, images))


def test_an_export_of_a_grey_model_loads_in_timm(lockstep):
    x, y = samples(4, [33, 33, 1])
    data = lockstep.arrays(train=(x, y))
    run = lockstep.run(plain(data, [], model=resnet(18), batch={"global": 4}), "lr.base=1e-3")
    model = timm.create_model(f"local-dir:{lockstep.export(run)}", pretrained=True)
    assert_same_outputs(lockstep.outputs(run, data["train"]["images"]), model, as_torch(x))


@pytest.mark.parametrize(
    ("kind", "widths"),
    [("mobilenet_v2", [0.35, 0.5, 0.75, 1, 1.4]), ("mnasnet", [0.5, 0.75, 1, 1.4])],
)
def test_each_width_that_is_exported_for_timm_has_its_shapes(lockstep, kind, widths):
    data = lockstep.arrays(train=samples(8, [4, 4, 3]))
    for width in widths:
        run = lockstep.run(
            plain(data, [], model=mobile(kind, width)), "lr.base=0", "batch.global=2"
        )
        out = lockstep.export(run, "--for", "timm")
        name = json.loads((out / "config.json").read_text())["architecture"]
        with torch.device("meta"):
            model = timm.create_model(name, num_classes=3)
        model.load_state_dict(load_file(out / "model.safetensors"), strict=True, assign=True)


def test_an_export_of_a_list_of_layers_loads_in_a_sequential(lockstep):
    layers = [{"conv": {"channels": 4, "kernel": 3}}, {"group_norm": 2}, "silu", "batch_norm"]
    layers += ["flatten", "layer_norm", {"linear": 3}]
    x, y = samples(8, [7, 6, 3])
    data = lockstep.arrays(train=(x, y))
    run = lockstep.run(plain(data, layers))
    model = sequential(layers, (3, 7, 6))
    model.load_state_dict(load_file(lockstep.export(run) / "model.safetensors"), strict=True)
    assert_same_outputs(lockstep.outputs(run, data["train"]["images"]), model, as_torch(x))


SIZES = [(28, 28), (32, 32), (101, 67), (67, 101), (50, 32), (33, 200), (13, 9), (500, 375)]
BICUBIC = transforms.InterpolationMode.BICUBIC
FRAMINGS = {
    "crop": ({}, [transforms.Resize(28), transforms.CenterCrop(28)]),
    "0.875": ({"crop_fraction": 0.875}, [transforms.Resize(32), transforms.CenterCrop(28)]),
    "bicubic": (
        {"crop_fraction": 0.95, "interpolation": "bicubic"},
        [transforms.Resize(29, BICUBIC), transforms.CenterCrop(28)],
    ),
    "stretch": ({"resize": "stretch"}, [transforms.Resize((28, 28))]),
}


@pytest.mark.parametrize("name", FRAMINGS)
def test_validation_images_are_torchvisions(lockstep, name):
    """The model's outputs are its inputs. Pillow rounds to 8 bits after each of its two passes."""
    settings, steps = FRAMINGS[name]
    folder, images = pngs(lockstep, SIZES)
    data = {"format": "image_folder", "train": str(folder), "size": 28} | settings
    recipe = plain(data, [{"conv": {"channels": 3, "kernel": 1, "bias": False}}, "flatten"])
    start = lockstep.starting_from({"0.weight": np.eye(3, dtype="f4")[..., None, None]})
    outputs = lockstep.outputs(lockstep.run(recipe, start, "lr.base=0"), folder)
    prepare = transforms.Compose([*steps, transforms.ToTensor()])
    for image, found in zip(images, outputs, strict=True):
        levels = 255 * abs(found - prepare(image).numpy().ravel())
        assert levels.max() <= 1.25 + 255 * EPSILON, image.size
        assert levels.mean() < 0.35, image.size

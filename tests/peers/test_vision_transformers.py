"""ViT and DINOv2 against timm and transformers, and the image folders of transformers."""

import json
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
import transformers
from families import settled
from reference import as_torch, assert_agrees, assert_same_outputs
from safetensors.torch import save_file
from test_exchange import pngs
from timm.models._hub import save_config_for_hf

from harness import plain, samples

TINY = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 4}
TIMMS = {"embed_dim": 32, "depth": 2, "num_heads": 2, "patch_size": 4, "mlp_ratio": 1.5}
CONFIGS = {
    "vit": lambda **keys: transformers.ViTConfig(**TINY, intermediate_size=48, **keys),
    "dinov2": lambda **keys: transformers.Dinov2Config(**TINY, mlp_ratio=2, **keys),
}
KINDS = ["timm", *CONFIGS]
# Scaled to a shorter side of 40, these have margins of each remainder by 4 around a crop of 32.
SIZES = [(80, 80), (82, 80), (80, 84), (86, 80), (80, 86), (31, 90)]
LABELS = {"id2label": {0: "1", 1: "0"}}  # the other way round than the folders of `pngs`


def lively(model):
    """No bias is 0 and no factor 1, and attention is far from uniform."""
    for name, weight in model.named_parameters():
        weight.data = torch.randn_like(weight) * (0.2 if "embed" not in name else 0.1)
        weight.data += weight.ndim == 1 and "bias" not in name
    return model.eval()


def giving_logits(model):
    model.register_forward_hook(lambda module, inputs, output: output.logits)
    return model


def saved(lockstep, kind, size=12, classes=3, **keys):
    """A tiny classifier, and the folder that its library saves."""
    torch.manual_seed(0)
    folder = lockstep.fresh("hub", make=True)
    if kind != "timm":
        config = CONFIGS[kind](image_size=size, num_labels=classes, **keys)
        model = lively(transformers.AutoModelForImageClassification.from_config(config))
        model.save_pretrained(folder)
        return giving_logits(model), folder
    arguments = TIMMS | {"img_size": size} | keys
    model = lively(timm.create_model("vit_tiny_patch16_224", num_classes=classes, **arguments))
    framing = {"input_size": (3, size, size)}
    save_config_for_hf(model, folder / "config.json", model_args=arguments, data_config=framing)
    save_file(model.state_dict(), folder / "model.safetensors")
    return model, folder


def loaded(kind, folder, **arguments):
    """Strictly: timm always is."""
    if kind == "timm":
        return timm.create_model(f"local-dir:{folder}", pretrained=True, **arguments).eval()
    model, report = transformers.AutoModelForImageClassification.from_pretrained(
        folder, output_loading_info=True
    )
    assert not any(report.values()), report
    return giving_logits(model)


def on_arrays(lockstep, folder, data, micro=2, **model):
    model |= {"weights": str(folder), "classes": 3}
    recipe = plain(lockstep.arrays(train=data), [], model=model)
    recipe["data"]["normalize"] = {"mean": 0, "std": 1}
    return recipe | {"batch": {"global": len(data[0]), "micro": micro}, "lr": {"base": 4}}


def compare(lockstep, kind, precision, micro=2, config=None, **settings):
    model, folder = saved(lockstep, kind, **config or {})
    x, y = samples(4, [12, 12, 3])
    recipe = on_arrays(lockstep, folder, (x, y), micro, **settings)
    recipe["train"]["precision"] = precision
    run = lockstep.run(recipe)
    # In memory, transformers has other names than in its files.
    trained = loaded(kind, lockstep.export(run))
    tensors = {name: tensor.numpy() for name, tensor in trained.state_dict().items()}
    renamed = SimpleNamespace(tensors=tensors, series=run.series)
    slack = assert_agrees(renamed, model, recipe, [4], (as_torch(x), torch.tensor(y)), nudges=1)
    assert np.median(list(slack.values())) < {"fp32": 1e-4, "bf16": 0.5}[precision]
    logits = lockstep.outputs(lockstep.run(recipe, "lr.base=0"), lockstep.array(x))
    assert_same_outputs(logits, model, as_torch(x), precision)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("kind", KINDS)
def test_logits_and_gradients(lockstep, kind, precision):
    compare(lockstep, kind, precision)


@pytest.mark.parametrize("kind", KINDS)
def test_one_sample_at_a_time_and_no_bias_for_attention(lockstep, kind):
    """So small a drop_path drops nothing, but its branches are built as if it did."""
    compare(lockstep, kind, "fp32", micro=1, config={"qkv_bias": False}, drop_path=1e-9)


@pytest.mark.parametrize(("kind", "precision"), [("timm", "bf16"), ("dinov2", "fp32")])
def test_logits_and_gradients_on_a_simulated_gpu(lockstep, kind, precision):
    compare(lockstep.simulating(1), kind, precision)


@pytest.mark.parametrize("shape", [(12, 12), (33, 33), (28, 12)], ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_positions_are_resized_as_the_library_does_it(lockstep, kind, shape):
    model, folder = saved(lockstep, kind, size=20)
    x, y = samples(4, [*shape, 3])
    run = lockstep.run(on_arrays(lockstep, folder, (x, y)), "lr.base=0")
    if kind == "timm":
        model = loaded(kind, folder, img_size=shape)
    options = {"interpolate_pos_encoding": True} if kind == "vit" else {}
    with torch.no_grad():
        theirs = model(as_torch(x), **options)
        np.testing.assert_allclose(lockstep.outputs(run, lockstep.array(x)), theirs, atol=2e-5)
        if kind != "dinov2" or shape[0] == shape[1]:
            exported = loaded(kind, lockstep.export(run))(as_torch(x))
            np.testing.assert_allclose(exported, theirs, atol=2e-5)


def prepared(folder, images):
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    return processor(images, return_tensors="pt").pixel_values


def assert_predicts_alike(ours, model, pixels):
    """Pillow rounds pixels a little otherwise. That must matter far less than a shift by one."""
    with torch.no_grad():
        theirs = model(pixels).numpy()
        slips = abs(model(pixels.roll(1, 3)).numpy() - theirs).max(1)
    assert abs(ours - theirs).max() < np.median(slips) / 5


def on_photos(folder, weights):
    recipe = plain({"format": "image_folder", "train": str(folder)}, [], lr={"base": 0})
    return recipe | {"model": {"weights": str(weights)}, "batch": {"global": 2}}


PROCESSORS = [
    {"size": 32, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]},
    {"image_processor_type": "BitImageProcessor", "size": 40, "crop_size": 32, "resample": 2},
    {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 32, "crop_pct": 0.8},
    {"image_processor_type": "DeiTImageProcessor", "size": 40, "crop_size": 32},
    {"size": {"height": 32, "width": 32}, "rescale_factor": 2 / 255, "do_normalize": False},
]


@pytest.mark.parametrize("processor", PROCESSORS, ids=["vit", "bit", "convnext", "deit", "scale"])
def test_a_folder_alone_gives_the_predictions_of_transformers(lockstep, processor):
    model, weights = saved(lockstep, "vit", size=32, classes=2, **LABELS)
    (weights / "preprocessor_config.json").write_text(json.dumps(processor))
    folder, images = pngs(lockstep, SIZES)
    pixels = prepared(weights, images)
    said = json.loads(lockstep("predict", weights, folder, "--json").stdout)
    assert_predicts_alike(np.array([entry["outputs"] for entry in said]), model, pixels)
    assert all(entry["class"] == "10"[np.argmax(entry["outputs"])] for entry in said)
    export = lockstep.export(lockstep.run(on_photos(folder, weights)))
    np.testing.assert_allclose(prepared(export, images), pixels, atol=1e-6)
    assert loaded("vit", export).config.id2label == {0: "0", 1: "1"}


def test_a_resnet_of_transformers(lockstep):
    sizes = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
    torch.manual_seed(0)
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(**sizes, **LABELS))
    folder, images = pngs(lockstep, SIZES)
    weights = lockstep.fresh("hub")
    transformers.ConvNextImageProcessor(size=32, crop_pct=0.8).save_pretrained(weights)
    pixels = prepared(weights, images)
    settled(model, pixels).eval().save_pretrained(weights)
    run = lockstep.run(on_photos(folder, weights), "model.freeze=resnet.*")
    assert_predicts_alike(lockstep.outputs(run, folder)[:, ::-1], giving_logits(model), pixels)
    exported = loaded("resnet", lockstep.export(run))
    with torch.no_grad():
        np.testing.assert_allclose(exported(pixels).flip(1), model(pixels), atol=1e-6)


def test_a_backbone_without_a_head_gets_one(lockstep):
    model, _ = saved(lockstep, "vit")
    backbone = transformers.ViTModel(model.config)
    backbone.save_pretrained(folder := lockstep.fresh("hub"))
    run = lockstep.run(on_arrays(lockstep, folder, samples(4, [12, 12, 3])), "lr.base=0")
    assert "pooler.* is another task's head" in run.result.stderr
    for name, tensor in loaded("vit", lockstep.export(run)).vit.state_dict().items():
        assert torch.equal(tensor, backbone.state_dict()[name]), name


def test_the_published_dinov2(lockstep):
    """It has no head, so the library gets the one that Lockstep drew."""
    name = "facebook/dinov2-small"
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    folder, images = pngs(lockstep, [(343, 256), (300, 421)])
    pixels = prepared(name, images)
    home = {"HF_HUB_CACHE": huggingface_hub.constants.HF_HUB_CACHE}
    run = lockstep.run(on_photos(folder, f"hf://{name}"), "model.freeze=dinov2.*", env=home)
    exported = loaded("dinov2", lockstep.export(run))
    model.classifier = exported.classifier
    assert_predicts_alike(lockstep.outputs(run, folder), giving_logits(model), pixels)
    with torch.no_grad():
        np.testing.assert_allclose(exported(pixels[:1]), model(pixels[:1]), atol=1e-4)

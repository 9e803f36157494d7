"""Images, bf16, fine-tuning, trust ratios and regression keep the promise of the same bytes."""

import numpy as np
import pytest
from jobs import assert_same_everywhere

from harness import EPSILON, plain, reads_dicom, samples, small
from image_files import write_dicom, write_tiff
from pictures import cut_off, encoded, on_photos, photos, picture, write_files

AUGMENTATIONS = [
    "random_resized_crop",
    {"random_crop": 2},
    "random_flip",
    "random_vertical_flip",
    {"random_rotation": 20},
    {"color_jitter": {"brightness": 0.3, "contrast": 0.3, "saturation": 0.3, "hue": 0.1}},
    "trivial_augment",
    "rand_augment",
    "random_erasing",
    "mixup",
    "cutmix",
]


def conv(channels, **settings):
    return {"conv": {"channels": channels, "kernel": 3, "padding": 1} | settings}


LAYERS = [
    *[conv(8, stride=2), "batch_norm", "relu6"],
    {"residual": [conv(8, groups=8), {"group_norm": 2}, "silu", conv(8), "batch_norm"]},
    *["layer_norm", "gelu", {"max_pool": 2}, "flatten", {"dropout": 0.2}, {"linear": 3}],
]


def augmented(lockstep):
    recipe = on_photos(photos(lockstep), valid="25%", augment=AUGMENTATIONS)
    return recipe | {"model": {"layers": LAYERS}}


BF16, FROZEN = "train.precision=bf16", "model.freeze=[0.*, 1.*, 3.layers.3.weight]"
LARS = "optimizer={type: lars, momentum: 0.9, weight_decay: 0.01, trust_coefficient: 1}"
LAMB = "optimizer={type: lamb, weight_decay: 0.01}"
VARIANTS = {
    "fp32": [],
    "bf16": [BF16],
    "frozen, with class weights": [FROZEN, "loss.class_weights=[0.3, 1, 7]"],
    "lars": [LARS, "train.clip_norm=0.5"],
    "lamb, frozen, balanced and in bf16": [LAMB, FROZEN, BF16, "loss.class_weights=balanced"],
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_photos_with_every_augmentation(on_each_backend, variant):
    assert_same_everywhere(on_each_backend, augmented(on_each_backend), *VARIANTS[variant])


def test_tf32(on_gpus):
    gpus = on_gpus(3)
    assert_same_everywhere(gpus, augmented(gpus), "train.precision=tf32")


def test_each_augmentation_and_setting_is_at_work(lockstep):
    recipe = augmented(lockstep)
    fewer = [[a for a in AUGMENTATIONS if a != left_out] for left_out in AUGMENTATIONS]
    changes = [[f"data.augment={augment}"] for augment in fewer] + list(VARIANTS.values())
    assert len({lockstep.run(recipe, *change).weights for change in changes}) == len(changes)


@pytest.mark.parametrize("optimizer", [LARS, LAMB], ids=["lars", "lamb"])
def test_the_norm_of_a_tensor_that_devices_share(on_each_backend, optimizer):
    recipe = small(model={"layers": ["flatten", {"linear": 150}, "relu", {"linear": 4}]})
    assert_same_everywhere(on_each_backend, recipe, optimizer, "train.duration=3 steps")


@pytest.mark.parametrize("family", ["mobilenet_v2", "mnasnet"])
def test_a_family_in_bf16(lockstep, family):
    recipe = small(model={"type": family, "width": 0.1}, batch={"global": 6, "micro": 2})
    assert_same_everywhere(lockstep, recipe, BF16, "data.size=33", "train.duration=3 steps")


@pytest.mark.parametrize(
    "model",
    [
        {"type": "convnext", "width": 4, "depths": [1, 2, 1, 1]},
        {"type": "efficientnet", "width": 0.1, "depth": 0.25},
    ],
    ids=lambda model: model["type"],
)
def test_a_family_that_drops_paths(on_each_backend, model):
    recipe = small(model=model | {"drop_path": 0.5}, batch={"global": 6, "micro": 2})
    fewer = ["data.size=32", "data.samples=10", "train.duration=2 steps"]
    assert_same_everywhere(on_each_backend, recipe, *fewer, resume_from=1)


def test_a_cache_and_pictures_of_16_bits(lockstep):
    recipe = augmented(lockstep)
    (lockstep.folder / recipe["data"]["train"] / "ant/8.png").write_bytes(
        encoded(picture(0), "PNG")
    )
    assert_same_everywhere(lockstep, recipe, "data.cache=cache")


def test_a_table_of_patients_images_in_every_format(on_each_backend):
    deep = np.random.default_rng(0).integers(4096, size=(8, 20, 24, 1), dtype="u2")
    files = {f"{i}.tif": write_tiff(pixels, tile=(16, 16)) for i, pixels in enumerate(deep)}
    files |= {f"{i}.webp": encoded(picture(i), "WebP") for i in range(8, 24)}
    if reads_dicom():
        files |= {f"IM{i}": write_dicom(pixels[..., 0]) for i, pixels in enumerate(deep)}
    rows = "".join(f"{name},{i % 3},p{i // 2}\n" for i, name in enumerate(files))
    folder = write_files(on_each_backend.fresh("scans"), files)
    (folder / "scans.csv").write_text(f"image,label,patient\n{rows}")
    columns = {"image": "image", "label": "label", "group": "patient"}
    settings = {"valid": "25%", "augment": ["random_resized_crop"], "columns": columns}
    recipe = on_photos(folder / "scans.csv", format="table", **settings)
    assert assert_same_everywhere(on_each_backend, recipe).recipe["data"]["bit_depth"] == 12


def test_an_archive_whose_arrays_are_resized(on_each_backend):
    x = np.random.default_rng(0).integers(1024, size=(24, 7, 9), dtype="u2")
    np.savez_compressed(path := on_each_backend.fresh("set", ".npz"), x=x, y=np.arange(24) % 3)
    recipe = on_photos(path, format="npz", valid="25%", channels=3, augment=["random_flip"])
    assert_same_everywhere(on_each_backend, recipe)


def test_damaged_images_are_replaced_and_counted_alike(on_each_backend):
    train, valid = photos(on_each_backend), photos(on_each_backend, each=3, seed=1)
    for path in (train / "ant/1.jpg", train / "cat/7.jpg", valid / "bee/2.jpg"):
        cut_off(path)
    recipe = on_photos(train, valid=str(valid), on_error="replace")
    run = assert_same_everywhere(on_each_backend, recipe, resume_from=5)
    assert run.summary["damaged_samples"] == 2 * 2
    assert [run.summary["valid"][key] for key in ("samples", "damaged_samples")] == [8, 1]
    for name in ("ant/1.jpg", "cat/7.jpg", "bee/2.jpg"):
        assert run.result.stderr.count(name) == 1


@pytest.mark.parametrize(("size", "calm_steps"), [(1, 0), (1e7, 0), (1e7, 2), (1e12, 2)])
def test_regression_on_raw_targets(on_each_backend, size, calm_steps):
    """The step that meets the large targets is repeated with fewer fraction bits."""
    x, y = samples(48, [5])[0], samples(48, [2], seed=1)[0]
    y[8 * calm_steps :] *= size
    weight = samples(2, [5], seed=2)[0]
    data = on_each_backend.arrays(train=(x, y), valid=(x[-11:], y[-11:]))
    recipe = plain(data, [{"linear": {"features": 2, "bias": False}}], loss="mse")
    start = on_each_backend.starting_from({"0.weight": weight})
    overrides = [start, "lr.base=0.1", "train.duration=1 epoch"]
    run = assert_same_everywhere(on_each_backend, recipe, *overrides, resume_from=calm_steps + 1)
    assert run.summary["repeated_steps"] == (size > 1)

    weight, rounding = weight.astype("f8"), 16 * EPSILON
    for step, loss in enumerate(run.series("loss")):
        rows = slice(8 * step, 8 * step + 8)
        error = x[rows] @ weight.T - y[rows]
        assert loss == pytest.approx(np.mean(error**2), rel=rounding)
        weight -= 0.1 * 2 * error.T @ x[rows] / error.size
    assert run.tensors["0.weight"] == pytest.approx(weight, abs=rounding * size)
    valid = run.summary["valid"]
    assert valid["loss"] == pytest.approx(np.mean((x @ weight.T - y)[-11:] ** 2), rel=rounding)
    assert valid["samples"] == 11
    assert valid["accuracy"] is None


def test_regression_in_bf16_on_targets_that_grow(on_each_backend):
    x, y = samples(48, [6, 6, 3])[0], samples(48, [3], seed=1)[0]
    y *= np.repeat([1, 1, 1e8, 1e8, 1e15, 1e15], 8)[:, None]
    data = on_each_backend.arrays(train=(x, y), valid=(x[:5], y[:5]))
    recipe = plain(data, LAYERS, loss="mse", optimizer="adamw")
    overrides = [BF16, "lr.base=0.01", "train.duration=1 epoch"]
    run = assert_same_everywhere(on_each_backend, recipe, *overrides, resume_from=3)
    assert run.summary["repeated_steps"] == 2

"""What someone who comes from PyTorch tries first, and is told."""

import shutil

import numpy as np
import pytest

from harness import assert_mentions, plain, samples, small
from pictures import on_photos, photos


@pytest.mark.parametrize(
    ("override", "advice"),
    [
        ("optimizer.lr=0.1", "did you mean lr.base?"),
        ("batch.size=16", "did you mean global?"),
        ("train.epochs=3", "did you mean duration?"),
        ("model.pretrained=true", "did you mean weights?"),
        ("parallel.backend=gpu", "cuda"),
        ("parallel.devices=0", "[0]"),
        ("model.layers.2=adaptive_avg_pool", "global_avg_pool"),
        ("model.freeze=!(0.*)", "needs quotes"),
        ("model.weights=timm/resnet18.a1_in1k", "hf:"),
        ("data.augment=[random_rotation: -5]", "[lowest, highest]"),
        ("data.augment=[color_jitter: {contrast: [2, 1]}]", "[lowest, highest]"),
        ("data.augment=[color_jitter]", "it would change nothing"),
        ("data.augment=[random_crop: 8]", "the number is the padding"),
    ],
)
def test_a_habit_from_elsewhere_is_refused_with_the_way_here(lockstep, override, advice):
    assert_mentions(lockstep.refusal(small(), override), advice)


def test_mixing_needs_a_partner_in_the_micro_batch(lockstep):
    refusal = lockstep.refusal(small(), "data.augment=[mixup]", "batch.micro=1")
    assert_mentions(refusal, "data.augment", "raise batch.micro")


def test_help_knows_a_choice(lockstep):
    assert "model.type" in lockstep("help", "resnet").stdout


@pytest.mark.parametrize(
    ("override", "warning"),
    [
        ("data.classes=3", "4 outputs, but the data's labels go up to only 2"),
    ],
)
def test_a_likely_slip_is_a_warning(lockstep, override, warning):
    assert sound(lockstep) == ""
    (found,) = sound(lockstep, override).splitlines()
    assert warning in found


def test_labels_that_count_from_one_are_a_warning(lockstep):
    inputs, labels = samples(16, [4])
    recipe = plain(lockstep.arrays(train=(inputs, labels + 1)), [{"linear": 4}])
    assert "labels count from 0" in "".join(lockstep.plan(recipe)["warnings"])


def test_a_head_for_other_classes_is_made_anew(lockstep):
    old = lockstep.run(on_photos(photos(lockstep)))
    other = on_photos(photos(lockstep, classes=("ant", "dog", "elk")))
    plan = lockstep("plan", lockstep.recipe(other), f"model.weights={old.folder}").stdout
    assert 'is new, as class 1 was "bee" and is now "dog"' in plan


def test_weights_for_rgb_serve_grey_images(lockstep):
    folder = photos(lockstep)
    old = lockstep.run(on_photos(folder, normalize={"mean": [0.1, 0.2, 0.6], "std": [1, 2, 3]}))
    run = lockstep.run(on_photos(folder, channels=1), f"model.weights={old.folder}", "lr.base=0")
    assert_mentions(run.result.stderr, "0.weight is summed over its colours")
    red, green, blue = np.split(old.tensors["0.weight"], 3, axis=1)
    np.testing.assert_array_equal(run.tensors["0.weight"], red + green + blue)
    assert run.recipe["data"]["normalize"] == {"mean": pytest.approx(0.3), "std": 2}


def test_eval_refuses_when_the_held_out_part_has_moved(lockstep):
    folder = photos(lockstep)
    run = lockstep.run(on_photos(folder, valid="25%"), "parallel.devices=1")
    assert lockstep("eval", run.folder).stderr == ""
    warning = lockstep("eval", run.folder, f"data.test={folder}").stderr
    assert "--split test" in warning
    assert "trained on" not in warning
    shutil.copy(folder / "ant/1.jpg", folder / "ant/00.jpg")
    assert "may have been trained on" in lockstep("eval", run.folder, status=2).stderr


def test_an_override_that_saved_weights_would_ignore_is_refused(lockstep):
    folder = photos(lockstep)
    run = lockstep.run(on_photos(folder, valid="25%"))
    for words in (
        ["eval", run.folder, "model.weights=x"],
        ["predict", run.folder, folder, "data.size=9"],
    ):
        assert "would have no effect" in lockstep(*words, status=2).stderr


def test_class_weights_have_no_scale(lockstep):
    weights = [1, 2, 3, 4]
    tiny = [weight * 2.0**-60 for weight in weights]
    runs = [lockstep.run(small(loss={"class_weights": each})) for each in (weights, tiny)]
    assert runs[0].weights == runs[1].weights != lockstep.run(small()).weights


def sound(lockstep, *overrides):
    """The warnings about a recipe that has none without the overrides."""
    recipe = small(batch={"global": 32, "micro": 8}, parallel={"devices": 1})
    return "\n".join(lockstep.plan(recipe, *overrides)["warnings"])


SCALED = ["lr.base_batch=4", "lr.scaling=linear"]
PER_DEVICE = ["batch.per_device=8", "parallel.devices=4"]


@pytest.mark.parametrize(
    ("mistake", "warning", "remedy"),
    [
        (["train.duration=900 steps"], "is 300 epochs", ["train.duration=300 epochs"]),
        (PER_DEVICE, "lr.base_batch=8 and lr.scaling=sqrt", ["lr.base_batch=8", "lr.scaling=sqrt"]),
        ([*SCALED, "lr.warmup=0 steps"], "8 times lr.base and has no warm-up", ["lr.warmup=5%"]),
        (["batch.micro=2"], "tiny groups of 2", ["batch.micro=8"]),
        (["batch.norm_group=4"], "raise batch.norm_group", ["model.layers.1=relu"]),
        (["batch.norm_group=2"], "tiny groups of 2", ["model.freeze=['1.*']"]),
        (
            ["batch.global=48", "batch.micro=16", "parallel.devices=2"],
            "25% of each step; batch.micro=12",
            ["batch.micro=12"],
        ),
    ],
)
def test_a_classic_mistake_is_a_warning(lockstep, mistake, warning, remedy):
    assert sound(lockstep) == ""
    assert warning in sound(lockstep, *mistake)
    assert warning not in sound(lockstep, *mistake, *remedy)


@pytest.mark.parametrize(
    ("batch", "override", "effect"),
    [
        ({"global": 64, "micro": 16}, "batch.micro=8", "from groups of 16 to groups of 8"),
        (
            {"global": 64, "micro": 16, "norm_group": 16},
            "batch.micro=8 batch.norm_group=8",
            "alters BatchNorm",
        ),
        ({"global": 32, "micro": 8}, "batch.global=64", "64 samples a step for 32"),
        ({"global": 12}, "batch.global=96 batch.micro=12", "the rate may need tuning"),
    ],
)
def test_gpus_without_a_micro_batch_head_the_plan(lockstep, batch, override, effect):
    gpus, recipe = lockstep.simulating(8), small(batch=batch)
    plan = gpus.plan(recipe)
    idle = plan["notes"][0]["text"]
    assert_mentions(idle, f"only {plan['devices']} of the 8 GPUs", f"; {override} would", effect)
    assert f"\n\nidle     {idle}\n" in gpus("plan", gpus.recipe(recipe)).stdout
    busy = gpus.plan(recipe, *override.split())
    assert busy["shards_per_device"] == [1] * 8
    assert "idle" not in [note["subject"] for note in busy["notes"]]


@pytest.mark.parametrize(
    ("mistake", "offered", "withheld"),
    [
        (["model.depht=18"], "layers", "depth"),
        (["model={type: resnet, depht: 18}"], "did you mean depth?", "hidden_size"),
        (["optimizer={type: sgd, beta: 1}"], "momentum", "betas"),
        (["optimizer.momentun=1"], "betas", "momentum"),
        (["momentum=0.9"], "optimizer", "optimizer.momentum"),
        (["data={format: table, columns: {text: a, label: b}, zz: 1}"], "tokenizer", "augment"),
        (["data={format: table, columns: {image: a, label: b}, zz: 1}"], "augment", "tokenizer"),
        (["optimizer={type: sdg, momentun: 1}"], "did you mean momentum?", "optimizer.type"),
    ],
)
def test_an_unknown_key_suggests_only_keys_that_apply(lockstep, mistake, offered, withheld):
    message = lockstep.refusal(small(), *mistake)
    assert offered in message
    assert withheld not in message


def test_a_last_sigmoid_is_a_warning(lockstep):
    assert "takes logits" in sound(lockstep, "model.layers=[flatten, linear: 4, sigmoid]")


def test_a_small_loss_keeps_its_digits(lockstep):
    inputs = np.zeros((8, 1), "f4")
    data = lockstep.arrays(train=(inputs, inputs + 2e-3), valid=(inputs, inputs + 2e-3))
    recipe = plain(data, [{"linear": {"features": 1, "bias": False}}], loss={"type": "mse"})
    result = lockstep.run(recipe).result
    assert "loss 4.000e-06" in result.stderr
    assert result.stdout.count("loss 4e-06") == 2


def test_a_list_of_images_is_no_image_folder(lockstep):
    assert "format: table" in lockstep.refusal(on_photos(lockstep.file(b"a.jpg,cat", ".csv")))

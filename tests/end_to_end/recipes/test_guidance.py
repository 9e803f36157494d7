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
        ("train.gradient_accumulation_steps=4", "did you mean batch.global?"),
        ("train.max_grad_norm=1", "did you mean clip_norm?"),
        ("device=cpu", "did you mean parallel.backend?"),
        ("lr=0.1", "did you mean lr.base?"),
        ("batch=16", "did you mean batch.global?"),
        ("PHOTOS=x", "environment variable"),
        ("--epochs=3", "no dashes"),
        ("--output=x", "--out;"),
        (".", "data.train=PATH"),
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
        (["data={format: table, columns: {text: a, label: b}, zz: 1}"], "tokenizer", "bit_depth"),
        (["model={type: vit}", "data.path=x"], "workers", "drop_path"),
        (["data={format: text, mask_rat: 1}", "model={type: gpt2}"], "tokenizer", "mask_rate"),
        (["data={format: text}", "model={type: gpt2}", "mask_rate=1"], "seed", "data.mask_rate"),
        (["data={format: text, mask_rat: 1}", "model={type: bert}"], "mean mask_rate?", "augment"),
        (
            ["data={format: table, columns: {text: a, label: b}, zz: 1}", "model={type: bert}"],
            "tokenizer",
            "mask_rate",
        ),
        (["task=regression", "loss.label_smothing=1"], "type", "label_smoothing"),
        (["task=multilabel", "loss.zz=1"], "class_weights", "label_smoothing"),
        (["label_smoothing=1"], "did you mean loss.label_smoothing?", "mask_rate"),
        (["train.idle_steps=1"], "duration", "optimizer.eps"),
    ],
)
def test_an_unknown_key_suggests_only_keys_that_apply(lockstep, mistake, offered, withheld):
    message = lockstep.refusal(small(), *mistake)
    assert offered in message
    assert withheld not in message


TABLE = b"x,label\n" + b"".join(b"%d,%d\n" % (i, i % 2) for i in range(16))


@pytest.mark.parametrize(
    ("task", "ending", "reason"),
    [
        ("classification", ["sigmoid"], "takes logits"),
        ("classification", ["tanh", {"dropout": 0.1}, "flatten"], "takes logits"),
        ("classification", ["relu"], None),
        ("classification", ["sigmoid", {"linear": "auto"}], None),
        ("multilabel", ["relu"], "takes logits"),
        ("regression", ["relu"], "standardised"),
    ],
)
def test_a_last_activation_that_the_loss_does_not_expect_is_refused(lockstep, task, ending, reason):
    data = {"format": "table", "train": lockstep.file(TABLE, ".csv"), "columns": {"label": "label"}}
    recipe = plain(data, [{"linear": "auto"}, *ending], task=task)
    if reason:
        assert_mentions(lockstep.refusal(recipe), "model.layers", f"a {ending[0]},", reason)
    else:
        assert lockstep.plan(recipe)["warnings"] == []


def test_a_sigmoid_may_bound_an_array_of_targets(lockstep):
    inputs = np.zeros((8, 1), "f4")
    recipe = plain(lockstep.arrays(train=(inputs, inputs)), [{"linear": 1}, "sigmoid"])
    assert lockstep.plan(recipe, "task=regression")["warnings"] == []


def test_a_run_that_ends_in_a_sigmoid_still_opens(lockstep):
    run = lockstep.run(small(model={"layers": ["flatten", {"linear": 4}, "identity"]}))
    recipe = run.folder / "recipe.yaml"
    recipe.write_text(recipe.read_text().replace("identity", "sigmoid"))
    assert lockstep.score(run)["samples"] == 24
    assert "takes logits" in lockstep.run(recipe).result.stderr


@pytest.mark.parametrize(
    ("conv", "word", "numbers"),
    [
        ({"kernel": 3}, "same", 1),
        ({"kernel": [5, 2], "dilation": 2}, "same", [4, 1]),
        ({"kernel": 3, "stride": 2}, "valid", 0),
    ],
)
def test_padding_takes_pytorchs_words(lockstep, conv, word, numbers):
    def run(padding):
        layers = [{"conv": conv | {"channels": 2, "padding": padding}}, "flatten", {"linear": 4}]
        return lockstep.run(small(model={"layers": layers}))

    worded = run(word)
    assert worded.weights == run(numbers).weights
    assert lockstep.score(worded)["loss"] == worded.summary["valid"]["loss"]


@pytest.mark.parametrize(("change", "advice"), [("kernel=4", "odd"), ("stride=2", "stride of 1")])
def test_padding_that_cannot_be_the_same_is_refused(lockstep, change, advice):
    words = [f"model.layers.0.conv.{each}" for each in ("padding=same", change)]
    assert_mentions(lockstep.refusal(small(), *words), "conv.padding", advice)


def test_the_plan_folds_equal_blocks(lockstep):
    model = {
        "type": "vit",
        "num_hidden_layers": 5,
        "hidden_size": 16,
        "num_attention_heads": 2,
        "patch_size": 4,
    }
    recipe = small(model=model)
    blocks = [row for row in lockstep.plan(recipe)["layers"] if row["kind"] == "block"]
    assert len(blocks) == 5
    table = lockstep("plan", lockstep.recipe(recipe)).stdout.splitlines()
    (line,) = [line for line in table if " x block" in line]
    assert_mentions(line, "blocks.1 to 3", "3 x block", f"{3 * blocks[1]['parameters']:,}")
    assert not [line for line in table if line.startswith("blocks.2")]


def test_a_slip_on_the_command_line_gets_the_right_words(lockstep):
    recipe = lockstep.recipe(small())
    run = lockstep.run(recipe)
    onnx = lockstep.export(run, "--for", "onnx")
    table = lockstep.file(TABLE, ".csv")
    for words, advice in [
        (["train", recipe], "did you mean run?"),
        ([recipe], "`lockstep run "),
        (["run", recipe.with_suffix("")], "did you mean"),
        (["run", run.folder], "lockstep resume"),
        (["eval", run.folder, table], "data.valid=PATH"),
        (["predict", table, run.folder], "the run first"),
        (["predict", onnx, table], "ONNX is for other runtimes"),
        (["predict", onnx / "model.onnx", table], "ONNX is for other runtimes"),
        (["predict", lockstep.file(b"PK\3", ".pt"), table], "only as safetensors"),
        (["predict", run.folder, table, "--max_new_tokens=8"], "--tokens;"),
        (["export", run.folder, "--out", "model.onnx"], "--for onnx"),
        (["export", run.folder, "--out", "model.gguf"], "leave out .gguf"),
    ]:
        assert advice in lockstep(*words, status=2).stderr


def test_a_small_loss_keeps_its_digits(lockstep):
    inputs = np.zeros((8, 1), "f4")
    data = lockstep.arrays(train=(inputs, inputs + 2e-3), valid=(inputs, inputs + 2e-3))
    recipe = plain(data, [{"linear": {"features": 1, "bias": False}}], loss={"type": "mse"})
    result = lockstep.run(recipe).result
    assert "loss 4.000e-06" in result.stderr
    assert result.stdout.count("loss 4e-06") == 2


def test_a_list_of_images_is_no_image_folder(lockstep):
    assert "format: table" in lockstep.refusal(on_photos(lockstep.file(b"a.jpg,cat", ".csv")))

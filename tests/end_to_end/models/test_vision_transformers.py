"""ViT and DINOv2, and the folders that transformers has for image models."""

import json
import re

import pytest
from jobs import on

from harness import ROOT, assert_mentions, small, tensor_file
from pictures import photos

SIZES = {"num_hidden_layers": 2, "hidden_size": 16, "num_attention_heads": 2, "patch_size": 4}
MODELS = {
    "timm": SIZES | {"type": "vit", "intermediate_size": 24},
    "transformers": SIZES | {"type": "vit", "intermediate_size": 24, "names": "transformers"},
    "dinov2": SIZES | {"type": "dinov2", "mlp_ratio": 2},
}
RANDOM = ["drop_path", "hidden_dropout_prob", "attention_probs_dropout_prob"]


def tiny(kind, **model):
    recipe = small(model=MODELS[kind] | model, batch={"global": 6, "micro": 2})
    recipe["train"]["duration"] = "2 steps"
    return recipe


def starting_from(weights, **model):
    return tiny("timm") | {"model": {"weights": str(weights)} | model}


@pytest.mark.parametrize("kind", ["timm", "dinov2"])
def test_the_promise(on_each_backend, kind):
    lockstep, recipe = on_each_backend, tiny(kind, **dict.fromkeys(RANDOM, 0.3))
    one = lockstep.run(recipe, *on(1, "threads"))
    assert lockstep.run(recipe, *on(3, "processes"), "model.recompute=true").weights == one.weights


@pytest.mark.parametrize("key", RANDOM)
def test_a_samples_random_masks_do_not_depend_on_its_micro_batch(lockstep, key):
    def first_loss(rate, micro):
        run = lockstep.run(tiny("timm", **{key: rate}), f"batch.micro={micro}", "lr.base=0.3")
        return run.series("loss")[1]

    loss = first_loss(0.5, 2)
    assert first_loss(0.5, 6) == pytest.approx(loss, rel=1e-4)
    assert first_loss(0, 2) != pytest.approx(loss, rel=1e-3)


@pytest.mark.parametrize("kind", MODELS)
def test_a_run_its_files_and_its_export_bring_their_model(lockstep, kind):
    first = lockstep.run(tiny(kind, layer_norm_eps=0.01))
    for weights in (first.folder, first.folder / "best.safetensors", lockstep.export(first)):
        again = lockstep.run(starting_from(weights), "lr.base=0")
        assert again.recipe["model"].items() >= first.recipe["model"].items()
    assert tensor_file(again.tensors) == tensor_file(first.tensors)


def test_a_resumed_run_keeps_what_its_weights_told(lockstep):
    recipe = lockstep.recipe(starting_from(lockstep.export(lockstep.run(tiny("transformers")))))
    begun = lockstep.run(recipe, "--steps=1")
    lockstep("resume", begun.folder)
    assert begun.weights == lockstep.run(recipe).weights


def test_names_change_nothing_else_in_a_resnet(lockstep):
    """Not the depths of lr.layer_decay either, though transformers numbers a block's layers."""
    recipe = tiny("timm") | {"model": {"type": "resnet"}, "batch": {"global": 4}}
    runs = [
        lockstep.run(recipe, "lr.layer_decay=0.5", f"model.names={names}").tensors
        for names in ("timm", "transformers")
    ]
    assert "resnet.encoder.stages.1.layers.0.shortcut.convolution.weight" in runs[1]
    assert [x.tobytes() for x in runs[0].values()] == [x.tobytes() for x in runs[1].values()]


def backward_calls(lockstep, recipe):
    stages = lockstep("plan", lockstep.recipe(recipe), "--graph").stdout
    last = stages[stages.rindex("normalize") :]
    return re.findall(r"\w+_gradient", last), last.count("matmul")


def test_frozen_layers_cost_no_backward_pass(lockstep):
    forward_matmuls = 2 * 6 + 1
    gradients, matmuls = backward_calls(lockstep, tiny("dinov2", freeze="dinov2.*"))
    assert (gradients, matmuls) == (["bias_gradient"], forward_matmuls + 1)
    lower = ["dinov2.embeddings.*", "dinov2.encoder.layer.0.*"]
    gradients, _ = backward_calls(lockstep, tiny("dinov2", freeze=lower))
    assert gradients.count("attention_gradient") == 1


def test_a_vits_last_block_ends_on_the_class_token_alone(lockstep):
    plan = lockstep("plan", lockstep.recipe(tiny("timm"))).stdout
    assert re.findall(r"blocks\.\d +block +(\d+)", plan) == ["5", "1"]


@pytest.fixture
def folder(lockstep):
    """As transformers would save it: without Lockstep's metadata."""
    run = lockstep.run(tiny("dinov2"))
    export = lockstep.export(run)
    (export / "model.safetensors").write_bytes(tensor_file(run.tensors))
    return export


def change(path, keys):
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


def fine_tuning(lockstep, folder):
    data = {"format": "image_folder", "train": str(photos(lockstep, each=2))}
    return starting_from(folder) | {"data": data}


@pytest.mark.parametrize(
    ("file", "keys", "words"),
    [
        ("config.json", {"use_swiglu_ffn": True}, ["use_swiglu_ffn", "only false"]),
        ("config.json", {"num_register_tokens": 4}, ["num_register_tokens"]),
        ("config.json", {"hidden_act": "quick_gelu"}, ["hidden_act", "quick_gelu"]),
        ("config.json", {"patch_size": 0}, ["patch_size", "at least 1"]),
        ("config.json", {"model_type": "swin"}, ["swin", "dinov2", "timm"]),
        ("preprocessor_config.json", {"do_flip_channel_order": True}, ["do_flip_channel_order"]),
        ("preprocessor_config.json", {"image_processor_type": "Donut"}, ["Donut", "data.size"]),
        ("preprocessor_config.json", {"size": {"height": -1}}, ["size"]),
        ("preprocessor_config.json", {"resample": 9}, ["resample"]),
        ("preprocessor_config.json", {"rescale_factor": 0}, ["rescale_factor"]),
        ("preprocessor_config.json", {"image_std": "wide"}, ["image_std", "numbers"]),
    ],
    ids=str,
)
def test_a_folder_that_computes_something_else_is_refused(lockstep, folder, file, keys, words):
    change(folder / file, keys)
    assert_mentions(lockstep.refusal(starting_from(folder)), "model.weights", file, *words)


@pytest.mark.parametrize(
    ("keys", "remedy"),
    [
        ({"resample": 1}, "data.interpolation=bicubic"),
        ({"size": {"shortest_edge": 8}}, "data.resize=crop"),
        ({"do_resize": False}, "data.resize=pad"),
    ],
    ids=str,
)
def test_a_recipe_may_replace_a_resizing_that_lockstep_lacks(lockstep, folder, keys, remedy):
    change(folder / "preprocessor_config.json", keys)
    recipe = fine_tuning(lockstep, folder)
    assert_mentions(lockstep.refusal(recipe), f"state {remedy.partition('=')[0]}")
    lockstep.plan(recipe, remedy)


def test_a_recipe_may_change_dropout_but_no_size(lockstep, folder):
    change(folder / "config.json", {"hidden_dropout_prob": 0.25, "layer_norm_eps": 0.5})
    model = lockstep.run(starting_from(folder, hidden_dropout_prob=0.1)).recipe["model"]
    assert (model["hidden_dropout_prob"], model["layer_norm_eps"]) == (0.1, 0.5)
    refusal = lockstep.refusal(starting_from(folder, num_attention_heads=4))
    assert_mentions(refusal, "model.num_attention_heads", "2 heads")


def test_what_cannot_be_built_or_exported_is_refused(lockstep):
    assert_mentions(lockstep.refusal(tiny("timm", patch_size=9)), "patch_size", "8x8", "data.size")
    assert_mentions(lockstep.refusal(tiny("timm", num_attention_heads=3)), "heads", "try 2")
    refusal = lockstep.refusal(tiny("timm", patch_size=1), "data.size=256")
    assert_mentions(refusal, "65537 tokens", "limit")
    run = lockstep.run(tiny("dinov2"), "data.size=[8, 12]")
    for words, cause in [([], "square"), (["--for", "timm"], "leave out --for")]:
        said = lockstep("export", run.folder, "--out", "out", *words, status=2).stderr
        assert_mentions(said, cause)
        assert not (lockstep.folder / "out").exists()


def test_an_export_warns_where_transformers_crops_otherwise(lockstep, folder):
    for resize, warns in [("crop_floor", False), ("crop", True), ("pad", True)]:
        run = lockstep.run(fine_tuning(lockstep, folder), f"data.resize={resize}")
        said = lockstep("export", run.folder, "--out", resize).stderr
        assert ("processor will not give" in said) == warns


@pytest.mark.parametrize(
    "model", [MODELS["timm"], MODELS["dinov2"], {"type": "resnet"}], ids=lambda model: model["type"]
)
def test_the_shipped_recipe_trains_only_the_head_of_any_backbone(lockstep, model):
    weights = lockstep.run(tiny("timm") | {"model": model}, "--steps=2").folder
    env = {"PHOTOS": str(photos(lockstep, each=16)), "WEIGHTS": str(weights)}
    plan = lockstep.plan(ROOT / "recipes/finetune.yaml", env=env)
    features = {"vit": 16, "dinov2": 32, "resnet": 512}[model["type"]]
    assert plan["parameters"] - plan["frozen_parameters"] == 3 * (features + 1)

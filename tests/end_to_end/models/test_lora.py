"""LoRA: what a run keeps, what it needs of its base, and the promise."""

import json
import shutil

import numpy as np
import pytest
from jobs import checkpoints, on
from promise import outcome, run_on

from classifiers import classifier_recipe
from harness import assert_mentions, read_tensors, small, tensor_file
from language import language_recipe

LORA = {"rank": 3, "dropout": 0.2}


def adapting(lockstep, recipe, lora=LORA):
    """The recipe with LoRA, from the weights of one step without it, and their folder."""
    base = lockstep.export(lockstep.run(recipe, "train.duration=1 step"))
    stated = {"layers": recipe["model"]["layers"]} if "layers" in recipe["model"] else {}
    return recipe | {"model": stated | {"weights": str(base), "lora": lora}}, base


RECIPES = {
    "gpt2": lambda lockstep: language_recipe(lockstep, "gpt2"),
    "llama": lambda lockstep: language_recipe(lockstep, "llama"),
    "masked": lambda lockstep: language_recipe(lockstep, "roberta"),
    "classifier": lambda lockstep: classifier_recipe(lockstep, "bert"),
    "layers": lambda lockstep: small(),
}


@pytest.mark.parametrize(("name", "precision"), [("llama", "bf16"), ("classifier", "fp32")])
def test_the_same_bytes_on_any_devices_and_through_a_resume(
    lockstep, on_each_backend, name, precision
):
    recipe, _ = adapting(lockstep, RECIPES[name](lockstep))
    recipe["train"]["precision"] = precision
    one, two = (outcome(run_on(on_each_backend, recipe, devices)) for devices in (1, 2))
    assert one == two
    paused = run_on(on_each_backend, recipe, 3, "--steps=3", "parallel.mode=processes")
    on_each_backend("resume", paused.folder, *on(2, "threads"), "model.recompute=true")
    assert paused.weights == one["weights"]


@pytest.mark.parametrize("name", RECIPES)
def test_a_run_keeps_what_it_trained_and_an_export_merges_it(lockstep, name):
    recipe, base = adapting(lockstep, RECIPES[name](lockstep))
    run = lockstep.run(recipe)
    head = {"classifier": ("bert.pooler.", "classifier."), "layers": ("8.",)}.get(name, ())
    adapters = {key for key in run.tensors if ".lora_" in key}
    assert adapters
    assert {key for key in run.tensors if key.startswith(head)} == run.tensors.keys() - adapters
    for key in read_tensors(max(checkpoints(run.folder).items())[1]):
        assert (
            key == "checksum" or key.split(".", 2 * key.startswith("optimizer"))[-1] in run.tensors
        )

    before = read_tensors(base / "model.safetensors")
    merged = read_tensors(lockstep.export(run) / "model.safetensors")
    assert merged.keys() == before.keys()
    for key, weight in before.items():
        module = key.removesuffix(".weight")
        if f"{module}.lora_A.weight" in adapters:
            a, b = (run.tensors[f"{module}.lora_{x}.weight"] for x in "AB")
            update = 2 * (b @ a).T if name == "gpt2" else 2 * b @ a
            assert update.any()
            np.testing.assert_allclose(merged[key], weight + update, atol=1e-7)
        elif not key.endswith("num_batches_tracked"):
            assert np.array_equal(merged[key], run.tensors.get(key, weight)), key
    assert lockstep.score(run)["loss"] == run.summary["valid"]["loss"]


def test_defaults(lockstep):
    recipe, _ = adapting(lockstep, RECIPES["gpt2"](lockstep), lora={})
    del recipe["lr"]
    run = lockstep.run(recipe)
    assert "warning" not in run.result.stderr
    assert run.recipe["model"]["lora"] == {"rank": 8, "alpha": 16}
    assert run.recipe["lr"]["base"] == 2e-4
    assert len(run.tensors) == 2 * 4 * 2
    other = lockstep.run(recipe, "model.lora={rank: 16, targets: [attn.c_proj]}")
    assert other.recipe["model"]["lora"]["alpha"] == 32
    assert other.tensors["transformer.h.1.attn.c_proj.lora_A.weight"].shape == (16, 16)
    assert len(other.tensors) == 2 * 2


def test_without_weights_the_base_comes_from_the_seed(lockstep):
    recipe = small()
    whole = lockstep.run(recipe, "model.lora=2")
    assert_mentions(whole.result.stderr, "model.lora adapts random weights")
    paused = lockstep.run(recipe, "model.lora=2", "--steps=4")
    lockstep("resume", paused.folder)
    assert paused.weights == whole.weights


@pytest.mark.parametrize("name", ["gpt2", "layers"])
@pytest.mark.parametrize("fate", ["changed", "gone"])
def test_a_base_that_has_changed_or_gone_is_named(lockstep, name, fate):
    recipe, base = adapting(lockstep, RECIPES[name](lockstep))
    whole, paused = lockstep.run(recipe), lockstep.run(recipe, "--steps=3")
    moved = shutil.copytree(base, lockstep.fresh("moved"))
    if fate == "gone":
        shutil.rmtree(base)
    else:
        tensors = read_tensors(base / "model.safetensors")
        key = next(key for key in tensors if key.endswith("weight"))
        (base / "model.safetensors").write_bytes(tensor_file(tensors | {key: tensors[key] * 2}))
    given = "the river" if name == "gpt2" else lockstep.array(np.zeros((1, 8, 8, 3), "u1"))
    commands = [
        ["resume", paused.folder],
        ["eval", whole.folder],
        ["predict", whole.folder, given, *["--tokens=2"] * (name == "gpt2")],
        ["export", whole.folder, "--out", lockstep.fresh("merged")],
        ["export", whole.folder, "--out", lockstep.fresh("adapter"), "--for", "peft"],
    ]
    for words in commands:
        message = lockstep(*words, status=2).stderr
        assert_mentions(message, "base weights", fate, "model.weights=PATH")
        assert str(base) in message
        lockstep(*words, f"model.weights={moved}")
    assert paused.weights == whole.weights


def test_refusals(lockstep):
    plain = RECIPES["gpt2"](lockstep)
    recipe, _ = adapting(lockstep, plain)
    message = lockstep.refusal(recipe, "model.lora.targets=[c_attn, proj]")
    assert_mentions(message, "model.lora.targets", "proj", "c_attn, c_proj or c_fc")
    assert_mentions(
        lockstep.refusal(recipe, "model.freeze=transformer.*"), "model.lora already freezes"
    )
    only_head = small(model={"layers": ["flatten", {"linear": {"features": 4}}], "lora": {}})
    assert_mentions(lockstep.refusal(only_head), "no linear layer to adapt")

    run, full = lockstep.run(recipe), lockstep.run(plain)
    message = lockstep.refusal(recipe, f"model.weights={run.folder}")
    assert_mentions(message, "only a run's LoRA adapters", "lockstep export")
    out = ["--out", lockstep.fresh("export")]
    assert_mentions(
        lockstep("export", full.folder, *out, "--for=peft", status=2).stderr, "no adapter"
    )
    message = lockstep("export", run.folder, *out, "model.lora.alpha=1", status=2).stderr
    assert_mentions(message, "takes no KEY=VALUE")
    assert_mentions(
        lockstep("eval", run.folder, "model.lora=null", status=2).stderr, "trained with"
    )


def test_a_language_model_needs_its_head(lockstep):
    recipe, _ = adapting(lockstep, RECIPES["masked"](lockstep))
    message = lockstep.refusal(recipe, "model.discard=lm_head.*")
    assert_mentions(message, "lm_head.dense.weight", "does not train a language model's head")


def test_generation_with_adapters_is_that_of_the_merged_model(lockstep, on_each_backend):
    run = lockstep.run(adapting(lockstep, RECIPES["gpt2"](lockstep))[0])
    words = ["the river", "--tokens=4", "--top=290", "--json"]
    adapted, merged = (
        json.loads(on_each_backend("predict", folder, *words).stdout)[0]["predictions"]
        for folder in (run.folder, lockstep.export(run))
    )
    assert len(adapted) == 4
    for ours, theirs in zip(adapted, merged, strict=True):
        logits = [{x["id"]: x["logit"] for x in step["candidates"]} for step in (ours, theirs)]
        assert logits[0] == pytest.approx(logits[1], abs=1e-5)


def test_seven_billion_parameters_fit_a_card_of_24_gb(lockstep):
    """The family's default sizes are Llama 2's."""
    recipe = {
        "data": {"format": "synthetic_tokens", "sequence_length": 1024},
        "model": {"type": "llama", "vocab_size": 32000, "lora": 16},
        "train": {"duration": "1 step", "precision": "mixed"},
    }
    plan = lockstep.simulating(1).plan(recipe)
    assert plan["frozen_parameters"] == 6_738_415_616
    assert 2 * plan["frozen_parameters"] < plan["device_bytes"] < 20e9

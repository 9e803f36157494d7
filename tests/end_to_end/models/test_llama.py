"""Llama, Qwen2 and Qwen3: the promise, what their graphs leave out, and their config.json."""

import json
import re
import shutil

import numpy as np
import pytest
from jobs import rewind
from promise import outcome, run_on, run_on_gpus

from harness import Lockstep, Run, assert_mentions, tensor_file
from language import LLAMA3_SCALING, language_recipe

VARIANTS = [("llama", "fp32"), ("qwen2", "bf16"), ("qwen3", "bf16")]


@pytest.mark.parametrize(("family", "precision"), VARIANTS)
def test_the_same_bytes_on_any_number_of_cores_and_through_a_resume(lockstep, family, precision):
    recipe = language_recipe(lockstep, family)
    recipe["train"] |= {"precision": precision, "checkpoint_every": "3 steps"}
    whole = run_on(lockstep, recipe, 1)
    assert outcome(run_on(lockstep, recipe, 2, "parallel.mode=processes")) == outcome(whole)

    cut = shutil.copytree(whole.folder, lockstep.fresh("cut"))
    rewind(cut, 3)
    resumed = Run(cut, lockstep("resume", cut, "parallel.devices=3", "model.recompute=true"))
    assert "from the checkpoint of step 3" in resumed.result.stderr
    assert outcome(resumed) == outcome(whole)


@pytest.mark.parametrize(("family", "precision"), [("llama", "fp32"), ("qwen3", "bf16")])
def test_the_same_bytes_on_any_number_of_gpus_and_through_a_resume(on_gpus, family, precision):
    gpus = on_gpus(3)
    recipe = language_recipe(gpus, family)
    recipe["train"] |= {"precision": precision, "duration": "2 steps", "checkpoint_every": "1 step"}
    whole = run_on_gpus(gpus, recipe, 1, "host", 0)
    assert outcome(run_on_gpus(gpus, recipe, 3, "nccl", 1)) == outcome(whole)

    cut = shutil.copytree(whole.folder, gpus.fresh("cut"))
    rewind(cut, 1)
    assert outcome(Run(cut, gpus("resume", cut, "parallel.devices=2"))) == outcome(whole)


def norm_gradients(lockstep, *overrides):
    """The outputs of each node that differentiates a norm."""
    recipe = lockstep.recipe(language_recipe(lockstep, "qwen3"))
    plan = lockstep("plan", recipe, "train.precision=bf16", *overrides, "--graph").stdout
    return re.findall(r"_norm_gradient\(.*\) -> (.*)", plan[plan.index("memory graph") :])


def test_a_frozen_norm_has_no_gradient(lockstep):
    trained, frozen = norm_gradients(lockstep), norm_gradients(lockstep, "model.freeze='*norm.*'")
    assert len(trained) == len(frozen) == 9
    assert all(re.search(r"f32\[\d+\]", outputs) for outputs in trained)
    assert not any(re.search(r"f32\[\d+\]", outputs) for outputs in frozen)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    lockstep = Lockstep(tmp_path_factory.mktemp("llama"))
    return lockstep.run(language_recipe(lockstep, "qwen2"), "train.duration=1 step")


def starting_from(lockstep, run, without=(), **changes):
    """A recipe for a copy of a run's weights, with a changed config.json."""
    folder = lockstep.export(run)
    config = json.loads((folder / "config.json").read_text())
    config = {key: config[key] for key in config.keys() - set(without)} | changes
    (folder / "config.json").write_text(json.dumps(config))
    recipe = language_recipe(lockstep, "qwen2", model={"weights": str(folder)})
    recipe["train"]["duration"] = "1 step"
    return recipe


def test_rotary_positions_are_read_under_their_old_and_new_keys(lockstep, trained):
    old = {"rope_theta": 50, "rope_scaling": LLAMA3_SCALING}
    older = {"type" if key == "rope_type" else key: x for key, x in LLAMA3_SCALING.items()}
    forms = [old, old | {"rope_scaling": older}]
    forms += [{"rope_parameters": LLAMA3_SCALING | {"rope_theta": 50}, "rope_scaling": None}]
    runs = [lockstep.run(starting_from(lockstep, trained, ["rope_theta"], **x)) for x in forms]
    for run in runs:
        assert run.weights == runs[0].weights
        assert run.recipe["model"].items() >= old.items()
        assert json.loads((run.folder / "config.json").read_text()).items() >= old.items()
    assert lockstep.run(starting_from(lockstep, trained, rope_theta=50)).weights != runs[0].weights


def test_what_changes_no_formula_is_passed_over(lockstep, trained):
    expected = lockstep.run(starting_from(lockstep, trained))
    unused = {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 2}
    recipe = starting_from(lockstep, trained, **unused, pretraining_tp=1, use_mrope=False)
    buffer = {"model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(4, "f4")}
    with open(f"{recipe['model']['weights']}/model.safetensors", "wb") as file:
        file.write(tensor_file(trained.tensors | buffer))
    assert lockstep.run(recipe).weights == expected.weights


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"rope_scaling": {"type": "yarn", "beta_fast": 32}}, ["rope_scaling", "yarn", "llama3"]),
        ({"rope_parameters": {"rope_type": "dynamic"}}, ["rope_parameters", "dynamic"]),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, ["partial_rotary_factor", "0.5"]),
        ({"rope_parameters": {"mrope_section": [1, 3]}}, ["mrope_section"]),
        ({"rope_parameters": 3}, ["rope_parameters"]),
        ({"use_sliding_window": True, "max_window_layers": 1}, ["use_sliding_window"]),
        ({"layer_types": ["full_attention", "sliding_attention"]}, ["sliding_attention"]),
        ({"hidden_act": "gelu"}, ["hidden_act", "gelu", "silu"]),
        ({"quantization_config": {"bits": 4}}, ["quantization_config"]),
    ],
)
def test_other_formulas_are_refused_by_name(lockstep, trained, changes, words):
    message = lockstep.refusal(starting_from(lockstep, trained, **changes))
    assert_mentions(message, "config.json", *words)


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("num_key_value_heads=3", ["model.num_key_value_heads", "try 2"]),
        ("head_dim=7", ["model.head_dim", "even"]),
        ("hidden_size=18", ["model.num_attention_heads", "try 3"]),
        ("rope_scaling.high_freq_factor=1", ["model.rope_scaling.high_freq_factor", "above"]),
        ("rope_scaling.factr=2", ["factr", "factor"]),
    ],
)
def test_sizes_that_do_not_fit_are_refused(lockstep, override, words):
    message = lockstep.refusal(language_recipe(lockstep, "llama"), f"model.{override}")
    assert_mentions(message, *words)


def test_samples_are_not_as_long_as_the_positions_reach_unless_that_is_stated(lockstep, trained):
    recipe = starting_from(lockstep, trained, max_position_embeddings=131072)
    recipe["batch"] = {"global": 1}
    recipe["data"]["valid"] = None
    assert lockstep.run(recipe).recipe["data"]["sequence_length"] == 1024
    stated = lockstep.run(recipe, "model.max_position_embeddings=1100")
    assert stated.recipe["data"]["sequence_length"] == 1100


def test_discard_takes_the_names_of_transformers(lockstep, trained):
    recipe = starting_from(lockstep, trained, num_hidden_layers=1)
    assert_mentions(lockstep.refusal(recipe), "layers.1.", "model.discard")
    lockstep.run(recipe, "model.discard=model.layers.1.*")

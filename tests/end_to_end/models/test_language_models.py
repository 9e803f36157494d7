"""Settings, reports, weights and prompts of language models."""

import csv
import io
import json
import math
import shutil

import numpy as np
import pytest

from harness import assert_mentions, small, tensor_file
from language import MODELS, language_recipe

each_family = pytest.mark.parametrize("family", MODELS)
TIED = {
    "roberta": ("roberta.", "roberta.embeddings.word_embeddings.weight", "lm_head.decoder.weight"),
    "gpt2": ("transformer.", "transformer.wte.weight", "lm_head.weight"),
}


def unmoved(lockstep, recipe, weights, *overrides):
    """A run that leaves its starting weights as they are, and states neither type nor sizes."""
    recipe = recipe | {"model": {"weights": str(weights)}}
    return lockstep.run(recipe, "lr.base=0", "train.duration=1 step", *overrides)


def with_tensors(lockstep, run, tensors):
    folder = lockstep.export(run)
    (folder / "model.safetensors").write_bytes(tensor_file(tensors))
    return folder


def with_config(lockstep, run, **changes):
    folder = lockstep.export(run)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder


@each_family
def test_a_run_reports_tokens_and_perplexity(lockstep, family):
    recipe = language_recipe(lockstep, family)
    recipe["data"]["valid"] = recipe["data"]["train"]
    plan = lockstep.plan(recipe)
    samples = plan["train_samples"]
    recipe["batch"] = {"global": samples, "micro": 1}
    run = lockstep.run(recipe, "train.duration=2 epochs")
    summary, valid = run.summary, run.summary["valid"]
    assert summary["tokens"] == round(2 * samples * plan["tokens_per_sample"])
    assert summary["tokens_per_second"] * summary["training_seconds"] == pytest.approx(
        summary["tokens"]
    )
    assert valid["samples"] == samples
    assert valid["perplexity"] == pytest.approx(math.exp(valid["loss"]))
    assert run.series("loss")[0] == pytest.approx(math.log(290), rel=0.02)
    assert lockstep.score(run) == {"split": "valid", "weights": "final", "step": 2} | valid
    assert_mentions(run.result.stdout, "tokens/s", "perplexity")


def test_a_duration_in_tokens(lockstep):
    data = {"format": "synthetic_tokens", "samples": 48, "sequence_length": 10}
    recipe = language_recipe(lockstep, "gpt2", data=data)
    assert lockstep.plan(recipe, "train.duration=360 tokens")["steps"] == 3
    assert lockstep.run(recipe, "train.duration=361 tokens").summary["tokens"] == 480


@pytest.mark.parametrize(
    ("family", "override", "words"),
    [
        ("roberta", "data.sequence_length=25", ["sequence_length", "24", "padding id"]),
        ("gpt2", "data.sequence_length=25", ["sequence_length", "model.n_positions"]),
        ("roberta", "model.max_position_embeddings=4", ["max_position_embeddings", "raise"]),
        ("roberta", "model.num_attention_heads=5", ["num_attention_heads", "try 4"]),
        ("roberta", "model.pad_token_id=0", ["pad_token_id", "padding token is 1"]),
        ("roberta", "model.n_layer=2", ["n_layer", "gpt2"]),
        ("gpt2", "loss=mse", ["cross_entropy"]),
        ("gpt2", "loss.class_weights=balanced", ["class_weights"]),
        ("gpt2", "model={type: resnet}", ["takes no text"]),
        ("gpt2", "data={format: synthetic}", ["data.format", "synthetic_tokens"]),
        ("gpt2", "model.freeze=wte.*", ["names no weight", "transformer.wte.weight"]),
    ],
)
def test_settings_that_do_not_fit(lockstep, family, override, words):
    assert_mentions(lockstep.refusal(language_recipe(lockstep, family), override), *words)


@each_family
def test_a_run_or_its_export_gives_sizes_and_tokenizer_to_the_next(lockstep, family):
    recipe = language_recipe(lockstep, family)
    first = lockstep.run(recipe)
    recipe["data"]["train"] = lockstep.file(b"quite other words, which no merge knows\n" * 40)
    for weights in [first.folder, lockstep.export(first), first.folder / "model.safetensors"]:
        second = unmoved(lockstep, recipe, weights)
        assert second.weights == first.weights
        assert "warning" not in second.result.stderr
        for name in ["config.json", "tokenizer.json"]:
            assert (second.folder / name).read_bytes() == (first.folder / name).read_bytes()


@each_family
def test_either_name_of_a_tied_matrix_with_or_without_the_prefix(lockstep, family):
    recipe = language_recipe(lockstep, family)
    first = lockstep.run(recipe)
    prefix, name, twin = TIED[family]
    both = first.tensors | {twin: first.tensors[name]}
    only_twin = {key: tensor for key, tensor in both.items() if key != name}
    for tensors in [first.tensors, both, only_twin]:
        for cut in ["", prefix]:
            renamed = {key.removeprefix(cut): tensor for key, tensor in tensors.items()}
            second = unmoved(lockstep, recipe, with_tensors(lockstep, first, renamed))
            assert second.weights == first.weights
            assert "warning" not in second.result.stderr

    untied = with_tensors(lockstep, first, both | {twin: both[twin] + 1})
    assert_mentions(lockstep.refusal(recipe, f"model.weights={untied}"), twin, "differs", "ties")


def test_missing_and_unused_tensors(lockstep):
    recipe = language_recipe(lockstep, "roberta")
    first = lockstep.run(recipe)
    body = {key: tensor for key, tensor in first.tensors.items() if key.startswith("roberta.")}
    pooler = {"roberta.pooler.dense.bias": np.zeros(16, "f4")}
    second = unmoved(lockstep, recipe, with_tensors(lockstep, first, body | pooler))
    assert_mentions(second.result.stderr, "lm_head.dense.weight is new", "roberta.pooler.*")
    assert all(np.array_equal(second.tensors[key], tensor) for key, tensor in body.items())
    assert np.all(second.tensors["lm_head.layer_norm.weight"] == 1)

    lost = "roberta.encoder.layer.1.output.dense.bias"
    rest = {key: tensor for key, tensor in first.tensors.items() if key != lost}
    weights = with_tensors(lockstep, first, rest)
    assert_mentions(lockstep.refusal(recipe, f"model.weights={weights}"), lost)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "llama"}, ["config.json", "llama"]),
        ({"tie_word_embeddings": False}, ["config.json", "tie_word_embeddings"]),
        ({"scale_attn_by_inverse_layer_idx": True}, ["scale_attn_by_inverse_layer_idx"]),
        ({"activation_function": "quick_gelu"}, ["config.json", "quick_gelu"]),
        ({"n_positions": "many"}, ["config.json", "n_positions"]),
        ({"n_head": 4}, ["model.n_head", "4", "leave this key out"]),
    ],
)
def test_a_config_that_does_not_fit(lockstep, changes, words):
    recipe = language_recipe(lockstep, "gpt2")
    weights = with_config(lockstep, lockstep.run(recipe), **changes)
    assert_mentions(lockstep.refusal(recipe, f"model.weights={weights}"), *words)


def test_weights_that_cannot_be_used_are_explained(lockstep):
    recipe = language_recipe(lockstep, "gpt2")
    run = lockstep.run(recipe)
    untyped = recipe | {"model": {"weights": str(run.folder)}}
    assert_mentions(
        lockstep.refusal(untyped, "model.hidden_size=16"),
        "roberta, bert, llama, qwen2 or qwen3, and it is gpt2",
    )
    mamba = with_config(lockstep, run, model_type="mamba")
    assert_mentions(lockstep.refusal(untyped, f"model.weights={mamba}"), "mamba", "gpt2")

    shutil.rmtree(lockstep.folder / "cache")
    for mistyped in [recipe, untyped]:
        assert_mentions(lockstep.refusal(mistyped, "model.weights=org/gpt2"), "hf:")
    folder = lockstep.export(run)
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert_mentions(lockstep.refusal(recipe, f"model.weights={folder}"), "pickles")
    assert not (lockstep.folder / "cache").exists()


def test_a_run_outlives_its_starting_weights(lockstep):
    recipe = language_recipe(lockstep, "gpt2")
    weights = lockstep.export(lockstep.run(recipe))
    run = unmoved(lockstep, recipe, weights)
    shutil.rmtree(weights)
    (weights.parent / "config.json").write_text('{"model_type": "of something else"}')
    assert lockstep.score(run)["loss"] == run.summary["valid"]["loss"]


def test_a_recipe_may_change_the_dropout_of_a_config(lockstep):
    recipe = language_recipe(lockstep, "gpt2")
    weights = with_config(lockstep, lockstep.run(recipe), attn_pdrop=0.3, resid_pdrop=0.3)
    model = unmoved(lockstep, recipe, weights, "model.attn_pdrop=0").recipe["model"]
    assert (model["attn_pdrop"], model["resid_pdrop"]) == (0, 0.3)


@each_family
def test_a_tied_matrix_decays_once_and_gains_do_not(lockstep, family):
    recipe = language_recipe(lockstep, family, optimizer={"type": "sgd"}, lr={"base": 0.5})
    recipe["train"]["duration"] = "1 step"
    start = lockstep.run(recipe, "lr.base=0").tensors
    plain = lockstep.run(recipe).tensors
    decayed = lockstep.run(recipe, "optimizer.weight_decay=0.2").tensors
    for name, tensor in start.items():
        shrinking = 0.1 * tensor if tensor.ndim == 2 else 0
        np.testing.assert_allclose(plain[name] - decayed[name], shrinking, atol=1e-7)


@each_family
def test_an_export_is_marked_for_pytorch(lockstep, family):
    run = lockstep.run(language_recipe(lockstep, family))
    content = (lockstep.export(run) / "model.safetensors").read_bytes()
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    assert header["__metadata__"]["format"] == "pt"
    refused = lockstep("export", run.folder, "--out", "x", "--for", "timm", status=2)
    assert_mentions(refused.stderr, "timm", "leave out --for")
    refused = lockstep("export", run.folder, "--out", "x", "--for", "onnx", status=2)
    assert_mentions(refused.stderr, "takes text", "leave out --for")
    assert not (lockstep.folder / "x").exists()


def memorized(lockstep, family):
    """A run that knows two sentences by heart, and whose text is gone."""
    text = lockstep.file("the café is open late\n=one, stone sinks\n".encode() * 32)
    recipe = language_recipe(lockstep, family, data={"format": "text", "train": text})
    recipe["model"]["initializer_range"] = 0.2
    if family == "roberta":
        recipe["data"]["mask_rate"] = 0.3
    run = lockstep.run(recipe, "train.duration=150 steps", "batch.micro=12", "train.precision=fp32")
    (lockstep.folder / text).unlink()
    shutil.rmtree(lockstep.folder / "cache")
    return run


def test_filling_masks(lockstep):
    run = memorized(lockstep, "roberta")
    prompts = lockstep.file("\ufeffthe <mask> is <mask> late\r\n\r\n=one, <mask> sinks".encode())
    first, second = lockstep.predict(run, prompts, "--top", 1000)
    assert first["completion"] == "the café is open late"
    assert second["completion"] == "=one, stone sinks"
    candidates = first["predictions"][1]["candidates"]
    assert (len(candidates), candidates[0]["token"]) == (290, " open")
    assert sum(candidate["probability"] for candidate in candidates) == pytest.approx(1)

    on_gpu = lockstep.simulating(1).predict(run, prompts)[0]["predictions"][1]["candidates"]
    assert on_gpu[0]["logit"] == pytest.approx(candidates[0]["logit"], abs=1e-4)
    rows = list(csv.reader(io.StringIO(lockstep("predict", run.folder, prompts, "--csv").stdout)))
    assert rows[2] == ["'=one, <mask> sinks", "'=one, stone sinks"]
    for words, mentioned in [
        (["nothing hidden"], "<mask>"),
        (["<mask>" + " late" * 30], "sequence_length"),
        (["promts.txt"], "No such file"),
        (["a <mask>", "--tokens", 3], "causal_lm"),
        (["a <mask>", "--top", 0], "--top"),
    ]:
        refused = lockstep("predict", run.folder, "is <mask>", *words, status=2)
        assert (mentioned in refused.stderr, refused.stdout) == (True, "")


def test_continuing_a_text(lockstep):
    run = memorized(lockstep, "gpt2")
    assert lockstep("predict", run.folder, "the café").stdout == "the café is open late\n"
    assert lockstep("predict", run.folder, "the café", "--tokens", 1).stdout == "the café is\n"
    (long,) = lockstep.predict(run, "x" * 100, "--tokens", 1)
    assert len(long["ids"]) == 100
    assert long["completion"].startswith("x" * 100)

    def drawn(*words):
        entries = lockstep.predict(run, "the", "the", "--temperature", 5, "--tokens", 8, *words)
        return [entry["completion"] for entry in entries]

    assert drawn() == drawn()
    assert len({*drawn(), *drawn("seed=2")}) == 4


def test_prompts_are_told_from_files_and_answered_in_utf8(lockstep):
    run = lockstep.run(language_recipe(lockstep, "gpt2"), "train.precision=bf16")
    (lockstep.folder / "mes idées.txt").write_text("café\n")
    records = lockstep.file(b'{"ask": "one"}\n', ".jsonl")
    texts = ["see notes.txt", "/* C */", "//", "cache"]
    entries = lockstep.predict(run, "mes idées.txt", *texts, "--tokens", 1)
    assert [entry["text"] for entry in entries] == ["café", *texts]
    assert lockstep.predict(run, records, "data.field=ask", "--tokens", 1)[0]["text"] == "one"
    for word, cause in [
        ("./mes idees.txt", "No such"),
        ("cache/", "directory"),
        (records, "field"),
    ]:
        assert cause in lockstep("predict", run.folder, word, status=2).stderr

    drawn = lockstep("predict", run.folder, "a", "--temperature", 50, "--csv")
    assert drawn.stdout.count("\ufffd") > 5
    assert drawn.stderr == "using    the final weights, of step 6\n"
    listed = lockstep("predict", run.folder, "a", "--tokens", 1, "--top", 290).stdout
    assert_mentions(listed, '"\\n"', '"\\u001B"')


def test_an_image_model_takes_no_options_of_text(lockstep):
    run = lockstep.run(small())
    samples = lockstep.array(np.zeros((1, 8, 8, 3), "u1"))
    assert "--top-k" in lockstep("predict", run.folder, samples, "--top-k", 3, status=2).stderr

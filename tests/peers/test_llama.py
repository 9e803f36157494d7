"""Llama, Qwen2 and Qwen3 compute and learn as in transformers, and pass between the two."""

import json

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from language_models import LLAMAS, NO_TOKEN, inputs_of, lively_model, prose, samples_of, saved
from reference import distance_between_distributions, norm, train
from test_language_training import ONE_STEP, Classifier, compare, frozen, ten_steps
from test_language_weights import LINES, assert_as_close, text_recipe

each_family = pytest.mark.parametrize("family", LLAMAS)

CASES = {
    "llama": {},
    "qwen2": {},
    "qwen3": {},
    "llama with biases": {"sizes": {"attention_bias": True, "mlp_bias": True}},
    "qwen3 with biases": {"sizes": {"attention_bias": True}, "data": {"split": "stream"}},
    "qwen3 with frozen norms": frozen("*norm.weight"),
}


@pytest.mark.parametrize("name", CASES)
def test_gradients(on_each_backend, name):
    assert compare(on_each_backend, name.split()[0], ONE_STEP, **CASES[name]) < 1e-4


@pytest.mark.parametrize(("precision", "slack"), [("bf16", 0.15), ("fp16", 0.02)])
def test_gradients_in_16_bits(on_each_backend, precision, slack):
    assert compare(on_each_backend, "qwen3", ONE_STEP, train={"precision": precision}) < slack


@each_family
def test_ten_steps(lockstep, family):
    assert ten_steps(lockstep, family, "fp32") < 1e-3


def test_in_bf16_the_gradient_errs_no_more_than_under_autocast(lockstep):
    """As in a trained Llama, a block adds little to the residual stream. Were that in bf16, the
    error would be several times autocast's."""
    text = lockstep.file(prose(40).encode())
    model = lively_model("llama", num_hidden_layers=12)
    model.model.embed_tokens.weight.data *= 100
    recipe = text_recipe(lockstep, {"weights": str(saved(lockstep, model, text))}, prose(40))
    recipe["lr"]["base"] = 1
    run = lockstep.run(recipe, "train.precision=bf16")
    samples = samples_of(lockstep, run, "train", 1)
    exact, autocast = (train(Classifier(model), p, recipe, [1], samples) for p in ("fp32", "bf16"))
    ours = run.tensors
    ratios = [norm(ours[name] - exact[name]) / norm(autocast[name] - exact[name]) for name in ours]
    assert np.median(ratios) <= 1


@torch.no_grad()
def assert_same_logits(lockstep, source, model, tokenizer, tokens=4):
    """Of the whole vocabulary, for each token that is generated."""
    prompt = "The capital of France is"
    words = [
        source,
        prompt,
        "--raw",
        "--top",
        model.config.vocab_size,
        "--tokens",
        tokens,
        "--json",
    ]
    (answer,) = json.loads(lockstep("predict", *words).stdout)
    assert answer["ids"] == tokenizer(prompt)["input_ids"]
    ours = [
        [each["logit"] for each in sorted(step["candidates"], key=lambda each: each["id"])]
        for step in answer["predictions"]
    ]
    ids = torch.tensor([answer["ids"] + [step["id"] for step in answer["predictions"][:-1]]])
    exact, theirs = (model.to(t)(ids).logits[0, -len(ours) :] for t in (torch.double, torch.float))
    assert_as_close(np.array(ours), theirs, exact)


def load(folder):
    auto = transformers.AutoModelForCausalLM
    model, report = auto.from_pretrained(folder, dtype=torch.float, output_loading_info=True)
    assert not any(report.values()), report
    return model, transformers.AutoTokenizer.from_pretrained(folder)


@each_family
def test_bf16_shards_are_read_and_the_export_is_loaded(lockstep, family):
    model = lively_model(family).bfloat16()
    folder = saved(lockstep, model, lockstep.file(prose(60).encode()))
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="20KB")
    assert len(list(folder.glob("*.safetensors"))) > 2
    run = lockstep.run(text_recipe(lockstep, {"weights": str(folder)}, prose(8)))
    assert run.recipe["model"]["type"] == family
    exported, tokenizer = load(lockstep.export(run))
    assert type(exported) is type(model)
    assert exported.config.rope_parameters == model.config.rope_parameters
    assert exported.config.tie_word_embeddings == model.config.tie_word_embeddings
    for name, weight in model.state_dict().items():
        assert torch.equal(exported.state_dict()[name], weight.float()), name
    assert_same_logits(lockstep, run.folder, exported, tokenizer)


@each_family
def test_a_model_from_scratch_starts_as_in_transformers(lockstep, family):
    """Every key that the recipe leaves out has transformers' default."""
    sizes = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 48, "vocab_size": 301}
    run = lockstep.run(text_recipe(lockstep, {"type": family} | sizes, prose(60)))
    exported, tokenizer = load(lockstep.export(run))
    torch.manual_seed(0)
    fresh = LLAMAS[family](LLAMAS[family].config_class(**sizes))
    for key in ("rope_parameters", "rms_norm_eps", "max_position_embeddings"):
        assert getattr(exported.config, key) == getattr(fresh.config, key)
    assert run.tensors.keys() == fresh.state_dict().keys()
    for name, theirs in fresh.state_dict().items():
        ours, theirs = run.tensors[name], theirs.numpy()
        assert ours.shape == theirs.shape, name
        if ours.ndim == 1:
            assert (ours == theirs).all(), name
        else:
            assert distance_between_distributions(ours.ravel(), theirs.ravel()) < 2.8, name
    assert_same_logits(lockstep, run.folder, exported, tokenizer)


def test_smollm2_has_the_logits_and_the_loss_of_transformers(lockstep):
    files = ["*config.json", "tokenizer.json", "model.safetensors"]
    folder = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)
    model, tokenizer = load(folder)
    assert_same_logits(lockstep, folder, model, tokenizer)

    recipe = text_recipe(lockstep, {"weights": folder}, "\n".join(LINES) + "\n")
    score = json.loads(lockstep("eval", lockstep.recipe(recipe), "--json").stdout)
    rows = [torch.tensor([*tokenizer(line)["input_ids"], tokenizer.eos_token_id]) for line in LINES]
    ids = torch.nn.utils.rnn.pad_sequence(rows, True, NO_TOKEN)
    with torch.no_grad():
        loss = model(**inputs_of(ids), labels=ids.masked_fill(ids == NO_TOKEN, -100)).loss
    assert score["loss"] == pytest.approx(loss.item(), rel=2e-6)

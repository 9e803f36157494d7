"""RoBERTa's and GPT-2's weights pass between Lockstep and transformers, and mean the same."""

import shutil

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from language_models import (
    CLASSES,
    NO_TARGET,
    NO_TOKEN,
    SMALL,
    inputs_of,
    lively_model,
    new_model,
    prose,
    samples_of,
    saved,
)
from reference import arrays_of, distance_between_distributions, norm

from harness import EPSILON, Lockstep, plain

PUBLISHED = {"roberta": "FacebookAI/roberta-base", "gpt2": "openai-community/gpt2"}
FILES = ["config.json", "tokenizer*.json", "vocab.json", "merges.txt", "model.safetensors"]

LINES = [
    "The ferry crosses the river twice a day, unless the water is too high for it to land.",
    "She didn't pay 1,250 euros for the café's  old piano.",
    "It rained all week.",
    " Visitors to 東京 often take the train.",
]
PROMPTS = {
    "roberta": ["The capital of France is <mask>.", "<mask> cat sat on the <mask>, naïvely."],
    "gpt2": ["The capital of France is", "A café's cat"],
}
NEW_TOKENS = 6


def text_recipe(lockstep, model, text, **data):
    train, valid = lockstep.file(f"{text}\nThe end.".encode()), lockstep.file(text.encode())
    data = {"format": "text", "train": train, "valid": valid, "sequence_length": 40} | data
    return plain(data, [], model=model, batch={"global": 4, "micro": 4}, lr={"base": 0})


def holding(lockstep, family, folder, text, *overrides):
    """A run that ends with the weights of a folder."""
    recipe = text_recipe(lockstep, {"type": family, "weights": str(folder)}, text)
    return lockstep.run(recipe, *overrides)


def load(family, folder):
    model, report = CLASSES[family].from_pretrained(folder, output_loading_info=True)
    assert {"missing_keys", "unexpected_keys", "mismatched_keys"} <= report.keys()
    assert not any(report.values()), report
    return model, transformers.AutoTokenizer.from_pretrained(folder)


def predictions(lockstep, family, run, top):
    more = ["--tokens", NEW_TOKENS] if family == "gpt2" else []
    answers = lockstep.predict(run, *PROMPTS[family], "--top", top, *more)
    assert [answer["text"] for answer in answers] == PROMPTS[family]
    return answers


@torch.no_grad()
def logits_in_both_precisions(model, ids):
    """In float32, then float64."""
    exact = model.double()(**inputs_of(ids)).logits
    return model.float()(**inputs_of(ids)).logits, exact


def assert_as_close(ours, theirs, exact):
    """Against float64, ours may err by four times what transformers does in float32."""
    assert np.shape(ours) == exact.shape
    assert norm(ours - exact.numpy()) <= 4 * (norm(theirs - exact) + EPSILON * norm(exact))


def assert_same_logits(lockstep, family, run, model, tokenizer):
    """Of the whole vocabulary, at each mask or for each token that is generated."""
    ours, inputs, asked = [], [], []
    for answer in predictions(lockstep, family, run, model.config.vocab_size):
        ids = tokenizer(answer["text"])["input_ids"]
        assert answer["ids"] == ids
        if family == "roberta":
            asked += [(len(inputs), i) for i, id in enumerate(ids) if id == tokenizer.mask_token_id]
        else:
            asked += [(len(inputs), len(ids) - 1 + i) for i in range(len(answer["predictions"]))]
            ids += [prediction["id"] for prediction in answer["predictions"]]
        inputs.append(torch.tensor(ids))
        for prediction in answer["predictions"]:
            by_id = sorted(prediction["candidates"], key=lambda candidate: candidate["id"])
            ours.append([candidate["logit"] for candidate in by_id])
    padded = torch.nn.utils.rnn.pad_sequence(inputs, True, NO_TOKEN)
    rows = tuple(torch.tensor(asked).T)
    assert_as_close(np.array(ours), *(x[rows] for x in logits_in_both_precisions(model, padded)))


def assert_same_as_pipeline(lockstep, family, run, model, tokenizer):
    task = "fill-mask" if family == "roberta" else "text-generation"
    pipeline = transformers.pipeline(task, model, tokenizer=tokenizer, device="cpu")
    for answer in predictions(lockstep, family, run, 3):
        if family == "gpt2":
            options = {"do_sample": False, "max_new_tokens": NEW_TOKENS}
            (result,) = pipeline(answer["text"], clean_up_tokenization_spaces=False, **options)
            assert answer["completion"] == result["generated_text"]
            continue
        results = pipeline(answer["text"], top_k=3)
        masks = results if answer["text"].count("<mask>") > 1 else [results]
        for ours, theirs in zip(answer["predictions"], masks, strict=True):
            assert [(c["id"], c["token"], c["probability"]) for c in ours["candidates"]] == [
                (c["token"], c["token_str"], pytest.approx(c["score"], rel=1e-4)) for c in theirs
            ]


@pytest.fixture(scope="module", params=PUBLISHED)
def published(request, tmp_path_factory):
    """The arguments of the assertions above. The run is large, so it is made once and removed."""
    family, lockstep = request.param, Lockstep(tmp_path_factory.mktemp("published"))
    folder = snapshot_download(PUBLISHED[family], allow_patterns=FILES)
    run = holding(lockstep, family, folder, "\n".join(LINES), "parallel.devices=1")
    model = CLASSES[family].from_pretrained(folder)
    yield lockstep, family, run, model, transformers.AutoTokenizer.from_pretrained(folder)
    shutil.rmtree(lockstep.folder)


def test_a_published_model_is_tuned_without_a_warning(published):
    _, _, run, _, _ = published
    assert "warning" not in run.result.stderr


def test_published_logits(published):
    assert_same_logits(*published)


def test_published_completions(published):
    assert_same_as_pipeline(*published)


def test_published_loss(published):
    lockstep, family, run, model, tokenizer = published
    ids, labels = samples_of(lockstep, run, "valid")
    asked = labels != NO_TARGET
    for line, expected in enumerate(tokenizer(LINES)["input_ids"]):
        if family == "roberta":
            restored = labels[line].where(asked[line], ids[line])
            assert restored[ids[line] != NO_TOKEN].tolist() == expected
        else:
            assert ids[line][ids[line] != NO_TOKEN].tolist() == expected
            assert labels[line][asked[line]].tolist() == [*expected[1:], tokenizer.eos_token_id]

    theirs, exact = (x[asked].double() for x in logits_in_both_precisions(model, ids))
    losses = [
        torch.nn.functional.cross_entropy(x, labels[asked], reduction="none")
        for x in (theirs, exact)
    ]
    loss, score = losses[1].mean().item(), lockstep.score(run)
    assert (score["samples"], score["targets"]) == (len(LINES), asked.sum())
    bound = 4 * ((losses[0] - losses[1]).abs().mean().item() + EPSILON * loss)
    assert score["loss"] == pytest.approx(loss, abs=bound)
    assert score["perplexity"] == pytest.approx(np.exp(score["loss"]))
    assert score["accuracy"] == pytest.approx((exact.argmax(1) == labels[asked]).double().mean())


def test_published_weights_and_tokenizer_come_back_from_an_export(published):
    lockstep, family, run, model, tokenizer = published
    exported, its_tokenizer = load(family, lockstep.export(run))
    torch.testing.assert_close(exported.state_dict(), model.state_dict(), rtol=0, atol=0)
    texts = LINES + PROMPTS[family]
    assert its_tokenizer(texts)["input_ids"] == tokenizer(texts)["input_ids"]
    assert its_tokenizer.special_tokens_map == tokenizer.special_tokens_map


# Settings that no tensor's shape shows, so that only config.json can carry them.
UNUSUAL = {
    "roberta": {"hidden_act": "relu", "layer_norm_eps": 0.01, "num_attention_heads": 4},
    "gpt2": {"activation_function": "relu", "layer_norm_epsilon": 0.01, "n_head": 4},
}


@pytest.mark.parametrize("unusual", [False, True], ids=["usual", "unusual"])
@pytest.mark.parametrize("family", CLASSES)
def test_a_model_from_scratch_exports(lockstep, family, unusual):
    settings = {"type": family, "initializer_range": 0.2} | SMALL[family]
    settings |= UNUSUAL[family] if unusual else {}
    recipe = text_recipe(lockstep, settings, prose(100), tokenizer="train")
    run = lockstep.run(recipe, "lr.base=0.1", "train.duration=5 steps")
    loaded = load(family, lockstep.export(run))
    assert_same_logits(lockstep, family, run, *loaded)
    assert_same_as_pipeline(lockstep, family, run, *loaded)


@pytest.mark.parametrize("family", CLASSES)
def test_a_saved_model_loads(on_each_backend, family):
    lockstep, model = on_each_backend, lively_model(family, **UNUSUAL[family])
    folder = saved(lockstep, model, lockstep.file(prose(100).encode()))
    run = holding(lockstep, family, folder, prose(8))
    assert "does not use" not in run.result.stderr
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert_same_logits(lockstep, family, run, model, tokenizer)


@pytest.mark.parametrize("family", CLASSES)
def test_a_saved_model_without_a_head_loads(lockstep, family):
    whole = lively_model(family)
    body = transformers.AutoModel.from_config(whole.config)
    body.load_state_dict(whole.base_model.state_dict(), strict=False)  # RoBERTa's gains a pooler
    folder = saved(lockstep, body, lockstep.file(prose(100).encode()))
    ours, theirs = holding(lockstep, family, folder, prose(8)).tensors, arrays_of(whole)
    assert ours.keys() == dict(whole.named_parameters()).keys()
    for name, tensor in ours.items():
        assert np.array_equal(tensor, theirs[name]) != name.startswith("lm_head."), name


WIDE = {
    "roberta": {"hidden_size": 128, "intermediate_size": 200, "type_vocab_size": 2},
    "gpt2": {"n_embd": 128, "n_inner": 200, "n_layer": 3},
}


@pytest.mark.parametrize("spread", [{}, {"initializer_range": 0.1}], ids=["usual", "wider"])
@pytest.mark.parametrize("family", CLASSES)
def test_weights_start_as_in_transformers(lockstep, family, spread):
    sizes = WIDE[family] | spread
    settings = {"type": family} | SMALL[family] | sizes
    ours = lockstep.run(text_recipe(lockstep, settings, prose(100), tokenizer="train")).tensors
    theirs = {name: x.detach().numpy() for name, x in new_model(family, **sizes).named_parameters()}
    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        if expected.ndim == 1:
            assert np.array_equal(ours[name], expected), name
        else:
            assert np.array_equal(ours[name].any(1), expected.any(1)), name  # rows for padding
            assert distance_between_distributions(ours[name].ravel(), expected.ravel()) < 2.8, name

"""Generating text with `predict`. tests/peers compares it with transformers."""

import json

import pytest

from harness import assert_mentions
from language import language_recipe

SENTENCE = "the café is open late"
LISTED = {
    "type": "text_layers",
    "vocab_size": 290,
    "positions": 24,
    "layers": [
        {"token_embedding": 16},
        "position_embedding",
        {"residual": ["rms_norm", {"attention": 2}]},
        "rms_norm",
    ],
}


def logits_of(prediction):
    return {candidate["id"]: candidate["logit"] for candidate in prediction["candidates"]}


def test_a_list_of_layers_has_the_same_logits_from_its_cache(lockstep):
    data = {"format": "text", "train": lockstep.file(f"{SENTENCE}\n".encode() * 32)}
    recipe = language_recipe(lockstep, "gpt2", data=data, model=LISTED)
    run = lockstep.run(recipe, "train.duration=100 steps", "batch.micro=12")
    cached, whole = lockstep.predict(run, "the", "the café is open", "--top", 290)
    assert cached["completion"] == whole["completion"] == SENTENCE
    assert len(cached["predictions"]) > len(whole["predictions"])
    expected = logits_of(whole["predictions"][0])
    found = logits_of(cached["predictions"][-len(whole["predictions"])])
    assert found == pytest.approx(expected, abs=1e-5)


def test_streamed_text_is_the_completion_on_any_threads(lockstep):
    """So hot a draw is mostly of single bytes, and some of those make a character together."""
    run = lockstep.run(language_recipe(lockstep, "gpt2"))
    words = ["a"] * 8 + ["--temperature", 50, "--tokens", 60]
    entries = lockstep.predict(run, *words, "parallel.threads=1")
    assert entries == lockstep.predict(run, *words, "parallel.threads=3")
    whole = "".join(entry["completion"] + "\n" for entry in entries)
    assert any("\x7f" < character < "\u0800" and character != "é" for character in whole)
    controls = {code: "?" for code in [*range(32), 127] if chr(code) not in "\n\t"}
    assert lockstep("predict", run.folder, *words).stdout == whole.translate(controls)


def test_past_its_length_a_model_sees_the_last_tokens(lockstep):
    run = lockstep.run(language_recipe(lockstep, "gpt2"))
    options = ["--tokens", 1, "--top", 290]
    short, long = lockstep.predict(run, "xq" * 12, "z" * 7 + "xq" * 12, *options)
    assert len(short["ids"]) == run.recipe["data"]["sequence_length"]
    assert short["predictions"] == long["predictions"]


def test_wrong_options_are_refused(lockstep):
    run = lockstep.run(language_recipe(lockstep, "gpt2"))
    for words, mentioned in [
        (["--top-p", 1.5], ["--top-p", "0 to 1"]),
        (["--top-p", "most"], ["--top-p", "0 to 1"]),
        (["--top-k", 0], ["--top-k", "from 1"]),
        (["--system", "Be brief."], ["--system", "chat format"]),
    ]:
        assert_mentions(lockstep("predict", run.folder, "a", *words, status=2).stderr, *mentioned)


def test_an_unknown_chat_template_is_not_passed_over(lockstep):
    run = lockstep.run(language_recipe(lockstep, "gpt2"))
    export = lockstep.export(run)
    (export / "chat_template.jinja").write_text("{{ messages | tojson }}")
    refused = lockstep("predict", export, "the", status=2).stderr
    assert_mentions(refused, "data.chat_format", "--raw")
    raw = lockstep("predict", export, "the", "--raw", "--tokens", 3, "--json").stdout
    assert json.loads(raw) == lockstep.predict(run, "the", "--tokens", 3)

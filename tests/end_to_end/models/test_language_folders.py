"""A language model's folder is the truth about it. The peer tests compare with transformers."""

import json
import shutil

import pytest

from harness import Lockstep, Run, assert_mentions
from language import language_recipe, prose

TEMPLATE = "{{ messages[0]['content'] }} é\n"


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    lockstep = Lockstep(tmp_path_factory.mktemp("exports"))
    runs = {name: lockstep.run(language_recipe(lockstep, name)) for name in ["gpt2", "roberta"]}
    return {family: lockstep.export(run) for family, run in runs.items()}


def read(folder, name):
    return json.loads((folder / f"{name}.json").read_text())


@pytest.fixture
def folder_with(lockstep, exports):
    """Makes a copy of an export, with more keys in the JSON files of these names."""

    def make(family="gpt2", **files):
        folder = shutil.copytree(exports[family], lockstep.fresh("weights"))
        for name, keys in files.items():
            path = folder / f"{name}.json"
            path.write_text(json.dumps((read(folder, name) if path.exists() else {}) | keys))
        return folder

    return make


def tuning(lockstep, folder, **model):
    return language_recipe(lockstep, "gpt2", model={"weights": str(folder)} | model)


@pytest.mark.parametrize(
    ("family", "name", "key", "value"),
    [
        ("gpt2", "config", "sliding_window", 8),
        ("gpt2", "config", "is_causal", False),
        ("gpt2", "config", "is_encoder_decoder", True),
        ("gpt2", "config", "auto_map", {"AutoModelForCausalLM": "mine.Model"}),
        ("gpt2", "config", "per_layer_config", {"1": {"n_inner": 8}}),
        ("roberta", "config", "is_decoder", True),
        ("roberta", "config", "is_causal", True),
        ("roberta", "config", "position_embedding_type", "relative_key"),
        ("gpt2", "tokenizer_config", "split_special_tokens", True),
        ("gpt2", "tokenizer_config", "tokenizer_class", "BertTokenizer"),
        ("gpt2", "tokenizer_config", "auto_map", {"AutoTokenizer": ["mine.Tokenizer", None]}),
        ("gpt2", "tokenizer_config", "add_prefix_space", "yes"),
        ("gpt2", "tokenizer_config", "eos_token", 7),
        ("gpt2", "special_tokens_map", "novel", 1),
    ],
)
def test_a_key_that_is_not_implemented_is_named(lockstep, folder_with, family, name, key, value):
    folder = folder_with(family, **{name: {key: value}})
    assert_mentions(lockstep.refusal(tuning(lockstep, folder)), key)


def test_a_damaged_file_is_refused_before_the_run(lockstep, folder_with):
    for name in ["generation_config.json", "tokenizer_config.json", "chat_template.jinja"]:
        folder = folder_with()
        (folder / name).write_bytes(b'{"a": "\xe9')
        assert_mentions(lockstep.refusal(tuning(lockstep, folder)), name)


def test_a_size_is_the_folders_under_its_other_name_or_by_default(lockstep, folder_with):
    aliased = folder_with(config={"num_attention_heads": 4})
    assert lockstep.run(tuning(lockstep, aliased)).recipe["model"]["n_head"] == 4
    assert_mentions(lockstep.refusal(tuning(lockstep, aliased, n_head=2)), "n_head", "it is 4")
    silent = folder_with(config={"activation_function": None})
    refusal = lockstep.refusal(tuning(lockstep, silent, activation_function="relu"))
    assert_mentions(refusal, "gelu_new by default")


def test_saved_truncation_and_padding_are_ignored(lockstep, folder_with):
    lengths = {"truncation": {"max_length": 2}, "padding": {"strategy": {"Fixed": 9}}}
    unlimited = {"model_max_length": int(1e30), "max_length": 2, "stride": 0}
    folder = folder_with(tokenizer=lengths, tokenizer_config=unlimited)
    run = lockstep.run(tuning(lockstep, folder))
    assert run.weights == lockstep.run(tuning(lockstep, folder_with())).weights
    export = lockstep.export(run)
    assert [read(export, "tokenizer")[key] for key in lengths] == [None, None]
    assert read(export, "tokenizer_config")["model_max_length"] == 24


def test_embeddings_keep_their_vocabulary(lockstep, folder_with):
    folder = folder_with()
    recipe = tuning(lockstep, folder)
    other = lockstep.file(b"quite other words, which no merge knows\n" * 40)
    lockstep("tokenizer", "train", other, "--out", "other", "--for", "gpt2")
    for words in [["data.tokenizer=train", f"data.train={other}"], ["data.tokenizer=other"]]:
        assert_mentions(lockstep.refusal(recipe, *words), "data.tokenizer", "learned that id")
    run = lockstep.run(recipe)

    (folder / "tokenizer.json").rename(lockstep.folder / "theirs.json")
    for weights in [folder, folder / "model.safetensors"]:
        assert_mentions(lockstep.refusal(tuning(lockstep, weights)), "has no tokenizer")
    assert lockstep.run(recipe, "data.tokenizer=theirs.json").weights == run.weights


def test_a_tokenizer_may_append_tokens_for_which_the_weights_have_rows(lockstep, exports):
    recipe = language_recipe(lockstep, "gpt2")
    roomy = lockstep.run(recipe, f"data.tokenizer={exports['gpt2']}", "model.vocab_size=320")
    longer = shutil.copytree(exports["gpt2"], lockstep.fresh("longer"))
    (longer / "special_tokens_map.json").write_text('{"pad_token": "<|fill|>"}')
    run = lockstep.run(tuning(lockstep, roomy.folder), f"data.tokenizer={longer}")
    assert "warning" not in run.result.stderr
    assert_mentions(run.result.stderr, "1 more than")
    assert_mentions(lockstep.refusal(tuning(lockstep, longer)), "291", "resize_token")


def test_an_extension_gives_back_a_folder_that_is_gone(lockstep, folder_with):
    generation = {"do_sample": True, "temperature": 2.0, "top_p": 0.95, "eos_token_id": [289, 7]}
    config = {"pad_token_id": 289, "task_specific_params": {"text-generation": {"max_length": 9}}}
    tokens = {"pad_token": "<|endoftext|>", "padding_side": "left"}
    folder = folder_with(
        generation_config=generation, config=config | {"dtype": "float16"}, tokenizer_config=tokens
    )
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    recipe = tuning(lockstep, folder) | {"lr": {"base": 0.01}}
    paused = lockstep.run(recipe, "--steps", 2)
    shutil.rmtree(folder)
    lockstep("resume", paused.folder)
    longer = lockstep.fresh("longer")
    extended = Run(
        longer, lockstep("resume", paused.folder, "train.duration=8 steps", "--out", longer)
    )
    shutil.rmtree(paused.folder)

    export = lockstep.export(extended)
    assert repr(read(export, "generation_config")) == repr(generation)
    assert (export / "chat_template.jinja").read_text() == TEMPLATE
    assert read(export, "tokenizer_config").items() >= tokens.items()
    assert read(export, "config").items() >= config.items()
    assert "dtype" not in read(export, "config")


def test_a_run_is_not_held_to_what_its_starting_folder_has_become(lockstep, folder_with):
    folder = folder_with()
    run = lockstep.run(tuning(lockstep, folder))
    for name in ["config", "tokenizer_config"]:
        (folder / f"{name}.json").write_text('{"novel": 1, "n_head": 4}')
    assert lockstep.score(run)["loss"] == run.summary["valid"]["loss"]


def test_generation_stops_at_the_folders_end_tokens(lockstep, folder_with):
    def continuation(folder):
        run = lockstep.run(tuning(lockstep, folder), "lr.base=0", "train.duration=1 step")
        (answer,) = lockstep.predict(run, prose(1).strip(), "--tokens", 3, "--temperature", 1)
        return run, [prediction["id"] for prediction in answer["predictions"]]

    _, ids = continuation(folder_with())
    assert len(ids) == 3
    run, stopped = continuation(folder_with(generation_config={"eos_token_id": ids[0]}))
    assert stopped == ids[:1]
    assert read(lockstep.export(run), "generation_config")["eos_token_id"] == [289, ids[0]]


def test_no_tokenizer_stands_in_for_one_that_cannot_be_read(lockstep, folder_with, exports):
    recipe = tuning(lockstep, folder_with(tokenizer={"normalizer": {"type": "Precompiled"}}))
    for other in ["train", exports["roberta"]]:
        refusal = lockstep.refusal(recipe, f"data.tokenizer={other}")
        assert_mentions(refusal, "data.tokenizer", "cannot be compared", "Precompiled")


def test_a_tokenizer_that_is_far_too_small_is_not_that_of_the_weights(lockstep, exports):
    named = f"data.tokenizer={exports['gpt2']}"
    run = lockstep.run(language_recipe(lockstep, "gpt2"), named, "model.vocab_size=2048")
    export = lockstep.export(run)
    (export / "tokenizer.json").unlink()
    assert_mentions(lockstep.refusal(tuning(lockstep, export), named), "only 290", "2048")

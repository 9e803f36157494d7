"""BERT, DistilBERT and RoBERTa on the texts of a table."""

import json
import shutil

import numpy as np
import pytest
from jobs import rewind
from promise import outcome, run_on, run_on_gpus

from classifiers import (
    CLASSIFIERS,
    TOPICS,
    WORD_PIECES,
    classifier_recipe,
    labelled_rows,
    table_of,
    word_piece_folder,
)
from harness import EPSILON, Run, assert_mentions, read_tensors
from language import language_recipe

each_family = pytest.mark.parametrize("family", CLASSIFIERS)
PAIR = ["first", "second"]


def with_word_pieces(lockstep, **options):
    recipe = classifier_recipe(lockstep, "bert", **options)
    recipe["data"]["tokenizer"] = str(word_piece_folder(lockstep))
    del recipe["model"]["vocab_size"]
    return recipe


@each_family
def test_any_number_of_cores_and_a_resume(lockstep, family):
    recipe = classifier_recipe(lockstep, family, PAIR)
    recipe["train"]["checkpoint_every"] = "3 steps"
    whole = run_on(lockstep, recipe, 1, "data.workers=0")
    for devices, mode in [(2, "threads"), (3, "processes")]:
        run = run_on(lockstep, recipe, devices, f"parallel.mode={mode}", f"data.workers={devices}")
        assert outcome(run) == outcome(whole), mode
    cut = shutil.copytree(whole.folder, lockstep.fresh("cut"))
    rewind(cut, 3)
    shutil.rmtree(lockstep.folder / "cache")
    resumed = Run(cut, lockstep("resume", cut, "parallel.devices=3"))
    assert "from the checkpoint of step 3" in resumed.result.stderr
    assert outcome(resumed) == outcome(whole)


@pytest.mark.parametrize(("family", "precision"), [("bert", "fp32"), ("distilbert", "bf16")])
def test_any_number_of_gpus_and_a_resume(on_gpus, family, precision):
    gpus = on_gpus(3)
    recipe = classifier_recipe(gpus, family, PAIR)
    recipe["train"] |= {"precision": precision, "duration": "2 steps", "checkpoint_every": "1 step"}
    whole = run_on_gpus(gpus, recipe, 1, "host", 0)
    assert outcome(run_on_gpus(gpus, recipe, 2, "nccl", 1)) == outcome(whole)
    cut = shutil.copytree(whole.folder, gpus.fresh("cut"))
    rewind(cut, 1)
    resumed = Run(cut, gpus("resume", cut, "parallel.devices=3"))
    assert outcome(resumed)["weights"] == whole.weights


def test_gpus_agree_with_the_cpu_within_rounding(lockstep, on_gpus):
    recipe = classifier_recipe(lockstep, "roberta", PAIR, optimizer={"type": "sgd"})
    recipe["train"] |= {"duration": "2 steps", "precision": "fp32"}
    cpu, gpu = lockstep.run(recipe), on_gpus(1).run(recipe)
    for key, split in [("loss", "train"), ("grad_norm", "train"), ("loss", "valid")]:
        assert gpu.series(key, split) == pytest.approx(cpu.series(key, split), rel=32 * EPSILON)


def test_texts_lines_and_tables_get_the_same_labels(lockstep):
    recipe = with_word_pieces(lockstep, rows=labelled_rows(120))
    run = lockstep.run(recipe, "train.duration=40 epochs", "model.initializer_range=0.1")
    assert "warning" not in run.result.stderr
    assert run.recipe["task"] == "classification"
    rows = labelled_rows(7, seed=1, longest=2)
    texts = [row["first"] for row in rows]
    cached = sorted((lockstep.folder / "cache").rglob("*"))
    given = lockstep.predict(run, *texts)
    assert [entry["class"] for entry in given] == [row["topic"] for row in rows]
    assert [entry["file"] for entry in given] == texts

    lines = lockstep.file("\n\n".join(texts).encode(), ".txt")
    table = lockstep.file(table_of([{"first": text} for text in texts]), ".csv")
    for path, last in [(lines, 13), (table, 8)]:
        found = lockstep.predict(run, path)
        assert [entry["outputs"] for entry in found] == [entry["outputs"] for entry in given]
        assert found[-1]["file"] == f"{path}:{last}"
    assert sorted((lockstep.folder / "cache").rglob("*")) == cached

    assert "1 sample to 24 tokens" in lockstep("predict", run.folder, "card " * 30).stderr
    assert_mentions(lockstep("predict", run.folder, "lost.csv", status=2).stderr, "lost.csv")
    assert_mentions(lockstep("predict", run.folder, table, "card", status=2).stderr, "apart")


def test_pairs_are_given_two_by_two_or_as_a_table(lockstep):
    run = lockstep.run(with_word_pieces(lockstep, text=PAIR))
    rows = labelled_rows(4, seed=1)
    given = lockstep.outputs(run, *(row[column] for row in rows for column in PAIR))
    assert np.array_equal(given, lockstep.outputs(run, lockstep.file(table_of(rows), ".csv")))
    assert_mentions(lockstep("predict", run.folder, "card", status=2).stderr, "two by two")
    lines = lockstep.file(b"card\nrain\n", ".txt")
    assert_mentions(lockstep("predict", run.folder, lines, status=2).stderr, "takes pairs")


def test_the_default_length_follows_the_training_set_alone(lockstep):
    def table(words):
        rows = [*labelled_rows(30), {"first": "card " * words, "topic": "bank"}]
        return lockstep.file(table_of(rows), ".csv")

    recipe = with_word_pieces(lockstep)
    recipe["model"]["max_position_embeddings"] = 512
    for words, length in [(1, 64), (78, 80), (79, 96), (600, 512)]:
        assert lockstep.plan(recipe, f"data.train={table(words)}")["sequence_length"] == length

    recipe["data"] |= {"train": table(1), "valid": None}
    plain, tested = lockstep.run(recipe), lockstep.run(recipe, f"data.valid={table(100)}")
    assert tested.weights == plain.weights
    assert tested.recipe["data"]["sequence_length"] == 64
    assert "1 sample of data.valid to 64 tokens" in tested.result.stdout + tested.result.stderr
    scores = lockstep.score(tested, "data.sequence_length=128")
    assert scores["loss"] != tested.summary["valid"]["loss"] == lockstep.score(tested)["loss"]


def test_tokens_are_cached_by_the_texts_and_the_tokenizer(lockstep):
    recipe = with_word_pieces(lockstep)

    def tokenizes(*overrides):
        return "tokenizing" in lockstep("plan", lockstep.recipe(recipe), *overrides).stderr

    assert tokenizes()
    assert not tokenizes("data.sequence_length=8", "data.valid=30%")
    assert tokenizes("data.columns.text=second")
    cased = word_piece_folder(lockstep)
    (cased / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    assert tokenizes(f"data.tokenizer={cased}")


def test_a_trained_tokenizer_learns_nothing_from_the_rows_that_are_held_out(lockstep):
    rows = [{"first": letter * 8, "topic": list(TOPICS)[i % 2]} for i, letter in enumerate("abcd")]
    recipe = classifier_recipe(lockstep, "bert", rows=rows, batch={"global": 2})
    run = lockstep.run(recipe, "data.valid=50%", "model.vocab_size=300", "train.duration=2 steps")
    vocab = json.loads((run.folder / "tokenizer.json").read_text())["model"]["vocab"]
    assert sum(row["first"] in vocab for row in rows) == 2
    assert vocab["[PAD]"] == run.recipe["model"]["pad_token_id"]


@each_family
def test_a_language_model_becomes_a_classifier_whose_head_goes_by_name(lockstep, family):
    language = lockstep.run(language_recipe(lockstep, "roberta", model=CLASSIFIERS[family]))
    assert language.recipe["task"] == "masked_lm"
    still = ["lr.base=0", "optimizer.weight_decay=0"]
    recipe = classifier_recipe(lockstep, family, model={"weights": str(language.folder)})
    first = lockstep.run(recipe, *still)
    shared = first.tensors.keys() & language.tensors.keys()
    assert len(first.tensors) - len(shared) == 4
    assert all(np.array_equal(first.tensors[name], language.tensors[name]) for name in shared)
    assert all(array.any() for array in first.tensors.values() if array.ndim == 2)

    trained = lockstep.export(lockstep.run(recipe))
    head = "classifier.out_proj.weight" if family == "roberta" else "classifier.weight"
    stored = read_tensors(trained / "model.safetensors")[head]
    rows = [row for row in labelled_rows(60) if row["topic"] != "bank"]
    fewer = classifier_recipe(lockstep, family, rows=rows, model={"weights": str(trained)})
    assert np.array_equal(lockstep.run(fewer, *still).tensors[head], stored[1:])


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["data.columns.text=null", "data.tokenizer=null"], ["data.columns.text", "name the"]),
        (["data.columns.text=[first, second, score]"], ["data.columns.text", "a pair"]),
        (["task=masked_lm"], ["data.format", "have labels"]),
        (["model={type: gpt2}"], ["data.format", "causal_lm", "bert"]),
        (["data={format: synthetic_tokens}", "task=regression"], ["needs texts with labels"]),
        (["data={format: synthetic_tokens}", "model.classes=3"], ["model.classes", "masked_lm"]),
        (["data.sequence_length=2"], ["data.sequence_length", "at least 3"]),
        (["model.vocab_size=50"], ["model.vocab_size", f"{len(WORD_PIECES)} tokens"]),
        (["model.pad_token_id=1"], ["model.pad_token_id", "is 0"]),
        (["model.classes=2"], ["3 classes"]),
        (["data.columns.text=[first, second]", "model.type_vocab_size=1"], ["2 token types"]),
    ],
)
def test_refusals(lockstep, overrides, words):
    assert_mentions(lockstep.refusal(with_word_pieces(lockstep), *overrides), *words)


def test_a_tokenizer_must_suit_the_task(lockstep):
    causal = language_recipe(lockstep, "gpt2")
    message = lockstep.refusal(causal, f"data.tokenizer={word_piece_folder(lockstep)}")
    assert_mentions(message, "data.tokenizer", "WordPiece")
    bare = word_piece_folder(lockstep)
    (bare / "vocab.txt").write_text("[UNK]\na\n")
    message = lockstep.refusal(with_word_pieces(lockstep), f"data.tokenizer={bare}")
    assert_mentions(message, "data.tokenizer", "[CLS]")
    (bare / "vocab.txt").write_text("[CLS]\n[SEP]\n")
    message = lockstep.refusal(with_word_pieces(lockstep), f"data.tokenizer={bare}")
    assert_mentions(message, "vocab.txt", "unk_token")

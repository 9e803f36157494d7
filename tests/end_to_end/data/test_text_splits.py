"""Text that is for scoring is never learned from, and text that is for training is not lost."""

import json
import os
import random
import shutil

import numpy as np
import pytest
from test_text_data import recipe, scored_samples

from harness import assert_mentions
from pictures import write_files


def words(seed, count):
    return ["".join(random.Random(f"{seed} {i}").choices("abcdefgh", k=7)) for i in range(count)]


def lines(seed, count):
    return "".join(f"{word} {word} {word}\n" for word in words(seed, count)).encode()


def json_lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records).encode()


def notes(lockstep, text):
    return "\n".join(f"{note['subject']}: {note['text']}" for note in lockstep.plan(text)["notes"])


def fingerprint(lockstep, text):
    return lockstep.run(text, "train.duration=1 step").summary["data_fingerprint"]


def tokenizer_of(run):
    return (run.folder / "tokenizer.json").read_bytes()


def trained_text(lockstep, run):
    """A causal run's training inputs, with a line feed for the end of each document."""
    names = {id: name for name, id in json.loads(tokenizer_of(run))["model"]["vocab"].items()}
    text = ""
    for sample in scored_samples(lockstep, run):
        text += "".join(names[id] for id in sample["ids"])
        text += "\n" * (names[sample["labels"][-1]] == "<|endoftext|>")
    return text.replace("Ġ", " ").replace("Ċ", "\n")


def test_a_percentage_is_as_if_the_held_out_lines_had_their_own_file(lockstep):
    text = lines(1, 20)
    path = lockstep.file(text)
    tokenizers = {tokenizer_of(lockstep.run(recipe(path)))}
    for seed in 0, 1:
        run = lockstep.run(recipe(path, valid="25%", split_seed=seed, sequence_length=4))
        kept = trained_text(lockstep, run).encode()
        held = [line for line in text.splitlines(True) if line not in kept.splitlines(True)]
        assert (len(kept.splitlines()), len(held)) == (15, 5)
        files = {"train": lockstep.file(kept), "valid": lockstep.file(b"".join(held))}
        by_hand = lockstep.run(recipe(**files, sequence_length=4))
        assert tokenizer_of(run) == tokenizer_of(by_hand)
        assert (run.weights, run.summary["valid"]) == (by_hand.weights, by_hand.summary["valid"])
        tokenizers.add(tokenizer_of(run))
    assert len(tokenizers) == 3
    assert_mentions(notes(lockstep, recipe(path, valid="25%")), "split: 5 of 20 lines")


@pytest.mark.parametrize("model", ["gpt2", "roberta"])
def test_a_percentage_of_a_stream_is_as_if_its_end_had_its_own_file(lockstep, model):
    kept, held = lines(1, 15), lines(2, 5)
    whole = recipe(lockstep.file(kept + held), model, valid="25%", split="stream")
    run = lockstep.run(whole)
    by_hand = lockstep.run(
        recipe(lockstep.file(kept), model, valid=lockstep.file(held), split="stream")
    )
    assert tokenizer_of(run) == tokenizer_of(by_hand)
    assert (run.weights, run.summary["valid"]) == (by_hand.weights, by_hand.summary["valid"])
    assert_mentions(notes(lockstep, whole), "split: the last 25% of the text")


CONTENTS = {
    "text": (lambda seed: lines(seed, 8), {}),
    "records": (lambda seed: json_lines({"t": word} for word in words(seed, 8)), {"field": "t"}),
    "tokens": (
        lambda seed: np.random.default_rng(seed).integers(280, size=64).astype("<u2").tobytes(),
        {"format": "tokens"},
    ),
}


@pytest.mark.parametrize("kind", CONTENTS)
def test_held_out_files_in_the_training_folder_are_not_trained_on(lockstep, kind):
    content, data = CONTENTS[kind]
    corpus, outside = lockstep.fresh("corpus", make=True), lockstep.fresh("outside", make=True)
    (corpus / "test").mkdir()
    for seed, path in enumerate([corpus / "a", corpus / "v", corpus / "test/t", outside / "w"]):
        path.write_bytes(content(seed))
    (corpus / "soft").symlink_to(outside / "w")
    os.link(corpus / "test/t", corpus / "hard")
    shutil.copy(corpus / "v", corpus / "copy")
    (corpus / ".DS_Store").write_bytes(b"\0")
    data = data | {"valid": [f"{corpus}/test/../v", str(outside)], "test": f"{corpus}/test/"}

    folder = recipe(str(corpus), **data)
    run, alone = lockstep.run(folder), lockstep.run(recipe(str(corpus / "a"), **data))
    assert run.summary["data_fingerprint"] == alone.summary["data_fingerprint"]
    assert lockstep.score(run, "--split", "train") == lockstep.score(alone, "--split", "train")
    told = notes(lockstep, folder)
    assert_mentions(told, "split: data.train leaves out", "and 4 more", "ignored: 1 hidden")


def test_a_validation_folder_is_scored_without_the_other_splits_in_it(lockstep):
    corpus = lockstep.fresh("corpus", make=True)
    for seed, name in enumerate(["train", "valid", "test"]):
        (corpus / name).write_bytes(lines(seed, 8))
    named = {name: str(corpus / name) for name in ["train", "valid", "test"]}
    run = lockstep.run(recipe(**named | {"valid": str(corpus)}))
    assert run.summary["data_fingerprint"] == fingerprint(lockstep, recipe(**named))
    assert lockstep.score(run)["loss"] == run.summary["valid"]["loss"]


def test_a_readme_beside_records_is_ignored(lockstep):
    records = json_lines({"text": word} for word in words(0, 40))
    folder = write_files(lockstep.fresh("corpus"), {"readme_texts": records})
    text = recipe(str(folder), field="text")
    expected = fingerprint(lockstep, text)
    write_files(folder, {"README.md": b"# About", "LICENSE": b"MIT", "prepare.py": b"pass"})
    assert fingerprint(lockstep, text) == expected
    assert_mentions(notes(lockstep, text), "ignored: ", "LICENSE and 2 more")


def test_what_two_splits_both_name_is_in_both(lockstep):
    corpus = lockstep.fresh("corpus", make=True)
    (corpus / "a").write_bytes(lines(1, 8))
    for path in str(corpus), str(corpus / "a"):
        warnings = lockstep.plan(recipe(path, valid=path))["warnings"]
        assert "data.valid is not held out" in "".join(warnings)
    message = lockstep.refusal(recipe(str(corpus), valid=str(corpus / "a")))
    assert_mentions(message, "data.train", "only what another split has")


def test_files_that_only_begin_alike_are_no_copies(lockstep):
    corpus = lockstep.fresh("corpus", make=True)
    (corpus / "a").write_bytes(lines(1, 200) + b"a")
    assert not notes(lockstep, recipe(str(corpus), valid=lockstep.file(lines(1, 200) + b"b")))


def test_a_stream_keeps_its_blank_lines(lockstep):
    text = "\nA:\nhi \n\n  \nB:\n\n\n ho\n\n" * 4
    saved = b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()
    run = lockstep.run(recipe(lockstep.file(saved), split="stream"))
    assert trained_text(lockstep, run) == text + "\n"


def test_a_field_that_is_not_read_may_hold_anything_that_python_writes(lockstep):
    # json-c alone would misread the escape of the ideograph.
    texts = [*words(1, 8), "\U0002d800 \U0001f600 \\ud83d\\ude00 \\\U0001d800"]
    odd = {
        "numbers": [float("nan"), float("inf"), -float("inf"), 10**400, -(2**64), 5e-324],
        "strings": ["\0", "\ud83d", "\ude00\ud83d", '"t": "'],
        "nested": {"t": "not this", "deep": json.loads("[" * 100 + "]" * 100)},
        "\udc80": None,
    }
    records = json_lines({"first": odd, "t": text} | odd for text in texts)
    plain = recipe(lockstep.file("\n".join(texts).encode()))
    as_records = recipe(lockstep.file(records), field="t")
    assert fingerprint(lockstep, as_records) == fingerprint(lockstep, plain)


def test_records_with_no_text_are_skipped_and_counted(lockstep):
    full = [{"t": word} for word in words(1, 8)]
    empty = [{"id": 1}, {}, {"t": None}, {"t": ""}, {"t": " \n"}, {"t": float("nan")}]
    mixed = recipe(lockstep.file(json_lines(empty + full) + b"\n"), field="t", valid="25%")
    clean = recipe(lockstep.file(json_lines(full)), field="t", valid="25%")
    assert fingerprint(lockstep, mixed) == fingerprint(lockstep, clean)
    for _ in "made", "cached":
        assert_mentions(notes(lockstep, mixed), "ignored: 6 records", "2 of 8 records")


@pytest.mark.parametrize(
    ("content", "causes"),
    [
        (b'{"id": 1}\n{"id": 2, "body": "a"}\n', ['no record has the field "t"', '"id" or "body"']),
        (b'{"t": "a"}\n{"t": ["a"]}\n', [":2:", "not a string"]),
        (b'{"t": "a"}{"t": "b"}\n', [":1:", "more follows"]),
        (b'{\n "t": "a"\n}\n', [":1:", "next line"]),
        (b'{"t": "a"}\nnull\n', [":2:", "no record"]),
        (b'{"t" "a"}\n', [":1:", "not JSON"]),
    ],
    ids=["other fields", "list", "joined", "indented", "null", "syntax"],
)
def test_a_bad_file_of_records_is_refused_among_good_ones(lockstep, content, causes):
    files = [lockstep.file(json_lines({"t": word} for word in words(1, 8)))]
    files.append(lockstep.file(content, ".bad"))
    assert_mentions(lockstep.refusal(recipe(files, field="t")), ".bad", *causes)


@pytest.mark.parametrize(
    "names",
    [("train.txt", "test.txt"), ("web_train_01", "web_val_00"), ("Train/a.txt", "dev/a.txt")],
)
def test_a_split_that_the_recipe_does_not_name_is_not_trained_on(lockstep, names):
    files = {name: lines(seed, 8) for seed, name in enumerate(names)}
    corpus = write_files(lockstep.fresh("corpus"), files)
    paths = [str(corpus / name) for name in names]
    assert_mentions(lockstep.refusal(recipe(f"{corpus}/", valid="25%")), *names, "data.test")
    lockstep.plan(recipe(str(corpus), test=paths[1]))
    lockstep.plan(recipe(paths))


def test_names_that_only_mention_a_split_are_trained_on(lockstep):
    names = ["night-train", "acid-test", "trainer", "value", "code/train.py", "code/test.py"]
    files = {name: lines(seed, 8) for seed, name in enumerate(names)}
    assert not notes(lockstep, recipe(str(write_files(lockstep.fresh("corpus"), files))))

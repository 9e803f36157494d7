"""Text as people save it, token files, and the cache, through the binary."""

import gzip
import json
import os
import random
import subprocess
import sys

import numpy as np
import pytest
from jobs import on, small_disk

from harness import BUILD, IN_ARCHIVE, assert_mentions

MODELS = {
    "gpt2": {"n_embd": 16, "n_head": 2, "n_layer": 1},
    "roberta": {
        "hidden_size": 16,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
        "intermediate_size": 32,
    },
}
WORDS = ["the", "a", "cat", "sat", "on", "mat", "café", "naïve", "日本", "1,024", "it's"]
LINES = [" ".join(random.Random(n).choices(WORDS, k=1 + n % 9)) for n in range(60)]
CLEAN = "".join(f"{line}\n" for line in LINES).encode()


def recipe(train, model="gpt2", **data):
    return {
        "data": {"format": "text", "train": train, "sequence_length": 8} | data,
        "model": {"type": model, "vocab_size": 280} | MODELS[model],
        "batch": {"global": 4, "micro": 2},
        "optimizer": {"type": "adamw"},
        "lr": {"base": 0.01},
        "train": {"duration": "3 steps", "checkpoint_every": "never"},
    }


def scored_samples(lockstep, run):
    if IN_ARCHIVE:
        pytest.skip("the archive has no dump_micro_batches")
    command = [BUILD / "tests" / "dump_micro_batches", run.folder / "recipe.yaml", "train"]
    output = subprocess.run(command, env=lockstep.env, capture_output=True, check=True).stdout
    return [json.loads(line) for line in output.splitlines()]


@pytest.mark.parametrize(("model", "split"), [("roberta", "lines"), ("gpt2", "stream")])
def test_how_text_is_saved_changes_no_weight(lockstep, model, split):
    def weights(content, suffix=".txt", **data):
        return lockstep.run(
            recipe(lockstep.file(content, suffix), model, split=split, **data)
        ).weights

    clean = weights(CLEAN)
    line_end = b"\r\n \r\n" if split == "lines" else b"\r\n"
    windows = b"\xef\xbb\xbf" + CLEAN.replace(b"\n", line_end).rstrip()
    assert weights(windows) == clean
    assert weights(gzip.compress(CLEAN[:99]) + gzip.compress(CLEAN[99:]), ".txt.gz") == clean
    texts = LINES if split == "lines" else [CLEAN.decode()]
    records = "\n".join(json.dumps({"id": 1, "text": text}) for text in texts)
    assert weights(records.encode(), ".jsonl", field="text") == clean
    assert weights(CLEAN.replace(b"cat", b"dog")) != clean


@pytest.mark.parametrize(
    ("content", "suffix", "words"),
    [
        (CLEAN + "café\n".encode("latin-1"), ".txt", [".txt:61", "not UTF-8"]),
        (CLEAN.decode().encode("utf-16"), ".txt", ["UTF-16"]),
        (CLEAN.replace(b"\n", b"\r"), ".txt", ["carriage return"]),
        (gzip.compress(CLEAN)[:-20], ".gz", ["cut off"]),
        (b'{"text": "a cat"}\n', ".jsonl", ["data.field"]),
        (b'{"text": "a cat"}\n', ".json", ["data.field"]),
        (gzip.compress(b'{"text": "a cat"}\n'), ".json.gz", ["data.field"]),
    ],
    ids=["latin-1", "utf-16", "cr", "cut-off", "jsonl", "json", "json.gz"],
)
def test_other_text_is_refused_by_its_cause(lockstep, content, suffix, words):
    assert_mentions(lockstep.refusal(recipe(lockstep.file(content, suffix))), "data.train", *words)


def test_no_token_of_a_long_line_is_lost(lockstep):
    line = lockstep.file(" ".join(LINES).encode())
    cut = scored_samples(lockstep, lockstep.run(recipe(line)))
    fewer = scored_samples(lockstep, lockstep.run(recipe(line, sequence_length=64)))
    assert {len(sample["ids"]) for sample in cut[:-1]} == {8}
    ids = [token for sample in cut for token in sample["ids"]]
    assert ids == [token for sample in fewer for token in sample["ids"]]
    assert ids[1:] == [token for sample in cut for token in sample["labels"]][:-1]


def test_token_files_of_nanogpt_and_llmc_train_alike(lockstep):
    ids = np.random.default_rng(0).integers(280, size=100).astype("<u2")

    def with_header(part):
        return np.pad([20240520, 1, len(part)], (0, 253)).astype("<i4").tobytes() + part.tobytes()

    bare = recipe(lockstep.file(ids.tobytes(), ".bin"), format="tokens")
    run = lockstep.run(bare)
    parts = [lockstep.file(with_header(part)) for part in (ids[:37], ids[37:])]
    assert lockstep.run(recipe(parts, format="tokens")).weights == run.weights
    labels = [token for sample in scored_samples(lockstep, run) for token in sample["labels"]]
    assert labels == ids[1:].tolist()
    place = np.argmax(ids >= 270)
    message = lockstep.refusal(bare, "model.vocab_size=270")
    assert_mentions(message, f".bin: token {place} has the id {ids[place]}", "model.vocab_size")


def test_processes_tokenize_once_and_later_runs_not_at_all(lockstep):
    text = recipe(lockstep.file(CLEAN), "roberta", valid="10%")
    first = lockstep.run(text, *on(2))
    second = lockstep.run(text)
    told = [(run.result.stdout + run.result.stderr).count("tokenizing ") for run in (first, second)]
    assert told == [1, 0]
    assert first.weights == second.weights


def test_a_full_cache_is_named_and_left_without_a_part(lockstep):
    with small_disk(lockstep, "size=64k") as (place, seen_from_here, enter):
        text = recipe(lockstep.file(CLEAN * 400), cache=str(place))
        assert_mentions(lockstep.refusal(text, prefix=enter), "No space left", "data.cache")
        assert [path.suffix for path in seen_from_here.glob("*.tokens*")] == [".lock"]


def test_memory_does_not_grow_with_the_corpus(lockstep):
    # A child's peak starts at its parent's, so a small parent comes between.
    measure = (
        "import os, sys; "
        "_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0); "
        "print(usage.ru_maxrss); sys.exit(bool(status))"
    )
    two_cores = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))]

    def peak_bytes(megabytes):
        text = recipe(lockstep.file(CLEAN * (megabytes * 2**20 // len(CLEAN))), valid="1%")
        prefix = [*two_cores, sys.executable, "-S", "-c", measure]
        result = lockstep("plan", lockstep.recipe(text), prefix=prefix)
        return 1024 * int(result.stdout.split()[-1])

    # The larger has 18 MiB more text, and about twice that in tokens and their index.
    assert peak_bytes(20) - peak_bytes(2) < 6 * 2**20

"""The tokenizers of Llama, Qwen and SmolLM2, against the `tokenizers` package and transformers."""

import json
import os
import random
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
from language_models import NO_TOKEN, samples_of
from test_tokenizer import FRAGMENTS, differences, download, lines_of, load
from tokenizers import AddedToken, Tokenizer, normalizers, pre_tokenizers
from transformers import AutoTokenizer

from harness import BUILD, ROOT, plain
from tokenizer_kinds import MARK, byte_level, llama2, llama3, qwen2, split_by

MORE_FRAGMENTS = [
    *("'LL", "'\u017f", "12345", ".\n", "\n\n", " \n ", "\r", MARK, "\x04", "\U000f0000"),
    *("\u212b", "\u0323", "\u1100\u1161", "\u11a8", "\u11a7", "\u0958", "\u0344", "\u0f73"),
    *("<|im_start|>", "<|im_end|>", "<|eot_id|>", "<|end_of_text|>"),
]
# Like that of GPT-4o. Lockstep knows nothing about it.
CASED_PATTERN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'ll)?"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def awkward_texts(count):
    dice, fragments = random.Random(0), FRAGMENTS + MORE_FRAGMENTS
    texts = ("".join(dice.choices(fragments, k=dice.randint(1, 12))) for _ in range(count))
    return [text for text in texts if text.replace("\ufeff", "").strip()]


TEXTS = awkward_texts(1500) + lines_of([ROOT / "docs" / "tokenizer.md"])


def metaspace(scheme, split):
    def make(texts, size):
        peer = llama2(texts, size)
        peer.normalizer = None
        peer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=split)
        return peer

    return make


def after(*stages, use_regex=False):
    """It learns from whole texts, so that a word that ends in the wrong place changes an id."""

    def make(texts, size):
        peer = byte_level(texts, size)
        last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=use_regex)
        peer.pre_tokenizer = pre_tokenizers.Sequence([*stages, last])
        peer.add_special_tokens(["<|endoftext|>"])
        return peer

    return make


KINDS = {
    "llama3": llama3,
    "qwen2": qwen2,
    "smollm2": after(pre_tokenizers.Digits(True), use_regex=True),
    "cased": after(split_by(CASED_PATTERN)),
    "gaps": after(split_by(r"\s$|^.|(?<=a)[\d\x{3000}\-]"), pre_tokenizers.Digits(False)),
    "sevens": after(split_by(r"[^#]{1,7}")),
    "unsplit": after(),
    "llama2": llama2,
    "first": metaspace("first", False),
    "always": metaspace("always", True),
    "never": metaspace("never", False),
}


def saved(lockstep, peer):
    return lockstep.file(peer.to_str().encode(), ".json")


def add_tokens(peer, kind):
    dice = random.Random(kind)
    for content in ["cats", "at", "[x] y", "<mask>", "e\u0301", "\xc5", ".\n", "\n "]:
        flags = ["lstrip", "rstrip", "single_word", "normalized"]
        settings = {flag: dice.random() < 0.4 for flag in flags}
        if content.strip() != content or (kind == "llama2" and settings["normalized"]):
            settings |= {"lstrip": False, "rstrip": False}
        peer.add_tokens([AddedToken(content, **settings)])


@pytest.mark.parametrize("kind", KINDS)
def test_awkward_text_gets_the_packages_ids(lockstep, kind):
    peer = KINDS[kind](TEXTS, 1200)
    texts = [*TEXTS, " " * 30_000 + "x", "1" * 30_000, "A" * 30_000, "a" + " \n" * 9000]
    assert differences(lockstep, saved(lockstep, peer), peer, texts) == []
    add_tokens(peer, kind)
    document = json.loads(peer.to_str())
    # With merges missing, only ignore_merges reaches some tokens.
    del document["model"]["merges"][::5]
    peer = Tokenizer.from_str(json.dumps(document))
    assert differences(lockstep, saved(lockstep, peer), peer, TEXTS) == []


def test_nfc_is_the_packages(lockstep):
    """On characters of Unicode 3.2, which both know."""
    peer = byte_level([], 256)
    peer.normalizer = normalizers.NFC()
    old = unicodedata.ucd_3_2_0
    characters = [*map(chr, range(0x80, sys.maxunicode // 5))]
    composed = [c for c in characters if old.decomposition(c)[:1] not in ("", "<")]
    marks = [c for c in characters if old.combining(c)]
    parts = sorted({*"".join(old.normalize("NFD", c) for c in composed if c < "\uf900")})
    jamo = [*map(chr, range(0x1100, 0x1200, 3)), *"\uac00\uac01\u11a7\u1161" * 20]
    dice = random.Random(0)
    texts = [f"a{c} {old.normalize('NFD', c)}" for c in composed]
    for pool in (composed[:900] + marks + parts, parts, jamo):
        texts += ["a" + "".join(dice.choices(pool, k=40)) for _ in range(500)]
    texts.append("e" + "".join(dice.choices(marks, k=20_000)))
    assert differences(lockstep, saved(lockstep, peer), peer, texts) == []


@pytest.mark.parametrize("name", ["SmolLM2-135M", "SmolLM2-135M-Instruct"])
def test_smollm2_gets_the_ids_of_its_folder_and_of_its_file(lockstep, name):
    folder = download(f"HuggingFaceTB/{name}")
    texts = list(TEXTS)
    if data := os.environ.get("LOCKSTEP_TEST_DATA"):
        texts += lines_of(sorted(Path(data).glob("wikitext-2/*.txt"))[:1])[:500]
    peer = AutoTokenizer.from_pretrained(folder).backend_tokenizer
    assert differences(lockstep, folder, peer, texts) == []
    alone = lockstep.file((folder / "tokenizer.json").read_bytes(), ".json")
    assert differences(lockstep, alone, load(folder), texts) == []


def run_on(lockstep, tokenizer, text, **data):
    path = lockstep.file(text.encode())
    data = {"format": "text", "train": path, "valid": path, "tokenizer": str(tokenizer), **data}
    model = {"type": "gpt2", "n_embd": 16, "n_head": 2, "n_layer": 1}
    recipe = plain(data | {"sequence_length": 64}, [], model=model, batch={"global": 4, "micro": 4})
    return lockstep.run(recipe, "parallel.devices=1", "train.duration=1 step")


@pytest.mark.parametrize("has_added", [False, True])
@pytest.mark.parametrize("kind", ["llama3", "qwen2", "smollm2", "sevens", "unsplit", "llama2"])
def test_a_stream_of_several_chunks_has_the_ids_of_the_whole(lockstep, kind, has_added):
    # Most places are ones where a careless cut would change an id.
    parts = [".\n", ".\n", "\n\n", " \n", "  ", "1", "e", "\u0301", "[x] y", "<mask>", MARK]
    text = "".join(random.Random(1).choices(parts, k=130_000)) + "\n"
    assert len(text.encode()) > 2 * 2**17
    peer = KINDS[kind]([text[:9000]], 420)
    if has_added:
        peer.add_tokens([AddedToken("<mask>", lstrip=True, rstrip=True, normalized=False)])
        peer.add_tokens(["[x] y", "\n ", "\ne"])
    run = run_on(lockstep, saved(lockstep, peer), text, split="stream", valid=lockstep.file(b"e"))
    command = [BUILD / "tests" / "dump_micro_batches", run.folder / "recipe.yaml", "train"]
    output = subprocess.run(command, env=lockstep.env, capture_output=True, check=True).stdout
    ids = [id for line in output.splitlines() for id in json.loads(line)["ids"]]
    assert ids == peer.encode(text).ids


@pytest.mark.parametrize(
    ("kind", "config", "end"),
    [
        ("llama3", {"tokenizer_class": "PreTrainedTokenizerFast"}, "<|eot_id|>"),
        ("llama3", {"tokenizer_class": "LlamaTokenizerFast"}, "<|end_of_text|>"),
        ("qwen2", {"tokenizer_class": "Qwen2Tokenizer", "bos_token": None}, "<|im_end|>"),
        ("llama3", {"tokenizer_class": "Qwen2Tokenizer", "unk_token": None}, "<|end_of_text|>"),
        ("llama2", {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}, "</s>"),
        ("llama2", {"tokenizer_class": "LlamaTokenizer", "legacy": True}, "</s>"),
        ("llama2", {"tokenizer_class": "LlamaTokenizer", "add_prefix_space": False}, "</s>"),
    ],
)
def test_training_and_the_export_have_the_ids_of_transformers(lockstep, kind, config, end):
    folder = lockstep.fresh("folder", make=True)
    KINDS[kind](TEXTS, 600).save(str(folder / "tokenizer.json"))
    named = {"eos_token": end, "pad_token": end}
    (folder / "tokenizer_config.json").write_text(json.dumps(config | named))
    before = AutoTokenizer.from_pretrained(folder)
    lines = ["the cat's 12345 hats", f" e\u0301 {end}at  {end} 語", f"{end}  7.", "a"]
    run = run_on(lockstep, folder, "\n".join(lines))
    samples = zip(*samples_of(lockstep, run, "valid"), before(lines)["input_ids"], strict=True)
    for ids, labels, expected in samples:
        assert ids[ids != NO_TOKEN].tolist() == expected
        assert labels[ids != NO_TOKEN].tolist() == [*expected[1:], before.eos_token_id]
    export = lockstep.export(run)
    exported = AutoTokenizer.from_pretrained(export)
    expected = before(TEXTS)["input_ids"]
    assert exported(TEXTS)["input_ids"] == expected
    assert exported.batch_decode(expected) == before.batch_decode(expected)
    assert exported.special_tokens_map == before.special_tokens_map
    assert differences(lockstep, export, before.backend_tokenizer, TEXTS) == []


def test_qwens_vocabulary_and_merges_are_read_by_its_class(lockstep):
    folder = lockstep.fresh("folder", make=True)
    peer = qwen2(TEXTS, 900)
    peer.model.save(str(folder))
    vocab = json.loads((folder / "vocab.json").read_text())
    vocab.setdefault("<s>", len(vocab))
    (folder / "vocab.json").write_text(json.dumps(vocab))
    (folder / "config.json").write_text(json.dumps({"model_type": "qwen3"}))
    added = {len(vocab): {"content": "<|endoftext|>", "special": True}}
    (folder / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": added}))
    peer = AutoTokenizer.from_pretrained(folder).backend_tokenizer
    assert differences(lockstep, folder, peer, TEXTS) == []


@pytest.mark.parametrize("kind", ["llama3", "qwen2", "llama2"])
def test_decoding_gives_the_packages_text_whole_and_token_by_token(lockstep, kind):
    peer = KINDS[kind](TEXTS, 500)
    lists = [encoding.ids for encoding in peer.encode_batch(TEXTS, add_special_tokens=False)]
    if kind != "llama2":
        dice = random.Random(0)
        lists += [dice.choices(range(510), k=9) for _ in range(2000)]
    command = [BUILD / "tests" / "decode_tokens", saved(lockstep, peer)]
    output = subprocess.check_output(command, input=json.dumps(lists), text=True)
    for ids, line in zip(lists, output.splitlines(), strict=True):
        whole, steps = json.loads(line)
        assert whole == peer.decode(ids, skip_special_tokens=False).replace("\0", "\ufffd")
        assert "".join(steps) == whole
        # Only an unfinished character is held back.
        early = peer.decode(ids[:1], skip_special_tokens=False)
        assert steps[0] == early or "\ufffd" in early or "\0" in early

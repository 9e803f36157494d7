"""Token ids and training, against the `tokenizers` package and transformers."""

import json
import os
import random
import shutil
import sys
import unicodedata
from pathlib import Path

import huggingface_hub
import pytest
from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers, trainers
from transformers import AutoTokenizer

from harness import ROOT

FRAGMENTS = [
    *("the", " the", "Tokenizer", "naïve", "e\u0301", "\u0301", "Ångström", "привет", "ﷺ", "नमस्ते"),
    *(
        "日本語",
        "한국어",
        "。",
        "😀",
        "👩\u200d👩\u200d👧",
        "🇩🇪",
        "1",
        "2024",
        "٣",
        "½",
        "Ⅷ",
        "Ⓐ",
        "_",
    ),
    *(" ", " ", "  ", "     ", "\t", "\n", "\r\n", "\v", "\f", "\0", "\x7f", "\xad", "\ufeff"),
    *"\xa0\u180e\u2028\u2029\x85\x1c\x1d\x1e\x1f\u1680\u2003\u200b\u202f\u3000",
    *("'", "'s", "'t", "'re", "'ve", "'m", "'ll", "'d", "'S", "'r", "\u2019s", ".", "!?", "--"),
    *("<s>", "</s>", "<pad>", "<unk>", "<mask>", "<|endoftext|>", "<", "<mas", "k>", "<|end"),
    *("cat", "cats", "at", "[x]", "[x] y", "=" * 40, "a" * 23),
]


def awkward_texts(count=3000):
    dice = random.Random(0)
    texts = ("".join(dice.choices(FRAGMENTS, k=dice.randint(1, 12))) for _ in range(count))
    return [text for text in texts if text.replace("\ufeff", "").strip()]


def lines_of(paths):
    return [line for path in paths for line in path.read_text().split("\n") if line.strip()]


def as_json_lines(lockstep, texts):
    lines = "".join(json.dumps({"text": text}) + "\n" for text in texts)
    return lockstep.file(lines.encode(), ".jsonl"), "--field", "text"


def our_ids(lockstep, tokenizer, texts):
    output = lockstep("tokenizer", "encode", tokenizer, *as_json_lines(lockstep, texts)).stdout
    return [list(map(int, line.split())) for line in output.splitlines()]


def their_ids(peer, texts):
    return [encoding.ids for encoding in peer.encode_batch_fast(texts, add_special_tokens=False)]


def differences(lockstep, tokenizer, peer, texts):
    both = zip(texts, our_ids(lockstep, tokenizer, texts), their_ids(peer, texts), strict=True)
    return [text for text, ours, theirs in both if ours != theirs]


def load(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def download(name):
    patterns = ["config.json", "tokenizer*.json", "vocab.*", "merges.txt"]
    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns))
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")


@pytest.fixture(scope="module", params=["FacebookAI/roberta-base", "openai-community/gpt2"])
def published(request):
    return download(request.param)


@pytest.fixture(scope="module")
def wikitext():
    if "LOCKSTEP_TEST_DATA" not in os.environ:
        pytest.skip("LOCKSTEP_TEST_DATA is not set")
    paths = sorted(Path(os.environ["LOCKSTEP_TEST_DATA"]).glob("wikitext-2/*.txt"))
    assert paths
    return paths


@pytest.fixture(scope="module")
def prose():
    return lines_of(sorted((ROOT / "docs").glob("*.md")))


def peer_trained(texts, size, specials=()):
    peer = Tokenizer(models.BPE())
    peer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=list(specials),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    peer.train_from_iterator(texts, trainer)
    return peer


def test_wikitext_gets_the_packages_ids(lockstep, published, wikitext):
    output = lockstep("tokenizer", "encode", published, *wikitext).stdout
    ours = [list(map(int, line.split())) for line in output.splitlines()]
    assert ours == their_ids(load(published), lines_of(wikitext))


@pytest.mark.parametrize("file", ["tokenizer.json", "vocab.json"])
def test_awkward_text_gets_the_packages_ids(lockstep, published, file):
    assert differences(lockstep, published / file, load(published), awkward_texts()) == []


def test_long_words_get_the_packages_ids(lockstep, published):
    letters = "".join(random.Random(0).choices("etaoinshr", k=50_000))
    texts = [letters, "a" * 50_001, " " * 50_000 + "x", "語" * 20_000]
    assert differences(lockstep, published, load(published), texts) == []


def test_characters_are_classed_as_the_package_does(lockstep):
    """Each is put after a letter, a digit and a mark, which merge with it if one word has both.
    Only those of Unicode 3.2 are tried, which every version of PCRE2 has."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = [(probe, byte) for probe in "a1!" for byte in alphabet]
    vocab = {token: index for index, token in enumerate(alphabet + [a + b for a, b in merges])}
    peer = Tokenizer(models.BPE(vocab, merges))
    peer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    path = lockstep.fresh("probe", ".json")
    peer.save(str(path))
    known = [
        character
        for character in map(chr, range(sys.maxunicode + 1))
        if unicodedata.ucd_3_2_0.category(character) not in ("Cn", "Cs", "Co")
    ]
    probes = [f"a{c}\n1{c}\n!{c}\n" for c in known]
    texts = ["".join(probes[i : i + 64]) for i in range(0, len(probes), 64)]
    assert differences(lockstep, path, peer, texts) == []


@pytest.mark.parametrize("seed", range(12))
def test_the_settings_of_a_file_act_as_in_the_package(lockstep, seed):
    dice = random.Random(seed)
    texts = awkward_texts(600)
    peer = peer_trained(texts, 500)
    peer.pre_tokenizer = pre_tokenizers.ByteLevel(
        add_prefix_space=seed % 2 == 1, use_regex=seed % 4 != 2
    )
    flags = ["lstrip", "rstrip", "single_word", "normalized", "special"]
    for content in ["cat", "cats", "at", "[x]", "[x] y", "<mask>", "<s>", "日本", "naïve", "'s"]:
        peer.add_tokens([AddedToken(content, **{flag: dice.random() < 0.5 for flag in flags})])
    document = json.loads(peer.to_str())
    # Out of order, and with some missing or repeated, the merges no longer reach every token.
    document["model"]["merges"] = dice.choices(document["model"]["merges"], k=300)
    document["model"]["ignore_merges"] = seed % 3 == 0
    path = lockstep.file(json.dumps(document).encode(), ".json")
    assert differences(lockstep, path, Tokenizer.from_file(path), texts) == []


def test_what_transformers_saves_is_read(lockstep, published):
    peer = AutoTokenizer.from_pretrained(published, add_prefix_space=True)
    peer.add_tokens(["cats", "[x] y"])
    peer.add_special_tokens({"pad_token": "[x]"})
    folder = lockstep.fresh("saved")
    peer.save_pretrained(folder)
    assert differences(lockstep, folder, load(folder), awkward_texts(500)) == []


def test_the_files_beside_a_vocabulary_act_as_in_transformers(lockstep):
    source, folder = download("openai-community/gpt2"), lockstep.fresh("old", make=True)
    for name in ("config.json", "vocab.json", "merges.txt"):
        shutil.copy(source / name, folder)
    added = {
        50257: {"content": "[x]", "rstrip": True, "normalized": False, "special": True},
        50258: {"content": "naïve", "single_word": True, "normalized": True, "special": False},
    }
    config = {"add_prefix_space": True, "pad_token": "[x]", "added_tokens_decoder": added}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    peer = AutoTokenizer.from_pretrained(folder).backend_tokenizer
    assert differences(lockstep, folder, peer, awkward_texts(1000)) == []


@pytest.mark.parametrize(
    ("model", "before", "after", "last"),
    [("roberta", [0], [2], "<mask>"), ("gpt2", [], [], "<|endoftext|>")],
)
def test_a_trained_tokenizer_loads_in_both_libraries(lockstep, prose, model, before, after, last):
    folder, texts = lockstep.fresh("trained"), awkward_texts(500)
    files = as_json_lines(lockstep, prose + texts)
    lockstep("tokenizer", "train", *files, "--out", folder, "--vocab-size", 2000, "--for", model)
    peer = load(folder)
    assert (peer.get_vocab_size(), peer.token_to_id(last)) == (2000, 1999)
    ours = our_ids(lockstep, folder, texts)
    assert ours == their_ids(peer, texts)
    assert peer.decode(peer.encode("naïve  日本語\n").ids) == "naïve  日本語\n"
    framed = [before + ids + after for ids in ours]
    assert AutoTokenizer.from_pretrained(folder)(texts)["input_ids"] == framed
    (folder / "config.json").write_text(json.dumps({"model_type": model}))
    assert AutoTokenizer.from_pretrained(folder)(texts)["input_ids"] == framed


def test_training_finds_the_packages_merges(lockstep, prose):
    texts = [text.replace("<", "") for text in prose + awkward_texts()]
    texts = [text for text in texts if text.strip()] + ["a" * n + "ab" * n for n in range(1, 30)]
    folder = lockstep.fresh("trained")
    files = as_json_lines(lockstep, texts)
    lockstep("tokenizer", "train", *files, "--out", folder, "--vocab-size", 3000, "--for", "gpt2")
    peers = load(folder), peer_trained(texts, 3000, ["<|endoftext|>"])
    ours, theirs = (json.loads(peer.to_str())["model"]["merges"] for peer in peers)
    assert ours == theirs


def test_training_compresses_unseen_text_as_the_package_does(lockstep, wikitext):
    seen, unseen = wikitext[:1], lines_of(wikitext[1:])
    folder = lockstep.fresh("trained")
    lockstep("tokenizer", "train", *seen, "--out", folder, "--vocab-size", 8000)
    peer = peer_trained(lines_of(seen), 8000, ["<s>", "<pad>", "</s>", "<unk>", "<mask>"])
    ours = sum(map(len, our_ids(lockstep, folder, unseen)))
    assert ours == pytest.approx(sum(map(len, their_ids(peer, unseen))), rel=0.01)

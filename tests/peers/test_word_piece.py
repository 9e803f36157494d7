"""WordPiece's ids, against the `tokenizers` package and transformers."""

import json
import random
import shutil
import sys
import unicodedata

import pytest
from test_tokenizer import awkward_texts, differences, download, load
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers
from transformers import AutoTokenizer

MORE = ["[CLS]", "[mask]", "[MASK] ", "İ", "ΟΔΟΣ", "ß", "ǅ", "\ufffd", "\ue000", "##ing", "¿", "$"]
MORE += ["\U00020000", "\U0002b830", "\uf900", "Việt", "unaffable", "a" * 100, "é" * 101]


def hard_texts(count):
    dice = random.Random(1)
    return [text + dice.choice(MORE) + text[::2] for text in awkward_texts(count)]


@pytest.mark.parametrize(
    "name", ["sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-cased"]
)
def test_published_files_give_the_ids_of_transformers(lockstep, name):
    source, texts = download(name), hard_texts(1500)
    peer = AutoTokenizer.from_pretrained(source).backend_tokenizer
    peer.no_padding()
    peer.no_truncation()
    for path in (source, source / "vocab.txt"):
        assert differences(lockstep, path, peer, texts) == []


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"do_lower_case": False, "strip_accents": True},
        {"strip_accents": False, "tokenize_chinese_chars": False, "unk_token": "[unused1]"},
    ],
)
def test_the_config_outranks_the_file_as_in_transformers(lockstep, config):
    source, folder = download("google-bert/bert-base-cased"), lockstep.fresh("copy", make=True)
    for name in ("config.json", "tokenizer.json"):
        shutil.copy(source / name, folder)
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    peer = AutoTokenizer.from_pretrained(folder).backend_tokenizer
    assert differences(lockstep, folder, peer, hard_texts(300)) == []


def spelling_all_of(texts, normalizer, prefix="##", longest=100):
    """A tokenizer with a token for each character, so that no difference hides in an [UNK]."""
    characters = sorted(set(normalizer.normalize_str("".join(texts)) + "".join(texts)))
    names = ["[UNK]", "cat", prefix + "at", *characters, *(prefix + c for c in characters)]
    vocab = {name: i for i, name in enumerate(dict.fromkeys(n for n in names if "\0" not in n))}
    options = {"continuing_subword_prefix": prefix, "max_input_chars_per_word": longest}
    peer = Tokenizer(models.WordPiece(vocab, unk_token="[UNK]", **options))
    peer.normalizer, peer.pre_tokenizer = normalizer, pre_tokenizers.BertPreTokenizer()
    return peer


@pytest.mark.parametrize("strips", [True, False])
def test_characters_are_normalized_and_classed_as_the_package_does(lockstep, strips):
    """Those whose category has not changed since Unicode 3.2, less most ideographs and Hangul."""
    old = unicodedata.ucd_3_2_0
    known = [
        c
        for c in map(chr, range(1, sys.maxunicode + 1))
        if old.category(c) not in ("Cn", "Cs") and old.category(c) == unicodedata.category(c)
        if old.category(c) not in ("Lo", "Co") or ord(c) < 0x3400 or ord(c) % 64 in (0, 63)
    ]
    texts = [" ".join(f"a{c}b" for c in known[i : i + 16]) for i in range(0, len(known), 16)]
    peer = spelling_all_of(texts, normalizers.BertNormalizer(strip_accents=strips))
    path = lockstep.file(peer.to_str().encode(), ".json")
    assert differences(lockstep, path, peer, texts) == []


@pytest.mark.parametrize("seed", range(8))
def test_the_settings_of_a_file_act_as_in_the_package(lockstep, seed):
    dice, texts = random.Random(seed), hard_texts(300)
    steps = ["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"]
    normalizer = normalizers.BertNormalizer(**{step: dice.random() < 0.5 for step in steps})
    peer = spelling_all_of(texts, normalizer, dice.choice(["##", "", "a"]), dice.choice([5, 100]))
    flags = ["lstrip", "rstrip", "single_word", "normalized", "special"]
    for content in ["Cats", "[x]", "[x] y", "[MASK]", "日本", "Naïve", "'s"]:
        peer.add_tokens([AddedToken(content, **{flag: dice.random() < 0.5 for flag in flags})])
    folder = lockstep.fresh("saved", make=True)
    peer.save(str(folder / "tokenizer.json"))
    assert differences(lockstep, folder, load(folder), texts) == []

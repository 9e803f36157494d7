"""`lockstep tokenizer`: its files, and what it refuses. The peer tests compare the ids."""

import gzip
import json
import os
import random

import pytest

from harness import assert_mentions

TEXT = b"the cat sat on the mat\n\n \t\nthe cats' hats <unk> <mask>\n"
BOM = b"\xef\xbb\xbf"


def train(lockstep, text, *words, **options):
    folder = lockstep.fresh("tokenizer")
    lockstep("tokenizer", "train", lockstep.file(text), "--out", folder, *words, **options)
    return json.loads((folder / "tokenizer.json").read_text())


def saved(lockstep, document):
    return lockstep.file(json.dumps(document).encode(), ".json")


def encode(lockstep, tokenizer, text=TEXT, *words):
    output = lockstep("tokenizer", "encode", tokenizer, lockstep.file(text), *words).stdout
    return [list(map(int, line.split())) for line in output.splitlines()]


def refusal(lockstep, *words):
    result = lockstep("tokenizer", *words, status=2)
    assert not result.stdout
    return result.stderr


def as_pair(lockstep, document, mark=b"", line_end="\n", **beside):
    folder, model = lockstep.fresh("pair", make=True), document["model"]
    (folder / "vocab.json").write_bytes(mark + json.dumps(model["vocab"]).encode())
    merges = line_end.join(["#version: 0.2", *model["merges"], ""])
    (folder / "merges.txt").write_bytes(mark + merges.encode())
    for name, content in beside.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def split(pattern):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}


def before_bytes(*stages, add_prefix_space=False):
    last = {"type": "ByteLevel", "add_prefix_space": add_prefix_space, "use_regex": False}
    return {"type": "Sequence", "pretokenizers": [*stages, last]}


@pytest.fixture
def document(lockstep):
    return train(lockstep, TEXT)


def test_the_commonest_pair_merges_first_and_ties_go_to_lower_ids(lockstep):
    document = train(lockstep, b"zz\nzz\nzz\ncd\ncd\nab\nab\naaa\n", "--vocab-size", 265)
    assert document["model"]["merges"] == ["z z", "a a", "a b", "c d"]


def test_special_tokens_have_the_models_ids_and_are_not_learned(lockstep):
    for model, ids in [
        ("roberta", {"<s>": 0, "<pad>": 1, "</s>": 2, "<unk>": 3, "<mask>": 261}),
        ("gpt2", {"<|endoftext|>": 257}),
    ]:
        document = train(lockstep, "".join(["ab", *ids]).encode(), "--for", model)
        assert {token["content"]: token["id"] for token in document["added_tokens"]} == ids
        assert document["model"]["merges"] == ["a b"]


def test_threads_change_no_byte(lockstep):
    text = "".join(random.Random(0).choices("abcdé1  \n", k=600_000)).encode()
    one_core = ["taskset", "-c", min(os.sched_getaffinity(0))]
    size = "--vocab-size", 3000
    assert train(lockstep, text, *size) == train(lockstep, text, *size, prefix=one_core)


def test_train_says_when_the_text_runs_out_and_does_not_overwrite(lockstep):
    words = "train", lockstep.file(b"ab"), "--out", "new/mine.json", "--vocab-size", 300
    assert_mentions(lockstep("tokenizer", *words).stdout, "262 tokens", "fewer than 300")
    assert encode(lockstep, "new/mine.json", b"ab") == [[260]]
    assert_mentions(refusal(lockstep, *words), "mine.json already exists")


def test_a_megabyte_without_spaces_is_learned_and_encoded(lockstep):
    lines = [b"a" * 2**20, bytes(random.Random(0).choices(b"acgt", k=2**20))]
    document = train(lockstep, b"\n".join(lines), "--vocab-size", 2000, timeout=30)
    tokens = {index: token for token, index in document["model"]["vocab"].items()}
    encoded = encode(lockstep, saved(lockstep, document), b"\n".join(lines))
    assert ["".join(map(tokens.get, ids)).encode() for ids in encoded] == lines
    assert len(encoded[0]) == 2**20 // 1024


def test_every_way_of_saving_gives_the_same_ids(lockstep, document):
    expected = encode(lockstep, saved(lockstep, document))
    vocab = document["model"]["vocab"]
    assert len(expected) == 2
    assert expected[1][-3:] == [vocab["Ġ"], 3, vocab["<mask>"]]
    merges = [merge.split() for merge in document["model"]["merges"]]
    for tokenizer in [
        saved(lockstep, document | {"model": document["model"] | {"merges": merges}}),
        lockstep.file(BOM + json.dumps(document, indent=1).replace("\n", "\r\n").encode()),
        as_pair(lockstep, document),
        as_pair(lockstep, document, BOM, "\r\n") / "vocab.json",
    ]:
        assert encode(lockstep, tokenizer) == expected
    path = saved(lockstep, document)
    assert encode(lockstep, path, gzip.compress(BOM + TEXT.replace(b"\n", b"\r\n"))) == expected
    assert encode(lockstep, path, b'{"t": "the cat sat on the mat"}', "--field=t") == expected[:1]


def test_tokens_are_added_by_the_files_beside_a_vocabulary(lockstep, document):
    size = len(document["model"]["vocab"])
    folder = as_pair(
        lockstep,
        document,
        added_tokens={"[b]": size + 1, "[a]": size},
        special_tokens_map={"pad_token": {"content": "[b]", "rstrip": True}, "sep_token": "[c]"},
    )
    assert encode(lockstep, folder, b"[a][b]  [c]") == [[size, size + 1, size + 2]]


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("normalizer", {"type": "NFKC"}, ["normalizer", "NFKC"]),
        ("normalizer", {"type": "Sequence", "normalizers": [{"type": "Strip"}]}, ["Strip"]),
        ("pre_tokenizer", before_bytes({"type": "Punctuation"}), ["Punctuation"]),
        ("pre_tokenizer", before_bytes(*[{"type": "Digits"}] * 9), ["limit of 8"]),
        ("pre_tokenizer", before_bytes(split("a"), add_prefix_space=True), ["add_prefix_space"]),
        ("pre_tokenizer", before_bytes(split("a") | {"behavior": "Removed"}), ["Split", "Removed"]),
        ("pre_tokenizer", before_bytes(split("a") | {"pattern": {"String": "a"}}), ["Regex"]),
        ("pre_tokenizer", before_bytes(split("(a")), ["does not compile", "parenthesis"]),
        ("pre_tokenizer", before_bytes(split("a*")), ["empty"]),
        ("pre_tokenizer", before_bytes(split("a" * 9000)), ["limit of 8192"]),
        *[
            ("pre_tokenizer", before_bytes(split(start + rest)), ["syntax", rest])
            for start, rest in [
                ("a", r"\h"),
                ("a", r"\p{Han}"),
                ("a", "{1,3}+"),
                ("a", "{,3}"),
                ("a", "{999}"),
                ("[a", "[b]]"),
                ("[a-z", "&&b]"),
                ("", "(?m:.)"),
                ("a", "(*ACCEPT)"),
            ]
        ],
        ("post_processor", {"type": "Sequence", "processors": [{}, {}]}, ["more than one"]),
        ("pre_tokenizer", {"type": "Metaspace"}, ["pre_tokenizer", "Metaspace"]),
        ("pre_tokenizer", None, ["pre_tokenizer", "ByteLevel"]),
        ("pre_tokenizer.add_prefix_space", "no", ["add_prefix_space"]),
        ("decoder", {"type": "WordPiece"}, ["decoder", "WordPiece"]),
        ("post_processor", {"type": "Novel"}, ["post_processor", "Novel"]),
        ("post_processor.cls", ["<s>", 9999], ["post_processor", "not in the vocabulary"]),
        ("post_processor", {"type": "TemplateProcessing", "single": [{}]}, ["template"]),
        ("model", None, ["no model"]),
        ("model.type", "Unigram", ["model", "Unigram"]),
        ("model.dropout", 0.1, ["dropout"]),
        ("model.byte_fallback", True, ["byte_fallback"]),
        ("model.end_of_word_suffix", "</w>", ["end_of_word_suffix"]),
        ("model.vocab", [], ["vocab"]),
        ("model.vocab", {"a": 0}, ["byte 0x09"]),
        ("model.vocab.new", 2**40, ['"new"', "4194303"]),
        ("model.vocab.new", -1, ['"new"', "from 0"]),
        ("model.vocab.new", "7", ['"new"', "whole number"]),
        ("model.vocab.new", 7, ['"new"', "id 7", "another token"]),
        ("model.vocab.", 999, ["empty"]),
        ("model.merges", ["a t", "a zz"], ["merge 2", '"zz"']),
        ("model.merges", ["q q"], ["merge 1", '"qq"']),
        ("model.merges", ["a t x"], ["merge 1", "two tokens"]),
        ("model.merges", [["a", 1]], ["merge 1", "two tokens"]),
        ("model.merges", ["a " + "b" * 5000], ["merge 1", "limit"]),
        ("added_tokens", [{"id": 9, "content": "<s>"}], ['"<s>"', "id 9", "is 0"]),
        ("added_tokens", [{"id": 999, "content": "[x]"}], ['"[x]"', "next free id"]),
        ("added_tokens", [{"id": 0, "content": "<s>"}] * 2, ["added token 2", "twice"]),
        ("added_tokens", [{"id": 0, "content": "<s>", "lstrip": 1}], ["true or false"]),
        ("added_tokens", [7], ["added token 1"]),
    ],
)
def test_what_is_not_implemented_or_is_damaged_is_named(lockstep, document, key, value, words):
    *parents, name = key.split(".")
    part = document
    for parent in parents:
        part = part[parent]
    part[name] = value
    path = saved(lockstep, document)
    message = refusal(lockstep, "encode", path, lockstep.file(TEXT))
    assert path in message
    assert_mentions(message, *words)


@pytest.mark.parametrize(
    "pattern", ["(a+)+[bc]", "a*[bc]|a", "(?:a*+[bc]|a)+", "(?=a+[bc])a", "(a|b)+"]
)
def test_a_pattern_that_backtracks_without_end_is_stopped(lockstep, document, pattern):
    path = saved(lockstep, document | {"pre_tokenizer": before_bytes(split(pattern))})
    message = refusal(lockstep, "encode", path, lockstep.file(b"a" * 30_000))
    assert_mentions(message, pattern, "backtracks")


def test_a_letter_with_a_million_marks_is_normalized(lockstep, document):
    path = saved(lockstep, document | {"normalizer": {"type": "NFC"}})
    mixed, ordered = "x" + "\u0301\u0316" * 500_000, "x" + "\u0316" * 500_000 + "\u0301" * 500_000
    plain = saved(lockstep, document)
    assert encode(lockstep, path, mixed.encode()) == encode(lockstep, plain, ordered.encode())


@pytest.mark.parametrize("line_end", ["\r", " \t\r\n", "\n  \n"])
def test_the_line_ends_of_merges_change_nothing(lockstep, document, line_end):
    text = lockstep.file(TEXT)
    ours, clean = as_pair(lockstep, document, line_end=line_end), as_pair(lockstep, document)
    expected = lockstep("tokenizer", "encode", clean, text).stdout
    assert lockstep("tokenizer", "encode", ours, text).stdout == expected


def test_files_that_are_no_tokenizer_are_named(lockstep, document):
    whole, text = json.dumps(document), lockstep.file(TEXT)
    lone, latin = as_pair(lockstep, document), as_pair(lockstep, document)
    (lone / "merges.txt").unlink()
    (latin / "merges.txt").write_bytes(b"a t\n\xe9 t\n")
    for path, cause in [
        (lockstep.file(whole[:900].encode()), "damaged"),
        (lockstep.file(whole.encode("utf-16")), "UTF-16"),
        (lockstep.file(b""), "empty"),
        (lockstep.file(b"[]"), "not a JSON object"),
        (lockstep.file(b"version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        ("absent", "cannot read absent"),
        (lone, "has no tokenizer.json"),
        (lone / "vocab.json", "merges.txt: No such file"),
        (latin, "merges.txt:2"),
        (as_pair(lockstep, document, special_tokens_map={"extra_special_tokens": [1]}), "string"),
    ]:
        assert_mentions(refusal(lockstep, "encode", path, text), cause)


def test_a_folder_gives_its_files_whatever_their_names(lockstep, document):
    folder = lockstep.folder / "mes données"
    (folder / "b é").mkdir(parents=True)
    first, rest = TEXT.split(b"\n", 1)
    (folder / "a.json").write_bytes(first)
    (folder / "b é" / "c d.gz").write_bytes(gzip.compress(rest))
    lockstep("tokenizer", "train", folder, "--out", "déjà vu")
    assert json.loads((lockstep.folder / "déjà vu" / "tokenizer.json").read_text()) == document
    whole = lockstep("tokenizer", "encode", "déjà vu", lockstep.file(TEXT)).stdout
    assert lockstep("tokenizer", "encode", "déjà vu", folder).stdout == whole


def test_a_wrong_command_line_is_explained_and_writes_nothing(lockstep):
    text, out = lockstep.file(TEXT), ["--out", "new"]
    for words, cause in [
        ([], "train or encode"),
        (["trian"], "train"),
        (["train", *out], "files of text"),
        (["train", text], "--out"),
        (["train", text, "--out", text], "Not a directory"),
        (["train", text, *out, "--vocab-size", 260], "from 261"),
        (["train", text, *out, "--vocab-size", "1e12"], "4194304"),
        (["train", text, *out, "--vocab-size", "8k"], "whole number"),
        (["train", text, *out, "--for", "resnet"], "roberta"),
        (["train", "absent", *out], "absent"),
        (["train", lockstep.file(b"<unk>\n"), *out], "no words"),
        (["train", lockstep.file(b"a\n" * 9000 + b"caf\xe9\n"), *out], "UTF-8"),
        (["encode", text], "files of text"),
        (["encode", text, text, *out], "for tokenizer train"),
    ]:
        assert_mentions(refusal(lockstep, *words), cause)
    assert not (lockstep.folder / "new").exists()

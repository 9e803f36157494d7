"""Tokenizers with the stages of published ones, trained by the `tokenizers` package."""

import json
from collections.abc import Sequence
from typing import Any

from tokenizers import (
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN2_PATTERN = LLAMA3_PATTERN.replace("{1,3}", "")
MARK = "\u2581"


def split_by(pattern: str) -> Any:
    return pre_tokenizers.Split(Regex(pattern), "isolated")


def byte_level(
    texts: Sequence[str], size: int, *stages: Any, use_regex: bool = False, **model: Any
) -> Any:
    peer = Tokenizer(models.BPE(**model))
    last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=use_regex)
    peer.pre_tokenizer = pre_tokenizers.Sequence([*stages, last])
    peer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    peer.train_from_iterator(texts, trainer)
    return peer


def starting_with(peer: Any, token: str) -> Any:
    return processors.TemplateProcessing(
        f"{token} $A", f"{token} $A {token}:1 $B:1", [(token, peer.token_to_id(token))]
    )


def llama3(texts: Sequence[str], size: int) -> Any:
    peer = byte_level(texts, size, split_by(LLAMA3_PATTERN), ignore_merges=True)
    peer.add_special_tokens(["<|begin_of_text|>", "<|end_of_text|>", "<|eot_id|>"])
    peer.post_processor = processors.Sequence(
        [processors.ByteLevel(trim_offsets=False), starting_with(peer, "<|begin_of_text|>")]
    )
    return peer


def qwen2(texts: Sequence[str], size: int) -> Any:
    peer = byte_level(texts, size, split_by(QWEN2_PATTERN))
    peer.normalizer = normalizers.NFC()
    peer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    peer.post_processor = processors.ByteLevel(trim_offsets=False)
    return peer


def llama2(texts: Sequence[str], size: int) -> Any:
    """Rare characters get no token, so they fall back on bytes."""
    learner = Tokenizer(models.BPE())
    learner.normalizer = normalizers.Replace(" ", MARK)
    learner.pre_tokenizer = split_by(f"{MARK}*[^{MARK}]*")
    specials = ["<unk>", "<s>", "</s>"]
    first = specials + [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=first, limit_alphabet=70, show_progress=False
    )
    learner.train_from_iterator([text.replace("\0", "") for text in texts], trainer)
    learned = json.loads(learner.to_str())["model"]
    merges = [tuple(merge) for merge in learned["merges"]]
    peer = Tokenizer(
        models.BPE(learned["vocab"], merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    peer.add_special_tokens(specials)
    peer.normalizer = normalizers.Sequence([normalizers.Prepend(MARK), learner.normalizer])
    stages = decoders.Replace(MARK, " "), decoders.ByteFallback(), decoders.Fuse()
    peer.decoder = decoders.Sequence([*stages, decoders.Strip(" ", 1)])
    peer.post_processor = starting_with(peer, "<s>")
    return peer

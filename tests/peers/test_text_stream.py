"""A stream has the ids that the `tokenizers` package gives the whole file."""

import json
import random
import subprocess

from tokenizers import ByteLevelBPETokenizer

from harness import BUILD


def test_tokens_may_span_lines(lockstep):
    # Mostly white space, so that the ends of several chunks fall within it.
    parts = ["def", "日本", ":", " ", "    ", "\t", "\u3000", "\n", "\n", "\n\n"]
    text = "".join(random.Random(0).choices(parts, k=250_000)) + "\n"
    bpe = ByteLevelBPETokenizer()
    bpe.train_from_iterator([text[:20_000]], 400, 1, False, ["<|endoftext|>"])
    assert "ĊĊ" in bpe.get_vocab()
    tokenizer = lockstep.fresh("tokenizer", ".json")
    bpe.save(str(tokenizer))
    data = {"format": "text", "split": "stream", "tokenizer": str(tokenizer)}
    run = lockstep.run(
        {
            "data": data | {"train": lockstep.file(text.encode()), "sequence_length": 64},
            "model": {"type": "gpt2", "n_embd": 16, "n_head": 2, "n_layer": 1},
            "batch": {"global": 2},
            "lr": {"base": 0.01},
            "train": {"duration": "1 step"},
        }
    )
    command = [BUILD / "tests" / "dump_micro_batches", run.folder / "recipe.yaml", "train"]
    output = subprocess.run(command, env=lockstep.env, capture_output=True, check=True).stdout
    ids = [id for line in output.splitlines() for id in json.loads(line)["ids"]]
    assert ids == bpe.encode(text).ids

"""Prompts, answers and conversations, and the records that a model is given of them."""

import json
import subprocess

import pytest

from harness import BUILD, IN_ARCHIVE
from language import language_recipe, prose

NO_TARGET = -100
MARKERS = {
    "system": "[{content}]\n",
    "user": "Q: {content}\n",
    "assistant": "A:\n{content}\n",
}


def pairs(count: int, seed: int = 0) -> list[dict]:
    """Of very unequal lengths, so that the answers' share of a micro-batch varies."""
    lines = prose(2 * count, seed).splitlines()
    return [{"prompt": p, "completion": c} for p, c in zip(lines[::2], lines[1::2], strict=True)]


def turns(*texts: str, system: str | None = None) -> list[dict]:
    """The user and the assistant by turns."""
    opening = [] if system is None else [{"role": "system", "content": system}]
    roles = ["user", "assistant"]
    return opening + [{"role": roles[i % 2], "content": text} for i, text in enumerate(texts)]


def json_lines(rows: list[dict]) -> bytes:
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def chat_recipe(lockstep, rows: list[dict], **data) -> dict:
    recipe = language_recipe(lockstep, "gpt2")
    recipe["data"] = {"format": "table", "train": lockstep.file(json_lines(rows), ".jsonl")} | data
    recipe["model"]["n_positions"] = 128
    return recipe


def records(lockstep, recipe, split: str = "train") -> list[tuple[list[int], list[int]]]:
    """The ids of each sample with its last target, and its labels as transformers takes them."""
    if IN_ARCHIVE:
        pytest.skip("the archive has no dump_micro_batches")
    command = [BUILD / "tests" / "dump_micro_batches", lockstep.recipe(recipe), split]
    dump = subprocess.run(command, env=lockstep.env, capture_output=True, text=True, check=False)
    assert dump.returncode == 0, dump.stderr
    samples = map(json.loads, dump.stdout.splitlines())
    return [(s["ids"] + s["labels"][-1:], [NO_TARGET, *s["labels"]]) for s in samples]

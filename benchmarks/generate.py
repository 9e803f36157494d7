"""Generates 100 tokens greedily, with `lockstep predict` and with transformers' `generate`."""

import argparse
import csv
import os
import subprocess
import time
from dataclasses import dataclass
from statistics import median
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download

from benchmarks.machine import BINARY
from benchmarks.measure import BenchmarkError
from benchmarks.report import Row, print_table, progress, spread

TOKENS = 100
PROMPTS = {
    "openai-community/gpt2": "The history of the printing press begins",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "Tell the history of the printing press in detail.",
}


@dataclass(frozen=True)
class Answer:
    text: str
    seconds: float  # with the prompt's, but without starting


class Peer:
    def __init__(self, folder: str, prompt: str, dtype: torch.dtype) -> None:
        self.model: Any = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
        self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
        self.inputs = self.tokenizer(prompt, return_tensors="pt")
        self.hidden = 0
        if self.tokenizer.chat_template:
            self.inputs = self.tokenizer.apply_chat_template(
                [{"role": "user", "content": prompt}],
                add_generation_prompt=True,
                return_tensors="pt",
            )
            self.hidden = self.inputs["input_ids"].shape[1]
        self.answer(4)

    @torch.inference_mode()
    def answer(self, tokens: int = TOKENS) -> Answer:
        start = time.perf_counter()
        (ids,) = self.model.generate(
            **self.inputs, do_sample=False, min_new_tokens=tokens, max_new_tokens=tokens
        )
        seconds = time.perf_counter() - start
        return Answer(self.tokenizer.decode(ids[self.hidden :]), seconds)


def answer_ours(folder: str, prompt: str, threads: int) -> tuple[Answer, float]:
    """Asks twice, and times the second answer. The first takes longer by the time to start."""
    options = [f"--tokens={TOKENS}", "--csv", "parallel.backend=cpu", f"parallel.threads={threads}"]
    command = [str(BINARY), "predict", folder, prompt, prompt, *options]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        rows = [(row, time.perf_counter()) for row in csv.DictReader(process.stdout or [])]
    if process.returncode:
        raise BenchmarkError("lockstep predict failed")
    (_, first), (row, second) = rows
    return Answer(row["completion"], second - first), first - start - (second - first)


def compare(name: str, threads: int, pairs: int) -> Row:
    folder = snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
    peers = {
        "fp32": Peer(folder, PROMPTS[name], torch.float32),
        "bf16": Peer(folder, PROMPTS[name], torch.bfloat16),
    }
    rates: dict[str, list[float]] = {side: [] for side in ("ours", *peers)}
    starts = []
    for _ in range(pairs):
        ours, start = answer_ours(folder, PROMPTS[name], threads)
        answers = {"ours": ours} | {side: peer.answer() for side, peer in peers.items()}
        if ours.text != answers["fp32"].text:
            raise BenchmarkError(f"{name} said {ours.text!r}, not {answers['fp32'].text!r}")
        starts.append(start)
        for side, answer in answers.items():
            rates[side].append(TOKENS / answer.seconds)
        progress(f"{name}: " + ", ".join(f"{side} {rates[side][-1]:.1f}" for side in rates))
    row = {"Model": f"`{name}`", "Lockstep": f"{median(rates['ours']):.1f}"}
    for side in peers:
        ratios = [a / b for a, b in zip(rates["ours"], rates[side], strict=True)]
        row[f"`generate` in {side}"] = f"{median(rates[side]):.1f}"
        row[f"Ratio to {side}"] = spread(ratios, ".2f")
    return row | {"Lockstep's start, s": f"{median(starts):.2f}"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark generate", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(PROMPTS)}")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), metavar="N")
    parser.add_argument("--pairs", type=int, default=3, metavar="N")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(arguments.threads)
    rows = [
        compare(name, arguments.threads, arguments.pairs) for name in arguments.models or PROMPTS
    ]
    caption = (
        f"Tokens a second, for {TOKENS} after a short prompt, on {arguments.threads} threads. "
        "Lockstep's text is that of `generate` in fp32."
    )
    print_table("Generation", caption, rows)


if __name__ == "__main__":
    main()

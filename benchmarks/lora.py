"""Trains LoRA adapters for SmolLM2 on GSM8K, in Lockstep and with transformers and peft."""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import yaml
from huggingface_hub import snapshot_download

from benchmarks.machine import BINARY, KEEP_MEMORY, ROOT
from benchmarks.measure import Job, output_of, peak_bytes, rate_after, running
from benchmarks.report import Row, mebibytes, print_table, progress, spread

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HELD_OUT = 64
WARMUP, TIMED = 1, 2  # steps


class Trainers:
    """Both sides train recipes/lora.yaml, each time in a new folder."""

    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self.arguments, self.scratch = arguments, scratch
        records = (arguments.folder / "test.jsonl").read_text().splitlines(keepends=True)
        (scratch / "train.jsonl").write_text("".join(records[:-HELD_OUT]))
        (scratch / "valid.jsonl").write_text("".join(records[-HELD_OUT:]))
        self.recipe = yaml.safe_load((ROOT / "recipes" / "lora.yaml").read_text())
        self.recipe["data"]["train"] = str(scratch / "train.jsonl")
        self.recipe["model"]["weights"] = snapshot_download(
            MODEL, allow_patterns=["*.json", "model.safetensors"]
        )
        self.recipe["train"] |= {"precision": arguments.precision, "log_every": "1 step"}
        self.recipe["parallel"] = {"backend": "cpu"}

    def write_recipe(self, steps: int, validates: bool) -> Path:
        self.recipe["data"]["valid"] = str(self.scratch / "valid.jsonl") if validates else None
        self.recipe["train"]["duration"] = f"{steps} steps"
        path = Path(tempfile.mkdtemp(dir=self.scratch)) / "recipe.yaml"
        path.write_text(json.dumps(self.recipe))
        return path

    def ours(self, recipe: Path) -> Job:
        run = recipe.parent / "ours"
        return Job([[str(BINARY), "run", str(recipe), "--out", str(run)]], [run])

    def peer(self, recipe: Path) -> Job:
        run = recipe.parent / "peer"
        options = [f"--padded={self.arguments.padded}", *["--compile"] * self.arguments.compile]
        command = [sys.executable, "-m", "benchmarks.peer_lora", str(recipe), str(run), *options]
        return Job([command], [run], KEEP_MEMORY)


def finish(job: Job) -> Path:
    with running(job) as (_, busy):
        while busy():
            time.sleep(0.1)
    return job.folders[0]


def compare_speed(trainers: Trainers, pairs: int) -> Row:
    ours, theirs = [], []
    for _ in range(pairs):
        recipe = trainers.write_recipe(WARMUP + TIMED, validates=False)
        ours.append(rate_after(WARMUP, finish(trainers.ours(recipe)), "tokens"))
        theirs.append(rate_after(WARMUP, finish(trainers.peer(recipe)), "tokens"))
        progress(f"{ours[-1]:.0f} and {theirs[-1]:.0f} tokens/s")
    recipe = trainers.write_recipe(WARMUP + TIMED, validates=False)
    peaks = peak_bytes(trainers.ours(recipe)), peak_bytes(trainers.peer(recipe))
    return {
        "Lockstep, tokens/s": f"{median(ours):,.0f}",
        "peft, tokens/s": f"{median(theirs):,.0f}",
        "Ratio": spread([a / b for a, b in zip(ours, theirs, strict=True)], ".2f"),
        "Lockstep, MiB": mebibytes(peaks[0]),
        "peft, MiB": mebibytes(peaks[1]),
    }


def compare_learning(trainers: Trainers, steps: int) -> list[Row]:
    recipe = trainers.write_recipe(steps, validates=True)
    before = json.loads(output_of(BINARY, "eval", recipe, "--json"))["loss"]
    rows = []
    for name, job in [("Lockstep", trainers.ours(recipe)), ("peft", trainers.peer(recipe))]:
        summary: Any = json.loads((finish(job) / "summary.json").read_text())
        after = summary["valid"]["loss"]
        losses = {"Loss before": before, "After": after, "Fall": before - after}
        figures = {column: f"{value:.4f}" for column, value in losses.items()}
        rows.append({"": name} | figures)
        progress(", ".join(rows[-1].values()))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark lora", description=__doc__)
    parser.add_argument("folder", type=Path, help="with GSM8K's test.jsonl")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="bf16")
    parser.add_argument("--pairs", type=int, default=3, metavar="N", help="that are timed")
    parser.add_argument("--steps", type=int, default=20, metavar="N", help="to learn for")
    parser.add_argument(
        "--padded", type=int, default=2, metavar="N", help="samples in each pass of the peer"
    )
    parser.add_argument("--compile", action="store_true", help="the peer, with torch.compile")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="lockstep-lora-") as scratch:
        trainers = Trainers(arguments, Path(scratch))
        caption = f"`recipes/lora.yaml` in {arguments.precision}."
        if arguments.pairs:
            print_table("LoRA's speed", caption, [compare_speed(trainers, arguments.pairs)])
        if arguments.steps:
            caption += f" The loss of {HELD_OUT} held-out answers, after {arguments.steps} steps."
            print_table("LoRA's loss", caption, compare_learning(trainers, arguments.steps))


if __name__ == "__main__":
    main()

"""Trains recipes/tabular.yaml on drawn tables, in Lockstep and with pandas, scikit-learn and
PyTorch, from the CSV file to the validation score."""

import argparse
import json
import math
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd  # type: ignore[import-untyped]
import torch
from sklearn.metrics import roc_auc_score  # type: ignore[import-untyped]
from sklearn.model_selection import train_test_split  # type: ignore[import-untyped]

from benchmarks.machine import BINARY, ROOT
from benchmarks.measure import output_of
from benchmarks.report import print_table, progress

# Rows, and the overrides that a user would give for so many.
SIZES = {5_000: [], 1_000_000: ["batch.global=1024", "train.duration=2 epochs"]}
NUMBERS, CATEGORIES, LEVELS = 20, 5, 12
PAIRS = 3


def write_table(path: Path, rows: int) -> None:
    random = np.random.default_rng(0)
    numbers = random.normal(size=(rows, NUMBERS))
    levels = random.integers(LEVELS, size=(rows, CATEGORIES))
    score = numbers[:, 0] * numbers[:, 1] + np.sin(2 * numbers[:, 2]) + (levels[:, 0] % 3 - 1)
    table = pd.DataFrame((numbers * 100 + 500).round(3)).add_prefix("number_")
    for column in range(CATEGORIES):
        table[f"kind_{column}"] = np.char.add("level ", levels[:, column].astype(str))
    table["label"] = np.where(score + random.normal(size=rows) > 0, "yes", "no")
    table.to_csv(path, index=False)


def peer_data(path: Path) -> list[torch.Tensor]:
    table = pd.read_csv(path)
    labels = (table.pop("label") == "yes").to_numpy(np.int64)
    inputs = pd.get_dummies(table, dtype=np.float32).to_numpy(np.float32)
    parts = train_test_split(inputs, labels, test_size=0.2, stratify=labels, random_state=0)
    mean, std = parts[0][:, :NUMBERS].mean(0), parts[0][:, :NUMBERS].std(0)
    for part in parts[:2]:
        part[:, :NUMBERS] = (part[:, :NUMBERS] - mean) / std
    return [torch.from_numpy(part) for part in parts]


def peer_auroc(data: list[torch.Tensor], plan: dict[str, Any]) -> float:
    """Batches are slices of a tensor, which is far faster than a DataLoader."""
    inputs, valid_inputs, labels, valid_labels = data
    layers: list[torch.nn.Module] = []
    for width in inputs.shape[1], 128:
        layers += [torch.nn.Linear(width, 128), torch.nn.GELU(), torch.nn.Dropout(0.1)]
    model = torch.nn.Sequential(*layers, torch.nn.Linear(128, 2))
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.5, fused=True)
    step, warmup, steps, batch = 0, plan["warmup_steps"], plan["steps"], plan["global_batch"]
    for _ in range(round(plan["epochs"])):
        model.train()
        for rows in torch.randperm(len(inputs))[: len(inputs) // batch * batch].view(-1, batch):
            decay = (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
            factor = (step + 1) / warmup if step < warmup else decay
            optimizer.param_groups[0]["lr"] = plan["peak_lr"] * factor
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(inputs[rows]), labels[rows])
            torch.autograd.backward(loss)
            optimizer.step()
            step += 1
        model.eval()
        with torch.no_grad():
            auroc = float(roc_auc_score(valid_labels, model(valid_inputs).softmax(1)[:, 1]))
    return auroc


def compare(folder: Path, rows: int) -> dict[str, str]:
    table = folder / f"{rows}.csv"
    write_table(table, rows)
    words = [str(ROOT / "recipes" / "tabular.yaml"), f"data.train={table}", *SIZES[rows]]
    pairs = []
    for pair in range(PAIRS):
        run = folder / f"run-{rows}-{pair}"
        times = [time.perf_counter()]
        plan = json.loads(output_of(BINARY, "plan", *words, "--json"))
        times.append(time.perf_counter())
        output_of(BINARY, "run", *words, "--out", run)
        times.append(time.perf_counter())
        data = peer_data(table)
        times.append(time.perf_counter())
        theirs = peer_auroc(data, plan)
        times.append(time.perf_counter())
        read, whole, peer_read, peer_training = np.diff(times)
        pairs.append((read, peer_read / read, whole, (peer_read + peer_training) / whole))
        progress(f"{rows:,} rows: {whole:.2f} s against {peer_read + peer_training:.2f} s")
    read, read_ratio, whole, ratio = map(median, zip(*pairs, strict=True))
    ours = json.loads((run / "summary.json").read_text())["valid"]["auroc"]
    return {
        "Rows": f"{rows:,}",
        "Reading, s": f"{read:.2f}",
        "Against pandas": f"{read_ratio:.1f}x",
        "Whole run, s": f"{whole:.2f}",
        "Against PyTorch": f"{ratio:.1f}x",
        "AUROC": f"{ours:.3f}",
        "PyTorch's": f"{theirs:.3f}",
    }


def main() -> None:
    argparse.ArgumentParser(prog="scripts/benchmark tabular", description=__doc__).parse_args()
    with tempfile.TemporaryDirectory(prefix="lockstep-tabular-") as scratch:
        rows = [compare(Path(scratch), size) for size in SIZES]
    print_table("Tables", "Python's start-up and imports are not counted.", rows)


if __name__ == "__main__":
    main()

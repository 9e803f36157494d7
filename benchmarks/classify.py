"""Fine-tunes MiniLM on labelled text, in Lockstep and with transformers' Trainer."""

import argparse
import csv
import json
import os
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download

from benchmarks.machine import BINARY, KEEP_MEMORY
from benchmarks.measure import output_of
from benchmarks.report import Row, print_table, progress

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
BATCH, RATE, WARMUP = 32, 3e-4, 0.1


@dataclass(frozen=True)
class Corpus:
    """The text is the first column, and the label the second."""

    train: str
    test: str
    is_multilabel: bool

    def read(self, path: Path) -> tuple[list[str], list[list[str]]]:
        with path.open(newline="", encoding="utf-8") as file:
            if self.is_multilabel:
                rows = list(csv.reader(file, delimiter="\t"))
            else:
                rows = list(csv.reader(file))[1:]
        return [row[0] for row in rows], [row[1].split(",") for row in rows]


BANKING77 = Corpus("train.csv", "test.csv", is_multilabel=False)
GOEMOTIONS = Corpus("dev.tsv", "test.tsv", is_multilabel=True)


def corpus_in(folder: Path) -> Corpus:
    return BANKING77 if (folder / BANKING77.train).exists() else GOEMOTIONS


def indicators(labels: list[list[str]], classes: list[str]) -> Any:
    return np.array([[name in row for name in classes] for row in labels])


def train_peer(arguments: argparse.Namespace, weights: str, scratch: Path) -> dict[str, Any]:
    """As transformers' own examples do it, with each batch padded to its longest text."""
    import transformers

    corpus = corpus_in(arguments.folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(weights)
    texts, labels = corpus.read(arguments.folder / corpus.train)
    classes = sorted({name for row in labels for name in row})
    sets = indicators(labels, classes)
    targets = sets.astype(float) if corpus.is_multilabel else sets.argmax(1)
    ids = tokenizer(texts, truncation=True)["input_ids"]
    transformers.set_seed(arguments.seed)
    problem = "multi_label_classification" if corpus.is_multilabel else None
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        weights, num_labels=len(classes), problem_type=problem
    )
    if corpus.is_multilabel:  # as Lockstep starts it
        log_odds = np.log((sets.sum(0) + 1) / ((~sets).sum(0) + 1))
        model.classifier.bias.data = model.classifier.bias.new_tensor(log_odds)
    trainer = transformers.Trainer(
        model,
        transformers.TrainingArguments(
            scratch / "peer",
            num_train_epochs=arguments.epochs,
            per_device_train_batch_size=BATCH,
            per_device_eval_batch_size=BATCH,
            learning_rate=RATE,
            warmup_steps=WARMUP,
            dataloader_drop_last=True,
            dataloader_pin_memory=False,
            use_cpu=True,
            bf16=arguments.precision == "bf16",
            seed=arguments.seed,
            save_strategy="no",
            report_to="none",
        ),
        train_dataset=[
            {"input_ids": x, "labels": y} for x, y in zip(ids, targets.tolist(), strict=True)
        ],
        processing_class=tokenizer,
    )
    trained = trainer.train()
    trainer.args.dataloader_drop_last = False
    held_out = tokenizer(corpus.read(arguments.folder / corpus.test)[0], truncation=True)
    logits = trainer.predict([{"input_ids": x} for x in held_out["input_ids"]]).predictions
    rate = trained.global_step * BATCH / trained.metrics["train_runtime"]
    return {"rate": rate, "classes": classes, "logits": logits.tolist()}


def train_ours(arguments: argparse.Namespace, weights: str, scratch: Path) -> dict[str, Any]:
    corpus, run = corpus_in(arguments.folder), scratch / "run"
    data = {"format": "table", "train": str(arguments.folder / corpus.train)}
    recipe = {
        "task": "multilabel" if corpus.is_multilabel else "classification",
        "seed": arguments.seed,
        "data": data
        | {"header": "absent" if corpus.is_multilabel else "present"}
        | {"columns": {"text": "0", "label": "1"}},
        "model": {"weights": weights},
        "batch": {"global": BATCH},
        "optimizer": {"type": "adamw", "weight_decay": 0},
        "lr": {"base": RATE, "warmup": f"{WARMUP:.0%}", "schedule": "linear"},
        "train": {"duration": f"{arguments.epochs} epochs", "clip_norm": 1}
        | {"precision": arguments.precision, "checkpoint_every": "never"},
        "parallel": {"backend": "cpu"},
    }
    (scratch / "recipe.yaml").write_text(json.dumps(recipe))
    output_of(BINARY, "run", scratch / "recipe.yaml", "--out", run)
    rows = json.loads(output_of(BINARY, "predict", run, arguments.folder / corpus.test, "--json"))
    last = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])
    return {
        "rate": last["samples"] / last["training_seconds"],
        "classes": list(json.loads((run / "config.json").read_text())["label2id"]),
        "logits": [row["outputs"] for row in rows],
    }


def run_peer(arguments: argparse.Namespace, weights: str, scratch: Path) -> dict[str, Any]:
    """In a process of its own, so that its start is timed and malloc heeds its settings."""
    os.environ.update(KEEP_MEMORY)
    options = [f"--{name}={getattr(arguments, name)}" for name in ("epochs", "seed", "precision")]
    words = [arguments.folder, *options, "--as-peer", weights, scratch]
    output_of(sys.executable, "-m", "benchmarks.classify", *words)
    result: dict[str, Any] = json.loads((scratch / "peer.json").read_text())
    return result


def score(result: dict[str, Any], folder: Path) -> Row:
    corpus, logits = corpus_in(folder), np.array(result["logits"])
    truth = indicators(corpus.read(folder / corpus.test)[1], result["classes"])
    if not corpus.is_multilabel:
        return {"Accuracy": f"{np.mean(logits.argmax(1) == truth.argmax(1)):.2%}"}
    hits, both = ((logits > 0) & truth).sum(0), (logits > 0).sum(0) + truth.sum(0)
    return {
        "Micro F1": f"{2 * hits.sum() / both.sum():.2%}",
        "Macro F1": f"{np.mean(2 * hits / both):.2%}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark classify", description=__doc__)
    parser.add_argument(
        "folder",
        type=lambda name: Path(name).resolve(),
        help="with BANKING77's train.csv and test.csv, or GoEmotions' dev.tsv and test.tsv",
    )
    parser.add_argument("--epochs", type=int, default=3, metavar="N")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--as-peer", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.as_peer:
        weights, folder = arguments.as_peer
        result = train_peer(arguments, weights, Path(folder))
        Path(folder, "peer.json").write_text(json.dumps(result))
        return

    weights = snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])
    rows, rates = [], []
    with tempfile.TemporaryDirectory(prefix="lockstep-classify-") as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        for name, train in [("Lockstep", train_ours), ("Trainer", run_peer)]:
            start = time.perf_counter()
            result = train(arguments, weights, Path(scratch))
            seconds = time.perf_counter() - start
            rates.append(result["rate"])
            speeds = {"Samples/s": f"{result['rate']:,.1f}", "Start to end, s": f"{seconds:,.0f}"}
            rows.append({"": name} | speeds | score(result, arguments.folder))
            progress(", ".join(rows[-1].values()))
    caption = (
        f"`{MODEL}` on `{arguments.folder.name}`, in {arguments.precision} for {arguments.epochs} "
        f"epochs: Lockstep trains {rates[0] / rates[1]:.2f} times as fast.\nThe whole time "
        "includes starting, tokenizing and labelling the test split."
    )
    print_table("Text classification", caption, rows)


if __name__ == "__main__":
    main()

"""Small recipes on real data for the benchmark of `tune`: each trains in a few seconds."""

import gzip
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from benchmarks.machine import BINARY
from benchmarks.measure import output_of

Recipe = dict[str, Any]
Start = tuple[int, float]  # batch.global and lr.base

FASHION = Path("/usr/share/datasets/fashion-mnist")
ONE_CORE = {"backend": "cpu", "devices": 1, "threads": 1}
ADAMW = {"type": "adamw", "weight_decay": 0.01}
SGD = {"type": "sgd", "momentum": 0.9, "weight_decay": 5e-4}


@dataclass(frozen=True)
class Case:
    name: str
    recipe: Recipe
    good: Start
    poor: Start
    batches: tuple[int, ...]  # of the grid
    rates: tuple[float, ...]


def recipe(data: Recipe, model: Recipe, epochs: int, optimizer: Recipe = ADAMW) -> Recipe:
    return {
        "data": data | {"workers": 0},
        "model": model,
        "optimizer": optimizer,
        "lr": {"warmup": "5%", "schedule": "cosine"},
        "train": {"duration": f"{epochs} epochs", "eval_every": "never"},
        "parallel": ONE_CORE,
    }


def write_recipe(path: Path, content: Recipe) -> Path:
    path.write_text(yaml.safe_dump(content))
    return path


def start_words(start: Start) -> list[str]:
    return [f"batch.global={start[0]}", f"lr.base={start[1]}"]


def pretrained(folder: Path, content: Recipe, start: Start) -> str:
    """The export of a run, which is made only once."""
    if not folder.exists():
        path, run = write_recipe(folder.with_suffix(".yaml"), content), folder.with_suffix(".run")
        output_of(BINARY, "run", path, *start_words(start), "--out", run)
        output_of(BINARY, "export", run, "--out", folder)
    return str(folder)


def fashion(part: str) -> Recipe:
    train = {
        "images": str(FASHION / f"{part}-images-idx3-ubyte.gz"),
        "labels": str(FASHION / f"{part}-labels-idx1-ubyte.gz"),
    }
    normalize = {"mean": 0.286, "std": 0.353}
    return {"format": "idx", "train": train, "valid": "25%", "normalize": normalize}


def convolutions(*channels: int) -> list[Any]:
    layers: list[Any] = []
    for count in channels:
        conv = {"channels": count, "kernel": 3, "stride": 2, "padding": 1, "bias": False}
        layers += [{"conv": conv}, "batch_norm", "relu"]
    return [*layers, "flatten", {"linear": "auto"}]


def perceptron(width: int) -> Recipe:
    hidden = [{"linear": width}, "gelu", {"dropout": 0.1}]
    return {"layers": [*hidden, *hidden, {"linear": "auto"}]}


def digits(folder: Path) -> Recipe:
    """UCI's handwritten digits, as scikit-learn ships them: 64 counts and a label."""
    packed = files("sklearn.datasets.data").joinpath("digits.csv.gz").read_bytes()
    table = folder / "digits.csv"
    if not table.exists():
        table.write_bytes(gzip.decompress(packed))
    return {"format": "table", "train": str(table), "valid": "40%", "columns": {"label": 64}}


def wikitext(data: Path, name: str) -> Recipe:
    text = str(data / "wikitext-2" / name)
    return {"format": "text", "train": text, "valid": "5%", "split": "stream"}


def cases(data: Path, folder: Path) -> list[Case]:
    cnn = {"layers": convolutions(16, 32)}
    deeper = {"layers": convolutions(16, 32, 32)}
    cnn_weights = pretrained(folder / "cnn-base", recipe(fashion("train"), deeper, 2), (64, 3e-3))
    archive = str(data / "pneumoniamnist" / "pneumoniamnist.npz")
    x_rays = {"format": "npz", "train": archive, "valid": "40%"}
    queries = {
        "format": "table",
        "train": str(data / "banking77" / "train.csv"),
        "valid": "15%",
        "columns": {"text": "text", "label": "category"},
    }
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 128}
    bert = sizes | {"type": "bert", "vocab_size": 1024, "hidden_size": 48}
    bert |= {"max_position_embeddings": 64}
    gpt2 = {"type": "gpt2", "vocab_size": 384, "n_layer": 1, "n_embd": 32, "n_head": 2}
    gpt2 |= {"n_positions": 32, "embd_pdrop": 0, "resid_pdrop": 0, "attn_pdrop": 0}
    llama = sizes | {"type": "llama", "vocab_size": 512, "hidden_size": 32}
    llama |= {"max_position_embeddings": 256, "tie_word_embeddings": True}
    base = recipe(wikitext(data, "test.txt"), llama, 3)
    llama_weights = pretrained(folder / "llama-base", base, (8, 1e-2))
    sums = {"format": "table", "train": str(data / "gsm8k" / "test.jsonl"), "valid": "10%"}
    usual, low, high = (
        (16, 32, 64, 128),
        (3e-4, 1e-3, 3e-3, 1e-2, 3e-2),
        (1e-3, 3e-3, 1e-2, 3e-2, 0.1),
    )
    return [
        Case(
            "CNN",
            recipe(fashion("t10k"), cnn, 4, SGD),
            (64, 0.05),
            (512, 0.002),
            usual,
            (3e-3, 1e-2, 3e-2, 0.1, 0.3),
        ),
        Case(
            "Fine-tune",
            recipe(x_rays, deeper | {"weights": cnn_weights}, 6),
            (32, 3e-3),
            (64, 5e-5),
            usual,
            low,
        ),
        Case(
            "Tabular",
            recipe(digits(folder), perceptron(128), 20, ADAMW | {"weight_decay": 0.5}),
            (64, 5e-3),
            (16, 0.2),
            usual,
            low,
        ),
        Case("Text classifier", recipe(queries, bert, 4), (32, 3e-3), (256, 1e-4), usual, low),
        Case(
            "Language model",
            recipe(wikitext(data, "valid.txt"), gpt2, 1),
            (32, 1e-2),
            (128, 0.3),
            (8, 16, 32, 64),
            high,
        ),
        Case(
            "LoRA",
            recipe(sums, {"weights": llama_weights, "lora": 8}, 1),
            (8, 1e-2),
            (32, 2e-4),
            (4, 8, 16, 32),
            high,
        ),
    ]

"""What ten times the samples, layers, steps, trials or text costs, in CPU time and in memory.

The models are tiny, so that what grows is not hidden behind their arithmetic.
"""

import io
import json
import os
import resource
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.report import Row, mebibytes, print_table, progress

ROOT = Path(__file__).resolve().parents[1]
BINARY = Path(os.environ.get("LOCKSTEP_BUILD", ROOT / "build")).resolve() / "lockstep"

Recipe = dict[str, Any]
LINEAR = {"layers": ["flatten", {"linear": 4}]}
SYNTHETIC = {"format": "synthetic", "samples": 64, "size": 4, "channels": 3, "classes": 4}
GPT2 = {"type": "gpt2", "vocab_size": 2000, "n_layer": 1, "n_embd": 16, "n_head": 2}
BASE: Recipe = {
    "data": SYNTHETIC,
    "model": LINEAR,
    "batch": {"global": 4, "micro": 4},
    "lr": {"base": 1e-4},
    "train": {"duration": "2 steps"},
    "parallel": {"backend": "cpu", "devices": 1},
}


def synthetic(samples: int, _: Path) -> Recipe:
    return {"data": SYNTHETIC | {"samples": samples, "valid": "0.01%"}}


def arrays(samples: int, folder: Path) -> Recipe:
    random = np.random.default_rng(0)
    np.save(folder / "x.npy", random.integers(256, size=(samples, 4, 4, 3), dtype="u1"))
    np.save(folder / "y.npy", np.arange(samples) % 4)
    return {
        "data": {"format": "npy", "train": {"images": "x.npy", "labels": "y.npy"}, "valid": "0.1%"}
    }


def photos(samples: int, folder: Path) -> Recipe:
    Image.new("RGB", (8, 8)).save(encoded := io.BytesIO(), "JPEG")
    for label in range(4):
        (folder / f"photos/{label}").mkdir(parents=True)
    for i in range(samples):
        (folder / f"photos/{i % 4}/{i}.jpg").write_bytes(encoded.getvalue() + str(i).encode())
    return {"data": {"format": "image_folder", "train": "photos", "size": 4, "valid": "1%"}}


def layers(count: int, _: Path) -> Recipe:
    conv = {"conv": {"channels": 3, "kernel": 3, "padding": 1, "bias": False}}
    block = {"residual": {"layers": [conv, "batch_norm", "relu"]}}
    body = {"repeat": {"times": count // 4, "layers": [block]}}
    return {"model": {"layers": [body, *LINEAR["layers"]]}}


def blocks(count: int, _: Path) -> Recipe:
    data = {"format": "synthetic_tokens", "samples": 64, "shortest_sequence": 4}
    return {"data": data, "model": GPT2 | {"n_layer": count, "n_positions": 64}}


def recomputed_blocks(count: int, folder: Path) -> Recipe:
    recipe = blocks(count, folder)
    return recipe | {"model": recipe["model"] | {"recompute": True}}


def steps(count: int, _: Path) -> Recipe:
    every = {"log_every": "1 step", "eval_every": "100 steps", "checkpoint_every": "5000 steps"}
    return {"data": SYNTHETIC | {"valid": "10%"}, "train": {"duration": f"{count} steps"} | every}


def trials(count: int, _: Path) -> Recipe:
    return {"sweep": {"random": {"lr.base": {"log": [1e-4, 0.1]}}, "draws": count}}


def corpus(megabytes: int, folder: Path) -> Recipe:
    """Words are as unequally common as in a language, and new ones keep coming."""
    random = np.random.default_rng(0)
    spelling = str.maketrans("0123456789", "etaoinshrd")
    with (folder / "corpus.txt").open("w") as file:
        while file.tell() < megabytes * 10**6:
            lines = random.zipf(1.3, (2000, 12)) * 7919 % 10**8
            file.write(
                "".join(" ".join(map(str, x)) + "\n" for x in lines.tolist()).translate(spelling)
            )
    data = {"format": "text", "train": "corpus.txt", "valid": "0.01%"}
    return {"data": data, "model": GPT2 | {"n_positions": 64}}


@dataclass(frozen=True)
class Case:
    name: str
    recipe: Callable[[int, Path], Recipe]
    size: int
    needs: str  # what has to grow with it


CASES = [
    Case("Synthetic samples", synthetic, 10**6, "Labels, and the split"),
    Case("Samples in arrays", arrays, 10**6, "A pass over the files, whose mapped pages count"),
    Case("Images in a folder", photos, 2000, "A list of the files"),
    Case("Layers", layers, 500, "Arithmetic, weights and activations"),
    Case("Transformer blocks, ragged text", blocks, 25, "The same, and programs for each rung"),
    Case("The same, recomputed", recomputed_blocks, 25, "The same"),
    Case("Steps, all logged", steps, 3000, "Arithmetic and the log"),
    Case("Sweep trials", trials, 15, "A run each"),
    Case("Megabytes of text", corpus, 3, "Training the tokenizer, and tokenizing"),
]


def cost(case: Case, size: int) -> tuple[float, int]:
    """CPU seconds of all processes, and the most bytes that any held. A child of Python would
    inherit its peak, so `time` stands between them."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        recipe = BASE | case.recipe(size, folder)
        (folder / "recipe.yaml").write_text(json.dumps(recipe))
        words = ["sweep" if "sweep" in recipe else "run", "recipe.yaml", "--out", "out"]
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        result = subprocess.run(
            ["time", "--format=%M", "--output=peak", str(BINARY), *words],
            cwd=folder,
            env=os.environ | {"XDG_CACHE_HOME": scratch},
            capture_output=True,
            text=True,
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        if result.returncode:
            raise SystemExit(f"{case.name}, {size}:\n{result.stderr}")
        seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        return seconds, 1024 * int((folder / "peak").read_text())


def row_of(case: Case) -> Row:
    progress(case.name)
    (seconds, peak), (more_seconds, higher_peak) = cost(case, case.size), cost(case, 10 * case.size)
    return {
        "What grows": case.name,
        "Size": f"{case.size:,} to {10 * case.size:,}",
        "CPU seconds": f"{seconds:.2f} to {more_seconds:.2f}",
        "Time factor": f"{more_seconds / seconds:.1f}",
        "MiB": f"{mebibytes(peak)} to {mebibytes(higher_peak)}",
        "Memory factor": f"{higher_peak / peak:.1f}",
        "What has to grow": case.needs,
    }


if __name__ == "__main__":
    print_table(
        "Growth",
        "Whole commands on one device, from start-up to the report, with empty caches.",
        [row_of(case) for case in CASES],
    )

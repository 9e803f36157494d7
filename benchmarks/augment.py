"""Each augmentation on one core, by CPU time, against torchvision's on tensors and with Pillow."""

import argparse
import json
import resource
import subprocess
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from benchmarks.loader import SIZE, some_photos
from benchmarks.machine import BINARY
from benchmarks.report import Row, print_table, spread

DRAWS = 280
JITTER = {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4}

# Ours and its settings, which torchvision's takes too.
AUGMENTATIONS: list[tuple[str, dict[str, float], str]] = [
    ("random_vertical_flip", {}, "RandomVerticalFlip"),
    ("random_rotation", {"degrees": 30}, "RandomRotation"),
    ("color_jitter", JITTER, "ColorJitter"),
    ("color_jitter", JITTER | {"hue": 0.1}, "ColorJitter"),
    ("trivial_augment", {}, "TrivialAugmentWide"),
    ("rand_augment", {}, "RandAugment"),
]


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def our_seconds(entry: dict[str, Any], images: Any) -> float:
    """For an image, with its copy into the micro-batch. A run of no draws gives the start-up."""
    seconds = []
    for draws in 0, 5 * DRAWS:
        words = [json.dumps([entry]), 8, *images.shape[1:], len(images), draws]
        command = [str(word) for word in (BINARY.parent / "benchmarks/augment_images", *words)]
        start = children_seconds()
        subprocess.run(command, input=images.tobytes(), stdout=subprocess.DEVNULL, check=True)
        seconds.append(children_seconds() - start)
    return (seconds[1] - seconds[0]) / (5 * DRAWS)


def peer_seconds(transform: Any, images: list[Any]) -> float:
    start = time.process_time()
    for draw in range(DRAWS):
        transform(images[draw % len(images)])
    return (time.process_time() - start) / DRAWS


def measure(photos: list[Image.Image], pairs: int) -> list[Row]:
    import torch
    from torchvision.transforms import v2  # type: ignore[import-untyped]

    torch.set_num_threads(1)
    tensors = [v2.functional.pil_to_tensor(photo).contiguous() for photo in photos]
    rows = []
    for name, settings, peer_name in AUGMENTATIONS:
        peer = getattr(v2, peer_name)(**settings)
        ours, on_tensors, on_pillow = [], [], []
        for _ in range(pairs):
            ours.append(our_seconds({name: settings}, np.array(photos)))
            on_tensors.append(peer_seconds(peer, tensors))
            on_pillow.append(peer_seconds(peer, photos))
        ratios = [min(b, c) / a for a, b, c in zip(ours, on_tensors, on_pillow, strict=True)]
        times = {"Lockstep": ours, "Tensors": on_tensors, "Pillow": on_pillow}
        rows.append(
            {"Augmentation": f"`{name}`" + ", with hue" * ("hue" in settings)}
            | {f"{side}, µs": f"{1e6 * median(seconds):,.0f}" for side, seconds in times.items()}
            | {"Ratio to the faster": spread(ratios, ".1f")}
        )
    return rows


def print_augmentations(folder: Path, pairs: int) -> None:
    photos = [Image.open(path).convert("RGB") for path in some_photos(folder)]
    print_table(
        f"Augmentations, on `{folder.name}`",
        f"CPU time for an RGB image of {SIZE}x{SIZE}, on one core: medians of {pairs} turns.",
        measure([ImageOps.fit(photo, (SIZE, SIZE)) for photo in photos], pairs),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="scripts/benchmark augment", description=__doc__)
    parser.add_argument(
        "photos", type=Path, metavar="FOLDER", help="JPEGs, in a folder for each class"
    )
    print_augmentations(parser.parse_args().photos, 3)

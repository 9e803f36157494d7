"""Labels a folder of photos with published models, by `lockstep predict` and by their libraries."""

import argparse
import itertools
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import timm
import torch
import transformers
from PIL import Image
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.machine import BINARY, Machine
from benchmarks.measure import output_of
from benchmarks.report import Row, print_table, progress, spread
from benchmarks.workloads import FP32

FEW_PHOTOS = 64  # where starting, and asking the Hub for the model's commit, still count
# Each is also timed on as many as take Lockstep about five seconds.
MODELS = {
    "google/vit-base-patch16-224": FEW_PHOTOS,
    "microsoft/resnet-50": 256,
    "timm/convnext_tiny.fb_in22k_ft_in1k": 192,
    "timm/efficientnet_b0.ra_in1k": 1024,
}
BATCH = 8

Classifier = Callable[[list[Image.Image]], Tensor]


def load_peer(name: str) -> Classifier:
    library: Any = timm if name.startswith("timm/") else transformers
    layout = {"memory_format": torch.channels_last}
    if library is timm:
        model = library.create_model(f"hf-hub:{name}", pretrained=True).eval().to(**layout)
        prepare = library.data.create_transform(**library.data.resolve_model_data_config(model))
        return lambda images: model(torch.stack([prepare(x) for x in images]).contiguous(**layout))
    model = library.AutoModelForImageClassification.from_pretrained(name).to(**layout)
    prepare = library.AutoImageProcessor.from_pretrained(name)
    return lambda images: model(prepare(images, return_tensors="pt").pixel_values).logits


@torch.inference_mode()
def label_by_peer(classify: Classifier, photos: list[Path]) -> Tensor:
    batches = (photos[first : first + BATCH] for first in range(0, len(photos), BATCH))
    return torch.cat([classify([Image.open(x).convert("RGB") for x in batch]) for batch in batches])


def compare(machine: Machine, name: str, photos: list[Path], pairs: int) -> Row:
    command: list[str | Path] = [BINARY, "predict", f"hf://{name}"]
    classify = load_peer(name)
    few = photos[:FEW_PHOTOS]
    rows = json.loads(output_of(*command, "--json", *few))
    logits = label_by_peer(classify, few)
    with FlopCounterMode(display=False) as counter:
        classify([Image.open(photos[0]).convert("RGB")])
    ours, theirs, shares = [], [], []
    for _ in range(pairs):
        peak = machine.peak("fp32")
        start = time.perf_counter()
        output_of(*command, *photos)
        middle = time.perf_counter()
        label_by_peer(classify, photos)
        ours.append(len(photos) / (middle - start))
        theirs.append(len(photos) / (time.perf_counter() - middle))
        shares.append(ours[-1] * counter.get_total_flops() / peak)
        progress(f"{name}: {ours[-1]:.1f} and {theirs[-1]:.1f} photos/s")
    same = torch.tensor([row["outputs"] for row in rows]).argmax(1) == logits.argmax(1)
    return {
        "Model": f"`{name}`",
        "Photos": f"{len(photos):,}",
        "Lockstep": f"{median(ours):.1f}",
        "Its library": f"{median(theirs):.1f}",
        "Ratio (range)": spread([a / b for a, b in zip(ours, theirs, strict=True)], ".2f"),
        "Share of peak": f"{median(shares):.0%}",
        "Same class": f"{int(same.sum())} of {len(few)}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark predict", description=__doc__)
    parser.add_argument("folder", type=Path, help="of JPEG files")
    parser.add_argument("--photos", type=int, metavar="N", help="some may repeat")
    parser.add_argument("--pairs", type=int, default=3, metavar="N")
    arguments = parser.parse_args()
    files = sorted(arguments.folder.rglob("*.jpg"))
    rows = []
    with tempfile.TemporaryDirectory(prefix="lockstep-predict-") as scratch:
        machine = Machine(Path(scratch), FP32[0], only_avx2=False)
        for name, many in MODELS.items():
            for count in [arguments.photos] if arguments.photos else sorted({FEW_PHOTOS, many}):
                photos = list(itertools.islice(itertools.cycle(files), count))
                rows.append(compare(machine, name, photos, arguments.pairs))
    caption = "Photos a second, in fp32. Only Lockstep's time includes starting and loading."
    print_table("Predicting", caption, rows)


if __name__ == "__main__":
    main()

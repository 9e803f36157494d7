"""Fine-tunes recipes/finetune.yaml on five splits of a folder, in Lockstep and in PyTorch."""

import argparse
import json
import math
import random
import tempfile
import time
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import torch
import transformers
import yaml
from torchvision import datasets, transforms  # type: ignore[import-untyped]

from benchmarks.machine import BINARY, ROOT
from benchmarks.measure import output_of
from benchmarks.peer import freeze
from benchmarks.report import print_table, progress

MODEL = "facebook/dinov2-small"  # the recipe's
SPLITS = 5
HELD_OUT = 0.2


class Outcome(NamedTuple):
    accuracy: float  # after the last step
    seconds: float  # from loading the weights to that score


def link_split(photos: Path, folder: Path, seed: int) -> None:
    """Makes train/ and valid/ of links, so that both sides see the same split."""
    for kind in sorted(path for path in photos.iterdir() if path.is_dir()):
        files = sorted(kind.iterdir())
        random.Random(f"{seed} {kind.name}").shuffle(files)
        for index, file in enumerate(files):
            side = "valid" if index < HELD_OUT * len(files) else "train"
            (folder / side / kind.name).mkdir(parents=True, exist_ok=True)
            (folder / side / kind.name / file.name).symlink_to(file.resolve())


def read_split(folder: Path, data: dict[str, Any]) -> tuple[Any, Any]:
    size, smooth = data["size"], transforms.InterpolationMode(data["interpolation"])
    scale = data["augment"][0]["random_resized_crop"]["scale"]
    finish = [transforms.ToTensor(), transforms.Normalize(**data["normalize"])]
    crop = transforms.RandomResizedCrop(size, scale, interpolation=smooth)
    resize = transforms.Resize(round(size / data["crop_fraction"]), smooth)
    train = transforms.Compose([crop, transforms.RandomHorizontalFlip(), *finish])
    valid = transforms.Compose([resize, transforms.CenterCrop(size), *finish])
    return datasets.ImageFolder(folder / "train", train), datasets.ImageFolder(
        folder / "valid", valid
    )


def peer_accuracy(folder: Path, recipe: dict[str, Any], plan: dict[str, Any]) -> float:
    torch.manual_seed(recipe["seed"])
    train, valid = read_split(folder, recipe["data"])
    classifier = transformers.Dinov2ForImageClassification
    model = classifier.from_pretrained(MODEL, num_labels=len(train.classes))
    freeze(model, recipe["model"]["freeze"])
    autocast = torch.autocast("cpu", torch.bfloat16, recipe["train"]["precision"] == "bf16")

    def logits(images: torch.Tensor) -> Any:
        with autocast:
            return model(images).logits.float()

    decay = recipe["optimizer"]["weight_decay"]
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    groups = [{"params": [w], "weight_decay": decay * (w.ndim > 1)} for w in trained]
    optimizer = torch.optim.AdamW(groups, lr=plan["peak_lr"])
    warmup, steps = plan["warmup_steps"], plan["steps"]

    def rate(step: int) -> float:
        if step < warmup:
            return float((step + 1) / warmup)
        return (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)
    batches = torch.utils.data.DataLoader(train, plan["global_batch"], shuffle=True, drop_last=True)
    smoothing = recipe["loss"]["label_smoothing"]
    for _ in range(round(plan["epochs"])):
        for images, labels in batches:
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(
                logits(images), labels, label_smoothing=smoothing
            )
            torch.autograd.backward(loss)
            optimizer.step()
            schedule.step()
    with torch.no_grad():
        return fmean(int(logits(image[None]).argmax()) == label for image, label in valid)


def compare(photos: Path, folder: Path, seed: int, has_peer: bool) -> dict[str, Outcome]:
    link_split(photos, folder, seed)
    words = [str(ROOT / "recipes" / "finetune.yaml"), f"seed={seed}", f"model.weights=hf://{MODEL}"]
    words += [f"data.train={folder / 'train'}", f"data.valid={folder / 'valid'}"]
    plan = json.loads(output_of(BINARY, "plan", *words, "--json"))  # and any download
    run, start = folder / "run", time.perf_counter()
    output_of(BINARY, "run", *words, "--out", run)
    accuracy = json.loads((run / "summary.json").read_text())["valid"]["accuracy"]
    outcomes = {"Lockstep": Outcome(accuracy, time.perf_counter() - start)}
    if has_peer:
        recipe, start = yaml.safe_load((run / "recipe.yaml").read_text()), time.perf_counter()
        accuracy = peer_accuracy(folder, recipe, plan)
        outcomes["PyTorch"] = Outcome(accuracy, time.perf_counter() - start)
    progress(f"split {seed}: " + ", ".join(f"{x.accuracy:.1%}" for x in outcomes.values()))
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark finetune", description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder with a subfolder for each class")
    parser.add_argument("--no-peer", action="store_true", help="run only Lockstep")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="lockstep-finetune-") as scratch:
        splits = [
            compare(arguments.photos, Path(scratch, str(seed)), seed, not arguments.no_peer)
            for seed in range(SPLITS)
        ]
    rows = [
        {"": name}
        | {f"Split {seed}": f"{split[name].accuracy:.1%}" for seed, split in enumerate(splits)}
        | {"Mean": f"{fmean(split[name].accuracy for split in splits):.1%}"}
        | {"Seconds": f"{fmean(split[name].seconds for split in splits):.0f}"}
        for name in splits[0]
    ]
    print_table("Fine-tuning", f"Accuracy on the {HELD_OUT:.0%} of each class held out.", rows)


if __name__ == "__main__":
    main()

"""Fine-tunes recipes/finetune.yaml on five splits of a folder, in Lockstep and in PyTorch."""

import argparse
import json
import math
import random
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

import timm
import torch
import yaml
from huggingface_hub import snapshot_download
from torchvision import datasets, transforms  # type: ignore[import-untyped]

from benchmarks.machine import BINARY, ROOT
from benchmarks.measure import output_of
from benchmarks.report import print_table, progress

MODEL = "resnet18.a1_in1k"
SPLITS = 5
HELD_OUT = 0.2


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
    """As people write it: BatchNorm over the whole batch, and frozen modules in eval mode."""
    torch.manual_seed(recipe["seed"])
    train, valid = read_split(folder, recipe["data"])
    model = timm.create_model(MODEL, pretrained=True, num_classes=len(train.classes))
    for glob in recipe["model"]["freeze"]:
        model.get_submodule(glob.removesuffix(".*")).requires_grad_(False).eval()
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
    for _ in range(round(plan["epochs"])):
        for images, labels in batches:
            optimizer.zero_grad()
            torch.autograd.backward(torch.nn.functional.cross_entropy(model(images), labels))
            optimizer.step()
            schedule.step()
    model.eval()
    with torch.no_grad():
        return fmean(int(model(image[None]).argmax()) == label for image, label in valid)


def compare(photos: Path, weights: str, folder: Path, seed: int) -> tuple[float, float]:
    link_split(photos, folder, seed)
    words = [str(ROOT / "recipes" / "finetune.yaml"), f"seed={seed}", f"model.weights={weights}"]
    words += [f"data.train={folder / 'train'}", f"data.valid={folder / 'valid'}"]
    words += ["train.eval_every=never", "train.checkpoint_every=never"]
    run = folder / "run"
    output_of(BINARY, "run", *words, "--out", run)
    ours = json.loads((run / "summary.json").read_text())["valid"]["accuracy"]
    plan = json.loads(output_of(BINARY, "plan", *words, "--json"))
    theirs = peer_accuracy(folder, yaml.safe_load((run / "recipe.yaml").read_text()), plan)
    progress(f"split {seed}: {ours:.1%} against {theirs:.1%}")
    return ours, theirs


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark finetune", description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder with a subfolder for each class")
    photos = parser.parse_args().photos
    weights = snapshot_download(f"timm/{MODEL}", allow_patterns=["*.json", "*.safetensors"])
    with tempfile.TemporaryDirectory(prefix="lockstep-finetune-") as scratch:
        pairs = [compare(photos, weights, Path(scratch, str(seed)), seed) for seed in range(SPLITS)]
    rows = [
        {"": name}
        | {f"Split {seed}": f"{accuracy:.1%}" for seed, accuracy in enumerate(accuracies)}
        | {"Mean": f"{fmean(accuracies):.1%}"}
        for name, accuracies in zip(("Lockstep", "PyTorch"), zip(*pairs, strict=True), strict=True)
    ]
    print_table("Fine-tuning", f"Accuracy on the {HELD_OUT:.0%} of each class held out.", rows)


if __name__ == "__main__":
    main()

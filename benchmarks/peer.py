"""One rank of PyTorch, training what a Lockstep run trained and logging steps as Lockstep does."""

import argparse
import json
import math
import os
import time
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, TextIO

import torch
import yaml
from torch import Tensor, nn

from benchmarks.peer_causal import CausalLm, causal_batch
from benchmarks.peer_roberta import Roberta, masked_batch
from benchmarks.peer_vit import Dinov2, vit
from peers.sequential import sequential

Recipe = dict[str, Any]

# The rate changes no timing, and a low one keeps random labels from diverging.
LEARNING_RATE = 1e-3
BATCHES = 4


def sample_shape(recipe: Recipe) -> tuple[int, ...]:
    size = recipe["data"]["size"]
    return (recipe["data"]["channels"], *(size if isinstance(size, list) else (size, size)))


def torchvision_model(name: str, **options: Any) -> nn.Module:
    # Imported here, so that it adds nothing to the memory and start-up of other workloads.
    import torchvision  # type: ignore[import-untyped]

    model: nn.Module = getattr(torchvision.models, name)(**options)
    return model


def resnet(recipe: Recipe) -> nn.Module:
    settings = recipe["model"]
    model = torchvision_model(
        f"resnet{settings['depth']}",
        num_classes=settings["classes"],
        groups=settings["cardinality"],
        width_per_group=settings["base_width"],
    )
    if settings["stem"] == "small":
        model.conv1 = nn.Conv2d(recipe["data"]["channels"], 64, 3, padding=1, bias=False)
        model.maxpool = nn.Identity()
    return model


def timm_model(name: str, settings: dict[str, Any], **options: Any) -> nn.Module:
    import timm

    rates = {"drop_rate": settings["dropout"], "drop_path_rate": settings["drop_path"]}
    return timm.create_model(name, num_classes=settings["classes"], **rates, **options)


def convnext(recipe: Recipe) -> nn.Module:
    settings = recipe["model"]
    sizes = {key: settings[key] for key in ("depths", "conv_mlp")}
    dims = [settings["width"] << stage for stage in range(4)]
    return timm_model("convnext_tiny", settings, dims=dims, **sizes)


# By model.type.
MODELS: dict[str, Callable[[Recipe], nn.Module]] = {
    "layers": lambda recipe: sequential(
        recipe["model"]["layers"], sample_shape(recipe), recipe["model"].get("blocks")
    ),
    "resnet": resnet,
    "mobilenet_v2": lambda recipe: torchvision_model(
        "mobilenet_v2", num_classes=recipe["model"]["classes"], width_mult=recipe["model"]["width"]
    ),
    "mnasnet": lambda recipe: torchvision_model(
        "MNASNet", num_classes=recipe["model"]["classes"], alpha=recipe["model"]["width"]
    ),
    "efficientnet": lambda recipe: timm_model("efficientnet_b0", recipe["model"]),
    "convnext": convnext,
    "vit": lambda recipe: vit(recipe["model"], sample_shape(recipe)),
    "dinov2": lambda recipe: Dinov2(recipe["model"], sample_shape(recipe)),
    "roberta": lambda recipe: Roberta(recipe["model"]),
    "gpt2": lambda recipe: CausalLm(recipe["model"]),
    "llama": lambda recipe: CausalLm(recipe["model"]),
}


def is_named(name: str, glob: str) -> bool:
    """By a plain glob, or by one such as "!(fc.*|head.*)"."""
    if glob.startswith("!("):
        return not any(fnmatch(name, part) for part in glob[2:-1].split("|"))
    return fnmatch(name, glob)


def freeze(model: nn.Module, globs: list[str]) -> None:
    """As in Lockstep, a frozen BatchNorm keeps its statistics."""
    for name, weight in model.named_parameters():
        if any(is_named(name, glob) for glob in globs):
            weight.requires_grad_(False)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d) and not module.weight.requires_grad:
            module.eval()


def make_model(recipe: Recipe, parameters: int | None) -> nn.Module:
    model = MODELS[recipe["model"]["type"]](recipe)
    count = sum(parameter.numel() for parameter in model.parameters())
    assert parameters in (count, None), f"PyTorch has {count} parameters, and Lockstep {parameters}"
    freeze(model, recipe["model"].get("freeze", []))
    return model.to(memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]


def make_optimizer(model: nn.Module, settings: dict[str, Any]) -> torch.optim.Optimizer:
    kinds = {"sgd": torch.optim.SGD, "adamw": torch.optim.AdamW}
    options = {key: settings[key] for key in settings.keys() - {"type", "decay_all"}}
    # One group, gains and biases decaying too: the same work for PyTorch, in fewer calls.
    optimizer: torch.optim.Optimizer = kinds[settings["type"]](
        model.parameters(), lr=LEARNING_RATE, fused=True, **options
    )
    return optimizer


def make_batch(recipe: Recipe, samples: int, masked_head: bool) -> tuple[Tensor, ...]:
    """The model's arguments, then the labels."""
    if recipe["model"]["type"] == "roberta":
        return masked_batch(recipe, samples, masked_head)
    if recipe["task"] == "causal_lm":
        return causal_batch(recipe, samples)
    images = torch.randn(samples, *sample_shape(recipe)).to(memory_format=torch.channels_last)
    return images, torch.randint(recipe["data"]["classes"], (samples,))


def make_step(recipe: Recipe, model: nn.Module, compiled: bool) -> Callable[..., Tensor]:
    optimizer = make_optimizer(model, recipe["optimizer"])
    device = next(model.parameters()).device.type
    bf16 = recipe["train"]["precision"] == "bf16"
    smoothing, clip_norm = recipe["loss"]["label_smoothing"], recipe["train"]["clip_norm"]

    def eager_loss(*batch: Tensor) -> Tensor:
        *inputs, labels = batch
        with torch.autocast(device, torch.bfloat16, enabled=bf16):
            return nn.functional.cross_entropy(model(*inputs), labels, label_smoothing=smoothing)

    compute_loss = torch.compile(eager_loss) if compiled else eager_loss

    def step(*batch: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = compute_loss(*batch)
        torch.autograd.backward(loss)
        if clip_norm != "off":
            nn.utils.clip_grad_norm_(model.parameters(), clip_norm, foreach=True)
        optimizer.step()
        return loss

    return step


def log_step(metrics: TextIO, number: int, batch: int, loss: Tensor, start: float) -> None:
    # Reading the loss waits for all that a GPU has been given.
    assert math.isfinite(loss.item()), f"PyTorch diverged by step {number}"
    seconds = time.perf_counter() - start
    line = {"split": "train", "step": number, "samples": number * batch}
    print(json.dumps(line | {"training_seconds": seconds}), file=metrics, flush=True)


def train(arguments: argparse.Namespace) -> None:
    recipe = yaml.safe_load((arguments.run / "recipe.yaml").read_text())
    recipe["train"]["precision"] = arguments.precision or recipe["train"]["precision"]
    summary = json.loads((arguments.run / "summary.json").read_text())
    rank, ranks, batch = arguments.rank, arguments.ranks, recipe["batch"]["global"]
    torch.manual_seed(rank)
    torch.set_flush_denormal(True)  # as Lockstep does
    torch.backends.cudnn.benchmark = True
    model = make_model(recipe, summary["parameters"]).to(arguments.device)
    if ranks > 1:
        meeting = (arguments.out / "rendezvous").as_uri()
        torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=ranks)
        model = nn.parallel.DistributedDataParallel(
            model, broadcast_buffers=False, gradient_as_bucket_view=True
        )
    step = make_step(recipe, model, arguments.compile)
    samples = len(range(rank, batch, ranks))
    batches = [
        [part.to(arguments.device) for part in make_batch(recipe, samples, arguments.masked_head)]
        for _ in range(BATCHES)
    ]

    with open(os.devnull if rank else arguments.out / "metrics.jsonl", "w") as metrics:
        start = time.perf_counter()
        for number in range(1, arguments.steps + 1):
            loss = step(*batches[number % BATCHES])
            if number in (1, arguments.warmup, arguments.steps):
                log_step(metrics, number, batch, loss, start)
    if ranks > 1:
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a finished run of Lockstep")
    parser.add_argument("out", type=Path, help="the folder for metrics.jsonl")
    for option in ("--steps", "--warmup", "--rank", "--ranks"):
        parser.add_argument(option, type=int, required=True)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=["fp32", "bf16"], help="by default, the run's")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--masked-head", action="store_true", help="score only masked tokens")
    train(parser.parse_args())

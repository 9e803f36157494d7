"""PyTorch with autocast, training a Lockstep run's model on whole batches until it is killed."""

import argparse
import random
import time
from itertools import count
from pathlib import Path

import torch
import yaml
from torch import Tensor

from benchmarks.peer import BATCHES, Recipe, log_step, make_batch, make_model, make_step
from benchmarks.peer_roberta import padded_batch

# Each line waits for the GPU to run dry, so they are few.
LOG_SECONDS = 0.25
# By data.format, what a recipe leaves to its files.
SHAPES = {"idx": {"size": 28, "channels": 1}, "cifar": {"size": 32, "channels": 3}}


def make_batches(recipe: Recipe) -> list[tuple[Tensor, ...]]:
    samples = recipe["batch"]["global"]
    if recipe["data"]["format"] != "text":
        return [make_batch(recipe, samples, masked_head=True) for _ in range(BATCHES)]
    # A stand-in's word is one token, and a line also has one at each end.
    lines = Path(recipe["data"]["train"]).read_text().splitlines()
    lengths = [min(len(line.split()) + 2, recipe["data"]["sequence_length"]) for line in lines]
    rng = random.Random(0)
    return [padded_batch(recipe, rng.choices(lengths, k=samples)) for _ in range(BATCHES)]


def train(arguments: argparse.Namespace) -> None:
    recipe = yaml.safe_load((arguments.run / "recipe.yaml").read_text())
    # Labels do not change the work, so two classes serve every model.
    recipe["data"] |= SHAPES.get(recipe["data"]["format"], {}) | {"classes": 2}
    recipe["train"]["precision"] = "bf16"  # autocast, whatever Lockstep's is
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    model = make_model(recipe, arguments.parameters).to(arguments.device)
    step = make_step(recipe, model, arguments.compile)
    batches = [[part.to(arguments.device) for part in batch] for batch in make_batches(recipe)]

    with (arguments.out / "metrics.jsonl").open("w") as metrics:
        start = logged = time.perf_counter()
        for number in count(1):
            loss = step(*batches[number % BATCHES])
            # Libraries plan for each new shape, so the first pass over the batches is not logged.
            if number > BATCHES and time.perf_counter() - logged > LOG_SECONDS:
                log_step(metrics, number, recipe["batch"]["global"], loss, start)
                logged = time.perf_counter()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run of Lockstep")
    parser.add_argument("out", type=Path, help="the folder for metrics.jsonl")
    parser.add_argument("--device", choices=["cpu", "cuda"], required=True)
    parser.add_argument("--parameters", type=int, help="Lockstep's count, to check against")
    parser.add_argument("--compile", action="store_true")
    train(parser.parse_args())

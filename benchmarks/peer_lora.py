"""Trains a LoRA recipe with transformers and peft, and logs as a run of Lockstep does.

It is faster than transformers' Trainer: a batch is sorted by length and padded in small groups,
and the head runs on the answers alone.
"""

import argparse
import json
import math
import random
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import peft
import torch
import transformers
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

NO_TARGET = -100
Sample = tuple[Tensor, Tensor]  # ids, and the target that follows each


def read_samples(path: str, tokenizer: Any) -> list[Sample]:
    samples = []
    for record in map(json.loads, Path(path).read_text().splitlines()):
        question = [{"role": "user", "content": record["question"]}]
        prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True)["input_ids"]
        answer = [*tokenizer(record["answer"])["input_ids"], tokenizer.eos_token_id]
        targets = [NO_TARGET] * (len(prompt) - 1) + answer
        samples.append((torch.tensor(prompt + answer[:-1]), torch.tensor(targets)))
    return samples


class Peer:
    def __init__(self, recipe: Any, arguments: argparse.Namespace) -> None:
        self.in_bf16, self.padded = recipe["train"]["precision"] == "bf16", arguments.padded
        base: Any = transformers.AutoModelForCausalLM.from_pretrained(
            recipe["model"]["weights"], dtype=torch.bfloat16 if self.in_bf16 else torch.float
        )
        lora = recipe["model"]["lora"]
        config = peft.LoraConfig(
            r=lora["rank"], lora_alpha=lora["alpha"], target_modules="all-linear"
        )
        self.model = peft.get_peft_model(base, config)
        self.head = base.lm_head
        self.body = torch.compile(base.model, dynamic=True) if arguments.compile else base.model

    def losses(self, samples: list[Sample]) -> Iterator[Tensor]:
        """Their sum is the mean over all targets."""
        count = sum(int((targets != NO_TARGET).sum()) for _, targets in samples)
        samples = sorted(samples, key=lambda sample: len(sample[0]))
        for first in range(0, len(samples), self.padded):
            group = samples[first : first + self.padded]
            # Padding at the end needs no mask, since attention is causal.
            ids = pad_sequence([ids for ids, _ in group], True)
            targets = pad_sequence([targets for _, targets in group], True, NO_TARGET)
            scored = targets != NO_TARGET
            with torch.autocast("cpu", torch.bfloat16, self.in_bf16):
                logits = self.head(self.body(ids, use_cache=False).last_hidden_state[scored])
                loss = torch.nn.functional.cross_entropy(logits, targets[scored], reduction="sum")
            yield loss / count


def factor(step: int, warmup: int, steps: int) -> float:
    """As in Lockstep. transformers' own schedule spends its first step at a rate of 0."""
    if step < warmup:
        return (step + 1) / warmup
    return (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2


def train(peer: Peer, recipe: Any, samples: list[Sample], run: Path) -> None:
    steps, batch = int(recipe["train"]["duration"].split()[0]), recipe["batch"]["global"]
    weights = [weight for weight in peer.model.parameters() if weight.requires_grad]
    decay = recipe["optimizer"]["weight_decay"]
    optimizer = torch.optim.AdamW(
        weights, float(recipe["lr"]["base"]), weight_decay=decay, fused=True
    )
    warmup = round(steps * float(recipe["lr"]["warmup"].rstrip("%")) / 100)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda i: factor(i, warmup, steps))
    random.Random(0).shuffle(samples)
    start, tokens = perf_counter(), 0
    with (run / "metrics.jsonl").open("w", buffering=1) as log:
        for step in range(1, steps + 1):
            chosen = samples[(step - 1) * batch : step * batch]
            for loss in peer.losses(chosen):
                loss.backward()  # type: ignore[no-untyped-call]
            torch.nn.utils.clip_grad_norm_(weights, recipe["train"]["clip_norm"])
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            tokens += sum(len(ids) for ids, _ in chosen)
            line = {"split": "train", "step": step, "tokens": tokens}
            print(json.dumps(line | {"training_seconds": perf_counter() - start}), file=log)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--padded", type=int, required=True)
    parser.add_argument("--compile", action="store_true")
    arguments = parser.parse_args()
    recipe = json.loads(arguments.recipe.read_text())
    arguments.run.mkdir()
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(recipe["model"]["weights"])
    peer = Peer(recipe, arguments)
    train(peer, recipe, read_samples(recipe["data"]["train"], tokenizer), arguments.run)
    if recipe["data"]["valid"]:
        with torch.no_grad():
            loss = float(sum(peer.losses(read_samples(recipe["data"]["valid"], tokenizer))))
        (arguments.run / "summary.json").write_text(json.dumps({"valid": {"loss": loss}}))


if __name__ == "__main__":
    main()

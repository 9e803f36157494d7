"""Trains a small RoBERTa and a small GPT-2 on WikiText-2, in Lockstep and in transformers."""

import argparse
import itertools
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
import yaml
from tokenizers import ByteLevelBPETokenizer
from torch import Tensor

from benchmarks.machine import BINARY
from benchmarks.measure import output_of
from benchmarks.report import Row, print_table, progress

# The test split is a ninth of the size of the training split, which is enough for models so small.
TRAIN, VALID = "test.txt", "valid.txt"
VOCABULARY, LENGTH, BATCH = 512, 16, 128
WARMUP, RATE, DECAY, CLIP = 100, 5e-3, 0.01, 1.0
MASK_RATE, NO_TARGET = 0.15, -100
# Lockstep's loss must be near that of transformers, which must itself have learnt something.
TOLERANCE, LEAST_GAIN = 0.03, 0.1

# The model's inputs, and what each position must predict.
Batch = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Family:
    name: str
    masked: bool
    special_tokens: list[str]
    steps: int
    sizes: dict[str, Any]

    @property
    def auto_model(self) -> Any:
        if self.masked:
            return transformers.AutoModelForMaskedLM
        return transformers.AutoModelForCausalLM


FAMILIES = [
    Family(
        "roberta",
        masked=True,
        special_tokens=["<s>", "<pad>", "</s>", "<unk>", "<mask>"],
        steps=2000,
        sizes={
            "hidden_size": 64,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "intermediate_size": 128,
            "max_position_embeddings": LENGTH + 2,
            "type_vocab_size": 1,
            "layer_norm_eps": 1e-5,
            # From the usual 0.02, a model this narrow long stays at the unigram loss.
            "initializer_range": 0.1,
        },
    ),
    Family(
        "gpt2",
        masked=False,
        special_tokens=["<|endoftext|>"],
        steps=600,
        sizes={"n_embd": 64, "n_layer": 2, "n_head": 2, "n_inner": 128, "n_positions": LENGTH},
    ),
]


def train_tokenizer(family: Family, text: Path, folder: Path) -> Any:
    """With the `tokenizers` package, so that nothing of the peer's comes from Lockstep."""
    learner = ByteLevelBPETokenizer()
    learner.train(str(text), VOCABULARY, special_tokens=family.special_tokens, show_progress=False)
    learner.save_model(str(folder))
    kind = transformers.RobertaTokenizer if family.masked else transformers.GPT2Tokenizer
    tokenizer = kind.from_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return tokenizer


def read_blocks(family: Family, tokenizer: Any, path: Path) -> Tensor:
    """The samples of `data.split: stream`. A causal one ends with its last token's target."""
    text = path.read_text().removesuffix("\n") + "\n"
    encoded = tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
    stream = torch.tensor([*encoded, tokenizer.eos_token_id])
    if not family.masked:
        return stream.unfold(0, LENGTH + 1, LENGTH)
    blocks = stream.unfold(0, LENGTH - 2, LENGTH - 2)
    begin = torch.full((len(blocks), 1), tokenizer.bos_token_id)
    return torch.cat([begin, blocks, torch.full_like(begin, tokenizer.eos_token_id)], 1)


def collator(family: Family, tokenizer: Any) -> Callable[[Tensor], Batch]:
    if not family.masked:
        return lambda blocks: (blocks[:, :-1], blocks[:, 1:])
    masker = transformers.DataCollatorForLanguageModeling(tokenizer, mlm_probability=MASK_RATE)
    special = torch.tensor(tokenizer.all_special_ids)
    return lambda blocks: masker.torch_mask_tokens(blocks.clone(), torch.isin(blocks, special))


def shuffled(blocks: Tensor) -> Iterator[Tensor]:
    while True:
        yield from torch.split(blocks[torch.randperm(len(blocks))], BATCH)[: len(blocks) // BATCH]


def mean_loss(model: Any, ids: Tensor, labels: Tensor) -> Tensor:
    return torch.nn.functional.cross_entropy(model(ids).logits.flatten(0, 1), labels.flatten())


def train_peer(family: Family, tokenizer: Any, blocks: Tensor) -> Any:
    ends = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    config = transformers.AutoConfig.for_model(
        family.name, vocab_size=VOCABULARY, use_cache=False, **ends, **family.sizes
    )
    model = family.auto_model.from_config(config).train()
    groups = [{"params": [w], "weight_decay": DECAY * (w.ndim > 1)} for w in model.parameters()]
    optimizer = torch.optim.AdamW(groups, lr=RATE, fused=True)
    schedule = transformers.get_scheduler("linear", optimizer, WARMUP, family.steps)
    collate = collator(family, tokenizer)
    for batch in itertools.islice(shuffled(blocks), family.steps):
        optimizer.zero_grad()
        torch.autograd.backward(mean_loss(model, *collate(batch)))
        torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP)
        optimizer.step()
        schedule.step()
    return model


def train_lockstep(family: Family, texts: Path, folder: Path, seed: int) -> tuple[Any, float]:
    """The exported model, and the CPU seconds of its training. `folder` has the tokenizer."""
    files = {"train": str(texts / TRAIN), "tokenizer": str(folder)}
    recipe = {
        "seed": seed,
        "data": {"format": "text", "split": "stream", "sequence_length": LENGTH} | files,
        "model": {"type": family.name, "vocab_size": VOCABULARY} | family.sizes,
        "batch": {"global": BATCH, "micro": BATCH // 4},
        "optimizer": {"type": "adamw", "weight_decay": DECAY},
        "lr": {"base": RATE, "warmup": f"{WARMUP} steps", "schedule": "linear"},
        "train": {"duration": f"{family.steps} steps", "clip_norm": CLIP},
        "parallel": {"backend": "cpu", "devices": 1},
    }
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    output_of(BINARY, "run", folder / "recipe.yaml", "--out", folder / "run")
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start
    output_of(BINARY, "export", folder / "run", "--out", folder / "export")
    return family.auto_model.from_pretrained(folder / "export"), seconds


@torch.no_grad()
def score(model: Any, valid: Batch) -> float:
    model.eval()
    parts = zip(*(torch.split(part, BATCH) for part in valid), strict=True)
    total = sum(
        mean_loss(model, ids, labels) * (labels != NO_TARGET).sum() for ids, labels in parts
    )
    return float(total / (valid[1] != NO_TARGET).sum())


def unigram_loss(family: Family, tokenizer: Any, blocks: Tensor, labels: Tensor) -> float:
    """From the counts of the tokens that training may ask for, each plus one."""
    tokens = blocks[:, 1:].flatten()
    if family.masked:
        tokens = tokens[~torch.isin(tokens, torch.tensor(tokenizer.all_special_ids))]
    counts = tokens.bincount(minlength=VOCABULARY).double() + 1
    return float(-(counts / counts.sum()).log()[labels[labels != NO_TARGET]].mean())


def compare(family: Family, texts: Path, folder: Path, seed: int) -> Row:
    tokenizer = train_tokenizer(family, texts / TRAIN, folder)
    blocks = read_blocks(family, tokenizer, texts / TRAIN)
    torch.manual_seed(0)
    valid = collator(family, tokenizer)(read_blocks(family, tokenizer, texts / VALID))
    unigram = unigram_loss(family, tokenizer, blocks, valid[1])

    progress(f"{family.name}: Lockstep")
    model, our_seconds = train_lockstep(family, texts, folder, seed)
    ours = score(model, valid)

    progress(f"{family.name}: transformers")
    torch.manual_seed(seed)
    start = time.process_time()
    model = train_peer(family, tokenizer, blocks)
    their_seconds = time.process_time() - start
    theirs = score(model, valid)

    holds = theirs <= (1 - LEAST_GAIN) * unigram and abs(ours / theirs - 1) <= TOLERANCE
    return {
        "Model": f"`{family.name}`",
        "Unigram": f"{unigram:.3f}",
        "transformers": f"{theirs:.3f}",
        "Lockstep": f"{ours:.3f}",
        "Ratio": f"{ours / theirs:.3f}",
        "transformers, CPU s": f"{their_seconds:.0f}",
        "Lockstep, CPU s": f"{our_seconds:.0f}",
        "Holds": "yes" if holds else "no",
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark language", description=__doc__)
    parser.add_argument("texts", type=Path, help=f"a folder with {TRAIN} and {VALID}")
    parser.add_argument("--only", choices=[family.name for family in FAMILIES])
    parser.add_argument("--seed", type=int, default=1, help="of both sides' training")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    rows = []
    for family in FAMILIES:
        if arguments.only in (None, family.name):
            with tempfile.TemporaryDirectory(prefix="lockstep-language-") as scratch:
                texts = arguments.texts.resolve()
                rows.append(compare(family, texts, Path(scratch), arguments.seed))
    print_table(
        "Language models",
        f"Loss on {VALID}, all on the same targets, after training on one core. A row holds if "
        f"transformers is\n{LEAST_GAIN:.0%} below the unigram loss, and Lockstep within "
        f"{TOLERANCE:.0%} of transformers.",
        rows,
    )
    sys.exit(any(row["Holds"] == "no" for row in rows))


if __name__ == "__main__":
    main()

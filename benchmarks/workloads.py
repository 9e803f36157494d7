"""What is measured. A workload is a recipe in recipes/bench and a row here."""

import math
from dataclasses import dataclass, replace

SECONDS = 3  # that each side of a pair is timed for, at least


@dataclass(frozen=True)
class Workload:
    name: str
    recipe: str  # recipes/bench/RECIPE.yaml
    warmup: int = 3  # steps that neither side is timed on
    steps: int = 3  # timed steps, until `lasting` has a rate to go by
    precision: str = "fp32"
    overrides: tuple[str, ...] = ()
    peer_options: tuple[str, ...] = ()  # of peer.py

    @property
    def total_steps(self) -> int:
        return self.warmup + self.steps

    def lasting(self, steps_per_second: float) -> "Workload":
        return replace(self, steps=max(self.steps, math.ceil(SECONDS * steps_per_second)))


def in_bf16(rows: list[Workload]) -> list[Workload]:
    return [replace(row, name=f"{row.name}-bf16", precision="bf16") for row in rows]


def in_fp32(row: Workload) -> Workload:
    return replace(row, name=row.name.removesuffix("-bf16"), precision="fp32")


FP32 = [
    Workload("cnn", "cnn", warmup=20, steps=60),
    Workload("resnet18", "resnet18"),
    Workload("mobilenet_v2", "mobilenet_v2"),
    # Against transformers as shipped, and with its vocabulary head on the masked tokens only.
    Workload("roberta", "roberta"),
    Workload("roberta-masked", "roberta", peer_options=("--masked-head",)),
]
# Models and sizes that no kernel was tuned on.
UNTUNED = [
    *(
        Workload(f"untuned/{name}", f"untuned/{name}")
        for name in ("resnet34", "resnet50", "mobilenet_v2", "mnasnet", "gpt2-narrow", "gpt2-wide")
    ),
    *(
        Workload(f"untuned/{name}", f"untuned/{name}")
        for name in ("resnext50", "efficientnet", "convnext", "vit", "dinov2", "llama")
    ),
    Workload("untuned/roberta", "untuned/roberta", peer_options=("--masked-head",)),
    *(
        Workload(f"untuned/{name}", f"untuned/{name}", warmup=10, steps=20)
        for name in ("vgg", "grouped", "perceptron")
    ),
]
GROUPS = {"fp32": FP32, "bf16": in_bf16(FP32), "untuned": UNTUNED, "untuned-bf16": in_bf16(UNTUNED)}
WORKLOADS = [workload for group in GROUPS.values() for workload in group]

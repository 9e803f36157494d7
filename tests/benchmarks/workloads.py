"""What is measured. A workload is a recipe in recipes/bench and a row here."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Workload:
    name: str
    recipe: str  # recipes/bench/RECIPE.yaml
    warmup: int  # steps that neither side is timed on
    steps: int  # timed steps: some seconds' worth
    overrides: tuple[str, ...] = ()
    peer_options: tuple[str, ...] = ()  # of peer.py

    @property
    def total_steps(self) -> int:
        return self.warmup + self.steps

    def shortened(self) -> "Workload":
        return replace(self, steps=max(2, self.steps // 4))


FP32 = [
    Workload("cnn", recipe="cnn", warmup=20, steps=300),
    Workload("resnet18", recipe="resnet18", warmup=2, steps=8),
    Workload("mobilenet_v2", recipe="mobilenet_v2", warmup=2, steps=8),
    # Against transformers as shipped, and with its vocabulary head on the masked tokens only.
    Workload("roberta", recipe="roberta", warmup=2, steps=6),
    Workload(
        "roberta-masked", recipe="roberta", warmup=2, steps=6, peer_options=("--masked-head",)
    ),
]
BF16 = [replace(row, name=f"{row.name}-bf16", overrides=("train.precision=bf16",)) for row in FP32]
WORKLOADS = FP32 + BF16

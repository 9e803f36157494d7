"""What is measured. A workload is a recipe in recipes/bench and a row here."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Workload:
    name: str
    recipe: str  # recipes/bench/RECIPE.yaml
    warmup: int  # steps that neither side is timed on
    steps: int  # timed steps: some seconds' worth
    overrides: tuple[str, ...] = ()

    @property
    def total_steps(self) -> int:
        return self.warmup + self.steps

    def shortened(self) -> "Workload":
        return replace(self, steps=max(2, self.steps // 4))


WORKLOADS = [
    Workload("cnn", recipe="cnn", warmup=20, steps=300),
]

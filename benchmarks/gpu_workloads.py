"""What is measured on a GPU, against which peer, and in what order."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from benchmarks import stand_ins

RECIPES = Path(__file__).resolve().parents[1] / "recipes"


@dataclass(frozen=True)
class StandIn:
    write: Callable[[Path, int], list[str]]
    samples: int


@dataclass(frozen=True)
class Workload:
    name: str
    recipe: str  # recipes/RECIPE.yaml
    stand_in: StandIn | None = None  # unless the recipe's data is synthetic
    overrides: tuple[str, ...] = ()
    pretrained: bool = False  # it starts from DINOv2-small's weights


@dataclass(frozen=True)
class Measured:
    """PyTorch with autocast."""

    compiled: bool

    @property
    def name(self) -> str:
        return "`torch.compile`" if self.compiled else "PyTorch, eager"


@dataclass(frozen=True)
class Published:
    name: str
    tokens_per_second: float


@dataclass(frozen=True)
class Group:
    """Workloads of one model and one global batch, which one process of the peer can serve."""

    workloads: tuple[Workload, ...]
    peer: Measured | Published
    share: int  # of the time, against the other groups'
    log_every: int  # steps; a turn can begin and end only at a logged one
    small: tuple[str, ...] = ()  # overrides that the simulator can run


EAGER, COMPILED = Measured(compiled=False), Measured(compiled=True)
LLM_C = Published("llm.c on an H100: published, not measured", 468_000)
LLMQ = Published("llmq on an H100: published, not measured", 150_000)

FASHION_MNIST = StandIn(stand_ins.fashion_mnist, 60_000)
CIFAR10 = StandIn(stand_ins.cifar10, 50_000)
PHOTOS = StandIn(partial(stand_ins.photos, classes=5), 4_000)
IMAGENET = StandIn(partial(stand_ins.photos, classes=1000), 5_120)
LINES = StandIn(stand_ins.lines, 50_000)

TINY_CNN = (
    "model={type: layers, layers: [conv: {channels: 8, kernel: 8, stride: 8}, flatten, linear: 10]}"
)
# What the published DINOv2 would bring, and the random weights that stand in for it do not.
DINOV2_FRAMING = ("data={resize: crop_floor, crop_fraction: 0.875, interpolation: bicubic}",)
HEAD_ONLY = "model.freeze=[conv1.*, bn1.*, layer*]"
TINY_TRANSFORMER = (
    "model={num_hidden_layers: 1, hidden_size: 16, num_attention_heads: 2, intermediate_size: 16}"
)
TINY_ROBERTA = (TINY_TRANSFORMER, "data.sequence_length=16")

# Most telling first. The peers that compile come last, and get the time that the others leave.
GROUPS = (
    Group(
        (Workload("fashion-cnn", "fashion-cnn", FASHION_MNIST), Workload("cnn", "bench/gpu-cnn")),
        EAGER,
        share=65,  # with the first import of PyTorch, from a cold disk
        log_every=10,
        small=(TINY_CNN,),
    ),
    Group(
        (Workload("cifar10-resnet18", "cifar10-resnet18", CIFAR10),),
        EAGER,
        share=35,
        log_every=10,
        small=(TINY_CNN,),
    ),
    Group(
        (Workload("gpt2", "bench/gpu-gpt2"),),
        LLM_C,
        share=40,
        log_every=1,
        small=(
            "data.sequence_length=16",
            "model={vocab_size: 64, n_layer: 1, n_embd: 16, n_head: 2}",
        ),
    ),
    Group(
        (Workload("qwen2", "bench/gpu-qwen2"),),
        LLMQ,
        share=40,
        log_every=1,
        small=(
            "data.sequence_length=16",
            "model={vocab_size: 64, num_hidden_layers: 1, hidden_size: 28, intermediate_size: 16}",
        ),
    ),
    Group(
        (Workload("roberta-mlm", "roberta-mlm", LINES),),
        EAGER,
        share=50,
        log_every=10,
        small=(*TINY_ROBERTA, "model.vocab_size=300"),
    ),
    Group(
        (Workload("finetune", "finetune", PHOTOS, DINOV2_FRAMING, pretrained=True),),
        EAGER,
        share=30,
        log_every=10,
        small=("data.size=14",),
    ),
    Group(
        (
            Workload("resnet50", "bench/gpu-resnet50"),
            Workload("imagenet-resnet50", "imagenet-resnet50", IMAGENET),
        ),
        COMPILED,
        share=120,
        log_every=2,
        small=("data.size=8", "model.depth=18", HEAD_ONLY),
    ),
    Group(
        (
            Workload("roberta", "bench/gpu-roberta"),
            # Four micro-batches, as roberta-mlm.yaml has, on the shapes that the peer compiled.
            Workload("roberta-split", "bench/gpu-roberta", overrides=("batch.micro=32",)),
        ),
        COMPILED,
        share=80,
        log_every=2,
        small=(*TINY_ROBERTA, "model.vocab_size=64"),
    ),
    Group(
        (
            Workload("mobilenet_v2", "bench/gpu-mobilenet_v2"),
            Workload("imagenet-mobilenet-v2", "imagenet-mobilenet-v2", IMAGENET),
        ),
        COMPILED,
        share=120,
        log_every=2,
        small=("data.size=8", "model.width=0.1", "model.freeze=[features.*]"),
    ),
    Group(
        (Workload("vit", "bench/gpu-vit"),),
        COMPILED,
        share=80,
        log_every=2,
        small=("data.size=16", TINY_TRANSFORMER),
    ),
)
NAMES = [workload.name for group in GROUPS for workload in group.workloads]


def select(name: str) -> list[Group]:
    """`name` is a workload's, or `all`."""
    return [
        replace(group, workloads=chosen)
        for group in GROUPS
        if (chosen := tuple(each for each in group.workloads if name in (each.name, "all")))
    ]

"""A recipe's list of layers as the PyTorch module that loads its model.safetensors."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Layer = str | dict[str, Any]
Settings = dict[str, Any]

# The key that a lone value stands for, as in `linear: 10`.
SHORTHANDS = {
    "linear": "features",
    "max_pool": "kernel",
    "avg_pool": "kernel",
    "upsample": "scale",
    "dropout": "rate",
    "drop_path": "rate",
    "group_norm": "groups",
    "add": "from",
    "multiply": "from",
    "concat": "from",
    "token_embedding": "features",
    "attention": "heads",
    "token_pool": "type",
    "residual": "layers",
    "block": "type",
}
WITHOUT_SETTINGS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "relu6": nn.ReLU6,
    "leaky_relu": nn.LeakyReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "hardswish": nn.Hardswish,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "identity": nn.Identity,
    "flatten": nn.Flatten,
}


class Function(nn.Module):
    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs)


def axis_of(x: Tensor, name: str = "channels") -> int:
    """Images are N x C x H x W, and tokens N x T x C."""
    return {"channels": 1 if x.ndim == 4 else -1, "tokens": 1, "height": 2, "width": 3}[name]


def channels_at(norm: nn.Module, axis: int, x: Tensor) -> nn.Module:
    """Makes a norm that wants its channels at `axis` take inputs like x."""
    given = axis_of(x)
    if given % x.ndim != axis % x.ndim:
        norm.register_forward_pre_hook(lambda _, inputs: inputs[0].movedim(given, axis))
        norm.register_forward_hook(lambda _, inputs, y: y.movedim(axis, given))
    return norm


def broadcasting(operator: Callable[[Tensor, Tensor], Tensor]) -> nn.Module:
    def stretched(x: Tensor, rank: int) -> Tensor:
        return x if x.ndim == rank else x[:, :, None, None] if rank == 4 else x[:, None]

    def combine(*inputs: Tensor) -> Tensor:
        rank = max(x.ndim for x in inputs)
        return functools.reduce(operator, (stretched(x, rank) for x in inputs))

    return Function(combine)


class Patches(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).flatten(2).transpose(1, 2)


class ClassToken(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(1, 1, features))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.weight.expand(len(x), -1, -1), x], 1)


class Positions(nn.Embedding):
    def forward(self, x: Tensor) -> Tensor:
        return x + self.weight[: x.shape[1]]


class Attention(nn.Module):
    def __init__(
        self, features: int, causal: bool, heads: int, bias: bool = True, dropout: float = 0
    ) -> None:
        super().__init__()
        self.qkv = nn.Linear(features, 3 * features, bias)
        self.proj = nn.Linear(features, features, bias)
        self.heads, self.causal, self.dropout = heads, causal, dropout

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(
            q, k, v, dropout_p=self.dropout * self.training, is_causal=self.causal
        )
        y: Tensor = self.proj(mixed.transpose(1, 2).flatten(2))
        return y


class DropPath(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return x * super().forward(x.new_ones(len(x), *[1] * (x.ndim - 1)))


def module(kind: str, settings: Settings, x: Tensor, vocab_size: int) -> nn.Module:
    """For inputs like x. Optional keys have PyTorch's names, so those left out take PyTorch's own
    defaults."""
    rest = {key: value for key, value in settings.items() if key not in ("name", "from")}
    channels = x.shape[axis_of(x)]
    match kind:
        case "conv":
            return nn.Conv2d(channels, rest.pop("channels"), rest.pop("kernel"), **rest)
        case "conv_transpose":
            return nn.ConvTranspose2d(channels, rest.pop("channels"), rest.pop("kernel"), **rest)
        case "linear":
            return nn.Linear(channels, rest.pop("features"), **rest)
        case "batch_norm":
            norm = nn.BatchNorm2d if x.ndim == 4 else nn.BatchNorm1d
            return channels_at(norm(channels, **rest), 1, x)
        case "group_norm":
            return channels_at(nn.GroupNorm(rest.pop("groups", 32), channels, **rest), 1, x)
        case "layer_norm":
            return channels_at(nn.LayerNorm(channels, **rest), -1, x)
        case "rms_norm":
            return channels_at(nn.RMSNorm(channels, rest.get("eps", 1e-5)), -1, x)
        case _ if kind in WITHOUT_SETTINGS:
            return WITHOUT_SETTINGS[kind]()
        case "max_pool":
            return nn.MaxPool2d(rest.pop("kernel"), **rest)
        case "avg_pool":
            return nn.AvgPool2d(rest.pop("kernel"), **rest)
        case "global_avg_pool":
            return nn.AdaptiveAvgPool2d(1)
        case "upsample":
            scale = rest.get("scale", 2)
            return nn.Upsample(scale_factor=tuple(scale) if isinstance(scale, list) else scale)
        case "dropout":
            return nn.Dropout(*rest.values())
        case "drop_path":
            return DropPath(rest.get("rate", 0.1))
        case "add":
            return broadcasting(torch.add)
        case "multiply":
            return broadcasting(torch.mul)
        case "concat":
            axis = axis_of(x, rest.get("axis", "channels"))
            return Function(lambda *inputs: torch.cat(inputs, axis))
        case "slice":
            axis = axis_of(x, rest.get("axis", "channels"))
            start, stop = rest.get("start", 0), rest.get("stop", x.shape[axis])
            return Function(lambda x: x.narrow(axis, start, stop - start))
        case "patches":
            return Patches(channels, rest["features"], rest["size"], rest["size"])
        case "token_embedding":
            return nn.Embedding(vocab_size, rest["features"])
        case "class_token":
            return ClassToken(channels)
        case "position_embedding":
            return Positions(x.shape[1], channels)
        case "attention":
            return Attention(channels, vocab_size > 0, **rest)
        case "token_pool":
            return Function(lambda x: x[:, 0] if rest.get("type") == "first" else x.mean(1))
    raise ValueError(f"no PyTorch module for the layer {kind}")


class Graph(nn.Sequential):
    """Runs its modules by their paths, each on some outputs before it. Output 0 is the input."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[str, list[int]]] = []

    def forward(self, x: Tensor) -> Tensor:
        outputs = [x]
        for path, inputs in self.calls:
            outputs.append(self.get_submodule(path)(*(outputs[i] for i in inputs)))
        return outputs[-1]

    def place(self, path: str, child: nn.Module) -> None:
        parent: nn.Module = self
        *parts, name = path.split(".")
        for part in parts:
            if not hasattr(parent, part):
                parent.add_module(part, nn.Module())
            parent = parent.get_submodule(part)
        parent.add_module(name, child)


@dataclass
class Scope:
    prefix: str
    names: dict[str, int]
    numbers: Iterator[int] = field(default_factory=itertools.count)
    is_repeated: bool = False

    def path(self, name: str | None) -> str:
        number = next(self.numbers)
        if name and self.is_repeated:
            return f"{self.prefix}{number}.{name}"
        return f"{self.prefix}{name or number}"


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def substituted(value: Any, arguments: Settings) -> Any:
    if isinstance(value, list):
        return [substituted(part, arguments) for part in value]
    if isinstance(value, dict):
        return {key: substituted(part, arguments) for key, part in value.items()}
    return arguments[value[1:]] if str(value).startswith("$") else value


class Builder:
    """Its methods take and give indices of outputs. `probes` show their shapes."""

    def __init__(self, probe: Tensor, blocks: Settings, vocab_size: int) -> None:
        self.graph, self.probes, self.blocks, self.vocab_size = Graph(), [probe], blocks, vocab_size

    def call(self, path: str, inputs: list[int]) -> int:
        self.graph.calls.append((path, inputs))
        with torch.no_grad():
            called = self.graph.get_submodule(path).eval()
            self.probes.append(called(*(self.probes[i] for i in inputs)))
        return len(self.probes) - 1

    def extend(self, layers: Sequence[Layer], scope: Scope, last: int) -> int:
        for layer in as_list(layers):
            entry: Settings = {layer: {}} if isinstance(layer, str) else layer
            ((kind, value),) = entry.items()
            settings = value if isinstance(value, dict) else {SHORTHANDS[kind]: value}
            inputs = [scope.names[name] for name in as_list(settings.get("from", []))]
            last = self.append(kind, settings, scope, inputs or [last])
            if "name" in settings:
                scope.names[settings["name"]] = last
        return last

    def append(self, kind: str, settings: Settings, scope: Scope, inputs: list[int]) -> int:
        if kind == "repeat":
            return self.repeat(settings, scope, inputs[0])
        path = scope.path(settings.get("name"))
        if kind == "block":
            return self.block(settings, path, inputs)
        if kind != "residual":
            self.graph.place(path, module(kind, settings, self.probes[inputs[0]], self.vocab_size))
            return self.call(path, inputs)
        self.graph.place(path, Function(torch.add))
        ends = [
            self.extend(settings.get(key, []), Scope(f"{path}.{key}.", {**scope.names}), inputs[0])
            for key in ("layers", "shortcut")
        ]
        return self.call(path, ends)

    def repeat(self, settings: Settings, scope: Scope, last: int) -> int:
        path = "name" in settings and scope.path(settings["name"])
        for copy in range(settings["times"]):
            inner = Scope(scope.prefix, {**scope.names}, scope.numbers, is_repeated=True)
            if path:
                inner = Scope(f"{path}.{copy}.", inner.names)
            last = self.extend(settings["layers"], inner, last)
        return last

    def block(self, settings: Settings, path: str, inputs: list[int]) -> int:
        block = self.blocks[settings["type"]]
        block = block if isinstance(block, dict) else {"layers": block}
        layers = substituted(block["layers"], block.get("arguments", {}) | settings.get("with", {}))
        names = dict(zip(as_list(block.get("inputs", "input")), inputs, strict=True))
        return self.extend(layers, Scope(f"{path}.", names), inputs[0])


def sequential(
    layers: Sequence[Layer],
    shape: Sequence[int],
    blocks: Settings | None = None,
    vocab_size: int = 0,
) -> nn.Sequential:
    """`shape` is one sample's in PyTorch's order: (channels, height, width) or (features,). With a
    vocabulary it is (positions,), and the module gives the features that the tied head takes."""
    probe = torch.zeros(1, *shape, dtype=torch.long if vocab_size else torch.float32)
    builder = Builder(probe, blocks or {}, vocab_size)
    builder.extend(layers, Scope("", {"input": 0}), 0)
    graph = builder.graph
    # The benchmarks time a chain, so it is just what a user of PyTorch would write.
    if graph.calls == [(str(i), [i]) for i in range(len(graph))]:
        return nn.Sequential(*graph).train()
    return graph.train()

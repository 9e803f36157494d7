"""Trains as Lockstep promises to, but in PyTorch, and judges a run against that."""

import contextlib
import copy
import math
from fnmatch import fnmatchcase

import numpy as np
import torch
from timm.optim import Lamb, Lars
from timm.utils import ModelEmaV3
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from harness import EPSILON

torch.set_num_threads(1)

# The most that one rounding changes a number by, as a part of it.
ROUNDING = {"fp32": EPSILON / 2, "tf32": 2.0**-11, "bf16": 2.0**-8, "fp16": 2.0**-11}
AUTOCAST = {"bf16": torch.bfloat16, "fp16": torch.float16}


def as_torch(inputs):
    """Channels-last arrays in PyTorch's order."""
    x = torch.tensor(inputs)
    return x.permute(0, 3, 1, 2).contiguous() if x.ndim == 4 else x


def arrays_of(model):
    return {name: tensor.numpy() for name, tensor in model.state_dict().items()}


def to_tf32(x):
    return ((x.detach().view(torch.int32) + 2**12) & -(2**13)).view(torch.float32)


class Tf32(TorchFunctionMode):
    """As on a GPU: the factors of products are rounded, on the way back too."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function not in (functional.conv2d, functional.linear):
            return function(*args, **kwargs or {})
        factors = [x + (to_tf32(x) - x.detach()) for x in args[:2]]
        y = function(*factors, *args[2:])
        if y.requires_grad:
            y.register_hook(to_tf32)
        return y


def arithmetic(precision):
    if precision in AUTOCAST:
        return torch.autocast("cpu", AUTOCAST[precision])
    return Tf32() if precision == "tf32" else contextlib.nullcontext()


def type_of(precision):
    return torch.float64 if precision == "fp64" else torch.float32


def outputs(model, x, precision):
    dtype = type_of(precision)
    with torch.no_grad(), arithmetic(precision):
        return copy.deepcopy(model).to(dtype).eval()(x.to(dtype)).to(dtype)


def make_optimizer(model, settings):
    options = dict(settings)
    kind = options.pop("type")
    decay, decay_all = options.pop("weight_decay", 0), options.pop("decay_all", False)
    stated, groups = options.pop("groups", []), []
    for name, weight in model.named_parameters():
        own = next((group for group in stated if fnmatchcase(name, group["weights"])), {})
        decays = own.get("weight_decay", decay_all or weight.ndim > 1) > 0
        group = {"weight_decay": own.get("weight_decay", decay * decays), "always_adapt": decays}
        groups.append(group | {"params": [weight], "lr_scale": own.get("lr_factor", 1)})
    if kind == "lars":
        return Lars(groups, trust_coeff=options.pop("trust_coefficient", 0.001), **options)
    if kind == "lamb":
        return Lamb(groups, max_grad_norm=None, **{"eps": 1e-8} | options)
    return {"sgd": torch.optim.SGD, "adamw": torch.optim.AdamW}[kind](groups, **options)


def is_frozen(name, globs):
    return any(
        not fnmatchcase(name, glob[2:-1]) if glob.startswith("!(") else fnmatchcase(name, glob)
        for glob in globs
    )


def frozen_names(model, recipe):
    """Of the frozen weights, and of the statistics of each BatchNorm whose gain is one of them."""
    globs = recipe["model"].get("freeze", [])
    weights = {name for name, _ in model.named_parameters() if is_frozen(name, globs)}
    buffers = {name for name, _ in model.named_buffers()}
    if recipe["model"].get("norm") == "frozen":
        return weights | buffers
    return weights | {name for name in buffers if f"{name.rpartition('.')[0]}.weight" in weights}


def freeze(model, names):
    for name, weight in model.named_parameters():
        weight.requires_grad = name not in names
    for name, module in model.named_modules():
        module.training = f"{name}.running_var" not in names


class Loss:
    """A recipe's loss: `total` over `weight` is its mean. `labels` are the training set's."""

    def __init__(self, settings, labels, dtype):
        self.is_mse = settings.get("type") == "mse"
        self.smoothing = settings.get("label_smoothing", 0)
        weights = settings.get("class_weights")
        if weights == "balanced":
            weights = (1 / labels[labels >= 0].bincount().double()).tolist()
        self.weights = weights and torch.tensor(weights, dtype=dtype)

    def total(self, scores, y, training=True):
        if self.is_mse:
            return functional.mse_loss(scores, y.to(scores.dtype), reduction="sum")
        options = {"reduction": "sum", "label_smoothing": self.smoothing if training else 0}
        return functional.cross_entropy(scores, y, self.weights, **options)

    def weight(self, y):
        if self.is_mse:
            return y.numel()
        return (y >= 0).sum() if self.weights is None else self.weights[y[y >= 0]].sum()


def accumulate(model, x, y, size, loss, precision, scale):
    """One step's gradient and mean loss. Running statistics move once, by the mean over groups.

    The loss scale is halved on an overflow, as by GradScaler, but the step is then taken again.
    """
    before = {name: buffer.clone() for name, buffer in model.named_buffers()}
    after, mean = [], 0
    for inputs, labels in zip(x.split(size), y.split(size), strict=True):
        after.append(copy.deepcopy(before))
        with arithmetic(precision):
            scores = torch.func.functional_call(model, after[-1], inputs)
        part = loss.total(scores.to(x.dtype), labels) / loss.weight(y)
        (part * scale).backward()
        mean += part.detach()
    gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
    if scale > 1 and not all(gradient.isfinite().all() for gradient in gradients):
        model.zero_grad()
        return accumulate(model, x, y, size, loss, precision, scale / 2)
    for gradient in gradients:
        gradient /= scale
    for name, buffer in model.named_buffers():
        buffer.copy_(sum(moved[name] for moved in after) / len(after))
    return mean


def train(model, precision, recipe, rates, data, valid=None):
    """Everything that a run reports, by name: its tensors and a few series of numbers."""
    dtype = type_of(precision)
    model = copy.deepcopy(model).to(dtype)
    freeze(model, frozen_names(model, recipe))
    optimizer = make_optimizer(model, recipe["optimizer"])
    loss = Loss(recipe.get("loss", {}), data[1], dtype)
    size = recipe["batch"]["global"]
    group_size = recipe["batch"].get("norm_group", recipe["batch"]["micro"])
    for module in model.modules():
        if hasattr(module, "running_mean"):
            module.momentum = 1 - (1 - module.momentum) ** (size // group_size)
    batches = list(zip(data[0].to(dtype).split(size), data[1].split(size), strict=True))
    scale = 2**16 if precision == "fp16" else 1
    decay = recipe["train"].get("ema")
    average = decay and ModelEmaV3(model, decay, use_warmup=True)
    losses, norms = [], []
    for step, rate in enumerate(rates):
        optimizer.zero_grad()
        batch = batches[step % len(batches)]
        losses.append(accumulate(model, *batch, group_size, loss, precision, scale))
        limit = recipe["train"].get("clip_norm", math.inf)
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), limit))
        for group in optimizer.param_groups:
            group["lr"] = rate * group["lr_scale"]
        optimizer.step()
        if average:
            average.update(model, step + 1)
    model = average.module if average else model
    series = {"loss": torch.stack(losses), "grad_norm": torch.stack(norms)}
    if valid:
        scores = outputs(model, valid[0], precision)
        series["valid"] = loss.total(scores, valid[1], training=False) / loss.weight(valid[1])
    return {name: x.numpy() for name, x in (model.state_dict() | series).items()}


def nudged(model):
    """A copy with each weight moved by about one rounding."""
    model = copy.deepcopy(model)
    for weight in model.parameters():
        weight.data *= 1 + EPSILON * torch.empty_like(weight).uniform_(-1, 1)
    return model


def norm(x):
    return np.linalg.norm(np.asarray(x, "f8").ravel())


def distance_between_distributions(a, b):
    """Kolmogorov and Smirnov's, scaled so that chance passes 2.8 once in 3,000,000 times."""
    a, b = np.sort(a), np.sort(b)
    gap = abs(np.searchsorted(a, b, "right") / a.size - np.arange(1, b.size + 1) / b.size).max()
    return gap * (1 / a.size + 1 / b.size) ** -0.5


def assert_agrees(run, model, recipe, *training, nudges=0):
    """Against float64, each result may err by four times what PyTorch does at that precision.

    That error can be nothing by luck, so one rounding of the result itself is added to it, and in
    a lower precision one rounding of how far it has moved. In a large model it is mostly luck, as
    it comes from the few ReLUs and pools that rounding tips the other way; so the worst is taken
    over `nudges` more runs from nudged weights.

    What is frozen may not change at all.
    Returns each bound as a part of how far its result moved: below 1, not moving would fail.
    """
    precision = recipe["train"].get("precision", "fp32")
    exact = train(model, "fp64", recipe, *training)
    starts = [model] + [nudged(model) for _ in range(nudges)]
    peers = [train(start, precision, recipe, *training) for start in starts]
    ours = run.tensors | {key: run.series(key) for key in ("loss", "grad_norm")}
    if "valid" in exact:
        ours["valid"] = run.summary["valid"]["loss"]
    shapes = [{name: np.shape(x) for name, x in results.items()} for results in (ours, exact)]
    assert shapes[0] == shapes[1], shapes
    fixed = frozen_names(model, recipe)
    before, beyond, slack = arrays_of(model), {}, {}
    for name, truth in exact.items():
        moved = norm(truth - before.get(name, 0))
        error, theirs = norm(ours[name] - truth), max(norm(peer[name] - truth) for peer in peers)
        luck = EPSILON * norm(truth) + (precision != "fp32") * ROUNDING[precision] * moved
        bound = 0 if name in fixed else 4 * (theirs + luck)
        if not error <= bound:
            beyond[name] = f"{error:.2e} against a bound of {bound:.2e}"
        if moved:
            slack[name] = bound / moved
    assert not beyond, beyond
    return slack


def assert_same_outputs(ours, model, x, precision="fp32"):
    """By the same rule. The bound must also tell the samples apart."""
    exact = outputs(model, x, "fp64").numpy()
    bound = 4 * (norm(outputs(model, x, precision).numpy() - exact) + EPSILON * norm(exact))
    assert ours.shape == exact.shape
    error, spread = norm(ours - exact), norm(exact - exact.mean(0))
    assert error <= bound < spread, (error, bound, spread)

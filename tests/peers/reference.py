"""Trains as Lockstep promises to, but in PyTorch, and judges a run against that."""

import copy
import math

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from harness import EPSILON


def as_torch(inputs):
    """Channels-last arrays in PyTorch's order."""
    x = torch.tensor(inputs)
    return x.permute(0, 3, 1, 2).contiguous() if x.ndim == 4 else x


def make_optimizer(model, settings):
    options = dict(settings)
    kind = {"sgd": torch.optim.SGD, "adamw": torch.optim.AdamW}[options.pop("type")]
    decay, decay_all = options.pop("weight_decay", 0), options.pop("decay_all", False)
    groups = [
        {"params": [weight], "weight_decay": decay if decay_all or weight.ndim > 1 else 0}
        for weight in model.parameters()
    ]
    return kind(groups, **options)


def accumulate(model, x, y, recipe):
    """One step's gradient and mean loss. Running statistics move once, by the mean over groups."""
    size = recipe["batch"].get("norm_group", recipe["batch"]["micro"])
    before = {name: buffer.clone() for name, buffer in model.named_buffers()}
    after, loss = [], 0
    for inputs, labels in zip(x.split(size), y.split(size), strict=True):
        after.append(copy.deepcopy(before))
        logits = torch.func.functional_call(model, after[-1], inputs)
        part = cross_entropy(logits, labels, reduction="sum", **recipe.get("loss", {}))
        part = part / (y >= 0).sum()
        part.backward()
        loss += part.detach()
    for name, buffer in model.named_buffers():
        buffer.copy_(sum(moved[name] for moved in after) / len(after))
    return loss


def train(model, dtype, recipe, rates, data, valid=None):
    """Everything that a run reports, by name: its tensors and a few series of numbers."""
    model = copy.deepcopy(model).to(dtype)
    optimizer = make_optimizer(model, recipe["optimizer"])
    size = recipe["batch"]["global"]
    batches = list(zip(data[0].to(dtype).split(size), data[1].split(size), strict=True))
    losses, norms = [], []
    for step, rate in enumerate(rates):
        optimizer.zero_grad()
        losses.append(accumulate(model, *batches[step % len(batches)], recipe))
        limit = recipe["train"].get("clip_norm", math.inf)
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), limit))
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.step()
    series = {"loss": torch.stack(losses), "grad_norm": torch.stack(norms)}
    if valid:
        logits = model.eval()(valid[0].to(dtype)).detach()
        series["valid"] = cross_entropy(logits, valid[1], **recipe.get("loss", {}))
    return {name: x.double().numpy() for name, x in (model.state_dict() | series).items()}


def nudged(model):
    """A copy with each weight moved by about one rounding."""
    model = copy.deepcopy(model)
    for weight in model.parameters():
        weight.data *= 1 + EPSILON * torch.empty_like(weight).uniform_(-1, 1)
    return model


def assert_agrees(run, model, *training, nudges=0):
    """Against float64, each result may err by four times what PyTorch's float32 does.

    That error can be nothing by luck, so one rounding of the result itself is added to it. In a
    large model it is mostly luck, as it comes from the few ReLUs and pools that rounding tips the
    other way; so the worst is taken over `nudges` more runs from nudged weights.
    """
    exact = train(model, torch.float64, *training)
    starts = [model] + [nudged(model) for _ in range(nudges)]
    singles = [train(start, torch.float32, *training) for start in starts]
    ours = run.tensors | {key: run.series(key) for key in ("loss", "grad_norm")}
    if "valid" in exact:
        ours["valid"] = run.summary["valid"]["loss"]
    shapes = [{name: np.shape(x) for name, x in results.items()} for results in (ours, exact)]
    assert shapes[0] == shapes[1], shapes
    beyond = {}
    for name, truth in exact.items():
        error = np.linalg.norm(ours[name] - truth)
        theirs = max(np.linalg.norm(single[name] - truth) for single in singles)
        bound = 4 * (theirs + EPSILON * np.linalg.norm(truth))
        if not error <= bound:
            beyond[name] = f"{error:.2e} against a bound of {bound:.2e}"
    assert not beyond, beyond

"""A list of layers in NumPy's doubles. Each layer gives its output and its way back."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

DROPOUT_PURPOSE = 3 << 24


def philox(key, *counter):
    """Philox 4x32-10 on arrays of counters."""
    a, b, c, d = np.broadcast_arrays(*(np.asarray(word, "u8") for word in counter))
    low, shift = np.uint64(2**32 - 1), np.uint64(32)
    for turn in range(10):
        first = np.uint64((key + turn * 0x9E3779B9) % 2**32)
        second = np.uint64(((key >> 32) + turn * 0xBB67AE85) % 2**32)
        p, q = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b, c, d = q >> shift ^ b ^ first, q & low, p >> shift ^ d ^ second, p & low
    return np.stack([a, b, c, d], -1).astype("<u4", order="C")


def sigmoid(x):
    return 0.5 + 0.5 * np.tanh(x / 2)


def gelu(x):
    share = 0.5 + 0.5 * np.frompyfunc(math.erf, 1, 1)(x / 2**0.5).astype("f8")
    return x * share, share + x * np.exp(-x * x / 2) / (2 * np.pi) ** 0.5


# Each gives the value and the slope.
ACTIVATIONS = {
    "relu": lambda x: (np.maximum(x, 0), x > 0),
    "relu6": lambda x: (np.clip(x, 0, 6), (x > 0) & (x < 6)),
    "gelu": gelu,
    "silu": lambda x: (x * sigmoid(x), sigmoid(x) * (1 + x * sigmoid(-x))),
}


def written_out(layers):
    for layer in layers:
        ((kind, settings),) = ({layer: {}} if isinstance(layer, str) else layer).items()
        if kind == "repeat":
            yield from written_out(settings["layers"] * settings["times"])
        else:
            yield kind, settings


def windows(x, kernel, stride, padding, filler=0.0):
    """N x H x W x C images as N x H' x W' x C x cells, and the way back."""
    (top, left), (down, right) = padding, stride
    padded = np.pad(x, [(0, 0), (top, top), (left, left), (0, 0)], constant_values=filler)
    cells = sliding_window_view(padded, kernel, (1, 2))[:, ::down, ::right]

    def back(dy):
        dx = np.zeros_like(padded)
        for cell, (i, j) in enumerate(np.ndindex(*kernel)):
            dx[:, i::down, j::right][:, : dy.shape[1], : dy.shape[2]] += dy[..., cell]
        return dx[:, top : top + x.shape[1], left : left + x.shape[2]]

    return cells.reshape(*cells.shape[:4], -1), back


class Network:
    """One pass of a recipe's model. `blur` stands for the rounding of every computed tensor."""

    def __init__(self, recipe, tensors, blur, training):
        self.recipe, self.blur, self.training = recipe, blur, training
        self.tensors = {name: np.asarray(x, "f8") for name, x in tensors.items()}
        self.gradients = {}
        self.dropouts = 0

    def sequence(self, x, layers, prefix=""):
        backs = []
        for index, (kind, settings) in enumerate(written_out(layers)):
            if kind in ACTIVATIONS:
                x, back = self.activation(x, kind)
            else:
                x, back = getattr(self, kind)(x, f"{prefix}{index}.", **settings)
            backs.append(back)

        def back(dy):
            for step in reversed(backs):
                dy = self.blur(step(dy))
            return dy

        return x, back

    def activation(self, x, kind):
        y, slope = ACTIVATIONS[kind](x)
        return y if kind.startswith("relu") else self.blur(y), lambda dy: dy * slope

    def residual(self, x, name, layers, shortcut=()):
        a, back_a = self.sequence(x, layers, name + "layers.")
        b, back_b = self.sequence(x, shortcut, name + "shortcut.")
        return self.blur(a + b), lambda dy: back_a(dy) + back_b(dy)

    def product(self, x, name, groups):
        """Rows of `groups` equal parts, each by its part of the layer's weight."""
        stored = self.tensors[name + "weight"]
        weight = self.blur(stored).reshape(groups, len(stored) // groups, -1)
        parts = x.reshape(len(x), groups, -1).swapaxes(0, 1)
        y = (parts @ weight.swapaxes(1, 2)).swapaxes(0, 1).reshape(len(x), -1)

        def back(dy):
            dparts = dy.reshape(len(x), groups, -1).swapaxes(0, 1)
            self.gradients[name + "weight"] = (dparts.swapaxes(1, 2) @ parts).reshape(stored.shape)
            if name + "bias" in self.tensors:
                self.gradients[name + "bias"] = dy.sum(0)
            return (dparts @ weight).swapaxes(0, 1).reshape(x.shape)

        return self.blur(self.blur(y) + self.tensors.get(name + "bias", 0)), back

    def linear(self, x, name, features, bias):
        return self.product(x, name, 1)

    def conv(self, x, name, channels, groups, bias, **window):
        cells, scatter = windows(x, **window)
        y, back = self.product(cells.reshape(math.prod(cells.shape[:3]), -1), name, groups)
        y = y.reshape(*cells.shape[:3], channels)
        return y, lambda dy: scatter(back(dy.reshape(-1, channels)).reshape(cells.shape))

    def max_pool(self, x, name, **window):
        cells, scatter = windows(x, filler=-np.inf, **window)
        chosen = cells.argmax(-1)[..., None] == np.arange(cells.shape[-1])
        return cells.max(-1), lambda dy: scatter(dy[..., None] * chosen)

    def avg_pool(self, x, name, **window):
        cells, scatter = windows(x, **window)
        shares = np.full(cells.shape[-1], 1 / cells.shape[-1])
        return self.blur(cells @ shares), lambda dy: scatter(dy[..., None] * shares)

    def global_avg_pool(self, x, name):
        return self.avg_pool(x, name, kernel=x.shape[1:3], stride=(1, 1), padding=(0, 0))

    def flatten(self, x, name):
        moved = np.moveaxis(x, -1, 1)
        return moved.reshape(len(x), -1), lambda dy: np.moveaxis(dy.reshape(moved.shape), 1, -1)

    def dropout(self, x, name, rate):
        """The masks of the first step, by the contract in kernels/kernels.h."""
        if not self.training:
            return x, None
        stream = DROPOUT_PURPOSE | self.dropouts
        self.dropouts += 1
        blocks, seats = np.arange(-(-x[0].size // 8)), np.arange(len(x))[:, None]
        bits = philox(self.recipe["seed"], blocks, seats, 0, stream).view("<u2").reshape(len(x), -1)
        factor = (bits[:, : x[0].size] >= round(rate * 65536)).reshape(x.shape) / (1 - rate)
        return self.blur(x) * factor, lambda dy: dy * factor

    def affine(self, x, name, back):
        gain = self.tensors[name + "weight"]

        def back_through_gain(dy):
            self.gradients[name + "weight"] = (dy * x).reshape(-1, len(gain)).sum(0)
            self.gradients[name + "bias"] = dy.reshape(-1, len(gain)).sum(0)
            return back(dy * gain)

        return self.blur(x * gain + self.tensors[name + "bias"]), back_through_gain

    def norm(self, x, name, eps, shape, axes):
        """Over those axes of x, when it is given that shape."""
        grouped = x.reshape(shape)
        scale = (grouped.var(axes, keepdims=True) + eps) ** -0.5
        unit = (grouped - grouped.mean(axes, keepdims=True)) * scale

        def back(dy):
            dy = dy.reshape(unit.shape)
            level, tilt = (self.blur(z.mean(axes, keepdims=True)) for z in (dy, dy * unit))
            return (scale * (dy - level - unit * tilt)).reshape(x.shape)

        return self.affine(unit.reshape(x.shape), name, back)

    def batch_norm(self, x, name, eps, momentum):
        if self.training and name + "weight" not in self.recipe["model"].get("freeze", []):
            groups = len(x) // self.recipe["batch"]["norm_group"]
            return self.norm(x, name, eps, (groups, -1, x.shape[-1]), 1)
        scale = (self.tensors[name + "running_var"] + eps) ** -0.5
        unit = (x - self.tensors[name + "running_mean"]) * scale
        return self.affine(unit, name, lambda dy: dy * scale)

    def group_norm(self, x, name, groups, eps):
        return self.norm(x, name, eps, (len(x), -1, groups, x.shape[-1] // groups), (1, 3))

    def layer_norm(self, x, name, eps):
        return self.norm(x, name, eps, (-1, x.shape[-1]), 1)


def mean_loss(outputs, targets, settings):
    """And its gradient."""
    if settings["type"] == "mse":
        return np.mean((outputs - targets) ** 2), 2 * (outputs - targets) / outputs.size
    classes, smoothing = outputs.shape[1], settings["label_smoothing"]
    weights = np.array(settings.get("class_weights", [1] * classes))
    wanted = ((1 - smoothing) * np.eye(classes)[targets] + smoothing / classes) * weights
    wanted /= weights[targets].sum()
    logs = outputs - np.logaddexp.reduce(outputs, axis=1, keepdims=True)
    return -(wanted * logs).sum(), np.exp(logs) * wanted.sum(1, keepdims=True) - wanted


def solve(recipe, tensors, inputs, targets, blur, training):
    """The loss, and in training the gradient of each tensor that is not frozen."""
    network = Network(recipe, tensors, blur, training)
    outputs, back = network.sequence(blur(inputs.astype("f8")), recipe["model"]["layers"])
    settings = recipe["loss"] if training else recipe["loss"] | {"label_smoothing": 0}
    loss, gradient = mean_loss(outputs, targets, settings)
    if training:
        back(blur(gradient))
    frozen = recipe["model"].get("freeze", [])
    return {"loss": loss} | {k: v for k, v in network.gradients.items() if k not in frozen}

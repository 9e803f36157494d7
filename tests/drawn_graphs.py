"""Graphs of layers drawn at random, small and odd, and the shipped examples of graphs."""

import random

import yaml

from harness import ROOT

EXAMPLES = ["fashion-densenet", "fashion-unet", "fashion-vit"]
IMAGE = (6, 8, 3)
WIDTHS = [2, 3, 4, 8, 12, 16, 17]
ACTIVATIONS = ["relu", "leaky_relu", "gelu", "silu", "hardswish", "sigmoid", "tanh"]

BLOCKS = {
    "squeeze": {
        "arguments": {"channels": None, "activation": "relu"},
        "layers": [
            "global_avg_pool",
            {"conv": {"channels": 4, "kernel": 1}},
            "$activation",
            {"conv": {"channels": "$channels", "kernel": 1}},
            {"sigmoid": {"name": "gate"}},
            {"multiply": ["input", "gate"]},
        ],
    },
    "join": {
        "inputs": ["a", "b"],
        "arguments": {"kernel": [1, 1], "channels": 5},
        "layers": [
            {"concat": ["b", "a"]},
            {"conv": {"channels": "$channels", "kernel": "$kernel"}},
        ],
    },
}


def example_model(name):
    """The `model` section of one of EXAMPLES."""
    return yaml.safe_load((ROOT / f"recipes/{name}.yaml").read_text())["model"]


class Drawing:
    """Each step reads an earlier layer, mostly the last. Shapes are one sample's, channels last."""

    def __init__(self, seed, shape, drops):
        self.random, self.drops = random.Random(seed), drops
        self.layers, self.shapes, self.unread = [], {"input": tuple(shape)}, []

    def add(self, kind, inputs, shape, /, **settings):
        name = f"{kind}{len(self.layers)}"
        settings["name"] = name
        if inputs != list(self.shapes)[-1:]:
            settings["from"] = inputs
        self.layers.append({kind: settings})
        self.shapes[name] = tuple(shape)
        self.unread = [other for other in self.unread if other not in inputs] + [name]
        return name

    def keep_shape(self, kind, x, **settings):
        return self.add(kind, [x], self.shapes[x], **settings)

    def project(self, x, channels):
        shape = (*self.shapes[x][:-1], channels)
        bias = self.random.random() < 0.6
        if len(shape) < 3:
            return self.add("linear", [x], shape, features=channels, bias=bias)
        kernel, dilation = self.random.choice([(1, 1), (3, 1), (3, 1), (3, 2)])
        window = {"kernel": kernel, "dilation": dilation, "padding": kernel // 2 * dilation}
        return self.add("conv", [x], shape, channels=channels, bias=bias, **window)

    def vector(self, x):
        shape = self.shapes[x]
        if len(shape) == 2:
            return self.add(
                "token_pool", [x], shape[-1:], type=self.random.choice(["mean", "first"])
            )
        if len(shape) == 3:
            x = self.add("global_avg_pool", [x], (1, 1, shape[-1]))
            return self.add("flatten", [x], shape[-1:])
        return x

    def partner(self, x, axis=-1):
        """An earlier layer whose shape is that of x, but for one axis."""

        def others(shape):
            return len(shape), shape[:axis], shape[axis:][1:]

        fitting = [y for y, shape in self.shapes.items() if others(shape) == others(self.shapes[x])]
        return self.random.choice(fitting)

    def axis(self, x):
        names = [[], ["tokens"], ["height", "width"]][len(self.shapes[x]) - 1]
        return self.random.choice([*enumerate(names), (-1, "channels"), (-1, "channels")])

    def unit(self, x):
        """A run that gets fused."""
        x = self.project(x, self.random.choice(WIDTHS))
        if self.random.random() < 0.6:
            x = self.norm(x)
        self.keep_shape(self.random.choice(ACTIVATIONS), x)

    def norm(self, x):
        """Of two or three values, a norm leaves mostly their rounding errors."""
        *places, channels = self.shapes[x]
        kinds = ["batch_norm"] * 2 * (max(places, default=1) > 1)
        kinds += ["layer_norm", "rms_norm"] * (channels > 3)
        return self.keep_shape(self.random.choice(kinds or ["identity"]), x)

    def combine(self, x):
        shape = self.shapes[x]
        y = self.partner(x)
        match self.random.choice(["whole", "normalised", "vector", "one channel"]):
            case "whole" if self.shapes[y] != shape:
                y = self.project(y, shape[-1])
            case "normalised":
                y = self.norm(self.project(y, shape[-1]))
            case "vector":
                y = self.project(self.vector(y), shape[-1])
            case "one channel":
                y = self.project(y, 1)
        inputs = self.random.sample([x, y, x], self.random.choice([2, 2, 3]))
        self.add(self.random.choice(["add", "multiply"]), inputs, shape)

    def concat(self, x):
        axis, name = self.axis(x)
        inputs = [x] + [self.partner(x, axis) for _ in range(self.random.choice([1, 1, 2]))]
        shape = list(self.shapes[x])
        shape[axis] = sum(self.shapes[y][axis] for y in inputs)
        if shape[axis] <= 40:
            self.add("concat", inputs, shape, axis=name)

    def slice(self, x):
        axis, name = self.axis(x)
        shape = list(self.shapes[x])
        start = self.random.randint(0, shape[axis] // 3)
        stop = self.random.randint(shape[axis] - shape[axis] // 3, shape[axis])
        shape[axis] = stop - start
        self.add("slice", [x], shape, axis=name, start=start, stop=stop)

    def repeat(self, x):
        shape = self.shapes[x]
        inner = {"linear": {"name": "inner", "features": shape[-1]}}
        if len(shape) == 3:
            inner = {"conv": {"name": "inner", "channels": shape[-1], "kernel": 1}}
        layers = [{"tanh": {"name": "start"}}, inner, {"add": ["start", "inner", x]}]
        self.add("repeat", [x], shape, times=2, layers=layers)

    def drop(self, x):
        self.keep_shape(self.random.choice(["dropout", "drop_path"]), x, rate=0.25 * self.drops)

    def resize(self, x):
        height, width, channels = self.shapes[x]
        if height * width > 20:
            kind = self.random.choice(["max_pool", "avg_pool"])
            shape = ((height + 1) // 2, (width + 1) // 2, channels)
            return self.add(kind, [x], shape, kernel=3, stride=2, padding=1)
        kernel, channels = self.random.choice([2, 3]), self.random.choice(WIDTHS)
        window = {
            "kernel": kernel,
            "stride": 2,
            "padding": kernel - 2,
            "output_padding": kernel - 2,
        }
        shape = (2 * height, 2 * width, channels)
        return self.add("conv_transpose", [x], shape, channels=channels, **window)

    def block(self, x):
        *image, channels = self.shapes[x]
        if self.random.random() < 0.5:
            return self.add("block", [x, self.partner(x)], (*image, 5), type="join")
        arguments = {"channels": channels, "activation": self.random.choice(ACTIVATIONS)}
        return self.keep_shape("block", x, type="squeeze", **{"with": arguments})

    def patches(self, x):
        height, width, _ = self.shapes[x]
        size = [2 - height % 2, 2 - width % 2]
        tokens, features = height * width // (size[0] * size[1]), self.random.choice([8, 16])
        x = self.add("patches", [x], (tokens, features), size=size, features=features)
        if self.random.random() < 0.5:
            x = self.add("class_token", [x], (tokens + 1, features))
        self.attend(self.keep_shape("position_embedding", x))

    def attend(self, x):
        features = self.shapes[x][-1]
        heads = self.random.choice([h for h in (1, 2, 3) if features % h == 0])
        self.keep_shape(
            "residual", x, layers=["rms_norm" if features > 3 else "tanh", {"attention": heads}]
        )

    def step(self):
        names = list(self.shapes)
        x = self.random.choice(names if self.random.random() < 0.3 else names[-1:])
        steps = [self.unit, self.unit, self.combine, self.combine, self.concat, self.concat]
        steps += [self.slice, self.repeat, self.drop]
        by_rank = [[], [self.attend], [self.resize, self.resize, self.block, self.patches]]
        self.random.choice(steps + by_rank[len(self.shapes[x]) - 1])(x)


def draw_graph(seed, shape=IMAGE, classes=3, drops=False):
    """A recipe's `model` section. Only with `drops` is anything in it random in training."""
    drawing = Drawing(seed, shape, drops)
    drawing.unit("input")
    for _ in range(9):
        drawing.step()
    ends = [drawing.vector(x) for x in list(drawing.unread)]
    if len(ends) > 1:
        ends = [drawing.add("concat", ends, [sum(drawing.shapes[x][0] for x in ends)])]
    drawing.add("linear", ends, [classes], features=classes)
    return {"blocks": BLOCKS, "layers": drawing.layers}

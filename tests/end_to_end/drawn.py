"""Recipes drawn at random, small and odd, from a `random.Random`."""

import math

from doubles import ACTIVATIONS

# On both sides of the widths at which vectors fill and methods change.
WIDTHS = [1, 2, 3, 5, 8, 15, 16, 17, 24, 32, 33, 48, 64, 70]
NORMS = ["batch_norm", "group_norm", "layer_norm"]


def divisors(number):
    return [d for d in range(1, number + 1) if number % d == 0]


class Layers:
    """A list that grows by single layers, and by the runs of them that get fused."""

    def __init__(self, random, shape, norm_group, depth=0):
        self.random, self.shape, self.norm_group, self.depth = random, shape, norm_group, depth
        self.list = []

    def add(self, kind, **settings):
        self.list.append({kind: settings} if settings else kind)

    def branch(self):
        return Layers(self.random, self.shape, self.norm_group, self.depth + 1)

    def width(self):
        return self.random.choice([w for w in WIDTHS if w * math.prod(self.shape[:-1]) <= 4096])

    def slide(self, kind, window, channels, /, **settings):
        sides = zip(self.shape[:2], *window, strict=True)
        self.shape = (*((n + 2 * p - k) // s + 1 for n, k, s, p in sides), channels)
        kernel, stride, padding = map(list, window)
        self.add(kind, kernel=kernel, stride=stride, padding=padding, **settings)

    def window(self, most_padding):
        sides = []
        for size in self.shape[:2]:
            kernel = self.random.randint(1, min(size + 1, 4))
            padding = self.random.randint(kernel > size, most_padding(kernel))
            sides.append((kernel, self.random.choice([1, 1, 2, 3]), padding))
        return list(zip(*sides, strict=True))

    def conv(self, window, channels, groups=1):
        bias = self.random.random() < 0.4
        self.slide("conv", window, channels, channels=channels, groups=groups, bias=bias)

    def centred(self, kernel, channels, stride=1, groups=1):
        self.conv([[n, n] for n in (kernel, stride, kernel // 2)], channels, groups)

    def linear(self, features):
        self.shape = (features,)
        self.add("linear", features=features, bias=self.random.random() < 0.7)

    def flatten(self):
        self.shape = (math.prod(self.shape),)
        self.add("flatten")

    def product(self):
        if len(self.shape) == 1:
            return self.linear(self.width())
        inputs, stride = self.shape[2], self.random.choice([1, 1, 1, 2])
        match self.random.choice(["dense", "dense", "pointwise", "depthwise", "any"]):
            case "dense":
                self.centred(3, self.width(), stride)
            case "pointwise":
                self.centred(1, self.width(), stride)
            case "depthwise":
                self.centred(self.random.choice([3, 3, 5, 7]), inputs, stride, inputs)
            case "any":
                groups = self.random.choice([1, self.random.choice(divisors(inputs))])
                channels = groups * max(1, self.width() // groups)
                self.conv(self.window(lambda kernel: min(kernel, 2)), channels, groups)

    def norm(self, kind=None):
        """Over at least four values, since fewer leave little of a gradient to check."""
        kind, eps = kind or self.random.choice(NORMS), self.random.choice([1e-5, 1e-3, 0.1])
        groups = [g for g in divisors(self.shape[-1]) if math.prod(self.shape) >= 4 * g]
        if kind == "batch_norm" and self.norm_group * math.prod(self.shape[:-1]) >= 4:
            self.add(kind, eps=eps, momentum=self.random.choice([0.1, 0.6]))
        elif kind == "group_norm" and groups:
            self.add(kind, eps=eps, groups=self.random.choice(groups))
        elif kind == "layer_norm" and self.shape[-1] >= 4:
            self.add(kind, eps=eps)

    def activation(self):
        self.add(self.random.choice(list(ACTIVATIONS)))

    def dropout(self):
        self.add("dropout", rate=self.random.choice([0.1, 0.3]))

    def pool(self):
        if len(self.shape) == 1:
            return
        kind = self.random.choice(["max_pool", "max_pool", "avg_pool"])
        windows = [self.window(lambda kernel: kernel // 2), [[3, 3], [2, 2], [1, 1]]]
        windows += [[[n, n], [n, n], [0, 0]] for n in (2, 2, 3) if n <= min(self.shape[:2])]
        self.slide(kind, self.random.choice(windows), self.shape[2])

    def unit(self):
        self.product()
        for chance, step in [(0.8, lambda: self.norm("batch_norm")), (0.8, self.activation)]:
            if self.random.random() < chance:
                step()
        if self.random.random() < 0.25:
            self.pool()

    def bottleneck(self):
        """As in MobileNetV2."""
        if len(self.shape) == 1:
            return self.unit()
        wide, narrow, stride = self.width(), self.shape[2], self.random.choice([1, 1, 2])
        for conv in [(1, wide), (self.random.choice([3, 5]), wide, stride, wide)]:
            self.centred(*conv)
            self.norm("batch_norm")
            self.add(self.random.choice(["relu", "relu6"]))
        self.centred(1, narrow)
        self.norm("batch_norm")

    def reach(self, shape):
        """Adds what it takes to end in that shape."""
        if shape == self.shape:
            return
        if len(shape) == 1:
            return self.linear(shape[0])
        sides = []
        for have, want in zip(self.shape[:2], shape[:2], strict=True):
            stride, padding = max(1, have // want), max(0, want - have + 1) // 2
            sides.append((have + 2 * padding - (want - 1) * stride, stride, padding))
        self.conv(list(zip(*sides, strict=True)), shape[2])
        if self.random.random() < 0.5:
            self.norm("batch_norm")

    def residual(self):
        branch, shortcut = self.branch(), self.branch()
        branch.grow(self.random.randint(1, 2))
        if self.random.random() < 0.5:
            branch.reach(self.shape)
        shortcut.reach(branch.shape)
        self.shape = branch.shape
        self.add("residual", layers=branch.list, shortcut=shortcut.list)
        if self.random.random() < 0.6:
            self.activation()

    def repeat(self):
        body = self.branch()
        body.grow(1)
        body.reach(self.shape)
        self.add("repeat", times=self.random.randint(0, 2), layers=body.list)

    def grow(self, count):
        steps = [self.unit, self.unit, self.bottleneck, self.product, self.norm, self.norm]
        steps += [self.activation, self.pool, self.dropout]
        steps += [self.residual, self.residual, self.repeat] * (self.depth < 2)
        for step in self.random.choices(steps, k=count):
            step()

    def model(self, outputs):
        if len(self.shape) == 3:
            self.unit()
            self.grow(self.random.randint(0, 3))
            if self.random.random() < 0.3:
                self.add("global_avg_pool")
                self.shape = (1, 1, self.shape[2])
            self.flatten()
            self.grow(self.random.randint(0, 1))
        else:
            self.grow(self.random.randint(1, 5))
        self.linear(outputs)
        return {"layers": self.list}


def optimizer(random):
    kind = random.choice(["sgd", "adamw", "lars", "lamb"])
    settings = {"type": kind, "weight_decay": random.choice([0, 0.01])}
    if kind in ("sgd", "lars") and random.random() < 0.7:
        settings |= {"momentum": 0.9, "nesterov": random.random() < 0.5}
    return settings | {"decay_all": random.random() < 0.3}


def training(random, micros):
    """All of a recipe but its data, model and loss."""
    micro = random.choice(micros)
    return {
        "seed": random.getrandbits(40),
        "batch": {"global": micro * random.randint(2, 5), "micro": micro},
        "optimizer": optimizer(random),
        "lr": {"base": 0.003},
        "train": {
            "duration": "3 steps",
            "precision": random.choice(["fp32", "fp32", "bf16"]),
            "clip_norm": random.choice(["off", 0.5]),
            "log_every": "1 step",
            "checkpoint_every": "never",
        },
    }


def layer_recipe(random, largest):
    """A recipe without data, a sample's shape and the number of outputs."""
    if random.random() < 0.2:
        shape = (random.choice(WIDTHS),)
        recipe = training(random, [1, 4, 7, 8, 16, 33, 40][:largest])
    else:
        sides = [random.randint(1, largest) for _ in range(2)]
        shape = (*sides, random.choice([1, 3, 3, 4]))
        recipe = training(random, [1, 2, 3, 4, 6, 9][: largest // 2])
    batch, outputs = recipe["batch"], random.choice([2, 3, 10, 17])
    batch["norm_group"] = random.choice([batch["micro"], random.choice(divisors(batch["micro"]))])
    recipe["model"] = Layers(random, shape, batch["norm_group"]).model(outputs)
    recipe["loss"] = {"type": "cross_entropy", "label_smoothing": random.choice([0, 0.1])}
    if random.random() < 0.2:
        recipe["loss"]["class_weights"] = [random.randint(1, 5) for _ in range(outputs)]
    if random.random() < 0.2:
        recipe["loss"] = {"type": "mse"}
    return recipe, shape, outputs


def language_recipe(random, largest):
    """Smooth, so that differences of its loss give its gradient."""
    heads, blocks = random.randint(1, 3), random.randint(1, 2)
    width = heads * random.choice([8, 16, 24, 32, 64][: largest // 2])
    inner, length = random.choice(WIDTHS[3:]), random.randint(4, largest**2 // 2)
    activation = random.choice(["gelu", "gelu_new", "silu"])
    rates = [random.choice([0, 0.1]) for _ in range(3)]
    roberta = {
        "type": "roberta",
        "num_hidden_layers": blocks,
        "hidden_size": width,
        "num_attention_heads": heads,
        "intermediate_size": inner,
        "max_position_embeddings": length + 2,
        "hidden_act": activation,
        "hidden_dropout_prob": rates[0],
        "attention_probs_dropout_prob": rates[1],
    }
    gpt2 = {
        "type": "gpt2",
        "n_layer": blocks,
        "n_embd": width,
        "n_head": heads,
        "n_inner": inner,
        "n_positions": length,
        "activation_function": activation,
    } | dict(zip(["embd_pdrop", "resid_pdrop", "attn_pdrop"], rates, strict=True))
    model = random.choice([roberta, gpt2]) | {
        "vocab_size": random.randint(9, 30 * largest),
        "initializer_range": round(width**-0.5, 3),
        "recompute": random.random() < 0.3,
    }
    recipe = training(random, [1, 2, 3, 5][: largest // 2])
    data = {"format": "synthetic_tokens", "samples": 50, "valid": "10%"}
    if random.random() < 0.7:
        data["shortest_sequence"] = 3
    return recipe | {"data": data, "model": model}


def spread(random, micro_batches, gpus):
    """Overrides that must change nothing."""
    overrides = [
        f"parallel.mode={random.choice(['threads', 'processes'])}",
        f"data.workers={random.randint(0, 3)}",
    ]
    if gpus:
        overrides.append(f"parallel.transport={random.choice(['nccl', 'host'])}")
    return random.randint(2, min(micro_batches, gpus or micro_batches)), *overrides

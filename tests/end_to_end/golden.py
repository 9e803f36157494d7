"""Runs whose results are recorded in golden.json, and are the same on every CPU.

`scripts/record-golden` runs this file, which records them anew. The inputs must be the same
everywhere too, so they come from `random.Random` by exact arithmetic alone. Sizes are awkward, so
that vectors have tails and pieces of work are unequal.
"""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from random import Random

import drawn
import numpy as np

from harness import Lockstep, small
from image_files import drawn_jpeg, write_png
from language import WORDS
from pictures import CLASSES, write_files

RECORD = Path(__file__).with_suffix(".json")
# A program that runs a binary of another architecture.
EMULATOR = os.environ.get("LOCKSTEP_EMULATOR", "").split()

SGD = {"type": "sgd", "momentum": 0.9, "weight_decay": 5e-4}
ADAMW = {"type": "adamw", "weight_decay": 0.01}
LARS = {"type": "lars", "momentum": 0.9, "weight_decay": 1e-4, "trust_coefficient": 0.02}
LAMB = {"type": "lamb", "weight_decay": 0.01, "decay_all": True}
COSINE = {"schedule": "cosine", "warmup": "10%", "final_fraction": 0.01}


def conv(channels, kernel, stride=1, **settings):
    window = {"kernel": kernel, "stride": stride, "padding": kernel // 2}
    return {"conv": {"channels": channels} | window | settings}


def training(steps, batch, micro, optimizer, rate, **schedule):
    return {
        "seed": 5,
        "batch": {"global": batch, "micro": micro},
        "optimizer": optimizer,
        "lr": {"base": rate} | schedule,
        "train": {"duration": f"{steps} steps", "clip_norm": 2, "precision": "fp32"},
    }


def synthetic(samples, size, *augment):
    shape = {"samples": samples, "size": size, "classes": 5}
    return {"format": "synthetic", "valid": "20%", "augment": list(augment)} | shape


def uniform(random, *shape, scale=1):
    values = [scale * (4 * random.random() - 2) for _ in range(np.prod(shape))]
    return np.array(values, "f4").reshape(shape)


def arrays(lockstep, count, shape, outputs, loss="cross_entropy", scale=1):
    random = Random(count)
    splits = {}
    for split, size in [("train", count), ("valid", 7)]:
        labels = np.array([(outputs - 1 - i) % outputs for i in range(size)], "i8")
        targets = uniform(random, size, outputs) if loss == "mse" else labels
        splits[split] = uniform(random, size, *shape, scale=scale), targets
    return lockstep.arrays(**splits)


def photos(lockstep, **settings):
    """JPEGs of each subsampling, large and small enough for each scale of decoding; and PNGs."""
    random = Random(0)
    samplings = [
        [luma, (1, 1), (1, 1)] for luma in [(1, 1), (2, 1), (2, 2), (1, 2), (4, 2), (2, 4)]
    ]
    files = {}
    for name, side in zip(CLASSES, [17, 50, 130], strict=True):
        for i, sampling in enumerate([*samplings, [(1, 1)]]):
            files[f"{name}/{i}.jpg"] = drawn_jpeg(random, side + 5 * i, side + 23 - 3 * i, sampling)
        pixels = np.frombuffer(random.randbytes(side * 41 * 4), "u1").reshape(side, 41, 4)
        files[f"{name}/clear.png"] = write_png(pixels)
    folder = write_files(lockstep.fresh("photos"), files)
    return {"format": "image_folder", "train": str(folder), "valid": "25%"} | settings


def text(lockstep, **settings):
    random = Random(0)
    lines = [" ".join(random.choices(WORDS, k=random.randint(1, 20))) for _ in range(150)]
    file = lockstep.file("\n".join(lines).encode())
    return {"format": "text", "train": file, "valid": "10%"} | settings


def controlled(lockstep):
    jitter = {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4, "hue": 0.2}
    augment = ["random_vertical_flip", {"random_rotation": 30}, {"color_jitter": jitter}]
    optimizer = ADAMW | {"groups": [{"weights": "*.bias", "lr_factor": 2, "weight_decay": 0.1}]}
    recipe = training(40, 6, 3, optimizer, 0.01, schedule="wsd", layer_decay=0.7)
    recipe["train"]["ema"] = 0.9
    layers = [conv(5, 3, bias=False), "batch_norm", "relu", "flatten", {"linear": 5}]
    data = synthetic(90, [17, 19], *augment, "trivial_augment", "rand_augment")
    return recipe | {"data": data, "model": {"layers": layers}}


def augmented(lockstep):
    crop = {"random_crop": 2}
    augment = ["random_resized_crop", "random_flip", crop, "random_erasing", "mixup", "cutmix"]
    data = synthetic(90, [7, 9], *augment) | {"normalize": {"mean": [0.4, 0.5, 0.3], "std": 0.3}}
    layers = [conv(5, 3, bias=False), "batch_norm", "relu", {"max_pool": 2}, "flatten"]
    return training(400, 6, 3, SGD, 0.05, **COSINE) | {
        "data": data,
        "model": {"layers": [*layers, {"dropout": 0.2}, {"linear": 5}]},
        "loss": {"label_smoothing": 0.1, "class_weights": [1, 2.5, 0.3, 1, 7]},
    }


def regression(lockstep):
    data = arrays(lockstep, 61, [19], 3, "mse")
    layers = [{"linear": 37}, "layer_norm", "gelu", {"linear": 21}, "silu", {"linear": 3}]
    scaled = {"scaling": "sqrt", "base_batch": 7, "schedule": "linear", "warmup": "30 steps"}
    recipe = training(600, 10, 5, ADAMW, 0.01, **scaled)
    return recipe | {"data": data, "model": {"layers": layers}, "loss": "mse"}


def denormals(lockstep):
    """The inputs straddle the smallest normal float, and dead units' velocities decay below it."""
    data = arrays(lockstep, 30, [11], 3, scale=2.0**-126)
    layers = [{"linear": 13}, "relu", {"linear": 9}, "relu", {"linear": 3}]
    recipe = training(300, 6, 3, {"type": "sgd", "momentum": 0.5, "nesterov": True}, 0.5)
    return recipe | {"data": data | {"normalize": {"std": 2.0**-120}}, "model": {"layers": layers}}


def jpeg_crops(lockstep):
    augment = [{"random_resized_crop": {"scale": [0.3, 1]}}, "random_flip"]
    data = photos(lockstep, size=[11, 13], interpolation="bicubic", augment=augment)
    layers = [conv(6, 3, 2), {"group_norm": 3}, "relu6", "upsample", {"avg_pool": 3}, "flatten"]
    steps = {"schedule": "step", "milestones": ["40%", "80%"], "factor": 0.3}
    return training(100, 6, 2, LARS, 0.2, scaling="linear", base_batch=5, **steps) | {
        "data": data,
        "model": {"layers": [*layers, {"linear": 3}]},
        "loss": {"class_weights": "balanced"},
    }


def jpeg_grey(lockstep):
    data = photos(lockstep, size=[37, 35], channels=1, resize="pad", crop_fraction=0.9)
    layers = [conv(3, 5, 3), "silu", "global_avg_pool", "flatten", {"linear": 3}]
    return training(6, 6, 3, LAMB, 0.02) | {"data": data, "model": {"layers": layers}}


def gpt2_text(lockstep):
    sizes = {"vocab_size": 283, "n_layer": 1, "n_embd": 18, "n_head": 2, "n_positions": 19}
    recipe = training(200, 2, 1, ADAMW, 0.01, **COSINE)
    return recipe | {"data": text(lockstep, split="stream"), "model": {"type": "gpt2"} | sizes}


def llama(lockstep):
    sizes = {"vocab_size": 283, "num_hidden_layers": 2, "hidden_size": 22, "intermediate_size": 37}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 6}
    scaling = {"rope_type": "llama3", "original_max_position_embeddings": 16}
    sizes |= {"max_position_embeddings": 19, "rope_theta": 30, "rope_scaling": scaling}
    model = {"type": "qwen3", "attention_bias": True} | sizes
    return training(60, 4, 2, ADAMW, 0.01, **COSINE) | {"data": text(lockstep), "model": model}


def roberta(blocks, width, heads, inner, length, vocabulary):
    return {
        "type": "roberta",
        "num_hidden_layers": blocks,
        "hidden_size": width,
        "num_attention_heads": heads,
        "intermediate_size": inner,
        "max_position_embeddings": length + 2,
        "vocab_size": vocabulary,
    }


def roberta_text(lockstep):
    recipe = training(200, 4, 2, LAMB, 0.02, schedule="linear")
    return recipe | {"data": text(lockstep), "model": roberta(2, 14, 2, 27, 21, 283)}


def family(model, size, micro, optimizer, lockstep):
    data = synthetic(25, size, "random_flip")
    return training(3, micro, micro, optimizer, 0.01) | {"data": data, "model": model}


def wide_convolutions(lockstep):
    def unit(*window, **settings):
        return [conv(*window, bias=False, **settings), "batch_norm", "relu"]

    layers = [*unit(19, 3), *unit(70, 3), {"residual": unit(70, 3)}, *unit(131, 1)]
    layers += [*unit(131, 5, 2, groups=131), conv(66, 1), {"group_norm": 6}, "gelu"]
    layers += [conv(75, 3, 2, groups=3), "layer_norm", {"max_pool": 2}, "flatten", {"linear": 5}]
    recipe = training(8, 10, 5, SGD, 0.02)
    return recipe | {"data": synthetic(25, [27, 23]), "model": {"layers": layers}}


def strided_winograd(lockstep):
    layers = [conv(35, 3), "relu", conv(131, 3, 2), "batch_norm", "relu", conv(129, 3, 2), "relu"]
    layers += ["global_avg_pool", "flatten", {"linear": 5}]
    recipe = training(3, 3, 3, SGD, 0.02)
    return recipe | {"data": synthetic(25, [27, 31]), "model": {"layers": layers}}


def inverted_residual(lockstep):
    """The expanded tensor is large enough to be computed by bands, and not stored."""

    def unit(*window, **settings):
        return [conv(*window, bias=False, **settings), "batch_norm"]

    block = [*unit(70, 1), "relu6", *unit(70, 3, groups=70), "relu6", *unit(11, 1)]
    layers = [*unit(11, 3), {"residual": block}, "global_avg_pool", "flatten", {"linear": 5}]
    recipe = training(4, 6, 6, SGD, 0.02)
    recipe["batch"]["norm_group"] = 3
    return recipe | {"data": synthetic(25, [75, 71]), "model": {"layers": layers}}


def wide_perceptron(lockstep):
    layers = ["flatten", {"linear": 771}, "batch_norm", "relu", {"linear": 1029}, "gelu"]
    layers += [{"dropout": 0.1}, {"linear": 5}]
    recipe = training(5, 134, 67, ADAMW, 0.001)
    return recipe | {"data": synthetic(200, [19, 23]), "model": {"layers": layers}}


def long_gpt2(lockstep):
    sizes = {"vocab_size": 1531, "n_layer": 2, "n_embd": 138, "n_head": 3, "n_positions": 203}
    data = {"format": "synthetic_tokens", "samples": 20, "valid": "10%"}
    return training(5, 3, 3, ADAMW, 0.002) | {"data": data, "model": {"type": "gpt2"} | sizes}


def long_roberta(lockstep):
    data = {"format": "synthetic_tokens", "samples": 30, "valid": "10%", "shortest_sequence": 40}
    model = roberta(2, 128, 2, 333, 277, 1201) | {"recompute": True}
    return training(3, 8, 4, LAMB, 0.002) | {"data": data, "model": model}


def drawn_layers(seed, lockstep):
    recipe, shape, outputs = drawn.layer_recipe(Random(seed), 14)
    data = arrays(lockstep, 2 * recipe["batch"]["global"], shape, outputs, recipe["loss"]["type"])
    return recipe | {"data": data, "train": recipe["train"] | {"duration": "30 steps"}}


def drawn_language(seed, lockstep):
    recipe = drawn.language_recipe(Random(seed), 10)
    return recipe | {"train": recipe["train"] | {"duration": "30 steps"}}


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@dataclass
class Case:
    make_recipe: Callable
    is_large: bool = False  # too slow for an emulator, or for emulated fused multiply-adds
    precision: str = "fp32"

    def recipe(self, lockstep):
        recipe = self.make_recipe(lockstep)
        recipe["train"] |= {"precision": self.precision, "log_every": "1 step"}
        recipe["train"] |= {"eval_every": "never", "checkpoint_every": "never"}
        return recipe


def result(lockstep, recipe, threads=1, isa=""):
    """Digests of the recipe, which tells a changed test from a changed result; of the weights; and
    of the numbers that the run reports, with a GPT-2's sampled text."""
    options = {"env": {"LOCKSTEP_CPU_ISA": isa}, "prefix": EMULATOR, "timeout": 600}
    run = lockstep.run(recipe, "parallel.devices=1", f"parallel.threads={threads}", **options)
    assert run.summary["hardware"]["threads"] == threads
    reported = [run.series(key) for key in ("loss", "grad_norm", "lr")]
    reported += [run.summary["valid"].get(key) for key in ("loss", "perplexity")]
    if recipe["data"]["format"] == "text" and recipe["model"]["type"] == "gpt2":
        words = ["the", "--temperature", 1.5, "--tokens", 12]
        reported.append(lockstep("predict", run.folder, *words, **options).stdout)
    return {
        "recipe": digest(json.dumps(recipe, sort_keys=True).replace(str(lockstep.folder), "")),
        "fingerprint": run.summary["fingerprint"],
        "reported": digest(reported),
    }


SMALL = [augmented, regression, denormals, jpeg_crops, jpeg_grey, gpt2_text, roberta_text]
SMALL += [controlled, llama]
LARGE = [wide_convolutions, inverted_residual, wide_perceptron, long_gpt2, long_roberta]
LARGE += [strided_winograd]
FAMILIES = {
    "resnet18": ({"type": "resnet", "stem": "small"}, [13, 11], 3, SGD),
    "resnet50": ({"type": "resnet", "depth": 50}, [45, 39], 3, LARS),
    "mobilenet_v2": ({"type": "mobilenet_v2", "width": 0.75}, [75, 83], 5, SGD),
    "mnasnet": ({"type": "mnasnet", "width": 0.5}, [67, 59], 3, ADAMW),
}

CASES = {make.__name__: Case(make, make in LARGE) for make in SMALL + LARGE}
CASES |= {name: Case(partial(family, *row), is_large=True) for name, row in FAMILIES.items()}
CASES |= {f"drawn_layers_{seed}": Case(partial(drawn_layers, seed)) for seed in range(9)}
CASES |= {f"drawn_language_{seed}": Case(partial(drawn_language, seed)) for seed in range(3)}
CASES |= {
    f"{name}_bf16": Case(CASES[name].make_recipe, CASES[name].is_large, "bf16")
    for name in [
        "augmented",
        "roberta_text",
        "wide_convolutions",
        "mobilenet_v2",
        "long_gpt2",
        "llama",
    ]
}


@cache
def is_available(isa):
    """On this machine and in this build."""
    with tempfile.TemporaryDirectory() as folder:
        lockstep = Lockstep(Path(folder))
        options = {"env": {"LOCKSTEP_CPU_ISA": isa}, "prefix": EMULATOR, "status": None}
        plan = lockstep("plan", lockstep.recipe(small()), **options)
    assert plan.returncode == 0 or "LOCKSTEP_CPU_ISA" in plan.stderr, plan.stderr
    return plan.returncode == 0


def instruction_sets(case):
    """Those that must give the recorded result, the widest last. Native bf16 rounds otherwise."""
    names = ["portable", "avx2", "avx512", *["avx512_bf16"] * (case.precision == "fp32")]
    return list(filter(is_available, names))


def record():
    results = {}
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            lockstep = Lockstep(Path(folder))
            recipe = case.recipe(lockstep)
            results[name] = result(lockstep, recipe, isa=instruction_sets(case)[-1])
    lines = [f" {json.dumps(name)}: {json.dumps(digests)}" for name, digests in results.items()]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record()

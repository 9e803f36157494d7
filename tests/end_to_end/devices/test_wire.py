"""Buckets, both wires and several streams give the bytes of one GPU with one stream."""

import math
import re
from typing import NamedTuple

import pytest
from jobs import checkpoints, rewind
from promise import outcome, run_on

from harness import Lockstep, read_tensors, small
from language import language_recipe

# Every call of the other wire fails.
ONLY = {"sums": "ncclSend:0", "gradients": "ncclReduceScatter:0"}


class Way(NamedTuple):
    devices: int
    transport: str
    wire: str
    streams: int = 1
    mode: str = "threads"

    @property
    def overrides(self):
        keys = ("devices", "transport", "streams", "mode")
        return [f"parallel.{key}={getattr(self, key)}" for key in keys]


def run_in(gpus, recipe, way, seed, *words, **variables):
    env = {"LOCKSTEP_SIM_SEED": str(seed), "LOCKSTEP_SIM_FAIL": ONLY[way.wire], **variables}
    run = gpus.run(recipe, *way.overrides, *words, env=env)
    assert "CUDA simulator" not in run.result.stderr
    return run


def bucketed(precision, optimizer, micro_batches):
    """In 16 bits, it has buckets of each type, and no count of GPUs divides their ends."""
    conv = {"kernel": 3, "padding": 1, "bias": False}
    layers = [{"conv": conv | {"channels": 40}}, "batch_norm", "relu"]
    layers += [{"conv": conv | {"channels": 112}}, "batch_norm", "relu", "flatten"]
    layers += [{"dropout": 0.25}, {"linear": 200}, "relu", {"linear": 4}]
    batch = {"global": 2 * micro_batches, "micro": 2}
    recipe = small(model={"layers": layers}, batch=batch, optimizer=optimizer)
    recipe["data"] |= {"size": 2, "samples": 24}
    recipe["train"] |= {"duration": "3 steps", "precision": precision}
    recipe["train"] |= {"checkpoint_every": "2 steps", "eval_every": "2 steps"}
    return recipe


def saved_state(run):
    """A checkpoint's weights and optimizer state. Its checksum also covers the device count."""
    tensors = read_tensors(checkpoints(run.folder)[2])
    return {name: x.tobytes() for name, x in tensors.items() if x.dtype == "f4"}


MOMENTUM = {"momentum": 0.9, "weight_decay": 0.01}
CASES = {
    "fp32": (
        bucketed("fp32", {"type": "lamb", "weight_decay": 0.01}, 9),
        Way(2, "nccl", "sums", streams=2),
        Way(8, "nccl", "gradients", mode="processes"),
        Way(3, "host", "sums", streams=2, mode="processes"),
        Way(1, "host", "sums", streams=4),
    ),
    "tf32": (
        bucketed("tf32", {"type": "sgd"} | MOMENTUM, 5),
        Way(3, "nccl", "gradients", streams=2),
        Way(1, "nccl", "sums", streams=2),
        Way(2, "nccl", "sums", mode="processes"),
    ),
    "bf16": (
        bucketed("bf16", {"type": "adamw"}, 3),
        Way(2, "nccl", "gradients"),
        Way(3, "nccl", "gradients", mode="processes"),
        Way(2, "host", "gradients", streams=2),
    ),
    "fp16": (
        # The weights grow so fast that the third step overflows.
        bucketed("fp16", {"type": "lars", "trust_coefficient": 300} | MOMENTUM, 9),
        Way(8, "nccl", "gradients", streams=2),
        Way(2, "nccl", "sums", streams=3, mode="processes"),
        Way(8, "host", "gradients"),
    ),
}


@pytest.mark.parametrize("precision", CASES)
def test_every_way_gives_the_same_bytes_and_checkpoints(tmp_path, precision):
    gpus = Lockstep(tmp_path, 8)
    recipe, *ways = CASES[precision]
    alone = run_on(gpus, recipe, 1)
    assert precision != "fp16" or alone.summary["repeated_steps"] > 0
    for seed, way in enumerate(ways):
        run = run_in(gpus, recipe, way, seed)
        assert run.summary["hardware"]["streams"] == way.streams
        assert outcome(run) == outcome(alone), way
        assert saved_state(run) == saved_state(alone), way
    rewind(run.folder, 2)
    assert "from the checkpoint" in gpus("resume", run.folder, *ways[0].overrides).stderr
    assert run.weights == alone.weights


@pytest.mark.parametrize(
    ("precision", "micro_batches", "wire"), [("tf32", 17, "sums"), ("bf16", 8, "gradients")]
)
def test_the_other_precisions_on_eight_gpus(tmp_path, precision, micro_batches, wire):
    gpus, recipe = Lockstep(tmp_path, 8), bucketed(precision, {"type": "sgd"}, micro_batches)
    recipe["data"]["samples"] = 48
    assert outcome(run_in(gpus, recipe, Way(8, "nccl", wire), 0)) == outcome(
        run_on(gpus, recipe, 1)
    )


def downloads_beside_matmuls(run):
    """How many of GPU 0's copies to the host ran while a matmul that was queued earlier had not.
    With seed 0 a copy runs as soon as it may, so the others had nothing to run beside."""
    ran = re.findall(r"^GPU 0 ran (\d+) (\w+)", run.result.stderr, re.MULTILINE)
    count, earliest_matmul_left = 0, math.inf
    for queued, call in reversed(ran):
        if call == "cublasLtMatmul":
            earliest_matmul_left = min(earliest_matmul_left, int(queued))
        count += call.startswith("cuMemcpyDtoHAsync") and earliest_matmul_left < int(queued)
    return count


@pytest.mark.parametrize(("mode", "micro_batches"), [("threads", 2), ("processes", 4)])
def test_the_host_carries_buckets_while_the_gpus_compute(lockstep, mode, micro_batches):
    """The four buckets each end in a layer of their own. All but the first leave during the
    backward pass, and arrive during the next forward pass."""
    gpus = lockstep.simulating(2)
    layers = ["flatten", *({"linear": width} for width in (360, 360, 360, 360, 4))]
    batch = {"global": micro_batches, "micro": 1}
    recipe = small(model={"layers": layers}, batch=batch, optimizer={"type": "sgd"})
    recipe["data"]["samples"] = 20
    recipe["train"] |= {"duration": "2 steps", "checkpoint_every": "never"}

    def run(transport, *words):
        way = Way(2, transport, "gradients", mode=mode)
        return run_in(gpus, recipe, way, 0, *words, LOCKSTEP_SIM_TRACE="1")

    sends = 3 * micro_batches // 2
    assert downloads_beside_matmuls(run("host", "train.duration=1 step")) == sends
    staged = run("host")
    assert downloads_beside_matmuls(staged) == 2 * sends + 3
    assert downloads_beside_matmuls(run("host", "--profile")) == 0
    assert outcome(staged) == outcome(run("nccl"))


def test_streams_take_micro_batches_of_different_lengths(lockstep):
    gpus = lockstep.simulating(2)
    recipe = language_recipe(gpus, "roberta", batch={"global": 14, "micro": 2})
    recipe["train"] |= {"duration": "2 steps", "precision": "bf16"}
    run = run_in(gpus, recipe, Way(2, "nccl", "sums", streams=3), 1, LOCKSTEP_CUDA_POISON="on")
    assert outcome(run) == outcome(run_on(gpus, recipe, 1))


def test_a_profile_runs_nothing_beside_a_call(lockstep):
    gpus, recipe = lockstep.simulating(2), small(batch={"global": 16, "micro": 4})
    words = "train.precision=bf16", "train.duration=2 steps"
    run = run_in(gpus, recipe, Way(2, "nccl", "gradients", streams=2), 0, *words, "--profile")
    assert run.summary["hardware"]["streams"] == 1
    assert run.weights == run_on(gpus, recipe, 1, *words).weights


def test_a_gpu_holds_the_whole_sum_only_where_it_sends_it(lockstep):
    """Weights and gradient take 8 bytes a parameter. The rest is the sum, or a slice of it and an
    eighth of the gradients."""
    gpus = lockstep.simulating(8)
    layers = ["flatten", {"linear": 4096}, {"linear": 1024}, {"linear": 4}]
    recipe = small(model={"layers": layers}, optimizer={"type": "sgd"})
    for devices, micro_batches, expected in [(2, 3, 16), (2, 1, 12.5), (8, 2, 9.5)]:
        batch = f"batch={{global: {devices * micro_batches}, micro: 1}}"
        plan = gpus.plan(recipe, batch, f"parallel.devices={devices}", "parallel.streams=1")
        assert plan["device_bytes"] / plan["parameters"] == pytest.approx(expected, abs=0.1)


def test_streams_cost_memory_only_where_they_have_work(lockstep):
    gpu = lockstep.simulating(1)
    plans = [gpu.plan(small(), f"parallel.streams={count}") for count in (1, 5, 8)]
    assert [plan["streams"] for plan in plans] == [1, 5, 5]
    assert plans[0]["device_bytes"] < plans[1]["device_bytes"] == plans[2]["device_bytes"]
    assert lockstep.plan(small(), "parallel.streams=4")["streams"] == 1
    assert re.search(r"parallel.streams.* 8", lockstep.refusal(small(), "parallel.streams=9"))


@pytest.mark.parametrize(
    ("micro_batches", "gibibytes", "devices", "expected"),
    [
        (5, 16, "1", 5),
        (16, 16, "1", 8),
        (9, 16, "1", 5),  # two rounds, as with 8
        (9, 16, "2", 5),
        (6, 4, "1", 3),  # half of it holds three workspaces, and a little more
        (6, 4, "[0, 0]", 1),
        (6, 1, "1", 1),
    ],
)
def test_streams_fill_half_of_a_gpu_by_default(
    lockstep, micro_batches, gibibytes, devices, expected
):
    recipe = small(batch={"global": micro_batches, "micro": 1})
    env = {"LOCKSTEP_SIM_MEMORY": str(gibibytes << 30)}
    plan = lockstep.simulating(2).plan(recipe, f"parallel.devices={devices}", env=env)
    assert plan["streams"] == expected

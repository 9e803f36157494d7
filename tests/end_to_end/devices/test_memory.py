"""What a run holds of the host's memory, beside what its plan says."""

import os
import resource
import sys

import pytest
from jobs import with_mounts

from harness import assert_mentions, small

MIB = 2**20
# A child's peak starts at its parent's, so a small parent comes between.
MEASURE = (
    "import os, sys; "
    "_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0); "
    "print(usage.ru_maxrss); sys.exit(bool(status))"
)


def heavy(layers, size, channels, batch):
    data = {"format": "synthetic", "samples": 16, "size": size, "channels": channels, "classes": 4}
    return small(
        data=data,
        model={"layers": layers},
        batch=batch,
        optimizer="adamw",
        parallel={"devices": 2},
        train={"duration": "2 steps", "checkpoint_every": "never"},
    )


WEIGHTY = heavy(["flatten", {"linear": 2048}, {"linear": 4}], 64, 1, {"global": 4, "micro": 2})
WIDE = heavy(
    [{"conv": {"channels": 256, "kernel": 1}}, "relu", "global_avg_pool", "flatten", {"linear": 4}],
    96,
    3,
    {"global": 16, "micro": 4},
)


@pytest.fixture(autouse=True)
def without_sanitizer(lockstep):
    options = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))}
    if lockstep("help", status=None, **options).returncode:
        pytest.skip("a sanitizer takes memory of its own")


def peak_bytes(lockstep, *words):
    result = lockstep(*words, prefix=[sys.executable, "-S", "-c", MEASURE])
    return 1024 * int(result.stdout.split()[-1])


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("recipe", [WEIGHTY, WIDE], ids=["weighty", "wide"])
def test_the_plan_bounds_the_peak_closely(lockstep, recipe, precision):
    """Start-up, a checkpoint, resuming and the last weights are all within the peak."""
    words = lockstep.recipe(recipe), f"train.precision={precision}"
    planned = lockstep.plan(*words)["host_bytes"]
    folder = lockstep.fresh("run")
    started = peak_bytes(lockstep, "run", *words, "--out", folder, "--steps", 1)
    resumed = peak_bytes(lockstep, "resume", folder)
    assert planned - 64 * MIB < max(started, resumed) < planned


def test_cpu_devices_hold_the_weights_once(lockstep):
    """Weights, two moments and each device's gradient, with no integer sum for a single round."""
    plan = lockstep.plan(WEIGHTY)
    assert 2 * plan["device_bytes"] == pytest.approx(5 * 4 * plan["parameters"], rel=0.01)


@pytest.mark.parametrize(
    ("precision", "size", "mode"), [("fp32", 4, "threads"), ("bf16", 2, "processes")]
)
def test_the_base_of_lora_is_held_once_as_it_is_read(lockstep, precision, size, mode):
    layers = ["flatten", *[{"linear": 4096}] * 4, {"linear": 4}]
    recipe = lockstep.recipe(heavy(layers, 64, 1, {"global": 4, "micro": 2}))
    words = recipe, "model.lora=2", f"train.precision={precision}", f"parallel.mode={mode}"
    plan = lockstep.plan(*words)
    peak = peak_bytes(lockstep, "run", *words, "--out", lockstep.fresh("run"))
    base = size * plan["frozen_parameters"]
    assert base < peak < plan["host_bytes"] < base + 96 * MIB


def test_auto_takes_fewer_devices_with_more_threads_to_fit(lockstep):
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        pytest.skip("this needs two cores")
    words = WIDE, "parallel.devices=auto", "batch.micro=8", "data.size=192"
    prefix = ["taskset", "-c", f"{cores[0]},{cores[1]}"]
    roomy = lockstep.plan(*words, prefix=prefix)
    assert (roomy["devices"], roomy["threads"]) == (2, 1)
    limit = (roomy["host_bytes"] - 2 * MIB,) * 2
    tight = lockstep.plan(
        *words, prefix=prefix, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, limit)
    )
    assert (tight["devices"], tight["threads"], tight["warnings"]) == (1, 2, [])
    assert [note["subject"] for note in tight["notes"]] == ["memory"]


def limited(limit, file="memory.max"):
    groups = "/sys/fs/cgroup"
    return with_mounts(f"mount -t tmpfs tmpfs {groups}; echo {limit} > {groups}/{file}")


@pytest.mark.parametrize("file", ["memory.max", "memory.limit_in_bytes"])
def test_a_cgroup_that_is_too_small_refuses_before_anything_is_written(lockstep, file):
    planned = lockstep.plan(WIDE)["host_bytes"]
    message = lockstep.refusal(WIDE, prefix=limited(planned - 2 * MIB, file))
    assert_mentions(message, "of memory", "parallel.devices=1", "changes no bit")
    assert not lockstep.plan(WIDE, prefix=limited(planned + 2 * MIB, file))["warnings"]


def test_a_machine_that_is_too_small_to_train_may_still_score(lockstep):
    run = lockstep.run(WEIGHTY, "train.duration=1 step")
    words = "eval", run.folder, "--split", "train"
    enough = lockstep.plan(WEIGHTY)["host_bytes"] - 64 * MIB
    lockstep(*words, prefix=limited(enough))
    assert peak_bytes(lockstep, *words) < enough
    assert_mentions(lockstep(*words, prefix=limited(64 * MIB), status=2).stderr, "of memory")

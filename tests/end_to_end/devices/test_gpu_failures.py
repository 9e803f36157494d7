"""Too little memory and failures of NCCL end a run at once, with advice that works."""

import re
import resource

import pytest

from harness import Lockstep, assert_mentions, small

MIB = 2**20
MODES = ["threads", "processes"]
# Far below parallel.timeout, so a run that only a time-out ends fails the test.
PROMPTLY = 60


def wide(batch, normalised=True, channels=1024, size=16):
    """A sample's activations take about 1 MiB for each tensor, and next to no arithmetic."""
    layers = [{"conv": {"channels": channels, "kernel": 1}}]
    layers += ["batch_norm"] * normalised + ["global_avg_pool", "flatten", {"linear": 4}]
    data = {"format": "synthetic", "samples": 256, "size": size, "channels": 1, "classes": 4}
    train = {"duration": "1 step", "checkpoint_every": "never"}
    return small(data=data, model={"layers": layers}, batch=batch, train=train)


def memory(*mebibytes):
    return {"LOCKSTEP_SIM_MEMORY": ",".join(str(round(count * MIB)) for count in mebibytes)}


def failure(lockstep, recipe, *overrides, **options):
    """The one message of a run that fails, which its folder records too."""
    run = lockstep.run(recipe, *overrides, status=1, timeout=PROMPTLY, **options)
    assert "CUDA simulator" not in run.result.stderr
    assert run.summary["status"] == "failed"
    message = run.summary["error"]
    assert run.result.stderr.count(message) == 1
    return message


def offers(message):
    """The overrides of each remedy."""
    return [words.split() for words in re.findall(r"`([^`]*)` fits", message)]


def taken(gpu, recipe, *overrides):
    """The MiB that a run holds in its first step, which is made to fail."""
    env = memory(512) | {"LOCKSTEP_SIM_FAIL": "cuGraphLaunch:1"}
    message = failure(gpu, recipe, *overrides, env=env)
    return 512 - float(re.search(r"has ([\d.]+) MiB free beside", message)[1])


def just_enough(mebibytes):
    """The advice leaves a 32nd of the GPU free."""
    return mebibytes * 32 / 31 + 0.2


@pytest.fixture(scope="module")
def for_four(tmp_path_factory):
    """The MiB of a GPU that has room for a micro-batch of four samples of `wide`."""
    gpu = Lockstep(tmp_path_factory.mktemp("measure"), gpus=1)
    return just_enough(taken(gpu, wide({"global": 12, "micro": 4})))


def test_the_advised_micro_batch_is_the_largest_that_fits(lockstep, for_four):
    gpu, recipe = lockstep.simulating(1), wide({"global": 12, "micro": 12})
    env = memory(for_four)
    message = failure(gpu, recipe, env=env)
    assert offers(message) == [["batch.micro=4"]]
    planned = f"needs {gpu.plan(recipe)['device_bytes'] / MIB:.1f} MiB"
    present = f"GPU 0 has {for_four:.1f} MiB"
    assert_mentions(message, planned, present, "bits", "groups of 12 to groups of 4")
    gpu.run(recipe, "batch.micro=4", env=env)
    assert offers(failure(gpu, recipe, "batch.micro=6", env=env)) == [["batch.micro=4"]]


@pytest.mark.parametrize(
    ("batch", "normalised", "expected", "words"),
    [
        ({"norm_group": 2}, True, ["micro=4 norm_group=2"], "but not BatchNorm"),
        ({"norm_group": 3}, True, ["micro=4 norm_group=2", "micro=3 norm_group=3"], "but not"),
        ({"global": None, "micro": None, "per_device": 12}, True, ["global=12 micro=4"], "alters"),
        (
            {"global": 48, "micro": 48, "norm_group": 48},
            False,
            ["micro=8 norm_group=8"],
            "no Batch",
        ),
    ],
)
def test_the_advice_says_what_to_set(lockstep, for_four, batch, normalised, expected, words):
    batch = {key: size for key, size in ({"global": 12, "micro": 12} | batch).items() if size}
    gpu, recipe = lockstep.simulating(1), wide(batch, normalised) | {"parallel": {"devices": 1}}
    message = failure(gpu, recipe, env=memory(for_four))
    assert offers(message) == [[f"batch.{word}" for word in row.split()] for row in expected]
    assert words in message
    for overrides in offers(message):
        gpu.plan(recipe, *overrides)


def test_fewer_streams_are_advised_first(lockstep):
    gpu, recipe = lockstep.simulating(1), wide({"global": 8, "micro": 2})
    env = memory(just_enough(taken(gpu, recipe, "parallel.streams=2")))
    message = failure(gpu, recipe, "parallel.streams=4", env=env)
    assert offers(message)[0] == ["parallel.streams=2"]
    assert "changes no bit" in message
    gpu.run(recipe, "parallel.streams=2", env=env)


def test_recomputing_is_advised_where_it_is_enough(lockstep):
    gpu = lockstep.simulating(1)
    recipe = small(
        data={"format": "synthetic_tokens", "samples": 64, "sequence_length": 64},
        model={"type": "gpt2", "vocab_size": 64, "n_layer": 8, "n_embd": 32, "n_head": 1},
        batch={"global": 16, "micro": 16},
    )
    size = just_enough(taken(gpu, recipe, "model.recompute=true"))
    message = failure(gpu, recipe, env=memory(size))
    harmless, smaller = offers(message)
    assert harmless == ["model.recompute=true"]
    assert "changes no bit" in message
    assert taken(gpu, recipe, *smaller) < size


def test_it_is_said_when_nothing_fits(lockstep, for_four):
    recipe = wide({"global": 12}, size=64)
    message = failure(lockstep.simulating(1), recipe, env=memory(for_four))
    assert_mentions(message, "no batch.micro fits, not even 1", "smaller model")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("transport", ["nccl", "host"])
def test_one_gpu_of_several_has_too_little_memory(lockstep, for_four, mode, transport):
    recipe = wide({"global": 36, "micro": 12}) | {
        "parallel": {"mode": mode, "transport": transport}
    }
    message = failure(lockstep.simulating(3), recipe, env=memory(512, for_four, 512))
    assert message.startswith("rank 1: ")
    assert f"GPU 1 has {for_four:.1f} MiB" in message
    assert offers(message) == [["batch.micro=4"]]


def test_ranks_on_one_gpu_are_told_to_part(lockstep, for_four):
    recipe = wide({"global": 24, "micro": 12}) | {"parallel": {"devices": [0, 0]}}
    assert "ranks share a GPU" in failure(lockstep.simulating(1), recipe, env=memory(2 * for_four))


@pytest.mark.parametrize(
    ("mode", "call", "words"),
    [
        ("threads", "cublasLtCreate:1", "nvidia-smi"),
        ("processes", "cuMemAlloc:1", "nvidia-smi"),
        ("threads", "cuMemAlloc:7", "enough now"),
        ("processes", "cudnnBackendFinalize:9", "enough now"),
        ("threads", "cudnnBackendExecute:2", "enough now"),
        ("processes", "cublasLtMatmul:2", "enough now"),
    ],
)
def test_memory_runs_out_for_a_moment(lockstep, mode, call, words):
    """Without graphs, since a capture that fails is made again."""
    env = {"LOCKSTEP_SIM_FAIL": f"{call}@1", "LOCKSTEP_CUDA_GRAPHS": "off"}
    settings = f"parallel.mode={mode}", "data.channels=8"  # enough for cuDNN
    message = failure(lockstep.simulating(2), small(), *settings, env=env)
    assert message.startswith("rank 1: ")
    assert words in message


def test_the_driver_finds_no_memory_in_the_first_step(lockstep, for_four):
    env = memory(for_four - 1) | {"LOCKSTEP_SIM_FAIL": "cuGraphLaunch:1"}
    message = failure(lockstep.simulating(1), wide({"global": 12, "micro": 4}), env=env)
    assert offers(message) == [["batch.micro=3"]]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "call",
    ["ncclCommInitRankConfig:1@0", "ncclCommInitRankConfig:1@2", "ncclAllGather:4@1"],
)
def test_nccl_fails_on_one_rank(lockstep, mode, call):
    env = {"LOCKSTEP_SIM_FAIL": call}
    message = failure(lockstep.simulating(3), small(), f"parallel.mode={mode}", env=env)
    assert message.startswith(f"rank {call[-1]}: ")
    assert_mentions(message, "NCCL", "system error", "parallel.transport=host")


def test_rank_0_has_failed_and_gone_before_another_rank_connects(lockstep):
    env = {
        "LOCKSTEP_SIM_FAIL": "ncclCommInitRankConfig:1@0",
        "LOCKSTEP_SIM_DELAY": "ncclCommInitRankConfig:1@1",
    }
    message = failure(lockstep.simulating(2), small(), "parallel.mode=processes", env=env)
    assert message.startswith("rank 0: NCCL failed: unhandled system error")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("call", ["ncclCommInitRankConfig:1@0", "ncclAllGather:4@1"])
def test_a_failure_is_recorded_though_aborting_nccl_blocks(lockstep, mode, call):
    env = {"LOCKSTEP_SIM_FAIL": call, "LOCKSTEP_SIM_DELAY": "ncclCommAbort:600"}
    words = f"parallel.mode={mode}", "parallel.timeout=2"
    message = failure(lockstep.simulating(2), small(), *words, env=env)
    assert message.startswith(f"rank {call[-1]}: NCCL failed")


def test_nccl_that_cannot_start_points_to_the_network(lockstep):
    env = {"LOCKSTEP_SIM_FAIL": "ncclGetUniqueId:1"}
    message = failure(lockstep.simulating(1), small(), "parallel.transport=nccl", env=env)
    assert_mentions(message, "no socket interface", "even for one rank", "NCCL_SOCKET_IFNAME")


@pytest.mark.parametrize("slurm", [{}, {"SLURM_JOB_ID": "1"}], ids=["elsewhere", "slurm"])
def test_gpus_that_slurm_hides_from_each_other(lockstep, slurm):
    env = slurm | {"LOCKSTEP_SIM_DEVICE_CGROUPS": "1"}
    message = failure(lockstep.simulating(2), small(), env=env)
    assert "invalid device ordinal" in message
    assert ("--gpus-per-node" in message) == bool(slurm)


def test_a_run_that_nccl_ended_resumes_to_the_same_bytes(lockstep):
    gpus, every = (
        lockstep.simulating(2),
        ["train.duration=4 steps", "train.checkpoint_every=1 step"],
    )
    run = gpus.run(small(), *every, env={"LOCKSTEP_SIM_FAIL": "ncclAllReduce:3@1"}, status=1)
    assert "from the checkpoint" in gpus("resume", run.folder, "parallel.transport=host").stderr
    assert run.weights == gpus.run(small(), *every).weights


@pytest.mark.parametrize("call", ["ncclReduceScatter", "ncclAllReduce", "ncclAllGather"])
def test_one_gpu_really_uses_nccl_when_asked(lockstep, call):
    env = {"LOCKSTEP_SIM_FAIL": f"{call}:1"}
    assert "NCCL" in failure(lockstep.simulating(1), small(), "parallel.transport=nccl", env=env)


def test_the_host_refuses_with_the_same_advice(lockstep):
    options = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))}
    if lockstep("help", status=None, **options).returncode:
        pytest.skip("a sanitizer needs more address space")
    recipe = wide({"global": 32, "micro": 16}, False, size=96) | {"parallel": {"devices": 2}}
    message = lockstep.refusal(recipe, **options)
    assert_mentions(message, "1.0 GiB", "changes no bit")
    assert offers(message) == [["parallel.devices=1"], ["batch.micro=8"]]
    assert offers(lockstep.plan(recipe, **options)["warnings"][-1]) == offers(message)
    for overrides in offers(message):
        assert "of memory" not in "".join(lockstep.plan(recipe, *overrides, **options)["warnings"])


@pytest.mark.parametrize(
    ("call", "words"), [("cuMemHostRegister:1", "cannot pin 16.0 MiB"), ("cuMemcpyDtoHAsync:9", "")]
)
def test_a_failure_in_the_host_transport_ends_all_ranks(lockstep, call, words):
    env = {"LOCKSTEP_SIM_FAIL": f"{call}@1"}
    message = failure(lockstep.simulating(2), small(), "parallel.transport=host", env=env)
    assert_mentions(message, "rank 1", call.partition(":")[0], words)

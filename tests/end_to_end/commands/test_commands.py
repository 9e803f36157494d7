"""The command line, and the commands that train nothing."""

import re

import pytest

from harness import assert_mentions, small


def test_plan_counts_what_a_run_then_does(lockstep):
    recipe = lockstep.recipe(small(parallel={"devices": 2}))
    plan = lockstep.plan(recipe)
    assert list(lockstep.folder.iterdir()) == [recipe]
    parameters = 8 * 3 * 3 * 3 + 2 * 8 + (128 + 1) * 32 + (32 + 1) * 4
    expected = {"parameters": parameters, "global_batch": 20, "micro_batch": 4, "devices": 2}
    expected |= {"steps": 10, "peak_lr": 0.01, "train_samples": 96, "valid_samples": 24}
    assert {key: plan[key] for key in expected} == expected
    assert sorted(plan["shards_per_device"]) == [2, 3]
    assert plan["layers"][0]["forward_flops"] == 2 * (8 * 8 * 8) * (3 * 3 * 3)
    summary = lockstep.run(recipe).summary
    assert (summary["parameters"], summary["steps"]) == (parameters, 10)


def test_plan_explains_itself(lockstep):
    overrides = "lr.scaling=linear", "lr.base_batch=5", "parallel.devices=1"
    result = lockstep("plan", lockstep.recipe(small()), *overrides)
    assert_mentions(
        result.stdout, "4x4x8", "4,492", "FLOP", "KiB", "5 micro-batches", "0.04", "20 / 5"
    )
    (warning,) = result.stderr.splitlines()
    assert "BatchNorm" in warning


def graph_stages(lockstep, recipe):
    text = lockstep("plan", lockstep.recipe(recipe), "--graph").stdout
    return dict(re.findall(r"^(\w+) graph:(.*?)\n\n", text, re.MULTILINE | re.DOTALL))


def test_plan_prints_each_stage_of_the_graph(lockstep):
    stages = graph_stages(lockstep, small())
    assert set(stages) == {"forward", "fused", "backward", "memory"}
    assert " relu(" in stages["forward"]
    assert " relu(" not in stages["fused"]
    assert_mentions(stages["fused"], "batch_norm+relu+max_pool", "bias+relu")
    gradients = {"0.weight", "1.weight", "1.bias", "6.weight", "6.bias", "8.weight", "8.bias"}
    assert set(re.findall(r"\bd\((.*?)\)", stages["backward"])) == gradients


def test_only_a_cpu_joins_norms_to_convolutions(lockstep):
    def plan(backend):
        recipe = small(model={"type": "mobilenet_v2", "width": 0.1}, parallel={"backend": backend})
        return graph_stages(lockstep, recipe)["backward"], lockstep.plan(recipe)["arena_bytes"]

    (joined, joined_bytes), (apart, apart_bytes) = plan("cpu"), plan("cuda")
    assert_mentions(joined, "batch_norm+relu6+conv+moments", "norm_conv_gradient")
    assert "conv_input_gradient" not in joined
    assert "norm_conv" not in apart
    assert joined_bytes < apart_bytes


def test_memory_is_reused(lockstep):
    """Backward keeps one tensor for each block, though each block makes four."""

    def arena(blocks):
        block = {"repeat": {"times": blocks, "layers": [{"linear": 1024}, "relu"]}}
        return lockstep.plan(small(model={"layers": ["flatten", block]}))["arena_bytes"]

    assert arena(12) - arena(4) <= 8 * (4 * 1024 * 4)


def test_plan_for_gpus_that_are_absent(on_each_backend):
    overrides = "parallel={backend: cuda, devices: 8}", "batch.micro=2"
    plan = on_each_backend.plan(small(), *overrides)
    assert (plan["backend"], plan["devices"]) == ("cuda", 8)
    assert any("cannot run here" in warning for warning in plan["warnings"])
    assert_mentions(on_each_backend.refusal(small(), *overrides), "parallel.", "GPU")


def test_auto_takes_the_cpu_and_says_why(lockstep):
    run = lockstep.run(small())
    assert run.summary["hardware"]["backend"] == "cpu"
    assert re.search(r"cpu \(auto found no GPU: .+\)", run.result.stderr)


@pytest.mark.parametrize(("gpus", "taken"), [(2, 2), (8, 5)])
def test_auto_takes_every_gpu_up_to_one_for_each_micro_batch(lockstep, gpus, taken):
    simulated = lockstep.simulating(gpus)
    assert "cuda (auto found a GPU)" in simulated("plan", lockstep.recipe(small())).stdout
    assert simulated.plan(small())["devices"] == taken
    assert simulated.plan(small(), "parallel.backend=cpu")["backend"] == "cpu"


def test_cuda_without_a_gpu_says_what_is_missing(lockstep):
    message = lockstep.refusal(small(), "parallel.backend=cuda")
    assert re.search("libcuda|nvcuda|CUDA_VISIBLE_DEVICES|no CUDA back end", message)


def test_a_driver_without_gpus(lockstep):
    simulated, env = lockstep.simulating(1), {"LOCKSTEP_SIM_DEVICES": "0"}
    assert simulated.plan(small(), env=env)["backend"] == "cpu"
    assert_mentions(simulated.refusal(small(), "parallel.backend=cuda", env=env), "driver", "GPU")


def test_a_gpu_with_too_little_memory_is_an_error(lockstep):
    """The GPU holds the libraries' workspace, but not a micro-batch's 200 MB of activations."""
    layers = [{"conv": {"channels": 40_000, "kernel": 1}}, "global_avg_pool", "flatten"]
    recipe = small(model={"layers": layers}, batch={"global": 20})
    run = lockstep.simulating(1).run(recipe, env={"LOCKSTEP_SIM_MEMORY": str(2**27)}, status=1)
    assert_mentions(run.result.stderr.splitlines()[-1], "GPU", "MiB is free", "batch.micro")
    assert run.summary["status"] == "failed"


def test_more_devices_than_cores_draw_a_warning(lockstep):
    recipe = small(batch={"global": 4096, "micro": 1}, parallel={"devices": 4096})
    warnings = lockstep.plan(recipe, "data.samples=8000")["warnings"]
    assert_mentions(warnings[0], "4096 devices", "core")


def test_version(lockstep):
    version = lockstep.run(small()).summary["versions"]["lockstep"]
    assert re.fullmatch(r"\d+\.\d+\.\d+", version)
    assert lockstep("--version").stdout == f"lockstep {version}\n"


def test_help_explains_all_that_it_lists(lockstep):
    overview = lockstep("help").stdout
    assert lockstep("--help").stdout == overview
    topics = re.findall(r"^ {2,4}(\w+) {2,}", overview, re.MULTILINE)
    assert {"run", "plan", "schema", "help", "data", "lr", "extends"} <= set(topics)
    for topic in topics:
        assert topic in lockstep("help", topic).stdout
    assert lockstep("run", "--help").stdout == lockstep("help", "run").stdout
    assert_mentions(lockstep("help", "lr.warmup").stdout, "0 steps")
    assert_mentions(lockstep("help", "conv").stdout, "channels", "stride", "groups")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("rnu r.yaml", ["rnu", "run"]),
        ("run", ["recipe", "usage"]),
        ("run absent.yaml", ["absent.yaml", "No such file"]),
        ("run .", ["folder"]),
        ("run r.yaml --out", ["--out", "value"]),
        ("run r.yaml --json", ["--json", "usage"]),
        ("run r.yaml --devices 2", ["--devices", "usage"]),
        ("run r.yaml train.duration=3 epochs", ["epochs", "quote"]),
        ("plan r.yaml -x", ["-x"]),
        ("schema r.yaml", ["r.yaml"]),
        ("help lr.warmpu", ["warmpu", "warmup"]),
    ],
)
def test_a_wrong_command_line_is_refused(lockstep, line, words):
    recipe = lockstep.recipe(small()).rename(lockstep.folder / "r.yaml")
    result = lockstep(*line.split(), status=2)
    assert_mentions(result.stderr, *words)
    assert not result.stdout
    assert list(lockstep.folder.iterdir()) == [recipe]


def test_no_command_shows_the_usage_as_an_error(lockstep):
    result = lockstep(status=2)
    assert "usage" in result.stdout + result.stderr


def test_output_that_cannot_be_written_is_a_failure(lockstep):
    with open("/dev/full", "w") as full:
        assert "cannot write" in lockstep("schema", stdout=full, status=1).stderr

"""Faults of NVIDIA's libraries and driver, and the variables that narrow one down."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from promise import outcome

from harness import BINARY, ROOT, SMALL, assert_mentions, small

GRAPHS_OFF = {"LOCKSTEP_CUDA_GRAPHS": "off"}
POISON = {"LOCKSTEP_CUDA_POISON": "on"}
EXCLUDE = "LOCKSTEP_CUDA_EXCLUDE_ENGINES"
SHORT = "train.duration=3 steps"
# With fewer channels, its convolution would not go to cuDNN.
FOR_CUDNN = small(data=SMALL["data"] | {"channels": 8})


def engines(run):
    return set(run.summary["versions"]["engines"].split(","))


@pytest.mark.parametrize("precision", ["auto", "mixed"])
@pytest.mark.parametrize("model", ["image", "language"])
def test_neither_graphs_nor_poison_change_a_bit(lockstep, model, precision):
    gpus, recipe = lockstep.simulating(2), ROOT / f"recipes/check/{model}-small.yaml"
    words = [f"train.precision={precision}", "data.valid=1%"]
    expected = outcome(gpus.run(recipe, *words))
    # Any use of a graph would fail.
    off = GRAPHS_OFF | {"LOCKSTEP_SIM_FAIL": "cuStreamBeginCapture:0"}
    for env, devices in (off, 2), (POISON, 1), (off | POISON, 2):
        run = gpus.run(recipe, *words, f"parallel.devices={devices}", env=env)
        assert outcome(run) == expected
        assert "CUDA" not in run.result.stderr


def test_poison_shows_a_read_of_what_an_earlier_micro_batch_left(lockstep):
    """Every second micro-batch's input is not normalised, so the model reads stale memory."""
    gpu, env = lockstep.simulating(1), GRAPHS_OFF | {"LOCKSTEP_SIM_SPOIL": "flicker:normalize"}
    recipe = small(model={"layers": ["flatten", {"linear": 4}]}, parallel={"streams": 1})
    assert gpu.run(recipe, SHORT, env=env).summary["status"] == "finished"
    assert gpu.run(recipe, SHORT, env=env | POISON, status=None).summary["status"] == "diverged"


@pytest.mark.parametrize(
    "call", ["cuStreamBeginCapture", "cuGraphInstantiateWithFlags", "cuGraphUpload"]
)
def test_a_run_goes_on_without_the_graphs_that_it_cannot_make(lockstep, call):
    gpus = lockstep.simulating(2)
    run = gpus.run(small(), SHORT, env={"LOCKSTEP_SIM_FAIL": f"{call}:0@1"})
    (warning,) = re.findall("warning: .*CUDA.*", run.result.stderr)
    assert_mentions(warning, "CUDA graph", "one by one", call)
    assert run.weights == gpus.run(small(), SHORT).weights


@pytest.mark.parametrize("call", ["cublasLtMatmul:2", "cuGraphInstantiateWithFlags:3"])
def test_a_capture_that_fails_once_is_made_again(lockstep, call):
    gpus = lockstep.simulating(2)
    run = gpus.run(small(), SHORT, env={"LOCKSTEP_SIM_FAIL": f"{call}@1"})
    assert "CUDA" not in run.result.stderr
    assert run.weights == gpus.run(small(), SHORT).weights


@pytest.mark.parametrize(
    ("variable", "value", "remedy"),
    [
        ("LOCKSTEP_CUDA_GRAPHS", "0", "off"),
        ("LOCKSTEP_CUDA_POISON", "yes", "on"),
        (EXCLUDE, "5", "fprop:5"),
        (EXCLUDE, "fprop:", "fprop:5"),
        (EXCLUDE, "fprop:5x", "fprop:5"),
        (EXCLUDE, "fprop:-1", "fprop:5"),
    ],
)
def test_a_variable_that_cannot_be_read_is_refused(lockstep, variable, value, remedy):
    message = lockstep.simulating(1).refusal(small(), env={variable: value})
    assert_mentions(message, variable, f"'{value}'", remedy)


@pytest.mark.parametrize(
    ("capability", "library", "faulty", "mended", "engine"),
    [
        ("86", "LOCKSTEP_SIM_CUDNN", "92301", "92400", "fprop:5"),
        ("120", "LOCKSTEP_SIM_CUBLAS", "130501", "130601", "wgrad:58"),
    ],
)
def test_an_engine_of_the_errata_is_avoided_where_it_is_faulty(
    lockstep, capability, library, faulty, mended, engine
):
    gpus, env = lockstep.simulating(2), {"LOCKSTEP_SIM_CAPABILITY": capability}
    one, two = (
        gpus.run(FOR_CUDNN, SHORT, f"parallel.devices={count}", env=env | {library: faulty})
        for count in (1, 2)
    )
    assert one.weights == two.weights
    assert engine not in engines(one)
    assert engine in engines(gpus.run(FOR_CUDNN, SHORT, env=env | {library: mended}))


def test_a_variable_excludes_more_engines_and_the_run_records_it(lockstep):
    gpu = lockstep.simulating(1)
    usual, other = (
        gpu.run(FOR_CUDNN, "--steps", 3),
        gpu.run(FOR_CUDNN, env={EXCLUDE: "WGRAD:5, dgrad:9"}),
    )
    assert engines(usual) == {"fprop:5", "wgrad:5"}
    assert engines(other) == {"fprop:5", "wgrad:6"}
    assert "cuDNN engines" in gpu("diff", usual.folder, other.folder, status=None).stdout
    resumed = gpu("resume", usual.folder, env={EXCLUDE: "wgrad:5"})
    assert "the checkpoint's engines was fprop:5,wgrad:5" in resumed.stderr
    failed = gpu.run(FOR_CUDNN, env={EXCLUDE: "fprop:5,fprop:6"}, status=1)
    assert_mentions(failed.result.stderr, "no deterministic", "engine 6, is excluded")


@pytest.mark.parametrize("mode", ["threads", "processes"])
def test_ranks_that_chose_different_engines_do_not_train(lockstep, mode):
    env = {"LOCKSTEP_SIM_ODD_GPU": "1"}
    run = lockstep.simulating(2).run(FOR_CUDNN, f"parallel.mode={mode}", env=env, status=1)
    assert_mentions(run.result.stderr, "rank 1 (engines [fprop:6", "rank 0 (engines [fprop:5")
    assert not (run.folder / "model.safetensors").exists()


@pytest.mark.parametrize("has_builtins", [True, False])
def test_nvrtc_finds_its_builtins_in_a_wheel(lockstep, has_builtins):
    """The real cuDNN and NVRTC, laid out as pip does, with only cuDNN's folder on the path."""
    found = json.loads(lockstep("doctor", "--json", status=None).stdout)["found"]
    if not {"cuDNN", "NVRTC"} <= set(found):
        pytest.skip("this machine has no cuDNN or no NVRTC")
    wheels = lockstep.fresh("nvidia")
    nvrtc = "libnvrtc*" if has_builtins else "libnvrtc.so*"
    for name, folder, files in ("cuDNN", "cudnn", "libcudnn*"), ("NVRTC", "cuda_nvrtc", nvrtc):
        (wheels / folder / "lib").mkdir(parents=True)
        for library in Path(found[name].split(" in ")[-1]).parent.glob(files):
            (wheels / folder / "lib" / library.name).symlink_to(library)
    loader = re.search(r"/\S*/ld-linux\S*", subprocess.check_output(["ldd", BINARY], text=True))[0]
    options = {"prefix": [loader, "--inhibit-cache"], "status": None}
    env = {"LD_LIBRARY_PATH": str(wheels / "cudnn/lib")}
    report = json.loads(lockstep("doctor", "--json", env=env, **options).stdout)
    if has_builtins:
        assert report["found"]["NVRTC"] == found["NVRTC"]
    else:
        assert_mentions(report["missing"]["NVRTC"], "cannot compile", "libnvrtc-builtins")

"""`lockstep doctor` and its self-test, on the CPU and on a simulated GPU."""

import json
import re
import subprocess

import pytest

from harness import BINARY, ROOT, SIMULATOR, assert_mentions

REGISTRY = (ROOT / "kernels/kernels.h").read_text().partition("#define FUSED_KERNELS")[0]
KERNELS = re.findall(r"X\([A-Z_]+, (\w+)\)", REGISTRY)
PRECISIONS = ["fp32", "tf32", "bf16", "fp16"]
SMALL_MODELS = "layers*|roberta|bert|gpt2|llama*"


@pytest.fixture
def gpu(lockstep):
    return lockstep.simulating(1)


def report(machine, *words, **options):
    return json.loads(machine("doctor", "--json", *words, **options).stdout)


def self_test(machine, only, *words, **options):
    return report(machine, "--self-test", "--only", only, *words, **options)["self_test"]


def failures(test):
    rows = test["kernels"] | test["models"]
    return {
        f"{name}/{precision}": cell["result"]
        for name, cells in rows.items()
        for precision, cell in cells.items()
        if cell["result"] != "ok"
    }


def hiding(gpu, library):
    """A path that takes a simulated library's place, and the environment in which it does."""
    folder = gpu.fresh("libraries", make=True)
    name = next(SIMULATOR.glob(f"{library}.so.*")).name
    return folder / name, {"LD_LIBRARY_PATH": f"{folder}:{SIMULATOR}"}


def test_it_lists_gpus_and_the_files_of_libraries(lockstep):
    listed = report(lockstep.simulating(2), env={"LOCKSTEP_SIM_MEMORY": str(3 << 30)})
    found = listed["found"]
    assert (listed["gpus"], listed["gpu_error"]) == (2, None)
    assert_mentions(found["GPU 1"], "Simulated GPU", "capability 9.0", "3.0 GiB")
    assert_mentions(found["CPU"], "usable core")
    assert "CUDA" not in listed["missing"]
    for library in "driver", "cuBLASLt", "cuDNN":
        assert f"in {SIMULATOR}/lib" in found[library]


def test_a_missing_library_gets_its_remedy(gpu):
    path, env = hiding(gpu, "libcublasLt")
    path.touch()
    listed = report(gpu, env=env, status=1)
    assert_mentions(listed["missing"]["cuBLASLt"], "install cuBLAS", "LD_LIBRARY_PATH")
    assert "install cuBLAS" in listed["gpu_error"]
    assert {"GPU 0", "cuDNN"} <= listed["found"].keys()
    # Without a GPU, nothing needs it.
    assert "cuBLASLt" in report(gpu, env=env | {"LOCKSTEP_SIM_DEVICES": "0"})["missing"]


def test_a_gpu_is_usable_without_nccl(gpu):
    path, env = hiding(gpu, "libnccl")
    path.touch()
    assert re.search(r"NCCL +UNAVAILABLE: .*install", gpu("doctor", env=env).stdout)


def test_it_outlives_a_library_that_aborts(gpu):
    path, env = hiding(gpu, "libcudnn")
    source = """#include <stdio.h>
        #include <stdlib.h>
        __attribute__((constructor)) void start(void) { perror("no graph library"); abort(); }"""
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", path, gpu.file(source.encode(), ".c")], check=True
    )
    listed = report(gpu, env=env, status=1)
    assert_mentions(listed["missing"]["CUDA"], "SIGABRT", "no graph library", "install it again")
    assert "GPU 0" in listed["found"]


def test_a_gpu_that_is_too_old_fails_even_a_passing_self_test(gpu):
    env = {"LOCKSTEP_SIM_CAPABILITY": "35"}
    text = gpu("doctor", "--self-test", "--only", "gpt2/fp32", env=env, status=1).stdout
    assert_mentions(text, "cannot be used", "capability 3.5", "PASSED", "No GPU was tested")


def test_without_a_gpu_the_cpu_is_tested(lockstep):
    text = lockstep("doctor", "--self-test", "--only", f"@({SMALL_MODELS})").stdout
    assert re.search(r"^ +fp32 +bf16 +fp16$", text, re.M)
    assert re.search(r"^conv( +ok \S+){3}$", text, re.M)
    assert re.search(r"^PASSED: .* No GPU was tested.$", text, re.M)


def test_every_kernel_is_reached_and_right(gpu):
    test = self_test(gpu, f"@({SMALL_MODELS})")
    assert (test["passed"], test["backend"], failures(test)) == (True, "cuda", {})
    reached = {name: list(cells) for name, cells in test["kernels"].items()}
    assert reached == dict.fromkeys(KERNELS, PRECISIONS)


def test_every_family_has_a_row(gpu):
    """One precision does here: these are most of the simulator's work."""
    families = re.findall(r" X\((\w+)\)", (ROOT / "model/families/family.h").read_text())
    test = self_test(gpu, f"@({'|'.join(families)})/bf16")
    assert (test["passed"], sorted(test["models"])) == (True, sorted(families))


def test_a_step_that_overflows_fp16_fails_no_kernel(gpu):
    test = self_test(gpu, "mnasnet/fp16")
    assert test["passed"]
    assert test["kernels"]["overflow_check"]["fp16"]["calls"] > 2


@pytest.mark.parametrize(
    ("fault", "result", "detail"),
    [
        ("skip", "WRONG", "off by"),
        ("flicker", "VARIES", "other bits"),
        ("error", "ERROR", "cuLaunchKernel"),
        ("crash", "CRASHED", "SIGKILL"),
        ("hang", "HUNG", "5 s"),
    ],
)
def test_a_spoiled_kernel_costs_only_its_row(gpu, fault, result, detail):
    env = {"LOCKSTEP_SIM_SPOIL": f"{fault}:transpose"}
    limit = ["--timeout", 5] if fault == "hang" else []
    test = self_test(gpu, "@(layers|gpt2)/fp32", *limit, env=env, status=1)
    assert failures(test) == {"transpose/fp32": result, "layers/fp32": "skipped"}
    assert_mentions(test["kernels"]["transpose"]["fp32"]["detail"], "in layers", detail)
    # Those after it, in the same model and in the next.
    assert {"max_pool_gradient", "attention"} <= test["kernels"].keys()
    assert "gpt2" in test["models"]


def test_rows_and_failures_are_printed_as_they_end(gpu):
    """Only the text models gather, so the test hangs after two rows."""
    env = gpu.env | {"LOCKSTEP_SIM_SPOIL": "hang:gather", "LOCKSTEP_SIM_FAIL": "cublasLtMatmul:1"}
    command = [BINARY, "doctor", "--self-test", "--only", "*/fp32"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as doctor:
        text = ""
        while (line := doctor.stdout.readline()) and not line.startswith("layers"):
            text += line
        was_running = doctor.poll() is None
        doctor.kill()
        assert was_running
        assert not re.search("^roberta |FAILED", doctor.stdout.read(), re.M)
    assert re.search(r"^split_k +ERROR ", text, re.M)
    assert re.search(r"^split_k/fp32: .*cublasLtMatmul", text, re.M)


def test_a_long_sum_keeps_all_its_terms(gpu):
    cells = self_test(gpu, "split_k")["kernels"]["split_k"]
    found = {precision: (cell["result"], cell["calls"]) for precision, cell in cells.items()}
    assert found == {"fp32": ("ok", 3), "tf32": ("ok", 3), "bf16": ("ok", 6), "fp16": ("ok", 6)}


def test_a_split_sum_that_drops_terms_is_found(gpu):
    test = self_test(gpu, "split_k", env={"LOCKSTEP_SIM_FAULTY_ALGORITHM": "67"}, status=1)
    assert failures(test) == {f"split_k/{name}": "WRONG" for name in PRECISIONS}
    assert_mentions(test["kernels"]["split_k"]["bf16"]["detail"], "to bf16", "came to 11520")


def test_a_bad_copy_is_not_blamed_on_a_kernel(gpu):
    env = {"LOCKSTEP_SIM_SPOIL": "skip:inline_upload"}
    test = self_test(gpu, "gpt2/fp32", env=env, status=1)
    assert failures(test) == {"gpt2/fp32": "ERROR"}
    assert "came back changed" in test["models"]["gpt2"]["fp32"]["detail"]


def test_the_table_names_a_failure_and_has_only_the_rows_asked_for(gpu):
    env = {"LOCKSTEP_SIM_SPOIL": "skip:sgd"}
    text = gpu("doctor", "--self-test", "--only", "@(sgd|trust)/fp32", env=env, status=1).stdout
    assert re.findall(r"^(\w+) +(ok|WRONG)", text, re.M) == [("sgd", "WRONG"), ("trust", "ok")]
    assert_mentions(text, "sgd/fp32: in layers_odd", "FAILED: 1 of 2 rows")


@pytest.mark.parametrize(
    ("words", "mentions"),
    [
        (["--self-test", "--only", "resnett"], ["--only", "resnet"]),
        (["--self-test", "--only", "conv/tf32"], ["--only", "precision"]),
        (["--only", "conv"], ["--self-test"]),
        (["--timeout", "0"], ["--timeout"]),
        (["recipe.yaml"], ["unexpected", "usage"]),
    ],
)
def test_bad_arguments_are_refused(lockstep, words, mentions):
    result = lockstep("doctor", *words, status=2)
    assert_mentions(result.stderr, *mentions)
    assert not result.stdout

"""The archive of scripts/package, and scripts/gpu-check run from it on simulated GPUs."""

import os
import re
import subprocess
import sys

import pytest

from harness import ROOT, SIMULATOR, assert_mentions
from shipped import assert_starts_a_project, shipping_build


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    command = [ROOT / "scripts/package", tmp_path_factory.mktemp("archive")]
    env = os.environ | {"LOCKSTEP_BUILD": str(shipping_build())}
    return subprocess.check_output(command, env=env, text=True).strip()


def gpu_check(machine, script, *words, status, env=None):
    """The rows of the table, as results by name, and the whole output."""
    command = [script, "--small", "--seconds", "3000", "--out", "the logs", *words]
    env = machine.env | (env or {})
    result = subprocess.run(command, cwd=machine.folder, env=env, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    table = (machine.folder / "the logs/table.txt").read_text()
    assert result.stdout.endswith(table)
    return dict(re.findall(r"^(.*?) +(ok|FAILED|skipped|not run) ", table, re.M)), result.stdout


def with_wheels_only(folder):
    """The environment of a machine that has the driver, and the rest in PyTorch's wheels."""
    places = {"libcuda": "driver", "libcublasLt": "nvidia/cu13/lib"}
    places |= {"libcudnn": "nvidia/cudnn/lib", "libnccl": "nvidia/nccl/lib"}
    for library in SIMULATOR.glob("*.so.*"):
        place = folder / places[library.name.split(".")[0]]
        place.mkdir(parents=True)
        (place / library.name).symlink_to(library)
    (folder / "ldconfig").symlink_to("/bin/true")
    return {
        "PATH": f"{folder}:{os.environ['PATH']}",
        "CUDA_HOME": str(folder),
        "LD_LIBRARY_PATH": str(folder / "driver"),
        "PYTHON": sys.executable,
        "PYTHONPATH": str(folder),
    }


def test_the_unpacked_archive_starts_a_project(lockstep, archive):
    top = lockstep.fresh("top", make=True)
    subprocess.run(["tar", "xf", archive, "-C", top, "--strip-components=1"], check=True)
    assert_starts_a_project(lockstep, top / "bin/lockstep")


def test_the_check_passes_from_the_unpacked_archive(lockstep, archive):
    gpus = lockstep.simulating(3)
    top = lockstep.fresh("with a space", make=True)
    subprocess.run(["tar", "xf", archive, "-C", top, "--strip-components=1"], check=True)
    linked = subprocess.check_output(["ldd", top / "lib/lockstep/lockstep"], text=True)
    outside = re.findall(rf"(lib\S+)\.so\S* => (?!{re.escape(str(top))})", linked)
    assert set(outside) <= {"libc", "libm", "libstdc++", "libgcc_s"}
    assert any((top / "share/doc/lockstep/licences").glob("libdnnl*"))

    env = with_wheels_only(lockstep.fresh("site", make=True))
    script = top / "scripts/gpu-check"
    rows, text = gpu_check(gpus, script, "--only", "layers/fp32", status=0, env=env)
    assert set(rows.values()) == {"ok"}
    assert {"self-test", "image bf16: 2 threads, NCCL"} < set(rows)
    assert "language fp32: resumed, 3 processes, NCCL" in rows
    assert "nvidia/cudnn/lib" in text.splitlines()[0]
    assert "Simulated GPU" in text.split("\n\n")[-1]


def test_a_spoiled_kernel_fails_the_check(lockstep, archive):
    """Only the image model uses SGD. A resumed run drops its launches at other steps."""
    env = {"LOCKSTEP_SIM_SPOIL": "flicker:sgd"}
    words = [archive, "--only", "sgd/fp32"]
    rows, text = gpu_check(
        lockstep.simulating(1), ROOT / "scripts/gpu-check", *words, status=1, env=env
    )
    assert rows["self-test"] == rows["image fp32: resumed, 2 threads on 1 GPU"] == "FAILED"
    assert rows["language fp32: 1 GPU, NCCL"] == "ok"
    assert_mentions(text, "the weights differ", "FAILED: ")


def test_a_machine_without_a_gpu_fails_the_check(lockstep):
    rows, _ = gpu_check(lockstep, ROOT / "scripts/gpu-check", status=1)
    assert rows == {"doctor": "ok", "GPUs": "FAILED"}

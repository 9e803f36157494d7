"""The archive of scripts/package, and scripts/gpu-check run from it on simulated GPUs."""

import os
import re
import signal
import subprocess
import sys

import pytest

from harness import BINARY, ROOT, SIMULATOR, assert_mentions
from shipped import assert_starts_a_project, unpack

SCRIPT = ROOT / "scripts/gpu-check"
GRAPHS_OFF = "LOCKSTEP_CUDA_GRAPHS=off"
PLAIN = "LOCKSTEP_CUDA_ATTENTION=plain"
POISON = "LOCKSTEP_CUDA_POISON=on"


def start_check(machine, script, *words, env=None):
    command = [script, "--small", "--seconds", "3000", "--out", "the logs", *words]
    return subprocess.Popen(
        command,
        cwd=machine.folder,
        env=machine.env | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def read_until(check, start):
    """The output so far, up to a line that starts so."""
    text = ""
    for line in check.stdout:
        text += line
        if line.startswith(start):
            return text
    pytest.fail(f"no line starts with {start!r}:\n{text}")


def read_table(machine):
    return (machine.folder / "the logs/table.txt").read_text()


def rows_of(text):
    return dict(re.findall(r"^(\S.*?) +(ok|FAILED|skipped|not run|stopped) ", text, re.M))


def retries_of(text, row):
    """The results of the retries below a row, by variable."""
    lines = re.search(rf"^{re.escape(row)} +FAILED .*\n((?:  LOCKSTEP.*\n)*)", text, re.M)[1]
    return dict(re.findall(r"^  (\S+) +(not run|\w+)", lines, re.M))


def gpu_check(machine, script, *words, status, env=None):
    """The rows of the table, as results by name, and the whole output."""
    check = start_check(machine, script, *words, env=env)
    text, _ = check.communicate()
    assert check.returncode == status, text
    assert text == read_table(machine)
    return rows_of(text), text


def stop_after(machine, row, *words, env):
    """The output up to that row. The later ones would only take time."""
    with start_check(machine, SCRIPT, *words, env=env) as check:
        text = read_until(check, row)
        check.terminate()
        return text + check.stdout.read()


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


def shell_script(path, text):
    path.write_text(f"#!/usr/bin/env bash\n{text}\n")
    path.chmod(0o755)
    return path


def wrapped(machine, first, then=f'exec "{BINARY}" "$@"'):
    """The environment in which the script finds a Lockstep that runs that shell code first."""
    build = machine.fresh("build", make=True)
    shell_script(build / "lockstep", f"{first}\n{then}")
    return {"LOCKSTEP_BUILD": str(build)}


def stubbed(machine, first):
    """The same, with a stub that has one GPU and succeeds at once: for the script's own logic."""
    stub = """printf '"backend": "cuda"\\n"devices": 1\\nfrom the checkpoint\\n'
        [[ $1 == run ]] && set -- run "$4"
        [[ $1 == run || $1 == resume ]] || exit 0
        mkdir -p "$2/checkpoints"
        touch "$2"/{checkpoints/1,model.safetensors,summary.json,recipe.yaml,metrics.jsonl}"""
    return wrapped(machine, first, stub)


def test_the_unpacked_archive_starts_a_project(lockstep, archive):
    top = lockstep.fresh("top", make=True)
    unpack(archive, top)
    assert_starts_a_project(lockstep, top / "bin/lockstep")


def test_the_check_passes_from_the_unpacked_archive(lockstep, archive):
    gpus = lockstep.simulating(3)
    top = lockstep.fresh("with a space", make=True)
    unpack(archive, top)
    linked = subprocess.check_output(["ldd", top / "lib/lockstep/lockstep"], text=True)
    outside = re.findall(rf"(lib\S+)\.so\S* => (?!{re.escape(str(top))})", linked)
    assert set(outside) <= {"libc", "libm", "libstdc++", "libgcc_s"}
    assert any((top / "share/doc/lockstep/licences").glob("libyaml*"))

    env = with_wheels_only(lockstep.fresh("site", make=True))
    script = top / "scripts/gpu-check"
    rows, text = gpu_check(gpus, script, "--only", "layers/fp32", status=0, env=env)
    assert set(rows.values()) == {"ok"}
    assert {"self-test", "language bf16: 3 threads, NCCL", "image tf32: 2 threads, NCCL"} < set(
        rows
    )
    assert {"image tf32: graphs off", "language bf16: poison on"} < set(rows)
    assert "language fp32: resumed, 3 processes, NCCL" in rows
    assert {f"image bf16: 3 threads, NCCL, {row}" for row in ("sums", "4 streams")} < set(rows)
    timed = r"^language bf16: 1 GPU, 4 streams +ok .* \d+ samples/s, and \d+ on 1 GPU with 1 stream"
    assert re.search(timed, text, re.M)
    assert "nvidia/cudnn/lib" in text.splitlines()[0]
    assert "Simulated GPU" in text


def test_a_spoiled_kernel_fails_the_check(lockstep, archive):
    """Only the image model uses SGD. A resumed run drops its launches at other steps."""
    env = {"LOCKSTEP_SIM_SPOIL": "flicker:sgd"}
    words = [archive, "--only", "sgd/fp32"]
    env["LOCKSTEP_SIM_CAPABILITY"] = "75"
    rows, text = gpu_check(lockstep.simulating(1), SCRIPT, *words, status=1, env=env)
    assert rows["self-test"] == rows["image fp32: resumed, 2 threads on 1 GPU"] == "FAILED"
    assert rows["language fp32: 1 GPU, NCCL"] == rows["language fp16: 1 GPU, NCCL"] == "ok"
    assert rows["tf32 and bf16"] == "skipped"
    assert_mentions(text, "the weights differ", "FAILED: ")
    assert retries_of(text, "self-test")[PLAIN] != "helps"


def test_the_large_models_do_not_hold_up_the_runs(lockstep):
    text = stop_after(lockstep.simulating(1), "self-test", env={"LOCKSTEP_SIM_CAPABILITY": "75"})
    table = text.partition("    normalize")[0]
    models = re.findall(r"^    (\w+)(?: +ok(?: exact)?){2}$", table, re.M)
    assert models[:3] == ["split_k", "layers", "roberta"]
    assert not {"resnet", "mobilenet_v2", "mnasnet"} & set(models)


def test_retries_find_a_fault_of_graphs(lockstep):
    """With every update of SGD dropped from the graphs, runs still agree with one another."""
    env = {"LOCKSTEP_SIM_SPOIL": "graph:sgd"}
    words = ["--only", "@(split_k|sgd)/fp32"]
    text = stop_after(lockstep.simulating(1), "language bf16: graphs off", *words, env=env)
    assert retries_of(text, "self-test") == {GRAPHS_OFF: "helps", PLAIN: "same", POISON: "same"}
    assert_mentions(text, "only @(layers_odd/fp32)", f"'self-test' passes with: {GRAPHS_OFF}\n")
    assert rows_of(text)["image tf32: repeated"] == "ok"
    assert retries_of(text, "image tf32: graphs off") == {PLAIN: "same", POISON: "same"}


def test_a_retry_is_compared_with_a_reference_of_its_own(lockstep):
    """The fault is NCCL's alone. Plain attention has other bits than the first run had."""
    machine = lockstep.simulating(1)
    row = "language bf16: 1 GPU, NCCL"
    env = wrapped(
        machine,
        """[[ $* == *language*bf16*nccl* && ! $LOCKSTEP_CUDA_ATTENTION ]] &&
            echo "a fault$LOCKSTEP_CUDA_POISON" && exit 1""",
    )
    text = stop_after(machine, "image bf16: 1 GPU, NCCL", "--only", "split_k/fp32", env=env)
    assert retries_of(text, row) == {GRAPHS_OFF: "same", PLAIN: "helps", POISON: "changes"}
    first, plain = "language-bf16-1-GPU", f"language-bf16-1-GPU-NCCL-{PLAIN}-reference"
    logs = machine.folder / "the logs"
    assert len({(logs / run / "model.safetensors").read_bytes() for run in (first, plain)}) == 2
    assert f"'{row}' fails in another way with: {POISON}" in text


def test_hangs_leave_time_for_other_rows(lockstep):
    """Of 18 s, a run may take 2 and the retries 4."""
    env = stubbed(lockstep, "[[ $* == *image*tf32* ]] && exec sleep 60")
    text = stop_after(lockstep, "language bf16: 1 GPU", "--seconds", "18", env=env)
    assert re.search(r"^image tf32: 1 GPU +FAILED .* stopped after 2 s", text, re.M)
    retries = retries_of(text, "image tf32: 1 GPU")
    assert (retries[GRAPHS_OFF], retries[POISON]) == ("stopped", "not run")
    assert rows_of(text)["language bf16: 1 GPU"] == "ok"


def test_a_missing_network_interface_is_named(lockstep):
    warning = "NCCL WARN Bootstrap : no socket interface found"
    env = stubbed(lockstep, f"[[ $* == *nccl* ]] && echo ${{NCCL_DEBUG:+{warning}}} && exit 1")
    _, text = gpu_check(lockstep, SCRIPT, status=1, env=env)
    assert re.search(r"^image tf32: 1 GPU, NCCL +FAILED .* needs a network interface", text, re.M)
    assert not retries_of(text, "image tf32: 1 GPU, NCCL")


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_kill_loses_no_row(lockstep, archive, how):
    gpu = lockstep.simulating(1)
    env = {"LOCKSTEP_SIM_SPOIL": "hang:normalize", "TMPDIR": str(gpu.folder)}
    with start_check(gpu, SCRIPT, archive, "--only", "*/fp32", env=env) as check:
        read_until(check, "    split_k")
        # The first must reach the unpacked script by itself.
        (os.kill if how == signal.SIGTERM else os.killpg)(check.pid, how)
        check.stdout.read()
    table = read_table(gpu)
    assert re.search(r"^GPUs +ok .*^    split_k +ok", table, re.M | re.S)
    if how == signal.SIGTERM:
        assert (check.returncode, rows_of(table)["self-test"]) == (1, "stopped")


@pytest.mark.parametrize(("status", "result"), [(0, "ok"), (1, "FAILED"), (2, None)])
def test_benchmarks_are_printed_as_they_end(lockstep, status, result):
    env = stubbed(lockstep, "")
    python = shell_script(
        lockstep.folder / "python",
        f"""[[ $1 == -m ]] || exit
        echo "| $* |"
        until [[ -e seen ]]; do sleep 0.05; done
        exit {status}""",
    )
    with start_check(
        lockstep, SCRIPT, "--bench", "all", env=env | {"PYTHON": str(python)}
    ) as check:
        text = read_until(check, "| -m benchmarks.gpu all ")
        (lockstep.folder / "seen").touch()
        text += check.stdout.read()
    assert re.search(r"--seconds \d+ --small \|", read_table(lockstep))
    assert (check.returncode, rows_of(text).get("benchmark all")) == (status, result)


def test_a_machine_without_a_gpu_fails_the_check(lockstep):
    rows, _ = gpu_check(lockstep, SCRIPT, status=1)
    assert rows == {"doctor": "ok", "GPUs": "FAILED"}


def test_a_graph_that_cannot_be_captured_fails_the_check(lockstep):
    env = {"LOCKSTEP_SIM_FAIL": "cuGraphUpload:0", "LOCKSTEP_SIM_CAPABILITY": "75"}
    script = ROOT / "scripts/gpu-check"
    rows, text = gpu_check(lockstep.simulating(1), script, "--only", "split_k", status=1, env=env)
    assert (rows["image fp32: 1 GPU"], rows["image fp32: repeated"]) == ("FAILED", "ok")
    assert "'image fp32: 1 GPU' passes with: LOCKSTEP_CUDA_GRAPHS=off" in text

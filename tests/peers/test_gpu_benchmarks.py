"""The GPU benchmarks, on the simulator and PyTorch's CPU. No speed is asserted."""

import json
import signal
import subprocess
import sys
import time

import psutil
import pytest

from benchmarks.gpu import deadlines
from benchmarks.gpu_comparison import FULL
from benchmarks.gpu_workloads import GROUPS, NAMES, Measured
from benchmarks.turns import started
from harness import BINARY, ROOT, SIMULATOR

HANG = "import time; time.sleep(600)"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def start(lockstep, out):
    """Starts the benchmarks. `modules` take the place of those that are installed."""
    gpu, processes = lockstep.simulating(1), []

    def start(*words, binary=BINARY, **modules):
        folder = gpu.fresh("modules", make=True)
        for name, text in modules.items():
            (folder / f"{name}.py").write_text(text)
        command = [sys.executable, "-m", "benchmarks.gpu", words[0], out, *words[1:], "--small"]
        command += ["--binary", binary, "--libraries", SIMULATOR]
        # Compiling for the CPU would take minutes.
        env = gpu.env | {"PYTHONPATH": f"{folder}:{ROOT}:{ROOT}/tests", "TORCHDYNAMO_DISABLE": "1"}
        env["TMPDIR"] = str(gpu.folder)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(command, env=env, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def rows_of(process, out, status):
    """Each workload's last row, by name."""
    text, errors = process.communicate(timeout=600)
    assert process.returncode == status, text + errors
    assert (out / "benchmarks.md").read_text() == text
    lines = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()]
    head = next(cells for cells in lines if cells[:1] == ["Workload"])
    rows = [dict(zip(head, cells, strict=True)) for cells in lines if len(cells) == len(head)]
    return {name: row for row in rows if (name := row["Workload"].strip("`")) in NAMES}


def wrapped(tmp_path, first):
    """The binary, behind a line of shell."""
    path = tmp_path / "wrapper"
    path.write_text(f'#!/bin/sh\n{first}\nexec {BINARY} "$@"\n')
    path.chmod(0o755)
    return path


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_all_workloads_run_beside_their_peers(start, out):
    rows = rows_of(start("all"), out, status=0)
    assert list(rows) == NAMES
    text = (out / "benchmarks.md").read_text()
    for name, row in rows.items():
        assert row["Notes"] == "Not a measurement"
        assert all(row.values())
        assert json.loads((out / f"{name}-profile.json").read_text())["kinds"]
        assert f"The profile of `{name}` (Simulated GPU" in text
    assert "published, not measured" in rows["gpt2"]["Peer"]
    measured = [group for group in GROUPS if isinstance(group.peer, Measured)]
    assert len(list(out.glob("*-pytorch.log"))) == len(measured)


def test_an_unknown_name_is_refused_with_the_choices(start, out):
    process = start("vgg")
    errors = process.communicate()[1]
    assert process.returncode == 2
    assert [name for name in ["all", *NAMES] if name not in errors] == []
    assert not out.exists()


def test_a_missing_library_leaves_our_own_figure(start, out):
    missing = "raise ModuleNotFoundError(\"No module named 'torch'\")"
    row = rows_of(start("cnn", torch=missing), out, status=0)["cnn"]
    assert "samples/s" in row["Lockstep"]
    assert row["Its speed"] == row["Ratio"] == ""
    assert "PyTorch failed with status 1: ModuleNotFoundError" in row["Notes"]


def test_a_peer_that_hangs_is_ended_at_the_deadline(start, out):
    row = rows_of(start("cnn", "--seconds", "8", torch=HANG), out, status=0)["cnn"]
    assert "samples/s" in row["Lockstep"]
    assert "PyTorch ran out of time; Only 0 of 1 pairs" in row["Notes"]


def test_a_workload_that_fails_does_not_stop_the_others(start, out, tmp_path):
    binary = wrapped(tmp_path, 'case "$*" in *gpu-gpt2.yaml*) ;; *) echo broken; exit 3 ;; esac')
    rows = rows_of(start("all", binary=binary), out, status=1)
    assert "tokens/s" in rows.pop("gpt2")["Lockstep"]
    for row in rows.values():
        assert row["Lockstep"] == "FAILED"
        assert "Lockstep failed with status 3: broken" in row["Notes"]


def test_a_profile_that_hangs_leaves_time_for_the_turns(start, out, tmp_path):
    binary = wrapped(tmp_path, 'case "$*" in *--profile*) sleep 600 ;; esac')
    row = rows_of(start("gpt2", "--seconds", "8", binary=binary), out, status=0)["gpt2"]
    assert row["Notes"] == "The profile ran out of time; Not a measurement"
    turns = map(json.loads, (out / "turns.jsonl").read_text().splitlines())
    assert [turn["warmup"] for turn in turns] == [True, False]


def test_without_time_every_workload_still_has_its_row(start, out):
    rows = rows_of(start("all", "--seconds", "1e-9"), out, status=1)
    assert list(rows) == NAMES
    assert all("Lockstep ran out of time" in row["Notes"] for row in rows.values())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
def test_a_kill_loses_no_turn_and_leaves_no_trainer(start, out, number):
    process = start("cnn", torch=HANG)
    parent = psutil.Process(process.pid)
    wait_until(lambda: (out / "cnn-pytorch.log").exists() and len(parent.children()) == 2)
    trainers = parent.children()
    process.send_signal(number)
    if number == signal.SIGTERM:
        assert "samples/s" in rows_of(process, out, status=128 + number)["cnn"]["Lockstep"]
    assert json.loads((out / "turns.jsonl").read_text())["per_second"]["samples"] > 0

    def has_ended(trainer):
        try:
            return trainer.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(has_ended, trainers)))


def test_the_last_deadline_is_the_limit():
    ends = deadlines(list(GROUPS), start=100, seconds=540)
    assert 100 < ends[0] < ends[1]
    assert ends == sorted(ends)
    assert ends[-1] == pytest.approx(640)


# Its clock is made up: half a second for each step, and an hour for each suspension. As on a GPU,
# that shows two steps late.
LATE_TRAINER = """
import itertools, json, signal, sys, time
pauses = []
signal.signal(signal.SIGCONT, lambda *_: pauses.append(step + 2))
step = 0
with open(sys.argv[1] + "/metrics.jsonl", "w") as metrics:
    for step in itertools.count(1):
        seconds = step / 2 + 3600 * sum(pause <= step for pause in pauses)
        line = {"split": "train", "step": step, "samples": 8 * step, "training_seconds": seconds}
        print(json.dumps(line), file=metrics, flush=True)
        time.sleep(0.01)
"""


def test_the_time_between_turns_is_not_counted(tmp_path):
    command = [sys.executable, "-c", LATE_TRAINER, str(tmp_path)]
    with started(command, {}, tmp_path / "log") as process:
        for _ in range(4):
            assert process.take_turn(tmp_path, FULL.turn, time.monotonic() + 60).samples == 16
            wait_until(lambda: psutil.Process(process.popen.pid).status() == psutil.STATUS_STOPPED)

"""Runs in the background, and ways to stop them at a known point from outside."""

import contextlib
import fcntl
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness import WINE, Run, needs_linux, small

MODES = ["threads", "processes"]
PATIENCE_SECONDS = 60


def on(devices, mode="processes"):
    return [f"parallel.devices={devices}", f"parallel.mode={mode}"]


def endless():
    """A recipe that only a signal ends, and whose steps are those of any shorter run."""
    recipe = small(lr={"base": 0.01, "warmup": "2 steps"})
    recipe["train"] |= {
        "duration": "1000000000 steps",
        "eval_every": "never",
        "checkpoint_every": "never",
    }
    return recipe


def wait_until(condition, seconds=PATIENCE_SECONDS, pause=0.002):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited for {seconds} s"
        time.sleep(pause)
    return value


def checkpoints(folder):
    """The checkpoints by step, oldest first."""
    paths = sorted(folder.glob("checkpoints/step-*.safetensors"))
    return {int(path.stem.removeprefix("step-")): path for path in paths}


def contents(folder):
    """Every file, with enough to see that it has been written again."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def outcome(folder):
    """All that a finished run leaves which must not depend on how it got there."""
    result = {path.name: path.read_bytes() for path in folder.glob("*.safetensors")}
    assert "model.safetensors" in result
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    result["metrics"] = [
        {key: value for key, value in line.items() if not key.endswith("_seconds")}
        for line in lines
    ]
    summary = json.loads((folder / "summary.json").read_text())
    return result | {key: summary[key] for key in ("status", "steps", "valid", "best")}


def rewind(folder, step):
    """Makes a finished run one that was killed before it could save again after `step`."""
    (folder / "model.safetensors").unlink()
    (folder / "summary.json").unlink()
    (folder / "report.html").unlink(missing_ok=True)
    if not step:
        (folder / ".checkpointed").unlink(missing_ok=True)
        os.truncate(folder / "steps.bin", 8)
    for later, path in checkpoints(folder).items():
        if later > step:
            path.unlink()


def assert_same_everywhere(lockstep, recipe, *overrides, resume_from=2):
    """On 1, 2 and 3 devices of both modes, and resumed on another count. Returns one run."""
    saved = ["train.checkpoint_every=1 step", "train.keep_checkpoints=100"]
    first = lockstep.run(recipe, *overrides, *saved, *on(1, "threads"), "data.workers=0")
    runs = [
        lockstep.run(recipe, *overrides, *on(2, "processes"), "data.workers=3"),
        lockstep.run(recipe, *overrides, *on(3, "threads"), "data.workers=1"),
        Run(shutil.copytree(first.folder, lockstep.fresh("run")), None),
    ]
    rewind(runs[-1].folder, resume_from)
    said = lockstep("resume", runs[-1].folder, *on(3, "processes")).stderr
    assert f"from the checkpoint of step {resume_from}\n" in said
    for run in runs:
        assert outcome(run.folder) == outcome(first.folder), run.folder
        for count in ("repeated_steps", "damaged_samples"):
            assert run.summary[count] == first.summary[count], run.folder
    return first


def process_fields(path):
    """A /proc stat file from the state on; empty if the process has gone."""
    try:
        return Path(path).read_text().rpartition(")")[2].split()
    except OSError:
        return []


class Job(Run):
    """A command in a session of its own, which writes to `folder`."""

    def __init__(self, lockstep, folder, *words, **options):
        self.folder = folder
        self.log = lockstep.fresh("log")
        with self.log.open("w") as log:
            streams = {"stdout": log, "stderr": log}
            self.process = lockstep.start(*words, start_new_session=True, **streams | options)

    @classmethod
    def run(cls, lockstep, recipe, *overrides, out=None, **options):
        out = out or lockstep.fresh("run")
        words = ["run", lockstep.recipe(recipe), *overrides, "--out", out]
        return cls(lockstep, out, *words, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def output(self):
        return self.log.read_text()

    @property
    def lines(self):
        path = self.folder / "metrics.jsonl"
        return path.read_bytes().count(b"\n") if path.exists() else 0

    def members(self):
        """The processes of its session that have not ended."""
        found = {int(p.name): process_fields(p / "stat") for p in Path("/proc").glob("[0-9]*")}
        session = str(self.process.pid)
        return [pid for pid, f in found.items() if f and f[3] == session and f[0] not in "ZX"]

    def rank(self, rank):
        needs_linux("finding a rank in /proc")

        def find():
            for pid in self.members():
                with contextlib.suppress(OSError):
                    variables = Path(f"/proc/{pid}/environ").read_bytes()
                    if f"LOCKSTEP_RANK={rank},".encode() in variables:
                        return pid

        return self.wait_until(find)

    def wait_until(self, condition, **options):
        """Fails at once, with the output, if the command ends first."""

        def met():
            ended = self.process.poll() is not None
            value = condition()
            assert value or not ended, f"exit {self.process.returncode}\n{self.output}"
            return value

        return wait_until(met, **options)

    def advance(self, steps=3):
        """Waits until that many more steps are logged."""
        self.wait_until(lambda: "\nfolder " in self.output)
        goal = self.lines + steps
        self.wait_until(lambda: self.lines >= goal)

    def signal(self, number, target="group"):
        # Wine turns SIGINT into Ctrl-C.
        if number not in (signal.SIGINT, signal.SIGKILL, signal.SIGSTOP, signal.SIGCONT):
            needs_linux(number.name)
        if target == "group":
            os.killpg(self.process.pid, number)
        else:
            os.kill(self.process.pid if target == "launcher" else self.rank(target), number)

    def suspend(self):
        def is_still():
            tasks = (t for pid in self.members() for t in Path(f"/proc/{pid}/task").glob("*/stat"))
            return all(process_fields(task)[:1] in (["T"], ["Z"], []) for task in tasks)

        self.signal(signal.SIGSTOP)
        wait_until(is_still)

    def wait(self, seconds=PATIENCE_SECONDS):
        """The exit status as a shell gives it, once no process is left."""
        wait_until(lambda: self.process.poll() is not None and not self.members(), seconds)
        status = self.process.returncode
        return 128 - status if status < 0 else status

    def kill(self):
        if self.process.poll() is None or self.members():
            with contextlib.suppress(ProcessLookupError):
                self.signal(signal.SIGKILL)
        self.wait()


@contextlib.contextmanager
def locked(path):
    """As another Lockstep would hold it."""
    with path.open("w") as file:
        (fcntl.lockf if WINE else fcntl.flock)(file, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def held(path):
    """Makes whoever opens `path` for writing wait, by a lease. Yields a test for whether one is."""
    needs_linux("leases")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    with path.open() as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # unlike SIGIO, harmless
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:
            pytest.skip(f"this file system has no leases: {error}")
        yield lambda: fcntl.fcntl(file, fcntl.F_GETLEASE) == fcntl.F_UNLCK


def with_mounts(script):
    """A prefix that runs a command in a mount namespace of its own, after a shell script."""
    needs_linux("mounts")
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh"]
    trial = subprocess.run([*prefix, "true"], capture_output=True, text=True, check=False)
    if trial.returncode:
        pytest.skip(f"cannot mount in a private namespace: {trial.stderr.strip()}")
    return prefix


@contextlib.contextmanager
def small_disk(lockstep, options):
    """A tmpfs in a namespace: its path there, its path from here, and a prefix that enters."""
    place = lockstep.fresh("disk", make=True)
    prefix = with_mounts(f"mount -t tmpfs -o {options} tmpfs '{place}'")
    command = [*prefix, "sh", "-c", "echo mounted; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        enter = ["nsenter", "--target", holder.pid, "--user", "--mount", "--preserve-credentials"]
        yield place, Path(f"/proc/{holder.pid}/root{place}"), enter

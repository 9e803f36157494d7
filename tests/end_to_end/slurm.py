"""A real Slurm of one node. Its namespaces have no network but loopback, and end with it."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from jobs import wait_until

NEEDED = ("munged", "slurmctld", "slurmd", "sbatch", "ip")
PATH = f"{os.environ['PATH']}:/usr/sbin"

SETTINGS = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
TmpFS={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=node NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=2 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES
"""

# Without a second address, name look-up takes the host to have no network. The script is process 1,
# so the kernel ends all the others when its standard input closes.
START = """\
ip link set lo up
ip address add 127.0.0.2/8 dev lo
hostname localhost
munged --force --key-file=munge.key --socket=$PWD/munge.socket --pid-file=$PWD/munge.pid \
    --log-file=$PWD/munge.log --seed-file=$PWD/munge.seed
slurmctld -D &
slurmd -D -N node &
touch started
read -r _
"""
NAMESPACES = ["--net", "--uts", "--ipc", "--mount", "--pid"]
UNSHARE = ["unshare", *NAMESPACES, "--fork", "--kill-child", "--mount-proc"]


class Slurm:
    def __init__(self, folder, process):
        self.folder = folder
        self.process = process

    def __call__(self, *words, env=os.environ, cwd="/"):
        """What a command prints, inside the namespaces."""
        kinds = {
            "net": "net",
            "uts": "uts",
            "ipc": "ipc",
            "mount": "mnt",
            "pid": "pid_for_children",
        }
        enter = [f"--{kind}=/proc/{self.process.pid}/ns/{name}" for kind, name in kinds.items()]
        result = subprocess.run(
            ["nsenter", *enter, f"--wdns={cwd}", *map(str, words)],
            env=env | {"SLURM_CONF": str(self.folder / "slurm.conf")},
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )
        assert result.returncode == 0, result.stderr + (self.folder / "log").read_text()
        return result.stdout.strip()

    def submit(self, lockstep, *words):
        """The job's number. Its `lockstep` is the one given, and its output goes to slurm.out."""
        programs = lockstep.fresh("bin", make=True)
        (programs / "lockstep").symlink_to(lockstep.binary)
        env = lockstep.env | {"PATH": f"{programs}:{PATH}"}
        options = ["--parsable", "--output=slurm.out", "--open-mode=append"]
        return self("sbatch", *options, *words, env=env, cwd=lockstep.folder)

    def field(self, job, name):
        """Of a job, or of each of an array's."""
        return re.findall(rf"\b{name}=(\S+)", self("scontrol", "show", "job", job))

    def wait(self, job):
        """The states in which a job, or each of an array's, has come to rest."""

        def at_rest():
            states = self.field(job, "JobState")
            return not {"RUNNING", "COMPLETING"} & set(states) and states

        return wait_until(at_rest, pause=0.2)

    def finish(self, job):
        """The same, once it has left the queue."""
        wait_until(lambda: not self("squeue", "--noheader", f"--jobs={job}"), pause=0.2)
        return self.wait(job)

    def release(self, job):
        """Slurm holds a requeued job for two minutes. It can start once its last step's socket has
        gone, and no sooner than the next second, or its credential counts as revoked."""
        wait_until(lambda: not list(self.folder.glob(f"spool/*.pmix.{job}.*")), pause=0.1)
        time.sleep(1)
        self("scontrol", "update", f"JobId={job}", "StartTime=now")


@contextlib.contextmanager
def running_slurm():
    if not all(shutil.which(program, path=PATH) for program in NEEDED):
        pytest.skip("this needs slurmctld, slurmd, slurm-client, munge and iproute2")
    trial = subprocess.run([*UNSHARE, "true"], capture_output=True, text=True, check=False)
    if trial.returncode:
        pytest.skip(f"cannot make a network namespace: {trial.stderr.strip()}")
    # Not pytest's folder, whose path may be too long for a socket's.
    with tempfile.TemporaryDirectory(prefix="slurm-") as name:
        folder = Path(name)
        (folder / "slurm.conf").write_text(SETTINGS.format(folder=folder))
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]\n")
        for gpu in range(2):
            (folder / f"gpu{gpu}").symlink_to(os.devnull)
        (folder / "munge.key").write_bytes(os.urandom(32))
        for part in ("state", "spool"):
            (folder / part).mkdir()
        with (
            (folder / "log").open("w") as log,
            subprocess.Popen(
                [*UNSHARE, "bash", "-ec", START],
                cwd=folder,
                env={"PATH": PATH, "SLURM_CONF": str(folder / "slurm.conf")},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            ) as process,
        ):
            wait_until(lambda: (folder / "started").exists() or process.poll() is not None)
            slurm = Slurm(folder, process)
            wait_until(lambda: slurm("sinfo", "--noheader", "--format=%T") == "idle", pause=0.2)
            yield slurm

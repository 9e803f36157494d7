"""Turns workloads into jobs on this machine, for Lockstep and for PyTorch."""

import itertools
import json
import os
import platform
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from benchmarks.measure import Job, output_of, time_job
from benchmarks.workloads import Workload, in_fp32

ROOT = Path(__file__).resolve().parents[1]
RECIPES = ROOT / "recipes" / "bench"
BINARY = Path(os.environ.get("LOCKSTEP_BUILD", ROOT / "build")).resolve() / "lockstep"

# By default glibc hands large blocks back to the kernel, and PyTorch faults them in at every step.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}

# Each library has its own switch.
ONLY_AVX2 = {
    "LOCKSTEP_CPU_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


@dataclass(frozen=True)
class Peer:
    """A way to run PyTorch."""

    name: str
    distributed: bool = False
    compiled: bool = False
    keeps_memory: bool = True


PLAIN_PEER = Peer("one process, default malloc", keeps_memory=False)
PEERS = [
    PLAIN_PEER,
    Peer("one process"),
    Peer("DistributedDataParallel", distributed=True),
    Peer("torch.compile", compiled=True),
]


def recipe_words(workload: Workload) -> list[str]:
    return [
        str(RECIPES / f"{workload.recipe}.yaml"),
        "parallel.backend=cpu",
        f"train.precision={workload.precision}",
        f"train.duration={workload.total_steps} steps",
        f"train.log_every={workload.warmup} steps",
        *workload.overrides,
    ]


def plan(workload: Workload, *overrides: str) -> Any:
    return json.loads(output_of(BINARY, "plan", *recipe_words(workload), *overrides, "--json"))


class Machine:
    def __init__(self, scratch: Path, workload: Workload, only_avx2: bool) -> None:
        if only_avx2:
            os.environ.update(ONLY_AVX2)
        self.has_bf16 = not only_avx2 and "bf16" in Path("/proc/cpuinfo").read_text()
        self.folders = (scratch / f"run{number}" for number in itertools.count())
        # One device takes each core that affinity and quota allow.
        self.cores: int = plan(workload, "parallel.devices=1")["threads"]
        self.loop = scratch / "peak"
        source = Path(__file__).with_name("peak.c")
        target = "-march=haswell" if only_avx2 else "-march=native"
        output_of("cc", "-O2", target, "-ffp-contract=fast", source, "-o", self.loop)

    def describe(self, workload: Workload) -> str:
        """The hardware and versions, some of them from a run of Lockstep."""
        job = self.lockstep(workload)
        time_job(job, workload.warmup)
        summary = json.loads((job.folders[0] / "summary.json").read_text())
        return (
            f"{summary['hardware']['device']}, {self.cores} cores, "
            f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Linux {platform.release()}.\n"
            f"Lockstep {summary['versions']['lockstep']}; "
            f"PyTorch {version('torch')} on Python {platform.python_version()}."
        )

    def peak(self, precision: str) -> float:
        """The FLOP/s of multiply-adds on every core at once."""
        command = [str(self.loop), precision]
        loops = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(self.cores)]
        return sum(float(loop.communicate()[0]) for loop in loops)

    def lockstep(
        self, workload: Workload, *overrides: str, copies: int = 1, binary: Path = BINARY
    ) -> Job:
        folders = list(itertools.islice(self.folders, copies))
        command = [str(binary), "run", *recipe_words(workload), *overrides]
        return Job([[*command, "--out", str(folder)] for folder in folders], folders)

    def for_pytorch(self, workload: Workload) -> Workload:
        """Without instructions for bf16, autocast is over ten times slower than fp32."""
        return workload if self.has_bf16 else in_fp32(workload)

    def pytorch(self, workload: Workload, peer: Peer, run: Path) -> Job:
        """PyTorch on what Lockstep trained in the folder `run`."""
        folder = next(self.folders)
        folder.mkdir()
        ranks = self.cores if peer.distributed else 1
        command = [sys.executable, "-m", "benchmarks.peer", str(run), str(folder)]
        command += [f"--steps={workload.total_steps}", f"--warmup={workload.warmup}"]
        command += [f"--ranks={ranks}", *(["--compile"] if peer.compiled else [])]
        command += [f"--precision={workload.precision}", *workload.peer_options]
        environment = {
            "CUDA_VISIBLE_DEVICES": "",
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": str(self.cores // ranks),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",  # no pool of compilers starts up beside the steps
        } | (KEEP_MEMORY if peer.keeps_memory else {})
        return Job([[*command, f"--rank={rank}"] for rank in range(ranks)], [folder], environment)

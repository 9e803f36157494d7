"""Ranks that a real mpirun starts. Other launchers' part is played by their variables."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from jobs import Job, checkpoints, endless, held, process_fields, rewind

from harness import BINARY, BUILD, BUNDLED_LIBRARIES, RealGpus, small

pytestmark = pytest.mark.skipif(
    not shutil.which("mpirun") or not (BUILD / "lockstep-mpi.so").exists(),
    reason="this needs Open MPI, and a build that found it",
)

HOST = os.uname().nodename
SLURM_TASK = {"SLURM_STEP_NUM_TASKS": "3", "SLURM_PROCID": "0"}
# What ranks inherit from the one daemon that an MPI's launcher starts on their host by srun.
SLURM_DAEMON = SLURM_TASK | {"SLURM_STEP_NUM_TASKS": "1"}


def mpirun(*options, ranks=3, network="lo", shell=None):
    """A prefix for the binary. Each rank first runs `shell`, with its number in $RANK."""
    words = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", ranks]
    for layer in ("oob", "btl"):
        words += ["--mca", f"{layer}_tcp_if_include", network]
    words += ["--mca", "btl", "self,vader,tcp", "--mca", "pml", "ob1", *options]
    if shell:
        words += ["sh", "-c", f'RANK=$OMPI_COMM_WORLD_RANK; {shell}; exec "$@"', "sh"]
    return words


def complaint(stderr):
    """The one message of a failure."""
    lines = [line for line in stderr.splitlines() if line.startswith("lockstep: ")]
    assert len(lines) == 1, stderr
    return lines[0]


@pytest.fixture
def for_three_tasks(on_each_backend):
    """Each task takes a GPU of its own or all share one, so two GPUs would not do."""
    return RealGpus(on_each_backend.folder, 1) if on_each_backend.gpus == 2 else on_each_backend


class MpiJob(Job):
    """Three ranks in the background, under mpirun."""

    def __init__(self, *words, **options):
        super().__init__(*words, prefix=mpirun(), **options)

    def rank(self, rank):
        wanted = f"OMPI_COMM_WORLD_RANK={rank}".encode()
        (process,) = (
            process
            for process in self.members()
            if wanted in Path(f"/proc/{process}/environ").read_bytes().split(b"\0")
        )
        return process

    def signal(self, number, target="group"):
        """Each rank leads a process group of its own."""
        if target != "group":
            return super().signal(number, target)
        for process in self.members():
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, number)


@pytest.mark.parametrize(
    ("gpus", "asked", "chosen"),
    [
        (0, "auto", "host"),
        (0, "mpi", "mpi"),
        (3, "auto", "nccl"),
        (3, "mpi", "mpi"),
        (3, "host", "host"),
    ],
)
def test_same_bytes_as_a_plain_run(lockstep, gpus, asked, chosen):
    lockstep = lockstep.simulating(gpus)
    plain = lockstep.run(small(), "parallel.devices=1")
    run = lockstep.run(small(), f"parallel.transport={asked}", prefix=mpirun())
    assert run.weights == plain.weights
    hardware = run.summary["hardware"]
    assert (hardware["devices"], hardware["mode"]) == (3, "processes")
    assert (hardware["backend"], hardware["transport"]) == ("cuda" if gpus else "cpu", chosen)
    assert run.result.stdout.count("finished") == 1
    scores = lockstep("eval", run.folder, "--json", prefix=mpirun()).stdout
    assert scores == lockstep("eval", plain.folder, "--json").stdout


@pytest.mark.parametrize(("micro_batches", "width"), [(3, 4100), (5, 2900)], ids=["floats", "sums"])
def test_slices_of_several_pieces(lockstep, micro_batches, width):
    layers = ["flatten", *({"linear": {"features": n}} for n in (width, width, 4))]
    batch = {"global": micro_batches, "micro": 1}
    recipe = small(model={"layers": layers}, batch=batch, optimizer={"type": "sgd"})
    recipe["data"]["samples"] = 10
    words = recipe, "train.duration=2 steps", "train.checkpoint_every=never"
    run = lockstep.run(*words, "parallel.transport=mpi", prefix=mpirun(ranks=2))
    assert run.weights == lockstep.run(*words).weights


def test_bf16_gathers_each_type_from_its_owners(lockstep):
    words = small(), "train.precision=bf16"
    run = lockstep.run(*words, "parallel.transport=mpi", prefix=mpirun())
    assert run.weights == lockstep.run(*words).weights


def test_ranks_that_pass_messages_share_the_base_of_lora(lockstep):
    words = small(), "train.precision=bf16", "model.lora=2"
    run = lockstep.run(*words, "parallel.transport=mpi", prefix=mpirun())
    assert run.weights == lockstep.run(*words).weights


def test_resumes_from_and_into_other_modes(for_three_tasks):
    lockstep = for_three_tasks
    whole = lockstep.run(small(), "train.checkpoint_every=2 steps", "train.keep_checkpoints=9")
    for step, words, prefix in [
        (2, ["parallel.transport=mpi"], mpirun()),
        (4, ["parallel.mode=processes", "parallel.devices=2", "parallel.transport=auto"], ()),
        (6, ["parallel.devices=auto"], mpirun()),
        (8, ["parallel.mode=threads", "parallel.devices=4"], ()),
    ]:
        weights = whole.weights
        # Each leg starts from a checkpoint that the one before it wrote.
        rewind(whole.folder, step)
        result = lockstep("resume", whole.folder, *words, prefix=prefix)
        assert f"from the checkpoint of step {step}\n" in result.stderr
        assert whole.weights == weights


@pytest.fixture
def two_hosts(tmp_path):
    """The second host's name, and a prefix that puts rank 2 there and the others on the first."""
    if os.geteuid() != 0 or not shutil.which("ip"):
        pytest.skip("network namespaces need root and iproute2")
    first, second = (f"lockstep-{os.getpid()}-{letter}" for letter in "ab")
    enter = tmp_path / "enter"
    enter.write_text(
        '#!/bin/sh\nhost=$1; shift\nexec ip netns exec "$host" unshare --uts '
        'sh -c \'hostname "$0" && exec "$@"\' "$host" "$@"\n'
    )
    agent = tmp_path / "agent"
    agent.write_text(f'#!/bin/sh\nshift\nexec {enter} {second} sh -c "$*"\n')
    enter.chmod(0o755)
    agent.chmod(0o755)

    def ip(command, check=True):
        return subprocess.run(["ip", *command.split()], check=check, capture_output=True, text=True)

    with contextlib.ExitStack() as cleanup:
        for name in (first, second):
            made = ip(f"netns add {name}", check=False)
            if made.returncode:
                pytest.skip(f"cannot make a network namespace: {made.stderr}")
            cleanup.callback(ip, f"netns delete {name}")
        ip(f"-n {first} link add wire type veth peer name wire netns {second}")
        for number, name in enumerate((first, second), 1):
            ip(f"-n {name} address add 10.0.0.{number}/24 dev wire")
            ip(f"-n {name} link set wire up")
            ip(f"-n {name} link set lo up")
        options = ["--host", "10.0.0.1:2,10.0.0.2:1", "--mca", "plm_rsh_agent", agent]
        yield second, [enter, first, *mpirun(*options, network="wire")]


def test_two_hosts(lockstep, two_hosts):
    second, prefix = two_hosts
    run = lockstep.run(small(), prefix=prefix)
    assert run.weights == lockstep.run(small()).weights
    assert run.summary["hardware"]["transport"] == "mpi"
    counter = "/sys/class/net/wire/statistics/rx_bytes"
    received = int(subprocess.check_output(["ip", "netns", "exec", second, "cat", counter]))
    assert received > run.summary["steps"] * run.summary["parameters"] * 4

    refusal = lockstep.refusal(small(), "parallel.transport=host", prefix=prefix)
    assert "host cannot join several hosts" in complaint(refusal)
    refusal = lockstep.refusal(small(), "parallel.devices=[0, 1]", prefix=prefix)
    assert f"rank 2 on {second}" in complaint(refusal)
    assert "started 1 task on this host" in refusal


@pytest.mark.parametrize(
    ("visible", "overrides", "transport"),
    [
        ("$((3 - RANK))", [], "nccl"),
        ("$((RANK / 2))", [], "host"),
        ("0", [], "host"),
        ("0,1,2,3", ["parallel.devices=[3, 0, 2]"], "nccl"),
        ("$((2 - RANK % 2)),$((1 + RANK % 2)),0", [], "host"),
    ],
)
def test_which_gpu_a_task_takes(lockstep, visible, overrides, transport):
    gpus = lockstep.simulating(4)
    prefix = mpirun(shell=f"export SLURM_LOCALID=$RANK CUDA_VISIBLE_DEVICES={visible}")
    run = gpus.run(small(), *overrides, prefix=prefix)
    assert run.summary["hardware"]["transport"] == transport
    assert run.weights == gpus.run(small(), "parallel.devices=1").weights


@pytest.mark.parametrize(
    ("shell", "overrides", "words"),
    [
        ("export CUDA_VISIBLE_DEVICES=0,1", [], [f"rank 2 on {HOST}", "there is no GPU 2"]),
        ("export CUDA_VISIBLE_DEVICES=0", ["parallel.transport=nccl"], ["a GPU for each rank"]),
        (
            "[ $RANK != 1 ] || export CUDA_VISIBLE_DEVICES=",
            [],
            [f"rank 1 on {HOST}", "this rank chose cpu, but rank 0 chose cuda"],
        ),
    ],
)
def test_gpus_that_do_not_fit(lockstep, shell, overrides, words):
    message = complaint(
        lockstep.simulating(4).refusal(small(), *overrides, prefix=mpirun(shell=shell))
    )
    assert all(word in message for word in words), message


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("lr.bsae=1", "bsae"),
        ("parallel.devices=2", "it asks for 2, but the launcher started 3 tasks"),
        ("batch.micro=10", "3 devices are more than the 2 micro-batches"),
        ("model.weights=absent.safetensors", "absent.safetensors"),
    ],
)
def test_bad_input_is_refused_once(lockstep, override, words):
    message = complaint(lockstep.refusal(small(), override, prefix=mpirun()))
    assert words in message
    assert "rank " not in message


def test_a_failure_on_one_rank_is_printed_once_and_recorded(lockstep):
    prefix = mpirun(shell="[ $RANK != 1 ] || export LOCKSTEP_SIM_MEMORY=1000")
    run = lockstep.simulating(3).run(small(), prefix=prefix, status=1)
    assert run.summary["error"].startswith(f"rank 1 on {HOST}: ")
    assert complaint(run.result.stderr) == f"lockstep: {run.summary['error']}"


def test_a_job_ends_though_aborting_nccl_blocks_on_every_rank(lockstep):
    env = {"LOCKSTEP_SIM_FAIL": "ncclAllGather:4@1", "LOCKSTEP_SIM_DELAY": "ncclCommAbort:600"}
    with MpiJob.run(lockstep.simulating(3), small(), "parallel.timeout=2", env=env) as job:
        assert job.wait(seconds=30) == 1
    assert job.summary["error"].startswith(f"rank 1 on {HOST}: NCCL failed")
    assert complaint(job.output) == f"lockstep: {job.summary['error']}"


def test_tasks_beyond_the_default_micro_batches_share_the_update(lockstep):
    recipe = small(
        model={"layers": ["flatten", {"linear": 64}, {"linear": 4}]}, batch={"global": 96}
    )
    del recipe["data"]["augment"]
    alone = lockstep.run(recipe)
    assert alone.recipe["batch"]["micro"] == 96
    for transport in ("host", "mpi"):
        run = lockstep.run(recipe, f"parallel.transport={transport}", prefix=mpirun())
        assert run.weights == alone.weights


def test_per_device_counts_the_tasks(lockstep):
    run = lockstep.run(small(batch={"per_device": 4}), prefix=mpirun())
    assert run.weights == lockstep.run(small(batch={"global": 12, "micro": 4})).weights


def on_rank_1(binary):
    return mpirun(shell=f'[ $RANK != 1 ] || {{ shift; set -- "{binary}" "$@"; }}')


def test_ranks_of_other_source_are_refused(lockstep):
    prefix = on_rank_1(lockstep.rebuilt(other_source=True))
    message = complaint(lockstep.refusal(small(), prefix=prefix, env=BUNDLED_LIBRARIES))
    assert "rank 1 has a different version of Lockstep" in message


def test_ranks_of_a_portable_run_may_differ_in_build_and_processor(lockstep):
    other = f'export LOCKSTEP_CPU_ISA=portable; shift; set -- "{lockstep.rebuilt()}" "$@"'
    mixed = {"prefix": mpirun(shell=f"[ $RANK != 1 ] || {{ {other}; }}"), "env": BUNDLED_LIBRARIES}
    assert lockstep.run(small(), **mixed).weights == lockstep.run(small()).weights
    if not lockstep.run(small(), "train.precision=bf16").summary["portable"]:
        refused = lockstep.run(small(), "train.precision=bf16", status=2, **mixed)
        assert "would round differently" in complaint(refused.result.stderr)


def test_ranks_on_gpus_need_one_build(lockstep):
    gpus = lockstep.simulating(3)
    run = gpus.run(small(), prefix=on_rank_1(gpus.rebuilt()), status=2)
    assert "rank 1 has a different build of Lockstep" in complaint(run.result.stderr)


def test_a_rank_has_threads_for_its_share_of_the_cores(lockstep):
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        pytest.skip("this needs two cores")

    def threads(*overrides):
        shell = f'set -- taskset -c {cores[0]},{cores[1]} "$@"'
        run = lockstep.run(small(), *overrides, prefix=mpirun(ranks=2, shell=shell))
        return run.summary["hardware"]["threads"]

    assert (threads(), threads("parallel.threads=3")) == (1, 3)


def test_warning_about_cores_follows_the_binding(lockstep):
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        pytest.skip("this needs two cores")
    for second, warns in ((cores[0], True), (cores[1], False)):
        shell = f'set -- taskset -c $((RANK ? {second} : {cores[0]})) "$@"'
        stderr = lockstep.run(small(), prefix=mpirun(ranks=2, shell=shell)).result.stderr
        assert ("devices share" in stderr) == warns
        assert (f"2 devices share 1 core on {HOST}" in stderr) == warns


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_JOB_ID": "1", "SLURM_NTASKS": "3", "SLURM_PROCID": "0"},
        SLURM_DAEMON,
        SLURM_TASK | {"OMPI_COMM_WORLD_SIZE": "1", "OMPI_COMM_WORLD_RANK": "0"},
        SLURM_TASK | {"PMI_SIZE": "1", "PMI_RANK": "0"},
    ],
)
def test_a_batch_script_or_a_single_task_is_a_plain_run(lockstep, variables):
    hardware = lockstep.run(small(), "parallel.devices=2", env=variables).summary["hardware"]
    assert (hardware["devices"], hardware["mode"]) == (2, "threads")


def test_mpi_without_a_launcher_says_how_to_start_it(lockstep):
    assert "mpirun -n" in lockstep.refusal(small(), "parallel.transport=mpi")


@pytest.mark.parametrize(
    ("variables", "launcher", "remedy"),
    [
        (SLURM_TASK, "srun", "use srun --mpi=pmix"),
        (SLURM_TASK | {"PMI_SIZE": "3", "PMI_RANK": "0"}, "srun", "use srun --mpi=pmix"),
        (SLURM_DAEMON | {"PMI_SIZE": "3", "PMI_RANK": "0"}, "mpiexec", "use the mpirun"),
        (
            SLURM_DAEMON | {"MV2_COMM_WORLD_SIZE": "3", "MV2_COMM_WORLD_RANK": "0"},
            "mpirun_rsh",
            "use the mpirun",
        ),
    ],
    ids=["srun", "srun-pmi2", "mpich-in-slurm", "mvapich-in-slurm"],
)
def test_tasks_that_mpi_does_not_see_start_no_run(lockstep, variables, launcher, remedy):
    alone = {"OMPI_MCA_ess_singleton_isolated": "1", "OMPI_MCA_btl": "self", "OMPI_MCA_pml": "ob1"}
    run = lockstep.run(small(), env=variables | alone, status=1)
    assert f"{launcher} started 3 tasks, but MPI sees 1; {remedy}" in run.result.stderr
    assert not run.folder.exists()


def test_a_missing_module_starts_no_run(lockstep):
    copy = shutil.copy(BINARY, lockstep.folder)
    prefix = mpirun(shell=f'shift; set -- {copy} "$@"')
    run = lockstep.run(small(), prefix=prefix, env=BUNDLED_LIBRARIES, status=1)
    assert "keep lockstep-mpi.so beside it" in complaint(run.result.stderr)
    assert not run.folder.exists()


@pytest.mark.parametrize("victim", [0, 2])
def test_a_killed_rank_ends_the_job(lockstep, victim):
    with MpiJob.run(lockstep, endless(), "parallel.transport=mpi") as job:
        job.advance()
        job.signal(signal.SIGKILL, victim)
        assert job.wait(seconds=5) != 0
    assert f"rank {victim} " in job.output
    if victim:
        assert f"rank 2 on {HOST}: its process has crashed" in job.summary["error"]


@pytest.mark.parametrize("victim", [0, 2])
def test_a_frozen_rank_is_named(for_three_tasks, victim):
    with MpiJob.run(for_three_tasks, endless(), "parallel.timeout=2") as job:
        job.advance()
        job.signal(signal.SIGSTOP, victim)
        assert job.wait(seconds=15) == 1
    assert f"rank {victim} on {HOST}: its process has been frozen" in complaint(job.output)
    if victim:
        assert job.summary["status"] == "failed"


def test_a_suspended_job_goes_on(lockstep):
    with MpiJob.run(lockstep, endless(), "parallel.timeout=2") as job:
        job.advance()
        job.suspend()
        time.sleep(4)
        job.signal(signal.SIGCONT)
        time.sleep(1)
        job.advance()


def cpu_seconds(process):
    fields = process_fields(f"/proc/{process}/stat")
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@pytest.mark.parametrize("file", [".lock", "best.json.partial", "model.safetensors.partial"])
def test_slow_files_are_no_stall_and_the_others_sleep(lockstep, file):
    out = lockstep.run(small(), "train.checkpoint_every=never").folder
    for name in ("model.safetensors", "summary.json", "best.safetensors", "best.json"):
        (out / name).unlink()
    with contextlib.ExitStack() as stack:
        with held(out / file) as waiting:
            job = stack.enter_context(MpiJob(lockstep, out, "resume", out, "parallel.timeout=2"))
            job.wait_until(waiting)
            before = cpu_seconds(job.rank(1))
            time.sleep(4)
            assert cpu_seconds(job.rank(1)) - before < 0.5
        assert job.wait() == 0, job.output


def test_signals_to_mpirun_save_a_checkpoint(lockstep):
    with MpiJob.run(lockstep, endless()) as job:
        job.advance()
        job.signal(signal.SIGUSR1, "launcher")
        job.wait_until(lambda: checkpoints(job.folder))
        job.advance()
        job.signal(signal.SIGTERM, "launcher")
        job.wait(seconds=15)
    assert (job.summary["status"], job.summary["signal"]) == ("interrupted", "SIGTERM")
    assert max(checkpoints(job.folder)) == job.summary["steps"]


def test_sigterm_to_every_task_as_slurm_sends_it(lockstep):
    with MpiJob.run(lockstep, endless(), "parallel.transport=mpi") as job:
        job.advance()
        for process in [job.rank(rank) for rank in range(3)]:
            os.kill(process, signal.SIGTERM)
        assert job.wait(seconds=15) == 128 + signal.SIGTERM
    assert job.summary["status"] == "interrupted"
    assert max(checkpoints(job.folder)) == job.summary["steps"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run", "--uot"], "--uot"),
        (["resume", "absent"], "not a run folder"),
        (["run", "a.yaml", "--resume"], "needs --out"),
    ],
)
def test_a_wrong_command_line_is_refused_once(lockstep, words, cause):
    assert cause in complaint(lockstep(*words, prefix=mpirun(), status=2).stderr)


def test_a_plan_is_printed_once(lockstep):
    words = "plan", lockstep.recipe(small()), "parallel.devices=2"
    assert lockstep(*words, prefix=mpirun()).stdout == lockstep(*words).stdout

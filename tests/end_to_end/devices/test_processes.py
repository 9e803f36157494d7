"""Threads and processes give one result, and a job ends as a whole whatever befalls a part."""

import os
import signal
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from jobs import (
    MODES,
    Job,
    checkpoints,
    endless,
    held,
    on,
    outcome,
    process_fields,
    with_mounts,
)

from harness import SIMULATOR, small

# Longer than parallel.timeout=2, whose passing is what these tests are about.
PAST_TIMEOUT_SECONDS = 3
STOPS = [signal.SIGINT, signal.SIGTERM]


def test_every_count_and_mode_gives_one_result(lockstep):
    expected = outcome(lockstep.run(small(), *on(1, "threads")).folder)
    for mode in MODES:
        for devices in (1, 2, 3, 4):
            run = lockstep.run(small(), *on(devices, mode), f"data.workers={devices - 1}")
            hardware = run.summary["hardware"]
            assert (hardware["devices"], hardware["mode"]) == (devices, mode)
            assert outcome(run.folder) == expected
            assert run.result.stdout.count("finished") == 1


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("transport", ["nccl", "host"])
def test_gpus_give_one_result(on_gpus, transport, mode):
    gpus = on_gpus(4)
    expected = outcome(gpus.run(small(), *on(1, "threads")).folder)
    most = gpus.gpus if transport == "nccl" else 4  # NCCL needs a GPU for each device
    for devices in range(1, most + 1):
        words = [*on(devices, mode), f"parallel.transport={transport}"]
        run = gpus.run(small(), *words, env={"LOCKSTEP_SIM_SEED": str(devices)})
        hardware = run.summary["hardware"]
        assert (hardware["backend"], hardware["transport"]) == ("cuda", transport)
        assert outcome(run.folder) == expected


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("cause", ["shared-gpu", "no-nccl"])
def test_sums_go_through_the_host_where_nccl_cannot_serve(lockstep, cause, mode):
    gpus = lockstep.simulating(2)
    expected = outcome(gpus.run(small(), *on(1, "threads")).folder)
    # An empty file hides any real NCCL as well.
    hiding = gpus.fresh("libraries", make=True)
    (hiding / "libnccl.so.2").touch()
    no_nccl = {"LD_LIBRARY_PATH": f"{hiding}:{SIMULATOR}"}
    devices, env = ("[0, 0]", {}) if cause == "shared-gpu" else (2, no_nccl)
    run = gpus.run(small(), *on(devices, mode), env=env)
    assert (run.summary["hardware"]["devices"], run.summary["hardware"]["transport"]) == (2, "host")
    assert run.result.stderr.count("sums go through host memory") == bool(env)
    assert outcome(run.folder) == expected
    refusal = gpus.refusal(small(), *on(devices, mode), "parallel.transport=nccl", env=env)
    assert "parallel.transport" in refusal


def test_visible_devices_may_be_uuids(lockstep):
    uuids = ",".join(f"GPU-0000000{n}-0000-0000-0000-000000000000" for n in (3, 1))
    run = lockstep.simulating(4).run(small(), *on("auto"), env={"CUDA_VISIBLE_DEVICES": uuids})
    assert run.summary["hardware"]["devices"] == 2


@pytest.mark.parametrize("rank", [0, 1, 2])
def test_a_killed_rank_ends_the_job_and_is_named(on_each_backend, rank):
    with Job.run(on_each_backend, endless(), *on(3)) as job:
        job.advance()
        job.signal(signal.SIGKILL, rank)
        assert job.wait(seconds=5) == 1
    assert f"lockstep: rank {rank}: its process was killed by SIGKILL" in job.output
    assert job.output.count("lockstep: ") == 1
    assert rank == 0 or job.summary["status"] == "failed"


def test_a_rank_killed_while_another_is_stuck_in_a_file_ends_the_job(lockstep):
    out = lockstep.fresh("run")
    with held(out / ".lock") as waiting, Job.run(lockstep, endless(), *on(2), out=out) as job:
        job.wait_until(waiting)
        job.signal(signal.SIGKILL, 1)
        assert job.wait(seconds=5) == 1
    assert "rank 1: its process was killed" in job.output


def test_a_killed_launcher_leaves_no_process(on_each_backend):
    with Job.run(on_each_backend, endless(), *on(3)) as job:
        job.advance()
        names = [Path(f"/proc/{pid}/comm").read_text() for pid in job.members()]
        assert names == [f"{on_each_backend.binary.name}\n"] * 4
        job.signal(signal.SIGKILL, "launcher")
        assert job.wait(seconds=5) == 128 + signal.SIGKILL


@pytest.mark.parametrize("rank", [0, 2])
def test_a_frozen_rank_trips_the_timeout_and_is_named(on_each_backend, rank):
    with Job.run(on_each_backend, endless(), *on(3), "parallel.timeout=2") as job:
        job.advance()
        job.signal(signal.SIGSTOP, rank)
        assert job.wait() == 1
    assert f"lockstep: rank {rank}: " in job.output
    assert "parallel.timeout" in job.output


def busy_seconds(job):
    ticks = (process_fields(f"/proc/{pid}/stat")[11:13] for pid in job.members())
    return sum(int(user) + int(system) for user, system in ticks) / os.sysconf("SC_CLK_TCK")


def outwait_timeout(job):
    """Also checks that the ranks sleep meanwhile."""
    before = busy_seconds(job)
    time.sleep(PAST_TIMEOUT_SECONDS)
    assert job.process.poll() is None, job.output
    assert busy_seconds(job) - before < PAST_TIMEOUT_SECONDS / 4


def test_a_slow_start_on_one_rank_is_no_stall(lockstep):
    out = lockstep.fresh("run")
    with (
        held(out / ".lock") as waiting,
        Job.run(lockstep, endless(), *on(3), "parallel.timeout=2", out=out) as job,
    ):
        job.wait_until(waiting)
        outwait_timeout(job)


@pytest.mark.parametrize("mode", MODES)
def test_a_slow_save_is_no_stall(on_each_backend, mode):
    out = on_each_backend.fresh("run")
    words = [*on(3, mode), "parallel.timeout=2", "train.eval_every=2 steps"]
    with ExitStack() as start:
        starting = start.enter_context(held(out / "recipe.yaml.partial"))
        with Job.run(on_each_backend, endless(), *words, out=out) as job:
            job.wait_until(starting)
            with held(out / "best.json.partial") as saving:
                start.close()
                job.wait_until(saving)
                outwait_timeout(job)
            job.advance()


@pytest.mark.parametrize("mode", MODES)
def test_a_job_suspended_as_a_whole_goes_on(lockstep, mode):
    with Job.run(lockstep, endless(), *on(3, mode), "parallel.timeout=2") as job:
        job.advance()
        job.suspend()
        time.sleep(PAST_TIMEOUT_SECONDS)
        job.signal(signal.SIGCONT)
        job.advance(50)
        job.signal(signal.SIGTERM)
        assert job.wait() == 128 + signal.SIGTERM


def test_a_nan_on_one_rank_ends_all_at_one_step(on_each_backend):
    lockstep = on_each_backend
    inputs = np.random.default_rng(0).normal(size=(100, 64)).astype("float32")
    inputs[59] = 3e38  # in the last micro-batch of step 3
    np.save(lockstep.folder / "x.npy", inputs)
    np.save(lockstep.folder / "y.npy", np.arange(100) % 4)
    recipe = small(
        data={"format": "npy", "shuffle": False, "train": {"images": "x.npy", "labels": "y.npy"}},
        model={"layers": [{"linear": {"features": 32}}, {"linear": {"features": 4}}]},
    )
    for words in (on(1, "threads"), on(3, "threads"), on(3)):
        run = lockstep.run(recipe, *words, "train.checkpoint_every=1 step", status=1)
        assert (run.summary["status"], run.summary["diverged_step"]) == ("diverged", 3)
        assert run.result.stderr.count("diverged at step 3") == 1
        assert list(checkpoints(run.folder)) == [1, 2]
        assert not (run.folder / "model.safetensors").exists()


def test_bad_input_is_reported_once(lockstep):
    assert lockstep.refusal(small(), *on(3), "data.samples=8").count("lockstep: ") == 1


def assert_goes_on_unbroken(lockstep, folder, step):
    length = f"train.duration={step + 2} steps"
    out = lockstep.fresh("run")
    lockstep("resume", folder, length, *on(2, "threads"), "--out", out)
    assert outcome(out) == outcome(lockstep.run(endless(), length, *on(1, "threads")).folder)


@pytest.mark.parametrize(
    ("number", "mode", "target"),
    [
        (signal.SIGINT, "threads", "group"),
        (signal.SIGTERM, "threads", "group"),
        (signal.SIGINT, "processes", "group"),
        (signal.SIGTERM, "processes", "group"),
        (signal.SIGINT, "processes", "launcher"),
        (signal.SIGTERM, "processes", "launcher"),
        (signal.SIGINT, "processes", 0),
        (signal.SIGTERM, "processes", 2),
    ],
)
def test_a_stop_saves_the_last_step(on_each_backend, number, mode, target):
    with Job.run(on_each_backend, endless(), *on(3, mode)) as job:
        job.advance()
        job.signal(number, target)
        assert job.wait() == 128 + number
    step = job.summary["steps"]
    assert (job.summary["status"], job.summary["signal"]) == ("interrupted", number.name)
    assert list(checkpoints(job.folder)) == [step] == [job.metrics()[-1]["step"]]
    assert job.output.count(f"stopped by {number.name}") == 1
    assert_goes_on_unbroken(on_each_backend, job.folder, step)


@pytest.mark.parametrize(
    ("mode", "target"),
    [("threads", "group"), ("processes", "group"), ("processes", "launcher"), ("processes", 1)],
)
def test_sigusr1_saves_and_goes_on(on_each_backend, mode, target):
    with Job.run(on_each_backend, endless(), *on(2, mode)) as job:
        job.advance()
        job.signal(signal.SIGUSR1, target)
        job.wait_until(lambda: "saved a checkpoint" in job.output)
        job.advance()
    assert_goes_on_unbroken(on_each_backend, job.folder, max(checkpoints(job.folder)))


@pytest.mark.parametrize("number", STOPS)
@pytest.mark.parametrize("file", [".lock", "recipe.yaml.partial"])
@pytest.mark.parametrize(
    ("mode", "target"),
    [("threads", "group"), ("processes", "group"), ("processes", "launcher"), ("processes", 0)],
)
def test_a_stop_during_start_up_ends_the_job_at_once(lockstep, mode, target, file, number):
    out = lockstep.fresh("run")
    as_background_job = ["sh", "-c", 'trap "" INT; exec "$@"', "sh"]
    with (
        held(out / file) as waiting,
        Job.run(lockstep, small(), *on(3, mode), out=out, prefix=as_background_job) as job,
    ):
        job.wait_until(waiting)
        job.signal(number, target)
        assert job.wait(seconds=5) == 128 + number
    lockstep("run", lockstep.recipe(small()), "--out", out, "--resume")


def test_sigusr1_harms_no_rank_that_is_still_starting(lockstep):
    with Job.run(lockstep, endless(), *on(4)) as job:

        def pester():
            job.signal(signal.SIGUSR1)
            return job.lines

        job.wait_until(lambda: len(job.members()) > 1, pause=0)
        job.wait_until(pester, pause=0.0005)
        job.wait_until(lambda: checkpoints(job.folder))


@pytest.mark.parametrize("mode", MODES)
def test_a_second_ctrl_c_ends_a_save_but_an_echo_of_the_first_does_not(lockstep, mode):
    with Job.run(lockstep, endless(), *on(2, mode)) as job:
        job.advance()
        with held(job.folder / "summary.json.partial") as waiting:
            job.suspend()
            job.signal(signal.SIGINT)
            job.signal(signal.SIGCONT)
            first = time.monotonic()
            job.wait_until(waiting)

            def insist():
                if job.process.poll() is not None:
                    return True
                job.signal(signal.SIGINT)
                return False

            job.wait_until(insist, pause=0.05)
            assert time.monotonic() - first > 0.9
            assert job.wait() == 128 + signal.SIGINT
    assert checkpoints(job.folder)


@pytest.mark.parametrize("mode", MODES)
def test_a_stop_is_recorded_when_the_reader_of_the_output_has_gone(lockstep, mode):
    with Job.run(lockstep, endless(), *on(2, mode), stderr=subprocess.PIPE) as job:
        job.wait_until(lambda: job.lines > 3)
        job.process.stderr.close()
        job.signal(signal.SIGINT)
        assert job.wait() == 128 + signal.SIGINT
    assert job.summary["status"] == "interrupted"


def test_two_jobs_run_side_by_side_without_a_socket(lockstep):
    with Job.run(lockstep, endless(), *on(2), stdin=subprocess.DEVNULL) as job:
        job.advance()
        lockstep.run(small(), *on(2))
        job.advance()
        job.suspend()
        files = [os.readlink(f) for pid in job.members() for f in Path(f"/proc/{pid}/fd").iterdir()]
    assert any("metrics.jsonl" in file for file in files)
    assert not any(file.startswith("socket:") for file in files)


def test_dev_shm_is_not_needed(lockstep):
    lockstep.run(small(), *on(3), prefix=with_mounts("mount -t tmpfs -o ro tmpfs /dev/shm"))


def test_auto_honours_affinity(lockstep):
    core = min(os.sched_getaffinity(0))
    run = lockstep.run(small(), *on("auto"), prefix=["taskset", "-c", core])
    assert run.summary["hardware"]["devices"] == 1


@pytest.mark.parametrize(
    ("script", "devices"),
    [
        ("echo 150000 100000 > cpu.max", 1),
        ("echo 200000 100000 > cpu.max", 2),
        ("echo 100000 > cpu.cfs_quota_us; echo 100000 > cpu.cfs_period_us", 1),
        ("echo max 100000 > cpu.max; echo -1 > cpu.cfs_quota_us; echo 9 > cpu.cfs_period_us", 2),
    ],
)
def test_auto_honours_cgroup_quotas(lockstep, script, devices):
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        pytest.skip("a quota cannot show on one core")
    groups = "/sys/fs/cgroup"
    mounts = with_mounts(f"mount -t tmpfs tmpfs {groups}; (cd {groups}; {script})")
    prefix = [*mounts, "taskset", "-c", f"{cores[0]},{cores[1]}"]
    assert lockstep.plan(small(), prefix=prefix)["devices"] == devices

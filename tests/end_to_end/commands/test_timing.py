"""Where the time goes. No test depends on how fast the machine is."""

import itertools
import json

import pytest

from harness import SMALL, Run, small

USES = ["input", "compute", "communication", "waiting", "update"]
KEYS = [f"{use}_seconds" for use in USES]
SETUPS = [(0, "threads"), (0, "processes"), (2, "threads")]


def on(lockstep, gpus):
    return lockstep.simulating(gpus) if gpus else lockstep


def laps_by_device(run):
    events = json.loads((run.folder / "trace.json").read_text())["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    laps = sorted((e for e in events if e["ph"] == "X"), key=lambda e: e["ts"])
    return {name: [lap for lap in laps if lap["tid"] == tid] for tid, name in names.items()}


@pytest.mark.parametrize(
    ("gpus", "mode", "streams"), [*((*setup, 1) for setup in SETUPS), (2, "threads", "auto")]
)
def test_the_trace_the_log_and_the_summary_agree(lockstep, gpus, mode, streams):
    words = "parallel.devices=2", f"parallel.mode={mode}", f"parallel.streams={streams}"
    run = on(lockstep, gpus).run(SMALL, *words, "--trace")
    devices = laps_by_device(run)
    assert list(devices) == [f"{'GPU' if gpus else 'CPU device'} {i}" for i in (0, 1)]
    # Five micro-batches a step: three for one device and two for the other.
    # Streams take them at once.
    computes = [sum(lap["name"] == "compute" for lap in laps) for laps in devices.values()]
    assert sorted(computes) == ([20, 30] if streams == 1 else [10, 10])
    for laps in devices.values():
        for lap, following in itertools.pairwise(laps):
            assert following["ts"] - lap["ts"] - lap["dur"] == pytest.approx(0.001, abs=1e-4)
            # As Perfetto reads them, which drops a slice that overlaps the one before.
            assert int(lap["ts"] * 1e3) + int(lap["dur"] * 1e3) <= int(following["ts"] * 1e3)

    def seconds(laps, uses, step=None):
        chosen = [
            lap for lap in laps if lap["name"] in uses and step in (None, lap["args"]["step"])
        ]
        return pytest.approx(sum(lap["dur"] for lap in chosen) / 1e6, abs=1e-6)

    first, second = devices.values()
    for line, use in itertools.product(run.metrics(), USES):
        assert line[f"{use}_seconds"] == seconds(first, [use], line["step"])
    times = run.summary["time"]
    assert list(times) == KEYS
    assert 2 * times["compute_seconds"] == seconds(first + second, ["compute"])
    exchange = times["communication_seconds"] + times["waiting_seconds"]
    assert 2 * exchange == seconds(first + second, ["communication", "waiting"])
    assert min(times.values()) > 0

    last = run.result.stdout.splitlines()[-1]
    for use in USES:
        assert f"{100 * times[f'{use}_seconds'] / sum(times.values()):.0f}% {use}" in last


def test_a_lone_device_waits_for_none_and_leaves_no_trace_unasked(lockstep):
    run = lockstep.run(SMALL, "parallel.devices=1")
    times = run.summary["time"]
    assert times["communication_seconds"] == times["waiting_seconds"] == 0
    assert 0 < sum(times.values()) <= run.summary["training_seconds"]
    assert "waiting" not in run.result.stdout
    assert not (run.folder / "trace.json").exists()


@pytest.mark.parametrize("gpus", [0, 1])
def test_a_step_may_have_more_micro_batches_than_there_are_stamps(lockstep, gpus):
    recipe = small(
        data={"format": "synthetic", "samples": 300, "size": 2, "classes": 2},
        model={"layers": ["flatten", {"linear": {"features": 2}}]},
        batch={"global": 300, "micro": 1},
        parallel={"streams": 1},
    )
    run = on(lockstep, gpus).run(recipe, "train.duration=2 steps", "parallel.devices=1", "--trace")
    (laps,) = laps_by_device(run).values()
    assert sum(lap["name"] == "compute" for lap in laps) == 600


def test_times_add_up_over_a_resumed_run(lockstep):
    first = lockstep.run(SMALL, "parallel.devices=1")
    longer = Run(lockstep.fresh("longer"), None)
    lockstep("resume", first.folder, "train.duration=14 steps", "--out", longer.folder)
    for key in KEYS:
        assert longer.summary["time"][key] == pytest.approx(sum(longer.series(key)))

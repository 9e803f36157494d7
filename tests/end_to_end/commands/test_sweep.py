"""Sweeps: every trial is the run that it would be alone, and the folder says truly how they did."""

import csv
import json
import os
import re
import signal
import statistics
from pathlib import Path

import pytest
import yaml
from jobs import locked, wait_until

from harness import DRIVE, ROOT, Run, assert_mentions, plain, samples, small

TINY = plain(
    {"format": "synthetic", "samples": 40, "size": 2, "channels": 1, "classes": 3, "valid": "20%"},
    ["flatten", {"linear": 3}],
    train={"duration": "8 steps", "log_every": "1 step", "checkpoint_every": "never"},
)
ENDLESS = "train.duration=1000000000 steps"


class Sweep:
    """A sweep folder, and the command that fills it."""

    def __init__(self, lockstep, recipe, *words):
        self.lockstep = lockstep
        self.folder = lockstep.fresh("sweep")
        self.words = ("sweep", lockstep.recipe(recipe), *words, "--out", self.folder)

    def __call__(self, *more, **options):
        self.result = self.lockstep(*self.words, *more, **options)
        return self

    def start(self, *more):
        return self.lockstep.start(*self.words, *more)

    @property
    def rows(self):
        with open(self.folder / "results.csv", newline="") as file:
            return list(csv.DictReader(file))

    def column(self, name):
        """In the order of the trials."""
        return [row[name] for row in sorted(self.rows, key=lambda row: row["trial"])]

    def trial(self, which):
        name = which["trial"] if isinstance(which, dict) else f"trial-{which:03}"
        return Run(self.folder / name, None)

    def refusal(self, *more):
        self(*more, status=2)
        assert not self.folder.exists()
        assert not self.result.stdout
        return self.result.stderr


def has_stepped(run):
    metrics = run.folder / "metrics.jsonl"
    return metrics.exists() and metrics.stat().st_size > 0


def test_each_trial_is_the_run_it_would_be_alone(on_each_backend):
    lockstep = on_each_backend
    recipe = small(train={"duration": "40 samples"})
    sweep = Sweep(lockstep, recipe, "batch.global=8,20", "optimizer.type=sgd,adamw")()
    assert sweep.column("batch.global") == ["8", "8", "20", "20"]
    for row in sweep.rows:
        words = [f"{key}={row[key]}" for key in ("batch.global", "optimizer.type")]
        alone = lockstep.run(recipe, *words)
        assert sweep.trial(row).weights == alone.weights
        assert float(row["valid_loss"]) == alone.summary["valid"]["loss"]
    losses = [float(row["valid_loss"]) for row in sweep.rows]
    assert losses == sorted(losses)
    assert "optimizer.type" in (sweep.folder / "report.html").read_text()
    assert lockstep.run(sweep.folder / "best.yaml").weights == sweep.trial(sweep.rows[0]).weights


def test_halving_pauses_and_does_not_shorten(on_each_backend):
    lockstep = on_each_backend
    recipe = TINY | {"lr": {"base": 1, "warmup": "25%", "schedule": "cosine"}}
    recipe["train"] = TINY["train"] | {"eval_every": "3 steps"}
    sweep = Sweep(lockstep, recipe, "lr.base=0.01,0.1,1,10", "sweep.halving=2")()
    assert [(row["status"], row["steps"]) for row in sweep.rows] == [
        ("finished", "8"),
        ("dropped", "4"),
        ("dropped", "2"),
        ("dropped", "2"),
    ]
    alone = [
        lockstep.run(recipe, f"lr.base={row['lr.base']}", "train.eval_every=2 steps")
        for row in sweep.rows
    ]
    at_2, at_4 = zip(*(run.series("loss", "valid")[:2] for run in alone), strict=True)
    assert max(at_2[:2]) < at_2[2] < at_2[3]
    assert at_4[0] < at_4[1]
    assert float(sweep.rows[3]["valid_loss"]) == at_2[3]

    winner = sweep.trial(sweep.rows[0])
    unbroken = lockstep.run(recipe, f"lr.base={sweep.rows[0]['lr.base']}")
    assert winner.weights == unbroken.weights
    assert winner.summary["best"] == unbroken.summary["best"]
    assert winner.series("step", "valid") == unbroken.series("step", "valid")


def test_a_paused_run_ends_as_an_unbroken_one(lockstep):
    paused = lockstep.run(small(), "--steps", 3, "parallel.mode=processes", "parallel.devices=2")
    assert (paused.summary["status"], paused.summary["paused"]) == ("interrupted", True)
    assert paused.series("step", "valid") == [3]
    assert "best" not in paused.summary
    lockstep("resume", paused.folder, "parallel.mode=threads")
    assert paused.weights == lockstep.run(small()).weights


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_sweep_resumes(lockstep, stop):
    words = ("train.duration=4000 steps", "train.eval_every=never", "train.log_every=500 steps")
    sweep = Sweep(lockstep, TINY, "lr.base=0.1,0.2", *words, "parallel.devices=1")
    with sweep.start() as process:
        wait_until(lambda: has_stepped(sweep.trial(0)))
        process.send_signal(stop)
        process.communicate()
    if stop == signal.SIGTERM:
        assert process.returncode == 128 + stop
        assert sweep.column("status") == ["interrupted", "pending"]
        assert not (sweep.folder / "best.yaml").exists()
        elsewhere = lockstep.simulating(0)
        elsewhere("resume", sweep.folder, "parallel.devices=2")
        assert "from the checkpoint" in (sweep.folder / "logs/trial-000.log").read_text()
    else:
        sweep()
    assert sweep.column("status") == ["finished", "finished"]
    alone = lockstep.run(TINY, "lr.base=0.1", *words, "parallel.devices=1")
    assert sweep.trial(0).weights == alone.weights


def test_a_crash_is_recorded_and_the_rest_go_on(lockstep):
    sweep = Sweep(lockstep, TINY, ENDLESS + ",2 steps", "train.eval_every=never")
    with sweep.start("parallel.devices=1", "train.log_every=never") as process:
        wait_until(lambda: has_stepped(sweep.trial(0)))
        child = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
        os.kill(int(child), signal.SIGKILL)
        process.communicate()
    assert process.returncode == 0
    assert sweep.column("status") == ["failed", "finished"]
    assert "SIGKILL" in sweep.column("error")[0]


def test_a_failed_trial_is_tried_again_and_a_diverged_one_is_not(lockstep):
    sweep = Sweep(lockstep, TINY, "lr.base=3e38,0.1,0.2", "optimizer.weight_decay=1")("--part=1/3")
    obstacle = sweep.folder / "trial-002" / "notes.txt"
    obstacle.parent.mkdir()
    obstacle.touch()
    assert sweep().column("status") == ["diverged", "finished", "failed"]
    assert "is not empty" in sweep.column("error")[2]
    assert sweep.column("rank") == ["", "1", ""]
    obstacle.unlink()
    assert sweep().column("status") == ["diverged", "finished", "finished"]
    assert "[1/1] trial-002" in sweep.result.stderr
    hopeless = Sweep(lockstep, TINY, "lr.base=2e38,3e38", "optimizer.weight_decay=1")(status=1)
    assert not (hopeless.folder / "best.yaml").exists()


def test_another_sweep_in_the_folder_is_refused(lockstep):
    sweep = Sweep(lockstep, TINY, "lr.base=0.1,0.2")()
    before = sweep.rows
    for change in ("lr.base=0.1,0.3", "seed=5", "seed=0,1", "data.samples=50", "sweep.halving=2"):
        assert "holds a different sweep" in sweep(change, status=2).result.stderr
    assert sweep("parallel.devices=1", "train.log_every=never").rows == before
    run = lockstep.run(TINY)
    assert "holds a run" in sweep("--out", run.folder, status=2).result.stderr


@pytest.mark.parametrize("halving", [(), ("sweep.halving=2",)])
def test_parts_fill_one_folder(lockstep, halving):
    words = ("lr.base=0.01,0.1,1,10", *halving)
    whole, parts = Sweep(lockstep, TINY, *words)(), Sweep(lockstep, TINY, *words)
    for process in [parts.start(f"--part={part}/3") for part in range(3)]:
        _, errors = process.communicate()
        assert process.returncode == 0, errors
    for name in ("rank", "status", "steps", "valid_loss"):
        assert parts.column(name) == whole.column(name)


def test_a_part_takes_its_share_and_respects_locks(lockstep):
    sweep = Sweep(lockstep, TINY, "seed=1,2,3,4")("--part", "1/2")
    assert sweep.column("status") == ["pending", "finished", "pending", "finished"]
    with locked(sweep.folder / "state/trial-002.lock"):
        sweep("--part", "0/2")
    assert sweep.column("status") == ["finished", "finished", "pending", "finished"]


def test_repeats_are_ranked_by_their_mean(lockstep):
    words = ("seed=1,2,3", "lr.base=0.001,1", "train.best_by=accuracy", "data.valid=50%")
    sweep = Sweep(lockstep, TINY, *words)("--json")
    shown = json.loads(sweep.result.stdout)
    assert shown["metric"] == "valid accuracy"
    assert sweep.column("seed") == ["1", "2", "3"] * 2
    for setting in shown["ranked"]:
        runs = [Run(sweep.folder / trial["name"], None) for trial in setting["trials"]]
        assert {run.recipe["lr"]["base"] for run in runs} == {setting["values"]["lr.base"]}
        scores = [run.summary["valid"]["accuracy"] for run in runs]
        expected = statistics.mean(scores), statistics.stdev(scores), 3
        assert (setting["mean"], setting["spread"], setting["count"]) == pytest.approx(expected)
    assert shown["ranked"][0]["mean"] > shown["ranked"][1]["mean"]


def test_without_validation_the_training_loss_is_ranked(lockstep):
    sweep = Sweep(lockstep, TINY, "lr.base=0.1,1", "data.valid=null", "train.duration=20 steps")()
    assert "There is no data.valid" in sweep.result.stdout
    for row in sweep.rows:
        late = sweep.trial(row).series("loss")[-2:]
        assert float(row["mean"]) == pytest.approx(statistics.mean(late))


def drawn(lockstep, section, *words):
    """The values of a sweep's trials, of which only the first is run."""
    sweep = Sweep(lockstep, TINY | {"sweep": section}, *words)("--part=0/10000")
    return sweep.column


def test_random_search(lockstep):
    ranges = {
        "lr.base": {"log": [1e-4, 1]},
        "optimizer.momentum": {"uniform": [0.5, 0.9]},
        "model.layers[1].linear": {"uniform": [3, 5]},
        "batch.global": {"log": [4, 32], "multiple_of": 4},
        "lr.warmup": {"uniform": ["1 step", "4 steps"]},
        "lr.schedule": ["linear", "cosine"],
    }
    column = drawn(lockstep, {"random": ranges, "draws": 300})
    rates = [float(rate) for rate in column("lr.base")]
    for decade in range(-4, 0):
        assert 50 < sum(10**decade <= rate < 10 ** (decade + 1) for rate in rates) < 100
    momenta = [float(momentum) for momentum in column("optimizer.momentum")]
    assert 0.5 <= min(momenta) < 0.52
    assert 0.88 < max(momenta) <= 0.9
    assert abs(statistics.correlation(rates, momenta)) < 0.2
    assert set(column("model.layers[1].linear")) == {"3", "4", "5"}
    assert set(column("batch.global")) == {str(size) for size in range(4, 33, 4)}
    assert set(column("lr.warmup")) == {f"{steps} steps" for steps in range(1, 5)}
    assert set(column("lr.schedule")) == {"linear", "cosine"}

    fewer = {"random": {"lr": {"base": ranges["lr.base"]}}, "draws": 5}
    assert drawn(lockstep, fewer)("lr.base") == column("lr.base")[:5]
    assert drawn(lockstep, fewer, "sweep.seed=1")("lr.base") != column("lr.base")[:5]


def test_the_command_line_overrides_the_section(lockstep):
    section = {"grid": {"lr.base": [0.1, 0.2], "seed": [1, 2]}}
    assert drawn(lockstep, section, "seed=7")("lr.base") == ["0.1", "0.2"]
    assert drawn(lockstep, section, "seed=7", "lr.base=3,4,5")("lr.base") == ["3", "4", "5"]
    words = ("sweep.grid.lr.base=[6, 7]", "sweep.grid.seed=null")
    assert drawn(lockstep, section, *words)("lr.base") == ["6", "7"]
    betas = drawn(lockstep, None, "optimizer={type: adamw, betas: [0.5, 0.9]},sgd")
    assert betas("optimizer") == ["{type: adamw, betas: [0.5, 0.9]}", "sgd"]


def test_one_run_leaves_the_section_aside(lockstep):
    recipe = TINY | {"sweep": {"grid": {"batch.global": [4, 16]}}}
    run = lockstep.run(recipe)
    assert "sweep" not in run.recipe
    assert run.weights == lockstep.run(TINY).weights
    assert "`lockstep sweep`" in run.result.stderr
    assert any("unequal data" in warning for warning in lockstep.plan(recipe)["warnings"])
    assert_mentions(lockstep.refusal(recipe, "sweep.drwas=3"), "drwas", "draws")
    assert_mentions(lockstep.refusal(TINY | {"sweeps": {}}), "did you mean sweep?")
    assert_mentions(lockstep("help", "sweep").stdout, "--part", "sweep.halving.factor")


def test_warnings_come_once(lockstep):
    words = ("batch.global=4,8", "seed=1,2,2", "model.layers.1.linear=5")
    errors = Sweep(lockstep, TINY, *words)("--part=0/100").result.stderr
    for warning in ("unequal data", "5 outputs", "same weights as trial-001"):
        assert errors.count(warning) == 1
    equal = Sweep(lockstep, TINY, "batch.global=4,8", "train.duration=1 epoch")("--part=0/100")
    assert "warning:" not in equal.result.stderr


TEN = ",".join(map(str, range(1, 11)))
MISTAKES = [
    (["batch.global=8,7"], ["trial-001 (batch.global=7)", "does not divide"]),
    (["batch.global=8,64"], ["trial-001", "training samples"]),
    (["lr.bsae=1,2"], ["bsae", "base"]),
    (["lr.base=1,,2"], ["lr.base", "missing"]),
    (["lr.base=1"], ["nothing to sweep"]),
    (["data.valid=20%,null"], ["would be ranked by"]),
    ([f"{key}={TEN}" for key in "abcde"], ["100000 trials", "10,000"]),
    (["sweep={lr.base: [1, 2]}"], ["under `grid`"]),
    (["sweep.grid.lr.base={log: [1, 2]}"], ["sweep.random"]),
    (["sweep.random.lr.base={log: [1, 2]}"], ["sweep.draws"]),
    (["sweep.random.lr.base={log: [0, 2]}"], ["sweep.random.lr.base.log", "above 0"]),
    (["seed=1,2", "lr.base=1,2", "sweep.halving={factor: 2, rungs: 2}"], ["at most 1"]),
    (["seed=1,2", "--part=2/2"], ["--part", "from 0"]),
]


@pytest.mark.parametrize(("words", "mentions"), MISTAKES)
def test_mistakes_are_refused_before_anything_starts(lockstep, words, mentions):
    assert_mentions(Sweep(lockstep, TINY, *words).refusal(), *mentions)


def test_a_value_in_the_section_has_its_place_and_its_folder(lockstep):
    text = yaml.safe_dump(TINY)
    mistake = Sweep(lockstep, text + "sweep:\n  grid:\n    lr.base: [1, fast]\n")
    assert_mentions(mistake.refusal(), f".yaml:{text.count(chr(10)) + 3}:18: lr.base", "fast")

    inner = lockstep.fresh("inner", make=True)
    for name in ("a", "b"):
        (inner / name).write_bytes(lockstep.run(TINY, f"seed={ord(name)}").weights)
    (inner / "r.yaml").write_text(text + "sweep: {grid: {model.weights: [a, b]}}")
    sweep = Sweep(lockstep, inner / "r.yaml")()
    assert sweep.trial(1).recipe["model"]["weights"] == f"{DRIVE}{inner}/b"


def test_names_stay_text_in_a_spreadsheet(lockstep):
    names = ["=1+1", 'say "a, b"', "<script>alert(1)", "it's", "-x"]
    data = lockstep.arrays(train=samples(8, (2, 2)))
    for name in names:
        (lockstep.folder / name).symlink_to(data["train"]["images"])
    words = ("data.train.images==1+1,'say \"a, b\"',<script>alert(1),it's,-x",)
    words += ("data.normalize={mean: 0, std: 1}", "data.normalize.mean=-0.5,-1e-3")
    sweep = Sweep(lockstep, plain(data, ["flatten", {"linear": 3}]), *words)("--part=0/10")
    assert sweep.column("data.train.images")[::2] == ["'=1+1", *names[1:4], "'-x"]
    assert ',"\'=1+1",-0.5,finished,' in (sweep.folder / "results.csv").read_text()
    assert sweep.column("data.normalize.mean")[1] == "-1e-3"


def devices_of(sweep):
    return [json.loads(found) for found in re.findall(" on devices (.*)", sweep.result.stderr)]


def test_trials_share_the_gpus(lockstep):
    gpus = lockstep.simulating(4)
    brief = TINY | {"train": {"duration": "1 step"}}
    sweep = Sweep(gpus, brief, "seed=1,2,3,4")()
    assert devices_of(sweep) == [[0], [1], [2], [3]]
    lockstep.simulating(1)("verify", sweep.trial(3).folder)
    assert devices_of(Sweep(gpus, brief, "seed=1,2")()) == [[0, 1], [2, 3]]
    assert devices_of(Sweep(gpus, brief, "seed=1,2", "parallel.devices=[3, 1]")()) == [[3], [1]]
    assert devices_of(Sweep(gpus, brief, "batch.micro=8,2")()) == [[0], [1, 2]]
    paired = devices_of(Sweep(gpus, brief, "seed=1,2,3", "sweep.trial_devices=2")())
    assert paired[:2] == [[0, 1], [2, 3]]
    assert paired[2] in paired[:2]
    swept = Sweep(gpus, brief, "parallel.devices=1,3")()
    assert [swept.trial(i).summary["hardware"]["devices"] for i in (0, 1)] == [1, 3]
    assert_mentions(Sweep(gpus, brief, "seed=1,2", "parallel.devices=5").refusal(), "no GPU 4")


def test_the_pool_sets_a_batch_per_device_and_no_other(lockstep):
    sweep = Sweep(lockstep, TINY, "batch.per_device=2,4", "parallel.devices=2")()
    assert devices_of(sweep) == [[0], [1]]
    alone = lockstep.run(TINY, "batch.per_device=4", "parallel.devices=2")
    assert sweep.trial(1).weights == alone.weights
    narrow = Sweep(lockstep, TINY, "seed=1,2", "batch.micro=8", "parallel.devices=2")()
    assert lockstep.plan(narrow.folder / "best.yaml")["devices"] == 1


def test_the_shipped_sweep_is_sound(lockstep):
    data = "data={format: synthetic, samples: 2048, size: 2, classes: 10, valid: null}"
    sweep = Sweep(lockstep, ROOT / "recipes/fashion-sweep.yaml", data)("--part=41/42")
    assert sweep.column("status") == ["pending"] * 41 + ["finished"]
    assert sweep.trial(41).recipe["batch"] == {"global": 2048, "micro": 32, "norm_group": 32}

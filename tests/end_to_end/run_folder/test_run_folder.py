"""What a run leaves behind, and what it shows on the way."""

import contextlib
import json
import os
import re
import struct
import termios
from fcntl import ioctl

import pytest

from harness import assert_mentions, small


def test_the_default_folder_is_a_new_one_under_runs(lockstep):
    recipe = lockstep.recipe(small())
    results = [lockstep("run", recipe).stdout for _ in range(2)]
    folders = list((lockstep.folder / "runs").iterdir())
    assert len(folders) == 2
    files = {"recipe.yaml", "metrics.jsonl", "summary.json", "steps.bin", "checkpoints"}
    files |= {"model.safetensors", "best.safetensors", "best.json", "report.html"}
    files |= {"location.json", "data.json", "validation.json"}
    for folder in folders:
        (events,) = folder.glob("events.out.tfevents.*")
        assert {path.name for path in folder.glob("[!.]*")} == files | {events.name}
        assert any(f"runs/{folder.name}/" in result for result in results)


def test_metrics(lockstep):
    run = lockstep.run(small(), "train.log_every=3 steps")
    assert run.series("step") == [1, 3, 6, 9, 10]
    assert run.series("step", "valid") == [4, 8, 10]
    for line in run.metrics() + run.metrics("valid"):
        assert (line["epoch"], line["samples"]) == (line["step"] / 4, line["step"] * 20)
        assert line["loss"] > 0
        assert 0 <= line["accuracy"] <= 1
        assert min(value for key, value in line.items() if key.endswith("_seconds")) >= 0
    assert min(run.series("lr") + run.series("grad_norm")) > 0


def test_summary(lockstep):
    run = lockstep.run(small())
    summary, last = run.summary, run.metrics("valid")[-1]
    assert (summary["format"], summary["status"], summary["steps"]) == (2, "finished", 10)
    assert summary["samples_per_second"] == pytest.approx(200 / summary["training_seconds"])
    assert [entry["class"] for entry in summary["valid"].pop("classes")] == list("0123")
    keys = [
        "loss",
        "accuracy",
        "top5_accuracy",
        "auroc",
        "f1",
        "matthews",
        "balanced_accuracy",
        "confusion",
    ]
    scores = {key: last[key] for key in keys}
    assert summary["valid"] == scores | {"samples": 24}
    assert summary["versions"]["libraries"] == "none"
    assert_mentions(run.result.stdout, summary["fingerprint"], f"{last['accuracy']:.2%}")
    other = lockstep.run(small(), "seed=2").summary
    assert other["fingerprint"] != summary["fingerprint"]
    assert other["data_fingerprint"] == summary["data_fingerprint"]


def test_the_recorded_recipe_resolves_defaults_and_keeps_auto(lockstep):
    given = small(batch={"global": 48}, lr={"base": 0.1}, train={"duration": "1 step"})
    del given["seed"], given["optimizer"]
    recipe = lockstep.run(given).recipe
    defaults = {
        "data": {"shuffle": True, "workers": "auto", "split_seed": 0},
        "loss": {"type": "cross_entropy", "label_smoothing": 0},
        "batch": {"global": 48, "micro": 24, "norm_group": 24},
        "optimizer": {"type": "adamw", "weight_decay": 0, "decay_all": False}
        | {"betas": [0.9, 0.999], "eps": 1e-8},
        "lr": {"scaling": "none", "warmup": "0 steps", "schedule": "constant"}
        | {"final_fraction": 0, "factor": 0.1},
        "train": {"precision": "fp32", "eval_every": "1 epoch", "checkpoint_every": "1 epoch"}
        | {"keep_checkpoints": 2, "best_by": "loss"},
        "parallel": {"backend": "auto", "mode": "threads", "devices": "auto", "transport": "auto"},
    }
    assert {
        name: {key: recipe[name][key] for key in defaults[name]} for name in defaults
    } == defaults
    assert recipe["seed"] == 0


@pytest.mark.parametrize(("criterion", "pick"), [("loss", min), ("accuracy", max)])
def test_best_holds_the_weights_of_the_best_score(lockstep, criterion, pick):
    recipe = small(lr={"base": 0.3})
    run = lockstep.run(recipe, "train.eval_every=1 step", f"train.best_by={criterion}")
    step = pick(run.metrics("valid"), key=lambda line: line[criterion])["step"]
    assert step < 10
    assert run.summary["best"]["step"] == step
    stopped = lockstep.run(recipe, f"train.duration={step} steps")
    assert (run.folder / "best.safetensors").read_bytes() == stopped.weights


def test_without_validation_there_is_no_best(lockstep):
    run = lockstep.run(small(), "data.valid=null")
    assert not run.summary.get("valid")
    assert not list(run.folder.glob("best*"))


def test_weights_have_pytorchs_names_and_layouts(lockstep):
    run = lockstep.run(small())
    shapes = {"0.weight": (8, 3, 3, 3), "1.num_batches_tracked": ()}
    shapes |= {f"1.{name}": (8,) for name in ("weight", "bias", "running_mean", "running_var")}
    shapes |= {"6.weight": (32, 128), "6.bias": (32,), "8.weight": (4, 32), "8.bias": (4,)}
    assert {name: tensor.shape for name, tensor in run.tensors.items()} == shapes
    header = run.weights[8:][: int.from_bytes(run.weights[:8], "little")]
    metadata = json.loads(header)["__metadata__"]
    signature = {"input": [8, 8, 3], "type": "u8", "mean": [0], "std": [1], "outputs": 4}
    assert json.loads(metadata.pop("lockstep")) == signature
    assert metadata == {"format": "pt"}


def test_a_model_learns(lockstep):
    run = lockstep.run(small(), "data.augment=[]", "train.duration=100 steps")
    assert run.summary["valid"]["accuracy"] > 0.9


PROGRESS = r"step 10/10 +loss \d\.\d+ +[\d,.]+ samples/s +\d+:\d\d left"


def test_progress_is_plain_lines_in_a_pipe(lockstep):
    result = lockstep.run(small(), text=False, env={"TERM": "xterm"}).result
    assert re.search(f"^{PROGRESS}", result.stderr.decode(), re.MULTILINE)
    assert not re.search(b"[\r\x1b]", result.stdout + result.stderr)
    assert b"left" not in result.stdout


def shown_on_terminal(lockstep, columns, kind="xterm"):
    screen, terminal = os.openpty()
    ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    words = "run", lockstep.recipe(small())
    shown = b""
    with lockstep.start(*words, stdout=terminal, stderr=terminal, env={"TERM": kind}) as process:
        os.close(terminal)
        with contextlib.suppress(OSError):  # how a terminal says that its last writer has gone
            while piece := os.read(screen, 4096):
                shown += piece
    os.close(screen)
    assert process.returncode == 0
    return shown.decode().replace("\r\n", "\n")


def test_progress_is_a_bar_on_a_terminal(lockstep):
    shown = shown_on_terminal(lockstep, 100)
    assert re.search(r"\r\[#+-+\] step 1/10", shown)
    assert re.search(rf"\r\[#+\] {PROGRESS}", shown)
    remaining = [line.rsplit("\r", 1)[-1] for line in shown.split("\n")]
    assert not [line for line in remaining if " left" in line]


@pytest.mark.parametrize("columns", [20, 64])
def test_the_bar_never_wraps(lockstep, columns):
    drawn = re.findall(r"\r([^\r\x1b]+)\x1b\[K", shown_on_terminal(lockstep, columns))
    assert max(map(len, drawn)) < columns


def test_a_dumb_terminal_gets_plain_lines(lockstep):
    assert not re.search("[\r\x1b]", shown_on_terminal(lockstep, 80, "dumb"))

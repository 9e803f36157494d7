"""Reports as Chromium shows them, and event files as TensorBoard reads them."""

import csv
import json
import math
import os
import shutil
import signal
import time

import numpy as np
import pytest
from browser import Browser
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from drawn_graphs import example_model
from given_outputs import noisy_logits, predictions, run_giving
from harness import ROOT, Run, small

PHASES = ["input", "compute", "communication", "waiting", "update"]
AWKWARD = ["<script>alert(1)<", "=1+1, 'a' \"b\"", "&amp; <img src=x onerror=alert(1)>"]
LOSS = ".curves figure:first-child"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


def show(browser, lockstep, *folders, **options):
    page = lockstep.fresh("page", ".html")
    lockstep("report", *folders, "--out", page, errors="replace")
    browser.open(page, **options)


def tiles(browser):
    return dict(zip(browser.each("dt"), browser.each("dt + dd"), strict=True))


def read_off(browser, figure, line):
    """The points of a line in a chart's own units, as its labels give them to a reader."""
    points = "e.getAttribute('d').slice(1).match(/-?\\d+/g).map(Number)"
    (steps,) = browser.each(f"{figure} {line}", points)
    places = np.cumsum(np.reshape(steps, (-1, 2)), axis=0) / 10
    logarithmic = bool(browser.each(f"{figure} .chart.log"))
    values = []
    for axis, place in zip("xy", places.T, strict=True):
        pair = f"[e.textContent, parseFloat(e.getAttribute('{axis}'))]"
        labels, at = zip(*browser.each(f"{figure} .{axis} text:not(.label)", pair), strict=True)
        numbers = [float(label.removesuffix(" s").replace("k", "e3")) for label in labels]
        warp, unwarp = (np.log, np.exp) if logarithmic and axis == "y" else (np.array, np.array)
        values.append(unwarp(np.polyval(np.polyfit(at, warp(numbers), 1), place)))
    return values


def assert_near(shown, values):
    """Lines and labels are each placed to a thousandth of the chart."""
    assert np.abs(shown - values).max() < 0.004 * np.abs(values).max()


def test_a_run_shows_its_numbers_under_every_switch(browser, lockstep):
    run = lockstep.run(small(), "parallel.devices=2")
    browser.open(run.folder / "report.html")
    summary, shown = run.summary, tiles(browser)
    assert browser.each(".badge") == ["finished"]
    assert shown["Validation accuracy"] == f"{summary['valid']['accuracy']:.2%}"
    assert shown["Validation loss"] == f"{summary['valid']['loss']:.4f}"
    assert shown["Fingerprint"] == summary["fingerprint"]
    speed = float(shown["Samples a second"].replace(",", ""))
    assert speed == pytest.approx(summary["samples_per_second"], abs=0.5)
    seconds = [summary["time"][f"{phase}_seconds"] for phase in PHASES]
    assert browser.each(".time .key b") == [f"{part / sum(seconds):.1%}" for part in seconds]
    titles = browser.each(".curves figcaption b")
    assert titles[:6] == ["Loss", "Accuracy", "AUROC", "Macro F1", "Learning rate", "Gradient norm"]

    for measure, key in ("steps", "step"), ("time", "training_seconds"), ("samples", "samples"):
        browser.click(f"label:has([value={measure}])")
        for scale in ("linear", "log"):
            browser.click(f"label:has([value={scale}])")
            assert len(browser.each(f".chart.{measure}")) == len(titles)
            assert len(browser.each(".curves .chart")) == len(titles)
            assert len(browser.each(f"{LOSS} .chart.{scale}")) == 1
            for line, split in ("path.c0", "train"), ("path.c1", "valid"):
                across, up = read_off(browser, LOSS, line)
                assert_near(across, run.series(key, split))
                assert_near(up, run.series("loss", split))
    for place, key in (5, "lr"), (6, "grad_norm"):
        assert_near(read_off(browser, f"figure:nth-child({place})", "path")[1], run.series(key))


def test_a_phone_in_the_dark(browser, lockstep):
    page = lockstep.run(small()).folder / "report.html"
    colours = []
    for scheme in ("light", "dark"):
        browser.open(page, width=360, scheme=scheme)
        colours += browser.each("body", "getComputedStyle(e).backgroundColor.match(/\\d+/)[0]")
    assert int(colours[0]) > 200
    assert int(colours[1]) < 50


@pytest.mark.parametrize("classes", [2, 77])
def test_the_validation_is_drawn_without_the_data(browser, lockstep, classes):
    run = run_giving(lockstep, *noisy_logits(40 * classes, classes, skill=1.5))
    valid, rows = run.summary["valid"], predictions(lockstep, run)
    for path in lockstep.folder.glob("*.npy"):
        path.unlink()
    show(browser, lockstep, run.folder, width=360, scheme="dark")
    show(browser, lockstep, run.folder)
    assert browser.each(".pan:has(.confusion)", "e.scrollWidth <= e.clientWidth") == [True]
    cells = browser.each(".confusion td", "Number(e.firstChild?.textContent ?? 0)")
    assert cells == np.ravel(valid["confusion"]).tolist()

    weakest = min(valid["classes"][classes == 2 :], key=lambda entry: entry["auroc"])
    x, y = read_off(browser, "figure:has(.square)", "path.c0")
    assert np.trapezoid(y, x) == pytest.approx(weakest["auroc"], abs=0.004)
    wrong = [row for row in rows if row["label"] != row["predicted"]]
    worst = min(wrong, key=lambda row: float(row[f"probability_{row['label']}"]))
    name = os.path.basename(worst["sample"])
    assert browser.rows(".mistakes")[1][:3] == [name, worst["label"], worst["predicted"]]


def test_a_regression_shows_predicted_against_true(browser, lockstep):
    truth = np.arange(50.0)[:, None]
    run = run_giving(lockstep, 60 - truth, truth, task="regression")
    browser.open(run.folder / "report.html")
    assert tiles(browser)["Validation R2"] == f"{run.summary['valid']['r2']:.4f}"
    places = browser.each(".square circle", "[e.cx.baseVal.value, e.cy.baseVal.value]")
    assert len(places) == 50
    assert (np.diff(places, axis=0) > 0).all()  # rightwards and downwards
    assert browser.rows(".mistakes")[1][1:] == ["0", "60"]


def test_thinning_keeps_a_spike_and_an_outlier_flattens_nothing(browser, lockstep):
    run = lockstep.run(small())
    (run.folder / "summary.json").unlink()
    losses = 2 + np.cos(np.arange(20_000) / 2000)
    losses[[7001, 15_000]] = 4, 1e9
    with (run.folder / "metrics.jsonl").open("w") as file:
        for step, loss in enumerate(losses, 1):
            line = {"split": "train", "step": step, "samples": step, "loss": loss}
            print(json.dumps(line), file=file)
    show(browser, lockstep, run.folder)
    browser.click("label:has([value=linear])")
    across, up = read_off(browser, LOSS, "path.band")
    assert len(up) < 1000
    early = np.where(across < 14_000, up, 0)
    assert early.max() == pytest.approx(4, abs=0.03)
    assert across[early.argmax()] == pytest.approx(7002, abs=200)
    assert max(map(float, browser.each(f"{LOSS} .y text"))) < 10
    assert "peak of 1e+09" in browser.each(f"{LOSS} .sign title")[0]


def test_several_runs(browser, lockstep):
    # With one thread each, the first run has the fewest cores and is the baseline at any speed.
    recipe = small(parallel={"threads": 1})
    runs = [lockstep.run(recipe, f"parallel.devices={devices}") for devices in (1, 2)]
    show(browser, lockstep, *(run.folder for run in runs), width=360)
    assert "the same weights" in browser.each(".lead")[0]
    assert browser.rows(".settings") == [["", "parallel.devices"]] + [
        [run.folder.name, str(devices)] for devices, run in enumerate(runs, 1)
    ]
    speeds = [run.summary["samples_per_second"] for run in runs]
    assert (
        browser.rows("figure .list")[2][2] == f"{speeds[1] / speeds[0]:.2f}\N{MULTIPLICATION SIGN}"
    )

    wild = ["optimizer=sgd", "lr.base=1e30", "train.clip_norm=off", "parallel.devices=1"]
    runs.append(lockstep.run(recipe, *wild, status=1))
    show(browser, lockstep, *(run.folder for run in runs))
    assert browser.each(".badge") == ["finished", "finished", "diverged"]
    assert "diverged" in browser.each(f"{LOSS} .sign.c2")[0]
    assert max(map(float, browser.each(f"{LOSS} .y text"))) < 10
    assert ["lr.base", "0.01", "0.01", "1.0e+30"] in browser.rows("figure:first-child .settings")
    assert browser.rows("figure:last-child .settings")[0] == ["", "parallel.devices"]


def sweep(lockstep, recipe, *words):
    out = lockstep.fresh("sweep")
    lockstep("sweep", lockstep.recipe(recipe), "train.duration=1 epoch", *words, "--out", out)
    with (out / "results.csv").open(newline="") as file:
        return out, list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("key", "values"), [("lr.base", ["0.003", "0.01"]), ("lr.scaling", ["none", "linear"])]
)
def test_a_sweep_maps_batch_by_rate(browser, lockstep, key, values):
    batches = ["8", "16", "32"]
    swept = [f"{key}={','.join(values)}", f"batch.global={','.join(batches)}"]
    out, results = sweep(lockstep, small(), "lr.base_batch=4", *swept)
    show(browser, lockstep, out, width=360)
    loss = {(row[key], row["batch.global"]): f"{float(row['valid_loss']):.4f}" for row in results}
    assert browser.rows(".heat")[1:] == [[key, *batches]] + [
        [value, *(loss[value, batch] for batch in batches)] for value in values
    ]
    assert browser.each(".heat .best") == [min(loss.values())]
    assert browser.each(".ranking b") == sorted(loss.values())
    assert tiles(browser)["Best valid loss"] == min(loss.values())


def test_a_random_search_is_scattered(browser, lockstep):
    ranges = {"lr.base": {"log": [1e-3, 0.1]}, "optimizer.weight_decay": {"uniform": [0, 0.1]}}
    out, results = sweep(lockstep, small(sweep={"random": ranges, "draws": 4}))
    show(browser, lockstep, out)
    assert len(browser.each("circle.scored")) == 4
    places = browser.each(".landscape figure:nth-child(2) circle", "e.cx.baseVal.value")
    worst_first = sorted(results, key=lambda row: -float(row["valid_loss"]))
    rates = [float(row["lr.base"]) for row in worst_first]
    assert list(np.argsort(places)) == list(np.argsort(rates))


def test_a_scale_folder_labels_its_projection(browser, lockstep):
    def speed(devices, gain):
        figures = {"samples_per_second": 1000 * gain, "speedup": gain, "efficiency": gain / devices}
        return {"devices": devices} | figures

    time_taken = {f"{phase}_seconds": 1 for phase in PHASES}
    measured = {"mode": "threads", "workers": 1, "time": time_taken}
    scale = {"limit": "input", "advice": AWKWARD[0]}
    scale["trials"] = [speed(1, 1) | measured, speed(2, 1.5) | measured]
    scale["projection"] = [speed(8, 4), speed(64, 16)]
    folder = lockstep.fresh("scale", make=True)
    (folder / "scale.json").write_text(json.dumps(scale))
    show(browser, lockstep, folder, width=360)
    assert (tiles(browser)["Limit"], browser.each(".lead")) == ("input", AWKWARD[:1])
    across, up = read_off(browser, "figure:first-child", "path.c0")
    assert_near(across, [1, 2])
    assert_near(up, [1000, 1500])
    assert "a projection" in browser.each("figure:has(path.dashed) figcaption")[0]
    assert [row[1::2] for row in browser.rows("figure:last-child .list")[1:]] == [
        ["4,000", "50%"],
        ["16,000", "25%"],
    ]
    assert len(browser.each(".bar")) == 2


def test_names_stay_text(browser, lockstep):
    def assert_shown(*texts):
        assert browser.evaluate("document.querySelectorAll('script, img, [onerror]').length") == 0
        assert [text for text in texts if text not in browser.each("main")[0]] == []

    # The slash makes a folder within a folder.
    roots = [lockstep.folder / "data" / name for name in ("</svg><script>", AWKWARD[1])]
    for shade, root in enumerate(roots):
        for name in AWKWARD:
            (root / name).mkdir(parents=True)
            for index in range(4):
                Image.new("RGB", (8, 8), (shade, index, len(name))).save(
                    root / name / f"{index}.png"
                )
    data = {"format": "image_folder", "train": str(roots[0]), "valid": "25%", "size": 8}
    layers = ["flatten", {"linear": {"features": 3}}]
    recipe = small(data=data, model={"layers": layers}, batch={"global": 4})
    folders = [lockstep.folder / name for name in (*AWKWARD[:2], os.fsdecode(b"caf\xe9</svg>"))]
    lockstep("run", lockstep.recipe(recipe), "--out", folders[0])
    browser.open(folders[0] / "report.html", width=360)
    assert sorted(browser.each(".classes > span")) == sorted(AWKWARD)
    assert browser.each("h1") == AWKWARD[:1]
    assert browser.evaluate("document.title").startswith(AWKWARD[0])
    assert_shown(str(roots[0]))

    for folder in folders[1:]:
        shutil.copytree(folders[0], folder)
    show(browser, lockstep, *folders)
    names = [*AWKWARD[:2], "caf?</svg>"]
    assert browser.each(".controls .key") == names
    assert browser.each(f"{LOSS} path title")[::-1] == names
    assert_shown(*names)

    paths = [root.relative_to(lockstep.folder).as_posix() for root in roots]
    shutil.copytree(roots[0], lockstep.folder / "held")
    recipe["data"]["valid"] = str(lockstep.folder / "held")
    out, _ = sweep(lockstep, recipe, f"data.train={json.dumps(paths)[1:-1]}", "lr.base=0.01,0.1")
    show(browser, lockstep, out)
    assert len(browser.each(".heat .scored")) == 4
    assert_shown(*map(str, roots))


def assert_events_are_the_metrics(run, reader=None):
    reader = (reader or EventAccumulator(str(run.folder))).Reload()
    for split, keys in ("train", ["loss", "accuracy", "lr", "grad_norm"]), ("valid", ["loss"]):
        for key in keys:
            events = reader.Scalars(f"{split}/{key}")
            assert [event.step for event in events] == run.series("step", split)
            assert [event.value for event in events] == list(np.float32(run.series(key, split)))
    return reader


def test_tensorboard_reads_a_resumed_run_without_repeated_steps(lockstep):
    run = lockstep.run(small(), "train.checkpoint_every=4 steps", "train.keep_checkpoints=3")
    assert_events_are_the_metrics(run)
    for name in ("summary.json", "model.safetensors"):
        (run.folder / name).unlink()
    for checkpoint in sorted(run.folder.glob("checkpoints/*"))[1:]:
        checkpoint.unlink()
    assert "step 4" in lockstep("resume", run.folder).stderr
    assert len(list(run.folder.glob("events.*"))) == 1
    reader = assert_events_are_the_metrics(run)
    times = [event.wall_time for event in reader.Scalars("train/loss")]
    assert np.diff(times) == pytest.approx(np.diff(run.series("training_seconds")), abs=1e-6)


def test_tensorboard_reads_a_run_as_it_goes(lockstep):
    recipe = small(lr={"base": 0.01})
    recipe["train"] = {"duration": "1000000000 steps", "eval_every": "never"}
    recipe["train"] |= {"checkpoint_every": "never", "log_every": "100 steps"}
    out = lockstep.fresh("run", make=True)
    reader = EventAccumulator(str(out))
    with lockstep.start("run", lockstep.recipe(recipe), "parallel.devices=1", "--out", out) as job:
        try:
            deadline = time.monotonic() + 60
            while "train/loss" not in reader.Reload().Tags()["scalars"]:
                assert job.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.1)
        finally:
            job.terminate()
    assert job.returncode == 128 + signal.SIGTERM
    steps = [event.step for event in reader.Reload().Scalars("train/loss")]
    assert steps == Run(out, None).series("step")
    assert "interrupted" in (out / "report.html").read_text()


def test_a_folder_of_format_1_gets_a_page_and_events(browser, lockstep):
    run = Run(shutil.copytree(ROOT / "tests/formats/1/run", lockstep.fresh("old")), None)
    show(browser, lockstep, run.folder)
    assert browser.each(".badge") == ["interrupted"]
    assert math.isclose(float(tiles(browser)["Validation loss"]), 1.0678)
    assert browser.each("h2") == ["Curves", "Validation", "Details"]
    assert_events_are_the_metrics(run)


def test_the_drawing_of_a_model_joins_the_layers_that_the_plan_does(lockstep, browser):
    recipe = small(model=example_model("fashion-unet"), train={"duration": "1 step"})
    run = lockstep.run(recipe)
    browser.open(run.folder / "report.html", width=400)
    names = browser.each(".layers .name")
    centres = browser.each(".layers circle", "[e.cx.baseVal.value, e.cy.baseVal.value]")
    at = dict(zip(map(tuple, centres), names, strict=True))
    ends = "[0, e.getTotalLength()].map(n => e.getPointAtLength(n)).map(p => [p.x, p.y])"
    edges = [
        [tuple(map(round, end)) for end in edge] for edge in browser.each(".layers path", ends)
    ]
    planned = [[x, row["name"]] for row in lockstep.plan(recipe)["layers"] for x in row["from"]]
    assert [[at[end] for end in edge] for edge in edges] == planned
    # No edge runs through a layer that it does not join.
    assert not [
        (x, y) for (x, top), (_, bottom) in edges for y in range(top + 1, bottom) if (x, y) in at
    ]

    forged = [{"name": AWKWARD[0], "from": [1, "x"], "output": [1] * 9}, None] * 300
    (run.folder / "summary.json").write_text(json.dumps(run.summary | {"layers": forged}))
    show(browser, lockstep, run.folder)
    assert (
        browser.evaluate("document.querySelectorAll('.layers .name')[1].textContent") == AWKWARD[0]
    )
    assert "the first 500 of 600" in browser.evaluate("document.body.textContent")

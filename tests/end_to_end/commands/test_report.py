"""Where reports are written, and what stops them. The peer tests look at them in a browser."""

import json
import re
import shutil

import pytest

from harness import assert_mentions, small
from language import language_recipe


@pytest.fixture
def run(lockstep):
    return lockstep.run(small(), "parallel.devices=1")


def text_of(page):
    body = page.read_text().partition("<main>")[2]
    assert not re.search(r"\b(nan|inf)\b", body)
    return " ".join(re.sub(r"<[^>]*>", " ", body).split())


def test_where_the_page_goes(lockstep, run):
    page = run.folder / "report.html"
    of_the_run = page.read_bytes()
    page.unlink()
    assert str(page) in lockstep("report", run.folder).stdout
    assert page.read_bytes() == of_the_run
    lockstep("report", run.folder, "--out", "new/page.html")
    assert (lockstep.folder / "new/page.html").read_bytes() == of_the_run
    lockstep("report", run.folder, shutil.copytree(run.folder, lockstep.fresh("copy")))
    assert "2 of 2 finished" in text_of(lockstep.folder / "report.html")


def test_a_diverged_run_has_a_page(lockstep):
    run = lockstep.run(small(optimizer="sgd"), "lr.base=1e30", "train.clip_norm=off", status=1)
    assert f"not finite at step {run.summary['diverged_step']}" in text_of(
        run.folder / "report.html"
    )


def test_a_language_model_shows_perplexity(lockstep):
    recipe = language_recipe(lockstep, "gpt2")
    recipe["data"]["valid"] = recipe["data"]["train"]
    text = text_of(lockstep.run(recipe, "train.duration=2 steps").folder / "report.html")
    assert_mentions(text, "Validation perplexity", "Perplexity validation", "Tokens a second")


def test_a_run_in_progress(lockstep, run):
    last = run.metrics("valid")[-1]
    (run.folder / "summary.json").unlink()
    metrics = run.folder / "metrics.jsonl"
    with metrics.open("a") as file:
        file.write('{"split": "valid", "step": 11, "loss": 0.12')
    lockstep("report", run.folder)
    text = text_of(run.folder / "report.html")
    assert_mentions(text, "unfinished", f"Validation loss {last['loss']:.4f}", "10 steps")
    metrics.write_text("")
    lockstep("report", run.folder)
    assert "0 steps" in text_of(run.folder / "report.html")


def test_the_layout_of_a_line_does_not_matter(lockstep, run):
    page, metrics = run.folder / "report.html", run.folder / "metrics.jsonl"
    before = page.read_bytes()
    lines = [json.loads(line) | {"note": ["a"]} for line in metrics.read_text().splitlines()]
    metrics.write_text("\n".join(json.dumps(line, sort_keys=True) for line in lines))
    lockstep("report", run.folder)
    assert page.read_bytes() == before


def test_a_long_run_gives_a_small_page(lockstep, run):
    line = '{"split": "train", "step": %d, "samples": %d, "loss": %d, "training_seconds": %d}\n'
    lines = (line % (step, 20 * step, 1 + step * step % 97, step) for step in range(1, 100_001))
    (run.folder / "metrics.jsonl").write_text("".join(lines))
    (run.folder / "summary.json").unlink()
    lockstep("report", run.folder)
    assert (run.folder / "report.html").stat().st_size < 100_000
    assert "100,000 steps" in text_of(run.folder / "report.html")


def test_a_page_that_cannot_be_written_does_not_fail_the_run(lockstep, run):
    (run.folder / "summary.json").unlink()
    (run.folder / "report.html.partial").mkdir()
    assert re.search(r"warning: .*report\.html", lockstep("resume", run.folder).stderr)
    assert run.summary["status"] == "finished"
    assert not (run.folder / "report.html").exists()


def test_wrong_input_is_refused_and_loses_nothing(lockstep, run):
    def refusal(*words):
        return lockstep("report", *words, status=2).stderr

    page = (run.folder / "report.html").read_bytes()
    assert_mentions(refusal(), "needs a folder")
    assert_mentions(refusal(run.folder, "absent"), "absent", "No such file")
    assert_mentions(refusal(lockstep.folder), "not a run folder", "sweep")
    assert_mentions(refusal(*["."] * 2001), "limit of 2000")
    assert_mentions(refusal(run.folder, "--out", "."), "a folder", "--out")
    weights = run.weights
    assert_mentions(refusal(run.folder, "--out", run.folder / "model.safetensors"), "is kept")
    assert run.weights == weights
    scale = lockstep.fresh("scale", make=True)
    (scale / "scale.json").write_text("{")
    assert_mentions(refusal(scale), "scale.json", "damaged")
    (run.folder / "metrics.jsonl").write_text('{}\n{"split": "train", "step": 1, "lo\n')
    assert_mentions(refusal(run.folder), "metrics.jsonl:2", "remove the line")
    assert (run.folder / "report.html").read_bytes() == page

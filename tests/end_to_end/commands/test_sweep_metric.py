"""A sweep ranks only by a score that means the same in all its trials."""

import json
import math
import signal
from pathlib import Path

import pytest
from jobs import wait_until

from harness import assert_mentions, small

LINES = [f"{who} {does} the boat by the mill." for who in ("Rooks", "Voles") for does in "abcdefg"]
STILL = {"batch": {"global": 2}, "lr": {"base": 0}, "train": {"duration": "1 step"}}
GPT2 = {"type": "gpt2", "n_layer": 1, "n_embd": 16, "n_head": 1, "n_positions": 16}
ROBERTA = {"type": "roberta", "num_hidden_layers": 1, "hidden_size": 16, "num_attention_heads": 1}
VOCABULARIES = "model.vocab_size=264,290"


def text(lockstep, model):
    files = {name: lockstep.file("\n".join(LINES).encode() + b"\n", ".txt") for name in "tv"}
    data = {"format": "text", "train": files["t"], "valid": files["v"], "sequence_length": 16}
    return STILL | {"data": data, "model": model | {"vocab_size": 290}}


def sweep(lockstep, recipe, *words, status=0):
    out = lockstep.fresh("sweep")
    result = lockstep(
        "sweep", lockstep.recipe(recipe), *words, "--out", out, "--json", status=status
    )
    assert out.exists() == (status == 0)
    return result.stderr if status else json.loads(result.stdout)


def test_tokenizers_are_ranked_by_bits_per_byte(lockstep):
    """Untrained, a model spends log2(vocabulary) bits a token, and the larger has fewer tokens."""
    found = sweep(lockstep, text(lockstep, GPT2), VOCABULARIES)
    assert (found["metric"], found["higher_is_better"]) == ("valid bits per byte", False)
    assert [int(entry["values"]["model.vocab_size"]) for entry in found["ranked"]] == [290, 264]
    valid = lockstep.run(text(lockstep, GPT2)).summary["valid"]
    bits = valid["loss"] * valid["targets"] / math.log(2)
    assert valid["bits_per_byte"] == pytest.approx(bits / sum(len(line) + 1 for line in LINES))
    assert found["ranked"][0]["mean"] == pytest.approx(valid["bits_per_byte"])
    assert sweep(lockstep, text(lockstep, GPT2), "lr.base=0,1e-3")["metric"] == "valid loss"


@pytest.mark.parametrize(
    ("model", "words", "mentions"),
    [
        (
            GPT2,
            [VOCABULARIES, "train.best_by=accuracy"],
            ["tokens", "bits per byte", "best_by=loss"],
        ),
        (GPT2, [VOCABULARIES, "data.valid=null"], ["train loss", "bits per byte", "data.valid"]),
        (ROBERTA, [VOCABULARIES], ["tokens", "a sweep for each"]),
        (ROBERTA, ["data.mask_rate=0.1,0.4"], ["data.mask_rate", "a sweep for each"]),
    ],
)
def test_text_that_does_not_compare_is_refused(lockstep, model, words, mentions):
    assert_mentions(sweep(lockstep, text(lockstep, model), *words, status=2), *mentions)


@pytest.mark.parametrize(
    ("words", "mentions", "remedy"),
    [
        (["loss.class_weights=[1,1,1,1],[9,1,1,1]"], ["class_weights"], "train.best_by=accuracy"),
        (["data.valid=null", "loss.label_smoothing=0,0.2"], ["smoothing"], "data.valid"),
        (["data.valid=null", "model.layers[5].dropout.rate=0,0.5"], ["dropout"], "data.valid"),
        (["data.valid=null", "data.augment=[],[random_flip]"], ["augmentation"], "data.valid"),
    ],
)
def test_the_refusal_names_a_metric_that_would_do(lockstep, words, mentions, remedy):
    recipe = small(train={"duration": "1 step"})
    assert_mentions(sweep(lockstep, recipe, *words, status=2), *mentions, remedy)
    mended = [words[-1]] if remedy == "data.valid" else [*words, remedy]
    assert len(sweep(lockstep, recipe, *mended)["ranked"]) == 2


@pytest.mark.parametrize("axis", ["data.valid=10%,30%", "data.samples=80,120"])
def test_scores_on_different_samples_are_not_ranked(lockstep, axis):
    assert_mentions(sweep(lockstep, small(), axis, status=2), "validation samples", "data.valid")


def test_splits_are_repeats_that_every_setting_shares(lockstep):
    axes = ["data.split_seed=1,2", "seed=1,2", "lr.base=0,0.01", "train.duration=1 step"]
    ranked = sweep(lockstep, small(), *axes)["ranked"]
    assert [(list(entry["values"]), entry["count"]) for entry in ranked] == [(["lr.base"], 4)] * 2


@pytest.mark.parametrize("changed", ["data", "weights"])
def test_a_file_that_changes_between_trials_stops_the_sweep(lockstep, changed):
    recipe = text(lockstep, GPT2)
    recipe["model"]["weights"] = str(lockstep.run(recipe).folder)
    path = Path(recipe["data"]["train"])
    if changed == "weights":
        path = Path(recipe["model"]["weights"], "model.safetensors")
    out, content = lockstep.fresh("sweep"), path.read_bytes()
    words = ["sweep", lockstep.recipe(recipe), "seed=1,2,3,4,5,6", "parallel.devices=1"]
    words += ["train.duration=200 steps", "--out", out]
    with lockstep.start(*words) as process:
        wait_until((out / "trial-000/summary.json").exists)
        process.send_signal(signal.SIGSTOP)
        path.write_bytes(content[:-4] + b"abc\n")
        process.send_signal(signal.SIGCONT)
        message = process.communicate()[1]
    assert process.returncode == 2
    assert_mentions(message.splitlines()[-1], "the sweep has stopped", path.name, "changed")
    assert not (out / "trial-005").exists()

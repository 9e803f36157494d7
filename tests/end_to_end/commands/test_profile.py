"""`run --profile`. No test depends on how fast the machine is."""

import json

import pytest
from devices import test_mpi
from promise import outcome
from test_timing import laps_by_device, on

from harness import SMALL, Run, plain
from language import language_recipe

SPENT_OUTSIDE_CALLS = {"input", "between calls", "between steps"}
SPENT_WITH_OTHERS = {"waiting", "reduction", "sharing weights"}


def profile_of(run):
    return json.loads((run.folder / "profile.json").read_text())


def by_name(entries):
    return {entry["name"]: entry for entry in entries}


def check_sums(profile):
    step, rows = profile["step"], profile["rows"]
    peaks = profile["peak_flops_per_second"], profile["peak_bytes_per_second"]
    for entries in (rows, profile["kinds"]):
        for key in ("calls", "seconds", "share", "flops", "bytes", "floor_seconds"):
            assert sum(entry[key] for entry in entries) == pytest.approx(step[key])
        gaps = [entry["seconds"] - entry["floor_seconds"] for entry in entries]
        assert gaps == sorted(gaps, reverse=True)
    for row in rows:
        floor = max(row["flops"] / peaks[0], row["bytes"] / peaks[1])
        assert row["floor_seconds"] == pytest.approx(floor)
        assert row["share"] == pytest.approx(row["seconds"] / step["seconds"])
    kinds = by_name(profile["kinds"])
    promised = {"accumulate", "add_stats", "reduction", "overflow_check", "dequantize"} & set(kinds)
    assert profile["promise_share"] == pytest.approx(sum(kinds[k]["share"] for k in promised))
    assert profile["promise_share"] == pytest.approx(sum(profile["promise"].values()))


@pytest.mark.parametrize(
    ("gpus", "setting"),
    [
        (0, "parallel.mode=threads"),
        (0, "parallel.mode=processes"),
        (0, "train.precision=bf16"),
        (2, "parallel.transport=nccl"),
        (2, "parallel.transport=host"),
    ],
)
def test_a_profile_changes_no_bit_and_accounts_for_all_of_a_step(lockstep, gpus, setting):
    lockstep = on(lockstep, gpus)
    words = ["parallel.devices=2", "train.duration=5 steps", "train.eval_every=3 steps", setting]
    run = lockstep.run(SMALL, *words, "--profile", "--trace")
    unprofiled = lockstep.run(SMALL, *words)
    assert outcome(run) == outcome(unprofiled)
    assert not (unprofiled.folder / "profile.json").exists()

    profile = profile_of(run)
    check_sums(profile)
    assert (profile["steps"], profile["devices"]) == (3, 2)
    kinds = by_name(profile["kinds"])
    assert {name for name in kinds if not kinds[name]["calls"]} == (
        SPENT_OUTSIDE_CALLS | SPENT_WITH_OTHERS
    )
    assert (kinds["conv"]["calls"], kinds["adamw"]["calls"]) == (2.5, 1)

    laps = [lap for device in laps_by_device(run).values() for lap in device]
    assert sum(lap["name"] == "compute" for lap in laps) == 25
    counted = [lap for lap in laps if lap["args"]["step"] > 2 and lap["name"] != "between steps"]
    microseconds = sum(lap["dur"] for lap in counted) / 3 / 2
    assert profile["step"]["seconds"] * 1e6 == pytest.approx(microseconds, abs=0.2)
    assert f"The promise costs {100 * profile['promise_share']:.1f}% of a step" in run.result.stdout
    assert "conv in 0: 4x8x8x3 8x3x3x3 -> 4x8x8x8" in run.result.stdout


@test_mpi.pytestmark
def test_under_mpirun_one_rank_reports_for_all(lockstep):
    run = lockstep.run(SMALL, "--profile", prefix=test_mpi.mpirun(ranks=2))
    assert run.weights == lockstep.run(SMALL, "parallel.devices=1").weights
    assert run.result.stdout.count("The promise costs") == 1
    check_sums(profile_of(run))
    assert by_name(profile_of(run)["kinds"])["conv"]["calls"] == 2.5


def test_counts_for_images_follow_the_formulas(lockstep):
    same = {"conv": {"channels": 3, "kernel": 3, "padding": 1, "bias": False}}
    strided = {"conv": {"channels": 5, "kernel": 1, "stride": 2, "bias": False}}
    layers = [same, same, strided, "flatten", {"linear": {"features": 4, "bias": False}}]
    data = {"format": "synthetic", "samples": 8, "size": 8, "channels": 3, "classes": 4}
    run = lockstep.run(plain(data, layers), "parallel.devices=1", "--profile")
    profile = profile_of(run)
    rows = {(row["name"], *sorted(row["layers"])): row for row in profile["rows"]}

    def assert_counts(key, calls, flops, floats):
        row = rows[key]
        assert (row["calls"], row["flops"], row["bytes"]) == (
            calls,
            calls * flops,
            calls * floats * 4,
        )

    # Four micro-batches of two samples. The first layer's input takes no gradient.
    pixels = 2 * 8 * 8
    products, floats = 2 * pixels * 3 * 27, 2 * pixels * 3 + 3 * 27
    assert_counts(("conv", "0", "1"), 8, products, floats)
    assert_counts(("conv_weight_gradient", "0", "1"), 8, products, floats)
    assert_counts(("conv_input_gradient", "1"), 4, products, floats)
    # The strided one reads a quarter of its input, but writes all of that input's gradient.
    kept = pixels // 4
    assert_counts(("conv", "2"), 4, 2 * kept * 3 * 5, kept * (3 + 5) + 15)
    assert_counts(("conv_input_gradient", "2"), 4, 2 * kept * 3 * 5, pixels * 3 + kept * 5 + 15)
    kinds = by_name(profile["kinds"])
    assert kinds["matmul"]["flops"] == 3 * 2 * 8 * 80 * 4
    assert profile["step"]["flops"] == 8 * lockstep.plan(plain(data, layers))["flops_per_sample"]
    assert not SPENT_WITH_OTHERS & set(kinds)


@pytest.mark.parametrize(("family", "gpus"), [("roberta", 0), ("gpt2", 0), ("roberta", 1)])
def test_text_counts_only_its_tokens_and_targets_on_any_rung(lockstep, family, gpus):
    """Each step is the whole of four lines, and the tokenizer knows only bytes."""
    lockstep, lengths = on(lockstep, gpus), [2, 3, 8, 18]
    text = "".join("abcdefghijklmnopqrstuvwxyz"[:length] + "\n" for length in lengths)
    data = {"format": "text", "train": lockstep.file(text.encode()), "split": "lines"}
    recipe = language_recipe(lockstep, family, data=data, batch={"global": 4, "micro": 2})
    words = 261 if family == "roberta" else 257
    settings = [f"model.vocab_size={words}", "parallel.devices=1"]
    run = lockstep.run(recipe, *settings, "--profile")
    assert run.weights == lockstep.run(recipe, *settings).weights
    profile = profile_of(run)
    check_sums(profile)

    if family == "roberta":
        pairs = sum((length + 2) ** 2 for length in lengths)
        targets = pytest.approx(sum(lengths) * 0.15, abs=len(lengths) / 2)
    else:
        pairs = sum(length * (length + 1) // 2 for length in lengths)
        targets = pytest.approx(sum(lengths))
    (attention,) = (row for row in profile["rows"] if row["name"] == "attention")
    assert (attention["calls"], len(attention["layers"])) == (4, 2)
    assert attention["flops"] == 2 * 4 * pairs * 16
    kinds = by_name(profile["kinds"])
    assert kinds["attention_gradient"]["flops"] == 2 * attention["flops"]
    assert kinds["vocabulary_loss"]["flops"] / (3 * 2 * 16 * words) == targets


def test_a_resumed_run_profiles_its_own_steps(lockstep):
    paused = lockstep.run(SMALL, "--steps", "3", "--profile")
    assert profile_of(paused)["steps"] == 2
    resumed = Run(paused.folder, lockstep("resume", paused.folder, "--profile"))
    assert profile_of(resumed)["steps"] == 5
    assert resumed.weights == lockstep.run(SMALL).weights

"""`diff` and `verify`."""

import json
import shutil

import pytest

from harness import (
    BUNDLED_LIBRARIES,
    ROOT,
    SMALL,
    Lockstep,
    Run,
    assert_mentions,
    plain,
    samples,
    small,
)

SELDOM = "train.log_every=never"


def diff(lockstep, one, other):
    return json.loads(lockstep("diff", one.folder, other.folder, "--json").stdout)


def keys(differences):
    return {entry["key"] for entry in differences}


def test_devices_and_logging_do_not_affect_the_result(on_each_backend):
    one = on_each_backend.run(SMALL, "parallel.devices=1")
    other = on_each_backend.run(SMALL, "parallel.devices=2", SELDOM)
    found = diff(on_each_backend, one, other)
    assert (found["verdict"], found["bearing"]) == ("same", [])
    assert keys(found["not_bearing"]) >= {"parallel.devices", "train.log_every"}
    assert (found["last_same_step"], found["first_different_step"]) == (10, None)


def test_the_parting_step_is_found_though_it_was_not_logged(lockstep):
    def dropping(step):
        rate = {"base": 0.01, "schedule": "step", "milestones": [f"{step} steps"]}
        return lockstep.run(small(lr=rate), SELDOM)

    one, other = dropping(6), dropping(8)
    found = diff(lockstep, one, other)
    assert found["verdict"] == "different"
    assert [entry["key"].partition("[")[0] for entry in found["bearing"]] == ["lr.milestones"]
    assert (found["last_same_step"], found["first_different_step"]) == (6, 7)
    assert "diverge at step 7" in lockstep("diff", one.folder, other.folder).stdout

    hashes = other.folder / "steps.bin"
    known = hashes.read_bytes()
    hashes.write_bytes(known[:8] + bytes(8 * 8) + known[-8:])
    assert "after step 1 and by step 10" in lockstep("diff", one.folder, other.folder).stdout

    hashes.unlink()
    said = lockstep("diff", one.folder, other.folder).stdout
    assert "B has no steps.bin" in said
    assert "The final weights differ." in said


def test_data_counts_by_its_content_and_not_its_path(lockstep):
    inputs, labels = samples(32, [4])

    def train(inputs):
        recipe = plain(lockstep.arrays(train=(inputs, labels)), [{"linear": 3}])
        return lockstep.run(recipe, "train.duration=1 epoch")

    one, moved = train(inputs), train(inputs)
    found = diff(lockstep, one, moved)
    assert (found["verdict"], found["bearing"]) == ("same", [])
    assert "data.train.images" in keys(found["not_bearing"])

    inputs[20] += 1
    found = diff(lockstep, one, train(inputs))
    assert keys(found["bearing"]) >= {"data.train.images", "data fingerprint"}
    assert found["first_different_step"] == 3


def test_other_starting_weights_under_one_name_are_found(lockstep):
    start = lockstep.fresh("start", ".safetensors")
    runs = []
    for seed in (1, 2):
        start.write_bytes(lockstep.run(SMALL, f"seed={seed}").weights)
        runs.append(lockstep.run(SMALL, f"model.weights={start}"))
    assert keys(diff(lockstep, *runs)["bearing"]) == {"starting weights"}
    lockstep("report", *(run.folder for run in runs))
    assert "the starting weights" in (lockstep.folder / "report.html").read_text()


def test_the_back_end_counts_even_where_the_recipe_says_auto(lockstep):
    found = diff(lockstep, lockstep.run(SMALL), lockstep.simulating(1).run(SMALL))
    assert keys(found["bearing"]) >= {"back end", "device", "libraries"}


def test_the_build_counts_on_gpus(lockstep):
    gpus = lockstep.simulating(1)
    one = gpus.run(SMALL)
    assert one.summary["portable"] is False
    gpus.binary = gpus.rebuilt()
    assert keys(diff(lockstep, one, gpus.run(SMALL))["bearing"]) == {"build"}


def test_the_source_always_counts(lockstep):
    one = lockstep.run(SMALL)
    lockstep.binary = lockstep.rebuilt(other_source=True)
    lockstep.env |= BUNDLED_LIBRARIES
    assert "source" in keys(diff(lockstep, one, lockstep.run(SMALL))["bearing"])


def test_a_folder_that_does_not_say_so_is_not_portable(lockstep):
    old = Run(ROOT / "tests/formats/2/run", None)
    assert "build" in keys(diff(lockstep, old, lockstep.run(SMALL))["bearing"])


def test_a_resumed_run_is_known_at_every_step(lockstep):
    paused = lockstep.run(SMALL, SELDOM, "--steps=4")
    whole = lockstep.run(SMALL, SELDOM)
    found = diff(lockstep, paused, whole)
    assert (found["verdict"], found["last_same_step"]) == ("same_so_far", 4)
    lockstep("resume", paused.folder)
    assert (paused.folder / "steps.bin").read_bytes() == (whole.folder / "steps.bin").read_bytes()


def test_a_folder_of_format_1_opens_and_is_said_to_lack_its_steps(lockstep):
    old = Run(ROOT / "tests/formats/1/run", None)
    found = diff(lockstep, old, old)
    assert (found["verdict"], found["bearing"], found["last_same_step"]) == ("unknown", [], None)
    assert "A has no steps.bin" in lockstep("diff", old.folder, old.folder).stdout
    assert "A has no steps.bin" in lockstep("verify", old.folder, status=1).stdout


def test_a_folder_of_format_2_is_compared_step_by_step(lockstep):
    old = Run(ROOT / "tests/formats/2/run", None)
    assert diff(lockstep, old, old)["last_same_step"] == 5


def test_diff_needs_two_runs(lockstep):
    run = lockstep.run(SMALL)
    assert "two run folders" in lockstep("diff", run.folder, status=2).stderr
    sweep = lockstep.fresh("sweep")
    lockstep("sweep", lockstep.recipe(SMALL), "seed=1,2", "--out", sweep)
    assert "trial-000" in lockstep("diff", run.folder, sweep, status=2).stderr
    lockstep("diff", run.folder, sweep / "trial-000")
    assert "nowhere" in lockstep("diff", run.folder, "nowhere", status=2).stderr


def verify(lockstep, run, *words, status=0):
    scratch = lockstep.fresh("scratch", make=True)
    env = {"TMPDIR": str(scratch)}
    result = lockstep("verify", run.folder, *words, "--json", status=status, env=env)
    assert not list(scratch.iterdir())
    return json.loads(result.stdout)


def test_verify_repeats_a_run_on_other_devices(on_each_backend):
    run = on_each_backend.run(SMALL, "parallel.devices=1")
    found = verify(on_each_backend, run, "parallel.devices=3", "parallel.mode=processes")
    assert found["verdict"] == "same"
    assert {"key": "devices used", "a": "1", "b": "3"} in found["not_bearing"]
    assert verify(on_each_backend, run, "--steps=3")["last_same_step"] == 3


def test_verify_notices_changed_weights_and_data(lockstep):
    inputs, labels = samples(8, [4])
    data = lockstep.arrays(train=(inputs, labels))
    run = lockstep.run(plain(data, [{"linear": 3}]))
    weights = run.weights
    (run.folder / "model.safetensors").write_bytes(weights[:-1] + bytes([weights[-1] ^ 1]))
    assert verify(lockstep, run, status=1)["verdict"] == "different"

    (run.folder / "model.safetensors").write_bytes(weights)
    shutil.copy(lockstep.array(inputs + 1), data["train"]["images"])
    assert keys(verify(lockstep, run, status=1)["bearing"]) == {"data fingerprint"}


@pytest.mark.parametrize(("words", "status"), [(["--steps=4"], 0), (["lr.base=1e30"], 1)])
def test_verify_repeats_a_run_that_did_not_finish(lockstep, words, status):
    run = lockstep.run(SMALL, *words, status=status)
    found = verify(lockstep, run)
    assert (found["verdict"], found["last_same_step"]) == ("same_so_far", run.summary["steps"])


def test_verify_repeats_an_extended_run_from_its_parent(lockstep):
    longer = Run(lockstep.fresh("longer"), None)
    lockstep(
        "resume", lockstep.run(SMALL).folder, "train.duration=14 steps", "--out", longer.folder
    )
    assert verify(lockstep, longer)["verdict"] == "same"


def test_verify_of_an_extension_needs_its_own_steps_and_the_same_start(lockstep):
    parent = lockstep.run(SMALL, "--steps=4")
    lockstep("resume", parent.folder.name, "train.duration=14 steps", "--out", "longer")
    longer = Run(lockstep.folder / "longer", None)
    elsewhere = Lockstep(lockstep.fresh("elsewhere", make=True))
    assert verify(elsewhere, longer, "--steps=5")["last_same_step"] == 5
    refusal = lockstep("verify", longer.folder, "--steps=4", status=2).stderr
    assert_mentions(refusal, "up to 4", "extends")
    lockstep("resume", parent.folder)
    assert_mentions(lockstep("verify", longer.folder, status=2).stderr, "from step 4", "newest")


def test_verify_refuses_to_make_another_run(lockstep):
    refusal = lockstep("verify", lockstep.run(SMALL).folder, "lr.base=1", status=2).stderr
    assert_mentions(refusal, "lr.base", "another run")

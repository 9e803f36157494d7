"""hf:// in a recipe, against a stand-in for the hub."""

import contextlib
import json
import os
import shutil
import threading

import numpy as np
import pytest

from harness import Lockstep, assert_mentions, read_tensors, tensor_file
from language import language_recipe
from mock_hub import Faults, MockHub, file_hash

WEIGHTS = "model.safetensors"
TOKEN = "hf_madeUpForThisTest"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A GPT-2 as transformers saves it, large enough for its download to be announced."""
    lockstep = Lockstep(tmp_path_factory.mktemp("model"))
    recipe = language_recipe(lockstep, "gpt2")
    folder = lockstep.export(
        lockstep.run(
            recipe, "model.n_positions=16384", "train.duration=2 steps", "data.sequence_length=8"
        )
    )
    unwanted = {"pytorch_model.bin": b"a pickle", "README.md": b"a card"}
    return {path.name: path.read_bytes() for path in folder.iterdir()} | unwanted


@pytest.fixture
def hub(lockstep, files):
    with contextlib.closing(MockHub(lockstep.folder / "hf")) as hub:
        hub.publish(files)
        lockstep.env = hub.environment(lockstep.env)
        yield hub


@pytest.fixture
def recipe(lockstep, hub):
    recipe = language_recipe(lockstep, "gpt2", model={"weights": hub.reference})
    recipe["data"]["sequence_length"] = 8
    recipe["train"]["duration"] = "2 steps"
    return recipe


def cached(hub, name=WEIGHTS):
    return (hub.folder / "snapshots" / hub.refs["main"] / name).read_bytes()


def failure(lockstep, recipe):
    return lockstep("plan", lockstep.recipe(recipe), status=1).stderr


def changed(files):
    return files | {WEIGHTS: files[WEIGHTS][:-4] + np.float32(0.5).tobytes()}


def test_a_run_pins_its_commit_and_equals_one_from_a_folder(lockstep, hub, recipe, files):
    commit = hub.refs["main"]
    run = lockstep.run(recipe, "parallel.devices=2")
    assert run.recipe["model"]["weights"] == f"{hub.reference}@{commit}"
    assert run.recipe["data"]["tokenizer"] == f"{hub.reference}@{commit}"
    assert "warning" not in run.result.stderr
    assert "\r" not in run.result.stderr
    assert run.result.stderr.count("downloading") == 1
    assert hub.transfers() == [0]
    assert not [r for r in hub.requests if r.path.endswith((".bin", ".md"))]

    folder = lockstep.fresh("folder", make=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    assert lockstep.run(recipe, f"model.weights={folder}").weights == run.weights

    hub.publish(changed(files))
    hub.requests.clear()
    assert lockstep.run(run.folder / "recipe.yaml").weights == run.weights
    assert hub.requests == []
    assert lockstep.run(recipe).weights != run.weights


def test_a_run_is_used_and_resumed_without_the_hub_or_its_cache(lockstep, hub, recipe):
    whole = lockstep.run(recipe)
    run = lockstep.run(recipe, "--steps=1")
    shutil.rmtree(hub.home)
    hub.requests.clear()
    lockstep("resume", run.folder)
    assert run.weights == whole.weights
    assert run.recipe["model"] == whole.recipe["model"]
    lockstep.score(run)
    lockstep.export(run)
    lockstep("predict", run.folder, "the river")
    assert hub.requests == []


def test_a_run_without_a_checkpoint_fetches_its_weights_again(lockstep, hub, recipe):
    whole = lockstep.run(recipe)
    begun = lockstep.fresh("run", make=True)
    for name in ["recipe.yaml", "config.json", "tokenizer.json"]:
        shutil.copy(whole.folder / name, begun)
    for name in ["metrics.jsonl", "steps.bin"]:
        (begun / name).touch()
    shutil.rmtree(hub.home)
    lockstep("resume", begun)
    assert (begun / WEIGHTS).read_bytes() == whole.weights


def test_a_sweep_downloads_once(lockstep, hub, recipe):
    out = lockstep.fresh("sweep")
    lockstep("sweep", lockstep.recipe(recipe), "lr.base=0.01,0.02", "--out", out)
    texts = [path.read_text() for path in out.glob("*/recipe.yaml")]
    assert [f"{hub.reference}@{hub.refs['main']}" in text for text in texts] == [True, True]
    assert hub.transfers() == [0]


def test_revisions_variables_renamed_models_and_tokenizers(lockstep, hub, recipe, files):
    commit = hub.publish(changed(files), "refs/pr/1")
    hub.renamed["tiny"] = hub.repository
    for weights in [f"{hub.reference}@refs/pr/1", f"${{UNSET:-hf://tiny@{commit}}}"]:
        run = lockstep.run(recipe | {"model": {"weights": weights}})
        assert run.recipe["model"]["weights"].endswith(f"@{commit}")
    assert (hub.folder / "refs/refs/pr/1").read_text() == commit

    hub.requests.clear()
    run = lockstep.run(language_recipe(lockstep, "gpt2"), f"data.tokenizer={hub.reference}")
    assert run.recipe["data"]["tokenizer"] == f"{hub.reference}@{hub.refs['main']}"
    assert not [r for r in hub.requests if "safetensors" in r.path]


def test_shards(lockstep, hub, recipe, files):
    whole = lockstep.run(recipe)
    tensors = read_tensors(hub.folder / "snapshots" / hub.refs["main"] / WEIGHTS)
    places = {name: f"model-{i % 2}.safetensors" for i, name in enumerate(tensors)}
    rest = {name: content for name, content in files.items() if name != WEIGHTS}
    for shard in set(places.values()):
        rest[shard] = tensor_file({n: tensors[n] for n in tensors if places[n] == shard})

    def publish(places):
        hub.publish(rest | {f"{WEIGHTS}.index.json": json.dumps({"weight_map": places}).encode()})

    publish(places)
    assert lockstep.run(recipe).weights == whole.weights
    publish({"a": "../../../../escaped"})
    assert_mentions(lockstep.refusal(recipe), "plain name")
    assert not [r for r in hub.requests if "escaped" in r.path]


@pytest.mark.parametrize("place", ["variable", "file"])
def test_a_token_goes_only_to_the_hub(lockstep, hub, recipe, place):
    hub.token = TOKEN
    assert_mentions(lockstep.refusal(recipe), "gated", "HF_TOKEN")
    withheld = {"HF_TOKEN": TOKEN, "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    assert_mentions(lockstep.refusal(recipe, env=withheld), "gated")
    for wrong in [TOKEN + "x", TOKEN + "\r\nHost: x"]:
        message = lockstep.refusal(recipe, env={"HF_TOKEN": wrong})
        assert "token" in message
        assert TOKEN not in message

    if place == "file":
        hub.home.mkdir(exist_ok=True)
        (hub.home / "token").write_text(TOKEN + "\n")
    hub.requests.clear()
    run = lockstep.run(recipe, env={"HF_TOKEN": TOKEN} if place == "variable" else {})
    sent = {(request.is_storage, request.authorization) for request in hub.requests}
    assert sent == {(False, f"Bearer {TOKEN}"), (True, None)}
    assert TOKEN not in run.result.stdout + run.result.stderr
    written = [p for p in lockstep.folder.rglob("*") if p.is_file() and p.name != "token"]
    assert [path for path in written if TOKEN.encode() in path.read_bytes()] == []


def test_a_cut_transfer_goes_on(lockstep, hub, recipe, files):
    hub.faults = Faults(cut_after=300_000, limit=600_000)
    assert_mentions(failure(lockstep, recipe), WEIGHTS, "stopped after 585.9 KiB", "again")
    assert hub.transfers()[:3] == [0, 300_000, 600_000]
    assert not (hub.folder / "refs").exists()
    hub.faults = Faults()
    hub.requests.clear()
    lockstep.plan(recipe)
    assert hub.transfers() == [600_000]
    assert cached(hub) == files[WEIGHTS]


@pytest.mark.parametrize(
    ("left", "faults", "transfers"),
    [
        (lambda whole: whole[:100], Faults(ignores_ranges=True), [100]),
        (lambda whole: bytes(100), Faults(), [100, 0]),
        (lambda whole: whole + b"more", Faults(), [0]),
        (lambda whole: whole, Faults(), []),
    ],
)
def test_what_an_earlier_download_left(lockstep, hub, recipe, files, left, faults, transfers):
    partial = hub.folder / "blobs" / f"{file_hash(WEIGHTS, files[WEIGHTS])}.incomplete"
    partial.parent.mkdir(parents=True)
    partial.write_bytes(left(files[WEIGHTS]))
    hub.faults = faults
    lockstep.plan(recipe)
    assert hub.transfers() == transfers
    assert cached(hub) == files[WEIGHTS]
    assert not partial.exists()


@pytest.mark.parametrize("garble", [lambda blob: blob[:-1] + b"?", lambda blob: blob * 2])
def test_a_wrong_hash_keeps_a_file_out_of_the_cache(lockstep, hub, recipe, garble):
    hub.faults = Faults(garble=garble)
    assert_mentions(failure(lockstep, recipe), WEIGHTS, "hash")
    assert max(len(path.name) for path in (hub.folder / "blobs").iterdir()) == 40


def test_a_small_file_is_checked_too(lockstep, hub, recipe, files):
    hub.blobs[file_hash("config.json", files["config.json"])] += b" "
    assert_mentions(failure(lockstep, recipe), "config.json", "hash")


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        ({"X-Linked-ETag": "../../../../escaped"}, "commit and hash"),
        ({"X-Repo-Commit": "../../../../escaped", "X-Linked-Size": "1"}, "commit and hash"),
        ({"Location": "file:///nonexistent"}, "not https"),
        ({"Location": "config.json"}, "redirects more than"),
    ],
)
def test_a_server_that_misbehaves(lockstep, hub, recipe, headers, cause):
    hub.faults = Faults(headers=headers)
    assert_mentions(failure(lockstep, recipe), cause)
    assert list(lockstep.folder.rglob("*escaped*")) == []


@pytest.mark.parametrize(
    "name",
    ["../x", "a/..", "a/b/c", "a//b", "a--b/c", "a/b@../../x", "a/b@", "a/b@x?y", "a/b c", ""],
)
def test_a_name_that_is_none(lockstep, hub, recipe, name):
    assert_mentions(lockstep.refusal(recipe, f'model.weights="hf://{name}"'), "NAME@REVISION")
    assert hub.requests == []
    assert not hub.home.exists()


def test_what_the_hub_lacks_is_explained(lockstep, hub, recipe, files):
    def refusal(weights):
        return lockstep.refusal(recipe, f"model.weights={weights}")

    assert_mentions(refusal("hf://some-org/other"), "no such model", "HF_TOKEN")
    assert_mentions(refusal(f"{hub.reference}@v9"), "no such commit, branch or tag")
    assert_mentions(refusal(f"https://example.invalid/{hub.repository}"), "web address")
    assert_mentions(lockstep.refusal(recipe, f"data.train={hub.reference}"), "only a model")
    hub.publish({name: content for name, content in files.items() if name != WEIGHTS})
    assert_mentions(refusal(hub.reference), WEIGHTS, "pickles")
    hub.publish(files | {"config.json": b'{"model_type": "mamba", "vocab_size": 9}'})
    assert_mentions(refusal(hub.reference), "mamba")
    assert hub.transfers() == []


def test_offline(lockstep, hub, recipe, files):
    offline = {"HF_HUB_OFFLINE": "1"}
    assert_mentions(lockstep.refusal(recipe, env=offline), "not in the cache", "HF_HUB_OFFLINE")
    assert hub.requests == []
    pinned = lockstep.run(recipe).recipe["model"]

    # A newer commit that was only begun does not take the whole one's place.
    hub.publish(changed(files))
    hub.faults = Faults(limit=10)
    failure(lockstep, recipe)
    hub.requests.clear()
    assert lockstep.run(recipe, env=offline).recipe["model"] == pinned
    assert hub.requests == []
    hub.faults = Faults(status=503)
    assert lockstep.run(recipe).recipe["model"] == pinned
    hub.close()
    assert lockstep.run(recipe).recipe["model"] == pinned
    shutil.rmtree(hub.home)
    assert_mentions(failure(lockstep, recipe), "not in the cache", "cannot be reached")


def test_a_second_process_waits_for_the_first(lockstep, hub, recipe):
    is_sending, may_send = threading.Event(), threading.Event()
    hub.faults = Faults(before_sending=lambda: (is_sending.set(), may_send.wait(120)))
    path, patient = lockstep.recipe(recipe), {"HF_HUB_DOWNLOAD_TIMEOUT": "120"}
    with lockstep.start("plan", path, env=patient) as first:
        assert is_sending.wait(120)
        with lockstep.start("plan", path, env=patient) as second:
            said = second.stderr.readline()
            may_send.set()
            second.communicate()
        first.communicate()
    assert_mentions(said, "waiting", WEIGHTS)
    assert (first.returncode, second.returncode, hub.transfers()) == (0, 0, [0])


def test_a_terminal_gets_a_bar(lockstep, recipe):
    screen, terminal = os.openpty()
    lockstep.plan(recipe, stderr=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):
        while more := os.read(screen, 1 << 16):
            shown += more
    os.close(screen)
    assert b"\r[" in shown
    assert b" left\033[K\r\033[K" in shown

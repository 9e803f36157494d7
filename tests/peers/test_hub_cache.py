"""Lockstep and huggingface_hub share one cache."""

import contextlib

import huggingface_hub
import pytest

from harness import small
from language import language_recipe
from mock_hub import MockHub


def test_each_finds_the_files_of_the_other(lockstep):
    recipe = language_recipe(lockstep, "gpt2")
    files = {
        path.name: path.read_bytes() for path in lockstep.export(lockstep.run(recipe)).iterdir()
    }
    with contextlib.closing(MockHub(lockstep.folder / "hf")) as hub:
        lockstep.env = hub.environment(lockstep.env)
        recipe["model"] = {"weights": hub.reference}
        options = {"cache_dir": hub.home / "hub", "endpoint": hub.url, "token": False}

        hub.publish(files)
        for name in files:
            huggingface_hub.hf_hub_download(hub.repository, name, **options)
        lockstep.plan(recipe, env={"HF_HUB_OFFLINE": "1"})
        hub.requests.clear()
        lockstep.plan(recipe)
        assert {request.method for request in hub.requests} == {"HEAD"}

        files["config.json"] += b"\n"
        commit = hub.publish(files)
        lockstep.plan(recipe)
    for name in ["config.json", "model.safetensors", "tokenizer.json"]:
        path = huggingface_hub.hf_hub_download(
            hub.repository, name, local_files_only=True, **options
        )
        assert path == str(hub.folder / "snapshots" / commit / name)
        assert (hub.folder / "snapshots" / commit / name).read_bytes() == files[name]
    scanned = huggingface_hub.scan_cache_dir(hub.home / "hub")
    assert scanned.warnings == []
    assert [len(repo.revisions) for repo in scanned.repos] == [2]


def test_a_published_model(lockstep):
    name = "timm/resnet18.a1_in1k"
    try:
        url = huggingface_hub.hf_hub_url(name, "model.safetensors")
        told = huggingface_hub.get_hf_file_metadata(url)
    except Exception as error:  # of whichever HTTP library
        pytest.skip(f"{name} cannot be downloaded: {error}")
    cache = lockstep.fresh("hub")
    recipe = small(model={"weights": f"hf://{name}"})
    run = lockstep.run(recipe, "data.size=32", "--steps=1", env={"HF_HUB_CACHE": str(cache)})
    assert run.recipe["model"]["weights"] == f"hf://{name}@{told.commit_hash}"
    blob = cache / "models--timm--resnet18.a1_in1k" / "blobs" / str(told.etag)
    assert blob.stat().st_size == told.size

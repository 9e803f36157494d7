"""Run folders of every format stay usable, and one of a later format is refused.

tests/formats/N/run was stopped after step 5 of 16, and final.safetensors beside it is
from the unbroken run. They are never made again: a new format adds a folder.
1/statistics.safetensors has the running statistics that the resumed run must end in, since they now
move once for each norm group: the release that wrote format 1 computed them, at momentum 1 - 0.9^3.
later.safetensors holds only the format number 9 and a true checksum.
"""

import json
import shutil

import numpy as np
import pytest
from jobs import checkpoints, contents, on

from harness import ROOT, Run, read_tensors, small

FORMATS = ROOT / "tests" / "formats"


@pytest.fixture(params=sorted(path.name for path in FORMATS.glob("[0-9]*")))
def kept(request):
    return FORMATS / request.param


@pytest.fixture
def old(kept, tmp_path):
    return Run(shutil.copytree(kept / "run", tmp_path / "old"), None)


def assert_near_final(run, kept):
    """Another build or processor rounds differently. A lost moment or statistic is far more."""
    found, expected = run.tensors, read_tensors(kept / "final.safetensors")
    for statistics in kept.glob("statistics.safetensors"):
        expected |= read_tensors(statistics)
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=0, atol=1e-5, equal_nan=False)


def test_the_present_format_is_kept(lockstep):
    assert (FORMATS / str(lockstep.run(small()).summary["format"])).is_dir()


def test_an_old_run_resumes(on_each_backend, old, kept):
    logged = old.metrics()
    assert "from the checkpoint of step 5" in on_each_backend("resume", old.folder, *on(3)).stderr
    assert old.metrics()[:5] == logged
    assert_near_final(old, kept)


def test_an_old_run_is_extended(lockstep, old):
    before = contents(old.folder)
    longer = Run(lockstep.fresh("run"), None)
    lockstep("resume", old.folder, "train.duration=20 steps", "--out", longer.folder)
    assert contents(old.folder) == before
    assert [line["step"] for line in longer.metrics()] == list(range(1, 21))
    lockstep("resume", old.folder)
    assert longer.series("loss")[:16] == old.series("loss")


def test_an_old_run_is_evaluated(lockstep, old):
    score = json.loads(lockstep("eval", old.folder, "--weights", "best", "--json").stdout)
    for key in ("loss", "accuracy", "samples"):
        assert score[key] == pytest.approx(old.summary["best"][key], rel=1e-5)


def test_an_old_run_predicts(on_each_backend, old):
    """A blank image leaves the convolution's outputs at zero."""
    best = read_tensors(old.folder / "best.safetensors")
    normal = -best["1.running_mean"] / np.sqrt(best["1.running_var"] + 1e-5)
    features = np.maximum(normal * best["1.weight"] + best["1.bias"], 0).repeat(4 * 4)
    blank = on_each_backend.array(np.zeros((1, 6, 6), "u1"))
    (found,) = on_each_backend.outputs(old, blank, "--weights", "best")
    assert found == pytest.approx(best["5.weight"] @ features + best["5.bias"], abs=1e-6)


def test_an_old_run_is_exported(lockstep, old):
    out = lockstep.export(old, "--weights", "best")
    best = read_tensors(old.folder / "best.safetensors")
    np.testing.assert_equal(read_tensors(out / "model.safetensors"), best)
    config = json.loads((out / "config.json").read_text())
    assert (config["num_classes"], config["pretrained_cfg"]["input_size"]) == (3, [1, 6, 6])


def test_a_later_folder_is_refused(lockstep, old):
    (old.folder / "summary.json").write_text(json.dumps(old.summary | {"format": 9}))
    before = contents(old.folder)
    for words in (
        ["resume", old.folder],
        ["resume", old.folder, "--out", "new"],
        ["eval", old.folder],
        ["predict", old.folder, "new.png"],
        ["export", old.folder, "--out", "new"],
        ["run", old.folder / "recipe.yaml", "--out", old.folder, "--resume"],
    ):
        assert f"{old.folder} has format 9" in lockstep(*words, status=2).stderr
    assert contents(old.folder) == before


def test_a_later_checkpoint_is_refused_and_not_taken_for_damaged(lockstep, old):
    newest = checkpoints(old.folder)[5]
    shutil.copy(FORMATS / "later.safetensors", newest)
    assert f"{newest} has format 9" in lockstep("resume", old.folder, status=2).stderr
    assert newest.exists()

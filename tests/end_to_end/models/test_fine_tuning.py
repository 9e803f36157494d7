"""Starting from other weights, freezing, precisions, and the recipes that are shipped."""

import json

import numpy as np
import pytest

from harness import ROOT, assert_mentions, plain, samples, small, tensor_file
from pictures import on_photos, photos, write_files
from shipped import RECIPES, write_stand_ins

NARROW = {"type": "mobilenet_v2", "width": 0.1}
SMALLEST_RESNET = ["model={type: resnet}", "batch.global=4", "model.freeze=['!(fc.*)']"]
HEAD = ["classifier.1.weight", "classifier.1.bias"]


def narrow(lockstep, *overrides, **options):
    recipe = small(model=NARROW, lr={"base": 0})
    return lockstep.run(
        recipe, "train={duration: 1 step, checkpoint_every: never}", *overrides, **options
    )


def learnt(tensors):
    return {k: v for k, v in tensors.items() if k.endswith(("weight", "bias"))}


@pytest.mark.parametrize("source", ["other classes", "no head"])
def test_a_new_head_starts_as_it_would_without_weights(lockstep, source):
    old = narrow(lockstep, "seed=5", "data.classes=7").tensors
    body = {name: tensor for name, tensor in old.items() if name not in HEAD}
    run = narrow(lockstep, lockstep.starting_from(body if source == "no head" else old))
    assert_mentions(run.result.stderr, "head", "classifier.1.weight", "new")
    assert "is not used" not in run.result.stderr
    fresh = narrow(lockstep).tensors
    np.testing.assert_equal(learnt(run.tensors), learnt(body) | {k: fresh[k] for k in HEAD})


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod."])
def test_a_head_that_fits_is_kept(lockstep, prefix):
    old = narrow(lockstep, "seed=5").tensors
    run = narrow(lockstep, lockstep.starting_from({prefix + k: v for k, v in old.items()}))
    assert "is new" not in run.result.stderr
    np.testing.assert_equal(learnt(run.tensors), learnt(old))


def test_only_the_head_may_differ(lockstep):
    old = narrow(lockstep)
    wider = narrow(lockstep, f"model.weights={old.folder}", "model.width=0.5", status=2)
    assert_mentions(wider.result.stderr, "model.width", "width 0.1")
    lacking = {k: v for k, v in old.tensors.items() if k != "features.7.conv.3.running_var"}
    run = narrow(lockstep, lockstep.starting_from(lacking), status=2)
    assert_mentions(run.result.stderr, "features.7.conv.3.running_var")


def test_weights_bring_their_normalisation_unless_one_is_stated(lockstep):
    theirs = {"mean": [0.1, 0.2, 0.3], "std": [0.4, 0.5, 0.6]}
    old = lockstep.run(small(), f"data.normalize={theirs}")
    files = {"model.safetensors": tensor_file(old.tensors)}
    files["config.json"] = json.dumps({"pretrained_cfg": theirs}).encode()
    for folder in (old.folder, lockstep.export(old), write_files(lockstep.fresh("hub"), files)):
        run = lockstep.run(small(), f"model.weights={folder}")
        assert run.recipe["data"]["normalize"] == theirs
    assert lockstep.run(run.folder / "recipe.yaml").weights == run.weights
    stated = lockstep.run(small(), f"model.weights={old.folder}", "data.normalize={std: 2}")
    assert stated.recipe["data"]["normalize"] == {"mean": 0, "std": 2}


def test_a_config_as_editors_save_it_gives_its_normalization_or_the_reason(lockstep):
    theirs = {"mean": [0.1, 0.2, 0.3], "std": [0.4, 0.5, 0.6]}
    text = json.dumps({"pretrained_cfg": theirs}, indent=1).replace("\n", "\r\n")
    files = {"model.safetensors": tensor_file(lockstep.run(small()).tensors)}

    def beside(config):
        return (
            f"model.weights={write_files(lockstep.fresh('hub'), files | {'config.json': config})}"
        )

    marked = lockstep.run(small(), beside(text.encode("utf-8-sig")))
    assert marked.recipe["data"]["normalize"] == theirs
    for config, cause in [(text.encode("utf-16"), "UTF-16"), (text[:-1].encode(), "not JSON")]:
        message = lockstep.refusal(small(), beside(config))
        assert_mentions(message, "config.json", cause, "data.normalize")


def test_a_fine_tuned_run_outlives_the_weights_that_it_started_from(lockstep):
    folder = photos(lockstep)
    recipe = on_photos(folder, valid="25%")
    old = lockstep.run(recipe, "data.normalize={mean: 0.5}")
    run = lockstep.run(recipe, f"model.weights={old.folder}", "model.freeze=[0.*]")
    (old.folder / "model.safetensors").unlink()
    assert lockstep.score(run)["loss"] == run.summary["valid"]["loss"]
    assert len(lockstep.predict(run, folder)) == 24
    assert (lockstep.export(run) / "model.safetensors").read_bytes() == run.weights
    lockstep("resume", run.folder, "train.duration=3 epochs", "--out", "longer")


def test_freezing_saves_work_and_memory(lockstep):
    recipe = small(model=NARROW)
    whole, head = lockstep.plan(recipe), lockstep.plan(recipe, "model.freeze=['!(classifier.*)']")
    assert head["parameters"] == whole["parameters"]
    assert head["parameters"] - head["frozen_parameters"] == 1280 * 4 + 4
    assert head["flops_per_sample"] < whole["flops_per_sample"] / 2
    assert head["device_bytes"] < whole["device_bytes"]


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("model.freeze=[features.1]", ["model.freeze", "features.1", ".*"]),
        ("model.freeze=['*']", ["model.freeze", "no weight to train"]),
        ("model.classes=3", ["label 3", "0 to 2"]),
        ("model.depth=50", ["depth", "resnet"]),
        ("model={type: resnet, depth: 20}", ["model.depth", "20", "50"]),
        ("batch.norm_group=1", ["norm_group"]),
        ("loss.class_weights=[1, 2]", ["loss.class_weights", "2 weights", "4 outputs"]),
        ("loss.class_weights=[1, 1, 1, -1]", ["loss.class_weights", "-1"]),
        ("loss.class_weights=[0, 0, 0, 0]", ["loss.class_weights", "0"]),
        ("loss.class_weights=even", ["loss.class_weights", "balanced"]),
    ],
)
def test_bad_settings_are_refused(lockstep, override, words):
    assert_mentions(lockstep.refusal(small(model=NARROW), override), *words)


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("model.layers=[linear: 3]", ["mse", "3", "2"]),
        ("model={type: resnet}", ["resnet", "images"]),
        ("train.best_by=accuracy", ["train.best_by", "mse"]),
        ("loss={type: mse, label_smoothing: 0.1}", ["label_smoothing", "cross_entropy"]),
    ],
)
def test_bad_regressions_are_refused(lockstep, override, words):
    data = lockstep.arrays(train=(samples(8, [5])[0], samples(8, [2])[0]))
    assert_mentions(lockstep.refusal(plain(data, [{"linear": 2}], loss="mse"), override), *words)


def test_tf32_is_refused_on_the_cpu_but_can_be_planned(lockstep):
    tf32 = "train.precision=tf32"
    assert_mentions(lockstep.refusal(small(), tf32), "train.precision", "tf32", "GPU", "fp32")
    assert any("tf32" in warning for warning in lockstep.plan(small(), tf32)["warnings"])


def test_bf16_without_its_instructions_is_announced_before_training(lockstep):
    run = lockstep.run(small(), "train.precision=bf16", env={"LOCKSTEP_CPU_ISA": "portable"})
    assert_mentions(run.result.stderr.partition("\nstep")[0], "bf16", "emulated")


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_a_recent_gpu_has_each_precision(lockstep, precision):
    run = lockstep.simulating(1).run(small(), f"train.precision={precision}", "batch.micro=10")
    assert "warning" not in run.result.stderr


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
@pytest.mark.parametrize("capabilities", ["75", "90,75"])
def test_an_older_gpu_says_what_it_lacks(lockstep, precision, capabilities):
    gpus, env = lockstep.simulating(2), {"LOCKSTEP_SIM_CAPABILITY": capabilities}
    message = gpus.refusal(small(), f"train.precision={precision}", env=env)
    if "this build starts at" in message:
        pytest.skip("this build has no kernels for compute capability 7.5")
    assert_mentions(message, "train.precision", precision, "8.0", "fp32")


def test_bf16_keeps_master_weights_in_fp32(on_each_backend):
    """Steps far below one bf16 rounding add up."""
    recipe = small(lr={"base": 0}, optimizer="adamw")
    start = on_each_backend.run(recipe).tensors["6.weight"]
    moved = on_each_backend.run(recipe, "train.precision=bf16", "lr.base=1e-6").tensors["6.weight"]
    assert 1e-6 < abs(moved - start).max() < 2e-5


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    return write_stand_ins(tmp_path_factory.mktemp("stand-ins"))


@pytest.mark.parametrize("path", RECIPES, ids=lambda path: path.stem)
def test_every_shipped_recipe_is_planned(lockstep, stand_ins, path):
    env = dict(stand_ins)
    if "${WEIGHTS" in path.read_text():
        env["WEIGHTS"] = str(narrow(lockstep, *SMALLEST_RESNET).folder)
    plan = lockstep.plan(path, "parallel.devices=1", env=env)
    assert plan["steps"] > plan["warmup_steps"]
    expected = ("emulated", "the tokenizer has only", "of memory", "sweep section")
    expected += ("512 is more than the 256 training samples",) * (path.stem == "fashion-sweep")
    expected += ("BatchNorm sees tiny groups",) * (path.parent.name == "check")
    assert [w for w in plan["warnings"] if not any(words in w for words in expected)] == []


def test_resnet_50_scales_as_goyal_and_others_did(lockstep, stand_ins):
    path = ROOT / "recipes/imagenet-resnet50.yaml"
    plan = lockstep.plan(path, "batch.global=512", "model.classes=1000", env=stand_ins)
    assert (plan["peak_lr"], plan["micro_batch"], plan["parameters"]) == (0.2, 32, 25_557_032)
    assert plan["warmup_steps"] == 5 * plan["steps_per_epoch"]

"""A folder of weights is the truth about its model: its architecture, preprocessing and classes."""

import json
import shutil

import numpy as np
import pytest

from harness import Lockstep, assert_mentions, plain, small, tensor_file
from language import language_recipe
from pictures import CLASSES, on_photos, photos, write_files

STILL = ["lr.base=0", "train={duration: 1 step, checkpoint_every: never}"]
PREPROCESSING = {
    "input_size": [3, 20, 24],
    "crop_pct": 0.8,
    "crop_mode": "squash",
    "interpolation": "bicubic",
    "mean": [0.1, 0.2, 0.3],
    "std": [0.4, 0.5, 0.6],
}
INHERITED = {
    "size": [20, 24],
    "crop_fraction": 0.8,
    "resize": "stretch",
    "interpolation": "bicubic",
    "normalize": {"mean": [0.1, 0.2, 0.3], "std": [0.4, 0.5, 0.6]},
}


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    """The tensors of a MobileNetV2 of width 0.35 with three outputs."""
    recipe = small(model={"type": "mobilenet_v2", "width": 0.35})
    return Lockstep(tmp_path_factory.mktemp("narrow")).run(recipe, *STILL, "data.classes=3").tensors


def hub(lockstep, tensors, config=None):
    files = {"model.safetensors": tensor_file(tensors)}
    if config is not None:
        files["config.json"] = json.dumps(config).encode()
    return write_files(lockstep.fresh("hub"), files)


def timms(**changes):
    return {"architecture": "mobilenetv2_035", "pretrained_cfg": PREPROCESSING} | changes


def fine_tuning(lockstep, weights, classes=CLASSES, **data):
    """A recipe that states nothing which the weights could tell."""
    recipe = on_photos(photos(lockstep, each=3, classes=classes), **data)
    if "size" not in data:
        del recipe["data"]["size"]
    return recipe | {"model": {"weights": str(weights)}, "batch": {"global": 4}}


def notes(plan):
    return "\n".join(note["text"] for note in plan["notes"])


def learnt(tensors):
    return {name: x for name, x in tensors.items() if name.endswith(("weight", "bias"))}


def inherited(run):
    return {key: run.recipe["data"][key] for key in INHERITED}


@pytest.mark.parametrize(
    ("model", "contradiction"),
    [
        ({"type": "resnet", "depth": 34, "stem": "imagenet"}, "depth=18"),
        ({"type": "resnet", "depth": 18, "stem": "small"}, "stem=imagenet"),
        ({"type": "mobilenet_v2", "width": 0.33}, "width=1"),
        ({"type": "mnasnet", "width": 0.5}, "type=mobilenet_v2"),
        ({"type": "resnet", "depth": 50, "cardinality": 4, "base_width": 2}, "cardinality=2"),
        ({"type": "efficientnet", "width": 0.3, "depth": 0.6}, "depth=1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_architecture_comes_from_the_tensors(lockstep, model, contradiction):
    recipe = small(model=model, batch={"global": 2})
    head = "fc" if model["type"] == "resnet" else "classifier"
    old = lockstep.run(recipe, *STILL, f"model.freeze=['!({head}.*)']")
    bare = {"weights": lockstep.file(tensor_file(old.tensors), ".safetensors")}
    for stated in (bare, bare | {"type": model["type"]}, bare | model):
        assert (
            lockstep.plan(recipe | {"model": stated})["layers"] == lockstep.plan(recipe)["layers"]
        )
    refusal = lockstep.refusal(recipe | {"model": bare}, f"model.{contradiction}")
    assert_mentions(refusal, "model." + contradiction.partition("=")[0], "are those of")


def test_a_resnet_of_another_depth_is_refused(lockstep):
    names = ["conv1.weight"]
    for stage, blocks in enumerate([3, 24, 36, 3], 1):
        names += [f"layer{stage}.{i}.conv{c}.weight" for i in range(blocks) for c in (1, 3)]
    start = lockstep.starting_from(dict.fromkeys(names, np.zeros((1, 1, 1, 1), "f4")))
    refusal = lockstep.refusal(small(model={"type": "resnet", "depth": 50}), start)
    assert_mentions(refusal, "3, 24, 36 and 3 bottleneck")


def test_tensors_of_no_family_ask_for_the_model(lockstep):
    weights = hub(lockstep, {"cls_token": np.zeros(4, "f4")})
    assert_mentions(lockstep.refusal(fine_tuning(lockstep, weights)), "model.layers", "resnet")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"architecture": "efficientnet_lite0"}, ["efficientnet_lite0", "mobilenetv2_100"]),
        ({"architecture": "mobilenetv2_100"}, ["mobilenetv2_100", "width 0.35"]),
        ({"global_pool": "max"}, ["global_pool", "max", "avg"]),
        ({"model_args": {"global_pool": "avgmax"}}, ["model_args.global_pool"]),
        ({"model_args": {"act_layer": "relu"}}, ["model_args.act_layer", "relu6"]),
        ({"model_args": {"output_stride": 16}}, ["output_stride", "16", "32"]),
        ({"model_args": {"pad_type": "same"}}, ["pad_type", "same"]),
        ({"model_args": {"bn_eps": 0.001}}, ["bn_eps", "0.001"]),
        ({"model_args": {"in_chans": 1}}, ["in_chans", "3 input channels"]),
        ({"model_args": {"novelty": 1}}, ["model_args.novelty"]),
        ({"model_args": [1]}, ["model_args", "object"]),
        ({"novelty": 1}, ["novelty"]),
        ({"num_classes": 7}, ["num_classes", "3 outputs"]),
        ({"label_names": ["ant", "bee"]}, ["label_names", "3 outputs"]),
        ({"label_names": {"0": "ant", "3": "bee"}}, ["label_names"]),
        ({"pretrained_cfg": {"novelty": 1}}, ["pretrained_cfg.novelty"]),
        ({"pretrained_cfg": {"label_offset": 1}}, ["label_offset"]),
        ({"pretrained_cfg": {"mean": ["0.5"]}}, ["mean", "numbers"]),
        ({"pretrained_cfg": {"input_size": [224, 224]}}, ["input_size", "channels"]),
        ({"pretrained_cfg": {"crop_pct": "most"}}, ["crop_pct"]),
        ({"model_type": "mobilenet_v2", "num_channels": 3}, ["transformers", "timm"]),
    ],
    ids=str,
)
def test_a_config_of_another_network_is_refused_by_name(lockstep, narrow, changes, words):
    recipe = fine_tuning(lockstep, hub(lockstep, narrow, timms(**changes)))
    for stated in ([], ["model.type=mobilenet_v2", "data.normalize={mean: 0}"]):
        assert_mentions(lockstep.refusal(recipe, *stated), "model.weights", "config.json", *words)


def test_keys_that_change_no_output_are_accepted(lockstep, narrow):
    arguments = {"act_layer": "relu6", "aa_layer": None, "drop_rate": 0.3, "drop_path_rate": 0.1}
    config = timms(model_args=arguments, num_features=1280, global_pool="avg", num_classes=3)
    config["pretrained_cfg"] = PREPROCESSING | {"tag": "x", "test_input_size": [3, 99, 99]}
    run = lockstep.run(fine_tuning(lockstep, hub(lockstep, narrow, config)), *STILL)
    assert run.recipe["model"]["dropout"] == 0.3
    assert "drop_path_rate acts only in training" in run.result.stderr


def test_preprocessing_is_handed_down_unless_it_is_stated(lockstep, narrow):
    run = lockstep.run(fine_tuning(lockstep, hub(lockstep, narrow, timms())), *STILL)
    assert inherited(run) == INHERITED
    flat = hub(lockstep, narrow, {"architecture": "mobilenetv2_035"} | PREPROCESSING)
    alone = lockstep.file(run.weights, ".safetensors")
    for weights in (flat, run.folder, alone, lockstep.export(run, "--for", "timm")):
        assert inherited(lockstep.run(fine_tuning(lockstep, weights), *STILL)) == INHERITED
    stated = {"size": 16, "crop_fraction": 1, "resize": "crop", "interpolation": "bilinear"}
    run = lockstep.run(fine_tuning(lockstep, flat, **stated), *STILL)
    assert inherited(run) == INHERITED | stated


def test_keys_that_a_config_lacks_have_timms_defaults(lockstep, narrow):
    config = timms(pretrained_cfg={"input_size": [3, 16, 16]})
    data = lockstep.run(fine_tuning(lockstep, hub(lockstep, narrow, config)), *STILL).recipe["data"]
    assert (data["crop_fraction"], data["interpolation"]) == (0.875, "bicubic")
    assert data["normalize"]["mean"] == [0.485, 0.456, 0.406]


@pytest.mark.parametrize(
    ("key", "value", "override"),
    [
        ("interpolation", "lanczos", "data.interpolation=bicubic"),
        ("crop_mode", "border", "data.resize=pad"),
        ("crop_pct", 1.15, "data.crop_fraction=1"),
    ],
)
def test_preprocessing_that_is_not_implemented_must_be_replaced(
    lockstep, narrow, key, value, override
):
    config = timms(pretrained_cfg=PREPROCESSING | {key: value})
    recipe = fine_tuning(lockstep, hub(lockstep, narrow, config))
    assert_mentions(lockstep.refusal(recipe), key, str(value), override.partition("=")[0])
    lockstep.plan(recipe, override)


def test_grey_weights_get_grey_images(lockstep):
    recipe = on_photos(photos(lockstep))
    grey = lockstep.run(recipe, "data.channels=1")
    assert lockstep.run(recipe, f"model.weights={grey.folder}").recipe["data"]["channels"] == 1


def test_a_run_goes_on_as_it_began_whatever_becomes_of_the_config(lockstep, narrow):
    weights = hub(lockstep, narrow, timms())
    recipe = lockstep.recipe(fine_tuning(lockstep, weights, valid="34%"))
    words = ["model.type=mobilenet_v2", "train.duration=2 steps"]
    whole = lockstep.run(recipe, *words)
    lockstep("run", recipe, *words, "--steps", 1, "--out", "paused", status=None)
    (weights / "config.json").write_text(json.dumps(timms(global_pool="max", pretrained_cfg={})))
    lockstep("run", recipe, *words, "--resume", "--out", "paused")
    assert (lockstep.folder / "paused/model.safetensors").read_bytes() == whole.weights
    assert lockstep.score(whole)["loss"] == whole.summary["valid"]["loss"]


def test_an_unrelated_config_beside_a_named_file_is_left_alone(lockstep, narrow):
    weights = hub(lockstep, narrow, {"editor": "vi"})
    lockstep.plan(fine_tuning(lockstep, weights / "model.safetensors"))
    assert_mentions(lockstep.refusal(fine_tuning(lockstep, weights)), "editor")


RENAMINGS = {
    "plain": lambda name: name,
    "stacked": lambda name: f"model.module._orig_mod.{name}",
    "within": lambda name: name.replace("features.", "features.module."),
}


@pytest.mark.parametrize("renaming", RENAMINGS)
def test_a_prefix_changes_nothing(lockstep, narrow, renaming):
    head = {"weight": np.zeros((1000, 1280), "f4"), "bias": np.zeros(1000, "f4")}
    imagenet = narrow | {f"classifier.1.{key}": x for key, x in head.items()}
    weights = hub(lockstep, {RENAMINGS[renaming](name): x for name, x in imagenet.items()})
    run = lockstep.run(fine_tuning(lockstep, weights, size=16), *STILL)
    assert run.recipe["data"]["normalize"]["std"] == [0.229, 0.224, 0.225]
    np.testing.assert_equal(run.tensors["features.18.0.weight"], narrow["features.18.0.weight"])


def test_two_models_in_one_file_are_refused(lockstep, narrow):
    both = {prefix + name: x for name, x in narrow.items() for prefix in ("model.", "module.")}
    assert_mentions(lockstep.refusal(fine_tuning(lockstep, hub(lockstep, both))), "twice")


@pytest.mark.parametrize(
    ("names", "classes", "rows"),
    [
        (["ant", "bee", "cat"], CLASSES, [0, 1, 2]),
        (["cat", "ant", "bee"], CLASSES, [1, 2, 0]),
        ({"2": "ant", "0": "bee", "1": "cat"}, CLASSES, [2, 0, 1]),
        (["cat", "ant", "bee"], ("bee", "cat"), [2, 0]),
        ([2, 10, 1], ("1", "10", "2"), [2, 1, 0]),
        (["ant", "bee", "dog"], CLASSES, None),
        (["ant", "bee", "bee"], ("ant", "bee"), None),
    ],
    ids=str,
)
def test_a_head_follows_the_names_of_its_classes(lockstep, narrow, names, classes, rows):
    stored = narrow | {"classifier.1.bias": np.array([1, 2, 3], "f4")}
    weights = hub(lockstep, stored, timms(label_names=names))
    run = lockstep.run(fine_tuning(lockstep, weights, classes), *STILL)
    assert ("classifier.1.weight is new" in run.result.stderr) == (rows is None)
    if rows is None:
        assert not run.tensors["classifier.1.bias"].any()
        return
    for name in ("classifier.1.weight", "classifier.1.bias"):
        np.testing.assert_equal(run.tensors[name], stored[name][rows])


def test_a_head_without_names_is_kept_and_the_plan_says_so(lockstep, narrow):
    plan = lockstep.plan(fine_tuning(lockstep, hub(lockstep, narrow, timms())))
    assert "the weights do not name them" in notes(plan)


def test_outputs_that_cannot_start_anew_are_a_warning(lockstep):
    layers = {"model": {"layers": [{"conv": {"channels": 3, "kernel": 1}}, "global_avg_pool"]}}
    layers["model"]["layers"].append("flatten")
    old = lockstep.run(on_photos(photos(lockstep)) | layers)
    other = on_photos(photos(lockstep, classes=("ant", "dog", "elk"))) | layers
    warnings = "".join(lockstep.plan(other, f"model.weights={old.folder}")["warnings"])
    assert 'class 1 was "bee" and is now "dog"' in warnings


def test_a_weight_is_left_unused_only_on_request(lockstep, narrow):
    extra = {"features.3.se.weight": np.zeros(4, "f4")}
    recipe = fine_tuning(lockstep, hub(lockstep, narrow | extra, timms()))
    assert_mentions(lockstep.refusal(recipe), "unused", *extra, "model.discard")
    assert_mentions(lockstep.refusal(recipe, "model.discard=[features.3.se]"), "model.discard")
    plan = lockstep.plan(recipe, "model.discard=['*.se.*', classifier.*]")
    assert "classifier.1.weight is new" in notes(plan)


def test_buffers_and_another_tasks_head_are_no_weights(lockstep, narrow):
    body = {name: x for name, x in narrow.items() if name.startswith("features")}
    others = dict.fromkeys(["n_averaged", "classifier.3.weight"], np.zeros(4, "f4"))
    plan = lockstep.plan(fine_tuning(lockstep, hub(lockstep, body | others, timms())))
    assert "classifier.* is another task's head" in notes(plan)


@pytest.mark.parametrize(("family", "key"), [("gpt2", "n_layer"), ("roberta", "num_hidden_layers")])
def test_a_language_model_loses_blocks_only_on_request(lockstep, family, key):
    recipe = language_recipe(lockstep, family)
    folder = lockstep.export(lockstep.run(recipe, f"model.{key}=3"))
    recipe["model"] = {"weights": str(folder)}
    assert "first 2 of their 3 blocks" in notes(lockstep.plan(recipe, f"model.{key}=2"))
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {key: 2}))
    assert_mentions(lockstep.refusal(recipe), "unused", ".2.")


def shard(folder, tensors):
    """Puts three files and their index in the place of the folder's model.safetensors."""
    files = {name: f"model-{i % 3}.safetensors" for i, name in enumerate(tensors)}
    for file in set(files.values()):
        (folder / file).write_bytes(tensor_file({n: tensors[n] for n in files if files[n] == file}))
    index = {"metadata": {"total_size": 0}, "weight_map": files}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "model.safetensors").unlink()
    return folder


@pytest.mark.parametrize("family", ["image", "gpt2", "roberta"])
def test_shards_load_as_the_one_file_does(lockstep, narrow, family):
    if family == "image":
        tensors, weights = narrow, hub(lockstep, narrow, timms())
        recipe = fine_tuning(lockstep, weights)
    else:
        recipe = language_recipe(lockstep, family)
        first = lockstep.run(recipe)
        tensors, weights = first.tensors, lockstep.export(first)
        recipe["model"] = {"weights": str(weights)}
    whole = lockstep.run(recipe, "train.duration=1 step")
    shard(weights, tensors)
    assert lockstep.run(recipe, "train.duration=1 step").weights == whole.weights


def test_every_shard_counts_in_the_fingerprint(lockstep):
    tensors = lockstep.run(small()).tensors
    weights = shard(hub(lockstep, tensors), tensors)
    lockstep("run", lockstep.recipe(small()), f"model.weights={weights}", "--out", "run")
    for file in weights.glob("model-*"):
        intact = file.read_bytes()
        file.write_bytes(intact[:-1] + bytes([intact[-1] ^ 1]))
        refusal = lockstep("resume", "run", "train.duration=20 steps", "--out", "more", status=2)
        assert "not what it started from" in refusal.stderr
        file.write_bytes(intact)
    lockstep("resume", "run", "train.duration=20 steps", "--out", "more")


SHARD_FAULTS = {
    "missing": (lambda one, two: one.unlink(), ["model-1.safetensors", "No such file"]),
    "cut short": (lambda one, two: one.write_bytes(one.read_bytes()[:-1]), ["cut short"]),
    "copied": (shutil.copy, ["two of its files"]),
    "emptied": (lambda one, two: one.write_bytes(tensor_file({})), ["model-1", "lacks"]),
}


@pytest.mark.parametrize("fault", SHARD_FAULTS)
def test_bad_shards_are_refused(lockstep, fault):
    tensors = learnt(
        lockstep.run(small(model={"layers": ["flatten", *[{"linear": 4}] * 2]})).tensors
    )
    weights = shard(hub(lockstep, tensors), tensors)
    damage, words = SHARD_FAULTS[fault]
    damage(weights / "model-1.safetensors", weights / "model-2.safetensors")
    recipe = small(model={"layers": ["flatten", *[{"linear": 4}] * 2], "weights": str(weights)})
    assert_mentions(lockstep.refusal(recipe), "model.safetensors.index.json", *words)


def exporting(lockstep, recipe):
    return lockstep("export", lockstep.run(recipe).folder, "--out", lockstep.fresh("export"))


def test_an_export_says_what_timms_transform_cannot_do(lockstep):
    folder = photos(lockstep)
    assert exporting(lockstep, on_photos(folder, size=12)).stderr == ""
    assert_mentions(exporting(lockstep, on_photos(folder, resize="pad")).stderr, "timm", "black")
    assert "not square" in exporting(lockstep, on_photos(folder, size=[12, 14])).stderr
    assert 'convert("L")' in exporting(lockstep, on_photos(folder, size=12, channels=1)).stdout
    for kind, words in [("u2", "16-bit"), ("f4", "takes arrays")]:
        data = lockstep.arrays(train=(np.ones((8, 2, 2, 3), kind), np.arange(8) % 2))
        result = exporting(lockstep, plain(data, ["flatten", {"linear": 2}]))
        assert words in result.stdout + result.stderr


@pytest.mark.parametrize("gpus", [1, 3, 8])
def test_a_normal_fine_tune_has_no_warning_on_any_machine(lockstep, narrow, gpus):
    recipe = fine_tuning(lockstep, hub(lockstep, narrow, timms()), channels=1)
    recipe["data"]["train"] = str(photos(lockstep, each=8, classes="abcd"))
    plan = lockstep.simulating(gpus).plan(recipe | {"batch": {"global": 32, "micro": 8}})
    assert plan["warnings"] == []
    assert_mentions(notes(plan), "is new", "summed over its colours")
    assert ("idle" in notes(plan)) == (gpus > 1)


def test_devices_that_were_asked_for_and_idle_are_a_warning(lockstep):
    plan = lockstep.plan(small(batch={"global": 32, "micro": 8}), "parallel.devices=3")
    assert "idle for 33%" in "".join(plan["warnings"])

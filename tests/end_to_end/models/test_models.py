"""Layer lists and the files that `model.weights` names."""

import numpy as np
import pytest

from harness import assert_mentions, small, tensor_file

BAD_LISTS = {
    "[]": ["model.layers"],
    "[flatten]": ["model.layers", "no layer has weights"],
    "[conv2d: {channels: 4, kernel: 3}]": ["model.layers[0]", "conv2d", "conv"],
    "[conv: {channels: 4}]": ["model.layers[0]", "kernel"],
    "[{flatten: null, linear: 4}]": ["model.layers[0]", "linear"],
    "[relu: {slope: 0.1}]": ["model.layers[0].relu", "slope", "name or from"],
    "[linear: 4]": ["model.layers[0]", "8x8x3", "flatten"],
    "[flatten, max_pool: 2]": ["model.layers[1]", "needs an image"],
    "[conv: {channels: 4, kernel: 3}]": ["6x6x4", "flatten"],
    "[conv: {channels: 4, kernel: 9}]": ["model.layers[0]", "9x9", "8x8"],
    "[conv: {channels: 4, kernel: [1, 2, 3]}]": ["model.layers[0].conv.kernel"],
    "[conv: {channels: 4, kernel: 3, stride: 0}]": ["model.layers[0].conv.stride", "at least 1"],
    "[conv: {channels: 4, kernel: 3, groups: 2}]": ["model.layers[0].conv.groups", "3 input"],
    "[max_pool: {kernel: 2, padding: 2}]": ["model.layers[0]", "half"],
    "[repeat: {times: 4, layers: [max_pool: 2]}]": ["model.layers[0].repeat.layers[0]", "1x1"],
    "[residual: [conv: {channels: 4, kernel: 1}]]": ["8x8x4", "8x8x3", "shortcut"],
    "[repeat: {times: 9999, layers: [repeat: {times: 9999, layers: [relu]}]}]": ["limit", "10000"],
    "[flatten, dropout: 1, linear: 4]": ["model.layers[1].dropout", "below 1"],
    "[flatten, linear: 3]": ["data.classes", "4 outputs"],
}


@pytest.mark.parametrize("layers", BAD_LISTS)
def test_bad_layer_lists_are_refused(lockstep, layers):
    assert_mentions(lockstep.refusal(small(), f"model.layers={layers}"), *BAD_LISTS[layers])


def test_repeat_is_the_same_as_writing_out(lockstep):
    block = [{"linear": 6}, {"dropout": 0.5}]
    repeated, written = (
        lockstep.run(small(model={"layers": ["flatten", *layers, {"linear": 4}]}))
        for layers in ([{"repeat": {"times": 2, "layers": block}}], block * 2)
    )
    assert repeated.weights == written.weights


def test_trained_weights_load_unchanged(on_each_backend):
    first = on_each_backend.run(small(), "train.duration=2 steps")
    still = "lr.base=0", "model.layers[1]={batch_norm: {momentum: 0}}", "train.duration=1 step"
    weights = f"model.weights={first.folder}/model.safetensors"
    second = on_each_backend.run(small(), weights, "seed=2", *still)
    assert second.summary["valid"] == first.summary["valid"]
    for name, value in first.tensors.items():
        assert "num_batches" in name or np.array_equal(second.tensors[name], value), name


HEAD = small(model={"layers": ["flatten", {"linear": 4}]})
GOOD = {"1.weight": np.zeros((4, 192), "f4"), "1.bias": np.zeros(4, "f4")}
BAD_FILES = {
    "missing": (tensor_file({"1.weight": GOOD["1.weight"]}), ["1.bias"]),
    "prefixed": (tensor_file({f"net.{k}": v for k, v in GOOD.items()}), ["no tensor", "net.1."]),
    "transposed": (tensor_file(GOOD | {"1.weight": GOOD["1.weight"].T}), ["192x4", "4x192"]),
    "integers": (tensor_file(GOOD | {"1.bias": np.zeros(4, "i8")}), ["1.bias", "I64"]),
    "nan": (tensor_file(GOOD | {"1.bias": np.full(4, np.nan, "f4")}), ["1.bias", "not finite"]),
    "cut short": (tensor_file(GOOD)[:-1], ["cut short"]),
    "header cut short": (tensor_file(GOOD)[:40], ["cut short"]),
    "header damaged": (tensor_file(GOOD).replace(b"[4]", b"[4)"), ["damaged"]),
    "empty": (b"", ["not a safetensors file"]),
    "torch.save": (b"PK\x03\x04" + bytes(60), ["torch.save"]),
}


@pytest.mark.parametrize("fault", BAD_FILES)
def test_bad_weights_are_refused(lockstep, fault):
    content, words = BAD_FILES[fault]
    weights = f"model.weights={lockstep.file(content, '.weights')}"
    assert_mentions(lockstep.refusal(HEAD, weights), "model.weights", ".weights:", *words)


@pytest.mark.parametrize("command", ["run", "plan"])
def test_absent_weights_are_refused(lockstep, command):
    result = lockstep(command, lockstep.recipe(HEAD), "model.weights=absent", status=2)
    assert_mentions(result.stderr, "model.weights", "absent", "No such file")


def test_unused_tensors_are_refused_unless_discarded(lockstep):
    start = lockstep.starting_from(GOOD | {"extra.gain": GOOD["1.bias"]})
    assert_mentions(lockstep.refusal(HEAD, start), "unused", "extra.gain")
    run = lockstep.run(HEAD, start, "model.discard=extra.*")
    assert run.series("loss")[0] == pytest.approx(np.log(4))

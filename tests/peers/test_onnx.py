"""An export for ONNX is valid, and ONNX Runtime gives `predict`'s outputs with it."""

import json
import re
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from PIL import Image

from drawn_graphs import EXAMPLES, IMAGE, draw_graph, example_model
from harness import ROOT, assert_mentions, plain, read_tensors, samples
from pictures import CLASSES, on_photos, photos

# Of the largest output. Both sides compute in fp32, and sum in their own orders.
TOLERANCE = 2e-5


class Exported:
    def __init__(self, lockstep, run):
        self.folder = lockstep.export(run, "--for", "onnx")
        assert [path.name for path in self.folder.iterdir()] == ["model.onnx"]
        path = self.folder / "model.onnx"
        onnx.checker.check_model(path, full_check=True)
        self.graph = onnx.load(path).graph
        self.operators = Counter(node.op_type for node in self.graph.node)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options)
        self.metadata = self.session.get_modelmeta().custom_metadata_map
        self.preprocessing = json.loads(self.metadata["preprocessing"])

    def assert_gives(self, expected, x):
        """At batch sizes of 3 and 1. The bound must also tell the samples apart."""
        bound = TOLERANCE * np.abs(expected).max()
        assert 20 * bound < np.abs(expected[0] - expected[1]).max()
        for batch in (slice(0, 3), slice(1, 2)):
            (outputs,) = self.session.run(["output"], {"input": x[batch].astype("f4")})
            assert outputs.shape == expected[batch].shape
            assert np.abs(outputs - expected[batch]).max() <= bound


def stir(run, gain):
    """Gives a run weights that all differ, and that carry a signal through a deep model."""
    random = np.random.default_rng(0)
    path = run.folder / "model.safetensors"
    content = bytearray(path.read_bytes())
    start = 8 + int.from_bytes(content[:8], "little")
    for name, entry in json.loads(content[8:start]).items():
        if entry.get("dtype") != "F32":
            continue
        values = np.frombuffer(memoryview(content)[start:][slice(*entry["data_offsets"])], "f4")
        noise = 2 * random.random(values.size, "f4") - 1
        if len(entry["shape"]) > 1:
            values[:] = gain * noise * np.sqrt(4 / np.prod(entry["shape"][1:]))
        else:
            values[:] = 0.2 * noise + (not name.endswith(("bias", "running_mean")))
    path.write_bytes(content)


def assert_agrees(lockstep, model, shape, micro=2):
    """For samples of this shape, channels last."""
    x, _ = samples(4, shape)
    x += np.random.default_rng(1).normal(size=(4, *[1] * len(shape[1:]), shape[-1])).astype("f4")
    data = lockstep.arrays(train=(x, np.arange(4) % 3))
    batch = {"global": micro, "micro": micro}
    run = lockstep.run(plain(data, [], model=model, batch=batch, lr={"base": 1e-3}))
    # SiLU and squeeze-and-excitation each halve a small signal.
    stir(run, gain=1.5 if model.get("type") == "efficientnet" else 1)
    exported = Exported(lockstep, run)
    exported.assert_gives(lockstep.outputs(run, data["train"]["images"]), np.moveaxis(x, -1, 1))

    held = {tensor.name: numpy_helper.to_array(tensor) for tensor in exported.graph.initializer}
    for name, tensor in read_tensors(run.folder / "model.safetensors").items():
        assert name.endswith("num_batches_tracked") or np.array_equal(held[name], tensor), name
    return exported


def conv(channels, kernel, **more):
    return {"conv": {"channels": channels, "kernel": kernel} | more}


HEAD = ["flatten", {"linear": 3}]
LISTS = {
    "windows": [
        conv(6, [3, 2], stride=[1, 2], padding=[2, 1]),
        conv(4, 3, groups=2, padding=1, bias=False),
        {"max_pool": {"kernel": [3, 2], "stride": [2, 1], "padding": [1, 0]}},
        {"upsample": [3, 7]},
        {"avg_pool": {"kernel": [2, 5], "stride": [1, 3], "padding": [1, 2]}},
        *HEAD,
    ],
    "norms": [
        conv(6, 3),
        {"batch_norm": {"eps": 0.1}},
        {"group_norm": {"groups": 2, "eps": 0.2}},
        {"residual": {"layers": [{"layer_norm": {"eps": 0.3}}, "gelu"]}},
        {"layer_norm": {}},
        *HEAD,
    ],
    "vectors": [
        "flatten",
        {"linear": {"features": 12, "bias": False}},
        "batch_norm",
        "silu",
        {"group_norm": 3},
        "dropout",
        {"residual": {"layers": ["layer_norm", {"linear": 12}, "relu"]}},
        {"linear": 3},
    ],
    "transposed": [
        {
            "conv_transpose": {"channels": 6, "kernel": [3, 2], "groups": 2, "stride": [2, 3]}
            | {"dilation": [2, 1], "padding": [1, 0], "output_padding": [1, 2]}
        },
        *HEAD,
    ],
    "norms of tokens": [
        {"patches": {"size": [1, 3], "features": 8}},
        "batch_norm",
        "class_token",
        "position_embedding",
        {"group_norm": 2},
        {"rms_norm": {"eps": 0.1}},
        *HEAD,
    ],
    "pooled": [conv(5, 1), *[{"residual": {"layers": []}}] * 3, "relu6", "global_avg_pool", *HEAD],
}


@pytest.mark.parametrize("name", LISTS)
def test_a_list_of_layers_agrees(lockstep, name):
    assert_agrees(lockstep, {"layers": LISTS[name]}, (7, 9, 2))


def test_frozen_weights_and_a_micro_batch_of_one_agree(lockstep):
    assert_agrees(lockstep, {"layers": LISTS["norms"], "freeze": ["[01].*"]}, (7, 9, 2), micro=1)


@pytest.mark.parametrize(
    "model",
    [
        {"type": "resnet", "depth": 18},
        {"type": "mobilenet_v2", "width": 0.25},
        {"type": "mnasnet", "width": 0.25},
        {"type": "efficientnet", "width": 0.25, "depth": 0.5, "drop_path": 0.1},
    ],
    ids=lambda model: model["type"],
)
def test_a_convolutional_family_agrees_and_stays_channels_first(lockstep, model):
    exported = assert_agrees(lockstep, model | {"classes": 3}, (40, 36, 3))
    assert exported.operators["Transpose"] == 0


VIT = {"num_hidden_layers": 2, "hidden_size": 16, "num_attention_heads": 2, "patch_size": 8}
CONVNEXT = {"type": "convnext", "depths": [1, 1, 2, 1], "width": 6}
MODERN = {
    "timm's vit": VIT | {"type": "vit", "intermediate_size": 24},
    "transformers' vit": VIT | {"type": "vit", "intermediate_size": 24, "names": "transformers"},
    "dinov2": VIT | {"type": "dinov2", "use_mask_token": False},
    "convnext": CONVNEXT,
    "convnext with convolutions": CONVNEXT | {"conv_mlp": True},
}


@pytest.mark.parametrize(("name", "micro"), list(zip(MODERN, [2, 1, 2, 1, 2], strict=True)))
def test_a_family_with_layer_norms_agrees(lockstep, name, micro):
    assert_agrees(lockstep, MODERN[name] | {"classes": 3, "drop_path": 0.1}, (64, 36, 3), micro)


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_of_a_graph_agrees(lockstep, name):
    exported = assert_agrees(lockstep, example_model(name), (8, 12, 1))
    assert "vit" in name or exported.operators["Transpose"] == 0


@pytest.mark.parametrize("seed", range(24))
def test_a_drawn_graph_agrees(lockstep, seed):
    assert_agrees(lockstep, draw_graph(seed, drops=True), IMAGE)


def test_weights_that_were_trained_in_bf16_are_used_in_fp32(lockstep):
    x, y = samples(8, (7, 9, 2))
    data = lockstep.arrays(train=(x, y))
    run = lockstep.run(plain(data, LISTS["norms"]), "train.precision=bf16")
    expected = lockstep.outputs(run, data["train"]["images"], "train.precision=fp32")
    Exported(lockstep, run).assert_gives(expected, np.moveaxis(x, -1, 1))


def test_the_manuals_example_labels_a_photo(lockstep, monkeypatch):
    folder = photos(lockstep)
    normalize = {"mean": [0.3, 0.4, 0.5], "std": [0.2, 0.3, 0.4]}
    data = {"resize": "stretch", "crop_fraction": 1, "interpolation": "bicubic"}
    run = lockstep.run(on_photos(folder, normalize=normalize, **data))
    exported = Exported(lockstep, run)
    stated = {"size": [12, 14], "channels": 3, "bit_depth": 8} | data | normalize
    assert exported.preprocessing == stated
    assert exported.metadata["task"] == "classification"
    assert json.loads(exported.metadata["class_names"]) == list(CLASSES)

    monkeypatch.chdir(lockstep.folder)
    exported.folder.rename("exported")
    Image.open(folder / "bee/1.jpg").resize((14, 12)).save("photo.png")
    page = (ROOT / "docs/export.md").read_text()
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], names)
    (predicted,) = lockstep.predict(run, "photo.png")
    bound = TOLERANCE * np.abs(predicted["outputs"]).max()
    assert names["logits"][0] == pytest.approx(predicted["outputs"], abs=bound)
    assert names["label"] == predicted["class"]


def test_the_metadata_has_the_bit_depth_of_16_bit_pixels(lockstep):
    x = np.random.default_rng(0).integers(4096, size=(8, 5, 6, 1), dtype="u2")
    data = lockstep.arrays(train=(x, np.arange(8) % 3)) | {"normalize": {"mean": 0.4, "std": 0.3}}
    run = lockstep.run(plain(data, HEAD))
    exported = Exported(lockstep, run)
    stated = {"size": [5, 6], "channels": 1, "bit_depth": 12, "mean": [0.4], "std": [0.3]}
    assert exported.preprocessing == stated
    expected = lockstep.outputs(run, data["train"]["images"])
    exported.assert_gives(expected, np.moveaxis((x / 4095 - 0.4) / 0.3, -1, 1))


@pytest.mark.parametrize(
    ("task", "labels"),
    [
        ("classification", ["kind"]),
        ("multilabel", ["new", "sold"]),
        ("regression", ["price", "days"]),
    ],
)
def test_a_table_is_encoded_by_the_metadata_and_answered_in_its_own_units(lockstep, task, labels):
    rows = [
        {"area": "" if i % 7 == 1 else 30 + i * 7 % 50, "town": ["Åre", "bath", "cork"][i % 3]}
        | {"kind": ["flat", 'a "house"'][i % 2], "price": 900 + 400 * (i % 11), "days": -i % 13}
        | {"new": i % 5 == 0, "sold": i % 4 == 0}
        for i in range(90)
    ]
    path = lockstep.file("\n".join(map(json.dumps, rows)).encode(), ".jsonl")
    columns = {"features": ["area", "town"], "label": labels}
    overrides = [f"task={task}", f"data.train={path}", f"data.columns={json.dumps(columns)}"]
    run = lockstep.run(ROOT / "recipes/tabular.yaml", *overrides, "train.duration=5 steps")
    exported = Exported(lockstep, run)
    assert exported.metadata["task"] == task
    names = ['a "house"', "flat"] if task == "classification" else labels
    assert json.loads(exported.metadata["class_names"]) == names

    area, town = exported.preprocessing["features"]
    assert (area["column"], area["marks_missing"], town["column"]) == ("area", True, "town")
    x = [
        ([(row["area"] - area["mean"]) / area["std"], 0] if row["area"] else [0, 1])
        + [row["town"] == category for category in town["categories"]]
        for row in rows
    ]
    exported.assert_gives(lockstep.outputs(run, path), np.array(x))

    usual = lockstep("export", run.folder, "--out", exported.folder)
    assert_mentions(usual.stdout, "features.json", "--for onnx")
    encoding = json.loads((exported.folder / "features.json").read_text())
    assert encoding["inputs"] == [area, town]
    overrides += [f"model.weights={exported.folder}", "train.duration=1 step", "lr.base=0"]
    assert lockstep.run(ROOT / "recipes/tabular.yaml", *overrides).weights == run.weights

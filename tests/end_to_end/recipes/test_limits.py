"""Input past each row of docs/limits.md is refused at once, in little memory, naming the limit."""

import gzip
import json
import os
import re
import resource
import struct
import zipfile
import zlib

import numpy as np
import pytest

from harness import ROOT, assert_mentions, plain
from image_files import write_tiff
from language import MODELS
from pictures import encoded, on_photos, picture, write_files

PAGE = (ROOT / "docs/limits.md").read_text()
LIMITS = dict(re.findall(r"^\| (?!What )(.+?) \| (.+?) \|", PAGE, re.MULTILINE))

IMAGES = {"format": "synthetic", "size": 32, "channels": 1}
RECIPE = plain(IMAGES, ["flatten", {"linear": 10}])
GPT2 = RECIPE | {"data": {"format": "synthetic_tokens"}, "model": MODELS["gpt2"]}


def run(*overrides, recipe=RECIPE):
    return lambda lockstep: ["run", lockstep.recipe(recipe), *overrides]


def sweep(*overrides):
    return lambda lockstep: ["sweep", lockstep.recipe(RECIPE), *overrides]


def layers(*first):
    return run(recipe=plain(IMAGES, [*first, "flatten", {"linear": 10}]))


def hollow(lockstep, name, start, size=0):
    """A file in a folder of its own, with `size` zeros after its start that take no room."""
    path = write_files(lockstep.fresh("folder"), {name: start}) / name
    os.truncate(path, len(start) + size)
    return path


def resolved_too_long(lockstep):
    text = json.dumps(plain(IMAGES, [{"conv": {"channels": 1, "kernel": 1}}] * 7000))
    return run(recipe=text)(lockstep)


def huge_export(lockstep):
    """The run's own weights are small, so the refusal must come before they are read."""
    small = lockstep.run(RECIPE)
    wide = {"layers": ["flatten", {"linear": 530_000}, {"linear": 10}]}
    (small.folder / "recipe.yaml").write_text(json.dumps(small.recipe | {"model": wide}))
    return ["export", small.folder, "--for", "onnx", "--out", "out"]


def chain(lockstep):
    path = lockstep.recipe(RECIPE)
    for _ in range(16):
        path = lockstep.recipe({"extends": path.name})
    return ["run", path]


def arrays(kind, images, labels=None):
    def words(lockstep):
        files = {"images": str(hollow(lockstep, "x", *images))}
        files["labels"] = lockstep.array(np.array([labels or 0]))
        return run(recipe=RECIPE | {"data": {"format": kind, "train": files}})(lockstep)

    return words


def npy(*shape):
    header = repr({"descr": "|u1", "fortran_order": False, "shape": shape}).encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header, int(np.prod(shape))


def gzipped_idx(*shape):
    """Only the header is sound, so the refusal must come before the values are inflated."""
    header = struct.pack(f">3sB{len(shape)}I", b"\0\0\x08", len(shape), *shape)
    return gzip.compress(header), int(np.prod(shape)) // 1000


def npz(members, size=999, inflated=999):
    """Each array has one size, and claims the other."""

    def words(lockstep):
        path = lockstep.fresh("set", ".npz")
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
            for name in members:
                file.writestr(f"{name}.npy", bytes(size))
                file.filelist[-1].file_size = inflated
        # Where a member's own header has no size, the archive's index counts.
        path.write_bytes(path.read_bytes().replace(struct.pack("<I", size), bytes(4), 1))
        return run(recipe=RECIPE | {"data": {"format": "npz", "train": str(path)}})(lockstep)

    return words


def class_names(lockstep):
    folder = hollow(lockstep, "batches.meta.txt", b"name\n" * 10, 2**16).parent
    (folder / "one.bin").write_bytes(bytes(3073))
    return run(f"data={{format: cifar, train: {folder}/one.bin}}")(lockstep)


def image(content, size=0):
    def words(lockstep):
        folder = hollow(lockstep, "ant/0.jpg", content, size).parent.parent
        write_files(folder, {"bee/0.jpg": encoded(picture(0))})
        return run("batch.global=2", recipe=on_photos(folder, 2))(lockstep)

    return words


def png(width, height):
    whole = encoded(picture(0), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + whole[24:29]
    return whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:]


def jpeg(more_scans):
    whole = encoded(picture(0), progressive=True)
    return whole[:-2] + whole[whole.rindex(b"\xff\xda") : -2] * more_scans + whole[-2:]


def text(content, *overrides):
    return lambda lockstep: run(
        f"data={{format: text, train: {lockstep.file(content)}}}", *overrides, recipe=GPT2
    )(lockstep)


def table(content):
    def words(lockstep):
        data = {"format": "table", "train": lockstep.file(content), "columns": {"label": "a"}}
        return run(recipe=plain(data, [{"linear": 2}]))(lockstep)

    return words


def endless(start, piece):
    return table(gzip.compress(start) + gzip.compress(piece * (2**20 // len(piece))) * 2048)


def naming(key, name, start, size=0, recipe=GPT2):
    """The key names a folder with such a file."""

    def words(lockstep):
        folder = hollow(lockstep, name, start, size).parent
        if not name.startswith("model."):
            (folder / "model.safetensors").touch()
        data = [f"data={{format: text, train: {lockstep.file(b'a b')}}}"] * (recipe is GPT2)
        return run(*data, f"{key}={folder}", recipe=recipe)(lockstep)

    return words


def vocabulary(tokens):
    model = {"type": "BPE", "vocab": tokens, "merges": []}
    content = json.dumps({"pre_tokenizer": {"type": "ByteLevel"}, "model": model})
    return naming("data.tokenizer", "tokenizer.json", content.encode())


def header(content, size=0):
    start = struct.pack("<Q", len(content) + size) + content
    return naming("model.weights", "model.safetensors", start, size, RECIPE)


DEEP = b'{"a":' * 100_000
SHARDS = json.dumps({"weight_map": {str(i): f"{i}.safetensors" for i in range(4097)}}).encode()
ALIASES = f"model: {{freeze: [&a {'x' * 500_000}{', *a' * 90_000}]}}"

# A function for each way past a limit, which makes the files and gives the command.
CASES = {
    "Bytes of a recipe file": [lambda lockstep: ["run", hollow(lockstep, "r.yaml", b"#", 2**32)]],
    "Bytes of its keys and values": [run(recipe=ALIASES)],
    "Keys and values": [run(recipe="- &a []\n" + "- &a [*a, *a]\n" * 60)],
    "Keys and values, resolved": [resolved_too_long],
    "Levels of nesting": [
        run(recipe="[" * 10**6),
        run(recipe="- &a []\n" + "- &a [*a]\n" * 99),
        run("seed=" + "{a: " * 10_000),
    ],
    "Keys of a map": [run(recipe={f"key{i}": 0 for i in range(1001)})],
    "Anchors of a file": [run(recipe="- &a x\n" * 1001)],
    "Files in a chain of `extends`": [chain],
    "Parts of an override's key": [run("a." * 64 + "a=1")],
    "Bytes of a path": [run("model.weights=" + "${A:-" * 10_000)],
    "Layers": [
        layers({"repeat": {"times": 9999, "layers": [{"repeat": {"times": 9999, "layers": []}}]}})
    ],
    "Bytes of a layer's name": [layers({"relu": {"name": "a" * 65}})],
    "Blocks within blocks": [run("model={blocks: {a: [block: a]}, layers: [block: a]}")],
    "Keys and values of blocks": [
        run(
            f"model.blocks.a=[repeat: {{times: 0, layers: [{'relu, ' * 100}]}}]",
            "model.layers=[repeat: {times: 2000, layers: [block: a]}]",
        )
    ],
    "Blocks of a transformer": [run("model.n_layer=257", recipe=GPT2)],
    "Elements of a tensor": [layers({"conv": {"channels": 2**31 - 1, "kernel": 3}})],
    "Elements of a dilated convolution's padded image": [
        layers({"conv": {"channels": 4, "kernel": 3, "dilation": 4096, "padding": 4096}})
    ],
    "Outputs": [
        run(
            "data.size=1",
            "model.layers=[flatten, linear: 1000000000]",
            "loss.class_weights=balanced",
        )
    ],
    "Samples times outputs of a split": [
        run(
            "data={format: synthetic, size: 1, channels: 1, samples: 4100, valid: 50%}",
            "model.layers=[flatten, linear: 65536]",
            "train.best_by=auroc",
        )
    ],
    "Cells of a `max_pool` window": [layers({"max_pool": 17})],
    "Bytes of a glob of weights": [run(f"model.freeze='{'@(' * 50_000}'")],
    "Groups of a glob of weights": [run(f"model.freeze='{'!(a)' * 30}x'")],
    "Steps": [run("train.duration=2147483648 steps")],
    "Micro-batches of a step": [run("batch={global: 32769, micro: 1}")],
    "Tokens of a step": [run("batch={global: 200000000, micro: 100000}", recipe=GPT2)],
    "Devices": [run("parallel.devices=4097")],
    "Memory of a run": [
        layers("flatten", {"repeat": {"times": 1000, "layers": [{"linear": 40_000}]}})
    ],
    "Bytes of an ONNX file": [huge_export],
    "Trials of a sweep": [sweep(*(f"key{i}=0,1" for i in range(64)))],
    "Swept keys": [sweep(*(f"key{i}=0,1" for i in range(65)))],
    "Folders in a report": [lambda lockstep: ["report", *["."] * 2001]],
    "Samples of a split": [arrays("npy", npy(2**31, 1)), arrays("idx", gzipped_idx(2**31, 1))],
    "Values of a sample": [
        arrays("npy", npy(1, 2**15, 2**14)),
        arrays("idx", gzipped_idx(1, 2**15, 2**14)),
    ],
    "Channels or features of a sample": [arrays("npy", npy(1, 2**28))],
    "A label": [arrays("npy", npy(1, 1), labels=2**31 - 2)],
    "An IDX file, inflated": [arrays("idx", gzipped_idx(2**30, 2**7, 2**7))],
    "An array of a `.npz` file, inflated": [npz("xy", 999_999, 2**50)],
    "Arrays of a `.npz` file": [npz(range(1001))],
    "Bytes of CIFAR's class names": [class_names],
    "Synthetic samples": [run("data.samples=20000001")],
    "An image file": [image(encoded(picture(0)), 2**31)],
    "Pixels of an image": [
        image(png(2**31 - 1, 2**31 - 1)),
        image(write_tiff(np.zeros((9, 9, 1), "u1"), (16, 16), tag322=[2**15], tag323=[2**15])),
    ],
    "Scans of a JPEG": [image(jpeg(100))],
    "A row, or a record of JSON": [endless(b"a,b\n", b"x"), endless(b'{"a": "', b"x")],
    "Columns of a file": [
        table(b"a,b\n" + b"1," * 100_000 + b"1\n"),
        table(json.dumps(dict.fromkeys(range(100_001), 1)).encode()),
    ],
    "A line, or a record of JSON Lines": [text(gzip.compress(b"a" * 2**20) * 2048)],
    "Tokens of a sample": [run("data.sequence_length=65537", recipe=GPT2)],
    "A token's id": [vocabulary({"a": 2**31})],
    "Bytes of a token": [vocabulary({"a" * 2049: 0})],
    "A tokenizer's file": [naming("data.tokenizer", "tokenizer.json", b"{", 2**32)],
    "A `config.json`": [naming("model.weights", "config.json", b"{", 2**32)],
    "A safetensors header": [header(b"{", 2**32)],
    "Files of a sharded model": [
        naming("model.weights", "model.safetensors.index.json", SHARDS, 0, RECIPE)
    ],
    "Levels of JSON": [
        header(DEEP),
        naming("model.weights", "config.json", DEEP),
        naming("data.tokenizer", "tokenizer.json", DEEP),
        text(DEEP, "data.field=a"),
        table(b'{"a":' * 3000 + b"1" + b"}" * 3000),
    ],
}


def confine():
    """Files that are mapped do not count. Unlike the clock, the processor's time ignores load."""
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


def test_the_page_has_the_same_limits():
    assert list(LIMITS) == list(CASES)


@pytest.mark.parametrize(
    ("limit", "way"), [(limit, way) for limit in CASES for way in range(len(CASES[limit]))]
)
def test_input_past_a_limit_is_refused(lockstep, limit, way):
    if lockstep("help", status=None, preexec_fn=confine).returncode:
        pytest.skip("a sanitizer needs more memory")
    message = lockstep(*CASES[limit][way](lockstep), status=2, preexec_fn=confine).stderr
    figure = LIMITS[limit].replace(",", "")
    words = ["machine", "memory"] if "machine" in figure else [figure]
    assert_mentions(message.splitlines()[-1].replace(",", ""), *words)


def test_a_file_larger_than_the_address_space_is_refused(lockstep):
    prefix = ["prlimit", f"--as={2**30}"]
    if lockstep("help", status=None, prefix=prefix).returncode:
        pytest.skip("a sanitizer needs more memory")
    message = lockstep(*arrays("npy", npy(2**21, 2**10))(lockstep), status=2, prefix=prefix).stderr
    assert message.endswith("raise `ulimit -v`\n")


def test_a_glob_whose_repeats_are_ambiguous_is_refused(lockstep):
    words = run("model.freeze='*(*|?)x'", recipe=GPT2)(lockstep)
    assert_mentions(lockstep(*words, status=2).stderr, "model.freeze", "+([0-9])")
    assert lockstep.plan(GPT2, "model.freeze='*.h.+([0-9]).@(attn|mlp).*'")["frozen_parameters"]

"""Drives the binary as a user does, in a scratch folder."""

import copy
import functools
import json
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import yaml

ROOT = Path(__file__).resolve().parent.parent
# In the archive of scripts/package, ROOT is share/lockstep and there is no build tree.
IN_ARCHIVE = not (ROOT / "CMakeLists.txt").exists()
USUAL_BUILD = (ROOT / "../../bin/lockstep").resolve().parent if IN_ARCHIVE else ROOT / "build"
BUILD = Path(os.environ.get("LOCKSTEP_BUILD", USUAL_BUILD)).resolve()
BINARY = BUILD / "lockstep"
SIMULATOR = BUILD / "simulator"
# The same objects, linked so that the simulator catches an overrun from one tensor into the next.
FENCED_BINARY = BUILD / "lockstep-fenced"
# For a copy of the binary, which would not find the archive's libraries beside itself.
BUNDLED_LIBRARIES = {"LD_LIBRARY_PATH": str(BUILD)} if IN_ARCHIVE else {}
# Under scripts/check-windows, BINARY starts the program for Windows, whose drive Z: is our root.
WINE = os.environ.get("LOCKSTEP_WINE")
DRIVE = "Z:" if WINE else ""

EPSILON = 2.0**-23  # of float32

# Small, yet with everything that could depend on who computes a micro-batch.
SMALL = {
    "seed": 1,
    "data": {
        "format": "synthetic",
        "samples": 120,
        "size": 8,
        "channels": 3,
        "classes": 4,
        "valid": "20%",
        "augment": ["random_flip", {"random_crop": {"padding": 1}}],
    },
    "model": {
        "layers": [
            {"conv": {"channels": 8, "kernel": 3, "padding": 1, "bias": False}},
            "batch_norm",
            "relu",
            {"max_pool": {"kernel": 2}},
            "flatten",
            {"dropout": {"rate": 0.25}},
            {"linear": {"features": 32}},
            "relu",
            {"linear": {"features": 4}},
        ]
    },
    "batch": {"global": 20, "micro": 4},
    "optimizer": {"type": "adamw", "weight_decay": 0.01},
    "lr": {"base": 0.01, "warmup": "25%", "schedule": "cosine"},
    "train": {"duration": "10 steps", "clip_norm": 1, "log_every": "1 step"},
}


def needs_linux(means):
    if WINE:
        pytest.skip(f"only on Linux: {means}")


def small(**sections):
    """The small recipe, with some sections replaced."""
    return copy.deepcopy(SMALL) | sections


def plain(data, layers, **sections):
    """A recipe with nothing random after the starting weights: one step of plain SGD. It is in
    fp32, since tests compare it with doubles, and a GPU's default is tf32."""
    return {
        "data": data | {"shuffle": False},
        "model": {"layers": layers},
        "batch": {"global": 8, "micro": 2},
        "optimizer": {"type": "sgd"},
        "lr": {"base": 0.5},
        "train": {
            "duration": "1 step",
            "log_every": "1 step",
            "checkpoint_every": "never",
            "precision": "fp32",
        },
    } | sections


def samples(count, shape, classes=3, seed=0):
    """Normally distributed inputs, and labels drawn at random."""
    random = np.random.default_rng(seed)
    return random.normal(size=(count, *shape)).astype("f4"), random.integers(classes, size=count)


def assert_mentions(message, *words):
    """Folders do not count, since pytest names them after the test."""
    shown = re.sub(r"/[^\s:]*/", "", message)
    assert [word for word in words if word not in shown] == [], message


TENSOR_TYPES = {"F32": "<f4", "I64": "<i8", "U8": "|u1"}


def read_tensors(path):
    """A safetensors file as NumPy arrays."""
    content = memoryview(path.read_bytes())
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(bytes(content[8:start]))
    header.pop("__metadata__", None)
    return {
        name: np.frombuffer(
            content[start:][slice(*entry["data_offsets"])], TENSOR_TYPES[entry["dtype"]]
        ).reshape(entry["shape"])
        for name, entry in header.items()
    }


def tensor_file(tensors):
    """The bytes of a safetensors file."""
    names = {code: name for name, code in TENSOR_TYPES.items()}
    header, data = {}, bytearray()
    for name, array in tensors.items():
        span = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": names[array.dtype.str], "shape": array.shape, "data_offsets": span}
        data += array.tobytes()
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


@dataclass
class Run:
    """A run folder, and the output of the command that wrote it."""

    folder: Path
    result: subprocess.CompletedProcess

    @property
    def weights(self):
        return (self.folder / "model.safetensors").read_bytes()

    @property
    def tensors(self):
        return read_tensors(self.folder / "model.safetensors")

    @property
    def recipe(self):
        return yaml.safe_load((self.folder / "recipe.yaml").read_text())

    @property
    def summary(self):
        return json.loads((self.folder / "summary.json").read_text())

    def metrics(self, split="train"):
        lines = (self.folder / "metrics.jsonl").read_text().splitlines()
        return [line for line in map(json.loads, lines) if line["split"] == split]

    def series(self, key, split="train"):
        return [line[key] for line in self.metrics(split)]


class Lockstep:
    """The binary on the CPU, or with `gpus` on that many simulated GPUs. It sees no real one."""

    def __init__(self, folder, gpus=0):
        self.folder = folder
        self.gpus = gpus
        self.names = 0
        self.binary = FENCED_BINARY if gpus else BINARY
        self.env = dict(os.environ, CUDA_VISIBLE_DEVICES="", XDG_CACHE_HOME=str(folder / "cache"))
        if gpus:
            if not (SIMULATOR / "libcuda.so.1").exists():
                pytest.skip("no CUDA simulator: this needs a build tree with the CUDA back end")
            del self.env["CUDA_VISIBLE_DEVICES"]
            self.env |= {"LD_LIBRARY_PATH": str(SIMULATOR), "LOCKSTEP_SIM_DEVICES": str(gpus)}

    def simulating(self, gpus):
        return Lockstep(self.fresh("gpus", make=True), gpus)

    def rebuilt(self, other_source=False):
        """The path of a binary that stands in for another compiler's, or another revision's."""
        needs_linux("a copy of the binary")
        content = self.binary.read_bytes() + b"\0"
        if other_source:
            source = self.run(small(), "--steps=1").summary["versions"]["source"].encode()
            assert source in content
            content = content.replace(source, b"0" * len(source))
        folder = self.fresh("build", make=True)
        for module in BUILD.glob("lockstep-*.so"):
            (folder / module.name).symlink_to(module)
        (folder / "lockstep").write_bytes(content)
        (folder / "lockstep").chmod(0o755)
        return folder / "lockstep"

    def fresh(self, stem, suffix="", make=False):
        """A path in the scratch folder that has not been used."""
        self.names += 1
        path = self.folder / f"{stem}{self.names}{suffix}"
        if make:
            path.mkdir()
        return path

    def recipe(self, recipe):
        """The path of a recipe that is given as a dict, as YAML text or as a path."""
        if isinstance(recipe, Path):
            return recipe
        path = self.fresh("recipe", ".yaml")
        path.write_text(recipe if isinstance(recipe, str) else yaml.safe_dump(recipe))
        return path

    def file(self, content, suffix=""):
        path = self.fresh("file", suffix)
        path.write_bytes(content)
        return str(path)

    def array(self, array):
        path = self.fresh("array", ".npy")
        np.save(path, array)
        return str(path)

    def arrays(self, **splits):
        """A `data` section for .npy files that hold each split's inputs and labels."""
        data = {"format": "npy"}
        for split, (images, labels) in splits.items():
            data[split] = {"images": self.array(images), "labels": self.array(labels)}
        return data

    def starting_from(self, tensors):
        """The override that starts a run from these arrays."""
        return f"model.weights={self.file(tensor_file(tensors), '.safetensors')}"

    def start(self, *words, env=None, prefix=(), **options):
        if "preexec_fn" in options:
            needs_linux("a process's limits and signal handlers")
        return subprocess.Popen(
            [str(word) for word in (*prefix, self.binary, *words)],
            cwd=self.folder,
            env=self.env | (env or {}),
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options,
        )

    def __call__(self, *words, status=0, timeout=600 if WINE else 120, **options):
        """Runs a command, and checks its exit status unless `status` is None."""
        with self.start(*words, **options) as process:
            try:
                out, err = process.communicate(timeout=timeout)
            finally:
                process.kill()
        assert status in (None, process.returncode), f"exit {process.returncode}\n{out}\n{err}"
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def run(self, recipe, *overrides, **options):
        out = self.fresh("run")
        return Run(out, self("run", self.recipe(recipe), *overrides, "--out", out, **options))

    def plan(self, recipe, *overrides, **options):
        return json.loads(self("plan", self.recipe(recipe), *overrides, "--json", **options).stdout)

    def score(self, run, *words):
        return json.loads(self("eval", run.folder, *words, "--json").stdout)

    def predict(self, run, *words):
        return json.loads(self("predict", run.folder, *words, "--json").stdout)

    def outputs(self, run, *words):
        """The model's outputs for each sample of some files."""
        return np.array([entry["outputs"] for entry in self.predict(run, *words)], "f4")

    def export(self, run, *words):
        out = self.fresh("export")
        self("export", run.folder, "--out", out, *words)
        return out

    def refusal(self, recipe, *overrides, **options):
        """The message for input that must be refused before anything is trained or written."""
        run = self.run(recipe, *overrides, status=2, **options)
        assert not run.folder.exists()
        assert not run.result.stdout
        return run.result.stderr


@functools.cache
def reads_dicom():
    """An archive has the module, but not the DCMTK that it needs."""
    report = subprocess.run([BINARY, "doctor", "--json"], capture_output=True).stdout
    return "DICOM module" in json.loads(report)["found"]


@functools.cache
def visible_gpus():
    """The machine's own, as CUDA_VISIBLE_DEVICES names them. One that lacks a library counts, so
    that its tests fail with the cause instead of skipping."""
    with tempfile.TemporaryDirectory() as folder:
        lockstep = Lockstep(Path(folder))
        lockstep.env = dict(os.environ)
        plan = lockstep.plan(small(), "batch.micro=1")
    count = plan["devices"] if plan["backend"] == "cuda" else 0
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (listed.split(",") if listed else [str(i) for i in range(count)])[:count]


class RealGpus(Lockstep):
    """The binary on up to `gpus` of the machine's GPUs. If a command's override asks for more
    devices than there are, they share the GPUs: `parallel.devices=3` becomes `[0, 1, 0]` on two."""

    def __init__(self, folder, gpus):
        super().__init__(folder)
        chosen = visible_gpus()[:gpus]
        if not chosen:
            pytest.skip("no real GPU")
        self.gpus = len(chosen)
        self.env["CUDA_VISIBLE_DEVICES"] = ",".join(chosen)

    def start(self, *words, **options):
        return super().start(*map(self.sharing_gpus, words), **options)

    def sharing_gpus(self, word):
        asked = re.fullmatch(r"parallel\.devices=(\d+)", str(word))
        if not asked or int(asked[1]) <= self.gpus:
            return word
        return f"parallel.devices={[rank % self.gpus for rank in range(int(asked[1]))]}"


# What makes a Lockstep of a folder and a number of GPUs, by the back end's name in tests' ids.
BACKENDS = {
    "cpu": lambda folder, gpus: Lockstep(folder),
    "simulated-gpu": Lockstep,
    "gpu": RealGpus,
}


def on_backend(backend, *values):
    """A test's parameters, which start with a back end. `-m gpu` selects those with real GPUs."""
    return pytest.param(backend, *values, marks=[pytest.mark.gpu] if backend == "gpu" else [])

"""Each command once as it succeeds, and once as it refuses. scripts/check-sanitizers runs them."""

import re

import pytest

from harness import Lockstep, small
from language import MODELS, language_recipe
from pictures import cut_off, on_photos, photos

QUICK = "--seconds 0.02 parallel.devices=1"

# A command line, and the words that make it wrong. Their files are those of `prepared`.
USES = [
    ("init fashion-resnet18 --out started", "extra"),
    ("run small.yaml --trace --profile parallel.devices=2", "batch.micro=3"),
    ("run small.yaml parallel.devices=2 parallel.mode=processes", "model.layers=[relu]"),
    ("run small.yaml model.weights=small train.precision=bf16", "model.weights=gpt2"),
    ("run photos.yaml data.cache=kept", "data.train=damaged"),
    ("cache clear .", "extra"),
    ("run gpt2.yaml model.weights=gpt2", "data.train=small/model.safetensors"),
    ("run gpt2.yaml model.weights=gpt2 model.lora=2", "model.lora.targets=[absent]"),
    ("resume small train.duration=3epochs --out longer", "lr.base=-1"),
    ("resume paused", "seed=5"),
    ("plan small.yaml --graph", "lr.bsae=1"),
    ("plan roberta.yaml --json", "data.tokenizer=small/summary.json"),
    ("sweep small.yaml lr.base=0.1,0.01 sweep.halving=2 --out swept", "batch.micro=3,4"),
    ("eval small --json", "--split test"),
    ("eval roberta", "--weights worst"),
    ("predict photos pictures --csv", "small.yaml"),
    ("predict gpt2 river --tokens 3", "absent.txt"),
    ("predict roberta a<mask> --json", "river"),
    ("export small --out exported", "--for timm"),
    ("export small --for onnx --out for-onnx", "--weights worst"),
    ("export roberta --out for-transformers", "--for timm"),
    (f"scale small.yaml {QUICK} --out scaled", "--link x"),
    (f"tune small.yaml {QUICK}", "lr.base=-1"),
    ("report small gpt2 --out page.html", "pictures"),
    ("diff small gpt2", "pictures"),
    ("verify small parallel.devices=2", "--steps 0"),
    ("tokenizer train text.txt --vocab-size 280 --out learned", "--field text"),
    ("tokenizer encode gpt2 text.txt", "small/model.safetensors"),
    ("doctor --json", "--timeout x"),
    ("doctor --self-test --only gpt2/bf16", "--only nothing"),
    ("schema", "extra"),
    ("help conv", "extra"),
]


def prepare(folder, **sections):
    lockstep = Lockstep(folder)
    photos(lockstep).rename(folder / "pictures")
    cut_off(photos(lockstep).rename(folder / "damaged") / "bee" / "3.jpg")
    (folder / "text.txt").write_text("the river runs under the old stone\n" * 20)
    recipes = {"small": small(), "photos": on_photos(folder / "pictures", valid="25%")}
    recipes |= {family: language_recipe(lockstep, family) for family in MODELS}
    for name, recipe in recipes.items():
        path = lockstep.recipe(recipe | sections).rename(folder / f"{name}.yaml")
        lockstep("run", path, "--out", name)
    lockstep("run", "small.yaml", "--out", "paused", "--steps", 3)
    return lockstep


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("prepared"))


@pytest.mark.parametrize(("line", "fault"), USES)
def test_a_command(prepared, line, fault):
    prepared(*line.split(), *fault.split(), status=2)
    prepared(*line.split())


def test_every_command_is_tried(lockstep):
    listed = re.findall(r"^  (\w+)  ", lockstep("help").stdout, re.MULTILINE)
    assert set(listed) == {line.split()[0] for line, _ in USES}

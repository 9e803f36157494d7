"""The JSON Schema accepts whatever the binary does."""

import copy
import json
import random
import re

import drawn
import pytest
import yaml

from drawn_graphs import draw_graph
from harness import ROOT, Lockstep, small
from language import language_recipe


@pytest.fixture(scope="module")
def validator(tmp_path_factory):
    jsonschema = pytest.importorskip("jsonschema")
    schema = json.loads(Lockstep(tmp_path_factory.mktemp("schema"))("schema").stdout)
    dialect = jsonschema.validators.validator_for(schema, default=None)
    dialect.check_schema(schema)
    return dialect(schema)


def test_shipped_and_recorded_recipes(lockstep, validator):
    shipped = sorted((ROOT / "recipes").rglob("*.yaml"))
    assert shipped
    for path in shipped:
        validator.validate(yaml.safe_load(path.read_text()))
    for recipe in [small(), language_recipe(lockstep, "roberta")]:
        validator.validate(recipe)
        validator.validate(lockstep.run(recipe).recipe)


def test_the_recipes_of_the_manual(validator):
    """Most show a few sections, so the small recipe gives the others."""
    pages = [path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]]
    blocks = re.findall(r"^```yaml\n(.*?)^```", "".join(pages), re.M | re.S)
    assert len(blocks) > 5
    for block in blocks:
        validator.validate(small(**yaml.safe_load(block)))


def test_drawn_recipes(validator):
    for seed in range(8):
        validator.validate(small(**drawn.layer_recipe(random.Random(seed), 8)[0]))
        validator.validate(small(model=draw_graph(seed)))
        validator.validate(drawn.language_recipe(random.Random(seed), 8))


def with_text(recipe, key, text):
    """The recipe as YAML, with a value as someone typed it."""
    recipe = section = copy.deepcopy(recipe)
    *parents, name = key.split(".")
    for parent in parents:
        section = section.setdefault(parent, {})
    section[name] = "TYPED"
    return yaml.safe_dump(recipe).replace("TYPED", text)


# A key of each type, and spellings that a YAML reader may take for another type.
SPELLINGS = {
    "seed": ["1e3", "1_000", "010", "'7'", "+7", "7.0", "~"],
    "lr.base": ["1e-4", ".5", "5.", "'0.1'", "1_0.0e-3"],
    "lr.warmup": ["0", "0.0", "'00'", "0e0", "2steps", "10 %", "1 epoch", "null"],
    "train.eval_every": ["never"],
    "data.shuffle": ["off", "'no'", "TRUE", "yEs"],
    "data.size": ["[8, '8']", "8e0"],
    "data.normalize": ["{}", "{mean: [.5, 5e-1, 0]}"],
    "data.augment": ["random_flip", "[]", "[random_flip: null]", "[random_flip: {}]"],
    "parallel.devices": ["auto", "'1'"],
    "optimizer": ["sgd", "{type: null}", "{type: adamw, momentum: null}", "null"],
    "model": ["{type: resnet, depth: '18', layers: null}", "{layers: [flatten, linear: 4]}"],
    "extends": ["null"],
}
TEXT_SPELLINGS = {
    "data.train": ["2024", "yes", "[2024, yes]", "${UNSET:-2024}"],
    "data.test": ["2024"],
    "data.field": ["on"],
    "data.cache": ["no"],
}


def test_every_spelling_of_a_value(lockstep, validator):
    text = language_recipe(lockstep, "gpt2")
    text["data"] |= {"train": "yes", "field": "on"}
    for name in ["2024", "yes"]:
        (lockstep.folder / name).write_text(f'{{"on": "the river {name}"}}\n' * 40)
    for recipe, spellings in [(small(), SPELLINGS), (text, TEXT_SPELLINGS)]:
        for key, values in spellings.items():
            for value in values:
                typed = with_text(recipe, key, value)
                lockstep.plan(typed)
                validator.validate(yaml.safe_load(typed))


def test_weights_bring_the_type_and_so_its_keys(lockstep, validator):
    recipe = language_recipe(lockstep, "gpt2")
    weights = {"weights": str(lockstep.run(recipe).folder)}
    for more in [{}, {"attn_pdrop": 0, "recompute": True}, {"type": None, "layers": None}]:
        lockstep.plan(recipe | {"model": weights | more})
        validator.validate(recipe | {"model": weights | more})


def test_a_base_or_a_sweep_may_supply_what_is_required(lockstep, validator):
    extension = {"extends": str(lockstep.recipe(small())), "model": {"freeze": "0.*"}, "loss": None}
    lockstep.plan(extension)
    validator.validate(extension)
    swept = small(sweep={"grid": {"train.duration": ["1 step", "2 steps"]}}, train={})
    lockstep("sweep", lockstep.recipe(swept), "--out", "sweep")
    validator.validate(swept)


@pytest.mark.parametrize(
    "sections",
    [
        {"sede": 1},
        {"seed": -1},
        {"batch": {"global": "many"}},
        {"lr": {"base": 0.1, "schedule": "cosin"}},
        {"train": {}},
        {"train": {"duration": 10}},
        {"model": {}},
        {"model": {"weights": None}},
        {"model": {"type": "resnet", "weights": "w", "n_head": 2}},
        {"model": {"layers": ["mish"]}},
        {"model": {"layers": ["concat"]}},
        {"model": {"layers": ["flatten"], "blocks": {"a": {"layer": ["relu"]}}}},
        {"model": {"layers": [{"residual": {"layers": [{"linear": {"feature": 4}}]}}]}},
    ],
    ids=str,
)
def test_it_rejects_what_the_binary_does(lockstep, validator, sections):
    assert not validator.is_valid(small(**sections))
    lockstep.refusal(small(**sections))

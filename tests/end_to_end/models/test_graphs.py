"""Lists of layers with names, branches and blocks. tests/peers/test_graphs.py has their numbers."""

import re

import pytest
import yaml
from promise import outcome, run_on

from drawn_graphs import EXAMPLES, IMAGE, draw_graph, example_model
from harness import ROOT, assert_mentions, small
from language import language_recipe

MANUAL = (ROOT / "docs/layers.md").read_text()
GATED, BLOCKS, TEXT = (
    yaml.safe_load(block)["model"] for block in re.findall(r"```yaml\n(.*?)```", MANUAL, re.S)
)


def wires(lockstep, model):
    return {row["name"]: row["from"] for row in lockstep.plan(small(model=model))["layers"]}


def test_the_plan_shows_what_each_layer_reads(lockstep):
    assert wires(lockstep, GATED) == {
        "stem": ["input"],
        "x": ["stem"],
        "left": ["x"],
        "right": ["x"],
        "both": ["left", "right"],
        "5": ["both"],
        "gate": ["5"],
        "weights": ["gate"],
        "8": ["both", "weights"],
        "9": ["8"],
        "10": ["9"],
    }
    table = lockstep("plan", lockstep.recipe(small(model=GATED))).stdout
    assert re.search(r"^both +concat +8x8x16 +- +- +left, right$", table, re.M)
    assert re.match(r"layer .* forward\n", lockstep("plan", lockstep.recipe(small())).stdout)


def test_names_are_local_to_each_copy(lockstep):
    copies = "times: 2, layers: [relu: {name: a}, linear: {name: b, features: 4}, add: [a, b, x]]"
    model = f"""
        blocks: {{own: [relu: {{name: x}}, add: [input, x]]}}
        layers: [flatten, linear: {{name: x, features: 4}}, repeat: {{{copies}}},
                 repeat: {{name: stage, {copies}}}, block: {{name: a, type: own}}, add: [a, stage]]
    """
    found = wires(lockstep, yaml.safe_load(model))
    assert {name: inputs for name, inputs in found.items() if len(inputs) > 1} == {
        "4": ["2.a", "3.b", "x"],
        "7": ["5.a", "6.b", "x"],
        "stage.0.2": ["stage.0.a", "stage.0.b", "x"],
        "stage.1.2": ["stage.1.a", "stage.1.b", "x"],
        "a.1": ["stage.1.2", "a.x"],
        "10": ["a.1", "stage.1.2"],
    }


def test_names_and_blocks_change_no_bit(lockstep):
    unit = [{"linear": "$features"}, "$activation", {"dropout": 0.5}]
    blocks = {"unit": {"arguments": {"features": 6, "activation": None}, "layers": unit}}
    uses = [{"activation": "tanh"}, {"activation": "gelu", "features": 4}]
    named = [{"block": {"name": use["activation"], "type": "unit", "with": use}} for use in uses]
    written = [{"linear": 6}, "tanh", {"dropout": 0.5}, {"linear": 4}, "gelu", {"dropout": 0.5}]
    ours = lockstep.run(small(model={"blocks": blocks, "layers": ["flatten", *named]}))
    theirs = lockstep.run(small(model={"layers": ["flatten", *written]}))
    assert list(ours.tensors) == ["tanh.0.weight", "tanh.0.bias", "gelu.0.weight", "gelu.0.bias"]
    assert ours.tensors["tanh.0.weight"].tobytes() == theirs.tensors["1.weight"].tobytes()
    assert ours.series("loss") == theirs.series("loss")


def test_stochastic_depth_rises_over_the_residuals(lockstep):
    def residuals(*rates):
        ends = [[{"drop_path": rate}] if rate else [] for rate in rates]
        layers = [{"residual": [{"linear": 4}, *end]} for end in ends]
        return small(model={"layers": ["flatten", {"linear": 4}, *layers]})

    by_key = lockstep.run(residuals(0, 0, 0), "model.drop_path=0.5").series("loss")
    assert by_key == lockstep.run(residuals(0, 0.25, 0.5)).series("loss")
    assert by_key != lockstep.run(residuals(0, 0, 0)).series("loss")
    assert_mentions(lockstep.refusal(small(), "model.drop_path=0.1"), "model.drop_path", "residual")


def test_a_run_with_blocks_resumes_and_notices_a_changed_block(lockstep):
    recipe = small(model=BLOCKS | {"blocks": BLOCKS["blocks"] | {"head": [{"linear": 4}]}})
    changes = "model.layers.5={block: head}", "model.blocks.head.0.linear.bias=false"
    whole = lockstep.run(recipe, *changes)
    assert [name for name in whole.tensors if name.startswith("5.")] == ["5.0.weight"]
    paused = lockstep.run(recipe, *changes, "--steps=3")
    other = lockstep("resume", paused.folder, "model.blocks.mix.layers.1=gelu", status=2)
    assert_mentions(other.stderr, "model.blocks")
    lockstep("resume", paused.folder)
    assert paused.weights == whole.weights
    assert lockstep.run(whole.folder / "recipe.yaml").weights == whole.weights


# The line of the fault ends in "# here".
FAULTS = {
    "shapes of a sum": (
        "- relu: {name: a}\n- max_pool: {name: b, kernel: 2}\n- add: [a, b] # here",
        ["a gives an image (8x8x3)", "b gives an image (4x4x3)"],
    ),
    "a vector of other channels": (
        "- flatten: {name: v}\n- multiply: [input, input, v] # here",
        ["8x8x3", "v gives a vector of 192"],
    ),
    "an image and tokens": (
        "- patches: {name: t, size: 1, features: 3}\n- add: [input, t] # here",
        ["8x8x3", "tokens (64x3)"],
    ),
    "shapes of a concat": (
        "- max_pool: {name: b, kernel: 2}\n- concat: [input, b] # here",
        ["8x8x3", "4x4x3", "all but their channels"],
    ),
    "ranks of a concat": (
        "- flatten: {name: v}\n- concat: [input, v] # here",
        ["8x8x3", "vector of 192"],
    ),
    "no such axis": ("- slice: {axis: tokens} # here", ["8x8x3", "axis"]),
    "slice past the end": ("- slice: {start: 1, stop: 4} # here", ["slice.stop", "at most 3"]),
    "empty slice": ("- slice: {start: 3} # here", ["slice.start", "8x8x3"]),
    "patches": ("- patches: {size: 3, features: 4} # here", ["3x3", "8x8x3"]),
    "heads": (
        "- patches: {size: 4, features: 10}\n- attention: 4 # here",
        ["4 heads", "10 features"],
    ),
    "attention on an image": ("- attention: 1 # here", ["8x8x3", "put patches before it"]),
    "embedding of an image": ("- token_embedding: 4 # here", ["text_layers"]),
    "output padding": (
        "- conv_transpose: {channels: 2, kernel: 2, stride: 2, output_padding: 2} # here",
        ["less than the stride"],
    ),
    "misspelt name": ("- relu: {name: left}\n- add: [input, lfet] # here", ["did you mean left"]),
    "later name": ("- relu: {from: z} # here\n- relu: {name: z}", ['"z"', "earlier"]),
    "local name": (
        "- repeat: {times: 1, layers: [relu: {name: z}]}\n- relu: {from: z} # here",
        ['"z"', "repeat"],
    ),
    "name used twice": ("- relu: {name: a}\n- relu: {name: a} # here", ['"a" already']),
    "shadowed name": (
        "- relu: {name: a}\n- residual:\n  - relu: {name: a} # here",
        ['"a" already'],
    ),
    "same whole name": (
        "- residual: {name: a, layers: [relu]}\n- relu: {name: a.layers.0} # here",
        ['"a.layers.0" already'],
    ),
    "named input": ("- relu: {name: input} # here", ['"input" already']),
    "a number as a name": ("- relu: {name: 3} # here", ["start with a letter"]),
    "markup as a name": ("- relu: {name: a<b} # here", ["letters, digits"]),
    "a wrapper's name": ("- relu: {name: module} # here", ["wrappers"]),
    "unused branch": ("- relu\n- tanh # here\n- gelu: {from: input}", ["layer 1 is unused"]),
    "one to add": ("- add: [input] # here", ["2 layers", "given 1"]),
    "two to one": ("- relu: {from: [input, input]} # here", ["1 layer", "concat"]),
    "unknown block": ("- block: duoble # here", ["did you mean double"]),
    "unknown argument": ("- block: {type: double, with: {kernal: 1}} # here", ["mean kernel"]),
    "missing argument": ("- block: double # here", ['"kernel" has no default']),
    "bad argument": ("- block: {type: double, with: {kernel: big}} # here", ["whole number"]),
    "too few inputs": ("- block: pair # here", ["2 layers", "given 1"]),
}
FAULTS_OF_BLOCKS = {
    "a name outside": ("- add: [input, outer] # here", ['"outer"', "`inputs`"]),
    "shape within": ("- max_pool: 9 # here", ["9x9", "this is layer 1.0"]),
    "arithmetic": ("- linear: $width * 2 # here", ["no arithmetic"]),
    "unused argument": ("arguments: {width: 1} # here\nlayers: [relu]", ['uses "width"']),
    "nested argument": ("arguments: {a: {b: 1}} # here\nlayers: [$a]", ["flat list"]),
    "unknown layer": ("- rleu # here", ["did you mean relu"]),
}
DEFINED = """\
double: {arguments: {kernel: null}, layers: [conv: {channels: 2, kernel: $kernel}]}
pair: {inputs: [a, b], layers: [add: [a, b]]}"""


@pytest.mark.parametrize("name", FAULTS | FAULTS_OF_BLOCKS)
def test_a_fault_is_refused_at_its_line(lockstep, name):
    def indented(text, spaces):
        return re.sub(r"(?m)^", " " * spaces, text)

    layers, words = (FAULTS | FAULTS_OF_BLOCKS)[name]
    blocks = DEFINED
    if name in FAULTS_OF_BLOCKS:
        blocks, layers = f"it:\n{indented(layers, 2)}", "- relu: {name: outer}\n- block: it"
    layers += "\n- flatten\n- linear: 4"
    text = f"model:\n  blocks:\n{indented(blocks, 4)}\n  layers:\n{indented(layers, 4)}\n"
    rest = {key: value for key, value in small().items() if key != "model"}
    line = text[: text.index("# here")].count("\n") + 1
    assert_mentions(lockstep.refusal(text + yaml.safe_dump(rest)), f".yaml:{line}:", *words)


def fused_operators(lockstep, model):
    recipe = lockstep.recipe(small(model=model))
    stages = lockstep("plan", recipe, "--graph").stdout
    return re.findall(r"\w+(?:\+\w+)+", stages.split("fused")[1].split("backward")[0])


def test_a_residual_block_written_as_a_graph_is_the_same_graph(on_each_backend):
    conv = {"conv": {"channels": 8, "kernel": 3, "padding": 1, "bias": False}}
    stem, branch = [conv, "batch_norm"], [conv, "batch_norm", "relu", conv]
    head = ["relu", "flatten", {"linear": 4}]
    nested = [*stem, "relu", {"residual": [*branch, "batch_norm"]}, *head]
    named = [*stem, {"relu": {"name": "x"}}, *branch, {"batch_norm": {"name": "y"}}]
    named += [{"add": ["y", "x"]}, *head]
    fused = [fused_operators(on_each_backend, {"layers": layers}) for layers in (nested, named)]
    assert fused[0] == fused[1]
    assert "batch_norm+add+relu" in fused[0]


def test_linear_layers_of_tokens_fuse(on_each_backend):
    fused = fused_operators(on_each_backend, example_model("fashion-vit"))
    assert fused.count("bias+gelu") == 4
    assert fused.count("matmul+bias") == 4 * 3 + 1


def assert_keeps_the_promise(lockstep, recipe):
    expected = outcome(run_on(lockstep, recipe, 1))
    assert outcome(run_on(lockstep, recipe, 3)) == expected
    assert outcome(run_on(lockstep, recipe, 2, "model.recompute=true")) == expected


BRIEF = {"batch": {"global": 6, "micro": 2}, "train": {"duration": "2 steps"}}
FEW = {"format": "synthetic", "samples": 16, "classes": 3, "valid": "25%"}


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_examples_keep_the_promise(on_each_backend, name):
    data = FEW | {"size": 8, "channels": 1}
    assert_keeps_the_promise(on_each_backend, small(data=data, model=example_model(name), **BRIEF))


@pytest.mark.parametrize("seed", range(4))
def test_drawn_graphs_keep_the_promise(on_each_backend, seed):
    data = FEW | {"size": list(IMAGE[:2]), "channels": IMAGE[2]}
    recipe = small(data=data, model=draw_graph(seed, drops=True), **BRIEF)
    recipe["train"] = recipe["train"] | {"precision": ["fp32", "bf16"][seed % 2]}
    assert_keeps_the_promise(on_each_backend, recipe)


def text_recipe(lockstep, *layers):
    usual = [{"token_embedding": 16}, "position_embedding", {"dropout": 0.1}]
    usual += [{"residual": ["rms_norm", {"attention": {"heads": 2, "dropout": 0.1}}]}]
    model = {"type": "text_layers", "vocab_size": 290, "positions": 24}
    return language_recipe(lockstep, "gpt2", model=model | {"layers": list(layers) or usual})


def test_a_model_of_text_keeps_the_promise(on_each_backend):
    recipe = text_recipe(on_each_backend)
    recipe["train"]["duration"] = "2 steps"
    assert_keeps_the_promise(on_each_backend, recipe)


def test_a_model_of_text_generates_and_starts_another(lockstep):
    recipe = text_recipe(lockstep)
    run = lockstep.run(recipe)
    assert lockstep("predict", run.folder, "the river").stdout.startswith("the river")
    again = lockstep.run(recipe, f"model.weights={lockstep.export(run)}", "lr.base=0")
    assert again.summary["valid"] == run.summary["valid"]
    assert lockstep.plan(recipe | {"model": TEXT})["layers"][-1]["output"][-1] == 4096


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        (["relu"], ["start with token_embedding"]),
        ([{"repeat": {"times": 0, "layers": []}}], ["start with token_embedding"]),
        ([{"token_embedding": 8}, "batch_norm"], ["model.layers[1]", "text_layers cannot"]),
        ([{"token_embedding": 8}, "token_pool"], ["model.layers[1]", "text_layers cannot"]),
        ([{"token_embedding": 8}, {"linear": "auto"}], ["linear.features", "give a number"]),
        ([{"token_embedding": 8}, {"linear": 5}], ["5 features", "end with linear: 8"]),
    ],
)
def test_what_a_model_of_text_cannot_have(lockstep, layers, words):
    refused = lockstep("plan", lockstep.recipe(text_recipe(lockstep, *layers)), status=2)
    assert_mentions(refused.stderr, *words)

"""LoRA agrees with peft, which loads the adapter, as transformers does the merged model."""

from types import SimpleNamespace

import numpy as np
import peft
import pytest
import test_text_classifiers as classifiers
import test_vision_transformers as vision
import torch
import transformers
from language_models import inputs_of, lively_model, prose, samples_of, saved
from reference import as_torch, assert_agrees, assert_same_outputs
from torch import nn

from classifiers import TOPICS, labelled_rows, table_of
from harness import plain, samples

LORA = {"rank": 3, "alpha": 4.5}
# B starts as zeros, so A has its first gradient in the second step.
TWO_STEPS = [0.5, 0.5]


class Adapted(nn.Module):
    """peft's model of an export, as the reference needs it. Its state is what trains."""

    def __init__(self, base, adapter, logits):
        super().__init__()
        self.model, self.logits = (
            peft.PeftModel.from_pretrained(base, adapter, is_trainable=True),
            logits,
        )
        self.frozen = [name for name, x in self.named_parameters() if not x.requires_grad]

    def forward(self, x):
        return self.logits(self.model, x)

    def state_dict(self):
        return {name: x.detach() for name, x in self.named_parameters() if name not in self.frozen}


def compare(lockstep, recipe, rates, load, logits, splits):
    """`load` gives the library's model of a folder, and `splits` the samples of a run. Returns the
    run and peft's model of it, and the median bound as a part of how far a result moved."""
    recipe["lr"] = {"base": rates[0]}
    recipe["train"] |= {"duration": f"{len(rates)} steps"}
    runs = lockstep.run(recipe, "lr.base=0", "train.duration=1 step"), lockstep.run(recipe)
    start, end = (
        Adapted(load(recipe["model"]["weights"]), lockstep.export(run, "--for=peft"), logits)
        for run in runs
    )
    run = runs[1]
    tensors = {name: x.numpy() for name, x in end.state_dict().items()}
    assert sorted(x.tobytes() for x in tensors.values()) == sorted(
        x.tobytes() for x in run.tensors.values()
    )
    renamed = SimpleNamespace(tensors=tensors, series=run.series, summary=run.summary)
    frozen = recipe | {"model": {"freeze": start.frozen}}
    slack = assert_agrees(renamed, start, frozen, rates, *splits(run))
    return run, end, np.median(list(slack.values()))


def strictly(kind):
    def load(folder):
        model, report = kind.from_pretrained(folder, output_loading_info=True)
        assert not any(report.values()), report
        return model

    return load


def token_logits(model, ids):
    return model(**inputs_of(ids)).logits.transpose(1, 2)


def compare_language(lockstep, family, rates, precision, lora=LORA, **sections):
    train, valid = (lockstep.file(prose(n, seed=n).encode()) for n in (120, 7))
    peer = lively_model(family)
    data = {"format": "text", "train": train, "valid": valid, "sequence_length": 40}
    model = {"weights": str(saved(lockstep, peer, train)), "lora": lora}
    recipe = plain(data, [], model=model, batch={"global": 6, "micro": 3}, **sections)
    recipe["train"] |= {"precision": precision, "clip_norm": 1}

    def splits(run):
        return samples_of(lockstep, run, "train", len(rates)), samples_of(lockstep, run, "valid")

    load = strictly(type(peer))
    run, adapted, slack = compare(lockstep, recipe, rates, load, token_logits, splits)
    ids = splits(run)[1][0]
    with torch.no_grad():
        merged = token_logits(load(lockstep.export(run)), ids)
        torch.testing.assert_close(merged, adapted(ids), atol=2e-5, rtol=0)
    return slack


FAMILIES = ["gpt2", "roberta", "llama"]


@pytest.mark.parametrize(("precision", "slack"), [("fp32", 1e-4), ("bf16", 0.25)])
@pytest.mark.parametrize("family", FAMILIES)
def test_gradients(on_each_backend, family, precision, slack):
    assert compare_language(on_each_backend, family, TWO_STEPS, precision) < slack


def test_gradients_in_fp16(on_each_backend):
    assert compare_language(on_each_backend, "gpt2", TWO_STEPS, "fp16") < 0.03


@pytest.mark.parametrize(
    ("family", "targets"),
    [
        ("gpt2", ["c_attn", "mlp.c_proj"]),
        ("llama", ["q_proj", "v_proj"]),
        ("qwen2", None),
        ("qwen3", None),
    ],
)
def test_ten_steps(lockstep, family, targets):
    optimizer = {"type": "adamw", "weight_decay": 0.1, "eps": 1e-4}
    lora = LORA | {"targets": targets}
    assert compare_language(lockstep, family, [0.01] * 10, "fp32", lora, optimizer=optimizer) < 1e-3


@pytest.mark.parametrize("family", classifiers.SIZES)
def test_a_new_head_of_text_trains_and_goes_into_the_adapter(lockstep, family):
    _, folder = classifiers.saved_model(lockstep, family, transformers.AutoModelForMaskedLM)
    rows = labelled_rows(6)
    table = lockstep.file(table_of(rows), ".csv")
    data = {"format": "table", "train": table, "columns": {"text": "first", "label": "topic"}}
    model = {"weights": str(folder), "lora": LORA}
    recipe = plain(data, [], model=model, batch={"global": 6, "micro": 3})
    x, names = classifiers.encoded(folder, rows, ["first"])
    y = torch.tensor([list(TOPICS).index(row["topic"]) for row in rows])

    def load(folder):
        return classifiers.AutoClassifier.from_pretrained(folder, num_labels=len(TOPICS))

    def logits(model, x):
        return model(**dict(zip(names, x.long().unbind(1), strict=True))).logits

    run, adapted, slack = compare(lockstep, recipe, TWO_STEPS, load, logits, lambda run: [(x, y)])
    assert slack < 1e-4
    assert_same_outputs(lockstep.outputs(run, table), adapted, x)


@pytest.mark.parametrize("kind", vision.KINDS)
def test_vision_transformers(lockstep, kind):
    _, folder = vision.saved(lockstep, kind)
    x, y = samples(4, [12, 12, 3])
    recipe = vision.on_arrays(lockstep, folder, (x, y), lora=LORA)
    data = [(as_torch(x), torch.tensor(y))]

    def load(folder):
        return vision.loaded(kind, folder)

    run, adapted, slack = compare(
        lockstep, recipe, TWO_STEPS, load, lambda m, x: m(x), lambda _: data
    )
    assert slack < 1e-4
    ours = lockstep.outputs(run, lockstep.array(x))
    assert_same_outputs(ours, adapted, as_torch(x))
    with torch.no_grad():
        np.testing.assert_allclose(load(lockstep.export(run))(as_torch(x)), ours, atol=2e-5)


@pytest.mark.parametrize("targets", [["query", "value"], ["q_proj", "v_proj"]])
def test_targets_are_named_as_in_the_file_or_as_in_memory(lockstep, targets):
    _, folder = vision.saved(lockstep, "vit")
    lora = {"targets": targets}
    run = lockstep.run(vision.on_arrays(lockstep, folder, samples(4, [12, 12, 3]), lora=lora))
    config = peft.LoraConfig.from_pretrained(lockstep.export(run, "--for=peft"))
    assert config.target_modules == {"q_proj", "v_proj"}

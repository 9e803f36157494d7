"""From the same weights and samples, RoBERTa's and GPT-2's steps agree with transformers'."""

import numpy as np
import pytest
from language_models import CLASSES, WORDS, inputs_of, lively_model, prose, samples_of, saved
from reference import assert_agrees
from torch import nn

from harness import plain


class Classifier(nn.Module):
    """A language model as the reference needs it, with each tied weight under its first name."""

    def __init__(self, model):
        super().__init__()
        self._modules = model._modules
        self.body = model.base_model_prefix

    def forward(self, ids):
        hidden = getattr(self, self.body)(**inputs_of(ids)).last_hidden_state
        return self.lm_head(hidden).transpose(1, 2)

    def state_dict(self):
        return {name: weight.detach() for name, weight in self.named_parameters()}


def compare(lockstep, family, rates, sizes=(), data=(), model=(), longest=12, **sections):
    """Returns the median bound, as a part of how far a result moved."""
    # A <pad> within RoBERTa's text takes no position, and its row no gradient as an input.
    words = WORDS + ["<pad>"] * (family == "roberta")
    train, valid = (lockstep.file(prose(n, longest, n, words).encode()) for n in (120, 7))
    peer = lively_model(family, **dict(sizes))
    data = {"format": "text", "train": train, "valid": valid, "sequence_length": 40} | dict(data)
    model = {"type": family, "weights": str(saved(lockstep, peer, train))} | dict(model)
    sections = {"batch": {"global": 6, "micro": 3}, "lr": {"base": rates[0]}} | sections
    recipe = plain(data, [], model=model, **sections)
    recipe["train"] = recipe["train"] | {"duration": f"{len(rates)} steps", "log_every": "1 step"}
    run = lockstep.run(recipe)
    splits = samples_of(lockstep, run, "train", len(rates)), samples_of(lockstep, run, "valid")
    assert len(splits[0][0]) == 6 * len(rates)
    slack = assert_agrees(run, Classifier(peer), recipe, rates, *splits)
    return np.median(list(slack.values()))


def frozen(*globs):
    return {"model": {"freeze": list(globs)}}


STREAM, RECOMPUTE = {"data": {"split": "stream"}}, {"model": {"recompute": True}}
LONG = {"data": {"sequence_length": 150}, "longest": 70}
BOTH = {
    "lines": {},
    "stream": STREAM,
    "lines that are split": {"data": {"sequence_length": 9}},
    "label smoothing": {"loss": {"label_smoothing": 0.2}},
    "recompute": RECOMPUTE,
}
ROBERTA = BOTH | {
    "two token types": {"sizes": {"type_vocab_size": 2}},
    "frozen embeddings": frozen("roberta.embeddings.*"),
    "frozen words": frozen("*.word_embeddings.*"),
    "other settings": {
        "sizes": {"hidden_act": "relu", "layer_norm_eps": 0.1},
        "data": {"mask_rate": 0.5},
    },
    "long lines": LONG | {"sizes": {"hidden_size": 128, "max_position_embeddings": 152}},
}
GPT2 = BOTH | {
    "frozen embeddings": frozen("transformer.wte.*", "transformer.wpe.*"),
    "other settings": {
        "sizes": {"activation_function": "gelu", "layer_norm_epsilon": 0.1, "n_inner": None}
    },
    "long lines": LONG | {"sizes": {"n_embd": 128, "n_positions": 150}},
}
CASES = {"roberta": ROBERTA, "gpt2": GPT2}

# At this rate a step shows every gradient well above the rounding of its weight.
ONE_STEP = [1.0]


@pytest.mark.parametrize(("family", "name"), [(f, name) for f in CASES for name in CASES[f]])
def test_gradients(on_each_backend, family, name):
    assert compare(on_each_backend, family, ONE_STEP, **CASES[family][name]) < 1e-4


@pytest.mark.parametrize("name", ["lines", "stream", "recompute", "long lines"])
@pytest.mark.parametrize("family", CLASSES)
def test_gradients_in_bf16(on_each_backend, family, name):
    sections = CASES[family][name] | {"train": {"precision": "bf16"}}
    assert compare(on_each_backend, family, ONE_STEP, **sections) < 0.15


@pytest.mark.parametrize("family", CLASSES)
def test_gradients_in_fp16(on_each_backend, family):
    assert compare(on_each_backend, family, ONE_STEP, train={"precision": "fp16"}) < 0.02


def ten_steps(lockstep, family, precision, **sections):
    """Adam makes a whole step of any gradient above `eps`, so that must exceed their rounding.

    Otherwise chance decides the step of a gradient near 0, such as a key's bias, for PyTorch too.
    """
    eps = {"fp32": 1e-4, "bf16": 1e-3}[precision]
    sections["optimizer"] = {"type": "adamw", "weight_decay": 0.1, "eps": eps}
    sections["train"] = {"clip_norm": 0.5, "precision": precision}
    return compare(lockstep, family, [0.003] * 10, **sections)


@pytest.mark.parametrize(("precision", "slack"), [("fp32", 1e-3), ("bf16", 0.25)])
@pytest.mark.parametrize("family", CLASSES)
def test_ten_steps(on_each_backend, family, precision, slack):
    assert ten_steps(on_each_backend, family, precision) < slack


@pytest.mark.parametrize("name", ["stream", "frozen embeddings"])
@pytest.mark.parametrize("family", CLASSES)
def test_ten_steps_of_other_recipes(lockstep, family, name):
    assert ten_steps(lockstep, family, "fp32", **CASES[family][name]) < 1e-3


@pytest.mark.parametrize("family", CLASSES)
def test_the_comparison_notices_a_rate_that_is_off_by_a_ten_thousandth(lockstep, family):
    with pytest.raises(AssertionError, match="against a bound"):
        compare(lockstep, family, ONE_STEP, lr={"base": 1.0001})

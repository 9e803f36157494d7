"""Classifiers of text agree with transformers' from the table on: its tokenizer makes the peer's
samples."""

import json

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from language_models import SMALL, enliven, samples_of
from reference import assert_agrees, assert_same_outputs
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForMaskedLM, AutoTokenizer
from transformers import AutoModelForSequenceClassification as AutoClassifier

from classifiers import (
    TOPICS,
    WORD_PIECES,
    classifier_recipe,
    labelled_rows,
    table_of,
    word_piece_folder,
)
from harness import plain

PAIR = ["first", "second"]
BERT = SMALL["roberta"] | {"type_vocab_size": 2, "vocab_size": len(WORD_PIECES)}
SIZES = {
    "roberta": SMALL["roberta"],
    "bert": BERT,
    "distilbert": {"vocab_size": len(WORD_PIECES), "max_position_embeddings": 42, "n_layers": 2}
    | {"dim": 32, "n_heads": 2, "hidden_dim": 56}
    | {"dropout": 0, "attention_dropout": 0, "seq_classif_dropout": 0},
}
each_family = pytest.mark.parametrize("family", SIZES)


def saved_model(lockstep, family, kind=AutoClassifier, **settings):
    """A lively model, and the folder that has it and its tokenizer."""
    if family == "roberta":
        folder, text = lockstep.fresh("pretrained"), lockstep.file(table_of(labelled_rows(60)))
        lockstep("tokenizer", "train", text, "--out", folder, "--vocab-size", 301)
    else:
        folder = word_piece_folder(lockstep)
    torch.manual_seed(0)
    model = enliven(kind.from_config(AutoConfig.for_model(family, **SIZES[family] | settings)))
    model.save_pretrained(folder)
    return model.eval(), folder


def encoded(folder, rows, columns, length=None):
    """The model's inputs in one tensor, [samples, inputs, tokens], and their names."""
    texts = [[row[column] for row in rows] for column in columns]
    options = {"padding": True, "truncation": True, "max_length": length, "return_tensors": "pt"}
    inputs = AutoTokenizer.from_pretrained(folder)(*texts, **options)
    return torch.stack(list(inputs.values()), 1), list(inputs)


def taking_one_tensor(model, names):
    class Peer(type(model)):
        def forward(self, x):
            return super().forward(**dict(zip(names, x.long().unbind(1), strict=True))).logits

    model.__class__ = Peer
    return model


def compare(lockstep, family, columns, length=40, label="topic", **sections):
    """One step. Returns the median bound, as a part of how far a result moved."""
    names = list(TOPICS) if label == "topic" else ["LABEL_0"]
    model, folder = saved_model(lockstep, family, id2label=dict(enumerate(names)))
    rows = {"train": labelled_rows(6), "valid": labelled_rows(7, seed=1)}
    data = {split: lockstep.file(table_of(some), ".csv") for split, some in rows.items()}
    data |= {"format": "table", "columns": {"text": columns, "label": label}}
    sections = {"batch": {"global": 6, "micro": 3}, "lr": {"base": 1.0}} | sections
    recipe = plain(data | {"sequence_length": length}, [], model={"weights": str(folder)})
    recipe |= sections | {"train": recipe["train"] | sections.get("train", {})}
    splits = []
    for some in rows.values():
        x, inputs = encoded(folder, some, columns, length)
        y = [names.index(row[label]) if label == "topic" else [row[label]] for row in some]
        splits.append((x, torch.tensor(y)))
    peer = taking_one_tensor(model, inputs)
    slack = assert_agrees(lockstep.run(recipe), peer, recipe, [1.0], *splits)
    return np.median(list(slack.values()))


@each_family
def test_gradients_of_pairs(on_each_backend, family):
    assert compare(on_each_backend, family, PAIR) < 1e-4


@each_family
def test_gradients_of_one_text_in_regression(lockstep, family):
    assert compare(lockstep, family, ["first"], 9, "score", loss={"type": "mse"}) < 1e-4


def test_gradients_in_bf16(on_each_backend):
    assert compare(on_each_backend, "bert", PAIR, train={"precision": "bf16"}) < 0.15


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("length", [12, 13])
def test_pairs_are_cut_as_in_transformers(lockstep, length, side):
    _, folder = saved_model(lockstep, "bert")
    (folder / "tokenizer_config.json").write_text(json.dumps({"truncation_side": side}))
    texts = [" ".join("abcdefghijklm"[:count]) for count in range(13)]
    rows = [{"first": a, "second": b, "topic": len(a + b) % 3} for a in texts for b in texts]
    recipe = classifier_recipe(lockstep, "bert", PAIR, rows, model={"weights": str(folder)})
    recipe["data"] |= {"valid": None, "sequence_length": length}
    ids, _ = samples_of(lockstep, lockstep.run(recipe, "train.duration=2 steps"), "train")
    assert ids.clamp(min=0).tolist() == encoded(folder, rows, PAIR, length)[0][:, 0].tolist()


@pytest.mark.parametrize(
    ("family", "label", "task", "problem"),
    [
        ("bert", "topic", "classification", "single_label_classification"),
        ("distilbert", "topic", "multilabel", "multi_label_classification"),
        ("roberta", "score", "regression", "regression"),
    ],
)
@pytest.mark.parametrize("pretrained", [True, False])
def test_a_pipeline_loads_the_export(lockstep, family, label, task, problem, pretrained):
    recipe = classifier_recipe(lockstep, family, PAIR, task=task)
    recipe["data"]["columns"]["label"] = label
    recipe["model"]["initializer_range"] = 0.3
    if pretrained:
        recipe["model"] = {"weights": str(saved_model(lockstep, family, AutoModelForMaskedLM)[1])}
    run = lockstep.run(recipe)
    folder, rows = lockstep.export(run), labelled_rows(8, seed=2, longest=20)
    model, report = AutoClassifier.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    assert model.config.problem_type == problem
    ours = lockstep.predict(run, lockstep.file(table_of(rows), ".csv"))
    x, names = encoded(folder, rows, PAIR)
    assert_same_outputs(np.array([o["outputs"] for o in ours]), taking_one_tensor(model, names), x)

    pair = {"text": rows[0]["first"], "text_pair": rows[0]["second"]}
    pipeline = transformers.pipeline("text-classification", str(folder))
    theirs = {
        entry["label"]: entry["score"] for entry in pipeline(pair, top_k=None, truncation=True)
    }
    logits = torch.tensor(ours[0]["outputs"])
    scores = {"classification": logits.softmax(0), "multilabel": logits.sigmoid()}.get(task, logits)
    classes = list(TOPICS) if label == "topic" else [label]
    assert theirs == pytest.approx(dict(zip(classes, scores.tolist(), strict=True)), abs=1e-4)


@pytest.mark.parametrize("family", ["bert", "distilbert"])
def test_masks_are_filled_as_in_transformers(lockstep, family):
    _, start = saved_model(lockstep, family, AutoModelForMaskedLM)
    text = "\n".join(row["first"] for row in labelled_rows(20))
    data = {"format": "text", "train": lockstep.file(text.encode())}
    run = lockstep.run(plain(data, [], model={"weights": str(start)}), "lr.base=0")
    prompt = "My [MASK] is running, cards?"
    (ours,) = lockstep.predict(run, prompt)
    candidates = ours["predictions"][0]["candidates"]
    for folder in (start, lockstep.export(run)):
        theirs = transformers.pipeline("fill-mask", str(folder))(prompt)
        assert [(c["id"], c["token"]) for c in candidates] == [
            (entry["token"], entry["token_str"]) for entry in theirs
        ]
        expected = pytest.approx([entry["score"] for entry in theirs], rel=1e-5)
        assert [c["probability"] for c in candidates] == expected
    ids = ours["ids"][1:-1]
    ids[1] = candidates[0]["id"]
    assert ours["completion"] == AutoTokenizer.from_pretrained(start).decode(ids)


def test_old_names_load_and_a_head_goes_by_id2label(lockstep):
    names = ["sport", "other", "bank", "sky"]
    model, folder = saved_model(lockstep, "bert", id2label=dict(enumerate(names)))
    old = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in model.state_dict().items()
    }
    save_file(old, folder / "model.safetensors")
    recipe = classifier_recipe(lockstep, "bert", model={"weights": str(folder)})
    ours = lockstep.run(recipe, "lr.base=0").tensors
    for name, tensor in model.state_dict().items():
        expected = tensor[[2, 3, 0]] if name.startswith("classifier") else tensor
        assert np.array_equal(ours[name], expected), name


def test_a_step_of_the_published_minilm(lockstep):
    """Its file has a pooler and no head, so the peer starts from a run that has not moved."""
    name, patterns = "sentence-transformers/all-MiniLM-L6-v2", ["*.json", "model.safetensors"]
    try:
        source = huggingface_hub.snapshot_download(name, allow_patterns=patterns)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    rows = labelled_rows(3)
    data = {"format": "table", "train": lockstep.file(table_of(rows), ".csv")}
    data["columns"] = {"text": PAIR, "label": "topic"}
    quiet = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    recipe = plain(data, [], model={"weights": source} | quiet, batch={"global": 3, "micro": 3})
    model = AutoClassifier.from_pretrained(source, num_labels=3, **quiet)
    start = lockstep.run(recipe, "lr.base=0")
    for key in ("weight", "bias"):
        getattr(model.classifier, key).data = torch.tensor(start.tensors[f"classifier.{key}"])
    x, names = encoded(source, rows, PAIR)
    peer = taking_one_tensor(model, names)
    assert_same_outputs(lockstep.outputs(start, data["train"]), peer, x)
    slack = assert_agrees(lockstep.run(recipe), peer, recipe, [0.5], (x, torch.arange(3)))
    assert np.median(list(slack.values())) < 1e-2

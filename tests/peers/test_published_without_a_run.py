"""Published models, named as hf://, say what their own libraries say."""

import json

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

from classifiers import table_of
from pictures import encoded, picture, write_files


def output(lockstep, *words):
    """The hub's cache is the machine's, which the libraries have just filled."""
    home = {"HF_HUB_CACHE": huggingface_hub.constants.HF_HUB_CACHE}
    return json.loads(lockstep(*words, "--json", env=home).stdout)


def test_an_image_model_of_timm(lockstep):
    name = "timm/resnet18.a1_in1k"
    model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    files = {f"{c}/0.jpg": encoded(picture(c, 300, 260)) for c in (107, 611)}
    folder = write_files(lockstep.fresh("photos"), files)
    with torch.no_grad():
        logits = model(torch.stack([prepare(Image.open(folder / name)) for name in files]))
    said = output(lockstep, "predict", f"hf://{name}", folder)
    np.testing.assert_allclose([entry["outputs"] for entry in said], logits, atol=2e-3)
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor([107, 611])).item()
    found = output(lockstep, "eval", f"hf://{name}", f"data.valid={folder}", "batch.global=2")
    assert found["loss"] == pytest.approx(loss, abs=1e-3)


def test_a_classifier_of_sentiment(lockstep):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    texts = ["A gorgeous, witty film.", "It never gets going.", "Not bad, not good."]
    expected = transformers.pipeline("text-classification", name, device="cpu")(texts)
    said = output(lockstep, "predict", f"hf://{name}", *texts)
    assert [entry["class"] for entry in said] == [entry["label"] for entry in expected]
    scores = [entry["score"] for entry in expected]
    assert [entry["probability"] for entry in said] == pytest.approx(scores, abs=1e-5)
    rows = [{"text": text, "label": "positive"} for text in texts]
    table = lockstep.file(table_of(rows), ".csv")
    found = output(lockstep, "eval", f"hf://{name}", f"data.valid={table}", "batch.global=3")
    negatives = sum(entry["label"] == "NEGATIVE" for entry in expected)
    assert found["confusion"] == [[0, 0], [negatives, 3 - negatives]]


def test_a_language_model(lockstep):
    name, prompt = "distilbert/distilgpt2", "The capital of France is"
    generate = transformers.pipeline("text-generation", name, device="cpu")
    (expected,) = generate(prompt, max_new_tokens=4, do_sample=False)
    (said,) = output(lockstep, "predict", f"hf://{name}", prompt, "--tokens", 4)
    assert said["completion"] == expected["generated_text"]

"""`predict` generates what transformers does."""

import json

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from language_models import lively_model, prose, saved
from test_language_weights import assert_as_close

FILES = ["*.json", "model.safetensors"]


def predict(lockstep, *words):
    return json.loads(lockstep("predict", *words, "--json").stdout)


def new_ids(answer):
    return [prediction["id"] for prediction in answer["predictions"]]


def logits_of(answer):
    by_id = (sorted(step["candidates"], key=lambda c: c["id"]) for step in answer["predictions"])
    return np.array([[candidate["logit"] for candidate in step] for step in by_id])


def saved_without_an_end(lockstep, model):
    """The end token's logit is always 0, which is never the largest."""
    folder = saved(lockstep, model, lockstep.file(prose(40).encode()))
    end = transformers.AutoTokenizer.from_pretrained(folder).eos_token_id
    model.get_output_embeddings().weight.data[end] = 0
    model.config.eos_token_id = model.generation_config.eos_token_id = end
    model.save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("family", "stored"),
    [
        ("gpt2", torch.float),
        ("gpt2", torch.bfloat16),
        ("llama", torch.float),
        ("qwen2", torch.bfloat16),
        ("qwen3", torch.bfloat16),
    ],
)
@torch.no_grad()
def test_cached_logits_are_those_of_the_whole_text(on_each_backend, family, stored):
    """The long text passes a block of 64 keys, and the short one finds its keys in the cache."""
    model = lively_model(family, max_position_embeddings=80).to(stored)
    folder = saved_without_an_end(on_each_backend, model)
    options = ["--tokens", 9, "--top", model.config.vocab_size]
    answers = predict(on_each_backend, folder, "x" * 59, "the cat", *options)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float)
    for answer in answers:
        ids = torch.tensor([answer["ids"] + new_ids(answer)[:-1]])
        exact, theirs = (model.to(t)(ids).logits[0, -9:] for t in (torch.double, torch.float))
        assert_as_close(logits_of(answer), theirs, exact)
        greedy = model.generate(torch.tensor([answer["ids"]]), do_sample=False, max_new_tokens=9)
        assert answer["ids"] + new_ids(answer) == greedy[0].tolist()
    assert [len(answer["ids"]) > 55 for answer in answers] == [True, False]


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"),
    [(None, 5, None), (None, None, 0.3), (0.5, 20, 0.8), (2, None, 0), (0.3, 1000, 1)],
)
@torch.no_grad()
def test_tokens_are_drawn_as_transformers_filters_them(lockstep, temperature, top_k, top_p):
    draws = 1500
    model = lively_model("gpt2")
    folder = saved(lockstep, model, lockstep.file(prose(40).encode()))
    stated = {"temperature": temperature, "top-k": top_k, "top-p": top_p}
    options = [f"--{name}={value}" for name, value in stated.items() if value is not None]
    prompts = lockstep.file(b"the cat\n" * draws)
    answers = predict(lockstep, folder, prompts, "--tokens=1", "--top=1", *options)
    counts = np.bincount([new_ids(answer)[0] for answer in answers], minlength=301)

    ids = torch.tensor([answers[0]["ids"]])
    filters = transformers.LogitsProcessorList(
        [
            transformers.TemperatureLogitsWarper(float(temperature or 1)),
            transformers.TopKLogitsWarper(top_k or 301),
            transformers.TopPLogitsWarper(1 if top_p is None else top_p),
        ]
    )
    expected = draws * filters(ids, model(ids).logits[:, -1]).softmax(-1)[0].numpy()
    assert not counts[expected == 0].any()
    assert counts[expected > 10].all()
    assert (abs(counts - expected) < 4 * np.sqrt(expected) + 2).all()


def test_the_greedy_text_of_gpt2(lockstep):
    folder = snapshot_download("openai-community/gpt2", allow_patterns=FILES)
    prompt = "In Japanese, Tokyo is written 東"
    generate = transformers.pipeline("text-generation", folder, device="cpu")
    (expected,) = generate(
        prompt, do_sample=False, max_new_tokens=20, clean_up_tokenization_spaces=False
    )
    said = lockstep("predict", folder, prompt, "--tokens", 20).stdout
    assert said == expected["generated_text"] + "\n"


def test_smollm2_answers_in_its_chat_format_until_its_end_token(lockstep):
    folder = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=FILES)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    question = {"role": "user", "content": "What is the capital of France?"}
    system = {"role": "system", "content": "Answer in one short sentence."}
    for messages, options in [
        ([question], []),
        ([system, question], ["--system", system["content"]]),
    ]:
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        (ids,) = model.generate(**inputs, do_sample=False, max_new_tokens=100).tolist()
        (answer,) = predict(lockstep, folder, question["content"], *options)
        assert answer["ids"] == inputs["input_ids"][0].tolist()
        assert answer["ids"] + new_ids(answer) == ids
        assert answer["completion"] + "<|im_end|>" == tokenizer.decode(new_ids(answer))

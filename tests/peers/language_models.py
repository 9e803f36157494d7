"""Small language models of transformers, text to give them, and the samples that a run sees."""

import json
import random
import subprocess

import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from harness import BUILD
from language import LLAMA3_SCALING

transformers.logging.disable_progress_bar()

CLASSES = {"roberta": transformers.RobertaForMaskedLM, "gpt2": transformers.GPT2LMHeadModel}
LLAMAS = {
    "llama": transformers.LlamaForCausalLM,
    "qwen2": transformers.Qwen2ForCausalLM,
    "qwen3": transformers.Qwen3ForCausalLM,
}
NO_TOKEN, NO_TARGET = -1, -100

# No two sizes are equal, so that one cannot pass for another.
SMALL = {
    "roberta": {
        "vocab_size": 301,
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 56,
        "max_position_embeddings": 42,
        "type_vocab_size": 1,
        "hidden_dropout_prob": 0.0,
        "attention_probs_dropout_prob": 0.0,
    },
    "gpt2": {
        "vocab_size": 301,
        "n_embd": 32,
        "n_layer": 2,
        "n_head": 2,
        "n_inner": 56,
        "n_positions": 40,
        "resid_pdrop": 0.0,
        "embd_pdrop": 0.0,
        "attn_pdrop": 0.0,
    },
}
LLAMA = {
    "vocab_size": 301,
    "hidden_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "intermediate_size": 56,
    "max_position_embeddings": 40,
}
SMALL |= {
    "llama": LLAMA | {"rope_parameters": LLAMA3_SCALING | {"rope_theta": 100.0}},
    "qwen2": LLAMA | {"tie_word_embeddings": True, "rms_norm_eps": 0.01},
    "qwen3": LLAMA | {"head_dim": 20, "num_key_value_heads": 3},
}

WORDS = "the a cat dog's sat ran over under mat, river. café 42 Naïve 東京 and it".split()  # noqa: SIM905


def prose(lines, longest=12, seed=0, words=WORDS):
    """Lines of unequal length, of up to `longest` words."""
    chance = random.Random(seed)
    lengths = [chance.randint(1, longest) for _ in range(lines)]
    return "".join(" ".join(chance.choices(words, k=length)) + "\n" for length in lengths)


def new_model(family, **settings):
    torch.manual_seed(0)
    ends = {"bos_token_id": 0, "eos_token_id": 0} if family == "gpt2" else {}
    kind = (CLASSES | LLAMAS)[family]
    return kind(kind.config_class(**SMALL[family] | ends | settings)).eval()


def enliven(model):
    """As it starts, attention is nearly even and every bias is zero, which would hide faults."""
    for name, weight in model.named_parameters():
        if weight.ndim > 1:
            weight.data.normal_(0, model.config.hidden_size**-0.5)
        else:
            weight.data.normal_(name.endswith("weight"), 0.2)
    return model


def lively_model(family, **settings):
    return enliven(new_model(family, **settings))


def saved(lockstep, model, text):
    """The folder that save_pretrained writes, with a tokenizer trained on the file `text`."""
    folder, config = lockstep.fresh("pretrained"), model.config
    options = ["--vocab-size", config.vocab_size, "--for", config.model_type]
    lockstep("tokenizer", "train", text, "--out", folder, *options)
    model.save_pretrained(folder)
    return folder


def samples_of(lockstep, run, split, *steps):
    """The ids and labels of some training steps, or of scoring a split, padded to one length."""
    command = [
        BUILD / "tests" / "dump_micro_batches",
        run.folder / "recipe.yaml",
        split,
        *map(str, steps),
    ]
    dump = subprocess.check_output(command, cwd=lockstep.folder, env=lockstep.env)
    samples = [json.loads(line) for line in dump.splitlines()]
    return tuple(
        pad_sequence([torch.tensor(sample[key]) for sample in samples], True, padding)
        for key, padding in (("ids", NO_TOKEN), ("labels", NO_TARGET))
    )


def inputs_of(ids):
    """The model's arguments for padded ids."""
    return {"input_ids": ids.long().clamp(min=0), "attention_mask": (ids != NO_TOKEN).long()}

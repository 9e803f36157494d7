"""Small language models, and text to train them on."""

import copy

import numpy as np

WORDS = [
    "the",
    "a",
    "one",
    "river",
    "stone",
    "light",
    "runs",
    "sleeps",
    "under",
    "over",
    "green",
    "old",
    "café",
    "東京",
    ",",
    ".",
]

MODELS = {
    "roberta": {
        "type": "roberta",
        "vocab_size": 290,
        "num_hidden_layers": 2,
        "hidden_size": 16,
        "num_attention_heads": 2,
        "intermediate_size": 24,
        "max_position_embeddings": 26,
    },
    "gpt2": {
        "type": "gpt2",
        "vocab_size": 290,
        "n_layer": 2,
        "n_embd": 16,
        "n_head": 2,
        "n_positions": 24,
    },
}

# Of a head's four pairs, one stays, one is slowed in part and two in full.
LLAMA3_SCALING = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
LLAMA = {
    "vocab_size": 290,
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "intermediate_size": 24,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 24,
}
LLAMAS = {
    "llama": LLAMA | {"type": "llama", "rope_theta": 100, "rope_scaling": LLAMA3_SCALING},
    "qwen2": LLAMA | {"type": "qwen2", "tie_word_embeddings": True, "attention_dropout": 0.1},
    "qwen3": LLAMA | {"type": "qwen3", "head_dim": 16},
}


def prose(lines, seed=0):
    """Lines of very unequal length, some longer than the models' sequences."""
    random = np.random.default_rng(seed)
    lengths = random.geometric(1 / 8, lines)
    return "".join(" ".join(random.choice(WORDS, length)) + "\n" for length in lengths)


def language_recipe(lockstep, family, **sections):
    """Dropout, masking and length buckets: all that could depend on who computes a micro-batch."""
    return {
        "seed": 1,
        "data": {"format": "text", "train": lockstep.file(prose(60).encode()), "valid": "15%"},
        "model": copy.deepcopy((MODELS | LLAMAS)[family]),
        "batch": {"global": 12, "micro": 3},
        "optimizer": {"weight_decay": 0.01},
        "lr": {"base": 0.01, "warmup": "1 step", "schedule": "linear"},
        "train": {"duration": "6 steps", "clip_norm": 1, "log_every": "1 step"},
    } | sections

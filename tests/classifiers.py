"""Small classifiers of text, and tables to train them on."""

import copy
import csv
import io
import random
import string

from language import MODELS

TOPICS = {
    "bank": ["card", "Transfer", "fee", "café"],
    "sky": ["rain", "Cloud", "東京", "storms"],
    "sport": ["goal", "RUNNING", "team", "naïve"],
}
FILLERS = ["the", "a", "my", "is", "it's", "not", ",", "?", "2024"]

# As a vocab.txt has them. Some words are whole, some in pieces, and some cannot be spelled.
WORD_PIECES = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ",", "?", "'", "東"),
    *string.ascii_lowercase,
    *(f"##{letter}" for letter in string.ascii_lowercase),
    *("the", "my", "is", "card", "trans", "##fer", "cafe", "rain", "storm", "run", "##ning"),
]

CLASSIFIERS = {
    "roberta": MODELS["roberta"],
    "bert": MODELS["roberta"] | {"type": "bert", "max_position_embeddings": 24},
    "distilbert": {
        "type": "distilbert",
        "vocab_size": 290,
        "n_layers": 2,
        "dim": 16,
        "n_heads": 2,
        "hidden_dim": 24,
        "max_position_embeddings": 24,
    },
}


def labelled_rows(count, seed=0, longest=8):
    """Two texts of very unequal length about a topic, and a number."""
    dice = random.Random(seed)

    def text(topic):
        words = dice.choices(TOPICS[topic] + FILLERS, k=dice.randint(0, longest - 1))
        return " ".join([dice.choice(TOPICS[topic]), *words])

    topics = [list(TOPICS)[i % len(TOPICS)] for i in range(count)]
    return [
        {"first": text(t), "second": text(t), "topic": t, "score": dice.randint(0, 16) / 8}
        for t in topics
    ]


def table_of(rows):
    """The bytes of a CSV file."""
    out = io.StringIO()
    writer = csv.DictWriter(out, rows[0])
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue().encode()


def word_piece_folder(lockstep):
    folder = lockstep.fresh("pieces", make=True)
    (folder / "vocab.txt").write_text("".join(f"{piece}\n" for piece in WORD_PIECES))
    return folder


def classifier_recipe(lockstep, family, text="first", rows=None, **sections):
    """From scratch, with dropout, length buckets and samples that are cut."""
    return {
        "seed": 1,
        "data": {
            "format": "table",
            "train": lockstep.file(table_of(rows or labelled_rows(60)), ".csv"),
            "valid": "15%",
            "columns": {"text": text, "label": "topic"},
        },
        "model": copy.deepcopy(CLASSIFIERS[family]),
        "batch": {"global": 12, "micro": 3},
        "optimizer": {"weight_decay": 0.01},
        "lr": {"base": 0.01, "warmup": "1 step", "schedule": "linear"},
        "train": {"duration": "6 steps", "clip_norm": 1, "log_every": "1 step"},
    } | sections

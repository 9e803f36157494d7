"""The manual's `lockstep` commands work in the order of their page, cut short and on stand-ins."""

import collections
import gzip
import itertools
import re
import shlex

import pytest
import yaml

from conversations import chat_recipe, json_lines, pairs
from harness import ROOT, small
from language import MODELS, language_recipe, prose
from pictures import write_files
from shipped import PATIENTS, RECIPES, REVIEWS, decoder_files, encoder_files, fashion_files

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
TEXT = prose(400).encode()
IMAGES = {"format": "synthetic", "samples": 2304, "size": 4, "channels": 1, "valid": "5%"}

# Laid over the shipped recipes of these names.
SHRUNKEN = {
    "fashion-cnn.yaml": {"data": IMAGES, "model": {"layers": ["flatten", {"linear": 10}]}},
    "fashion-sweep.yaml": {"data": IMAGES},
    "bench/cnn.yaml": {"data": IMAGES},
    "roberta-mlm.yaml": {
        "model": MODELS["roberta"] | {"max_position_embeddings": 40},
        "batch": {"global": 8, "micro": 4},
    },
}

# Added to a command that has no word which begins as the first of these does.
SHORTENINGS = {
    "run": [["train.duration=2 steps"]],
    "sweep": [["train.duration=2 steps"], ["--part", "0/16"], ["--out", "sweep"]],
    "scale": [["--seconds", "0.01"], ["parallel.devices=1"], ["data.workers=0"]],
    "tune": [["--budget", "2"]],
}


def commands(page):
    """Those of its `sh` blocks, without what launches them."""
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.M | re.S)
    text = "".join(blocks).replace("\\\n", " ").replace("$SLURM_ARRAY_TASK_ID", "0")
    for words in (shlex.split(line, comments=True) for line in text.splitlines()):
        starts = [i for i, word in enumerate(words[:-1]) if word in ("lockstep", "build/lockstep")]
        if starts and words[0] != "cmake":
            yield words[starts[0] + 1 :]


def shortened(words):
    if words == ["doctor", "--self-test"]:
        return [*words, "--only", "layers"]
    if "--resume" in words:  # which must keep the duration that the run had
        return words
    if "fashion-cnn.yaml" in words:  # the copy that init made
        words = [*words, "model.layers=[flatten, {linear: 10}]"]
    stated = {word.partition("=")[0] for word in words}
    extras = SHORTENINGS.get(words[0], [])
    return words + [
        w for extra in extras if extra[0].partition("=")[0] not in stated for w in extra
    ]


def furnish(lockstep):
    """The files that the manual speaks of."""
    files = {"train.txt": TEXT, "corpus.txt": TEXT, "more.txt.gz": gzip.compress(TEXT)}
    files |= {"prompts.txt": b"the river\n", "notes.jsonl": b'{"text": "the river"}\n'}
    files |= {"patients.csv": PATIENTS, "new-patients.csv": PATIENTS}
    files |= encoder_files(32) | {"reviews.csv": REVIEWS, "new-reviews.txt": b"it is\n"}
    recipe = small(sweep={"grid": {"seed": [1, 2]}})
    recipe["data"]["samples"] = 400
    files["recipe.yaml"] = yaml.safe_dump(recipe).encode()
    files["answers.yaml"] = yaml.safe_dump(chat_recipe(lockstep, pairs(40))).encode()
    files |= decoder_files(3) | {"questions.jsonl": json_lines(pairs(60))}
    files["new-questions.jsonl"] = json_lines(pairs(5, seed=1))
    for path in RECIPES:
        name = str(path.relative_to(ROOT / "recipes"))
        stand_in = {"extends": str(path)} | SHRUNKEN.get(name, {})
        files[f"recipes/{name}"] = yaml.safe_dump(stand_in).encode()
    write_files(lockstep.folder, files | fashion_files(512))
    lockstep.env |= {
        name: str(lockstep.folder / name) for name in ("FASHION_MNIST", "ENCODER", "DECODER")
    }


def make_earlier_results(lockstep, words):
    """The runs and sweeps that a command reads, where the page takes them for granted."""
    for before, word in itertools.pairwise(words):
        is_input = re.fullmatch(r"(runs|sweeps)/\w+", word) and before != "--out"
        if not is_input or (lockstep.folder / word).exists():
            continue
        if word.startswith("sweeps/"):
            lockstep("sweep", "recipe.yaml", "--out", word)
        elif "gpt" in word:
            lockstep("run", lockstep.recipe(language_recipe(lockstep, "gpt2")), "--out", word)
        else:
            lockstep("run", "recipe.yaml", "--out", word)


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if any(commands(page))])
def test_the_commands_of_a_page(lockstep, name):
    furnish(lockstep)
    for words in commands(PAGES[name]):
        make_earlier_results(lockstep, words)
        lockstep(*shortened(words))


def test_the_table_of_commands_has_only_real_options(lockstep):
    rows = re.findall(r"^\| (`[a-z].*?[^\\])\|", PAGES["commands.md"].read_text(), re.M)
    listed = collections.defaultdict(set)
    for usage in re.findall(r"`([a-z][^`]*)`", "".join(rows)):
        listed[usage.split()[0]] |= set(re.findall(r"--[a-z-]+", usage))
    assert "run" in listed
    for command, options in listed.items():
        assert options <= set(re.findall(r"--[a-z-]+", lockstep("help", command).stdout)), command


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page in PAGES.values():
        for file, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            assert not anchor or anchor in anchors(target), (page.name, file, anchor)

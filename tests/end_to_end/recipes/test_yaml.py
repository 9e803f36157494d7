"""How a recipe's text is read."""

import subprocess
from pathlib import Path

import pytest

from harness import Run, assert_mentions

RECIPE = """\
data: {format: synthetic, samples: 16, size: 4, classes: 3}
model:
  layers:
    - flatten
    - linear: {features: 3}
batch: {global: 8}
lr:
  base: 0.1
train:
  duration: 1 step
"""


@pytest.mark.parametrize("spelling", ["1e-4", "1E-4", ".0001", "1.0e-4", "+0.0001", "'1e-4'"])
def test_spellings_of_a_number(lockstep, spelling):
    assert lockstep.plan(RECIPE.replace("0.1", spelling))["peak_lr"] == 1e-4


@pytest.mark.parametrize(
    ("spelling", "value"),
    [("10_000", 10000), ("1e4", 10000), ("010", 10), ("9007199254740993", 2**53 + 1)],
)
def test_spellings_of_an_integer(lockstep, spelling, value):
    seed = lockstep.run(f"seed: {spelling}\n{RECIPE}").recipe["seed"]
    assert (seed, type(seed)) == (value, int)


@pytest.mark.parametrize("spelling", ["1e-4x", ".nan", "nan", ".inf", "1e999", "0,1", "1:30", "on"])
def test_what_is_not_a_number(lockstep, spelling):
    message = lockstep.refusal(RECIPE.replace("0.1", spelling))
    assert_mentions(message, ".yaml:8:9:", "lr.base", spelling)


@pytest.mark.parametrize("spelling", ["1.5", "1e-4", "1e30", "99999999999999999999", "-1"])
def test_what_is_not_a_seed(lockstep, spelling):
    assert_mentions(lockstep.refusal(f"seed: {spelling}\n{RECIPE}"), ".yaml:1:7:", "seed")


@pytest.mark.parametrize(
    ("word", "value"), [("no", False), ("off", False), ("False", False), ("yes", True)]
)
def test_words_in_a_boolean_field(lockstep, word, value):
    recipe = RECIPE.replace("size: 4", f"size: 4, shuffle: {word}")
    assert lockstep.run(recipe).recipe["data"]["shuffle"] is value


@pytest.mark.parametrize("word", ["no", "off"])
def test_no_and_off_are_words_elsewhere(lockstep, word):
    (lockstep.folder / word).write_text(RECIPE)
    measured = {"host_bytes": None}  # it varies by a few pages
    assert lockstep.plan(f"extends: {word}\n") | measured == lockstep.plan(RECIPE) | measured
    assert_mentions(lockstep.refusal(RECIPE, f"lr.schedule={word}"), f'"{word}"')


def test_anchors_aliases_and_merge_keys(lockstep):
    layers = """\
    - conv: &conv {channels: &width 6, kernel: 3, padding: 1}
    - &norm {batch_norm: {eps: 1e-3}}
    - conv: {<<: *conv, bias: false}
    - conv: {channels: 2, <<: [{kernel: 1, padding: 0}, *conv]}
    - *norm
    - flatten
    - linear: *width
"""
    written_out = """\
    - conv: {channels: 6, kernel: 3, padding: 1}
    - batch_norm: {eps: 1e-3}
    - conv: {channels: 6, kernel: 3, padding: 1, bias: false}
    - conv: {channels: 2, kernel: 1}
    - batch_norm: {eps: 1e-3}
    - flatten
    - linear: 6
"""
    short, long = (
        lockstep.run(RECIPE.replace("    - flatten\n", x)) for x in (layers, written_out)
    )
    assert short.recipe == long.recipe


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + RECIPE,
        RECIPE.replace("\n", "\r\n"),
        "---\n" + RECIPE,
        "\ufeff---\r\n" + RECIPE.replace("\n", "  # größe\r\n") + "...",
        RECIPE.rstrip(),
    ],
    ids=["mark", "crlf", "dashes", "all", "no-last-newline"],
)
def test_what_changes_nothing(lockstep, text):
    path = lockstep.file(text.encode(), ".yaml")
    assert lockstep("plan", path).stdout == lockstep("plan", lockstep.recipe(RECIPE)).stdout


def alias_bomb():
    rows = [f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]" for i in range(1, 30)]
    return "\n".join(["a0: &a0 x", *rows])


FAULTS = {
    "tab": (RECIPE.replace("  base", "\tbase"), [".yaml:8:1:", "tab"]),
    "tab after spaces": (RECIPE + "  \tclip_norm: 1\n", [".yaml:11:", "tab"]),
    "unknown key": (RECIPE + "  clip_nrom: 1\n", [".yaml:11:3:", "clip_nrom", "clip_norm"]),
    "unknown section": (RECIPE + "optimiser: sgd\n", [".yaml:11:1:", "optimiser", "optimizer"]),
    "unknown layer key": (RECIPE.replace("features", "feature"), [".yaml:5:16:", "features"]),
    "misspelt extends": (RECIPE + "extend: a.yaml\n", [".yaml:11:1:", "extends"]),
    "repeated key": (RECIPE + "  duration: 2 steps\n", [".yaml:11:3:", "duration", "line 10"]),
    "repeated section": (RECIPE + "lr: {base: 1}\n", [".yaml:11:1:", "lr", "line 7"]),
    "no space after a colon": (RECIPE.replace("global: 8", "global:8"), [".yaml:6:", "space"]),
    "open brace": (RECIPE.replace("8}", "8"), [".yaml:", "line 6"]),
    "list for a section": (RECIPE.replace("{global: 8}", "[8]"), [".yaml:6:8:", "batch", "list"]),
    "missing key": (RECIPE.replace("duration: ", "log_every: "), [".yaml:", "train", "duration"]),
    "missing section": (RECIPE.partition("train:\n")[0], [".yaml", "train"]),
    "unknown alias": (RECIPE + "seed: *other\n", [".yaml:11:7:", "other"]),
    "alias within itself": ("model: &self {layers: [*self]}", [".yaml:1:", "self"]),
    "alias bomb": (alias_bomb(), ["limit", "100000"]),
    "deep nesting": ("seed: " + "[" * 100_000, ["limit", "64"]),
    "huge file": (RECIPE + "#" * 2**21, ["limit"]),
    "two documents": (RECIPE + "---\nseed: 1\n", [".yaml:11:", "document"]),
    "empty": ("", [".yaml", "recipe"]),
    "a list": ("- a\n", [".yaml", "recipe", "list"]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_are_placed_and_named_at_once(lockstep, fault):
    text, words = FAULTS[fault]
    assert_mentions(lockstep.refusal(text, timeout=10), *words)


def test_text_in_another_encoding_is_refused(lockstep):
    path = lockstep.file((RECIPE + "# größe\n").encode("latin-1"), ".yaml")
    assert_mentions(lockstep("plan", path, status=2).stderr, ".yaml:11:", "UTF-8")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_changes_nothing(lockstep, encoding):
    path = lockstep.file(("\ufeff" + RECIPE).encode(encoding), ".yaml")
    assert lockstep("plan", path).stdout == lockstep("plan", lockstep.recipe(RECIPE)).stdout
    path = lockstep.file(("\ufeff" + RECIPE.replace("8}", "8")).encode(encoding), ".yaml")
    assert_mentions(lockstep("plan", path, status=2).stderr, ".yaml:", "invalid YAML")


def test_a_recipe_from_a_pipe_is_refused_by_name(lockstep):
    message = lockstep("plan", "/dev/stdin", stdin=subprocess.PIPE, status=2).stderr
    assert_mentions(message, "stdin", "a pipe", "save its contents to a file")


def test_a_german_desktop_changes_nothing(lockstep):
    """It has a decimal comma, and accents and spaces in the names of folders."""
    locales = lockstep.fresh("locales", make=True)
    if not Path("/usr/share/i18n/locales/de_DE").exists():
        pytest.skip("the sources of locales are not installed")
    subprocess.run(["localedef", "-i", "de_DE", "-f", "ISO-8859-1", locales / "de_DE"], check=True)
    german = {"LOCPATH": str(locales), "LC_ALL": "de_DE"}
    point = subprocess.run(["locale", "decimal_point"], env=german, capture_output=True, text=True)
    assert point.stdout == ",\n"

    folder = lockstep.folder / "Größen und Maße"
    folder.mkdir()
    (folder / "für alle.yaml").write_text(RECIPE)
    (folder / "mein Rezept.yaml").write_text("extends: für alle.yaml\n")
    out = folder / "erster Lauf"
    run = Run(out, lockstep("run", folder / "mein Rezept.yaml", "--out", out, env=german))
    clean = lockstep.run(RECIPE)
    assert (run.weights, run.recipe) == (clean.weights, clean.recipe)
    assert run.series("loss") == clean.series("loss")
    lockstep("verify", out, env=german)

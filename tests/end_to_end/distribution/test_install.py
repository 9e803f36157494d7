"""`init`, completion and the manual page; and all of it installed, by CMake or from a .deb."""

import json
import os
import pty
import re
import shutil
import subprocess

import pytest
import yaml

from harness import BINARY, BUILD, ROOT, assert_mentions, small
from shipped import RECIPES, assert_starts_a_project, shipping_build

STARTERS = [path.stem for path in RECIPES if path.parent.name == "recipes"]
SCHEMA = "recipe.schema.json"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def commands_of(lockstep):
    return re.findall(r"^  (\w+) {2,}", lockstep("help").stdout, re.M)


def schema_of(recipe):
    line = recipe.read_text().splitlines()[0]
    return recipe.parent / re.fullmatch(r"# yaml-language-server: \$schema=(\S+)", line)[1]


def test_shipped_recipes_point_at_the_schema_of_the_build():
    assert {schema_of(path).resolve() for path in RECIPES} == {(ROOT / "build").resolve() / SCHEMA}


def test_init_lists_the_recipes(lockstep):
    rows = dict(line.split(maxsplit=1) for line in lockstep("init").stdout.splitlines())
    assert sorted(rows) == sorted(STARTERS)
    assert [name for name, summary in rows.items() if summary[-1] not in ".?"] == []
    assert_mentions(lockstep("init", "fashion-cn", status=2).stderr, "did you mean", *STARTERS)
    assert_mentions(lockstep("init", "bench/cnn", status=2).stderr, *STARTERS)
    assert not list(lockstep.folder.iterdir())


def test_each_copy_has_all_that_it_refers_to(lockstep):
    schema = json.loads(lockstep("schema").stdout)
    for name in STARTERS:
        written = lockstep("init", name, "--out", f"new/{name}").stdout.split()
        folder, chain, file = lockstep.folder / "new" / name, [], f"{name}.yaml"
        while file:
            assert (folder / file).read_bytes() == (ROOT / "recipes" / file).read_bytes()
            chain.insert(0, file)
            file = yaml.safe_load((folder / file).read_text()).get("extends")
        assert written == [f"new/{name}/{file}" for file in (SCHEMA, *chain)]
        assert json.loads(schema_of(folder / chain[-1]).read_text()) == schema


def test_init_overwrites_nothing(lockstep):
    (lockstep.folder / SCHEMA).write_text("{}")
    assert lockstep("init", "fashion-cnn.yaml").stdout == "fashion-cnn.yaml\n"
    assert lockstep("init", "fashion-sweep").stdout == "fashion-sweep.yaml\n"
    (lockstep.folder / "fashion-cnn.yaml").write_text("seed: 2\n")
    (lockstep.folder / "finetune.yaml").symlink_to("elsewhere")
    before = contents(lockstep.folder)
    for name in ("fashion-cnn", "finetune"):
        assert_mentions(lockstep("init", name, status=2).stderr, f"{name}.yaml exists", "--out")
    message = lockstep("init", "fashion-resnet18", status=2).stderr
    assert_mentions(message, "fashion-cnn.yaml", "not the shipped one", "--out")
    assert contents(lockstep.folder) == before
    assert before[SCHEMA] == b"{}"


def test_a_failed_write_leaves_no_part_of_a_file(lockstep):
    result = lockstep("init", "fashion-cnn", prefix=["prlimit", "--fsize=100"], status=1)
    assert_mentions(result.stderr, "cannot write", SCHEMA)
    assert not list(lockstep.folder.iterdir())


def test_a_binary_without_its_recipes_says_so(lockstep):
    alone = shutil.copy(BINARY, lockstep.folder)
    result = subprocess.run([alone, "init"], capture_output=True, text=True)
    assert result.returncode == 1
    assert_mentions(result.stderr, "lockstep-recipes", "install")


def test_the_build_tree_starts_a_project(lockstep):
    assert_starts_a_project(lockstep, BINARY)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("re", "resume report"),
        ("--v", "--version"),
        ("rnu ", ""),
        ("run ", ""),
        ("run --out runs ba", ""),
        ("run 'my recipe", ""),
        ("run my\\ ba", ""),
        ("run r.yaml --out ", ""),
        ("run --resume r.yaml ba", "batch."),
        ("run r.yaml 'train.duration=2 epochs' batch.g", "batch.global="),
        ("run r.yaml train.precision=b", "train.precision=bf16"),
        ("run r.yaml data.shuffle=", "data.shuffle=true data.shuffle=false"),
        ("run r.yaml ext", ""),
        ("plan r.yaml --", "--json --graph --help"),
        ("eval a --split t", "test train"),
        ("export a --weights ", "final best latest"),
        ("predict a t", ""),
        ("tokenizer ", "train encode"),
        ("init roberta", "roberta-mlm roberta-tiny"),
        ("help lr.warm", "lr.warmup"),
        ("help max_p", "max_pool"),
    ],
)
def test_completion_offers(lockstep, line, words):
    assert lockstep("help", "--complete", f"lockstep {line}").stdout.split() == words.split()


def test_every_option_is_explained_and_completed(lockstep):
    for command in commands_of(lockstep):
        explained = set(re.findall(r"^  (--[\w-]+)", lockstep(command, "--help").stdout, re.M))
        offered = lockstep("help", "--complete", f"lockstep {command} --").stdout.split()
        assert set(offered) == explained | {"--help"}, command


def test_the_manual_page_has_every_command_and_key(lockstep):
    command = ["groff", "-man", "-ww", "-Tutf8", "-P-cbou", "-rLL=2000n"]
    source = lockstep("help", "--man").stdout
    page = subprocess.run(command, input=source, capture_output=True, encoding="utf-8", check=True)
    assert not page.stderr
    words = " ".join(page.stdout.split())
    for topic in [*commands_of(lockstep), "lr", "batch", "conv.kernel"]:
        for line in lockstep("help", topic).stdout.replace("`", "").splitlines():
            assert " ".join(line.removeprefix("usage:").split()) in words


def test_the_page_of_keys_states_every_key_once(lockstep):
    page = lockstep("help", "--markdown").stdout
    topics = ["data", "model", "optimizer", "lr", "train", "conv", "max_pool", "random_erasing"]
    for topic in topics:
        entries = lockstep("help", topic).stdout.split("\n\n")[1:]
        keys = re.findall(r"^\S+\.(\w+)\n(.*?)\n    Type: ", "\n".join(entries), re.M | re.S)
        assert keys, topic
        for key, meaning in keys:
            meaning = " ".join(meaning.split()).partition(" A value in place of the map")[0]
            assert re.search(rf"- `{key}` \(.*\): {re.escape(meaning)}", page), (topic, key)
    assert page.count("What it reads; by default, the layer before.") == 1
    (width,) = re.findall(r"`hidden_size` \((.*)\)", page)
    assert width.endswith(
        "`768` for vit, dinov2, roberta or bert; `4096` for llama, qwen2 or qwen3"
    )


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that has since been moved."""
    folder = tmp_path_factory.mktemp("prefix")
    subprocess.run(["cmake", "--install", BUILD, "--prefix", folder / "first"], check=True)
    return (folder / "first").rename(folder / "with a space")


def assert_is_complete(lockstep, prefix):
    assert_starts_a_project(lockstep, prefix / "bin/lockstep")
    assert (prefix / "share/man/man1/lockstep.1").read_text() == lockstep("help", "--man").stdout
    assert (prefix / "share/bash-completion/completions/lockstep").is_file()
    recipes = list(prefix.glob("share/lockstep/recipes/**/*.yaml"))
    assert len(recipes) == len(RECIPES)
    assert {schema_of(path).read_text() for path in recipes} == {lockstep("schema").stdout}
    assert [path for path in prefix.rglob("*") if not path.resolve().is_relative_to(prefix)] == []


def test_an_installation_is_complete(lockstep, prefix):
    assert_is_complete(lockstep, prefix)
    recipe = lockstep.recipe(small(parallel={"devices": 2, "mode": "processes"}))
    command = [prefix / "bin/lockstep", "run", recipe, "--out", "installed"]
    subprocess.run(command, cwd=lockstep.folder, env=lockstep.env, check=True)
    weights = (lockstep.folder / "installed/model.safetensors").read_bytes()
    assert weights == lockstep.run(recipe).weights


def test_tab_completes_in_bash(lockstep, prefix):
    (lockstep.folder / "my recipe.yaml").touch()
    keys = 'source "$COMPLETION"\n'
    keys += "lockstep pl\tmy\tlr\tsch\tcos\tdata.train=my\t--js\t\x01printf '%s\\n' \n"
    env = lockstep.env | {"PATH": f"{prefix}/bin:{os.environ['PATH']}", "INPUTRC": os.devnull}
    env["COMPLETION"] = str(prefix / "share/bash-completion/completions/lockstep")
    env["HISTFILE"] = ""
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", 0) as typist, open(terminal, "rb") as stdin:
        typist.write(f"{keys}exit\n".encode())
        options = {"cwd": lockstep.folder, "env": env, "start_new_session": True, "timeout": 60}
        out = subprocess.check_output(["bash", "--norc", "-i"], stdin=stdin, text=True, **options)
    words = ["plan", "my recipe.yaml", "lr.schedule=cosine", "data.train=my recipe.yaml", "--json"]
    assert out.splitlines() == ["lockstep", *words]


def test_the_debian_packages_are_complete(lockstep):
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("this is not Debian or Ubuntu")
    folder = lockstep.fresh("packages")
    config = shipping_build() / "CPackConfig.cmake"
    subprocess.run(["cpack", "--config", config, "-B", folder], check=True)
    needs = {}
    for package in folder.glob("*.deb"):
        name = package.name.split("_")[0]
        needs[name] = subprocess.check_output(["dpkg-deb", "-f", package, "Depends"], text=True)
        subprocess.run(["dpkg-deb", "--extract", package, folder / "root"], check=True)
    assert_is_complete(lockstep, folder / "root/usr")
    assert_mentions(needs["lockstep"], "libpng", "libyaml", "libjansson")
    assert not re.search("mpi|cuda|nvidia|dcmtk", needs["lockstep"])
    if (BUILD / "lockstep-mpi.so").exists():
        version = lockstep("--version").stdout.split()[1]
        assert_mentions(needs["lockstep-mpi"], f"lockstep (= {version})", "mpi")
        assert (folder / "root/usr/lib/lockstep/lockstep-mpi.so").is_file()
    if (BUILD / "lockstep-dicom.so").exists():
        assert_mentions(needs["lockstep-dicom"], "lockstep (= ", "libdcmtk")
        assert (folder / "root/usr/lib/lockstep/lockstep-dicom.so").is_file()

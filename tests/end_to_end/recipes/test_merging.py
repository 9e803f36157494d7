"""`extends`, overrides on the command line, and where paths start."""

import shutil

import pytest
import yaml

from harness import assert_mentions, plain, samples, small


@pytest.fixture(params=["extends", "overrides"])
def merged(request, lockstep):
    """Runs a recipe with sections merged over it, in each of the two ways."""

    def run(base, **sections):
        if request.param == "extends":
            return lockstep.run({"extends": lockstep.recipe(base).name} | sections)
        flow = {k: yaml.safe_dump([v], default_flow_style=True) for k, v in sections.items()}
        return lockstep.run(base, *(f"{key}={text.strip()[1:-1]}" for key, text in flow.items()))

    return run


def test_maps_merge_and_lists_are_replaced(merged):
    recipe = merged(small(), lr={"base": 0.5}, data={"augment": [{"random_crop": 2}]}).recipe
    assert (recipe["lr"]["base"], recipe["lr"]["schedule"]) == (0.5, "cosine")
    assert recipe["data"]["augment"] == [{"random_crop": {"padding": 2}}]
    assert recipe["data"]["samples"] == 120


def test_a_map_is_replaced_only_if_its_type_changes(merged):
    assert merged(small(), optimizer={"type": "sgd"}).recipe["optimizer"]["weight_decay"] == 0
    assert merged(small(), optimizer={"type": "adamw"}).recipe["optimizer"]["weight_decay"] == 0.01


def test_a_map_without_a_type_keeps_the_settings_that_still_apply(merged):
    base = small(optimizer={"betas": [0.8, 0.9], "weight_decay": 0.1})
    optimizer = merged(base, optimizer={"type": "sgd"}).recipe["optimizer"]
    assert (optimizer["type"], optimizer["weight_decay"]) == ("sgd", 0.1)
    assert "betas" not in optimizer


def test_a_map_is_replaced_if_its_format_changes(lockstep, merged):
    run = merged(small(), data=lockstep.arrays(train=samples(20, [4, 4])))
    assert run.recipe["data"]["augment"] == []
    assert run.metrics("valid") == []


def test_null_restores_a_default(merged):
    run = merged(small(), lr={"schedule": None}, data={"valid": None}, optimizer=None)
    assert run.recipe["lr"]["schedule"] == "constant"
    assert run.recipe["optimizer"]["weight_decay"] == 0
    assert run.metrics("valid") == []


@pytest.mark.parametrize(
    ("earlier", "later", "expected"),
    [
        ({"global": 20, "micro": 4}, {"per_device": 6}, (12, 6)),
        ({"per_device": 6}, {"global": 64}, (64, 32)),
        ({"per_device": 6}, {"global": 20, "micro": 5}, (20, 5)),
        ({"global": 20, "micro": 4}, {"global": 40}, (40, 4)),
    ],
)
def test_the_later_way_to_size_a_batch_wins(merged, earlier, later, expected):
    batch = merged(small(batch=earlier, parallel={"devices": 2}), batch=later).recipe["batch"]
    assert (batch["global"], batch["micro"]) == expected
    assert "per_device" not in batch


def test_overrides_apply_in_order_and_after_extends(lockstep):
    recipe = {"extends": lockstep.recipe(small()).name, "lr": {"base": 0.2}}
    batches = "batch.per_device=3", "batch.global=24"
    plan = lockstep.plan(recipe, "lr.base=0.3", "lr.base=0.4", *batches)
    assert (plan["peak_lr"], plan["global_batch"]) == (0.4, 24)


def test_overriding_the_type_alone_keeps_the_settings_that_still_apply(lockstep):
    recipe = small(optimizer={"type": "sgd", "momentum": 0.9, "weight_decay": 0.1})
    optimizer = lockstep.run(recipe, "optimizer.type=adamw").recipe["optimizer"]
    assert (optimizer["type"], optimizer["weight_decay"]) == ("adamw", 0.1)
    assert "momentum" not in optimizer


@pytest.mark.parametrize(
    "override",
    [
        "model.layers[6].linear.features=7",
        "model.layers.6.linear.features=7",
        "model.layers[6]={linear: 7}",
    ],
)
def test_an_override_reaches_into_a_list(lockstep, override):
    assert lockstep.plan(small(), override)["layers"][6]["output"] == [7]


def test_overriding_an_anchored_value_leaves_its_aliases(lockstep):
    recipe = f"""
        extends: {lockstep.recipe(small()).name}
        model: {{layers: [flatten, &hidden {{linear: {{features: 5}}}}, *hidden]}}
    """
    layers = lockstep.plan(recipe, "model.layers[1].linear.features=9")["layers"]
    assert [layer["output"] for layer in layers[1:]] == [[9], [5]]


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("lr.bsae=1", ["command line", "bsae", "base"]),
        ("lr.bsae=null", ["command line", "bsae", "base"]),
        ("lr.base", ["lr.base", "=value"]),
        ("lr.base=", ["lr", "base"]),
        ("lr..base=1", ["lr..base"]),
        ("=1", ["command line", "key"]),
        ("lr.base=[1", ["command line", "lr.base"]),
        ("lr.base.x=1", ["command line", "lr.base"]),
        ("model.layers[9]=relu", ["model.layers[9]", "list of 9"]),
        ("model.layers[-1]=relu", ["model.layers[-1]"]),
        ("extends=other.yaml", ["extends", "recipe file"]),
    ],
)
def test_bad_overrides_are_refused(lockstep, override, words):
    assert_mentions(lockstep.refusal(small(), override), *words)


def test_a_fault_is_placed_in_the_file_that_has_it(lockstep):
    base = lockstep.recipe("seed: 1\nloss: {label_smoothing: much}\n")
    assert_mentions(lockstep.refusal(small(extends=base.name)), f"{base.name}:2:25:", "much")


def test_a_missing_base_is_named(lockstep):
    message = lockstep.refusal("extends: absent.yaml\n")
    assert_mentions(message, ".yaml:1:10:", "absent.yaml", "No such file")


def test_a_cycle_is_named(lockstep):
    for name, base in ["ab", "bc", "cb"]:
        (lockstep.folder / f"{name}.yaml").write_text(f"extends: ./{base}.yaml\n")
    assert_mentions(lockstep.refusal(lockstep.folder / "a.yaml"), "cycle", "b.yaml", "c.yaml")


def test_a_chain_has_up_to_16_files(lockstep):
    top = lockstep.recipe(small())
    for _ in range(15):
        top = lockstep.recipe({"extends": top.name})
    assert lockstep.plan(top)["steps"] == 10
    assert_mentions(lockstep.refusal({"extends": top.name}), "limit", "16")


@pytest.fixture
def project(lockstep):
    """A base recipe beside its 8 samples, and a recipe in another folder that extends it."""
    folder = lockstep.folder
    for place, count in [("base", 8), ("caller's data", 16)]:
        (folder / place).mkdir()
        for key, path in lockstep.arrays(train=samples(count, [5]))["train"].items():
            shutil.move(path, folder / place / f"{key}.npy")
    data = {"format": "npy", "train": {"images": "images.npy", "labels": "labels.npy"}}
    (folder / "base/base.yaml").write_text(yaml.safe_dump(plain(data, [{"linear": 3}])))
    (folder / "trials/deep").mkdir(parents=True)
    (folder / "trials/deep/trial.yaml").write_text("extends: ../../base/base.yaml\n")
    return folder / "trials/deep/trial.yaml"


def test_a_path_starts_at_the_file_that_states_it(lockstep, project):
    run = lockstep.run(project.relative_to(lockstep.folder))
    assert lockstep.run(run.folder / "recipe.yaml").weights == run.weights


@pytest.mark.parametrize("folder", ["caller's data", "${PLACE}", "~/caller's data"])
def test_a_path_on_the_command_line_starts_at_the_caller(lockstep, project, folder):
    env = {"PLACE": "caller's data", "HOME": str(lockstep.folder)}
    overrides = [f"data.train.{key}={folder}/{key}.npy" for key in ("images", "labels")]
    assert lockstep.plan(project, *overrides, env=env)["train_samples"] == 16


def test_an_unset_variable_is_named(lockstep, project):
    message = lockstep.refusal(project, "data.train.images=${LOCKSTEP_NOWHERE}/x.npy")
    assert_mentions(message, "data.train.images", "LOCKSTEP_NOWHERE", "not set")

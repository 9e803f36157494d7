"""Language models keep the promise, though their micro-batches differ in size."""

import shutil

import pytest
from jobs import rewind
from promise import outcome, run_on, run_on_gpus

from harness import EPSILON, Run
from language import MODELS, language_recipe, prose

each_family = pytest.mark.parametrize("family", MODELS)
each_precision = pytest.mark.parametrize("precision", ["fp32", "bf16"])


@each_family
@each_precision
@pytest.mark.parametrize("split", ["lines", "stream"])
def test_any_number_of_cores_in_both_modes(lockstep, family, precision, split):
    recipe = language_recipe(lockstep, family)
    recipe["train"]["precision"] = precision
    recipe["data"]["split"] = split
    expected = outcome(run_on(lockstep, recipe, 1, "data.workers=0"))
    for devices, mode in [(2, "threads"), (3, "threads"), (2, "processes"), (3, "processes")]:
        run = run_on(lockstep, recipe, devices, f"parallel.mode={mode}", f"data.workers={devices}")
        assert outcome(run) == expected, (devices, mode)


@each_family
@each_precision
def test_any_number_of_gpus_in_both_modes(on_gpus, family, precision):
    gpus = on_gpus(3)
    recipe = language_recipe(gpus, family)
    recipe["train"] |= {"precision": precision, "duration": "3 steps"}
    expected = outcome(run_on_gpus(gpus, recipe, 1, "host", 0))
    for mode, way in [("threads", (2, "nccl", 1)), ("processes", (3, "nccl", 2))]:
        run = run_on_gpus(gpus, recipe | {"parallel": {"mode": mode}}, *way)
        assert outcome(run) == expected, way


def test_a_tied_table_that_is_summed_in_a_bucket_of_its_own(on_gpus):
    """Its gradient is begun by the loss and finished last, and must not set off in between."""
    gpus = on_gpus(2)
    recipe = language_recipe(gpus, "gpt2", batch={"global": 2, "micro": 1})
    recipe["model"] |= {"n_embd": 96, "n_positions": 4}
    recipe["data"]["valid"] = "2%"
    recipe["train"]["duration"] = "2 steps"
    alone = run_on_gpus(gpus, recipe, 1, "host", 0)
    assert alone.summary["parameters"] > 200_000
    assert outcome(run_on_gpus(gpus, recipe, 2, "nccl", 1)) == outcome(alone)


@each_family
def test_gpus_agree_with_the_cpu_within_rounding(lockstep, on_gpus, family):
    """Both draw the same masks, of tokens and of dropout."""
    recipe = language_recipe(lockstep, family, optimizer={"type": "sgd"})
    recipe["train"] |= {"duration": "3 steps", "precision": "fp32"}
    cpu, gpu = lockstep.run(recipe), on_gpus(1).run(recipe)
    for key, split in [("loss", "train"), ("grad_norm", "train"), ("loss", "valid")]:
        assert gpu.series(key, split) == pytest.approx(cpu.series(key, split), rel=32 * EPSILON)


@each_family
def test_gpus_pad_attention_by_each_micro_batch_alone(lockstep, on_gpus, family):
    """One line in six is long, so some micro-batches are padded to 64 tokens and some to 88."""
    recipe = language_recipe(lockstep, family, optimizer={"type": "sgd"})
    long_lines = "".join(prose(12, seed).replace("\n", " ") + "\n" for seed in range(8))
    recipe["data"]["train"] = lockstep.file((prose(40) + long_lines).encode())
    recipe["model"] |= (
        {"max_position_embeddings": 90, "num_hidden_layers": 1}
        if family == "roberta"
        else {"n_positions": 88, "n_layer": 1}
    )
    recipe["train"] |= {"duration": "2 steps", "precision": "fp32"}
    gpus = on_gpus(3)
    cpu, gpu = lockstep.run(recipe), run_on_gpus(gpus, recipe, 1, "host", 0)
    for key, split in [("loss", "train"), ("grad_norm", "train"), ("loss", "valid")]:
        assert gpu.series(key, split) == pytest.approx(cpu.series(key, split), rel=32 * EPSILON)
    assert outcome(run_on_gpus(gpus, recipe, 3, "nccl", 1)) == outcome(gpu)

    recipe["train"]["precision"] = "bf16"
    fused = outcome(run_on_gpus(gpus, recipe, 1, "host", 0))
    assert outcome(run_on_gpus(gpus, recipe, 2, "nccl", 1)) == fused


@each_family
def test_the_size_of_micro_batches_changes_only_the_rounding(lockstep, family):
    """Masks go by position in the global batch; a target weighs the same in any micro-batch."""
    recipe = language_recipe(lockstep, family, optimizer={"type": "sgd"})
    single, whole = (lockstep.run(recipe, f"batch.micro={micro}") for micro in (1, 12))
    assert single.series("tokens") == whole.series("tokens")
    assert single.summary["valid"]["targets"] == whole.summary["valid"]["targets"]
    for key, split in [("loss", "train"), ("grad_norm", "train"), ("loss", "valid")]:
        expected = pytest.approx(whole.series(key, split), rel=32 * EPSILON)
        assert single.series(key, split) == expected


@each_family
@each_precision
def test_recomputing_saves_memory_and_changes_no_bit(on_each_backend, family, precision):
    recipe = language_recipe(on_each_backend, family, parallel={"devices": 1})
    recipe["train"] |= {"precision": precision, "duration": "2 steps"}
    again = "model.recompute=true"
    assert outcome(on_each_backend.run(recipe, again)) == outcome(on_each_backend.run(recipe))

    deep = "model.num_hidden_layers=12" if family == "roberta" else "model.n_layer=12"
    kept, recomputed = on_each_backend.plan(recipe, deep), on_each_backend.plan(recipe, deep, again)
    assert recomputed["arena_bytes"] < kept["arena_bytes"] / 3
    assert 1.2 < recomputed["flops_per_sample"] / kept["flops_per_sample"] < 4 / 3


@each_family
def test_resuming_needs_only_the_folder_and_the_text(lockstep, family):
    recipe = language_recipe(lockstep, family)
    tokenizer = lockstep.fresh("tokenizer", ".json")
    shutil.copy(lockstep.run(recipe).folder / "tokenizer.json", tokenizer)
    recipe["data"]["tokenizer"] = str(tokenizer)
    recipe["train"] |= {"checkpoint_every": "3 steps"}
    whole = run_on(lockstep, recipe, 1)

    cut = shutil.copytree(whole.folder, lockstep.fresh("cut"))
    rewind(cut, 3)
    tokenizer.unlink()
    shutil.rmtree(lockstep.folder / "cache")
    resumed = Run(cut, lockstep("resume", cut, "parallel.devices=3", "model.recompute=true"))
    assert "from the checkpoint of step 3" in resumed.result.stderr
    assert outcome(resumed) == outcome(whole)
    assert resumed.summary["tokens"] == whole.summary["tokens"]

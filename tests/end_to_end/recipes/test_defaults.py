"""A recipe that states only its data, its model and how long to train."""

from harness import assert_mentions, small


def bare():
    return {key: small()[key] for key in ("data", "model")} | {"train": {"duration": "2 steps"}}


def test_the_batch_and_the_rate_have_defaults(lockstep):
    run = lockstep.run(bare())
    assert (run.recipe["batch"]["global"], run.recipe["lr"]["base"]) == (32, 1e-3)
    assert run.weights == lockstep.run(bare(), "batch.global=32", "lr.base=1e-3").weights
    assert lockstep.run(run.folder / "recipe.yaml").weights == run.weights

    tuned = lockstep.run(bare(), f"model.weights={run.folder / 'model.safetensors'}")
    assert tuned.recipe["lr"]["base"] == 5e-5


def test_sgd_needs_a_rate(lockstep):
    message = lockstep.refusal(bare(), "optimizer=sgd")
    assert_mentions(message, "lr.base", "no default rate")

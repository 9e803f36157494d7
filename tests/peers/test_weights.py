"""Starting weights, and dropout, whose random numbers can match PyTorch's only in distribution."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from sequential import sequential

from harness import EPSILON, plain, samples

LAYERS = [
    {"conv": {"channels": 600, "kernel": [3, 2]}},
    {"conv": {"channels": 500, "kernel": 2, "groups": 50}},
    {"batch_norm": {"momentum": 0}},
    "flatten",
    {"repeat": {"times": 3, "layers": [{"linear": 400}]}},
]


def untrained(lockstep, *overrides):
    recipe = plain(lockstep.arrays(train=samples(8, [4, 3, 2])), LAYERS, lr={"base": 0})
    tensors = lockstep.run(recipe, *overrides).tensors
    del tensors["2.num_batches_tracked"]
    return tensors


def test_weights_start_as_pytorchs_do(lockstep):
    torch.manual_seed(0)
    theirs = sequential(LAYERS, (2, 4, 3)).state_dict()
    ours = untrained(lockstep)
    for name, tensor in ours.items():
        if name.startswith("2."):
            assert np.array_equal(tensor, theirs[name]), name
            continue
        bound = theirs[name.replace("bias", "weight")][0].numel() ** -0.5
        for values in (tensor.ravel(), theirs[name].numpy().ravel()):
            assert 1 - 20 / values.size < abs(values).max() / bound <= 1 + 1e-7, name
            # Kolmogorov's test for a uniform distribution, at one false alarm in 100,000.
            gaps = (np.sort(values) / bound + 1) / 2 - (np.arange(values.size) + 0.5) / values.size
            assert abs(gaps).max() < 2.5 / values.size**0.5, name
    assert abs(np.corrcoef(ours["5.weight"].ravel(), ours["6.weight"].ravel())[0, 1]) < 5 / 400


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_weights_of_other_types_load(lockstep, dtype):
    torch.manual_seed(0)
    stored = sequential(LAYERS, (2, 4, 3)).to(dtype).state_dict()
    path = lockstep.fresh("weights", ".safetensors")
    save_file(stored, path)
    for name, tensor in untrained(lockstep, f"model.weights={path}").items():
        assert np.array_equal(tensor, stored[name].float()), name


def dropped_ones(lockstep, rate, steps):
    """The sum over steps of what dropout makes of two samples of 10,000 ones.

    The linear layer starts at zero and hardly moves, and each sample has its own class out of 3. So
    the first two rows of the weights' change are (2, -1) and (-1, 2) / 6 times the two samples.
    """
    data = lockstep.arrays(train=(np.ones((2, 10_000), "f4"), np.arange(2)))
    layers = [{"dropout": rate}, {"linear": {"features": 3, "bias": False}}]
    recipe = plain(data, layers, batch={"global": 2, "micro": 1}, lr={"base": 1e-12})
    start = lockstep.starting_from({"1.weight": np.zeros((3, 10_000), "f4")})
    weight = lockstep.run(recipe, start, f"train.duration={steps} steps").tensors["1.weight"]
    return np.linalg.solve([[2, -1], [-1, 2]], weight[:2].astype("f8") * 6e12)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_zeroes_at_its_rate_and_scales_the_rest(on_each_backend, rate):
    first = dropped_ones(on_each_backend, rate, 1)
    outputs = np.concatenate([first, dropped_ones(on_each_backend, rate, 2) - first])
    kept = outputs > 0.5
    # The rate is rounded to 1 / 65536.
    np.testing.assert_allclose(outputs * (1 - rate), kept, rtol=2**-16 / (1 - rate), atol=1e-5)
    assert kept.mean(1) == pytest.approx(1 - rate, abs=5 * (rate * (1 - rate)) ** 0.5 / 100)
    assert np.corrcoef(kept) == pytest.approx(np.eye(4), abs=5 / 100)


def test_dropout_passes_gradients_through_the_mask_that_it_applied(on_each_backend):
    """Scaling a unit up before dropout is the same as scaling its weights up after it."""
    layers = [{"linear": {"features": 200, "bias": False}}, {"dropout": 0.3}, {"linear": 3}]
    recipe = plain(on_each_backend.arrays(train=samples(8, [5])), layers)
    before = on_each_backend.run(recipe, "lr.base=0").tensors
    after = on_each_backend.run(recipe).tensors
    gains = {name: before[name] * (after[name] - before[name]) for name in before}
    incoming, outgoing = gains["0.weight"].sum(1), gains["2.weight"].sum(0)
    assert abs(incoming).max() > 1e-3
    assert incoming == pytest.approx(outgoing, abs=EPSILON)

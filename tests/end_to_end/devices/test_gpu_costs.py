"""What a step asks of a GPU, as benchmarks/ledger.c counts it."""

import re

import pytest

from benchmarks import stand_ins
from benchmarks.gpu_costs import PLAIN_ATTENTION, count_steps, ddp_bytes
from harness import ROOT, small

UNINTERRUPTED = ["train.checkpoint_every=never", "train.eval_every=1000 steps"]


def test_the_host_never_waits_for_the_step_that_it_has_just_queued(lockstep):
    """Five micro-batches a step take the ring of uploads round three times."""
    recipe = lockstep.simulating(1).recipe(small())
    steps = count_steps(recipe, 20, ["train.duration=30 steps", *UNINTERRUPTED])[3:]
    assert all(step.waits > 0 and step.stalls == 0 for step in steps), steps
    assert len({(step.graphs, step.kernels, step.cublas, step.cudnn) for step in steps}) == 1


def test_the_ring_of_uploads_grows_to_hold_a_large_micro_batch(lockstep):
    """A micro-batch of 38.5 MB is more than the 32 MiB that the ring starts with."""
    recipe = lockstep.simulating(1).recipe(ROOT / "recipes/bench/gpu-resnet50.yaml")
    step = count_steps(recipe, 4, ["model.depth=18"])[-1]
    assert step.uploaded > 32 * 2**20
    assert step.stalls == 0


def test_a_wait_for_the_newest_step_is_counted(lockstep):
    recipe = lockstep.simulating(1).recipe(small())
    steps = count_steps(recipe, 6, ["train.checkpoint_every=4 steps"])
    assert [step.stalls > 0 for step in steps[3:]] == [False, True, False]


@pytest.mark.parametrize(("micro_batches", "share"), [(1, 0.55), (2, 0.8)])
def test_two_gpus_send_less_than_ddp_and_never_stall(lockstep, micro_batches, share):
    """The model and batch of cifar10-resnet18.yaml. In bf16 each convolution's weight travels in 2
    bytes, and so does each of its gradients; DDP has 4 each way."""
    gpus = lockstep.simulating(2)
    recipe = gpus.recipe(ROOT / "recipes/cifar10-resnet18.yaml")
    words = [
        *stand_ins.cifar10(gpus.folder, 1024),
        "data.valid=null",
        f"batch.global={64 * micro_batches}",
    ]
    step = count_steps(recipe, 4, words, gpus=2)[-1]
    assert step.micro_batches == micro_batches
    assert step.sent <= share * ddp_bytes(step, 2)
    assert step.sent == pytest.approx(gpus.plan(recipe, *words)["exchanged_bytes"] / 2, rel=0.03)
    assert step.stalls == 0


@pytest.mark.parametrize("name", ["roberta", "gpt2"])
def test_no_pass_over_a_product_only_adds_or_widens(lockstep, name):
    plan = lockstep("plan", ROOT / f"recipes/bench/gpu-{name}.yaml", "--graph").stdout
    graph = plan[plan.index("memory graph") :]
    products = set(re.findall(r" matmul\S*\(.*\) -> (%\d+)", graph))
    passed_over = " ".join(re.findall(r" (?:add|bias|cast)\((.*)\) ->", graph))
    assert "matmul+bias" in graph
    assert products
    assert not products & set(re.findall(r"%\d+", passed_over))


def matmul_flops(sequences, length, width):
    """Of one layer's plain attention with no tile skipped: two matmuls forward and five back."""
    return 7 * 2 * sequences * length**2 * width


@pytest.mark.parametrize("gpus", [1, 2])
def test_short_lines_take_a_tenth_of_the_attention_of_full_ones(lockstep, gpus):
    recipe = lockstep.simulating(gpus).recipe(ROOT / "recipes/roberta-mlm.yaml")
    lines = stand_ins.lines(lockstep.fresh("lines", make=True), 1000)
    model = "model={num_hidden_layers: 1, hidden_size: 64, intermediate_size: 64, vocab_size: 8000}"
    steps = count_steps(recipe, 4, [*lines, model], gpus, PLAIN_ATTENTION)
    full = matmul_flops(100 // gpus, 512, 64)
    assert 0 < sum(step.attention_flops for step in steps) < len(steps) * full / 10


def test_causal_attention_skips_six_tiles_of_sixteen(lockstep):
    recipe = lockstep.simulating(1).recipe(ROOT / "recipes/bench/gpu-gpt2.yaml")
    model = "model={n_layer: 1, n_embd: 64, n_head: 2, vocab_size: 64}"
    step = count_steps(recipe, 1, [model], variables=PLAIN_ATTENTION)[0]
    assert step.attention_flops == matmul_flops(64, 1024, 64) * 10 // 16


def test_only_a_gpus_resnet_takes_the_forms_that_save_traffic(lockstep):
    """A CPU computes them slowly."""

    def count_forms(host, backend):
        recipe = ROOT / "recipes/bench/gpu-resnet50.yaml"
        words = [f"parallel.backend={backend}", "batch={global: 2, micro: 2}", "--graph"]
        plan = host("plan", recipe, *words).stdout
        graph = plan[plan.index("memory graph") :]
        forms = {
            "pools": r" max_pool\w*\(",
            "masks": r" batch_norm\+add\+relu\(.* u8",
            "addends": r" conv_input_gradient\([^,)]*,[^,)]*,[^,)]*\) ->",
        }
        return {name: len(re.findall(form, graph)) for name, form in forms.items()}

    assert count_forms(lockstep, "cpu") == {"pools": 2, "masks": 0, "addends": 0}
    assert count_forms(lockstep.simulating(1), "cuda") == {"pools": 0, "masks": 16, "addends": 16}

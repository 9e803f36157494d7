"""Runs a recipe on given devices, and gives all that must not depend on them."""


def outcome(run):
    """All that a run reports, but for its timings."""
    lines = run.metrics("train") + run.metrics("valid")
    return {
        "weights": run.weights,
        "best": (run.folder / "best.safetensors").read_bytes(),
        "metrics": [{k: v for k, v in x.items() if not k.endswith("_seconds")} for x in lines],
        "summary": [run.summary[key] for key in ("fingerprint", "valid", "steps")],
    }


def run_on(lockstep, recipe, devices, *overrides, **options):
    run = lockstep.run(recipe, f"parallel.devices={devices}", *overrides, **options)
    assert run.summary["hardware"]["devices"] == devices
    return run


def run_on_gpus(lockstep, recipe, devices, transport, order):
    """`order` seeds the simulator. NCCL cannot join devices that share a GPU."""
    if devices > lockstep.gpus:
        transport = "host"
    override = f"parallel.transport={transport}"
    run = run_on(lockstep, recipe, devices, override, env={"LOCKSTEP_SIM_SEED": str(order)})
    assert run.summary["hardware"]["backend"] == "cuda"
    assert run.summary["hardware"]["transport"] == transport
    assert "CUDA simulator" not in run.result.stderr
    return run

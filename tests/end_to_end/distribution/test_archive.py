"""The end-to-end tests, run from the archive of scripts/package as on a machine with one GPU."""

import re
import subprocess
import sys

from shipped import unpack

CHOSEN = "test_norm_groups_within_micro_batches or test_gpus_give_one_result and threads"


def test_the_shipped_tests_run_on_the_machines_driver(lockstep, archive):
    """The simulator stands in for that driver. Pillow and jsonschema are hidden."""
    top = unpack(archive, lockstep.fresh("with a space", make=True))
    hiding = lockstep.fresh("modules", make=True)
    for module in ("PIL", "jsonschema"):
        (hiding / f"{module}.py").write_text("raise ModuleNotFoundError(__name__)\n")
    env = lockstep.simulating(1).env | {"PYTHONPATH": str(hiding)}
    env.pop("LOCKSTEP_BUILD", None)
    command = [sys.executable, "-m", "pytest", "-m", "gpu", "share/lockstep/tests/end_to_end"]
    command += ["-k", CHOSEN, "--basetemp", lockstep.fresh("scratch")]
    result = subprocess.run(command, cwd=top, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"\b3 passed", result.stdout), result.stdout
    assert "could not import 'PIL.Image'" in result.stdout

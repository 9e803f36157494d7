"""plant.py COPY [WORDS]: plants each fault whose name has the words in a built copy of the tree.

A fault is caught if its check passes without it, and fails with it by showing its symptom.
"""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

from faults import FAULTS, Kernels

DEADLINE_SECONDS = 600
KERNEL_SEEDS = ("1", "2")  # those of CI


def execute(tree, *command, **variables):
    """Whether the command succeeded, and what it printed."""
    result = subprocess.run(
        command,
        cwd=tree,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=DEADLINE_SECONDS,
        check=False,
    )
    return result.returncode == 0, result.stdout


def run_check(tree, check):
    build = tree / "build"
    target = "test_kernels" if isinstance(check, Kernels) else "lockstep"
    built, output = execute(tree, "cmake", "--build", build, "--target", "simulator", target)
    if not built:
        sys.exit(f"the copy does not build:\n{output}")
    if isinstance(check, Kernels):
        command = [build / "tests/kernels/test_kernels", "cuda", check.pattern]
        for seed in KERNEL_SEEDS:
            variables = {"LD_LIBRARY_PATH": str(build / "simulator"), "LOCKSTEP_SIM_SEED": seed}
            passed, output = execute(tree, *command, **variables)
            if not passed:
                break
        return passed, output
    # A long traceback would list source code, in which a symptom could be found.
    options = ["--exitfirst", "--tb=short", "-k", check.model]
    command = [sys.executable, "-m", "pytest", "tests/simulator/checks/test_runs.py", *options]
    return execute(tree, *command, LOCKSTEP_BUILD=str(build))


@functools.cache
def demand_soundness(tree, check):
    passed, output = run_check(tree, check)
    if not passed:
        sys.exit(f"{check} fails without any fault:\n{output}")


def is_caught(tree, fault):
    path = tree / fault.file
    sound = path.read_text()
    path.write_text(fault.planted(tree))
    passed, output = run_check(tree, fault.check)
    path.write_text(sound)
    symptom = None if passed else re.search(f".*({fault.symptom}).*", output)
    if symptom:
        print(f"caught  {fault.name}: {symptom[0].strip()}", flush=True)
    elif passed:
        print(f"MISSED  {fault.name}: {fault.check} passed", flush=True)
    else:
        print(f"MISSED  {fault.name}: no sign of /{fault.symptom}/ in\n{output}", flush=True)
    return bool(symptom)


def main(copy, words=""):
    tree = Path(copy).resolve()
    faults = [fault for fault in FAULTS if words in fault.name]
    if not faults:
        sys.exit(f'no fault has "{words}" in its name')
    for fault in faults:
        demand_soundness(tree, fault.check)
    caught = sum(is_caught(tree, fault) for fault in faults)
    print(f"{caught} of {len(faults)} faults were caught")
    return caught != len(faults)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

"""lines.py BUILD: what gcov counted in the CUDA back end. Fails if that is too little."""

import json
import re
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
FOLDERS = ("kernels/cuda/", "parallel/nccl/")
LEAST_PERCENT = 90
KERNEL = re.compile(r"sim_thread_(\w+)")  # prelude.cuh's entry to a kernel


def count(build):
    """How often each line of each file ran, in any form of its template, and each kernel."""
    lines, kernels = defaultdict(Counter), Counter()
    # From the compiler's notes and not the counts, so that a file that never ran is included.
    for notes in build.rglob("*.gcno"):
        command = ["gcov", "--json-format", "--stdout", notes]
        report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        for file in report["files"]:
            name = str((build / file["file"]).resolve()).removeprefix(f"{ROOT}/")
            if not name.startswith(FOLDERS):
                continue
            for line in file["lines"]:
                lines[name][line["line_number"]] += line["count"]
            for function in file["functions"]:
                if kernel := KERNEL.match(function["demangled_name"]):
                    kernels[kernel[1]] += function["execution_count"]
    return lines, kernels


def report_share(title, files):
    counts = [times for file in files for times in file.values()]
    run = sum(times > 0 for times in counts)
    percent = 100 * run / max(len(counts), 1)
    print(f"{title}: {run} of {len(counts)} lines, {percent:.1f}%")
    return percent >= LEAST_PERCENT


def main(build):
    lines, kernels = count(Path(build).resolve())
    for name, file in sorted(lines.items()):
        if missed := sorted(number for number, times in file.items() if not times):
            print(f"never run in {name}:", *missed)
    parts = {
        "kernels/cuda/, host code": r"kernels/cuda/.*\.[ch]",
        "kernels/cuda/, kernels": r"kernels/cuda/.*\.cuh?",
        "parallel/nccl/": r"parallel/nccl/.*",
        "together": r".*",
    }
    enough = [
        report_share(title, [file for name, file in lines.items() if re.fullmatch(pattern, name)])
        for title, pattern in parts.items()
    ]
    idle = sorted(name for name, threads in kernels.items() if not threads)
    print(f"launched: {len(kernels) - len(idle)} of {len(kernels)} kernels")
    if idle or not kernels:
        sys.exit(f"never launched: {' '.join(idle) or 'any kernel'}")
    if not all(enough):
        sys.exit(f"each part needs {LEAST_PERCENT}% of its lines run")


if __name__ == "__main__":
    main(*sys.argv[1:])

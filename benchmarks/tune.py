"""Compares what `tune` advises with the best of a grid of 20 trials, on small recipes."""

import argparse
import json
import resource
import tempfile
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.machine import BINARY
from benchmarks.measure import BenchmarkError, output_of
from benchmarks.report import Row, print_table, progress
from benchmarks.tune_cases import Case, Start, cases, start_words, write_recipe

OTHER_SEEDS = (101, 102, 103)


def cpu_seconds() -> float:
    """Of all the processes that this one has waited for, and those that they have."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def answer_of(*words: str | Path) -> dict[str, Any]:
    start = cpu_seconds()
    answer: dict[str, Any] = json.loads(output_of(BINARY, *words, "--json"))
    return answer | {"cpu_seconds": cpu_seconds() - start}


def summary_of(run: Path) -> Any:
    return json.loads((run / "summary.json").read_text())


def grid(case: Case, recipe: Path) -> dict[str, Any]:
    """Its best loss and its cost, which are kept beside the recipe."""
    kept = recipe.with_suffix(".json")
    if not kept.exists():
        axes = {"batch.global": case.batches, "lr.base": case.rates}
        words = [f"{key}={','.join(map(str, values))}" for key, values in axes.items()]
        with tempfile.TemporaryDirectory() as out:
            answer = answer_of("sweep", recipe, *words, "--out", out)
            samples = sum(summary_of(run)["samples"] for run in Path(out).glob("trial-*"))
        found = {"loss": answer["ranked"][0]["mean"], "values": answer["ranked"][0]["values"]}
        kept.write_text(json.dumps(found | {"samples": samples, "cpu": answer["cpu_seconds"]}))
    result: dict[str, Any] = json.loads(kept.read_text())
    return result


@cache
def final_loss(recipe: Path, *words: str) -> float:
    with tempfile.TemporaryDirectory() as out:
        try:
            output_of(BINARY, "run", recipe, *words, "--out", out)
        except BenchmarkError:
            if summary_of(Path(out))["status"] != "diverged":
                raise
            return float("inf")
        return float(summary_of(Path(out))["valid"]["loss"])


def usual_loss(recipe: Path, *words: str) -> float:
    """The best of many trials was also lucky in its seed, which other seeds take away."""
    return fmean(final_loss(recipe, *words, f"seed={seed}") for seed in OTHER_SEEDS)


def nudged_loss(recipe: Path, best: dict[str, Any]) -> float:
    """What is left of the best at rates 1% away, which no search could tell from its own."""
    batch, rate = best["values"]["batch.global"], best["values"]["lr.base"]
    return fmean(final_loss(recipe, *start_words((batch, rate * part))) for part in (0.99, 1.01))


def compare(recipe: Path, start: Start, best: dict[str, Any]) -> Row:
    """The losses are of runs of their own, and not what `tune` says of them."""
    words = start_words(start)
    answer = answer_of("tune", recipe, *words)
    advised = words + [entry["override"] for entry in answer["overrides"]]
    winner = [f"{key}={value}" for key, value in best["values"].items()]
    loss = final_loss(recipe, *advised)
    return {
        "Start": f"{start[0]}, {start[1]:g}",
        "Its loss": f"{final_loss(recipe, *words):#.3g}",
        "Advice": f"{answer['global_batch']}, {answer['peak_lr']:g}",
        "Loss": f"{loss:#.3g}",
        "Against the grid": f"{loss / best['loss'] - 1:+.1%}",
        "Winner, 1% off": f"{nudged_loss(recipe, best) / best['loss'] - 1:+.1%}",
        "On other seeds": f"{usual_loss(recipe, *advised) / usual_loss(recipe, *winner) - 1:+.1%}",
        "Samples": f"{answer['samples'] / best['samples']:.0%}",
        "CPU time": f"{answer['cpu_seconds'] / best['cpu']:.0%}",
    }


def benchmark(folder: Path, arguments: argparse.Namespace) -> list[Row]:
    rows = []
    for case in cases(arguments.data.resolve(), folder):
        if arguments.only not in (None, case.name):
            continue
        content = case.recipe | {"seed": arguments.seed}
        recipe = write_recipe(folder / f"{case.name} {arguments.seed}.yaml", content)
        best = grid(case, recipe)
        for start in case.poor, case.good:
            rows.append({"Recipe": case.name} | compare(recipe, start, best))
            progress(" ".join(f"{cell:>14}" for cell in rows[-1].values()))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark tune", description=__doc__)
    parser.add_argument(
        "data", type=Path, help="a folder with banking77/, gsm8k/, pneumoniamnist/ and wikitext-2/"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", metavar="RECIPE", help="as the table names it")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the grids for the next time")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="lockstep-tune-") as scratch:
        folder = (arguments.keep or Path(scratch)).resolve()
        folder.mkdir(exist_ok=True)
        rows = benchmark(folder, arguments)
    caption = "Settings are a batch and a rate. Costs are parts of the grid's."
    print_table("Tuning", caption, rows)


if __name__ == "__main__":
    main()

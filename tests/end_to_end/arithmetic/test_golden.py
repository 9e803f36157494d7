"""Every CPU, compiler and count of threads gives the results that golden.json records.

Each case runs once on each count of threads, and the instruction sets take turns.
LOCKSTEP_TEST_GOLDEN=all runs every pair, and under an emulator the large cases too.
"""

import itertools
import json
import os

import pytest
from golden import CASES, EMULATOR, RECORD, instruction_sets, result

THREADS = [1, 2, 3, 7, 16]
EXHAUSTIVE = os.environ.get("LOCKSTEP_TEST_GOLDEN") == "all"
NAMES = [name for name, case in CASES.items() if EXHAUSTIVE or not (EMULATOR and case.is_large)]


def ways_to_run(name):
    """Pairs of a count of threads and an instruction set."""
    isas = instruction_sets(CASES[name])
    if CASES[name].is_large and len(isas) > 1:
        isas.remove("portable")
    turn = list(CASES).index(name)
    if EMULATOR:
        return [(THREADS[turn % len(THREADS)], isas[0])]
    if EXHAUSTIVE:
        return list(itertools.product(THREADS, isas))
    return [(threads, isas[(turn + i) % len(isas)]) for i, threads in enumerate(THREADS)]


@pytest.mark.parametrize("name", NAMES)
def test_the_result_is_the_recorded_one(lockstep, name):
    recorded = json.loads(RECORD.read_text())[name]
    recipe = CASES[name].recipe(lockstep)
    results = {way: result(lockstep, recipe, *way) for way in ways_to_run(name)}
    unlike = [f"{way}: {digests}" for way, digests in results.items() if digests != recorded]
    advice = "If results are meant to change on every machine, run scripts/record-golden."
    assert not unlike, "\n".join(
        [f"{len(unlike)} of {len(results)} are not {recorded}:", *unlike, advice]
    )

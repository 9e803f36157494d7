"""What the reader of tables makes of a file, by way of tests/tables/dump.c."""

import json
import subprocess
from dataclasses import dataclass

from harness import BUILD

DUMP = BUILD / "tests" / "dump_table"


@dataclass
class Table:
    columns: list[str]
    class_names: list[list[str]]
    lines: list[int]
    rows: list[list[object]]


def dump(path, *words, status=0, **options):
    result = subprocess.run([DUMP, path, *words], capture_output=True, check=False, **options)
    assert result.returncode == status, result.stderr.decode()
    return result


def read_table(path, *words, **options):
    head, *rest = map(json.loads, dump(path, *words, **options).stdout.splitlines())
    return Table(head[0], head[1], [line for line, _ in rest], [cells for _, cells in rest])


def table_refusal(path, *words, **options):
    return dump(path, *words, status=2, **options).stderr.decode()

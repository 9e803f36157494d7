"""Markdown for standard output, and progress for standard error."""

import sys
from collections.abc import Sequence
from statistics import median

# Cells by the heading of their column.
Row = dict[str, str]


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def spread(values: Sequence[float], style: str) -> str:
    """The median, then the range."""
    return f"{median(values):{style}} ({min(values):{style}} to {max(values):{style}})"


def mebibytes(count: float) -> str:
    return f"{count / 2**20:,.0f}"


def table(rows: Sequence[Row]) -> str:
    head = f"| {' | '.join(rows[0])} |\n|{'---|' * len(rows[0])}"
    return "\n".join([head, *(f"| {' | '.join(row.values())} |" for row in rows)])


def print_table(title: str, caption: str, rows: Sequence[Row]) -> None:
    print(f"\n## {title}\n\n{caption}\n\n{table(rows)}")

"""The GPU benchmarks' Markdown."""

from importlib.metadata import PackageNotFoundError, version
from statistics import median

import yaml

from benchmarks.gpu_comparison import Comparison, Setup, Side
from benchmarks.gpu_workloads import Published
from benchmarks.report import Row, spread, table
from benchmarks.turns import Rate

PROFILE_ROWS = 8


def heading(setup: Setup) -> str:
    method = (
        f"Whole steps on stand-in data. A figure is the median of {setup.method.pairs} pairs of "
        "turns, with the ratio's range, unless its note says otherwise. PyTorch has bf16 autocast, "
        "and whole batches that are already on the GPU."
    )
    if setup.small:
        method = (
            "NOT A MEASUREMENT: one pair at small sizes, with PyTorch on the CPU. "
            "It only shows that both sides run."
        )
    try:
        pytorch = f"PyTorch is {version('torch')}."
    except PackageNotFoundError:
        pytorch = "PyTorch is not installed."
    return f"# GPU benchmarks\n\n{method}\n{pytorch}"


def figure(rates: list[Rate], in_tokens: bool = False) -> str:
    if not rates:
        return ""
    if in_tokens:
        return f"{median(rate.tokens for rate in rates):,.0f} tokens/s"
    return f"{median(rate.samples for rate in rates):,.1f} samples/s"


def settings(side: Side) -> str:
    if not side.recipe:
        return ""
    recipe = yaml.safe_load(side.recipe)
    batch = recipe["batch"]
    return f"{recipe['train']['precision']}, {batch['global']} / {batch['micro']}"


def speed_row(comparison: Comparison, side: Side) -> Row:
    peer, wanted = comparison.group.peer, comparison.setup.method.pairs
    ours = side.best_rates
    notes = [*side.notes, *comparison.peer.notes]
    if isinstance(peer, Published):
        ratios = [rate.tokens / peer.tokens_per_second for rate in ours]
        our_figure, their_figure = figure(ours, True), f"{peer.tokens_per_second:,.0f} tokens/s"
    else:
        pairs = zip(side.rates, comparison.peer.rates, strict=False)
        ratios = [our.samples / their.samples for our, their in pairs]
        our_figure, their_figure = figure(ours), figure(comparison.peer.best_rates)
        notes += [f"Only {len(ratios)} of {wanted} pairs"] if ours and len(ratios) < wanted else []
    if 0 < len(ours) < wanted:
        notes.append(f"Our figure is from {len(ours)} of {wanted} turns")
    if comparison.setup.small:
        notes.append("Not a measurement")
    return {
        "Workload": f"`{side.name}`",
        "Precision, batch / micro-batch": settings(side),
        "Lockstep": our_figure or "FAILED",
        "Peer": peer.name,
        "Its speed": their_figure,
        "Ratio": spread(ratios, ".2f") if ratios else "",
        "Notes": "; ".join(notes).replace("|", r"\|"),
    }


def profile_section(side: Side) -> str:
    longest = sorted(side.profile["kinds"], key=lambda kind: -kind["seconds"])[:PROFILE_ROWS]
    rows = [
        {
            "Operator": f"`{entry['name']}`",
            "Calls": f"{entry['calls']:,.0f}",
            "ms": f"{entry['seconds'] * 1e3:,.3f}",
            "Share": f"{entry['share']:.1%}",
            "Roofline, ms": f"{entry['floor_seconds'] * 1e3:,.3f}",
        }
        for entry in (*longest, side.profile["step"])
    ]
    machine = f"{side.summary['hardware']['device']}; {side.summary['versions']['libraries']}"
    caption = f"The profile of `{side.name}` ({machine}), from {side.name}-profile.json:"
    return f"{caption}\n\n{table(rows)}"


def speed_section(title: str, comparisons: list[Comparison]) -> str:
    rows = [speed_row(each, side) for each in comparisons for side in each.ours]
    return f"## {title}\n\n{table(rows)}"


def group_section(comparison: Comparison) -> str:
    speeds = speed_section(", ".join(side.name for side in comparison.ours), [comparison])
    profiles = [profile_section(side) for side in comparison.ours if side.profile]
    return "\n\n".join([speeds, *profiles])

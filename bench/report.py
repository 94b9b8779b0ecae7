"""Turns the runs of a workload into ratios and rows of a Markdown table."""

import math
from dataclasses import dataclass
from statistics import median

from programs import Figures
from workloads import Row, Workload

# The figures of every run, by contender: "subject", "baseline" and the references.
Runs = dict[str, list[Figures]]

UNITS = {
    "latency": "µs one way",
    "round": "µs per round",
    "delay": "µs to arrive",
    "overhead": "µs beyond the work",
    "first": "µs to an answer",
    "poll": "ns per read",
    "rate": "M/s",
    "bandwidth": "GB/s",
    "link": "Mbit/s",
    "resident": "KiB resident",
    "private": "KiB anonymous",
    "peer_memory": "B per peer",
    "peer_time": "µs per peer",
    "slowdown": "latency ÷ alone",
    "entry_memory": "B per message",
    "hpl": "HPL, Gflop/s",
    "ptrans": "PTRANS, GB/s",
    "random_access": "MPIRandomAccess, M/s",
    "fft": "MPIFFT, Gflop/s",
    "ring_latency": "ring, µs",
    "ring_bandwidth": "ring, GB/s",
    "pingpong_latency": "ping-pong, µs",
    "pingpong_bandwidth": "ping-pong, GB/s",
    "total": "s in all",
    "solve": "ms per solve",
}
HIGHER_IS_BETTER = {figure for figure, unit in UNITS.items() if unit.endswith("/s")}
COLUMNS = ("Workload", "Unit", "Ours", "Baseline", "Ratio", "Range", "Target", "Socket", "UCX")


@dataclass(frozen=True)
class Ratio:
    """Over the baseline of the same round. Above 1 is better, whatever the figure."""

    median: float
    low: float
    high: float

    def cells(self) -> tuple[str, str]:
        return f"{number(self.median)}x", f"{number(self.low)} to {number(self.high)}"


def ratio(runs: Runs, contender: str, figure: str) -> Ratio:
    ratios = []
    for theirs, base in zip(runs[contender], runs["baseline"], strict=True):
        top, bottom = theirs[figure], base[figure]
        if figure not in HIGHER_IS_BETTER:
            top, bottom = bottom, top
        ratios.append(top / bottom if bottom else math.inf if top else 1.0)
    return Ratio(median(ratios), min(ratios), max(ratios))


def value(runs: Runs, contender: str, figure: str) -> float:
    return median(figures[figure] for figures in runs[contender])


def number(amount: float) -> str:
    return f"{amount:,.0f}" if amount >= 100 else f"{amount:#.3g}"


def missed(runs: Runs, row: Row) -> bool:
    if row.limit is not None:
        ours = value(runs, "subject", row.figure)
        return ours < row.limit if row.figure in HIGHER_IS_BETTER else ours > row.limit
    return row.ratio is not None and ratio(runs, "subject", row.figure).median < row.ratio


def table_line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def header(columns: tuple[str, ...] = COLUMNS) -> str:
    return table_line(*columns) + "\n" + "|---" * len(columns) + "|"


def line(workload: Workload, runs: Runs, row: Row) -> str:
    ours = ratio(runs, "subject", row.figure)
    baseline = number(value(runs, "baseline", row.figure))
    if workload.baseline_name != "C":
        baseline += f" ({workload.baseline_name})"
    bound = "≥" if row.figure in HIGHER_IS_BETTER else "≤"
    target = f"{bound} {row.limit:g}" if row.limit else f"{row.ratio:g}x" if row.ratio else ""
    references = (
        f"{number(ratio(runs, name, row.figure).median)}x" if name in runs else "" for name in ("socket", "ucx")
    )
    return table_line(
        workload.name,
        UNITS[row.figure],
        number(value(runs, "subject", row.figure)),
        baseline,
        *ours.cells(),
        target + (" **missed**" if missed(runs, row) else ""),
        *references,
    )

"""Plots the ratio over the C provider against message size."""

from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure
from report import Runs, ratio
from workloads import SWEEP_SIZES, size_name

PATTERNS = (
    ("pingpong", "latency", "ping-pong", "#0072b2"),
    ("stream", "bandwidth", "stream", "#d55e00"),
)


def draw(results: dict[str, Runs], file: Path) -> None:
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "bench"})
    figure = Figure(figsize=(7.5, 4.6), layout="constrained")
    axes = figure.subplots()
    for pattern, measure, title, colour in PATTERNS:
        sweep = [results[f"rdm/{pattern}/{size_name(size)}"] for size in SWEEP_SIZES]
        ours = [ratio(runs, "subject", measure) for runs in sweep]
        bare = [ratio(runs, "socket", measure).median for runs in sweep]
        axes.plot(SWEEP_SIZES, [r.median for r in ours], "o-", color=colour, label=f"{title}, ours")
        low, high = [r.low for r in ours], [r.high for r in ours]
        axes.fill_between(SWEEP_SIZES, low, high, color=colour, alpha=0.15, linewidth=0)
        axes.plot(SWEEP_SIZES, bare, ":", color=colour, label=f"{title}, bare socket")
    axes.axhline(1, color="black", linewidth=0.8, label="C provider")
    axes.set_xscale("log", base=2)
    axes.set_yscale("log", base=2)
    axes.set_xticks(SWEEP_SIZES, [size_name(size) for size in SWEEP_SIZES])
    axes.yaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("Message size")
    axes.set_ylabel("Speed relative to the C provider")
    axes.set_title("RDM tagged messages on loopback: median and range")
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(file, dpi=130)

"""Draws the ratios of the sweep as heat maps."""

import math
import re
from itertools import product
from pathlib import Path

from matplotlib import rcParams
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from sweep import BURSTS, COMPUTES, PANELS, SIZES, TARGET, Cell, Result
from workloads import size_name

# The colours end at this ratio and at its inverse.
EXTREME = 4
ROWS = list(product(COMPUTES, BURSTS))
FAMILIES = {"each": "work after each message", "once": "work once after the burst"}


def label(ratio: float) -> str:
    return f"{ratio:.{0 if ratio >= 9.95 else 1 if ratio >= 2 else 2}f}"


def compact(svg: str) -> str:
    """Drops what matplotlib repeats for each of some 500 labels."""
    svg = re.sub(r'<g id="text_\d+">\s*(<text [^\n]*</text>)\s*</g>', r"\1", svg)
    svg = re.sub(r' transform="rotate\(-0 [^"]*"| font-family: [^;"]*;?', "", svg)
    svg = re.sub(r'( [xy]="\d+\.\d)\d+', r"\1", svg)
    return re.sub(r"\n +", "\n", svg).replace("<svg ", '<svg font-family="DejaVu Sans, sans-serif" ', 1)


def draw(results: list[Result], file: Path) -> None:
    ratios = {result.cell: result.ratio.median for result in results}
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "bench", "font.size": 8})
    figure = Figure(figsize=(8.6, 6.8), layout="constrained")
    panels = figure.subplots(1, len(PANELS), sharey=True)
    scale = LogNorm(1 / EXTREME, EXTREME)
    for axes, (family, peers) in zip(panels, PANELS, strict=True):
        grid = [[ratios.get(Cell(family, peers, *row, size), math.nan) for size in SIZES] for row in ROWS]
        image = axes.imshow(grid, cmap="RdBu", norm=scale, aspect="auto", interpolation="none")
        for y, x in product(range(len(ROWS)), range(len(SIZES))):
            if not math.isnan(ratio := grid[y][x]):
                colour = "white" if abs(scale(ratio) - 0.5) > 0.3 else "black"
                weight = "bold" if ratio < TARGET else "normal"
                axes.text(x, y, label(ratio), ha="center", va="center", color=colour, weight=weight, in_layout=False)
        for y in range(len(BURSTS), len(ROWS), len(BURSTS)):
            axes.axhline(y - 0.5, color="black", linewidth=0.6)
        axes.set_title(f"{peers} peer{'s' * (peers > 1)}\n{FAMILIES[family]}", fontsize=9)
        axes.set_xticks(range(len(SIZES)), [size_name(size) for size in SIZES], rotation=45)
        axes.tick_params(length=0)
    names = [f"{compute} µs,  {burst}" if burst == BURSTS[0] else str(burst) for compute, burst in ROWS]
    panels[0].set_yticks(range(len(ROWS)), names)
    panels[0].set_ylabel("Time of the work, and messages in a burst")
    bar = figure.colorbar(image, ax=panels, location="bottom", shrink=0.6, aspect=40, pad=0.02, extend="both")
    ticks = (1 / EXTREME, 0.5, 1, 2, EXTREME)
    bar.set_ticks(ticks, labels=[f"{tick:g}x" for tick in ticks])
    bar.minorticks_off()
    bar.set_label(f"Speed of a round over the baseline, by message size; bold is under {TARGET:g}x")
    figure.savefig(file, dpi=130)
    if file.suffix == ".svg":
        file.write_text(compact(file.read_text("utf-8")), "utf-8")

"""The cells of the sweep over bursts, sizes, computation and peers, and its summary."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from statistics import median

from report import Ratio, Runs, header, number, ratio, table_line, value
from workloads import KIB, MIB, Row, Workload, client, size_name

BURSTS = (1, 2, 4, 16, 64)
SIZES = (8, KIB, 16 * KIB, 128 * KIB, MIB)
COMPUTES = (0, 2, 20, 200, 1000)
# When both sides compute, after each message or once after the burst, and the number of peers.
PANELS = (("each", 1), ("each", 8), ("each", 64), ("once", 1))
TARGET = 0.9
WORST_SHOWN = 10
COLUMNS = ("Cell", "Ours, µs per round", "Baseline", "Ratio", "Range")


@dataclass(frozen=True)
class Cell:
    family: str
    peers: int
    compute: int
    burst: int
    size: int

    def __str__(self) -> str:
        """The words that select this cell."""
        return " ".join(f"{name}={word}" for name, word in (vars(self) | {"size": size_name(self.size)}).items())

    def option(self) -> str:
        gap, after = (self.compute, 0) if self.family == "each" else (0, self.compute)
        return f"{self.burst}:{self.size}:{gap}:{after}"


def all_cells() -> Iterator[Cell]:
    for (family, peers), compute, burst, size in product(PANELS, COMPUTES, BURSTS, SIZES):
        # With one message or no computation, the two families are the same.
        if family == "each" or (compute and burst > 1):
            yield Cell(family, peers, compute, burst, size)


def select(conditions: str) -> list[Cell]:
    """The cells that meet every NAME=VALUE,... word."""
    cells = list(all_cells())
    for condition in conditions.split():
        name, _, values = condition.partition("=")
        wanted = {f"{name}={word}" for word in values.split(",")}
        cells = [cell for cell in cells if wanted & {*str(cell).split(), f"size={cell.size}"}]
    return cells


def slices(conditions: str) -> dict[str, list[Cell]]:
    """Cells that differ only in size share a process, which is over before the machine's speed drifts."""
    found: dict[str, list[Cell]] = {}
    for cell in select(conditions):
        found.setdefault(str(cell).rpartition(" ")[0], []).append(cell)
    return found


def workload(name: str, cells: list[Cell]) -> Workload:
    """Has a row for each cell."""
    options = f"test=sweep peers={cells[0].peers} cells={','.join(cell.option() for cell in cells)}"
    rows = (Row(f"cell{index}", TARGET) for index in range(len(cells)))
    return client(name, options, *rows)


@dataclass(frozen=True)
class Result:
    cell: Cell
    ours: float
    baseline: float
    ratio: Ratio

    def line(self) -> str:
        times = map(number, (self.ours, self.baseline))
        return table_line(str(self.cell), *times, *self.ratio.cells())


def print_results(
    measured: Iterator[tuple[Workload, Runs]], cells: dict[str, list[Cell]], every_cell: bool
) -> list[Result]:
    results = []
    if every_cell:
        print(header(COLUMNS), flush=True)
    for done, runs in measured:
        for cell, row in zip(cells[done.name], done.rows, strict=True):
            ours, baseline = (value(runs, contender, row.figure) for contender in ("subject", "baseline"))
            results.append(Result(cell, ours, baseline, ratio(runs, "subject", row.figure)))
            if every_cell:
                print(results[-1].line(), flush=True)
    if results:
        print("\n" * every_cell + summary(results))
    return results


def summary(results: list[Result]) -> str:
    ratios = [result.ratio.median for result in results]
    under = sum(each < TARGET for each in ratios)
    text = f"{len(ratios)} cells, with a median of {number(median(ratios))}x and {under} under {TARGET:g}x."
    worst = sorted(results, key=lambda result: result.ratio.median)[:WORST_SHOWN]
    return "\n".join([f"{text} The worst:\n", header(COLUMNS), *(result.line() for result in worst)])

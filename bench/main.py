"""Runs the chosen workloads in alternating rounds. bench/run prepares what it needs."""

import argparse
import os
import platform
import re
import secrets
import sys
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

import report
import sweep
from mpi import Hpcc, Mpi, Petsc
from programs import HOST_VERSION, Client, Fabtest, RunFailed, Setup, allow_many_sockets
from workloads import KEY_FILE, Row, Workload, all_workloads

SWEEPS = ["rdm/pingpong", "rdm/stream"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", allow_abbrev=False)
    add = parser.add_argument
    add("patterns", nargs="*", metavar="PATTERN", help="shell pattern for the start of a name")
    add("--list", action="store_true", help="name the workloads; apps/, flush/, link/, rivals/ and socket/ are extra")
    add("--quick", action="store_true", help="3 rounds of 0.06 s, without the bare socket and UCX")
    add("--rounds", type=int, help="runs of each contender (default 5)")
    add("--seconds", type=float, help="measured time of a run (default 0.12), or of a cell (0.025)")
    add("--cpus", type=int, nargs=2, help="the two cores (default: the first two allowed)")
    add("--env", action="append", default=[], metavar="NAME=VALUE", help="set for our provider")
    add("--option", action="append", default=[], metavar="NAME=VALUE", help="given to the client")
    add("--noise", action="store_true", help="measure each baseline against itself")
    add("--release", action="store_true", help="take the last release as the baseline, with no targets")
    add("--profile", type=Path, metavar="FILE", help="run one workload once under perf record")
    add("--plot", type=Path, metavar="FILE", help="draw ratio against size, as .svg or .png")
    add("--sweep", type=Path, metavar="FILE", help="sweep over bursts instead, and draw heat maps as .svg or .png")
    add("--cells", metavar="'NAME=VALUE,...'", help="sweep only these, by family, peers, compute, burst and size")
    add("--verbose", action="store_true", help="print each command")
    arguments = parser.parse_intermixed_args()
    arguments.sweeping = bool(arguments.sweep) or arguments.cells is not None
    if arguments.rounds is None:
        arguments.rounds = 3 if arguments.quick else 5
    if arguments.seconds is None:
        usual = 0.025 if arguments.sweeping else 0.06 if arguments.quick else 0.12
        arguments.seconds = 2 if arguments.profile else usual
    if arguments.rounds < 1 or arguments.seconds <= 0:
        parser.error("--rounds and --seconds must be positive")
    if any("=" not in setting for setting in arguments.env + arguments.option):
        parser.error("--env and --option take NAME=VALUE")
    if arguments.plot and (arguments.quick or arguments.release):
        parser.error("--plot needs the bare socket, which --quick and --release leave out")
    if arguments.sweeping and (arguments.patterns or arguments.plot or arguments.list):
        parser.error("--sweep and --cells go with no PATTERN, --plot or --list")
    for file in (arguments.plot, arguments.sweep):
        if file and (file.suffix not in (".svg", ".png") or not file.parent.is_dir()):
            parser.error(f"{file} is not a .svg or .png in an existing directory")
    if arguments.plot and arguments.patterns:
        arguments.patterns += SWEEPS
    return arguments


def matches(workload: Workload, pattern: str) -> bool:
    if workload.on_request and not pattern.startswith(workload.name.split("/")[0]):
        return False
    return fnmatchcase(workload.name, f"{pattern}*")


def select(patterns: list[str]) -> list[Workload]:
    workloads = all_workloads()
    for pattern in patterns:
        if not any(matches(workload, pattern) for workload in workloads):
            sys.exit(f"no workload matches {pattern}; --list names them")
    return [w for w in workloads if any(matches(w, pattern) for pattern in patterns or [""])]


def against_release(workloads: list[Workload]) -> Iterator[Workload]:
    for workload in workloads:
        if isinstance(subject := workload.subject, Client | Fabtest | Mpi | Hpcc | Petsc):
            release = replace(subject, provider=replace(subject.provider, build="RELEASE"))
            rows = tuple(Row(row.figure, ratio=None) for row in workload.rows)
            yield Workload(workload.name, rows, subject, release, "release")


def measure(workload: Workload, setup: Setup, rounds: int, references: bool) -> report.Runs:
    contenders = {"subject": workload.subject, "baseline": workload.baseline}
    if references:
        contenders |= workload.references
    runs: report.Runs = {name: [] for name in contenders}
    for turn in range(rounds):
        # Reversing every other round cancels a drift in the machine's speed.
        for name in reversed(contenders) if turn % 2 else contenders:
            runs[name].append(contenders[name].run(setup))
    return runs


def describe(setup: Setup, rounds: int) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{model[1] if model else platform.machine()}, cores {setup.cpus[0]} and {setup.cpus[1]}, "
        f"Linux {platform.release()}, libfabric {HOST_VERSION}. "
        f"Medians of {rounds} alternating runs of {setup.seconds:g} s.\n"
        "Ratios are over the baseline, which is the C provider unless named; above 1 is better."
    )


def measure_all(
    workloads: list[Workload], setup: Setup, arguments: argparse.Namespace, failed: list[str]
) -> Iterator[tuple[Workload, report.Runs]]:
    """Goes on after a workload that fails, and adds its name to `failed`."""
    for workload in workloads:
        try:
            yield workload, measure(workload, setup, arguments.rounds, not arguments.quick)
        except RunFailed as error:
            print(report.table_line(workload.name, "**failed**"), flush=True)
            print(f"{workload.name}: {error}", file=sys.stderr)
            failed.append(workload.name)


def print_table(measured: Iterator[tuple[Workload, report.Runs]], plot: Path | None, failed: list[str]) -> list[str]:
    """Returns the rows that missed their targets."""
    print(report.header(), flush=True)
    results, missed = {}, []
    for workload, runs in measured:
        results[workload.name] = runs
        for row in workload.rows:
            print(report.line(workload, runs, row), flush=True)
            if report.missed(runs, row):
                missed.append(f"{workload.name} ({report.UNITS[row.figure]})")
    if plot and not failed:
        # Only a plot needs matplotlib.
        from plot import draw

        draw(results, plot)
    return missed


def main() -> int:
    arguments = parse_arguments()
    if arguments.list:
        for workload in select(arguments.patterns) if arguments.patterns else all_workloads():
            print(workload.name)
        return 0
    slices = sweep.slices(arguments.cells or "")
    if not slices:
        sys.exit(f"no cell matches {arguments.cells}; one is '{next(sweep.all_cells())}'")
    workloads = [sweep.workload(*item) for item in slices.items()] if arguments.sweeping else select(arguments.patterns)
    if arguments.noise:
        workloads = [replace(workload, subject=workload.baseline) for workload in workloads]
    elif arguments.release:
        workloads = list(against_release(workloads))
    cpus = arguments.cpus or sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        sys.exit("the benchmark needs two cores")
    setup = Setup(
        seconds=arguments.seconds,
        cpus=(cpus[0], cpus[1]),
        profile=arguments.profile,
        verbose=arguments.verbose,
        our_environment=dict(setting.split("=", 1) for setting in arguments.env),
        client_options=arguments.option,
    )
    allow_many_sockets()
    Path(KEY_FILE).write_text(secrets.token_hex())
    if arguments.profile:
        if len(workloads) != 1 or not isinstance(workloads[0].subject, Client | Mpi | Hpcc | Petsc):
            sys.exit("--profile takes one workload, of the libfabric client or of MPI")
        print(workloads[0].subject.run(setup))
        return 0

    print(describe(setup, arguments.rounds), end="\n\n", flush=True)
    failed: list[str] = []
    measured = measure_all(workloads, setup, arguments, failed)
    if arguments.sweeping:
        results = sweep.print_results(measured, slices, every_cell=arguments.cells is not None)
        missed = [str(result.cell) for result in results if result.ratio.median < sweep.TARGET]
        if arguments.sweep:
            from heatmap import draw

            draw(results, arguments.sweep)
    else:
        missed = print_table(measured, arguments.plot, failed)
    if arguments.noise or arguments.release:
        missed = []
    for title, names in (("Failed", failed), ("Missed targets", missed)):
        if names:
            print(f"\n{title}:\n", *(f"- {name}" for name in names), sep="\n")
    return 1 if failed or missed else 0


if __name__ == "__main__":
    sys.exit(main())

"""Judges a test by what it left in its log directory."""

import errno
import re
import subprocess
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from .catalog import Skip, Test
from .setup import Setup

RUST_MAJOR = 1000
# These only ask fi_getinfo, so the proof for them is which provider was there to be asked.
OPENS_NO_FABRIC = "fi_getinfo_test|fi_setopt_test|g00n13s"
# The C provider and rxm report no counters, and then this test stops there too.
OPENS_NO_OTHER_FABRIC = OPENS_NO_FABRIC + "|fi_cntr_test"
NOTRUN = {errno.ENODATA, errno.ENOSYS}
# What the seven tests of fi_multinode_coll call on three ranks. Each test joins a group, and the
# second test of allreduce is for rank 1 alone.
COLLECTIVE_CALLS = {"join": 19, "barrier": 3, "allreduce": 4, "allgather": 3, "scatter": 3, "broadcast": 3}


@dataclass(frozen=True)
class Problem:
    side: str
    summary: str
    detail: str = ""


@dataclass
class Result:
    test: Test
    outcome: Literal["passed", "failed", "skipped"]
    note: str = ""
    problems: list[Problem] = field(default_factory=list)
    logs: Path | None = None
    seconds: float = 0


def read(path: Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""


def records_of(witness: str) -> list[list[str]]:
    return [line.split(" ", 3) for line in witness.splitlines()]


def wrong_provider(test: Test, expected: Path | None, witness: str, passed: bool) -> str | None:
    """Checks the records of witness.c against the provider that this side should have used."""
    records = records_of(witness)
    for kind, name, major, file in records:
        if name == "tcp":
            if (int(major) >= RUST_MAJOR) != bool(expected):
                return f"wrong provider: tcp has version {major}"
            if kind == "fabric" and expected and Path(file).parent != expected:
                return f"wrong provider: tcp came from {file}"
        elif kind == "fabric" and name != test.provider:
            return f"wrong provider: {name} answered"
    needed = [["loaded", "tcp"]]
    is_ours = expected and test.provider == "tcp"
    if passed and not re.search(OPENS_NO_FABRIC if is_ours else OPENS_NO_OTHER_FABRIC, test.name):
        needed += [["fabric", "tcp"], ["fabric", test.provider]]
    for record in needed:
        if record not in [seen[:2] for seen in records]:
            return f"no proof of the provider: the witness has no '{' '.join(record)}'"
    return None


def missing_collectives(setup: Setup, directories: list[Path]) -> list[Problem]:
    """Counts the records of collectives.c that name the provider which each process should have used."""
    calls: Counter[str] = Counter()
    for directory in directories:
        for kind, name, _, file in records_of(read(directory / "witness")):
            if kind == "collective" and Path(file).parent == setup.providers[directory.name.split("-")[0]]:
                calls[name] += 1
    missing = [f"{name} {calls[name]} of {n}" for name, n in COLLECTIVE_CALLS.items() if calls[name] < n]
    return [Problem("witness", f"not every collective ran on the provider: {', '.join(missing)}")] if missing else []


def sanitizer_problem(side: str, path: Path) -> Problem:
    # GCC's runtime cannot demangle Rust's names.
    report = subprocess.run(["c++filt", "-i"], input=read(path), capture_output=True, text=True, check=True).stdout
    path.write_text(report)
    summary = re.search(r"ERROR: (\w+Sanitizer: (detected memory leaks|\S+))", report)
    return Problem(side, summary[1] if summary else "sanitizer report", report.strip())


def process_problems(test: Test, setup: Setup, directory: Path, expect_notrun: bool) -> list[Problem]:
    side = directory.name
    if not directory.is_dir():
        return [Problem(side, "never started")]
    problems = [sanitizer_problem(side, path) for path in sorted(directory.glob("sanitizer.*"))]
    output = read(directory / "output")
    tail = "\n".join(output.splitlines()[-15:])
    status = read(directory / "status").strip()
    if not status:
        return [*problems, Problem(side, "did not finish", tail)]

    good = NOTRUN if expect_notrun else {errno.ENODATA} if "g00n13s" in test.name else {0}
    if int(status) not in good and not problems:
        problems.append(Problem(side, f"exit status {status}", tail))
    # The tests print these and carry on.
    if ignored := re.search(r"^.*(unit test UNVERIFIED|fi_close.*\(-?\d+\)).*$", output, re.MULTILINE):
        problems.append(Problem(side, ignored[0], tail))
    if int(status) in good:
        provider = setup.providers[side.split("-")[0]]
        if wrong := wrong_provider(test, provider, read(directory / "witness"), status == "0"):
            problems.append(Problem(side, wrong))
    return problems


def judge(test: Test, setup: Setup, skip: Skip | None, logs: Path) -> Result:
    # runfabtests.sh overlooks the status of all multinode clients but the last.
    sides = {"unit": ["server"], "multinode": ["server", "client", "client-2"]}.get(test.group, ["server", "client"])
    if skip:
        # One refusal is enough: the other side may fail or wait for want of a peer.
        sides = [side for side in sides if read(logs / side / "status").strip() in map(str, NOTRUN)] or sides
    problems = [problem for side in sides for problem in process_problems(test, setup, logs / side, bool(skip))]
    if test.name == "fi_multinode_coll" and not skip:
        problems += missing_collectives(setup, [logs / side for side in sides])

    log = read(logs / "runfabtests.log")
    ran = re.findall(r"^fi_.*: *(Pass|Fail|Notrun) ?(.*)$", log, re.MULTILINE)
    if len(ran) != 1:
        problems.append(Problem("runfabtests.sh", f"gave {len(ran)} results", "\n".join(log.splitlines()[-10:])))
    result, counts = ran[0] if ran else ("", "")
    if result == "Notrun" and not skip:
        problems.insert(0, Problem("runfabtests.sh", "Notrun, and not listed in fabtests/skips.txt"))
    elif result == "Pass" and skip:
        problems.insert(0, Problem("runfabtests.sh", "Pass, but listed in fabtests/skips.txt"))
    elif result == "Fail" and not problems and not skip:
        failures = re.findall(r"^Ending test.*result: (?!Success).*$", read(logs / "client/output"), re.MULTILINE)
        problems.append(Problem("runfabtests.sh", f"Fail {counts}", "\n".join(failures)))
    elif not skip and not re.fullmatch(r"(\[([1-9]\d*)/\2\])?", counts):
        problems.append(Problem("runfabtests.sh", f"not every configuration ran {counts}"))

    if problems:
        return Result(test, "failed", counts, problems, logs)
    return Result(test, "skipped", skip.reason, logs=logs) if skip else Result(test, "passed", counts, logs=logs)

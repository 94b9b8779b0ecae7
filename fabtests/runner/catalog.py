"""The test sets, as listed by runfabtests.sh, and the tests that are expected not to run."""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from . import HERE, ROOT, SetupError
from .setup import Setup

QUICK = ("unit", "functional", "short")
# Our name for a set: its groups in runfabtests.sh, and the provider that the tests ask for.
SETS = {
    "quick": (QUICK, "tcp"),
    "rxm": (QUICK, "tcp;ofi_rxm"),
    "standard": (("standard",), "tcp"),
    "threaded": (("threaded",), "tcp"),
    "multinode": (("multinode",), "tcp"),
    "ubertest": (("complex",), "tcp"),
    "verify": (("complex",), "tcp"),
}


@dataclass(frozen=True)
class Test:
    set: str
    name: str
    group: str
    provider: str
    # runfabtests.sh can only exclude, so a test is chosen by naming the rest of its group.
    others: tuple[str, ...] = ()
    # For fi_ubertest, one block of a configuration file.
    config: str = ""


@dataclass(frozen=True)
class Skip:
    runs: list[str]
    # Whether the test is still started, to see that it reports Notrun.
    checked: bool
    pattern: str
    reason: str


def group_names(fabtests: Path, group: str) -> list[str]:
    """Has runfabtests.sh exclude, and so print, every test of a group."""
    placeholders = ["-g", "GOOD_ADDR", "-s", "SERVER_ADDR"]
    script = fabtests / "bin/runfabtests.sh"
    command = [str(HERE / "enter"), str(script), "-t", group, "-e", ".", *placeholders, "tcp"]
    with tempfile.TemporaryDirectory() as scratch:
        listing = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=False)
    suffix = r' -n \d+ -p "tcp"' if group == "multinode" else ' -p "tcp"'
    names = re.findall(rf"^(.*){suffix}: *Excluded$", listing.stdout, re.MULTILINE)
    if not names:
        raise SetupError(f"runfabtests.sh lists no {group} tests:\n{listing.stderr}")
    return names


def config_blocks(set_name: str, path: Path) -> list[Test]:
    """Makes a test of each block, named for its endpoint types and transfer classes."""
    tests = []
    for number, block in enumerate(re.findall(r"\{.*?\}", path.read_text(), re.DOTALL), 1):
        endpoints = ",".join(re.findall(r"FI_EP_(\w+)", block))
        classes = ",".join(re.findall(r"FT_CAP_(\w+)", block))
        name = f"fi_ubertest {path.name}:{number} " + f"{classes} on {endpoints}".lower()
        tests.append(Test(set_name, name, "complex", "tcp", config=block))
    return tests


def tests_of(fabtests: Path, set_name: str) -> list[Test]:
    if set_name == "ubertest":
        return config_blocks(set_name, fabtests / "share/fabtests/test_configs/tcp/all.test")
    if set_name == "verify":
        return config_blocks(set_name, ROOT / "fabtests/verify.test")
    groups, provider = SETS[set_name]
    tests = []
    for group in groups:
        names = group_names(fabtests, group)
        for name in names:
            others = tuple(other for other in names if other != name)
            tests.append(Test(set_name, name, group, provider, others))
    return tests


def read_skips() -> list[Skip]:
    skips = []
    for line in (ROOT / "fabtests/skips.txt").read_text().splitlines():
        if line and not line.startswith("#"):
            runs, action, pattern, reason = re.split(" {2,}", line)
            skips.append(Skip(runs.split(","), {"notrun": True, "omit": False}[action], pattern, reason))
    return skips


def skip_for(test: Test, setup: Setup, skips: list[Skip]) -> Skip | None:
    run = "rxm" if test.set == "rxm" else "c" if setup.has_c else "rust"
    return next((skip for skip in skips if run in skip.runs and re.search(skip.pattern, test.name)), None)

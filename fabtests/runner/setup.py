"""Installs and builds what a run needs."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from . import HERE, ROOT, SetupError


@dataclass(frozen=True)
class Setup:
    fabtests: Path
    # Per side, the directory of libtcp_fi.so, or None for libfabric's built-in C provider.
    providers: dict[str, Path | None]
    preload: list[Path]
    sshd: Path | None
    timeout: int

    @property
    def has_c(self) -> bool:
        return None in self.providers.values()


def output(*command: str | Path) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        raise SetupError(f"failed: {' '.join(map(str, command))}")
    return done.stdout.strip()


def shell(function: str, *args: str) -> str:
    """Calls a function of ci/lib.sh."""
    return output("bash", "-ec", 'source "$0"; "$@"', ROOT / "ci/lib.sh", function, *args)


def find_host(name: str) -> str:
    return output(ROOT / "ci/host", name)


def find_fabtests(installed: str | None, asan: bool, unpatched: bool) -> Path:
    if not installed:
        host = find_host("2.1-asan" if asan else "2.1")
        return Path(output(ROOT / "fabtests/build", host, *["--unpatched"] * unpatched))
    prefix = Path(installed).resolve()
    if unpatched:
        raise SetupError("--unpatched builds fabtests, so it cannot go with FABTESTS_PREFIX")
    if not (prefix / "bin/runfabtests.sh").is_file():
        raise SetupError(f"FABTESTS_PREFIX: there is no bin/runfabtests.sh in {prefix}")
    return prefix


def find_providers(choices: dict[str, str], asan: bool) -> dict[str, Path | None]:
    known: dict[str, Path | None] = {"c": None}
    if "rust" in choices.values():
        known["rust"] = Path(output(ROOT / "ci/provider", "asan" if asan else "release"))
    for choice in set(choices.values()) - set(known):
        if not Path(choice).is_dir():
            raise SetupError(f"a provider is rust, c or a directory, not {choice}")
        known[choice] = Path(choice).resolve()
    return {side: known[choice] for side, choice in choices.items()}


def linked_libraries(fabtests: Path) -> dict[str, str]:
    return dict(re.findall(r"(lib\w+)\.so\S* => (/.*) \(", output("ldd", fabtests / "bin/fi_rdm")))


def build_preload(fabtests: Path, asan: bool, directory: Path) -> list[Path]:
    """Builds the witness. A sanitizer's runtime has to be loaded ahead of it."""
    libraries = linked_libraries(fabtests)
    if "libfabric" not in libraries:
        raise SetupError(f"the programs in {fabtests} do not find their libfabric")
    if asan and "libasan" not in libraries:
        raise SetupError(f"the programs in {fabtests} were not built with --enable-asan")
    libfabric = Path(libraries["libfabric"])
    include = libfabric.parent.parent / "include"
    # rdma-core has a directory of the same name.
    if not (include / "rdma/fabric.h").is_file():
        shell("need_packages", "libfabric-dev")
    witness = directory / "witness.so"
    flags = ["-shared", "-fPIC", "-O1", "-fno-omit-frame-pointer", "-Wall", "-Wextra", "-Werror"]
    output("gcc", *flags, "-isystem", include, "-o", witness, *sorted(HERE.glob("*.c")), libfabric)
    return [Path(libraries["libasan"]), witness] if "libasan" in libraries else [witness]


def find_sshd() -> Path:
    if found := shutil.which("sshd", path="/usr/sbin"):
        return Path(found)
    # Debian's package would also start a server for the whole machine.
    return Path(shell("conda_env", "openssh", "openssh")) / "bin/sshd"

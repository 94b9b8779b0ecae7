"""Runs one test through runfabtests.sh."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from . import HERE
from .catalog import Test
from .setup import Setup


def side_settings(test: Test, setup: Setup, side: str, logs: Path) -> dict[str, str]:
    """The environment of one side; `side` replaces @OUT@ with the process's own directory."""
    provider = setup.providers[side]
    settings = {name: value for name, value in os.environ.items() if re.match("FI_|TCP_FI_|LD_LIB", name)}
    settings |= {
        # libfabric would fill the C provider's gaps with rxm. Ours has to win against rxm.
        "FI_PROVIDER": "^ofi_rxm" if setup.has_c and test.provider == "tcp" else "tcp",
        # A directory without providers also hides one that is installed on this machine.
        "FI_PROVIDER_PATH": f"@{provider or logs}",
        "LD_PRELOAD": ":".join(map(str, setup.preload)),
        "FABTESTS_WITNESS": "@OUT@/witness",
        # A file per process shows reports whatever becomes of the exit status.
        "ASAN_OPTIONS": "detect_leaks=1:intercept_tls_get_addr=0:log_path='@OUT@/sanitizer'",
        "LSAN_OPTIONS": "",
    }
    return settings


def command(test: Test, setup: Setup, logs: Path) -> list[str]:
    enter = ["setpriv", "--pdeathsig", "KILL", str(HERE / "enter")]
    # These tests ask for remote communication, for which the C provider does not offer loopback.
    if setup.has_c and test.group in ("complex", "multinode"):
        enter.append("--veth")
    options = ["-t", test.group, "-T", str(setup.timeout), "-C", "as-client"]
    options += ["-p", shlex.quote(str(logs / "bin"))]
    # With no exclusion of ours, the script would look for upstream's list.
    options += ["-e", f"^({'|'.join(test.others)})$"]
    if test.config:
        (logs / "config.test").write_text(test.config)
        options += ["-u", "config.test"]
    hosts = []

    for side in setup.providers:
        settings = side_settings(test, setup, side, logs)
        if setup.sshd and side == "server":
            # The way that the manual gives for two real hosts.
            options += ["-E", f"FI_PROVIDER_PATH={settings.pop('FI_PROVIDER_PATH')}"]
            enter += ["--sshd", str(setup.sshd)]
            hosts = ["127.0.0.1"]
        (logs / f"{side}.env").write_text("".join(f"{name}={value}\0" for name, value in settings.items()))
    return [*enter, str(setup.fabtests / "bin/runfabtests.sh"), *options, test.provider, *hosts]


def launch(test: Test, setup: Setup, logs: Path) -> None:
    """Leaves the script's output in logs/runfabtests.log, and a directory for each process."""
    (logs / "bin").mkdir(parents=True)
    (logs / "bin" / test.name.split()[0]).symlink_to(HERE / "side")
    (logs / "programs").symlink_to(setup.fabtests / "bin")
    with (logs / "runfabtests.log").open("w") as log:
        try:
            # Given -E, the script's own time limit no longer covers a local process.
            subprocess.run(
                command(test, setup, logs),
                cwd=logs,
                # The script starts Python twice, which is slow through a version manager's shim.
                env={**os.environ, "PATH": f"/usr/bin:{os.environ['PATH']}"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                timeout=setup.timeout + 30,
                check=False,
            )
        except subprocess.TimeoutExpired:
            log.write("stopped: out of time\n")
    shutil.rmtree(logs / "bin")
    (logs / "programs").unlink()

"""Runs one program once, checks which provider answered, and returns its figures."""

import os
import resource
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

Figures = dict[str, float]

HOST_VERSION = "2.6"
OUR_MAJOR_VERSION = 1000
TIMEOUT_SECONDS = 60
PORT = 13337
VETH_ADDRESSES = ("10.77.0.1", "10.77.0.2")


class RunFailed(Exception):
    """A program failed, or the wrong provider answered."""


@dataclass(frozen=True)
class Setup:
    """What all runs have in common."""

    seconds: float
    cpus: tuple[int, int]
    profile: Path | None
    verbose: bool
    our_environment: dict[str, str]
    client_options: Sequence[str]


@dataclass(frozen=True)
class Provider:
    """Ours or the built-in one, by the name it must report."""

    ours: bool
    name: str = "tcp"
    variables: dict[str, str] = field(default_factory=dict)
    # Which build of ours: today's, or RELEASE.
    build: str = "PROVIDER"

    def environment(self, setup: Setup) -> dict[str, str]:
        found = {"FI_PROVIDER": self.name, "LD_LIBRARY_PATH": str(path("HOST", "lib"))}
        if self.ours:
            found |= {"FI_PROVIDER_PATH": f"@{path(self.build)}"} | setup.our_environment
        return found | self.variables

    def verify(self, setup: Setup, output: str) -> None:
        """Checks the `provider NAME MAJOR HOST` line of each side."""
        seen = [line.split()[1:] for line in output.splitlines() if line.startswith("provider ")]
        wanted = (self.name, self.ours, HOST_VERSION)
        if len(seen) < 2 or any((name, int(major) >= OUR_MAJOR_VERSION, host) != wanted for name, major, host in seen):
            raise RunFailed(f"the wrong provider answered: {seen}")


class Program(Protocol):
    def run(self, setup: Setup) -> Figures: ...


def path(variable: str, *parts: str) -> Path:
    """A file below one of the directories that bench/run prepared."""
    return Path(os.environ[f"BENCH_{variable}"], *parts)


def prepare_machine() -> None:
    """Makes the namespaces `near` and `far`, joined by a veth pair, and allows many sockets."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    commands = ["netns add near", "netns add far"]
    commands.append("link add veth0 netns near type veth peer name veth0 netns far")
    for namespace, address in zip(("near", "far"), VETH_ADDRESSES, strict=True):
        commands.append(f"-n {namespace} address add {address}/24 dev veth0")
        commands.append(f"-n {namespace} link set veth0 mtu 1500 up")
        commands.append(f"-n {namespace} link set lo up")
    for command in commands:
        subprocess.run(["ip", *command.split()], check=True)
    # A link that is not yet running is not offered by fi_getinfo.
    for namespace in ("near", "far"):
        show = ["ip", "-n", namespace, "link", "show", "veth0"]
        while b"state UP" not in subprocess.check_output(show):
            time.sleep(0.05)


@contextmanager
def started(setup: Setup, command: Sequence[object], environment: dict[str, str]) -> Iterator["subprocess.Popen[str]"]:
    words = [str(word) for word in command]
    if setup.verbose:
        print(*(f"{name}={value}" for name, value in environment.items()), *words, flush=True)
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("FI_")}
    with subprocess.Popen(
        words,
        env=inherited | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def output_of(process: "subprocess.Popen[str]") -> str:
    try:
        output, _ = process.communicate(timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired as error:
        raise RunFailed(f"no result after {TIMEOUT_SECONDS} s: {process.args!r}") from error
    if process.returncode:
        raise RunFailed(f"exit status {process.returncode}: {process.args!r}\n{output}")
    return output


def run(setup: Setup, command: Sequence[object], environment: dict[str, str]) -> str:
    with started(setup, command, environment) as process:
        return output_of(process)


def is_listening() -> bool:
    sockets = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines())
    return any(row[1].endswith(f":{PORT:04X}") and row[3] == "0A" for row in sockets)


def run_pair(setup: Setup, server: Sequence[object], client: Sequence[object], environment: dict[str, str]) -> str:
    """Runs a server that listens on PORT and its client, and returns the client's output."""
    with started(setup, ["taskset", "-c", setup.cpus[1], *server], environment) as process:
        while process.poll() is None and not is_listening():
            time.sleep(0.005)
        output = run(setup, ["taskset", "-c", setup.cpus[0], *client], environment)
        output_of(process)
        return output


@contextmanager
def witnessed(setup: Setup, provider: Provider) -> Iterator[dict[str, str]]:
    """The environment for a program that does not say which provider it uses."""
    with tempfile.NamedTemporaryFile("r") as log:
        # Preloading libfabric overrides the program's run path.
        preload = f"{path('BIN', 'witness.so')}:{path('HOST', 'lib', 'libfabric.so.1')}"
        yield provider.environment(setup) | {"LD_PRELOAD": preload, "WITNESS_LOG": log.name}
        provider.verify(setup, log.read())


def profiled(setup: Setup, command: Sequence[object]) -> Sequence[object]:
    if not setup.profile:
        return command
    return ["perf", "record", "-q", "-g", "--sample-cpu", "-o", setup.profile, "--", *command]


def parse_figures(output: str) -> Figures:
    """Reads `NAME VALUE` lines."""
    rows = (line.split() for line in output.splitlines())
    return {row[0]: float(row[1]) for row in rows if len(row) == 2 and row[1][0] in "-0123456789"}


def pair_command(setup: Setup, program: str, options: str, veth: bool) -> list[object]:
    command = [path("BIN", program), f"seconds={setup.seconds}", *options.split()]
    command += [f"cpu{side}={cpu}" for side, cpu in enumerate(setup.cpus)]
    if not veth:
        return [*command]
    command += [f"address{side}={address}" for side, address in enumerate(VETH_ADDRESSES)]
    return ["ip", "netns", "exec", "near", *command, "netns1=/run/netns/far"]


@dataclass(frozen=True)
class Client:
    provider: Provider
    options: str
    veth: bool = False

    def run(self, setup: Setup) -> Figures:
        options = " ".join([f"provider={self.provider.name}", self.options, *setup.client_options])
        command = pair_command(setup, "client", options, self.veth)
        output = run(setup, profiled(setup, command), self.provider.environment(setup))
        self.provider.verify(setup, output)
        return parse_figures(output)


@dataclass(frozen=True)
class Socket:
    options: str
    veth: bool = False

    def run(self, setup: Setup) -> Figures:
        return parse_figures(run(setup, pair_command(setup, "socket", self.options, self.veth), {}))


def iterations(setup: Setup, size: int) -> int:
    """For programs that take a count: about as many transfers as the C provider makes in a run."""
    return max(64, int(setup.seconds / (8e-6 + size / 3e9)))


@dataclass(frozen=True)
class Fabtest:
    provider: Provider
    command: str
    size: int

    def run(self, setup: Setup) -> Figures:
        name, *options = self.command.split()
        count = iterations(setup, self.size)
        common: list[object] = [path("FABTESTS", "bin", name), *options, "-p", "tcp"]
        common += ["-S", self.size, "-I", count, "-w", count // 5, "-s", "127.0.0.1"]
        with witnessed(setup, self.provider) as environment:
            output = run_pair(setup, [*common, "-B", PORT], [*common, "-P", PORT, "127.0.0.1"], environment)
        # The last columns are MB/s, microseconds per transfer and millions of transfers a second.
        megabytes, microseconds, _ = map(float, output.splitlines()[-1].split()[-3:])
        return {"latency": microseconds, "bandwidth": megabytes / 1e3, "rate": megabytes / self.size}


@dataclass(frozen=True)
class Ucx:
    size: int
    window: int

    def run(self, setup: Setup) -> Figures:
        count = iterations(setup, self.size)
        server: list[object] = [path("MPI", "bin", "ucx_perftest"), "-p", PORT]
        client = [*server, "127.0.0.1", "-f", "-v", "-s", self.size, "-n", count, "-w", count // 5]
        client += ["-t", "tag_lat"] if self.window == 1 else ["-t", "tag_bw", "-O", self.window]
        output = run_pair(setup, server, client, {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"})
        # The fourth column is the overall latency, and the last the overall message rate.
        row = [line for line in output.splitlines() if "," in line][-1].split(",")
        rate = float(row[-1])
        return {"latency": float(row[3]), "rate": rate / 1e6, "bandwidth": rate * self.size / 1e9}

"""Runs one program once, checks which provider answered, and returns its figures."""

import json
import os
import resource
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from networks import Network

Figures = dict[str, float]

HOST_VERSION = "2.6"
OUR_MAJOR_VERSION = 1000
TIMEOUT_SECONDS = 60
PORT = 13337
# Long enough for the provider to find how many streams a link is worth.
LINK_SECONDS = 3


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


def allow_many_sockets() -> None:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))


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


def await_listener(process: "subprocess.Popen[str]", port: int = PORT) -> None:
    while process.poll() is None:
        sockets = (line.split() for line in Path(f"/proc/{process.pid}/net/tcp").read_text().splitlines())
        if any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in sockets):
            return
        time.sleep(0.005)


def run_pair(setup: Setup, server: Sequence[object], client: Sequence[object], environment: dict[str, str]) -> str:
    """Runs a server that listens on PORT and its client, and returns the client's output."""
    with started(setup, ["taskset", "-c", setup.cpus[1], *server], environment) as process:
        await_listener(process)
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
    return with_link({row[0]: float(row[1]) for row in rows if len(row) == 2 and row[1][0] in "-0123456789"})


def with_link(figures: Figures) -> Figures:
    """Adds the bandwidth in the unit that links are sold in."""
    return figures | {"link": figures.get("bandwidth", 0) * 8e3}


def pair_command(setup: Setup, program: str, options: str, network: Network | None) -> list[object]:
    command = [path("BIN", program), f"seconds={setup.seconds}", *options.split()]
    command += [f"cpu{side}={cpu}" for side, cpu in enumerate(setup.cpus)]
    if not network:
        return [*command]
    command += [f"address{side}={network.address(side)}" for side in (0, 1)]
    return [*network.enter(0), *command, f"netns1=/run/netns/{network.namespace(1)}"]


@dataclass(frozen=True)
class Client:
    provider: Provider
    options: str
    network: Network | None = None
    program: str = "client"

    def run(self, setup: Setup) -> Figures:
        options = " ".join([f"provider={self.provider.name}", self.options, *setup.client_options])
        command = pair_command(setup, self.program, options, self.network)
        output = run(setup, profiled(setup, command), self.provider.environment(setup))
        self.provider.verify(setup, output)
        return parse_figures(output)


@dataclass(frozen=True)
class Socket:
    options: str
    network: Network | None = None

    def run(self, setup: Setup) -> Figures:
        return parse_figures(run(setup, pair_command(setup, "socket", self.options, self.network), {}))


@dataclass(frozen=True)
class BareTls:
    size: int
    window: int

    def run(self, setup: Setup) -> Figures:
        return parse_figures(run(setup, [path("TLS"), setup.seconds, self.size, self.window, *setup.cpus], {}))


@dataclass(frozen=True)
class Iperf:
    """One iperf3 on each card at once, with this many flows."""

    network: Network
    flows: int

    def run(self, setup: Setup) -> Figures:
        with ExitStack() as stack:
            commands = []
            for card in range(len(self.network.cards)):
                address, common = self.network.address(1, card), ["iperf3", "--port", PORT + card]
                server = [*self.network.enter(1), *common, "--server", "--one-off", "--bind", address]
                await_listener(stack.enter_context(started(setup, server, {})), PORT + card)
                client = ["--client", address, "--parallel", self.flows, "--time", LINK_SECONDS, "--json"]
                commands.append([*self.network.enter(0), *common, *client])
            clients = [stack.enter_context(started(setup, command, {})) for command in commands]
            results = [json.loads(output_of(process))["end"]["sum_received"] for process in clients]
        return {"link": sum(result["bits_per_second"] for result in results) / 1e6}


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
    # One whose cards have limits. UCX gets a rail for each.
    network: Network | None = None

    def run(self, setup: Setup) -> Figures:
        count, host, environment = iterations(setup, self.size), "127.0.0.1", {"UCX_NET_DEVICES": "lo"}
        server: list[object] = [path("MPI", "bin", "ucx_perftest"), "-p", PORT]
        client = server
        if network := self.network:
            megabits = network.flow_rate or sum(rate or 0 for rate in network.cards)
            count, host = int(LINK_SECONDS * megabits * 1e6 / 8 / self.size), network.address(1)
            environment = {"UCX_NET_DEVICES": network.devices(), "UCX_MAX_RNDV_RAILS": "2"}
            client, server = [*network.enter(0), *server], [*network.enter(1), *server]
        client = [*client, host, "-f", "-v", "-s", self.size, "-n", count, "-w", count // 5]
        client += ["-t", "tag_lat"] if self.window == 1 else ["-t", "tag_bw", "-O", self.window]
        output = run_pair(setup, server, client, environment | {"UCX_TLS": "tcp"})
        # The fourth column is the overall latency, and the last the overall message rate.
        row = [line for line in output.splitlines() if "," in line][-1].split(",")
        rate = float(row[-1])
        return with_link({"latency": float(row[3]), "rate": rate / 1e6, "bandwidth": rate * self.size / 1e9})

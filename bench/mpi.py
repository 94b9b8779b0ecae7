"""Runs programs on two pinned MPI ranks, and checks which transport carried their traffic."""

import re
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from programs import Figures, Provider, RunFailed, Setup, parse_figures, path, profiled, run, witnessed

HERE = Path(__file__).resolve().parent
# Far more than a launcher sends, and far less than either application.
APPLICATION_BYTES = 4e6


def loopback_bytes() -> int:
    """Counts only the benchmark's traffic, since it has a network namespace to itself."""
    return int(Path("/proc/net/dev").read_text().partition(" lo:")[2].split()[0])


def verify_sent(since: int, least: float) -> None:
    if (sent := loopback_bytes() - since) < least:
        raise RunFailed(f"loopback carried {sent} bytes of at least {least:.0f}: the rest went another way")


def run_mpich(setup: Setup, provider: Provider, prefix: str, arguments: Sequence[object]) -> str:
    launcher = [path(prefix, "bin", "mpiexec"), "-n", 2, "-bind-to", "user:{},{}".format(*setup.cpus)]
    settings = {"MPIR_CVAR_CH4_NETMOD": "ofi", "MPIR_CVAR_NOLOCAL": "1", "OMP_NUM_THREADS": "1"}
    with witnessed(setup, provider) as environment:
        return run(setup, profiled(setup, [*launcher, *arguments]), environment | settings)


def benchmark_command(setup: Setup, program: str, options: str) -> list[object]:
    return [path("BIN", program), f"seconds={setup.seconds}", *options.split()]


def benchmark_figures(setup: Setup, output: str, since: int) -> Figures:
    figures = parse_figures(output)
    verify_sent(since, figures["bandwidth"] * 1e9 * setup.seconds)
    return figures


@dataclass(frozen=True)
class Mpi:
    """src/mpi.c on MPICH."""

    provider: Provider
    options: str

    def run(self, setup: Setup) -> Figures:
        before = loopback_bytes()
        output = run_mpich(setup, self.provider, "MPI", benchmark_command(setup, "mpi", self.options))
        return benchmark_figures(setup, output, before)


@dataclass(frozen=True)
class Transport:
    """One of Open MPI's: its settings, and what it logs as it connects over TCP."""

    variables: dict[str, str]
    proof: str


BTL_TCP = Transport(
    {
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "self,tcp",
        "OMPI_MCA_btl_tcp_if_include": "lo",
        "OMPI_MCA_btl_base_verbose": "30",
    },
    r"btl: ?tcp: .*connect.* 127\.0\.0\.1",
)
UCX_TCP = Transport(
    {
        "OMPI_MCA_pml": "ucx",
        "OMPI_MCA_btl": "self",
        # By default, Open MPI takes UCX only for RDMA adapters.
        "OMPI_MCA_pml_ucx_tls": "any",
        "OMPI_MCA_pml_ucx_devices": "any",
        "UCX_TLS": "tcp,self",
        "UCX_NET_DEVICES": "lo",
        "UCX_LOG_LEVEL": "info",
    },
    r"tag\(tcp/lo\)",
)


@dataclass(frozen=True)
class OpenMpi:
    """src/mpi.c on Open MPI, without libfabric."""

    transport: Transport
    options: str

    def run(self, setup: Setup) -> Figures:
        program = benchmark_command(setup, "openmpi", self.options)
        first, second = (["-n", 1, "taskset", "-c", cpu, *program] for cpu in setup.cpus)
        launcher = [path("OPENMPI", "bin", "mpirun"), "--allow-run-as-root", "--bind-to", "none"]
        # Two declared slots keep it from yielding when idle. The named collectives only send messages.
        launcher += ["--host", "localhost:2", "--mca", "coll", "basic,tuned,libnbc,self"]
        before = loopback_bytes()
        output = run(setup, [*launcher, *first, ":", *second], self.transport.variables)
        if not re.search(self.transport.proof, output):
            raise RunFailed(f"the wrong transport answered:\n{output}")
        return benchmark_figures(setup, output, before)


# Our names for the figures of hpcc's summary.
HPCC_FIGURES = {
    "hpl": ("HPL_Tflops", 1e3),
    "ptrans": ("PTRANS_GBs", 1),
    "random_access": ("MPIRandomAccess_GUPs", 1e3),
    "fft": ("MPIFFT_Gflops", 1),
    "ring_latency": ("RandomlyOrderedRingLatency_usec", 1),
    "ring_bandwidth": ("RandomlyOrderedRingBandwidth_GBytes", 1),
    "pingpong_latency": ("AvgPingPongLatency_usec", 1),
    "pingpong_bandwidth": ("AvgPingPongBandwidth_GBytes", 1),
}


@dataclass(frozen=True)
class Hpcc:
    provider: Provider

    def run(self, setup: Setup) -> Figures:
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "hpccinf.txt").symlink_to(HERE / "apps" / "hpccinf.txt")
            before, start = loopback_bytes(), time.monotonic()
            run_mpich(setup, self.provider, "MPI", ["-wdir", directory, path("HPCC", "hpcc")])
            total = time.monotonic() - start
            output = Path(directory, "hpccoutf.txt").read_text()
        verify_sent(before, APPLICATION_BYTES)
        summary = dict(re.findall(r"^(\w+)=(\S+)$", output, re.MULTILINE))
        wanted = {"Success": "1", "CommWorldProcs": "2", "MPIRandomAccess_Errors": "0"}
        if not wanted.items() <= summary.items() or "FAILED" in output or "PASSED" not in output:
            raise RunFailed(f"hpcc did not succeed:\n{output}")
        return {name: float(summary[key]) * scale for name, (key, scale) in HPCC_FIGURES.items()} | {"total": total}


@dataclass(frozen=True)
class Petsc:
    provider: Provider
    edge: int

    def run(self, setup: Setup) -> Figures:
        command = [path("PETSC", "bin", "python"), HERE / "apps" / "poisson.py", self.edge]
        before = loopback_bytes()
        output = run_mpich(setup, self.provider, "PETSC", command)
        verify_sent(before, APPLICATION_BYTES)
        return parse_figures(output)

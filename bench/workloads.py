"""What is measured, against what, and the target of each figure."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from mpi import BTL_TCP, HPCC_FIGURES, UCX_TCP, Hpcc, Mpi, OpenMpi, Petsc
from networks import CAPPED, TWO_CARDS, VETH, Network
from programs import LINK_SECONDS, BareTls, Client, Fabtest, Iperf, Program, Provider, Socket, Ucx

KIB = 1024
MIB = 1024 * KIB
# The benchmark has a /run of its own.
KEY_FILE = "/run/key"
SWEEP_SIZES = (8, 128, KIB, 4 * KIB, 16 * KIB, 128 * KIB, MIB)

OURS = Provider(ours=True)
C = Provider(ours=False)
RXM = Provider(ours=False, name="tcp;ofi_rxm")
# By default the C provider stops reading a peer after 64 unexpected messages.
C_BUFFERING = Provider(ours=False, variables={"FI_TCP_MAX_SAVED": "1000000"})
ONE_STREAM = Provider(ours=True, variables={"FI_TCP_STREAMS": "1"})
ENCRYPTING = Provider(ours=True, variables={"FI_TCP_ENCRYPT": "1", "FI_TCP_AUTH_KEY_FILE": KEY_FILE})


@dataclass(frozen=True)
class Row:
    """One figure of a workload. Its target is a least ratio, the worst value of ours, or none."""

    figure: str
    ratio: float | None = 1.0
    limit: float | None = None


@dataclass(frozen=True)
class Workload:
    name: str
    rows: tuple[Row, ...]
    subject: Program
    baseline: Program
    baseline_name: str = "C"
    references: dict[str, Program] = field(default_factory=dict)
    # Runs only when a pattern names its group.
    on_request: bool = False


def size_name(size: int) -> str:
    if size >= MIB:
        return f"{size // MIB}MiB"
    return f"{size // KIB}KiB" if size >= KIB else f"{size}B"


def window_for(size: int) -> int:
    return 16 if size >= MIB else 64


def stream(size: int) -> str:
    return f"size={size} window={window_for(size)} reply_size=8"


def throughput(size: int) -> str:
    return "rate" if size < KIB else "bandwidth"


def at_most(figure: str, limit: float) -> Row:
    return Row(figure, ratio=None, limit=limit)


def client(
    name: str, options: str, *rows: Row, c: Provider = C, network: Network | None = None, **references: Program
) -> Workload:
    ours, theirs = Client(OURS, options, network), Client(c, options, network)
    return Workload(name, rows, ours, theirs, "rxm" if c is RXM else "C", references)


def latency_and_streams(group: str, options: str, *sizes: int) -> Iterator[Workload]:
    yield client(f"{group}/pingpong/8B", options, Row("latency"))
    for size in sizes:
        name = f"{group}/stream/{size_name(size)}"
        yield client(name, f"{options} {stream(size)}", Row(throughput(size)))


def tagged() -> Iterator[Workload]:
    for size in SWEEP_SIZES:
        options = f"size={size}"
        references: dict[str, Program] = {"socket": Socket(options)}
        if size == 8:
            references["ucx"] = Ucx(size, 1)
        row = Row("latency", 1.2 if size == 8 else 1.0)
        name = f"rdm/pingpong/{size_name(size)}"
        yield replace(client(name, options, row), references=references)
    targets = {8: 8.0, 4 * KIB: 3.5, MIB: 1.0}
    for size in SWEEP_SIZES:
        references = {"socket": Socket(f"{stream(size)} write=more")}
        if size in targets:
            references["ucx"] = Ucx(size, window_for(size))
        row = Row(throughput(size), targets.get(size, 1.0))
        name = f"rdm/stream/{size_name(size)}"
        yield replace(client(name, stream(size), row), references=references)
    batch = Socket(f"{stream(8)} write=batch")
    yield client("rdm/more/8B", f"{stream(8)} more=1", Row("rate", 20), socket=batch)
    yield from latency_and_streams("inject", "op=inject", 8)


def request_response() -> Iterator[Workload]:
    for requests, replies in ((2, 1), (3, 1), (2, 2), (3, 3)):
        options = f"window={requests} replies={replies}"
        yield client(f"request/{requests}+{replies}", options, Row("round"))
    for sender in ("asleep", "spinning"):
        for window in (1, 64):
            options = f"test=held_{sender} op=inject window={window}"
            yield client(f"held/{sender}/{window}", options, Row("delay", 0.9))


def burst(count: int, size: int, compute: int = 0) -> str:
    return f"window={count} size={size} reply_size=8 compute={compute}"


def computing() -> Iterator[Workload]:
    for gap in (5, 20, 200):
        yield client(f"producer/{gap}us", f"test=producer compute={gap}", Row("delay", 0.9))
    yield client("overlap/16x1KiB", f"test=bursts {burst(16, KIB, 200)}", Row("round"))
    for counts in ("random", "mixed"):
        yield client(f"overlap/{counts}", f"test=bursts counts={counts} {burst(64, KIB, 200)}", Row("round", 0.9))
    yield client("halo/8x2KiB", f"test=halo {burst(8, 2 * KIB)}", Row("round", 1.3))
    yield client("halo/1x256KiB", f"test=halo {burst(1, 256 * KIB)}", Row("round", 1))


def polling() -> Iterator[Workload]:
    for group, options in (("empty", ""), ("empty/seccomp", "seccomp=1")):
        for peers in (1, 64):
            yield client(f"{group}/{peers}", f"test=empty peers={peers} {options}", Row("poll"))
        yield client(f"{group}/spaced", f"test=empty spaced=1 {options}", Row("poll"))
    for wait in (150, 5000):
        options = f"test=bursts compute={wait} leader_computes=0"
        yield client(f"empty/sparse/{wait}us", options, Row("round", 0.9), Row("overhead", None))


def endpoints() -> Iterator[Workload]:
    yield client("connect/first", "test=first", Row("first"))
    yield client("connect/first/domain", "test=first new_domain=1", Row("first"))
    yield client("peers/8/pingpong", "test=bursts peers=8", Row("latency", 1.05))
    yield client("peers/8/sticky", "test=bursts peers=8 sticky=1", Row("latency", 0.9))
    safe = "threads=safe processes=1"
    yield client("queues/8/pingpong", f"test=bursts peers=8 own_queues=1 {safe}", Row("latency", 0.9))
    yield client("queues/unpolled/read", f"test=unpolled op=read {safe}", Row("round", 0.9))
    parallel = "test=parallel threads=safe window=64"
    two = client("threads/two/stream/8B", parallel, Row("rate"))
    yield two
    one = Client(OURS, f"{parallel} streams=1")
    yield replace(two, name="threads/two/scaling", baseline=one, baseline_name="ours, one thread")


def one_sided() -> Iterator[Workload]:
    for op in ("write", "read"):
        yield client(f"rma/{op}/single/8B", f"op={op}", Row("round"))
        for size in (8, MIB):
            name = f"rma/{op}/stream/{size_name(size)}"
            yield client(name, f"op={op} {stream(size)}", Row(throughput(size)))
    for op in ("add", "fetch_add", "compare_swap"):
        yield client(f"atomic/{op}/single", f"op={op}", Row("round"), c=RXM)
    yield client("atomic/add/stream", f"op=add {stream(8)}", Row("rate"), c=RXM)


def collectives() -> Iterator[Workload]:
    # With two members, 64 KiB is the most that counts as short. The rows around it show a wrong choice.
    for members, sizes in ((2, (8, 4 * KIB, 64 * KIB, 72 * KIB, MIB)), (5, (8, 256 * KIB)), (16, (8, 256 * KIB))):
        for size in (0, *sizes):
            # rxm takes them from another provider, which FI_PROVIDER must not hide.
            variables = {"FI_PROVIDER": "^sockets"}
            # Its sums are wrong if they exceed its buffers.
            if size > 16 * KIB:
                variables |= {"FI_OFI_RXM_BUFFER_SIZE": str(size + KIB), "FI_OFI_RXM_MSG_RX_SIZE": "32"}
            rxm = replace(RXM, variables=variables)
            name = f"allreduce/{members}/{size_name(size)}" if size else f"barrier/{members}"
            ours, theirs = (Client(it, f"members={members} bytes={size}", program="collective") for it in (OURS, rxm))
            yield Workload(f"collective/{name}", (Row("round"),), ours, theirs, "rxm", on_request=True)


def modes() -> Iterator[Workload]:
    yield from latency_and_streams("msg", "ep=msg op=msg", 8, MIB)
    yield from latency_and_streams("delivery", "delivery=1", 8)
    yield from latency_and_streams("wait/sread", "wait=sread", 8)
    yield from latency_and_streams("wait/fd", "wait=fd")
    yield from latency_and_streams("auto/spin", "progress=auto", 8, MIB)
    yield from latency_and_streams("auto/sread", "progress=auto wait=sread")
    for model in ("safe", "completion", "domain"):
        yield from latency_and_streams(f"threads/{model}", f"threads={model}", 8)
    # The C provider refuses these two models, so a program would ask it for FI_THREAD_SAFE.
    for model in ("fid", "endpoint"):
        workload = client(f"threads/{model}/pingpong/8B", f"threads={model}", Row("latency"))
        yield replace(workload, baseline=Client(C, "threads=safe"), baseline_name="C, safe")


def veth() -> Iterator[Workload]:
    yield client("veth/pingpong/8B", "", Row("latency"), network=VETH, socket=Socket("", VETH))
    for size in (4 * KIB, MIB):
        name, bare = f"veth/stream/{size_name(size)}", Socket(f"{stream(size)} write=more", VETH)
        yield client(name, stream(size), Row("bandwidth"), network=VETH, socket=bare)


def links() -> Iterator[Workload]:
    """The column of the bare socket has iperf3."""
    lasting = f"seconds={LINK_SECONDS}"
    for network, flows, target in ((CAPPED, 8, 1700), (TWO_CARDS, 1, 1300)):
        ours = Provider(ours=True, variables={"FI_TCP_IFACE": network.devices()})
        others: dict[str, Program] = {"socket": Iperf(network, flows), "ucx": Ucx(MIB, window_for(MIB), network)}
        for name, options, limit, references in (
            ("stream", stream(MIB), target, others),
            ("write", f"op=write {stream(MIB)}", target, {}),
            ("read", f"op=read {stream(MIB)}", target, {}),
            ("pingpong", f"size={MIB} reply_size=8", None, {}),
        ):
            subject, c = (Client(provider, f"{options} {lasting}", network) for provider in (ours, C))
            rows = (Row("link", limit=limit),)
            yield Workload(f"link/{network.name}/{name}/1MiB", rows, subject, c, "C", references, on_request=True)
    # More streams do not help here, and the short messages have no use for those that are forced on them.
    eight = Provider(ours=True, variables={"FI_TCP_MIN_STREAMS": "8"})
    for name, provider, options, row in (
        ("trials/1MiB", OURS, f"{stream(MIB)} {lasting}", Row("bandwidth", 0.95)),
        ("eight/1MiB", eight, f"{stream(MIB)} {lasting}", Row("bandwidth", None)),
        ("eight/pingpong/8B", eight, "seconds=0.5", Row("latency", None)),
    ):
        subject, one = Client(provider, options, VETH), Client(ONE_STREAM, options, VETH)
        yield Workload(f"link/veth/{name}", (row,), subject, one, "ours, one stream", on_request=True)


def encryption() -> Iterator[Workload]:
    for name, options, row in (
        ("pingpong/8B", "", Row("latency", 0.85)),
        ("stream/8B", stream(8), Row("rate", None)),
        ("connect", "test=first", Row("first", None)),
    ):
        yield Workload(f"tls/{name}", (row,), Client(ENCRYPTING, options), Client(OURS, options), "ours, plain")
    bare = BareTls(MIB, window_for(MIB))
    yield Workload("tls/stream/1MiB", (Row("bandwidth", 0.8),), Client(ENCRYPTING, stream(MIB)), bare, "bare rustls")


MPI_BENCHMARKS = (
    ("pingpong/8B", "", Row("latency")),
    ("stream/8B", stream(8), Row("rate")),
    ("stream/1MiB", stream(MIB), Row("bandwidth")),
    ("allreduce/8B", "test=allreduce", Row("round")),
    ("allreduce/1MiB", f"test=allreduce size={MIB}", Row("round")),
    ("overlap/8x1KiB", burst(8, KIB, 200), Row("round")),
    ("wavefront", f"test=wavefront {burst(16, 64, 20)}", Row("round")),
    ("halo/8x2KiB", f"test=halo {burst(8, 2 * KIB)}", Row("round", 1.3)),
    ("halo/26x2KiB", f"test=halo {burst(26, 2 * KIB)}", Row("round", 1.3)),
)


def other_programs() -> Iterator[Workload]:
    for command, size, figure in (
        ("fi_rdm_tagged_pingpong", 8, "latency"),
        ("fi_msg_pingpong", 8, "latency"),
        ("fi_rdm_tagged_bw", 8, "rate"),
        ("fi_rdm_tagged_bw", MIB, "bandwidth"),
        ("fi_msg_bw", 4 * KIB, "bandwidth"),
        ("fi_rma_bw -e rdm -o write", 4 * KIB, "bandwidth"),
    ):
        name = f"fabtests/{command.split()[0]}/{size_name(size)}"
        yield Workload(name, (Row(figure),), Fabtest(OURS, command, size), Fabtest(C, command, size))
    for name, options, row in MPI_BENCHMARKS:
        yield Workload(f"mpi/{name}", (row,), Mpi(OURS, options), Mpi(C, options))


def applications() -> Iterator[Workload]:
    rows = tuple(Row(figure) for figure in (*HPCC_FIGURES, "total"))
    yield Workload("apps/hpcc", rows, Hpcc(OURS), Hpcc(C), on_request=True)
    # Messages take much of the smaller solve's time, and arithmetic most of the larger one's.
    for edge in (16, 48):
        yield Workload(f"apps/petsc/{edge}", (Row("solve"),), Petsc(OURS, edge), Petsc(C, edge), on_request=True)


def rivals() -> Iterator[Workload]:
    for group, title, transport in (("btl", "btl/tcp", BTL_TCP), ("ucx", "UCX", UCX_TCP)):
        for name, options, row in MPI_BENCHMARKS:
            ours, theirs = Mpi(OURS, options), OpenMpi(transport, options)
            yield Workload(f"rivals/{group}/{name}", (Row(row.figure),), ours, theirs, title, on_request=True)


def growth(name: str, options: str, count: int, *figures: str) -> Workload:
    """Ours against itself at a tenth of the count. Linear growth gives a ratio near 1."""
    large, small = (Client(OURS, f"{options} count={n}") for n in (count, count // 10))
    rows = tuple(Row(figure, 0.5) for figure in figures)
    return Workload(f"growth/{name}/{count}", rows, large, small, f"ours at {count // 10}")


def scale() -> Iterator[Workload]:
    yield client("memory", "test=footprint", at_most("resident", 1024), Row("private", None))
    rows = (at_most("peer_memory", 2048), at_most("slowdown", 1.1), Row("latency"))
    yield client("peers/1000", "test=peers count=1000", *rows)
    yield growth("peers", "test=peers", 1000, "peer_time", "peer_memory")
    variants = {"exact": "", "masked": "masked=1", "wildcard": "masked=1 any_source=1"}
    # The C provider's time is quadratic: 10,000 unexpected messages would take many seconds.
    for test, c, count, target in (("posted", C, 10_000, 40), ("unexpected", C_BUFFERING, 2000, 1)):
        options = f"test={test} rx_size=65536"
        yield client(f"match/{test}/{count}", f"{options} count={count}", Row("rate", target), c=c)
        for variant, extra in variants.items():
            yield growth(f"{test}/{variant}", f"{options} {extra}", 100_000, "rate", "entry_memory")


def socket_experiments() -> Iterator[Workload]:
    def trial(name: str, options: str, change: str, figure: str) -> Workload:
        subject, plain = Socket(f"{options} {change}"), Socket(options)
        return Workload(name, (Row(figure, None),), subject, plain, "plain socket", on_request=True)

    for size in (8, 4 * KIB, 128 * KIB, MIB):
        for write in ("more", "batch", "zerocopy"):
            name = f"socket/{write}/{size_name(size)}"
            yield trial(name, stream(size), f"write={write}", throughput(size))
    for buffers in (64 * KIB, 256 * KIB, MIB, 4 * MIB):
        name = f"socket/buffers/{size_name(buffers)}"
        yield trial(name, stream(MIB), f"buffers={buffers}", "bandwidth")
    for write in ("cork", "nagle", "timer", "uring"):
        for name, options, figure in (
            ("pingpong", "", "latency"),
            ("request", "window=3", "round"),
            ("stream", stream(8), "rate"),
            ("asleep", "test=held_asleep window=64", "delay"),
            ("spinning", "test=held_spinning window=64", "delay"),
        ):
            yield trial(f"flush/{write}/{name}", options, f"write={write}", figure)


def all_workloads() -> list[Workload]:
    groups = (tagged, request_response, computing, polling, endpoints, one_sided, modes, veth, other_programs, scale)
    extras = (collectives, encryption, links, applications, rivals, socket_experiments)
    return [workload for group in (*groups, *extras) for workload in group()]

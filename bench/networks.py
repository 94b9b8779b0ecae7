"""Pairs of network namespaces, joined by links that behave like those of real sites."""

import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

FLOW_CLASSES = 64


@dataclass(frozen=True)
class Network:
    """The leader is on side 0. Card N of a side has the address 10.77.N.(side + 1)."""

    name: str
    # The rate of each card in Mbit/s, or None for no limit.
    cards: tuple[int | None, ...] = (None,)
    # What the first card gives one TCP flow, as a cloud would limit it.
    flow_rate: int | None = None

    def namespace(self, side: int) -> str:
        return f"{self.name}{side}"

    def address(self, side: int, card: int = 0) -> str:
        return f"10.77.{card}.{side + 1}"

    def devices(self) -> str:
        return ",".join(f"eth{card}" for card in range(len(self.cards)))

    def enter(self, side: int) -> list[object]:
        """The start of a command that runs on a side."""
        build(self)
        return ["ip", "netns", "exec", self.namespace(side)]


VETH = Network("veth")
CAPPED = Network("capped", (2000,), flow_rate=400)
TWO_CARDS = Network("cards", (1000, 500))


def cap_flows(rate: int, flow_rate: int) -> Iterator[str]:
    """Gives each new connection the next of many classes, which share the link."""
    yield "tc qdisc add dev eth0 root handle 1: htb"
    add = "tc class add dev eth0 parent {} classid {} htb {} burst {burst} cburst {burst} quantum 60000"
    yield add.format("1:", "1:ffff", f"rate {rate}mbit", burst="256k")
    classes = range(1, FLOW_CLASSES + 1)
    for number in classes:
        yield add.format("1:ffff", f"1:{number:x}", f"rate 1mbit ceil {flow_rate}mbit", burst="128k")
    yield "nft add table inet t"
    yield "nft 'add chain inet t out { type filter hook output priority 0; }'"
    yield f"nft add rule inet t out meta l4proto tcp ct mark 0 ct mark set numgen inc mod {FLOW_CLASSES} offset 1"
    marks = ", ".join(f"{number} : 1:{number:x}" for number in classes)
    yield f"nft 'add rule inet t out meta priority set ct mark map {{ {marks} }}'"


def configure(network: Network, side: int) -> Iterator[str]:
    yield "ip link set lo up"
    for card, rate in enumerate(network.cards):
        yield f"ip address add {network.address(side, card)}/24 dev eth{card}"
        yield f"ip link set eth{card} mtu 1500 up"
        if rate and network.flow_rate:
            yield from cap_flows(rate, network.flow_rate)
        elif rate:
            yield f"tc qdisc add dev eth{card} root tbf rate {rate}mbit burst 256k latency 20ms"


@cache
def build(network: Network) -> None:
    near, far = namespaces = [network.namespace(side) for side in (0, 1)]
    commands = [f"netns add {namespace}" for namespace in namespaces]
    for device in network.devices().split(","):
        commands.append(f"link add {device} netns {near} type veth peer name {device} netns {far}")
    for command in commands:
        subprocess.run(["ip", *command.split()], check=True)
    for side, namespace in enumerate(namespaces):
        subprocess.run(["ip", "netns", "exec", namespace, "sh", "-ec", "\n".join(configure(network, side))], check=True)
    # A link that is not yet running is not offered by fi_getinfo.
    for namespace in namespaces:
        show = ["ip", "-n", namespace, "link", "show", "type", "veth"]
        while subprocess.check_output(show).count(b"state UP") < len(network.cards):
            time.sleep(0.05)

"""What hosts and guests have in common: addresses, commands and a link that can be impaired."""

import abc
import json
import subprocess
from collections.abc import Callable, Mapping
from typing import Any

from . import process
from .process import Argv, StrPath
from .switch import Switch, replace_table

_ETHERNET_HEADER_BYTES = 14
_BURST_SECONDS = 250e-6
_LOSS_STEPS = 1_000_000


class Node(abc.ABC):
    """A machine with one Ethernet link to the cluster's switch."""

    interface = "eth0"

    def __init__(self, switch: Switch, kind: str, number: int) -> None:
        self.name = f"{kind}{number}"
        self.ipv4 = f"10.77.0.{number}"
        self.ipv6 = f"fd77::{number}"
        self.mac = f"02:77:00:00:00:{number:02x}"
        self.link_local = f"fe80::77:ff:fe00:{number:x}"
        self.port = f"port{number}"  # the switch's end of the link
        self._solicited_node_group = f"ff02::1:ff00:{number}"
        self._switch = switch

    def __repr__(self) -> str:
        return f"<{self.name} {self.ipv4}>"

    @abc.abstractmethod
    def command(self, argv: Argv, cwd: StrPath | None = None) -> list[str]:
        """The local argv that runs a command on this node, by default in our working folder."""

    def popen(self, argv: Argv, env: Mapping[str, str] | None = None, cwd: StrPath | None = None,
              **kwargs: Any) -> subprocess.Popen[Any]:
        """Starts a command with `env` added to our environment. It ends with the cluster."""
        command = self.command(process.with_variables(argv, env), cwd)
        return self._switch.namespaces.popen(command, **kwargs)

    def run(self, argv: Argv, input: str | None = None, env: Mapping[str, str] | None = None,
            timeout: float | None = 60, check: bool = True,
            cwd: StrPath | None = None) -> subprocess.CompletedProcess[str]:
        """Runs a command to its end. The exception for a failure or a timeout shows its output."""
        command = self.command(process.with_variables(argv, env), cwd)
        return process.run(command, input, timeout, check)

    def shape(self, mbit: float | None, queue_bytes: int = 1 << 20) -> None:
        """Limits each direction of the link, dropping what overflows the queue. None lifts it."""
        ends: dict[str, Callable[[Argv], subprocess.CompletedProcess[str]]] = {
            self.interface: self.run, self.port: self._switch.run}
        for device, run in ends.items():
            root = ["dev", device, "root"]
            if mbit is not None:
                # A larger burst would let small messages through faster than the link allows.
                burst = max(round(mbit * 1e6 / 8 * _BURST_SECONDS),
                            2 * (self._switch.mtu + _ETHERNET_HEADER_BYTES))
                run(["tc", "qdisc", "replace", *root, "tbf", "rate", f"{mbit}mbit",
                     "burst", str(burst), "limit", str(queue_bytes)])
            elif "tbf" in run(["tc", "qdisc", "show", *root]).stdout:
                run(["tc", "qdisc", "delete", *root])

    def lose(self, probability: float) -> None:
        """Drops each UDP or TCP packet that arrives over the link with this probability.

        Address resolution and group management are spared, since their retries take seconds.
        """
        if not 0 <= probability <= 1:
            raise ValueError(f"{probability} is not a probability")
        # The node's own multicast, looped back, passes the same hook without using the link.
        chain = f"""chain arrivals {{
            type filter hook ingress device {self.interface} priority 0
            ip saddr {self.ipv4} accept
            ip6 saddr {{ {self.ipv6}, {self.link_local} }} accept
            meta l4proto {{ udp, tcp }} numgen random mod {_LOSS_STEPS} offset 1 \\
                <= {round(probability * _LOSS_STEPS)} drop
        }}"""
        self.run(["nft", "-f", "-"], replace_table("netdev loss", chain if probability else ""))

    def damage(self, every: int, first: int) -> None:
        """Changes some bytes of each so many large IPv4 datagrams that arrive, from the `first` on.

        They still pass for intact, as after a fault in a switch's or a host's memory.
        """
        chain = f"""chain arrivals {{
            type filter hook ingress device {self.interface} priority 1
            meta l4proto udp meta length > 1400 numgen inc mod {every} == {first} \\
                @th,4000,32 set 0x0badf00d
        }}"""
        self.run(["nft", "-f", "-"], replace_table("netdev damage", chain))

    def carrier(self, present: bool) -> None:
        """Pulls the cable at the switch's end, or puts it back. A guest does not notice."""
        self._switch.ip(f"link set {self.port} {'up' if present else 'down'}")

    @abc.abstractmethod
    def delete_interface(self) -> None:
        """With its addresses, its impairments and any RDMA device on it."""

    @abc.abstractmethod
    def create_interface(self) -> None:
        """Undoes delete_interface(). The new one has another index."""

    def bring_up(self) -> None:
        """Gives the interface whatever it lacks, and waits until it carries traffic."""
        self.run(["ip", "-batch", "-"], f"""
            link set lo up
            link set {self.interface} address {self.mac} mtu {self._switch.mtu}
            address replace {self.ipv4}/24 broadcast + dev {self.interface}
            address replace {self.ipv6}/64 dev {self.interface} nodad
            # The kernel would make this same address, but then test it for a second or two.
            address replace {self.link_local}/64 dev {self.interface} nodad
            link set {self.interface} up
        """)
        process.wait_until(self._is_reachable, f"the link of {self.name}")

    def _is_reachable(self) -> bool:
        link, = json.loads(self.run(["ip", "-json", "link", "show", self.interface]).stdout)
        if link["operstate"] != "UP" or not self._switch.is_forwarding(self.port):
            return False
        # Neighbour discovery is multicast, so a snooping switch has to learn its group first.
        return (not self._switch.snooping
                or self._solicited_node_group in self._switch.groups(self.port))

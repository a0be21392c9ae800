"""A switch, the nodes on it, and what can be done to the network as a whole."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

from . import image, process
from .guest import Guest, require_taps
from .host import Host
from .namespaces import Namespaces
from .node import Node
from .process import StrPath
from .switch import BRIDGE, Switch

_MAX_NODES = 254


class Cluster:
    """An isolated network. Everything in it ends when it is closed or this process dies.

    A snooping switch is its own IGMPv3 and MLDv2 querier, and forwards a group to members only.
    Any other floods all multicast.
    """

    def __init__(self, snooping: bool = False, mtu: int = 1500) -> None:
        self._nodes: list[Node] = []
        self._last_number = 0
        self._namespaces = Namespaces()
        try:
            self._switch = Switch(self._namespaces, snooping, mtu)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._namespaces.close()

    def add_host(self) -> Host:
        host = Host(self._switch, self._next_number())
        self._nodes.append(host)
        return host

    def add_guests(self, count: int) -> list[Guest]:
        """Boots guests side by side, and returns once their Soft-RoCE ports are active."""
        require_taps()
        prepared = image.prepare()
        guests = [Guest(self._switch, self._next_number(), prepared) for _ in range(count)]
        for guest in guests:
            guest.finish_boot()
        self._nodes += guests
        return guests

    def pin_neighbours(self) -> None:
        """Tells every node the others' MAC addresses for good.

        All namespaces share one ARP table, of 1,024 entries by default. Real hosts have one each.
        """
        for node in self._nodes:
            node.run(["ip", "-batch", "-"], "".join(
                f"neighbour replace {each.ipv4} lladdr {each.mac} dev {node.interface}\n"
                for each in self._nodes if each is not node))

    def partition(self, *sides: Sequence[Node]) -> None:
        """Stops traffic between the sides, with all links up. Other nodes still hear everyone."""
        self._switch.separate([[node.port for node in side] for side in sides])

    def heal(self) -> None:
        self._switch.separate([])
        # An address look-up begun during the partition would be retried only a second later.
        for node in self._nodes:
            node.run(["ip", "neighbour", "flush", "nud", "incomplete"])

    def multicast_groups(self, node: Node) -> set[str]:
        """The IPv4 and IPv6 groups that a snooping switch has learnt on the node's port."""
        return self._switch.groups(node.port)

    def multicast_sources(self, node: Node, group: str) -> set[str]:
        """Those that the node has named for that group."""
        return {source for each, source in self._switch.memberships(node.port)
                if each == group and source}

    def pass_multicast(self, node: Node, passes: bool) -> None:
        """Whether the switch forwards multicast to that node."""
        self._switch.pass_multicast(node.port, passes)

    def forget_members_after(self, seconds: int) -> None:
        """Makes a snooping switch one whose queries reach nobody."""
        self._switch.forget_members_after(seconds)

    def set_port_mtu(self, node: Node, mtu: int) -> None:
        """At the switch's end alone, where the node cannot see it."""
        self._switch.ip(f"link set {node.port} mtu {mtu}")

    @contextlib.contextmanager
    def capture(self, path: StrPath, filter: str = "") -> Iterator[Path]:
        """Writes a pcap file of the frames that enter the switch and match a pcap filter.

        Raises on exit if any were missed. A super-packet is recorded as one frame unless its
        sender's offloads are off. VLAN tags are recorded, but the filter does not see them.
        """
        recorder = process.start_service(
            self._namespaces.command([*process.script("recorder.py"), BRIDGE, path, filter]))
        try:
            yield Path(path)
        finally:
            process.stop_service(recorder)

    def _next_number(self) -> int:
        if self._last_number == _MAX_NODES:
            raise ValueError(f"a cluster holds at most {_MAX_NODES} nodes")
        self._last_number += 1
        return self._last_number

"""The bridge that joins a cluster's nodes."""

import itertools
import json
import subprocess
from collections.abc import Sequence

from . import process
from .namespaces import Namespaces
from .process import Argv

BRIDGE = "br0"


def replace_table(table: str, body: str) -> str:
    """An nftables script that replaces a table in one transaction, whether or not it exists."""
    return f"add table {table}\ndelete table {table}\ntable {table} {{\n{body}\n}}\n"


class Switch:
    def __init__(self, namespaces: Namespaces, snooping: bool, mtu: int) -> None:
        self.namespaces = namespaces
        self.snooping = snooping
        self.mtu = mtu
        self.ip(f"link add {BRIDGE} address 02:77:00:00:00:00 type bridge"
                f" mcast_snooping {int(snooping)}",
                f"link set {BRIDGE} addrgenmode none",
                f"link set {BRIDGE} up")
        if snooping:
            self._start_querier()

    def run(self, argv: Argv, input: str | None = None) -> subprocess.CompletedProcess[str]:
        return process.run(self.namespaces.command(argv), input)

    def ip(self, *commands: str) -> None:
        self.run(["ip", "-batch", "-"], "\n".join(commands))

    def attach(self, port: str) -> None:
        self.ip(f"link set {port} mtu {self.mtu} addrgenmode none master {BRIDGE}",
                # With one node on each port, a leave need not wait for other members to object.
                f"link set {port} type bridge_slave fastleave on",
                f"link set {port} up")

    def is_forwarding(self, port: str) -> bool:
        link, = json.loads(self.run(["bridge", "-json", "link", "show", "dev", port]).stdout)
        return bool(link["state"] == "forwarding")

    def memberships(self, port: str) -> set[tuple[str, str | None]]:
        """Each group that it has learnt there, and again with each source that was named."""
        tables = json.loads(self.run(["bridge", "-json", "mdb", "show"]).stdout)
        return {(row["grp"], row.get("src"))
                for table in tables for row in table["mdb"] if row["port"] == port}

    def groups(self, port: str) -> set[str]:
        return {group for group, _ in self.memberships(port)}

    def pass_multicast(self, port: str, passes: bool) -> None:
        """Only UDP is dropped, since IPv6 needs multicast to find its neighbours."""
        chain = f"""chain rules {{
            type filter hook forward priority 0
            oifname {port} meta pkttype multicast meta l4proto udp drop
        }}"""
        self.run(["nft", "-f", "-"], replace_table(f"bridge deaf_{port}", "" if passes else chain))

    def forget_members_after(self, seconds: int) -> None:
        """Its queries reach nobody from now on. It knows only groups, as IGMPv2 and MLDv1 do."""
        self.ip(f"link set {BRIDGE} type bridge mcast_igmp_version 2 mcast_mld_version 1"
                f" mcast_membership_interval {100 * seconds}")
        chain = "chain rules {\ntype filter hook output priority 0\ndrop\n}"
        self.run(["nft", "-f", "-"], replace_table("bridge no_queries", chain))

    def separate(self, sides: Sequence[Sequence[str]]) -> None:
        """Drops frames between ports on different sides, in place of any earlier separation."""
        sets = ["{ " + ", ".join(ports) + " }" for ports in sides if ports]
        rules = "".join(f"iifname {source} oifname {destination} drop\n"
                        for source, destination in itertools.permutations(sets, 2))
        chain = f"chain sides {{\ntype filter hook forward priority 0\n{rules}}}"
        self.run(["nft", "-f", "-"], replace_table("bridge partition", chain if rules else ""))

    def _start_querier(self) -> None:
        configure = f"link set {BRIDGE} type bridge"
        self.ip(
            # MLD queries need a source address.
            f"address add fe80::1/64 dev {BRIDGE} nodad",
            # A bridge whose table overflows stops snooping.
            f"{configure} mcast_igmp_version 3 mcast_mld_version 2 mcast_hash_max 65536",
            # The bridge floods for one response interval after its querier starts.
            f"{configure} mcast_query_response_interval 0",
            f"{configure} mcast_querier 1",
            f"{configure} mcast_query_response_interval 100")

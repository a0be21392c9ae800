"""Throw-away Ethernet clusters for tests and benchmarks.

    with Cluster(snooping=True) as cluster:
        host = cluster.add_host()           # a network namespace
        guest, = cluster.add_guests(1)      # a virtual machine with a Soft-RoCE device
        guest.run(["ibv_devinfo"])

    with Subnet() as subnet:                # OpenSM on simulated InfiniBand
        subnet.hosts[0].run(["saquery"])

No traffic reaches the machine's own network. Hosts need root or unprivileged user namespaces;
guests also need access to /dev/net/tun.
"""

from .cluster import Cluster
from .guest import Guest
from .host import Host
from .logins import Logins
from .node import Node
from .process import CommandError, wait_until
from .slurm import Slurm
from .subnet import Subnet

__all__ = ["Cluster", "CommandError", "Guest", "Host", "Logins", "Node", "Slurm", "Subnet",
           "wait_until"]

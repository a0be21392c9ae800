"""A verbs program under `verbcast rdma`, beside the same work on verbcast's own API."""

import functools
import subprocess

from datagrams import command, figure
from report import BIN, Report, medians
from testbed import Cluster, Node

PREFIXES: dict[str, list[str]] = {"verbcast": [], "verbs": [str(BIN / "verbcast"), "rdma", "--"]}
# The most frames of that payload that one UDP_SEGMENT call takes. 1024 is the port's MTU.
CHAINS = {64: 128, 1024: 62}


def rate(sender: Node, receiver: Node, size: int, transport: str) -> float:
    def side(node: Node, role: str) -> list[str]:
        return PREFIXES[transport] + command(node, role, transport, size, CHAINS[size], 0.5)

    sink = receiver.popen(side(receiver, "sink"), stdout=subprocess.PIPE, text=True)
    if sink.stdout is None or sink.stdout.readline() != "ready\n":
        raise RuntimeError(f"the {transport} receiver did not start")
    sender.run(side(sender, "blast"))
    return figure(sink.communicate(timeout=90)[0])


def rdma(report: Report, runs: int) -> None:
    report.table("`verbcast rdma`: thousands of datagrams delivered a second", "offloads", "bytes",
                 "native API", "verbs calls", "× native")
    with Cluster() as cluster:
        sender, receiver = cluster.add_host(), cluster.add_host()
        for offloads in (True, False):
            sender.offloads(offloads)
            receiver.offloads(offloads)
            for size in CHAINS:
                native, translated = medians(runs, list(PREFIXES),
                                             functools.partial(rate, sender, receiver, size))
                report.row("on" if offloads else "off", size, f"{native / 1e3:,.0f}",
                           f"{translated / 1e3:,.0f}", report.at_least(translated / native, 0.7))


PARTS = (rdma,)

"""Files on networks that drop multicast."""

import filecmp
import math
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

import copiers
from fast_links import tcp_copies
from report import BIN, Report, medians
from simulator import MIB, Scenario, simulated
from testbed import Cluster, Node, wait_until

SIZE = 32 * MIB
MBIT = 100


def relayed_copy(source: Path, sender: Node, receivers: Sequence[Node], kill: bool) -> float:
    """The seconds until the sender has exited; infinite unless all that live have the file."""
    group = f"{copiers.GROUP},via={sender.ipv4}"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    command = [str(BIN / "verbcast"), "get", group, "-i", "eth0", "-o"]
    gets = {node: node.popen([*command, source.with_name(node.name)], None, None, **quiet)
            for node in receivers}
    for node in receivers:
        wait_until(lambda: bool(node.run(["ss", "-Hlun"]).stdout), "get to listen")
    before = {node: copiers.sent_bytes(node) for node in (sender, *receivers)}
    start = time.monotonic()
    put = sender.popen([BIN / "verbcast", "put", source, group, "-i", "eth0", "--receivers",
                        str(len(receivers))], None, None, **quiet)
    if kill:
        time.sleep(SIZE * 8 / (MBIT * 1e6) / 2)
        busiest = max(receivers, key=lambda node: copiers.sent_bytes(node) - before[node])
        if put.poll() is not None or copiers.sent_bytes(busiest) - before[busiest] < SIZE / 4:
            raise RuntimeError("no relay was at work half way")
        with gets.pop(busiest) as victim:
            victim.kill()
    put.wait(copiers.PATIENCE)
    seconds = time.monotonic() - start
    intact = all(get.wait(5) == 0 and filecmp.cmp(source, source.with_name(node.name), False)
                 for node, get in gets.items())
    # The next run would have nothing to send, or would resume.
    for each in set(source.parent.iterdir()) - {source}:
        each.unlink()
    return seconds if intact else math.inf


def relays(report: Report, runs: int) -> None:
    report.table("32 MiB to 8 hosts at 100 Mbit/s: % of the link", "multicast reaches",
                 "TCP copies", "verbcast")
    with Cluster() as cluster, copiers.random_file(SIZE) as source:
        sender, *receivers = hosts = [cluster.add_host() for _ in range(9)]
        for host in hosts:
            host.shape(MBIT)
        share = 100 * SIZE * 8 / (MBIT * 1e6)
        tcp = tcp_copies(source, sender, receivers)
        for label, reached, kill, target in (("half", 4, False, 80), ("none", 0, False, 80),
                                             ("none, and a relay is killed", 0, True, 50)):
            for host in receivers[reached:]:
                cluster.pass_multicast(host, False)
            ours, = medians(runs, ["verbcast"],
                            lambda _: relayed_copy(source, sender, receivers, kill))
            report.row(label, f"{share / tcp:.3g}", report.at_least(share / ours, target))


def simulated_relays(report: Report, runs: int) -> None:
    report.table("Simulated only: no multicast", "job", "% of the link")
    scenario = Scenario(256, 1024, 25_000)
    report.row(scenario, report.at_least(simulated(scenario, "no-multicast", 0)[0], 75))


PARTS = (relays, simulated_relays)

"""Datagram benchmarks, each beside its baselines."""

import subprocess
from collections.abc import Sequence

from report import BIN, Report, medians
from testbed import Cluster, Node

PROGRAM = BIN / "datagram_bench"
# The most frames of that payload that one UDP_SEGMENT call takes. Every contender gets this batch.
SEGMENTS = {64: 128, 1400: 45}
TIMES_PLAIN = {64: 25, 1400: 6}


def command(node: Node, role: str, transport: str = "verbcast", size: int = 0, batch: int = 1,
            seconds: float = 0) -> list[str]:
    transport, _, source = transport.partition(" on ")
    words = (PROGRAM, role, transport, source or node.ipv4, size, batch, seconds)
    return [str(word) for word in words]


def figure(output: str) -> float:
    return float(output.split()[-1])


def exchange(leader: Node, followers: Sequence[Node], roles: tuple[str, str], transport: str,
             size: int, batch: int, seconds: float) -> tuple[float, float]:
    """The leader's figure, and that of the slowest follower."""
    started = [node.popen(command(node, roles[1], transport, size, batch), stdout=subprocess.PIPE,
                          text=True) for node in followers]
    for each in started:
        if each.stdout is None or each.stdout.readline() != "ready\n":
            raise RuntimeError(f"a {transport} receiver did not start")
    led = leader.run(command(leader, roles[0], transport, size, batch, seconds)).stdout
    return figure(led), min(figure(each.communicate(timeout=90)[0]) for each in started)


def delivered(runs: int, transports: Sequence[str], sender: Node, receivers: Sequence[Node],
              size: int, batch: int, seconds: float) -> list[float]:
    return medians(runs, transports, lambda transport: exchange(
        sender, receivers, ("blast", "sink"), transport, size, batch, seconds)[1])


def round_trips(runs: int, transports: Sequence[str], here: Node, there: Node,
                seconds: float) -> list[float]:
    return medians(runs, transports, lambda transport: exchange(
        here, [there], ("ping", "pong"), transport, 64, 1, seconds)[0])


def udp_rate(report: Report, runs: int) -> None:
    report.table("`udp`: thousands of datagrams delivered a second", "offloads", "receivers",
                 "bytes", "plain", "segmented", "verbcast", "× plain", "× segmented")
    for offloads in (True, False):
        for count in (1, 4):
            with Cluster() as cluster:
                sender, *receivers = hosts = [cluster.add_host() for _ in range(1 + count)]
                for host in hosts:
                    host.offloads(offloads)
                for size, batch in SEGMENTS.items():
                    rates = delivered(runs, ("plain", "segmented", "verbcast"), sender, receivers,
                                      size, batch, 0.5)
                    plain, segmented, ours = rates
                    targets = (TIMES_PLAIN[size], 0.55) if offloads else (None, None)
                    report.row("on" if offloads else "off", count, size,
                               *(f"{rate / 1e3:,.0f}" for rate in rates),
                               report.at_least(ours / plain, targets[0]),
                               report.at_least(ours / segmented, targets[1]))


def udp_latency(report: Report, runs: int) -> None:
    report.table("`udp`: spinning round trip of 64 bytes, in µs", "plain", "verbcast", "× plain")
    with Cluster() as cluster:
        # Each run has thousands of trips. What varies is the machine, so they are many and short.
        plain, ours = round_trips(3 * runs, ("plain", "verbcast"), cluster.add_host(),
                                  cluster.add_host(), 0.15)
    report.row(f"{plain:.2f}", f"{ours:.2f}", report.at_most(ours / plain, 1.3))


def verbs(report: Report, runs: int) -> None:
    report.table("`verbs` between emulated Soft-RoCE guests", "measure", "bare verbs", "verbcast",
                 "× bare")
    contenders = ("verbs", "verbcast")
    with Cluster() as cluster:
        sender, receiver = cluster.add_guests(2)
        for size in (64, 1024):
            bare, ours = delivered(runs, contenders, sender, [receiver], size, 64, 2)
            report.row(f"datagrams of {size} bytes delivered a second", f"{bare:,.0f}",
                       f"{ours:,.0f}", report.at_least(ours / bare, 0.9))
        bare, ours = round_trips(runs, contenders, sender, receiver, 1)
        report.row("spinning round trip of 64 bytes, in µs", f"{bare:.0f}", f"{ours:.0f}",
                   report.at_most(ours / bare, 1.1))


def shm(report: Report, runs: int) -> None:
    report.table("`shm`, with 64 bytes", "measure", "baseline", "verbcast", "× baseline")
    ours = "verbcast on local"
    with Cluster() as cluster:
        host = cluster.add_host()
        for batch in (128, 1):
            bare, rate = delivered(runs, ("ring on local", ours), host, [host], 64, batch, 0.5)
            report.row(f"millions delivered a second, sent {batch} a call", f"{bare / 1e6:.1f}",
                       f"{rate / 1e6:.1f}",
                       report.at_least(rate / bare, 0.5 if batch > 1 else None))
        bare, trip = round_trips(3 * runs, ("line on local", ours), host, host, 0.1)
        report.row("spinning round trip in ns", f"{bare * 1e3:.0f}", f"{trip * 1e3:.0f}",
                   report.at_most(trip / bare, 5))


def membership(report: Report, runs: int) -> None:
    report.table("Membership, on `udp`", "measure", "result")
    with Cluster() as cluster:
        host = cluster.add_host()

        def alone(role: str) -> float:
            return figure(host.run(command(host, role, seconds=10)).stdout)

        claim, = medians(runs, ["claim"], alone)
        report.row("ms to open an endpoint and join `any`", report.at_most(claim, 50))
        report.row("% of a core for an idle member", report.at_most(alone("idle-member"), 0.02))
        report.row("% of a core for an idle owner of an IPv4 `any`, which announces it",
                   report.at_most(alone("idle-owner"), 0.03))


PARTS = (udp_rate, udp_latency, membership, verbs, shm)

"""Stream benchmarks, each beside its peers."""

import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import copiers
from report import BIN, Report, medians
from testbed import Cluster, Node, wait_until

FILE_BYTES = 64 << 20
TOOLS = ("udpcast", "uftp", "verbcast")

# Counts the bits a second that arrive on a connection for four seconds, after one to settle.
TCP_SINK = """
import socket, time
with socket.create_server(("", 6000)) as server:
    print(flush=True)
    connection = server.accept()[0]
    start, count = time.monotonic(), 0
    while (now := time.monotonic() - start) < 5:
        count += len(connection.recv(1 << 16)) * (now >= 1)
    print(count * 8 / 4)
"""
TCP_SOURCE = """
import contextlib, socket, sys, time
connection = socket.socket()
connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"cubic")
connection.connect((sys.argv[1], 6000))
start = time.monotonic()
with contextlib.suppress(OSError):
    while time.monotonic() - start < 10:
        connection.sendall(bytes(1 << 16))
"""


def files(report: Report, runs: int) -> None:
    report.table("64 MiB to 8 hosts on links of 100 Mbit/s: % of the slowest link", "network",
                 *TOOLS, "× the file that verbcast sent")
    networks = (("no loss", 0, 100, 92), ("1% loss", 0.01, 100, 90), ("5% loss", 0.05, 100, 85),
                ("one link of 50 Mbit/s with a 64 KiB queue", 0, 50, 80))
    for name, loss, slowest, target in networks:
        with Cluster() as cluster, copiers.random_file(FILE_BYTES) as source:
            sender, *receivers = hosts = [cluster.add_host() for _ in range(9)]
            for host in hosts:
                host.shape(100)
            for host in receivers:
                host.lose(loss)
            if slowest < 100:
                receivers[0].shape(slowest, queue_bytes=64 << 10)
            sent = []

            def share(tool: str) -> float:
                result = copiers.copy(tool, source, sender, receivers)
                if tool == "verbcast":
                    sent.append(result.sent_bytes / FILE_BYTES)
                return 100 * FILE_BYTES * 8 / result.seconds / (slowest * 1e6)

            # The links decide these, so they vary little.
            *peers, ours = medians(max(runs // 3, 1), TOOLS, share)
        times = statistics.median(sent)
        report.row(name, *(f"{each:.1f}" if each else "failed" for each in peers),
                   report.at_least(ours, target),
                   report.at_most(times, 1.2) if slowest < 100 else f"{times:.3g}")


def tcp_share(sender: Node, tcp_sender: Node, receiver: Node, source: Path) -> float:
    """The bits a second that TCP gets after a stream has started on the same link."""
    common = [copiers.GROUP, "-i", "eth0", "--timeout", "8"]
    quiet = subprocess.DEVNULL
    ours = [receiver.popen([BIN / "verbcast", "get", *common, "-o", "/dev/null"], stderr=quiet),
            sender.popen([BIN / "verbcast", "put", source, *common, "--receivers", "1"],
                         stderr=quiet)]
    wait_until(lambda: bool(sender.run(["ss", "-Hlun"]).stdout), "put to start")
    sink = receiver.popen([sys.executable, "-c", TCP_SINK], stdout=subprocess.PIPE, text=True)
    assert sink.stdout and sink.stdout.readline()
    tcp_sender.run([sys.executable, "-c", TCP_SOURCE, receiver.ipv4])
    for each in ours:
        each.kill()
        each.wait()
    return float(sink.communicate()[0])


def fairness(report: Report, runs: int) -> None:
    report.table("A TCP (CUBIC) flow beside a stream on a link of 50 Mbit/s", "the link is",
                 "queue", "% of it that TCP keeps")
    for own in (False, True):
        for queue_kib in (64, 1024):
            with Cluster() as cluster, copiers.random_file(FILE_BYTES) as source:
                sender, other, receiver = (cluster.add_host() for _ in range(3))
                (sender if own else receiver).shape(50, queue_bytes=queue_kib << 10)
                tcp_sender = sender if own else other
                rate = statistics.median(tcp_share(sender, tcp_sender, receiver, source)
                                         for _ in range(max(runs // 3, 1)))
            report.row("both senders' own" if own else "the receiver's", f"{queue_kib} KiB",
                       report.at_least(100 * rate / 50e6, 25))


def message_rate(transport: str, size: int, sender: Node, receivers: Sequence[Node]) -> float:
    def command(role: str, node: Node) -> list[str]:
        address = (sender if transport == "tcp" else node).ipv4
        return [str(word) for word in (BIN / "message_bench", role, transport, address, size,
                                       len(receivers), 1)]

    started = [node.popen(command("subscribe", node), stdout=subprocess.PIPE, text=True)
               for node in receivers]
    for each in started:
        assert each.stdout and each.stdout.readline() == "ready\n"
    sender.run(command("publish", sender))
    return min(float(each.communicate(timeout=60)[0]) for each in started)


def messages(report: Report, runs: int) -> None:
    report.table("Thousands of messages a second to 4 receivers, unshaped", "loss", "bytes",
                 "ZeroMQ tcp", "ZeroMQ epgm", "verbcast", "× the better")
    for loss, targets in ((0, (3, 3)), (0.01, (2, 1.5))):
        with Cluster() as cluster:
            sender, *receivers = (cluster.add_host() for _ in range(5))
            for host in receivers:
                host.lose(loss)
            for size, target in zip((64, 1024), targets):
                *peers, ours = rates = medians(
                    runs, ("tcp", "epgm", "verbcast"),
                    lambda transport: message_rate(transport, size, sender, receivers))
                report.row(f"{loss:.0%}", size, *(f"{rate / 1e3:,.0f}" for rate in rates),
                           report.at_least(ours / max(peers), target))


def local_messages(report: Report, runs: int) -> None:
    report.table("Thousands of messages of 64 bytes a second on one host", "receivers",
                 "ZeroMQ ipc", "verbcast", "× ZeroMQ")
    with Cluster() as cluster:
        host = cluster.add_host()
        for count in (1, 4):
            peer, ours = medians(runs, ("ipc", "shm"),
                                 lambda each: message_rate(each, 64, host, [host] * count))
            report.row(count, f"{peer / 1e3:,.0f}", f"{ours / 1e3:,.0f}",
                       report.at_least(ours / peer, 5))


def protocol(report: Report, runs: int) -> None:
    report.table("The protocol's CPU time for 4 KiB, in ns", "messages of 1 MiB", "sender",
                 "receiver", "memcpy", "sender ÷ memcpy", "receiver ÷ memcpy",
                 "checksum alone ÷ memcpy")
    # On `udp` the checksum comes on top, and CPUs differ threefold in its speed.
    for mode, fabric, targets in (("in-place", "verbs", (0.8, 1.2)),
                                  ("in-place", "udp", (1.2, 1.0)), ("copy", "udp", (2.6, 1.2))):
        command = [str(BIN / "protocol_bench"), str(1 << 20), mode, fabric]
        rows = [map(float, subprocess.check_output(command).split()) for _ in range(runs)]
        sender, receiver, memcpy, checksum = (statistics.median(each) for each in zip(*rows))
        on_top = round(checksum / memcpy, 1) if fabric == "udp" else 0
        report.row(f"{mode}, as on `{fabric}`", *(f"{ns:.0f}" for ns in (sender, receiver, memcpy)),
                   report.at_most(sender / memcpy, targets[0] + on_top),
                   report.at_most(receiver / memcpy, targets[1] + on_top),
                   f"{checksum / memcpy:.3g}")


PARTS = (files, fairness, messages, local_messages, protocol)

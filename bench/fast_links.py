"""Files on links of 1 Gbit/s and more, where the CPU, the socket buffers and the queues decide."""

import math
import statistics
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

import copiers
from report import BIN, Report, medians
from testbed import Cluster, Node, wait_until

MIB = 1 << 20
STOCK_BUFFERS = {"LD_PRELOAD": str(BIN.parent / "lib/libstock_buffers.so")}


def bare_loop(sums: str, source: Path, sender: Node, receivers: Sequence[Node]) -> float:
    """The seconds that the whole file would take at the slowest receiver's rate."""
    program = str(BIN / "bare_file")
    started = [node.popen([program, "receive", sums, node.ipv4], stdout=subprocess.PIPE, text=True)
               for node in receivers]
    if not all(each.stdout and each.stdout.readline() for each in started):
        raise RuntimeError("a receiver did not join")
    start = time.monotonic()
    sender.run([program, "send", sums, sender.ipv4, str(source)])
    results = [each.communicate()[0].split() for each in started]
    return max((float(end) - start) * source.stat().st_size / int(got) for got, end in results)


def tcp_copies(source: Path, sender: Node, receivers: Sequence[Node]) -> float:
    socat = ["socat", "-u", "-b", "262144"]
    started = [node.popen([*socat, "TCP-LISTEN:6000,reuseaddr", "OPEN:/dev/null"])
               for node in receivers]
    for node in receivers:
        wait_until(lambda: bool(node.run(["ss", "-Hltn"]).stdout), "socat to listen")
    start = time.monotonic()
    started += [sender.popen([*socat, f"OPEN:{source}", f"TCP:{node.ipv4}:6000"])
                for node in receivers]
    if any([each.wait() for each in started]):
        raise RuntimeError("socat failed")
    return time.monotonic() - start


def gbit(size: int, seconds: float) -> str:
    return f"{size * 8 / seconds / 1e9:.2f}" if math.isfinite(seconds) else "failed"


def unshaped(report: Report, runs: int) -> None:
    report.table("384 MiB from tmpfs to /dev/null, unshaped: Gbit/s", "hosts", "bare loop",
                 "the same with all our sums", "TCP copies", "verbcast", "× bare loop", "× TCP")
    size = 384 * MIB
    for count in (1, 8):
        with Cluster() as cluster, copiers.random_file(size) as source:
            sender, *receivers = (cluster.add_host() for _ in range(count + 1))

            def seconds(tool: str) -> float:
                if tool == "verbcast":
                    return copiers.copy(tool, source, sender, receivers, discard=True).seconds
                if tool == "tcp":
                    return tcp_copies(source, sender, receivers)
                return bare_loop(tool, source, sender, receivers)

            bare, _, tcp, ours = times = medians(
                runs, ("one-sum", "all-sums", "tcp", "verbcast"), seconds)
        report.row(count, *(gbit(size, each) for each in times), report.at_least(bare / ours, 0.65),
                   report.at_least(tcp / ours, 1.5 if count == 8 else None))


def encrypted(report: Report, runs: int) -> None:
    report.table("384 MiB to one host, unshaped: Gbit/s", "plain", "encrypted", "× plain")
    size = 384 * MIB
    with Cluster() as cluster, copiers.random_file(size) as source:
        sender, receiver = cluster.add_host(), cluster.add_host()
        key = source.with_name("key")
        key.touch(0o600)
        key.write_text(sender.run([str(BIN / "verbcast"), "keygen"]).stdout)
        plain, sealed = medians(runs, ("", str(key)), lambda path: copiers.copy(
            "verbcast", source, sender, [receiver], True, {"VERBCAST_KEY_FILE": path}).seconds)
    report.row(gbit(size, plain), gbit(size, sealed), report.at_least(plain / sealed, 0.6))


def stock_buffers(report: Report, runs: int) -> None:
    report.table("128 MiB to /dev/null on 4 hosts, unshaped: Gbit/s by socket buffer", "4 MiB",
                 "212,992 bytes", "× that with 4 MiB", "× the file that it sent")
    size = 128 * MIB
    sent = []
    with Cluster() as cluster, copiers.random_file(size) as source:
        sender, *receivers = (cluster.add_host() for _ in range(5))

        def seconds(buffers: str) -> float:
            result = copiers.copy("verbcast", source, sender, receivers, discard=True,
                                  env=STOCK_BUFFERS if buffers == "stock" else None)
            if buffers == "stock":
                sent.append(result.sent_bytes / size)
            return result.seconds

        large, stock = medians(runs, ("large", "stock"), seconds)
    report.row(gbit(size, large), gbit(size, stock), report.at_least(large / stock, 0.6),
               report.at_most(statistics.median(sent), 1.1))


def shallow_queues(report: Report, runs: int) -> None:
    report.table("64 MiB to 2 hosts on links of 1 Gbit/s with queues of 16 KiB: Gbit/s", "udpcast",
                 "verbcast", "× udpcast")
    size = 64 * MIB
    with Cluster() as cluster, copiers.random_file(size) as source:
        sender, *receivers = hosts = [cluster.add_host() for _ in range(3)]
        for host in hosts:
            host.shape(1000, 16 << 10)
        peer, ours = medians(runs, ("udpcast", "verbcast"),
                             lambda tool: copiers.copy(tool, source, sender, receivers).seconds)
    if not math.isfinite(peer):
        raise RuntimeError("udpcast did not copy the file")
    report.row(gbit(size, peer), gbit(size, ours), report.at_least(peer / ours, 1))


PARTS = (unshaped, encrypted, stock_buffers, shallow_queues)

"""The delay of small messages, from the call that sends one to the call that gives it."""

import statistics
import subprocess
from dataclasses import dataclass

from report import BIN, Report, medians
from testbed import Cluster, Node

NAMES = {"udp": "plain UDP", "tcp": "ZeroMQ tcp", "stream": "verbcast stream"}


@dataclass
class Feed:
    burst: int
    period_us: int
    count: int


def delays(transport: str, feed: Feed, sender: Node, receiver: Node) -> list[float]:
    """In µs, of the messages that came."""
    def command(role: str, node: Node) -> list[str]:
        address = (sender if transport == "tcp" else node).ipv4
        return [str(word) for word in (BIN / "feed_bench", role, transport, address, feed.burst,
                                       feed.period_us, feed.count)]

    subscriber = receiver.popen(command("subscribe", receiver), stdout=subprocess.PIPE, text=True)
    assert subscriber.stdout and subscriber.stdout.readline() == "ready\n"
    sender.run(command("publish", sender))
    return [float(line) for line in subscriber.communicate(timeout=60)[0].split()]


def feeds(report: Report, runs: int) -> None:
    runs = max(runs // 3, 1)
    report.table("Bursts of ten messages of 100 bytes, every 2 ms: median delay in µs", "datagrams",
                 "stream", "the difference")
    with Cluster() as cluster:
        sender, receiver = cluster.add_host(), cluster.add_host()
        bare, ours = medians(runs, ("datagrams", "stream"), lambda each: statistics.median(
            delays(each, Feed(10, 2000, 5000), sender, receiver)))
    report.row(f"{bare:.0f}", f"{ours:.0f}", report.at_most(ours - bare, 100))

    report.table("5,000 messages of 100 bytes a second: delay in µs", "loss", "transport", "p50",
                 "p99", "p99.9", "% that never came")
    feed = Feed(1, 200, 10_000)
    for loss in (0, 0.01):
        with Cluster() as cluster:
            sender, receiver = cluster.add_host(), cluster.add_host()
            receiver.lose(loss)
            results: dict[str, list[float]] = {each: [] for each in NAMES}
            for _ in range(runs):
                for transport, so_far in results.items():
                    so_far += delays(transport, feed, sender, receiver)
        for transport, every in results.items():
            marks = statistics.quantiles(every, n=1000)
            missing = 100 - 100 * len(every) / (runs * feed.count)
            report.row(f"{loss:.0%}", NAMES[transport],
                       *(f"{marks[each - 1]:,.0f}" for each in (500, 990, 999)),
                       report.at_most(missing, 0 if transport == "stream" else None))


PARTS = (feeds,)

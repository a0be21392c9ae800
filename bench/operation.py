"""What it costs to be watched, and how soon a member is back after an outage."""

import json
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from typing import IO

from datagrams import PROGRAM, command, figure
from report import BIN, Report
from testbed import Cluster, Node, faults

GROUP = "239.1.0.1"


def build_uncounted() -> str:
    folder = BIN.parents[1] / "uncounted"
    for words in (["--preset", "release", "-B", str(folder),
                   "-DCMAKE_CXX_FLAGS=-DVERBCAST_UNCOUNTED"],
                  ["--build", str(folder), "--target", PROGRAM.name]):
        subprocess.run(["cmake", *words], cwd=BIN.parents[2], check=True, stdout=subprocess.DEVNULL)
    return str(folder / "bin" / PROGRAM.name)


def counters(report: Report, runs: int) -> None:
    programs = (build_uncounted(), str(PROGRAM))
    report.table("Counting: millions of datagrams of 64 bytes a second that one thread sends and"
                 " takes back", "fabric", "without counters", "with them", "% lost")
    with Cluster() as cluster:
        host = cluster.add_host()
        for fabric, transport in (("udp", "verbcast"), ("shm", "verbcast on local")):
            arguments = command(host, "circle", transport, 64, 128, 0.05)[1:]
            pairs = [[figure(host.run([program, *arguments]).stdout) for program in programs]
                     for _ in range(9 * runs)]
            cost = statistics.median(100 * (1 - counted / bare) for bare, counted in pairs)
            report.row(f"`{fabric}`",
                       *(f"{statistics.median(column) / 1e6:.1f}" for column in zip(*pairs)),
                       report.at_most(cost, 5 if fabric == "shm" else 2))


def time_of(kind: str, events: IO[str]) -> float:
    while json.loads(events.readline())["event"] != kind:
        pass
    return time.monotonic()


def outage(victim: Node, events: IO[str], fault: faults.Fault) -> tuple[float, float]:
    """Seconds to the first datagram, from the start and from the end of the repair."""
    def receiving_again() -> float:
        time_of("joined", events)
        return time_of("message", events)

    with ThreadPoolExecutor(1) as reader:
        with fault(victim):
            time_of("lost", events)
            back = reader.submit(receiving_again)
            time.sleep(1)  # By now its attempts are as far apart as they get.
            began = time.monotonic()
        ended = time.monotonic()
        return back.result() - began, max(0, back.result() - ended)


def recovery(report: Report, runs: int) -> None:
    report.table("Recovery: ms to the first datagram after an outage, at worst", "fabric", "fault",
                 "from the start of the repair", "from its end")
    verbcast, common = str(BIN / "verbcast"), [GROUP, "-i", "eth0", "--timeout", "900"]
    for fabric in ("udp", "verbs"):
        with Cluster() as cluster:
            victim = cluster.add_host() if fabric == "udp" else cluster.add_guests(1)[0]
            cluster.add_host().popen(
                ["sh", "-c", 'while echo; do sleep 0.01; done | "$@"', "-", verbcast, "send",
                 *common], stderr=subprocess.DEVNULL)
            events = victim.popen([verbcast, "recv", *common, "--json"], stdout=subprocess.PIPE,
                                  stderr=subprocess.DEVNULL, text=True).stdout
            assert events
            time_of("message", events)
            for fault in faults.faults_of(victim):
                times = [outage(victim, events, fault) for _ in range(runs)]
                began, ended = (max(each[column] for each in times) for column in (0, 1))
                report.row(f"`{fabric}`", fault.__name__.replace("_", " "), f"{began * 1e3:.0f}",
                           report.at_most(round(ended * 1e3), 1000))


PARTS = (counters, recovery)

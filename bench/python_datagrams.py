"""The Python package's datagrams, beside a loop on Python's `socket`."""

import subprocess
import sys
from pathlib import Path

from report import BIN, Report, medians
from testbed import Cluster, Node

PROGRAM = [sys.executable, str(Path(__file__).with_name("python_datagram_bench.py"))]
PACKAGE = {"PYTHONPATH": str(BIN.parent / "python")}


def delivered(transport: str, sender: Node, receiver: Node) -> float:
    with receiver.popen([*PROGRAM, "sink", transport, receiver.ipv4], env=PACKAGE,
                        stdout=subprocess.PIPE, text=True) as sink:
        if sink.stdout is None or sink.stdout.readline() != "ready\n":
            raise RuntimeError(f"a {transport} receiver did not start")
        sender.run([*PROGRAM, "blast", transport, sender.ipv4, "0.5"], env=PACKAGE)
        return float(sink.communicate(timeout=90)[0])


def python_datagrams(report: Report, runs: int) -> None:
    report.table("Python: thousands of datagrams of 64 bytes delivered a second", "offloads",
                 "`socket`", "verbcast", "× `socket`")
    for offloads, target in ((True, 5), (False, None)):
        with Cluster() as cluster:
            sender, receiver = cluster.add_host(), cluster.add_host()
            sender.offloads(offloads)
            receiver.offloads(offloads)
            plain, ours = medians(runs, ("socket", "verbcast"),
                                  lambda transport: delivered(transport, sender, receiver))
        report.row("on" if offloads else "off", f"{plain / 1e3:,.0f}", f"{ours / 1e3:,.0f}",
                   report.at_least(ours / plain, target))


PARTS = (python_datagrams,)

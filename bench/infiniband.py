"""Joins through the subnet administrator: real OpenSM on a simulated subnet."""

from report import BIN, Report, medians
from testbed import Subnet

JOINS = 1000


def sa_joins(report: Report, runs: int) -> None:
    def seconds(how: str) -> float:
        with Subnet() as subnet:
            return float(subnet.hosts[0].run([BIN / "sa_bench", how, str(JOINS)]).stdout)

    serial, pipelined = medians(runs, ("serial", "pipelined"), seconds)
    report.table("Joins through the subnet administrator", "new groups", "one at a time, ms",
                 "pipelined, ms", "times as fast")
    report.row(JOINS, f"{serial * 1e3:.0f}", f"{pipelined * 1e3:.0f}",
               report.at_least(serial / pipelined, 3))


PARTS = (sa_joins,)

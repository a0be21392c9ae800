"""The simulator beside real sockets, and what it says of networks that cannot run here."""

import statistics
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from report import BIN, Report
from testbed import Cluster

MIB = 1 << 20


@dataclass
class Scenario:
    receivers: int
    mib: int  # from each sender
    mbit: int
    loss: float = 0  # at each receiver
    queue: int = MIB
    senders: int = 1

    def __str__(self) -> str:
        rate = f"{self.mbit // 1000} Gbit/s" if self.mbit >= 1000 else f"{self.mbit} Mbit/s"
        return "".join([f"{self.senders} × " if self.senders > 1 else "",
                        f"{self.mib} MiB to {self.receivers:,}, {rate}",
                        f", {100 * self.loss:g}% loss" if self.loss else "",
                        f", queues of {self.queue // 1000} kB" if self.queue != MIB else ""])


def figures(scenario: Scenario, lines: Sequence[str]) -> list[float]:
    """The % of the link that complete streams got, the packets sent, and the reports heard."""
    starts, ends, packets, reports, confirmed = zip(*(map(float, line.split()) for line in lines))
    bits = sum(confirmed) / scenario.receivers * scenario.mib * MIB * 8
    return [100 * bits / (max(ends) - min(starts)) / (scenario.mbit * 1e6), sum(packets),
            sum(reports)]


def measured(scenario: Scenario, runs: int) -> list[list[float]]:
    job = str(BIN / "stream_job")
    results = []
    with Cluster() as cluster:
        senders = [cluster.add_host() for _ in range(scenario.senders)]
        receivers = [cluster.add_host() for _ in range(scenario.receivers)]
        for host in (*senders, *receivers):
            host.shape(scenario.mbit, scenario.queue)
        for host in receivers if scenario.loss else ():
            host.lose(scenario.loss)
        for _ in range(runs):
            receiving = [host.popen([job, "receive", str(scenario.senders)], stdout=subprocess.PIPE)
                         for host in receivers]
            if not all(each.stdout and each.stdout.readline() for each in receiving):
                raise RuntimeError("a receiver did not join")
            sending = [host.popen([job, "send", str(scenario.receivers), str(scenario.mib)],
                                  stdout=subprocess.PIPE, text=True) for host in senders]
            results.append(figures(scenario, [each.communicate()[0] for each in sending]))
            for each in receiving:
                each.kill()
                each.communicate()
    return results


def simulated(scenario: Scenario, platform: str, seed: int) -> list[float]:
    """As figures(), and the % of packets lost to full receive rings."""
    numbers = (scenario.senders, scenario.receivers, scenario.mib, scenario.mbit, scenario.loss,
               scenario.queue, seed)
    *lines, lost = subprocess.run([str(BIN / "simulate"), platform, *map(str, numbers)], check=True,
                                  stdout=subprocess.PIPE, text=True).stdout.splitlines()
    return [*figures(scenario, lines), 100 * float(lost)]


def medians_of(rows: Sequence[Sequence[float]]) -> list[float]:
    return [statistics.median(column) for column in zip(*rows)]


def simulator(report: Report, runs: int) -> None:
    report.table("The simulator beside real sockets: measured; simulated; % apart", "job",
                 "% of the link", "packets sent", "reports heard")
    runs = min(runs, 3)
    for scenario in (Scenario(2, 16, 100), Scenario(4, 16, 100, 0.01), Scenario(4, 8, 50, 0.05),
                     Scenario(2, 2, 10), Scenario(8, 4, 20, 0.01), Scenario(16, 2, 10, 0.01),
                     Scenario(64, 8, 10, 0.01), Scenario(2, 2, 10, queue=100_000, senders=10)):
        real = medians_of(measured(scenario, runs))
        model = medians_of([simulated(scenario, "test-bed", seed) for seed in range(runs)])
        # How much is sent in vain depends on how the senders' starts fall together.
        targets = (15, 15, 15) if scenario.senders == 1 else (15, None, None)
        report.row(scenario, *(
            f"{ours:,.0f}; {theirs:,.0f}; {report.at_most(100 * abs(theirs / ours - 1), target)}"
            for ours, theirs, target in zip(real, model, targets)))


def simulated_rdma(report: Report, runs: int) -> None:
    report.table("Simulated only: RDMA links", "job", "% of the link", "× the packets of the data",
                 "reports heard", "% lost to full receive rings")
    for scenario in (Scenario(8, 256, 10_000), Scenario(8, 256, 100_000),
                     Scenario(8, 256, 100_000, 0.001), Scenario(2, 16, 100_000),
                     Scenario(1000, 16, 100_000), Scenario(1000, 16, 100_000, 0.001)):
        share, packets, reports, lost = simulated(scenario, "rdma", 0)
        report.row(scenario, f"{share:.3g}", f"{packets * 4062 / (scenario.mib * MIB):.2f}",
                   f"{reports:,.0f}", f"{lost:.2g}")


PARTS = (simulator, simulated_rdma)

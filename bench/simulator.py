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
    slowest: int = 0  # the first receiver's link, if it has a rate of its own

    def __str__(self) -> str:
        rate = f"{self.mbit // 1000} Gbit/s" if self.mbit >= 1000 else f"{self.mbit} Mbit/s"
        return "".join([f"{self.senders} × " if self.senders > 1 else "",
                        f"{self.mib} MiB to {self.receivers:,}, {rate}",
                        f", {100 * self.loss:g}% loss" if self.loss else "",
                        f", one link of {self.slowest / 1000:g} Gbit/s" if self.slowest else "",
                        f", queues of {self.queue // 1000} kB" if self.queue != MIB else ""])


def figures(scenario: Scenario, lines: Sequence[str]) -> list[float]:
    """The % of the link that complete streams got, and the packets, reports and repairs."""
    starts, ends, packets, reports, confirmed, repairs = zip(
        *(map(float, line.split()) for line in lines))
    bits = sum(confirmed) / scenario.receivers * scenario.mib * MIB * 8
    link = (scenario.slowest or scenario.mbit) * 1e6
    return [100 * bits / (max(ends) - min(starts)) / link, sum(packets), sum(reports),
            sum(repairs)]


def measured(scenario: Scenario, runs: int) -> list[list[str]]:
    """For each run, the line of each sender."""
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
            results.append([each.communicate()[0] for each in sending])
            for each in receiving:
                each.kill()
                each.communicate()
    return results


def simulated(scenario: Scenario, platform: str, seed: int) -> list[float]:
    """As figures(), and the % of packets lost to full receive rings."""
    numbers = (scenario.senders, scenario.receivers, scenario.mib, scenario.mbit, scenario.loss,
               scenario.queue, seed, scenario.slowest or scenario.mbit)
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
        real = medians_of([figures(scenario, lines) for lines in measured(scenario, runs)])
        model = medians_of([simulated(scenario, "test-bed", seed) for seed in range(runs)])
        # How much is sent in vain depends on how the senders' starts fall together.
        targets = (15, 15, 15) if scenario.senders == 1 else (15, None, None)
        report.row(scenario, *(
            f"{ours:,.0f}; {theirs:,.0f}; {report.at_most(100 * abs(theirs / ours - 1), target)}"
            for ours, theirs, target in zip(real, model, targets)))


def many_senders(report: Report, runs: int) -> None:
    report.table("Ten hosts stream to the same 2 receivers, through queues of 100 kB", "Mbit/s",
                 "% of the link", "Jain's index of their rates", "evictions")
    for scenario in (Scenario(2, 2, 10, queue=100_000, senders=10),
                     Scenario(2, 8, 100, queue=100_000, senders=10)):
        rows = []
        for lines in measured(scenario, max(runs // 3, 1)):
            starts, ends, _, _, confirmed, _ = zip(*(map(float, line.split()) for line in lines))
            rates = [1 / (end - start) for start, end in zip(starts, ends)]
            rows.append([figures(scenario, lines)[0],
                         sum(rates) ** 2 / len(rates) / sum(each ** 2 for each in rates),
                         scenario.senders * scenario.receivers - sum(confirmed)])
        share, fairness, _ = medians_of(rows)
        report.row(scenario.mbit, report.at_least(share, 80), report.at_least(fairness, 0.85),
                   report.at_most(sum(row[2] for row in rows), 0))


def simulated_rdma(report: Report, runs: int) -> None:
    report.table("Simulated only: RDMA links", "job", "% of the slowest link",
                 "× the packets of the data", "% lost to full receive rings")
    uneven = Scenario(8, 256, 100_000, queue=256 << 10, slowest=10_000)
    jobs = ((Scenario(8, 256, 10_000), "rdma", 90), (Scenario(8, 256, 100_000), "rdma", 90),
            (Scenario(8, 256, 100_000, 0.001), "rdma", 85),
            (Scenario(8, 1024, 400_000), "free-cpu", 85), (uneven, "rdma", 85),
            (uneven, "unknown-rate", 85))
    notes = {"rdma": "", "free-cpu": ", free CPU", "unknown-rate": ", rates not known"}
    for scenario, platform, target in jobs:
        share, packets, _, _, lost = medians_of([simulated(scenario, platform, seed)
                                                 for seed in range(min(runs, 3))])
        report.row(f"{scenario}{notes[platform]}", report.at_least(share, target),
                   report.at_most(packets * 4062 / (scenario.mib * MIB), 1.1),
                   report.at_most(lost, 1))

    report.table("Simulated only: a new team's first broadcast of 1 MiB at 100 Gbit/s", "ranks",
                 "µs", "÷ the wire's time and a round trip")
    for ranks in (2, 9):
        seconds = float(subprocess.check_output(
            [str(BIN / "simulate_team"), "broadcast", str(ranks), str(MIB), "100000", "steady"]
        ).split()[0])
        report.row(ranks, f"{seconds * 1e6:.0f}",
                   report.at_most(seconds / (MIB * 8 / 100e9 + 10e-6), 1.5))


PARTS = (simulator, many_senders, simulated_rdma)

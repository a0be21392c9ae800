"""Many hosts: as many as two cores can run, and a thousand in the simulator."""

import filecmp
import json
import statistics
import struct
import subprocess
import time
from collections.abc import Sequence

import copiers
from fast_links import STOCK_BUFFERS
from report import BIN, Report, plot
from simulator import MIB, Scenario, figures, measured, medians_of, simulated
from testbed import Cluster, Node, wait_until

GBIT_100 = 100_000
ROUND_TRIP = 10e-6


def slow_links(report: Report, runs: int) -> None:
    report.table("Many receivers on slow links, with 1% loss at each", "job", "% of the link",
                 "reports heard for each packet sent", "repairs")
    for scenario, target in ((Scenario(64, 8, 10, 0.01), 82), (Scenario(32, 2, 3, 0.01), 75)):
        share, packets, reports, repairs = medians_of(
            [figures(scenario, lines) for lines in measured(scenario, min(runs, 3))])
        report.row(scenario, report.at_least(share, target),
                   report.at_most(reports / (packets - repairs), 0.25), f"{repairs:.0f}")


def team_job(hosts: Sequence[Node], broadcasts: int) -> list[float]:
    """Plays the exchange, and returns the means of what the ranks print."""
    ranks = [host.popen([BIN / "team_job", str(rank), str(len(hosts)), str(broadcasts)],
                        stdin=subprocess.PIPE, stdout=subprocess.PIPE)
             for rank, host in enumerate(hosts)]
    outputs = [rank.stdout for rank in ranks if rank.stdout]
    while (marks := {each.read(1) for each in outputs}) == {b"x"}:
        parts = b"".join(each.read(struct.unpack("I", each.read(4))[0]) for each in outputs)
        for each in (rank.stdin for rank in ranks if rank.stdin):
            each.write(parts)
            each.flush()
    if marks != {b"="}:
        raise RuntimeError("a rank has failed")
    rows = [map(float, each.readline().split()) for each in outputs]
    for rank in ranks:
        rank.communicate()
    return [statistics.mean(column) for column in zip(*rows)]


def team_costs(report: Report, runs: int) -> None:
    report.table("A rank's costs, on unshaped links", "ranks", "packets heard for a barrier",
                 "the same with 20 ms between barriers", "MiB of memory")
    least = None
    for count in (8, 40):
        with Cluster() as cluster:
            hosts = [cluster.add_host() for _ in range(count)]
            cluster.pin_neighbours()
            dense, apart, kib = medians_of([team_job(hosts, count) for _ in range(min(runs, 3))])
        least = least or kib / 1024
        report.row(count, report.at_most(dense, 6), report.at_most(apart, 6),
                   report.at_most(kib / 1024, round(least + 4, 1)))


def two_hundred_hosts(report: Report, runs: int) -> None:
    report.table("200 hosts, with the sender's link at 10 Mbit/s for the copy", "job", "seconds",
                 "hosts with the right data")
    verbcast = str(BIN / "verbcast")
    with Cluster() as cluster, copiers.random_file(4 * MIB) as source:
        sender, *receivers = hosts = [cluster.add_host() for _ in range(200)]
        cluster.pin_neighbours()
        start = time.monotonic()
        team_job(hosts, 2)
        report.row("A team forms, and runs its three collectives",
                   f"{time.monotonic() - start:.1f}", len(hosts))

        sender.shape(10)
        copies = [source.with_name(host.name) for host in receivers]
        before = copiers.sent_bytes(sender)
        start = time.monotonic()
        put = sender.popen([verbcast, "put", source, copiers.GROUP, "-i", "eth0", "--json",
                            "--receivers", str(len(receivers))], stdout=subprocess.PIPE)
        getting = []
        for host, copy in zip(receivers, copies):
            getting.append(host.popen([verbcast, "get", copiers.GROUP, "-i", "eth0", "-o", copy],
                                      stderr=subprocess.DEVNULL))
            if len(getting) == 1:
                time.sleep(1)  # The first to join is a parent at the top of the tree.
        wait_until(lambda: copiers.sent_bytes(sender) > before + 2 * MIB, "half of the file", 60)
        getting[0].kill()
        events = [json.loads(line) for line in put.communicate()[0].splitlines()]
        seconds = time.monotonic() - start
        for each in getting:
            each.wait()
        intact = sum(each.exists() and filecmp.cmp(source, each, shallow=False) for each in copies)
        if events[-1]["event"] != "result" or copies[0].exists():
            raise RuntimeError("put did not come to its end, or the kill came too late")
        report.row("A copy of 4 MiB, in which a parent is killed", f"{seconds:.1f}",
                   report.at_least(intact, len(receivers) - 1))


def a_thousand_members(report: Report, runs: int) -> None:
    report.table("1,000 processes on 20 hosts, with a stock kernel's socket buffers", "job",
                 "seconds", "different groups or members")
    verbcast = str(BIN / "verbcast")
    with Cluster() as cluster:
        asker, *hosts = (cluster.add_host() for _ in range(21))
        for group in ("any", copiers.GROUP):
            start = time.monotonic()
            members = [host.popen([verbcast, "recv", group, "-i", "eth0", "--json"], STOCK_BUFFERS,
                                  stdout=subprocess.PIPE) for _ in range(50) for host in hosts]
            found = {json.loads(each.stdout.readline())["group"] for each in members if each.stdout}
            if group != "any":
                start = time.monotonic()
                answers = asker.run([verbcast, "ping", group, "-i", "eth0", "--count", "1",
                                     "--json"], env=STOCK_BUFFERS).stdout.splitlines()
                found = {each["source"] for each in map(json.loads, answers) if "source" in each}
            report.row("Each joins `any`" if group == "any" else "One ping of their group",
                       f"{time.monotonic() - start:.1f}", report.at_least(len(found), 1000))
            for each in members:
                each.kill()
                each.communicate()


def team_simulated(kind: str, ranks: int, size: int, cpu: str) -> list[float]:
    words = map(str, (BIN / "simulate_team", kind, ranks, size, GBIT_100, cpu))
    return [float(word) for word in subprocess.check_output([*words]).split()]


def a_thousand_nodes(report: Report, runs: int) -> None:
    report.table("Simulated only: 64 MiB at 100 Gbit/s", "job", "% of the link",
                 "× the time to 2 receivers without loss")
    two, *_ = simulated(Scenario(2, 64, GBIT_100), "rdma", 0)
    for loss, target in ((0.0, 1.1), (0.001, 1.25)):
        scenario = Scenario(1000, 64, GBIT_100, loss)
        share, *_ = simulated(scenario, "rdma", 0)
        report.row(scenario, f"{share:.1f}", report.at_most(two / share, target))

    report.table("Simulated only: teams at 100 Gbit/s", "work", "measure", "figure")
    ranks = 1024
    seconds, packets, _, peers = team_simulated("barrier", ranks, 0, "steady")
    report.row("A barrier of 1,024", "round trips", report.at_most(seconds / ROUND_TRIP, 6))
    report.row("", "packets for each rank", report.at_most(packets / ranks, 4))
    report.row("", "the most peers that a rank hears", report.at_most(peers, 48))
    seconds, _, multicasts, _ = team_simulated("broadcast", ranks, 8, "steady")
    report.row("A broadcast of 8 B to 1,024", "multicasts", report.at_most(multicasts, 1))
    report.row("", "round trips", report.at_most(seconds / ROUND_TRIP, 1.5))
    block = 64 << 10
    for cpu, most in (("steady", 1.15), ("pausing", None)):
        seconds, *_ = team_simulated("allgather", ranks, block, cpu)
        report.row("An allgather of 1,024 × 64 KiB" if most else "The same, while hosts pause",
                   "× a receiver's link limit",
                   report.at_most(seconds * 100e9 / 8 / ((ranks - 1) * block), most))
    memory, = team_simulated("memory", 4096, 16 * MIB, "pausing")
    report.row("A team of 4,096", "MiB of its busiest rank", report.at_most(memory / MIB, 32))


def time_against_nodes(report: Report, runs: int) -> None:
    kinds = {"verbcast": "broadcast", "binomial tree": "binomial", "pipelined chain": "chain"}
    report.table("Simulated only: µs for a broadcast of 4 MiB at 100 Gbit/s", "nodes", *kinds)
    counts = [2 ** power for power in range(1, 11)]
    rows = [[1e6 * team_simulated(kind, count, 4 * MIB, "steady")[0] for kind in kinds.values()]
            for count in counts]
    for count, row in zip(counts, rows):
        report.row(count, *(f"{each:,.0f}" for each in row))
    plot("scaling.svg", "Simulated: a broadcast of 4 MiB, on links of 100 Gbit/s", counts,
         dict(zip(kinds, zip(*rows))),
         "set xlabel 'nodes'; set ylabel 'µs to the last node'; set logscale x 2; set logscale y")


PARTS = (slow_links, team_costs, two_hundred_hosts, a_thousand_members, a_thousand_nodes,
         time_against_nodes)

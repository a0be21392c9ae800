"""MPI benchmarks, beside Open MPI's default and its best forced algorithm."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from copiers import sent_bytes
from report import BIN, Report, plot
from testbed import Cluster, Node
from testbed.mpi import mpirun

MIB = 1 << 20
ALGORITHMS = {
    "bcast": {"linear": 1, "pipeline": 3, "binary tree": 5, "binomial": 6, "scatter and ring": 9},
    "allgather": {"Bruck": 2, "ring": 4, "neighbour": 5}}


@dataclass
class Times:
    """In ms."""
    first: float
    median: float
    default: float  # the host MPI's, in the same job


@contextlib.contextmanager
def hosts_at(count: int, mbit: float | None, loss: float = 0) -> Iterator[list[Node]]:
    with Cluster() as cluster:
        hosts: list[Node] = [cluster.add_host() for _ in range(count)]
        for host in hosts:
            host.shape(mbit)
            host.lose(loss)
        yield hosts


def job(slots: Sequence[Node], rounds: int, works: Sequence[str],
        env: Mapping[str, str] | None = None, ours: bool = True) -> list[Times]:
    program = [*([BIN / "verbcast", "mpi", "--"] if ours else []), BIN / "mpi_bench", str(rounds)]
    env = {"WITH_PMPI": str(int(ours)), **(env or {})}
    with tempfile.TemporaryDirectory() as folder:
        command = mpirun("openmpi", slots, [*map(str, program), *works], Path(folder), env)
        output = slots[0].run(command, timeout=900).stdout
    return [Times(*(1e3 * float(word) for word in line.split())) for line in output.splitlines()]


def forced(operation: str, algorithm: str) -> dict[str, str]:
    prefix = f"OMPI_MCA_coll_tuned_{operation}_algorithm"
    return {"OMPI_MCA_coll_tuned_use_dynamic_rules": "1",
            prefix: str(ALGORITHMS[operation][algorithm]), f"{prefix}_segmentsize": "8192"}


def best_forced(hosts: Sequence[Node], rounds: int, work: str,
                names: Sequence[str] = ()) -> tuple[float, str]:
    """The algorithm that wins a short race, measured again in full."""
    operation = work.partition(":")[0]

    def time(name: str, count: int) -> float:
        return job(hosts, count, [work], forced(operation, name), ours=False)[0].median

    winner = min(names or ALGORITHMS[operation], key=lambda name: time(name, 1))
    return time(winner, rounds), winner


def broadcasts(report: Report, runs: int) -> None:
    report.table("MPI on 8 hosts with links of 100 Mbit/s, in ms", "work", "default", "best",
                 "verbcast", "its first call ÷ that", "best ÷ verbcast", "verbcast ÷ link limit")
    rows = (("bcast", 64 << 10, None, 1.3, None), ("bcast", MIB, 1.2, 1, 1.15),
            ("allgather", MIB, None, 1, None))
    for operation, size, first, lead, of_limit in rows:
        work = f"{operation}:{size}"
        with hosts_at(8, 100) as hosts:
            ours, = job(hosts, runs, [work])
            best, name = best_forced(hosts, runs, work)
        limit = size * (7 if operation == "allgather" else 1) * 8 / 100e3
        report.row(f"{operation} of {size:,} B", f"{ours.default:.3g}", f"{best:.3g} ({name})",
                   f"{ours.median:.3g}", report.at_most(ours.first / ours.median, first),
                   report.at_least(min(best, ours.default) / ours.median, lead),
                   report.at_most(ours.median / limit, of_limit))

    report.table("More broadcasts and allgathers", "measure", "result")
    with hosts_at(8, 100, loss=0.01) as hosts:
        ours, = job(hosts, runs, [f"bcast:{MIB}"])
    report.row("bcast of 1 MiB to 8 hosts at 100 Mbit/s with 1% loss ÷ link limit",
               report.at_most(ours.median / (MIB * 8 / 100e3), 1.3))
    with hosts_at(4, 1000) as hosts:
        ours, = job(hosts, runs, [f"bcast:{16 * MIB}"], {"VERBCAST_MPI": "always"})
    report.row("bcast of 16 MiB to 4 hosts at 1 Gbit/s ÷ link limit",
               report.at_most(ours.median / (16 * MIB * 8 / 1000e3), 1.2))
    with hosts_at(8, 100) as hosts:
        # What set-up sends, and then that and three calls.
        job(hosts, 1, [])
        set_up = [sent_bytes(host) for host in hosts]
        job(hosts, 1, [f"allgather:{MIB}"], {"WITH_PMPI": "0"})
        most = max(sent_bytes(host) - 2 * sent for host, sent in zip(hosts, set_up))
    report.row("what a host sends in an allgather ÷ its block", report.at_most(most / 3 / MIB, 1.2))


def scaling(report: Report, runs: int) -> None:
    report.table("MPI_Bcast of 1 MiB on links of 50 Mbit/s, in ms", "hosts", "default", "pipeline",
                 "verbcast", "÷ its time on 2")
    counts = (2, 4, 8, 12, 16)
    lines: dict[str, list[float]] = {
        "Open MPI": [], "Open MPI, pipeline forced": [], "verbcast": []}
    for count in counts:
        with hosts_at(count, 50) as hosts:
            ours, = job(hosts, runs, [f"bcast:{MIB}"], {"VERBCAST_MPI": "always"})
            best, _ = best_forced(hosts, runs, f"bcast:{MIB}", ["pipeline"])
        times = (ours.default, best, ours.median)
        for line, time in zip(lines.values(), times):
            line.append(time)
        report.row(count, *(f"{time:.0f}" for time in times),
                   report.at_most(ours.median / lines["verbcast"][0], 1.1))
    plot("broadcast.svg", "MPI_Bcast of 1 MiB, on links of 50 Mbit/s", counts, lines,
         "set xlabel 'hosts'; set ylabel 'ms to the slowest rank'; set yrange [0:]")


def overhead(report: Report, runs: int) -> None:
    report.table("After set-up: verbcast's time over the greater of 1.1 times the host MPI's, and"
                 " that plus 50 µs", "ranks", "the worst of 9 calls", "which")
    works = ["barrier:0", *(f"{operation}:{size}" for operation in ("bcast", "allgather")
                            for size in (8, 1 << 10, 32 << 10, MIB // 4))]
    for name, count, each, mbit in (("2 on one host", 1, 2, None),
                                    ("2 hosts, unshaped", 2, 1, None),
                                    ("4 hosts with 2 each, 100 Mbit/s", 4, 2, 100)):
        with hosts_at(count, mbit) as hosts:
            times = job([host for host in hosts for _ in range(each)], runs, works)
        worst, work = max((time.median / max(1.1 * time.default, time.default + 0.05), work)
                          for time, work in zip(times, works))
        report.row(name, report.at_most(worst, 1.15 if each > 1 and count > 1 else 1), work)


PARTS = (broadcasts, scaling, overhead)

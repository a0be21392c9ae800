"""verbcast.tensors and the backend for torch.distributed, beside Gloo and the C++ stream."""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from collectives import MIB, hosts_at
from copiers import sent_bytes
from report import BIN, Report, medians
from testbed import Node

HERE = Path(__file__).resolve().parent
TORCH_PYTHON = BIN.parents[1] / "current/pytorch-cpu/bin/python"
ENV = {"PYTHONPATH": str(BIN.parent / "python"), "OMP_NUM_THREADS": "1"}
WAYS = ("gloo", "verbcast")


@contextlib.contextmanager
def torch_job(hosts: Sequence[Node]) -> Iterator[Callable[[str, str, int, int], float]]:
    """Gives a function that times calls, from the first rank's start to the last one's end."""
    def seconds(work: str, way: str, size: int, calls: int) -> float:
        sent = sent_bytes(hosts[0])
        for rank in ranks:
            print(work, way, size, calls, file=rank.stdin, flush=True)
        lines = [rank.stdout.readline().split() for rank in ranks if rank.stdout]
        if not all(lines) or sent_bytes(hosts[0]) - sent < size * calls:
            raise RuntimeError(f"{work} by {way} failed, or did not use the link")
        starts, ends = zip(*lines)
        return (max(map(float, ends)) - min(map(float, starts))) / calls

    env = {**ENV, "GLOO_SOCKET_IFNAME": "eth0", "VERBCAST_TORCH": "always"}
    with tempfile.TemporaryDirectory() as folder:
        ranks = [host.popen([TORCH_PYTHON, HERE / "torch_job.py", str(rank), str(len(hosts)),
                             f"{folder}/store"], env, stdin=subprocess.PIPE,
                            stdout=subprocess.PIPE, text=True) for rank, host in enumerate(hosts)]
        yield seconds


def torch_broadcasts(report: Report, runs: int) -> None:
    report.table("`dist.broadcast` of 4 MiB on links of 100 Mbit/s, in ms", "hosts", "Gloo",
                 "verbcast", "Gloo ÷ link limit", "verbcast ÷ link limit")
    limit = 4 * MIB * 8 / 100e6
    for count in (4, 8):
        with hosts_at(count, 100) as hosts, torch_job(hosts) as seconds:
            gloo, ours = medians(runs, WAYS, lambda way: seconds("broadcast", way, 4 * MIB, 1))
        report.row(count, f"{gloo * 1e3:,.0f}", f"{ours * 1e3:,.0f}", f"{gloo / limit:.3g}",
                   report.at_most(ours / limit, 1.2))


def torch_choices(report: Report, runs: int) -> None:
    """What the backend's choice between the team and Gloo rests on."""
    works = [("barrier", 0), ("broadcast", 8), ("broadcast", 16 << 10),
             *(("all_gather", size) for size in (8, 1 << 10, 16 << 10, 64 << 10, 256 << 10))]
    report.table("Other collectives: Gloo's time ÷ the team's, and the team's in ms", "hosts",
                 "Mbit/s", *(f"{work} {size:,} B" if size else work for work, size in works))
    for count in (4, 8):
        with hosts_at(count, None) as hosts, torch_job(hosts) as seconds:
            for mbit in (None, 100):
                for host in hosts:
                    host.shape(mbit)
                times = [medians(runs, WAYS,
                                 lambda way: seconds(work, way, size, 3 if size > 2e4 else 20))
                         for work, size in works]
                report.row(count, mbit or "unshaped",
                           *(f"{gloo / ours:.2f} ({ours * 1e3:.3g})" for gloo, ours in times))


def state_dicts(report: Report, runs: int) -> None:
    report.table("64 MiB in 300 tensors to 8 hosts on links of 100 Mbit/s, in s", "loss",
                 "a Gloo broadcast for each", "`publish`", "Gloo ÷ link limit",
                 "`publish` ÷ link limit")
    limit = 64 * MIB * 8 / 100e6
    with hosts_at(9, 100) as hosts, torch_job(hosts) as seconds:
        for loss, target in ((0, 1.15), (0.01, 1.25)):
            for host in hosts[1:]:
                host.lose(loss)
            # The links decide these, so they vary little.
            gloo, ours = medians(max(runs // 3, 1), WAYS,
                                 lambda way: seconds("state_dict", way, 64 * MIB, 1))
            report.row(f"{loss:.0%}", f"{gloo:.3g}", f"{ours:.3g}", f"{gloo / limit:.3g}",
                       report.at_most(ours / limit, target))


def publishing(report: Report, runs: int) -> None:
    report.table("512 MiB from memory into memory on one other host, unshaped: Gbit/s",
                 "C++ stream", "`publish`", "× C++", "MiB more that the subscriber holds")
    programs = {"C++": [str(BIN / "stream_bulk")],
                "Python": [sys.executable, str(HERE / "publish_job.py")]}
    grown: list[float] = []
    with hosts_at(2, None) as (sender, receiver):
        def gbit(language: str) -> float:
            with receiver.popen([*programs[language], "receive", "512"], ENV, text=True,
                                stdout=subprocess.PIPE) as receiving:
                assert receiving.stdout and receiving.stdout.readline()
                seconds = float(sender.run([*programs[language], "send", "512"], env=ENV).stdout)
                grown.extend(map(float, receiving.stdout))
            if receiving.returncode:
                raise RuntimeError(f"the receiver in {language} failed")
            return 512 * MIB * 8 / seconds / 1e9

        theirs, ours = medians(runs, list(programs), gbit)
    report.row(f"{theirs:.3g}", f"{ours:.3g}", report.at_least(ours / theirs, 0.9),
               report.at_most(max(grown), 64))


def without_pytorch(report: Report, runs: int) -> None:
    print("\nNothing was measured with PyTorch, which takes micromamba to install.")


WITH_PYTORCH = (torch_broadcasts, torch_choices, state_dicts)
PARTS = (*(WITH_PYTORCH if TORCH_PYTHON.exists() else [without_pytorch]), publishing)

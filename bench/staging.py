"""Folders to many hosts with `verbcast copy`, over a real sshd and with its launch, beside peers.

$VERBCAST_BENCH_SCALE shrinks the data, to try the benchmark itself. Targets then mean nothing.
"""

import contextlib
import json
import math
import os
import random
import shlex
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import copiers
from report import BIN, Report, medians
from testbed import Cluster, Host, Logins, wait_until
from testbed.process import run

MIB = 1 << 20
SCALE = float(os.environ.get("VERBCAST_BENCH_SCALE", "1"))
TOOLS = ("rsync", "tar", "verbcast")
VERBCAST = BIN / "verbcast"
PATIENCE = 3600  # seconds


def scaled(amount: int) -> int:
    return max(round(amount * SCALE), 1)


def write_random(path: Path, size: int) -> None:
    with path.open("wb") as file:
        for start in range(0, size, 16 * MIB):
            file.write(os.urandom(min(16 * MIB, size - start)))


def write_small_files(folder: Path, sizes: Sequence[int]) -> None:
    """A hundred in each folder."""
    for number, size in enumerate(sizes):
        parent = folder / str(number // 10_000) / str(number // 100)
        parent.mkdir(parents=True, exist_ok=True)
        write_random(parent / f"file{number}.py", size)


def change(path: Path, offset: int, size: int) -> None:
    """Also moves its time on by whole seconds, which is all that rsync may compare."""
    before = path.stat().st_mtime
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(os.urandom(size))
    os.utime(path, (before + 2, before + 2))


@dataclass
class Site:
    """A sender with the folder `source`, and hosts that it can log in to."""

    sender: Host
    hosts: list[Host]
    logins: Logins
    source: Path

    def copy_on(self, host: Host, tool: str) -> Path:
        return self.logins.disk_of(host) / tool

    def commands(self, tool: str, hosts: Sequence[Host]) -> list[list[str]]:
        """To be run side by side. The peers sync at their end, since verbcast does."""
        source, dest = shlex.quote(str(self.source)), shlex.quote(str(self.logins.disk / tool))
        if tool == "verbcast":
            return [[str(VERBCAST), "copy", str(self.source), str(self.logins.disk / tool),
                     "--json", "--hosts", ",".join(host.name for host in hosts)]]
        if tool == "rsync":
            remote = f"sh -c 'rsync \"$@\" && sync -f \"$0\"' {dest}"
            return [["rsync", "-aHS", f"--rsync-path={remote}", f"{self.source}/",
                     f"{host.name}:{self.logins.disk / tool}"] for host in hosts]
        unpack = shlex.quote(f"mkdir -p {dest} && tar -C {dest} -x && sync -f {dest}")
        return [["bash", "-o", "pipefail", "-c",
                 f"tar -C {source} -cS . | ssh {host.name} {unpack}"] for host in hosts]

    def copy(self, tool: str, hosts: Sequence[Host] = ()) -> copiers.Copy:
        """Raises unless every command succeeds and every copy is right."""
        os.sync()
        before, start = copiers.sent_bytes(self.sender), time.monotonic()
        started = [self.sender.popen(each, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
                   for each in self.commands(tool, hosts or self.hosts)]
        said = [each.communicate(timeout=PATIENCE)[0] for each in started]
        result = copiers.Copy(time.monotonic() - start, copiers.sent_bytes(self.sender) - before)
        if any(each.returncode for each in started):
            raise RuntimeError(f"{tool} failed: {said}")
        self.verify(tool, hosts or self.hosts)
        return result

    def fresh_copy(self, tool: str) -> copiers.Copy:
        self.clear(tool)
        return self.copy(tool)

    def clear(self, tool: str) -> None:
        for host in self.hosts:
            shutil.rmtree(self.copy_on(host, tool), ignore_errors=True)

    def verify(self, tool: str, hosts: Sequence[Host]) -> None:
        for host in hosts:
            run(["diff", "-rq", self.source, self.copy_on(host, tool)], timeout=PATIENCE)


@contextlib.contextmanager
def site_of(count: int, mbit: float | None = None) -> Iterator[Site]:
    """Its files are on the disk of $TMPDIR."""
    with tempfile.TemporaryDirectory() as folder, Cluster() as cluster:
        sender, *hosts = everyone = [cluster.add_host() for _ in range(count + 1)]
        logins = Logins(everyone, Path(folder) / "site", quick=False)
        logins.serve(*hosts)
        for host in everyone:
            host.shape(mbit)
        (Path(folder) / "source").mkdir()
        yield Site(sender, hosts, logins, Path(folder) / "source")


def in_turn(runs: int, measure: Callable[[str], copiers.Copy]) -> tuple[list[float], list[float]]:
    """The median seconds and the median bytes sent, of each of TOOLS."""
    sent: dict[str, list[int]] = {tool: [] for tool in TOOLS}

    def seconds(tool: str) -> float:
        result = measure(tool)
        sent[tool].append(result.sent_bytes)
        return result.seconds

    return medians(runs, TOOLS, seconds), [statistics.median(sent[tool]) for tool in TOOLS]


def compare(report: Report, what: str, figures: Sequence[float], target: float | None,
            unit: float = 1) -> None:
    *peers, ours = (each / unit for each in figures)
    report.row(what, *(report.at_most(each, None) for each in peers), report.at_most(ours, target))


def write_model(folder: Path) -> int:
    """1,000 small files and a large one. Returns their size."""
    choices = random.Random(1)
    sizes = [choices.randrange(500, 16_000) for _ in range(scaled(1000))]
    write_small_files(folder, sizes)
    write_random(folder / "weights", scaled(32 * MIB))
    return sum(sizes) + scaled(32 * MIB)


def staged_tree(report: Report, runs: int) -> None:
    report.table("A tree of 40 MiB to 6 hosts at 100 Mbit/s, launch included", "", *TOOLS)
    with site_of(6, 100) as site:
        size = write_model(site.source)
        seconds, sent = in_turn(max(runs // 3, 1), site.fresh_copy)
    compare(report, "seconds", seconds, round(size * 8 / 85e6 + 1.5, 2))
    compare(report, "× its size sent", sent, 1.15, size)


def again(site: Site, runs: int, edit: Callable[[], None]) -> tuple[list[float], list[float]]:
    """Each tool in turn brings its earlier copies up to date, after the same edit."""
    for host in site.hosts:
        for tool in TOOLS:
            shutil.copytree(site.source, site.copy_on(host, tool))

    def update(tool: str) -> copiers.Copy:
        if tool == TOOLS[0]:
            edit()
        return site.copy(tool)

    return in_turn(runs, update)


def staged_changes(report: Report, runs: int) -> None:
    report.table("That tree again, with three small files changed", "", *TOOLS)
    with site_of(6, 100) as site:
        size = write_model(site.source)

        def edit() -> None:
            for path in random.sample(sorted(site.source.rglob("*.py")), 3):
                change(path, 0, 100)

        seconds, sent = again(site, max(runs // 3, 1), edit)
    compare(report, "seconds", seconds, None)
    compare(report, "% of its size sent", sent, 3, size / 100)


def staged_patch(report: Report, runs: int) -> None:
    # Unshaped, since the bytes are what counts, and tar would take minutes.
    report.table("4 KiB changed in a file of 256 MiB on 6 hosts, unshaped", "", *TOOLS)
    with site_of(6) as site:
        size = scaled(256 * MIB)
        write_random(site.source / "shard", size)
        seconds, sent = again(site, max(runs // 3, 1), lambda: change(
            site.source / "shard", random.randrange(size - 4096), 4096))
    compare(report, "seconds", seconds, None)
    compare(report, "MiB sent", sent, 2, MIB)


def staged_small_files(report: Report, runs: int) -> None:
    report.table("50,000 files of 1 KB to 4 hosts, unshaped", "", *TOOLS)
    with site_of(4) as site:
        write_small_files(site.source, [1000] * scaled(50_000))
        seconds, _ = in_turn(max(runs // 3, 1), site.fresh_copy)
    compare(report, "seconds", seconds, round(min(seconds[:-1]), 2))


def processes_of(host: Host, name: str) -> list[int]:
    holder = host.popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert holder.stdin and holder.stdout
    holder.stdin.write(b"\n")
    holder.stdin.flush()
    holder.stdout.readline()  # It is in the host's namespaces now.
    found = run(["pgrep", "--ns", str(holder.pid), "--nslist", "net", "-x", name], check=False)
    holder.communicate()
    return [int(pid) for pid in found.stdout.split()]


def others_finish(site: Site, size: int, mishap: str) -> float:
    """The seconds until all but the last host have confirmed. `mishap` befalls that half way."""
    *others, victim = site.hosts
    site.clear("verbcast")
    os.sync()
    before, start = copiers.sent_bytes(site.sender), time.monotonic()
    command, = site.commands("verbcast", site.hosts)
    copying = site.sender.popen(command, stdout=subprocess.PIPE, text=True)
    counter = Path(f"/proc/{copying.pid}/root/sys/class/net/eth0/statistics/tx_bytes")
    assert copying.stdout and copying.stdout.readline()
    wait_until(lambda: int(counter.read_text()) - before > size * 0.55, "half of the file")
    if mishap == "killed":
        agent, = processes_of(victim, "verbcast")
        os.kill(agent, 9)
    victim.carrier(mishap != "cut off")

    waiting, seconds = {host.name for host in others}, math.inf
    for event in map(json.loads, copying.stdout):
        if event["event"] == "receiver" and event["confirmed"] and event["name"] in waiting:
            waiting.remove(event["name"])
            seconds = math.inf if waiting else time.monotonic() - start
    if copying.wait() != (mishap != "none"):
        raise RuntimeError(f"copy ended with {copying.returncode} after the mishap '{mishap}'")
    site.verify("verbcast", others)
    wait_until(lambda: not processes_of(victim, "verbcast"), "the victim's agent to end")
    victim.carrier(True)
    victim.bring_up()
    site.sender.run(["ip", "neighbour", "flush", "to", victim.ipv4])
    return seconds


def staged_mishap(report: Report, runs: int) -> None:
    report.table("64 MiB to 8 hosts at 100 Mbit/s with 4% loss; one fails half way", "it is",
                 "seconds with no failure", "the others are later by", "× the file in its rerun")
    with site_of(8, 100) as site:
        size = scaled(64 * MIB)
        write_random(site.source / "shard", size)
        for host in site.hosts:
            host.lose(0.04)
        reruns: dict[str, list[float]] = {"killed": [], "cut off": []}

        def seconds(mishap: str) -> float:
            result = others_finish(site, size, mishap)
            if mishap in reruns:
                reruns[mishap].append(site.copy("verbcast", site.hosts[-1:]).sent_bytes / size)
            return result

        usual, *times = medians(max(runs // 3, 1), ["none", *reruns], seconds)
    for (mishap, shares), taken in zip(reruns.items(), times):
        report.row(mishap, f"{usual:.3g}", report.at_most(taken - usual, 1),
                   report.at_most(statistics.median(shares), 0.65))


def staged_sparse_file(report: Report, runs: int) -> None:
    report.table("A sparse file of 6 GiB with 8 MiB of data to 2 hosts, unshaped", "", *TOOLS)
    with site_of(2) as site:
        size = scaled(6 << 30)
        with (site.source / "image").open("wb") as file:
            file.truncate(size)
        for piece in range(8):
            change(site.source / "image", piece * size // 8, scaled(MIB))
        os.utime(site.source / "image")
        seconds, sent = in_turn(1, site.fresh_copy)
        kept = [max((site.copy_on(host, tool) / "image").stat().st_blocks * 512
                    for host in site.hosts) for tool in TOOLS]
    compare(report, "seconds", seconds, None)
    compare(report, "MiB sent", sent, 16, MIB)
    compare(report, "MiB on a host's disk", kept, 16, MIB)


def peak_memory(site: Site) -> tuple[float, float, float]:
    """The seconds of a copy, and the most MiB that the sender and the receiver had resident."""
    peaks = [site.logins.folder / name for name in ("sender", "receiver")]
    measured = [["/usr/bin/time", "-f", "%M", "-o", str(each)] for each in peaks]
    rsh = site.logins.folder / "rsh"
    rsh.write_text(f'#!/bin/sh\nexec ssh "$1" {shlex.join(measured[1])} "${{2#exec }}"\n')
    rsh.chmod(0o755)
    site.clear("verbcast")
    os.sync()
    start = time.monotonic()
    site.sender.run([*measured[0], *site.commands("verbcast", site.hosts)[0], "--rsh", rsh],
                    timeout=PATIENCE)
    seconds = time.monotonic() - start
    site.verify("verbcast", site.hosts)
    site.clear("verbcast")
    sender, receiver = (int(each.read_text()) / 1024 for each in peaks)
    return seconds, sender, receiver


def at_two_sizes(report: Report, title: str, amount: int, most_mib: int,
                 write: Callable[[Path, int], None]) -> None:
    """Time is in proportion if ten times the amount takes at most 15 times as long."""
    report.table(f"{title} to one host, unshaped", "rsync, s", "tar, s", "verbcast, s",
                 "× a tenth of it", "sender, MiB", "receiver, MiB")
    with site_of(1) as site:
        write(site.source, scaled(amount // 10))
        tenth, _, _ = peak_memory(site)
        write(site.source, scaled(amount))
        peers = []
        for tool in TOOLS[:-1]:
            peers.append(site.copy(tool).seconds)
            site.clear(tool)
        seconds, *memory = peak_memory(site)
    report.row(*(f"{each:.3g}" for each in (*peers, seconds)), report.at_most(seconds / tenth, 15),
               *(report.at_most(each, most_mib) for each in memory))


def staged_million_files(report: Report, runs: int) -> None:
    at_two_sizes(report, "A million files of 100 bytes", 1_000_000, 512,
                 lambda folder, count: write_small_files(folder, [100] * count))


def staged_huge_file(report: Report, runs: int) -> None:
    at_two_sizes(report, "A file of 20 GiB", 20 << 30, 128,
                 lambda folder, size: write_random(folder / "shard", size))


PARTS = (staged_tree, staged_changes, staged_patch, staged_small_files, staged_mishap,
         staged_sparse_file, staged_million_files, staged_huge_file)

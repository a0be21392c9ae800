"""Whole MPI jobs, from launch to exit, beside the same job on plain Open MPI."""

import json
import re
import statistics
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from collectives import ALGORITHMS, forced, hosts_at
from report import BIN, Report
from testbed import Node
from testbed.mpi import mpirun

SILICON = """
&control
  calculation='scf', pseudo_dir='/usr/share/espresso/pseudo', disk_io='none'
/
&system
  ibrav=1, celldm(1)=10.26, nat=8, ntyp=1, ecutwfc=12, nbnd=64
/
&electrons
/
ATOMIC_SPECIES
Si 28.086 Si.pz-vbc.UPF
ATOMIC_POSITIONS crystal
Si 0.00 0.00 0.00
Si 0.00 0.50 0.50
Si 0.50 0.00 0.50
Si 0.50 0.50 0.00
Si 0.25 0.25 0.25
Si 0.25 0.75 0.75
Si 0.75 0.25 0.75
Si 0.75 0.75 0.25
K_POINTS automatic
1 1 1 0 0 0
"""
LIQUID = """
units lj
lattice fcc 0.85
region cube block 0 10 0 10 0 10
create_box 1 cube
create_atoms 1 box
mass 1 1
velocity all create 2 1 loop geom
pair_style lj/cut 2.5
pair_coeff 1 1 1 1
fix move all nve
run 200
print "energy $(etotal:%.8f)"
"""


@dataclass
class Run:
    seconds: float
    output: str
    multicast_calls: int


def run(slots: Sequence[Node], program: Sequence[str], ours: bool,
        env: Mapping[str, str] | None = None) -> Run:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "silicon.in").write_text(SILICON)
        (folder / "liquid.in").write_text(LIQUID)
        report = folder / "report.json"
        preload = [str(BIN / "verbcast"), "mpi", "--report-file", str(report), "--"] if ours else []
        command = mpirun("openmpi", slots, [*preload, *program], folder,
                         {"OMP_NUM_THREADS": "1", **(env or {})})
        start = time.monotonic()
        output = slots[0].run(command, timeout=900, cwd=folder).stdout
        seconds = time.monotonic() - start
        rows = json.loads(report.read_text())["calls"] if ours else []
    return Run(seconds, output, sum(row["calls"] for row in rows if row["path"] == "multicast"))


def in_turn(runs: int, slots: Sequence[Node], program: Sequence[str],
            *others: Mapping[str, str]) -> list[list[Run]]:
    """Our runs, the plain MPI's, and those with each of the other settings."""
    rounds = [[run(slots, program, True), run(slots, program, False),
               *(run(slots, program, False, env) for env in others)] for _ in range(runs)]
    return [list(column) for column in zip(*rounds)]


def median(runs: Sequence[Run]) -> float:
    return statistics.median(each.seconds for each in runs)


def found_in(runs: Sequence[Run], pattern: str) -> set[str]:
    """Every run must have it."""
    matches = [re.search(pattern, each.output) for each in runs]
    if not all(matches):
        raise RuntimeError(f"a job did not print {pattern}")
    return {match[1] for match in matches if match}


def quantum_espresso(report: Report, runs: int) -> None:
    program = ["pw.x", "-ndiag", "1", "-in", "silicon.in"]
    with hosts_at(4, 100) as hosts:
        best = min(ALGORITHMS["bcast"],
                   key=lambda name: run(hosts, program, False, forced("bcast", name)).seconds)
        ours, plain, tuned = in_turn(runs, hosts, program, forced("bcast", best))
    energies = found_in([*ours, *plain, *tuned], r"! +total energy += +(\S+)")
    report.table("Quantum ESPRESSO on 4 hosts with links of 100 Mbit/s, launch to exit",
                 "measure", "baseline, s", "verbcast, s", "result")
    for name, baseline, target in (("÷ plain Open MPI", plain, 0.9),
                                   (f"÷ its best forced broadcast ({best})", tuned, 1.05)):
        report.row(name, f"{median(baseline):.2f}", f"{median(ours):.2f}",
                   report.at_most(median(ours) / median(baseline), target))
    report.row(f"different energies ({', '.join(sorted(energies))} Ry)", "", "",
               report.at_most(len(energies), 1))
    counts = sorted({each.multicast_calls for each in ours})
    report.row(f"different counts of calls by multicast ({', '.join(map(str, counts))})", "", "",
               report.at_most(len(counts), 1))


def small_jobs(report: Report, runs: int) -> None:
    jobs = str(BIN / "mpi_jobs")
    report.table("Other jobs on 4 hosts with links of 100 Mbit/s, launch to exit", "job",
                 "plain, s", "verbcast, s", "measure", "result")
    with hosts_at(4, 100) as hosts:
        ours, plain = map(median, in_turn(runs, hosts, [jobs, "sizes"]))
        report.row("20 broadcasts of 4 B to 4 MiB", f"{plain:.2f}", f"{ours:.2f}", "÷ plain",
                   report.at_most(ours / plain, 0.7))
        ours, plain = (statistics.median(float(each.output) for each in column)
                       for column in in_turn(runs, hosts, [jobs, "ssends"]))
        report.row("1,000 MPI_Ssends to a rank in MPI_Bcast; the sends alone", f"{plain:.3f}",
                   f"{ours:.3f}", "÷ plain", report.at_most(ours / plain, 2))
        for name, slots, program in (
                ("LAMMPS", hosts, ["lmp", "-in", "liquid.in"]),
                ("1,000 communicators", hosts, [jobs, "communicators"]),
                ("The 20 broadcasts on one node", [hosts[0]] * 4, [jobs, "sizes"])):
            columns = in_turn(runs, slots, program)
            if name == "LAMMPS" and len(found_in(sum(columns, []), r"energy (-?\d\S+)")) > 1:
                raise RuntimeError("LAMMPS gave different energies")
            ours, plain = map(median, columns)
            report.row(name, f"{plain:.2f}", f"{ours:.2f}", "s beyond 1.02 of plain",
                       report.at_most(ours - 1.02 * plain, 0.15))


PARTS = (quantum_espresso, small_jobs)

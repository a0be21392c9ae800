"""Today's MPIs and mpi4py, from conda-forge. `./dev test current` puts them in build/current."""

import subprocess

import pytest

from mpi_jobs import AUTO, LIBERTIES, OPERATIONS, Job, add_hosts
from programs import ROOT

CURRENT = ROOT / "build/current"
# The launcher's flavour, and what the MPI calls itself.
MPIS = {"openmpi-5": ("openmpi", "Open MPI v5."), "mpich-4.3": ("mpich", " 4.3."),
        "mpich-5": ("mpich", " 5.")}
each_mpi = pytest.mark.parametrize("name", MPIS)


def compiled(name, folder, command, *libraries):
    prefix, program = CURRENT / name, folder / "program"
    subprocess.run([*command, f"-I{prefix}/include", f"-L{prefix}/lib", *libraries, "-o", program,
                    f"-Wl,-rpath,{prefix}/lib,--allow-shlib-undefined"], check=True, cwd=folder)
    return program


def run(name, hosts, folder, argv, env=None):
    job = Job(MPIS[name][0], hosts, folder, argv, {"STEPS": 30, **(env or {})},
              mpi=CURRENT / name).finish()
    assert MPIS[name][1] in job.report["mpi"] and job.report["ranks"] == len(hosts)
    assert job.by_multicast() == OPERATIONS and not job.said
    return job


@pytest.mark.parametrize("name, library",
                         [*((name, "mpi") for name in MPIS), ("mpich-5", "mpi_abi")])
def test_the_scenarios_pass(cluster, tmp_path, name, library):
    sources = "".join(f'#include "{path}"\n' for path in (ROOT / "tests/mpi").glob("*.cpp"))
    (tmp_path / "all.cpp").write_text(sources)
    if library == "mpi_abi":
        (tmp_path / "mpi.h").write_text("#include <mpi_abi.h>\n")
    program = compiled(name, tmp_path, ["g++", "-std=c++20", "-DOMPI_SKIP_MPICXX",
                                        "-DMPICH_SKIP_MPICXX", "-I.", "all.cpp"], f"-l{library}")
    a, b, c = add_hosts(cluster, 3)
    aliased = ["aliased_allgather"] * (MPIS[name][0] == "openmpi")
    run(name, [a, b, c], tmp_path, [program, "mix", *LIBERTIES.split(), *aliased])
    scenarios = "threads mix outstanding_messages intercommunicator wrong_arguments"
    scenarios += " large_counts" * (MPIS[name][0] == "mpich")
    run(name, [a, b, b], tmp_path, [program, *scenarios.split()], {"SAME_LAYOUTS": 1})
    mixed = Job(MPIS[name][0], [a, b, b], tmp_path, [program, "eager_after_a_large_one"],
                {"VERBCAST_MPI": "", "VERBCAST_MPI_MIN_BYTES": 1000}, mpi=CURRENT / name)
    assert mixed.finish().ways() == {"multicast", "too small to gain"}
    # By default the trial chooses. Either may win: MPICH's own traffic goes by shared memory here,
    # but its ranks spin, and so wait for a core.
    for host in (a, b, c):
        host.shape(100)
    by_default = Job(MPIS[name][0], [a, b, c, *add_hosts(cluster, 1, 100)], tmp_path,
                     [program, "crossed_idup"], AUTO, mpi=CURRENT / name).finish()
    advantage = by_default.report["trial_multicast_rate"] / by_default.report["trial_host_rate"]
    assert ("multicast was not faster" in by_default.ways()) == (advantage < 1.25)
    assert not by_default.said


@each_mpi
def test_fortran_is_taken_over(cluster, tmp_path, name):
    bindings = "-lmpi_mpifh" if MPIS[name][0] == "openmpi" else "-lmpifort"
    program = compiled(name, tmp_path, ["gfortran", "-fallow-argument-mismatch",
                                        ROOT / "tests/mpi/bindings.F90"], bindings, "-lmpi")
    run(name, add_hosts(cluster, 2), tmp_path, [program])


PYTHON = """
from mpi4py import MPI
comm = MPI.COMM_WORLD.Dup()
assert comm.size == 2
data = bytearray([comm.rank]) * 300_000
comm.Bcast(data, root=1)
assert data == bytes([1]) * 300_000
assert comm.allgather(comm.rank) == [0, 1] and comm.bcast({"a": comm.rank}) == {"a": 0}
comm.Barrier()
if comm.rank == 0:
    print("passed")
"""


@each_mpi
def test_mpi4py_keeps_its_own_mpi(cluster, tmp_path, name):
    run(name, add_hosts(cluster, 2), tmp_path, [CURRENT / name / "bin/python", "-c", PYTHON])

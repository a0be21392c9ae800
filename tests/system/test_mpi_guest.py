"""The MPI library is a guest: what works on the plain MPI works the same under it."""

import re
import subprocess
import sys

import pytest

from mpi_jobs import LIBERTIES, LIBRARY, Job, add_hosts
from programs import VERBCAST, verbcast
from testbed.mpi import FLAVOURS

both = pytest.mark.parametrize("flavour", FLAVOURS)


@pytest.mark.parametrize("flavour, placement, mode", [
    ("openmpi", "abcd", "plain"), ("openmpi", "abcd", ""), ("openmpi", "abcd", "always"),
    ("openmpi", "aabc", "always"), ("mpich", "abc", "plain"), ("mpich", "abc", "always")])
def test_programs_that_lean_on_the_plain_mpi_pass(cluster, tmp_path, flavour, placement, mode):
    hosts = dict(zip("abcd", add_hosts(cluster, 4, 100 if mode == "" else None)))
    scenarios = LIBERTIES
    if flavour == "openmpi":
        scenarios += " aliased_allgather" + " many_eager_broadcasts" * (placement == "abcd")
    options = {"prefix": ()} if mode == "plain" else {"env": {"VERBCAST_MPI": mode}}
    job = Job(flavour, [hosts[name] for name in placement], tmp_path, scenarios, **options).finish()
    assert ("MPI_Bcast" in job.by_multicast()) == (mode != "plain") and not job.said


@both
@pytest.mark.parametrize("order", ["tool first", "tool last", "tool at one rank"])
def test_another_tool_sees_every_call_and_no_other_and_multicast_goes_on(
        cluster, tmp_path, flavour, order):
    tool = LIBRARY.with_name(f"libmpi_tool_{flavour}.so")
    preload = {"tool first": f"{tool}:{LIBRARY}", "tool last": f"{LIBRARY}:{tool}",
               "tool at one rank": f"{LIBRARY}$([ $(hostname) = host2 ] || echo :{tool})"}[order]
    job = Job(flavour, add_hosts(cluster, 2), tmp_path, "broadcast callback_of_self crossed_idup",
              prefix=("sh", "-c", f'LD_PRELOAD={preload} exec "$0" "$@"')).finish()
    # The callback's calls come after the tool has written its log.
    assert sorted(re.findall("tool at rank (.*)", job.errors)) == [
        f"{rank}: 1 3 1" for rank in range(1 if order == "tool at one rank" else 2)]
    assert job.calls["MPI_Bcast", "multicast"] == 4


def test_the_library_brings_no_mpi_and_no_cxx_runtime_and_needs_no_symbol_of_either():
    listing = subprocess.run(["readelf", "--wide", "--dynamic", "--dyn-syms", LIBRARY], check=True,
                             capture_output=True, text=True).stdout
    needs = re.findall(r"\(NEEDED\).*\[(.*)\]", listing) + re.findall(r" UND (\S+)", listing)
    assert "libc.so.6" in needs
    assert [name for name in needs if re.search(r"mpi|stdc\+\+|GLIBCXX", name, re.I)] == []


PLUGIN = """
#include <mpi.h>
int run(void) {
  static int data[100000];
  int size = 0;
  MPI_Init(0, 0);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Comm_rank(MPI_COMM_WORLD, &data[99999]);
  const int rank = data[99999];
  MPI_Bcast(data, 100000, MPI_INT, 1, MPI_COMM_WORLD);
  MPI_Finalize();
  return size == 2 && data[99999] == 1 ? rank : -1;
}"""


@both
def test_it_binds_to_an_mpi_that_is_loaded_late_and_in_a_scope_of_its_own(
        cluster, tmp_path, flavour):
    subprocess.run([f"mpicc.{flavour}", "-shared", "-fPIC", "-xc", "-", "-o", "plugin.so"],
                   input=PLUGIN, text=True, check=True, cwd=tmp_path)
    script = (f"import ctypes; rank = ctypes.CDLL('{tmp_path}/plugin.so').run(); assert rank >= 0;"
              "rank or print('passed')")
    job = Job(flavour, add_hosts(cluster, 2), tmp_path, [sys.executable, "-c", script]).finish()
    assert job.calls == {("MPI_Bcast", "multicast"): 1}


UNKNOWN = """
#include <string.h>
#define CALL(name, parameters, body) int PMPI_##name parameters { body } \
  int MPI_##name parameters __attribute__((alias("PMPI_" #name)));
CALL(Get_library_version, (char* text, int* size), strcpy(text, "Acme MPI 9"); return 0;)
CALL(Init, (int* argc, char*** argv), return 0;)
CALL(Comm_rank, (short comm, int* rank), return *rank = 0;)
CALL(Bcast, (int* data, int count, short type, int root, short comm),
     *data = count + type + root + comm; return 77;)
"""
CALLER = """
int MPI_Init(int*, char***), MPI_Bcast(int*, int, short, int, short);
__attribute__((weak)) int MPI_Bcast_c(int*, long, short, int, short);
int main(void) {
  int a = 0, b = 0;
  MPI_Init(0, 0);
  if (MPI_Bcast(&a, 1, 2, 3, 4) != 77 || a != 10) return 1;
  return MPI_Bcast_c(&b, 1, 2, 3, 5) != 77 || b != 11;
}"""


def test_an_unknown_mpi_runs_untouched_with_one_line(host, tmp_path):
    for source, options in ((UNKNOWN, ["-shared", "-o", "libacme.so"]),
                            (CALLER, ["-L.", "-lacme", f"-Wl,-rpath,{tmp_path}", "-o", "caller"])):
        subprocess.run(["cc", "-fPIC", "-xc", "-", *options], input=source, text=True, check=True,
                       cwd=tmp_path)
    assert verbcast(host, "mpi", "--", tmp_path / "caller").stderr == (
        "verbcast: this MPI is not known, and runs untouched: Acme MPI 9; see --mpi\n")
    assert verbcast(host, "mpi", "--", tmp_path / "caller", env={"PMI_RANK": "1"}).stderr == ""


def test_an_mpi_of_another_name_is_served_once_its_abi_is_given(cluster, tmp_path):
    source = ('#include <string.h>\nint PMPI_Get_library_version(char* text, int* size) {'
              'strcpy(text, "A derivative 1.0"); return 0; }')
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", "name.so"], input=source, text=True,
                   check=True, cwd=tmp_path)
    job = Job("mpich", add_hosts(cluster, 2), tmp_path, "broadcast",
              {"LD_PRELOAD": tmp_path / "name.so"},
              prefix=(VERBCAST, "mpi", "--mpi", "mpich", "--"))
    assert job.finish().ways() == {"multicast"} and job.report["mpi"] == "A derivative 1.0"


WITH_A_GPU = ("unshare", "--mount", "sh", "-ec", """
    devices=$(mktemp -d -p "$SIGNALS"); mount -t tmpfs none "$devices"; touch "$devices/nvidiactl"
    for name in null zero urandom; do
        touch "$devices/$name"; mount --bind /dev/$name "$devices/$name"
    done
    mkdir "$devices/shm"; mount --bind /dev/shm "$devices/shm"; mount --rbind "$devices" /dev
    exec "$0" "$@" """)


@pytest.mark.parametrize("has_gpu, linked, way", [
    (False, True, "multicast"), (True, True, "a GPU runtime is loaded"),
    (True, False, "multicast")])
def test_a_gpu_runtime_counts_only_beside_a_gpu(cluster, tmp_path, has_gpu, linked, way):
    runtime = tmp_path / "libcuda.so.1"
    subprocess.run(["cc", "-shared", "-xc", "/dev/null", "-o", runtime], check=True)
    env = {"RUNTIME": runtime, "STEPS": 19, "SAME_LAYOUTS": 1,
           "LD_PRELOAD": runtime if linked else ""}
    job = Job("openmpi", add_hosts(cluster, 2), tmp_path, "gpu_runtime mix", env,
              prefix=(*WITH_A_GPU * has_gpu, VERBCAST, "mpi", "--"))
    assert job.finish().ways() == {way}

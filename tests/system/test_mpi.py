"""Unmodified programs under real mpirun, with both MPIs."""

import os
import re
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

from programs import PATIENCE, ROOT, VERBCAST, built, verbcast
from testbed import wait_until
from testbed.mpi import FLAVOURS, mpirun
from testbed.switch import replace_table

OPERATIONS = {"MPI_Bcast", "MPI_Allgather", "MPI_Allgatherv", "MPI_Barrier"}
both = pytest.mark.parametrize("flavour", FLAVOURS)


class Job:
    def __init__(self, flavour, slots, folder, argv, env=None, launcher=None,
                 prefix=(VERBCAST, "mpi", "--")):
        self.folder = folder
        if isinstance(argv, str):
            argv = [built(f"mpi_scenarios_{flavour}"), *argv.split()]
        env = {"VERBCAST_MPI": "always", "VERBCAST_MPI_REPORT": "1", "SIGNALS": folder,
               "VERBCAST_MPI_TIMEOUT_MS": 1000 * PATIENCE, "SEED": 1, "STEPS": 60, **(env or {})}
        self.process = (launcher or slots[0]).popen(
            mpirun(flavour, slots, [*prefix, *argv], folder, env), text=True,
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def await_signal(self, name):
        wait_until(lambda: (self.folder / name).exists() or self.process.poll() is not None, name,
                   PATIENCE)

    def finish(self):
        """It must pass. Sets `calls` and `bytes` by operation and way, and what else it `said`."""
        output, errors = self.process.communicate(timeout=5 * PATIENCE)
        assert (self.process.returncode, output.splitlines()[-1:]) == (0, ["passed"]), errors
        self.calls, self.bytes = Counter(), Counter()
        for operation, calls, size, way in re.findall(r"(MPI_\w+) +(\d+) +(\d+)  (.*)", errors):
            self.calls[operation, way.removeprefix("host MPI: ")] = int(calls)
            self.bytes[operation, way.removeprefix("host MPI: ")] = int(size)
        self.said = re.findall(r"^verbcast: ((?:using|making) .*)", errors, re.MULTILINE)
        return self

    def ways(self):
        return {way for _, way in self.calls} - {"neither: no data"}

    def by_multicast(self):
        return {operation for operation, way in self.calls if way == "multicast"}


def add_hosts(cluster, count):
    return [cluster.add_host() for _ in range(count)]


def filter_udp(node, rule):
    chain = f"chain arrivals {{\ntype filter hook input priority 0\nmeta l4proto udp {rule}\n}}"
    node.run(["nft", "-f", "-"], replace_table("inet test", chain))


def multicast_bytes(node):
    """What has passed `filter_udp(node, COUNT)`."""
    table = node.run(["nft", "list", "table", "inet", "test"]).stdout
    return int(re.search(r"bytes (\d+)", table)[1])


COUNT = "ip daddr 224.0.0.0/4 counter"
DROP = "ip daddr 224.0.0.0/4 drop"


@pytest.mark.parametrize("flavour, placement, loss", [
    ("openmpi", "abc", 0.03), ("openmpi", "abacb", 0), ("mpich", "ab", 0), ("mpich", "aabc", 0.03)])
def test_a_random_mix_equals_the_plain_mpi(cluster, tmp_path, flavour, placement, loss):
    hosts = dict(zip("abc", add_hosts(cluster, 3)))
    for host in hosts.values():
        # Only ours: TCP waits 200 ms for each of its losses.
        filter_udp(host, f"numgen random mod 100 < {round(loss * 100)} drop" if loss else COUNT)
        host.offloads(loss == 0)
    job = Job(flavour, [hosts[name] for name in placement], tmp_path, "mix",
              {"SEED": len(placement), "STEPS": 100 if flavour == "openmpi" else 60}).finish()
    assert job.by_multicast() == OPERATIONS and job.ways() <= {"multicast", "one node"}
    if not loss:
        assert multicast_bytes(hosts["b"]) > job.bytes["MPI_Bcast", "multicast"] / 2 > 1000


@both
def test_the_semantics_of_mpi_hold(cluster, tmp_path, flavour):
    a, b = add_hosts(cluster, 2)
    scenarios = "threads outstanding_messages barrier_holds intercommunicator wrong_arguments"
    scenarios += " running_ahead freed_with_a_pending_request"
    scenarios += " large_counts" if flavour == "mpich" else ""
    job = Job(flavour, [a, b, b], tmp_path, scenarios).finish()
    assert job.by_multicast() == OPERATIONS
    assert job.ways() == {"multicast", "an intercommunicator"}


def test_a_broadcast_may_have_more_than_2_gib(cluster, tmp_path):
    job = Job("openmpi", add_hosts(cluster, 2), tmp_path, "huge").finish()
    assert job.bytes["MPI_Bcast", "multicast"] > 1 << 31


@both
@pytest.mark.parametrize("binding", ["F08", "MODULE", "HEADER"])
def test_fortran_is_taken_over_too(cluster, tmp_path, flavour, binding):
    program = tmp_path / "program"
    subprocess.run([f"mpifort.{flavour}", f"-D{binding}", ROOT / "tests/mpi/bindings.F90",
                    "-o", program], check=True, cwd=tmp_path)
    job = Job(flavour, add_hosts(cluster, 2), tmp_path, [program]).finish()
    assert job.calls == {(operation, "multicast"): 1 for operation in OPERATIONS}


def test_calibration_takes_multicast_where_links_are_the_limit(cluster, tmp_path):
    hosts = add_hosts(cluster, 4)
    for host in hosts:
        host.shape(40)
    # This host MPI sends three copies, so no load on the machine can change the order.
    env = {"VERBCAST_MPI": "", "OMPI_MCA_coll": "^tuned"}
    job = Job("openmpi", hosts, tmp_path, "little_used broadcast broadcast", env).finish()
    assert job.calls == {("MPI_Bcast", "multicast"): 2,
                         ("MPI_Bcast", "the communicator was little used"): 3}


def test_calibration_leaves_the_host_mpi_what_it_does_faster(cluster, tmp_path):
    hosts = add_hosts(cluster, 2)
    filter_udp(hosts[1], "ip daddr 224.0.0.0/4 limit rate over 1 mbytes/second burst 1 bytes drop")
    hosts[0].offloads(False)
    job = Job("openmpi", hosts, tmp_path, "broadcast broadcast broadcast", {"VERBCAST_MPI": "auto"})
    assert job.finish().calls == {("MPI_Bcast", "multicast was not faster"): 3}


def test_it_neither_forms_team_after_team_nor_doubles_a_large_buffer(cluster, tmp_path):
    job = Job("openmpi", add_hosts(cluster, 2), tmp_path, "short_lived large_with_gaps",
              {"VERBCAST_MPI": "auto"}).finish()
    assert job.calls["MPI_Bcast", "the communicator was little used"] == 3
    assert job.calls["MPI_Bcast", "over 64 MiB that are not contiguous"] == 1


def test_spawned_processes_need_not_have_the_library(host, tmp_path):
    job = Job("openmpi", [host], tmp_path, "spawn")
    assert job.finish().ways() == {"processes of another job"}


def test_the_library_may_be_linked(cluster, tmp_path):
    program, libraries = tmp_path / "program", ROOT / "build/release/lib"
    subprocess.run(["mpifort.openmpi", ROOT / "tests/mpi/bindings.F90", f"-L{libraries}",
                    f"-Wl,-rpath,{libraries}", "-lverbcast-openmpi", "-o", program],
                   check=True, cwd=tmp_path)
    job = Job("openmpi", add_hosts(cluster, 2), tmp_path, [program], prefix=())
    assert job.finish().by_multicast() == OPERATIONS


def test_the_results_are_right_while_it_calibrates(cluster, tmp_path):
    a, b = add_hosts(cluster, 2)
    env = {"VERBCAST_MPI": "auto", "STEPS": 19, "SAME_LAYOUTS": 1}
    job = Job("openmpi", [a, b, a], tmp_path, "mix", env).finish()
    assert job.ways() & {"multicast", "multicast was not faster"}


@both
def test_groups_are_joined_late_capped_and_left(cluster, tmp_path, flavour):
    job = Job(flavour, add_hosts(cluster, 2), tmp_path, "scarce_groups", {"VERBCAST_MPI_GROUPS": 2})
    assert job.finish().calls == {("MPI_Bcast", "multicast"): 3,
                                  ("MPI_Bcast", "VERBCAST_MPI_GROUPS are in use"): 1}


def test_repairs_are_served_while_the_root_computes_on_its_one_core(cluster, tmp_path):
    hosts = add_hosts(cluster, 3)
    hosts[0].offloads(False)
    for host in hosts[1:]:
        filter_udp(host, "numgen random mod 100 < 20 drop")
    assert Job("openmpi", hosts, tmp_path, "root_computes").finish().ways() == {"multicast"}


@both
def test_no_collective_hangs_when_multicast_stops_with_the_root_in_mpi_recv(
        cluster, tmp_path, flavour):
    a, b, c = hosts = add_hosts(cluster, 3)
    job = Job(flavour, [a, b, b, c], tmp_path, "multicast_stops")
    job.await_signal("ready")
    for host in hosts:
        filter_udp(host, "drop")
    (tmp_path / "cut").touch()
    job.await_signal("blocked")
    for host in hosts:
        filter_udp(host, DROP)
    assert job.finish().ways() == {"multicast", "multicast stopped"}
    assert job.said == ["using the host MPI: multicast has stopped arriving"]


def test_a_stopped_rank_is_waited_for_under_loss_and_multicast_goes_on(cluster, tmp_path):
    hosts = add_hosts(cluster, 4)
    hosts[0].offloads(False)
    for host in hosts:
        filter_udp(host, "numgen random mod 100 < 2 drop")
    job = Job("openmpi", hosts, tmp_path, "one_is_stopped")
    job.await_signal("stopping")
    pid = int((tmp_path / "pid").read_text())
    wait_until(lambda: ") T " in Path(f"/proc/{pid}/stat").read_text(), "the rank to stop")
    time.sleep(2)  # the fault itself
    os.kill(pid, signal.SIGCONT)
    assert job.finish().ways() == {"multicast"} and not job.said


@pytest.mark.parametrize("fault, reason", [
    ("deaf", "node 2: multicast from node [01] does not arrive"),
    ("no interface", "node 0: .*'nonsense'.*"),
    ("port taken", "node 1: .*4791.*")])
def test_all_use_the_host_mpi_if_one_cannot_multicast_and_rank_0_says_why_once(
        cluster, start, tmp_path, fault, reason):
    hosts = add_hosts(cluster, 3)
    if fault == "deaf":
        filter_udp(hosts[2], DROP)
    if fault == "port taken":
        hold = ("import socket; s = socket.socket(type=socket.SOCK_DGRAM); s.bind(('', 4791));"
                "print(flush=True); input()")
        start.program(hosts[1], ["python3", "-c", hold]).line()
    env = {"VERBCAST_INTERFACE": "nonsense" if fault == "no interface" else "", "SAME_LAYOUTS": 1}
    if fault == "deaf":
        env["VERBCAST_MPI_TIMEOUT_MS"] = 2000
    job = Job("openmpi", [*hosts, hosts[0]], tmp_path, "mix", env).finish()
    assert job.ways() - {"one node"} == {"multicast could not be set up"}
    assert len(job.said) == 1 and re.fullmatch(f"using the host MPI: {reason}", job.said[0])


def test_it_finds_the_subnet_that_all_share_beside_bridges_that_only_look_alike(cluster, tmp_path):
    hosts = add_hosts(cluster, 2)
    for number, host in enumerate(hosts):
        host.run(["ip", "-batch", "-"], f"""
            link add box0 mtu 9000 type veth peer name box1 mtu 9000
            address add 172.17.0.1/16 dev box0
            address add 192.168.{number}.1/24 dev box1
            link set box0 up
            link set box1 up""")
    assert Job("openmpi", hosts, tmp_path, "broadcast").finish().ways() == {"multicast"}


def test_one_rank_that_says_never_decides_for_all(cluster, tmp_path):
    script = '[ "$OMPI_COMM_WORLD_RANK" = 0 ] || export VERBCAST_MPI=NEVER; exec "$0" broadcast'
    # As a script, it gets its library by its launcher.
    argv = ["sh", "-c", script, built("mpi_scenarios_openmpi")]
    job = Job("openmpi", add_hosts(cluster, 2), tmp_path, argv).finish()
    assert job.ways() == {"multicast is switched off"}


def test_a_wrong_setting_is_named_and_the_job_goes_on(cluster, tmp_path):
    argv = ["sh", "-c", 'exec "$0" broadcast', built("mpi_scenarios_mpich")]
    job = Job("mpich", add_hosts(cluster, 2), tmp_path, argv, {"VERBCAST_MPI": "yes\x1b"}).finish()
    assert job.said == ["using the host MPI: VERBCAST_MPI takes auto, always or never, not 'yes?'"]


@pytest.mark.parametrize("value, reports, complaint", [
    ("False", False, ""), (" Yes\r", True, ""), ("loud", False, "not 'loud'")])
def test_the_report_is_switched_by_the_usual_words(host, tmp_path, value, reports, complaint):
    job = Job("openmpi", [host] * 2, tmp_path, "broadcast", {"VERBCAST_MPI_REPORT": value}).finish()
    assert bool(job.calls) == reports
    assert [line[-len(complaint):] for line in job.said] == ([complaint] if complaint else [])


def test_one_node_needs_no_multicast_and_the_library_may_be_preloaded_by_hand(host, tmp_path):
    env = {"LD_PRELOAD": ROOT / "build/release/lib/libverbcast-openmpi.so"}
    job = Job("openmpi", [host] * 2, tmp_path, "mix", env, prefix=())
    assert job.finish().ways() == {"one node"}


@pytest.mark.parametrize("scenarios, way", [("gpu_runtime mix", "a GPU runtime is loaded"),
                                            ("broadcast gpu_runtime mix", "multicast")])
def test_a_gpu_runtime_at_one_rank_leaves_the_buffers_to_the_host_mpi(
        cluster, tmp_path, scenarios, way):
    runtime = tmp_path / "libcuda.so.1"
    subprocess.run(["cc", "-shared", "-xc", "/dev/null", "-o", runtime], check=True)
    env = {"RUNTIME": runtime, "STEPS": 19, "SAME_LAYOUTS": 1}
    job = Job("openmpi", add_hosts(cluster, 2), tmp_path, scenarios, env)
    assert job.finish().ways() == {way}


def test_it_runs_over_soft_roce(roce, tmp_path):
    counter = ["cat", "/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts"]
    before = int(roce.guests[0].run(counter).stdout)
    job = Job("openmpi", roce.guests, tmp_path, "mix", {"STEPS": 19}, launcher=roce.host)
    assert job.finish().ways() == {"multicast"}
    sent = int(roce.guests[0].run(counter).stdout) - before
    assert sent * 1024 > job.bytes["MPI_Allgather", "multicast"] / 2 > 0


def test_a_program_without_mpi_runs_as_it_is_with_its_arguments_and_status(host):
    result = verbcast(host, "mpi", "--", "sh", "-c", 'echo "$@"; exit 7', "sh", "--json", "--",
                      "[a]", "", "-i", check=False)
    assert (result.returncode, result.stdout) == (7, "--json -- [a]  -i\n")
    assert "no sign of Open MPI or MPICH" in result.stderr
    missing = verbcast(host, "mpi", "--", "/no/such/program", check=False)
    assert missing.returncode == 1 and "cannot run '/no/such/program'" in missing.stderr
    assert verbcast(host, "mpi", check=False).returncode == 2

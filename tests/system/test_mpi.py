"""Unmodified programs under real mpirun, with both of Debian's MPIs."""

import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from mpi_jobs import (AUTO, COUNT, DROP, LIBRARY, OPERATIONS, Job, add_hosts, filter_udp,
                      multicast_bytes)
from programs import ROOT, VERBCAST, built, verbcast
from testbed import wait_until
from testbed.mpi import FLAVOURS

IDUP = "the communicator was little used"  # The way of a first small call after MPI_Comm_idup.
both = pytest.mark.parametrize("flavour", FLAVOURS)
# This host MPI sends a copy to each, so no load on the machine can make it the faster.
LINEAR = {**AUTO, "OMPI_MCA_coll": "^tuned"}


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
    assert job.by_multicast() == OPERATIONS and job.ways() <= {"multicast", "one node", IDUP}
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


def test_large_calls_take_multicast_where_links_are_the_limit_and_the_report_says_so(
        cluster, tmp_path):
    job = Job("openmpi", add_hosts(cluster, 4, 40), tmp_path, "sizes",
              {**LINEAR, "VERBCAST_MPI_REPORT": 1}).finish()
    assert job.report.items() >= {"ranks": 4, "nodes": 4, "min_bytes": 8192}.items()
    assert job.report["set_up_seconds"] > 0
    assert [(row["from_bytes"], row["calls"], row["bytes"], row["path"], row["reason"],
             row["estimated_seconds_saved"] > 0) for row in job.report["calls"]] == [
        (0, 2, 1004, "host", "too small to gain", False),
        (16384, 1, 20_000, "multicast", None, True), (262144, 1, 300_000, "multicast", None, True)]
    assert re.search(r"MPI_Bcast +256 KiB +1 +300000 +[\d.]+ +[\d.]+  multicast", job.errors)
    assert re.fullmatch(r"set-up took [\d.]+ s, and multicast saved an estimated [\d.]+ s",
                        job.said[-1])


def test_the_threshold_may_be_set_by_hand(cluster, tmp_path):
    job = Job("openmpi", add_hosts(cluster, 2), tmp_path, "sizes",
              {**AUTO, "VERBCAST_MPI_MIN_BYTES": 1000}).finish()
    assert job.calls == {("MPI_Bcast", "multicast"): 3, ("MPI_Bcast", "too small to gain"): 1}


def test_the_host_mpi_keeps_what_it_does_faster(cluster, tmp_path):
    hosts = add_hosts(cluster, 3)
    filter_udp(hosts[1], "ip daddr 224.0.0.0/4 limit rate over 500/second burst 20 packets drop")
    hosts[0].offloads(False)
    job = Job("openmpi", hosts, tmp_path, "broadcast broadcast", AUTO)
    assert job.finish().calls == {("MPI_Bcast", "multicast was not faster"): 2}


def test_two_ranks_stay_with_the_host_mpi(cluster, tmp_path):
    job = Job("openmpi", add_hosts(cluster, 2, 100), tmp_path, "broadcast broadcast", AUTO)
    assert job.finish().calls == {("MPI_Bcast", "multicast was not faster"): 2}


def test_multicast_that_becomes_slower_is_given_up_by_all_at_one_call(cluster, tmp_path):
    hosts = add_hosts(cluster, 4, 40)
    job = Job("openmpi", [hosts[0], *hosts], tmp_path, "multicast_slows", LINEAR)
    job.await_signal("ready")
    hosts[0].offloads(False)
    filter_udp(hosts[2], "ip daddr 224.0.0.0/4 limit rate over 500 kbytes/second drop")
    (tmp_path / "throttled").touch()
    assert job.finish().ways() == {"multicast", "multicast became slower"}
    assert job.said == ["using the host MPI: multicast has become slower"]


def test_communicators_of_the_same_processes_need_no_set_up(cluster, tmp_path):
    job = Job("openmpi", add_hosts(cluster, 4, 100), tmp_path, "short_lived", LINEAR).finish()
    assert job.calls == {("MPI_Bcast", "multicast"): 40}


def test_a_part_of_the_hosts_forms_its_group_when_it_pays_and_all_wait_anyway(cluster, tmp_path):
    job = Job("openmpi", add_hosts(cluster, 4, 100), tmp_path, "a_part_of_the_hosts", LINEAR)
    assert job.finish().calls == {("MPI_Bcast", "the communicator was little used"): 21,
                                  ("MPI_Barrier", "too small to gain"): 2,
                                  ("MPI_Bcast", "multicast"): 1}


def test_a_large_buffer_with_gaps_is_not_doubled(cluster, tmp_path):
    job = Job("openmpi", add_hosts(cluster, 2), tmp_path, "large_with_gaps",
              {**AUTO, "VERBCAST_MPI_MIN_BYTES": 1}).finish()
    assert job.calls == {("MPI_Bcast", "over 64 MiB that are not contiguous"): 1}


def test_spawned_processes_need_not_have_the_library(cluster, tmp_path):
    job = Job("openmpi", add_hosts(cluster, 2), tmp_path, "spawn")
    assert job.finish().ways() == {"processes of another job"}


def test_the_library_may_be_linked(cluster, tmp_path):
    program, libraries = tmp_path / "program", ROOT / "build/release/lib"
    subprocess.run(["mpifort.openmpi", ROOT / "tests/mpi/bindings.F90", f"-L{libraries}",
                    f"-Wl,-rpath,{libraries}", "-lverbcast-openmpi", "-o", program],
                   check=True, cwd=tmp_path)
    job = Job("openmpi", add_hosts(cluster, 2), tmp_path, [program], prefix=())
    assert job.finish().by_multicast() == OPERATIONS


def test_the_results_are_right_where_both_ways_are_mixed(cluster, tmp_path):
    a, b, c, d = add_hosts(cluster, 4, 100)
    job = Job("openmpi", [a, b, a, c, d], tmp_path, "mix", {**LINEAR, "SAME_LAYOUTS": 1}).finish()
    assert job.ways() >= {"multicast", "too small to gain"}


@both
def test_groups_are_shared_and_capped(cluster, tmp_path, flavour):
    job = Job(flavour, add_hosts(cluster, 3), tmp_path, "scarce_groups", {"VERBCAST_MPI_GROUPS": 2})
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
    job = Job(flavour, [a, b, b, c], tmp_path, "multicast_stops", {"SAME_LAYOUTS": 1})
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
    ("deaf", "node 2: multicast from node [01] does not arrive; check the VLAN .*"),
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
    assert ("MPI_Bcast" in job.errors) == reports
    assert ("making no report" in job.errors) == bool(complaint) and complaint in job.errors


def test_one_node_needs_no_multicast_and_the_library_may_be_preloaded_by_hand(host, tmp_path):
    env = {"LD_PRELOAD": LIBRARY.with_name("libverbcast-openmpi.so")}
    job = Job("openmpi", [host] * 2, tmp_path, "mix", env, prefix=())
    assert job.finish().ways() == {"one node"}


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
    assert (result.returncode, result.stdout, result.stderr) == (7, "--json -- [a]  -i\n", "")
    missing = verbcast(host, "mpi", "--", "/no/such/program", check=False)
    assert missing.returncode == 1 and "cannot run '/no/such/program'" in missing.stderr
    assert verbcast(host, "mpi", check=False).returncode == 2


def test_a_report_that_cannot_be_written_is_named_and_the_job_passes(host, tmp_path):
    job = Job("openmpi", [host], tmp_path, "broadcast",
              prefix=(VERBCAST, "mpi", "--report-file", "/no/such/file", "--")).finish()
    assert job.said == ["cannot write the report to '/no/such/file': No such file or directory"]

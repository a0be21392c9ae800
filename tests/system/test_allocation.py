"""`any` among real processes on several hosts."""

import signal

import pytest

from programs import json_lines, verbcast
from testbed import Cluster, wait_until

ONLY = "239.9.9.9"


def claim_the_only_address(node):
    # A long claim time, since the defender may be an emulated guest or short of a core.
    return verbcast(node, "send", "any", "--range", f"{ONLY}/32", "--claim-time", 0.5, "--json",
                    "-i", "eth0", input="", check=False)


def is_free(node):
    result = claim_the_only_address(node)
    if result.returncode == 0:
        return json_lines(result.stdout)[0]["group"] == ONLY
    assert result.returncode == 1 and f"the range {ONLY}/32 is full" in result.stderr
    return False


@pytest.mark.parametrize("snooping, loss", [(False, 0), (True, 0.05)])
def test_64_processes_on_8_hosts_get_64_groups(start, snooping, loss):
    with Cluster(snooping=snooping) as cluster:
        hosts = [cluster.add_host() for _ in range(8)]
        for host in hosts:
            host.lose(loss)
        members = [start.verbcast(host, "recv", "any", "--range", "239.9.9.0/24")
                   for _ in range(8) for host in hosts]
        groups = {member.event("joined")["group"] for member in members}
    assert len(groups) == 64
    assert all(group.startswith("239.9.9.") for group in groups)


def test_a_group_lives_from_first_join_to_last_leave(start):
    with Cluster(snooping=True) as cluster:
        a, b, c, stranger = (cluster.add_host() for _ in range(4))
        allocator = start.member(a, "send", "any", "--range", f"{ONLY}/32")
        assert not is_free(stranger)
        full = start.member(b, "recv", ONLY)
        send_only = start.member(c, "send", ONLY + ",qkey=7")
        allocator.stop()
        assert not is_free(stranger)
        full.stop(signal.SIGINT)
        assert not is_free(stranger)
        wait_until(lambda: ONLY not in cluster.multicast_groups(b), "the switch to forget it")
        send_only.stop(signal.SIGKILL)
        assert is_free(stranger)


def test_two_owners_meeting_after_a_partition_each_get_a_conflict(start, cluster):
    left, right = cluster.add_host(), cluster.add_host()
    cluster.partition([left], [right])
    owners = [start.member(node, "recv", "any", "--range", f"{ONLY}/32") for node in (left, right)]
    cluster.heal()
    assert [owner.event("conflict")["group"] for owner in owners] == [ONLY, ONLY]


def test_a_probe_that_cannot_leave_does_not_win_an_address(host):
    host.run(["nft", "-f", "-"], input="""table ip wall { chain out {
        type filter hook output priority 0; udp dport 4791 drop; }; }""")
    result = claim_the_only_address(host)
    assert result.returncode == 1 and "cannot use the control group" in result.stderr


def test_a_probe_that_the_hosts_own_queue_drops_does_not_either(host):
    host.run(["tc", "qdisc", "add", "dev", "eth0", "root", "pfifo", "limit", "0"])
    result = verbcast(host, "send", "any", "-i", "eth0", input="", check=False)
    assert result.returncode == 1 and "dropped before they leave this host" in result.stderr


def test_verbs_and_udp_members_respect_each_others_addresses(start, roce):
    for holder, claimer in ((roce.guests[0], roce.host), (roce.host, roce.guests[0])):
        member = start.member(holder, "send", ONLY)
        assert not is_free(claimer)
        member.stop()
        assert is_free(claimer)

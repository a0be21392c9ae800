"""Networks that drop multicast, forget it, or are otherwise as people really have them."""

import contextlib
import json
import signal
import subprocess
import sys

import pytest

from programs import VERBCAST, json_lines, verbcast
from surroundings import firewall
from test_team import run_team
from testbed import Cluster, wait_until
from transfers import DATA, GROUP, MIB, fill

PLAIN_MEMBER = """
import socket, sys
member = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
member.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP,
                  socket.inet_aton("239.9.9.9") + socket.inet_aton("10.77.0.1"))
sys.stdin.read()
"""


def copy(run, source, sender, receivers, group, put=()):
    """Returns what put has printed. Each get checks the file's hash."""
    gets = [run(node, "get", group, "-o", "/dev/null", "--timeout", 50) for node in receivers]
    putting = run(sender, "put", source, group, "--receivers", len(receivers), "--json",
                  "--timeout", 50, *put).end()
    for getting in gets:
        getting.end(0, "received")
    return json_lines(putting.output)


def relayed_in(events):
    return sorted(each["name"] for each in events if each.get("relayed") is True)


def sent_by(node, device="eth0"):
    link, = json.loads(node.run(["ip", "-json", "-stats", "link", "show", device]).stdout)
    return link["stats64"]["tx"]["bytes"]


@pytest.mark.parametrize("reached, group", [(0, GROUP), (2, GROUP), (0, "ff15::1:2")])
def test_those_that_multicast_does_not_reach_are_relayed(run, cluster, source, reached, group):
    fill(source, 8 * MIB)
    sender, *hosts = (cluster.add_host() for _ in range(6))
    for host in hosts[reached:]:
        cluster.pass_multicast(host, False)
    address = sender.ipv4 if group == GROUP else sender.ipv6
    events = copy(run, source, sender, hosts, f"{group},via={address}")
    assert relayed_in(events) == [host.name for host in hosts[reached:]]
    assert events[-1]["relayed"] == len(hosts) - reached
    assert sent_by(sender) < 2 * 8 * MIB


def test_a_running_copy_goes_to_relays_and_back_and_stat_shows_it(run, cluster, target):
    sender, first, second = (cluster.add_host() for _ in range(3))
    gets = [run(host, "get", GROUP, "-o", path)
            for host, path in ((first, "/dev/null"), (second, target))]
    putting = run(sender, "put", "-", GROUP, "--receivers", 2)
    putting.feed(DATA)
    cluster.pass_multicast(second, False)
    putting.until("is relayed: multicast does not reach it")
    gets[1].until("comes by relay")
    putting.feed(DATA)
    assert f"1 relayed: {second.name}" in verbcast(sender, "stat", "--interval", 0.1).stdout
    assert "it comes by relay" in verbcast(second, "stat", "--interval", 0.1).stdout
    cluster.pass_multicast(second, True)
    putting.until("is reached by multicast again")
    gets[1].until("multicast arrives again")
    putting.end(0, "; 1 by relay", DATA)
    gets[1].end()
    assert target.read_bytes() == 3 * DATA


def test_a_relay_that_is_killed_costs_the_others_nothing(run, cluster, tmp_path):
    sender, *hosts = (cluster.add_host() for _ in range(5))
    for host in hosts:
        cluster.pass_multicast(host, False)
    group = f"{GROUP},via={sender.ipv4}:5000"
    gets = {host: run(host, "get", group, "-o", tmp_path / host.name) for host in hosts}
    # No deadline helps: the closed port must show that it has ended.
    putting = run(sender, "put", "-", group, "--receivers", 4, "--deadline", 3600)
    putting.feed(8 * DATA)
    gets.pop(max(hosts, key=sent_by)).process.send_signal(signal.SIGKILL)
    putting.end(1, "failed: its process has ended", 8 * DATA)
    for host, getting in gets.items():
        getting.end()
        assert (tmp_path / host.name).read_bytes() == 16 * DATA


def test_via_works_across_a_router_and_by_name(run, cluster, source, tmp_path):
    sender, router, far = (cluster.add_host() for _ in range(3))
    cluster.partition([sender], [far])
    router.run(["sh", "-ec", """ip address add 10.78.0.1/24 dev eth0; cd /proc/sys/net/ipv4
        echo 1 > ip_forward; echo 0 | tee conf/all/send_redirects conf/eth0/send_redirects"""])
    far.run(["sh", "-ec", """ip -4 address flush eth0; ip address add 10.78.0.2/24 dev eth0
        ip route add default via 10.78.0.1"""])
    sender.run(["ip", "route", "add", "10.78.0.0/24", "via", router.ipv4])
    (tmp_path / "hosts").write_text(f"{sender.ipv4} source\n")
    far.run(["mount", "--bind", tmp_path / "hosts", "/etc/hosts"])
    assert relayed_in(copy(run, source, sender, [far], f"{GROUP},via=Source")) == [far.name]


def test_members_on_verbs_are_relayed_too(run, roce, source):
    sender, receiver = roce.guests
    group = f"239.1.4.1,via={sender.ipv4}"
    roce.cluster.pass_multicast(receiver, False)
    try:
        assert copy(run, source, sender, [receiver, roce.host], group)[-1]["relayed"] >= 1
    finally:
        roce.cluster.pass_multicast(receiver, True)


def test_a_team_relays_once_multicast_stops(start, cluster):
    hosts = [cluster.add_host() for _ in range(4)]

    @contextlib.contextmanager
    def without_multicast():
        for host in hosts:
            cluster.pass_multicast(host, False)
        yield

    assert {line.split()[0] for line in run_team(start, hosts, without_multicast)} == {"relayed"}


def test_members_keep_their_place_in_a_switch_whose_queries_do_not_reach_them(run, start, source):
    with Cluster(snooping=True) as cluster:
        sender, *hosts = (cluster.add_host() for _ in range(3))
        cluster.forget_members_after(5)
        listeners = [start.member(hosts[0], "recv", group) for group in ("239.1.2.4", "239.1.2.4",
                                                                         "ff15::4")]
        getting = run(hosts[1], "get", GROUP, "-o", "/dev/null")
        # It joins last, and the switch forgets it.
        with sender.popen([sys.executable, "-c", PLAIN_MEMBER], stdin=subprocess.PIPE):
            wait_until(lambda: "239.9.9.9" in cluster.multicast_groups(sender), "a plain member")
            wait_until(lambda: "239.9.9.9" not in cluster.multicast_groups(sender), "its end")
        assert {"239.1.2.4", "ff15::4"} <= cluster.multicast_groups(hosts[0])
        verbcast(sender, "send", "239.1.2.4", "hello", "-i", "eth0")
        assert listeners[0].texts(1) == ["hello"]
        putting = run(sender, "put", source, GROUP, "--receivers", 1, "--json").end()
        assert json_lines(putting.output)[-1]["relayed"] == 0
        getting.end()


def test_a_host_behind_a_port_with_a_small_mtu_gets_the_file(run, source):
    with Cluster(mtu=9000) as cluster:
        sender, *hosts = (cluster.add_host() for _ in range(4))
        sender.offloads(False)
        for host in hosts:
            host.offloads(False)
        cluster.set_port_mtu(hosts[1], 1500)
        events = copy(run, source, sender, hosts, GROUP)
    assert relayed_in(events) == [hosts[1].name]
    assert any("large ones do not" in each.get("reason", "") for each in events)


def test_behind_the_senders_firewall_get_names_the_port_to_open(run, cluster, source):
    sender, host = cluster.add_host(), cluster.add_host()
    firewall(sender, "input", "udp dport 5000 accept; meta l4proto udp drop")
    putting = run(sender, "put", source, GROUP, "--receivers", 1, "--json", "--timeout", 3)
    port = int(json.loads(putting.process.stdout.readline())["source"].split("#")[1]) & 0xffff
    getting = run(host, "get", GROUP, "-o", "/dev/null", "--timeout", 1.5)
    getting.end(3, f"it hears the sender at {sender.ipv4}, but its answers get no reply; "
                   f"a firewall there must let in UDP port {port}")
    putting.end(3, f"a firewall here must let in UDP port {port}")
    copy(run, source, sender, [host], GROUP, put=["--unicast-port", 5000])


@pytest.mark.parametrize("get, put, words", [
    (GROUP, None, "nothing at all was heard; if a sender runs, the network may drop multicast"),
    (GROUP + ",via=10.77.0.1", None, "no answer from 10.77.0.1 at UDP port 4794"),
    (GROUP, GROUP + ",qkey=7", "packets arrive, but with another Q_Key")])
def test_a_timeout_says_what_was_heard(run, cluster, source, get, put, words):
    sender, host = cluster.add_host(), cluster.add_host()
    if put:
        run(sender, "put", source, put, "--receivers", 1)
    run(host, "get", get, "-o", "/dev/null", "--timeout", 1).end(3, words)


@pytest.mark.parametrize("command", [["get", GROUP, "-o", "/dev/null"],
                                     ["put", "/dev/null", GROUP, "--receivers", 1]])
def test_a_timeout_with_no_interface_says_that_nothing_left_the_host(host, command):
    result = verbcast(host, *command, "--timeout", 0.3, check=False)
    assert result.returncode == 3 and "nothing left this host" in result.stderr


def add_first_choice(host, number):
    """Another NIC in the subnet, which leads nowhere, and which the routes prefer."""
    host.run(["sh", "-ec", f"""
        ip link add eth1 type veth peer name nowhere; ip link set nowhere up; ip link set eth1 up
        ip address add 10.77.0.{number}/24 dev eth1 noprefixroute
        ip route prepend 10.77.0.0/24 dev eth1
        cd /proc/sys/net/ipv4/conf; echo 1 > all/arp_ignore
        echo 0 | tee all/rp_filter eth0/rp_filter"""])


def test_every_packet_keeps_to_the_interface_that_was_named(run, start, cluster, source):
    hosts = [cluster.add_host() for _ in range(3)]
    for number, host in enumerate(hosts):
        host.run(["sh", "-c", "echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6"])
        add_first_choice(host, 100 + number)
    copy(run, source, hosts[0], hosts[1:], GROUP)

    @contextlib.contextmanager
    def with_lifelines():
        wait_until(lambda: hosts[0].run(["ss", "-Hnt"]).stdout, "a lifeline")
        yield

    assert [line.split()[0] for line in run_team(start, hosts, with_lifelines)] == ["passed"] * 3
    assert [sent_by(host, "eth1") for host in hosts] == [0, 0, 0]
    hosts[0].run(["sh", "-c", "echo 1 > /proc/sys/net/ipv4/conf/eth0/rp_filter"])
    result = verbcast(hosts[0], "doctor", "-i", "eth0", check=False)
    assert result.returncode == 1 and "the strict filter drops even neighbours" in result.stdout


def test_auto_passes_over_a_bridge_that_leads_to_no_other_host(host):
    host.delete_interface()
    host.run(["ip", "-batch", "-"], """
        link add docker0 type bridge
        link add veth1a2b master docker0 up type veth peer name guest
        link set guest up
        address add 172.17.0.1/16 dev docker0
        link set docker0 up""")
    host.create_interface()
    chosen = verbcast(host, "interfaces", "-i", "auto", "--json").stdout
    assert json.loads(chosen)["name"] == "eth0"


@pytest.mark.parametrize("group, family", [("232.1.2.3", "ipv4"), ("ff35::8000:1", "ipv6")])
def test_a_source_specific_join_names_its_source_to_the_switch(start, group, family):
    with Cluster(snooping=True) as cluster:
        wanted, other, host = (cluster.add_host() for _ in range(3))
        source = getattr(wanted, family)
        listener = start.member(host, "recv", f"{group},source={source}")
        wait_until(lambda: cluster.multicast_sources(host, group) == {source}, "the report")
        for node in (other, wanted):
            sent = verbcast(node, "send", group, node.name, "-i", "eth0")
        assert listener.texts(1) == [wanted.name]
        assert "no router serves unless receivers add ,source=" in sent.stderr


def test_a_port_that_is_taken_or_that_differs_from_via_is_named(run, host, source):
    group = f"{GROUP},via={host.ipv4}"
    run(host, "put", source, group, "--receivers", 1)
    again = [VERBCAST, "put", source, group, "--receivers", "1", "-i", "eth0"]
    assert "UDP port 4794 of 10.77.0.1" in host.run(again, check=False).stderr
    assert f"write via={host.ipv4}:5000" in host.run([*again, "--unicast-port", "5000"],
                                                     check=False).stderr

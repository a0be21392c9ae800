"""What real NICs do, as far as Soft-RoCE, a changed sysfs or a firewall rule can show it."""

import json

from programs import VERBCAST, built, json_lines, verbcast
from surroundings import after, changed, same_ipv4_id
from testbed import wait_until

GROUP = "239.1.2.3"


def beside_a_roce_nic(node):
    """As in a container, or with a NIC that cannot multicast: only sysfs shows the device."""
    link, = json.loads(node.run(["ip", "-json", "link", "show", "eth0"]).stdout)
    return after(f"""
        mount -t tmpfs sysfs /sys/class
        mkdir -p /sys/class/infiniband/bnxt_re0/ports/1
        mkdir -p /sys/class/net/eth0/device/infiniband/bnxt_re0
        echo Ethernet > /sys/class/infiniband/bnxt_re0/ports/1/link_layer
        echo {link["ifindex"]} > /sys/class/net/eth0/ifindex""")


def await_gid(guest, name):
    wait_until(lambda: '"verbs"' in verbcast(guest, "interfaces", "-i", name, "--json").stdout,
               f"the GID of {name}")


def test_beside_a_roce_nic_udp_fails_at_once_and_its_cure_works(start, cluster):
    node, other = cluster.add_host(), cluster.add_host()
    command = [*beside_a_roce_nic(node), VERBCAST, "recv", GROUP, "-i", "eth0", "--json"]
    refused = node.run(command, check=False)
    assert refused.returncode == 1
    assert "bnxt_re0" in refused.stderr and "VERBCAST_UDP_PORT=4793" in refused.stderr

    listener = start.program(node, command, {"VERBCAST_UDP_PORT": " 4793\r"})
    listener.event("joined")
    verbcast(other, "send", GROUP, "heard", "-i", "eth0", "--udp-port", 4793)
    assert listener.texts(1) == ["heard"]
    wrong = node.run(command, env={"VERBCAST_UDP_PORT": "roce"}, check=False)
    assert wrong.returncode == 2 and "VERBCAST_UDP_PORT" in wrong.stderr


def test_stat_shows_what_the_device_has_dropped(start, host, tmp_path):
    env = {"VERBCAST_INTERFACE": "eth0", "FAKE_DEVICE": "mlx5_roce", "FAKE_SYSFS": str(tmp_path)}
    assert start.program(host, [built("fake_echo_peer")], env).line() == "ready"
    counter = tmp_path / "ports/1/hw_counters/out_of_buffer"
    counter.write_text(f"{int(counter.read_text()) + 7}\n")
    reports = json_lines(verbcast(host, "stat", "--json").stdout)
    assert reports[0]["device_drops"] == {"out_of_buffer": 7}
    assert "by the device, for any program: out_of_buffer 7" in verbcast(host, "stat").stdout
    assert 'cause="out_of_buffer"} 7' in verbcast(host, "stat", "--prometheus").stdout


def ping(node):
    return verbcast(node, "ping", GROUP, "-i", "eth0", "--count", 1).stderr


def test_ping_finds_a_sender_too_large_for_a_roce_member(start, roce):
    for group, is_told in ((GROUP, True), (f"{GROUP},payload=1024", False)):
        members = [start.member(node, "recv", group) for node in (roce.guests[0], roce.host)]
        assert ("',payload=1024'" in ping(roce.host)) == is_told
        for each in members:
            each.stop()


def test_ping_finds_a_nic_that_numbers_its_segments_otherwise(start, roce):
    start.member(roce.guests[0], "recv", GROUP)
    assert "--no-udp-offload" not in ping(roce.host)
    with same_ipv4_id(roce.guests[0], roce.host):
        assert "--no-udp-offload" in ping(roce.host)


def test_a_vlan_with_a_smaller_mtu_than_its_port_limits_the_payload(start, roce):
    guest = roce.guests[0]
    with changed(guest, "ip link add link eth0 name eth0.6 mtu 1000 type vlan id 6;"
                 "ip address add 10.6.0.1/24 dev eth0.6; ip link set eth0.6 up",
                 "ip link delete eth0.6"):
        await_gid(guest, "eth0.6")
        member = start.member(guest, "recv", GROUP, "-i", "eth0.6")
        assert (member.joined["fabric"], member.joined["max_payload"]) == ("verbs", 512)
        member.stop()


def test_replies_follow_a_peer_to_its_new_mac_address(start, roce):
    asker, peer = roce.guests
    assert start.program(peer, [built("echo_peer")], {"VERBCAST_INTERFACE": "eth0"}).line()
    member = start.member(asker, "join", "239.77.0.1", "--no-loopback")

    def is_answered():
        member.type("anyone?")
        return member.event("message")["group"] is None

    wait_until(is_answered, "a reply")
    with changed(asker, "ip link set eth0 address 02:77:00:00:01:01",
                 f"ip link set eth0 address {asker.mac}"):
        member.stop()
        asker.run(["bash", "-c", f"echo > /dev/udp/{peer.ipv4}/9"])  # Any traffic teaches ARP.
        member = start.member(asker, "join", "239.77.0.1", "--no-loopback")
        wait_until(is_answered, "a reply to the new address")
    for node in (peer, roce.host):
        node.run(["ip", "neighbour", "flush", "dev", "eth0"])


def test_a_bonds_failover_is_an_outage_after_which_the_group_works(start, roce):
    guest = roce.guests[0]
    with changed(guest, """
            ip link add bond0 type bond mode active-backup fail_over_mac active
            for each in one two; do ip link add $each master bond0 type dummy; done
            ip address add 10.7.0.1/24 dev bond0; ip link set bond0 up
            rdma link add rxe1 type rxe netdev bond0""",
                 "rdma link delete rxe1; for each in bond0 one two; do ip link delete $each; done"):
        await_gid(guest, "bond0")
        member = start.member(guest, "recv", GROUP, "-i", "bond0")
        guest.run(["ip", "link", "set", "bond0", "type", "bond", "active_slave", "two"])
        assert "failed over" in member.event("lost")["reason"]
        member.event("joined")
        verbcast(guest, "send", GROUP, "after", "-i", "bond0")
        assert member.texts(1) == ["after"]
        member.stop()

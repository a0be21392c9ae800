"""What we put on the wire, as Wireshark reads it, and what we do with what others put there."""

import struct
import subprocess
import sys

import pytest

from programs import PATIENCE, VERBCAST, verbcast
from testbed import Cluster, wait_until

GROUP = "239.1.2.3"
CONTROL_GROUP = "239.255.47.91"


def tshark(capture, display_filter, *fields):
    columns = [word for field in fields for word in ("-e", field)]
    output = subprocess.run(["tshark", "-n", "-r", capture, "-Y", display_filter, "-T", "fields",
                             *columns], capture_output=True, text=True, check=True).stdout
    return [line.split("\t") for line in output.splitlines()]


@pytest.mark.parametrize("group, ip, hops, traffic_class", [
    (GROUP, "ip", "ttl", "dsfield"), ("ff15::1", "ipv6", "hlim", "tclass")])
def test_tshark_decodes_our_frames(cluster, tmp_path, group, ip, hops, traffic_class):
    host = cluster.add_host()
    host.offloads(False)
    with cluster.capture(tmp_path / "wire.pcap", "udp") as capture:
        verbcast(host, "send", group + ",qkey=0xb1b", "-i", "eth0", "hello", "again")
        verbcast(host, "send", group, "-i", "eth0", "--immediate", "0xa1b2c3d4", "--hop-limit", 5,
                 "--traffic-class", 104, "four")
    assert tshark(capture, "_ws.malformed", "frame.number") == []
    frames = tshark(capture, f"{ip}.dst == {group}", *(f"infiniband.{field}" for field in (
        "bth.opcode", "bth.padcnt", "bth.p_key", "bth.destqp", "bth.psn", "deth.q_key")),
        f"{ip}.{hops}", f"{ip}.{traffic_class}")
    assert [[int(value, 0) for value in frame] for frame in frames] == [
        [0x64, 3, 0xffff, 0xffffff, 0, 0xb1b, 1, 0],
        [0x64, 3, 0xffff, 0xffffff, 1, 0xb1b, 1, 0],
        [0x65, 0, 0xffff, 0xffffff, 0, 0x01234567, 5, 104]]


def test_verbs_keeps_to_the_hop_limit_and_traffic_class(roce, tmp_path):
    with roce.cluster.capture(tmp_path / "wire.pcap", "udp") as capture:
        verbcast(roce.guests[0], "send", GROUP, "-i", "eth0", "near")
        verbcast(roce.guests[0], "send", GROUP, "-i", "eth0", "--hop-limit", 5,
                 "--traffic-class", 104, "far")
    assert tshark(capture, f"ip.dst == {GROUP}", "ip.ttl", "ip.dsfield") == [
        ["1", "0x00"], ["5", "0x68"]]


def test_behind_a_snooping_switch_only_full_members_report_and_receive(start, tmp_path):
    groups = {GROUP, "ff15::1"}
    with Cluster(snooping=True) as cluster:
        nodes = [cluster.add_host(), *cluster.add_guests(1)]
        for sender, receiver in (nodes, reversed(nodes)):
            with cluster.capture(tmp_path / f"{sender.name}.pcap") as capture:
                speakers = {group: start.member(sender, "send", group) for group in groups}
                listener = start.member(receiver, "recv", *groups)
                listener.event("joined")
                wait_until(lambda: groups <= cluster.multicast_groups(receiver), "the reports")
                for group, speaker in speakers.items():
                    speaker.type("snooped")
                    assert listener.event("message")["group"] == group
                assert not groups & cluster.multicast_groups(sender)
                listener.stop()
                wait_until(lambda: not groups & cluster.multicast_groups(receiver), "the leaves")
            for group, *fields in ((GROUP, "igmp.maddr", "igmp.record_type"),
                                   ("ff15::1", "icmpv6.mldr.mar.multicast_address",
                                    "icmpv6.mldr.mar.record_type")):
                # One report may join a group, and leave another.
                reports = tshark(capture, f"{fields[0]} == {group}", "eth.src", *fields)
                joiners = {mac for mac, names, kinds in reports
                           if (group, "4") in zip(names.split(","), kinds.split(","))}
                assert joiners == {receiver.mac}


SEND_RAW = """
import socket, sys
s = socket.socket(socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET, socket.SOCK_DGRAM)
s.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
for packet in sys.argv[2:]:
    s.sendto(bytes.fromhex(packet), (sys.argv[1], 4791))
"""


def send_raw(node, address, *packets):
    node.run([sys.executable, "-c", SEND_RAW, address, *(packet.hex() for packet in packets)])


def frame(payload=b"data", opcode=0x64, flags=0, pkey=0xffff, qp=0xffffff, qkey=0x01234567):
    return struct.pack("!BBHIIII", opcode, flags, pkey, qp, 0, qkey, 1) + payload + bytes(4)


def test_malformed_and_foreign_packets_are_counted_and_dropped(cluster):
    host, stranger = cluster.add_host(), cluster.add_host()
    receiver = host.popen([VERBCAST, "recv", GROUP, "ff15::1", "-i", "eth0", "--count", "2"],
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert "joined" in receiver.stderr.readline() and "joined" in receiver.stderr.readline()
    send_raw(stranger, "ff15::1", frame())  # its ICRC is wrong
    verbcast(stranger, "send", "ff15::1", "six", "-i", "eth0")
    assert receiver.stdout.readline() == "six\n"
    send_raw(stranger, host.ipv4, frame())
    send_raw(stranger, CONTROL_GROUP, b"", frame(b"VCST\x01\x01\x00\x00junk"), frame(b""))
    send_raw(stranger, GROUP, b"", b"short", frame(b"odd"), frame(b"", flags=0x30),
             frame(b"", opcode=0x65), frame(opcode=0x04), frame(flags=1), frame(qp=5),
             frame(pkey=0x8001), frame(qkey=1), frame(qkey=2), frame(b"\xff" * 9000, opcode=0xff))
    verbcast(stranger, "send", GROUP, "four", "-i", "eth0")
    output, errors = receiver.communicate(timeout=PATIENCE)
    assert (output, receiver.returncode) == ("four\n", 0)
    # The unicast goes to one of the port's sockets, which may be the control group's.
    assert "dropped 10: malformed" in errors or "dropped 11: malformed" in errors
    assert "dropped 2: the sender has another Q_Key" in errors
    assert "dropped 1: the sender has another P_Key" in errors


def test_a_group_on_one_interface_is_not_heard_on_another(start, host):
    host.run(["ip", "-batch", "-"], input="""
        link add side type veth peer name other
        address add 10.78.0.1/24 dev side
        address add fd78::1/64 dev side nodad
        link set other up
        link set side up""")
    for group in (GROUP, "ff15::1"):
        here = start.member(host, "recv", group)
        there = start.member(host, "join", group, "-i", "side")
        there.type("side")
        assert there.texts(1) == ["side"]
        verbcast(host, "send", group, "eth0", "-i", "eth0")
        assert here.texts(1) == ["eth0"]


def test_udp_fills_a_jumbo_mtu(start):
    with Cluster(mtu=9000) as cluster:
        receiver = start.member(cluster.add_host(), "recv", GROUP)
        assert receiver.joined["max_payload"] == 8948
        verbcast(cluster.add_host(), "send", GROUP, "-i", "eth0", *["x" * 8948] * 9)
        assert receiver.texts(9) == ["x" * 8948] * 9

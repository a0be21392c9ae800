"""`verbs` on Soft-RoCE, `udp` on a plain host and rdma-core's own mckey, in one group."""

import contextlib
import json

import pytest

from programs import VERBCAST, built, json_lines, verbcast
from testbed import wait_until

GROUP = "239.1.2.3"


@pytest.mark.parametrize("group", [GROUP, "ff15::1:2,qkey=0xb1b"])
def test_verbs_and_udp_exchange_datagrams_both_ways(start, roce, group):
    members = [start.member(node, "join", group, "--no-loopback", "--immediate", 7)
               for node in (roce.guests[0], roce.host)]
    assert [member.joined["fabric"] for member in members] == ["verbs", "udp"]
    # Equal sizes make one segmented send, whose every IPv4 id the ICRC has to have foreseen.
    lines = [f"{number:03}" for number in range(130)] + ["", "odd", "x" * 1024]
    for speaker, listener in (members, reversed(members)):
        speaker.type("\n".join(lines))
        for line in lines:
            event = listener.event("message")
            assert (event["text"], event["immediate"]) == (line, 7)
            assert (event["group"], event["source"]) == (group, speaker.joined["source"])


def test_udp_replies_to_a_verbs_sender(start, roce):
    assert start.program(roce.host, [built("echo_peer")], {"VERBCAST_INTERFACE": "eth0"}).line()
    member = start.member(roce.guests[0], "join", "239.77.0.1", "--no-loopback")
    member.type("anyone?")
    assert {member.event("message")["group"] for _ in range(2)} == {"239.77.0.1", None}


def mckey(guest, *options):
    return ["mckey", "-m", GROUP, "-b", guest.ipv4, "-C", "10", "-S", "101", *options]


@contextlib.contextmanager
def multicast_route(guest):
    """mckey resolves its group, which takes a route."""
    guest.run(["ip", "route", "add", "224.0.0.0/4", "dev", "eth0"])
    yield
    guest.run(["ip", "route", "delete", "224.0.0.0/4", "dev", "eth0"])


def test_both_fabrics_hear_stock_mckey(start, roce):
    listeners = [start.member(node, "recv", GROUP) for node in (roce.guests[1], roce.host)]
    with multicast_route(roce.guests[0]):
        roce.guests[0].run(mckey(roce.guests[0], "-s"))
    for listener in listeners:
        for _ in range(10):
            event = listener.event("message")
            assert event["source"] == f"{roce.guests[0].ipv4}#{event['immediate']}"


@pytest.mark.parametrize("fabric", ["verbs", "udp"])
def test_stock_mckey_hears(start, roce, fabric):
    speaker = start.member(roce.guests[1] if fabric == "verbs" else roce.host, "send", GROUP)
    with multicast_route(roce.guests[0]):
        listener = start.program(roce.guests[0], ["stdbuf", "-oL", *mckey(roce.guests[0])])
        while listener.line() != "receiving data transfers":
            assert listener.process.poll() is None
    speaker.type("\n".join(["x" * 101] * 10))
    assert listener.wait() == 0
    assert "return status 0" in iter(listener.line, None)


def test_a_frame_too_large_for_a_device_does_not_stop_its_receiver(start, roce):
    guest, host = roce.guests[0], roce.host

    def set_mtu(mtu):
        guest.run(["ip", "link", "set", "eth0", "mtu", str(mtu)])
        wait_until(lambda: json.loads(verbcast(guest, "interfaces", "-i", "eth0", "--json").stdout)
                   ["rdma"]["mtu"] == (1024 if mtu > 1400 else 512), "the port's MTU")

    speaker = start.member(host, "send", GROUP)
    usual = start.member(guest, "recv", GROUP, "--count", 1)
    speaker.type("x" * 1448)
    assert usual.texts(1) == ["x" * 1448] and usual.wait() == 0

    def hears_again():
        speaker.type("after")
        return small.has_output()

    set_mtu(1000)  # The card still takes larger frames.
    try:
        small = start.member(guest, "recv", GROUP)
        for _ in range(3):
            speaker.type("x" * 1448)
        wait_until(hears_again, "the receiver with small buffers")
        assert small.texts(1) == ["after"]
        report, = json_lines(verbcast(guest, "stat", "--json", "--interval", 0.01).stdout)
        assert report["counters"]["dropped_too_large"] > 0 and small.stop() == 0
    finally:
        set_mtu(1500)
        guest.bring_up()  # Below 1280 it has lost its IPv6 addresses.
        guest.await_device()


def test_udp_on_a_roce_host_needs_another_port_and_local_works(start, roce):
    guest = roce.guests[0]
    refused = verbcast(guest, "recv", GROUP, "-i", "eth0", "--fabric", "udp", check=False)
    assert refused.returncode == 1 and "UDP port 4791 is taken" in refused.stderr
    receiver = start.member(guest, "recv", GROUP, "--fabric", "udp", "--udp-port", 5000)
    verbcast(roce.host, "send", GROUP, "elsewhere", "-i", "eth0", "--udp-port", 5000)
    assert receiver.texts(1) == ["elsewhere"]
    assert verbcast(guest, "join", "any", "--count", 1, input="local\n").stdout == "local\n"


def test_verbs_needs_no_root(roce):
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    result = roce.guests[0].run([*nobody, VERBCAST, "join", "any", "--count", "1", "-i", "auto"],
                                input="unprivileged\n")
    assert result.stdout == "unprivileged\n" and "(verbs" in result.stderr

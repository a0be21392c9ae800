"""Programs outlast their link, their address, their interface and their device."""

import hashlib
import json
import random
import signal
import threading
import time

import pytest

from programs import PATIENCE, built, json_lines, verbcast
from testbed import Guest, faults, wait_until

GROUP = "239.1.2.3"


def until(program, kind, **fields):
    """Skips messages, and nothing else."""
    deadline = time.monotonic() + PATIENCE
    while (event := json.loads(program.line()))["event"] != kind or any(
            event[key] != value for key, value in fields.items()):
        assert event["event"] == "message" and time.monotonic() < deadline, event
    return event


class Traffic:
    """Types a line into a program every 20 ms."""

    def __init__(self, program):
        self.text = "noise"
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run, args=[program])

    def _run(self, program):
        while not self._done.wait(0.02):
            program.type(self.text)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._done.set()
        self._thread.join()


@pytest.fixture(params=["udp", pytest.param("verbs", marks=pytest.mark.roce)])
def bed(request):
    """A victim and its peer."""
    if request.param == "verbs":
        roce = request.getfixturevalue("roce")
        return roce.guests[0], roce.host
    cluster = request.getfixturevalue("cluster")
    return cluster.add_host(), cluster.add_host()


def test_a_member_is_lost_and_joined_again_with_its_options(start, bed):
    victim, peer = bed
    member = start.member(victim, "join", "any,qkey=5", "--no-loopback", "--claim-time", 0.2)
    group = member.joined["group"]
    talker = start.member(peer, "join", group, "--no-loopback")
    with Traffic(talker) as traffic:
        for fault in faults.faults_of(victim):
            with fault(victim):
                assert until(member, "lost")["group"] == group
                member.type(f"typed during {fault.__name__}")
            again = until(member, "joined")
            assert (again["group"], again["qkey"]) == (group, 5)
            traffic.text = f"after {fault.__name__}"
            until(member, "message", text=traffic.text, source=talker.joined["source"])
            member.type("mine")
            assert until(talker, "message", text="mine")["source"] == again["source"]
    assert talker.stop() == 0
    # It still defends its address, on a control group that went through the same.
    taken = verbcast(peer, "recv", "any", "-i", "eth0", "--range", group.split(",")[0] + "/32",
                     "--claim-time", 5, "--count", 0, check=False)
    assert "is full" in taken.stderr
    member.stop()
    assert "mine" not in "".join(iter(member.line, None))


def test_streams_in_both_directions_miss_nothing(start, bed, tmp_path):
    victim, peer = bed
    patient = ("--deadline", 120)
    copies = {node: "/tmp/copy" if isinstance(node, Guest) else tmp_path / node.name
              for node in bed}
    pairs = []
    for number, (sender, receiver) in enumerate([(victim, peer), (peer, victim)]):
        group = f"239.1.2.{number + 10}"
        getting = start.member(receiver, "get", group, "-o", copies[receiver], *patient)
        putting = start.member(sender, "put", "-", group, "--receivers", 1, "--claim-time", 0.2,
                               *patient)
        pairs.append((putting, getting))
    ours = [pairs[0][0], pairs[1][1]]
    chance, sent = random.Random(1), ""

    def feed():
        nonlocal sent
        chunk = chance.randbytes(30_000).hex()
        sent += chunk + "\n"
        for putting, _ in pairs:
            putting.type(chunk)

    for _ in range(3):  # More than a pipe holds, so both transfers have begun.
        feed()
    for fault in faults.faults_of(victim):
        feed()
        with fault(victim):
            for program in ours:
                program.event("lost")
            feed()
        for program in ours:
            program.event("joined")
    for putting, getting in pairs:
        putting.process.stdin.close()
        assert putting.event("receiver")["confirmed"]
        assert getting.event("result")["bytes"] == len(sent)
        assert (putting.wait(), getting.wait()) == (0, 0)
    for node, copy in copies.items():
        digest = node.run(["sha256sum", str(copy)]).stdout.split()[0]
        assert digest == hashlib.sha256(sent.encode()).hexdigest()


def test_a_program_with_its_own_queue_pair_gets_the_new_values(start, roce):
    guest = roce.guests[1]
    chosen = [faults.address_removed, faults.device_deleted]
    program = start.program(guest, [built("example_own_queue_pair"), len(chosen) + 1],
                            {"VERBCAST_INTERFACE": "eth0"})
    assert program.line() == "hello"
    for fault in chosen:
        with fault(guest):
            pass
        assert program.line() == "hello"
    assert program.wait() == 0


def test_a_device_can_be_removed_under_ipv6_members_and_while_the_link_is_down(start, roce):
    guest = roce.guests[1]
    member = start.member(guest, "join", "ff15::7")
    with faults.device_deleted(guest):
        member.event("lost")
    member.event("joined")
    try:
        guest.run(["ip", "link", "set", "eth0", "down"])
        member.event("lost")
        guest.delete_device()
    finally:
        guest.bring_up()
        guest.create_device()
    member.event("joined")
    member.type("back")
    assert member.texts(1) == ["back"]


def test_what_had_arrived_before_a_flap_is_still_delivered(start, cluster):
    host, peer = cluster.add_host(), cluster.add_host()
    member = start.member(host, "recv", GROUP)
    member.process.send_signal(signal.SIGSTOP)
    verbcast(peer, "send", GROUP, "-i", "eth0", "early")
    with faults.cable_pulled(host):
        wait_until(lambda: "NO-CARRIER" in host.run(["ip", "link", "show", "eth0"]).stdout, "it")
    member.process.send_signal(signal.SIGCONT)
    verbcast(peer, "send", GROUP, "-i", "eth0", "late")
    events = [json.loads(member.line()) for _ in range(2)]
    while "joined" not in [event["event"] for event in events]:
        events.append(json.loads(member.line()))
    assert [event["event"] for event in events if "text" not in event] == ["lost", "joined"]
    report, = json_lines(verbcast(host, "stat", "--json", "--interval", 0.01).stdout)
    counters = report["counters"]
    assert counters["received"] + counters["dropped_not_joined"] == 2


def test_changes_that_do_not_matter_cause_no_event(start, host):
    member = start.member(host, "join", GROUP)
    host.run(["ip", "-batch", "-"], f"""
        address add 10.9.0.1/24 dev eth0
        address delete 10.9.0.1/24 dev eth0
        address delete {host.ipv6}/64 dev eth0
        link add other type veth peer name end
        link set other up
        link delete other
        link set eth0 promisc on
    """)
    verbcast(host, "stat", "--interval", 0.01)  # It has read the kernel's news by now.
    member.type("undisturbed")
    assert member.texts(1) == ["undisturbed"]


def test_a_new_address_and_a_new_mtu_are_taken_up(start, host):
    member = start.member(host, "join", GROUP)
    host.run(["ip", "-batch", "-"], f"""
        address add 10.9.0.1/24 dev eth0
        address delete {host.ipv4}/24 dev eth0
    """)
    assert host.ipv4 in member.event("lost")["reason"]
    assert member.event("joined")["source"].startswith("10.9.0.1#")
    host.run(["ip", "link", "set", "eth0", "mtu", "1300"])
    assert "MTU" in member.event("lost")["reason"]
    assert member.event("joined")["max_payload"] == member.joined["max_payload"] - 200


def test_an_endpoint_that_was_given_an_address_waits_for_that_one(start, host):
    host.run(["ip", "address", "add", "10.9.0.1/24", "dev", "eth0"])
    member = start.member(host, "recv", GROUP, "-i", "10.9.0.1")
    host.run(["ip", "address", "delete", "10.9.0.1/24", "dev", "eth0"])
    member.event("lost")
    wait_until(lambda: "no interface has the name or address '10.9.0.1'" in verbcast(
        host, "stat", "--interval", 0.01).stdout, "an attempt")
    host.run(["ip", "address", "add", "10.9.0.1/24", "dev", "eth0"])
    assert member.event("joined")["source"].startswith("10.9.0.1#")


def test_an_outage_is_noticed_even_if_the_kernels_news_overflowed(start, host):
    member = start.member(host, "join", GROUP)
    member.process.send_signal(signal.SIGSTOP)
    host.run(["ip", "-batch", "-"], "".join(
        f"address add 10.8.{number // 250}.{number % 250 + 1}/32 dev lo\n"
        for number in range(2000)))
    with faults.interface_deleted(host):
        pass
    member.process.send_signal(signal.SIGCONT)
    member.event("lost")
    member.event("joined")
    member.type("back")
    assert member.texts(1) == ["back"]


def test_only_the_addresses_of_its_groups_family_matter(start, host):
    four, six = start.member(host, "join", GROUP), start.member(host, "join", "ff15::7")
    with faults.address_removed(host):
        four.event("lost")
        wait_until(lambda: "no network: an IPv4 group needs an IPv4 address" in verbcast(
            host, "stat", "--interval", 0.01).stdout, "an attempt")
    four.event("joined")
    host.run(["ip", "address", "delete", f"{host.ipv6}/64", "dev", "eth0"])
    assert host.ipv6 in six.event("lost")["reason"]
    assert six.event("joined")["source"].startswith("fe80:")
    host.bring_up()
    six.event("lost")
    assert six.event("joined")["source"].startswith(f"{host.ipv6}#")
    four.type("undisturbed")
    assert four.texts(1) == ["undisturbed"]


def test_a_stream_outlasts_a_smaller_mtu_until_its_deadline(start, cluster):
    sender, receiver = cluster.add_host(), cluster.add_host()

    def resize(program, mtu):
        sender.run(["ip", "link", "set", "eth0", "mtu", str(mtu)])
        wait_until(lambda: [report["groups"][0]["state"] for report in json_lines(verbcast(
            sender, "stat", "--json", "--interval", 0.01).stdout)] == ["joined"], "the new MTU")
        program.type("x" * 10_000)

    getting = start.member(receiver, "get", GROUP, "-o", "/dev/null", "--deadline", 120)
    putting = start.member(sender, "put", "-", GROUP, "--receivers", 1, "--deadline", 120)
    for mtu in (1400, 1500):
        resize(putting, mtu)
    putting.process.stdin.close()
    assert (putting.wait(), getting.wait()) == (0, 0)

    putting = start.member(sender, "put", "-", GROUP, "--receivers", 1, "--deadline", 0.3)
    sender.run(["ip", "link", "set", "eth0", "mtu", "1400"])
    assert putting.wait() == 1

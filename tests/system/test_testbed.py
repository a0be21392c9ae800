"""The test bed does to traffic and to commands what the other system tests assume."""

import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from subprocess import PIPE
from typing import Protocol

import pytest

import testbed
from testbed import Cluster, CommandError, Guest, Host, Node, wait_until

GROUP = "239.77.0.1"
GROUP6 = "ff05::77"

# Joins a group, and for each line of input prints how many datagrams have arrived so far.
LISTENER = """
import select, socket, struct, sys
group, index = sys.argv[1], socket.if_nametoindex("eth0")
family = socket.AF_INET6 if ":" in group else socket.AF_INET
s = socket.socket(family, socket.SOCK_DGRAM)
s.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
s.bind(("", 5000))
address = socket.inet_pton(family, group)
if family == socket.AF_INET:
    s.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, struct.pack("4s4xi", address, index))
else:
    s.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, struct.pack("16si", address, index))
count = 0
print(count, flush=True)
while True:
    if s in select.select([s, sys.stdin], [], [])[0]:
        s.recv(2048)
        count += 1
    elif sys.stdin.readline():
        print(count, flush=True)
    else:
        break
"""

# Sends 1,000-byte datagrams, as a number of calls that each carry a number of segments.
SENDER = """
import socket, sys
UDP_SEGMENT = 103
address, calls, segments = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
s = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM)
s.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
s.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, 1000)
for _ in range(calls):
    s.sendto(bytes(1000 * segments), (address, 5000))
"""


class Roce(Protocol):
    cluster: Cluster
    guests: list[Guest]
    host: Host


class Listener:
    def __init__(self, node: Node, group: str = GROUP) -> None:
        self.process = node.popen([sys.executable, "-Sc", LISTENER, group],
                                  stdin=PIPE, stdout=PIPE, text=True)
        read_line(self.process)

    def count(self) -> int:
        print(file=self.process.stdin, flush=True)
        return int(read_line(self.process))

    def wait_for(self, count: int) -> None:
        wait_until(lambda: self.count() >= count, f"{count} datagrams")


def read_line(process: subprocess.Popen[str]) -> str:
    assert process.stdout
    return process.stdout.readline().strip()


def send(node: Node, address: str, calls: int, segments: int = 1) -> None:
    node.run([sys.executable, "-Sc", SENDER, address, str(calls), str(segments)])


def packets_received(node: Node) -> int:
    return int(node.run(["cat", "/sys/class/net/eth0/statistics/rx_packets"]).stdout)


def udp_lengths(pcap: Path) -> list[int]:
    fields = subprocess.check_output(["tshark", "-nr", pcap, "-Tfields", "-eudp.length"])
    return [int(length) for length in fields.splitlines()]


@pytest.fixture
def network() -> Iterator[Cluster]:
    with Cluster() as cluster:
        yield cluster


def test_a_host_has_its_own_name_and_interfaces_and_runs_commands_in_place(
        network: Cluster, tmp_path: Path) -> None:
    host = network.add_host()
    shell = host.popen(["sh", "-c", "echo $$ $(hostname) $(ls /sys/class/net) $(pwd -P) $WORD"],
                       env={"WORD": "hello"}, cwd=tmp_path, stdout=PIPE, text=True)
    assert shell.communicate()[0] == f"{shell.pid} {host.name} eth0 lo {tmp_path} hello\n"
    assert "tentative" not in host.run(["ip", "address"]).stdout
    with pytest.raises(CommandError, match="(?s)stdout\nfirst.*stderr\nsecond"):
        host.run(["sh", "-c", "echo first; echo second >&2; exit 1"])


@pytest.mark.parametrize("ending", ["cluster.close()", "os.kill(os.getpid(), 9)"])
def test_even_orphaned_commands_end_with_the_cluster(ending: str) -> None:
    program = f"""if True:
        import os, testbed
        cluster = testbed.Cluster()
        cluster.add_host().popen(["sh", "-c", "sleep 600 & echo $!"]).wait()
        input()
        {ending}
        input()"""
    with subprocess.Popen([sys.executable, "-c", program], stdin=PIPE, stdout=PIPE, text=True,
                          cwd=Path(testbed.__file__).parents[1]) as owner:
        with open(os.pidfd_open(int(read_line(owner))), "rb") as ended:
            assert not select.select([ended], [], [], 0)[0]
            print(file=owner.stdin, flush=True)
            assert select.select([ended], [], [], 30)[0]


@pytest.mark.parametrize("end", ["sender", "receiver"])
def test_shaping_limits_either_direction_until_it_is_lifted(network: Cluster, end: str) -> None:
    nodes = {"sender": network.add_host(), "receiver": network.add_host()}
    listener = Listener(nodes["receiver"])

    def transfer_seconds() -> float:
        start, expected = time.monotonic(), listener.count() + 125
        send(nodes["sender"], GROUP, 125)
        listener.wait_for(expected)
        return time.monotonic() - start

    nodes[end].shape(mbit=1)
    assert 1 < transfer_seconds() < 3
    nodes[end].shape(None)
    assert transfer_seconds() < 1


def test_loss_strikes_single_datagrams_at_one_receiver(network: Cluster) -> None:
    sender, lossy, sound = (network.add_host() for _ in range(3))
    few, every = Listener(lossy), Listener(sound)
    lossy.lose(0.5)
    send(sender, GROUP, calls=1, segments=60)
    every.wait_for(60)
    survivors = few.count()
    assert 8 < survivors < 52
    lossy.lose(0)
    send(sender, GROUP, calls=1, segments=60)
    few.wait_for(survivors + 60)


def test_a_partition_separates_the_sides_until_it_is_healed(network: Cluster) -> None:
    sender, near, far = (network.add_host() for _ in range(3))
    same_side, other_side = Listener(near), Listener(far)
    network.partition([sender, near], [far])
    send(sender, far.ipv4, 1)
    send(sender, GROUP, 10)
    same_side.wait_for(10)
    assert other_side.count() == 0
    assert "LOWER_UP" in far.run(["ip", "link", "show", far.interface]).stdout
    network.heal()
    send(sender, far.ipv4, 1)
    send(sender, GROUP, 10)
    same_side.wait_for(20)
    assert other_side.count() == 11


@pytest.mark.parametrize("group", [GROUP, GROUP6])
def test_a_snooping_switch_forwards_a_group_to_its_members_alone(group: str) -> None:
    with Cluster(snooping=True) as cluster:
        sender, member, outsider = (cluster.add_host() for _ in range(3))
        send(sender, group, 50)
        listener = Listener(member, group)
        wait_until(lambda: group in cluster.multicast_groups(member), "the join")
        send(sender, group, 50)
        listener.wait_for(50)
        assert packets_received(outsider) < 50
        listener.process.communicate()
        wait_until(lambda: group not in cluster.multicast_groups(member), "the leave")


def test_a_capture_holds_each_matching_frame_once(network: Cluster, tmp_path: Path) -> None:
    sender, receiver = network.add_host(), network.add_host()
    with network.capture(tmp_path / "frames.pcap", filter="udp") as pcap:
        send(sender, GROUP, calls=1, segments=10)
        sender.offloads(False)
        send(sender, GROUP, calls=1, segments=10)
        send(sender, receiver.ipv6, 20)
    assert udp_lengths(pcap) == [10008] + [1008] * 30


def test_a_guest_command_has_live_pipes_signals_and_an_exit_code(roce: Roce) -> None:
    # Unlike `read`, `wait` notices a signal that came just before it.
    script = ('sleep 600 & trap "kill $!; echo caught >&2; exit 7" INT; '
              'read -r line; echo "$line $WORD"; wait')
    shell = roce.guests[0].popen(["sh", "-c", script], env={"WORD": "there"},
                                 stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True)
    print("hello", file=shell.stdin, flush=True)
    assert read_line(shell) == "hello there"
    shell.send_signal(signal.SIGINT)
    assert shell.stderr and shell.stderr.readline() == "caught\n"
    shell.communicate(timeout=30)
    assert shell.returncode == 7


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_fatal_signal_ends_a_guest_command(roce: Roce, number: signal.Signals) -> None:
    guest = roce.guests[0]
    with guest.popen(["sh", "-c", "echo $$; exec sleep 600"], stdout=PIPE, text=True) as sleeper:
        pid = read_line(sleeper)
        sleeper.send_signal(number)
        assert sleeper.wait(30) == -number
    wait_until(lambda: guest.run(["test", "-e", f"/proc/{pid}"], check=False).returncode, "its end")


def test_a_guest_reads_our_files_and_keeps_its_own(roce: Roce, tmp_path: Path) -> None:
    guest, ours, theirs = roce.guests[0], tmp_path / "ours", f"/tmp/theirs-{os.getpid()}"
    content = os.urandom(200_000).hex()
    ours.write_text(content)
    assert guest.run(["cat", ours]).stdout == content
    assert guest.run(["tee", theirs], input=content).stdout == content
    assert not os.path.exists(theirs)


def test_mckey_passes_datagrams_between_guests(roce: Roce) -> None:
    sender, receiver = roce.guests
    mckey = ["stdbuf", "-oL", "mckey", "-m", GROUP, "-C", "10", "-b"]
    with receiver.popen([*mckey, receiver.ipv4], stdout=PIPE, text=True) as receiving:
        try:
            assert receiving.stdout and "receiving data transfers\n" in receiving.stdout
            sender.run([*mckey, sender.ipv4, "-s"])
            assert receiving.wait(30) == 0
        finally:
            receiving.kill()

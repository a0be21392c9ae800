"""Keys, and what an encrypted transfer or MPI job shows to others on the network."""

import json
import re
import stat
import sys

import pytest

from mpi_jobs import Job, add_hosts
from programs import VERBCAST, json_lines, verbcast
from test_wire import tshark
from testbed import Cluster, wait_until
from transfers import DATA, GROUP, OLD, under_way

SECRET = b"attack at dawn! "
ROCE_HEADERS = 20

# Sends each line of its input, in hexadecimal, to the group.
RESEND = f"""
import socket, sys, time
out = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
out.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
for line in sys.stdin:
    out.sendto(bytes.fromhex(line), ("{GROUP}", 4791))
    time.sleep(0.0002)
"""


def new_key(node, path):
    node.run(["sh", "-c", 'umask 022; "$0" keygen >"$1"', VERBCAST, path])
    return path


@pytest.fixture
def key(host, tmp_path):
    return new_key(host, tmp_path / "key")


def frames(capture, which):
    return [bytes.fromhex(payload) for payload, in tshark(capture, which, "udp.payload")]


def counted(node, counter):
    output = verbcast(node, "stat", "--json", "--interval", 0.01).stdout
    assert not re.search("[0-9a-f]{64}", output)
    return sum(stream["counters"][counter]
               for each in json_lines(output) for stream in each.get("streams", ()))


def test_keygen_makes_a_private_file_and_one_that_others_can_read_is_refused(host, key):
    assert re.fullmatch("[0-9a-f]{64}\n", key.read_text())
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    assert json.loads(verbcast(host, "keygen", "--json").stdout)["key"] not in key.read_text()
    key.chmod(0o644)
    for options, env in ((["--key-file", key], {}), ([], {"VERBCAST_KEY_FILE": str(key)})):
        result = verbcast(host, "get", GROUP, "-o", "/dev/null", *options, env=env, check=False)
        assert result.returncode == 1 and "chmod 600" in result.stderr


def test_send_says_that_a_key_does_not_cover_datagrams(host, key):
    result = verbcast(host, "send", GROUP, "x", env={"VERBCAST_KEY_FILE": str(key)})
    assert "datagrams are not encrypted" in result.stderr


@pytest.mark.parametrize("encrypted", [False, True])
def test_only_without_a_key_does_the_wire_show_data_and_names_also_between_relays(
        run, cluster, key, source, tmp_path, encrypted):
    source.write_bytes(SECRET * 20_000)
    sender, *hosts = (cluster.add_host() for _ in range(5))
    for each in hosts[1:]:
        cluster.pass_multicast(each, False)
    group = f"{GROUP},via={sender.ipv4}"
    # get takes its key from the environment, and put from its option.
    script = f'VERBCAST_LOG=trace VERBCAST_KEY_FILE={key if encrypted else ""} exec "$@" 2>>$LOG'
    with cluster.capture(tmp_path / "wire.pcap", "udp") as capture:
        gets = [run(each, "get", group, "-o", tmp_path / each.name, "--name", "incognito", "--json",
                    script=f"LOG={tmp_path}/log; {script}") for each in hosts]
        run(sender, "put", source, group, "--receivers", 4,
            *(["--key-file", key] if encrypted else [])).end(0, "3 by relay")
        for getting in gets:
            getting.end()
    assert all((tmp_path / each.name).read_bytes() == source.read_bytes() for each in hosts)
    wire = capture.read_bytes()
    assert len(wire) > 4 * source.stat().st_size
    assert [each in wire for each in (SECRET, b"incognito")] == [not encrypted] * 2
    digits, log = key.read_text().strip(), (tmp_path / "log").read_text()
    assert bytes.fromhex(digits) not in wire and digits not in log and "heartbeat" in log


def test_encrypted_pieces_pass_a_port_with_the_least_mtu_of_ipv6(run, key, source, target):
    source.write_bytes(DATA[:100_000])
    with Cluster(mtu=2450) as cluster:  # Half a packet would fit that port, but for its envelope.
        sender, narrow = cluster.add_host(), cluster.add_host()
        for each in (sender, narrow):
            each.offloads(False)
        cluster.set_port_mtu(narrow, 1280)
        with cluster.capture(source.with_name("wire.pcap"), "udp") as capture:
            getting = run(narrow, "get", "ff15::1:2", "-o", target, "--key-file", key)
            run(sender, "put", source, "ff15::1:2", "--receivers", 1, "--key-file", key).end(
                0, "large ones do not")
            getting.end()
        sizes = {int(size) for size, in tshark(capture, f"ipv6.dst == {narrow.ipv6}", "ipv6.plen")}
    assert target.read_bytes() == source.read_bytes()
    assert 600 < max(sizes) <= 1280 - 40


@pytest.mark.parametrize("keys, multicast, put_says, get_says", [
    (("key", "other"), True, "has another key", "has another key"),
    (("key", None), True, "has no key", "encrypts, and this member has no key"),
    ((None, "key"), False, "encrypts, and this member has no key", "has no key")])
def test_put_and_get_both_name_the_host_whose_key_differs(
        run, cluster, host, key, source, target, keys, multicast, put_says, get_says):
    new_key(host, key.with_name("other"))
    put_key, get_key = (["--key-file", key.with_name(name)] if name else [] for name in keys)
    sender = cluster.add_host()
    cluster.pass_multicast(host, multicast)
    group = GROUP if multicast else f"{GROUP},via={sender.ipv4}"
    putting = run(sender, "put", source, group, "--receivers", 1, *put_key,
                  script='VERBCAST_LOG=info exec "$@"')
    getting = run(host, "get", group, "-o", target, "--timeout", 1.5, *get_key)
    getting.end(3, f"{sender.ipv4} was heard that {get_says}")
    putting.until(f"{host.ipv4} was heard that {put_says}")
    assert target.read_bytes() == OLD


def test_altered_packets_are_counted_and_repaired(run, cluster, host, key, target):
    sender = cluster.add_host()
    for each in (sender, host):
        each.offloads(False)
    host.damage(50, 10)
    getting = run(host, "get", GROUP, "-o", target, "--key-file", key)
    putting = run(sender, "put", "-", GROUP, "--receivers", 1, "--key-file", key)
    putting.feed(DATA)
    wait_until(lambda: counted(host, "dropped_tampered") > 0, "the count")
    putting.end()
    getting.end()
    assert target.read_bytes() == DATA


def test_a_recorded_transfer_is_counted_by_its_receiver_and_gives_a_later_one_nothing(
        run, cluster, host, key, target, tmp_path):
    other = cluster.add_host()
    host.offloads(False)

    def resend(packets):
        other.run([sys.executable, "-c", RESEND], "".join(f"{each.hex()}\n" for each in packets))

    with cluster.capture(tmp_path / "all.pcap", "udp") as whole:
        with cluster.capture(tmp_path / "start.pcap", "udp") as start:
            putting, getting = under_way(run, host, target, ["--key-file", key],
                                         ["--key-file", key])
        resend(frames(start, f"ip.dst == {GROUP}")[:20])
        wait_until(lambda: counted(host, "dropped_replayed") > 0, "the count")
        putting.end()
        getting.end()

    target.write_bytes(OLD)
    late = run(host, "get", GROUP, "-o", target, "--key-file", key)
    resend(frames(whole, f"ip.src == {host.ipv4} && ip.dst == {GROUP}"))
    wait_until(lambda: counted(host, "packets") > 100, "the recording to be opened")
    late.process.terminate()
    late.end(1, "before any sender took this receiver")
    assert target.read_bytes() == OLD


def test_an_mpi_job_multicasts_only_sealed_packets_and_none_without_its_key(cluster, key, tmp_path):
    hosts = add_hosts(cluster, 2)
    env = {"VERBCAST_KEY_FILE": key, "STEPS": 30}
    with cluster.capture(tmp_path / "wire.pcap", "udp") as capture:
        assert Job("openmpi", hosts, tmp_path, "mix", env).finish().by_multicast()
    payloads = [each[ROCE_HEADERS:] for each in frames(capture, "udp")]
    assert {each[:2] for each in payloads if not each.startswith(b"VCST")} == {b"\xb8\x11"}

    key.chmod(0o644)
    job = Job("openmpi", hosts, tmp_path, "mix", env).finish()
    assert job.by_multicast() == set() and any("chmod 600" in line for line in job.said)

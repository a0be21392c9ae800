"""`verbcast rdma`: rdma-core's own tools, and our probe beside its transcript on Soft-RoCE."""

import ipaddress
import os
import re
import shutil
import tempfile

import pytest

from programs import ROOT, VERBCAST, built, sanitizable, verbcast
from rdma_symbols import LIBRARY, left_to
from test_interop import GROUP, multicast_route
from testbed import Cluster, faults, wait_until
from testbed.process import run

RDMA = [VERBCAST, "rdma", "--"]

SHARED_SCENARIOS = """devices getaddrinfo bind resolve options channels synchronous join regions
    handles queues capacities states multicast requests attachments buffers replies qkeys
    bad-receives bad-sends notices unattended shared-queue overrun block-self waiters lookups
    connections""".split()

VAGUE, LENGTH, PROTECTION = (f"local {kind} error"
                             for kind in ("QP operation", "length", "protection"))
# What Soft-RoCE says, and what we say. docs/librdmacm.md explains each.
DIFFERENCES = {
    "join: the zero address": ("-1 EINVAL", "MULTICAST_JOIN 0"),
    "join: an IPv6 group": ("-1 524", "MULTICAST_JOIN 0"),
    "join: hop limit": ("64", "1"),
    "options: the join's traffic class": ("0", "96"),
    "block-self: who hears what": ("EOPNOTSUPP",
                                   "first and second; the neighbour's; its own unicast"),
    "notices: one that is not solicited": ("-1 EAGAIN", "of the queue"),
    "bad-receives: a short buffer": (f"#7 {VAGUE}", f"#7 {LENGTH}"),
    "bad-receives: no room for the GRH": (f"#7 {VAGUE}", f"#7 {LENGTH}"),
    "bad-receives: a bad key": (f"#7 {VAGUE}", f"#7 {PROTECTION}"),
    "bad-receives: outside the region": (f"#7 {VAGUE}", f"#7 {PROTECTION}"),
    "bad-receives: a read-only region": (f"#7 {VAGUE}", f"#7 {PROTECTION}"),
    "bad-sends: a bad key": (f"#1 {VAGUE}", f"#1 {PROTECTION}"),
    "bad-sends: another domain's key": (f"#1 {VAGUE}", f"#1 {PROTECTION}")}


def probe(node, *scenarios, preset="release"):
    return [built("rdma_probe", preset), node.ipv4, *scenarios]


def transcript(node, result):
    lines = result.stdout.replace(node.ipv4, "SELF").splitlines()
    observations = dict(line.rsplit(": ", 1) for line in lines)
    assert len(observations) == len(lines)
    return observations


def observe(node, scenario, **options):
    """The transcript of one scenario on our library, without the scenario's name."""
    result = node.run([*RDMA, *probe(node, scenario)], **options)
    return {label.removeprefix(f"{scenario}: "): value
            for label, value in transcript(node, result).items()}


def test_the_probe_sees_what_it_sees_on_soft_roce_but_for_the_documented_differences(roce):
    transcripts = []
    for node, prefix in ((roce.guests[0], []), (roce.host, RDMA)):
        with multicast_route(node):
            result = node.run([*prefix, *probe(node, *SHARED_SCENARIOS)], timeout=300)
        transcripts.append(transcript(node, result))
    real, ours = transcripts
    assert list(real) == list(ours) and len(real) > 200
    assert {label: (real[label], ours[label]) for label in real
            if real[label] != ours[label]} == DIFFERENCES


@pytest.mark.parametrize("preset", ["release", "asan", "tsan"])
def test_threads_share_its_objects(host, preset):
    # The other scenarios meet the library's own thread. One of them reads a buffer as it fills.
    others = [name for name in SHARED_SCENARIOS if name != "unattended"] + ["drained", "refusals"]
    library = ROOT / "build" / preset / "lib" / LIBRARY
    command = [*sanitizable("env"), f"LD_PRELOAD={library}",
               "ASAN_OPTIONS=verify_asan_link_order=0", "TSAN_OPTIONS=halt_on_error=1",
               *probe(host, "threads", *others, preset=preset)]
    with multicast_route(host):
        seen = transcript(host, host.run(command))
    assert seen["threads: arrived exactly once"] == "2000"
    assert seen["waiters: a leave waits for the acknowledgement"] == "true"


@pytest.mark.parametrize("scenario, expected", [
    ("cancel", {"a waiting thread is cancelled": "true"}),
    ("own-qkey", {"the high bit": "stands for the pair's own"}),
    ("drained", {"the event": "send queue drained", "completions meanwhile": "0",
                 "back in RTS": "#3 success, sent held"}),
    ("nulls", {"no completion queue": "null EINVAL", "no device": "-1 EINVAL",
               "no address": "-1 EINVAL", "no context": "null EINVAL"}),
    ("fork", {"the child uses what it inherited": "EBADF -1 EBADF",
              "it opens a listed device": "made",
              "the parent hears": "from the child 0"}),
    ("exhaustion", {"one queue pair too many": "null ENOMEM", "destroying their queue": "0",
                    "afterwards": "works", "descriptors, of which the id's channel has two": "2"})])
def test_a_scenario_that_has_no_counterpart(host, scenario, expected):
    assert observe(host, scenario) == expected


def test_ipv6_fills_the_whole_grh_area(host):
    assert observe(host, "ipv6", input=host.ipv6) == {
        "multicast": f"to all 6 40 17 {host.ipv6} ff15::7", "unicast": "to one"}


def test_what_is_not_covered_fails_with_one_line(host):
    result = host.run([*RDMA, *probe(host, "refusals")])
    *refused, afterwards = transcript(host, result).items()
    assert afterwards == ("refusals: afterwards", "all is well")
    assert {value.split()[-1] for _, value in refused} == {"EOPNOTSUPP"}
    calls = [label.removeprefix("refusals: ") for label, _ in refused if "again" not in label]
    assert re.findall("^verbcast: (.*) is not supported: .*", result.stderr, re.M) == calls
    assert len(result.stderr.splitlines()) == len(calls)


def test_no_call_on_our_objects_is_left_to_rdma_core():
    assert left_to(*(run(["cc", f"-print-file-name=lib{name}.so"]).stdout.strip()
                     for name in ("ibverbs", "rdmacm"))) == []


def test_its_core_never_loads_rdma_core_even_beside_a_real_device(roce):
    guest = roce.guests[0]
    # Python loads neither library, so the map shows whether we did.
    script = ("import ctypes; ctypes.CDLL(None).rdma_get_devices(None);"
              "print(open('/proc/self/maps').read())")
    maps = guest.run([*RDMA, "/usr/bin/python3", "-S", "-c", script]).stdout
    assert LIBRARY in maps and "libibverbs" not in maps and "librdmacm" not in maps
    listed = verbcast(guest, "rdma", "-i", "rxe0:1", "--", "ibv_devices").stdout
    assert listed.split()[5::2] == ["vc_eth0"]


def allocated(line):
    address = ipaddress.IPv6Address(line.split()[-1])
    return address.ipv4_mapped or address


def test_the_zero_address_allocates_a_group_and_defends_it_and_peers_reply(start, cluster):
    here, there = cluster.add_host(), cluster.add_host()
    only = {"VERBCAST_RDMA_RANGE": "239.9.9.9/32"}
    owner = start.program(here, [*RDMA, *probe(here, "own")], only)
    owner.type("0.0.0.0")
    assert owner.line() == "own: group: ::ffff:239.9.9.9"

    def rival(**variables):
        return observe(there, "allocate", input="0.0.0.0", env=only | variables)["event"]
    assert rival(VERBCAST_RDMA_CLAIM_MS="2000") == "MULTICAST_ERROR EADDRNOTAVAIL ::"
    owner.type("go on")
    assert observe(there, "visit", input="239.9.9.9") == {"heard": "welcome"}
    assert [owner.line() for _ in range(3)] == ["own: heard: knock", "own: then: thanks",
                                                "own: leave: 0"]
    assert rival() == "MULTICAST_JOIN 0 ::ffff:239.9.9.9"


@pytest.mark.parametrize("zero, network", [("0.0.0.0", "239.192.0.0/14"), ("::", "ff15::/16")])
def test_an_allocated_group_has_the_family_of_the_zero_address(host, zero, network):
    event = observe(host, "allocate", input=zero)["event"]
    assert allocated(event) in ipaddress.ip_network(network)


def test_a_queue_pair_outlasts_its_link_and_learns_of_its_device_going(start, host):
    program = start.program(host, [*RDMA, *probe(host, "outage")])

    def expect(*lines):
        assert [program.line() for _ in lines] == [f"outage: {line}" for line in lines]
    expect("ready: true")
    with faults.link_down(host):
        expect("port error: down", "meanwhile: #0 success, sent 0",
               "a new queue pair: null ENETDOWN")
    expect("port active: active", "it hears: back")
    host.delete_interface()
    expect("then: DEVICE_REMOVAL 0", "local catastrophic error: down")
    assert program.wait() == 0


def test_a_queue_pair_outlasts_its_address(start, host):
    program = start.program(host, [*RDMA, *probe(host, "readdress")])
    assert program.line() == "readdress: ready: true"
    with faults.address_removed(host):
        assert program.line() == "readdress: GID table change: active"
    program.type("it is back")
    assert program.line() == "readdress: it hears: back"
    assert program.wait() == 0


def test_sends_wait_for_a_slow_link_and_none_is_lost(cluster):
    sender, receiver = cluster.add_host(), cluster.add_host()
    sender.shape(20)
    sender.offloads(False)
    # The kernel counts them, since a receiver on a busy machine could lose some itself.
    receiver.run(["nft", "-f", "-"], """table netdev tally { chain arrivals {
        type filter hook ingress device eth0 priority 0; ip daddr 239.7.0.1 counter; }; }""")
    assert observe(sender, "burst") == {"completed": "1000"}
    wait_until(lambda: "packets 1000 " in receiver.run(["nft", "list", "ruleset"]).stdout,
               "every datagram")


@pytest.mark.parametrize("name, value, cause", [
    ("VERBCAST_RDMA_HOP_LIMIT", "256", "takes a number from 1 to 255, not '256'"),
    ("VERBCAST_RDMA_UDP_PORT", "47x", "takes a number from 1 to 65535, not '47x'"),
    ("VERBCAST_RDMA_CLAIM_MS", "0", "takes a number from 1 to 60000, not '0'"),
    ("VERBCAST_RDMA_RANGE", "nonsense", "VERBCAST_RDMA_RANGE: "),
    ("VERBCAST_INTERFACE", "eth7", "no interface has the name or address 'eth7'")])
def test_a_bad_setting_is_named(host, name, value, cause):
    result = host.run([*RDMA, "ibv_devices"], env={name: value}, check=False)
    assert result.returncode == 1 and cause in result.stderr


def test_the_port_hop_limit_and_traffic_class_reach_the_wire(cluster, host, tmp_path):
    marked = "udp dst port 5000 and ip[8] = 9 and ip[1] = 0x20"
    with cluster.capture(tmp_path / "frames", marked) as frames:
        verbcast(host, "rdma", "--udp-port", 5000, "--", *probe(host, "block-self"),
                 env={"VERBCAST_RDMA_HOP_LIMIT": "9"})
    assert b"second" in frames.read_bytes() and b"first" not in frames.read_bytes()


@pytest.fixture(scope="module")
def as_user():
    """The command from an installed tree that anyone may read, run with no privilege at all."""
    # Unless we are root, a host's root is only that of a user namespace, and a new one ends it.
    nobody = (["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
              if os.geteuid() == 0 else ["unshare", "--user"])
    with tempfile.TemporaryDirectory() as prefix:
        for part in ("src", "apps/cli", "shims/rdmacm"):
            run(["cmake", "--install", ROOT / "build/release" / part, "--prefix", prefix])
        run(["chmod", "-R", "a+rX", prefix])
        yield [*nobody, f"{prefix}/bin/verbcast", "rdma"]


def test_ibv_devices_and_ibv_devinfo_show_a_device_for_each_interface(host, as_user):
    listed = host.run([*as_user, "--", "ibv_devices"]).stdout.split()[5:]
    assert listed == ["vc_eth0", "007700fffe000001", "vc_lo", "020000fffe000001"]
    result = host.run([*as_user, "--", "ibv_devinfo", "-v", "-d", "vc_eth0"])
    shown = " ".join(result.stdout.split())
    for fact in ("state: PORT_ACTIVE", "active_mtu: 1024", "link_layer: Ethernet",
                 f"GID[ 0]: ::ffff:{host.ipv4}, RoCE v2", f"{host.ipv6}, RoCE v2"):
        assert fact in shown
    assert result.stderr == ""
    assert host.run([*as_user, "-i", "lo", "--", "ibv_devices"]).stdout.split()[5::2] == ["vc_lo"]


@pytest.mark.parametrize("waiting", [[], ["--events"]])
def test_ibv_ud_pingpong_runs_between_hosts(start, cluster, waiting):
    server, client = cluster.add_host(), cluster.add_host()
    pingpong = [*RDMA, "ibv_ud_pingpong", "--gid-idx=0", "--iters=100", "--chk", *waiting]
    serving = start.program(server, pingpong)
    wait_until(lambda: server.run(["ss", "-Hltn"]).stdout, "the server")
    assert "100 iters in" in client.run([*pingpong, server.ipv4]).stdout
    assert serving.wait() == 0


@pytest.mark.parametrize("program, options, words", [
    ("udaddy", "-c 2 -C 20", "return status 0"),
    ("ib_send_lat", "-c UD -R -s 1024 -n 100", "t_typical"),
    ("ib_send_bw", "-c UD -R -s 1024 -n 100", "MsgRate")])
def test_a_ud_program_finds_its_peer_through_librdmacm(start, cluster, program, options, words):
    server, client = cluster.add_host(), cluster.add_host()
    command = [*RDMA, program, *options.split()]
    serving = start.program(server, command)
    wait_until(lambda: server.run(["ss", "-Hltn"]).stdout, "the server")
    peer = ["-s", server.ipv4] if program == "udaddy" else [server.ipv4]
    assert words in client.run([*command, *peer]).stdout
    assert serving.wait() == 0


def test_rdma_cores_own_tests_of_devices_and_ud_pass(host, tmp_path):
    shutil.copytree("/usr/share/doc/rdma-core/tests", tmp_path / "tests")
    run(["gunzip", *tmp_path.glob("tests/*.gz")])
    chosen = [f"-k={each}" for each in ("test_device", "ud", "UD", "test_addr", "test_pd")]
    ran = host.run([*RDMA, "/usr/bin/python3", "tests/run_tests.py", "--dev=vc_eth0", *chosen],
                   cwd=tmp_path)
    total, skipped = map(int, re.search(r"Ran (\d+).*skipped=(\d+)", ran.stderr, re.S).groups())
    assert total - skipped >= 20


def start_mckey(start, node, prefix, options):
    """Returns once it has joined. It then sleeps for three seconds."""
    program = start.program(node, ["stdbuf", "-oL", *prefix, "mckey", *options.split()])
    count = int(re.search(r"-c (\d+)", options)[1]) if "-c " in options else 1
    joins = (line for line in iter(program.line, None) if line.startswith("mckey: joined"))
    program.groups = [next(joins).split()[3] for _ in range(count)]
    return program


def require_success(mckey):
    assert list(iter(mckey.line, None))[-3:] == ["data transfers complete", "test complete",
                                                 "return status 0"]
    assert mckey.wait() == 0


def test_mckey_runs_with_each_of_its_options(start, as_user):
    """All at once, since each run sleeps. A receiver ends only when it has had every message."""
    with Cluster(snooping=True) as cluster:
        here, there = cluster.add_host(), cluster.add_host()
        here.run(["ip", "route", "add", "239.1.0.2", "dev", "eth0"])
        prefix, near, far = [*as_user, "--"], f"-b {here.ipv4}", f"-b {there.ipv4}"
        cases = [
            (f"-m 239.1.0.1 {near}", f"-m 239.1.0.1 {far}"),
            ("-m 239.1.0.2", f"-m 239.1.0.2 {far} -o"),
            (f"-m 239.1.0.3 {near} -c 60 -C 60 -S 1024", f"-m 239.1.0.3 {far} -c 3 -C 20 -S 1024"),
            (f"-m 239.1.0.4 {near} -l -p 0x111 -S 1", f"-m 239.1.0.4 {far} -l -p 0x111 -S 1"),
            (f"-M ff15::5 {near}", f"-M ff15::5 {far}"),
            (f"-M ::ffff:239.1.0.6 {near}", f"-m 239.1.0.6 {far}"),
            (f"-m ff15::7 -b {here.ipv6}", f"-m ff15::7 -b {there.ipv6}")]
        all_runs = [start_mckey(start, here, prefix, receiver) for receiver, _ in cases]
        all_runs.append(start_mckey(start, here, prefix, f"-m 0.0.0.0 {near}"))
        group = allocated(all_runs[-1].groups[0])
        wait_until(lambda: str(group) in cluster.multicast_groups(here), "the switch")
        for sender in [sender for _, sender in cases] + [f"-m {group} {far}"]:
            all_runs.append(start_mckey(start, there, prefix, f"{sender} -s"))
        for options in ("-m 239.1.0.8", "-m 239.1.0.8 -s"):
            all_runs.append(start_mckey(start, there, [*as_user, "-i", "local", "--"], options))
        for mckey in all_runs:
            require_success(mckey)


@pytest.mark.parametrize("options, complaint", [
    ("-m 239.1.2.3", "no interface leads to 239.1.2.3; bind to an address"),
    ("-m 239.1.2.3 -b 10.77.0.1 -p 0x2", "Invalid argument"),
    ("-m 239.1.2.3 -b 10.77.0.1 -S 1025", "larger than active mtu 1024")])
def test_mckey_fails_where_it_would_on_roce(host, options, complaint):
    result = host.run([*RDMA, "mckey", *options.split()], check=False)
    assert result.returncode != 0 and complaint in result.stdout + result.stderr


def test_an_address_off_the_chosen_interface_is_named(host):
    result = verbcast(host, "rdma", "-i", "lo", "--", "mckey", "-m", GROUP, "-b", host.ipv4,
                      check=False)
    assert result.returncode != 0 and f"{host.ipv4} is not on lo" in result.stderr


def test_a_preloaded_mckey_talks_both_ways_with_a_stock_one(start, roce):
    (listening, speaking), host = roce.guests, roce.host
    inward, outward = f"-m {GROUP} -S 101", "-m 239.1.2.4 -S 101"
    with multicast_route(listening), multicast_route(speaking):
        all_runs = [start_mckey(start, host, RDMA, f"{inward} -b {host.ipv4}"),
                    start_mckey(start, listening, [], f"{outward} -b {listening.ipv4}"),
                    start_mckey(start, host, RDMA, f"{outward} -b {host.ipv4} -s"),
                    start_mckey(start, speaking, [], f"{inward} -b {speaking.ipv4} -s")]
        for mckey in all_runs:
            require_success(mckey)

"""ping and stat."""

import json
import re
import signal
from collections import Counter

import pytest

from programs import ROOT, VERBCAST, json_lines, verbcast
from testbed import faults, wait_until

GROUP = "239.1.2.3"


def ping(node, group, *arguments, interface="eth0"):
    return verbcast(node, "ping", group, "-i", interface, "--count", 2, "--interval", 0.1,
                    *arguments, check=False)


def members_found(start, node, group, count, *arguments):
    """The first answer of each, by source."""
    pinger = start.verbcast(node, "ping", group, "--interval", 0.1, "--timeout", 60, *arguments)
    found = {}
    while len(found) < count:
        answer = pinger.event("answer")
        found.setdefault(answer["source"], answer)
    assert pinger.stop() == 0
    return found


def stat(node, *arguments):
    return verbcast(node, "stat", "--interval", 0.05, *arguments)


def reports(node):
    return json_lines(stat(node, "--json").stdout)


@pytest.mark.parametrize("group, interface", [(GROUP, "eth0"), ("ff15::7", "eth0"),
                                              (GROUP, "local"), ("ff15::7", "local")])
def test_ping_finds_the_members_of_that_group_and_their_programs_see_nothing(
        start, cluster, group, interface):
    here = cluster.add_host()
    there = here if interface == "local" else cluster.add_host()
    full = start.member(there, "recv", group, "-i", interface)
    sender = start.member(here, "send", group, "-i", interface)
    start.member(there, "recv", "239.1.2.4", "ff15::8", "-i", interface)
    start.member(there, "recv", group, "-i", interface, "--ignore-pings")
    found = members_found(start, here, group, 2, "-i", interface)
    assert {source: (each["role"], each["host"], each["pid"], each["program"])
            for source, each in found.items()} == {
        full.joined["source"]: ("full", there.name, full.process.pid, "verbcast"),
        sender.joined["source"]: ("send_only", here.name, sender.process.pid, "verbcast")}
    assert all(0 < each["seconds"] < 60 for each in found.values())
    sender.type("first")
    assert full.texts(1) == ["first"]

    assert (full.stop(), sender.stop()) == (0, 0)
    result = ping(here, group, "--json", interface=interface)
    assert result.returncode == 1 and "no verbcast member" in result.stderr
    assert json_lines(result.stdout) == [
        {"event": "result", "pings": 2, "answers": 0, "members": 0}]


def test_ping_has_room_for_a_thousand_answers_at_once_on_a_stock_kernel(start, host):
    stock = {"LD_PRELOAD": str(ROOT / "build/release/lib/libstock_buffers.so")}
    member = start.member(host, "recv", GROUP)
    pinger = start.program(host, [VERBCAST, "ping", GROUP, "-i", "eth0", "--json", "--count", 1,
                                  "--interval", 60], stock)
    assert pinger.event("answer")["source"] == member.joined["source"]
    pinger.process.send_signal(signal.SIGSTOP)
    sockets = host.run(["ss", "-Hlunp", "src", host.ipv4]).stdout
    port = Counter(re.findall(rf":(\d+) .*pid={pinger.process.pid},", sockets)).most_common()[0][0]
    host.run(["/usr/bin/python3", "-c", f"""
import socket
for _ in range(1000):
    socket.socket(type=socket.SOCK_DGRAM).sendto(bytes(200), ("{host.ipv4}", {port}))"""])
    drops = re.findall(r",d(\d+)\)", host.run(["ss", "-Hlunm", "sport", port]).stdout)
    pinger.process.send_signal(signal.SIGCONT)
    assert set(drops) == {"0"}


def test_ping_works_between_verbs_and_udp_in_both_directions(start, roce):
    members = [start.member(node, "recv", GROUP) for node in (roce.guests[0], roce.host)]
    for node in (roce.guests[1], roce.host):
        assert set(members_found(start, node, GROUP, 2)) == {
            member.joined["source"] for member in members}


def test_ping_shows_members_that_cannot_hear_each_other(start, host):
    host.run(["sh", "-c", r"printf 'evil\033[2J' >/proc/sys/kernel/hostname"])
    start.member(host, "recv", GROUP)
    start.member(host, "recv", GROUP + ",qkey=0xb1b")
    wait_until(lambda: "different Q_Keys" in ping(host, GROUP).stderr, "both answers")
    result = ping(host, GROUP, "--interval", 0.5)
    assert re.search(r"evil\\x1b\[2J verbcast\[\d+\] full qkey=0xb1b: ping 1 in [\d.]+ ms",
                     result.stdout)


@pytest.mark.parametrize("arguments, status, words", [
    (["ping", "any"], 2, "needs a group's address"),
    (["ping", GROUP, "--interval", 0], 2, "at least 0.001"),
    (["ping", GROUP + ",pkey=0x8001"], 1, "P_Key"),
    (["ping", GROUP, "--timeout", 0.1], 3, "no verbcast member"),
    (["recv", "ff15::efff:2f5b"], 2, "keeps for itself"),
    (["stat", "--json", "--prometheus"], 2, "excludes"),
    (["stat"], 0, "no endpoint open")])
def test_what_cannot_be_seen_is_explained(host, arguments, status, words):
    result = verbcast(host, *arguments, check=False)
    assert result.returncode == status and words in result.stderr


@pytest.mark.parametrize("interface", ["eth0", "local"])
def test_stat_counts_by_group_and_by_cause(start, host, interface):
    member = start.member(host, "join", GROUP, "239.1.2.4", "--no-loopback", "-i", interface)
    member.event("joined")
    member.type("12345")
    verbcast(host, "send", GROUP + ",qkey=7", "-i", interface, "stranger")
    verbcast(host, "send", "239.1.2.4", "-i", interface, "a", "bc")
    member.texts(2)
    wait_until(lambda: reports(host)[0]["counters"]["dropped_wrong_qkey"] == 1, "the drop")
    report, = reports(host)
    assert (report["pid"], report["program"]) == (member.process.pid, "verbcast")
    assert [(each["group"], each["state"], each["counters"]) for each in report["groups"]] == [
        (GROUP, "joined", {"sent": 1, "sent_bytes": 5, "received": 0, "received_bytes": 0}),
        ("239.1.2.4", "joined", {"sent": 0, "sent_bytes": 0, "received": 2, "received_bytes": 3})]
    assert set(report["rates"].values()) == {0}
    text = stat(host).stdout
    assert "wrong_qkey 1" in text and "group 239.1.2.4 full joined" in text


def test_stat_watches_the_rates_of_a_busy_process_and_its_outage(start, host):
    start.member(host, "bench", "send", GROUP, "--seconds", 120, "--size", 100)
    watcher = start.program(host, [VERBCAST, "stat", "--watch", "--json", "--interval", 0.1])
    while not (rates := json.loads(watcher.line()).get("rates", {})).get("sent"):
        pass
    assert rates["sent_bytes"] == pytest.approx(100 * rates["sent"])
    with faults.link_down(host):
        while "eth0 is down" not in (report := json.loads(watcher.line())).get("outage", ""):
            pass
        assert report["groups"][0]["state"] == "joining" and report["counters"]["losses"] == 1
    assert watcher.stop() == 0


def test_stat_names_the_slowest_receiver_and_counts_repairs(start, cluster, tmp_path):
    sender, quick, lossy = (cluster.add_host() for _ in range(3))
    lossy.lose(0.2)
    start.member(quick, "get", GROUP, "-o", "/dev/null", "--name", "quick")
    slow = start.member(lossy, "get", GROUP, "-o", "/dev/null", "--name", 'slow "one"\x1b\n')
    start.member(sender, "put", "/dev/zero", GROUP, "--receivers", 2, "--max-rate", "20M",
                 "--deadline", 120)

    def stream(node):
        return reports(node)[0]["streams"][0]

    def repairs(node):
        return sum(stream(node)["counters"][key] for key in ("retransmissions", "parities"))

    wait_until(lambda: repairs(sender) > 0 and repairs(lossy) > 0, "repairs")
    assert stream(quick)["role"] == "receiver" and stream(sender)["receivers"] == 2
    assert stream(quick)["id"] == stream(lossy)["id"] == stream(sender)["id"]
    wait_until(lambda: any(each["lost"] and each["repairs"]
                           for each in stream(sender)["each_receiver"]), "a receiver's losses")
    slow.process.send_signal(signal.SIGSTOP)
    try:
        wait_until(lambda: stream(sender)["slowest"]["name"] == r'slow "one"\x1b\x0a'
                   and stream(sender)["rates"]["packets"] < 100, "the sender to stall")
        assert 'slowest of 2: slow "one"' in stat(sender).stdout
        assert reports(lossy) == [{"event": "silent", "pid": slow.process.pid}]
        metrics = stat(sender, "--prometheus").stdout
    finally:
        slow.process.send_signal(signal.SIGCONT)
    label = r'[a-z]+="([^"\\]|\\["\\])*"'
    samples = [line for line in metrics.splitlines() if not line.startswith("# TYPE ")]
    assert all(re.fullmatch(rf"verbcast_[a-z_]+(\{{{label}(,{label})*\}})? [\d.e-]+", line)
               for line in samples)
    assert len({line.rsplit(" ", 1)[0] for line in samples}) == len(samples)
    assert re.search(r'^verbcast_stream_slowest_packets_behind\{.*receiver="slow \\"one.* [1-9]',
                     metrics, re.MULTILINE)
    assert "# TYPE verbcast_endpoint_dropped_total counter" in metrics


def test_a_report_larger_than_a_sockets_buffer_arrives_whole(start, host):
    groups = [f"239.2.{number // 250}.{number % 250 + 1}" for number in range(3000)]
    member = start.member(host, "recv", *groups, "-i", "local")
    for _ in groups[1:]:
        member.event("joined")
    assert [each["group"] for each in reports(host)[0]["groups"]] == groups


def test_another_user_neither_sees_an_endpoint_nor_gets_its_report(start, roce):
    guest = roce.guests[0]
    start.member(guest, "recv", GROUP)
    name = re.search(r"verbcast/stat/\S+", guest.run(["cat", "/proc/net/unix"]).stdout)[0]
    script = ("import os, socket, sys; os.setuid(int(sys.argv[2]));"
              "s = socket.socket(socket.AF_UNIX); s.connect('\\0' + sys.argv[1]);"
              "print(len(s.recv(99)))")
    assert [guest.run(["python3", "-ISc", script, name, uid]).stdout
            for uid in ("1000", "0")] == ["0\n", "99\n"]
    assert reports(guest)[0]["fabric"] == "verbs"


def test_stat_gives_no_rate_for_what_was_counted_before_a_silence(start, host):
    member = start.member(host, "join", GROUP)
    member.type("once")
    member.texts(1)
    member.process.send_signal(signal.SIGSTOP)
    try:
        watcher = start.program(host, [VERBCAST, "stat", "--watch", "--json", "--interval", 0.1])
        watcher.event("silent")
    finally:
        member.process.send_signal(signal.SIGCONT)
    while (report := json.loads(watcher.line()))["event"] == "silent":
        pass
    assert report["counters"]["received"] == 1
    assert report["rates"] == report["groups"][0]["rates"] == {}


def test_stat_tells_apart_processes_of_another_pid_namespace(start, host):
    for _ in range(2):
        start.member(host, "recv", GROUP)
    metrics = host.run(["unshare", "--pid", "--fork", VERBCAST, "stat", "--prometheus"]).stdout
    assert len(set(re.findall(r"verbcast_endpoint_up\{.*", metrics))) == 2

"""The command line, as a script or a person at a terminal meets it."""

import base64
import os
import pty
import re
import signal
import subprocess
import tty

import pytest

from programs import PATIENCE, VERBCAST, json_lines, verbcast
from testbed import wait_until

GROUP = "239.1.2.3"


def send_bytes(host, data, *arguments):
    return subprocess.run(host.command([VERBCAST, "send", GROUP, *arguments]), input=data,
                          capture_output=True, timeout=PATIENCE)


def start_plain_receiver(host, count, stdout=subprocess.PIPE, *options):
    receiver = host.popen([VERBCAST, "recv", GROUP, "--count", str(count), *options],
                          stdout=stdout, stderr=subprocess.PIPE)
    assert b"joined 239.1.2.3" in receiver.stderr.readline()
    return receiver


def test_the_main_job_runs_between_hosts(start, cluster):
    a, b, c = (cluster.add_host() for _ in range(3))
    speaker = start.member(a, "send", "any")
    group = speaker.joined["group"]
    assert speaker.joined.items() >= {"mgid": f"::ffff:{group}", "qkey": 0x01234567,
                                      "fabric": "udp", "max_payload": 1448}.items()
    listeners = [start.member(node, "recv", group, "--count", 1) for node in (b, c)]
    speaker.type("hello")
    for listener in listeners:
        assert listener.event("message") == {"event": "message", "group": group, "text": "hello",
                                             "source": speaker.joined["source"]}
        assert listener.wait() == 0
    assert speaker.joined["source"].startswith(f"{a.ipv4}#")


def test_with_no_interface_nothing_leaves_the_host(start, cluster, tmp_path):
    host = cluster.add_host()
    with cluster.capture(tmp_path / "wire.pcap", "ip") as capture:
        receiver = start_plain_receiver(host, 1)
        verbcast(host, "send", GROUP, "private")
        assert receiver.communicate(timeout=PATIENCE)[0] == b"private\n"
    assert capture.stat().st_size == 24  # the file header


def test_lines_arrive_byte_for_byte(host):
    data = b"plain\n\nwindows\r\n\xef\xbb\xbf\x00\xff\x1b[2J\n" + b"x" * 65408 + b"\nunfinished"
    receiver = start_plain_receiver(host, 6)
    assert send_bytes(host, data).returncode == 0
    assert receiver.communicate(timeout=PATIENCE)[0] == data + b"\n"


def test_any_word_can_be_a_message(start, host):
    words = ["[a,b]", "++", "", "recv", "%%", "{}", "-5", "a b", "é", "--", "--json", "-i", "--"]
    expected = words[:9] + words[10:]
    receiver = start.member(host, "recv", GROUP)
    verbcast(host, "send", "-i", "eth0", GROUP, *words)
    assert receiver.texts(len(expected)) == expected


def test_json_has_base64_for_what_is_not_utf8(start, host):
    texts = ["naïve 😀", '"\\\x00\x1b\x7f\u009b']
    others = [b"\xff", b"a\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"cut \xe2\x82"]
    receiver = start.member(host, "recv", GROUP)
    send_bytes(host, b"\n".join([text.encode() for text in texts] + others), "-i", "eth0",
               "--immediate", "0xff")
    assert receiver.texts(2) == texts
    for data in others:
        event = receiver.event("message")
        assert (base64.b64decode(event["base64"]), event["immediate"]) == (data, 255)
        assert "text" not in event


def test_a_terminal_gets_control_bytes_escaped(host):
    master, terminal = pty.openpty()
    tty.setraw(terminal)
    receiver = start_plain_receiver(host, 2, terminal)
    verbcast(host, "send", GROUP, "two\nlines")
    send_bytes(host, "é\x1b]0;x\x07\r\x7f\u009b\u202e".encode() + b"\x9b\xff")
    receiver.communicate(timeout=PATIENCE)
    with open(master, "rb") as screen:
        shown = screen.readline() + screen.readline()
    os.close(terminal)
    assert shown.decode() == \
        "two\\nlines\né\\x1b]0;x\\x07\\r\\x7f\\xc2\\x9b\\xe2\\x80\\xae\\x9b\\xff\n"


def test_join_hears_itself_unless_told_not_to(start, host):
    loud = start.member(host, "join", GROUP)
    quiet = start.member(host, "join", GROUP, "239.1.2.4", "--no-loopback", "--count", 2)
    quiet.event("joined")
    quiet.type("from quiet")
    quiet.process.stdin.close()
    assert loud.texts(1) == ["from quiet"]
    loud.type("from loud")
    assert loud.texts(1) == quiet.texts(1) == ["from loud"]
    verbcast(host, "send", "239.1.2.4", "second group", "-i", host.ipv4)
    assert quiet.event("message")["group"] == "239.1.2.4"
    assert quiet.wait() == 0


def test_join_gets_all_of_its_own_long_input_back(host):
    text = "".join(f"line {number}\n" for number in range(100_000))
    assert verbcast(host, "join", GROUP, "--count", 100_000, input=text).stdout == text


def test_send_exits_only_when_all_has_left_a_slow_link(start, cluster):
    sender, receiver = cluster.add_host(), cluster.add_host()
    sender.shape(mbit=20)
    lines = [f"{number:01000}" for number in range(1000)]
    listener = start.member(receiver, "recv", GROUP)
    verbcast(sender, "send", GROUP, "-i", "eth0", input="\n".join(lines))
    sender.run(["ip", "link", "set", "eth0", "down"])
    assert listener.texts(len(lines)) == lines


def test_send_fails_if_the_hosts_own_queue_dropped_datagrams(host):
    host.shape(mbit=1, queue_bytes=4000)
    result = verbcast(host, "send", GROUP, "-i", "eth0", "--no-udp-offload", check=False,
                      input=("x" * 1000 + "\n") * 100)
    assert result.returncode == 1 and "lost before leaving this host" in result.stderr


def test_a_sender_learns_a_short_device_queue_and_bench_counts_only_what_left(start, cluster):
    sender, receiver = cluster.add_host(), cluster.add_host()
    sender.shape(mbit=20, queue_bytes=30_000)
    counting = start.member(receiver, "bench", "recv", GROUP)
    result = verbcast(sender, "bench", "send", GROUP, "--size", 1400, "--seconds", 0.5,
                      "-i", "eth0", "--no-udp-offload", "--json")
    assert json_lines(result.stdout)[1]["messages"] == counting.event("result")["messages"]
    assert "dropped 1: lost before leaving this host" in result.stderr


def test_a_send_buffer_that_has_shrunk_for_a_full_device_queue_grows_again(cluster):
    sender = cluster.add_host()
    sender.shape(mbit=20, queue_bytes=30_000)
    sender.popen([VERBCAST, "bench", "send", GROUP, "--size", "1400", "--seconds", str(PATIENCE),
                  "-i", "eth0", "--no-udp-offload"], stderr=subprocess.DEVNULL,
                 stdout=subprocess.DEVNULL)

    def buffer_sizes():
        return len(set(re.findall(r"\btb\d+", sender.run(["ss", "-Hanum"]).stdout)))

    wait_until(lambda: buffer_sizes() == 2, "the buffer to shrink")
    sender.shape(mbit=20)
    wait_until(lambda: buffer_sizes() == 1, "the buffer to grow")


@pytest.mark.parametrize("arguments, status", [
    (["recv", GROUP], 0),
    (["recv", GROUP, "--count", 1], 3),
    (["join", GROUP], 0),
    (["join", GROUP, "--count", 1], 3),
    (["recv", "any", "--claim-time", 30], 3),
])
def test_a_timeout_is_a_failure_only_if_something_was_still_asked_for(host, arguments, status):
    assert verbcast(host, *arguments, "--timeout", 0.2, input="", check=False).returncode == status


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("command", [["recv"], ["join"], ["send"], ["bench", "recv"]])
def test_a_signal_ends_a_command_cleanly(start, host, command, how):
    assert start.member(host, *command, GROUP).stop(how) == 0


def test_a_reader_that_is_stuck_does_not_defeat_a_signal(host):
    receiver = start_plain_receiver(host, 10)
    send_bytes(host, (b"x" * 60_000 + b"\n") * 3)
    wait_until(lambda: "pipe_write" in open(f"/proc/{receiver.pid}/wchan").read(), "a full pipe")
    receiver.terminate()
    assert receiver.wait(PATIENCE) == 0
    assert b"nothing reads the output" in receiver.communicate()[1]


def test_a_full_disk_is_an_error(host):
    result = host.run(["sh", "-c", '"$0" interfaces >/dev/full', VERBCAST], check=False)
    assert result.returncode == 1 and "No space left" in result.stderr


@pytest.mark.parametrize("arguments, status, words", [
    (["recv", "10.0.0.1"], 2, "10.0.0.1 is not a multicast address"),
    (["recv", "239.1.2"], 2, "'239.1.2' is not a group"),
    (["recv", "[ff15::1]"], 2, "'[ff15::1]' is not a group"),
    (["recv", "\x1b[2J"], 2, "\\x1b"),
    (["recv"], 2, "GROUP is required"),
    (["revc", GROUP], 2, "revc"),
    (["bench"], 2, "send"),
    ([], 2, "Usage"),
    (["recv", GROUP, "--cuont\x1b"], 2, "--cuont\\x1b"),
    (["recv", GROUP, "--count", "-1"], 2, "--count takes a whole number"),
    (["recv", GROUP, "--count", "1,000"], 2, "not '1,000'"),
    (["recv", GROUP, "--timeout", "0,5"], 2, "such as 5 or 0.25"),
    (["recv", GROUP, "--timeout", "nan"], 2, "--timeout takes seconds"),
    (["recv", GROUP, "-i", "--json"], 2, "--interface needs a value"),
    (["sa", "list", "--sa-timeout", 0], 2, "--sa-timeout takes seconds, at least 0.015"),
    (["recv", GROUP, "--fabric", "tcp"], 2, "verbs, udp or shm"),
    (["recv", "any", "--range", "10.0.0.0/8"], 2, "224.0.0.0/4"),
    (["recv", "any", "--range", "239.1.2.0"], 2, "not an address range"),
    (["bench", "recv", GROUP, "239.1.2.4"], 2, "239.1.2.4"),
    (["recv", GROUP, "-i", "eht0"], 1, "usable interfaces: lo (127.0.0.1), eth0 (10.77.0.1)"),
    (["recv", GROUP, "-i", "eth0", "--fabric", "verbs"], 1, "needs an RDMA device"),
    (["recv", "any:sa"], 1, "subnet administrator"),
    (["recv", GROUP + ",qkey=1", "239.1.2.4,qkey=2"], 1, "0x2, but this endpoint has 0x1"),
    (["send", GROUP, "-i", "eth0", "ok", "x" * 1449], 1,
     "message 2 has 1449 bytes, above the limit of 1448"),
    (["bench", "send", GROUP, "-i", "eth0", "--size", 1449], 1, "limit of 1448"),
])
def test_bad_input_is_named(host, arguments, status, words):
    result = verbcast(host, *arguments, check=False)
    assert (result.returncode, result.stdout) == (status, "")
    assert words in result.stderr and "\x1b" not in result.stderr


def test_a_line_above_the_limit_is_refused_without_waiting_for_its_end(start, host):
    receiver = start.member(host, "recv", GROUP)
    endless = '(echo first; cat /dev/zero) | "$0" send 239.1.2.3,payload=100 -i eth0'
    result = host.run(["sh", "-c", endless, VERBCAST], check=False)
    assert result.returncode == 1 and "line 2 is above the limit of 100 bytes" in result.stderr
    assert receiver.texts(1) == ["first"]


def test_bench_counts_what_was_sent(start, cluster):
    sender, receiver = cluster.add_host(), cluster.add_host()
    sender.shape(mbit=20)
    counting = start.member(receiver, "bench", "recv", GROUP)
    _, sent = json_lines(verbcast(sender, "bench", "send", GROUP, "--size", 1000, "--seconds", 0.2,
                                  "-i", "eth0", "--json").stdout)
    received = counting.event("result")
    assert received["messages"] == sent["messages"] > 100
    assert received["bytes"] == 1000 * received["messages"]
    assert sent["seconds"] >= 0.2 and received["seconds"] > 0
    assert counting.wait() == 0


@pytest.mark.parametrize("name", ["local", "auto"])
def test_one_host_needs_no_network_at_all(host, name):
    result = host.run(["unshare", "--net", VERBCAST, "join", "any", "-i", name, "--count", "1",
                       "--json"], input="x\n")
    joined, message = json_lines(result.stdout)
    assert (joined["fabric"], message["text"]) == ("shm", "x")


def test_local_may_use_udp_but_no_other_interface_may_use_shm(host):
    result = verbcast(host, "join", "any", "--fabric", "udp", "--count", 1, "--json", input="x\n")
    assert json_lines(result.stdout)[0]["fabric"] == "udp"
    result = verbcast(host, "recv", "any", "-i", "eth0", "--fabric", "shm", check=False)
    assert result.returncode == 1 and "stays on this host" in result.stderr


def test_senders_to_a_stopped_local_receiver_do_not_keep_others_from_a_healthy_one(start, host):
    """Root is not held to the limit on descriptors in flight."""
    def limited(*arguments):
        return ["setpriv", "--bounding-set=-sys_admin,-sys_resource", "--inh-caps=-all",
                "prlimit", "--nofile=64", VERBCAST, *arguments, "-i", "local", "--json"]

    stopped, healthy = (start.program(host, limited("recv", f"239.1.1.{last}")) for last in (1, 2))
    stopped.event("joined")
    healthy.event("joined")
    stopped.process.send_signal(signal.SIGSTOP)
    try:
        host.run(["sh", "-c", 'for each in $(seq 70); do "$@"; done; true', "-",
                  *limited("send", "239.1.1.1", "x")])
        host.run(limited("send", "239.1.1.2", "through"))
        assert healthy.texts(1) == ["through"]
    finally:
        stopped.process.send_signal(signal.SIGCONT)

"""put and get, as a script or a person at a terminal meets them."""

import contextlib
import fcntl
import os
import pty
import re
import signal
import subprocess
import tty

import pytest

from programs import PATIENCE, ROOT, VERBCAST, json_lines, verbcast
from surroundings import firewall
from testbed import wait_until
from transfers import DATA, GROUP, MIB, OLD, assert_alone_with, fill, in_own_mounts, under_way


@pytest.mark.parametrize("first", ["put", "get"])
def test_a_file_reaches_every_host_in_one_copy_whoever_starts(run, cluster, source, first):
    sender, *hosts = (cluster.add_host() for _ in range(4))
    put = ("put", source, GROUP, "--receivers", 3, "--json")
    if first == "put":
        putting = run(sender, *put)
        assert b'"joined"' in putting.process.stdout.readline()
    gets = [run(host, "get", GROUP, "-o", host.name, cwd=source.parent) for host in hosts]
    if first == "get":
        putting = run(sender, *put)
    *_, a, b, c, result = json_lines(putting.end().output)
    assert sorted((each["name"], each["source"].split("#")[0], each["confirmed"])
                  for each in (a, b, c)) == [(host.name, host.ipv4, True) for host in hosts]
    assert result.items() >= {"event": "result", "bytes": len(DATA), "confirmed": 3}.items()
    assert result["sent_bytes"] < 2 * len(DATA)
    for host, getting in zip(hosts, gets):
        assert getting.end(0, "received 1.0 MiB").output == b"" and "\r" not in getting.said
        assert (source.parent / host.name).read_bytes() == DATA


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_a_pipe_reaches_a_pipe_with_nothing_mixed_in(run, host, name):
    getting = run(host, "get", GROUP, "-o", name, "--json")
    putting = run(host, "put", "-", GROUP, "--receivers", 1)
    putting.feed(DATA)
    putting.process.stdin.close()
    assert getting.end().output == DATA
    assert [each["event"] for each in json_lines(getting.said)] == ["joined", "result"]
    assert putting.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("size", [0, 1, 256 * 1024])
def test_a_file_is_replaced_through_its_link_and_keeps_its_mode(run, host, source, target, size):
    os.truncate(source, size)
    target.chmod(0o640)
    link = source.with_name("a link, é")
    link.symlink_to(target)
    getting = run(host, "get", GROUP, "-o", link)
    run(host, "put", source, GROUP, "--receivers", 1).end(0, "1 of 1 receivers have")
    getting.end()
    assert_alone_with(DATA[:size], target)
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("name", ["/proc/version", "/sys/class/net/lo/address"])
def test_a_file_of_the_kernel_is_sent_whatever_size_it_claims(run, host, name):
    getting = run(host, "get", GROUP, "-o", "-")
    run(host, "put", name, GROUP, "--receivers", 1).end()
    assert getting.end().output.decode() == host.run(["cat", name]).stdout


def test_over_4_gib_pass_in_under_128_mib_of_memory(host, source):
    size = (4 << 30) + len(DATA)
    with source.open("r+b") as sparse:
        sparse.seek(4 << 30)
        sparse.write(DATA)
    # This bounds all the private memory that it maps, whether it touches it or not.
    limited = ["prlimit", f"--data={120 * MIB}", VERBCAST]
    ends = [host.popen([*limited, *arguments, "--json", "--deadline", "60"], stdout=subprocess.PIPE)
            for arguments in (["get", GROUP, "-o", "/dev/null"],
                              ["put", source, GROUP, "--receivers", "1"])]
    for end in ends:
        assert json_lines(end.communicate(timeout=10 * PATIENCE)[0])[-1]["bytes"] == size
        assert end.returncode == 0


def test_loss_in_both_directions_is_repaired(run, cluster, source):
    sender, *hosts = nodes = [cluster.add_host() for _ in range(4)]
    for node in nodes:
        node.lose(0.1)
    gets = [run(host, "get", GROUP, "-o", source.with_name(host.name)) for host in hosts]
    putting = run(sender, "put", source, GROUP, "--receivers", 3, "--json").end()
    assert json_lines(putting.output)[-1]["repairs"] > 0
    for host, getting in zip(hosts, gets):
        getting.end()
        assert source.with_name(host.name).read_bytes() == DATA


@pytest.mark.parametrize("options", [[], ["--no-udp-offload"]])
def test_a_stock_kernels_socket_buffers_lose_nothing(run, cluster, source, options):
    fill(source, 64 * MIB)
    sender, *hosts = (cluster.add_host() for _ in range(4))
    stock = {"LD_PRELOAD": str(ROOT / "build/release/lib/libstock_buffers.so")}
    gets = [run(host, "get", GROUP, "-o", "/dev/null", env=stock) for host in hosts]
    assert "rb425984" in hosts[0].run(["ss", "-Hanum"]).stdout
    putting = run(sender, "put", source, GROUP, "--receivers", 3, "--json", *options,
                  env=stock).end()
    assert json_lines(putting.output)[-1]["sent_bytes"] < 1.05 * 64 * MIB
    for getting in gets:
        getting.end()


@pytest.mark.parametrize("fabric, group", [
    ("verbs", "239.1.3.1"), ("udp", "239.1.3.2"), ("udp", "ff15::1:3")])
def test_a_mixed_group_gets_the_file_from_either_fabric(run, roce, fabric, group):
    guest, other = roce.guests
    sender, receiver = (other, roce.host) if fabric == "verbs" else (roce.host, other)
    data, patient = DATA[:300_000], ("--deadline", PATIENCE)
    gets = [run(node, "get", group, "-o", "-", *patient, script='"$@" | cksum')
            for node in (guest, receiver)]
    putting = run(sender, "put", "-", group, "--receivers", 2, *patient)
    assert f"({fabric}," in putting.end(0, "2 of 2", data).said and "(verbs," in gets[0].said
    expected = subprocess.run(["cksum"], input=data, capture_output=True).stdout
    assert [getting.end(0, "received").output for getting in gets] == [expected] * 2


@pytest.mark.parametrize("how, deadline, words", [
    (signal.SIGKILL, 2, "has fallen silent"), (signal.SIGINT, PATIENCE, "gave the transfer up"),
    (signal.SIGHUP, PATIENCE, "gave the transfer up")])
def test_a_sender_that_is_killed_leaves_the_old_file(run, host, target, how, deadline, words):
    putting, getting = under_way(run, host, target, get=("--deadline", deadline))
    putting.process.send_signal(how)
    getting.end(1, words)
    putting.end(-how if how == signal.SIGKILL else 1)
    assert_alone_with(OLD, target)


def test_put_finishes_for_the_rest_and_names_a_killed_receiver(run, host, target, tmp_path):
    killed = run(host, "get", GROUP, "-o", target, "--name", "unlucky")
    spared = run(host, "get", GROUP, "-o", tmp_path / "copy", "--name", "spared")
    putting = run(host, "put", "-", GROUP, "--receivers", 2, "--deadline", 2)
    putting.feed(DATA)
    killed.await_written(target.parent)
    killed.process.kill()
    putting.end(1, "1 of 2 receivers have", 8 * DATA)
    assert re.search(r"unlucky \(\S+\) failed: it stopped answering", putting.said)
    assert re.search(r"spared \(\S+\) has the file", putting.said)
    spared.end()
    assert (tmp_path / "copy").read_bytes() == 9 * DATA
    assert_alone_with(OLD, target)


def test_under_loss_a_killed_receiver_costs_the_others_nothing(run, cluster, source):
    fill(source, 12 * MIB)
    sender, *hosts = (cluster.add_host() for _ in range(6))
    for host in hosts:
        host.shape(100)
        host.lose(0.04)
    killed, *spared = (run(host, "get", GROUP, "-o", source.with_name(host.name)) for host in hosts)
    putting = run(sender, "put", source, GROUP, "--receivers", 5, "--deadline", 3)
    killed.await_written(source.parent)
    killed.process.kill()
    putting.end(1, "4 of 5 receivers have")
    for host, getting in zip(hosts[1:], spared):
        getting.end()
        assert source.with_name(host.name).read_bytes() == source.read_bytes()


def test_a_receiver_that_is_killed_and_started_again_counts_once_and_namesakes_twice(
        run, host, source):
    putting = run(host, "put", source, GROUP, "--receivers", 3, "--deadline", PATIENCE)
    get = (host, "get", GROUP, "-o", "/dev/null", "--name", "namesake")
    killed = run(*get)
    killed.until("found a sender")
    killed.process.kill()
    gets = []
    for _ in range(3):
        gets.append(run(*get))
        gets[-1].until("found a sender")
    putting.end(0, "3 of 3 receivers have")
    for getting in gets:
        getting.end()


def test_under_nohup_a_hangup_changes_nothing(run, host, target):
    putting, getting = under_way(run, host, target, script='trap "" HUP; exec "$@"')
    getting.process.send_signal(signal.SIGHUP)
    putting.end()
    getting.end()
    assert_alone_with(DATA, target)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_receiver_says_so_and_put_does_not_wait_for_input(run, host, target, how):
    putting, getting = under_way(run, host, target)
    getting.process.send_signal(how)
    getting.end(1, "interrupted during the transfer")
    assert putting.process.wait(PATIENCE) == 1
    putting.end(1, "failed: it was interrupted")
    assert_alone_with(OLD, target)


def test_a_receiver_that_goes_just_as_all_have_joined_is_named(run, host, source):
    # A full output holds put up, while its service thread lets receivers come and go.
    reading, writing = os.pipe()
    os.write(writing, b" " * fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ))
    putting = run(host, "put", source, GROUP, "--receivers", 2, "--json", stdout=writing)
    os.close(writing)
    gets = [run(host, "get", GROUP, "-o", "/dev/null", "--name", name) for name in "ab"]
    for getting in gets:
        getting.until("found a sender")
    gets[0].process.terminate()
    gets[0].end(1)
    with open(reading) as output:
        receivers = json_lines(output.read())[1:-1]
    assert [(each["name"], each["confirmed"]) for each in receivers] == [("a", False), ("b", True)]
    putting.end(1)


@pytest.mark.parametrize("size_is_known", [True, False])
def test_a_full_disk_fails_both_ends_and_keeps_the_old_file(run, host, source, size_is_known):
    folder = source.parent
    script = in_own_mounts(f'mount -t tmpfs -o size=64k none {folder} && cd {folder} && '
                           'echo old >file; "$@"; echo $?; ls -A; cat file')
    getting = run(host, "get", GROUP, "-o", "file", script=script)
    putting = run(host, "put", source if size_is_known else "-", GROUP, "--receivers", 1)
    putting.end(1, "failed: No space left", DATA)
    assert getting.end(0, "cannot write 'file': No space left").output == b"1\nfile\nold\n"


@pytest.mark.parametrize("whole", [True, False])
def test_without_unnamed_files_the_temporary_one_has_a_name_and_goes(run, host, target, whole):
    no_proc = in_own_mounts('mount -t tmpfs none /proc/$$/fd && exec "$@"')
    getting = run(host, "get", GROUP, "-o", target, script=no_proc)
    assert len(list(target.parent.glob(".verbcast-*"))) == 1
    if whole:
        run(host, "put", "-", GROUP, "--receivers", 1).end(data=DATA)
    else:
        getting.process.terminate()
    getting.end(0 if whole else 1)
    assert_alone_with(DATA if whole else OLD, target)


def test_a_closed_output_fails_both_ends(run, host, source):
    reading, writing = os.pipe()
    getting = run(host, "get", GROUP, "-o", "-", stdout=writing)
    os.close(reading)
    os.close(writing)
    run(host, "put", source, GROUP, "--receivers", 1).end(1, "failed: Broken pipe")
    getting.end(1, "Broken pipe")


def test_a_receiver_that_comes_too_late_fails_and_harms_nobody(run, host, target, source):
    putting, getting = under_way(run, host, target)
    run(host, "get", GROUP, "-o", source).end(1, "began without this receiver")
    putting.end()
    getting.end()
    assert source.read_bytes() == DATA
    assert_alone_with(DATA, target)


def test_a_receiver_comes_back_to_a_sender_that_was_silent_before_the_start(run, host, source):
    putting = run(host, "put", source, GROUP, "--receivers", 2, "--deadline", PATIENCE)
    early = run(host, "get", GROUP, "-o", "/dev/null", "--deadline", 2)
    early.until("found a sender")
    putting.process.send_signal(signal.SIGSTOP)
    early.until("waiting for another")
    putting.process.send_signal(signal.SIGCONT)
    putting.until("left before the start")
    run(host, "get", GROUP, "-o", "/dev/null").end()
    early.end()
    putting.end()


def test_both_ends_fail_when_the_interface_goes(run, host, target):
    putting, getting = under_way(run, host, target, ("--deadline", 2), ("--deadline", 2))
    host.run(["ip", "link", "delete", host.interface])
    assert putting.process.wait(PATIENCE) == 1
    getting.end(1)
    assert_alone_with(OLD, target)


def test_a_timeout_before_the_transfer_is_status_3(host, source, target):
    pipe = source.with_name("pipe")
    os.mkfifo(pipe)
    for arguments, words in ((["put", source, GROUP, "--receivers", 2], "timed out"),
                             (["put", pipe, GROUP, "--receivers", 1], "timed out"),
                             (["get", GROUP, "-o", target], "timed out"),
                             (["get", GROUP, "-o", pipe], "timed out while nothing reads")):
        result = verbcast(host, *arguments, "--timeout", 0.2, check=False)
        assert result.returncode == 3 and words in result.stderr, result
    assert_alone_with(OLD, target)


# --timeout is this signal, and so a test can choose its moment.
@pytest.mark.parametrize("json", [False, True])
def test_a_put_that_times_out_names_those_who_came(run, host, source, json):
    getting = run(host, "get", GROUP, "-o", "/dev/null", "--name", "punctual")
    putting = run(host, "put", source, GROUP, "--receivers", 2, *["--json"] * json)
    getting.until("found a sender")
    putting.process.send_signal(signal.SIGALRM)
    putting.end(3, "timed out with 1 of 2 receivers")
    if json:
        _, receiver, result = json_lines(putting.output)
        assert (receiver["name"], receiver["confirmed"]) == ("punctual", False)
        assert result.items() >= {"event": "result", "bytes": 0, "confirmed": 0}.items()
    else:
        assert "punctual (10.77.0.1#" in putting.said
    getting.until("waiting for another")
    getting.process.send_signal(signal.SIGALRM)
    getting.end(3, "timed out while waiting for another sender")


def test_a_get_that_times_out_says_how_far_it_came(run, cluster, source):
    sender, host, walled = (cluster.add_host() for _ in range(3))
    firewall(sender, "input", f"ip saddr {walled.ipv4} drop")
    getting, unheard = (run(node, "get", GROUP, "-o", "/dev/null") for node in (host, walled))
    run(sender, "put", source, GROUP, "--receivers", 3)
    getting.until("found a sender")
    getting.process.send_signal(signal.SIGALRM)
    getting.end(3, "timed out while the sender waited for its other receivers")
    wait_until(lambda: re.search(r'"reports":[1-9]', verbcast(walled, "stat", "--json").stdout),
               "a hello")
    unheard.process.send_signal(signal.SIGALRM)
    unheard.end(3, "but its answers get no reply")


@pytest.mark.parametrize("who", ["put", "get"])
def test_a_timeout_during_the_transfer_is_status_3_there(run, host, target, who):
    putting, getting = under_way(run, host, target)
    late, other = (putting, getting) if who == "put" else (getting, putting)
    late.process.send_signal(signal.SIGALRM)
    assert (late.process.wait(PATIENCE), other.process.wait(PATIENCE)) == (3, 1)
    assert_alone_with(OLD, target)


def test_a_stuck_reader_is_evicted_and_does_not_defeat_the_timeout(run, host, source):
    fill(source, 32 * MIB)  # more than get can take in before it first writes
    getting = run(host, "get", GROUP, "-o", "-")
    putting = run(host, "put", source, GROUP, "--receivers", 1, "--deadline", 2)
    putting.end(1, "failed: it stopped taking messages")
    getting.process.send_signal(signal.SIGALRM)
    assert getting.process.wait(PATIENCE) == 3
    getting.end(3, "timed out while nothing reads the output")


def test_a_rate_cap_is_never_exceeded(run, host, source):
    getting = run(host, "get", GROUP, "-o", "/dev/null")
    putting = run(host, "put", source, GROUP, "--receivers", 1, "--max-rate", "8M", "--json")
    result = json_lines(putting.end().output)[-1]
    # A busy machine can only make it longer. 8,000 bytes are for the pacer's burst of 3 ms, one
    # packet more, and the heartbeats before the start.
    assert len(DATA) < result["sent_bytes"] < 8e6 / 8 * result["seconds"] + 8000
    getting.end()


def test_a_put_that_is_cut_short_counts_only_what_arrived(run, host, source, target):
    fill(source, 8 * MIB)
    getting = run(host, "get", GROUP, "-o", target)
    putting = run(host, "put", source, GROUP, "--receivers", 1, "--max-rate", "5M", "--json")
    getting.await_written(target.parent)
    putting.process.terminate()
    result = json_lines(putting.end(1).output)[-1]
    assert result["bytes"] <= result["sent_bytes"] and result["bytes"] * 8 < 5e6 * result["seconds"]


def test_a_value_that_looks_like_an_option_may_follow_an_equals_sign(run, host, source):
    getting = run(host, "get", GROUP, "--output=--name", "--name", "-odd", cwd=source.parent)
    run(host, "put", source, GROUP, "--receivers", 1).end(0, "-odd (")
    getting.end()
    assert source.with_name("--name").read_bytes() == DATA


def test_a_terminal_gets_a_progress_bar_and_names_that_cannot_steer_it(run, host, source):
    name = os.fsdecode(b"evil\x1b[2J\r\n\xff")
    screens, terminals = zip(pty.openpty(), pty.openpty())
    for terminal in terminals:
        tty.setraw(terminal)
    ends = [run(host, "put", source, GROUP, "--receivers", 1, stderr=terminals[0]),
            run(host, "get", GROUP, "-o", "/dev/null", "--name", name, stderr=terminals[1])]
    shown = [b"", b""]
    for i, end in enumerate(ends):
        os.close(terminals[i])
        with open(screens[i], "rb", buffering=0) as screen, contextlib.suppress(OSError):
            while chunk := screen.read(4096):
                shown[i] += chunk
        end.end()
        assert re.search(rb"\r\[[# ]{25}\] +\d+% .*Mbit/s\)\x1b\[K\r\x1b\[Kverbcast: ", shown[i])
    assert rb"verbcast: evil\x1b[2J\r\n\xff (" in shown[0] and b"\x1b[2J" not in shown[0]


def test_json_stays_valid_whatever_a_receiver_calls_itself(run, host, source):
    run(host, "get", GROUP, "-o", "/dev/null", "--name", os.fsdecode(b'"\x1b\n\xff'))
    output = run(host, "put", source, GROUP, "--receivers", 1, "--json").end().output
    assert json_lines(output.decode("ascii"))[1]["name"] == '"\x1b\n\ufffd'


def test_bad_arguments_are_named_and_touch_nothing(host, target):
    put, get = ["put", target, GROUP, "--receivers", 1], ["get", GROUP, "-o", target]
    for arguments, status, words in [
        (put[:3], 2, "--receivers is required"),
        (get[:2], 2, "--output is required"),
        (["put", GROUP, target, "--receivers", 1], 2, "is not a group"),
        ([*put, "--receivers", 0], 2, "from 1 to 65536"),
        ([*put, "--max-rate", "10MB"], 2, "such as 200M"),
        ([*put, "--deadline", 0], 2, "--deadline takes seconds, at least 0.3 and at most 86400"),
        ([*put, "--claim-time", 0], 2, "--claim-time takes seconds, at least 0.001"),
        ([*get[:3], "--json"], 2, "--output needs a value, and --json is an option"),
        ([*get, "--name", "--timeout=1"], 2, "--name needs a value"),
        ([*get, "-o", "/dev/fd/3"], 1, "cannot write '/dev/fd/3': Bad file descriptor"),
        ([*get, "--name", "x" * 129], 2, "name must be from 0 to 128"),
        (["put", "missing", *put[2:]], 1, "cannot read 'missing': No such file"),
        ([*put, "--min-receivers", 2], 2, "no more than --receivers"),
        ([*put, "--label", "x" * 129], 2, "label must be from 0 to 128"),
        ([*get, "-o", target.parent / "missing" / "file"], 1, "No such file"),
        ([*get, "-o", target / "file"], 1, "Not a directory"),
        ([*get, "-o", ""], 1, "cannot write ''"),
        ([*get, "-i", "eht0"], 1, "usable interfaces"),
    ]:
        result = verbcast(host, *arguments, check=False)
        assert (result.returncode, result.stdout) == (status, "") and words in result.stderr, result
    assert_alone_with(OLD, target)

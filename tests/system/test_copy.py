"""copy, over a real sshd on each host."""

import os
import re
import shlex
import shutil
import signal
from pathlib import Path

import pytest

from copies import (LOCAL_SHELL, agents_on, black_hole, contents, finish, outcomes, processes_on,
                    reasons, script)
from programs import ROOT, VERBCAST, json_lines
from surroundings import firewall
from testbed import wait_until


def test_one_line_puts_a_folder_on_every_host_and_a_second_sends_nothing(site):
    names = ["host2", f"tester@{site.hosts[1].ipv4}", site.hosts[2].ipv6]
    first = outcomes(site.copy("--json", hosts=",".join(names)).stdout)
    site.assert_copied()
    assert set(first) == set(names)
    assert all(each["bytes"] > 1 << 20 and not each["relayed"] for each in first.values())
    again = site.copy("--json", source=f"{site.tree}/", dest=f"{site.dest}//")
    assert [each["bytes"] for each in outcomes(again.stdout).values()] == [0, 0, 0]
    site.assert_copied()


def test_a_file_keeps_its_mode_and_gets_its_folders_also_on_the_sending_host(site):
    site.logins.serve(site.sender)
    source = site.tree / "weights"
    source.chmod(0o751)
    ran = site.copy("--unicast-port", 5000, hosts="host[1-2]", source=source,
                    dest=site.dest / "a/b")
    assert ran.stdout == "" and "2 of 2 hosts have everything" in ran.stderr
    for host in (site.sender, site.hosts[0]):
        copy = site.copy_on(host) / "a/b"
        assert copy.read_bytes() == source.read_bytes() and copy.stat().st_mode & 0o777 == 0o751


def test_a_pipe_waits_for_every_login(site, tmp_path):
    rsh = script(tmp_path / "rsh", 'test "$1" != host4 || sleep 1.5; exec ssh "$@"')
    site.sender.run(site.command("--rsh", rsh, source="-"), input="piped")
    assert [site.copy_on(host).read_text() for host in site.hosts] == ["piped"] * 3


def test_delete_and_checksum_reach_the_hosts_and_a_dry_run_only_tells(site):
    site.copy()
    damaged = site.copy_on(site.hosts[2]) / "secret-name"
    times = damaged.stat()
    damaged.write_bytes(bytes(times.st_size))
    os.utime(damaged, ns=(times.st_atime_ns, times.st_mtime_ns))
    for host in site.hosts[:2]:
        (site.copy_on(host) / "old\n").touch()
    (site.tree / "new").touch()
    before = [contents(site.copy_on(host)) for host in site.hosts]

    lines = site.copy("--dry-run", "--delete", "--checksum").stdout.splitlines()
    assert [line.partition(":")[0] for line in lines if line != "  update ."] == [
        "host[2-3]", "  create new", r"  delete old\n", "host4", "  create new",
        "  update secret-name"]
    changes, = [each for each in json_lines(site.copy("--dry-run", "--json").stdout)
                if each["event"] == "changes"]
    assert (changes["names"], changes["create"], changes["delete"]) == (
        ["host2", "host3", "host4"], ["new"], [])
    assert [contents(site.copy_on(host)) for host in site.hosts] == before
    site.copy("--delete", "--checksum")
    site.assert_copied()


def test_paths_stay_text_in_the_remote_shell(site, tmp_path):
    hostile = "a b'\"\\!;$(touch made)`touch made`*\n\udcff"
    shutil.copytree(ROOT / "build/release/lib", tmp_path / hostile / "lib", symlinks=True,
                    ignore=lambda _, names: [each for each in names if "cast.so" not in each])
    program = shutil.copy(VERBCAST, tmp_path / hostile)
    site.tree = site.tree.rename(tmp_path / f"-{hostile}")
    site.dest = site.logins.disk / hostile
    site.sender.run([program, *site.command()[1:]])
    site.assert_copied()
    site.copy(hosts="host2", dest="-")
    assert contents(site.logins.home / "-") == contents(site.tree)
    assert list(tmp_path.rglob("made")) == []


def test_the_remote_verbcast_is_at_this_path_or_on_path_whatever_the_login_prints(site, tmp_path):
    for folder in ("own", "on_path"):
        (tmp_path / folder).mkdir()
        program = shutil.copy(VERBCAST, tmp_path / folder)
    for host in site.hosts[1:]:
        host.run(["mount", "-t", "tmpfs", "tmpfs", tmp_path / "on_path"])
    (site.logins.home / ".ssh/rc").write_text("echo Welcome; echo Beware >&2; printf 'no newline'")
    rsh = script(tmp_path / "rsh", f"""test "$2" = host3 && path={tmp_path}/own:
        exec ssh "$1" "$2" "PATH=$path/bin; $3" """)
    ran = site.sender.run([program, *site.command("--json", "--rsh", f"{rsh}  -x")[1:]],
                          check=False)
    site.assert_copied(*site.hosts[:2])
    assert reasons(ran.stdout) == {
        "host4": f"verbcast is not installed there, neither at {program} nor on PATH"}


def test_no_name_content_or_key_is_in_the_clear(site, tmp_path):
    # As srun and rsh would, this remote shell shows all that passes through it.
    rsh = script(tmp_path / "rsh", f'tee -a {tmp_path}/seen | ssh "$@" | tee -a {tmp_path}/seen')
    site.dest = site.logins.disk / "secret-place"
    with site.cluster.capture(tmp_path / "wire", "udp") as wire:
        site.copy("--rsh", rsh)
    site.assert_copied()
    packets, seen = wire.read_bytes(), (tmp_path / "seen").read_bytes()
    assert len(packets) > 1 << 20 and b"secret" not in packets
    assert (site.tree / "weights").read_bytes()[5000:5016] not in packets
    assert b"public_key" in seen and b"secret" not in seen and b"secret".hex().encode() not in seen


def test_nothing_but_the_programs_path_is_on_a_command_line_or_in_the_environment(site):
    copying = site.start_slowly()
    logins = {pid: words for pid, words in processes_on(site.sender).items() if words[0] == b"ssh"}
    assert len(logins) == 3
    for pid, words in logins.items():
        assert words[1:3] == [b"-oBatchMode=yes", b"-T"] and len(words) == 5
        assert words[4].endswith(f"'{VERBCAST}'".encode())
        assert not re.search(rb"[0-9a-f]{16}|model", words[4].replace(VERBCAST.encode(), b""))
        assert Path(f"/proc/{pid}/environ").read_bytes() == Path(
            f"/proc/{copying.pid}/environ").read_bytes()
    assert [len(agents_on(host)) for host in site.hosts] == [1, 1, 1]


def test_a_host_that_is_down_or_cannot_write_costs_only_itself_and_is_named(site):
    good, silent, unwritable = site.hosts
    black_hole(silent)
    site.copy_on(unwritable).touch()
    ran = site.copy("--json", "--deadline", 5, hosts="host[1-4],nobody@host2", status=1,
                    dest=site.dest / "below")
    assert contents(site.copy_on(good) / "below") == contents(site.tree)
    why = reasons(ran.stdout)
    assert why.keys() == {"host1", "host3", "host4", "nobody@host2"}
    assert why["host1"] == "ssh: connect to host host1 port 22: Connection refused"
    assert why["host3"] == "ssh got no answer in 5 s"
    assert "Not a directory" in why["host4"] and "Permission denied" in why["nobody@host2"]


def test_a_late_host_catches_up_after_the_others_have_finished(site, tmp_path):
    done = [site.copy_on(host) / "weights" for host in site.hosts[:2]]
    rsh = script(tmp_path / "rsh", f"""
        until test "$1" != host4 || test -e {done[0]} -a -e {done[1]}; do sleep 0.05; done
        exec ssh "$@" """)
    site.copy("--rsh", rsh)
    site.assert_copied()


def test_a_host_whose_firewall_stops_the_transfer_says_what_it_heard(site):
    firewall(site.hosts[2], "output", "meta l4proto udp drop")
    why = reasons(site.copy("--json", "--deadline", 2, status=1).stdout)
    site.assert_copied(*site.hosts[:2])
    assert why.keys() == {"host4"} and "its answers get no reply" in why["host4"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_copy_leaves_no_process_behind(site, how):
    everyone = [site.sender, *site.hosts]
    black_hole(site.hosts[2])
    before = [processes_on(host).keys() for host in everyone]
    copying = site.start_slowly("--deadline", 600)  # It does not wait for the hanging login.
    assert [len(agents_on(host)) for host in site.hosts] == [1, 1, 0]
    copying.send_signal(how)
    if how == signal.SIGINT:
        assert len(reasons(finish(copying, 1))) == 3
        assert processes_on(site.sender).keys() == before[0]
    wait_until(lambda: [processes_on(host).keys() for host in everyone] == before, "all to end")


def test_a_lost_ssh_or_a_cut_cable_ends_that_hosts_agent_and_no_other(site):
    copying = site.start_slowly("--deadline", 2, "--timeout", 600)
    login, = [pid for pid, words in processes_on(site.sender).items() if b"host2" in words]
    os.kill(login, signal.SIGKILL)
    site.hosts[1].carrier(False)
    lost = {}
    while len(lost) < 2:
        if (event := json_lines(copying.stdout.readline())[0])["event"] == "receiver":
            lost[event["name"]] = event["confirmed"]
    assert lost == {"host2": False, "host3": False}
    wait_until(lambda: not agents_on(site.hosts[0]) + agents_on(site.hosts[1]), "two to end")
    wait_until(lambda: [words[3] for words in processes_on(site.sender).values()
                        if words[:1] == [b"ssh"]] == [b"host4"], "their logins to end")
    assert len(agents_on(site.hosts[2])) == 1 and copying.poll() is None


def test_the_timeout_names_every_host(site):
    why = reasons(site.copy("--json", "--max-rate", "100k", "--timeout", 1, status=3).stdout)
    assert why == dict.fromkeys(["host2", "host3", "host4"], "the timeout came first")


def test_it_finds_the_shared_subnet_whatever_the_interfaces_are_called(site):
    for number, host in enumerate([site.sender, *site.hosts]):
        # These have the larger MTU, and lead nowhere.
        host.run(["ip", "-batch", "-"], f"""
            link add box0 mtu 9000 type veth peer name box1 mtu 9000
            address add 172.17.0.1/16 dev box0
            address add 192.168.{number}.1/24 dev box1
            link set box0 up
            link set box1 up
            link set eth0 down
            link set eth0 name net{number}
            link set net{number} up""")
        wait_until(lambda: "state UP" in host.run(["ip", "link", "show", f"net{number}"]).stdout,
                   "the link")
    assert json_lines(site.copy("--json").stdout)[0]["interface"] == "net0"
    site.assert_copied()
    why = reasons(site.copy("--json", "-i", "box1", status=1).stdout)
    assert len(why) == 3 and "no address in the subnet of 192.168.0.1/24" in why["host2"]


@pytest.mark.parametrize("options", [(), ("-i", "fd77::1")])
def test_it_relays_where_multicast_fails(site, options):
    for host in site.hosts:
        site.cluster.pass_multicast(host, False)
    assert all(each["relayed"] for each in outcomes(site.copy("--json", *options).stdout).values())
    site.assert_copied()


def test_a_host_behind_a_router_gets_its_copy(site):
    near, router, far = site.hosts
    site.cluster.partition([site.sender, near], [far])
    router.run(["sh", "-ec", """ip address add 10.78.0.1/24 dev eth0; cd /proc/sys/net/ipv4
        echo 1 > ip_forward; echo 0 | tee conf/all/send_redirects conf/eth0/send_redirects"""])
    far.run(["sh", "-ec", """ip address flush eth0; ip address add 10.78.0.2/24 dev eth0
        ip route add default via 10.78.0.1"""])
    for host in (site.sender, near):
        host.run(["ip", "route", "add", "10.78.0.0/24", "via", router.ipv4])
    result = outcomes(site.copy("--json", hosts="host2,10.78.0.2").stdout)
    assert (result["host2"]["relayed"], result["10.78.0.2"]["relayed"]) == (False, True)
    site.assert_copied(near, far)


def test_two_copies_at_once_keep_apart(site, tmp_path):
    slow = site.start_slowly()
    (tmp_path / "other").write_text("other")
    site.copy(source=tmp_path / "other", dest=site.logins.disk / "other")
    assert slow.poll() is None and [len(agents_on(host)) for host in site.hosts] == [1, 1, 1]
    assert all((site.logins.disk_of(host) / "other").read_text() == "other" for host in site.hosts)


def test_a_terminal_gets_one_bar_and_a_table_with_nothing_that_steers_it(site, tmp_path):
    rsh = script(tmp_path / "rsh", r"""test "$1" = bad || exec ssh "$@"; printf '\033[2Jno\n'""")
    line = shlex.join(map(str, site.command("--max-rate", "15M", "--rsh", rsh,
                                            hosts="host[2-3],bad")))
    shown = site.sender.run(["script", "-qec", line, "/dev/null"], check=False).stdout
    assert re.search(r"\[#+ *\] +\d+%", shown) and "\x1b[2J" not in shown
    assert re.search(r"host +result +created .*\nhost2 +ok .* 1\.0 MiB .*\nhost3 +ok .*\n"
                     r"bad +failed: \\x1b\[2Jno\nverbcast: 2 of 3 hosts have everything", shown)


def test_rdma_hosts_use_verbs_and_a_mix_uses_sockets_beside_roces_port(roce, tmp_path):
    (tmp_path / "file").write_text("content")
    guest = roce.guests[0]
    enter = "".join(f'{node.name}) exec {shlex.join(node.command(["sh", "-c"]))} "$2";;\n'
                    for node in roce.guests).replace("--user --preserve-credentials", "")
    for sender, hosts, rsh, fabric in (
            (roce.host, roce.guests, f"case $1 in\n{enter}esac", "udp"),
            (guest, [guest], LOCAL_SHELL, "verbs")):
        ran = sender.run([VERBCAST, "copy", tmp_path / "file", "/dev/shm/copied", "--json",
                          "--deadline", "60", "--hosts", ",".join(each.name for each in hosts),
                          "--rsh", script(tmp_path / f"rsh-{fabric}", rsh)])
        assert json_lines(ran.stdout)[0]["fabric"] == fabric
        assert not any(each["relayed"] for each in outcomes(ran.stdout).values())
        for host in hosts:
            assert host.run(["sh", "-c", "cd /dev/shm; cat copied; rm copied"]).stdout == "content"

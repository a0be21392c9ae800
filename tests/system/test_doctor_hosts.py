"""doctor --hosts, over a real sshd on each host."""

from programs import json_lines, verbcast
from surroundings import firewall

EVERYONE = ["(here)", "host2", "host3", "host4"]


def doctor(site, *options, status, hosts="host[2-4]"):
    ran = verbcast(site.sender, "doctor", "--hosts", hosts, *options, check=False)
    assert ran.returncode == status, ran.stdout + ran.stderr
    return ran.stdout


def test_on_a_healthy_network_all_pass_and_hear_each_other(site):
    events = json_lines(doctor(site, "--json", status=0))
    for name in EVERYONE:
        own = [each for each in events if each.get("name") == name]
        passed = {each["check"] for each in own if each.get("status") == "ok"}
        assert passed >= {"link", "udp_port", "join", "send", "multicast", "unicast"}
        hears, = [each for each in own if each["event"] == "hears"]
        others = [each for each in EVERYONE if each != name]
        assert hears["multicast"] == hears["large_multicast"] == hears["unicast"] == others
    assert events[-1] | {"warnings": 0} == {
        "event": "result", "interface": "eth0", "hosts": 3, "failures": 0, "warnings": 0}


def test_it_shows_who_hears_whom(site):
    deaf, narrow, walled = site.hosts
    site.cluster.pass_multicast(deaf, False)
    firewall(narrow, "input", f"ip saddr != {narrow.ipv4} meta l4proto udp meta length > 999 drop")
    firewall(walled, "input", f"ip saddr {deaf.ipv4} ip daddr {walled.ipv4} drop")
    shown = doctor(site, status=1, hosts="host[1-4]")
    assert [line.split() for line in shown.splitlines()[3:7]] == [
        ["0", "(here)", ".", "MU", "MU", "MU"],
        ["1", "host2", "-U", ".", "-U", "-U"],
        ["2", "host3", "mU", "mU", ".", "mU"],
        ["3", "host4", "MU", "M-", "MU", "."]]
    for words in ("host1: ssh: connect to host host1 port 22: Connection refused",
                  "host2: no multicast arrives from any other host",
                  "host3: no full-sized multicast arrives from any other host",
                  "host4: no unicast arrives from host2", "4 failed"):
        assert words in shown


def test_a_fault_that_hosts_share_is_told_once_with_its_cure(site):
    for host in site.hosts[1:]:
        host.run(["ip", "link", "set", "eth0", "multicast", "off"])
    shown = doctor(site, "-i", "eth0", status=1)
    assert shown.count("ip link set") == 1 and "failed   host[3-4]: " in shown
    assert "host2" in shown.partition("\n\n")[0] and "host2" not in shown.partition("\n\n")[2]

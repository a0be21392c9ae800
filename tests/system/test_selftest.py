"""`verbcast selftest` passes on healthy networks, and names the fault of each broken one."""

import pytest

from programs import json_lines, verbcast
from surroundings import firewall, same_ipv4_id

TRIALS = ["join", "loopback", "servers", "send_only", "largest", "batch", "ipv6", "replies",
          "latency", "stream", "team", "claims", "drops"]
PATIENT = ("--claim-time", 0.4)  # for a machine that is busy with other tests


def selftest(start, node, servers, *options):
    """The findings by their check."""
    serving = [start.member(each, "selftest", "--serve", "-i", "eth0", *PATIENT)
               for each in servers]
    ran = verbcast(node, "selftest", "-i", "eth0", "--json", "--servers", len(servers),
                   *(options or PATIENT), check=False, timeout=200)
    for each in serving:
        assert each.stop() == 0
    *findings, result = json_lines(ran.stdout)
    assert result["event"] == "result" and ran.returncode == int(result["failures"] > 0), ran
    return {each["check"]: each for each in findings}


def troubles(findings, *statuses):
    return {name: each["detail"] for name, each in findings.items() if each["status"] in statuses}


def test_it_passes_on_udp(start, cluster):
    node, *servers = (cluster.add_host() for _ in range(3))
    findings = selftest(start, node, servers)
    assert list(findings)[-len(TRIALS):] == TRIALS
    assert [name for name in TRIALS if findings[name]["status"] != "ok"] == ["drops"], findings
    assert all(each.name in findings["servers"]["detail"] for each in servers)
    assert "3 ranks" in findings["team"]["detail"] and "Gbit/s" in findings["stream"]["detail"]


def test_it_passes_on_soft_roce_with_a_udp_server_too(start, roce):
    findings = selftest(start, roce.guests[0], [roce.guests[1], roce.host])
    assert troubles(findings, "failed") == {}
    assert [name for name in TRIALS if findings[name]["status"] != "ok"] == ["largest"], findings
    assert ",payload=1024" in findings["largest"]["cure"]


def test_it_names_a_nic_that_numbers_its_segments_otherwise(start, roce):
    with same_ipv4_id(roce.guests[0], roce.host):
        findings = selftest(start, roce.host, [roce.guests[0]])
    assert list(troubles(findings, "failed")) == ["batch"]
    assert "--no-udp-offload" in findings["batch"]["cure"]


@pytest.mark.parametrize("at_server, rule, check, detail", [
    (True, "ip daddr 224.0.0.0/4 drop", "servers", "no other host answers"),
    (True, "ip length > 1252 drop", "largest", "carries only 1200"),
    (True, "ip6 daddr ff15::/16 drop", "ipv6", "does not reach"),
    (False, "ip daddr 10.77.0.0/24 ip protocol udp drop", "replies", "does not arrive"),
    (False, "ip daddr 239.255.47.91 drop", "claims", "which a server holds")])
def test_it_names_the_fault(start, cluster, at_server, rule, check, detail):
    node, server = cluster.add_host(), cluster.add_host()
    firewall(server if at_server else node, "input", rule)
    findings = selftest(start, node, [server])
    found = troubles({name: findings[name] for name in TRIALS if name in findings},
                     "failed", "warning")
    assert list(found) == [check] and detail in found[check] and findings[check]["cure"]


def test_it_loads_no_interface_that_was_not_named_and_can_be_cut_short(host):
    unnamed = verbcast(host, "selftest", env={"VERBCAST_INTERFACE": "eth0"}, check=False)
    assert unnamed.returncode == 2 and "-i" in unnamed.stderr
    cut = verbcast(host, "selftest", "-i", "eth0", "--timeout", 1, check=False)
    assert cut.returncode == 3 and "verbcast 0." in cut.stdout

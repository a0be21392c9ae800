"""Each test breaks one thing. The doctor must name it, and a command that it gives must mend it."""

import contextlib
import os
import re
import signal
import sys

import pytest

from programs import VERBCAST, json_lines, verbcast
from surroundings import after, firewall
from testbed import wait_until

CHECKS = ["interface", "link", "address", "device", "permissions", "locked_memory",
          "socket_buffers", "reverse_path", "mtu", "udp_port", "join", "send"]
GROUP = "239.1.2.3"
PCAP_HEADER_BYTES = 24


def doctor(node, *options, under=(), env=None):
    """The findings by their check, once it is clear that the result and the status agree."""
    ran = node.run([*under, VERBCAST, "doctor", "--json", *(options or ("-i", "eth0"))],
                   env=env, check=False)
    assert ran.stdout, ran.stderr
    *findings, result = json_lines(ran.stdout)
    statuses = [each["status"] for each in findings]
    assert (result["event"], result["failures"], result["warnings"]) == (
        "result", statuses.count("failed"), statuses.count("warning"))
    assert ran.returncode == int("failed" in statuses)
    for each in findings:
        assert bool(each["cure"]) == (each["status"] in ("warning", "failed")), each
    return {each["check"]: each for each in findings}


def having(status, findings):
    return [name for name, each in findings.items() if each["status"] == status]


def only_failure(findings, check, detail):
    assert having("failed", findings) == [check], findings
    assert detail in findings[check]["detail"]
    return findings[check]


def assert_healthy(findings):
    assert having("failed", findings) == [] and findings["send"]["status"] == "ok", findings


def shell(node, script):
    return node.run(["bash", "-ec", script]).stdout


def without(capability):
    return ["setpriv", "--bounding-set", f"-{capability}", "--inh-caps", f"-{capability}"]


@contextlib.contextmanager
def restored(node, script):
    try:
        yield
    finally:
        shell(node, script)


def test_a_healthy_host_passes_on_every_fabric(roce):
    for node, options, applicable in (
            (roce.host, ("-i", "local"), {"permissions"}),
            (roce.host, ("-i", "local", "--fabric", "udp"), {"link", "udp_port"}),
            (roce.host, ("-i", "eth0"), {"address", "reverse_path", "mtu", "udp_port"}),
            (roce.guests[0], ("-i", "eth0"),
             {"device", "permissions", "locked_memory", "reverse_path", "mtu"})):
        findings = doctor(node, *options)
        assert list(findings) == CHECKS
        assert_healthy(findings)
        assert set(having("ok", findings)) >= applicable


def test_nothing_leaves_the_host_unless_an_interface_is_given(cluster, host, tmp_path):
    with cluster.capture(tmp_path / "quiet", "ip") as quiet:
        assert_healthy(doctor(host, "--hop-limit", "1"))
        by_variable = doctor(host, "--hop-limit", "1", env={"VERBCAST_INTERFACE": "eth0"})
    assert by_variable["address"]["detail"] == f"{host.ipv4}/24"
    assert by_variable["join"]["status"] == "skipped" and "-i eth0" in by_variable["join"]["detail"]
    with cluster.capture(tmp_path / "loud", "ip") as loud:
        assert_healthy(doctor(host))
    assert quiet.stat().st_size == PCAP_HEADER_BYTES < loud.stat().st_size


def test_an_unknown_interface_fails_and_a_wrong_option_is_wrong_usage(host):
    only_failure(doctor(host, "-i", "eth9"), "interface", "usable interfaces: lo")
    only_failure(doctor(host, "-i", "eth0", "--fabric", "shm"), "interface", "cannot use eth0")
    assert verbcast(host, "doctor", "--range", "10.0.0.0/8", check=False).returncode == 2


@pytest.mark.parametrize("setting, check, detail", [
    ("down", "link", "is switched off"),
    ("multicast off", "link", "has multicast switched off"),
    ("mtu 200", "mtu", "too small")])
def test_a_setting_of_the_link_is_found_and_cured(host, setting, check, detail):
    shell(host, f"ip link set eth0 {setting}")
    shell(host, only_failure(doctor(host), check, detail)["command"])
    wait_until(lambda: "LOWER_UP" in shell(host, "ip link show eth0"), "the carrier")
    assert_healthy(doctor(host))


def test_a_missing_carrier_is_not_blamed_on_the_interface(host):
    shell(host, "ip link add near up type veth peer name far; ip address add 10.9.0.1/24 dev near")
    assert only_failure(doctor(host, "-i", "near"), "link", "no carrier")["command"] is None


def test_an_mtu_below_that_of_roce_members_is_only_a_warning(host):
    shell(host, "ip link set eth0 mtu 1000")
    findings = doctor(host)
    assert_healthy(findings)
    assert findings["mtu"]["status"] == "warning" and "948 bytes" in findings["mtu"]["detail"]
    assert "948 bytes" in findings["send"]["detail"]


def test_no_ipv4_address_is_a_warning_and_none_at_all_a_failure(host):
    shell(host, "ip -4 address flush eth0")
    findings = doctor(host)
    assert_healthy(findings)
    assert findings["address"]["status"] == "warning" and "ff15:" in findings["join"]["detail"]
    shell(host, "ip address flush eth0")
    only_failure(doctor(host), "address", "has no IP address")


def test_verbs_needs_a_device(host):
    only_failure(doctor(host, "-i", "eth0", "--fabric", "verbs"), "device", "no RDMA device")


@pytest.mark.parametrize("removal, detail", [
    ("mount -t tmpfs none /etc/libibverbs.d", "no provider"),
    ("mount --bind /dev/null /usr/lib/*/librdmacm.so.1", "librdmacm.so.1 cannot be loaded")])
def test_a_device_that_goes_unused_for_want_of_a_package_is_found(roce, removal, detail):
    device = doctor(roce.guests[0], under=after(removal))["device"]
    assert device["status"] == "failed" and "rxe0 goes unused" in device["detail"]
    assert detail in device["detail"] and device["command"].startswith("apt-get install")


def test_a_port_that_is_down_is_found(roce):
    guest = roce.guests[0]
    with restored(guest, "rdma link delete rxe1; ip link delete idle"):
        shell(guest, "ip link add idle type dummy; rdma link add rxe1 type rxe netdev idle")
        device = doctor(guest, "-i", "rxe1:1")["device"]
    assert (device["status"], device["detail"]) == ("failed", "rxe1:1 is down")


@pytest.mark.parametrize("node, name", [("uverbs0", "rxe0:1"), ("rdma_cm", "eth0")])
def test_a_device_file_that_the_user_may_not_open_is_found_and_cured(roce, node, name):
    guest, path, user = roce.guests[0], f"/dev/infiniband/{node}", without("dac_override")
    with restored(guest, f"chmod 666 {path}"):
        shell(guest, f"chmod 444 {path}")
        permissions = doctor(guest, "-i", name, under=user)["permissions"]
        assert permissions["detail"] == f"cannot open {path}: Permission denied"
        shell(guest, permissions["command"])
        guest.run([*user, "sh", "-c", f": <>{path}"])


def test_a_container_without_the_device_files_is_told_so(roce):
    findings = doctor(roce.guests[0], under=after("mount -t tmpfs none /dev/infiniband"))
    assert findings["permissions"]["status"] == "failed"
    assert "container" in findings["permissions"]["cure"]


def test_shared_memory_needs_its_folder(host):
    findings = doctor(host, "-i", "local", under=after("mount -t tmpfs -o ro none /dev/shm"))
    cure = only_failure(findings, "permissions", "Read-only")["command"]
    assert_healthy(doctor(host, "-i", "local",
                          under=after(f"mount -t tmpfs -o ro none /dev/shm; {cure}")))


def test_the_limit_on_locked_memory_binds_whoever_lacks_the_capability(roce):
    def locked_memory(kibibytes, user):
        findings = doctor(roce.guests[0], under=["prlimit", f"--memlock={kibibytes << 10}", *user])
        if findings["locked_memory"]["status"] != "failed":
            assert_healthy(findings)
        return findings["locked_memory"]["status"]

    assert locked_memory(64, without("ipc_lock")) == "failed"
    assert locked_memory(64, []) == "ok"
    assert locked_memory(2048, without("ipc_lock")) == "warning"
    assert locked_memory(8192, without("ipc_lock")) == "ok"


def test_small_socket_buffers_are_a_warning_that_is_cured(roce):
    """On a guest, since the limit is the whole kernel's."""
    guest, options = roce.guests[0], ("-i", "eth0", "--fabric", "udp", "--udp-port", "5000")
    before = shell(guest, "sysctl -n net.core.rmem_max; sysctl -qw net.core.rmem_max=102400")
    with restored(guest, f"sysctl -w net.core.rmem_max={before}"):
        findings = doctor(guest, *options)
        assert_healthy(findings)
        assert having("warning", findings) == ["socket_buffers"]
        assert findings["socket_buffers"]["detail"].startswith("100 KiB")
        shell(guest, findings["socket_buffers"]["command"])
        assert doctor(guest, *options)["socket_buffers"]["status"] == "ok"


ROUTES = {"nowhere": "ip route delete 10.77.0.0/24",
          "elsewhere": """ip link add other up type veth peer name end; ip link set end up
                          ip route replace 10.77.0.0/24 dev other"""}


@pytest.mark.parametrize("everywhere, here, route, arrives", [
    (1, 0, "elsewhere", False), (0, 1, "elsewhere", False), (2, 1, "elsewhere", True),
    (1, 2, "elsewhere", True), (2, 0, "nowhere", False), (0, 0, "nowhere", True)])
def test_the_verdict_on_the_reverse_path_is_what_the_kernel_does(cluster, start, everywhere, here,
                                                                 route, arrives):
    sender, host = cluster.add_host(), cluster.add_host()
    shell(host, f"""sysctl -w net.ipv4.conf.all.rp_filter={everywhere}
                    sysctl -w net.ipv4.conf.eth0.rp_filter={here}; {ROUTES[route]}""")
    listener = start.member(host, "recv", GROUP, "ff15::1")
    listener.event("joined")
    finding = doctor(host)["reverse_path"]
    assert (finding["status"] != "failed") == arrives

    verbcast(sender, "send", GROUP, "filtered", "-i", "eth0")
    verbcast(sender, "send", "ff15::1", "later", "-i", "eth0")
    assert listener.texts(1) == ["filtered" if arrives else "later"]
    if not arrives:
        shell(host, finding["command"])
        verbcast(sender, "send", GROUP, "cured", "-i", "eth0")
        assert listener.texts(1) == ["cured"]
        assert_healthy(doctor(host))


def test_a_filter_that_stops_only_other_subnets_is_a_warning(host):
    shell(host, "sysctl -w net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.eth0.rp_filter=1")
    assert doctor(host)["reverse_path"]["status"] == "warning"
    shell(host, "ip route add default via 10.77.0.254")
    assert doctor(host)["reverse_path"]["status"] == "ok"


def test_a_port_may_be_shared_with_members_but_not_with_a_program_that_keeps_it(start, host):
    member = start.member(host, "recv", GROUP)
    assert_healthy(doctor(host))
    member.stop()
    holder = start.program(host, [sys.executable, "-uc", "import socket, sys\n"
                                  "held = socket.socket(type=socket.SOCK_DGRAM)\n"
                                  "held.bind(('', 4791)); print('bound'); sys.stdin.read()"])
    assert holder.line() == "bound"
    only_failure(doctor(host), "udp_port", "4791 is held by a program")
    assert_healthy(doctor(host, "-i", "eth0", "--udp-port", "5000"))
    only_failure(doctor(host, "-i", "eth0", "--udp-port", "80", under=without("net_bind_service")),
                 "udp_port", "Permission denied")


def test_soft_roce_has_the_port_on_every_interface(roce):
    only_failure(doctor(roce.guests[0], "-i", "lo"), "udp_port", "the RoCE device rxe0")


def test_a_join_that_the_kernel_refuses_is_found(host):
    shell(host, "sysctl -w net.ipv4.igmp_max_memberships=0")
    assert "igmp_max_memberships" in only_failure(doctor(host), "join", "cannot join")["cure"]


@pytest.mark.parametrize("hook, rule, check, detail, cure", [
    ("input", "udp dport 4791 drop", "send", "do not come back", "UDP port 4791"),
    ("output", "udp dport 4791 drop", "join", "not permitted", "UDP port 4791"),
    ("output", f"ip daddr {GROUP} drop", "send", "cannot send", "firewall"),
    ("input", "meta length > 1000 drop", "send", "not those of 1448 bytes", "MTU")])
def test_a_firewall_is_found_by_trying(host, hook, rule, check, detail, cure):
    firewall(host, hook, rule)
    findings = doctor(host, "-i", "eth0", "--range", f"{GROUP}/32")
    assert cure in only_failure(findings, check, detail)["cure"]


def test_a_doctor_that_is_cut_short_gives_no_bill_of_health(start, host):
    slow = ("doctor", "-i", "eth0", "--claim-time", 60)
    assert verbcast(host, *slow, "--timeout", 0.1, check=False).returncode == 3
    running = start.verbcast(host, *slow)
    running.event("check")
    assert running.stop(signal.SIGINT) == 1


@pytest.mark.parametrize("name", ["a.5;$(>made)'", "\x1b[2J`>made`\udcff"])
def test_an_odd_name_stays_text_in_the_report_and_in_its_commands(host, tmp_path, name):
    host.run(["ip", "link", "set", "eth0", "down"])
    host.run(["ip", "link", "set", "eth0", "name", name])
    host.run(["tee", f"/proc/sys/net/ipv4/conf/{name}/rp_filter"], "1")
    for check in ("link", "reverse_path"):
        command = doctor(host, "-i", name)[check]["command"]
        text = verbcast(host, "doctor", "-i", name, check=False).stdout
        assert re.search(rf"^{check} +(failed|warning) .*\n +cure: .*\n +as root: "
                         rf"{re.escape(command)}$", text, re.MULTILINE)
        assert text.replace("\n", "").isprintable()
        host.run(["bash", "-ec", f"{command} >/dev/null"], cwd=tmp_path)
        wait_until(lambda: doctor(host, "-i", name)[check]["status"] == "ok", "the cure")
    assert os.listdir(tmp_path) == []

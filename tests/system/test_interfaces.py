"""Discovery against the real kernel and a real RDMA device."""

import contextlib

from programs import VERBCAST, json_lines, verbcast
from surroundings import changed
from testbed import wait_until

GROUP = "239.1.2.3"


def interfaces(node, *options):
    return {each["name"]: each
            for each in json_lines(verbcast(node, "interfaces", "--json", *options).stdout)}


def test_a_plain_host_lists_every_address(host):
    host.run(["ip", "address", "add", "10.77.0.200/24", "dev", "eth0", "label", "eth0:b"])
    listed = interfaces(host)
    assert listed["eth0"].items() >= {
        "up": True, "mtu": 1500, "fabric": "udp", "rdma": None,
        "addresses": ["10.77.0.1/24", "10.77.0.200/24", "fd77::1/64", f"{host.link_local}/64"],
    }.items()
    assert listed["lo"]["addresses"] == ["127.0.0.1/8", "::1/128"]
    assert interfaces(host, "-i", "eth0:b")["eth0"]["addresses"][0] == "10.77.0.200/24"
    text = verbcast(host, "interfaces").stdout
    assert "eth0: up, MTU 1500, fabric udp\n    10.77.0.1/24\n" in text


def test_an_altname_finds_its_interface(start, host):
    for name in ("enp0s1", "a-name-that-is-longer-than-an-interfaces"):
        host.run(["ip", "link", "property", "add", "dev", "eth0", "altname", name])
    for name in ("enp0s1", "a-name-that-is-longer-than-an-interfaces", f"{host.ipv4}%enp0s1"):
        assert start.member(host, "recv", GROUP, "-i", name).joined["interface"] == "eth0"


def test_a_down_interface_is_listed_and_refused(host):
    host.run(["ip", "link", "set", "eth0", "down"])
    assert interfaces(host)["eth0"]["up"] is False
    result = verbcast(host, "recv", GROUP, "-i", "eth0", check=False)
    assert result.returncode == 1
    assert "eth0 is down" in result.stderr and "usable interfaces: lo" in result.stderr


def test_an_interface_with_only_ipv6_gets_ipv6_groups(start, host):
    host.run(["ip", "-4", "address", "flush", "eth0"])
    assert start.member(host, "recv", "any").joined["group"].startswith("ff15:")
    result = verbcast(host, "recv", GROUP, "-i", "eth0", check=False)
    assert result.returncode == 1 and "needs an IPv4 address" in result.stderr


def test_the_program_is_not_linked_to_rdma_core(host):
    libraries = host.run(["ldd", VERBCAST]).stdout
    assert "libverbcast" in libraries
    assert "libibverbs" not in libraries and "librdmacm" not in libraries


def test_a_roce_interface_has_its_port_and_the_port_its_addresses(roce):
    guest = roce.guests[0]
    listed = interfaces(guest)
    assert (listed["eth0"]["fabric"], listed["lo"]["rdma"]) == ("verbs", None)
    assert listed["eth0"]["rdma"].items() >= {
        "device": "rxe0", "port": 1, "pkey": 0xffff, "gid": f"::ffff:{guest.ipv4}", "active": True,
        "link": "roce_v2", "mtu": 1024, "max_groups": 8192, "max_attachments_per_group": 56,
    }.items()
    rate = guest.run(["cat", "/sys/class/infiniband/rxe0/ports/1/rate"]).stdout.split()[0]
    assert listed["eth0"]["rdma"]["rate_mbps"] == float(rate) * 1000
    for name in ("rxe0:1", "rxe0:1:0xffff", guest.ipv4, "auto"):
        assert interfaces(guest, "-i", name) == {"eth0": listed["eth0"]}


def test_a_secondary_address_is_the_source_when_it_names_the_interface(start, roce):
    address = "10.77.0.200"
    for node, other in ((roce.guests[0], roce.host), (roce.host, roce.guests[0])):
        with changed(node, f"ip address add {address}/24 dev eth0",
                     f"ip address delete {address}/24 dev eth0"):
            listener = start.member(other, "recv", GROUP)
            verbcast(node, "send", GROUP, "second", "-i", address)
            assert listener.event("message")["source"].startswith(f"{address}#")


def test_a_vlan_belongs_to_its_parents_port_and_carries_its_own_groups(start, roce):
    with contextlib.ExitStack() as stack:
        for number, guest in enumerate(roce.guests, 1):
            stack.enter_context(changed(
                guest, "ip link add link eth0 name eth0.5 type vlan id 5;"
                f"ip address add 10.5.0.{number}/24 dev eth0.5; ip link set eth0.5 up",
                "ip link delete eth0.5"))
            wait_until(lambda: (interfaces(guest)["eth0.5"]["rdma"] or {}).get("gid")
                       == f"::ffff:10.5.0.{number}", "the VLAN's GID")
        listener = start.member(roce.guests[1], "recv", GROUP, "-i", "eth0.5", "--count", 1)
        verbcast(roce.guests[0], "send", GROUP, "tagged", "-i", "10.5.0.1")
        assert listener.joined["fabric"] == "verbs"
        assert listener.event("message")["source"].startswith("10.5.0.1#")
        listener.wait()


def test_a_port_with_no_interface_here_is_listed_by_itself(roce):
    guest = roce.guests[0]
    alone = ["unshare", "--net", VERBCAST]
    listed = {each["name"]: each
              for each in json_lines(guest.run([*alone, "interfaces", "--json"]).stdout)}
    assert (listed["rxe0:1"]["addresses"], listed["rxe0:1"]["rdma"]["device"]) == ([], "rxe0")
    refused = guest.run([*alone, "recv", GROUP, "-i", "rxe0:1"], check=False)
    assert refused.returncode == 1 and "has no IP interface" in refused.stderr

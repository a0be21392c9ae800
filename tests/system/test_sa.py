"""`verbcast sa` and the C API against real OpenSM. saquery is the witness."""

import json
import signal

import pytest

from programs import Programs, built, json_lines, verbcast
from testbed import Subnet
from testbed.subnet import SM_KEY

GROUP, MGID = "239.1.2.3", "ff12:4001:ffff::f01:203"
BROADCAST = {"ff12:401b:ffff::ffff:ffff", "ff12:401b:8001::ffff:ffff"}
OFTEN = ("--check-interval", 0.05)


@pytest.fixture
def subnet(request):
    with Subnet(**getattr(request, "param", {})) as made:
        yield made


@pytest.fixture
def join(subnet):
    """Starts `sa join` on a host, by its index, and waits for the first group."""
    with Programs() as programs:
        yield lambda host, *arguments: programs.member(subnet.hosts[host], "sa", "join", *arguments)


def refusal(host, *arguments, status=1):
    result = verbcast(host, "sa", *arguments, check=False)
    assert result.returncode == status, result
    return result.stderr


def parameters(subnet, mgid):
    fields = subnet.members(mgid)[0].fields
    return {name: fields[name] for name in
            ("qkey", "pkey", "mtu", "rate", "SL", "TClass", "FlowLabel", "HopLimit")}


def test_the_first_join_creates_the_group_and_the_last_leave_deletes_it(subnet, join):
    members = [join(host, GROUP) for host in range(3)]
    assert subnet.states(MGID) == {host.gid: 1 for host in subnet.hosts}
    assert {(each.joined["mgid"], each.joined["mlid"], each.joined["qkey"]) for each in members} \
        == {(MGID, subnet.members(MGID)[0].fields["mlid"], 0x01234567)}
    assert members[0].stop() == members[1].stop(signal.SIGINT) == 0
    assert subnet.states(MGID) == {subnet.hosts[2].gid: 1}
    assert members[2].stop() == 0
    assert subnet.groups() == BROADCAST


def test_every_state_joins_and_only_the_full_ones_create(subnet, join):
    for state in ("non-member", "send-only"):
        assert "no such group" in refusal(subnet.hosts[1], "join", GROUP, "--state", state)
    creator = join(0, GROUP, "--state", "send-only-full")
    for state, bit in {"full": 1, "non-member": 2, "send-only": 4, "send-only-full": 8}.items():
        member = join(1, GROUP, "--state", state)
        assert subnet.states(MGID) == {subnet.hosts[0].gid: 8, subnet.hosts[1].gid: bit}
        assert member.stop() == 0
    assert creator.stop() == 0
    assert subnet.groups() == BROADCAST


@pytest.mark.parametrize("subnet", [{"partitions": "Default=0x7fff : ALL=full;",
                                     "narrow_host": True}], indirect=True)
def test_a_fast_port_locks_no_slow_one_out_unless_it_is_told_to(subnet, join):
    join(0, GROUP)
    join(2, GROUP)
    assert set(subnet.states(MGID)) == {subnet.hosts[0].gid, subnet.hosts[2].gid}
    join(0, "239.1.2.4", "--rate", 10_000)
    assert "can this port carry" in refusal(subnet.hosts[2], "join", "239.1.2.4")


def test_an_open_group_is_used_with_the_usual_qkey(subnet, join):
    # What the kernel asks for, when an id of IPoIB's port space joins this MGID.
    mgid = "ff12:6001:ffff::1:2"
    assert join(0, f"mgid:{mgid},qkey=0xb1b").joined["qkey"] == 0xb1b
    member = join(1, "ff15::1:2").joined
    assert (member["mgid"], member["group"], member["qkey"]) == (mgid, "ff15::1:2", 0x01234567)


def test_a_group_takes_after_its_partitions_broadcast_group(subnet, join):
    inherited = {"pkey": 0x8001, "mtu": 0x83, "rate": 0x83, "SL": 2, "TClass": 8, "FlowLabel": 7,
                 "HopLimit": 0}
    member = join(0, GROUP, "-i", "ibsim0:1:0x8001")
    assert member.joined["group"] == f"{GROUP},pkey=0x8001"
    assert parameters(subnet, "ff12:4001:8001::f01:203") == {**inherited, "qkey": 0x01234567}
    assert join(1, member.joined["group"]).joined["mlid"] == member.joined["mlid"]
    assert "no partition" in refusal(subnet.hosts[2], "join", member.joined["group"])
    join(1, f"{GROUP},pkey=1,space=ipoib")
    assert parameters(subnet, "ff12:401b:8001::f01:203") == {**inherited, "qkey": 0x2b1b}


@pytest.mark.parametrize("subnet", [{"partitions": "Default=0x7fff : ALL=full;"}], indirect=True)
def test_with_no_broadcast_group_it_asks_what_every_port_has(subnet, join):
    assert verbcast(subnet.hosts[0], "sa", "list").stdout == ""
    joined = join(0, GROUP).joined
    assert (joined["mtu"], joined["rate_mbps"]) == (2048, 2500)
    assert parameters(subnet, MGID) == {"qkey": 0x01234567, "pkey": 0xffff, "mtu": 0x84,
                                        "rate": 0x82, "SL": 0, "TClass": 0, "FlowLabel": 0,
                                        "HopLimit": 0}


def test_every_parameter_can_be_set_and_one_that_differs_is_named(subnet, join):
    member = join(0, f"{GROUP},qkey=77", "--mtu", 512, "--rate", 2500, "--service-level", 3,
                  "--traffic-class", 32, "--flow-label", 0xabcde, "--hop-limit", 9, "--scope", 5)
    mgid = "ff15:4001:ffff::f01:203"
    assert member.joined["group"] == f"mgid:{mgid},qkey=0x4d"
    assert parameters(subnet, mgid) == {"qkey": 77, "pkey": 0xffff, "mtu": 0x82, "rate": 0x82,
                                        "SL": 3, "TClass": 32, "FlowLabel": 0xabcde, "HopLimit": 9}
    for setting, options, words in [
            (",qkey=5", [], "Q_Key 0x4d, not 0x5"), (",pkey=1", [], "P_Key 0xffff, not 0x8001"),
            ("", ["--mtu", 1024], "MTU 512, not 1024"), ("", ["--rate", 10000], "2500, not 10000"),
            ("", ["--service-level", 0], "service level 3, not 0"),
            ("", ["--traffic-class", 1], "traffic class 32, not 1"),
            ("", ["--flow-label", 1], "flow label 703710, not 1"),
            ("", ["--hop-limit", 1], "hop limit 9, not 1")]:
        assert words in refusal(subnet.hosts[1], "join", f"mgid:{mgid}{setting}", *options)
    assert subnet.states(mgid) == {subnet.hosts[0].gid: 1}
    assert join(1, f"mgid:{mgid}").joined["group"] == member.joined["group"]
    assert "cannot carry" in refusal(subnet.hosts[1], "join", "any", "--rate", 400_000)


def test_an_assigned_mgid_can_be_joined_but_not_created_by_name(subnet, join):
    owner = join(0, "any:sa")
    group, mgid = owner.joined["group"], owner.joined["mgid"]
    assert group.startswith("mgid:ff12:a01b:")
    peer = join(1, group)
    assert subnet.states(mgid) == {host.gid: 1 for host in subnet.hosts[:2]}
    assert owner.stop() == peer.stop() == 0
    assert "no such group" in refusal(subnet.hosts[1], "join", group)
    assert subnet.groups() == BROADCAST


def test_a_listing_has_members_with_the_key_and_says_when_it_is_cut(subnet, join):
    def listing(*options):
        output = verbcast(subnet.hosts[0], "sa", "list", "--json", *options).stdout
        return {group["mgid"]: group for group in json_lines(output)}

    member = join(1, GROUP)
    join(1, GROUP, "--state", "send-only")
    plain = listing()
    assert set(plain) == subnet.groups() == BROADCAST | {MGID}
    assert plain[MGID].items() <= member.joined.items()
    assert {mgid: group["members"] for mgid, group in listing("--sm-key", SM_KEY).items()} == {
        **dict.fromkeys(BROADCAST, []),
        MGID: [{"port": subnet.hosts[1].gid, "states": ["full", "send-only"]}]}
    text = verbcast(subnet.hosts[0], "sa", "list", env={"VERBCAST_SM_KEY": str(SM_KEY)}).stdout
    assert f"\n  {subnet.hosts[1].gid} full,send-only\n" in text
    assert "key is wrong" in refusal(subnet.hosts[0], "list", "--sm-key", 2, "--sa-timeout", 3)

    join(1, "any")
    cut = verbcast(subnet.hosts[0], "sa", "list", check=False)
    assert (cut.returncode, len(cut.stdout.splitlines())) == (1, 3) and "cut short" in cut.stderr


@pytest.mark.parametrize("second_state, both, rest", [("full", 1, 1), ("send-only-full", 9, 9)])
def test_a_process_that_leaves_does_not_cut_off_another(subnet, join, second_state, both, rest):
    """The full bit outstays the send-only one, or OpenSM would end both and leak the group."""
    first, second = join(0, GROUP), join(0, GROUP, "--state", second_state)
    assert subnet.states(MGID) == {subnet.hosts[0].gid: both}
    assert first.stop() == 0
    assert subnet.states(MGID) == {subnet.hosts[0].gid: rest}
    assert second.stop() == 0
    assert subnet.groups() == BROADCAST


def test_a_membership_that_is_not_ours_is_left_alone(subnet, join, tmp_path):
    host = subnet.hosts[0]
    with Programs() as programs:  # With a ledger of its own, it is as the kernel is to us.
        other = programs.program(host, [built("verbcast"), "sa", "join", GROUP, "--json"],
                                 {"VERBCAST_RUNTIME_DIR": tmp_path})
        other.event("joined")
        assert join(0, GROUP).stop() == 0
        assert subnet.states(MGID) == {host.gid: 1}
        member = join(0, GROUP, *OFTEN)
        assert other.stop() == 0
    member.event("lost")
    member.event("joined")
    assert subnet.states(MGID) == {host.gid: 1}


def test_what_a_killed_process_left_is_reclaimed(subnet, join):
    host = subnet.hosts[0]
    alive = join(0, "239.1.2.4")
    killed = join(0, "any:sa")
    killed.stop(signal.SIGKILL)
    assert subnet.states(killed.joined["mgid"]) == {host.gid: 1}
    assert verbcast(host, "sa", "prune").stdout == killed.joined["mgid"] + "\n"
    assert subnet.states(killed.joined["mgid"]) == {}
    assert subnet.states(alive.joined["mgid"]) == {host.gid: 1}
    assert verbcast(host, "sa", "prune", "--json").stdout == ""

    join(0, GROUP).stop(signal.SIGKILL)
    assert subnet.states(MGID) == {host.gid: 1}
    assert join(0, "any").stop() == alive.stop() == 0
    assert subnet.groups() == BROADCAST


def test_after_a_restart_named_groups_are_joined_again_and_assigned_ones_are_not(subnet, join):
    options = (*OFTEN, "--sa-timeout", 3)
    assigned = join(0, "any:sa", *options)
    named = [join(1, f"{GROUP},qkey=7", "--mtu", 512, *options),
             join(2, GROUP, "--state", "non-member", *options)]
    subnet.stop_manager()
    assert "is a subnet manager running" in refusal(subnet.hosts[0], "list", "--sa-timeout", 0.1)
    refusal(subnet.hosts[0], "join", "any", "--timeout", 0.1, status=3)
    subnet.start_manager()

    assert "not joined again" in assigned.event("lost")["reason"]
    assert assigned.wait() == 1
    for member in named:
        assert "joining again" in member.event("lost")["reason"]
        again = member.event("joined")
        assert again["mlid"] == subnet.members(MGID)[0].fields["mlid"] != member.joined["mlid"]
        assert (again["qkey"], again["mtu"]) == (7, 512)
    assert subnet.states(MGID) == {subnet.hosts[1].gid: 1, subnet.hosts[2].gid: 2}
    assert subnet.groups() == BROADCAST | {MGID}


@pytest.mark.parametrize("subnet", [{"mlids": 64}], indirect=True)
def test_running_out_of_multicast_lids_is_said_in_words(subnet, join):
    room = 64 - len(BROADCAST)
    hoarder = join(0, *["any"] * room)
    mlids = {hoarder.joined["mlid"], *(json.loads(hoarder.line())["mlid"] for _ in range(room - 1))}
    assert len(mlids) == room
    for group in (GROUP, "any:sa"):
        assert "out of multicast LIDs" in refusal(subnet.hosts[1], "join", group)
    assert hoarder.stop() == 0
    assert subnet.groups() == BROADCAST


def test_2000_cycles_of_mixed_joins_and_leaves_leak_no_group(subnet):
    with Programs() as programs:
        cycling = [programs.program(subnet.hosts[host], [built("sa_cycles"), seed, 2000])
                   for seed, host in enumerate((0, 0, 1))]
        for program in cycling:
            assert program.wait() == 0
            joined, full_members_lost = map(int, program.line().split())
            assert joined > 1000 and full_members_lost == 0
    assert subnet.groups() == BROADCAST


def test_a_wrong_port_or_option_is_named(subnet, host):
    here = subnet.hosts[0]
    assert "not on InfiniBand" in refusal(here, "list", "-i", "lo")
    assert "ibsim0:9" in refusal(here, "list", "-i", "ibsim0:9")
    assert "no partition" in refusal(here, "list", "-i", "ibsim0:1:5")
    assert "--state takes" in refusal(here, "join", GROUP, "--state", "half", status=2)
    assert "MTU must be" in refusal(here, "join", GROUP, "--mtu", 1500, status=2)
    hidden = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /sys/class && exec "$@"', "-"]
    bare = host.run([*hidden, built("verbcast"), "sa", "list"], check=False)
    assert bare.stderr.count("\n") == 1 and "no InfiniBand port" in bare.stderr

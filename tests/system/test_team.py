"""Teams of real processes, through the C API."""

import contextlib
import signal

import pytest

from programs import built
from testbed import Cluster, faults


def run_team(start, nodes, during=contextlib.nullcontext, group="any"):
    """Plays the exchange, starts the collectives `during` something, and returns the last lines."""
    ranks = [start.program(node, [built("team_rank"), rank, len(nodes), group],
                           {"VERBCAST_INTERFACE": node.interface})
             for rank, node in enumerate(nodes)]

    def answer(text):
        for rank in ranks:
            rank.type(text)
        return [rank.line() for rank in ranks]

    lines = [rank.line() for rank in ranks]
    while not any(" " in line for line in lines):
        lines = answer("".join(lines))
    assert set(lines) == {"is formed"}
    with during():
        assert set(answer("1")) == {"has started"}
    return [rank.line() for rank in ranks]


def test_ranks_on_verbs_and_on_udp_make_one_team(start, roce):
    first, *others = run_team(start, [roce.guests[0], roce.host, roce.guests[1]])
    assert first.startswith("passed 239.19") and others == [first] * 2


def test_a_team_works_under_loss_behind_a_snooping_switch(start):
    with Cluster(snooping=True) as cluster:
        hosts = [cluster.add_host() for _ in range(4)]
        for host in hosts:
            host.lose(0.1)
        assert [line.split()[0] for line in run_team(start, hosts)] == ["passed"] * 4


def test_a_get_on_a_teams_group_has_no_effect_alive_or_killed(start, cluster):
    *hosts, other = (cluster.add_host() for _ in range(4))
    for host in hosts:
        host.lose(0.2)
    killed, alive = (start.member(other, "get", "239.1.2.3", "-o", "/dev/null") for _ in range(2))

    @contextlib.contextmanager
    def one_is_killed():
        killed.stop(signal.SIGKILL)
        yield

    assert run_team(start, hosts, one_is_killed, "239.1.2.3") == ["passed 239.1.2.3"] * 3
    assert alive.process.poll() is None


@pytest.mark.parametrize("fault", [faults.link_down, faults.interface_deleted])
def test_collectives_started_during_an_outage_complete_after_it(start, cluster, fault):
    hosts = [cluster.add_host() for _ in range(3)]
    lines = run_team(start, hosts, lambda: fault(hosts[2]))
    assert [line.split()[0] for line in lines] == ["passed"] * 3

"""Teams of real processes, through the C API."""

import contextlib
import signal
import time

import pytest

from programs import built
from testbed import Cluster, faults


def answer(ranks, text):
    for rank in ranks:
        rank.type(text)
    return [rank.line() for rank in ranks]


def form_team(start, nodes, group="any"):
    """Plays the exchange."""
    ranks = [start.program(node, [built("team_rank"), rank, len(nodes), group],
                           {"VERBCAST_INTERFACE": node.interface})
             for rank, node in enumerate(nodes)]
    lines = [rank.line() for rank in ranks]
    while not any(" " in line for line in lines):
        lines = answer(ranks, "".join(lines))
    assert set(lines) == {"is formed"}
    return ranks


def run_team(start, nodes, during=contextlib.nullcontext, group="any"):
    """Starts the collectives `during` something, and returns the last lines."""
    ranks = form_team(start, nodes, group)
    with during():
        assert set(answer(ranks, "1")) == {"has started"}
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


def test_a_team_of_twenty_works_on_its_tree_under_loss(start, cluster):
    hosts = [cluster.add_host() for _ in range(5)]
    for host in hosts:
        host.lose(0.03)
    assert [line.split()[0] for line in run_team(start, hosts * 4)] == ["passed"] * 20


@pytest.mark.parametrize("victim", [0, 2])
def test_every_rank_names_one_that_is_killed(start, cluster, victim):
    ranks = form_team(start, [cluster.add_host() for _ in range(4)])
    ranks.pop(victim).stop(signal.SIGKILL)
    assert set(answer(ranks, "1")) == {"has started"}
    for rank in ranks:
        assert f"rank {victim} has died" in rank.line()


def test_a_stopped_rank_is_waited_for(start, cluster):
    *ranks, sleeper = form_team(start, [cluster.add_host() for _ in range(3)])
    sleeper.process.send_signal(signal.SIGSTOP)
    assert set(answer(ranks, "1")) == {"has started"}
    time.sleep(2)  # Twice what it takes to give a dead rank up.
    sleeper.process.send_signal(signal.SIGCONT)
    assert answer([sleeper], "1") == ["has started"]
    assert [rank.line().split()[0] for rank in (*ranks, sleeper)] == ["passed"] * 3

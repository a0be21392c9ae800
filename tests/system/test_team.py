"""Teams of real processes, through the C API."""

from programs import built
from testbed import Cluster


def run_team(start, nodes):
    """Plays the exchange, and returns each rank's last line."""
    ranks = [start.program(node, [built("team_rank"), rank, len(nodes)],
                           {"VERBCAST_INTERFACE": node.interface})
             for rank, node in enumerate(nodes)]
    while True:
        lines = [rank.line() for rank in ranks]
        if any(" " in line for line in lines):
            return lines
        for rank in ranks:
            rank.type("".join(lines))


def test_ranks_on_verbs_and_on_udp_make_one_team(start, roce):
    first, *others = run_team(start, [roce.guests[0], roce.host, roce.guests[1]])
    assert first.startswith("passed 239.19") and others == [first] * 2


def test_a_team_works_under_loss_behind_a_snooping_switch(start):
    with Cluster(snooping=True) as cluster:
        hosts = [cluster.add_host() for _ in range(4)]
        for host in hosts:
            host.lose(0.1)
        assert [line.split()[0] for line in run_team(start, hosts)] == ["passed"] * 4

"""put and get on a network that damages data in ways that its own checksums miss."""

import pytest

from programs import json_lines
from transfers import DATA, GROUP, assert_alone_with


@pytest.mark.parametrize("every", [5, 1_000_000], ids=["all the time", "once"])
def test_a_file_arrives_whole_at_those_who_got_damage_and_those_who_did_not(
        run, cluster, source, every):
    sender, *hosts = (cluster.add_host() for _ in range(4))
    hosts[0].damage(every, 1)
    hosts[1].damage(every, 4)
    hosts[1].lose(0.02 if every == 5 else 0)
    gets = [run(host, "get", GROUP, "-o", host.name, cwd=source.parent) for host in hosts]
    putting = run(sender, "put", source, GROUP, "--receivers", 3, "--json")
    *events, result = json_lines(putting.end().output)
    assert [each["confirmed"] for each in events if each["event"] == "receiver"] == [True] * 3
    assert result.items() >= {"bytes": len(DATA), "confirmed": 3}.items()
    assert result["rounds"] == 2
    assert (result["sent_bytes"] < 1.5 * len(DATA)) == (every > 5)
    for host, getting in zip(hosts, gets):
        assert ("damaged" in getting.end().said) == (host is not hosts[2])
        assert (source.parent / host.name).read_bytes() == DATA


def test_a_pipe_is_repaired_as_it_goes_since_it_cannot_be_read_again(run, cluster, host, target):
    host.damage(3, 1)
    getting = run(host, "get", GROUP, "-o", target)
    putting = run(cluster.add_host(), "put", "-", GROUP, "--receivers", 1, "--json")
    assert json_lines(putting.end(data=DATA).output)[-1]["repairs"] > 0
    assert "damaged" not in getting.end().said
    assert_alone_with(DATA, target)

"""put and get on a network that damages data in ways that its own checksums miss."""

import signal

import pytest

from programs import json_lines
from transfers import DATA, GROUP, OLD, assert_alone_with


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
    assert result["sent_bytes"] > 1.5 * len(DATA)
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


@pytest.fixture
def before_the_repeat(run, cluster, host, source, target):
    """A second receiver, whose output is not read yet, keeps the first stream from its end."""
    host.damage(1_000_000, 1)
    getting = run(host, "get", GROUP, "-o", target)
    slow = run(cluster.add_host(), "get", GROUP, "-o", "-")
    putting = run(cluster.add_host(), "put", source, GROUP, "--receivers", 2, "--deadline", 2)
    putting.until("will be sent the rest again")
    return putting, getting, slow


def test_a_source_that_changes_before_the_repeat_gives_no_torn_copy(
        before_the_repeat, source, target):
    putting, getting, slow = before_the_repeat
    source.write_bytes(DATA[::-1])
    assert slow.end().output == DATA
    getting.end(1, "the source changed")
    putting.end(1, "1 of 2 receivers")
    assert_alone_with(OLD, target)


def test_a_receiver_that_does_not_come_to_the_repeat_is_named(before_the_repeat):
    putting, getting, slow = before_the_repeat
    getting.process.send_signal(signal.SIGKILL)
    slow.end()
    putting.end(1, "failed: it got damaged data at byte")

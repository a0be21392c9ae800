"""verbcast.tensors between processes on different hosts, which come, go, stop and die."""

import signal
import sys

import pytest

from programs import ROOT
from remote import ENV, Remote, call_all

DEADLINE = 2
SLOW = {"max_rate": 20e6}  # A version of 32 MiB then takes far longer than a test waits for it.


@pytest.fixture
def peer(cluster):
    def start(role, **options):
        made = Remote(cluster.add_host(), ROOT / "tests/system/tensor_peer.py")
        made.call(role, **options)
        return made

    return start


def deliver(publisher, subscribers, version, mib=1, how="receive"):
    """Returns the publisher's receipt, once all those have exactly that version."""
    publisher.begin("publish", version, mib)
    got = call_all(subscribers, how)
    receipt = publisher.value()
    assert got == [publisher.call("expected", version, mib)] * len(subscribers)
    return receipt


def begin_slow_version(publisher, subscriber, timeout=None):
    subscriber.call("make_target", 32)
    publisher.begin("publish", 1, 32, timeout)
    assert subscriber.call("method", "poll", None) == 1


def test_one_copy_serves_all_subscribers_under_loss(peer):
    subscribers = [peer("subscriber", name=name) for name in "abc"]
    for each in subscribers:
        each.node.lose(0.03)
        each.call("make_target", 16)
    publisher = peer("publisher", min_receivers=3)
    assert deliver(publisher, subscribers, 7, 16) == [list("abc"), {}]
    assert deliver(publisher, subscribers, 8, 16, "receive_into") == [list("abc"), {}]
    sent = publisher.node.run(["cat", "/sys/class/net/eth0/statistics/tx_bytes"]).stdout
    assert int(sent) < 1.5 * (2 * 18 << 20)


def test_subscribers_come_go_and_die_between_versions(peer):
    stays, leaves, dies = (peer("subscriber", name=name) for name in ("stays", "leaves", "dies"))
    publisher = peer("publisher", min_receivers=3, deadline=DEADLINE)
    deliver(publisher, [stays, leaves, dies], 1)
    comes = peer("subscriber", name="comes")
    publisher.call("method", "wait_for_receivers", 4)
    leaves.call("method", "close")
    dies.stop(signal.SIGKILL)
    receivers, dropped = deliver(publisher, [stays, comes], 2, 32)
    assert receivers == ["comes", "stays"] and list(dropped) == ["dies"]
    assert deliver(publisher, [stays, comes], 3) == [["comes", "stays"], {}]


def test_one_that_joins_during_a_version_starts_with_the_next(peer):
    early = peer("subscriber", name="early")
    publisher = peer("publisher", min_receivers=1)
    late = peer("expected", version=0)
    publisher.begin("publish", 1, 32)
    assert early.call("method", "poll", None) == 1  # And holds the rest of it up.
    late.call("subscriber", name="late")
    late.begin("receive")
    early.call("receive")
    assert publisher.value() == [["early"], {}]
    publisher.call("method", "wait_for_receivers", 2)
    assert deliver(publisher, [early], 2) == [["early", "late"], {}]
    assert late.value() == publisher.call("expected", 2)


def test_one_that_stays_away_is_dropped_keeps_its_weights_and_joins_again(peer):
    away = peer("subscriber", name="away")
    before = away.call("make_target", 32)
    publisher = peer("publisher", min_receivers=1, deadline=DEADLINE)
    assert publisher.call("publish", 1, 32) == [[], {"away": "it stopped taking messages"}]
    away.call("await_eviction")
    text, _ = away.begin("receive_into").failure("Error")
    assert "version 1 was missed, and nothing was written" in text and "stopped taking" in text
    assert away.call("target_digest") == before
    away.begin("receive_into")
    publisher.call("method", "wait_for_receivers", 1)
    publisher.call("publish", 2, 32)
    assert away.value() == publisher.call("expected", 2, 32)


def test_a_publisher_that_dies_leaves_the_target_half_updated_and_its_successor_mends_it(peer):
    subscriber = peer("subscriber", deadline=DEADLINE)
    publisher = peer("publisher", min_receivers=1, **SLOW)
    begin_slow_version(publisher, subscriber)
    publisher.stop(signal.SIGKILL)
    text, fields = subscriber.begin("receive_into").failure("HalfUpdated", "Error")
    assert "half updated" in text and "the publisher has fallen silent" in text
    assert fields["version"] == 1 and {"large", "small"} <= set(fields["stale"])
    assert sorted(fields["updated"] + fields["stale"]) == ["first", "large", "small", "strided"]
    subscriber.call("method", "poll", 0)
    deliver(peer("publisher", min_receivers=1), [subscriber], 2, 32, "receive_into")


def test_a_restarted_publisher_is_followed_before_the_old_one_is_missed(peer):
    subscriber = peer("subscriber", deadline=600)
    publisher = peer("publisher", min_receivers=1, **SLOW)
    begin_slow_version(publisher, subscriber)
    publisher.stop(signal.SIGKILL)
    successor = peer("publisher", min_receivers=1).begin("publish", 2)
    text, _ = subscriber.begin("receive").failure("Error")
    assert "version 1 broke off: another version began" in text
    assert subscriber.call("receive") == [2, subscriber.call("expected", 2)[1]]
    assert len(successor.value()[0]) == 1


def test_after_a_timeout_nothing_writes_to_the_target_and_the_publisher_goes_on(peer):
    subscriber = peer("subscriber", name="hasty")
    publisher = peer("publisher", min_receivers=1, max_rate=100e6)
    begin_slow_version(publisher, subscriber)
    publisher.process.send_signal(signal.SIGSTOP)
    subscriber.begin("receive_into", 0.2).failure("HalfUpdated", "TimeoutError")
    left_behind = subscriber.call("target_digest")
    publisher.process.send_signal(signal.SIGCONT)
    assert publisher.value() == [[], {"hasty": "it broke a version off"}]
    assert subscriber.call("target_digest") == left_behind
    subscriber.begin("receive")
    publisher.call("method", "wait_for_receivers", 1)
    publisher.call("publish", 2)
    assert subscriber.value() == publisher.call("expected", 2)


@pytest.mark.parametrize("how", ["timeout", "Ctrl-C"])
def test_a_version_that_the_publisher_breaks_off_is_followed_by_the_next(peer, how):
    subscriber = peer("subscriber")
    publisher = peer("publisher", **SLOW)
    publisher.call("method", "wait_for_receivers", 1)
    begin_slow_version(publisher, subscriber, 1 if how == "timeout" else None)
    if how == "Ctrl-C":
        publisher.process.send_signal(signal.SIGINT)
    publisher.failure("TimeoutError" if how == "timeout" else "KeyboardInterrupt")
    assert "version 1 broke off" in subscriber.begin("receive").failure("Error")[0]
    deliver(publisher, [subscriber], 2)


def test_a_tensor_above_4_gib_and_a_large_strided_one_take_no_copy_of_themselves(peer):
    subscriber = peer("subscriber")
    publisher = peer("publisher", min_receivers=1, deadline=120)
    publisher.begin("publish_huge")
    marks, nonzero, mean, grown = subscriber.call("receive_huge")
    assert (marks, nonzero, mean) == ([1, 2, 3, 4, 5], 5, 1.5)
    assert grown < 64 and publisher.value() < 128


def test_the_package_imports_without_numpy_and_pytorch(host):
    host.run([sys.executable, "-c", "import sys; sys.modules['numpy'] = sys.modules['torch'] = None"
              "\nfrom verbcast import tensors"
              "\nassert tensors.Publisher('any').publish({}).version == 0"], env=ENV)

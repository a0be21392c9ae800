"""Interfaces, endpoints and memberships."""

import array
import gc
import mmap
import select

import numpy
import pytest

import verbcast
from helpers import PATIENCE, in_thread


def take(endpoint, count):
    return [endpoint.receive(PATIENCE) for _ in range(count)]


def test_interfaces_are_listed_and_found():
    loopback, = (each for each in verbcast.interfaces() if each.loopback)
    assert (loopback.name, loopback.up, loopback.rdma) == ("lo", True, None)
    assert "127.0.0.1/8" in loopback.addresses
    assert verbcast.find_interface("127.0.0.1").name == "lo"
    assert verbcast.find_interface("local").fabric == "shm"
    assert "lo" not in [each.name for each in verbcast.networks()]


def test_a_datagram_tells_its_group_its_source_and_its_immediate(endpoint):
    first, second = endpoint.join("any"), endpoint.join("any")
    first.send(b"one")
    second.send(b"", immediate=2**32 - 1)
    assert set(take(endpoint, 2)) == {(b"one", first.group, first.source, None),
                                      (b"", second.group, second.source, 2**32 - 1)}
    assert first.counters() == verbcast.GroupCounters(1, 3, 1, 3)
    assert (endpoint.counters().sent, endpoint.counters().received_bytes) == (2, 3)


def test_any_buffer_is_sent(endpoint):
    mapped = mmap.mmap(-1, 4)
    mapped.write(b"mmap")
    buffers = [b"bytes", bytearray(b"array"), memoryview(b"a view")[2:], mapped,
               array.array("d", [1.5]), numpy.arange(6, dtype="<u2").reshape(2, 3),
               numpy.array(7.0), numpy.empty((0, 3))]
    dates = numpy.array(["2020-01-01"], dtype="datetime64[D]")
    assert endpoint.join("any").send_batch(iter([*buffers, dates])) == 9
    assert [each.payload for each in take(endpoint, 9)] == [*map(bytes, map(memoryview, buffers)),
                                                            dates.tobytes()]


def test_payloads_outlive_later_receives_and_the_endpoint(endpoint):
    member, kept = endpoint.join("any"), []
    for batch in range(100):
        member.send_batch([b"%064d" % (50 * batch + each) for each in range(50)])
        kept += take(endpoint, 50)
    endpoint.close()
    assert [int(each.payload) for each in kept] == list(range(5000))


def test_a_batch_keeps_to_its_limit_and_loses_nothing(endpoint):
    endpoint.join("any").send_batch([b"%d" % each for each in range(10)])
    batches = []
    while sum(map(len, batches)) < 10:
        batches.append(endpoint.receive_batch(PATIENCE, limit=3))
    assert max(map(len, batches)) == 3
    assert [int(each.payload) for batch in batches for each in batch] == list(range(10))
    assert endpoint.poll() == []


def test_a_reply_reaches_only_the_source(endpoint, keep):
    member, other = endpoint.join("any", loopback=False), keep(verbcast.Endpoint())
    other.join(member.group)
    member.send(b"question")
    other.reply(other.receive(PATIENCE).source, b"answer", immediate=7)
    other.flush(PATIENCE)
    answer = endpoint.receive(PATIENCE)
    assert (answer.payload, answer.group, answer.immediate) == (b"answer", None, 7)


def test_a_join_lasts_until_it_is_left_whether_or_not_it_is_kept(endpoint, keep):
    sender = keep(verbcast.Endpoint()).join("any", role="send_only")
    endpoint.join(sender.group)
    gc.collect()
    sender.send(b"heard")
    assert endpoint.receive(PATIENCE).payload == b"heard"
    with sender:
        assert sender.state == "joined"
    assert sender.state == "left"
    with pytest.raises(verbcast.Error, match="has been left") as error:
        sender.send(b"late")
    assert error.value.status == "not_joined"


def test_the_descriptor_is_readable_while_there_are_events_or_datagrams(endpoint):
    def is_readable(timeout=PATIENCE):
        return select.select([endpoint], [], [], timeout)[0] == [endpoint]

    member = endpoint.join("any", wait=False)
    assert endpoint.next_event(PATIENCE)[:3] == ("joined", member.id, member.group)
    member.send_batch([b"1", b"2"])
    for expected in (b"1", b"2"):
        assert is_readable() and endpoint.receive(PATIENCE).payload == expected
    member.leave()
    assert is_readable() and [each.kind for each in endpoint.events()] == ["left"]
    assert endpoint.poll() == [] and not is_readable(0)


def test_iteration_ends_when_another_thread_closes(endpoint):
    member, payloads = endpoint.join("any"), []
    member.send(b"only")
    for datagram in endpoint:
        payloads.append(datagram.payload)
        in_thread(endpoint.close)
    assert payloads == [b"only"] and endpoint.closed


@pytest.mark.parametrize("timeout", [0, 0.03])
def test_a_timeout_is_no_error_of_the_library(endpoint, timeout):
    with pytest.raises(TimeoutError, match=f"no datagram came within {timeout} s") as error:
        endpoint.receive(timeout)
    assert not isinstance(error.value, verbcast.Error)


def test_a_payload_above_the_limit_is_named_with_its_place(endpoint):
    member = endpoint.join("any")
    limit = member.max_payload
    with pytest.raises(verbcast.Error, match=f"{limit + 1} bytes .item 1 .*{limit}") as error:
        member.send_batch([bytes(limit), bytes(limit + 1), b"never"])
    assert error.value.status == "too_large"
    assert len(endpoint.receive(PATIENCE).payload) == limit and member.counters().sent == 1

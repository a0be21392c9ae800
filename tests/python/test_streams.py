"""Streams, and the buffers that are lent to them."""

import gc
import select
import time
import weakref

import numpy
import pytest

import verbcast
from helpers import PATIENCE, in_thread, is_lent, noise

LARGE = 300_000


def test_a_with_block_delivers_every_message_and_ends_the_stream(keep):
    messages = [noise(size, size) for size in (0, 1, 1400, 4096, 4097, 9_000_000)]
    with verbcast.StreamSender("any", min_receivers=2) as sender:
        receivers = [keep(verbcast.StreamReceiver(sender.group)) for _ in range(2)]
        taken = [in_thread(list, each.messages(PATIENCE)) for each in receivers]
        assert sender.send_batch([b"a", b"b"]) == 2
        assert [sender.send(each) for each in messages] == [2, 3, 4, 5, 6, 7]
    assert [each.result(PATIENCE) == [b"a", b"b", *messages] for each in taken] == [True, True]


def test_a_with_block_that_raises_breaks_the_stream_off(open_stream):
    sender, receiver = open_stream()
    with pytest.raises(ZeroDivisionError), sender:
        1 / 0
    with pytest.raises(verbcast.Error, match=r"broke off at message 0 \(lost\)"):
        list(receiver.messages(PATIENCE))


def test_a_with_block_that_sent_nothing_waits_for_nobody():
    with verbcast.StreamSender("any", min_receivers=1, linger=0) as sender:
        with pytest.raises(TimeoutError, match="took no message within 0.02 s: .*heard"):
            sender.send(b"x", timeout=0.02)
    assert sender.closed


def test_a_large_message_is_read_in_place_and_a_copied_one_is_not(open_stream):
    # At this rate, the end of the first message is read long after send() has returned.
    sender, receiver = open_stream(max_rate=4e6, program_checks_data=True)
    in_place, copied = bytearray(LARGE), bytearray(5000)
    sender.send(in_place)
    in_place[-1] = 1
    sender.send(copied, copy=True)
    copied[-1] = 1
    assert not is_lent(copied)
    assert [receiver.receive(PATIENCE).payload[-1] for _ in range(2)] == [1, 0]


@pytest.mark.parametrize("give_back", ["flush", "wait_released", "close"])
def test_a_message_cannot_be_resized_until_it_is_released(open_stream, give_back):
    sender, receiver = open_stream(max_rate=8e6)
    message = bytearray(LARGE)
    sender.send(message)
    assert is_lent(message)
    in_thread(receiver.receive, PATIENCE)
    getattr(sender, give_back)(*{"flush": [PATIENCE], "wait_released": [1, PATIENCE]}.get(
        give_back, []))
    assert not is_lent(message)


def test_a_message_that_the_program_has_dropped_lives_until_it_is_released(open_stream):
    sender, receiver = open_stream(max_rate=8e6)
    array = numpy.frombuffer(noise(LARGE), "u1").copy()
    alive = weakref.ref(array)
    sender.send(array)
    del array
    gc.collect()
    assert alive() is not None
    assert receiver.receive(PATIENCE).payload == noise(LARGE)
    sender.flush(PATIENCE)
    assert sender.released() == 1 and alive() is None


def test_a_message_that_was_not_taken_is_not_kept(keep):
    sender = keep(verbcast.StreamSender("any", min_receivers=1, max_message=LARGE))
    for size, failure in ((LARGE, TimeoutError), (LARGE + 1, verbcast.Error)):
        message = bytearray(size)
        with pytest.raises(failure):
            sender.send(message, timeout=0)
        assert not is_lent(message)


def test_registered_memory_is_kept_until_the_sender_closes(open_stream):
    sender, receiver = open_stream()
    memory = bytearray(noise(LARGE))
    sender.register_memory(memory)
    sender.send(memory)
    assert receiver.receive(PATIENCE).payload == memory
    sender.flush(PATIENCE)
    assert is_lent(memory)
    sender.close()
    assert not is_lent(memory)


@pytest.mark.parametrize("size", [0, 10, LARGE])
def test_a_message_is_received_into_a_lent_array(open_stream, size):
    sender, receiver = open_stream()
    array = numpy.zeros((LARGE // 4 + 1, 2), "f4")
    receiver.receive_into(sender.id, 0, array)
    sender.send(noise(size))
    payload = receiver.receive(PATIENCE).payload
    assert isinstance(payload, memoryview) and payload == noise(size)
    assert array.tobytes() == noise(size).ljust(array.nbytes, b"\0")
    assert size == 0 or numpy.shares_memory(numpy.asarray(payload), array)


def test_a_message_that_has_arrived_but_was_not_returned_is_still_received_into(open_stream):
    sender, receiver = open_stream()
    sender.send_batch([b"first", b"second"])
    sender.finish()
    assert receiver.receive(PATIENCE).payload == b"first"
    place = bytearray(6)
    receiver.receive_into(sender.id, 1, place)
    assert receiver.receive(PATIENCE).payload == place == b"second"


def test_a_view_keeps_its_buffer_after_the_receiver_has_gone(open_stream):
    sender, receiver = open_stream()
    receiver.receive_into(sender.id, 0, bytearray(LARGE))
    sender.send(noise(LARGE))
    view = receiver.receive(PATIENCE).payload
    receiver.close()
    gc.collect()
    litter = [bytearray(LARGE) for _ in range(8)]
    assert view == noise(LARGE) and not any(map(any, litter))


@pytest.mark.parametrize("how", ["delivered", "too large", "gap", "ended", "lost", "leave",
                                 "close"])
def test_a_lent_buffer_cannot_be_resized_until_it_is_given_back(open_stream, how):
    sender, receiver = open_stream(receiving={"max_message": 100})
    place = bytearray(8)
    receiver.receive_into(sender.id, 0, place)
    assert is_lent(place)
    if how in ("leave", "close"):
        receiver.leave(sender.id) if how == "leave" else receiver.close()
    elif how in ("ended", "lost"):
        sender.finish() if how == "ended" else sender.close()
        assert receiver.receive(PATIENCE).kind == how
    else:
        sender.send(b"x" * {"delivered": 8, "too large": 9, "gap": 101}[how])
        assert receiver.receive(PATIENCE).kind == ("gap" if how == "gap" else "message")
    assert not is_lent(place) and any(place) == (how == "delivered")


def test_receive_into_says_why_it_refuses_and_keeps_nothing(open_stream):
    sender, receiver = open_stream()
    sender.send(b"past")
    receiver.receive(PATIENCE)
    receiver.receive_into(sender.id, 1, taken := bytearray(8))
    place = bytearray(8)
    for stream, number, buffer, cause in (
            (sender.id, 0, place, "delivered already"), (sender.id, 1, place, "has one already"),
            (sender.id ^ 1, 0, place, "has not started"), (sender.id, 2, b"12345678", "read-only"),
            (sender.id, 2, bytearray(), "empty"), (sender.id, 2, numpy.zeros(8)[::2], "contiguous"),
            (sender.id, 2, numpy.array([None]), "Python objects"),
            (sender.id, 2, numpy.zeros(1, [("a", "M8[s]"), ("b", "O")]), "Python objects")):
        with pytest.raises(verbcast.Error, match=cause):
            receiver.receive_into(stream, number, buffer)
    assert is_lent(taken) and not is_lent(place)


def test_the_sender_sees_its_receivers_and_can_evict_one(open_stream):
    sender, receiver = open_stream(receiving={"name": "wörker"})
    joined = sender.next_event(PATIENCE)
    assert (joined.kind, joined.receiver, joined.name) == ("joined", receiver.id, "wörker")
    assert [each[:3] for each in sender.receivers()] == [joined[1:4]]
    sender.evict(receiver.id)
    assert sender.next_event(PATIENCE).kind == "evicted"
    last = receiver.receive(PATIENCE)
    assert last.kind == "evicted" and last.is_last and "evicted" in receiver.reason(sender.id)


@pytest.mark.parametrize("answer", ["confirmed", "left"])
def test_a_receiver_confirms_or_leaves_by_itself(open_stream, answer):
    sender, receiver = open_stream(receiving={"confirm_at_end": False})
    before = time.monotonic()
    sender.send(b"data")
    sender.finish()
    assert before <= receiver.receive(PATIENCE).arrived <= time.monotonic()
    assert receiver.receive(PATIENCE)[:3] == ("ended", sender.id, 1)
    with pytest.raises(TimeoutError):
        sender.wait_finished(0.03)
    receiver.confirm(sender.id) if answer == "confirmed" else receiver.leave(sender.id, "no disk")
    receiver.flush(PATIENCE)
    sender.wait_finished(PATIENCE)
    events = {each.kind: each.reason for each in sender.events()}
    assert ("no disk" in events[answer]) == (answer == "left") and "finished" in events
    assert sender.counters().message_bytes == receiver.counters().message_bytes == 4
    with pytest.raises(verbcast.Error, match="has been finished"):
        sender.send(b"more")


def test_messages_raises_at_a_gap(open_stream):
    sender, receiver = open_stream(receiving={"max_message": 10})
    sender.send_batch([b"fits", bytes(11)])
    messages = receiver.messages(PATIENCE)
    assert next(messages) == b"fits"
    with pytest.raises(verbcast.Error, match="from number 1 on were above max_message"):
        next(messages)


def test_the_descriptor_stays_readable_while_a_batch_is_taken_one_by_one(open_stream):
    sender, receiver = open_stream()
    receiver.fileno()
    sender.send_batch([b"%d" % each for each in range(5)])
    taken = [receiver.receive(PATIENCE)]
    for _ in range(4):
        assert select.select([receiver], [], [], PATIENCE)[0]
        taken.append(receiver.receive(0))
    assert [each.payload for each in taken] == [b"0", b"1", b"2", b"3", b"4"]


def test_only_a_receiver_with_the_key_hears_an_encrypted_stream(open_stream, keep, tmp_path):
    key = verbcast.Key.generate()
    (tmp_path / "key").touch(0o600)
    (tmp_path / "key").write_text(key.to_string() + "\n")
    assert verbcast.Key.parse(key.to_string()) == key != verbcast.Key.generate()
    assert key.to_string()[:8] not in repr(key)
    sender, receiver = open_stream(key=key, receiving={"key": verbcast.Key.load(tmp_path / "key")})
    stranger = keep(verbcast.StreamReceiver(sender.group))
    sender.send(b"secret")
    assert receiver.receive(PATIENCE).payload == b"secret"
    for _ in range(PATIENCE * 50):
        with pytest.raises(TimeoutError):
            stranger.receive(0.02)
        if stranger.key_mismatch():
            break
    assert "key" in stranger.key_mismatch()

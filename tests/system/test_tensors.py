"""What verbcast.tensors carries, and what it refuses, with NumPy."""

import concurrent.futures
import itertools
import json
import math
import os
import struct

import numpy
import pytest

import verbcast
from programs import PATIENCE
from tensor_pair import Pair
from testbed import wait_until
from verbcast import tensors
from verbcast.tensors import layout, staging, wire
from verbcast.tensors.array import slabs
from verbcast.tensors.numpy_array import NumpyArray
from verbcast.tensors.reception import Reception
from verbcast.tensors.target import Target

MIB = 1 << 20
RANDOM = numpy.random.default_rng(1)


@pytest.fixture
def pair():
    with Pair() as made:
        yield made


def noise(shape, dtype="f4"):
    size = math.prod(shape) * numpy.dtype(dtype).itemsize
    return numpy.ndarray(shape, dtype, bytearray(RANDOM.bytes(size)))


def contents(state):
    return [(name, each.dtype, each.shape, each.tobytes()) for name, each in state.items()]


def assert_carried_both_ways(pair, state):
    assert contents(pair.carry(state).tensors) == contents(state)
    into = {name: noise(each.shape, each.dtype) for name, each in state.items()}
    assert pair.carry(state, into).tensors is into
    assert contents(into) == contents(state)


def test_every_plain_dtype_arrives_bit_for_bit_in_either_byte_order(pair):
    codes = "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8 g c8 c16 G M8[ns] m8[15s] M8 S5 U3".split()
    assert_carried_both_ways(pair, {
        f"{order}{code} {shape}": noise(shape, order + code)
        for code in codes for order in "<>" for shape in ((), (0,), (3, 0, 2), (3, 5), (70_001,))})
    assert_carried_both_ways(pair, {"odd elements, in several messages": noise((500_000,), "S5")})


VIEWS = {"transposed": lambda a: a.T, "stepped": lambda a: a[::2, 1::3],
         "reversed": lambda a: a[::-1, :, ::-1], "column": lambda a: a[3, :, 4]}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_strides_may_differ_at_the_two_ends(pair, view):
    source, around = view(noise((67, 301, 103), "i4")), numpy.zeros((67, 301, 103), "i4")
    assert_carried_both_ways(pair, {"view": source})
    pair.carry({"view": source.copy()}, {"view": view(around)})
    assert (view(around) == source).all()
    view(around)[...] = 0
    assert not around.any()


def test_slabs_cover_exactly_any_range_of_elements():
    numbers = numpy.arange(24).reshape(2, 3, 1, 4)
    for start, stop in itertools.combinations(range(25), 2):
        parts = [(numbers[slab], count) for slab, count in slabs(numbers.shape, start, stop)]
        assert [each for part, _ in parts for each in part.flat] == list(range(start, stop))
        assert all(part.size == count for part, count in parts)


def test_scalars_read_only_arrays_and_any_name_can_be_published(pair):
    state = {"": numpy.float32(3), "é\n\udc80": numpy.frombuffer(b"abcd", "u2"),
             "repeated": numpy.broadcast_to(numpy.arange(3), (50_000, 3))}
    assert_carried_both_ways(pair, state)


def test_versions_count_up_unless_they_are_given(pair):
    versions = [pair.carry({}, version=each).version for each in (None, None, -1 << 63, 7, None)]
    assert versions == [0, 1, -1 << 63, 7, 8]
    with pytest.raises(verbcast.InvalidArgument, match="64-bit"):
        pair.out.publish({}, 1 << 63)


def test_thousands_of_small_tensors_share_a_few_messages(pair):
    state = {f"layer.{each}": noise((each % 300,), "f2") for each in range(8000)}
    assert_carried_both_ways(pair, state)
    assert pair.out._sender.counters().messages == 2 * (1 + 3)


def test_tied_weights_go_once_and_are_tied_again(pair):
    shared = noise((600, 600))
    state = {"embedding": shared, "same values": shared.copy(), "head": shared[:], "T": shared.T}
    got = pair.carry(state).tensors
    assert contents(got) == contents(state)
    assert got["head"] is got["embedding"] is not got["same values"]
    assert pair.receipt.nbytes == 3 * shared.nbytes
    assert pair.out._sender.counters().message_bytes < 3 * shared.nbytes + 1000
    assert_carried_both_ways(pair, state)  # Into a target that has no ties.
    tied = noise((600, 600))
    pair.carry({"a": shared, "b": shared}, {"a": tied, "b": tied})
    assert tied.tobytes() == shared.tobytes()
    with pytest.raises(tensors.Refused, match="'a' and 'b' are tied here, but not at the pub"):
        pair.carry({"a": shared, "b": shared.copy()}, {"a": tied, "b": tied})


@pytest.mark.parametrize("last, complaint", [
    ({}, "'z' is missing from the target"),
    ({"z": noise((2, 3)), "extra": noise((1,))}, "'extra' was not published"),
    ({"z": noise((3, 2))}, r"'z' is float32\[2, 3\] at the publisher and float32\[3, 2\] here"),
    ({"z": noise((2, 3), "i4")}, "and int32"), ({"z": noise((2, 3), ">f4")}, "and >float32")])
def test_a_target_that_does_not_fit_is_untouched_and_holds_nobody_up(pair, last, complaint):
    into = {"a": numpy.zeros(4 * MIB, "f4"), **last}
    before = contents(into)
    with pytest.raises(tensors.Refused, match=f"version 0 .* nothing was written.*{complaint}"):
        pair.carry({"a": noise((4 * MIB,)), "z": noise((2, 3))}, into)
    assert contents(into) == before and not pair.receipt.dropped
    assert pair.carry({}).version == 1


@pytest.mark.parametrize("state, complaint", [
    ({"w": numpy.array([{}])}, "'w'.*Python objects"), ({"w": [1.0]}, "'w'.*of type list"),
    ({"w": numpy.zeros(2, "i4,f4")}, "'w'.*not plain"), ({3: numpy.zeros(1)}, "not a string"),
    ({"w": numpy.ma.zeros(2)}, "masked"), ([numpy.zeros(1)], "mapping"),
    ({"w": numpy.zeros(1, "S70000")}, "70000 bytes"), ({"w" * 17 * MIB: noise(())}, "16 MiB")])
def test_what_cannot_be_sent_is_named_and_nothing_goes(pair, state, complaint):
    with pytest.raises(tensors.Unsupported, match=complaint):
        pair.out.publish(state)
    assert pair.carry({}).version == 0


def test_what_cannot_be_written_is_refused_before_a_version_is_taken(pair):
    flat = numpy.zeros(8)
    pair.out.publish({"w": numpy.ones(8)}, timeout=PATIENCE)
    for into, complaint in (
            ({"w": numpy.frombuffer(bytes(64))}, "read-only"), ({"w": flat[0]}, "read-only"),
            ({"w": numpy.lib.stride_tricks.as_strided(flat, (8,), (0,))}, "share memory"),
            ({"w": flat[:5], "v": flat[4:]}, "'w' and 'v': they overlap")):
        with pytest.raises(tensors.Unsupported, match=complaint):
            pair.feed.receive(into=into)
    assert pair.feed.receive(0, into={"w": flat}).version == 0 and flat.all()


def test_timeouts_say_what_was_awaited_and_harm_nothing(pair):
    assert pair.feed.poll() is None
    with pytest.raises(TimeoutError, match="no version began within 0.01 s"):
        pair.feed.receive(0.01)
    with tensors.Publisher("any", interface="local", min_receivers=2) as lonely:
        with pytest.raises(TimeoutError, match="only 0 of 2 subscribers joined"):
            lonely.publish({}, timeout=0.01)
    for bad in (-1, math.nan):
        with pytest.raises(verbcast.InvalidArgument, match="timeout"):
            pair.feed.receive(bad)
    assert pair.carry({}).version == 0


def test_versions_that_wait_outlast_their_publisher_and_come_before_the_next_ones(pair):
    for version in (1, 2):
        pair.out.publish({"w": numpy.full(3, version)}, version, timeout=PATIENCE)
    pair.out.close()
    with tensors.Publisher(pair.out.group, interface="local", min_receivers=1) as successor:
        successor.publish({"w": numpy.full(3, 3)}, 3, timeout=PATIENCE)
    updates = [pair.feed.receive(PATIENCE) for _ in range(3)]
    got = [(each.version, each.tensors["w"][0]) for each in updates]
    assert got == [(1, 1), (2, 2), (3, 3)]


def test_a_version_of_many_messages_is_not_broken_off_by_the_next_publishers(pair):
    state = {str(number): noise((16384,)) for number in range(50)}
    pair.out.publish(state, 1, timeout=PATIENCE)
    pair.out.close()
    with tensors.Publisher(pair.out.group, interface="local", min_receivers=1) as successor:
        successor.publish(state, 2, timeout=PATIENCE)
    into = {name: noise((16384,)) for name in state}
    assert [pair.feed.receive(PATIENCE, into=into).version for _ in range(2)] == [1, 2]
    assert contents(into) == contents(state)


def test_a_forked_child_finds_both_closed_whatever_other_threads_were_doing(pair):
    with pair.feed._turn, pair.out._turn:
        if (child := os.fork()) == 0:
            refused = 0
            for call in (pair.feed.receive, lambda timeout: pair.out.publish({}, timeout=timeout)):
                try:
                    call(1)
                except Exception as error:
                    refused += "closed" in str(error)
            os._exit(refused)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2


def test_a_subscriber_that_is_busy_between_versions_owes_the_publisher_nothing(pair):
    pair.carry({"w": noise((MIB,))})
    wait_until(lambda: pair.out.receivers()[0].packets_behind == 0, "the last packets to be freed")


def test_closing_ends_another_threads_wait_and_every_later_call(pair):
    waiting = pair.thread.submit(list, pair.feed)
    pair.feed.close()
    pair.out.close()
    assert waiting.result(PATIENCE) == []
    for call in (pair.feed.receive, pair.feed.poll, lambda: pair.out.publish({})):
        with pytest.raises(verbcast.Error, match="closed"):
            call()


def test_threads_that_publish_at_once_do_not_mix_their_versions(pair):
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        for version in range(4):
            threads.submit(pair.out.publish, {"w": numpy.full(MIB, version)}, version)
        updates = [pair.feed.receive(PATIENCE) for _ in range(4)]
    assert sorted(each.version for each in updates) == [0, 1, 2, 3]
    assert all((each.tensors["w"] == each.version).all() for each in updates)


@pytest.fixture
def forged():
    """A subscriber, and functions that send it a header and data as docs/tensors.md describes."""
    with verbcast.StreamSender("any", interface="local", min_receivers=1) as sender:
        def send(message):
            sender.send(message, timeout=PATIENCE, copy=True)

        def send_header(index, messages, format=1):
            text = index if isinstance(index, bytes) else json.dumps(index).encode()
            send(struct.pack("!8sQQIqQ", b"VCTENSOR", sender.id, sender.counters().messages, format,
                             5, messages) + text)

        with tensors.Subscriber(sender.group, interface="local", max_bytes=4 * MIB) as feed:
            yield feed, send_header, send


def entry(dtype="uint8", itemsize=1, shape=(1,), name="w", library="numpy"):
    return [name, library, dtype, itemsize, shape]


def test_no_header_gets_past_the_checks_or_stops_the_next_version(forged):
    feed, send_header, send = forged
    for index, complaint in (
            (b"\xff{", "malformed"), (b"[" * 100_000, "malformed"), ({}, "not a list"),
            ([1], "neither"), ([[1, "w"]], "neither"), ([["a", "b"]], "no earlier"),
            ([["a", []]], "no earlier"), ([entry(), entry()], "repeats"),
            ([entry(library="os")], "library"), ([entry("i4,O")], "dtype"),
            ([entry("object", 8)], "no dtype"), ([entry("O", 8)], "no dtype"),
            ([entry("float32", 1)], "no dtype"), ([entry("S99999999999", 1)], "no dtype"),
            ([entry(itemsize=0)], "item size"), ([entry(itemsize=True)], "item size"),
            ([entry(shape=[-1])], "shape"), ([entry(shape=[1.0])], "shape"),
            ([entry(shape=[1] * 65)], "shape"), ([entry(shape=[1 << 63])], "shape"),
            ([entry(shape=[1 << 62] * 64)], "max_bytes"),
            ([entry(shape=[3 * MIB]), entry(shape=[3 * MIB], name="v")], "max_bytes"),
            ([entry(shape=[0, 1 << 62, 1 << 62])], "cannot allocate"),
            ([entry()], "number of messages")):
        send_header(index, 0)
        with pytest.raises(tensors.Refused, match=complaint):
            feed.receive(PATIENCE)
    send_header([], 0, format=2)
    with pytest.raises(tensors.Refused, match="format 2"):
        feed.receive(PATIENCE)
    send(b"no header")
    send_header([entry(shape=[3]), entry(">uint16", 2, [], "v"), ["tie", "w"]], 1)
    send(b"abc".ljust(16) + b"\x01\x02")
    got = feed.receive(PATIENCE).tensors
    assert (bytes(got["tie"]), got["v"]) == (b"abc", 0x102)


@pytest.mark.parametrize("size", [99_999, 100_001])
def test_data_of_another_size_than_the_header_implies_is_an_error(forged, size):
    feed, send_header, send = forged
    around = numpy.zeros(100_002, "u1")
    send_header([entry(shape=[100_000])], 1)
    send(b"x" * size)
    with pytest.raises(tensors.HalfUpdated, match=f"has {size:,} bytes"):
        feed.receive(PATIENCE, into={"w": around[1:-1]})
    assert around[0] == around[-1] == 0


@pytest.mark.parametrize("into", [None, {"w": numpy.zeros(MIB + 1, "u1")}])
def test_a_version_that_a_timeout_has_paused_goes_on_in_the_next_call(forged, into):
    feed, send_header, send = forged
    send_header([entry(shape=[MIB + 1])], 2)
    send(b"a" * MIB)
    assert feed.poll(PATIENCE) == 5
    with pytest.raises(TimeoutError, match="version 5 has begun"):
        feed.receive(0.05)
    send(b"b")
    assert bytes(feed.receive(PATIENCE, into=into).tensors["w"]) == b"a" * MIB + b"b"


def test_a_header_among_the_data_is_not_taken_for_one():
    header = memoryview(wire.encode_header(77, 3, 1, 0, b"[]"))
    assert wire.decode_header(77, 3, header).version == 1
    assert wire.decode_header(77, 4, header) is wire.decode_header(78, 3, header) is None


class LateDevice(NumpyArray):
    """Stands for a GPU at its slowest: a copy happens only when a later fence is waited for."""

    def __init__(self, value, queue):
        super().__init__(value)
        self.memory, self.device, self.queue = None, "late", queue

    def _read_slab(self, *arguments):
        self.queue.append(lambda: NumpyArray._read_slab(self, *arguments))

    def _write_slab(self, *arguments):
        self.queue.append(lambda: NumpyArray._write_slab(self, *arguments))

    def fence(self):
        started = list(self.queue)
        return lambda: [self.queue.pop(0)() for copy in started if copy in self.queue]


def test_the_pipeline_keeps_a_device_busy_and_never_uses_a_buffer_too_early():
    values = [noise((10 * MIB // 4,)), noise((5,)), noise((9, 9)).T, noise((3 * MIB // 4,))]
    copies, reads, writes = [numpy.zeros_like(each) for each in values], [], []
    sources = [LateDevice(each, reads) for each in values]
    index = wire.Index([each.spec for each in sources], {})
    reception = Reception(index, Target({}, [[LateDevice(each, writes)] for each in copies]))
    under_way = []
    for message, _ in staging.gather(layout.pieces(index.specs), sources, staging.Ring(sources)):
        reception.take(message, False)
        under_way.append((len(reads), len(writes)))
    reception.settle()
    assert [each.tobytes() for each in copies] == [each.tobytes() for each in values]
    assert under_way[5] == (staging.DEPTH - 1, staging.DEPTH)

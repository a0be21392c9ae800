"""Reliable, ordered messages from one sender to many receivers."""

from collections.abc import Iterable, Iterator
from typing import Literal, TypeVar

from . import _native
from ._errors import Error
from ._handle import JOIN_TIMEOUT, Member, as_batch, timed_out, until_closed
from ._key import Key, key_bytes
from ._log import update_log_level
from ._records import Delivery, ReceiverStatus, SenderEvent, StreamCounters
from ._types import Buffer, EndpointOption, Fabric

NativeEnd = TypeVar("NativeEnd", bound=_native.StreamEnd)


class StreamEnd(Member[NativeEnd]):
    """Either end of a stream, or of a file transfer."""

    def _finish_opening(self, wait_joined: bool) -> None:
        try:
            if wait_joined:
                self.wait_joined(JOIN_TIMEOUT)
        except BaseException:
            self.close()
            raise

    def wait_joined(self, timeout: float | None = None) -> None:
        """Waits until the group is joined. Opening does so, unless given wait_joined=False."""
        self._native.wait_joined(timeout)

    @property
    def id(self) -> int:
        """A sender's is the `stream` of deliveries; a receiver's is the `receiver` of events."""
        return self._native.id()

    def counters(self) -> StreamCounters:
        """Totals since the opening."""
        return self._native.counters()

    def key_mismatch(self) -> str:
        """Empty until a member is heard whose key, or lack of one, differs; then who, in words."""
        return self._native.key_mismatch()


class StreamSender(StreamEnd[_native.StreamSender]):
    """Sends messages of any size, which every receiver gets once, intact and in order.

        with verbcast.StreamSender("239.1.2.3", interface="eth0", min_receivers=8) as sender:
            sender.send(array)

    A `with` block that raises nothing finishes the stream, and waits until the receivers have all
    of it. close() alone tells them that the stream is lost.
    """

    def __init__(
            self, group: str, *, interface: str | None = None, fabric: Fabric | None = None,
            min_receivers: int = 0, max_receivers: int | None = None,
            slow_receiver: Literal["evict", "wait", "run_ahead"] = "evict",
            deadline: float | None = None, window: int | None = None,
            max_message: int | None = None, max_rate: float | None = None,
            program_checks_data: bool = False, key: Key | None = None,
            linger: float | None = None, wait_joined: bool = True,
            **endpoint: EndpointOption) -> None:
        """The keywords are the fields of verbcast::SenderOptions, and those of Endpoint.

        min_receivers   Sends wait until so many have joined, and all of those get message 0.
        slow_receiver   What to do about one that holds the sender up for `deadline` (10 s).
        max_message     1 GiB by default, and below 4 GiB.
        max_rate        A cap in bits a second.
        key             Encrypts. By default the key in $VERBCAST_KEY_FILE, if that is set.
        linger          The timeout of the wait at the end of a `with` block.
        """
        update_log_level()
        self._linger = linger
        self._native = _native.StreamSender(group, dict(
            endpoint, interface=interface, fabric=fabric, min_receivers=min_receivers,
            max_receivers=max_receivers, slow_receiver=slow_receiver, deadline=deadline,
            window=window, max_message=max_message, max_rate=max_rate,
            program_checks_data=program_checks_data, key=key_bytes(key)))
        self._finish_opening(wait_joined)

    def send(self, message: Buffer, *, timeout: float | None = None, copy: bool = False) -> int:
        """Queues one message, waiting while the window is full, and returns its number.

        A message above 4 KiB is read from where it is, with no copy. The sender keeps it alive,
        and it MUST NOT CHANGE until flush() returns, or released() is above its number. With
        copy=True it may change at once. After a TimeoutError none of it has been sent.
        """
        number = self._native.send(message, copy, timeout)
        if number is None:
            raise self._timed_out("the stream took no message", timeout)
        return number

    def send_batch(self, messages: Iterable[Buffer], *, timeout: float | None = None) -> int:
        """Copies many small messages into shared packets.

        Returns how many it took: all, unless the timeout came after some of them.
        """
        batch = as_batch(messages)
        sent = self._native.send_batch(batch, timeout)
        if batch and not sent:
            raise self._timed_out("the stream took no message", timeout)
        return sent

    def register_memory(self, memory: Buffer) -> None:
        """Lets an RDMA device read messages within `memory` itself. It is kept until close()."""
        self._native.register_memory(memory)

    def released(self) -> int:
        """How many messages need no more repair. Their buffers are given back."""
        return self._native.released()

    def wait_released(self, count: int, timeout: float | None = None) -> None:
        """Waits until released() is at least `count`."""
        if not self._native.wait_released(count, timeout):
            raise self._timed_out(f"message {count - 1} did not reach every receiver", timeout)

    def flush(self, timeout: float | None = None) -> None:
        """Waits until every receiver has every message, or has been left behind."""
        if not self._native.flush(timeout):
            raise self._timed_out("the messages did not reach every receiver", timeout)

    def push(self) -> None:
        """Sends now the small messages that are waiting to share a packet."""
        self._native.push()

    def finish(self) -> None:
        """Ends the stream after the messages that it has. It does not wait."""
        self._native.finish()

    def wait_finished(self, timeout: float | None = None) -> None:
        """After finish(): waits until every receiver has confirmed, left or been evicted."""
        if not self._native.wait_finished(timeout):
            raise self._timed_out("the stream did not finish", timeout)

    def receivers(self) -> list[ReceiverStatus]:
        """The slowest first."""
        return self._native.receivers()

    def evict(self, receiver: int) -> None:
        """Goes on without a receiver, whatever the policy."""
        self._native.evict(receiver)

    def next_event(self, timeout: float | None = None) -> SenderEvent:
        """The oldest unread event."""
        if event := self._native.next_event(timeout):
            return event
        raise self._timed_out("no event came", timeout)

    def events(self) -> Iterator[SenderEvent]:
        """The unread events. It never waits."""
        while event := self._native.next_event(0):
            yield event

    def fileno(self) -> int:
        """For asyncio and select: readable while events() has work.

        After send(timeout=0) has raised TimeoutError, a "writable" event tells when to go on.
        """
        return self._native.fileno()

    def _wind_up(self) -> None:
        # With nothing sent, finishing would only wait for min_receivers.
        if not self.closed and (self.counters().messages > 0 or self._native.has_quorum()):
            self.finish()
            self.wait_finished(self._linger)


class StreamReceiver(StreamEnd[_native.StreamReceiver]):
    """Follows every stream on a group. One that is under way is joined at a message boundary.

        with verbcast.StreamReceiver("239.1.2.3", interface="eth0") as receiver:
            for payload in receiver.messages():
                ...

    A `with` block that raises nothing gives senders up to a second to hear the last confirmation.
    """

    def __init__(
            self, group: str, *, interface: str | None = None, fabric: Fabric | None = None,
            name: str | None = None, max_streams: int | None = None,
            deadline: float | None = None, window: int | None = None,
            max_message: int | None = None, confirm_at_end: bool = True,
            from_oldest: bool = False, read_delay: float | None = None, key: Key | None = None,
            wait_joined: bool = True, **endpoint: EndpointOption) -> None:
        """The keywords are the fields of verbcast::ReceiverOptions, and those of Endpoint.

        name             What senders call this receiver. By default the host's name.
        deadline         How long a sender may be silent before it is "lost" (10 s).
        max_message      A larger message is a "gap" (1 GiB).
        confirm_at_end   If False, after "ended" the sender waits for confirm() or leave().
        key              As for the sender.
        """
        update_log_level()
        self._native = _native.StreamReceiver(group, dict(
            endpoint, interface=interface, fabric=fabric, name=name, max_streams=max_streams,
            deadline=deadline, window=window, max_message=max_message,
            confirm_at_end=confirm_at_end, from_oldest=from_oldest, read_delay=read_delay,
            key=key_bytes(key)))
        self._finish_opening(wait_joined)

    def receive(self, timeout: float | None = None) -> Delivery:
        """The next delivery, of any stream."""
        return self.receive_batch(timeout, limit=1)[0]

    def receive_batch(self, timeout: float | None = None, *, limit: int = 1024) -> list[Delivery]:
        """Waits for one delivery, and returns it with others that are ready."""
        if batch := self._native.receive(timeout, limit):
            return batch
        raise self._timed_out("nothing was delivered", timeout)

    def poll(self) -> list[Delivery]:
        """A batch of the deliveries that are ready, which may be empty. It never waits."""
        return self._native.receive(0, 1024)

    def __iter__(self) -> Iterator[Delivery]:
        """Every delivery, until the receiver is closed."""
        return until_closed(self, self.receive)

    def messages(self, timeout: float | None = None) -> Iterator[bytes | memoryview]:
        """The payloads of the first stream that is heard, up to its end. Others are left.

        Raises Error if a message is missing or the stream breaks off. `timeout` is for each.
        """
        followed = None
        while True:
            delivery = self.receive(timeout)
            if followed is None:
                followed = delivery.stream
            if delivery.stream != followed:
                self.leave(delivery.stream, "it follows another stream")
            elif delivery.kind == "message":
                yield delivery.payload
            elif delivery.kind == "ended":
                return
            elif delivery.kind == "gap" or delivery.is_last:
                raise self._broken(delivery)

    def _broken(self, delivery: Delivery) -> Error:
        if delivery.kind == "gap":
            cause = "above max_message" if delivery.status == "too_large" else "skipped"
            text = f"{delivery.missing} messages from number {delivery.number} on were {cause}"
        else:
            cause = self.reason(delivery.stream) or (
                "the sender is silent" if delivery.status == "timed_out" else "the sender closed")
            text = f"the stream broke off at message {delivery.number} ({delivery.kind}): {cause!r}"
        return Error(text, "closed" if delivery.status == "ok" else delivery.status)

    def receive_into(self, stream: int, number: int, buffer: Buffer) -> None:
        """Has message `number` of a stream received straight into `buffer`, if it fits.

        It does not wait. The message's Delivery then has a view of `buffer` as its payload; one
        that does not fit comes as bytes. Any message that has not been returned yet will do, but
        one that has begun to arrive costs a copy, so call it for several messages ahead.

        The receiver keeps `buffer` alive, and may write to it, until it returns that message, a
        gap that covers it or the stream's last delivery, or until leave() or close(). Raises Error
        with the status "closed" before the stream's "started" and after its last delivery.
        """
        self._native.receive_into(stream, number, buffer)

    def confirm(self, stream: int) -> None:
        """After "ended", if confirm_at_end is off: tells the sender that all is well."""
        self._native.confirm(stream)

    def leave(self, stream: int, reason: str = "") -> None:
        """Stops following a stream, gives its buffers back, and tells its sender why."""
        self._native.leave(stream, reason)

    def flush(self, timeout: float | None = None) -> None:
        """Waits until senders have heard every confirmation and leave."""
        if not self._native.flush(timeout):
            raise timed_out("a sender did not answer", timeout)

    def reason(self, stream: int) -> str:
        """After "refused", "evicted" or "lost": why, in words; empty if nothing is known."""
        return self._native.reason(stream)

    def is_relayed(self, stream: int) -> bool:
        """Whether that stream comes by unicast from other members now."""
        return self._native.is_relayed(stream)

    def fileno(self) -> int:
        """For asyncio and select: readable while poll() has work."""
        return self._native.fileno()

    def _wind_up(self) -> None:
        if not self.closed:
            self._native.flush(1.0)

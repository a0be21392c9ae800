"""A subscriber's stream receiver, which joins again after a publisher has dropped it."""

import collections
import contextlib
import math
import os
from typing import Any

from .._deadline import Deadline
from .._errors import Error
from .._records import Delivery
from .._stream import StreamReceiver
from . import wire

# What is ready is still taken for so many seconds after a timeout, so that a timeout of 0 works.
_GRACE = 0.1
# How long closing waits for publishers to hear of it, in seconds. One that misses it waits for its
# deadline, but a dead one never answers.
_FAREWELL_TIME = 0.05
# The most that is read ahead to get to the end of what an earlier publisher has left behind.
_READ_AHEAD = 128 << 20


class Inbox:
    def __init__(self, group: str, options: dict[str, Any]) -> None:
        self._group = group
        self._options = dict(options, max_message=wire.MAX_HEADER_BYTES)
        self.receiver = StreamReceiver(group, **self._options)
        self._ready: collections.deque[Delivery] = collections.deque()
        # The streams that are followed, each with the end of its last version that came whole.
        self._streams: dict[int, int] = {}
        self._latest: int | None = None  # The stream that started last.
        self._must_rejoin = False
        self._closed = False
        self._pid = os.getpid()

    @property
    def is_closed(self) -> bool:
        """The receiver alone would not tell, since it is closed for a moment when it rejoins."""
        return self._closed or self._pid != os.getpid()

    def peek(self, deadline: Deadline) -> Delivery:
        """The next delivery, which stays until pop(). Raises TimeoutError."""
        self._rejoin_if_due()
        if not self._ready:
            if deadline.passed(_GRACE):
                raise TimeoutError
            self._add(self.receiver.receive_batch(deadline.left()))
        return self._ready[0]

    def pop(self) -> None:
        delivery = self._ready.popleft()
        if delivery.kind == "started":
            self._streams[delivery.stream] = 0
            self._latest, self._must_rejoin = delivery.stream, False
        elif delivery.kind == "refused":
            self._must_rejoin |= delivery.status == "no_resources"
        elif delivery.is_last:
            self._forget(delivery.stream, _may_go_on(delivery))

    def note_version(self, stream: int, end: int) -> None:
        self._streams[stream] = end
        self.release()

    def release(self) -> None:
        """Frees the last batch. Until then, a publisher counts the time as spent holding it up."""
        with contextlib.suppress(Error):
            if not self._ready:
                self._add(self.receiver.poll())

    def eviction_before(self, stream: int, end: int) -> Delivery | None:
        """The stream's last delivery, if it is known already to come before message `end`."""
        if self.receiver.reason(stream):
            while not any(each.stream == stream and each.is_last for each in self._ready):
                if not (batch := self.receiver.poll()):
                    break
                self._add(batch)
        return next((each for each in self._ready
                     if each.stream == stream and each.is_last and each.number < end), None)

    def leave(self, stream: int, reason: str) -> None:
        """Takes back the memory that the stream was lent, which nothing short of leaving does."""
        if not self.receiver.closed:
            self.receiver.leave(stream, reason)
        ends = [each for each in self._ready if each.stream == stream and each.is_last]
        self._ready = collections.deque(each for each in self._ready if each.stream != stream)
        if stream in self._streams:
            self._forget(stream, all(map(_may_go_on, ends)))

    def _rejoin_if_due(self) -> None:
        """A stream never takes a receiver back, so this opens a new one, once all is read."""
        if not self._must_rejoin or self._ready or self.receiver.closed:
            return
        self._add(self.receiver.poll())
        if self._ready:
            return
        self._close_receiver()
        self.receiver = StreamReceiver(self._group, **self._options)
        self._must_rejoin = False
        if self._closed:  # By another thread, just now.
            self.receiver.close()

    def close(self) -> None:
        self._closed = True
        self._close_receiver()

    def _add(self, batch: list[Delivery]) -> None:
        """A batch has only so much of each stream, so with several the rest is read too."""
        if len({each.stream for each in batch if each.kind == "message"}) > 1:
            room = _READ_AHEAD
            while room > 0 and (more := self.receiver.poll()):
                room -= sum(len(each.payload) + 1024 for each in more)
                batch += more
        self._ready += _oldest_stream_first(batch)

    def _forget(self, stream: int, may_go_on: bool) -> None:
        self._streams.pop(stream, None)
        # To rejoin an older stream would cut this subscriber off from its successor.
        self._must_rejoin |= may_go_on and stream == self._latest

    def _close_receiver(self) -> None:
        with contextlib.closing(self.receiver), contextlib.suppress(Error, TimeoutError):
            for stream, end in list(self._streams.items()):
                self.receiver.leave(stream, wire.encode_farewell(end))
            self.receiver.flush(_FAREWELL_TIME)


def _oldest_stream_first(batch: list[Delivery]) -> list[Delivery]:
    """Puts what a publisher has left behind ahead of what its successor has sent."""
    ages: dict[int, float] = {}
    for each in batch:
        if each.kind == "message" or each.is_last:
            ages.setdefault(each.stream, each.arrived)
    return sorted(batch, key=lambda each: ages.get(each.stream, math.inf))


def _may_go_on(last: Delivery) -> bool:
    """Whether the publisher may be alive: it has dropped this receiver, or was only cut off."""
    return last.kind == "evicted" or last.status == "timed_out"

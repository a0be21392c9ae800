"""The sending end. All versions go on one stream, each as a header and then its data."""

import contextlib
import logging
import operator
import os
import threading
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from .._deadline import Deadline
from .._errors import Error, InvalidArgument
from .._handle import Closing, timed_out
from .._records import ReceiverStatus, SenderEvent
from .._stream import StreamSender
from . import layout, libraries, staging, wire
from .array import Array

_log = logging.getLogger("verbcast.tensors")
# How long the subscribers of a stream that was broken off get to join the next, in seconds.
_REJOIN_TIME = 2.0


class Receipt(NamedTuple):
    """What became of a version, among those that were subscribed when it began."""

    version: int
    nbytes: int  # Tied weights count once.
    receivers: list[str]  # The names of those that have it.
    dropped: list[tuple[str, str]]  # The name of each of the others, and why it lacks the version.


class Publisher(Closing):
    """Sends each version once, whatever the number of subscribers. Threads take turns."""

    def __init__(self, group: str, *, interface: str | None = None, min_receivers: int = 0,
                 deadline: float | None = None, **options: Any) -> None:
        """Joins the group. Other keywords are those of StreamSender, such as key and max_rate.

        min_receivers   The first version waits for so many subscribers. Later ones wait for none.
        deadline        How long a subscriber may be dead, or away from receive() while a version
                        waits for it, before the others go on without it (10 s).
        """
        if options.get("slow_receiver") == "run_ahead" or "max_message" in options:
            raise InvalidArgument("a Publisher takes neither max_message nor 'run_ahead'")
        self._options = dict(options, interface=interface, deadline=deadline)
        self._sender = StreamSender(group, min_receivers=min_receivers, **self._options)
        self._group = self._sender.group
        self._required = min_receivers
        self._rejoining = 0
        self._next_version = 0
        self._closed = False
        self._pid = os.getpid()
        self._turn = threading.Lock()

    @property
    def group(self) -> str:
        """What to tell subscribers. "any" has become an address."""
        return self._group

    def receivers(self) -> list[ReceiverStatus]:
        """The subscribers, the slowest first. A dead one stays until the deadline."""
        return self._sender.receivers()

    def wait_for_receivers(self, count: int, timeout: float | None = None) -> None:
        """Waits until there are at least so many subscribers. They get the next version."""
        deadline = Deadline(timeout)
        with self._its_turn(deadline):
            self._await_receivers(count, deadline)

    def publish(self, tensors: Mapping[str, Any], version: int | None = None, *,
                timeout: float | None = None) -> Receipt:
        """Returns once every subscriber has the version, or has been dropped.

        The tensors must not change meanwhile. `version` is any 64-bit integer, by default one more
        than the last, from 0. A timeout or Ctrl-C breaks the version off at the subscribers that
        lack it, and the publisher stays usable.
        """
        deadline = Deadline(timeout)
        index, arrays = _without_ties(libraries.wrap_all(tensors))
        encoded_index = wire.encode_index(index)
        with self._its_turn(deadline):
            version = self._next_version if version is None else operator.index(version)
            if not -1 << 63 <= version < 1 << 63:
                raise InvalidArgument(f"version {version} does not fit a signed 64-bit integer")
            audience = self._await_audience(deadline)
            try:
                end = self._send(version, encoded_index, arrays, deadline)
            except BaseException as error:
                self._break_off()
                if isinstance(error, TimeoutError):
                    raise TimeoutError(f"version {version} was broken off at the timeout of "
                                       f"{timeout:g} s: {error}") from None
                raise
            self._next_version = version + 1
            return self._receipt(version, index.nbytes, audience, end)

    def close(self) -> None:
        """Closes at once. Subscribers keep what they have, and wait for another publisher."""
        self._closed = True
        self._sender.close()

    def _its_turn(self, deadline: Deadline) -> contextlib.AbstractContextManager[None]:
        # In a forked child, the lock may be held by a thread that is not there.
        if self._pid != os.getpid():
            raise Error("the publisher is closed, since it is the parent's", "closed")
        return deadline.holding(self._turn)

    def _await_receivers(self, count: int, deadline: Deadline) -> None:
        while (present := len(self.receivers())) < count:
            try:
                self._sender.next_event(deadline.left())
            except TimeoutError:
                raise timed_out(f"only {present} of {count} subscribers joined", deadline.timeout,
                                self._sender.diagnosis()) from None

    def _await_audience(self, deadline: Deadline) -> list[ReceiverStatus]:
        self._await_receivers(self._required, deadline)
        left = deadline.left()
        with contextlib.suppress(TimeoutError):
            self._await_receivers(
                self._rejoining, Deadline(_REJOIN_TIME if left is None
                                          else min(_REJOIN_TIME, left / 2)))
        self._required = self._rejoining = 0
        for _ in self._sender.events():
            pass  # Those that left before this version are no news.
        return self.receivers()

    def _send(self, version: int, index: bytes, arrays: Sequence[Array], deadline: Deadline) -> int:
        """Returns the number of the message after the version's last."""
        sender, ring = self._sender, staging.Ring(arrays)
        pieces = list(layout.pieces([array.spec for array in arrays]))
        number = sender.counters().messages
        sender.send(wire.encode_header(sender.id, number, version, len(pieces), index),
                    timeout=deadline.left(), copy=True)
        try:
            for message, is_in_place in staging.gather(pieces, arrays, ring):
                sender.send(message, timeout=deadline.left(), copy=not is_in_place)
                if deadline.passed():
                    raise TimeoutError("it was still being sent")
        finally:
            ring.wait()
        sender.flush(deadline.left())
        return number + 1 + len(pieces)

    def _break_off(self) -> None:
        """Only closing makes the stream let go of the caller's memory, so another takes over."""
        if self._sender.closed:
            return
        self._rejoining = len(self.receivers())
        self._sender.close()
        self._sender = StreamSender(self._group, **self._options)
        if self._closed:  # By another thread, just now.
            self._sender.close()

    def _receipt(self, version: int, nbytes: int, audience: Sequence[ReceiverStatus],
                 end: int) -> Receipt:
        gone: dict[int, SenderEvent] = {event.receiver: event for event in self._sender.events()
                                        if event.kind in ("left", "evicted")}
        receipt = Receipt(version, nbytes, [], [])
        for each in audience:
            event = gone.get(each.receiver)
            if event is None or wire.decode_farewell(event.reason) >= end:
                receipt.receivers.append(each.name)
            else:
                receipt.dropped.append((each.name, event.reason or "it left"))
                _log.warning("%r lacks version %d: %r", each.name, version, receipt.dropped[-1][1])
        return receipt


def _without_ties(named: Mapping[str, Array]) -> tuple[wire.Index, list[Array]]:
    """The index, and the distinct arrays."""
    arrays: list[Array] = []
    places: dict[Hashable, int] = {}
    names = {}
    for name, array in named.items():
        # Empty tensors may all have the same address.
        names[name] = places.setdefault(array.identity if array.spec.count else name, len(arrays))
        if names[name] == len(arrays):
            arrays.append(array)
    return wire.Index([array.spec for array in arrays], names), arrays

"""The receiving end: finds the next version's header, and receives or skips its data."""

import contextlib
import logging
import os
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from .._deadline import Deadline
from .._errors import Error, InvalidArgument
from .._handle import Closing, timed_out
from .._records import Delivery
from . import libraries, staging, target, wire
from .array import Array
from .errors import HalfUpdated, HalfUpdatedTimeout, Refused
from .inbox import Inbox
from .reception import Reception

_log = logging.getLogger("verbcast.tensors")


class Update(NamedTuple):
    """One version. `tensors` is `into` if that was given, or else in the publisher's order."""

    version: int
    tensors: Mapping[str, Any]


@dataclass
class _Version:
    """One whose header has come."""

    header: wire.Header
    stream: int
    first: int  # The number of its first data message.
    reception: Reception | None = None  # Into new tensors, where a timeout has paused that.

    @property
    def end(self) -> int:
        return self.first + self.header.messages

    def __str__(self) -> str:
        return f"version {self.header.version}"


class Subscriber(Closing):
    """Gets every version that begins after it has joined, in order. Threads take turns.

    It outlasts publishers: when one closes or dies, it waits for the next on the group.
    """

    def __init__(self, group: str, *, interface: str | None = None,
                 library: Literal["numpy", "torch"] | None = None, max_bytes: int | None = None,
                 **options: Any) -> None:
        """Joins the group. Other keywords are those of StreamReceiver, such as name and key.

        library     Whose tensors receive() makes. By default the publisher's, if it is installed.
        max_bytes   The most that receive() allocates for a version; half of the host's memory.
        """
        if library is not None and not (library in wire.LIBRARIES
                                        and libraries.is_installed(library)):
            raise InvalidArgument(f"library must be 'numpy' or 'torch', and installed: {library!r}")
        if max_bytes is None:
            max_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
        if max_bytes < 0 or "max_message" in options:
            raise InvalidArgument("a Subscriber takes a max_bytes of 0 or more, and no max_message")
        self._library, self._max_bytes = library, max_bytes
        self._inbox = Inbox(group, dict(options, interface=interface))
        self._pending: _Version | None = None
        self._newest = (0, 0.0)  # The stream of the last header that was taken, and its arrival.
        self._turn = threading.Lock()

    def poll(self, timeout: float | None = 0) -> int | None:
        """The version that receive() would take, once it has begun; None at the timeout.

        It writes to no tensor, so a worker can ask between two requests.
        """
        deadline = Deadline(timeout)
        with contextlib.suppress(TimeoutError), self._its_turn(deadline):
            return self._await_version(deadline).header.version
        return None

    def receive(self, timeout: float | None = None, *,
                into: Mapping[str, Any] | None = None) -> Update:
        """The next version, in new tensors on the CPU or in those of `into`.

        `into` must have exactly the version's names, shapes and dtypes. Otherwise this raises
        Refused, and the version is skipped. Only HalfUpdated means that `into` was written in
        part, as Ctrl-C may also leave it. `timeout` is for the whole call. If it passes while new
        tensors are being filled, the next call goes on with them.
        """
        deadline = Deadline(timeout)
        arrays = {} if into is None else target.writable_arrays(into)
        with self._its_turn(deadline):
            try:
                version = self._await_version(deadline)
            except TimeoutError:
                raise timed_out("no version began", timeout,
                                self._inbox.receiver.diagnosis() if timeout else "") from None
            reception = self._prepare(version, into, arrays, deadline)
            if into is None or version.reception:
                self._fill_new(version, reception, deadline)
            else:
                with self._overwriting(version, reception, deadline):
                    self._fill(version, reception, deadline)
            self._pending = None
            self._inbox.note_version(version.stream, version.end)
            return Update(version.header.version, reception.target.tensors)

    def __iter__(self) -> Iterator[Update]:
        """Every version, in new tensors, until another thread closes the subscriber."""
        try:
            while True:
                yield self.receive()
        except Error:
            if not self._inbox.receiver.closed:
                raise

    def close(self) -> None:
        """Tells the publisher, which then does not wait for this subscriber."""
        self._inbox.close()

    def _its_turn(self, deadline: Deadline) -> contextlib.AbstractContextManager[None]:
        # Before the lock, which in a forked child may be held by a thread that is not there.
        if self._inbox.is_closed:
            raise Error("the subscriber is closed", "closed")
        return deadline.holding(self._turn)

    def _await_version(self, deadline: Deadline) -> _Version:
        while self._pending is None:
            delivery = self._inbox.peek(deadline)
            self._inbox.pop()
            if header := self._header_in(delivery):
                self._newest = delivery.stream, delivery.arrived
                self._pending = _Version(header, delivery.stream, delivery.number + 1)
            elif delivery.kind == "refused":
                raise self._failure(delivery)
            elif delivery.kind == "evicted":
                _log.warning("joining again, since %s", self._failure(delivery))
        return self._pending

    def _header_in(self, delivery: Delivery) -> wire.Header | None:
        # What an earlier publisher has left in the queue must not undo its successor's version.
        stream, arrived = self._newest
        if delivery.kind != "message" or (delivery.stream != stream and delivery.arrived < arrived):
            return None
        return wire.decode_header(delivery.stream, delivery.number, memoryview(delivery.payload))

    def _prepare(self, version: _Version, into: Mapping[str, Any] | None,
                 arrays: Mapping[str, Array], deadline: Deadline) -> Reception:
        """Makes every check that can be made before the first byte is written."""
        if last := self._inbox.eviction_before(version.stream, version.end):
            failure = self._failure(last)
            self._abandon(version, "it missed a version")
            raise Error(f"{version} was missed, and nothing was written: {failure}", failure.status)
        if into is None and version.reception:
            return version.reception
        try:
            index = version.header.index()
            reception = Reception(index, target.existing(index, into, arrays) if into is not None
                                  else target.allocated(index, self._library, self._max_bytes))
            if len(reception.pieces) != version.header.messages:
                raise Refused("its header is malformed: the number of messages is wrong")
        except Refused as error:
            self._skip(version, deadline)
            raise Refused(f"{version} was refused, and nothing was written: {error}") from None
        if into is None:
            version.reception = reception
        return reception

    def _skip(self, version: _Version, deadline: Deadline) -> None:
        """Takes the data now, since the publisher and the other subscribers wait for that."""
        number = version.first + (version.reception.taken if version.reception else 0)
        self._pending = None
        with contextlib.suppress(Error, TimeoutError):
            while number < version.end:
                number = self._next_message(version, deadline).number + 1
            self._inbox.release()

    def _fill_new(self, version: _Version, wanted: Reception, deadline: Deadline) -> None:
        """Fills the version's own tensors, and copies them if a paused call has got `into`."""
        own = version.reception
        assert own is not None
        try:
            self._fill(version, own, deadline)
        except TimeoutError:
            raise timed_out(f"{version} has begun, but did not come whole", deadline.timeout,
                            "the next receive() goes on with it") from None
        except BaseException as error:
            self._abandon(version, "it broke a version off")
            if isinstance(error, Error):
                raise Error(f"{version} broke off: {error}", error.status) from None
            raise
        if wanted is not own:
            sources = [array for array, in own.target.destinations]
            with self._overwriting(version, wanted, deadline):
                for message, _ in staging.gather(own.pieces, sources, staging.Ring(sources)):
                    wanted.take(message, False)
                wanted.settle()

    @contextlib.contextmanager
    def _overwriting(self, version: _Version, reception: Reception,
                     deadline: Deadline) -> Iterator[None]:
        """Tells how far the caller's tensors were written, if that fails."""
        try:
            reception.begin()
            yield
        except BaseException as error:
            self._abandon(version, "it broke a version off")
            updated, stale = reception.names()
            text = (f"the target is half updated: {len(updated):,} tensors hold {version}, and "
                    f"{len(stale):,} may hold any mix of old and new values")
            details = version.header.version, updated, stale
            if isinstance(error, TimeoutError):
                raise HalfUpdatedTimeout(f"{text}, since the timeout of {deadline.timeout:g} s "
                                         "has passed", "timed_out", *details) from None
            if isinstance(error, Exception):
                status = error.status if isinstance(error, Error) else "system"
                raise HalfUpdated(f"{text}, since {error}", status, *details) from error
            _log.warning("%s, since receive() was interrupted", text)
            raise

    def _fill(self, version: _Version, reception: Reception, deadline: Deadline) -> None:
        try:
            while not reception.is_complete:
                reception.lend(self._inbox.receiver, version.stream, version.first)
                payload = self._next_message(version, deadline).payload
                reception.take(memoryview(payload), isinstance(payload, memoryview))
        finally:
            reception.settle()

    def _next_message(self, version: _Version, deadline: Deadline) -> Delivery:
        while True:
            delivery = self._inbox.peek(deadline)
            if self._header_in(delivery):
                raise Error("another version began, as when the publisher is restarted", "closed")
            self._inbox.pop()
            if delivery.stream != version.stream:
                continue
            if delivery.kind == "message":
                return delivery
            if delivery.kind == "gap" or delivery.is_last:
                raise self._failure(delivery)

    def _abandon(self, version: _Version, reason: str) -> None:
        self._pending = None
        self._inbox.leave(version.stream, reason)

    def _failure(self, delivery: Delivery) -> Error:
        reason = self._inbox.receiver.reason(delivery.stream)
        if delivery.kind in ("evicted", "refused"):
            text = f"the publisher {delivery.kind} this subscriber: {reason!r}"
        elif delivery.kind == "gap":
            text = f"{delivery.missing:,} of its messages are missing"
        elif delivery.status == "timed_out":
            text = "the publisher has fallen silent"
        else:
            text = "the publisher has closed, or broken the version off"
        return Error(text, "closed" if delivery.status == "ok" else delivery.status)

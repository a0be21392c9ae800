"""Interfaces, and unreliable datagrams."""

from collections.abc import Iterable, Iterator
from typing import Literal

from . import _native
from ._errors import Error
from ._handle import JOIN_TIMEOUT, Closing, Handle, as_batch, timed_out, until_closed
from ._log import update_log_level
from ._records import (
    Counters, Datagram, Event, GroupCounters, Interface, MembershipInfo, MembershipState, Peer)
from ._types import Buffer, Fabric


def interfaces() -> list[Interface]:
    """Every network interface of this host, then every RDMA port that has none."""
    return _native.list_interfaces()


def networks() -> list[Interface]:
    """The interfaces that are usable and may lead to other hosts, the best first."""
    return _native.list_networks()


def find_interface(name: str) -> Interface:
    """By its name, an address or DEVICE:PORT; "local" is shared memory, and "auto" the best."""
    return _native.find_interface(name)


class Endpoint(Handle[_native.Endpoint]):
    """One queue pair or socket on one interface: it joins groups, and receives from all of them.

        with verbcast.Endpoint("eth0") as endpoint:
            endpoint.join("239.1.2.3").send(b"hello")
            for datagram in endpoint:
                print(datagram.source, datagram.payload)
    """

    MAX_BATCH = 256

    def __init__(
            self, interface: str | None = None, *, fabric: Fabric | None = None,
            qkey: int | None = None, loopback: bool = True,
            progress: Literal["automatic", "manual"] = "automatic", answer_pings: bool = True,
            range: str | None = None, claim_time: float | None = None, hop_limit: int = 1,
            traffic_class: int | None = None, service_level: int | None = None,
            udp_port: int | None = None, udp_offload: bool = True, send_depth: int | None = None,
            receive_depth: int | None = None, unicast_port: int | None = None,
            unicast_hop_limit: int | None = None) -> None:
        """`interface` is as for find_interface(); by default $VERBCAST_INTERFACE, or "local".

        The keywords are the fields of verbcast::EndpointOptions, and None is the default of each.
        """
        update_log_level()
        self._native = _native.Endpoint(dict(
            interface=interface, fabric=fabric, qkey=qkey, loopback=loopback, progress=progress,
            answer_pings=answer_pings, range=range, claim_time=claim_time, hop_limit=hop_limit,
            traffic_class=traffic_class, service_level=service_level, udp_port=udp_port,
            udp_offload=udp_offload, send_depth=send_depth, receive_depth=receive_depth,
            unicast_port=unicast_port, unicast_hop_limit=unicast_hop_limit))

    def join(self, group: str, *, role: Literal["full", "send_only"] = "full",
             loopback: bool | None = None, wait: bool = True) -> "Membership":
        """Joins a group, until Membership.leave() or close(), even if the result is not kept.

        With wait=False it returns at once, and a "joined" or a "failed" event follows.
        """
        number = self._native.join(group, dict(role=role, loopback=loopback))
        membership = Membership(self._native, number)
        try:
            if wait:
                membership.wait(JOIN_TIMEOUT)
        except BaseException:
            membership.leave()
            raise
        return membership

    def receive(self, timeout: float | None = None) -> Datagram:
        """The next datagram, of any group."""
        return self.receive_batch(timeout, limit=1)[0]

    def receive_batch(self, timeout: float | None = None, *,
                      limit: int = MAX_BATCH) -> list[Datagram]:
        """Waits for one datagram, and returns it with the others that are ready."""
        if batch := self._native.receive(timeout, limit):
            return batch
        raise timed_out("no datagram came", timeout)

    def poll(self) -> list[Datagram]:
        """A batch of the datagrams that are ready, which may be empty. It never waits."""
        return self._native.receive(0, self.MAX_BATCH)

    def __iter__(self) -> Iterator[Datagram]:
        """Every datagram, until the endpoint is closed."""
        return until_closed(self, self.receive)

    def reply(self, peer: Peer, payload: Buffer, *, immediate: int | None = None,
              timeout: float | None = None) -> None:
        """Sends one datagram by unicast, to the `source` of another."""
        if not self._native.reply(peer, payload, immediate, timeout):
            raise timed_out("the send queue had no room", timeout)

    def flush(self, timeout: float | None = None) -> None:
        """Waits until all that was sent has left this host."""
        if not self._native.flush(timeout):
            raise timed_out("the send queue did not empty", timeout)

    def next_event(self, timeout: float | None = None) -> Event:
        """The oldest unread event."""
        if event := self._native.next_event(timeout):
            return event
        raise timed_out("no event came", timeout)

    def events(self) -> Iterator[Event]:
        """The unread events. It never waits."""
        while event := self._native.next_event(0):
            yield event

    def counters(self) -> Counters:
        """Totals since the opening."""
        return self._native.counters()

    def fileno(self) -> int:
        """For asyncio and select: readable while poll() or events() has work, so call both."""
        return self._native.fileno()


class Membership(Closing):
    """One join to one group, from Endpoint.join(). As a context manager it leaves at the end."""

    def __init__(self, endpoint: _native.Endpoint, number: int) -> None:
        self._endpoint = endpoint
        self._id = number

    def send(self, payload: Buffer, *, immediate: int | None = None,
             timeout: float | None = None) -> None:
        """Sends one datagram. It waits only while the send queue is full."""
        if not self._endpoint.send(self._id, (payload,), immediate, timeout):
            raise timed_out("the send queue had no room", timeout)

    def send_batch(self, payloads: Iterable[Buffer], *, immediate: int | None = None,
                   timeout: float | None = None) -> int:
        """Sends a datagram for each buffer, which is fastest if their sizes are equal.

        Returns how many it sent: all, unless the timeout came after some of them.
        """
        batch = as_batch(payloads)
        sent = self._endpoint.send(self._id, batch, immediate, timeout)
        if batch and not sent:
            raise timed_out("the send queue had no room", timeout)
        return sent

    def wait(self, timeout: float | None = None) -> None:
        """Waits until the join is complete. Raises Error if it failed."""
        self._endpoint.wait_joined(self._id, timeout)

    def leave(self) -> None:
        """Leaves, or cancels a pending join. Calling it again does nothing."""
        try:
            self._endpoint.leave(self._id)
        except Error:
            if not self._endpoint.closed():
                raise

    def close(self) -> None:
        """The same as leave()."""
        self.leave()

    @property
    def id(self) -> int:
        """Identifies this membership in events."""
        return self._id

    @property
    def state(self) -> MembershipState:
        """It is "joining" again while the network is away."""
        try:
            return self.info().state
        except Error:
            return "left"

    @property
    def group(self) -> str:
        """What to tell peers. Once joined, "any" has become an address."""
        return self.info().group

    @property
    def source(self) -> Peer:
        """What receivers see as Datagram.source."""
        return self.info().source

    @property
    def max_payload(self) -> int:
        """The most bytes in one datagram."""
        return self.info().max_payload

    def counters(self) -> GroupCounters:
        """Totals since the join."""
        return self.info().counters

    def info(self) -> MembershipInfo:
        """All that is known of the join. Raises Error once it has been left."""
        return self._endpoint.membership(self._id)

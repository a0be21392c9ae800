"""The values that calls return. The extension fills each by position, so keep the fields' order.

Texts that come from the network, such as names and reasons, may hold control characters. Later
versions may add fields at the end, and kinds.
"""

from typing import Literal, NamedTuple, TypeAlias

from ._errors import Status
from ._types import Fabric

MembershipState: TypeAlias = Literal["joining", "joined", "failed", "lost", "left"]


class RdmaPort(NamedTuple):
    """The RDMA port behind an interface."""

    device: str
    port: int
    link: Literal["infiniband", "roce_v1", "roce_v2", "iwarp"]
    active: bool
    pkey: int
    gid: str
    lid: int
    mtu: int
    rate_mbps: int
    max_groups: int


class Interface(NamedTuple):
    """A network interface. `fabric` is what an endpoint uses there unless told otherwise."""

    name: str
    ifindex: int
    up: bool
    loopback: bool
    multicast: bool
    mtu: int
    addresses: tuple[str, ...]  # As "10.0.0.2/24".
    rdma: RdmaPort | None
    fabric: Fabric
    rate_mbps: int  # 0 if the device does not say.


class Peer(NamedTuple):
    """One endpoint on the network. `gid` is its IP address or, on InfiniBand, its port's GID."""

    gid: str
    qpn: int
    lid: int = 0

    def __str__(self) -> str:
        return f"{self.gid}#{self.qpn}"


class Datagram(NamedTuple):
    """One datagram received. `group` is None for a reply."""

    payload: bytes
    group: str | None
    source: Peer
    immediate: int | None


class Event(NamedTuple):
    """What an endpoint reports apart from datagrams. `id` is that of a Membership."""

    kind: Literal["joined", "failed", "left", "lost", "conflict", "writable"]
    id: int
    group: str | None
    status: Status
    reason: str


class GroupCounters(NamedTuple):
    """Totals since a join."""

    sent: int
    sent_bytes: int
    received: int
    received_bytes: int


class MembershipInfo(NamedTuple):
    """A join, as it is at one moment. The addresses and limits are zero until it is joined."""

    state: MembershipState
    reason: str
    group: str
    mgid: str
    source: Peer
    max_payload: int
    max_payload_with_immediate: int
    counters: GroupCounters


class Counters(NamedTuple):
    """An endpoint's totals, with each dropped packet counted by its cause."""

    sent: int
    sent_bytes: int
    received: int
    received_bytes: int
    losses: int
    dropped_malformed: int
    dropped_foreign: int
    dropped_wrong_qkey: int
    dropped_wrong_pkey: int
    dropped_not_joined: int
    dropped_own_echo: int
    dropped_too_large: int
    dropped_overflow: int
    dropped_unsent: int
    dropped_control: int
    dropped_events: int


class Delivery(NamedTuple):
    """What a StreamReceiver gets, in order within each stream.

    message   Message `number`, once and intact.
    started   A stream was joined, and goes on from message `number`.
    gap       The `missing` messages from `number` on will never come.
    slow      This receiver has held the sender up for the sender's deadline.
    ended     The sender finished. This and the next three are the last of their stream.
    lost      The sender gave up (status "closed"), or is silent ("timed_out").
    evicted   The sender went on without this receiver.
    refused   The sender has no place ("no_resources"), or another version ("unsupported").

    `payload` stays valid for good. It is bytes, or a view of the buffer given to receive_into().
    `arrived` is on the clock of time.monotonic().
    """

    kind: Literal["message", "started", "gap", "slow", "ended", "lost", "evicted", "refused"]
    stream: int
    number: int
    payload: bytes | memoryview
    missing: int
    status: Status
    arrived: float
    repaired: bool

    @property
    def is_last(self) -> bool:
        """Whether nothing more comes of this stream."""
        return self.kind in ("ended", "lost", "evicted", "refused")


class SenderEvent(NamedTuple):
    """What a StreamSender reports. The kinds are those of verbcast::SenderEvent."""

    kind: Literal["joined", "confirmed", "left", "stalled", "evicted", "overrun", "writable",
                  "finished", "failed", "relayed", "reached"]
    receiver: int
    address: Peer
    name: str
    reason: str


class StreamCounters(NamedTuple):
    """A sender counts what it sent, and a receiver what it got."""

    messages: int
    message_bytes: int
    packets: int
    packet_bytes: int
    retransmissions: int
    parities: int
    reports: int
    dropped_malformed: int
    dropped_foreign: int
    dropped_unneeded: int
    dropped_wrong_key: int
    dropped_tampered: int
    dropped_replayed: int


class ReceiverStatus(NamedTuple):
    """A receiver, as its sender sees it. `rate` is in bits a second."""

    receiver: int
    address: Peer
    name: str
    packets_behind: int
    rate: int
    round_trip: float
    lost: int
    repairs: int
    relayed: bool


class TeamCounters(NamedTuple):
    """The totals of one rank."""

    sent: StreamCounters
    received: StreamCounters


class TransferEvent(NamedTuple):
    """What a file transfer reports. The kinds are those of verbcast::TransferEvent."""

    kind: Literal["joined", "went", "started", "confirmed", "failed", "deferred", "relayed",
                  "reached", "warning", "creates", "updates", "deletes"]
    name: str
    address: Peer
    text: str


class TransferChanges(NamedTuple):
    """How many files, links and folders a transfer changed, and the bytes that it took."""

    created: int
    updated: int
    deleted: int
    bytes: int


class TransferMember(NamedTuple):
    """A receiver of files, as the sender sees it. `reason` says why it failed."""

    name: str
    address: Peer
    state: Literal["present", "confirmed", "failed"]
    reason: str
    relayed: bool
    changes: TransferChanges
    took: float


class TransferProgress(NamedTuple):
    """In bytes. `round` is 0 before the start, and `total` is None for a pipe."""

    round: int
    done: int
    total: int | None

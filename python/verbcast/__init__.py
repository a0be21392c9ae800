"""Multicast on InfiniBand, RoCE and plain Ethernet.

Endpoint and Membership carry datagrams, StreamSender and StreamReceiver reliable messages, Team
collectives, and FileSender and FileReceiver files and folders. These rules hold for all of them:

- A group is its text: "239.1.2.3", "ff15::1", "any", "239.1.2.3,via=head" and so on.
- Times are in seconds. A timeout of None never comes, and any other raises TimeoutError. All
  other failures raise Error.
- Data is any C-contiguous buffer: bytes, bytearray, memoryview, mmap, a NumPy array.
- A wait releases the GIL, and answers Ctrl-C. Threads may share an object, and take turns.
- A closed object raises Error, and so does one that a forked child has inherited.
- The library's log goes to logging.getLogger("verbcast").
"""

from . import _native
from ._endpoint import Endpoint, Membership, find_interface, interfaces, networks
from ._errors import Error, InvalidArgument, Status
from ._key import Key
from ._log import TRACE, update_log_level
from ._records import (
    Counters, Datagram, Delivery, Event, GroupCounters, Interface, MembershipInfo, Peer, RdmaPort,
    ReceiverStatus, SenderEvent, StreamCounters, TeamCounters, TransferChanges, TransferEvent,
    TransferMember, TransferProgress)
from ._stream import StreamReceiver, StreamSender
from ._team import Exchange, Team
from ._transfer import FileReceiver, FileSender
from ._types import Buffer, EndpointOption, Fabric

__version__: str = _native.version()

__all__ = [
    "Buffer", "Counters", "Datagram", "Delivery", "Endpoint", "EndpointOption", "Error", "Event",
    "Exchange", "Fabric", "FileReceiver", "FileSender", "GroupCounters", "Interface",
    "InvalidArgument", "Key", "Membership", "MembershipInfo", "Peer", "RdmaPort", "ReceiverStatus",
    "SenderEvent", "Status", "StreamCounters", "StreamReceiver", "StreamSender", "TRACE", "Team",
    "TeamCounters", "TransferChanges", "TransferEvent", "TransferMember", "TransferProgress",
    "find_interface", "interfaces", "networks", "update_log_level",
]

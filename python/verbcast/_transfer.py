"""Copies a file or a folder to many hosts, as `verbcast put` and `verbcast get` do."""

import os
from collections.abc import Callable
from typing import TypeVar

from . import _native
from ._key import Key, key_bytes
from ._log import update_log_level
from ._records import TransferChanges, TransferEvent, TransferMember, TransferProgress
from ._stream import StreamEnd
from ._types import EndpointOption, Fabric

NativeTransfer = TypeVar("NativeTransfer", bound=_native.Transfer)
OnEvent = Callable[[TransferEvent], object]
OnProgress = Callable[[TransferProgress], object]


class Transfer(StreamEnd[NativeTransfer]):
    """Either end of a transfer."""

    def progress(self) -> TransferProgress:
        """A callback or another thread may ask during run()."""
        return self._native.progress()

    def _run(self, timeout: float | None, on_event: OnEvent | None,
             on_progress: OnProgress | None) -> None:
        if not self._native.run(timeout, on_event, on_progress):
            raise self._timed_out("the transfer did not end", timeout)


class FileSender(Transfer[_native.FileSender]):
    """Sends a file or a folder. Only what some receiver lacks travels, and it travels once.

        with verbcast.FileSender("model", "239.1.2.3", interface="eth0", receivers=8) as sender:
            failed = [each for each in sender.run() if each.state != "confirmed"]
    """

    def __init__(
            self, source: str | os.PathLike[str], group: str, *, interface: str | None = None,
            fabric: Fabric | None = None, receivers: int = 1, min_receivers: int | None = None,
            wait: float | None = None, label: str | None = None, checksum: bool = False,
            deadline: float | None = None, max_rate: float | None = None, key: Key | None = None,
            wait_joined: bool = True, **endpoint: EndpointOption) -> None:
        """Lists `source`, and joins the group.

        receivers       The transfer starts once so many are there. Any more are refused.
        min_receivers   After `wait` seconds, it starts with so many.
        label           Receivers can ask for the transfer that has it.
        checksum        Receivers compare content, even where size and time agree.

        Other keywords are as for StreamSender.
        """
        update_log_level()
        self._native = _native.FileSender(os.fsencode(source), group, dict(
            endpoint, interface=interface, fabric=fabric, receivers=receivers,
            min_receivers=min_receivers, wait=wait, label=label, checksum=checksum,
            deadline=deadline, max_rate=max_rate, key=key_bytes(key)))
        self._finish_opening(wait_joined)

    def run(self, timeout: float | None = None, *, on_event: OnEvent | None = None,
            on_progress: OnProgress | None = None) -> list[TransferMember]:
        """Does the transfer, once. Returns members() when each has confirmed or FAILED.

        The callbacks run on this thread, `on_progress` about every 25 ms. An exception from either
        stops the transfer, and passes through.
        """
        self._run(timeout, on_event, on_progress)
        return self.members()

    def members(self) -> list[TransferMember]:
        """The receivers, in the order in which they came."""
        return self._native.members()

    def expect(self, receivers: int) -> None:
        """For a launcher: says how many receivers have come or still may."""
        self._native.expect(receivers)

    def give_up(self, name: str, reason: str) -> None:
        """For a launcher: fails the receiver with that name, if it is present."""
        self._native.give_up(name, reason)


class FileReceiver(Transfer[_native.FileReceiver]):
    """Makes a path a copy of what a FileSender, or `verbcast put`, sends.

        with verbcast.FileReceiver("/scratch/model", "239.1.2.3", interface="eth0") as receiver:
            receiver.run()
    """

    def __init__(
            self, path: str | os.PathLike[str], group: str, *, interface: str | None = None,
            fabric: Fabric | None = None, name: str | None = None, label: str | None = None,
            delete_extra: bool = False, dry_run: bool = False, mirror: bool = False,
            deadline: float | None = None, key: Key | None = None, wait_joined: bool = True,
            **endpoint: EndpointOption) -> None:
        """Joins the group. Raises Error if it is plain already that `path` cannot be written.

        label          Only the transfer with this label is taken.
        delete_extra   Removes from a folder what the source lacks.
        dry_run        Changes nothing, and tells in events what would change.
        mirror         A lone file gets the source's mode and time, and is skipped if it has them.

        Other keywords are as for StreamReceiver.
        """
        update_log_level()
        self._native = _native.FileReceiver(os.fsencode(path), group, dict(
            endpoint, interface=interface, fabric=fabric, name=name, label=label,
            delete_extra=delete_extra, dry_run=dry_run, mirror=mirror, deadline=deadline,
            key=key_bytes(key)))
        self._finish_opening(wait_joined)

    def run(self, timeout: float | None = None, *, on_event: OnEvent | None = None,
            on_progress: OnProgress | None = None) -> TransferChanges:
        """Does the transfer, once. Returns changes() when everything is on the disk.

        The callbacks are as for FileSender.run(). If it stops early, what has come of a large file
        is kept for the next receiver, and close() tells the sender.
        """
        self._run(timeout, on_event, on_progress)
        return self.changes()

    def changes(self) -> TransferChanges:
        """What has been changed so far, or in a dry run would be."""
        return self._native.changes()

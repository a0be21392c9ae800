"""Collectives among a fixed set of ranks, with no MPI."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from . import _native
from ._handle import Member
from ._key import Key, key_bytes
from ._log import update_log_level
from ._records import TeamCounters
from ._types import Buffer, EndpointOption, Fabric

# A blocking allgather by any other means: takes this rank's bytes, and returns every rank's in the
# order of ranks. mpi4py's `comm.allgather` is one.
Exchange: TypeAlias = Callable[[bytes], Iterable[bytes]]


class Team(Member[_native.Team]):
    """Broadcast, allgather and barrier.

        with verbcast.Team(comm.rank, comm.size, comm.allgather, interface="eth0") as team:
            team.broadcast(array, root=0)

    All ranks start the same collectives in the same order, with the same sizes, and they complete
    in order. A living rank is waited for. If one dies, or starts another collective, every rank
    gets an Error that names it.

    The team keeps a collective's buffers alive and may use them until wait(), test() or flush()
    has seen it complete, or until close(). So after a TimeoutError or Ctrl-C it still goes on.

    A `with` block that raises nothing ends with flush(). close() alone leaves at once, which may
    leave another rank without a repair.
    """

    def __init__(
            self, rank: int, size: int, exchange: Exchange, *, interface: str | None = None,
            fabric: Fabric | None = None, group: str = "any", timeout: float | None = None,
            window: int | None = None, key: Key | None = None, linger: float | None = 60.0,
            **endpoint: EndpointOption) -> None:
        """All ranks call it together. It returns once packets are proven to reach every rank.

        If anything fails at one rank, all raise the same Error, or TimeoutError if packets do not
        arrive. `exchange` is called several times, on this thread; its exceptions pass through.

        timeout   For each step of forming (5 s).
        group     Rank 0's holds for all, as does its `window`.
        key       As for StreamSender. It never passes through `exchange`.
        linger    The timeout of the flush() at the end of a `with` block.

        Other keywords are those of Endpoint.
        """
        if not callable(exchange):
            raise TypeError(f"exchange must be callable, not {type(exchange).__name__}")
        update_log_level()
        self._linger = linger
        self._native = _native.Team(rank, size, lambda mine: tuple(exchange(mine)), dict(
            endpoint, interface=interface, fabric=fabric, group=group, timeout=timeout,
            window=window, key=key_bytes(key)))
        self._rank, self._size = rank, size

    @property
    def rank(self) -> int:
        """This process's place, from 0."""
        return self._rank

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self._size

    def broadcast(self, data: Buffer, root: int = 0, *, timeout: float | None = None) -> None:
        """Fills `data` with the root's. Only the root's may be read-only."""
        self.wait(self.start_broadcast(data, root), timeout)

    def allgather(self, mine: Buffer, all: Buffer, sizes: Sequence[int] | None = None, *,
                  timeout: float | None = None) -> None:
        """Fills `all` with every rank's block, in the order of ranks.

        `mine` may be its own place in `all`. If blocks differ, `sizes` has the bytes of each.
        """
        self.wait(self.start_allgather(mine, all, sizes), timeout)

    def barrier(self, *, timeout: float | None = None) -> None:
        """Waits until every rank has started this barrier."""
        self.wait(self.start_barrier(), timeout)

    def start_broadcast(self, data: Buffer, root: int = 0) -> int:
        """Starts broadcast(), and returns its ticket. Tickets count from 1, alike at every rank."""
        return self._native.broadcast(data, root)

    def start_allgather(self, mine: Buffer, all: Buffer,
                        sizes: Sequence[int] | None = None) -> int:
        """Starts allgather(), and returns its ticket."""
        return self._native.allgather(mine, all, None if sizes is None else tuple(sizes))

    def start_barrier(self) -> int:
        """Starts barrier(), and returns its ticket."""
        return self._native.barrier()

    def wait(self, ticket: int, timeout: float | None = None) -> None:
        """Waits until that collective, and so each before it, is complete at this rank."""
        if not self._native.wait(ticket, timeout):
            raise self._timed_out(f"collective {ticket} did not complete", timeout)

    def test(self, ticket: int) -> bool:
        """Whether that collective is complete at this rank. It never waits."""
        return self._native.wait(ticket, 0)

    def flush(self, timeout: float | None = None) -> None:
        """Waits until all that was started is complete, and no rank needs a repair from here."""
        if not self._native.flush(timeout):
            raise self._timed_out("the collectives did not complete at every rank", timeout)

    def degraded_at(self) -> int | None:
        """The ticket from which a rank has needed relaying, if any; the same at all ranks."""
        return self._native.degraded_at()

    def counters(self) -> TeamCounters:
        """Totals since the team formed."""
        return self._native.counters()

    def fileno(self) -> int:
        """For asyncio and select: readable while test() has work, or something has completed."""
        return self._native.fileno()

    def _wind_up(self) -> None:
        # A failure that the program has been told of is not raised again.
        if not self.closed and not self._native.has_failed():
            self.flush(self._linger)

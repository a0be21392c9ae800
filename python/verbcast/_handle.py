"""What the objects that own an endpoint have in common."""

import abc
from collections.abc import Callable, Iterable, Iterator
from types import TracebackType
from typing import Generic, NoReturn, TypeVar

from . import _native
from ._errors import Error
from ._records import Interface, MembershipInfo
from ._types import Buffer, Fabric

# How long opening waits for a join. One takes milliseconds, or fails by itself.
JOIN_TIMEOUT = 30.0

Native = TypeVar("Native", bound=_native.Handle)
NativeMember = TypeVar("NativeMember", bound=_native.Member)
Item = TypeVar("Item")
Self = TypeVar("Self", bound="Closing")


class Closing(abc.ABC):
    """A context manager that closes at the end of its block."""

    @abc.abstractmethod
    def close(self) -> None:
        """Calling it again does nothing."""

    def _wind_up(self) -> None:
        """Runs before close(), if the block raised nothing."""

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None,
                 traceback: TracebackType | None) -> None:
        try:
            if kind is None:
                self._wind_up()
        finally:
            self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} cannot be copied or pickled; open another")


class Handle(Closing, Generic[Native]):
    """Owns an endpoint, until it is closed or collected."""

    _native: Native

    def close(self) -> None:
        """Closes at once, and gives back every buffer. Another thread's wait raises Error."""
        self._native.close()

    @property
    def closed(self) -> bool:
        """True after close(), and in a forked child."""
        return self._native.closed()

    @property
    def interface(self) -> Interface:
        """As it was at the opening."""
        return self._native.interface()

    @property
    def fabric(self) -> Fabric:
        """What carries the packets."""
        return self._native.fabric()

    def __repr__(self) -> str:
        return f"<verbcast.{type(self).__name__}{', closed' if self.closed else ''}>"


class Member(Handle[NativeMember]):
    """Owns an endpoint that has joined one group."""

    @property
    def membership(self) -> MembershipInfo:
        """The join, as it is now."""
        return self._native.membership()

    @property
    def group(self) -> str:
        """What to tell peers. Once joined, "any" has become an address."""
        return self.membership.group

    def diagnosis(self) -> str:
        """What has been heard and what has not, in words, with the likeliest cure."""
        return self._native.diagnosis()

    def _timed_out(self, what: str, timeout: float | None) -> TimeoutError:
        # A program that polls pays for no diagnosis.
        detail = self.diagnosis() if timeout else ""
        return timed_out(what, timeout, detail)


def timed_out(what: str, timeout: float | None, detail: str = "") -> TimeoutError:
    """The exception for a wait in vain. `detail` may come from the network."""
    escaped = "".join(each if each.isprintable() else repr(each)[1:-1] for each in detail)
    return TimeoutError(f"{what} within {timeout:g} s{': ' if detail else ''}{escaped}")


def until_closed(handle: Handle[Native], take: Callable[[], Item]) -> Iterator[Item]:
    """What `take` gives, until any thread closes `handle`. If it is closed already: Error."""
    was_open = not handle.closed
    try:
        while True:
            yield take()
    except Error:
        if not (was_open and handle.closed):
            raise


def as_batch(buffers: Iterable[Buffer]) -> tuple[Buffer, ...]:
    """A batch that no other thread can change while it is being sent."""
    if isinstance(buffers, (bytes, bytearray, str)):
        raise TypeError("send_batch() takes several buffers; give a single one to send()")
    return tuple(buffers)

"""The failures that are particular to tensors. Each is a verbcast.Error."""

from collections.abc import Sequence

from .._errors import Error, InvalidArgument, Status


class Unsupported(InvalidArgument, TypeError):
    """An argument cannot be published or received into. Nothing was sent or written."""


class Refused(InvalidArgument):
    """A version does not fit `into`, or is too large or malformed. Nothing was written."""


class HalfUpdated(Error):
    """A version broke off while it was being written to `into`.

    The tensors named in `updated` hold `version`. Those in `stale` may hold any mix of old and new
    values. Nothing writes to either any more.
    """

    def __init__(self, message: str, status: Status = "closed", version: int = 0,
                 updated: Sequence[str] = (), stale: Sequence[str] = ()) -> None:
        super().__init__(message, status)
        self.version, self.updated, self.stale = version, updated, stale


class HalfUpdatedTimeout(HalfUpdated, TimeoutError):
    """The same, because the timeout passed."""

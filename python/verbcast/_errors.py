"""The exceptions of the package, apart from the built-in TimeoutError."""

from typing import Literal, TypeAlias

Status: TypeAlias = Literal[
    "ok", "invalid_argument", "no_such_interface", "network_down", "unsupported", "key_mismatch",
    "range_full", "no_resources", "timed_out", "queue_full", "too_large", "not_joined", "closed",
    "system", "permission_denied", "no_such_group", "group_mismatch"]


class Error(Exception):
    """Any failure but a timeout. The text names the cause, and `status` is verbcast::Status."""

    __module__ = "verbcast"

    def __init__(self, message: str, status: Status = "system") -> None:
        super().__init__(message)
        self.status = status


class InvalidArgument(Error, ValueError):
    """A malformed group, option, timeout or buffer."""

    __module__ = "verbcast"

    def __init__(self, message: str, status: Status = "invalid_argument") -> None:
        super().__init__(message, status)

"""Names for the types of arguments."""

from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

Fabric: TypeAlias = Literal["verbs", "udp", "shm"]

# The value of a keyword that a stream, a team or a transfer passes on to its own Endpoint.
EndpointOption: TypeAlias = str | float | None

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

    class Array(Protocol):
        """A NumPy array, which type checkers know as a buffer only from Python 3.12 on."""

        @property
        def __array_interface__(self) -> dict[str, Any]: ...

    Buffer: TypeAlias = ReadableBuffer | Array
else:
    Buffer = Any

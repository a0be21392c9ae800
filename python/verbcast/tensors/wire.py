"""The header that opens each version on the stream. docs/tensors.md describes the format."""

import json
import math
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass

from .errors import Refused, Unsupported

MAGIC = b"VCTENSOR"
FORMAT = 1
MAX_HEADER_BYTES = 16 << 20
MAX_DIMENSIONS = 64
MAX_ITEMSIZE = 1 << 16
LIBRARIES = ("numpy", "torch")

# The magic, the stream's id, this message's number, the format, the version, the data messages.
_PREFIX = struct.Struct("!8sQQIqQ")
_DTYPE_NAME = re.compile(r">?[A-Za-z][A-Za-z0-9_]{0,31}(\[[0-9]{0,10}[A-Za-z]{1,2}\])?")
_FAREWELL = re.compile(r"it closed, and had all before message ([0-9]{1,20})")


@dataclass(frozen=True)
class Spec:
    """What a tensor is, apart from its values."""

    library: str
    dtype: str  # As both libraries name it, with ">" in front if it is big-endian.
    itemsize: int
    shape: tuple[int, ...]

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.count * self.itemsize

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass(frozen=True)
class Index:
    """A version's table of contents."""

    specs: Sequence[Spec]  # Of the distinct tensors, in the order of their data.
    names: dict[str, int]  # Each name's place in `specs`. Tied weights have the same place.

    @property
    def nbytes(self) -> int:
        return sum(spec.nbytes for spec in self.specs)


@dataclass(frozen=True)
class Header:
    """A header as it came. Its index is not yet decoded, so that a bad one can be skipped."""

    format: int
    version: int
    messages: int
    body: bytes

    def index(self) -> Index:
        """Raises Refused unless every field is within its limits."""
        if self.format != FORMAT:
            raise Refused(f"the publisher uses tensor format {self.format}, and this subscriber "
                          f"format {FORMAT}: install the same verbcast at both")
        try:
            return _decode_index(json.loads(self.body))
        except (ValueError, RecursionError) as error:
            raise Refused(f"its header is malformed: {error}") from None


def encode_index(index: Index) -> bytes:
    rows: list[list[object]] = []
    first_names: dict[int, str] = {}
    for name, place in index.names.items():
        spec = index.specs[place]
        first = first_names.setdefault(place, name)
        rows.append([name, spec.library, spec.dtype, spec.itemsize, spec.shape]
                    if first == name else [name, first])
    body = json.dumps(rows, separators=(",", ":")).encode()
    if _PREFIX.size + len(body) > MAX_HEADER_BYTES:
        raise Unsupported(f"the names and shapes of these {len(rows):,} tensors take more than "
                          f"{MAX_HEADER_BYTES >> 20} MiB: publish them as several versions")
    return body


def encode_header(stream: int, number: int, version: int, messages: int, index: bytes) -> bytes:
    return _PREFIX.pack(MAGIC, stream, number, FORMAT, version, messages) + index


def decode_header(stream: int, number: int, message: memoryview) -> Header | None:
    """None if the message is no header.

    A subscriber that joins in the middle of a version sees raw data first. Data cannot pass for a
    header by accident, since a header has the stream's random id and its own number in it.
    """
    if len(message) < _PREFIX.size:
        return None
    magic, its_stream, its_number, *fields = _PREFIX.unpack_from(message)
    if (magic, its_stream, its_number) != (MAGIC, stream, number):
        return None
    return Header(fields[0], fields[1], fields[2], bytes(message[_PREFIX.size:]))


def encode_farewell(next_message: int) -> str:
    """A closing subscriber's reason for leaving. It may overtake the last acknowledgement."""
    return f"it closed, and had all before message {next_message}"


def decode_farewell(reason: str) -> int:
    """How many messages a subscriber had when it left, or 0 if it does not say."""
    match = _FAREWELL.match(reason)
    return int(match[1]) if match else 0


def _decode_index(rows: object) -> Index:
    if not isinstance(rows, list):
        raise ValueError("the index is not a list")
    specs: list[Spec] = []
    names: dict[str, int] = {}
    for number, row in enumerate(rows):
        if not isinstance(row, list) or len(row) not in (2, 5) or not isinstance(row[0], str):
            raise ValueError(f"entry {number} is neither a tensor nor a tie")
        if row[0] in names:
            raise ValueError(f"entry {number} repeats a name")
        if len(row) == 5:
            names[row[0]] = len(specs)
            specs.append(_decode_spec(number, *row[1:]))
        elif isinstance(row[1], str) and row[1] in names:
            names[row[0]] = names[row[1]]
        else:
            raise ValueError(f"entry {number} is tied to no earlier entry")
    return Index(specs, names)


def _decode_spec(number: int, library: object, dtype: object, itemsize: object,
                 shape: object) -> Spec:
    if not isinstance(library, str) or library not in LIBRARIES:
        raise ValueError(f"entry {number} names an unknown library")
    if not isinstance(dtype, str) or not _DTYPE_NAME.fullmatch(dtype):
        raise ValueError(f"entry {number} has no valid dtype")
    if type(itemsize) is not int or not 1 <= itemsize <= MAX_ITEMSIZE:
        raise ValueError(f"entry {number} has no valid item size")
    if (not isinstance(shape, list) or len(shape) > MAX_DIMENSIONS
            or not all(type(each) is int and 0 <= each < 1 << 63 for each in shape)):
        raise ValueError(f"entry {number} has no valid shape")
    return Spec(library, dtype, itemsize, tuple(shape))

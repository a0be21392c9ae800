"""How a version's tensors are cut into messages. Both ends work that out from the index."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .wire import Spec

MESSAGE_BYTES = 1 << 20
# Below this, a copy into a shared message costs less than a message of its own.
PACKED_BELOW = 64 << 10
# The largest element of any numeric dtype, so that packed tensors can be read where they lie.
ALIGNMENT = 16


class Part(NamedTuple):
    """Elements `start` to `stop` of a tensor in C order, and where they are in their message."""

    tensor: int
    start: int
    stop: int
    where: slice


# One data message: a stretch of a large tensor, or several small tensors.
Piece = Sequence[Part]


def size_of(piece: Piece) -> int:
    return int(piece[-1].where.stop)


def pieces(specs: Sequence[Spec]) -> Iterator[Piece]:
    pack: list[Part] = []
    for tensor, spec in enumerate(specs):
        count, nbytes = spec.count, spec.nbytes
        if nbytes >= PACKED_BELOW:
            step = MESSAGE_BYTES // spec.itemsize
            for start in range(0, count, step):
                stop = min(start + step, count)
                yield [Part(tensor, start, stop, slice(0, (stop - start) * spec.itemsize))]
        elif nbytes > 0:
            offset = -(-size_of(pack) // ALIGNMENT) * ALIGNMENT if pack else 0
            if offset + nbytes > MESSAGE_BYTES:
                yield pack
                pack, offset = [], 0
            pack.append(Part(tensor, 0, count, slice(offset, offset + nbytes)))
    if pack:
        yield pack

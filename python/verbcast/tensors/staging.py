"""Copies between messages and tensors that the network cannot read or write in place.

Those are tensors on a GPU, strided tensors, and small ones that share a message. They pass through
a ring of host buffers, pinned for a GPU, so that the device copies some pieces while the network
carries another.
"""

import collections
from collections.abc import Iterable, Iterator, Sequence

from .array import Array, Fence
from .layout import MESSAGE_BYTES, Piece, size_of

DEPTH = 4


class Buffer:
    def __init__(self, memory: memoryview) -> None:
        self.memory = memory
        self._fences: list[Fence] = []

    def note_copies(self, arrays: Iterable[Array]) -> None:
        """Call it after starting copies between these arrays and this buffer."""
        one_on_each_device = {array.device: array for array in arrays}.values()
        self._fences += filter(None, (array.fence() for array in one_on_each_device))

    def wait(self) -> None:
        while self._fences:
            self._fences[-1]()
            self._fences.pop()


class Ring:
    def __init__(self, arrays: Iterable[Array]) -> None:
        # Pinned memory serves host tensors too, so an array on a device provides all buffers.
        self._provider = max(arrays, key=lambda array: array.device != "cpu", default=None)
        self._buffers: collections.deque[Buffer] = collections.deque()

    def take(self) -> Buffer:
        """The buffer that was taken longest ago, once no copy uses it."""
        assert self._provider is not None
        if len(self._buffers) < DEPTH:
            self._buffers.append(Buffer(self._provider.staging_buffer(MESSAGE_BYTES)))
        else:
            self._buffers.rotate(-1)
        self._buffers[-1].wait()
        return self._buffers[-1]

    def wait(self) -> None:
        for buffer in self._buffers:
            buffer.wait()


def in_place(piece: Piece, array: Array) -> memoryview | None:
    """The memory of `array` that is this whole message, if there is any."""
    if len(piece) > 1 or array.memory is None:
        return None
    return array.stretch(piece[0].start, piece[0].stop)


def gather(pieces: Iterable[Piece], arrays: Sequence[Array],
           ring: Ring) -> Iterator[tuple[memoryview, bool]]:
    """Each piece's bytes, and whether they are the tensor's own. Others last until the next."""
    started: collections.deque[tuple[memoryview, Buffer | None]] = collections.deque()

    def finish_oldest() -> tuple[memoryview, bool]:
        message, buffer = started.popleft()
        if buffer:
            buffer.wait()
        return message, buffer is None

    for piece in pieces:
        if (own := in_place(piece, arrays[piece[0].tensor])) is not None:
            started.append((own, None))
        else:
            buffer = ring.take()
            for part in piece:
                arrays[part.tensor].read(part.start, part.stop, buffer.memory[part.where])
            buffer.note_copies(arrays[part.tensor] for part in piece)
            started.append((buffer.memory[:size_of(piece)], buffer))
        if len(started) == DEPTH:
            yield finish_oldest()
    while started:
        yield finish_oldest()


def scatter(piece: Piece, message: memoryview, destinations: Sequence[Sequence[Array]], ring: Ring,
            filled: Array | None) -> None:
    """Starts to copy a message to each destination of its tensors, except the one it lies in."""
    copies = [(array, part) for part in piece for array in destinations[part.tensor]
              if array is not filled]
    buffer = None
    if any(array.memory is None for array, _ in copies):
        buffer = ring.take()
        buffer.memory[:len(message)] = message
        message = buffer.memory
    for array, part in copies:
        array.write(part.start, part.stop, message[part.where])
    if buffer:
        buffer.note_copies(array for array, _ in copies)

"""One view of NumPy's arrays and PyTorch's tensors: a row of elements in C order."""

import abc
import math
from collections.abc import Callable, Hashable, Iterator, Sequence

from .wire import Spec

# Blocks until the copies that were started before it was made are complete.
Fence = Callable[[], object]
Slab = tuple[int | slice, ...]


class Array(abc.ABC):
    spec: Spec
    identity: Hashable  # Equal for tied weights: the same memory, read in the same way.
    address: int  # Of the first element.
    strides: Sequence[int]
    writable: bool = True
    device: str = "cpu"
    memory: memoryview | None = None  # Its bytes, if they lie in host memory in C order.

    def read(self, start: int, stop: int, out: memoryview) -> None:
        """Starts to copy those elements to `out`."""
        if self.memory is not None:
            out[:] = self.stretch(start, stop)
            return
        for slab, where in self._slabs(start, stop):
            self._read_slab(slab, out[where])

    def write(self, start: int, stop: int, data: memoryview) -> None:
        """Starts to copy `data` to those elements."""
        if self.memory is not None:
            self.stretch(start, stop)[:] = data
            return
        for slab, where in self._slabs(start, stop):
            self._write_slab(slab, data[where])

    def stretch(self, start: int, stop: int) -> memoryview:
        """The bytes of those elements. Requires `memory`."""
        assert self.memory is not None
        return self.memory[start * self.spec.itemsize:stop * self.spec.itemsize]

    def fence(self) -> Fence | None:
        """None where read() and write() are complete when they return."""
        return None

    def staging_buffer(self, size: int) -> memoryview:
        """Zeroed host memory that suits read() and write()."""
        return memoryview(bytearray(size))

    def note_write(self) -> None:
        """Tells the array's library that its values are about to change."""

    @abc.abstractmethod
    def _read_slab(self, slab: Slab, out: memoryview) -> None: ...

    @abc.abstractmethod
    def _write_slab(self, slab: Slab, data: memoryview) -> None: ...

    def _slabs(self, start: int, stop: int) -> Iterator[tuple[Slab, slice]]:
        offset = 0
        for slab, count in slabs(self.spec.shape, start, stop):
            end = offset + count * self.spec.itemsize
            yield slab, slice(offset, end)
            offset = end


def slabs(shape: Sequence[int], start: int, stop: int) -> Iterator[tuple[Slab, int]]:
    """Covers a range of elements with rectangular subscripts, each with its number of elements.

    With these, a stretch of a strided tensor is copied without a copy of the whole. There are at
    most two for each dimension: the end of the first row, whole rows, and the start of the last.
    """
    if not shape:
        yield (), 1
        return
    row_size = math.prod(shape[1:])
    while start < stop:
        row, offset = divmod(start, row_size)
        rows = 0 if offset else (stop - start) // row_size
        count = rows * row_size if rows else min(row_size - offset, stop - start)
        if rows:
            yield (slice(row, row + rows),), count
        else:
            for inner, inner_count in slabs(shape[1:], offset, offset + count):
                yield (row, *inner), inner_count
        start += count

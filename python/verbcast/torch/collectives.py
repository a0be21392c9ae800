"""Collectives of tensors, as collectives of bytes on a team.

The team reads and writes a contiguous tensor on the CPU in place. Any other passes through a copy
in host memory, since ranks may differ in their strides and devices, and must all go the same way.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from .._team import Team
from ..tensors.torch_array import bytes_of


class Operand:
    """A tensor, and the CUDA stream that was current when the collective was called."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor.detach()
        self._stream = torch.cuda.current_stream(tensor.device) if tensor.is_cuda else None
        self.nbytes: int = tensor.nbytes

    def read(self) -> memoryview:
        if (own := bytes_of(self._tensor)) is not None:
            return own
        copy, memory = self._host_copy()
        self._copy(copy, self._tensor)
        return memory

    @contextlib.contextmanager
    def writing(self) -> Iterator[memoryview]:
        if (own := bytes_of(self._tensor)) is not None:
            yield own
            return
        copy, memory = self._host_copy()
        yield memory
        self._copy(self._tensor, copy)

    def _host_copy(self) -> tuple[Any, memoryview]:
        copy = torch.empty(self._tensor.shape, dtype=self._tensor.dtype, device="cpu",
                           pin_memory=self._tensor.is_cuda)
        memory = bytes_of(copy)
        assert memory is not None
        return copy, memory

    def _copy(self, to: Any, source: Any) -> None:
        on_stream = torch.cuda.stream(self._stream) if self._stream else contextlib.nullcontext()
        with torch.inference_mode(), on_stream:
            to.copy_(source)


def broadcast(data: Operand, root: int, team: Team, timeout: float | None) -> None:
    if team.rank == root:
        team.broadcast(data.read(), root, timeout=timeout)
    else:
        with data.writing() as memory:
            team.broadcast(memory, root, timeout=timeout)


def allgather_into_one(everything: Operand, mine: Operand, team: Team,
                       timeout: float | None) -> None:
    with everything.writing() as memory:
        # `mine` may be any part of `everything`, and the team allows only its own place.
        own_place = memory[team.rank * mine.nbytes:(team.rank + 1) * mine.nbytes]
        own_place[:] = mine.read()
        team.allgather(own_place, memory, timeout=timeout)


def allgather(blocks: Sequence[Operand], mine: Operand, team: Team, timeout: float | None) -> None:
    gathered = bytes_of(torch.empty(team.size * mine.nbytes, dtype=torch.uint8, device="cpu"))
    assert gathered is not None
    team.allgather(mine.read(), gathered, timeout=timeout)
    for rank, block in enumerate(blocks):
        with block.writing() as memory:
            memory[:] = gathered[rank * mine.nbytes:(rank + 1) * mine.nbytes]


def barrier(team: Team, timeout: float | None) -> None:
    team.barrier(timeout=timeout)

"""PyTorch's tensors as an Array."""

import ctypes
import sys
from typing import Any

import torch

from .array import Array, Fence, Slab
from .errors import Refused, Unsupported
from .wire import Spec

_ORDER = ">" if sys.byteorder == "big" else ""
# Strided copies go as integers of the same size, since some dtypes have no copy kernel.
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _name_of(dtype: Any) -> str:
    return (_ORDER if dtype.itemsize > 1 else "") + str(dtype).removeprefix("torch.")


_DTYPES = {_name_of(each): each for each in vars(torch).values()
           if isinstance(each, torch.dtype) and not str(each).startswith("torch.q")}


def obstacle(tensor: Any) -> str:
    """Why that tensor is not plain elements in memory, or "" if it is."""
    if tensor.is_quantized:
        return "it is quantised: use its int_repr() and its scales, or dequantize() it"
    if tensor.is_nested:
        return "it is nested: unbind() it"
    if tensor.layout != torch.strided:
        return f"its layout is {tensor.layout}: use its indices and values, or to_dense()"
    if tensor.is_meta or torch.nn.parameter.is_lazy(tensor):
        return "it has no data yet"
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return f"it is a {type(tensor).__name__}: use the plain tensor behind it"
    if tensor.numel() and not _has_storage(tensor):
        return "it has no data: its storage was freed"
    return ""


def _has_storage(tensor: Any) -> bool:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    needed = (tensor.storage_offset() + last + 1) * tensor.itemsize
    return bool(tensor.data_ptr() and tensor.untyped_storage().nbytes() >= needed)


def bytes_of(tensor: Any) -> memoryview | None:
    """A view that keeps the tensor alive, if its values lie in host memory in C order."""
    if not tensor.is_cpu or not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
        return None
    if tensor.numel() == 0:
        return memoryview(bytearray())
    # Tensor.numpy() would do, but PyTorch runs without NumPy too.
    memory: Any = (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())
    memory.owner = tensor
    return memoryview(memory).cast("B")


class TorchArray(Array):
    def __init__(self, value: Any) -> None:
        if reason := obstacle(value):
            raise Unsupported(reason)
        tensor = self._tensor = value.detach()
        self.spec = Spec("torch", _name_of(tensor.dtype), tensor.itemsize, tuple(tensor.shape))
        self.device = str(tensor.device)
        self.address = tensor.data_ptr()
        self.strides = tensor.stride()
        self.identity = (self.spec, self.device, self.address, self.strides,
                         tensor.is_conj(), tensor.is_neg())
        self.memory = bytes_of(tensor)

    def fence(self) -> Fence | None:
        if not self._tensor.is_cuda:
            return None
        event = torch.cuda.current_stream(self._tensor.device).record_event()
        return lambda: event.synchronize()

    def staging_buffer(self, size: int) -> memoryview:
        pinned = bytes_of(torch.zeros(size, dtype=torch.uint8, device="cpu",
                                      pin_memory=self._tensor.is_cuda))
        assert pinned is not None
        return pinned

    def note_write(self) -> None:
        # So that backward() through the old values fails, as after any other change in place.
        if not self._tensor.is_inference():
            torch.autograd.graph.increment_version(self._tensor)

    def _read_slab(self, slab: Slab, out: memoryview) -> None:
        with torch.inference_mode():
            part, staged = self._both_sides(slab, out)
            staged.copy_(part, non_blocking=part.is_cuda)

    def _write_slab(self, slab: Slab, data: memoryview) -> None:
        with torch.inference_mode():
            part, staged = self._both_sides(slab, data)
            part.copy_(staged, non_blocking=part.is_cuda)

    def _both_sides(self, slab: Slab, buffer: memoryview) -> tuple[Any, Any]:
        part = self._tensor
        if not part.is_conj() and not part.is_neg():
            part = part.view(_INTEGERS.get(part.itemsize, part.dtype))
        part = part[slab]
        return part, torch.frombuffer(buffer, dtype=part.dtype).view(part.shape)


def allocate(spec: Spec) -> Any:
    dtype = _DTYPES.get(spec.dtype)
    if dtype is None or dtype.itemsize != spec.itemsize:
        raise Refused(f"PyTorch has no dtype {spec.dtype} of {spec.itemsize} bytes; "
                      "receive with library='numpy'")
    return torch.empty(spec.shape, dtype=dtype, device="cpu")

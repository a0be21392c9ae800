"""NumPy's arrays as an Array."""

import contextlib
import functools
import importlib
import re
from typing import Any

import numpy

from .array import Array, Slab
from .errors import Refused, Unsupported
from .wire import MAX_ITEMSIZE, Spec

# Only these names from the network reach numpy.dtype(), which also parses records and objects.
_BUILT_IN = re.compile(r"bool|(u?int|float|complex|[SU])[0-9]+|(datetime|timedelta)64(\[\w+\])?")
_ADDED_BY_A_PACKAGE = 2  # A value of dtype.isbuiltin


class NumpyArray(Array):
    def __init__(self, value: Any) -> None:
        if hasattr(value, "mask"):
            raise Unsupported("it is a masked array: use its data and its mask as two arrays")
        array = self._array = numpy.asarray(value)
        self.spec = Spec("numpy", _name_of(array.dtype), array.itemsize, array.shape)
        self.address = array.ctypes.data
        self.strides = array.strides
        self.identity = (self.spec, self.address, self.strides)
        self.writable = array.flags.writeable and not isinstance(value, numpy.generic)
        if array.flags.c_contiguous:
            self.memory = array.reshape(-1).view(numpy.uint8).data

    def _read_slab(self, slab: Slab, out: memoryview) -> None:
        part = self._array[slab]
        numpy.ndarray(part.shape, part.dtype, out)[...] = part

    def _write_slab(self, slab: Slab, data: memoryview) -> None:
        part = self._array[slab]
        part[...] = numpy.ndarray(part.shape, part.dtype, data)


def allocate(spec: Spec) -> Any:
    dtype = _dtype_named(spec.dtype)
    if dtype is None or dtype.itemsize != spec.itemsize:
        raise Refused(f"NumPy has no dtype {spec.dtype} of {spec.itemsize} bytes; for bfloat16 and "
                      "float8, install ml_dtypes or receive with library='torch'")
    return numpy.empty(spec.shape, dtype)


@functools.lru_cache(maxsize=64)
def _name_of(dtype: Any) -> str:
    name = dtype.str[1:] if dtype.kind in "SU" else dtype.name
    if dtype.hasobject:
        raise Unsupported(f"its dtype, {dtype}, holds Python objects, and nothing is pickled")
    if not _BUILT_IN.fullmatch(name) and dtype.isbuiltin != _ADDED_BY_A_PACKAGE:
        raise Unsupported(f"its dtype, {dtype}, is not plain: use each field as an array")
    if not 1 <= dtype.itemsize <= MAX_ITEMSIZE:
        raise Unsupported(f"its elements have {dtype.itemsize} bytes, not 1 to {MAX_ITEMSIZE:,}")
    return f">{name}" if dtype.str[0] == ">" else str(name)


@functools.lru_cache(maxsize=64)
def _dtype_named(full_name: str) -> Any:
    """None if there is no such dtype."""
    name = full_name.removeprefix(">")
    with contextlib.suppress(AttributeError, ImportError, TypeError, ValueError):
        dtype = numpy.dtype(name if _BUILT_IN.fullmatch(name)
                            else getattr(importlib.import_module("ml_dtypes"), name))
        if dtype.str[0] != "|" and (name != full_name) != (dtype.str[0] == ">"):
            dtype = dtype.newbyteorder()
        if _name_of(dtype) == full_name:
            return dtype
    return None

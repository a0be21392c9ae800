"""Chooses between NumPy and PyTorch, and imports either only when it is needed."""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Mapping
from typing import Any

from .array import Array
from .errors import Refused, Unsupported
from .wire import LIBRARIES, Spec


def wrap_all(tensors: Mapping[str, Any]) -> dict[str, Array]:
    """Raises Unsupported, with the name of the first that is no plain array or tensor."""
    if not isinstance(tensors, Mapping):
        raise Unsupported(f"expected a mapping of names to tensors, not {type(tensors).__name__}")
    arrays = {}
    for name, value in tensors.items():
        try:
            if not isinstance(name, str):
                raise Unsupported("its name is not a string")
            arrays[name] = wrap(value)
        except Unsupported as error:
            raise Unsupported(f"cannot use {name!r}: {error}") from None
    return arrays


def wrap(value: Any) -> Array:
    # A program that has one of their objects has imported the library.
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if numpy and isinstance(value, (numpy.ndarray, numpy.generic)):
        from .numpy_array import NumpyArray
        return NumpyArray(value)
    if torch and isinstance(value, torch.Tensor):
        from .torch_array import TorchArray
        return TorchArray(value)
    raise Unsupported(f"it is of type {type(value).__name__}, not a NumPy array or PyTorch tensor")


def allocate(spec: Spec, library: str | None) -> Any:
    """An uninitialised tensor: of `library`, or else the publisher's, or else the other one."""
    wanted = [library] if library else [spec.library, *LIBRARIES]
    chosen = next(filter(is_installed, wanted), None)
    if chosen is None:
        raise Refused("neither NumPy nor PyTorch is installed")
    try:
        return importlib.import_module(f".{chosen}_array", __package__).allocate(spec)
    except Refused:
        raise
    except (MemoryError, RuntimeError, ValueError) as error:
        raise Refused(f"cannot allocate {spec}: {error}") from None


@functools.cache
def is_installed(library: str) -> bool:
    return importlib.util.find_spec(library) is not None

"""Where a version is written: the caller's tensors once they are checked, or new ones."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from . import libraries
from .array import Array
from .errors import Refused, Unsupported
from .wire import Index

_MOST_SHOWN = 5


@dataclass(frozen=True)
class Target:
    tensors: Mapping[str, Any]
    # For each tensor of the index. It has several if weights are tied at the publisher only.
    destinations: Sequence[Sequence[Array]]


def writable_arrays(into: Mapping[str, Any]) -> dict[str, Array]:
    """Raises Unsupported if no version could be written there."""
    arrays = libraries.wrap_all(into)
    for name, array in arrays.items():
        if not array.writable:
            raise Unsupported(f"cannot receive into {name!r}: it is read-only")
        if array.spec.count and any(size > 1 and stride == 0
                                    for size, stride in zip(array.spec.shape, array.strides)):
            raise Unsupported(f"cannot receive into {name!r}: its elements share memory")
    distinct = {array.identity: (array.address, name) for name, array in arrays.items()
                if array.memory}
    for (address, name), (following, other) in itertools.pairwise(sorted(distinct.values())):
        if following < address + arrays[name].spec.nbytes:
            raise Unsupported(f"cannot receive into both {name!r} and {other!r}: they overlap")
    return arrays


def existing(index: Index, into: Mapping[str, Any], arrays: Mapping[str, Array]) -> Target:
    """Raises Refused unless every name, shape and dtype agrees."""
    faults = [f"{name!r} was not published" for name in arrays if name not in index.names]
    destinations: list[list[Array]] = [[] for _ in index.specs]
    first_names: dict[Hashable, str] = {}
    for name, place in index.names.items():
        sent, array = index.specs[place], arrays.get(name)
        if array is None:
            faults.append(f"{name[:200]!r} is missing from the target")
        elif (sent.dtype, sent.itemsize, sent.shape) != (
                array.spec.dtype, array.spec.itemsize, array.spec.shape):
            faults.append(f"{name!r} is {sent} at the publisher and {array.spec} here")
        elif not sent.count or (first := first_names.setdefault(array.identity, name)) == name:
            destinations[place].append(array)
        elif index.names[first] != place:
            faults.append(f"{first!r} and {name!r} are tied here, but not at the publisher")
    if faults:
        more = [f"and {len(faults) - _MOST_SHOWN:,} more"] if len(faults) > _MOST_SHOWN else []
        raise Refused("; ".join(faults[:_MOST_SHOWN] + more))
    return Target(into, destinations)


def allocated(index: Index, library: str | None, max_bytes: int) -> Target:
    """Raises Refused for a version above `max_bytes`, or with a dtype that the library lacks."""
    if index.nbytes > max_bytes:
        raise Refused(f"its {index.nbytes:,} bytes are more than max_bytes, {max_bytes:,}: "
                      "raise that, or receive into tensors of your own")
    values = [libraries.allocate(spec, library) for spec in index.specs]
    return Target({name: values[place] for name, place in index.names.items()},
                  [[libraries.wrap(value)] for value in values])

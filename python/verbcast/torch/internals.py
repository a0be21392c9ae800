"""Every private or undocumented part of PyTorch that the backend depends on."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

if not dist.is_available() or not dist.is_gloo_available():
    raise ImportError("verbcast.torch needs a PyTorch that was built with Gloo")

# The releases that the tests have passed with. On any other, Gloo does everything.
TESTED_VERSIONS = ("2.10", "2.12", "2.13", "2.14")
DEVICES = ("cpu", "cuda")

# The methods of a process group that torch.distributed calls for collectives, under their names in
# any tested release. Sends and receives are not among them.
ALLGATHERS_INTO_ONE = ("all_gather_single", "_allgather_base")
OTHER_COLLECTIVES = (
    "allgather_coalesced", "all_gather_single_coalesced", "allgather_into_tensor_coalesced",
    "allreduce", "allreduce_coalesced", "alltoall", "all_to_all_single", "alltoall_base", "gather",
    "reduce", "reduce_scatter", "reduce_scatter_single", "_reduce_scatter_base",
    "reduce_scatter_single_coalesced", "reduce_scatter_tensor_coalesced", "scatter")


def release() -> str:
    return ".".join(torch.__version__.split(".")[:2])


def new_gloo(store: Any, rank: int, size: int, timeout: timedelta) -> Any:
    return dist.ProcessGroupGloo(dist.PrefixStore("gloo/", store), rank, size, timeout=timeout)


def serve_with(group: Any, gloo: Any) -> None:
    """Makes Gloo do whatever a process group does not override."""
    kind = dist.ProcessGroup.BackendType.GLOO
    group._set_default_backend(kind)
    for device in DEVICES:
        group._register_backend(torch.device(device), kind, gloo)


def options_in(arguments: Sequence[Any], keywords: dict[str, Any], kind: str) -> Any:
    """The options object of a call in the form that torch.distributed uses, or else None."""
    rest = [*arguments, *keywords.values()]
    if not rest:
        return getattr(torch._C._distributed_c10d, kind)()
    return rest[0] if len(rest) == 1 and type(rest[0]).__name__ == kind else None


def is_blocking(options: Any) -> bool:
    """Whether the caller will wait at once."""
    return not getattr(options, "asyncOp", True)


def timeout_in(options: Any) -> float | None:
    """The seconds that this call allows, if it says; the field is negative otherwise."""
    seconds: float = options.timeout.total_seconds()
    return seconds if seconds > 0 else None


def fail_for_cxx_too(future: Any) -> Any:
    """A future that also fails in C++ when this one does.

    Future.set_exception() only stores the exception as the value, for Python's wait() to raise.
    DistributedDataParallel would take that for a result. An exception in a callback is a real one.
    """
    return future.then(lambda done: done.wait())

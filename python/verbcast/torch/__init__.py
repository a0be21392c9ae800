"""Registers "verbcast" as a backend of torch.distributed.

    import verbcast.torch
    torch.distributed.init_process_group("verbcast", ...)

Broadcasts go by multicast, and so do barriers and small allgathers. Gloo does the rest, and all of
it, after one FallbackWarning, where a group's ranks cannot form a team.
"""

from .errors import CollectiveError, CollectiveTimeout, FallbackWarning
from .group import ProcessGroup, register
from .internals import TESTED_VERSIONS

register()

__all__ = ["CollectiveError", "CollectiveTimeout", "FallbackWarning", "ProcessGroup",
           "TESTED_VERSIONS"]

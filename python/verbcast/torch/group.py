"""The process group: which collectives go to the team, and which to Gloo."""

import collections
import functools
import multiprocessing.util
import warnings
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from .._errors import Error
from .._team import Team
from ..tensors.torch_array import obstacle
from . import collectives, formation, internals
from .collectives import Operand
from .errors import FallbackWarning
from .sequencer import Collective, Sequencer

NAME = "verbcast"
# An allgather on the team takes fewer round trips than Gloo's ring, but puts as many bytes on each
# link. docs/benchmarks.md has the times by size.
_LARGEST_BLOCK_THAT_GAINS = 64 << 10
# A rank that exits without waiting for its collectives has probably failed, and must not linger.
_PATIENCE_AT_EXIT = timedelta(seconds=2)


class ProcessGroup(dist.ProcessGroup):  # type: ignore[misc]
    """What init_process_group() and new_group() make where the ranks have formed a team.

    A call's way depends only on what all ranks must agree on anyway: its kind and its size. Calls
    with wrong arguments go to Gloo, so that they fail as they do there.
    """

    def __init__(self, store: Any, gloo: Any, team: Team, mode: str, timeout: timedelta) -> None:
        super().__init__(team.rank, team.size)  # A subclass cannot pass the store.
        internals.serve_with(self, gloo)
        self.team = team
        # How many calls of each method went by multicast.
        self.multicast_calls: collections.Counter[str] = collections.Counter()
        # The base class's methods would call the overrides again, so a plain group stands in.
        self._gloo = _gloo_group(store, gloo)
        self._always = mode == "always"
        self._sequencer = Sequencer(team, timeout.total_seconds())
        # A root may exit while another rank lacks a packet. Unlike atexit, this also runs in the
        # forked children of multiprocessing.
        self._finalize = multiprocessing.util.Finalize(self, self._sequencer.close,
                                                       (_PATIENCE_AT_EXIT,), exitpriority=0)

    def getBackendName(self) -> str:
        return NAME

    def get_group_store(self) -> Any:
        return self._gloo.get_group_store()

    def broadcast(self, tensors: Any, *rest: Any, **keywords: Any) -> Any:
        options = internals.options_in(rest, keywords, "BroadcastOptions")
        if not (options and _are_plain(tensors, 1) and options.rootTensor == 0
                and 0 <= options.rootRank < self.team.size):
            return self._on_gloo("broadcast", tensors, *rest, **keywords)
        run = functools.partial(collectives.broadcast, Operand(tensors[0]), options.rootRank)
        return self._on_team("broadcast", run, [], tensors, options)

    def allgather(self, outputs: Any, inputs: Any, *rest: Any, **keywords: Any) -> Any:
        options = internals.options_in(rest, keywords, "AllgatherOptions")
        if not (options and _are_plain(inputs, 1) and self._allgather_gains(inputs[0])
                and len(outputs) == 1 and _are_plain(outputs[0], self.team.size)
                and all((each.dtype, each.shape) == (inputs[0].dtype, inputs[0].shape)
                        for each in outputs[0])):
            return self._on_gloo("allgather", outputs, inputs, *rest, **keywords)
        run = functools.partial(collectives.allgather, [Operand(each) for each in outputs[0]],
                                Operand(inputs[0]))
        return self._on_team("allgather", run, inputs, outputs[0], options)

    def barrier(self, *rest: Any, **keywords: Any) -> Any:
        options = internals.options_in(rest, keywords, "BarrierOptions")
        if not options:
            self._sequencer.drain()
            return self._on_gloo("barrier", *rest, **keywords)
        return self._on_team("barrier", collectives.barrier, [], [], options)

    def set_timeout(self, timeout: timedelta) -> None:
        super().set_timeout(timeout)
        self._sequencer.timeout = timeout.total_seconds()

    def shutdown(self) -> None:
        self._sequencer.close()
        self._finalize()
        self._gloo.shutdown()

    def abort(self) -> None:
        self.team.close()
        self._finalize()
        self._gloo.abort()

    def _allgather_into_one(self, method: str, output: Any, mine: Any, *rest: Any,
                            **keywords: Any) -> Any:
        options = internals.options_in(rest, keywords, "AllgatherOptions")
        if not (options and _are_plain([output, mine], 2) and self._allgather_gains(mine)
                and output.dtype == mine.dtype and mine.dim() > 0
                and output.shape == (self.team.size * len(mine), *mine.shape[1:])):
            return self._on_gloo(method, output, mine, *rest, **keywords)
        run = functools.partial(collectives.allgather_into_one, Operand(output), Operand(mine))
        return self._on_team("allgather", run, [mine], output.detach().chunk(self.team.size),
                             options)

    def _allgather_gains(self, block: Any) -> bool:
        return self._always or bool(block.nbytes <= _LARGEST_BLOCK_THAT_GAINS)

    def _on_team(self, name: str, collective: Collective, inputs: Sequence[Any],
                 results: Sequence[Any], options: Any) -> Any:
        self.multicast_calls[name] += 1
        return self._sequencer.run_on_team(name, collective, [*inputs, *results], results,
                                           internals.timeout_in(options),
                                           internals.is_blocking(options))

    def _on_gloo(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        start = functools.partial(getattr(self._gloo, method), *arguments, **keywords)
        return self._sequencer.run_on_gloo(start, [*arguments, *keywords.values()])


def _override(methods: Sequence[str], handler: Callable[..., Any]) -> None:
    for method in methods:
        if hasattr(dist.ProcessGroup, method):
            setattr(ProcessGroup, method, functools.partialmethod(handler, method))


_override(internals.ALLGATHERS_INTO_ONE, ProcessGroup._allgather_into_one)
_override(internals.OTHER_COLLECTIVES, ProcessGroup._on_gloo)


def _are_plain(tensors: Any, count: int) -> bool:
    return (isinstance(tensors, (list, tuple)) and len(tensors) == count
            and not any(map(obstacle, tensors)))


def _gloo_group(store: Any, gloo: Any) -> Any:
    group = dist.ProcessGroup(store, gloo.rank(), gloo.size())
    internals.serve_with(group, gloo)
    return group


_has_warned = False


def _create(store: Any, rank: int, size: int, timeout: timedelta) -> Any:
    global _has_warned
    gloo = internals.new_gloo(store, rank, size, timeout)
    try:
        team, mode = formation.form(gloo)
        if team:
            return ProcessGroup(store, gloo, team, mode, timeout)
    except (Error, TimeoutError) as error:
        if rank == 0 and not _has_warned:
            _has_warned = True
            warnings.warn("verbcast: Gloo does all collectives of this group, since its ranks "
                          f"cannot use multicast: {error}", FallbackWarning)
    # PyTorch wraps a bare backend in a process group of its own, so no private call is needed.
    return gloo


def register() -> None:
    dist.Backend.register_backend(NAME, _create, devices=list(internals.DEVICES))

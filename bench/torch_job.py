"""One rank of the benchmarks in weights.py, in the Python that has PyTorch.

    torch_job.py RANK SIZE STORE

It reads lines of the form `WORK WAY BYTES CALLS`. For each, it prints when it began and ended on
the clock that the test bed's hosts share, and fails unless it has got the right data.
"""

import functools
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

import verbcast.torch
from verbcast import tensors

RANK, SIZE = int(sys.argv[1]), int(sys.argv[2])
TENSORS = 300
# Makes one call, and tells whether the data is right.
Trial = tuple[Callable[[], object], Callable[[], bool]]


def noise(size: int, seed: int) -> Any:
    return torch.rand(size // 4, generator=torch.Generator().manual_seed(seed))


def broadcast(group: Any, size: int, seed: int) -> Trial:
    data = noise(size, seed + RANK)
    return lambda: dist.broadcast(data, 0, group), lambda: bool(data.equal(noise(size, seed)))


def all_gather(group: Any, size: int, seed: int) -> Trial:
    mine, blocks = noise(size, seed + RANK), [torch.zeros(size // 4) for _ in range(SIZE)]
    return (lambda: dist.all_gather(blocks, mine, group),
            lambda: all(each.equal(noise(size, seed + rank)) for rank, each in enumerate(blocks)))


def barrier(group: Any, size: int, seed: int) -> Trial:
    return lambda: dist.barrier(group), lambda: True


@functools.cache
def stream_end() -> Any:
    if RANK == 0:
        return tensors.Publisher("239.1.0.1", interface="eth0", min_receivers=SIZE - 1)
    return tensors.Subscriber("239.1.0.1", interface="eth0")


def state_dict(group: Any, size: int, seed: int) -> Trial:
    """As in a model, half of the tensors are biases of 4 KiB, and the others weights."""
    def model(seed: int) -> dict[str, Any]:
        weight = size // (TENSORS // 2) - 4096
        return {f"layers.{each}": noise(4096 if each % 2 else weight, seed * TENSORS + each)
                for each in range(TENSORS)}

    state, end = model(seed + RANK), stream_end()
    if RANK == 0:
        end.wait_for_receivers(SIZE - 1, 60)

    def call() -> None:
        if group is not dist.group.WORLD:
            for each in state.values():
                dist.broadcast(each, 0, group)
        elif RANK == 0:
            end.publish(state)
        else:
            end.receive(into=state)

    return call, lambda: all(map(torch.equal, state.values(), model(seed).values()))


def main() -> None:
    dist.init_process_group("verbcast", f"file://{sys.argv[3]}", rank=RANK, world_size=SIZE)
    ours, gloo = dist.group.WORLD, dist.new_group(backend="gloo")
    assert isinstance(ours, verbcast.torch.ProcessGroup), "the team did not form"
    works = {each.__name__: each for each in (broadcast, all_gather, barrier, state_dict)}
    for seed, line in enumerate(sys.stdin):
        work, way, size, calls = line.split()
        call, is_right = works[work](gloo if way == "gloo" else ours, int(size), seed)
        before = ours.multicast_calls.total()
        dist.barrier(gloo)
        start = time.monotonic()
        for _ in range(int(calls)):
            call()
        end = time.monotonic()
        dist.barrier(gloo)  # The check must not take the CPU from a rank that is still at work.
        assert is_right(), "the data is wrong"
        by_team = way != "gloo" and work != "state_dict"
        assert ours.multicast_calls.total() - before == int(calls) * by_team, "the way was wrong"
        print(start, end, flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

"""One rank, which test_torch.py drives. Where it can, a check compares the backend with Gloo."""

import copy
import multiprocessing
import os
import signal
import warnings
from datetime import timedelta
from unittest import mock

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.tensor import distribute_tensor

import torch_tensors
import verbcast.torch
from remote import raises, serve
from verbcast.torch import formation

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def start(store, timeout=60, env=None, groups=1, rank=RANK, torch_version=torch.__version__):
    """Whether the group has a team, and the backend's warnings."""
    with (mock.patch.dict(os.environ, env or {}), warnings.catch_warnings(record=True) as caught,
          mock.patch("torch.__version__", torch_version),
          mock.patch("verbcast.torch.group._has_warned", False)):
        warnings.simplefilter("always")
        dist.init_process_group("verbcast", f"file://{store}", timedelta(seconds=timeout),
                                SIZE, rank)
        for _ in range(groups - 1):
            dist.new_group()
    assert dist.get_backend() == "verbcast"
    return has_team(), [str(each.message) for each in caught
                        if each.category is verbcast.torch.FallbackWarning]


def stop():
    if dist.is_initialized():
        dist.destroy_process_group()


def has_team():
    return isinstance(dist.group.WORLD, verbcast.torch.ProcessGroup)


def set_timeout(seconds):
    dist.group.WORLD.set_timeout(timedelta(seconds=seconds))


def fabric():
    return dist.group.WORLD.team.fabric


def multicast_calls():
    return dist.group.WORLD.multicast_calls


def values(*shape, dtype=torch.float32):
    """They differ from rank to rank."""
    return torch.randint(100, shape, generator=torch.Generator().manual_seed(RANK)).to(dtype)


def like_gloo(work):
    gloo = dist.new_group(backend="gloo")
    torch.testing.assert_close(work(dist.group.WORLD), work(gloo), rtol=0, atol=0)


def broadcasts():
    def work(group):
        tensors = [values(*shape, dtype=dtype) for shape in ((), (0,), (3, 5), (300_001,))
                   for dtype in (torch.bool, torch.int64, torch.bfloat16, torch.complex64)]
        tensors += [values(70, 90).T, torch.nn.Parameter(values(4)), values(9)[2:]]
        for number, tensor in enumerate(tensors):
            dist.broadcast(tensor, number % SIZE, group)
        return tensors

    like_gloo(work)
    # Gloo would write between the elements.
    around = torch.full((SIZE, 1000), float(RANK))
    dist.broadcast(around[:, 0] if RANK else torch.full((SIZE,), 9.0), 0)
    assert RANK == 0 or around[:, 0].tolist() == [9] * SIZE and (around[:, 1:] == RANK).all()


def allgathers():
    def work(group):
        results = []
        for count in (1, 3000, 100_000):
            blocks, whole = [torch.empty(count) for _ in range(SIZE)], torch.empty(SIZE * count)
            dist.all_gather(blocks, values(count, 2)[:, 0], group)
            dist.all_gather_into_tensor(whole, values(count), group)
            in_place = values(SIZE * count)
            dist.all_gather_into_tensor(in_place, in_place.chunk(SIZE)[RANK], group)
            results += [blocks, whole, in_place]
        return results

    like_gloo(work)


def what_gloo_does():
    def work(group):
        summed, reduced, mixed = values(9), values(9), torch.empty(SIZE)
        scattered, share, passed = torch.empty(2), torch.empty(2), torch.empty(3)
        gathered = [torch.empty(2) for _ in range(SIZE * (RANK == 1))]
        dist.all_reduce(summed, group=group)
        dist.reduce(reduced, 1, dist.ReduceOp.MAX, group)
        dist.gather(values(2), gathered or None, 1, group)
        dist.scatter(scattered, list(values(SIZE, 2)) if RANK == 0 else None, 0, group)
        dist.all_to_all_single(mixed, values(SIZE), group=group)
        dist.reduce_scatter_tensor(share, values(2 * SIZE), group=group)
        sending = dist.isend(values(3), (RANK + 1) % SIZE, group)
        dist.recv(passed, (RANK - 1) % SIZE, group)
        sending.wait()
        dist.barrier(group)
        return summed, reduced * (RANK == 1), gathered, scattered, mixed, share, passed

    like_gloo(work)


def wrong_arguments():
    gloo = dist.new_group(backend="gloo")
    for call in (lambda group: dist.broadcast(values(2), group=group, group_src=SIZE),
                 lambda group: dist.broadcast(values(2).to_sparse(), 0, group),
                 lambda group: dist.all_gather([values(2)], values(2), group),
                 lambda group: dist.all_gather_into_tensor(values(SIZE, 2), values(2), group),
                 lambda group: dist.all_gather([values(3)] * SIZE, values(2), group)):
        with raises(RuntimeError, "") as expected:
            call(gloo)
        with raises(RuntimeError, "") as got:
            call(None)
        assert str(got.exception) == str(expected.exception)


def objects():
    sent, gathered = [{"from": RANK}, "x" * 100_000 * RANK], [None] * SIZE
    dist.broadcast_object_list(sent, 1)
    dist.all_gather_object(gathered, [RANK] * RANK)
    assert sent == [{"from": 1}, "x" * 100_000]
    assert gathered == [[rank] * rank for rank in range(SIZE)]


def subgroups():
    pair, alone = dist.new_group([1, 2]), dist.new_group([0])
    inner, outer = torch.tensor(RANK), torch.tensor(RANK)
    work = dist.broadcast(inner, 2 if RANK else 0, pair if RANK else alone, async_op=True)
    dist.broadcast(outer, 1)
    work.wait()
    assert (inner, outer) == (2 if RANK else 0, 1)
    if RANK:
        assert pair.multicast_calls == {"broadcast": 1} and pair.team.size == 2
        dist.destroy_process_group(pair)
        assert pair.team.closed
    mesh = dist.device_mesh.init_device_mesh("cpu", (SIZE,))
    replicated = distribute_tensor(torch.full((5,), RANK), mesh)
    assert replicated.to_local().tolist() == [0] * 5


def asynchronous_calls():
    tensors = [torch.full((number * 999,), RANK) for number in range(60)]
    works = [dist.broadcast(each, number % SIZE, async_op=True)
             for number, each in enumerate(tensors)]
    assert works[-1].get_future().then(lambda done: done.value()[0][0]).wait() == 59 % SIZE
    assert all(work.is_completed() and work.wait() for work in works)
    assert works[1].get_future().wait()[0].data_ptr() == tensors[1].data_ptr()
    assert all((each == number % SIZE).all() for number, each in enumerate(tensors))


def beside_gloos_asynchronous_calls():
    def work(group):
        share, tensor = torch.empty(2), values(3)
        dist.reduce_scatter_tensor(share, values(2 * SIZE), group=group, async_op=True).wait()
        share /= 2
        dist.barrier(group)
        summing = dist.all_reduce(tensor, group=group, async_op=True)
        summing.get_future().then(lambda _: dist.broadcast(tensor, 0, group)).wait()
        return share, tensor

    like_gloo(work)


def begin_chain():
    """With end_chain(), three collectives on one tensor that are not waited for one by one."""
    global chained, chain
    chained = torch.full((500_000,), RANK + 1)
    chain = [dist.all_reduce(chained, async_op=True), dist.broadcast(chained, 0, async_op=True)]


def end_chain():
    chain.append(dist.all_reduce(chained, async_op=True))
    dist.barrier()
    assert all(work.get_future().done() for work in chain[::2]) and chain[1].is_completed()
    return chained.unique().tolist()


def begin_broadcast(root):
    global pending, received
    received = torch.tensor(RANK)
    pending = dist.broadcast(received, root, async_op=True)


def wait_broadcast(seconds=0):
    pending.wait(timedelta(seconds=seconds))
    return received.item()


def wait_future():
    pending.get_future().wait()


def begin_impatient_callback():
    global callback
    first, second = (dist.broadcast(torch.tensor(RANK), 0, async_op=True) for _ in range(2))
    callback = first.get_future().then(lambda _: second.get_future().wait())


def wait_callback():
    callback.wait()


def broadcast(root, count=1):
    tensor = torch.full((count,), dist.get_rank())
    dist.broadcast(tensor, root)
    return tensor.unique().tolist()


def barrier():
    dist.barrier()


def data_parallel():
    torch.manual_seed(RANK)
    model = torch.nn.Sequential(torch.nn.Linear(8, 300), torch.nn.BatchNorm1d(300),
                                torch.nn.Linear(300, 1))

    def work(group):
        states = []
        for hook in (None, allreduce_hook):
            parallel = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(model),
                                                                 process_group=group)
            if hook:
                parallel.register_comm_hook(group, hook)
            for _ in range(3):
                parallel(values(16, 8)).square().mean().backward()
                with torch.no_grad():
                    for parameter in parallel.parameters():
                        parameter -= 0.001 * parameter.grad
            states.append(parallel.state_dict())
        return states

    like_gloo(work)


def in_a_child(store, then, rank=RANK, env=None):
    """A child of multiprocessing takes a rank's place, and never destroys its group."""
    def child():
        start(store, env=env, rank=rank)
        if then == "dies":
            dist.barrier()
            signal.pause()
        if then == "fails":
            dist.broadcast(values(1), 1, async_op=True)
            raise ValueError
        broadcast(0, 200_000)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    return process.pid


def children_have_ended():
    return not multiprocessing.active_children()


def choose_interfaces(*offers):
    return formation.choose_interfaces([
        formation.Offer(host, "auto", False, [(each, "udp") for each in addresses], "")
        for host, *addresses in offers])


def check_tensors(name):
    getattr(torch_tensors, name)()


if __name__ == "__main__":
    serve(globals())

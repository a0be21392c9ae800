"""Checks of verbcast.tensors with PyTorch, which run in one of test_torch.py's processes."""

import ml_dtypes
import numpy
import torch

from remote import raises
from tensor_pair import Pair
from verbcast import tensors


def noise(shape, dtype=torch.float32):
    top = 2 if dtype == torch.bool else 256
    count = torch.Size(shape).numel()
    raw = torch.randint(top, (count * dtype.itemsize + 16,), dtype=torch.uint8)
    return raw[:count * dtype.itemsize].view(dtype).view(shape)


def contents(state):
    """By another way than the code under test: a last dimension of bytes, through NumPy."""
    def raw(each):
        plain = each.detach().resolve_conj().resolve_neg()
        return plain.unsqueeze(-1).view(torch.uint8).numpy().tobytes() if each.numel() else b""

    return [(name, each.dtype, each.shape, raw(each)) for name, each in state.items()]


def every_dtype_and_layout():
    dtypes = {each for each in vars(torch).values()
              if isinstance(each, torch.dtype) and not str(each).startswith("torch.q")}
    assert {torch.bfloat16, torch.float8_e4m3fn, torch.bool, torch.complex128} <= dtypes
    state = {f"{dtype} {shape}": noise(shape, dtype)
             for dtype in dtypes for shape in ((), (2, 0), (3, 5), (70_001,))}
    state |= {f"{dtype} transposed": noise((300, 301), dtype).T for dtype in dtypes}
    waves = torch.randn(400, 500, dtype=torch.complex64)
    state |= {"waves": waves, "conjugate": waves.conj(), "negative": waves.conj().imag,
              "channels last": noise((5, 67, 33, 35)).to(memory_format=torch.channels_last),
              "offset": noise((99,))[7:], "expanded": noise((1, 9)).expand(40_000, 9),
              "parameter": torch.nn.Parameter(noise((4, 4)))}
    with Pair() as pair:
        assert contents(pair.carry(state).tensors) == contents(state)
        for layout in (lambda each: noise(each.shape, each.dtype),
                       lambda each: noise((*each.shape, 2), each.dtype)[..., 1]):
            into = {name: layout(each) for name, each in state.items()}
            into["waves"] = into["waves"].conj()
            pair.carry(state, into)
            assert contents(into) == contents(state)


def a_model_with_tied_weights():
    def model():
        made = torch.nn.Sequential(torch.nn.Embedding(1000, 64), torch.nn.BatchNorm1d(64),
                                   torch.nn.Linear(64, 1000))
        made[2].weight = made[0].weight
        return made

    trained, served, words = model(), model(), torch.arange(8)
    trained(words)
    with torch.inference_mode():
        frozen = model()
    with Pair() as pair:
        got = pair.carry(trained.state_dict()).tensors
        assert got["0.weight"] is got["2.weight"] and pair.receipt.nbytes < 270_000
        loss = served(words).sum()
        for each in (served, frozen):
            pair.carry(trained.state_dict(), each.state_dict(keep_vars=True))
            assert contents(each.state_dict()) == contents(trained.state_dict())
        with raises(RuntimeError, "modified by an inplace operation"):
            loss.backward()


def between_numpy_and_pytorch():
    names = ("bool", "int64", "float16", "complex64", "bfloat16", "float8_e4m3fn", "float8_e5m2")
    arrays = {name: numpy.arange(6).reshape(2, 3).astype(getattr(ml_dtypes, name, name)).T
              for name in names}
    with Pair(library="torch") as to_torch, Pair(library="numpy") as to_numpy:
        there = to_torch.carry(arrays).tensors
        into = {name: numpy.zeros_like(each) for name, each in arrays.items()}
        for back in (to_numpy.carry(there).tensors, to_torch.carry(there, into).tensors):
            for name, array in arrays.items():
                assert there[name].dtype == getattr(torch, name)
                assert there[name].tolist() == array.tolist() == back[name].tolist()
                assert back[name].dtype == array.dtype
        with raises(tensors.Refused, "PyTorch has no dtype >float32"):
            to_torch.carry({"w": numpy.ones(2, ">f4")})
        with raises(tensors.Refused, "NumPy has no dtype bits16"):
            to_numpy.carry({"w": noise((2,), torch.bits16)})


def what_is_not_plain():
    dense = torch.ones(2, 2)
    freed = torch.ones(1000)
    freed.untyped_storage().resize_(0)
    with Pair() as pair:
        for tensor, complaint in (
                (freed, "storage was freed"),
                (dense.to_sparse(), "sparse"), (dense.to("meta"), "no data"),
                (torch.quantize_per_tensor(dense, 0.1, 0, torch.qint8), "quantised"),
                (torch.nested.nested_tensor([dense]), "nested"),
                (torch.nn.LazyLinear(2).weight, "no data"),
                (torch.masked.masked_tensor(dense, dense > 0), "MaskedTensor")):
            with raises(tensors.Unsupported, f"'w'.*{complaint}"):
                pair.out.publish({"w": tensor})
            with raises(tensors.Unsupported, complaint):
                pair.feed.receive(into={"w": tensor})

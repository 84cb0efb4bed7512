"""Factories, ranges, copies and conversions against PyTorch."""

import itertools
from math import inf, nan

import numpy as np
import pytest
import torch as reference
from op_check import DEVICES, FLOATS, bools, case, check_all, floats, ints, refusal, values

import rushlight


def channels_last(torch, x):
    return x.contiguous(memory_format=torch.channels_last)


test_factory = check_all(
    [
        case("constant", lambda t: (t.zeros(2, 3), t.ones(()), t.ones(0, 2, dtype=t.int8))),
        case("full", lambda t: (t.full((3,), 2), t.full((3,), 2.5), t.full((70_000,), True))),
        case(
            "like", lambda t, x: (t.zeros_like(x), t.full_like(x, 3, dtype=t.int32)), floats(2, 3)
        ),
        case("new", lambda t, x: (x.new_zeros(2), x.new_ones(2, 3), x.new_full((1,), 7)), ints(1)),
        case(
            "strides",
            lambda t, x: [
                t.empty_like(y).stride() for y in (channels_last(t, x), x[:, ::2].mT, x[..., 0])
            ],
            floats(2, 3, 4, 5),
        ),
        case(
            "eye",
            lambda t: (t.eye(3), t.eye(2, 5, dtype=t.int32), t.eye(0), t.eye(2, dtype=t.bool)),
        ),
        # In a long range, the last bit of PyTorch's depends on the vector width of the machine.
        case("arange-fractions", lambda t: t.arange(-3.7, 91.3, 0.37)),
        case("arange-large", lambda t: t.arange(2**60, 2**60 + 5000, 3)),
        case("arange-tensors", lambda t, a, b: t.arange(a, b), ints(high=2), ints(low=5)),
        case(
            "linspace", lambda t: (t.linspace(0, 1, 1), t.linspace(3, -3, 0), t.linspace(2, 2, 3))
        ),
        case("linspace-tensor", lambda t, a: t.linspace(a, 5, 9), floats(), order=0),
        case("linspace-whole", lambda t: t.linspace(-7.5, 20.2, 11, dtype=t.int64)),
        case("linspace-narrow", lambda t: t.linspace(-2, 5, 70, dtype=t.bfloat16)),
        case("logspace", lambda t: (t.logspace(-1, 1, 9), t.logspace(0, 9, 10, 2, dtype=t.int32))),
    ]
)

test_copy = check_all(
    [
        case("clone", lambda t, x: (x.t().clone(), x.t().clone().stride()), floats(70, 130)),
        case("channels-last", lambda t, x: channels_last(t, x).flatten(), floats(2, 70, 4, 5)),
        case("broadcast", lambda t, x, y: (x * 1).copy_(y), floats(4, 9), floats(9), order=2),
        case("into-view", lambda t, x, y: x[:, ::2].copy_(y), floats(4, 9), ints(4, 5), order=0),
        case(
            "fill", lambda t, x, v: ((x * 1).fill_(v), (x * 1)[1].zero_()), floats(2, 3), floats()
        ),
        case("gradient-dtype", lambda t, x: x.double() * x.bfloat16(), floats(9), dtypes=FLOATS),
        case("same", lambda t, x: (x.to(x.dtype) is x, x.to(x, copy=True) is x), floats(3)),
        case(
            "fp8-overflow",
            lambda t, x: (x.to(t.float8_e4m3fn).float(), x.to(t.float8_e5m2).float()),
            values([448, 465, -1e5, inf, nan]),
            order=0,
        ),
        case("truth", lambda t, x: x.bool(), values([0.0, -0.0, nan, inf, 1e-40, 0.5])),
        case("type-as", lambda t, x, b: (x.type_as(b), b.type_as(x)), floats(9), bools(9)),
    ]
)

test_refusals = check_all(
    [
        refusal("negative-size", lambda t: t.zeros(2, -1)),
        refusal("too-many-elements", lambda t: t.empty(2**40, 2**40)),
        refusal("fill-overflow", lambda t: t.full((2,), 300, dtype=t.uint8)),
        refusal("zero-step", lambda t: t.arange(0, 5, 0)),
        refusal("truncated-step", lambda t: t.arange(0, 5, 0.5, dtype=t.int64)),
        refusal("wrong-direction", lambda t: t.arange(5, 0)),
        refusal("endless", lambda t: t.arange(inf)),
        refusal("too-long", lambda t: t.arange(0, 1e30)),
        refusal("bool-range", lambda t: t.arange(2, dtype=t.bool)),
        refusal("negative-steps", lambda t: t.linspace(0, 1, -1)),
        refusal("negative-eye", lambda t: t.eye(2, -1)),
        refusal("copy-shape", lambda t, x, y: x.copy_(y), floats(3), floats(2, 3)),
    ]
)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "arguments", "dtype"),
    [
        ("arange", (70_000,), None),
        ("arange", (5, 5), None),
        ("arange", (10, -7, -3), None),
        ("arange", (0, 128, 2), "float32"),
        ("arange", (0, 1, 0.1), None),
        ("arange", (-3.7, 1.3, 0.37), None),
        ("arange", (-3.7, 1.3, 0.37), "float64"),
        ("arange", (0, 200), "bfloat16"),
        ("arange", (0, 5.5, 1.5), "int64"),
        ("arange", (0, 5.5, 1.5), "int32"),
        ("arange", (250, 260), "uint8"),
        ("linspace", (0, 1, 7), None),
        ("linspace", (1e-4, 0.02, 1000), None),
        ("linspace", (-3.7, 91.3, 333), "float64"),
    ],
)
def test_ranges_have_pytorchs_values(name, arguments, dtype, device):
    ours, theirs = (
        getattr(torch, name)(*arguments, dtype=dtype and getattr(torch, dtype), device=where)
        for torch, where in ((rushlight, device), (reference, "cpu"))
    )
    assert (str(ours.dtype), ours.tolist()) == (str(theirs.dtype), theirs.tolist())


@pytest.mark.parametrize("device", DEVICES)
def test_conversions_round_as_pytorchs_do(device):
    data = np.random.default_rng(0).uniform(0, 120, 300)
    dtypes = ("bool", "uint8", "int32", "int64", *FLOATS, "float8_e4m3fn")
    for source, target in itertools.permutations(dtypes, 2):
        ours, theirs = (
            torch.tensor(data, device=where).to(getattr(torch, source)).to(getattr(torch, target))
            for torch, where in ((rushlight, device), (reference, "cpu"))
        )
        assert ours.tolist() == theirs.tolist(), (source, target)


@pytest.mark.parametrize("name", ["float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"])
@pytest.mark.parametrize("device", DEVICES)
def test_float8_converts_as_in_pytorch(name, device):
    values = (np.arange(2**17, dtype="u4") << 15).view("f4")
    values = np.concatenate([values, np.nextafter(values[:60000], np.float32(0))])
    theirs = reference.from_numpy(values).to(getattr(reference, name))
    ours = rushlight.from_numpy(values).to(device).to(getattr(rushlight, name))
    assert ours.view(rushlight.uint8).tolist() == theirs.view(reference.uint8).tolist()
    np.testing.assert_array_equal(ours.float().cpu().numpy(), theirs.float().numpy())
    limits = rushlight.finfo(ours.dtype), reference.finfo(theirs.dtype)
    assert len({(each.max, each.min, each.tiny) for each in limits}) == 1

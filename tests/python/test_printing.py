"""Tensors print exactly as PyTorch's do."""

import math

import numpy as np
import pytest
import torch
from side_by_side import like_pytorch

import rushlight

SHAPES = [
    (),
    (1,),
    (7,),
    (40,),
    (1200,),
    (3, 5),
    (2, 30),
    (40, 40),
    (2, 3, 4),
    (8, 2, 70),
    (0,),
    (2, 0),
]
OPTIONS = [
    {},
    {"precision": 2, "linewidth": 40},
    {"sci_mode": True},
    {"sci_mode": False},
    {"threshold": 5, "edgeitems": 1},
    {"profile": "short"},
]


@pytest.fixture(autouse=True)
def default_options():
    yield
    for lib in (torch, rushlight):
        lib.set_printoptions(profile="default")


def random_values(rng, shape, dtype):
    values = np.array(rng.standard_normal(shape) * 10.0 ** rng.integers(-6, 10))
    if not dtype.startswith("float"):
        return np.array(rng.integers(-200, 200, shape)).astype(dtype)
    if rng.random() < 0.4:
        values = np.array(rng.uniform(1, 90, shape) * rng.choice([-1, 1], shape))
    if rng.random() < 0.3:
        values = np.array(values.round())
    for special in (0, math.nan, -math.inf):
        values[
            np.array(rng.random(shape) < rng.choice([0, 0, 0.2, 1], p=[0.4, 0.3, 0.25, 0.05]))
        ] = special
    with np.errstate(over="ignore"):
        return values.astype(dtype)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int64", "int8", "bool"])
def test_values(dtype, options):
    rng = np.random.default_rng(0)
    for lib in (torch, rushlight):
        lib.set_printoptions(**options)
    for shape in SHAPES * 4:
        values = random_values(rng, shape, dtype)
        assert repr(rushlight.from_numpy(values)) == repr(torch.from_numpy(values))


@like_pytorch
def test_notes_after_the_values(lib):
    class Tagged(lib.Tensor):
        pass

    for size in range(7, 20):
        x = lib.ones(size, dtype=lib.float64, requires_grad=True)
        yield repr(x), repr(x * x), repr(lib.nn.Parameter(x))
    yield repr(lib.empty(2, 3, device="meta")), repr(lib.empty(2, dtype=lib.int64, device="meta"))
    yield repr(lib.ones(2, 2).as_subclass(Tagged)), repr(lib.ones(2, dtype=lib.bfloat16))
    yield f"{lib.tensor(1.25):.1f} {lib.tensor(3)} {lib.ones(2)}"

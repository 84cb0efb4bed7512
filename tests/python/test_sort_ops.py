"""Ops that order or search, against PyTorch."""

import numpy as np
import pytest
from op_check import DEVICES, FLOATS, Input, case, check_all, floats, ints, refusal, values

import rushlight

NAN, INF = float("nan"), float("inf")
SPECIAL = values([1, NAN, -0.0, INF, 0.0, -NAN, -INF, -0.0, -1, 1e-40] * 5)
EVERY = (*FLOATS, "int64", "int32", "int8", "bool")


def distinct(*shape):
    return Input(lambda rng: rng.permutation(np.prod(shape)).reshape(shape) - 20.0)


def both_ways(torch, x):
    return [x.sort(stable=True, dim=-1, descending=d) for d in (False, True)]


def both_sides(torch, sequence, x):
    ordered = sequence.sort().values
    return [torch.searchsorted(ordered, x, side=side) for side in ("left", "right")]


CASES = [
    case("sort-short", both_ways, floats(5, 13, low=-9, high=9), dtypes=EVERY),
    case("sort-counted", both_ways, floats(3, 201, low=-99, high=99), dtypes=("float32", "int64")),
    case("sort-medium", both_ways, floats(3, 300, low=-99, high=99), dtypes=EVERY),
    case("sort-long", both_ways, floats(3, 5500, low=-1e4, high=1e4), dtypes=("float32", "int64")),
    case("sort-wide-integers", both_ways, ints(100, low=-(2**63), high=2**63 - 1)),
    case("sort-unsigned", both_ways, ints(100, high=256, dtype="uint8")),
    case(
        "sort-special",
        lambda torch, x: (both_ways(torch, x), both_ways(torch, x[:10])),
        SPECIAL,
        dtypes=FLOATS,
        order=0,
    ),
    case(
        "sort-dims",
        lambda torch, x: (x.sort(0), x.sort(1, True), x.argsort(1), x.msort()),
        distinct(4, 5, 3),
        order=2,
    ),
    case(
        "sort-edges",
        lambda torch, x: (x[0, 0].sort(), x[:0].sort(), x[:0].sort(0), x[:1].sort(0)),
        floats(2, 3),
    ),
    case(
        "topk", lambda torch, x: [x.topk(k) for k in (0, 1, 8, 50, 1100, 2500)], distinct(2, 2500)
    ),
    case(
        "topk-smallest",
        lambda torch, x: x.topk(2, 0, largest=False),
        distinct(5, 4),
        dtypes=("bfloat16", "int64"),
    ),
    case(
        "topk-rising", lambda torch, x: [x.sort().values.topk(k) for k in (3, 40)], distinct(3000)
    ),
    case(
        "topk-nan",
        lambda torch, x: (x.topk(2), x.topk(3, largest=False)),
        values([1, NAN, INF, -INF]),
        order=0,
    ),
    case(
        "kthvalue",
        lambda torch, x: (x.kthvalue(3), x.kthvalue(4, 0, True), x[0, 0].kthvalue(1)),
        distinct(4, 7),
    ),
    case(
        "median",
        lambda torch, x: (x.median(), x.median(0), x.median(1, True), x[0, 0].median(0)),
        distinct(4, 7),
        dtypes=("float32", "int32"),
    ),
    case("median-ties", lambda torch, x: x.median(), values([1, 2, 2, 2, 5])),
    case(
        "median-nan",
        lambda torch, x: (x.median(), x.median(1), x.nanmedian(), x.nanmedian(1), x[:0].median()),
        values([[1, NAN, 3, NAN], [4, 2, 8, 0]]),
        order=0,
    ),
    case(
        "searchsorted",
        both_sides,
        floats(40, low=-9, high=9),
        floats(3, 70, low=-11, high=11),
        dtypes=("float32", "bfloat16", "int64"),
        order=0,
    ),
    case("searchsorted-rows", both_sides, ints(2, 3, 8), floats(2, 3, 50, high=11), order=0),
    case("searchsorted-special", both_sides, SPECIAL, SPECIAL, order=0),
    case("searchsorted-empty", both_sides, floats(0), floats(3), order=0),
    case(
        "searchsorted-sorter",
        lambda torch, s: torch.searchsorted(s, 0.5, sorter=s.argsort(), out_int32=True),
        floats(9),
        order=0,
    ),
    case(
        "bucketize",
        lambda torch, x, b: (torch.bucketize(x, b), torch.bucketize(3, b, right=True)),
        ints(4, 5),
        values([1, 3, 7], "int32"),
    ),
    case(
        "isin",
        lambda torch, x, t: (
            torch.isin(x, t),
            torch.isin(x, t[:0], invert=True),
            torch.isin(x, 3),
            torch.isin(3, t),
        ),
        ints(3, 70),
        ints(4, dtype="int32"),
    ),
    case(
        "isin-many",
        lambda torch, x, t: (torch.isin(x, t), torch.isin(x, t, invert=True)),
        ints(700, high=900),
        ints(10, 40, low=50, high=800),
    ),
    case(
        "unique",
        lambda torch, x: (x.unique(), torch.unique(x, True, True, True)),
        floats(5, 9, low=-5, high=5),
        dtypes=("int64", "bool", "float32"),
        order=0,
    ),
    case("unique-dim", lambda torch, x: x.unique(True, True, True, dim=1), ints(3, 20, high=2)),
    case(
        "unique-edges",
        lambda torch, x: [y.unique(True, True, True) for y in (x[0], x[:0], x[:1])],
        ints(3),
    ),
    case(
        "unique_consecutive",
        lambda torch, x: (
            x.unique_consecutive(True, True),
            x.unique_consecutive(return_counts=True, dim=0),
        ),
        ints(20, 2, high=2),
    ),
    refusal("sort-dim", lambda torch, x: x.sort(1), floats(3)),
    refusal("topk-k", lambda torch, x: x.topk(4), floats(3)),
    refusal("kthvalue-k", lambda torch, x: x.kthvalue(0), floats(3)),
    refusal("median-empty", lambda torch, x: x.median(0), floats(0)),
    refusal("searchsorted-shapes", lambda torch, x: torch.searchsorted(x, x[0]), floats(2, 3)),
    refusal(
        "searchsorted-side",
        lambda torch, x: torch.searchsorted(x, x, side="left", right=True),
        floats(3),
    ),
    refusal("bucketize-matrix", lambda torch, x: torch.bucketize(x, x), floats(2, 3)),
]

test_matches_pytorch = check_all(CASES)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("k", [5, 70, 1500])
def test_topk_takes_the_first_of_equals(device, k):
    data = np.random.default_rng(k).integers(0, 40, (2, 4100))
    found = rushlight.from_numpy(data).to(device).topk(k).indices
    assert found.tolist() == np.argsort(-data, kind="stable")[:, :k].tolist()

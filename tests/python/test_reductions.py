"""Reductions against PyTorch."""

from math import inf, nan

import numpy as np
import pytest
from op_check import DEVICES, FLOATS, Input, bools, case, check_all, floats, ints, refusal, values
from side_by_side import like_pytorch, outcome

import rushlight

pytestmark = pytest.mark.filterwarnings("ignore:.*degrees of freedom")

EDGES = values([[1, nan, nan], [inf, 2, inf], [-inf, -inf, -inf], [3, 3, -1], [0, -0.0, 0]])


def ties(*shape):
    return Input(lambda rng: rng.integers(-3, 4, shape))


def norm(torch, x, *arguments, **keywords):
    return torch.linalg.vector_norm(x, *arguments, **keywords)


# One plain reduction and one that tracks positions, through every path of the skeleton.
GEOMETRIES = {
    "rows": ((5, 70), lambda x: x, 1),
    "columns": ((70, 5), lambda x: x, 0),
    "wide-columns": ((3, 1100), lambda x: x, 0),
    "short-rows": ((300, 3), lambda x: x, 1),
    "middle": ((3, 9, 4), lambda x: x, 1),
    "gaps": ((6, 9, 8), lambda x: x[::2, :, 1::3], 1),
    "permuted": ((2, 3, 4, 5), lambda x: x.permute(2, 0, 3, 1), 2),
    "expanded": ((1, 9), lambda x: x.expand(4, 9), 0),
    "split-rows": ((2, 70_001), lambda x: x, 1),
    "split-columns": ((2500, 3), lambda x: x, 0),
    "scalar": ((), lambda x: x, 0),
    "no-results": ((0, 3), lambda x: x, 1),
}

test_geometry = check_all(
    [
        case(name, lambda t, x, v=view, d=dim: (v(x).sum(d), *v(x).max(d, True)), ties(*shape))
        for name, (shape, view, dim) in GEOMETRIES.items()
    ]
    + [
        case("several-dims", lambda t, x: (x.sum((0, 2)), x.amax((-1, 1), True)), floats(3, 4, 5)),
        case("flat-position", lambda t, x: (x.t().argmax(), x.argmin(keepdim=True)), ties(9, 70)),
    ]
)

test_reduction = check_all(
    [
        case("sum", lambda t, x: (x.sum(), x.mean(1)), floats(5, 700), dtypes=FLOATS, order=2),
        case(
            "sum-counts", lambda t, x, b: (x.sum(), b.sum(0)), ints(70, dtype="uint8"), bools(9, 3)
        ),
        case(
            "sum-dtype",
            lambda t, x: (x.sum(dtype=t.float64), x.detach().sum(dtype=t.int32)),
            floats(70),
        ),
        case("sum-to-size", lambda t, x: x.sum_to_size(4, 1), floats(3, 4, 5)),
        case(
            "nothing", lambda t, x: (x.sum(1), x.mean(), x.prod(), x.any(), x.all(1)), floats(3, 0)
        ),
        case("nansum", lambda t, x: (x.nansum(1), x.nanmean(1)), EDGES),
        case("prod", lambda t, x: (x.prod(), x.prod(1)), floats(3, 5), dtypes=FLOATS, order=2),
        case("prod-zeros", lambda t, x: x.prod(1), values([[2.0, 0, 3], [0, 0, 4]]), order=2),
        case("prod-counts", lambda t, x: x.prod(), ints(9, low=1, dtype="int8")),
        case(
            "extremes", lambda t, x: (x.amax(1), x.amin(0), x.max(), x.min()), ties(5, 70), order=2
        ),
        case("positions", lambda t, x: x.min(1), ties(5, 70), dtypes=(*FLOATS, "int8", "bool")),
        case("edges", lambda t, x: (*x.max(1), x.argmin(1), x.amax(1), x.min()), EDGES, order=0),
        case("aminmax", lambda t, x: (x.aminmax(), x.aminmax(dim=0).max), ints(5, 7)),
        case("binary", lambda t, a, b: (t.max(a, b), a.min(b)), floats(9), floats(3, 1)),
        case(
            "truth",
            lambda t, x: (x.any(1), x.all(0, True), x.all(), x.any(()), x.count_nonzero(1)),
            ints(9, 3, high=2, dtype=None),
            dtypes=("bool", "uint8", "float32"),
        ),
        case("var", lambda t, x: (x.var(1), x.std(0)), floats(5, 70), dtypes=FLOATS, order=2),
        case("with-mean", lambda t, x: (t.var_mean(x, 1), t.std_mean(x)), floats(5, 70), order=2),
        case(
            "spellings",
            lambda t, x: (
                x.var(False),
                x.var(0, False, True),
                x.std(1, keepdim=True, correction=2.5),
            ),
            floats(5, 70),
        ),
        case("var-split", lambda t, x: x.var(), floats(70_001), order=0),
        case("var-edges", lambda t, x: (x.var(1), x[:, :1].var(1), x[:0].std()), EDGES, order=0),
        case("constant-std", lambda t, x: x.std(), values([2.0, 2.0, 2.0])),
        case("logsumexp", lambda t, x: (x * 90).logsumexp(1), floats(5, 70), dtypes=FLOATS[:2]),
        case("logsumexp-twice", lambda t, x: x.logsumexp((0, 2)), floats(3, 4, 5), order=2),
        case("logsumexp-edges", lambda t, x: (x.logsumexp(1), x[:0].logsumexp(0)), EDGES, order=0),
        case("logsumexp-counts", lambda t, x: x.logsumexp(0), ints(9)),
        case("norm-dtype", lambda t, x: norm(t, x, dtype=t.float32), floats(70), dtypes=FLOATS[2:]),
        case("norm-of-zero", lambda t, x: (norm(t, x), norm(t, x, 3)), values([0.0, 0.0])),
        case(
            "norm-method",
            lambda t, x: (x.norm(), x.norm(1, 0, True), t.norm(x, dim=1)),
            floats(5, 7),
        ),
        case("dist", lambda t, a, b: a.dist(b), floats(9), floats(9)),
    ]
    + [
        case(f"norm-{order}", lambda t, x, p=order: norm(t, x, p, 1), floats(5, 70), order=2)
        for order in (1, 2, 3, 0.5, -1, inf, -inf)
    ]
    + [case("norm-0", lambda t, x: norm(t, x, 0), ties(70), order=0)]
)

test_refusals = check_all(
    [
        refusal("dim", lambda t, x: x.sum(2), floats(2, 3)),
        refusal("repeated-dim", lambda t, x: x.sum((1, -1)), floats(2, 3)),
        refusal("integer-mean", lambda t, x: x.mean(), ints(3)),
        refusal("integer-var", lambda t, x: x.var(), ints(3)),
        refusal("max-of-nothing", lambda t, x: x.max(), floats(0)),
        refusal("max-along-nothing", lambda t, x: x.max(1), floats(2, 0)),
        refusal("amin-along-nothing", lambda t, x: x.amin(1), floats(2, 0)),
        refusal("argmax-of-nothing", lambda t, x: x.argmax(), floats(0)),
        refusal("bool-argmax", lambda t, x: x.argmax(), bools(3)),
        refusal("integer-norm", norm, ints(3)),
        refusal("narrowing-norm", lambda t, x: norm(t, x, dtype=t.float16), floats(3)),
        refusal("largest-of-nothing", lambda t, x: norm(t, x, inf), floats(0)),
    ]
)


@like_pytorch
def test_norms(lib):
    x = lib.randn(3, 4)
    yield x.norm(), x.norm(1, 0, True), lib.norm(x, lib.inf, (0, 1)), x.norm(dtype=lib.float64)
    yield lib.linalg.norm(x), lib.linalg.norm(x, 3, 1), lib.linalg.norm(x, "fro")
    yield outcome(lambda: lib.linalg.norm(x[None], 1)), lib.special.expit(x)


@pytest.mark.parametrize("device", DEVICES)
def test_long_sums_keep_their_digits(device):
    data = (1000 + np.random.default_rng(0).standard_normal((300_000, 2))).astype(np.float32)
    x, exact = rushlight.tensor(data, device=device), data.astype(np.float64)
    np.testing.assert_allclose(x.sum().item(), exact.sum(), rtol=1e-6)
    np.testing.assert_allclose(x.mean(0).tolist(), exact.mean(0), rtol=1e-6)
    np.testing.assert_allclose(x.var().item(), exact.var(ddof=1), rtol=1e-5)

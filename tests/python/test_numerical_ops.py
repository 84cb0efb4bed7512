"""Statistics, calculus and combinatorics, on inputs that the operator database leaves out."""

from math import inf, nan

import pytest
from op_check import case, check_all, floats, ints, refusal, values

import rushlight

MODES = ("use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist")
WITH_NAN = values([[3, nan, 1, 2, 8], [nan] * 5, [5, 4, -1, 0, 7]])


def written_to(x, write):
    write(result := x.clone())
    return result


CASES = [
    *(
        case(f"cdist-{p}", lambda t, a, b, p=p: t.cdist(a, b, p, MODES[1]), floats(2, 1, 11, 35),
             floats(3, 40, 35))
        for p in (0, 0.5, 1, 2, 3, inf)
    ),
    case("cdist-many", lambda t, a, b: t.cdist(a, b), floats(30, 4), floats(2, 7, 4),
         dtypes=("float64",)),
    case("cdist-itself", lambda t, a: t.cdist(a, a), floats(5, 3)),
    *(
        case(f"{name}-{how}", lambda t, x, q, name=name, how=how:
             getattr(t, name)(x, q, 1, True, interpolation=how), WITH_NAN, values([0, 0.5, 0.9, 1]),
             order=0)
        for name in ("quantile", "nanquantile")
        for how in ("linear", "lower", "higher", "midpoint", "nearest")
    ),
    case("quantile-by-q", lambda t, x, q: x.quantile(q, 0), floats(9, 2), values([0.3, 0.85])),
    case("mode-ties", lambda t, x: x.mode(0), values([[3, 1], [1, 1], [3, 0], [1, 0], [2, 5]])),
    case("logcumsumexp-far", lambda t, x: x.logcumsumexp(0), values([-90, 0, 95, 94, -3, 300.0])),
    case("logcumsumexp-inf", lambda t, x: x.logcumsumexp(0),
         values([-inf, -inf, 1, inf, inf, 2, nan, 1]), order=0),
    case("logcumsumexp-long", lambda t, x: x.logcumsumexp(1), floats(2, 3000), order=0),
    *(
        case(f"combinations-{n}-{r}-{again}", lambda t, x, r=r, again=again:
             t.combinations(x, r, again), floats(n))
        for n, r, again in [(6, 3, False), (4, 3, True), (3, 3, False), (2, 3, False), (0, 1, True)]
    ),
    case("block_diag", lambda t, *parts: t.block_diag(*parts), floats(), ints(2, 0), floats(3),
         floats(2, 2)),
    case("kron", lambda t, a, b: t.kron(a, b), floats(2, 3), floats(2, 1, 4), order=2),
    case("vander", lambda t, x: (t.vander(x), t.vander(x, 2, True), t.vander(x, 0)), ints(4)),
    case("addr-ignores-nan", lambda t, x, v: x.addr(v, v, beta=0), values([nan, 1]), floats(2)),
    case("cov-of-one", lambda t, x, w: x.clone().cov(correction=0, aweights=w), floats(3, 1),
         values([0.3]), order=0),
    case("gradient-uneven", lambda t, y, x: t.gradient(y, spacing=[x], dim=1, edge_order=2),
         floats(2, 5), values([0, 1, 1.5, 4, 4.25])),
    case("gradient-even", lambda t, y: t.gradient(y, spacing=0.5, edge_order=2), floats(3, 4)),
    case("trapezoid-broadcast", lambda t, y, x: t.trapezoid(y, x, dim=1), floats(2, 4, 3),
         floats(4, 1)),
    case("histogram-edges", lambda t, x: t.histogram(x, 4, range=(0, 2)),
         values([0, 0.5, 2, 2.1, -0.1, nan, inf, 1.99]), order=0),
    case("histogramdd", lambda t, x, w: t.histogramdd(x, [2, 3], [-1, 1, 0, 2], w, True),
         floats(200, 2), floats(200, low=0), order=0),
    case("nonzero_static", lambda t, x: x.nonzero_static(size=40, fill_value=-7),
         ints(3, 4, 5, high=2)),
    *(
        case(f"segment_reduce-{how}", lambda t, x, n, how=how:
             t.segment_reduce(x, how, lengths=n, axis=1), floats(2, 5, 3),
             values([[2, 0, 3], [1, 3, 1]], "int64"), order=0)
        for how in ("sum", "mean", "prod", "max", "min")
    ),
    case("segment_reduce-offsets", lambda t, x, at: t.segment_reduce(x, "sum", offsets=at,
         initial=1), floats(6), values([0, 2, 2, 6], "int64")),
    case("fake_quantize", lambda t, x: t.fake_quantize_per_tensor_affine(x, 0.1, 3, -8, 7),
         floats(50)),
    case("fake_quantize-channels", lambda t, x, zero: t.fake_quantize_per_channel_affine(
         x, t.tensor([0.1, 0.3]), zero, 0, 0, 7), floats(2, 30), values([1, 4], "int32")),
    case("einsum-labels", lambda t, a, b: (t.einsum(a, [..., 0, 30], b, [30, 1], [..., 1, 0]),
         t.einsum(b, [1, 0])), floats(2, 3, 4), floats(4, 5)),
    case("scatter-keeps-input", lambda t, x, y: t.slice_scatter(x.expand(4, 3), y, 0, 1, None, 2),
         floats(3), floats(2, 3)),
    case("in-place-forms", lambda t, x: written_to(x, lambda y: y.polygamma_(2).float_power_(2)),
         floats(4, low=1), dtypes=("float64",), order=0),
    case("sum-into-wider", lambda t, x: t.sum(x, 0, out=t.empty(0)), floats(9, low=2e4, high=6e4),
         dtypes=("float16",), order=0),
    refusal("quantile-range", lambda t, x: x.quantile(t.tensor([0.5, 1.5])).tolist(), floats(3)),
    refusal("quantile-empty", lambda t, x: x.quantile(0.5), floats(0)),
    refusal("cdist-columns", lambda t, a, b: t.cdist(a, b), floats(2, 3), floats(2, 4)),
    refusal("cdist-mode", lambda t, a: t.cdist(a, a, compute_mode="fast"), floats(2, 3)),
    refusal("scatter-shape", lambda t, x, y: x.select_scatter(y, 0, 0), floats(2, 3), floats(1)),
    refusal("histogram-nan", lambda t, x: t.histogram(x), values([nan, 1])),
    refusal("trapezoid-points", lambda t, y, x: t.trapezoid(y, x), floats(3), floats(2)),
    refusal("mode-empty", lambda t, x: x.mode(), floats(2, 0)),
    refusal("float_power_", lambda t, x: x.float_power_(2), floats(2)),
]  # fmt: skip

test_op = check_all(CASES)


def test_too_many_combinations_are_refused_at_once():
    with pytest.raises(RuntimeError, match="too many"):
        rushlight.combinations(rushlight.arange(1000), 500)
    assert rushlight.combinations(rushlight.arange(60), 59).shape == (60, 59)

"""Running totals, against PyTorch."""

from op_check import FLOATS, bools, case, check_all, floats, ints, refusal, values

NAN = float("nan")


def each_dim(name):
    return lambda torch, x: [getattr(x, name)(dim) for dim in range(x.dim())]


CASES = [
    case("cumsum", each_dim("cumsum"), floats(3, 9, 20), dtypes=(*FLOATS, "int8", "bool"), order=2),
    case("cumsum-blocks", each_dim("cumsum"), floats(3, 1300)),
    case("cumsum-many-lines", each_dim("cumsum"), floats(300, 3, 2)),
    case("cumsum-chunks", lambda torch, x: x.cumsum(1), ints(2, 21_000, 2)),
    case(
        "cumsum-dtype",
        lambda torch, x: (x.cumsum(0, dtype=torch.int32), x.cumsum(0, dtype=torch.float64)),
        floats(9),
        order=0,
    ),
    case(
        "cumsum-edges",
        lambda torch, x: (x[0, 0].cumsum(0), x[:0].cumsum(1), x.t().cumsum(1)),
        floats(2, 3),
    ),
    case("cumsum-in-place", lambda torch, x: x.cumsum_(0), ints(5, dtype="int32")),
    case(
        "cumprod",
        each_dim("cumprod"),
        floats(3, 5, 9),
        dtypes=("float32", "float64", "int64"),
        order=2,
    ),
    case("cumprod-zeros", each_dim("cumprod"), values([[2, 0, 3, 0, 5], [1, 2, 0, 4, 5]]), order=2),
    case(
        "cumprod-chunks",
        lambda torch, x: x.cumprod(0),
        floats(9000, low=0.99, high=1.01),
        dtypes=("float64",),
    ),
    case("cumprod-scalar", lambda torch, x: x.cumprod(0), floats()),
    case(
        "cummax",
        each_dim("cummax"),
        floats(3, 5, 140, low=-9, high=9),
        dtypes=("float32", "bfloat16", "int16", "bool"),
    ),
    case("cummin-chunks", lambda torch, x: x.cummin(0), ints(10_000, high=5000)),
    case(
        "cummax-nan",
        lambda torch, x: (x.cummax(0), x.cummin(0)),
        values([1, 1, NAN, 2, NAN]),
        order=0,
    ),
    case(
        "diff",
        lambda torch, x: (x.diff(), x.diff(2, 0), x.diff(9), x.diff(prepend=x[:, :1], append=x)),
        floats(3, 4),
    ),
    case("diff-bool", lambda torch, x: x.diff(), bools(9)),
    refusal("cumsum-dim", lambda torch, x: x.cumsum(1), floats(3)),
    refusal("diff-order", lambda torch, x: x.diff(-1), floats(3)),
]

test_matches_pytorch = check_all(CASES)

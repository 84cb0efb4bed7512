"""Matrix products and their relatives, against PyTorch."""

from op_check import FLOATS, bools, case, check_all, floats, ints, refusal, values


def matmul(torch, a, b):
    return torch.matmul(a, b)


def linear(torch, *operands):
    return torch.nn.functional.linear(*operands)


SHAPES = [
    ((5,), (5,)),
    ((5,), (5, 3)),
    ((4, 5), (5,)),
    ((5,), (2, 5, 3)),
    ((2, 4, 5), (5,)),
    ((2, 4, 5), (5, 3)),
    ((4, 5), (2, 5, 3)),
    ((3, 1, 5), (5, 3)),
    ((2, 4, 5), (2, 5, 1)),
    ((2, 1, 4, 5), (3, 5, 2)),
    ((2, 3, 4, 5), (1, 1, 5, 2)),
    ((4, 1), (1, 3)),
    ((4, 0), (0, 3)),
    ((0, 5), (5, 3)),
    ((0, 4, 5), (5, 3)),
    ((2, 4, 5), (2, 5, 0)),
]
NAN = float("nan")

CASES = [
    *(case(f"matmul-{a}-{b}", matmul, floats(*a), floats(*b), order=2) for a, b in SHAPES),
    case("mm", lambda torch, a, b: a.mm(b), floats(67, 131), floats(131, 93), dtypes=FLOATS),
    case("mm-transposed", lambda torch, a, b: a.t() @ b.t(), floats(9, 4), floats(6, 9), order=2),
    case("mm-sliced", lambda torch, a, b: a[::2, 1::3] @ b[:, ::2], floats(9, 12), floats(4, 9)),
    case(
        "mm-expanded", lambda torch, a, b: a.expand(4, 5) @ b.expand(5, 3), floats(5), floats(5, 1)
    ),
    case("mm-integers", matmul, ints(4, 70, low=-9), ints(70, 3, low=-9)),
    *(
        case(
            f"int_mm-{dtype}",
            lambda torch, a, b: torch._int_mm(a, b),
            ints(20, 72, low=low, high=low + 256, dtype=dtype),
            ints(72, 24, low=-128, high=128, dtype="int8"),
        )
        for dtype, low in [("int8", -128), ("uint8", 0)]
    ),
    refusal("int_mm-dtype", lambda torch, a: torch._int_mm(a, a), ints(3, 3)),
    case("mm-wraps", matmul, *(ints(9, 9, high=100, dtype="int8") for _ in range(2))),
    case(
        "matmul-heads",
        lambda torch, q, k: q.transpose(1, 2) @ k.permute(0, 2, 3, 1),
        floats(2, 5, 3, 4),
        floats(2, 6, 3, 4),
    ),
    case("matmul-sliced-rows", lambda torch, a, b: a[:, 1:] @ b, floats(3, 4, 5), floats(5, 2)),
    case("bmm", lambda torch, a, b: torch.bmm(a, b), floats(3, 4, 5), floats(3, 5, 2)),
    case("mv", lambda torch, a, b: torch.mv(a, b), floats(70, 9), floats(9), dtypes=FLOATS),
    case("dot", lambda torch, a, b: torch.dot(a, b), floats(300), floats(300)),
    case("outer", lambda torch, a, b: torch.outer(a, b), floats(3), floats(4)),
    *(
        case(
            f"addmm-{bias}",
            lambda torch, *x: torch.addmm(*x),
            floats(*bias),
            floats(4, 5),
            floats(5, 3),
            order=2,
        )
        for bias in [(), (1,), (3,), (4, 1), (4, 3)]
    ),
    case(
        "addmm-scaled",
        lambda torch, *x: torch.addmm(*x, beta=0.5, alpha=-2),
        floats(3),
        floats(4, 5),
        floats(5, 3),
        dtypes=FLOATS,
    ),
    case(
        "addmm-ignores-nan",
        lambda torch, *x: torch.addmm(*x, beta=0),
        values([NAN, 1.0, 2.0]),
        floats(4, 5),
        floats(5, 3),
    ),
    case(
        "addmm-empty-sum", lambda torch, *x: torch.addmm(*x), floats(3), floats(4, 0), floats(0, 3)
    ),
    case(
        "addmm-empty-sum-times-infinity",
        lambda torch, *x: torch.addmm(*x, alpha=float("inf")),
        floats(3),
        floats(4, 0),
        floats(0, 3),
        order=0,
    ),
    case("addmm_", lambda torch, c, a: c.addmm_(a, a), floats(4, 4), floats(4, 4), order=0),
    case("addmv", lambda torch, *x: torch.addmv(*x, alpha=3), floats(4), floats(4, 5), floats(5)),
    case(
        "baddbmm",
        lambda torch, *x: torch.baddbmm(*x, beta=2, alpha=0.25),
        floats(2, 1, 3),
        floats(2, 4, 5),
        floats(2, 5, 3),
    ),
    *(
        case(f"linear-{shape}", linear, floats(*shape), floats(3, 5), floats(3), order=2)
        for shape in [(5,), (1, 5), (4, 5), (2, 4, 5), (2, 1, 5), (0, 5)]
    ),
    case("linear-no-bias", linear, floats(2, 4, 40), floats(24, 40), dtypes=FLOATS),
    case("linear-one-output", linear, floats(4, 5), floats(1, 5), floats(1)),
    case("linear-vector-weight", linear, floats(4, 5), floats(5)),
    case(
        "linear-column-major",
        lambda torch, x, w: linear(torch, x, w.t()),
        floats(2, 4, 5),
        floats(5, 3),
        order=2,
    ),
    case("inner", lambda torch, a, b: torch.inner(a, b), floats(2, 3, 5), floats(4, 5)),
    *(
        case(
            f"tensordot-{dims}",
            lambda torch, a, b, dims=dims: torch.tensordot(a, b, dims),
            floats(2, 3, 4),
            floats(3, 4, 1),
        )
        for dims in [0, 2, ([2, 1], [1, 0]), ([0], [-1])]
    ),
    case(
        "bilinear",
        lambda torch, *x: torch.bilinear(*x),
        floats(2, 3, 4),
        floats(2, 3, 5),
        floats(6, 4, 5),
        floats(6),
    ),
    refusal("tensordot-sizes", lambda torch, a: torch.tensordot(a, a, 1), floats(2, 3)),
    refusal("inner-sizes", matmul, floats(2, 3), floats(4, 5)),
    refusal("batch-sizes", matmul, floats(2, 2, 3), floats(3, 3, 5)),
    refusal("scalar", matmul, floats(), floats(3)),
    refusal("dtypes", lambda torch, a, b: a @ b.double(), floats(2, 3), floats(3, 2)),
    refusal("bools", matmul, bools(2, 3), bools(3, 2)),
    refusal("mm-rank", lambda torch, a, b: a.mm(b), floats(3), floats(3, 2)),
    refusal("bmm-broadcast", lambda torch, a, b: a.bmm(b), floats(1, 2, 3), floats(2, 3, 2)),
    refusal("bias-shape", linear, floats(4, 5), floats(3, 5), floats(4)),
]

test_matmul = check_all(CASES)

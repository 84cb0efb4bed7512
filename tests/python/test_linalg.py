"""Factorisations and linear systems, beside PyTorch."""

import pytest
from op_check import case, check_all, floats, ints, refusal, values

import rushlight

BOTH = ("float32", "float64")


def dominant(torch, x):
    """A well-conditioned matrix."""
    return x + 3 * x.shape[-1] ** 0.5 * torch.eye(x.shape[-1], dtype=x.dtype)


def definite(torch, x):
    return dominant(torch, x @ x.mT)


def both(name, function, *inputs, order=2):
    return case(name, function, *inputs, dtypes=BOTH, order=order)


def triangular(upper, left, unit):
    return case(
        f"solve_triangular-{upper}-{left}-{unit}",
        lambda torch, a, b: torch.linalg.solve_triangular(
            dominant(torch, a), b, upper=upper, left=left, unitriangular=unit
        ),
        floats(2, 1, 4, 4),
        floats(3, 4, 2) if left else floats(3, 2, 4),
        dtypes=("float64",),
        order=2,
    )


def eigen(torch, x):
    found = torch.linalg.eigh(x + x.mT)
    return found.eigenvalues, found.eigenvectors.square()


CASES = [
    both("cholesky", lambda torch, x: torch.linalg.cholesky(definite(torch, x)), floats(2, 4, 4)),
    both(
        "cholesky-upper",
        lambda torch, x: torch.linalg.cholesky(definite(torch, x), upper=True),
        floats(4, 4),
    ),
    case(
        "cholesky-blocked",
        lambda torch, x: torch.linalg.cholesky(definite(torch, x)),
        floats(70, 70),
        dtypes=("float64",),
    ),
    case(
        "cholesky_ex-info",
        lambda torch, x: torch.linalg.cholesky_ex(x).info,
        values([[[1.0, 9], [0, 1]], [[1, 2], [2, 1]], [[-1, 0], [0, 1]]]),
        order=0,
    ),
    *[
        triangular(u, side, unit)
        for u in (False, True)
        for side in (False, True)
        for unit in (False, True)
    ],
    both(
        "cholesky_solve",
        lambda torch, a, b: b.cholesky_solve(dominant(torch, a).tril()),
        floats(4, 4),
        floats(2, 4, 3),
    ),
    both(
        "cholesky_inverse",
        lambda torch, a: torch.cholesky_inverse(dominant(torch, a).triu(), upper=True),
        floats(2, 4, 4),
    ),
    *[
        case(
            f"qr-{shape}",
            lambda torch, x: torch.linalg.qr(x),
            floats(*shape),
            dtypes=("float64",),
            order=2,
        )
        for shape in [(2, 4, 4), (5, 3), (3, 5), (1, 1)]
    ],
    both("qr-blocked", lambda torch, x: torch.linalg.qr(x), floats(130, 60), order=0),
    case("qr-complete", lambda torch, x: torch.linalg.qr(x, "complete"), floats(5, 3), order=0),
    case("qr-r", lambda torch, x: torch.linalg.qr(x, mode="r"), floats(5, 3), order=0),
    both("inv", lambda torch, x: torch.linalg.inv(dominant(torch, x).flip(-1)), floats(2, 4, 4)),
    both(
        "solve",
        lambda torch, a, b: [
            torch.linalg.solve(dominant(torch, a).flip(-1), side, left=left)
            for side, left in [(b, True), (b.T, False), (b[:, 0], True), (b.T[:2], True)]
        ],
        floats(2, 4, 4),
        floats(4, 3),
    ),
    both(
        "slogdet",
        lambda torch, x: torch.mul(*torch.linalg.slogdet(dominant(torch, x).flip(-1))),
        floats(2, 3, 3),
    ),
    case(
        "logdet",
        lambda torch, x: x.logdet(),
        values([[[2.0, 1], [1, 3]], [[0, 1], [1, 0]], [[1, 1], [1, 1]]]),
        order=0,
    ),
    case("eigh", eigen, floats(2, 4, 4), dtypes=("float64",), order=2),
    both("eigvalsh", lambda torch, x: torch.linalg.eigvalsh(x, UPLO="U"), floats(4, 4), order=1),
    *[
        case(
            f"empty-{shape}",
            lambda torch, x: [
                torch.linalg.cholesky(x),
                torch.linalg.qr(x),
                x.inverse(),
                x.slogdet(),
                torch.linalg.eigh(x),
            ],
            floats(*shape),
            order=0,
        )
        for shape in [(0, 3, 3), (2, 0, 0)]
    ],
    case("qr-no-columns", lambda torch, x: torch.linalg.qr(x, "complete"), floats(3, 0), order=0),
    refusal("vector", lambda torch, x: torch.linalg.cholesky(x), floats(3)),
    refusal("oblong", lambda torch, x: torch.linalg.inv(x), floats(3, 2)),
    refusal("integers", lambda torch, x: torch.linalg.qr(x), ints(3, 3)),
    refusal("half", lambda torch, x: torch.linalg.cholesky(x), values([[4]]), dtypes=("float16",)),
    refusal("mode", lambda torch, x: torch.linalg.qr(x, "thin"), floats(3, 3)),
    refusal("misfit", lambda torch, a, b: torch.linalg.solve(a, b), floats(3, 3), floats(2, 2)),
]

test_linalg = check_all(CASES)


@pytest.mark.parametrize("function", ["cholesky", "inv"])
def test_a_singular_matrix_is_named(function):
    batch = rushlight.stack([rushlight.eye(2), rushlight.ones(2, 2)])
    with pytest.raises(rushlight.linalg.LinAlgError, match="matrix 1 of the batch"):
        getattr(rushlight.linalg, function)(batch)


def test_meta_tensors_get_shapes():
    q, r = rushlight.linalg.qr(rushlight.empty(2, 5, 3, device="meta"))
    assert (q.shape, r.shape, q.is_meta) == ((2, 5, 3), (2, 3, 3), True)

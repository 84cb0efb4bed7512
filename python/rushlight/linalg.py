"""Linear algebra. Factorisations run on the host, in float64."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight import _C
from rushlight._aten import aten
from rushlight._C import Tensor
from rushlight._unsupported import refuse

LinAlgError = _C._LinAlgError

cholesky = aten.cholesky
cholesky_ex = aten.linalg_cholesky_ex
eigh = aten.linalg_eigh
eigvalsh = aten.linalg_eigvalsh
inv = aten.linalg_inv
matmul = aten.matmul
qr = aten.linalg_qr
slogdet = aten.slogdet
solve = aten.linalg_solve
solve_triangular = aten.linalg_solve_triangular
vector_norm = aten.linalg_vector_norm


def norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
    dtype: _C.dtype | None = None,
) -> Tensor:
    """Any norm of vectors, or the Frobenius norm of matrices."""
    rank = input.ndim if dim is None else 1 if isinstance(dim, int) else len(dim)
    if (ord == "fro" and rank != 2) or (rank not in (1, 2) and (ord, dim) != (None, None)):
        raise RuntimeError(f"linalg.norm: there is no norm {ord!r} over {rank} dimensions")
    if ord not in (None, "fro") and rank == 2:
        refuse(f"the matrix norm {ord!r}")
    order = 2 if ord in (None, "fro") else ord
    return vector_norm(input, order, dim, keepdim, dtype=dtype, out=out)

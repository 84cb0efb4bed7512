"""Smooth maps from the lower triangle of a tall matrix to matrices with orthonormal columns."""

from __future__ import annotations

import math

import rushlight
from rushlight import Tensor
from rushlight._aten import aten
from rushlight.nn.modules.module import Module

# Enough for float64, once the norm is below one half.
_TAYLOR_TERMS = 15


def _identity_like(matrix: Tensor) -> Tensor:
    return rushlight.eye(*matrix.shape[-2:], dtype=matrix.dtype, device=matrix.device)


def _skew(tall: Tensor) -> Tensor:
    square = aten.pad(tall.tril(), (0, tall.size(-2) - tall.size(-1)))
    return square - square.mH


def _exponential(tall: Tensor) -> Tensor:
    """By a series for a fraction of the matrix, and repeated squaring."""
    skew = _skew(tall)
    halvings = max(math.frexp(skew.detach().abs().sum(-1).max().item())[1] + 1, 0)
    fraction, power = skew * 0.5**halvings, (identity := _identity_like(skew))
    for term in range(_TAYLOR_TERMS, 0, -1):
        power = identity + fraction @ power / term
    for _ in range(halvings):
        power = power @ power
    return power[..., : tall.size(-1)]


def _cayley(tall: Tensor) -> Tensor:
    half = _skew(tall) / 2
    identity = _identity_like(half)
    return aten.linalg_solve(identity - half, identity + half)[..., : tall.size(-1)]


def _reflections(tall: Tensor) -> Tensor:
    """The product of one reflection for each column. The diagonal holds the columns' signs."""
    identity = _identity_like(tall)
    normals = tall.tril(-1) + identity
    gram = normals.mT @ normals
    coupling = gram.triu() - gram * _identity_like(gram) / 2
    product = identity - normals @ aten.linalg_solve(coupling, normals[..., : tall.size(-1), :].mT)
    return product * tall.detach().diagonal(0, -2, -1).trunc()[..., None, :]


def _find_reflections(tall: Tensor) -> Tensor:
    """What `_reflections` maps to the orthonormalised columns of `tall`."""
    found = tall.clone()
    for step in range(tall.size(-1)):
        column, rest = found[..., step:, step : step + 1], found[..., step:, step + 1 :]
        head = column[..., :1, :]
        image = -column.norm(dim=-2, keepdim=True).copysign(head)
        normal = column / (head - image)
        normal[..., 0, :] = 1
        rest -= 2 * normal @ (normal.mT @ rest) / (normal.mT @ normal)
        column.copy_(normal)
        head.copy_(image.sign())
    return found


_MAPS = {"matrix_exp": _exponential, "cayley": _cayley, "householder": _reflections}


class _Orthogonal(Module):
    """With a trivialisation, the map's result is turned by `base`, which assignment sets."""

    def __init__(self, weight: Tensor, orthogonal_map: str, use_trivialization: bool) -> None:
        super().__init__()
        if orthogonal_map not in _MAPS:
            raise ValueError(f"orthogonal_map must be one of {list(_MAPS)}, not {orthogonal_map!r}")
        if orthogonal_map == "householder" and weight.is_complex():
            raise ValueError("the orthogonal_map 'householder' does not take a complex weight")
        self.shape, self.orthogonal_map = weight.shape, orthogonal_map
        self.register_buffer("base", None)
        self.use_trivialization = use_trivialization

    def _upright(self, matrix: Tensor) -> Tensor:
        """Transposes if the weight is wide, which also undoes itself."""
        return matrix.mT if self.shape[-2] < self.shape[-1] else matrix

    def forward(self, X: Tensor) -> Tensor:
        columns = _MAPS[self.orthogonal_map](self._upright(X))
        return self._upright(columns if self.base is None else self.base @ columns)

    def right_inverse(self, Q: Tensor) -> Tensor:
        if Q.shape != self.shape:
            raise ValueError(f"expected shape {list(self.shape)}, but got {list(Q.shape)}")
        tall = self._upright(Q)
        if not self.use_trivialization:
            if self.orthogonal_map != "householder":
                raise NotImplementedError(
                    f"{self.orthogonal_map} needs use_trivialization to invert"
                )
            return self._upright(_find_reflections(tall))
        filler = tall.new_empty(*tall.shape[:-1], tall.size(-2) - tall.size(-1)).normal_()
        rotation, triangle = aten.linalg_qr(aten.cat([tall, filler], -1))
        self.base: Tensor | None = rotation * triangle.diagonal(0, -2, -1).sgn()[..., None, :]
        return rushlight.zeros_like(Q) - _identity_like(Q)

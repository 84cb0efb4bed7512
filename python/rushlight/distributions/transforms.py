"""Invertible maps that know how they stretch volume."""

from __future__ import annotations

import math
from typing import Any

import rushlight
from rushlight import Size, Tensor
from rushlight._aten import aten
from rushlight.distributions import constraints
from rushlight.distributions._family import Parameter, delegated, formula
from rushlight.distributions._transform import (
    ByValue,
    CatTransform,
    ComposeTransform,
    IndependentTransform,
    StackTransform,
    Transform,
    _joined,
)
from rushlight.distributions._transform import _InverseTransform as _InverseTransform
from rushlight.distributions.distribution import Distribution, Shape
from rushlight.distributions.utils import (
    _diagonal,
    _side_of_triangle,
    _sum_rightmost,
    broadcast_all,
    tril_matrix_to_vec,
    vec_to_tril_matrix,
)

__all__ = [
    "AbsTransform", "AffineTransform", "CatTransform", "ComposeTransform", "CorrCholeskyTransform",
    "CumulativeDistributionTransform", "ExpTransform", "IndependentTransform",
    "LowerCholeskyTransform", "PositiveDefiniteTransform", "PowerTransform", "ReshapeTransform",
    "SigmoidTransform", "SoftmaxTransform", "SoftplusTransform", "StackTransform",
    "StickBreakingTransform", "TanhTransform", "Transform", "identity_transform",
]  # fmt: skip

identity_transform = ComposeTransform([])


def _strictly_inside(share: Tensor) -> Tensor:
    limits = rushlight.finfo(share.dtype)
    return share.clamp(limits.tiny, 1 - limits.eps)


def _log_slope_of_sigmoid(x: Tensor) -> Tensor:
    return aten.log_sigmoid(x) + aten.log_sigmoid(-x)


def _log_slope_of_tanh(x: Tensor) -> Tensor:
    return _log_slope_of_sigmoid(2 * x) + math.log(4)


def _after_one(x: Tensor) -> Tensor:
    return aten.constant_pad_nd(x, (1, 0), 1)


def _last_size(shape: Shape) -> int:
    if len(shape) == 0:
        raise ValueError("the transform needs at least one dimension")
    return shape[-1]


class _Rising(ByValue):
    domain = constraints.real
    bijective = True
    sign = 1


class ExpTransform(_Rising):
    """y = exp(x)"""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(_Rising):
    """y = 1 / (1 + exp(-x)), kept off 0 and 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return _strictly_inside(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return _strictly_inside(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _log_slope_of_sigmoid(x)


class SoftplusTransform(_Rising):
    """y = log(1 + exp(x))"""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return aten.softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return aten.log_sigmoid(x)


class TanhTransform(_Rising):
    """y = tanh(x). It rounds to 1 early, so give it a cache if its results will be inverted."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _log_slope_of_tanh(x)


class AbsTransform(ByValue):
    """y = |x|"""

    domain = constraints.real
    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class CumulativeDistributionTransform(Transform):
    """y = distribution.cdf(x)"""

    domain = delegated("distribution", "support")
    codomain = constraints.unit_interval
    bijective = True
    sign = 1

    def __init__(self, distribution: Distribution, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution = distribution

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)


class _Broadcasting(ByValue):
    """Its `_fields` broadcast with what it maps."""

    bijective = True

    def forward_shape(self, shape: Shape) -> Shape:
        own = [getattr(getattr(self, name), "shape", ()) for name in self._fields]
        return rushlight.broadcast_shapes(shape, *own)

    inverse_shape = forward_shape


class PowerTransform(_Broadcasting):
    """y = x^exponent"""

    _fields = ("exponent",)
    domain = codomain = constraints.positive
    sign = formula(lambda self: self.exponent.sign())

    def __init__(self, exponent: Parameter, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    def _call(self, x: Tensor) -> Tensor:
        return x.pow(self.exponent)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.pow(self.exponent.reciprocal())

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.exponent.abs().log() + (self.exponent - 1).xlogy(x)


class AffineTransform(_Broadcasting):
    """y = loc + scale * x"""

    _fields = ("loc", "scale", "event_dim")
    event_dim = formula(lambda self: self._event_dim)
    domain = codomain = formula(lambda self: _joined(constraints.real, self.event_dim))

    def __init__(
        self, loc: Parameter, scale: Parameter, event_dim: int = 0, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.loc, self.scale, self._event_dim = loc, scale, event_dim

    @formula
    def sign(self) -> Any:
        scale = self.scale
        return scale.sign() if isinstance(scale, Tensor) else int(scale > 0) - int(scale < 0)

    def _call(self, x: Tensor) -> Tensor:
        return self.scale * x + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        scale = self.scale if isinstance(self.scale, Tensor) else x.new_full((), self.scale)
        return _sum_rightmost(scale.abs().log().expand(self.forward_shape(x.shape)), self.event_dim)


class ReshapeTransform(ByValue):
    """Gives events of `in_shape` the shape `out_shape`."""

    _fields = ("in_shape", "out_shape")
    bijective = True
    domain = formula(lambda self: constraints.independent(constraints.real, len(self.in_shape)))
    codomain = formula(lambda self: constraints.independent(constraints.real, len(self.out_shape)))

    def __init__(self, in_shape: Shape, out_shape: Shape, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        if math.prod(in_shape) != math.prod(out_shape):
            raise ValueError(f"events of shape {tuple(in_shape)} cannot become {tuple(out_shape)}")
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(self._replace_end(x.shape, self.in_shape, ()))

    def forward_shape(self, shape: Shape) -> Shape:
        return self._replace_end(shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._replace_end(shape, self.out_shape, self.in_shape)

    @staticmethod
    def _replace_end(shape: Shape, old: Shape, new: Shape) -> Shape:
        kept = len(shape) - len(old)
        if kept < 0 or tuple(shape[kept:]) != tuple(old):
            raise ValueError(f"the shape {tuple(shape)} does not end in {tuple(old)}")
        return Size((*shape[:kept], *new))


class SoftmaxTransform(ByValue):
    """From log-weights to shares. Many vectors have one image."""

    domain = constraints.real_vector
    codomain = constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def forward_shape(self, shape: Shape) -> Shape:
        return Size((*shape[:-1], _last_size(shape)))

    inverse_shape = forward_shape


class StickBreakingTransform(ByValue):
    """From n numbers to n + 1 shares: each number breaks a piece off what is left of a stick."""

    domain = constraints.real_vector
    codomain = constraints.simplex
    bijective = True

    def _call(self, x: Tensor) -> Tensor:
        taken = _strictly_inside((x - self._even_odds(x)).sigmoid())
        left = _after_one((1 - taken).cumprod(-1))
        return left * aten.constant_pad_nd(taken, (0, 1), 1)

    def _inverse(self, y: Tensor) -> Tensor:
        later = y[..., 1:].flip(-1).cumsum(-1).flip(-1).clamp(min=rushlight.finfo(y.dtype).tiny)
        return y[..., :-1].log() - later.log() + self._even_odds(later)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (y[..., :-1].log() + aten.log_sigmoid(self._even_odds(x) - x)).sum(-1)

    def forward_shape(self, shape: Shape) -> Shape:
        return Size((*shape[:-1], _last_size(shape) + 1))

    def inverse_shape(self, shape: Shape) -> Shape:
        return Size((*shape[:-1], _last_size(shape) - 1))

    @staticmethod
    def _even_odds(x: Tensor) -> Tensor:
        """The offsets with which zeros give equal shares."""
        return rushlight.arange(x.shape[-1], 0, -1, dtype=x.dtype, device=x.device).log()


class CorrCholeskyTransform(ByValue):
    """From n (n - 1) / 2 numbers to the lower factor of an n by n correlation matrix."""

    domain = constraints.real_vector
    codomain = constraints.corr_cholesky
    bijective = True

    def _call(self, x: Tensor) -> Tensor:
        limit = 1 - rushlight.finfo(x.dtype).eps
        partial = vec_to_tril_matrix(x.tanh().clamp(-limit, limit), -1)
        left = _after_one((1 - partial[..., :-1].square()).sqrt().cumprod(-1))
        return left * (partial + x.new_ones(partial.shape[-1]).diag())

    def _inverse(self, y: Tensor) -> Tensor:
        return (tril_matrix_to_vec(y, -1) * self._squares_left(y).rsqrt()).atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (_log_slope_of_tanh(x) + self._squares_left(y).log() / 2).sum(-1)

    def forward_shape(self, shape: Shape) -> Shape:
        side = _side_of_triangle(_last_size(shape), -1)
        return Size((*shape[:-1], side, side))

    def inverse_shape(self, shape: Shape) -> Shape:
        if len(shape) < 2 or shape[-2] != shape[-1]:
            raise ValueError(f"expected square matrices, but got the shape {tuple(shape)}")
        return Size((*shape[:-2], math.comb(shape[-1], 2)))

    @staticmethod
    def _squares_left(y: Tensor) -> Tensor:
        """For each element below the diagonal, what the earlier ones leave of its row's norm."""
        return tril_matrix_to_vec(1 - y.square().cumsum(-1) + y.square(), -1)


class LowerCholeskyTransform(ByValue):
    """Keeps the lower triangle, and exponentiates the diagonal."""

    domain = constraints.independent(constraints.real, 2)
    codomain: Any = constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        return _diagonal(x).exp().diag_embed() + x.tril(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return _diagonal(y).log().diag_embed() + y.tril(-1)


class PositiveDefiniteTransform(ByValue):
    """L L^T, for the L that LowerCholeskyTransform gives."""

    domain = LowerCholeskyTransform.domain
    codomain = constraints.positive_definite

    def _call(self, x: Tensor) -> Tensor:
        lower = LowerCholeskyTransform()(x)
        return lower @ lower.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return LowerCholeskyTransform().inv(rushlight.linalg.cholesky(y))

"""The mean of -log q under p, for distributions over numbers.

Each log q is linear in a few statistics of x. So a formula for each q, and the means of those
statistics under each p, serve every pair.
"""

from __future__ import annotations

import math
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.distributions._bounded import ContinuousBernoulli, Uniform
from rushlight.distributions._derived import Gumbel, Pareto
from rushlight.distributions._family import log_beta
from rushlight.distributions._gamma import Beta, Exponential, Gamma
from rushlight.distributions._location_scale import LOG_ROOT_TAU, Laplace, Normal
from rushlight.distributions.utils import euler_constant


def _mean_log_between(low: Tensor, high: Tensor) -> Tensor:
    return (high.xlogy(high) - low.xlogy(low)) / (high - low) - 1


def _mean_distance_of_normal(p: Normal, point: Tensor) -> Tensor:
    z = (p.loc - point) / (math.sqrt(2) * p.scale)
    return math.sqrt(2) * p.scale * (z * z.erf() + (-z.square()).exp() / math.sqrt(math.pi))


def _mean_distance_of_laplace(p: Laplace, point: Tensor) -> Tensor:
    gap = (p.loc - point).abs()
    return gap + p.scale * (-gap / p.scale).exp()


# log x
_MEAN_LOG = {
    Beta: lambda p: p._dirichlet._mean_log()[..., 0],
    Exponential: lambda p: -euler_constant - p.rate.log(),
    Gamma: lambda p: p.concentration.digamma() - p.rate.log(),
    Pareto: lambda p: p.scale.log() + 1 / p.alpha,
    Uniform: lambda p: _mean_log_between(p.low, p.high),
}
# log(1 - x)
_MEAN_LOG_REST = {Uniform: lambda p: _mean_log_between(1 - p.high, 1 - p.low)}
# |x - point|
_MEAN_DISTANCE = {Laplace: _mean_distance_of_laplace, Normal: _mean_distance_of_normal}
# The logarithm of the mean of exp(-t x)
_LOG_MEAN_DECAY = {
    Exponential: lambda p, t: -(t / p.rate).log1p(),
    Gamma: lambda p, t: -p.concentration * (t / p.rate).log1p(),
    Gumbel: lambda p, t: (1 + t * p.scale).lgamma() - t * p.loc,
    Normal: lambda p, t: t * (t * p.variance / 2 - p.loc),
    Uniform: lambda p, t: (-(-t * p._width).expm1() / (t * p._width)).log() - t * p.low,
}


def _apply(table: dict[Any, Any], distribution: Any, *arguments: Any) -> Tensor:
    kind = next(kind for kind in type(distribution).__mro__ if kind in table)
    return table[kind](distribution, *arguments)


def _to_beta(q: Beta, p: Any) -> Tensor:
    a, b = q.concentration1, q.concentration0
    return log_beta(a, b) - (a - 1) * _apply(_MEAN_LOG, p) - (b - 1) * _apply(_MEAN_LOG_REST, p)


def _to_gamma(q: Gamma, p: Any) -> Tensor:
    shape = q.concentration
    normaliser = shape.lgamma() - shape * q.rate.log()
    return normaliser - (shape - 1) * _apply(_MEAN_LOG, p) + q.rate * p.mean


def _to_gumbel(q: Gumbel, p: Any) -> Tensor:
    decay = (q.loc / q.scale + _apply(_LOG_MEAN_DECAY, p, 1 / q.scale)).exp()
    return q.scale.log() + (p.mean - q.loc) / q.scale + decay


def _to_normal(q: Normal, p: Any) -> Tensor:
    squared_distance = p.variance + (p.mean - q.loc).square()
    return q.scale.log() + LOG_ROOT_TAU + squared_distance / (2 * q.variance)


_WITHIN_SUPPORT = {
    Beta: _to_beta,
    ContinuousBernoulli: lambda q, p: q._log_normaliser() - q.logits * p.mean,
    Exponential: lambda q, p: q.rate * p.mean - q.rate.log(),
    Gamma: _to_gamma,
    Gumbel: _to_gumbel,
    Laplace: lambda q, p: (2 * q.scale).log() + _apply(_MEAN_DISTANCE, p, q.loc) / q.scale,
    Normal: _to_normal,
    Pareto: lambda q, p: (
        (q.alpha + 1) * _apply(_MEAN_LOG, p) - (q.alpha.log() + q.alpha * q.scale.log())
    ),
    Uniform: lambda q, p: q.entropy(),
}


def _ends(distribution: Any) -> tuple[Any, Any]:
    support = distribution.support
    return getattr(support, "lower_bound", -math.inf), getattr(support, "upper_bound", math.inf)


def cross_entropy(p: Any, q: Any) -> Tensor:
    """Infinite where `p` has mass outside the support of `q`."""
    total = _apply(_WITHIN_SUPPORT, q, p)
    (p_low, p_high), (q_low, q_high) = _ends(p), _ends(q)
    outside = (p_low < q_low) | (p_high > q_high)
    return total if outside is False else rushlight.where(outside, math.inf, total)

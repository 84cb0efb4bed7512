"""Kullback-Leibler divergences, chosen by the types of both distributions."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight._aten import aten
from rushlight.distributions._bounded import ContinuousBernoulli, Uniform
from rushlight.distributions._categorical import Categorical, OneHotCategorical
from rushlight.distributions._compound import Independent, TransformedDistribution
from rushlight.distributions._counts import Bernoulli, Binomial, Geometric, Poisson
from rushlight.distributions._cross_entropy import cross_entropy
from rushlight.distributions._derived import Gumbel, HalfNormal, Pareto
from rushlight.distributions._gamma import Beta, Dirichlet, Exponential, Gamma
from rushlight.distributions._location_scale import Cauchy, Laplace, Normal
from rushlight.distributions._multivariate import (
    LowRankMultivariateNormal,
    MultivariateNormal,
    Wishart,
)
from rushlight.distributions.distribution import Distribution
from rushlight.distributions.exp_family import ExponentialFamily
from rushlight.distributions.utils import _sum_rightmost

__all__ = ["kl_divergence", "register_kl"]

Rule = Callable[[Any, Any], Tensor]

_KL_REGISTRY: dict[tuple[type, type], Rule] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Rule], Rule]:
    """Decorates the rule for a pair of classes, and for subclasses that have no closer one."""
    for kind in (type_p, type_q):
        if not isinstance(kind, type):
            raise TypeError(f"register_kl takes classes of distributions, but got {kind!r}")

    def register(rule: Rule) -> Rule:
        _KL_REGISTRY[type_p, type_q] = rule
        _rule_for.cache_clear()
        return rule

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean under `p` of log p - log q, for each member of the batch."""
    return _rule_for(type(p), type(q))(p, q)  # type: ignore[arg-type]


@functools.cache
def _rule_for(type_p: type, type_q: type) -> Rule:
    pairs = [(p, q) for p in type_p.__mro__ for q in type_q.__mro__ if (p, q) in _KL_REGISTRY]
    if not pairs:
        return _refuse
    closest_in_q = min(pairs, key=lambda pair: type_q.__mro__.index(pair[1]))
    if _KL_REGISTRY[closest_in_q] is not _KL_REGISTRY[pairs[0]]:
        names = f"{type_p.__name__}, {type_q.__name__}"
        problem = f"two rules fit kl_divergence({names}): settle it with register_kl({names})"
        warnings.warn(problem, RuntimeWarning, stacklevel=3)
    return _KL_REGISTRY[pairs[0]]


def _refuse(p: Any, q: Any) -> Tensor:
    raise NotImplementedError(f"no KL divergence is known from {p!r:.80} to {q!r:.80}")


def _infinite(p: Distribution, q: Distribution) -> Tensor:
    return rushlight.full_like(p.mean + q.mean, math.inf)


def _by_cross_entropy(p: Distribution, q: Distribution) -> Tensor:
    return cross_entropy(p, q) - p.entropy()


_BELOW_ZERO = (Beta, ContinuousBernoulli, Exponential, Gamma, Pareto, Uniform)
_BOUNDED = (Beta, ContinuousBernoulli, Uniform)
# For each p: the q whose support may hold p's, and those whose support never does.
_PAIRS: dict[type, tuple[tuple[type, ...], tuple[type, ...]]] = {
    Beta: ((ContinuousBernoulli, Exponential, Gamma, Normal, Uniform), (Pareto,)),
    ContinuousBernoulli: ((ContinuousBernoulli, Exponential, Normal, Uniform), (Pareto,)),
    Exponential: ((Exponential, Gamma, Gumbel, Normal), (*_BOUNDED, Pareto)),
    Gamma: ((Exponential, Gamma, Gumbel, Normal), (*_BOUNDED, Pareto)),
    Gumbel: ((Gumbel, Normal), _BELOW_ZERO),
    Laplace: ((Laplace, Normal), _BELOW_ZERO),
    Normal: ((Gumbel, Laplace), _BELOW_ZERO),
    Pareto: ((Exponential, Gamma, Normal, Pareto), _BOUNDED),
    Poisson: ((), (Bernoulli, Binomial)),
    Uniform: ((*_BOUNDED, Exponential, Gamma, Gumbel, Normal, Pareto), ()),
}
for _p, (_wider, _narrower) in _PAIRS.items():
    _KL_REGISTRY |= {(_p, q): _by_cross_entropy for q in _wider}
    _KL_REGISTRY |= {(_p, q): _infinite for q in _narrower}


@register_kl(Normal, Normal)
def _normals(p: Normal, q: Normal) -> Tensor:
    ratio, shift = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return (ratio.square() - 1 + shift.square()) / 2 - ratio.log()


@register_kl(HalfNormal, HalfNormal)
def _half_normals(p: Any, q: Any) -> Tensor:
    return _normals(p.base_dist, q.base_dist)


@register_kl(Cauchy, Cauchy)
def _cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    distance = (p.loc - q.loc).square() + (p.scale - q.scale).square()
    return (distance / (4 * p.scale * q.scale)).log1p()


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    tilt = ((p.concentration - q.concentration) * p._mean_log()).sum(-1)
    return tilt + q._log_normaliser() - p._log_normaliser()


@register_kl(Beta, Beta)
def _betas(p: Beta, q: Beta) -> Tensor:
    return _dirichlets(p._dirichlet, q._dirichlet)


def _share(chance: Tensor, other_chance: Tensor, log_ratio: Tensor) -> Tensor:
    """One outcome's part of a divergence, also where either chance is 0."""
    possible = chance.ne(0)
    return (chance * log_ratio.where(possible, 0)).where(other_chance.ne(0) | ~possible, math.inf)


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _choices(p: Any, q: Any) -> Tensor:
    return _share(p.probs, q.probs, p.logits - q.logits).sum(-1)


def _log_ratio(p: Any, q: Any, sign: int) -> Tensor:
    """Of the chances of success for 1, and of failure for -1."""
    return aten.log_sigmoid(sign * p.logits) - aten.log_sigmoid(sign * q.logits)


@register_kl(Bernoulli, Bernoulli)
def _tosses(p: Any, q: Any) -> Tensor:
    success = _share(p.probs, q.probs, _log_ratio(p, q, 1))
    return success + _share(1 - p.probs, 1 - q.probs, _log_ratio(p, q, -1))


@register_kl(Binomial, Binomial)
def _binomials(p: Binomial, q: Binomial) -> Tensor:
    if (p.total_count < q.total_count).any():
        raise NotImplementedError("the divergence to a Binomial of more trials has no closed form")
    each = p.probs * _log_ratio(p, q, 1) + (1 - p.probs) * _log_ratio(p, q, -1)
    return (p.total_count * each).where(p.total_count.eq(q.total_count), math.inf)


@register_kl(Geometric, Geometric)
def _geometrics(p: Geometric, q: Geometric) -> Tensor:
    return _log_ratio(p, q, 1) + p.mean * _log_ratio(p, q, -1)


@register_kl(Poisson, Poisson)
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return p.rate.xlogy(p.rate) - p.rate.xlogy(q.rate) + (q.rate - p.rate)


@register_kl(Bernoulli, Poisson)
def _toss_to_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - p.probs.xlogy(q.rate) - p.entropy()


@register_kl(MultivariateNormal, MultivariateNormal)
@register_kl(MultivariateNormal, LowRankMultivariateNormal)
@register_kl(LowRankMultivariateNormal, MultivariateNormal)
@register_kl(LowRankMultivariateNormal, LowRankMultivariateNormal)
def _gaussians(p: Any, q: Any) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError(f"the events {tuple(p.event_shape)} and {tuple(q.event_shape)} differ")
    if isinstance(p, LowRankMultivariateNormal) and isinstance(q, LowRankMultivariateNormal):
        spread = q._whitened(p._factor) + (p._diag * q._precision_diagonal()).sum(-1)
    else:
        spread = q._whitened(p._tril)
    shift = q._whitened((p.loc - q.loc).unsqueeze(-1))
    return (spread + shift - p.event_shape[0]) / 2 + q._half_log_det() - p._half_log_det()


@register_kl(Wishart, Wishart)
def _wisharts(p: Wishart, q: Wishart) -> Tensor:
    tilt = (p.df - q.df) * p._mean_log_det() + p.df * (q._whitened(p._tril) - p._side)
    return tilt / 2 + q._log_normaliser() - p._log_normaliser()


@register_kl(ExponentialFamily, ExponentialFamily)
def _bregman(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    if type(p) is not type(q):
        return _refuse(p, q)
    return q._log_normalizer(*q._natural_params) - p._tangent(q._natural_params)


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        return _refuse(p, q)
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _images(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.event_shape != q.event_shape or p.transforms != q.transforms:
        return _refuse(p, q)
    return kl_divergence(p.base_dist, q.base_dist)

"""Named distributions that are a function of a simpler one."""

from __future__ import annotations

import math
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight._aten import aten
from rushlight.distributions import constraints
from rushlight.distributions._bounded import Uniform
from rushlight.distributions._compound import TransformedDistribution
from rushlight.distributions._family import (
    Parameter,
    Validate,
    delegated,
    formula,
    log_beta,
    validated,
)
from rushlight.distributions._gamma import Exponential, Gamma
from rushlight.distributions._location_scale import Cauchy, LocationScale, Normal
from rushlight.distributions.transforms import (
    AbsTransform,
    AffineTransform,
    ExpTransform,
    PowerTransform,
    StickBreakingTransform,
)
from rushlight.distributions.utils import broadcast_all, euler_constant


class LogNormal(TransformedDistribution):
    """The exponential of Normal(loc, scale)."""

    arg_constraints = Normal.arg_constraints
    support = constraints.positive
    has_rsample = True
    loc = delegated("base_dist", "loc")
    scale = delegated("base_dist", "scale")
    mean = formula(lambda self: (self.loc + self.base_dist.variance / 2).exp())
    mode = formula(lambda self: (self.loc - self.base_dist.variance).exp())
    variance = formula(lambda self: self.mean.square() * self.base_dist.variance.expm1())

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: Validate = None) -> None:
        super().__init__(Normal(loc, scale, False), ExpTransform(), validate_args)

    def entropy(self) -> Tensor:
        return self.loc + self.base_dist.entropy()


class LogisticNormal(TransformedDistribution):
    """Shares of a stick that is broken by normal variables. There is one more share than those."""

    arg_constraints = Normal.arg_constraints
    support = constraints.simplex
    has_rsample = True
    loc = formula(lambda self: self.base_dist.base_dist.loc)
    scale = formula(lambda self: self.base_dist.base_dist.scale)

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: Validate = None) -> None:
        normal = Normal(loc, scale, False)
        vector = normal.expand(normal.batch_shape or (1,))
        super().__init__(vector, StickBreakingTransform(), validate_args)


class _Folded(TransformedDistribution):
    """The magnitude of a variable that is symmetric about 0."""

    _whole: type[LocationScale]
    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    scale = delegated("base_dist", "scale")
    mode = formula(lambda self: rushlight.zeros_like(self.scale))

    def __init__(self, scale: Parameter, validate_args: Validate = None) -> None:
        super().__init__(self._whole(0, scale, False), AbsTransform(), validate_args)

    @validated
    def log_prob(self, value: Tensor) -> Tensor:
        doubled = self.base_dist.log_prob(value) + math.log(2)
        return doubled.where(rushlight.as_tensor(value >= 0), -math.inf)

    @validated
    def cdf(self, value: Tensor) -> Tensor:
        return self.base_dist.cdf(value) * 2 - 1

    def icdf(self, prob: Tensor) -> Tensor:
        return self.base_dist.icdf(0.5 + prob / 2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)


class HalfNormal(_Folded):
    """The magnitude of Normal(0, scale)."""

    _whole = Normal
    mean = formula(lambda self: math.sqrt(2 / math.pi) * self.scale)
    variance = formula(lambda self: (1 - 2 / math.pi) * self.scale.square())


class HalfCauchy(_Folded):
    """The magnitude of Cauchy(0, scale)."""

    _whole = Cauchy
    mean = variance = delegated("base_dist", "variance")


class InverseGamma(TransformedDistribution):
    """The reciprocal of Gamma(concentration, rate)."""

    arg_constraints = Gamma.arg_constraints
    support = constraints.positive
    has_rsample = True
    concentration = delegated("base_dist", "concentration")
    rate = delegated("base_dist", "rate")
    mean = formula(lambda self: self.rate / (self.concentration - 1).clamp(min=0))
    mode = formula(lambda self: self.rate / (self.concentration + 1))
    variance = formula(lambda self: self.mean.square() / (self.concentration - 2).clamp(min=0))

    def __init__(
        self, concentration: Parameter, rate: Parameter, validate_args: Validate = None
    ) -> None:
        gamma = Gamma(concentration, rate, False)
        super().__init__(gamma, PowerTransform(gamma.rate.new_full((), -1)), validate_args)

    def entropy(self) -> Tensor:
        mean_log = self.concentration.digamma() - self.rate.log()
        return self.base_dist.entropy() - 2 * mean_log


class Gumbel(TransformedDistribution):
    """The limit of the largest of many variables with light tails."""

    arg_constraints = Normal.arg_constraints
    support = constraints.real
    mean = formula(lambda self: self.loc + euler_constant * self.scale)
    mode = formula(lambda self: self.loc)
    stddev = formula(lambda self: math.pi / math.sqrt(6) * self.scale)
    variance = formula(lambda self: self.stddev.square())

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: Validate = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        limits = rushlight.finfo(self.loc.dtype)
        share = Uniform(rushlight.full_like(self.loc, limits.tiny), 1 - limits.eps, False)
        log, negate = ExpTransform().inv, AffineTransform(0, -1)
        steps = [log, negate, log, AffineTransform(self.loc, -self.scale)]
        super().__init__(share, steps, validate_args)

    @validated
    def log_prob(self, value: Tensor) -> Tensor:
        below = (self.loc - value) / self.scale
        return below - below.exp() - self.scale.log()

    def entropy(self) -> Tensor:
        return 1 + euler_constant + self.scale.log()


class Kumaraswamy(TransformedDistribution):
    """On [0, 1], with the cdf 1 - (1 - x^concentration1)^concentration0."""

    arg_constraints = dict.fromkeys(("concentration1", "concentration0"), constraints.positive)
    support = constraints.unit_interval
    has_rsample = True
    mean = formula(lambda self: self._moment(1))
    variance = formula(lambda self: self._moment(2) - self.mean.square())

    def __init__(
        self, concentration1: Parameter, concentration0: Parameter, validate_args: Validate = None
    ) -> None:
        a, b = broadcast_all(concentration1, concentration0)
        self.concentration1, self.concentration0 = a, b
        steps = [PowerTransform(1 / b), AffineTransform(1, -1), PowerTransform(1 / a)]
        super().__init__(Uniform(rushlight.zeros_like(a), 1, False), steps, validate_args)

    @formula
    def mode(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return ((a - 1) / (a * b - 1)).pow(1 / a).where((a >= 1) & (b >= 1), math.nan)

    @validated
    def log_prob(self, value: Tensor) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return (a * b).log() + (a - 1).xlogy(value) + aten.special_xlog1py(b - 1, -value.pow(a))

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        harmonic = euler_constant + (b + 1).digamma()
        return 1 - 1 / b + (1 - 1 / a) * harmonic - (a * b).log()

    def _moment(self, order: int) -> Tensor:
        b = self.concentration0
        return b * log_beta(1 + order / self.concentration1, b).exp()


class Pareto(TransformedDistribution):
    """A tail from `scale` on, whose mass falls as x^-alpha."""

    arg_constraints = {"alpha": constraints.positive, "scale": constraints.positive}
    mean = formula(lambda self: self.alpha * self.scale / (self.alpha - 1).clamp(min=0))
    mode = formula(lambda self: self.scale)
    variance = formula(lambda self: self.mean.square() / self.alpha / (self.alpha - 2).clamp(min=0))

    def __init__(self, scale: Parameter, alpha: Parameter, validate_args: Validate = None) -> None:
        self.scale, self.alpha = broadcast_all(scale, alpha)
        steps = [ExpTransform(), AffineTransform(0, self.scale)]
        super().__init__(Exponential(self.alpha, False), steps, validate_args)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> Any:
        return constraints.greater_than_eq(self.scale)

    def entropy(self) -> Tensor:
        return 1 + 1 / self.alpha + (self.scale / self.alpha).log()


class Weibull(TransformedDistribution):
    """`scale` times an exponential variable to the power 1 / concentration."""

    arg_constraints = {"scale": constraints.positive, "concentration": constraints.positive}
    support = constraints.positive
    mean = formula(lambda self: self._moment(1))
    variance = formula(lambda self: self._moment(2) - self.mean.square())

    def __init__(
        self, scale: Parameter, concentration: Parameter, validate_args: Validate = None
    ) -> None:
        self.scale, self.concentration = broadcast_all(scale, concentration)
        steps = [PowerTransform(1 / self.concentration), AffineTransform(0, self.scale)]
        super().__init__(Exponential(rushlight.ones_like(self.scale), False), steps, validate_args)

    @formula
    def mode(self) -> Tensor:
        power = 1 / self.concentration
        return self.scale * (1 - power).clamp(min=0).pow(power)

    def entropy(self) -> Tensor:
        power = 1 / self.concentration
        return 1 + euler_constant * (1 - power) + (power * self.scale).log()

    def _moment(self, order: int) -> Tensor:
        return self.scale.pow(order) * (1 + order / self.concentration).lgamma().exp()

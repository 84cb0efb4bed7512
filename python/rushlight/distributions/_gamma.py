"""The gamma distribution, and those made of its sums and ratios."""

from __future__ import annotations

import math

import rushlight
from rushlight import Tensor
from rushlight._aten import aten
from rushlight.distributions import constraints
from rushlight.distributions._family import (
    Family,
    Parameter,
    Validate,
    formula,
    log_beta,
    validated,
)
from rushlight.distributions.distribution import Shape
from rushlight.distributions.exp_family import ExponentialFamily
from rushlight.distributions.utils import broadcast_all


def _above_zero(sample: Tensor) -> Tensor:
    """Lifts what has underflowed, so that its density is finite."""
    return sample.clamp(min=rushlight.finfo(sample.dtype).tiny)


class Exponential(Family, ExponentialFamily):
    """Waiting times between events that come at `rate`."""

    rate: Tensor
    arg_constraints = {"rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    mean = formula(lambda self: 1 / self.rate)
    stddev = mean
    mode = formula(lambda self: rushlight.zeros_like(self.rate))
    variance = formula(lambda self: self.rate.pow(-2))

    def __init__(self, rate: Parameter, validate_args: Validate = None) -> None:
        self._hold(validate_args, rate=rate)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._empty(self.rate, sample_shape).exponential_() / self.rate

    @validated
    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - value * self.rate

    @validated
    def cdf(self, value: Tensor) -> Tensor:
        return -(-value * self.rate).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return (-value).log1p() / -self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()


class Gamma(Family, ExponentialFamily):
    """`concentration` is the shape, and `rate` the inverse of the scale."""

    concentration: Tensor
    rate: Tensor
    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    mean = formula(lambda self: self.concentration / self.rate)
    mode = formula(lambda self: (self.concentration - 1).clamp(min=0) / self.rate)
    variance = formula(lambda self: self.concentration / self.rate.square())

    def __init__(
        self, concentration: Parameter, rate: Parameter, validate_args: Validate = None
    ) -> None:
        self._hold(validate_args, concentration=concentration, rate=rate)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        shape = self.concentration.expand(self._extended_shape(sample_shape))
        return _above_zero(aten._standard_gamma(shape) / self.rate)

    def log_prob(self, value: Parameter) -> Tensor:
        shape, rate = self.concentration, self.rate
        x = rushlight.as_tensor(value, dtype=rate.dtype, device=rate.device)
        if self._validate_args:
            self._validate_sample(x)
        return (shape - 1).xlogy(x) - rate * x + (shape.xlogy(rate) - shape.lgamma())

    @validated
    def cdf(self, value: Tensor) -> Tensor:
        return self.concentration.igamma(value * self.rate)

    def entropy(self) -> Tensor:
        shape = self.concentration
        return shape.lgamma() + shape - (shape - 1) * shape.digamma() - self.rate.log()


class Chi2(Gamma):
    """The sum of the squares of `df` standard normal variables."""

    df = formula(lambda self: 2 * self.concentration)
    arg_constraints = {"df": constraints.positive}
    _also_batched = ("concentration", "rate")

    def __init__(self, df: Parameter, validate_args: Validate = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)


class FisherSnedecor(Family):
    """F: a ratio of two chi-squared variables, each over its degrees of freedom."""

    df1: Tensor
    df2: Tensor
    arg_constraints = {"df1": constraints.positive, "df2": constraints.positive}
    support = constraints.positive
    has_rsample = True

    def __init__(self, df1: Parameter, df2: Parameter, validate_args: Validate = None) -> None:
        self._hold(validate_args, df1=df1, df2=df2)

    @formula
    def mean(self) -> Tensor:
        return 1 + 2 / (self.df2.where(self.df2 > 2, math.nan) - 2)

    @formula
    def mode(self) -> Tensor:
        return ((1 - 2 / self.df1) / (1 + 2 / self.df2)).where(self.df1 > 2, math.nan)

    @formula
    def variance(self) -> Tensor:
        df2 = self.df2.where(self.df2 > 4, math.nan)
        return 2 * self.mean.square() * (1 + (df2 - 2) / self.df1) / (df2 - 4)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        top, bottom = (
            Gamma(df / 2, df, False).rsample(sample_shape) for df in (self.df1, self.df2)
        )
        return _above_zero(top / bottom)

    @validated
    def log_prob(self, value: Tensor) -> Tensor:
        a, b = self.df1 / 2, self.df2 / 2
        odds = value * (a / b)
        return a * odds.log() - (a + b) * odds.log1p() - value.log() - log_beta(a, b)


class Dirichlet(Family, ExponentialFamily):
    """Over vectors of shares that sum to 1."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True
    _total = formula(lambda self: self.concentration.sum(-1, keepdim=True))
    mean = formula(lambda self: self.concentration / self._total)
    variance = formula(lambda self: self.mean * (1 - self.mean) / (self._total + 1))

    def __init__(self, concentration: Tensor, validate_args: Validate = None) -> None:
        if concentration.ndim == 0:
            raise ValueError("Dirichlet: concentration needs at least one dimension")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @formula
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(min=0)
        # If all are below 1 then every corner is a mode.
        corner = rushlight.arange(self.event_shape[0], device=excess.device).eq(0)
        excess = excess + (corner & self.concentration.lt(1).all(-1, keepdim=True))
        return excess / excess.sum(-1, keepdim=True)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        shape = self.concentration.expand(self._extended_shape(sample_shape))
        # The logarithms of gamma variables, which for a small shape would themselves underflow.
        lifted = aten._standard_gamma(shape + 1).log()
        shares = (lifted - shape.new_empty(shape.shape).exponential_() / shape).softmax(-1)
        limits = rushlight.finfo(shares.dtype)
        return shares.clamp(limits.tiny, 1 - limits.eps / 2)

    @validated
    def log_prob(self, value: Tensor) -> Tensor:
        return (self.concentration - 1).xlogy(value).sum(-1) - self._log_normaliser()

    def entropy(self) -> Tensor:
        return self._log_normaliser() - ((self.concentration - 1) * self._mean_log()).sum(-1)

    def _log_normaliser(self) -> Tensor:
        return self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()

    def _mean_log(self) -> Tensor:
        return self.concentration.digamma() - self._total.digamma()


class Beta(Family, ExponentialFamily):
    """A density proportional to x^(concentration1 - 1) (1 - x)^(concentration0 - 1)."""

    concentration1 = formula(lambda self: self._dirichlet.concentration[..., 0])
    concentration0 = formula(lambda self: self._dirichlet.concentration[..., 1])
    arg_constraints = dict.fromkeys(("concentration1", "concentration0"), constraints.positive)
    support = constraints.unit_interval
    has_rsample = True
    mean = formula(lambda self: self._dirichlet.mean[..., 0])
    mode = formula(lambda self: self._dirichlet.mode[..., 0])
    variance = formula(lambda self: self._dirichlet.variance[..., 0])

    def __init__(
        self, concentration1: Parameter, concentration0: Parameter, validate_args: Validate = None
    ) -> None:
        pair = broadcast_all(concentration1, concentration0)
        self._dirichlet = Dirichlet(rushlight.stack(pair, -1), validate_args=False)
        super().__init__(pair[0].shape, (), validate_args)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    @validated
    def log_prob(self, value: Tensor) -> Tensor:
        return self._dirichlet.log_prob(rushlight.stack([value, 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()

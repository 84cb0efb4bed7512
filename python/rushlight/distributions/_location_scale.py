"""Distributions that a location shifts and a scale stretches."""

from __future__ import annotations

import math

import rushlight
from rushlight import Tensor
from rushlight._aten import aten
from rushlight.distributions import constraints
from rushlight.distributions._family import Family, Parameter, Validate, formula, validated
from rushlight.distributions.distribution import Shape
from rushlight.distributions.exp_family import ExponentialFamily

LOG_ROOT_TAU = math.log(math.tau) / 2


class LocationScale(Family):
    """A subclass describes its standard form, with location 0 and scale 1."""

    loc: Tensor
    scale: Tensor
    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    mean = formula(lambda self: self.loc)
    mode = formula(lambda self: self.loc)

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: Validate = None) -> None:
        self._hold(validate_args, loc=loc, scale=scale)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.loc + self._noise(self._empty(self.loc, sample_shape)) * self.scale

    @validated
    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_density((value - self.loc) / self.scale) - self.scale.log()

    @validated
    def cdf(self, value: Tensor) -> Tensor:
        return self._cdf((value - self.loc) / self.scale)

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * self._quantile(value)

    def entropy(self) -> Tensor:
        return self._entropy() + self.scale.log()

    def _noise(self, empty: Tensor) -> Tensor:
        return self._quantile(empty.uniform_())

    def _log_density(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def _entropy(self) -> Parameter:
        raise NotImplementedError

    def _cdf(self, z: Tensor) -> Tensor:
        return super().cdf(z)

    def _quantile(self, p: Tensor) -> Tensor:
        return super().icdf(p)


class Normal(LocationScale, ExponentialFamily):
    """`scale` is the standard deviation."""

    stddev = formula(lambda self: self.scale)
    variance = formula(lambda self: self.scale.square())

    def _noise(self, empty: Tensor) -> Tensor:
        return empty.normal_()

    def _log_density(self, z: Tensor) -> Tensor:
        return -0.5 * z.square() - LOG_ROOT_TAU

    def _cdf(self, z: Tensor) -> Tensor:
        return aten.special_ndtr(z)

    def _quantile(self, p: Tensor) -> Tensor:
        return (2 * p - 1).erfinv() * math.sqrt(2)

    def _entropy(self) -> float:
        return 0.5 + LOG_ROOT_TAU


class Cauchy(LocationScale):
    """Half of the mass lies within `scale` of the median `loc`."""

    mean = formula(lambda self: rushlight.full_like(self.loc, math.nan))
    variance = formula(lambda self: rushlight.full_like(self.loc, math.inf))

    def _noise(self, empty: Tensor) -> Tensor:
        return empty.cauchy_()

    def _log_density(self, z: Tensor) -> Tensor:
        return -math.log(math.pi) - z.square().log1p()

    def _cdf(self, z: Tensor) -> Tensor:
        return 0.5 + z.atan() / math.pi

    def _quantile(self, p: Tensor) -> Tensor:
        return ((p - 0.5) * math.pi).tan()

    def _entropy(self) -> float:
        return math.log(4 * math.pi)


class Laplace(LocationScale):
    """`scale` is the mean distance from `loc`."""

    stddev = formula(lambda self: math.sqrt(2) * self.scale)
    variance = formula(lambda self: 2 * self.scale.square())

    def _noise(self, empty: Tensor) -> Tensor:
        return self._signed_quantile(empty.uniform_(rushlight.finfo(empty.dtype).eps - 1, 1))

    def _log_density(self, z: Tensor) -> Tensor:
        return -math.log(2) - z.abs()

    def _cdf(self, z: Tensor) -> Tensor:
        tail = z.where(z < 0, -z).exp() / 2
        return tail.where(z < 0, 1 - tail)

    def _quantile(self, p: Tensor) -> Tensor:
        return self._signed_quantile(2 * p - 1)

    def _entropy(self) -> float:
        return 1 + math.log(2)

    @staticmethod
    def _signed_quantile(u: Tensor) -> Tensor:
        return (-u.abs()).log1p() * -u.sign()


class StudentT(LocationScale):
    """Student's t, with `df` degrees of freedom."""

    df: Tensor
    arg_constraints = {"df": constraints.positive} | LocationScale.arg_constraints
    mean = formula(lambda self: self.loc.where(self.df > 1, math.nan))

    def __init__(
        self,
        df: Parameter,
        loc: Parameter = 0.0,
        scale: Parameter = 1.0,
        validate_args: Validate = None,
    ) -> None:
        self._hold(validate_args, df=df, loc=loc, scale=scale)

    @formula
    def variance(self) -> Tensor:
        df = self.df.where(self.df > 2, 3)
        finite = self.scale.square() * df / (df - 2)
        return finite.where(self.df > 2, math.inf).where(self.df > 1, math.nan)

    def _noise(self, empty: Tensor) -> Tensor:
        half = (self.df / 2).expand(empty.shape)
        return empty.normal_() * (aten._standard_gamma(half) / half).rsqrt()

    def _log_normaliser(self) -> Tensor:
        half = self.df / 2
        return half.lgamma() - (half + 0.5).lgamma() + (math.pi * self.df).log() / 2

    def _log_density(self, z: Tensor) -> Tensor:
        return (self.df + 1) / -2 * (z.square() / self.df).log1p() - self._log_normaliser()

    def _entropy(self) -> Tensor:
        half = self.df / 2
        return (half + 0.5) * ((half + 0.5).digamma() - half.digamma()) + self._log_normaliser()


class GeneralizedPareto(LocationScale):
    """A tail beyond `loc`: heavy for a positive `concentration`, and cut off for a negative one."""

    concentration: Tensor
    arg_constraints = LocationScale.arg_constraints | {"concentration": constraints.real}

    def __init__(
        self,
        loc: Parameter,
        scale: Parameter,
        concentration: Parameter,
        validate_args: Validate = None,
    ) -> None:
        self._hold(validate_args, loc=loc, scale=scale, concentration=concentration)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        end = self.loc - self.scale / self.concentration
        return constraints.interval(self.loc, end.where(self.concentration < 0, math.inf))

    @formula
    def mean(self) -> Tensor:
        exists = self.concentration < 1
        mean = self.loc + self.scale / (1 - self.concentration.where(exists, 0))
        return mean.where(exists, math.nan)

    @formula
    def variance(self) -> Tensor:
        exists = self.concentration < 0.5
        shape = self.concentration.where(exists, 0)
        return ((self.scale / (1 - shape)).square() / (1 - 2 * shape)).where(exists, math.nan)

    @validated
    def log_survival_function(self, value: Tensor) -> Tensor:
        return -self._hazard((value - self.loc) / self.scale)

    def log_cdf(self, value: Tensor) -> Tensor:
        return self.cdf(value).log()

    def _shape_or_one(self) -> Tensor:
        return self.concentration.where(self.concentration.ne(0), 1)

    def _hazard(self, z: Tensor) -> Tensor:
        shape, divisor = self.concentration, self._shape_or_one()
        # The second term of the limit gives the right slope at 0.
        return ((shape * z).log1p() / divisor).where(shape.ne(0), z - shape * z.square() / 2)

    def _log_density(self, z: Tensor) -> Tensor:
        return -(1 + self.concentration) * self._hazard(z)

    def _cdf(self, z: Tensor) -> Tensor:
        return -(-self._hazard(z)).expm1()

    def _quantile(self, p: Tensor) -> Tensor:
        shape, divisor, hazard = self.concentration, self._shape_or_one(), -(-p).log1p()
        limit = hazard + shape * hazard.square() / 2
        return ((shape * hazard).expm1() / divisor).where(shape.ne(0), limit)

    def _entropy(self) -> Tensor:
        return 1 + self.concentration

"""Distributions over an interval or a circle."""

from __future__ import annotations

import math
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight._aten import aten
from rushlight.distributions import constraints
from rushlight.distributions._family import (
    Chances,
    Family,
    Parameter,
    Validate,
    formula,
    validated,
)
from rushlight.distributions.distribution import Shape
from rushlight.distributions.exp_family import ExponentialFamily


class Uniform(Family):
    """Over [low, high)."""

    low: Tensor
    high: Tensor
    has_rsample = True
    _width = formula(lambda self: self.high - self.low)
    mean = formula(lambda self: (self.low + self.high) / 2)
    mode = formula(lambda self: self.high * math.nan)
    stddev = formula(lambda self: self._width / math.sqrt(12))
    variance = formula(lambda self: self._width.square() / 12)

    def __init__(self, low: Parameter, high: Parameter, validate_args: Validate = None) -> None:
        self._hold(validate_args, low=low, high=high)

    @formula
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.low, self.high)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(self._empty(self.low, sample_shape).uniform_())

    @validated
    def log_prob(self, value: Tensor) -> Tensor:
        inside = (self.low <= value) & (self.high > value)
        return inside.to(self.low.dtype).log() - self.entropy()

    @validated
    def cdf(self, value: Tensor) -> Tensor:
        return ((value - self.low) / self._width).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * self._width

    def entropy(self) -> Tensor:
        return self._width.log()


# log((exp(t) - 1) / t) about 0, by the power of t. Within _NEAR it is exact to float64.
_CUMULANT_SERIES = {
    1: 1 / 2,
    2: 1 / 24,
    4: -1 / 2880,
    6: 1 / 181440,
    8: -1 / 9676800,
    10: 1 / 479001600,
    12: -691 / 15692092416000,
}
_NEAR = 0.4


class ContinuousBernoulli(Chances, ExponentialFamily):
    """A density on [0, 1] that is proportional to exp(logits * x).

    `lims` has no effect, since the formulas are accurate for any chances.
    """

    support = constraints.unit_interval
    has_rsample = True
    mean = formula(lambda self: self._cumulant(1, lambda t: 0.5 + 0.5 / (t / 2).tanh() - 1 / t))

    def __init__(
        self,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        lims: tuple[float, float] = (0.499, 0.501),
        validate_args: Validate = None,
    ) -> None:
        self._hold_chances(probs, logits, validate_args)

    @formula
    def variance(self) -> Tensor:
        return self._cumulant(2, lambda t: t.pow(-2) - (-t.abs()).exp() / (-t.abs()).expm1() ** 2)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(self._empty(self._param, sample_shape).uniform_())

    @validated
    def log_prob(self, value: Tensor) -> Tensor:
        return self.logits * value - self._log_normaliser()

    @validated
    def cdf(self, value: Tensor) -> Tensor:
        x = value.clamp(0, 1)
        return self._tilted(x, -1, lambda t, x: (t * x).expm1() / t.expm1())

    def icdf(self, value: Tensor) -> Tensor:
        return self._tilted(value, 1, lambda t, p: (p * t.expm1()).log1p() / t)

    def entropy(self) -> Tensor:
        return self._log_normaliser() - self.logits * self.mean

    def _log_normaliser(self) -> Tensor:
        return self._cumulant(0, lambda t: t.relu() + (-(-t.abs()).expm1() / t.abs()).log())

    def _cumulant(self, order: int, closed_form: Any) -> Tensor:
        """A derivative of the log normaliser, whose closed form cancels near 0."""
        near = self.logits.abs() < _NEAR
        t = self.logits.where(near, 0)
        series = sum(
            coefficient * math.perm(power, order) * t.pow(power - order)
            for power, coefficient in _CUMULANT_SERIES.items()
            if power >= order
        )
        return rushlight.where(near, series, closed_form(self.logits.where(~near, 1)))

    def _tilted(self, x: Tensor, sign: int, falling: Any) -> Tensor:
        """A map of [0, 1] from its form for negative logits, which cannot overflow."""
        t = self.logits
        flat, rising = t.abs() < 1e-5, t > 0
        y = falling((-t.abs()).where(~flat, -1), (1 - x).where(rising, x))
        return (1 - y).where(rising, y).where(~flat, x + sign * t * x * (1 - x) / 2)


class VonMises(Family):
    """Angles about `loc`. Samples lie in [-pi, pi), and `variance` is the circular one."""

    loc: Tensor
    concentration: Tensor
    arg_constraints = {"loc": constraints.real, "concentration": constraints.positive}
    support = constraints.real
    mean = formula(lambda self: self.loc)
    mode = formula(lambda self: self.loc)

    def __init__(
        self, loc: Parameter, concentration: Parameter, validate_args: Validate = None
    ) -> None:
        self._hold(validate_args, loc=loc, concentration=concentration)

    @formula
    def variance(self) -> Tensor:
        return 1 - aten.special_i1e(self.concentration) / aten.special_i0e(self.concentration)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        concentration = self.concentration.expand(self._extended_shape(sample_shape))
        angle = self.loc.detach() + aten._standard_von_mises(concentration)
        return angle - (angle / math.tau).round() * math.tau

    @validated
    def log_prob(self, value: Tensor) -> Tensor:
        exponent = -2 * self.concentration * ((value - self.loc) / 2).sin().square()
        return exponent - (math.tau * aten.special_i0e(self.concentration)).log()

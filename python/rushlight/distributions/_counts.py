"""Distributions over whole numbers."""

from __future__ import annotations

import math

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


def log_chance_of_sequence(logits: Tensor, successes: Parameter, failures: Parameter) -> Tensor:
    return successes * aten.log_sigmoid(logits) + failures * aten.log_sigmoid(-logits)


class Bernoulli(Chances, ExponentialFamily):
    """1 with the chance `probs`, and otherwise 0."""

    support = constraints.boolean
    has_enumerate_support = True
    mean = formula(lambda self: self.probs)
    mode = formula(lambda self: self.probs.detach().round().where(self.probs != 0.5, math.nan))
    variance = formula(lambda self: self.probs * (1 - self.probs))

    def __init__(
        self,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: Validate = None,
    ) -> None:
        self._hold_chances(probs, logits, validate_args)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.probs.detach().expand(self._extended_shape(sample_shape)).bernoulli()

    @validated
    def log_prob(self, value: Tensor) -> Tensor:
        return log_chance_of_sequence(self.logits, value, 1 - value)

    def entropy(self) -> Tensor:
        return -log_chance_of_sequence(self.logits, self.probs, 1 - self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(self._param.new_tensor([0, 1]), expand)


class Binomial(Chances):
    """The successes in `total_count` trials."""

    total_count: Tensor
    arg_constraints = {"total_count": constraints.nonnegative_integer} | Chances.arg_constraints
    has_enumerate_support = True
    mean = formula(lambda self: self.total_count * self.probs)
    mode = formula(lambda self: (self.mean + self.probs).floor().minimum(self.total_count))
    variance = formula(lambda self: self.mean * (1 - self.probs))

    def __init__(
        self,
        total_count: Parameter = 1,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: Validate = None,
    ) -> None:
        self._hold_chances(probs, logits, validate_args, total_count=total_count)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.total_count)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        trials = self.total_count.detach().expand(self._extended_shape(sample_shape))
        return aten.binomial(trials, self.probs.detach())

    @validated
    def log_prob(self, value: Tensor) -> Tensor:
        failures = self.total_count - value
        ways = (self.total_count + 1).lgamma() - (value + 1).lgamma() - (failures + 1).lgamma()
        return ways + log_chance_of_sequence(self.logits, value, failures)

    def entropy(self) -> Tensor:
        log_masses = self.log_prob(self.enumerate_support(expand=False))
        return -(log_masses * log_masses.exp()).sum(0)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        trials = self.total_count.max()
        if self.total_count.ne(trials).any():
            raise NotImplementedError("Binomial: the batch must have one total_count to enumerate")
        counts = rushlight.arange(int(trials) + 1, dtype=trials.dtype, device=trials.device)
        return self._enumerated(counts, expand)


class Geometric(Chances):
    """The failures before the first success."""

    support = constraints.nonnegative_integer
    mean = formula(lambda self: 1 / self.probs - 1)
    mode = formula(lambda self: rushlight.zeros_like(self.probs))
    variance = formula(lambda self: self.mean / self.probs)

    def __init__(
        self,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: Validate = None,
    ) -> None:
        self._hold_chances(probs, logits, validate_args)
        if self._validate_args and probs is not None:
            self._require(constraints.positive, self.probs, "the parameter probs must satisfy")

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        probs = self.probs.detach()
        draws = self._empty(probs, sample_shape).uniform_(rushlight.finfo(probs.dtype).tiny, 1)
        return (draws.log() / (-probs).log1p()).floor()

    @validated
    def log_prob(self, value: Tensor) -> Tensor:
        # No failures at all cost nothing, even when success is certain.
        return self.probs.log() + value * (-self.probs).where(value != 0, 0).log1p()

    def entropy(self) -> Tensor:
        return -log_chance_of_sequence(self.logits, 1, self.mean)


class NegativeBinomial(Chances):
    """The successes before `total_count` failures, which need not be a whole number."""

    total_count: Tensor
    arg_constraints = {
        "total_count": constraints.greater_than_eq(0),
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer
    mean = formula(lambda self: self.total_count * self.logits.exp())
    mode = formula(lambda self: ((self.total_count - 1) * self.logits.exp()).floor().clamp(min=0))
    variance = formula(lambda self: self.mean * (1 + self.logits.exp()))

    def __init__(
        self,
        total_count: Parameter,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: Validate = None,
    ) -> None:
        self._hold_chances(probs, logits, validate_args, total_count=total_count)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        shape = self.total_count.detach().expand(self._extended_shape(sample_shape))
        return aten.poisson(aten._standard_gamma(shape) * self.logits.detach().exp())

    @validated
    def log_prob(self, value: Tensor) -> Tensor:
        failures = self.total_count
        ways = (failures + value).lgamma() - failures.lgamma() - (value + 1).lgamma()
        ways = ways.where((failures + value).ne(0), 0)
        return ways + log_chance_of_sequence(self.logits, value, failures)


class Poisson(Family, ExponentialFamily):
    """The events in one unit of time, if they come independently at `rate`."""

    rate: Tensor
    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    mean = formula(lambda self: self.rate)
    variance = mean
    mode = formula(lambda self: self.rate.floor())

    def __init__(self, rate: Parameter, validate_args: Validate = None) -> None:
        self._hold(validate_args, rate=rate)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return aten.poisson(self.rate.detach().expand(self._extended_shape(sample_shape)))

    @validated
    def log_prob(self, value: Tensor) -> Tensor:
        return rushlight.xlogy(value, self.rate) - self.rate - (value + 1).lgamma()

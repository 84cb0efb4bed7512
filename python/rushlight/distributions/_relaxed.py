"""Differentiable stand-ins for discrete choices, which they approach as the temperature falls."""

from __future__ import annotations

import math

import rushlight
from rushlight import Tensor
from rushlight.distributions import constraints
from rushlight.distributions._compound import TransformedDistribution
from rushlight.distributions._counts import log_chance_of_sequence
from rushlight.distributions._family import (
    Chances,
    Parameter,
    Validate,
    Weights,
    delegated,
    validated,
)
from rushlight.distributions.distribution import Shape
from rushlight.distributions.transforms import ExpTransform, SigmoidTransform
from rushlight.distributions.utils import clamp_probs, probs_to_logits


def _log(x: Parameter) -> Parameter:
    return x.log() if isinstance(x, Tensor) else math.log(x)


class LogitRelaxedBernoulli(Chances):
    """The log-odds of a RelaxedBernoulli sample."""

    support = constraints.real
    has_rsample = True

    def __init__(
        self,
        temperature: Parameter,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: Validate = None,
    ) -> None:
        self.temperature = temperature
        self._hold_chances(probs, logits, validate_args)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = probs_to_logits(self._empty(self._param, sample_shape).uniform_(), is_binary=True)
        return (self.logits + noise) / self.temperature

    @validated
    def log_prob(self, value: Tensor) -> Tensor:
        noise = value * self.temperature - self.logits
        return log_chance_of_sequence(noise, 1, 1) + _log(self.temperature)


class ExpRelaxedCategorical(Weights):
    """The logarithm of a RelaxedOneHotCategorical sample."""

    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        temperature: Parameter,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: Validate = None,
    ) -> None:
        self.temperature = temperature
        self._hold_weights(probs, logits, validate_args, vector=True)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        waits = -clamp_probs(self._empty(self._param, sample_shape).uniform_()).log()
        return rushlight.log_softmax((self.logits - waits.log()) / self.temperature, -1)

    @validated
    def log_prob(self, value: Tensor) -> Tensor:
        shares = (self.logits - value * self.temperature).log_softmax(-1)
        count = self._num_events
        return shares.sum(-1) + ((count - 1) * _log(self.temperature) + math.lgamma(count))


class _Relaxed(TransformedDistribution):
    has_rsample = True
    temperature = delegated("base_dist", "temperature")
    probs = delegated("base_dist", "probs")
    logits = delegated("base_dist", "logits")

    def _validate_parameters(self) -> None:
        """The base distribution has checked the one that was given."""


class RelaxedBernoulli(_Relaxed):
    """On [0, 1]: the binary Concrete distribution of Maddison, Mnih and Teh."""

    arg_constraints = Chances.arg_constraints
    support = constraints.unit_interval

    def __init__(
        self,
        temperature: Parameter,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: Validate = None,
    ) -> None:
        odds = LogitRelaxedBernoulli(temperature, probs, logits, validate_args)
        super().__init__(odds, SigmoidTransform(), validate_args)


class RelaxedOneHotCategorical(_Relaxed):
    """On the simplex: the Concrete or Gumbel-softmax distribution."""

    arg_constraints = Weights.arg_constraints
    support = constraints.simplex

    def __init__(
        self,
        temperature: Parameter,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: Validate = None,
    ) -> None:
        logarithm = ExpRelaxedCategorical(temperature, probs, logits, validate_args)
        super().__init__(logarithm, ExpTransform(), validate_args)

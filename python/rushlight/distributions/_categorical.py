"""Choices among several categories."""

from __future__ import annotations

import math

import rushlight
from rushlight import Tensor
from rushlight._aten import aten
from rushlight.distributions import constraints
from rushlight.distributions._counts import Binomial
from rushlight.distributions._family import Validate, Weights, formula, validated
from rushlight.distributions.distribution import Shape


class _Choice(Weights):
    def _pick(self, sample_shape: Shape) -> Tensor:
        """Indices of categories, of the shape sample + batch."""
        rows = self.probs.detach().reshape(-1, self._num_events)
        picks = rows.multinomial(math.prod(sample_shape), replacement=True)
        return picks.T.reshape((*sample_shape, *self.batch_shape))

    def _log_chance(self, index: Tensor) -> Tensor:
        shape = rushlight.broadcast_shapes(index.shape, self.batch_shape)
        logits = self.logits.expand((*shape, -1))
        return logits.gather(-1, index.expand(shape).unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        # An impossible category adds nothing, rather than NaN.
        finite = self.logits.clamp(min=rushlight.finfo(self.logits.dtype).min)
        return -(self.probs * finite).sum(-1)


class Categorical(_Choice):
    """The index of a category, picked by the weights along the last dimension."""

    has_enumerate_support = True
    mean = formula(lambda self: self._param.new_full(self.batch_shape, math.nan))
    variance = mean
    mode = formula(lambda self: self.probs.argmax(-1))

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: Validate = None,
    ) -> None:
        self._hold_weights(probs, logits, validate_args, vector=False)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._pick(sample_shape)

    @validated
    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_chance(value.long())

    def enumerate_support(self, expand: bool = True) -> Tensor:
        indices = rushlight.arange(self._num_events, device=self._param.device)
        return self._enumerated(indices, expand)


class OneHotCategorical(_Choice):
    """A vector with a 1 for the picked category."""

    support = constraints.one_hot
    has_enumerate_support = True
    mean = formula(lambda self: self.probs)
    mode = formula(lambda self: self._one_hot(self.probs.argmax(-1)))
    variance = formula(lambda self: self.probs * (1 - self.probs))

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: Validate = None,
    ) -> None:
        self._hold_weights(probs, logits, validate_args, vector=True)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._one_hot(self._pick(sample_shape))

    @validated
    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_chance(value.max(-1).indices)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        indices = rushlight.arange(self._num_events, device=self._param.device)
        return self._enumerated(self._one_hot(indices), expand)

    def _one_hot(self, index: Tensor) -> Tensor:
        return aten.one_hot(index, self._num_events).to(self._param.dtype)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """Gradients pass through a sample as if it were `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        zero_with_gradient = self.probs - self.probs.detach()
        return self.sample(sample_shape) + zero_with_gradient


class Multinomial(_Choice):
    """How often each category comes up in `total_count` picks."""

    mean = formula(lambda self: self.total_count * self.probs)
    variance = formula(lambda self: self.mean * (1 - self.probs))

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: Validate = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError("Multinomial: total_count must be one int for the batch")
        self.total_count = total_count
        self._hold_weights(probs, logits, validate_args, vector=True)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        return constraints.multinomial(self.total_count)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        picks = self._pick((self.total_count, *sample_shape)).movedim(0, -1)
        tally = picks.new_zeros(self._extended_shape(sample_shape))
        return tally.scatter_add(-1, picks, rushlight.ones_like(picks)).to(self._param.dtype)

    @validated
    def log_prob(self, value: Tensor) -> Tensor:
        orders = (value.sum(-1) + 1).lgamma() - (value + 1).lgamma().sum(-1)
        possible = self.logits.where(value.ne(0) | self.logits.isfinite(), 0)
        return orders + (value * possible).sum(-1)

    def entropy(self) -> Tensor:
        each = Binomial(self.total_count, self.probs, validate_args=False)
        counts = each.enumerate_support(expand=False)
        repeats = (each.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return self.total_count * super().entropy() + repeats - math.lgamma(self.total_count + 1)

"""Distributions that are made of any others."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rushlight import Size, Tensor, no_grad
from rushlight.distributions import constraints
from rushlight.distributions._categorical import Categorical
from rushlight.distributions._family import Family, Validate, delegated, formula, validated
from rushlight.distributions.distribution import Distribution, Shape
from rushlight.distributions.transforms import ComposeTransform, Transform
from rushlight.distributions.utils import _sum_rightmost


class Independent(Family):
    """Counts the last `reinterpreted_batch_ndims` dimensions of a batch as part of the event."""

    arg_constraints: Any = {}
    has_rsample = delegated("base_dist", "has_rsample")
    mean = delegated("base_dist", "mean")
    mode = delegated("base_dist", "mode")
    variance = delegated("base_dist", "variance")

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: Validate = None,
    ) -> None:
        batch, event = base_distribution.batch_shape, base_distribution.event_shape
        kept = len(batch) - reinterpreted_batch_ndims
        if kept < 0:
            raise ValueError(
                f"Independent: cannot join {reinterpreted_batch_ndims} dimensions of {tuple(batch)}"
            )
        self.base_dist = base_distribution
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        super().__init__(batch[:kept], (*batch[kept:], *event), validate_args)

    def __class_getitem__(cls, base: Any) -> type:
        return cls

    @formula
    def has_enumerate_support(self) -> bool:
        return self.reinterpreted_batch_ndims == 0 and self.base_dist.has_enumerate_support

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        joined, base = self.reinterpreted_batch_ndims, self.base_dist.support
        return constraints.independent(base, joined) if joined else base

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if self.reinterpreted_batch_ndims:
            raise NotImplementedError("Independent cannot enumerate a product of supports")
        return self.base_dist.enumerate_support(expand)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist}, {self.reinterpreted_batch_ndims})"


class MixtureSameFamily(Family):
    """A Categorical picks among the components along the last dimension of their batch."""

    arg_constraints: Any = {}
    mixture_distribution = formula(lambda self: self._mixture_distribution)
    component_distribution = formula(lambda self: self._component_distribution)
    # Where the components lie in a tensor that ends in events.
    _axis = formula(lambda self: -1 - len(self.event_shape))
    mean = formula(lambda self: self._average(self.component_distribution.mean))

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: Validate = None,
    ) -> None:
        if not isinstance(mixture_distribution, Categorical):
            raise ValueError("MixtureSameFamily: the mixture_distribution must be a Categorical")
        if not isinstance(component_distribution, Distribution):
            raise ValueError("MixtureSameFamily: the component_distribution must be a Distribution")
        weights, batch = mixture_distribution.param_shape, component_distribution.batch_shape
        clash = any(1 != a != b != 1 for a, b in zip(weights[::-1], batch[::-1]))
        if clash or weights[-1:] != batch[-1:]:
            raise ValueError(
                f"MixtureSameFamily: weights {tuple(weights)} do not fit components {tuple(batch)}"
            )
        self._mixture_distribution = mixture_distribution
        self._component_distribution = component_distribution
        super().__init__(batch[:-1], component_distribution.event_shape, validate_args)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return constraints.MixtureSameFamilyConstraint(self.component_distribution.support)

    @formula
    def variance(self) -> Tensor:
        components = self.component_distribution
        offsets = components.mean - self.mean.unsqueeze(self._axis)
        return self._average(components.variance + offsets.square())

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        picks = self.mixture_distribution.expand(self.batch_shape).sample(sample_shape)
        candidates = self.component_distribution.sample(sample_shape)
        index = self._before_event(picks).expand(self._extended_shape(sample_shape))
        return candidates.gather(self._axis, index.unsqueeze(self._axis)).squeeze(self._axis)

    @validated
    def log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(value.unsqueeze(self._axis))
        return (each + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        each = self.component_distribution.cdf(value.unsqueeze(self._axis))
        return (each * self.mixture_distribution.probs).sum(-1)

    def _before_event(self, tensor: Tensor) -> Tensor:
        return tensor.reshape((*tensor.shape, *[1] * len(self.event_shape)))

    def _average(self, values: Tensor) -> Tensor:
        return (self._before_event(self.mixture_distribution.probs) * values).sum(self._axis)

    def __repr__(self) -> str:
        parts = f"{self.mixture_distribution},\n  {self.component_distribution}"
        return f"MixtureSameFamily(\n  {parts})"


class TransformedDistribution(Family):
    """The samples of `base_distribution`, passed through `transforms` in order."""

    arg_constraints: Any = {}
    has_rsample = delegated("base_dist", "has_rsample")

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Iterable[Transform],
        validate_args: Validate = None,
    ) -> None:
        parts = [transforms] if isinstance(transforms, Transform) else transforms
        if not isinstance(parts, list) or not all(isinstance(t, Transform) for t in parts):
            raise ValueError(f"expected a Transform or a list of them, but got {transforms!r}")
        self.transforms = parts
        whole = ComposeTransform(parts)
        base, base_rank = base_distribution, len(base_distribution.event_shape)
        before = base._extended_shape()
        if len(before) < whole.domain.event_dim:
            raise ValueError(
                f"the transforms need {whole.domain.event_dim} dimensions, "
                f"but the base distribution has the shape {tuple(before)}"
            )
        after = whole.forward_shape(before)
        # The parameters of a transform may widen the batch, and its events may swallow part of it.
        widened = whole.inverse_shape(after)
        if widened != before:
            base = base.expand(Size(widened[: len(widened) - base_rank]))
        if whole.domain.event_dim > base_rank:
            base = Independent(base, whole.domain.event_dim - base_rank)
        self.base_dist = base
        rank = len(base.batch_shape)
        super().__init__(after[:rank], after[rank:], validate_args)

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> constraints.Constraint:
        if not self.transforms:
            return self.base_dist.support
        last = self.transforms[-1].codomain
        joined = len(self.event_shape) - last.event_dim
        return constraints.independent(last, joined) if joined > 0 else last

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with no_grad():
            return self._forward(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._forward(self.base_dist.rsample(sample_shape))

    @validated
    def log_prob(self, value: Tensor) -> Tensor:
        rank, stretch = len(self.event_shape), 0
        for transform in self.transforms[::-1]:
            image, value = value, transform.inv(value)
            spare = rank - transform.codomain.event_dim
            stretch = stretch + _sum_rightmost(transform.log_abs_det_jacobian(value, image), spare)
            rank = spare + transform.domain.event_dim
        return self.base_dist.log_prob(value) - stretch

    def cdf(self, value: Tensor) -> Tensor:
        for transform in self.transforms[::-1]:
            value = transform.inv(value)
        return self._oriented(self.base_dist.cdf(value))

    def icdf(self, value: Tensor) -> Tensor:
        return self._forward(self.base_dist.icdf(self._oriented(value)))

    def _forward(self, value: Tensor) -> Tensor:
        for transform in self.transforms:
            value = transform(value)
        return value

    def _oriented(self, share: Tensor) -> Tensor:
        """The share from the other end, where the transforms reverse the order."""
        sign = ComposeTransform(self.transforms).sign
        return (1 - sign) / 2 + sign * share

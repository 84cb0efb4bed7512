"""Distributions whose entropy and divergence follow from one convex function."""

from __future__ import annotations

from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.distributions.distribution import Distribution, _undefined
from rushlight.distributions.utils import _sum_rightmost

__all__ = ["ExponentialFamily"]


class ExponentialFamily(Distribution):
    """A density exp(<t(x), theta> - F(theta) + k(x)).

    A subclass gives theta as `_natural_params`, F as `_log_normalizer`, and the mean of k as
    `_mean_carrier_measure`.
    """

    _natural_params: Any = property(_undefined("its natural parameters"))
    _mean_carrier_measure: Any = property(_undefined("the mean of its carrier measure"))
    _log_normalizer: Any = _undefined("its log normaliser")

    def entropy(self) -> Tensor:
        return -self._mean_carrier_measure + self._tangent([0] * len(self._natural_params))

    def _tangent(self, point: Any) -> Tensor:
        """The plane that touches F at this distribution's parameters, evaluated at `point`."""
        with rushlight.enable_grad():
            # Copies, so that no parameter's slope includes its effect on another.
            own = [each.clone().requires_grad_() for each in self._natural_params]
            height = self._log_normalizer(*own)
            slopes = rushlight.autograd.grad(height.sum(), own, create_graph=True)
        return height + sum(
            _sum_rightmost(slope * (there - here), here.ndim - len(self.batch_shape))
            for slope, there, here in zip(slopes, point, own)
        )

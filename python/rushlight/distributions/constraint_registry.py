"""Transforms from unconstrained numbers into the set that a constraint describes.

`biject_to` gives one with a Jacobian, as sampling needs. `transform_to` may give a simpler one that
is not one to one, which is enough for optimisation.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from rushlight.distributions import constraints as c
from rushlight.distributions import transforms as t

__all__ = ["ConstraintRegistry", "biject_to", "transform_to"]


class ConstraintRegistry:
    """Called with a constraint, it returns what the factory for that class makes of it."""

    def __init__(self) -> None:
        self._registry: dict[type, Callable[[Any], t.Transform]] = {}

    def register(self, constraint: Any, factory: Callable[[Any], t.Transform] | None = None) -> Any:
        """Takes a class of constraints, or an instance. Without `factory` it is a decorator."""
        if factory is None:
            return functools.partial(self.register, constraint)
        kind = constraint if isinstance(constraint, type) else type(constraint)
        if not issubclass(kind, c.Constraint):
            raise TypeError(f"expected a Constraint or a subclass of it, but got {constraint!r}")
        self._registry[kind] = factory
        return factory

    def __call__(self, constraint: c.Constraint) -> t.Transform:
        if type(constraint) not in self._registry:
            raise NotImplementedError(f"no transform is registered for {type(constraint).__name__}")
        return self._registry[type(constraint)](constraint)


def _beyond(bound: Any, direction: int) -> t.Transform:
    return t.ComposeTransform([t.ExpTransform(), t.AffineTransform(bound, direction)])


def _between(interval: Any) -> t.Transform:
    low, high = interval.lower_bound, interval.upper_bound
    if isinstance(low, (int, float)) and isinstance(high, (int, float)) and (low, high) == (0, 1):
        return t.SigmoidTransform()
    return t.ComposeTransform([t.SigmoidTransform(), t.AffineTransform(low, high - low)])


def _with_common_entries() -> ConstraintRegistry:
    into = ConstraintRegistry()
    into._registry = {
        type(c.real): lambda _: t.identity_transform,
        type(c.corr_cholesky): lambda _: t.CorrCholeskyTransform(),
        c.greater_than: lambda given: _beyond(given.lower_bound, 1),
        c.greater_than_eq: lambda given: _beyond(given.lower_bound, 1),
        c.less_than: lambda given: _beyond(given.upper_bound, -1),
        c.interval: _between,
        c.half_open_interval: _between,
        c.independent: lambda given: t.IndependentTransform(
            into(given.base_constraint), given.reinterpreted_batch_ndims
        ),
        c.cat: lambda given: t.CatTransform(map(into, given.cseq), given.dim, given.lengths),
        c.stack: lambda given: t.StackTransform(map(into, given.cseq), given.dim),
    }
    return into


biject_to = _with_common_entries()
biject_to.register(c.simplex, lambda _: t.StickBreakingTransform())

transform_to = _with_common_entries()
transform_to.register(c.simplex, lambda _: t.SoftmaxTransform())
transform_to.register(c.lower_cholesky, lambda _: t.LowerCholeskyTransform())
transform_to.register(c.positive_definite, lambda _: t.PositiveDefiniteTransform())
transform_to.register(c.positive_semidefinite, lambda _: t.PositiveDefiniteTransform())

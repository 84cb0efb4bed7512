"""The base class of transforms, and the ways to combine them."""

from __future__ import annotations

import copy
import functools
import math
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.distributions import constraints
from rushlight.distributions._family import delegated, formula
from rushlight.distributions.distribution import Shape, _undefined
from rushlight.distributions.utils import _sum_rightmost


class Transform:
    """A map with an inverse. A subclass defines `_call`, `_inverse`, `domain` and `codomain`.

    With `cache_size=1` it remembers its latest pair, and so inverts its own result exactly.
    """

    bijective: Any = False
    domain: Any
    codomain: Any
    sign: Any = property(_undefined("sign"))

    def __init__(self, cache_size: int = 0) -> None:
        self._start(cache_size)
        super().__init__()

    def _start(self, cache_size: int) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"a transform caches 0 or 1 pairs, not {cache_size}")
        self._cache_size = cache_size
        self._cached_x_y: Any = None, None
        self._inv: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_inv": None}

    @formula
    def event_dim(self) -> int:
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError("the domain and the codomain each have their own event_dim")
        return self.domain.event_dim

    @formula
    def inv(self) -> Transform:
        inverse = self._inv and self._inv()
        if inverse is None:
            inverse = self._make_inverse()
            self._inv = weakref.ref(inverse)
        return inverse

    def with_cache(self, cache_size: int = 1) -> Transform:
        if cache_size == self._cache_size:
            return self
        other = copy.copy(self)
        other._start(cache_size)
        for name, value in vars(self).items():
            if isinstance(value, Transform):
                setattr(other, name, value.with_cache(cache_size))
            elif name in ("parts", "transforms"):
                setattr(other, name, [part.with_cache(cache_size) for part in value])
        return other

    def __call__(self, x: Tensor) -> Tensor:
        if not self._cache_size:
            return self._call(x)
        if x is not self._cached_x_y[0]:
            self._cached_x_y = x, self._call(x)
        return self._cached_x_y[1]

    def _inv_call(self, y: Tensor) -> Tensor:
        if not self._cache_size:
            return self._inverse(y)
        if y is not self._cached_x_y[1]:
            self._cached_x_y = self._inverse(y), y
        return self._cached_x_y[0]

    def _call(self, x: Tensor) -> Tensor:
        return _undefined("_call")(self)

    def _inverse(self, y: Tensor) -> Tensor:
        return _undefined("_inverse")(self)

    def _make_inverse(self) -> Transform:
        return _InverseTransform(self)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """For each event, the logarithm of how much volume grows from `x` to its image `y`."""
        return _undefined("log_abs_det_jacobian")(self)

    def forward_shape(self, shape: Shape) -> Shape:
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        return shape

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class ByValue(Transform):
    """Equal to another of its type whose `_fields` are equal."""

    _fields: tuple[str, ...] = ()

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            _same(getattr(self, name), getattr(other, name)) for name in self._fields
        )


def _same(a: Any, b: Any) -> bool:
    verdict = a == b
    return bool(verdict.all() if isinstance(verdict, Tensor) else verdict)


def _joined(constraint: constraints.Constraint, event_dim: int) -> constraints.Constraint:
    more = event_dim - constraint.event_dim
    return constraints.independent(constraint, more) if more else constraint


class _InverseTransform(ByValue):
    _fields = ("inv",)
    inv = formula(lambda self: self._forward)
    domain = delegated("inv", "codomain")
    codomain = delegated("inv", "domain")
    bijective = delegated("inv", "bijective")
    sign = delegated("inv", "sign")

    def __init__(self, transform: Transform) -> None:
        super().__init__(transform._cache_size)
        self._forward = transform

    def __call__(self, x: Tensor) -> Tensor:
        return self.inv._inv_call(x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self.inv.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Shape) -> Shape:
        return self.inv.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.inv.forward_shape(shape)

    def __repr__(self) -> str:
        return f"_InverseTransform({self.inv})"


class ComposeTransform(ByValue):
    """Applies its `parts` in order."""

    _fields = ("parts",)
    bijective = formula(lambda self: all(part.bijective for part in self.parts))
    sign = formula(lambda self: math.prod(part.sign for part in self.parts))

    def __init__(self, parts: list[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache(cache_size) for part in parts] if cache_size else parts

    @constraints.dependent_property(is_discrete=False)
    def domain(self) -> constraints.Constraint:
        return self.inv.codomain

    @constraints.dependent_property(is_discrete=False)
    def codomain(self) -> constraints.Constraint:
        rank = 0
        for part in self.parts:
            rank = max(rank - part.domain.event_dim, 0) + part.codomain.event_dim
        return _joined(self.parts[-1].codomain, rank) if self.parts else constraints.real

    def __call__(self, x: Tensor) -> Tensor:
        return functools.reduce(lambda value, part: part(value), self.parts, x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.inv(y)

    def _make_inverse(self) -> Transform:
        inverse = ComposeTransform([part.inv for part in self.parts[::-1]])
        inverse._inv = weakref.ref(self)
        return inverse

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        rank, terms = self.domain.event_dim, []
        for place, part in enumerate(self.parts, 1):
            image = y if place == len(self.parts) else part(x)
            spare = rank - part.domain.event_dim
            terms.append(_sum_rightmost(part.log_abs_det_jacobian(x, image), spare))
            x, rank = image, spare + part.codomain.event_dim
        return sum(terms[1:], terms[0]) if terms else rushlight.zeros_like(x)

    def forward_shape(self, shape: Shape) -> Shape:
        return functools.reduce(lambda sizes, part: part.forward_shape(sizes), self.parts, shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.inv.forward_shape(shape)

    def __repr__(self) -> str:
        return "ComposeTransform(\n    " + ",\n    ".join(map(repr, self.parts)) + "\n)"


class IndependentTransform(ByValue):
    """Counts `reinterpreted_batch_ndims` more dimensions as part of an event."""

    _fields = ("base_transform", "reinterpreted_batch_ndims")
    bijective = delegated("base_transform", "bijective")
    sign = delegated("base_transform", "sign")

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.base_transform = base_transform.with_cache(cache_size)
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims

    @constraints.dependent_property(is_discrete=False)
    def domain(self) -> constraints.Constraint:
        return constraints.independent(self.base_transform.domain, self.reinterpreted_batch_ndims)

    @constraints.dependent_property(is_discrete=False)
    def codomain(self) -> constraints.Constraint:
        return constraints.independent(self.base_transform.codomain, self.reinterpreted_batch_ndims)

    def _call(self, x: Tensor) -> Tensor:
        constraints._need_dimensions(self.domain, x, self.domain.event_dim)
        return self.base_transform(x)

    def _inverse(self, y: Tensor) -> Tensor:
        constraints._need_dimensions(self.codomain, y, self.codomain.event_dim)
        return self.base_transform.inv(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        each = self.base_transform.log_abs_det_jacobian(x, y)
        return _sum_rightmost(each, self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Shape) -> Shape:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.base_transform.inverse_shape(shape)

    def __repr__(self) -> str:
        return f"IndependentTransform({self.base_transform}, {self.reinterpreted_batch_ndims})"


class _Piecewise(ByValue):
    """One transform for each piece of a tensor along `dim`."""

    bijective = formula(lambda self: all(part.bijective for part in self.transforms))
    domain = formula(lambda self: self._constraint([part.domain for part in self.transforms]))
    codomain = formula(lambda self: self._constraint([part.codomain for part in self.transforms]))
    _constraint: Any
    _cut: Any
    _join: Any

    def __init__(self, tseq: Iterable[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        parts = list(tseq)
        if not all(isinstance(part, Transform) for part in parts):
            raise AssertionError("every part must be a Transform")
        self.transforms = [part.with_cache(cache_size) for part in parts] if cache_size else parts
        self.dim = dim

    def _pieces(self, *tensors: Tensor) -> Iterable[Any]:
        return zip(self.transforms, *map(self._cut, tensors))

    def _call(self, x: Tensor) -> Tensor:
        return self._join([part(piece) for part, piece in self._pieces(x)], self.dim)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._join([part.inv(piece) for part, piece in self._pieces(y)], self.dim)

    def _expect_length(self, tensor: Tensor, length: int) -> None:
        if not -tensor.ndim <= self.dim < tensor.ndim or tensor.shape[self.dim] != length:
            shape = tuple(tensor.shape)
            raise AssertionError(f"expected {length} along dimension {self.dim}, but got {shape}")


class CatTransform(_Piecewise):
    """One transform for each stretch of `lengths` along `dim`."""

    _fields = ("transforms", "dim", "lengths")
    _join = staticmethod(rushlight.cat)
    length = formula(lambda self: sum(self.lengths))
    event_dim = formula(lambda self: max(part.event_dim for part in self.transforms))

    def __init__(
        self,
        tseq: Iterable[Transform],
        dim: int = 0,
        lengths: Sequence[int] | None = None,
        cache_size: int = 0,
    ) -> None:
        super().__init__(tseq, dim, cache_size)
        self.lengths = [1] * len(self.transforms) if lengths is None else list(lengths)
        if len(self.lengths) != len(self.transforms):
            raise AssertionError(f"{len(self.transforms)} parts have {len(self.lengths)} lengths")

    def _constraint(self, parts: list[constraints.Constraint]) -> constraints.Constraint:
        return constraints.cat(parts, self.dim, self.lengths)

    def _cut(self, tensor: Tensor) -> Sequence[Tensor]:
        self._expect_length(tensor, self.length)
        return tensor.split(self.lengths, self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        terms = [
            _sum_rightmost(part.log_abs_det_jacobian(*pair), self.event_dim - part.event_dim)
            for part, *pair in self._pieces(x, y)
        ]
        dim = self.dim % x.ndim
        is_within_event = dim >= x.ndim - self.event_dim
        return sum(terms[1:], terms[0]) if is_within_event else rushlight.cat(terms, dim)


class StackTransform(_Piecewise):
    """One transform for each index along `dim`."""

    _fields = ("transforms", "dim")
    _join = staticmethod(rushlight.stack)

    def _constraint(self, parts: list[constraints.Constraint]) -> constraints.Constraint:
        return constraints.stack(parts, self.dim)

    def _cut(self, tensor: Tensor) -> Sequence[Tensor]:
        self._expect_length(tensor, len(self.transforms))
        return tensor.unbind(self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        terms = [part.log_abs_det_jacobian(*pair) for part, *pair in self._pieces(x, y)]
        return rushlight.stack(terms, self.dim)

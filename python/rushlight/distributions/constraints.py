"""The sets in which parameters and samples must lie."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.distributions.utils import _diagonal

__all__ = [
    "Constraint", "MixtureSameFamilyConstraint", "boolean", "cat", "corr_cholesky", "dependent",
    "dependent_property", "greater_than", "greater_than_eq", "half_open_interval", "independent",
    "integer_interval", "interval", "is_dependent", "less_than", "lower_cholesky",
    "lower_triangular", "multinomial", "nonnegative", "nonnegative_integer", "one_hot", "positive",
    "positive_definite", "positive_integer", "positive_semidefinite", "real", "real_vector",
    "simplex", "square", "stack", "symmetric", "unit_interval",
]  # fmt: skip


class Constraint:
    """A set of events, each of which spans the last `event_dim` dimensions of a tensor."""

    is_discrete: Any = False
    event_dim: Any = 0

    def check(self, value: Tensor) -> Tensor:
        """One bool for each event in `value`."""
        raise NotImplementedError(f"{type(self).__name__} does not define check")

    def __repr__(self) -> str:
        bounds = [f"{key}={value}" for key, value in vars(self).items() if key.endswith("_bound")]
        return f"{type(self).__name__.removeprefix('_')}({', '.join(bounds)})"


def _all_of_last(flags: Tensor, count: int) -> Tensor:
    return flags.flatten(-count).all(-1) if count else flags


def _need_dimensions(constraint: Constraint, value: Tensor, count: int) -> None:
    if value.ndim < count:
        raise ValueError(f"{constraint} needs {count} dimensions, but got {tuple(value.shape)}")


class _Dependent(Constraint):
    """Stands for a set that depends on other values. Call it to state what is known of it."""

    def __init__(self, *, is_discrete: Any = NotImplemented, event_dim: Any = NotImplemented):
        self._known = {"is_discrete": is_discrete, "event_dim": event_dim}

    def __call__(self, **known: Any) -> Any:
        return _Dependent(**self._known | known)

    def _fact(self, name: str) -> Any:
        if self._known[name] is NotImplemented:
            raise NotImplementedError(f"the {name} of this constraint depends on an instance")
        return self._known[name]

    is_discrete = property(lambda self: self._fact("is_discrete"))
    event_dim = property(lambda self: self._fact("event_dim"))

    def check(self, value: Tensor) -> Tensor:
        raise ValueError("a dependent constraint cannot check a value")


class _DependentProperty(property, _Dependent):
    """A property of instances, which on the class is a dependent constraint."""

    def __init__(self, fn: Callable[..., Any] | None = None, **known: Any) -> None:
        property.__init__(self, fn)
        _Dependent.__init__(self, **known)

    def __call__(self, fn: Callable[..., Any]) -> Any:  # type: ignore[override]
        return _DependentProperty(fn, **self._known)


def is_dependent(constraint: Any) -> bool:
    return isinstance(constraint, _Dependent)


class _Wrapper(Constraint):
    base_constraint: Constraint
    is_discrete = property(lambda self: self.base_constraint.is_discrete)


class _IndependentConstraint(_Wrapper):
    """Joins the last dimensions of a batch into one event."""

    event_dim = property(
        lambda self: self.base_constraint.event_dim + self.reinterpreted_batch_ndims
    )

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        if not isinstance(base_constraint, Constraint) or reinterpreted_batch_ndims < 0:
            raise AssertionError("independent takes a Constraint and a count of dimensions")
        self.base_constraint = base_constraint
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        flags = self.base_constraint.check(value)
        _need_dimensions(self, flags, self.reinterpreted_batch_ndims)
        return _all_of_last(flags, self.reinterpreted_batch_ndims)

    def __repr__(self) -> str:
        return f"IndependentConstraint({self.base_constraint}, {self.reinterpreted_batch_ndims})"


class MixtureSameFamilyConstraint(_Wrapper):
    """The events that every component of a mixture allows."""

    event_dim = property(lambda self: self.base_constraint.event_dim)

    def __init__(self, base_constraint: Constraint) -> None:
        self.base_constraint = base_constraint

    def check(self, value: Tensor) -> Tensor:
        _need_dimensions(self, value, self.event_dim)
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).all(-1)

    def __repr__(self) -> str:
        return f"MixtureSameFamilyConstraint({self.base_constraint})"


class _Real(Constraint):
    def check(self, value: Tensor) -> Tensor:
        return value.eq(value)


class _Boolean(Constraint):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return value.eq(0) | value.eq(1)


class _Bounded(Constraint):
    """Its subclasses say how a value must compare with each bound that they have."""

    lower_bound: Any
    upper_bound: Any
    _comparisons: dict[str, str]

    def __init__(self, *bounds: Any, **named: Any) -> None:
        given = dict(zip(self._comparisons, bounds)) | named
        if given.keys() != self._comparisons.keys() or len(bounds) + len(named) != len(given):
            raise TypeError(f"{type(self).__name__} takes {' and '.join(self._comparisons)}")
        vars(self).update({name: given[name] for name in self._comparisons})

    def check(self, value: Any) -> Tensor:
        value = rushlight.as_tensor(value)
        tests = [getattr(value, how)(getattr(self, key)) for key, how in self._comparisons.items()]
        inside = tests[0] if len(tests) == 1 else tests[0] & tests[1]
        return inside & value.remainder(1).eq(0) if self.is_discrete else inside


class _GreaterThan(_Bounded):
    _comparisons = {"lower_bound": "gt"}


class _GreaterThanEq(_Bounded):
    _comparisons = {"lower_bound": "ge"}


class _LessThan(_Bounded):
    _comparisons = {"upper_bound": "lt"}


class _Interval(_Bounded):
    _comparisons = {"lower_bound": "ge", "upper_bound": "le"}


class _HalfOpenInterval(_Bounded):
    _comparisons = {"lower_bound": "ge", "upper_bound": "lt"}


class _IntegerGreaterThan(_Bounded):
    is_discrete = True
    _comparisons = _GreaterThanEq._comparisons


class _IntegerLessThan(_Bounded):
    is_discrete = True
    _comparisons = {"upper_bound": "le"}


class _IntegerInterval(_Bounded):
    is_discrete = True
    _comparisons = _Interval._comparisons


class _Simplex(Constraint):
    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        return value.ge(0).all(-1) & value.sum(-1).sub(1).abs().lt(1e-6)


class _OneHot(Constraint):
    is_discrete = True
    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        return boolean.check(value).all(-1) & value.sum(-1).eq(1)


class _Multinomial(_Bounded):
    """Counts whose total is at most `upper_bound`."""

    is_discrete = True
    event_dim = 1
    _comparisons = {"upper_bound": "le"}

    def check(self, value: Tensor) -> Tensor:
        return value.ge(0).all(-1) & value.sum(-1).le(self.upper_bound)

    def __repr__(self) -> str:
        return "Multinomial()"


class _Square(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        is_square = value.shape[-2] == value.shape[-1]
        verdicts = value.new_full(value.shape[:-2], is_square, dtype=rushlight.bool)
        return self._check_square(value.detach()) & verdicts if is_square else verdicts

    def _check_square(self, value: Tensor) -> Any:
        return True


class _Symmetric(_Square):
    def _check_square(self, value: Tensor) -> Tensor:
        return _all_of_last(value.isclose(value.mT, atol=1e-6), 2)


class _PositiveSemidefinite(_Symmetric):
    def _check_square(self, value: Tensor) -> Tensor:
        symmetric = super()._check_square(value)
        values = rushlight.linalg.eigvalsh(value.where(symmetric[..., None, None], 0))
        return symmetric & values.ge(0).all(-1)


class _PositiveDefinite(_Symmetric):
    def _check_square(self, value: Tensor) -> Tensor:
        return super()._check_square(value) & rushlight.linalg.cholesky_ex(value)[1].eq(0)


class _LowerTriangular(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return _all_of_last(value.eq(value.tril()), 2)


class _LowerCholesky(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return lower_triangular.check(value) & _diagonal(value).gt(0).all(-1)


class _CorrCholesky(Constraint):
    """The factors of correlation matrices, whose rows have length 1."""

    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        tolerance = 10 * value.shape[-1] * rushlight.finfo(value.dtype).eps
        error = value.detach().norm(dim=-1).sub(1).abs()
        return lower_cholesky.check(value) & error.le(tolerance).all(-1)


class _Joined(Constraint):
    is_discrete = property(lambda self: any(part.is_discrete for part in self.cseq))

    def __init__(self, cseq: Iterable[Constraint], dim: int = 0) -> None:
        self.cseq = list(cseq)
        self.dim = dim
        if not all(isinstance(part, Constraint) for part in self.cseq):
            raise AssertionError("every part must be a Constraint")


class _Cat(_Joined):
    """One constraint for each stretch along `dim`."""

    event_dim = property(lambda self: max(part.event_dim for part in self.cseq))

    def __init__(
        self, cseq: Iterable[Constraint], dim: int = 0, lengths: Iterable[int] | None = None
    ) -> None:
        super().__init__(cseq, dim)
        self.lengths = [1] * len(self.cseq) if lengths is None else list(lengths)
        if len(self.lengths) != len(self.cseq):
            raise AssertionError(f"{len(self.cseq)} parts have {len(self.lengths)} lengths")

    def check(self, value: Tensor) -> Tensor:
        pieces = zip(self.cseq, value.split(self.lengths, self.dim))
        return rushlight.cat([part.check(piece) for part, piece in pieces], self.dim)


class _Stack(_Joined):
    """One constraint for each index along `dim`."""

    @property
    def event_dim(self) -> int:
        inner = max(part.event_dim for part in self.cseq)
        return inner + (self.dim + inner < 0)

    def check(self, value: Tensor) -> Tensor:
        pieces = zip(self.cseq, value.unbind(self.dim))
        return rushlight.stack([part.check(piece) for part, piece in pieces], self.dim)


cat = _Cat
dependent_property: Any = _DependentProperty
greater_than = _GreaterThan
greater_than_eq = _GreaterThanEq
half_open_interval = _HalfOpenInterval
independent = _IndependentConstraint
integer_interval = _IntegerInterval
interval = _Interval
less_than = _LessThan
multinomial = _Multinomial
stack = _Stack

boolean = _Boolean()
corr_cholesky = _CorrCholesky()
dependent = _Dependent()
lower_cholesky = _LowerCholesky()
lower_triangular = _LowerTriangular()
nonnegative = greater_than_eq(0.0)
nonnegative_integer = _IntegerGreaterThan(0)
one_hot = _OneHot()
positive = greater_than(0.0)
positive_definite = _PositiveDefinite()
positive_integer = _IntegerGreaterThan(1)
positive_semidefinite = _PositiveSemidefinite()
real = _Real()
real_vector = independent(real, 1)
simplex = _Simplex()
square = _Square()
symmetric = _Symmetric()
unit_interval = interval(0.0, 1.0)

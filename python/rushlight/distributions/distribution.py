"""The base class of all distributions."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import rushlight
from rushlight import Size, Tensor
from rushlight.distributions.constraints import Constraint, is_dependent
from rushlight.distributions.utils import _holds_everywhere, lazy_property

__all__ = ["Distribution"]

Shape = Sequence[int]


def _undefined(name: str) -> Any:
    def refuse(self: Distribution, *args: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define {name}")

    return refuse


class Distribution:
    """A batch of distributions. Samples have the shape sample + batch + event."""

    has_rsample: Any = False
    has_enumerate_support: Any = False
    _validate_args = __debug__

    arg_constraints: Any = property(_undefined("arg_constraints"))
    support: Any = property(_undefined("support"))
    mean: Any = property(_undefined("mean"))
    mode: Any = property(_undefined("mode"))
    variance: Any = property(_undefined("variance"))
    stddev: Any = property(lambda self: self.variance.sqrt())
    batch_shape = property(lambda self: self._batch_shape)
    event_shape = property(lambda self: self._event_shape)

    def __init__(
        self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape: Any = Size(batch_shape)
        self._event_shape: Any = Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            self._validate_parameters()
        super().__init__()

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Whether parameters and samples are checked, which on a GPU waits for the device."""
        if value not in (True, False):
            raise ValueError(f"expected a bool, but got {value!r}")
        Distribution._validate_args = value

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Any:
        """The same distribution over a larger batch, without copying its parameters."""
        return _undefined("expand")(self)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with rushlight.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        """Samples through which gradients reach the parameters."""
        return _undefined("rsample")(self)

    def sample_n(self, n: int) -> Tensor:
        warnings.warn("sample_n(n) is deprecated: use sample((n,))", FutureWarning, stacklevel=2)
        return self.sample((n,))

    def log_prob(self, value: Tensor) -> Tensor:
        return _undefined("log_prob")(self)

    def cdf(self, value: Tensor) -> Tensor:
        return _undefined("cdf")(self)

    def icdf(self, value: Tensor) -> Tensor:
        return _undefined("icdf")(self)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible event, along dimension 0. Without `expand`, batch sizes are 1."""
        return _undefined("enumerate_support")(self)

    def entropy(self) -> Tensor:
        return _undefined("entropy")(self)

    def perplexity(self) -> Tensor:
        return self.entropy().exp()

    def __repr__(self) -> str:
        held = {key: vars(self)[key] for key in self.arg_constraints if key in vars(self)}
        shown = [
            f"{key}: {each if each.numel() == 1 else each.shape}" for key, each in held.items()
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    # Subclasses in other libraries call these three.

    def _extended_shape(self, sample_shape: Shape = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _get_checked_instance(self, cls: Any, _instance: Any = None) -> Any:
        """What `cls.expand` should fill in."""
        if _instance is not None:
            return _instance
        if type(self).__init__ is not cls.__init__:
            name = type(self).__name__
            raise NotImplementedError(f"{name} has its own __init__, so it needs its own expand")
        return object.__new__(type(self))

    def _validate_sample(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise ValueError(f"the value must be a Tensor, but is a {type(value).__name__}")
        shape, own = tuple(value.shape), tuple(self._extended_shape())
        ends_in_event = shape[len(shape) - len(self._event_shape) :] == self._event_shape
        if not ends_in_event or any(1 != a != b != 1 for a, b in zip(shape[::-1], own[::-1])):
            raise ValueError(
                f"a value of shape {shape} does not fit the batch_shape "
                f"{tuple(self._batch_shape)} and event_shape {tuple(self._event_shape)}"
            )
        if (support := self._declared("support")) is not None:
            self._require(support, value, "the value must lie in the support")

    def _validate_parameters(self) -> None:
        for name, constraint in (self._declared("arg_constraints") or {}).items():
            is_lazy = isinstance(getattr(type(self), name, None), lazy_property)
            if (name in vars(self) or not is_lazy) and not is_dependent(constraint):
                self._require(constraint, getattr(self, name), f"the parameter {name} must satisfy")

    def _declared(self, name: str) -> Any:
        try:
            return getattr(self, name)
        except NotImplementedError:
            problem = f"{type(self).__name__} does not define {name}, so that is not validated"
            warnings.warn(problem, stacklevel=4)
            return None

    def _require(self, constraint: Constraint, value: Tensor, demand: str) -> None:
        if not _holds_everywhere(rushlight.as_tensor(constraint.check(value))):
            raise ValueError(f"{type(self).__name__}: {demand} {constraint}, but is\n{value}")

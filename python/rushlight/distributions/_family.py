"""What the built-in distributions share, so that each of them is little but its formulas."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import rushlight
from rushlight import Size, Tensor
from rushlight.distributions import constraints
from rushlight.distributions.distribution import Distribution, Shape
from rushlight.distributions.utils import (
    broadcast_all,
    lazy_property,
    logits_to_probs,
    probs_to_logits,
)

Parameter = Tensor | float
Validate = bool | None


def validated(method: Callable[[Any, Tensor], Tensor]) -> Callable[[Any, Tensor], Tensor]:
    """Checks the value given to a method, unless validation is off."""

    @functools.wraps(method)
    def checked(self: Distribution, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return method(self, value)

    return checked


def formula(function: Callable[[Any], Any]) -> Any:
    """A property that a subclass may replace by any kind of attribute."""
    return property(function)


def delegated(part: str, name: str) -> Any:
    """The attribute `name` of the attribute `part`."""
    return property(lambda self: getattr(getattr(self, part), name))


def the_one_given(owner: Any, **choices: Any) -> tuple[str, Any]:
    given = [(name, value) for name, value in choices.items() if value is not None]
    if len(given) != 1:
        raise ValueError(f"{type(owner).__name__} takes exactly one of {', '.join(choices)}")
    return given[0]


def log_beta(a: Tensor, b: Tensor) -> Tensor:
    return a.lgamma() + b.lgamma() - (a + b).lgamma()


class Family(Distribution):
    """Holds parameters, which `arg_constraints` names, and perhaps other distributions."""

    # Other tensors that start with the batch shape.
    _also_batched: tuple[str, ...] = ()

    def _hold(self, validate_args: Validate, **parameters: Any) -> None:
        """Initialises a distribution over numbers."""
        values = broadcast_all(*parameters.values())
        vars(self).update(zip(parameters, values))
        Distribution.__init__(self, values[0].shape, (), validate_args)

    def _empty(self, model: Tensor, sample_shape: Shape) -> Tensor:
        return model.new_empty(self._extended_shape(sample_shape))

    def _enumerated(self, events: Tensor, expand: bool) -> Tensor:
        spread = events.reshape(-1, *[1] * len(self.batch_shape), *self.event_shape)
        return spread.expand(self._extended_shape((len(events),))) if expand else spread

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Any:
        built_in = next(c for c in type(self).__mro__ if c.__module__.startswith(__package__))
        new = self._get_checked_instance(built_in, _instance)
        rank = len(self.batch_shape)
        batched = (*self.arg_constraints, *self._also_batched)
        state = dict(vars(self))
        for name, value in vars(self).items():
            if isinstance(value, Distribution):
                state[name] = value.expand(Size((*batch_shape, *value.batch_shape[rank:])))
            elif name in batched:
                state[name] = value.expand((*batch_shape, *value.shape[rank:]))
            elif isinstance(getattr(type(self), name, None), lazy_property):
                del state[name]
        # What a subclass has already put into `new` stays.
        vars(new).update(state | vars(new), _batch_shape=Size(batch_shape))
        return new


class Chances(Family):
    """Takes either `probs` or `logits`, and derives the other at its first use."""

    _is_binary = True
    _given: str
    _param = formula(lambda self: getattr(self, self._given))
    param_shape = formula(lambda self: self._param.shape)
    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}

    @lazy_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits, self._is_binary)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs, self._is_binary)

    def _hold_chances(self, probs: Any, logits: Any, validate_args: Validate, **more: Any) -> None:
        self._given, value = the_one_given(self, probs=probs, logits=logits)
        # The chances come first, so that numbers and integer counts take their dtype.
        value, *others = broadcast_all(value, *more.values())
        counts = {name: other.to(value.dtype) for name, other in zip(more, others)}
        self._hold(validate_args, **{self._given: value}, **counts)


class Weights(Chances):
    """Chances of several categories, along the last dimension. They are normalised."""

    _is_binary = False
    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}

    def _hold_weights(self, probs: Any, logits: Any, validate_args: Validate, vector: bool) -> None:
        self._given, value = the_one_given(self, probs=probs, logits=logits)
        if value.ndim == 0:
            raise ValueError(f"{type(self).__name__}: {self._given} needs at least one dimension")
        if probs is not None:
            vars(self)["probs"] = value / value.sum(-1, keepdim=True)
        else:
            floats = value if value.is_floating_point() else value.to(rushlight.get_default_dtype())
            vars(self)["logits"] = floats.log_softmax(-1)
        self._num_events = value.shape[-1]
        event_shape = value.shape[-1:] if vector else ()
        Distribution.__init__(self, value.shape[:-1], event_shape, validate_args)

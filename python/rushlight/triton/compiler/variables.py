"""What a variable may hold where two paths of a kernel meet."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rushlight.triton.language._arithmetic import promoted
from rushlight.triton.language._tensor import (
    Record,
    constant,
    is_number,
    stretched,
    tensor,
    type_of_number,
)
from rushlight.triton.language._types import same_kind_of_tuple


class Unusable:
    """Stands for a variable that has no one value. It is an error only to read it."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def __repr__(self) -> str:
        return "undefined"


class Mismatch(Exception):
    """Two values differ in something that must be known at compile time."""


def _parts(value: Any) -> tuple[Any, ...] | None:
    if isinstance(value, Record):
        return tuple(vars(value).values())
    return value if isinstance(value, tuple) else None


def _rebuilt(model: Any, parts: Any) -> Any:
    if isinstance(model, Record):
        return model.replaced(**dict(zip(vars(model), parts)))
    return same_kind_of_tuple(model, parts)


def tensors_in(value: Any) -> list[tensor]:
    if isinstance(value, tensor):
        return [value]
    return [found for part in _parts(value) or () for found in tensors_in(part)]


def map_tensors(change: Callable[..., Any], value: Any, *others: Any) -> Any:
    """`value` with each tensor changed. `others` are built alike, and give further arguments."""
    if isinstance(value, tensor):
        return change(value, *others)
    if (parts := _parts(value)) is None:
        return value
    columns = zip(parts, *(_parts(other) or () for other in others))
    return _rebuilt(value, (map_tensors(change, *column) for column in columns))


def unknown_like(value: Any) -> Any:
    return map_tensors(lambda model: tensor(model.dtype, model.shape), value)


def filled_like(model: tensor, number: float) -> tensor:
    return stretched(constant(number, model.dtype), model.shape)


def _holds(model: tensor, number: float) -> bool:
    element = model.dtype
    if element.is_int():
        low, high = element.get_int_min_value(), element.get_int_max_value()
        return not type_of_number(number).is_floating() and low <= number <= high
    return element.is_floating()


def _are_opposite_zeros(a: Any, b: Any) -> bool:
    return isinstance(a, float) and math.copysign(1, a) != math.copysign(1, b)


def unify(a: Any, b: Any, any_shapes: bool = False) -> tuple[Any, Any]:
    """Both values in forms that differ only in their tensors. Unequal numbers become tensors."""
    if a is b:
        return a, b
    if isinstance(a, tensor) and isinstance(b, tensor):
        if a.dtype == b.dtype and (any_shapes or a.shape == b.shape):
            return a, b
    elif isinstance(a, tensor):
        if is_number(b) and _holds(a, b):
            return a, filled_like(a, b)
    elif isinstance(b, tensor):
        return unify(b, a)[::-1]
    elif (left := _parts(a)) is not None and (right := _parts(b)) is not None:
        if type(a) is type(b) and len(left) == len(right):
            pairs = [unify(x, y, any_shapes) for x, y in zip(left, right)]
            return _rebuilt(a, (x for x, _ in pairs)), _rebuilt(b, (y for _, y in pairs))
    elif type(a) is type(b) and a == b and not _are_opposite_zeros(a, b):
        return a, a
    elif is_number(a) and is_number(b):
        first, second = promoted(a, b)
        return first, second
    raise Mismatch

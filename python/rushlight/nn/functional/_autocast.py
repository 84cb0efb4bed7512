"""The autocast policy of functions that are composed of several operators."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import rushlight
from rushlight import Tensor

_Arguments = ParamSpec("_Arguments")


def _widened(value: Any) -> Any:
    is_narrow = isinstance(value, Tensor) and value.dtype in (rushlight.half, rushlight.bfloat16)
    return value.float() if is_narrow and is_autocast(value) else value


def is_autocast(tensor: Tensor) -> bool:
    return not tensor.is_meta and rushlight.is_autocast_enabled(tensor.device.type)


def in_float32(function: Callable[_Arguments, Tensor]) -> Callable[_Arguments, Tensor]:
    """Under autocast, `function` gets float32 in place of narrower floats."""

    @wraps(function)
    def widening(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Tensor:
        call: Callable[..., Tensor] = function
        return call(*map(_widened, args), **{key: _widened(x) for key, x in kwargs.items()})

    return widening

"""What the constructors and printed forms of the layers share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import rushlight
from rushlight.nn import init
from rushlight.nn.parameter import Parameter


def new_parameter(shape: Sequence[int], device: Any, dtype: Any) -> Parameter:
    """A parameter whose values are yet to be set."""
    return Parameter(rushlight.empty(shape, device=device, dtype=dtype))


def add_parameter(
    layer: Any, name: str, is_wanted: bool, shape: Sequence[int], device: Any, dtype: Any
) -> None:
    """Registers a new parameter, or None in its place."""
    if is_wanted:
        setattr(layer, name, new_parameter(shape, device, dtype))
    else:
        layer.register_parameter(name, None)


def reset_by_fan_in(layer: Any) -> None:
    """Draws `weight` and `bias` uniformly from within 1 / sqrt(fan in) of zero."""
    init.kaiming_uniform_(layer.weight, a=5**0.5)
    if layer.bias is not None:
        fan_in = init._calculate_fan_in_and_fan_out(layer.weight)[0]
        limit = fan_in**-0.5 if fan_in else 0
        init.uniform_(layer.bias, -limit, limit)


def reset_to_identity(layer: Any) -> None:
    """Sets the scale of a normalisation to one and its shift to zero, where it has them."""
    if layer.weight is not None:
        init.ones_(layer.weight)
    if getattr(layer, "bias", None) is not None:
        init.zeros_(layer.bias)


def settings(layer: Any, names: str = "", **defaults: object) -> str:
    """`name=value` for each of `names`, then for each setting that is not at its default."""
    changed = [name for name, default in defaults.items() if getattr(layer, name) != default]
    return ", ".join(f"{name}={getattr(layer, name)}" for name in [*names.split(), *changed])

"""`torch._foreach_*`: an op applied to each tensor of a list.

An argument that is a list or tuple gives one value for each tensor, and any other serves for all.
The package lists the names that exist; most need no definition here.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import rushlight
from rushlight import Tensor

_METHODS = {"maximum": "clamp_min", "minimum": "clamp_max"}


def _rows(name: str, tensors: Sequence[Any], *others: Any) -> list[tuple[Any, ...]]:
    """The arguments of each call."""
    if not isinstance(tensors, (list, tuple)):
        raise TypeError(f"{name} takes a list of tensors, but got {type(tensors).__name__}")
    if not tensors:
        raise RuntimeError(f"{name}: the list must have at least one tensor")
    columns = [x if isinstance(x, (list, tuple)) else [x] * len(tensors) for x in others]
    for column in columns:
        if len(column) != len(tensors):
            raise RuntimeError(f"{name}: got lists of lengths {len(tensors)} and {len(column)}")
    return list(zip(tensors, *columns))


def _mapped(name: str, op: Callable[..., Tensor]) -> Callable[..., Any]:
    def each(self: Sequence[Tensor], *others: Any, **options: Any) -> Any:
        rows = _rows(name, self, *others, *options.values())
        given = 1 + len(others)
        results = tuple(op(*row[:given], **dict(zip(options, row[given:]))) for row in rows)
        return self if name.endswith("_") else results

    each.__name__ = each.__qualname__ = name
    return each


def _with_factor(name: str, op: Callable[..., Tensor]) -> Callable[..., Any]:
    """The factor of `addcmul` and `addcdiv` may be positional, and a tensor of all the factors."""
    mapped = _mapped(name, op)

    def each(self: Any, tensor1: Any, tensor2: Any, value: Any = 1, *, scalars: Any = None) -> Any:
        factors = value if scalars is None else scalars
        return mapped(
            self,
            tensor1,
            tensor2,
            value=factors.tolist() if isinstance(factors, Tensor) else factors,
        )

    return each


def _foreach_norm(self: Sequence[Tensor], ord: float = 2, dtype: Any = None) -> tuple[Tensor, ...]:
    rows = _rows("_foreach_norm", self)
    return tuple(rushlight.linalg.vector_norm(tensor, ord, dtype=dtype) for (tensor,) in rows)


def _foreach_pow(self: Any, exponent: Any) -> tuple[Tensor, ...]:
    if not isinstance(self, (list, tuple)):
        self = [self] * len(exponent)
    return tuple(rushlight.pow(*row) for row in _rows("_foreach_pow", self, exponent))


def __getattr__(name: str) -> Callable[..., Any]:
    if not name.startswith("_foreach_"):
        raise AttributeError(name)
    method = name.removeprefix("_foreach_")
    stem = method.removesuffix("_")
    method = method.replace(stem, _METHODS.get(stem, stem))

    def op(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return getattr(tensor, method)(*args, **kwargs)

    return (_with_factor if stem in ("addcmul", "addcdiv") else _mapped)(name, op)

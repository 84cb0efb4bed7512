"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from collections import OrderedDict
from typing import TYPE_CHECKING, Any, Self, cast

import rushlight
from rushlight import _C, Tensor
from rushlight._unsupported import unsupported

__all__ = ["Buffer", "Parameter", "UninitializedBuffer", "UninitializedParameter", "is_lazy"]

if TYPE_CHECKING:
    _TensorType = type
else:
    _TensorType = type(Tensor)


class _MarkedType(_TensorType):
    """Counts as instances the tensors that keep their own type and carry the class's `_mark`."""

    def __instancecheck__(cls, instance: object) -> bool:
        if super().__instancecheck__(instance):
            return True
        mark = cls.__dict__.get("_mark")
        return mark is not None and isinstance(instance, Tensor) and getattr(instance, mark, False)


class Parameter(Tensor, metaclass=_MarkedType):
    """A learnable tensor. It shares memory with `data`, and ops on it give plain tensors."""

    _mark = "_is_param"
    __torch_function__ = _C._disabled_torch_function_impl

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        if data is None:
            data = rushlight.empty(0)
        if type(data) is Tensor or type(data) is Parameter:
            return Tensor._make_subclass(cls, data, requires_grad)
        if not isinstance(data, Tensor):
            raise TypeError(f"Parameter takes a Tensor, but got {type(data).__name__}")
        marked = data.detach().requires_grad_(requires_grad)
        if type(marked) is not type(data):
            raise RuntimeError(
                f"a {type(data).__name__} cannot become a Parameter, because its detach() gives "
                f"a {type(marked).__name__}"
            )
        marked._is_param = True
        return cast(Self, marked)

    def __deepcopy__(self, memo: dict[int, Any]) -> Parameter:
        if id(self) not in memo:
            memo[id(self)] = type(self)(self.data.clone(), self.requires_grad)
        return memo[id(self)]

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        from rushlight import _utils

        arguments: tuple[Any, ...] = (self.data, self.requires_grad, OrderedDict())
        if vars(self):
            return _utils._rebuild_parameter_with_state, (*arguments, vars(self))
        return _utils._rebuild_parameter, arguments

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor, metaclass=_MarkedType):
    """State that is not learnt. Unless it is `persistent`, state dicts leave it out."""

    _mark = "_is_buffer"
    __torch_function__ = _C._disabled_torch_function_impl

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        if data is None:
            data = rushlight.empty(0)
        marked = data.detach().requires_grad_(data.requires_grad)
        marked.persistent = persistent
        marked._is_buffer = True
        return cast(Self, marked)


UninitializedParameter = unsupported("nn.parameter.UninitializedParameter", Parameter)
UninitializedBuffer = unsupported("nn.parameter.UninitializedBuffer", Tensor)


def is_lazy(param: object) -> bool:
    return isinstance(param, (UninitializedParameter, UninitializedBuffer))

"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from collections import OrderedDict
from typing import TYPE_CHECKING, Any, Self, cast

import rushlight
from rushlight import _C, Tensor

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


class UninitializedTensorMixin:
    """A tensor with a dtype and a device, but no shape until `materialize` gives it one."""

    cls_to_become: type
    _USABLE = frozenset(
        "__get__ __set__ to type is_floating_point is_complex requires_grad_".split()
    )

    def materialize(self: Any, shape: Any, device: Any = None, dtype: Any = None) -> None:
        """Becomes an ordinary tensor, whose values are yet to be set."""
        self.__class__ = self.cls_to_become
        self.data = rushlight.empty(shape, device=device or self.device, dtype=dtype or self.dtype)

    @property
    def shape(self) -> Any:
        raise RuntimeError("an uninitialized tensor has no shape until its module has been called")

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ not in cls._USABLE:
            raise ValueError(
                f"{func.__name__} cannot take an {cls.__name__}: call its module once first"
            )
        with _C.DisableTorchFunctionSubclass():
            result = func(*args, **(kwargs or {}))
            # A module adopts a converted buffer, but only the data of a converted parameter.
            is_moved = func.__name__ in ("to", "type") and type(result) is Tensor
            return result.as_subclass(cls) if is_moved and cls is UninitializedBuffer else result

    def __reduce_ex__(self: Any, protocol: object) -> tuple[Any, ...]:
        return type(self), (self.requires_grad, self.device, self.dtype)

    def __deepcopy__(self: Any, memo: dict[int, Any]) -> Any:
        return type(self)(self.requires_grad, self.device, self.dtype)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class UninitializedParameter(UninitializedTensorMixin, Parameter):  # type: ignore[override]
    cls_to_become = Parameter

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> Self:
        nothing = rushlight.empty(0, device=device, dtype=dtype)
        return Tensor._make_subclass(cls, nothing, requires_grad)


class UninitializedBuffer(UninitializedTensorMixin, Tensor):  # type: ignore[override]
    cls_to_become = Tensor

    def __new__(
        cls,
        requires_grad: bool = False,
        device: Any = None,
        dtype: Any = None,
        persistent: bool = True,
    ) -> Self:
        nothing = rushlight.empty(0, device=device, dtype=dtype)
        buffer = Tensor._make_subclass(cls, nothing, requires_grad)
        buffer.persistent, buffer._is_buffer = persistent, True
        return buffer


def is_lazy(param: object) -> bool:
    return isinstance(param, UninitializedTensorMixin)

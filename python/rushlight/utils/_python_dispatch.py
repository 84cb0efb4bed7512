"""`__torch_dispatch__`, by which subclasses and modes take over ops below autograd."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from rushlight import _C, _ops
from rushlight._C import Tensor


class _Modes(threading.local):
    def __init__(self) -> None:
        self.stack: list[TorchDispatchMode] = []

    def replace(self, stack: list[TorchDispatchMode]) -> None:
        self.stack = stack
        _C.set_dispatch_mode_active(bool(stack))


_modes = _Modes()


class TorchDispatchMode:
    """Within a `with` statement, every op of this thread that has a kernel goes to the mode."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define __torch_dispatch__")

    def __enter__(self) -> Self:
        _modes.replace([*_modes.stack, self])
        return self

    def __exit__(self, *exception: object) -> None:
        _modes.replace(_modes.stack[:-1])


def _get_current_dispatch_mode() -> TorchDispatchMode | None:
    return _modes.stack[-1] if _modes.stack else None


def _get_current_dispatch_mode_stack() -> list[TorchDispatchMode]:
    return list(_modes.stack)


@contextmanager
def _disable_current_modes() -> Iterator[list[TorchDispatchMode]]:
    stack = _modes.stack
    _modes.replace([])
    try:
        yield stack
    finally:
        _modes.replace(stack)


@contextmanager
def no_dispatch() -> Iterator[None]:
    """Ops go straight to their kernels, whatever the modes and the types of their tensors."""
    outer = _C.set_torch_dispatch_disabled(True)
    try:
        yield
    finally:
        _C.set_torch_dispatch_disabled(outer)


def is_traceable_wrapper_subclass(t: object) -> bool:
    return hasattr(t, "__tensor_flatten__") and hasattr(t, "__tensor_unflatten__")


def _dispatching_types(values: tuple[Any, ...]) -> tuple[type[Tensor], ...]:
    """From left to right, but each before its bases."""
    found: list[type[Tensor]] = []
    for value in values:
        for item in value if isinstance(value, list) else [value]:
            kind = type(item)
            own = isinstance(item, Tensor) and any(
                "__torch_dispatch__" in vars(k) for k in kind.__mro__ if k is not Tensor
            )
            if own and kind not in found:
                bases = (i for i, other in enumerate(found) if issubclass(kind, other))
                found.insert(next(bases, len(found)), kind)
    return tuple(found)


def _intercept(
    description: tuple[Any, str, bool], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """The extension calls this for an op that a mode or an argument wants."""
    func = _ops.overload_for_call(*description, args)
    types = _dispatching_types((*args, *kwargs.values()))
    stack = _modes.stack
    _modes.replace(stack[:-1])
    # `__torch_function__` has had its turn.
    flags = _C.get_torch_function_flags()
    _C.set_torch_function_flags(flags & ~_C.TORCH_FUNCTION_MODE_IS_ACTIVE)
    try:
        handlers: list[Any] = [*stack[-1:], *types]
        for handler in handlers:
            if (
                result := handler.__torch_dispatch__(func, types, args, kwargs)
            ) is not NotImplemented:
                return result
    finally:
        _C.set_torch_function_flags(flags)
        _modes.replace(stack)
    raise TypeError(
        f"no __torch_dispatch__ of {[kind.__name__ for kind in types]} implements {func}"
    )

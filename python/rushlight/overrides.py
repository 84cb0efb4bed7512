"""`__torch_function__`, by which subclasses, tensor-like objects and modes take over ops."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from typing import Any, Self

from rushlight import _C
from rushlight._C import Tensor

has_torch_function = _C.has_torch_function


def has_torch_function_variadic(*objects: object) -> bool:
    return has_torch_function(objects)


has_torch_function_unary = has_torch_function_variadic


def is_tensor_like(inp: object) -> bool:
    return hasattr(type(inp), "__torch_function__")


class _Modes(threading.local):
    def __init__(self) -> None:
        self.stack: list[TorchFunctionMode] = []

    def publish(self) -> None:
        others = _C.get_torch_function_flags() & ~_C.TORCH_FUNCTION_MODE_IS_ACTIVE
        _C.set_torch_function_flags(
            others | (_C.TORCH_FUNCTION_MODE_IS_ACTIVE if self.stack else 0)
        )

    def push(self, mode: TorchFunctionMode) -> None:
        self.stack.append(mode)
        self.publish()

    def pop(self) -> TorchFunctionMode:
        mode = self.stack.pop()
        self.publish()
        return mode


_modes = _Modes()


class TorchFunctionMode:
    """Within a `with` statement, every op of this thread goes to `__torch_function__`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define __torch_function__")

    def __enter__(self) -> Self:
        _modes.push(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _modes.pop()


class DisableTorchFunctionSubclass:
    """Within a `with` statement, ops treat every subclass as a plain tensor."""

    def __enter__(self) -> None:
        self._outer = _C.get_torch_function_flags()
        _C.set_torch_function_flags(self._outer | _C.TORCH_FUNCTION_IGNORE_SUBCLASSES)

    def __exit__(self, *exception: object) -> None:
        _C.set_torch_function_flags(self._outer)


def _as_subclass(result: Any, cls: Any) -> Any:
    if isinstance(result, (tuple, list)):
        return type(result)([_as_subclass(item, cls) for item in result])
    if isinstance(result, Tensor) and not isinstance(result, cls):
        return result.as_subclass(cls)
    return result


def _overriding(arguments: Iterable[Any]) -> list[Any]:
    """One argument of each overriding type, from left to right but each before its bases."""
    found: list[Any] = []
    if _C.get_torch_function_flags() & _C.TORCH_FUNCTION_IGNORE_SUBCLASSES:
        return found
    for argument in arguments:
        kind = type(argument)
        handler = getattr(kind, "__torch_function__", _C._disabled_torch_function_impl)
        is_plain = kind is Tensor or handler is _C._disabled_torch_function_impl
        if not is_plain and kind not in map(type, found):
            bases = (i for i, other in enumerate(found) if issubclass(kind, type(other)))
            found.insert(next(bases, len(found)), argument)
    return found


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Offers a call to the innermost mode, and then to each of `relevant_args` that overrides."""
    candidates = _overriding(relevant_args)
    types = tuple(map(type, candidates))
    if _modes.stack:
        mode = _modes.pop()
        try:
            result = mode.__torch_function__(public_api, types, args, kwargs)
        finally:
            _modes.push(mode)
        if result is not NotImplemented:
            return result
    for candidate in candidates:
        result = candidate.__torch_function__(public_api, types, args, kwargs)
        if result is not NotImplemented:
            return result
    names = [kind.__name__ for kind in types]
    raise TypeError(f"no __torch_function__ of {names} implements {public_api.__name__}")


def _intercept(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The extension calls this for an op that a mode or an argument may want."""
    given = (*args, *kwargs.values())
    relevant = [x for item in given for x in (item if isinstance(item, (tuple, list)) else [item])]
    return handle_torch_function(function, relevant, *args, **kwargs)

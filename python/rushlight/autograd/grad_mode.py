"""Contexts and decorators that turn the recording of gradients on and off, for one thread."""

from __future__ import annotations

from functools import wraps

from rushlight import _C

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator
    from typing import Any, Self

_CO_GENERATOR = 0x20  # As in `inspect`, which is slow to import.


def _is_generator_function(function: Any) -> bool:
    function = getattr(function, "func", function)  # That of a `functools.partial`.
    return bool(getattr(getattr(function, "__code__", None), "co_flags", 0) & _CO_GENERATOR)


class _Mode:
    """A context that can also decorate a function."""

    def __enter__(self) -> None:
        raise NotImplementedError

    def __exit__(self, *exception: object) -> None:
        raise NotImplementedError

    def clone(self) -> Self:
        return type(self)()

    def __call__(self, function: Callable[..., Any]) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self.clone():
                return function(*args, **kwargs)

        def iterate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            """The mode holds while the generator runs, not while it is suspended."""
            inner = function(*args, **kwargs)
            resume, message = inner.send, None
            while True:
                try:
                    with self.clone():
                        item = resume(message)
                except StopIteration as end:
                    return end.value
                try:
                    resume, message = inner.send, (yield item)
                except BaseException as error:
                    resume, message = inner.throw, error

        return wraps(function)(iterate if _is_generator_function(function) else call)


class _FixedGradMode(_Mode):
    _enabled: bool

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        mode = super().__new__(cls)
        return mode if function is None else mode(function)

    def __enter__(self) -> None:
        self.prev = _C.is_grad_enabled()
        _C.set_grad_enabled(self._enabled)

    def __exit__(self, *exception: object) -> None:
        _C.set_grad_enabled(self.prev)


class no_grad(_FixedGradMode):
    """Results do not require gradients, whatever their inputs do."""

    _enabled = False


class enable_grad(_FixedGradMode):
    """Undoes an enclosing `no_grad`."""

    _enabled = True


class set_grad_enabled(_Mode):
    """Takes effect at once, so that it also works as a plain call."""

    def __init__(self, mode: bool) -> None:
        self.mode, self.prev = mode, _C.is_grad_enabled()
        _C.set_grad_enabled(mode)

    def __enter__(self) -> None:
        _C.set_grad_enabled(self.mode)

    def __exit__(self, *exception: object) -> None:
        _C.set_grad_enabled(self.prev)

    def __call__(self, function: Callable[..., Any]) -> Any:
        self.__exit__()
        return super().__call__(function)

    def clone(self) -> Self:
        return type(self)(self.mode)


class inference_mode(_Mode):
    """Like `no_grad`, for code whose results never take part in a backward pass."""

    def __new__(cls, mode: bool | Callable[..., Any] = True) -> Any:
        return cls()(mode) if callable(mode) else super().__new__(cls)

    def __init__(self, mode: bool = True) -> None:
        self.mode = mode

    def __enter__(self) -> None:
        self._outer = _C.is_inference_mode_enabled(), _C.is_grad_enabled()
        _C.set_inference_mode(self.mode)
        _C.set_grad_enabled(not self.mode)

    def __exit__(self, *exception: object) -> None:
        _C.set_inference_mode(self._outer[0])
        _C.set_grad_enabled(self._outer[1])

    def clone(self) -> Self:
        return type(self)(self.mode)

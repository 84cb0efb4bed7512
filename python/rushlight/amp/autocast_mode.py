"""Runs products in a narrow float type, and what needs the precision in float32."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, Self

from rushlight import _C
from rushlight._C import Tensor

_NARROW = (_C.dtypes["bfloat16"], _C.dtypes["float16"])


class _Settings(threading.local):
    caches = True


_settings = _Settings()


def is_autocast_available(device_type: str) -> bool:
    if device_type in ("cpu", "cuda"):
        return True
    from rushlight._plugins.discovery import is_plugin

    return is_plugin(device_type)


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    return is_autocast_available(device_type) and _C.get_autocast(device_type)[0]


def get_autocast_dtype(device_type: str) -> _C.dtype:
    return _C.get_autocast(device_type if is_autocast_available(device_type) else "cuda")[1]


def set_autocast_enabled(device_type: str | bool, enabled: bool | None = None) -> None:
    """A bool alone is for CUDA."""
    if isinstance(device_type, bool) and enabled is None:
        return set_autocast_enabled("cuda", device_type)
    if not isinstance(device_type, str) or enabled is None:
        raise TypeError("set_autocast_enabled takes a device type and a bool")
    _C.set_autocast(device_type, enabled, get_autocast_dtype(device_type))


def set_autocast_dtype(device_type: str, dtype: _C.dtype) -> None:
    _C.set_autocast(device_type, is_autocast_enabled(device_type), dtype)


def is_autocast_cache_enabled() -> bool:
    return _settings.caches


def set_autocast_cache_enabled(enabled: bool) -> None:
    _settings.caches = enabled


def clear_autocast_cache() -> None:
    _C.set_autocast_caching(_C.set_autocast_caching(False))


set_autocast_cpu_dtype = partial(set_autocast_dtype, "cpu")
set_autocast_cpu_enabled = partial(set_autocast_enabled, "cpu")
set_autocast_gpu_dtype = partial(set_autocast_dtype, "cuda")
get_autocast_cpu_dtype = partial(get_autocast_dtype, "cpu")
get_autocast_gpu_dtype = partial(get_autocast_dtype, "cuda")
is_autocast_cpu_enabled = partial(is_autocast_enabled, "cpu")


class autocast:
    """A context or decorator, for the ops of this thread on one type of device."""

    def __init__(
        self,
        device_type: str,
        dtype: _C.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if not isinstance(device_type, str):
            raise ValueError(f"device_type must be a string, but is {device_type!r}")
        self.device = _C.device(device_type).type
        if enabled and not is_autocast_available(self.device):
            raise RuntimeError(f"autocast does not support the device type {device_type!r}")
        self.fast_dtype = dtype or get_autocast_dtype(self.device)
        if enabled and self.device == "cpu" and self.fast_dtype not in _NARROW:
            warnings.warn(
                f"autocast is off: on the CPU it cannot use {self.fast_dtype}", stacklevel=2
            )
            enabled = False
        self._enabled = bool(enabled)
        self._cache_enabled = _settings.caches if cache_enabled is None else bool(cache_enabled)
        self._outer: list[tuple[bool, _C.dtype, bool, bool]] = []

    def __enter__(self) -> Self:
        if is_autocast_available(self.device):
            enabled, dtype = _C.get_autocast(self.device)
            _C.set_autocast(self.device, self._enabled, self.fast_dtype)
            caching = _C.set_autocast_caching(self._cache_enabled)
            self._outer.append((enabled, dtype, caching, _settings.caches))
            _settings.caches = self._cache_enabled
        return self

    def __exit__(self, *exception: object) -> None:
        if is_autocast_available(self.device):
            enabled, dtype, caching, _settings.caches = self._outer.pop()
            _C.set_autocast(self.device, enabled, dtype)
            _C.set_autocast_caching(caching)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with autocast(self.device, self.fast_dtype, self._enabled, self._cache_enabled):
                return function(*args, **kwargs)

        return call


def _cast(value: Any, device_type: str, dtype: _C.dtype) -> Any:
    """`value` with the tensors in it converted, as autocast would convert them."""
    from rushlight.utils._pytree import tree_map_only

    def converted(tensor: Tensor) -> Tensor:
        is_eligible = tensor.is_floating_point() and tensor.itemsize < 8
        return tensor.to(dtype) if is_eligible and tensor.device.type == device_type else tensor

    return tree_map_only(Tensor, converted, value)


def custom_fwd(fwd: Any = None, *, device_type: str, cast_inputs: _C.dtype | None = None) -> Any:
    """Decorates the `forward` of a Function, whose `backward` then takes `custom_bwd`.

    With `cast_inputs`, under autocast its float inputs are converted and it runs with autocast off.
    """
    if fwd is None:
        return partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        enabled = is_autocast_enabled(device_type)
        ctx._autocast = get_autocast_dtype(device_type), enabled and cast_inputs is None
        if enabled and cast_inputs is not None:
            args, kwargs = _cast((args, kwargs), device_type, cast_inputs)
        with autocast(device_type, *ctx._autocast):
            return fwd(ctx, *args, **kwargs)

    return forward


def custom_bwd(bwd: Any = None, *, device_type: str) -> Any:
    """Runs `backward` under the autocast setting that `forward` had."""
    if bwd is None:
        return partial(custom_bwd, device_type=device_type)

    @wraps(bwd)
    def backward(ctx: Any, *gradients: Any) -> Any:
        with autocast(device_type, *ctx._autocast):
            return bwd(ctx, *gradients)

    return backward

"""Automatic mixed precision. It cannot be turned on; code that turns it off or asks runs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, Self

from rushlight import _C
from rushlight._unsupported import refuse
from rushlight.amp.grad_scaler import GradScaler as GradScaler


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    return False


def get_autocast_dtype(device_type: str) -> _C.dtype:
    return _C.dtypes["bfloat16" if device_type == "cpu" else "float16"]


class autocast:
    """A context or decorator. Entering it raises unless `enabled` is False."""

    def __init__(
        self,
        device_type: str,
        dtype: _C.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if not isinstance(device_type, str):
            raise ValueError(f"device_type must be a string, but is {device_type!r}")
        self.device, self._enabled = device_type, enabled
        self.fast_dtype = dtype or get_autocast_dtype(device_type)

    def __enter__(self) -> Self:
        if self._enabled:
            refuse("torch.autocast(enabled=True)")
        return self

    def __exit__(self, *exception: object) -> None:
        return None

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return call


def custom_fwd(fwd: Any = None, *, device_type: str, cast_inputs: _C.dtype | None = None) -> Any:
    """Has an effect only under autocast."""
    return partial(custom_fwd, device_type=device_type) if fwd is None else fwd


def custom_bwd(bwd: Any = None, *, device_type: str) -> Any:
    """Has an effect only under autocast."""
    return partial(custom_bwd, device_type=device_type) if bwd is None else bwd

"""Process-wide settings for exactness, warnings and threads."""

from __future__ import annotations

from rushlight import _C
from rushlight.backends.cuda import matmul

_PRECISIONS = ("highest", "high", "medium")
_precision = "high"  # Reported while TF32 is allowed.
_DEBUG_MODES = ("default", "warn", "error")
_deterministic = _warn_only = _warn_always = False
_interop_threads = 1


def set_float32_matmul_precision(precision: str) -> None:
    """Anything but "highest" lets a GPU round the operands of float32 products to TF32."""
    global _precision
    if precision not in _PRECISIONS:
        raise RuntimeError(f"precision must be one of {_PRECISIONS}, but is {precision!r}")
    matmul.allow_tf32 = precision != "highest"
    _precision = precision if matmul.allow_tf32 else "high"


def get_float32_matmul_precision() -> str:
    return _precision if matmul.allow_tf32 else "highest"


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Makes results the same in every run, with any number of threads and in any batch.

    Every op can do that, so none raises, and `warn_only` has nothing to warn of.
    """
    global _deterministic, _warn_only
    if not isinstance(mode, bool):
        raise TypeError(f"mode must be a bool, but is {mode!r}")
    _C.set_deterministic(mode)
    _deterministic, _warn_only = mode, warn_only


def are_deterministic_algorithms_enabled() -> bool:
    return _deterministic


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    return _warn_only


def set_deterministic_debug_mode(debug_mode: int | str) -> None:
    if not isinstance(debug_mode, (int, str)):
        raise TypeError(f"debug_mode must be an int or a str, but is {debug_mode!r}")
    if debug_mode not in (*_DEBUG_MODES, 0, 1, 2):
        raise RuntimeError(f"debug_mode must be one of {_DEBUG_MODES}, but is {debug_mode!r}")
    level = _DEBUG_MODES.index(debug_mode) if isinstance(debug_mode, str) else debug_mode
    use_deterministic_algorithms(level > 0, warn_only=level == 1)


def get_deterministic_debug_mode() -> int:
    return (1 if _warn_only else 2) if _deterministic else 0


def set_flush_denormal(mode: bool) -> bool:
    """Returns False, which says that denormal numbers cannot be flushed to zero."""
    return False


def set_warn_always(b: bool, /) -> None:
    """No warning of ours is limited to once a process, so Python's filters alone decide."""
    global _warn_always
    _warn_always = b


def is_warn_always_enabled() -> bool:
    return _warn_always


def set_num_interop_threads(threads: int, /) -> None:
    """An upper limit, which always holds: ops run on the thread that calls them."""
    global _interop_threads
    if threads <= 0:
        raise RuntimeError(f"the number of threads must be positive, but is {threads}")
    _interop_threads = threads


def get_num_interop_threads() -> int:
    return _interop_threads

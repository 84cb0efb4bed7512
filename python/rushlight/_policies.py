"""Process-wide settings that trade exactness for speed."""

from __future__ import annotations

from rushlight._unsupported import refuse
from rushlight.backends.cuda import matmul

_PRECISIONS = ("highest", "high", "medium")
_precision = "high"  # Reported while TF32 is allowed.


def set_float32_matmul_precision(precision: str) -> None:
    """Permits coarser products. Ours stay in float32, which every setting allows."""
    global _precision
    if precision not in _PRECISIONS:
        raise RuntimeError(f"precision must be one of {_PRECISIONS}, but is {precision!r}")
    matmul.allow_tf32 = precision != "highest"
    _precision = precision if matmul.allow_tf32 else "high"


def get_float32_matmul_precision() -> str:
    return _precision if matmul.allow_tf32 else "highest"


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    if mode:
        refuse("torch.use_deterministic_algorithms(True)")


def are_deterministic_algorithms_enabled() -> bool:
    return False

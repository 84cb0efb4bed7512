"""The ranges of the number types."""

from __future__ import annotations

import math
from functools import cache

from rushlight import _C

# Bits of exponent and of mantissa.
_FLOAT_FIELDS = {
    "float64": (11, 52),
    "float32": (8, 23),
    "float16": (5, 10),
    "bfloat16": (8, 7),
    "float8_e4m3fn": (4, 3),
    "float8_e5m2": (5, 2),
}
_PARTS = {"complex128": "float64", "complex64": "float32", "complex32": "float16"}


def _name(dtype: object) -> str:
    if not isinstance(dtype, _C.dtype):
        raise TypeError(f"expected a torch.dtype, but got {dtype!r}")
    return str(dtype).removeprefix("torch.")


class _Limits:
    dtype: str

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"'{name}' is read-only")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Limits) and other.dtype == self.dtype

    def __hash__(self) -> int:
        return hash(self.dtype)


class finfo(_Limits):
    """The limits of a floating-point type, or of the parts of a complex one."""

    bits: int
    eps: float
    max: float
    min: float
    resolution: float
    smallest_normal: float
    tiny: float

    def __new__(cls, type: _C.dtype | type[float] | None = None) -> finfo:
        chosen: object = type or _C.get_default_dtype()
        return cls._of(chosen)

    @classmethod
    @cache  # Models ask for the least value at every step.
    def _of(cls, type: object) -> finfo:
        self = object.__new__(cls)
        name = "float64" if type is float else _name(type)
        name = _PARTS.get(name, name)
        if name not in _FLOAT_FIELDS:
            raise TypeError(f"finfo takes a floating-point dtype, but got {type}; use iinfo")
        exponent, mantissa = _FLOAT_FIELDS[name]
        bias, eps = 2 ** (exponent - 1) - 1, 2.0**-mantissa
        # A type without infinities uses its top exponent for numbers, all but one pattern.
        largest = math.ldexp(4 - 4 * eps if name.endswith("fn") else 2 - eps, bias)
        vars(self).update(
            dtype=name,
            bits=1 + exponent + mantissa,
            eps=eps,
            max=largest,
            min=-largest,
            resolution=10.0 ** -int(mantissa * math.log10(2)),
            smallest_normal=2.0 ** (1 - bias),
            tiny=2.0 ** (1 - bias),
        )
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return finfo, (_C.dtypes[self.dtype],)

    def __repr__(self) -> str:
        names = ("resolution", "min", "max", "eps", "smallest_normal", "tiny")
        fields = ", ".join(f"{name}={getattr(self, name):g}" for name in names)
        return f"finfo({fields}, dtype={self.dtype})"


class iinfo(_Limits):
    """The limits of an integer type."""

    bits: int
    max: int
    min: int

    def __init__(self, type: _C.dtype | type[int]) -> None:
        name = "int64" if type is int else _name(type)
        sign, _, width = name.partition("int")
        if not width:
            raise TypeError(f"iinfo takes an integer dtype, but got {type}")
        bits = int(width)
        least = 0 if sign == "u" else -(2 ** (bits - 1))
        vars(self).update(dtype=name, bits=bits, min=least, max=least + 2**bits - 1)

    def __repr__(self) -> str:
        return f"iinfo(min={self.min:g}, max={self.max:g}, dtype={self.dtype})"

"""Comparison of tensors in tests."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import rushlight
from rushlight import Tensor

# Relative and absolute. The other dtypes must match exactly.
_TOLERANCES = {
    rushlight.float16: (1e-3, 1e-5),
    rushlight.bfloat16: (1.6e-2, 1e-5),
    rushlight.float32: (1.3e-6, 1e-5),
    rushlight.float64: (1e-7, 1e-7),
    rushlight.complex32: (1e-3, 1e-5),
    rushlight.complex64: (1.3e-6, 1e-5),
    rushlight.complex128: (1e-7, 1e-7),
}


def _as_tensor(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value.detach()
    dtype = next((kind for kind in (float, complex) if isinstance(value, kind)), None)
    return rushlight.as_tensor(value, dtype=dtype, device="cpu")


def _pairs(actual: Any, expected: Any, path: str) -> Iterator[tuple[str, Tensor, Tensor]]:
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        if set(actual) != set(expected):
            raise AssertionError(f"the keys{path} differ: {set(actual) ^ set(expected)}")
        for key in actual:
            yield from _pairs(actual[key], expected[key], f"{path}[{key!r}]")
    elif isinstance(actual, Sequence) and isinstance(expected, Sequence):
        if isinstance(actual, str):
            raise TypeError("strings cannot be compared for closeness")
        if len(actual) != len(expected):
            raise AssertionError(f"the lengths{path} differ: {len(actual)} and {len(expected)}")
        for index, pair in enumerate(zip(actual, expected)):
            yield from _pairs(pair[0], pair[1], f"{path}[{index}]")
    elif actual is None or expected is None:
        if actual is not expected:
            raise AssertionError(f"only one of the values{path} is None")
    else:
        yield path, _as_tensor(actual), _as_tensor(expected)


def _difference(a: Tensor, b: Tensor, rtol: float, atol: float, equal_nan: bool) -> str | None:
    a, b = a.cpu(), b.cpu()
    agree = a == b
    if not (a.is_complex() or b.is_complex()):
        a, b = a.double(), b.double()
    gap = (a - b).abs()
    if rtol or atol:
        agree |= (gap <= atol + rtol * b.abs()) & (gap < rushlight.inf)
    if equal_nan:
        agree |= (a != a) & (b != b)
    if agree.all():
        return None
    return (
        f"{(~agree).sum().item()} of {a.numel()} elements differ, by as much as "
        f"{gap.masked_fill(agree, 0).max().item()}, with rtol={rtol} and atol={atol}"
    )


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raises unless `|actual - expected| <= atol + rtol * |expected|` everywhere."""
    if (rtol is None) != (atol is None):
        raise ValueError("give both rtol and atol, or neither")
    if not allow_subclasses and type(actual) is not type(expected):
        raise TypeError(f"the types differ: {type(actual)} and {type(expected)}")
    for path, a, b in _pairs(actual, expected, ""):
        properties = [
            ("shapes", a.shape, b.shape, True),
            ("devices", a.device, b.device, check_device),
            ("dtypes", a.dtype, b.dtype, check_dtype),
            ("strides", a.stride(), b.stride(), check_stride),
        ]
        unlike = (f"the {n} differ: {x} and {y}" for n, x, y, on in properties if on and x != y)
        relative, absolute = max(_TOLERANCES.get(x.dtype, (0.0, 0.0)) for x in (a, b))
        if rtol is not None and atol is not None:
            relative, absolute = rtol, atol
        if problem := next(unlike, None) or _difference(a, b, relative, absolute, equal_nan):
            text = f"Tensors{path} are not close: {problem}"
            raise AssertionError(msg(text) if callable(msg) else msg or text)

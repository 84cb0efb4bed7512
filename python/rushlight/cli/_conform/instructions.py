"""The instructions of the IR, in Triton kernels, against its interpreter."""

import array
import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import rushlight
from rushlight.cli._conform import kernels
from rushlight.cli._conform.compare import Check, difference, noise, require_none
from rushlight.triton import knobs

_ROW = 256
_INTEGERS = "int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()


def _both_ways(
    kernel: Any, grid: tuple[int, ...], tensors: Sequence[Any], device: Any
) -> list[tuple[Any, Any]]:
    """Each tensor after a run on `device`, and after one in the interpreter."""
    runs = []
    for place, interpret in (device, False), ("cpu", True):
        runs.append([tensor.to(place, copy=True) for tensor in tensors])
        with knobs.runtime.scope():
            knobs.runtime.interpret = interpret
            kernel[grid](*runs[-1])
    return [(actual.cpu(), expected) for actual, expected in zip(*runs)]


def _edges(dtype: Any) -> list[Any]:
    """16 values, with those at which instructions tend to go wrong."""
    if dtype == rushlight.bool:
        return [False, True] * 8
    if dtype.is_floating_point:
        limits = rushlight.finfo(dtype)
        plain = [
            0.0,
            -0.0,
            1.0,
            -1.5,
            0.3,
            2.5,
            -300.7,
            2.0**31,
            -(2.0**63),
            2.0**64,
            1 + limits.eps,
        ]
        return [*plain, limits.max, limits.tiny / 2, math.inf, -math.inf, math.nan]
    low, high, bits = rushlight.iinfo(dtype).min, rushlight.iinfo(dtype).max, 8 * dtype.itemsize
    near_zero = [-1, -2, -7] if low else [high // 2, high // 2 + 1, high - 6]
    return [*near_zero, 0, 1, 2, 3, 7, 100, bits - 1, bits, bits + 1, low, low + 1, high - 1, high]


def _tensor(values: Sequence[Any], dtype: Any) -> Any:
    if dtype == rushlight.uint64:
        return rushlight.frombuffer(array.array("Q", values), dtype=dtype)
    return rushlight.tensor(values, dtype=dtype)


def _row_difference(
    name: str, actual: Any, expected: Any, rtol: float, inputs: Sequence[Any]
) -> str:
    if rtol:
        return difference(actual, expected, rtol, 2 * rushlight.finfo(actual.dtype).tiny, inputs)
    problem = difference(actual, expected, inputs=inputs)
    # The IR lets a minimum or maximum choose either zero.
    if not problem and actual.dtype.is_floating_point and name[:3] not in ("min", "max"):
        signs, wanted = (x.signbit() & (x == 0) for x in (actual, expected))
        problem = difference(signs, wanted, inputs=inputs) and "a zero has the wrong sign"
    return problem


def _rows(
    kernel: Any, inputs: Sequence[Any], outputs: dict[str, Any], device: Any, rtol: float = 0
) -> None:
    """`outputs` has the names of the rows of each output, and its dtype."""
    empty = [rushlight.zeros(len(names.split()), _ROW, dtype=t) for names, t in outputs.items()]
    results = _both_ways(kernel, (1,), [*inputs, *empty], device)[len(inputs) :]
    require_none(
        (name, _row_difference(name, row, reference, rtol, inputs))
        for names, (actual, expected) in zip(outputs, results)
        for name, row, reference in zip(names.split(), actual, expected)
    )


def _elementwise(name: str, device: Any) -> None:
    dtype = getattr(rushlight, name)
    pairs = zip(*itertools.product(_edges(dtype), repeat=2))
    inputs = [_tensor(values, dtype) for values in pairs]
    own = kernels.OF_FLOATS if dtype.is_floating_point else kernels.OF_INTEGERS
    outputs = {
        kernels.OF_BOOLS if dtype == rushlight.bool else own: dtype,
        kernels.TO_INTEGERS: rushlight.int64,
        kernels.TO_FLOATS: rushlight.float64,
    }
    _rows(kernels.elementwise, inputs, outputs, device)


def _math(name: str, device: Any) -> None:
    dtype = getattr(rushlight, name)
    special = rushlight.tensor([0.0, 1.0, -1.0, 2.0, 1e-20, math.inf, -math.inf, math.nan])
    x = rushlight.cat([special, noise(_ROW - 40), 20 * noise(32, seed=1)]).to(dtype)
    # OpenCL allows up to 16 units of the last place, the most of the languages for kernels.
    rtol = 16 * rushlight.finfo(dtype).eps
    _rows(kernels.functions, [x, x.roll(1)], {kernels.FUNCTIONS: dtype}, device, rtol)


def _whole(kernel: Any, grid: tuple[int, ...], dtypes: str, device: Any) -> None:
    """For kernels from small whole numbers, whose sums are exact in any order, to rows."""
    source, result = (getattr(rushlight, name) for name in dtypes.split())
    numbers = (2 * noise(4096)).round().clamp(-3, 3).to(source)
    names = kernels.ROWS[kernel].split()
    empty = rushlight.zeros(len(names), 1024, dtype=result)
    actual, expected = _both_ways(kernel, grid, [numbers, empty], device)[1]
    require_none((name, difference(*rows)) for name, *rows in zip(names, actual, expected))


CHECKS: dict[str, Check] = {
    **{
        f"elementwise.{name}": partial(_elementwise, name)
        for name in ["bool", *_INTEGERS, "float16", "bfloat16", "float32", "float64"]
    },
    **{f"math.{name}": partial(_math, name) for name in ("float32", "float64")},
    **{
        f"atomic.{name}": partial(_whole, kernels.atomics, (7,), f"{name} {name}")
        for name in ("int32", "int64", "float16", "float32")
    },
    **{
        f"dot.{name}": partial(_whole, kernels.dot, (1,), f"{name} float32")
        for name in ("int8", "float16", "float32")
    },
    "program.grid": partial(_whole, kernels.grid, (5, 3, 2), "int32 int32"),
    "program.control": partial(_whole, kernels.control, (4,), "int32 int32"),
    "program.rearrange": partial(_whole, kernels.rearrange, (1,), "int16 int16"),
    "program.combine": partial(_whole, kernels.combine, (1,), "float32 float32"),
}

"""NumPy's arrays and scalars in a checkpoint that is not trusted.

NumPy's own constructors would take bytes for the addresses of objects. These stand in for them, and
make only numbers, text and times.
"""

from __future__ import annotations

import math
import operator
import pickle
import sys
from typing import Any, NoReturn


def _refuse(what: str) -> NoReturn:
    raise pickle.UnpicklingError(
        f"the checkpoint holds {what}. If you trust it, load it with weights_only=False."
    )


def _plain(kind: Any) -> Any:
    import numpy

    if not isinstance(kind, numpy.dtype) or kind.kind not in "biufcSUmM":
        _refuse(f"NumPy data of type {kind}")
    return kind


def _dtype(code: str, align: bool = False, copy: bool = True) -> Any:
    import numpy

    if not isinstance(code, str):
        _refuse("a NumPy dtype without a name")
    return _plain(numpy.dtype(code, False, True))


def _ndarray(*arguments: object) -> NoReturn:
    """A pickled array only passes its class to `_reconstruct`."""
    _refuse("a call of numpy.ndarray")


def _reconstruct(kind: object, shape: object, code: object) -> Any:
    import numpy

    if kind is not _ndarray and kind is not numpy.ndarray:
        _refuse("an array of a class other than numpy.ndarray")
    return numpy.empty(0, "b")


def _frombuffer(data: Any, kind: Any, shape: Any, order: Any, axis_order: Any = None) -> Any:
    import numpy

    flat = numpy.frombuffer(bytearray(data), _plain(kind))
    if axis_order is not None:
        return flat.reshape(shape).transpose(axis_order)
    return flat.reshape(shape, order=order)


def _scalar(kind: Any, data: Any) -> Any:
    if not _plain(kind).itemsize:
        return kind.type()
    return _frombuffer(data.encode("latin1") if isinstance(data, str) else data, kind, 1, "C")[0]


STAND_INS = {"numpy.dtype": _dtype, "numpy.ndarray": _ndarray} | {
    f"numpy.{core}.{path}": function
    for core in ("core", "_core")
    for path, function in [
        ("multiarray._reconstruct", _reconstruct),
        ("multiarray.scalar", _scalar),
        ("numeric._frombuffer", _frombuffer),
    ]
}


def _dtype_state(target: Any, state: Any) -> Any:
    """A file chooses only the byte order, the unit of a time and the metadata."""
    own = target.__reduce__()[2]
    if state[2:5] != own[2:5]:
        _refuse("a NumPy dtype with fields")
    if target.kind in "mM":
        metadata, unit = state[8]
        extra: tuple[Any, ...] = ((None if metadata is None else dict(metadata), tuple(unit)),)
    else:
        extra = tuple(dict(metadata) for metadata in state[8:9] if metadata is not None)
    return (4 if extra else 3, state[1], *own[2:8], *extra)


def _array_state(state: Any) -> Any:
    """NumPy allocates for the shape before it looks at the data."""
    *_, shape, kind, _, data = state
    # NumPy refuses more than 64 dimensions, but overflows on large sizes even if one is 0.
    sizes = [operator.index(size) for size in shape[:64]]
    room = math.prod(size or 1 for size in sizes) * max(_plain(kind).itemsize, 1)
    if not 0 < room <= sys.maxsize or math.prod(sizes) * kind.itemsize != len(data):
        raise ValueError(f"an array of shape {sizes} has {len(data)} bytes")
    return state


def checked_state(target: Any, state: Any) -> Any:
    """What `target` may be given as its state."""
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(target, numpy.dtype):
        return _dtype_state(target, state)
    if numpy is not None and type(target) is numpy.ndarray:
        return _array_state(state)
    return state

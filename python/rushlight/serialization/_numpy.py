"""NumPy's arrays and scalars in a checkpoint that is not trusted.

NumPy's own constructors would take bytes for the addresses of objects. These stand in for them, and
make only numbers, text and times.
"""

from __future__ import annotations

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


def checked_state(target: Any, state: Any) -> Any:
    """What `target` may be given as its state: for a dtype, a byte order and a unit of time."""
    numpy = sys.modules.get("numpy")
    if numpy is None or not isinstance(target, numpy.dtype):
        return state
    layout = target.__reduce__()[2][2:8]
    if state[2:5] != layout[:3]:
        _refuse("a NumPy dtype with fields")
    return (*state[:2], *layout, *state[8:])

"""DLPack capsules that are made by hand, field by field."""

import ctypes
import math
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_void_p, py_object

Deleter = ctypes.CFUNCTYPE(None, c_void_p)


class Managed(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32), ("minor", ctypes.c_uint32), ("context", c_void_p),
        ("deleter", Deleter), ("flags", ctypes.c_uint64), ("data", c_void_p),
        ("device_type", c_int32), ("device_id", c_int32), ("rank", c_int32),
        ("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("offset", ctypes.c_uint64),
    )  # fmt: skip


def python_function(name, *types):
    return ctypes.PYFUNCTYPE(*types)((name, ctypes.pythonapi))


make_capsule = python_function("PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
open_capsule = python_function("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
NAME = b"dltensor_versioned"
kept = []  # A deleter may be called at any time.


def numbers(*values):
    return (c_int64 * len(values))(*values)


def handmade(array, sizes, **fields):
    """A capsule of float32 unless `fields` say otherwise, and a list of its deleter's calls."""
    calls = []
    steps = [math.prod(sizes[i + 1 :]) % 2**62 for i in range(len(sizes))]
    managed = Managed(
        1, 3, None, Deleter(calls.append), 0, array.ctypes.data, 1, 0, len(sizes), 2, 32, 1,
        numbers(*sizes), numbers(*steps),
    )  # fmt: skip
    for name, value in fields.items():
        setattr(managed, name, value)
    kept.append((managed, array))
    return make_capsule(ctypes.addressof(managed), NAME, None), calls

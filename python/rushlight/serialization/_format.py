"""What reading and writing a checkpoint share.

A checkpoint is a zip file with one folder. In it `data.pkl` pickles the object, referring to each
storage by a key, and `data/<key>` holds that storage's bytes.
"""

from __future__ import annotations

import ctypes

from rushlight._C import UntypedStorage

LOCAL_HEADER_BYTES = 30  # Of a zip entry, before its name and its extra field.


def renamed(module: str, old: str, new: str) -> str:
    """`module`, moved to the package `new` if it is in `old`."""
    package, dot, rest = module.partition(".")
    return new + dot + rest if package == old else module


def bytes_of(storage: UntypedStorage) -> memoryview:
    """The memory of a CPU storage, valid for as long as the caller keeps the storage."""
    if not storage.nbytes():
        return memoryview(bytearray())
    return memoryview((ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())).cast("B")

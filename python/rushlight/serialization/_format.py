"""What reading and writing a checkpoint share.

A checkpoint is a zip file with one folder. In it `data.pkl` pickles the object, referring to each
storage by a key, and `data/<key>` holds that storage's bytes.

The legacy format, from before PyTorch 1.6, is five pickles: a magic number, a version, facts about
the machine, the object, and the keys. Each storage follows, after its number of elements.
"""

from __future__ import annotations

from rushlight import _C
from rushlight._C import UntypedStorage

LOCAL_HEADER_BYTES = 30  # Of a zip entry, before its name and its extra field.
LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
LEGACY_VERSION = 1001


def renamed(module: str, old: str, new: str) -> str:
    """`module`, moved to the package `new` if it is in `old`."""
    package, dot, rest = module.partition(".")
    return new + dot + rest if package == old else module


def _get_layout(name: str) -> _C.layout:
    """Stored files name this function, as a member of the package."""
    if not isinstance(layout := getattr(_C, name.removeprefix("torch."), None), _C.layout):
        raise ValueError(f"there is no layout named {name!r}")
    return layout


_get_layout.__module__ = "rushlight.serialization"


def bytes_of(storage: UntypedStorage) -> memoryview:
    """The memory of a CPU storage."""
    return memoryview(storage if storage.nbytes() else bytearray())

"""Aliases for annotations."""

import os
from typing import IO

from rushlight import _C

_device, _dtype, _size = _C.device, _C.dtype, _C.Size | list[int] | tuple[int, ...]
Number = int | float | bool
Device = _C.device | str | int | None
FileLike = str | os.PathLike[str] | IO[bytes]

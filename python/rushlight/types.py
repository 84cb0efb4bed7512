"""Aliases for annotations."""

import os
from typing import IO

from rushlight import _C

Number = int | float | bool
Device = _C.device | str | int | None
FileLike = str | os.PathLike[str] | IO[bytes]

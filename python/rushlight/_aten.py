"""The C++ operators under their schema names, for the Python layers that are built on them."""

from __future__ import annotations

from rushlight import _C
from rushlight._unsupported import unsupported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Operators:
    """A layer may name an operator that is not defined; calling it raises with that name."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        operator = _C.operators.get(name) or unsupported(f"ops.aten.{name}")
        setattr(self, name, operator)
        return operator


aten: Any = _Operators()

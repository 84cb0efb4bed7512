"""How a schedule that is given as a callable goes into a state dict."""

from __future__ import annotations

from types import FunctionType
from typing import Any


def saved_attributes(function: Any) -> dict[str, Any] | None:
    """A callable object's attributes are saved. A plain function cannot be."""
    if function is None or isinstance(function, FunctionType):
        return None
    return dict(getattr(function, "__dict__", {}))


def restore_attributes(function: Any, saved: dict[str, Any] | None) -> None:
    if saved:
        vars(function).update(saved)

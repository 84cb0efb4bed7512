"""Moving a batch to page-locked memory."""

from __future__ import annotations

from typing import Any

from rushlight.utils.data._utils.containers import map_members


def pin_memory(data: Any, device: Any = None) -> Any:
    """Pins each tensor in `data`, and whatever else has a `pin_memory` method."""
    if hasattr(data, "pin_memory"):
        return data.pin_memory()
    if type(data) is tuple:
        return tuple(map(pin_memory, data))
    return map_members(pin_memory, data)

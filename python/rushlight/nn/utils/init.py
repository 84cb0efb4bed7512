"""Modules without initial values."""

from __future__ import annotations

import inspect
from typing import Any

from rushlight.nn.modules.module import Module


def skip_init(module_cls: type[Module], *args: Any, **kwargs: Any) -> Any:
    """Builds the module on the meta device, and then gives it memory that holds anything."""
    if not issubclass(module_cls, Module):
        raise RuntimeError(f"skip_init takes a class of modules, but got {module_cls}")
    accepted = inspect.signature(module_cls).parameters.values()
    if not any(each.name == "device" or each.kind is each.VAR_KEYWORD for each in accepted):
        raise RuntimeError(f"skip_init: {module_cls.__name__} takes no device")
    hollow = module_cls(*args, **kwargs | {"device": "meta"})
    return hollow.to_empty(device=kwargs.get("device", "cpu"))

"""Devices that other packages add. This file serves those that are loaded, and looks for none."""

from __future__ import annotations

from rushlight import _C

_seed: int | None = None


def open_devices() -> list[_C.device]:
    """The devices of plug-ins that are in use."""
    return [
        each for kind in _C.plugin_device_types() for each in _all(kind) if _C.is_device_open(each)
    ]


def _all(kind: str) -> list[_C.device]:
    """All that there could be: counting them would start the plug-in's driver."""
    return [_C.device(kind, index) for index in range(_C.most_devices_of_a_type())]


def manual_seed_all(seed: int) -> None:
    """Also holds for the plug-ins that are loaded later."""
    global _seed
    _seed = seed
    for kind in _C.plugin_device_types():
        apply_seed(kind)


def apply_seed(kind: str) -> None:
    if _seed is not None:
        for device in _all(kind):
            _C.default_generator(device).manual_seed(_seed)

"""The device on which factories put a tensor when they are given none. Each thread has its own."""

from __future__ import annotations

from _thread import _local

from rushlight import _C


class _Scopes(_local):
    def __init__(self) -> None:
        # What each open `with device:` restores. The first entry is the default outside them all.
        self.outer: list[_C.device] = []


_scopes = _Scopes()


def get_default_device() -> _C.device:
    device = _C.get_default_device()
    is_accelerator = device.type in ("cuda", *_C.plugin_device_types())
    return _C.resolve_device(device) if is_accelerator else device


def set_default_device(device: _C.device | str | int | None) -> None:
    """None means the CPU. An open `with device:` still comes first."""
    chosen = _C.device("cpu" if device is None else device)
    if _scopes.outer:
        _scopes.outer[0] = chosen
    else:
        _C.set_default_device(chosen)


class DeviceMethods:
    """What `torch.device` gets from Python."""

    def __enter__(self) -> DeviceMethods:
        _scopes.outer.append(_C.get_default_device())
        _C.set_default_device(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _C.set_default_device(_scopes.outer.pop())

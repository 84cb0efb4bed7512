"""The accelerator, which is always CUDA, for code that names no kind of device."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType
from typing import Any

from rushlight import _C, cuda
from rushlight._lazy import lazy_attributes

__getattr__, __dir__ = lazy_attributes(__name__, "", {".cuda.graphs": "Graph"})

is_available = cuda.is_available
device_count = cuda.device_count
current_device_index = current_device_idx = cuda.current_device
set_device_index = set_device_idx = cuda.set_device
synchronize = cuda.synchronize
empty_cache = cuda.empty_cache
memory_allocated = cuda.memory_allocated
memory_reserved = cuda.memory_reserved
max_memory_allocated = cuda.max_memory_allocated
max_memory_reserved = cuda.max_memory_reserved
reset_peak_memory_stats = cuda.reset_peak_memory_stats
reset_accumulated_memory_stats = cuda.reset_accumulated_memory_stats
memory_stats = cuda.memory_stats
get_memory_info = cuda.mem_get_info
empty_host_cache = _C.empty_pinned_cache
current_stream = cuda.current_stream
set_stream = cuda.set_stream


def current_accelerator(check_available: bool = False) -> _C.device | None:
    """None without a GPU, as in a build of PyTorch for the CPU alone."""
    return _C.device("cuda") if is_available() else None


def _get_accelerator(check: bool = False) -> _C.device:
    return current_accelerator() or _C.device("cpu")


def get_device_module(device: _C.device | str | None = None) -> ModuleType:
    """`torch.cuda`, `torch.cpu` or a plug-in's; for None, the first if there is a GPU."""
    if not isinstance(device, (_C.device, str, type(None))):
        raise RuntimeError(f"expected a device, its name or None, but got {device!r}")
    kind = _C.device(device or current_accelerator() or "cpu").type
    if kind in _C.plugin_device_types():
        module: ModuleType = getattr(import_module("rushlight"), kind)
        return module
    if kind not in ("cpu", "cuda"):
        raise RuntimeError(f"there is no module for the {kind} device")
    return import_module(f"rushlight.{kind}")


def device_index(device: int | None, /) -> Any:
    """`set_device_index` for the length of a `with` statement. None changes nothing."""
    return cuda.device(-1 if device is None else device)

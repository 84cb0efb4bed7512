"""What the caching allocator holds on a GPU, in bytes."""

from __future__ import annotations

from typing import Any

from rushlight import _C
from rushlight._conversion import cuda_device

_STATISTICS = {
    "allocated_bytes.all.current": "allocated",
    "allocated_bytes.all.peak": "peak_allocated",
    "reserved_bytes.all.current": "reserved",
    "reserved_bytes.all.peak": "peak_reserved",
}


def mem_get_info(device: Any = None) -> tuple[int, int]:
    """The device's free and total memory. What other processes hold is not free."""
    chosen = cuda_device(device)
    return _C.free_memory(chosen), _C.chip(chosen)["memory_bytes"]


def _statistics(device: Any) -> dict[str, int]:
    if not _C.is_device_open(chosen := cuda_device(device)):
        return dict.fromkeys(_STATISTICS.values(), 0)
    return _C.memory_statistics(chosen)


def memory_stats(device: Any = None) -> dict[str, int]:
    used = _statistics(device)
    return {name: used[own_name] for name, own_name in _STATISTICS.items()}


def memory_allocated(device: Any = None) -> int:
    return _statistics(device)["allocated"]


def max_memory_allocated(device: Any = None) -> int:
    return _statistics(device)["peak_allocated"]


def memory_reserved(device: Any = None) -> int:
    """What is in use, and what is cached."""
    return _statistics(device)["reserved"]


def max_memory_reserved(device: Any = None) -> int:
    return _statistics(device)["peak_reserved"]


def reset_peak_memory_stats(device: Any = None) -> None:
    _C.reset_peak_memory(cuda_device(device))


reset_max_memory_allocated = reset_peak_memory_stats


def empty_cache() -> None:
    """Gives the cached memory of every device back to the driver."""
    for index in filter(_C.is_device_open, range(_C.device_count())):
        _C.empty_cache(index)

"""What the caching allocator holds on a GPU, in bytes."""

from __future__ import annotations

from typing import Any

from rushlight import _C
from rushlight._conversion import cuda_device
from rushlight._lazy import lazy_attributes

_NO_LIMIT = 2**63 - 1
_raw_allocations: dict[int, _C.UntypedStorage] = {}

__getattr__, __dir__ = lazy_attributes(
    __name__,
    "",
    {
        ".cuda._absent": """
            CUDAPluggableAllocator caching_allocator_disabled caching_allocator_enable
            change_current_allocator
        """,
        ".cuda._management": "list_gpu_processes",
        ".cuda._pools": "MemPool use_mem_pool",
        ".cuda._statistics": """
            host_memory_stats host_memory_stats_as_nested_dict memory_snapshot memory_stats
            memory_stats_as_nested_dict memory_summary
        """,
    },
)


def mem_get_info(device: Any = None) -> tuple[int, int]:
    """The device's free and total memory. What other processes hold is not free."""
    chosen = cuda_device(device)
    return _C.free_memory(chosen), _C.chip(chosen)["memory_bytes"]


def _statistics(device: Any) -> dict[str, int]:
    return _C.memory_statistics(cuda_device(device))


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


reset_max_memory_allocated = reset_max_memory_cached = reset_peak_memory_stats
memory_cached = memory_reserved
max_memory_cached = max_memory_reserved


def reset_accumulated_memory_stats(device: Any = None) -> None:
    _C.reset_memory_totals(cuda_device(device))


def reset_peak_host_memory_stats() -> None:
    _C.reset_pinned_statistics(peaks=True, totals=False)


def reset_accumulated_host_memory_stats() -> None:
    _C.reset_pinned_statistics(peaks=False, totals=True)


def empty_cache() -> None:
    """Gives the cached memory of every device back to the driver."""
    for index in filter(_C.is_device_open, range(_C.device_count())):
        _C.empty_cache(index)


def set_per_process_memory_fraction(fraction: float, device: Any = None) -> None:
    """Makes an allocation fail that would take the allocator past this share of the device."""
    if not isinstance(fraction, float):
        raise TypeError(f"the fraction must be a float, but is {type(fraction).__name__}")
    if not 0 <= fraction <= 1:
        raise ValueError(f"Invalid fraction value: {fraction}. It must be between 0 and 1")
    chosen = cuda_device(device)
    total = _C.chip(chosen)["memory_bytes"]
    _C.set_memory_limit(chosen, int(fraction * total) if fraction < 1 else _NO_LIMIT)


def get_per_process_memory_fraction(device: Any = None) -> float:
    chosen = cuda_device(device)
    return min(_C.memory_limit(chosen) / _C.chip(chosen)["memory_bytes"], 1.0)


def get_allocator_backend() -> str:
    return "native"


def caching_allocator_alloc(size: int, device: Any = None, stream: Any = None) -> int:
    """Memory for another library, until `caching_allocator_delete`. `stream` may be a handle."""
    from rushlight.cuda import streams

    chosen = cuda_device(device)
    if isinstance(stream, int):
        stream = streams.ExternalStream(stream, chosen)
    with streams.StreamContext(stream):
        storage = _C.UntypedStorage(size, device=chosen)
    if address := storage.data_ptr():
        _raw_allocations[address] = storage
    return address


def caching_allocator_delete(mem_ptr: int) -> None:
    if mem_ptr and _raw_allocations.pop(mem_ptr, None) is None:
        raise RuntimeError(f"{mem_ptr:#x} did not come from caching_allocator_alloc")

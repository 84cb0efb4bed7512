"""The accelerator, which is always CUDA, for code that names no kind of device."""

from __future__ import annotations

from rushlight import _C, cuda

is_available = cuda.is_available
device_count = cuda.device_count
current_device_index = cuda.current_device
set_device_index = cuda.set_device
synchronize = cuda.synchronize
empty_cache = cuda.empty_cache
memory_allocated = cuda.memory_allocated
memory_reserved = cuda.memory_reserved
max_memory_allocated = cuda.max_memory_allocated
max_memory_reserved = cuda.max_memory_reserved
reset_peak_memory_stats = cuda.reset_peak_memory_stats


def current_accelerator(check_available: bool = False) -> _C.device | None:
    """None without a GPU, as in a build of PyTorch for the CPU alone."""
    return _C.device("cuda") if is_available() else None

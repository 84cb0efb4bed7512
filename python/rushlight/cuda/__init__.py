"""NVIDIA GPUs. The driver is not loaded until one is asked about."""

from __future__ import annotations

from rushlight import _C
from rushlight._conversion import cuda_device
from rushlight._lazy import lazy_attributes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

OutOfMemoryError = _C.OutOfMemoryError
has_half = True
has_magma = False

__getattr__, __dir__ = lazy_attributes(
    __name__,
    "amp graphs memory nvtx profiler random streams",
    {
        "_absent": """
            CUDAPluggableAllocator caching_allocator_disabled caching_allocator_enable
            change_current_allocator current_blas_handle current_solver_handle set_sync_debug_mode
        """,
        "_graphed_callables": "make_graphed_callables",
        "_management": """
            clock_rate device_memory_used list_gpu_processes memory_usage power_draw temperature
            utilization
        """,
        "_pools": "MemPool use_mem_pool",
        "_properties": """
            _CudaDeviceProperties get_arch_list get_device_capability get_device_name
            get_device_properties
        """,
        "_statistics": """
            host_memory_stats host_memory_stats_as_nested_dict memory_snapshot memory_stats
            memory_stats_as_nested_dict memory_summary
        """,
        "_tensor_types": """
            BFloat16Tensor BoolTensor ByteTensor CharTensor DoubleTensor FloatTensor HalfTensor
            IntTensor LongTensor ShortTensor
        """,
        "graphs": "CUDAGraph graph graph_pool_handle",
        "memory": """
            caching_allocator_alloc caching_allocator_delete empty_cache get_allocator_backend
            get_per_process_memory_fraction max_memory_allocated max_memory_cached
            max_memory_reserved mem_get_info memory_allocated memory_cached memory_reserved
            reset_accumulated_host_memory_stats reset_accumulated_memory_stats
            reset_max_memory_allocated reset_max_memory_cached reset_peak_host_memory_stats
            reset_peak_memory_stats set_per_process_memory_fraction
        """,
        "profiler": "CudaError check_error cudart",
        "random": """
            default_generators get_rng_state get_rng_state_all initial_seed manual_seed
            manual_seed_all seed seed_all set_rng_state set_rng_state_all
        """,
        "streams": """
            Event ExternalStream Stream StreamContext current_stream default_stream
            get_stream_from_external set_stream stream
        """,
    },
)


def device_count() -> int:
    return _C.device_count()


def is_available() -> bool:
    return _C.device_count() > 0


def is_initialized() -> bool:
    return any(map(_C.is_device_open, range(_C.device_count())))


def init() -> None:
    """Opens the current device now, or raises with the reason why it cannot be used."""
    _C.chip("cuda")


_lazy_init = init


def _lazy_call(callable: Callable[[], object], **kwargs: object) -> None:
    """Nothing has to wait for a device to be opened, so this calls at once."""
    callable()


def current_device() -> int:
    if not is_available():
        init()
    return _C.current_device()


def set_device(device: Any) -> None:
    """Chooses the device that "cuda" means in this thread. A negative index changes nothing."""
    if not (isinstance(device, int) and device < 0):
        _C.set_device(cuda_device(device))


class device:
    """`set_device` for the length of a `with` statement."""

    def __init__(self, device: Any) -> None:
        self.idx = device if isinstance(device, int) else cuda_device(device).index

    def __enter__(self) -> None:
        self.prev_idx = -1 if self.idx < 0 else current_device()
        set_device(self.idx)

    def __exit__(self, *exception: object) -> None:
        set_device(self.prev_idx)


class device_of(device):
    def __init__(self, obj: _C.Tensor) -> None:
        super().__init__(obj.device if obj.is_cuda else -1)


def _device_or_current(device: Any) -> _C.device:
    """For the calls in which a negative index means the current device too."""
    return cuda_device(None if isinstance(device, int) and device < 0 else device)


def synchronize(device: Any = None) -> None:
    """Waits for all the device's streams, and raises if any work used a bad index."""
    _C.synchronize(_device_or_current(device))


def is_current_stream_capturing() -> bool:
    return _C.is_current_stream_capturing()


def can_device_access_peer(device: Any, peer_device: Any) -> bool:
    """Whether copies from one to the other bypass the host."""
    pair = cuda_device(device), cuda_device(peer_device)
    for each in pair:
        if each.index >= device_count():
            raise AssertionError(f"Invalid device id: there is no {each}")
    return _C.can_access_peer(*pair)


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Every GPU that rushlight can use has bfloat16."""
    return is_available()


def is_tf32_supported() -> bool:
    return is_available()


def get_sync_debug_mode() -> int:
    return 0


def ipc_collect() -> None:
    """CUDA memory is never lent to another process, so there is none to take back."""


def _sleep(cycles: int) -> None:
    """Keeps the current stream busy for that many clock cycles, for tests of ordering."""
    _C.spin(cycles)

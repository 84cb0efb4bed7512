"""NVIDIA GPUs. The driver is not loaded until one is asked about."""

from __future__ import annotations

from types import SimpleNamespace

from rushlight import _C
from rushlight._conversion import cuda_device
from rushlight._lazy import lazy_attributes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

OutOfMemoryError = _C.OutOfMemoryError

__getattr__, __dir__ = lazy_attributes(
    __name__,
    "amp graphs memory random streams",
    {
        "_tensor_types": """
            BFloat16Tensor BoolTensor ByteTensor CharTensor DoubleTensor FloatTensor HalfTensor
            IntTensor LongTensor ShortTensor
        """,
        "graphs": "CUDAGraph graph graph_pool_handle",
        "memory": """
            empty_cache max_memory_allocated max_memory_reserved mem_get_info memory_allocated
            memory_reserved memory_stats reset_max_memory_allocated reset_peak_memory_stats
        """,
        "random": """
            get_rng_state get_rng_state_all initial_seed manual_seed manual_seed_all seed seed_all
            set_rng_state set_rng_state_all
        """,
        "streams": "Event Stream StreamContext current_stream default_stream stream",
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


def synchronize(device: Any = None) -> None:
    """Waits for the device's work, and raises if any of it used a bad index."""
    _C.synchronize(cuda_device(device))


def is_current_stream_capturing() -> bool:
    return False


def get_device_properties(device: Any = None) -> SimpleNamespace:
    chip = _C.chip(cuda_device(device))
    clock_khz, bus_bits = _C.memory_bus(cuda_device(device))
    major, minor = divmod(int("".join(filter(str.isdigit, chip["architecture"]))), 10)
    return SimpleNamespace(
        name=chip["name"],
        major=major,
        minor=minor,
        total_memory=chip["memory_bytes"],
        multi_processor_count=chip["processors"],
        memory_clock_rate=clock_khz,
        memory_bus_width=bus_bits,
        warp_size=32,
    )


def get_device_name(device: Any = None) -> str:
    return get_device_properties(device).name


def get_device_capability(device: Any = None) -> tuple[int, int]:
    properties = get_device_properties(device)
    return properties.major, properties.minor


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return is_available() and (including_emulation or get_device_capability() >= (8, 0))

"""The streams and events of CUDA devices. Each thread has a current stream on each device."""

from __future__ import annotations

from rushlight import _C, _streams
from rushlight._streams import StreamContext as StreamContext
from rushlight.cuda import _device_or_current

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Self


def _pointer(address: int) -> Any:
    import ctypes

    return ctypes.c_void_p(address)


class Stream(_streams.Stream):
    """One of 32 streams for each priority, handed out in turn. Lower priorities are more urgent."""

    def __new__(cls, device: Any = None, priority: int = 0, **kwargs: int) -> Self:
        if "stream_id" in kwargs:
            return cls._by_id(**kwargs)
        chosen = _device_or_current(device)
        if "stream_ptr" in kwargs:
            return cls._of(chosen, _C.external_stream_id(chosen, kwargs["stream_ptr"]))
        if kwargs:
            raise TypeError(f"Stream() got an unexpected keyword argument {next(iter(kwargs))!r}")
        return cls._of(chosen, _C.pooled_stream_id(chosen, priority))

    cuda_stream = _streams.Stream.native_handle

    @property
    def priority(self) -> int:
        return _C.stream_priority(self)

    @staticmethod
    def priority_range() -> tuple[int, int]:
        """The least urgent and the most urgent."""
        return 0, _C.most_urgent_priority("cuda")

    def record_event(self, event: _streams.Event | None = None) -> _streams.Event:
        return super().record_event(Event() if event is None else event)

    @property
    def _as_parameter_(self) -> Any:
        return _pointer(self.cuda_stream)

    def __cuda_stream__(self) -> tuple[int, int]:
        """NVIDIA's protocol for passing streams between libraries: its version, and the handle."""
        return 0, self.cuda_stream

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


class ExternalStream(Stream):
    """Another library's `CUstream`, which that library must keep alive while it is used here."""

    def __new__(cls, stream_ptr: int, device: Any = None, **kwargs: int) -> Self:
        return super().__new__(cls, device, stream_ptr=stream_ptr, **kwargs)


class Event(_streams.Event):
    """An `external` event is recorded, and waited for, anew at each replay of a graph."""

    def __new__(
        cls,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        external: bool = False,
    ) -> Self:
        return cls._make(None, enable_timing, blocking, interprocess, external)

    cuda_event = _streams.Event.event_id

    @property
    def _as_parameter_(self) -> Any:
        return _pointer(self.cuda_event)

    def __repr__(self) -> str:
        return (
            f"<torch.cuda.Event {f'{self.cuda_event:#x}' if self.cuda_event else 'uninitialized'}>"
        )


def current_stream(device: Any = None) -> Stream:
    chosen = _device_or_current(device)
    return Stream._of(chosen, _C.current_stream_id(chosen))


def default_stream(device: Any = None) -> Stream:
    return get_stream_from_external(0, device)


def get_stream_from_external(data_ptr: int, device: Any = None) -> Stream:
    return Stream(device, stream_ptr=data_ptr)


def set_stream(stream: _streams.Stream | None) -> None:
    """Makes `stream` and its device current for this thread. None changes nothing."""
    if stream is not None:
        _C.set_stream(stream)
        _C.set_device(stream.device)


def stream(stream: _streams.Stream | None) -> StreamContext:
    return StreamContext(stream)

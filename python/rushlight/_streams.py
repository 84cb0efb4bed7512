"""Streams and events of any device. On the CPU all work has finished when its op returns."""

from __future__ import annotations

from rushlight import _C
from rushlight._unsupported import refuse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn, Self

_FIRST_PLUGIN = 20  # PyTorch's number for its one type from outside.


def _device_types() -> dict[int, str]:
    """Those that have streams, by PyTorch's numbers."""
    return {0: "cpu", 1: "cuda"} | dict(enumerate(_C.plugin_device_types(), _FIRST_PLUGIN))


def _device_with_streams(device: Any) -> _C.device:
    if device is None:
        device = "cuda" if _C.device_count() else "cpu"
    parsed = _C.device(device)
    if parsed.type not in _device_types().values():
        raise RuntimeError(f"the device {parsed} has no streams")
    return parsed


class Stream:
    """A queue of work on one device. In a `with` statement it is that device's current stream."""

    device: _C.device
    stream_id: int

    def __new__(cls, device: Any = None, *rest: int, priority: int = 0, **named: int) -> Self:
        if rest or named:
            return cls._by_id(*(() if device is None else (device,)), *rest, **named)
        chosen = _device_with_streams(device)
        if chosen.type == "cpu":
            return cls._of(chosen, 0)
        chosen = _C.resolve_device(chosen)
        return cls._of(chosen, _C.pooled_stream_id(chosen, priority))

    @classmethod
    def _of(cls, device: _C.device, stream_id: int) -> Self:
        self = object.__new__(cls)
        self.device, self.stream_id = device, stream_id
        return self

    @classmethod
    def _by_id(cls, stream_id: int, device_index: int, device_type: int) -> Self:
        if device_type not in _device_types():
            raise RuntimeError(f"the devices of type {device_type} have no streams")
        index = None if device_index < 0 else device_index
        self = cls._of(_C.device(_device_types()[device_type], index), stream_id)
        if self._is_queue:
            _C.stream_handle(self)  # Raises if there is no such stream.
        return self

    @property
    def _is_queue(self) -> bool:
        return self.device.type != "cpu"

    @property
    def device_index(self) -> int:
        return -1 if self.device.index is None else self.device.index

    @property
    def device_type(self) -> int:
        return next(n for n, kind in _device_types().items() if kind == self.device.type)

    @property
    def native_handle(self) -> int:
        """The driver's `CUstream`, or the plug-in's pointer; 0 for the default stream."""
        return _C.stream_handle(self) if self._is_queue else 0

    def query(self) -> bool:
        """Whether all that the stream has been given has finished."""
        return not self._is_queue or _C.is_stream_idle(self)

    def synchronize(self) -> None:
        if self._is_queue:
            _C.synchronize_stream(self)

    def is_capturing(self) -> bool:
        return self._is_queue and _C.is_stream_capturing(self)

    def wait_stream(self, stream: Stream) -> None:
        """Makes later work here wait for what `stream` has been given so far."""
        if self._is_queue or stream._is_queue:
            _C.wait_stream(self, stream)

    def wait_event(self, event: Event) -> None:
        event.wait(self)

    def record_event(self, event: Event | None = None) -> Event:
        event = Event(self.device.type) if event is None else event
        event.record(self)
        return event

    def __enter__(self) -> Self:
        # A list, since the same stream may be entered again before it is left.
        context = StreamContext(self if self._is_queue else None)
        context.__enter__()
        vars(self).setdefault("_entered", []).append(context)
        return self

    def __exit__(self, *exception: object) -> None:
        vars(self)["_entered"].pop().__exit__()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Stream):
            return NotImplemented
        return (self.device, self.stream_id) == (other.device, other.stream_id)

    def __hash__(self) -> int:
        return hash((self.device, self.stream_id))

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"cannot pickle '{type(self).__name__}' object")

    def __repr__(self) -> str:
        return (
            f"torch.Stream device_type={self.device.type}, device_index={self.device_index}, "
            f"stream_id={self.stream_id}"
        )


def current_stream(device: Any = None) -> Stream:
    chosen = _C.resolve_device("cuda" if device is None else device)
    return Stream._of(chosen, _C.current_stream_id(chosen))


class StreamContext:
    """Makes a stream, and its device, current for a `with` statement. None changes nothing."""

    def __init__(self, stream: Stream | None) -> None:
        if not isinstance(stream, Stream | None):
            raise TypeError(f"expected a stream or None, but got {type(stream).__name__}")
        self.stream = stream
        self._earlier: list[tuple[_C.device, Stream]] = []

    def __enter__(self) -> None:
        if self.stream is not None:
            if not self.stream._is_queue:
                raise ValueError(f"expected a cuda device, but got {self.stream.device}")
            current = _C.resolve_device(self.stream.device.type)
            self._earlier.append((current, current_stream(self.stream.device)))
            _C.set_stream(self.stream)
            _C.set_device(self.stream.device)

    def __exit__(self, *exception: object) -> None:
        if self.stream is not None:
            device, stream = self._earlier.pop()
            _C.set_stream(stream)
            _C.set_device(device)


class Event:
    """A point in a stream's work. Until it is recorded, it counts as having happened."""

    _handle: Any
    _device: _C.device | None

    def __new__(
        cls,
        device: Any = None,
        *,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
    ) -> Self:
        kind = _C.device(_device_with_streams(device).type)
        return cls._make(kind, enable_timing, blocking, interprocess, False)

    @classmethod
    def _make(
        cls, device: Any, timing: bool, blocking: bool, interprocess: bool, external: bool
    ) -> Self:
        if interprocess:
            refuse("an event with interprocess=True")
        self = object.__new__(cls)
        self._handle = _C.EventHandle(bool(timing), bool(blocking), bool(external))
        self._device = device
        return self

    @property
    def device(self) -> _C.device | None:
        return self._handle.device() or self._device

    @property
    def event_id(self) -> int:
        return self._handle.handle()

    def _stream(self, stream: Stream | None) -> Stream:
        if self._device is not None and self._device.type == "cpu":
            raise RuntimeError("the CPU has no events to record or wait for")
        return current_stream(self._device) if stream is None else stream

    def record(self, stream: Stream | None = None) -> None:
        self._handle.record(self._stream(stream))

    def wait(self, stream: Stream | None = None) -> None:
        """Makes later work on `stream` wait for the event. The host goes on."""
        self._handle.hold(self._stream(stream))

    def query(self) -> bool:
        return self._handle.has_happened()

    def synchronize(self) -> None:
        self._handle.synchronize()

    def elapsed_time(self, end_event: Event) -> float:
        """In milliseconds."""
        if not isinstance(end_event, Event):
            raise TypeError(f"elapsed_time: expected an event, but got {type(end_event).__name__}")
        return self._handle.milliseconds_until(end_event._handle)

    def ipc_handle(self) -> NoReturn:
        refuse("sharing an event between processes")

    @classmethod
    def from_ipc_handle(cls, device: Any, handle: bytes) -> NoReturn:
        refuse("sharing an event between processes")

    def __repr__(self) -> str:
        device = self.device or _C.device("cuda")
        index = -1 if device.index is None else device.index
        return (
            f"torch.Event device_type={device.type}, device_index={index}, event_id={self.event_id}"
        )

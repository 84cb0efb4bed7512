"""`torch.<name>` for a plug-in's type of device, with the names that `torch.cuda` has."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from rushlight import _C, _plugins, _streams
from rushlight._C import Tensor


class DeviceModule(ModuleType):
    """A `device` argument is an index, a device or its name. None means the current one."""

    stream = _streams.StreamContext

    def __init__(self, kind: str) -> None:
        super().__init__(f"rushlight.{kind}", f"The devices of the plug-in `{kind}`.")
        self._kind = kind
        own = self._device

        class Stream(_streams.Stream):
            def __new__(cls, device: Any = None, priority: int = 0) -> Stream:
                return super().__new__(cls, own(device), priority=priority)

        class Event(_streams.Event):
            def __new__(cls, enable_timing: bool = False, blocking: bool = False) -> Event:
                return super().__new__(cls, kind, enable_timing=enable_timing, blocking=blocking)

        self.Stream, self.Event = Stream, Event

    def _device(self, device: Any = None) -> _C.device:
        if isinstance(device, int):
            return _C.device(self._kind, device)
        parsed = _C.device(self._kind if device is None else device)
        if parsed.type != self._kind:
            raise ValueError(f"expected a device of the type {self._kind}, but got {parsed}")
        resolved: _C.device = _C.resolve_device(parsed)
        return resolved

    def device_count(self) -> int:
        """0 if the plug-in is broken; `init` says why."""
        try:
            return int(_C.device_count(self._kind))
        except RuntimeError:
            return 0

    def is_available(self) -> bool:
        return self.device_count() > 0

    def is_initialized(self) -> bool:
        return any(device.type == self._kind for device in _plugins.open_devices())

    def init(self) -> None:
        """Opens the current device now, or raises with the reason why it cannot be used."""
        _C.chip(self._kind)

    def current_device(self) -> int:
        return int(self._device().index)

    def set_device(self, device: Any) -> None:
        """For this thread. A negative index changes nothing."""
        if not (isinstance(device, int) and device < 0):
            _C.set_device(self._device(device))

    @contextmanager
    def device(self, device: Any) -> Iterator[None]:
        """`set_device` for the length of a `with` statement."""
        earlier = self.current_device()
        self.set_device(device)
        try:
            yield
        finally:
            self.set_device(earlier)

    def get_device_name(self, device: Any = None) -> str:
        return str(_C.chip(self._device(device))["name"])

    def synchronize(self, device: Any = None) -> None:
        """Waits for all the device's streams, and raises if any work used a bad index."""
        _C.synchronize(self._device(device))

    def current_stream(self, device: Any = None) -> _streams.Stream:
        chosen = self._device(device)
        return self.Stream._of(chosen, _C.current_stream_id(chosen))

    def default_stream(self, device: Any = None) -> _streams.Stream:
        return self.Stream._of(self._device(device), 0)

    def set_stream(self, stream: _streams.Stream) -> None:
        _C.set_stream(stream)
        _C.set_device(stream.device)

    def empty_cache(self) -> None:
        for index in range(self.device_count()):
            _C.empty_cache(self._device(index))

    def _bytes(self, device: Any, measure: str) -> int:
        return int(_C.memory_statistics(self._device(device))[measure])

    def memory_allocated(self, device: Any = None) -> int:
        return self._bytes(device, "allocated")

    def memory_reserved(self, device: Any = None) -> int:
        return self._bytes(device, "reserved")

    def max_memory_allocated(self, device: Any = None) -> int:
        return self._bytes(device, "peak_allocated")

    def max_memory_reserved(self, device: Any = None) -> int:
        return self._bytes(device, "peak_reserved")

    def reset_peak_memory_stats(self, device: Any = None) -> None:
        _C.reset_peak_memory(self._device(device))

    def manual_seed(self, seed: int) -> None:
        _C.default_generator(self._device()).manual_seed(int(seed))

    def manual_seed_all(self, seed: int) -> None:
        for index in range(self.device_count()):
            _C.default_generator(self._device(index)).manual_seed(int(seed))

    def initial_seed(self) -> int:
        return int(_C.default_generator(self._device()).initial_seed())

    def get_rng_state(self, device: Any = None) -> Tensor:
        state: Tensor = _C.default_generator(self._device(device)).get_state()
        return state

    def set_rng_state(self, new_state: Tensor, device: Any = None) -> None:
        _C.default_generator(self._device(device)).set_state(new_state)

    def get_amp_supported_dtype(self) -> Iterable[_C.dtype]:
        return [_C.dtypes["float16"], _C.dtypes["bfloat16"]]

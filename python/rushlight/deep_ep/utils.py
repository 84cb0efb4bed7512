"""Points in a stream's work, which the calls of a Buffer take and give."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import rushlight


class EventHandle:
    """Marks the current stream, if CUDA is in use. Waiting for it first calls `receive`."""

    def __init__(self, receive: Callable[[], None] | None = None) -> None:
        cuda, self._receive = rushlight.cuda, receive
        self._event = cuda.current_stream().record_event() if cuda.is_initialized() else None

    def current_stream_wait(self) -> None:
        if self._receive is not None:
            self._receive()
        if self._event is not None:
            rushlight.cuda.current_stream().wait_event(self._event)


class EventOverlap:
    """As a context manager, it waits at the end of the `with` statement."""

    def __init__(self, event: EventHandle | None = None, extra_tensors: Any = None) -> None:
        self.event, self.extra_tensors = event, extra_tensors

    def current_stream_wait(self) -> None:
        if self.event is None:
            raise AssertionError("there is no event to wait for; pass async_finish=True")
        self.event.current_stream_wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.event is not None:
            self.event.current_stream_wait()

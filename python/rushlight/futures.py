"""Values that a thread will provide later."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from rushlight import _C
from rushlight._streams import Event, current_stream

__all__ = ["Future", "collect_all", "wait_all"]

T = TypeVar("T")
S = TypeVar("S")


class Future(Generic[T]):
    """Is completed once, with a result or an exception. Callbacks run on the completing thread."""

    def __init__(self, *, devices: Sequence[Any] | None = None) -> None:
        """Whoever gets the value comes after the completing thread's streams on `devices`."""
        self._devices = [each for each in map(_C.device, devices or ()) if each.type != "cpu"]
        self._events: list[Event] = []
        self._lock, self._completed = threading.Lock(), threading.Event()
        self._callbacks: list[Callable[[Future[T]], object]] = []
        self._result: Any = None
        self._error: Exception | None = None

    def done(self) -> bool:
        return self._completed.is_set()

    def wait(self) -> T:
        self._completed.wait()
        return self.value()

    def value(self) -> T:
        if not self.done():
            raise RuntimeError("the future has no value yet; use wait()")
        if self._error is not None:
            raise self._error
        self._follow_events()
        return self._result

    def _follow_events(self) -> None:
        for event in self._events:
            event.wait(current_stream(event.device))

    def then(self, callback: Callable[[Future[T]], S]) -> Future[S]:
        """The future of `callback(self)`. Whatever that raises arrives as a RuntimeError."""
        following: Future[S] = Future(devices=self._devices)

        def run(_: Future[T]) -> None:
            try:
                result = callback(self)
            except Exception as cause:
                error = RuntimeError(f"a callback raised {type(cause).__name__}: {cause}")
                error.__cause__ = cause
                following.set_exception(error)
            else:
                following.set_result(result)

        self.add_done_callback(run)
        return following

    def add_done_callback(self, callback: Callable[[Future[T]], object]) -> None:
        """What `callback` raises is logged, and does not keep the others from running."""
        with self._lock:
            if not self.done():
                self._callbacks.append(callback)
                return
        self._call(callback)

    def set_result(self, result: T) -> None:
        self._complete(result, None)

    def set_exception(self, result: Exception) -> None:
        if not isinstance(result, Exception):
            raise AssertionError(f"expected an exception, but got {type(result).__name__}")
        self._complete(None, result)

    def _complete(self, result: T | None, error: Exception | None) -> None:
        with self._lock:
            if self.done():
                raise RuntimeError("a future can only be marked completed once")
            self._events = [current_stream(device).record_event() for device in self._devices]
            self._result, self._error = result, error
            self._completed.set()
        callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            self._call(callback)

    def _call(self, callback: Callable[[Future[T]], object]) -> None:
        try:
            self._follow_events()
            callback(self)
        except Exception:
            logging.getLogger(__name__).exception("a future's callback raised")

    def __reduce__(self) -> tuple[Any, ...]:
        raise RuntimeError("a future cannot be pickled")


def collect_all(futures: Sequence[Future[Any]]) -> Future[list[Future[Any]]]:
    """A future of the list itself, which completes when all of them have."""
    members = list(futures)
    if not all(isinstance(member, Future) for member in members):
        raise RuntimeError("collect_all takes a list of futures")
    combined: Future[list[Future[Any]]] = Future()
    lock, remaining = threading.Lock(), len(members)

    def count(_: Future[Any]) -> None:
        nonlocal remaining
        with lock:
            remaining -= 1
            is_last = remaining == 0
        if is_last:
            combined.set_result(members)

    for member in members:
        member.add_done_callback(count)
    if not members:
        combined.set_result(members)
    return combined


def wait_all(futures: Sequence[Future[Any]]) -> list[Any]:
    """The values, once all are there. Raises the first of their exceptions."""
    return [member.value() for member in collect_all(futures).wait()]

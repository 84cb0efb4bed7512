"""The receiving halves of exchanges, which may be put off until their results are wanted."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence

import rushlight
from rushlight import _C, Tensor
from rushlight.deep_ep._exchange import Shipment

# Each exchange that is not received holds a window on every rank.
_MOST_UNDER_WAY = 2


class Arrival:
    def __init__(self, queue: Arrivals, shipment: Shipment, unpack: Callable[[], None]) -> None:
        self._queue, self._is_inference = queue, rushlight.is_inference_mode_enabled()
        self._task: tuple[Shipment, Callable[[], None]] | None = shipment, unpack
        self._results: Sequence[Tensor] = ()
        self._promises: list[object] = []
        self._error: Exception | None = None

    def promise(self, results: Sequence[Tensor], callers: Sequence[Tensor] = ()) -> None:
        """Whatever uses one of these tensors waits first. If the exchange fails, `results` can
        never be read, and the caller's own tensors stay as they were."""
        self._results = results
        self._promises = [_C.promise(each, self.wait) for each in [*results, *callers]]

    def wait(self) -> None:
        self._queue.receive_until(self)
        if self._error is not None:
            raise self._error

    def _receive(self) -> None:
        assert self._task is not None
        shipment, unpack = self._task
        for step in unpack, shipment.close:
            try:
                with rushlight.inference_mode(self._is_inference), rushlight.no_grad():
                    step()
            except Exception as error:
                self._error = self._error or error
        for each in self._results if self._error else ():
            _C.break_promise(each)
        self._task, self._results, self._promises = None, (), []


class Arrivals:
    """Exchanges are received in the order in which they were sent."""

    def __init__(self) -> None:
        self._waiting: deque[Arrival] = deque()
        self._lock, self._is_receiving = threading.RLock(), False

    def make_room(self) -> None:
        if len(self._waiting) >= _MOST_UNDER_WAY:
            self.receive_until(self._waiting[-_MOST_UNDER_WAY])

    def add(self, shipment: Shipment, unpack: Callable[[], None]) -> Arrival:
        self._waiting.append(arrival := Arrival(self, shipment, unpack))
        return arrival

    def receive_until(self, last: Arrival | None = None) -> None:
        """Errors are kept for those who wait for the exchanges that had them."""
        with self._lock:
            if self._is_receiving:  # Filling a result is a use of it too.
                return
            self._is_receiving = True
            try:
                while self._waiting and (last is None or last._task is not None):
                    self._waiting[0]._receive()
                    self._waiting.popleft()
            finally:
                self._is_receiving = False

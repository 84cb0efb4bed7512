"""Meetings, at which each rank tells all others some numbers. Only collecting those waits."""

from __future__ import annotations

import _thread
import atexit
import ctypes
import math
import os
import sys
import time
import warnings
import weakref
import zlib
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, TypeAlias

import rushlight
from rushlight import _C, Tensor
from rushlight import distributed as dist
from rushlight.distributed._rendezvous import network_identity

# Returns the numbers of each rank.
Meeting: TypeAlias = Callable[[], list[list[int]]]

TICKET = 9  # A window's size, and the numbers of its key.
# Before a rank posts meeting n it collects n - 2, which all had posted after collecting n - 4.
_NOTICES = 4
_NOTICE = 1 << 20  # How many numbers one has room for. Only what is written takes memory.
_POSTED, _READ, _FIRST_NOTICE = 0, 8, 16
_CLOSED = 1 << 62
_SECONDS_AT_EXIT = 60

_alive: weakref.WeakSet[Boards] = weakref.WeakSet()


def meet_in_group(group: Any, numbers: Sequence[int]) -> Meeting:
    own = rushlight.tensor(numbers, dtype=rushlight.int64, device="cpu")
    work: Any = dist.all_gather_single(own.new_empty(group.size(), len(own)), own, group, True)
    return lambda: work.result()[0].tolist()


def share(
    device: Any, size: int, rank: int, meet: Callable[[Sequence[int]], Meeting]
) -> tuple[list[Tensor], list[int]]:
    """Each rank makes a window and opens the others'. Returns them and their processes; or, on all
    ranks and with a warning, nothing."""
    windows, reason = [], ""
    try:
        own, key = _C.create_window(device, size)
        ticket = [size, *key]
    except RuntimeError as error:
        ticket, reason = [0] * TICKET, str(error)
    offers = meet([os.getpid(), *ticket])()
    if any(len(each) != 1 + TICKET for each in offers):
        raise RuntimeError(f"the ranks' rows are on different types of device; here: {device}")
    try:
        if all(each[1] for each in offers):
            windows = [
                own if other == rank else _C.open_window(device, each[1], each[2:])
                for other, each in enumerate(offers)
            ]
    except RuntimeError as error:
        reason = str(error)
    if refusing := [other for other, (no,) in enumerate(meet([bool(reason)])()) if no]:
        warnings.warn(
            f"deep_ep sends rows through the process group, which is slower, because ranks "
            f"{refusing} cannot share the memory of {device}{': ' if reason else ''}{reason}",
            RuntimeWarning,
            stacklevel=2,
        )
        return [], []
    return windows, [each[0] for each in offers]


class Boards:
    """Meetings on one host. Each rank has a board in shared memory, with its latest notices, how
    many it has posted, and the last meeting whose rows it has read."""

    def __init__(self, group: Any, boards: list[Tensor], processes: list[int]) -> None:
        self._rank, self._processes = group.rank(), processes
        self._seconds = group._timeout.total_seconds()
        boards = [each.view(rushlight.int64) for each in boards]
        self._posted, self._read = ([each[at] for each in boards] for at in (_POSTED, _READ))
        self._numbers = [(ctypes.c_int64 * len(x)).from_address(x.data_ptr()) for x in boards]
        self._latest: list[Meeting] = []
        self._failure = ""
        self.count = 0
        # The last meeting at which this rank has offered rows, and what must outlive their use.
        self.offered, self.kept = 0, list[object]()
        _alive.add(self)

    @classmethod
    def connect(cls, group: Any) -> Boards | None:
        """All ranks call this, and all get None unless they can share memory."""
        meet, host = partial(meet_in_group, group), zlib.crc32(network_identity().encode())
        if any(each != [host] for each in meet([host])()):
            return None
        boards, processes = share(
            "cpu", 8 * (_FIRST_NOTICE + _NOTICES * _NOTICE), group.rank(), meet
        )
        return cls(group, boards, processes) if boards else None

    def meet(self, numbers: Sequence[int]) -> Meeting:
        if os.getpid() != self._processes[self._rank]:
            raise RuntimeError("a deep_ep.Buffer cannot be used after fork")
        if self._failure:
            raise RuntimeError(f"the deep_ep.Buffer has closed: {self._failure}")
        if len(numbers) >= _NOTICE:
            raise RuntimeError(f"deep_ep takes fewer than {_NOTICE} experts")
        if len(self._latest) == _NOTICES // 2:
            self._latest[0]()
        number = self.count + 1
        start = _FIRST_NOTICE + number % _NOTICES * _NOTICE
        self._numbers[self._rank][start : start + 1 + len(numbers)] = [len(numbers), *numbers]
        self._latest = [*self._latest[-1:], cache(partial(self._collect, number, start))]
        self.count = number
        _C.raise_counter(self._posted[self._rank], number)
        return self._latest[-1]

    def _is_gone(self, rank: int) -> bool:
        is_running = os.path.exists(f"/proc/{self._processes[rank]}/exe")
        return not is_running or self._numbers[rank][_READ] == _CLOSED

    def _await(self, rank: int, counter: Tensor, number: int, end: float) -> bool:
        """Whether the rank's counter reaches `number` before the rank is gone or the time is up."""
        while not _C.await_counter(counter, number, min(0.1, max(end - time.monotonic(), 0))):
            if self._is_gone(rank) or time.monotonic() >= end:
                return _C.await_counter(counter, number, 0)
        return True

    def _collect(self, number: int, start: int) -> list[list[int]]:
        end = time.monotonic() + self._seconds
        for rank, counter in enumerate(self._posted):
            if not (self._failure or self._await(rank, counter, number, end)):
                self._failure = f"timed out after {self._seconds} s, waiting for rank {rank}"
                if self._is_gone(rank):
                    self._failure = f"rank {rank} has ended, or closed its Buffer"
                self.offered = 0
                self._stop_reading()
        if self._failure:
            raise RuntimeError(f"deep_ep: {self._failure}")
        return [each[start + 1 : start + 1 + each[start]] for each in self._numbers]

    def acknowledge(self, number: int) -> None:
        """No kernel of this rank reads the rows of that meeting, or of an earlier one."""
        if not self._failure:
            _C.raise_counter(self._read[self._rank], number)

    def read_by_all(self) -> int:
        return min(each[_READ] for each in self._numbers)

    def _stop_reading(self) -> bool:
        if is_own := os.getpid() == self._processes[self._rank]:  # Not so in a child of `fork`.
            _C.raise_counter(self._read[self._rank], _CLOSED)
        return is_own

    def _outlast_readers(self, number: int, seconds: float) -> bool:
        end = time.monotonic() + seconds
        return all(
            self._await(rank, counter, number, end) or self._is_gone(rank)
            for rank, counter in enumerate(self._read)
        )

    def close(self, is_last_to_let_go: bool) -> None:
        """Returns at once. A thread holds `kept` until the other ranks have read it or, if
        `is_last_to_let_go`, until they have closed too."""
        self._latest = []
        needed = _CLOSED if is_last_to_let_go else self.offered
        if self._stop_reading() and not self._outlast_readers(needed, 0):
            _thread.start_new_thread(self._outlast_readers, (needed, math.inf))


@atexit.register
def _let_others_finish() -> None:
    """A process that has failed leaves at once, so that its launcher learns of that."""
    closing = [each for each in [*_alive] if each._stop_reading()]
    for each in [] if hasattr(sys, "last_value") else closing:
        each._outlast_readers(each.offered, _SECONDS_AT_EXIT)

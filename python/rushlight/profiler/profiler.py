"""Starting and stopping a profile, by hand or on a schedule of steps."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Callable, Iterable
from contextlib import ContextDecorator
from enum import Enum
from typing import Any, Self

from rushlight import _C
from rushlight._unsupported import refuse
from rushlight.profiler._events import EventList, build_events

ProfilerActivity = Enum("ProfilerActivity", ["CPU", "XPU", "MTIA", "CUDA", "HPU"])
ProfilerAction = Enum("ProfilerAction", ["NONE", "WARMUP", "RECORD", "RECORD_AND_SAVE"])
_UNRECORDED = ("profile_memory", "with_stack", "with_flops", "with_modules")


def supported_activities() -> set[ProfilerActivity]:
    return {ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if _C.device_count() else [])}


class record_function(ContextDecorator):
    """Makes a block, or each call of a function, an event of any profile that is running."""

    def __init__(self, name: str, args: str | None = None) -> None:
        self.name = name
        self._opened: list[bool] = []

    def __enter__(self) -> Self:
        self._opened.append(_C.is_profiling())
        _C.open_profiled_range(self.name)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._opened.pop():
            _C.close_profiled_range()


def schedule(
    *,
    wait: int,
    warmup: int,
    active: int,
    repeat: int = 0,
    skip_first: int = 0,
    skip_first_wait: int = 0,
) -> Callable[[int], ProfilerAction]:
    """After `skip_first` steps, `repeat` cycles (0 for no end) that record `active` steps."""
    if min(wait, warmup, repeat, skip_first) < 0 or active <= 0:
        raise AssertionError("a schedule needs a positive `active`, and no negative count")
    length = wait + warmup + active

    def action(step: int) -> ProfilerAction:
        cycle, place = divmod(step - skip_first + (wait if skip_first_wait else 0), length)
        if step < skip_first or 0 < repeat <= cycle or place < wait:
            return ProfilerAction.NONE
        if place < wait + warmup:
            return ProfilerAction.WARMUP
        return ProfilerAction.RECORD if place < length - 1 else ProfilerAction.RECORD_AND_SAVE

    return action


def tensorboard_trace_handler(
    dir_name: str, worker_name: str | None = None, use_gzip: bool = False
) -> Callable[[profile], None]:
    def write(finished: profile) -> None:
        os.makedirs(dir_name, exist_ok=True)
        name = f"{worker_name or os.getpid()}.{time.time_ns()}.pt.trace.json{'.gz' * use_gzip}"
        finished.export_chrome_trace(os.path.join(dir_name, name))

    return write


class profile:
    """Records the ops and backward nodes that this thread runs.

    With the CUDA activity each op waits for the GPU, and that wait is reported as its CUDA time.
    """

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[[profile], Any] | None = None,
        record_shapes: bool = False,
        acc_events: bool = False,
        **extras: Any,
    ) -> None:
        for name, wanted in extras.items():
            if name not in _UNRECORDED and wanted is not None:
                refuse(f"profile with {name}")
            if wanted:
                warnings.warn(f"rushlight's profiler ignores {name}", stacklevel=2)
        self.activities = set(supported_activities() if activities is None else activities)
        self.schedule, self.on_trace_ready = schedule, on_trace_ready
        self.record_shapes, self.acc_events = record_shapes, acc_events
        self.step_num = 0
        self._action = ProfilerAction.NONE
        self._recording = False
        self._events = EventList()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> None:
        self._action = self.schedule(self.step_num) if self.schedule else ProfilerAction.RECORD
        if self._action not in (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE):
            self.stop()
            return
        if not self._recording:
            _C.start_profiling(self.record_shapes, ProfilerActivity.CUDA in self.activities)
            self._recording = True
        if self.schedule:
            _C.open_profiled_range(f"ProfilerStep#{self.step_num}")

    def stop(self) -> None:
        if not self._recording:
            return
        self._recording = False
        earlier = self._events if self.acc_events else []
        self._events = EventList([*earlier, *build_events(_C.stop_profiling())])
        if self.on_trace_ready is not None:
            self.on_trace_ready(self)

    def step(self) -> None:
        """Tells the schedule that a step has ended."""
        self.step_num += 1
        if not self.schedule:
            return
        if self._recording:
            _C.close_profiled_range()
        if self._action == ProfilerAction.RECORD_AND_SAVE:
            self.stop()
        self.start()

    def events(self) -> EventList:
        return self._events

    def key_averages(self, group_by_input_shape: bool = False) -> EventList:
        return self._events.key_averages(group_by_input_shape)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        self._events.export_chrome_trace(path)

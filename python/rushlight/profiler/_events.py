"""What a profile recorded, as a tree, a table and a trace. Times are in microseconds."""

from __future__ import annotations

import gzip
import json
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

_TIMES = ("cpu_time_total", "self_cpu_time_total", "device_time_total", "self_device_time_total")


class Interval(NamedTuple):
    start: float
    end: float

    def elapsed_us(self) -> float:
        return self.end - self.start


class FunctionEventAvg:
    """The totals of several events."""

    def __init__(self, key: str, input_shapes: Any = "") -> None:
        self.key, self.input_shapes, self.count = key, input_shapes, 0
        self.cpu_time_total = self.self_cpu_time_total = 0.0
        self.device_time_total = self.self_device_time_total = 0.0

    def add(self, other: FunctionEventAvg) -> None:
        for name in ("count", *_TIMES):
            setattr(self, name, getattr(self, name) + getattr(other, name))

    @property
    def cpu_time(self) -> float:
        return self.cpu_time_total / max(self.count, 1)

    @property
    def device_time(self) -> float:
        return self.device_time_total / max(self.count, 1)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.key} {self.count} x {_duration(self.cpu_time)}>"


class FunctionEvent(FunctionEventAvg):
    """One run of an op, a backward node or a `record_function` block."""

    def __init__(self, name: str, time_range: Interval, input_shapes: list[list[int]]) -> None:
        super().__init__(name, input_shapes)
        self.name, self.time_range, self.count = name, time_range, 1
        self.cpu_parent: FunctionEvent | None = None
        self.cpu_children: list[FunctionEvent] = []


def build_events(records: list[tuple[Any, ...]]) -> EventList:
    """From what the extension recorded. Waiting for the GPU counts as its time, not the CPU's."""
    events = EventList()
    for name, parent, start, end, wait, shapes in records:
        event = FunctionEvent(name, Interval(start / 1e3, end / 1e3), shapes)
        event.self_device_time_total = wait / 1e3
        if parent >= 0:
            event.cpu_parent = events[parent]
            events[parent].cpu_children.append(event)
        events.append(event)
    for event in reversed(events):
        children = event.cpu_children
        event.device_time_total = event.self_device_time_total + sum(
            c.device_time_total for c in children
        )
        event.cpu_time_total = event.time_range.elapsed_us() - event.device_time_total
        event.self_cpu_time_total = event.cpu_time_total - sum(c.cpu_time_total for c in children)
    return events


def _duration(microseconds: float) -> str:
    for unit, scale in (("s", 1e6), ("ms", 1e3)):
        if microseconds >= scale:
            return f"{microseconds / scale:.3f}{unit}"
    return f"{microseconds:.3f}us"


def _laid_out(rows: Iterable[list[str]]) -> list[str]:
    cells = list(rows)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [
        "  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True))
        for row in cells
    ]
    rule = "  ".join("-" * width for width in widths)
    return [rule, lines[0], rule, *lines[1:], rule]


class EventList(list[Any]):
    @property
    def self_cpu_time_total(self) -> float:
        return sum(event.self_cpu_time_total for event in self)

    def key_averages(self, group_by_input_shape: bool = False) -> EventList:
        groups: dict[tuple[str, str], FunctionEventAvg] = {}
        for event in self:
            shapes = event.input_shapes if group_by_input_shape else ""
            groups.setdefault((event.key, str(shapes)), FunctionEventAvg(event.key, shapes)).add(
                event
            )
        return EventList(groups.values())

    def total_average(self) -> FunctionEventAvg:
        total = FunctionEventAvg("Total")
        for event in self:
            total.add(event)
        return total

    def table(
        self,
        sort_by: str | None = None,
        row_limit: int = 100,
        max_src_column_width: int = 75,
        max_name_column_width: int = 55,
        max_shapes_column_width: int = 80,
        header: str | None = None,
        top_level_events_only: bool = False,
    ) -> str:
        """`sort_by` names an attribute of the events, such as "self_cpu_time_total"."""
        events = [e for e in self if not (top_level_events_only and getattr(e, "cpu_parent", None))]
        if sort_by is not None:
            events.sort(
                key=lambda event: getattr(event, sort_by.replace("cuda", "device")), reverse=True
            )
        total = self.total_average()
        columns: dict[str, Any] = {
            "Name": lambda e: e.key[:max_name_column_width],
            "Self CPU %": lambda e: (
                f"{e.self_cpu_time_total / (total.self_cpu_time_total or 1):.2%}"
            ),
            "Self CPU": lambda e: _duration(e.self_cpu_time_total),
            "CPU total %": lambda e: f"{e.cpu_time_total / (total.self_cpu_time_total or 1):.2%}",
            "CPU total": lambda e: _duration(e.cpu_time_total),
            "CPU time avg": lambda e: _duration(e.cpu_time),
        }
        footer = [f"Self CPU time total: {_duration(total.self_cpu_time_total)}"]
        if total.self_device_time_total:
            columns["Self CUDA"] = lambda e: _duration(e.self_device_time_total)
            columns["CUDA total"] = lambda e: _duration(e.device_time_total)
            footer.append(f"Self CUDA time total: {_duration(total.self_device_time_total)}")
        columns["# of Calls"] = lambda e: str(e.count)
        if any(event.input_shapes for event in events):
            columns["Input Shapes"] = lambda e: str(e.input_shapes)[:max_shapes_column_width]
        shown = events if row_limit < 0 else events[:row_limit]
        rows = [list(columns), *([cell(event) for cell in columns.values()] for event in shown)]
        return "\n".join([*([header] if header else []), *_laid_out(rows), *footer, ""])

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """For Perfetto or chrome://tracing. A path that ends in `.gz` is compressed."""
        spans = [
            {
                "ph": "X", "cat": "cpu_op", "name": event.name, "pid": os.getpid(), "tid": 0,
                "ts": event.time_range.start, "dur": event.time_range.elapsed_us(),
                "args": {"Input Dims": event.input_shapes} if event.input_shapes else {},
            }
            for event in self
        ]  # fmt: skip
        opener: Any = gzip.open if os.fspath(path).endswith(".gz") else open
        with opener(path, "wt") as file:
            json.dump({"traceEvents": spans, "displayTimeUnit": "ms"}, file)

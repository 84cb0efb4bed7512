"""Memory, streams and errors. The checks of copies need no kernel."""

from typing import Any

import rushlight
from rushlight import _C
from rushlight.cli._conform.compare import Check, difference, noise, require, require_none


def _copies(device: Any) -> None:
    sources = [noise(count, seed=count) for count in (1, 3, 1000, (1 << 20) + 1)]
    held = [source.to(device) for source in sources]
    require_none((f"{len(x)} floats", difference(x, y)) for x, y in zip(held, sources))


def _copies_of_parts(device: Any) -> None:
    expected = rushlight.arange(251, dtype=rushlight.uint8)
    actual, source = expected.to(device, copy=True), expected.flip(0)[:7].clone()
    actual[13:20].copy_(source)
    expected[13:20].copy_(source)
    source.zero_()  # The upload must be done with it.
    actual.untyped_storage().resize_(1 << 21)  # This copies within the device.
    require_none(
        [("all", difference(actual, expected)), ("part", difference(actual[5:], expected[5:]))]
    )


def _release(device: Any) -> None:
    before = _C.memory_statistics(device)["allocated"]
    for count in (1 << 23, 1 << 24):
        source = noise(16, seed=count)
        held = rushlight.empty(count, device=device)
        held[-16:].copy_(source)
        require_none([("the end", difference(held[-16:], source))])
        del held
        _C.empty_cache(device)
    require(_C.memory_statistics(device)["allocated"] == before, "memory is still in use")


def _out_of_memory(device: Any) -> None:
    try:
        rushlight.empty(1 << 60, dtype=rushlight.uint8, device=device)
    except rushlight.OutOfMemoryError:
        return _copies(device)
    raise AssertionError("allocating 2**60 bytes succeeded")


def _streams(device: Any) -> str | None:
    if device.type == "cpu":
        return "the CPU has no streams"
    try:
        first, second = rushlight.Stream(device), rushlight.Stream(device)
    except NotImplementedError as error:
        return str(error)
    start, end = (rushlight.Event(device, enable_timing=True) for _ in range(2))
    total = rushlight.zeros(1 << 20).to(device)
    total.add_(0)  # So that no compilation gives the first stream a head start.
    _C.synchronize(device)
    with first:
        start.record()
        for _ in range(20):
            total.add_(1)
        end.record()
    with second:
        end.wait()
        require_none([("after an event", difference(total, rushlight.full((1 << 20,), 20.0)))])
    require(end.query() and first.query(), "finished work does not count as finished")
    require(start.elapsed_time(end) >= 0, "time ran backwards between two events")
    return None


def _failed_check(device: Any) -> None:
    table = noise(5).to(device)
    try:
        table[rushlight.tensor([1, 77]).to(device)].cpu()
    except IndexError as error:
        require("77" in str(error), f"the error does not name the index 77: {error}")
    else:
        raise AssertionError("an index out of range raised nothing")
    picked = table[rushlight.tensor([4, 0]).to(device)]
    require_none([("after the error", difference(picked, noise(5)[[4, 0]]))])


CHECKS: dict[str, Check] = {
    "memory.copies": _copies,
    "memory.parts": _copies_of_parts,
    "memory.release": _release,
    "memory.exhaustion": _out_of_memory,
    "runtime.streams": _streams,
    "runtime.failed_check": _failed_check,
}

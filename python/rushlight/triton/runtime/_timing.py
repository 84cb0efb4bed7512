"""Times repeated calls."""

from __future__ import annotations

import time
from collections.abc import Callable

import rushlight
from rushlight import _C, _plugins
from rushlight.triton.runtime import driver

_MOST_CALLS = 10_000


def _wait_for(devices: list[_C.device]) -> None:
    for device in devices:
        _C.synchronize(device)


def _on_host(fn: Callable[[], object], prepare: Callable[[], object], calls: int) -> list[float]:
    """The devices of plug-ins are timed here too, by waiting for them."""
    times, devices = [], _plugins.open_devices()
    for _ in range(calls):
        prepare()
        _wait_for(devices)
        start = time.perf_counter()
        fn()
        _wait_for(devices)
        times.append(1e3 * (time.perf_counter() - start))
    return times


def _on_gpu(fn: Callable[[], object], prepare: Callable[[], object], calls: int) -> list[float]:
    cuda = driver.active.get_device_interface()
    cache = driver.active.get_empty_cache_for_benchmark()
    pairs = [[cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(calls)]
    for start, end in pairs:
        prepare()
        driver.active.clear_cache(cache)
        start.record()
        fn()
        end.record()
    cuda.synchronize()
    rushlight.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in pairs]


def time_calls(
    fn: Callable[[], object], prepare: Callable[[], object], warmup: float, rep: float, gpu: bool
) -> list[float]:
    """The milliseconds of each call in about `rep` ms, after about `warmup` ms of others.

    `prepare` runs before each call, untimed. On a GPU each call starts with a cold cache.
    """
    measure = _on_gpu if gpu else _on_host
    measure(fn, prepare, 1)  # This one may compile.
    start = time.perf_counter()
    measure(fn, prepare, 2)
    each = 1e3 * (time.perf_counter() - start) / 2
    if warmup > 2 * each:
        measure(fn, prepare, min(int(warmup / each), _MOST_CALLS))
    return measure(fn, prepare, max(1, min(int(rep / each), _MOST_CALLS)))


def quantile(times: list[float], fraction: float) -> float:
    """Interpolates between neighbours."""
    if not 0 <= fraction <= 1:
        raise ValueError(f"a quantile must be in [0, 1], but is {fraction}")
    ordered = sorted(times)
    place = fraction * (len(ordered) - 1)
    below, above = ordered[int(place)], ordered[min(int(place) + 1, len(ordered) - 1)]
    return below + (above - below) * (place - int(place))

"""Times each serving kernel beside the same maths in eager PyTorch, and compares their answers.

Both libraries run in this process and take turns; the best turn counts. On a GPU, "replayed" is the
time of a call inside a CUDA graph. Bandwidth goes by the shorter of rushlight's two times, and is
also given as a share of what a large copy reaches.
"""

from __future__ import annotations

import argparse
import importlib
import sys
import time
import traceback
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import torch
from frame import CASES, Inputs, Work

import rushlight

TURNS, CAPTURED_CALLS = 3, 10
SECONDS_PER_TURN = {"cpu": 0.05, "cuda": 0.005}


def converted(value: Any) -> Any:
    """A copy for rushlight, with the same strides."""
    if isinstance(value, list | tuple):
        return type(value)(map(converted, value))
    if not isinstance(value, torch.Tensor):
        return value
    copy = rushlight.from_dlpack(value).clone()
    return copy.pin_memory() if value.is_pinned() else copy


def tensors(result: Any) -> list[Any]:
    return [t for t in result if t is not None] if isinstance(result, list | tuple) else [result]


def difference(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    if tuple(ours.shape) != tuple(theirs.shape):
        raise ValueError(f"the shape is {tuple(ours.shape)}, not {tuple(theirs.shape)}")
    real = torch.float32 if theirs.is_floating_point() else torch.float64
    got, want = ours.to(theirs.device, real), theirs.to(real)
    if want.numel() == 0:
        return 0
    gap = torch.where(got == want, 0, got - want).abs().max()
    return float(gap / want.nan_to_num(0, 0, 0).abs().max().clamp(min=1e-30))


def seconds(library: Any, device: str, call: Callable[[], Any], count: int) -> float:
    wait = library.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(count):
        call()
    wait()
    return (time.perf_counter() - start) / count


def race(device: str, *sides: tuple[Any, Callable[[], Any]]) -> list[float]:
    counts = [
        1 + int(SECONDS_PER_TURN[device] / seconds(library, device, call, 1))
        for library, call in sides
    ]
    turns = [
        [seconds(library, device, call, n) for (library, call), n in zip(sides, counts)]
        for _ in range(TURNS)
    ]
    return [min(times) for times in zip(*turns)]


def copy_bandwidth(device: str) -> float:
    """Bytes read and written per second, by whichever library copies faster."""
    source = torch.ones(1 << (28 if device == "cuda" else 25), device=device)
    target = torch.zeros_like(source)
    own_source, own_target = converted((source, target))
    times = race(
        device,
        (torch, lambda: target.copy_(source)),
        (rushlight, lambda: own_target.copy_(own_source)),
    )
    return 2 * source.nbytes / min(times)


def measure(work: Work, device: str) -> list[float]:
    """The seconds of a call: PyTorch's, rushlight's, and on a GPU rushlight's in a graph."""
    own = converted(work.arguments)
    pairs = zip(tensors(work.ours(*own)), tensors(work.eager(*work.arguments)), strict=True)
    for place, (ours, theirs) in enumerate(pairs):
        ours = torch.from_dlpack(ours)
        if place == 0 and work.essence:
            ours, theirs = work.essence(ours), work.essence(theirs)
        if not (gap := difference(ours, theirs)) <= work.tolerance:
            raise ValueError(f"result {place} is off by {gap:.1e}, allowed {work.tolerance:.0e}")
    times = race(
        device, (torch, lambda: work.eager(*work.arguments)), (rushlight, lambda: work.ours(*own))
    )
    if device == "cuda":
        graph = rushlight.cuda.CUDAGraph()
        with rushlight.cuda.graph(graph):
            for _ in range(CAPTURED_CALLS):
                work.ours(*own)
        times.append(race(device, (rushlight, graph.replay))[0] / CAPTURED_CALLS)
    return times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--only", nargs="+", metavar="GLOB", help="cases or families")
    parser.add_argument("-v", "--verbose", action="store_true", help="show tracebacks")
    args = parser.parse_args()
    if torch is rushlight:
        parser.error("`torch` is rushlight here; install PyTorch, and set USE_RUSHLIGHT=0")
    for path in sorted(Path(__file__).parent.glob("cases_*.py")):
        importlib.import_module(path.stem)
    names = [
        name
        for name in CASES
        if any(fnmatch(name, glob) or fnmatch(name, f"{glob}.*") for glob in args.only or "*")
    ]
    if not names:
        parser.error("no case selected")

    peak = copy_bandwidth(args.device)
    print(f"torch {torch.__version__} on {args.device}; a copy moves {peak / 1e9:.0f} GB/s")
    print(f"{'case':34}{'eager, us':>11}{'ours, us':>11}{'ratio':>8}{'replayed':>10}{'GB/s':>7}")
    failed, slower = [], []
    for name in names:
        try:
            with torch.no_grad():
                work = CASES[name](Inputs(args.device))
                theirs, ours, *replayed = measure(work, args.device)
        except Exception as error:  # The other cases still run.
            if args.verbose:
                traceback.print_exc()
            print(f"{name:34} FAIL {type(error).__name__}: {error}", flush=True)
            failed.append(name)
            continue
        line = f"{name:34}{theirs * 1e6:11.1f}{ours * 1e6:11.1f}{theirs / ours:8.2f}"
        line += f"{replayed[0] * 1e6:10.1f}" if replayed else " " * 10
        if bandwidth := work.traffic / min([ours, *replayed]):
            line += f"{bandwidth / 1e9:7.0f}{bandwidth / peak:6.0%}"
        print(line.rstrip(), flush=True)
        if ours > theirs:
            slower.append(name)
    print(
        f"serving: {len(names) - len(failed)}/{len(names)} ran right; "
        f"slower than PyTorch: {', '.join(slower) or 'none'}"
    )
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())

"""Checks that time and memory grow no faster than the job.

Each job runs at a usual size and at ten times that, each time in a forked process. The table gives
the ratios of processor time and of added peak memory. It fails where one is over 20.
"""

from __future__ import annotations

import argparse
import fnmatch
import gc
import io
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import rushlight as torch
import rushlight.triton as triton
import rushlight.triton.language as tl

FACTOR, WORST = 10, 20
# Less than this is lost in the allocators' slack.
LEAST_MEBIBYTES = 4

# Takes a size, does what is not to be measured, and gives what is.
Job = Callable[[int], Callable[[], object]]
JOBS: dict[str, tuple[Job, int]] = {}


def job(usual: int) -> Callable[[Job], Job]:
    def add(function: Job) -> Job:
        JOBS[function.__name__] = function, usual
        return function

    return add


@job(20_000)
def autograd_chain(size: int) -> Callable[[], object]:
    def run() -> None:
        y = torch.ones(2, requires_grad=True)
        for _ in range(size):
            y = y.sin()
        y.sum().backward()

    return run


@job(10_000)
def uses_of_one_leaf(size: int) -> Callable[[], object]:
    x = torch.ones(2, requires_grad=True)
    return lambda: sum((x * 2 for _ in range(size)), x).sum().backward()


@job(10_000)
def views_of_views(size: int) -> Callable[[], object]:
    def run() -> None:
        views = [torch.ones(2, 2, requires_grad=True) * 1]
        for _ in range(size):
            views.append(views[-1].t())
        views[-1].mul_(2)
        torch.stack(views).sum().backward()

    return run


@job(5_000)
def unbind_backward(size: int) -> Callable[[], object]:
    x = torch.ones(size, 16, requires_grad=True)
    return lambda: torch.stack([row * 2 for row in x.unbind()]).sum().backward()


@job(10_000)
def cat_backward(size: int) -> Callable[[], object]:
    parts = [torch.ones(3, requires_grad=True) for _ in range(size)]
    return lambda: torch.cat(parts).sum().backward()


@job(10_000)
def gradients_of_many_inputs(size: int) -> Callable[[], object]:
    parts = [torch.ones(3, requires_grad=True) for _ in range(size)]
    return lambda: torch.autograd.grad([part.sum() for part in parts], parts)


@job(5_000)
def hooks_that_come_and_go(size: int) -> Callable[[], object]:
    def run() -> None:
        x = torch.ones((), requires_grad=True)
        for _ in range(size):
            with x.register_hook(lambda grad: None):
                x.backward()

    return run


@job(2_000)
def optimizer_step(size: int) -> Callable[[], object]:
    parameters = [torch.ones(3, requires_grad=True) for _ in range(size)]
    torch.cat(parameters).sum().backward()
    return lambda: torch.optim.AdamW(parameters).step()


@job(500)
def state_of_many_modules(size: int) -> Callable[[], object]:
    model = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(size)))
    return lambda: model.load_state_dict(model.state_dict())


@job(500)
def checkpoint(size: int) -> Callable[[], object]:
    state = {f"layer{i}": torch.ones(64) for i in range(size)}

    def run() -> None:
        torch.save(state, file := io.BytesIO())
        torch.load(io.BytesIO(file.getvalue()))

    return run


@job(5_000)
def live_blocks(size: int) -> Callable[[], object]:
    def run() -> None:
        blocks = [torch.empty(5000 + i % 97 * 128) for i in range(size)]
        del blocks[::2]
        blocks += [torch.empty(5000 + i % 89 * 128) for i in range(size)]

    return run


@job(500)
def cache_entries(size: int) -> Callable[[], object]:
    def run() -> None:
        for i in range(size):
            torch._C.save_note(str(i), "x" * 4000)
        assert all(torch._C.saved_note(str(i)) for i in range(size))

    return run


@triton.jit
def arithmetic(p: Any, STATEMENTS: tl.constexpr) -> None:
    x = tl.load(p + tl.arange(0, 64))
    for k in tl.static_range(STATEMENTS):
        x = x * x + k
    tl.store(p + tl.arange(0, 64), x)


@triton.jit
def accesses(p: Any, STATEMENTS: tl.constexpr) -> None:
    for k in tl.static_range(STATEMENTS):
        row = p + k * 64 + tl.arange(0, 64)
        tl.store(row, tl.load(row) + k)


@triton.jit
def loops(p: Any, STATEMENTS: tl.constexpr) -> None:
    x = tl.load(p)
    for _ in tl.static_range(STATEMENTS):
        for j in range(x.to(tl.int32)):
            x += tl.load(p + j)
    tl.store(p, x)


def compiling(kernel: Any) -> Job:
    return lambda size: lambda: kernel.warmup(torch.float32, size, grid=(1,))


JOBS["kernel_arithmetic"] = compiling(arithmetic), 200
JOBS["kernel_accesses"] = compiling(accesses), 50
JOBS["kernel_loops"] = compiling(loops), 20


def measure(name: str, size: int) -> tuple[float, float]:
    """Seconds and mebibytes."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["RUSHLIGHT_CACHE_DIR"] = cache
        run = JOBS[name][0](size)
        gc.collect()
        before = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
        start = time.process_time()
        run()
        seconds = time.process_time() - start
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10 - before / 2**20


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="*", metavar="GLOB", help="run the jobs that match")
    names = fnmatch.filter(JOBS, parser.parse_args().only)
    if not names:
        parser.error(f"no job matches; there are {', '.join(JOBS)}")
    torch.set_num_threads(1)
    failed = False
    print(f"{'job':26}{'size':>8}{'seconds':>9}{'ratio':>7}{'MiB':>7}{'ratio':>7}")
    for name in names:
        make, usual = JOBS[name]
        make(9)()  # Loads the kernels and modules.
        with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
            small, large = (pool.apply(measure, (name, n)) for n in (usual, FACTOR * usual))
        ratios = large[0] / small[0], large[1] / max(small[1], LEAST_MEBIBYTES)
        failed |= max(ratios) > WORST
        print(
            f"{name:26}{FACTOR * usual:8}{large[0]:9.2f}{ratios[0]:7.1f}{large[1]:7.0f}"
            f"{ratios[1]:7.1f}{'  grows too fast' * (max(ratios) > WORST)}",
            flush=True,
        )
    return failed


if __name__ == "__main__":
    sys.exit(main())

"""Times exchanges of tensors, and a Triton launch, beside real PyTorch.

The other party is NumPy on the CPU, and CuPy on a GPU. Run it with USE_RUSHLIGHT=0.
"""

import argparse
import importlib
import timeit
from collections.abc import Callable
from typing import Any

import torch

import rushlight
import rushlight.triton as triton
import rushlight.triton.language as tl

CALLS, ROUNDS = 2000, 15


@triton.jit
def add(x: Any, y: Any, out: Any, n: Any, BLOCK: tl.constexpr) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


def exchanges(lib: Any, device: str) -> dict[str, Callable[[], object]]:
    other = importlib.import_module("cupy" if device == "cuda" else "numpy")
    array, tensor = other.ones((4, 4)), lib.ones(4, 4, device=device)
    return {
        "from_dlpack(array)": lambda: lib.from_dlpack(array),
        f"{other.__name__}.from_dlpack(tensor)": lambda: other.from_dlpack(tensor),
        "from_dlpack(tensor)": lambda: lib.from_dlpack(tensor),
        "capsule round trip": lambda: lib.from_dlpack(lib.to_dlpack(tensor)),
    }


def compare(name: str, ours: Callable[[], object], theirs: Callable[[], object]) -> None:
    rounds = [[timeit.timeit(each, number=CALLS) for each in (ours, theirs)] for _ in range(ROUNDS)]
    mine, peers = (1e6 * min(column) / CALLS for column in zip(*rounds, strict=True))
    print(f"{name:40} {mine:7.2f} {peers:7.2f} {peers / mine:6.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    device = parser.parse_args().device
    print(f"{'µs':40} {'ours':>7} {'PyTorch':>7} {'ratio':>6}")
    peers = exchanges(torch, device)
    for name, exchange in exchanges(rushlight, device).items():
        compare(name, exchange, peers[name])
    ours, theirs = rushlight.ones(16, device=device), torch.ones(16, device=device)
    tuned = triton.autotune([triton.Config({"BLOCK": size}) for size in (16, 32)], ["n"])(add)
    for name, launch in {
        "launch": lambda: add[(1,)](ours, ours, ours, 16, BLOCK=16),
        "launch on PyTorch's tensors": lambda: add[(1,)](theirs, theirs, theirs, 16, BLOCK=16),
        "tuned launch": lambda: tuned[(1,)](ours, ours, ours, 16),
    }.items():
        compare(f"{name} / torch.add", launch, lambda: torch.add(theirs, theirs, out=theirs))


if __name__ == "__main__":
    main()

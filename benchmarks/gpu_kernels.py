"""Times matrix products, convolutions and attention on a GPU beside PyTorch's, in one process.

    python benchmarks/gpu_kernels.py [--only bf16 odd] [--shapes 60] [--seed 0] [--seconds 0.02]

Needs real PyTorch and rushlight in one environment. The libraries work on the same memory and take
turns, the best turn counts, and the answers must agree. The ratio is PyTorch's time over ours.

Products have random sizes and orders, and over 10^9 multiply-adds. The families are:
  bf16        sides from 16 to 12,000, in multiples of 8
  odd         the same, in any number
  batched     2 to 128 bfloat16 matrices, with sides up to 2048
  f32, tf32   float32 with sides up to 6000, exact and with TF32 allowed
  fp8         torch._scaled_mm, with sides in multiples of 16
  conv        bfloat16 layers of ResNet and ResNeXt on 64 images
  attention
"""

from __future__ import annotations

import argparse
import math
import random
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

import rushlight

Call = Callable[[], Any]
# Takes a library and a source of tensors by shape, and gives the call to time.
Setup = Callable[[Any, Callable[..., Any]], Call]


@dataclass(frozen=True)
class Products:
    """A family of random products."""

    dtype: str = "bfloat16"
    multiples: tuple[int, ...] = (8, 64, 128)
    longest: int = 12000
    batched: bool = False
    tf32: bool = False
    tolerance: float = 1e-2

    def draw(self, count: int, seed: int) -> dict[str, Setup]:
        rng = random.Random(seed)

        def size(smallest: int) -> int:
            multiple = rng.choice(self.multiples)
            length = smallest * (self.longest / smallest) ** rng.random()
            return multiple * math.ceil(length / multiple)

        found: dict[str, Setup] = {}
        while len(found) < count:
            batch = (int(2 * 64 ** rng.random()),) if self.batched else ()
            least = 32 if self.batched else 128
            sides = size(16), size(least), size(least)
            order = "nt" if self.dtype.startswith("float8") else rng.choice(["nn", "nt", "tn"])
            if math.prod(batch + sides) > 1e9:  # Smaller ones measure the launch.
                name = " x ".join(map(str, batch + sides))
                found[f"{name} {order}"] = partial(self.product, batch, *sides, order)
        return found

    def product(
        self,
        batch: tuple[int, ...],
        m: int,
        k: int,
        n: int,
        order: str,
        library: Any,
        make: Callable[..., Any],
    ) -> Call:
        library.backends.cuda.matmul.allow_tf32 = self.tf32
        make = partial(make, *batch, dtype=getattr(torch, self.dtype))
        a = make(k, m).mT if order[0] == "t" else make(m, k)
        b = make(n, k).mT if order[1] == "t" else make(k, n)
        if self.dtype.startswith("float8"):
            one = library.ones((), device="cuda")
            return lambda: library._scaled_mm(a, b, one, one, out_dtype=library.bfloat16)
        return lambda: a @ b


PRODUCTS = {
    "bf16": Products(),
    "odd": Products(multiples=(1,)),
    "batched": Products(longest=2048, batched=True),
    "f32": Products("float32", longest=6000, tolerance=1e-4),
    "tf32": Products("float32", longest=6000, tf32=True, tolerance=3e-3),
    "fp8": Products("float8_e4m3fn", multiples=(16, 64, 128)),
}


def layer(
    function: str,
    shapes: list[tuple[int, ...]],
    options: dict[str, Any],
    backward: bool,
    library: Any,
    make: Callable[..., Any],
) -> Call:
    inputs = [make(*shape).requires_grad_(backward) for shape in shapes]
    forward = partial(getattr(library.nn.functional, function), *inputs, **options)
    upstream = make(*forward().shape)
    return (lambda: library.autograd.grad(forward(), inputs, upstream)) if backward else forward


def convolutions() -> dict[str, Setup]:
    found: dict[str, Setup] = {}
    for source, result, side, window, stride, groups in [
        (64, 64, 56, 3, 1, 1),
        (128, 128, 28, 3, 1, 1),
        (256, 256, 14, 3, 1, 1),
        (512, 512, 7, 3, 1, 1),
        (128, 256, 28, 3, 2, 1),
        (512, 2048, 7, 1, 1, 1),
        (128, 128, 56, 3, 1, 32),
        (256, 256, 28, 3, 1, 32),
        (512, 512, 14, 3, 1, 32),
    ]:
        name = f"{window}x{window}/{stride} {groups}x{source // groups}>{result} on {side}"
        shapes = [(64, source, side, side), (result, source // groups, window, window)]
        options = {"stride": stride, "padding": window // 2, "groups": groups}
        found[name] = partial(layer, "conv2d", shapes, options, False)
        found[f"{name}, with backward"] = partial(layer, "conv2d", shapes, options, True)
    return found


def attentions() -> dict[str, Setup]:
    found: dict[str, Setup] = {}
    for name, query, key, options in [
        ("causal", (8, 16, 2048, 128), (8, 16, 2048, 128), {"is_causal": True}),
        ("full", (8, 16, 2048, 128), (8, 16, 2048, 128), {}),
        ("shallow", (8, 12, 1024, 64), (8, 12, 1024, 64), {"is_causal": True}),
        ("grouped", (4, 32, 2048, 128), (4, 8, 2048, 128), {"is_causal": True, "enable_gqa": True}),
        ("decode", (1, 32, 1, 128), (1, 8, 16384, 128), {"enable_gqa": True}),
    ]:
        attention = partial(layer, "scaled_dot_product_attention", [query, key, key], options)
        found[name] = partial(attention, False)
        if name != "decode":
            found[f"{name}, with backward"] = partial(attention, True)
    return found


LAYERS = {"conv": convolutions, "attention": attentions}


def seconds_for(library: Any, call: Call, repeats: int) -> float:
    library.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    library.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def answers(call: Call) -> list[Any]:
    given = call()
    return [torch.from_dlpack(x).float() for x in (given if isinstance(given, tuple) else [given])]


def compare(name: str, setup: Setup, turn: float, tolerance: float) -> float:
    made: list[Any] = []

    def make(*shape: int, dtype: Any = torch.bfloat16) -> Any:
        made.append(torch.randn(shape, device="cuda").to(dtype))
        return made[-1].detach()

    theirs = setup(torch, make)
    ours = setup(rushlight, lambda *_, **__: rushlight.from_dlpack(made.pop(0)))
    for want, got in zip(answers(theirs), answers(ours), strict=True):
        if not (error := float((got - want).abs().max() / want.abs().max())) < tolerance:
            raise SystemExit(f"{name}: the answers differ by {error:.2g}")
    repeats = math.ceil(turn / seconds_for(torch, theirs, 3))
    # Each goes first once, since a chip that has just rested runs faster.
    sides = [(torch, theirs), (rushlight, ours)]
    times = [seconds_for(*side, repeats) for side in sides + sides[::-1]]
    reference, candidate = min(times[0], times[3]), min(times[1], times[2])
    print(
        f"{name:40}{1e6 * reference:9.1f} us{1e6 * candidate:9.1f} us{reference / candidate:7.2f}"
    )
    return reference / candidate


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    families = [*PRODUCTS, *LAYERS]
    parser.add_argument("--only", nargs="+", choices=families, default=families)
    parser.add_argument("--shapes", type=int, default=60, help="how many products of each family")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=0.02, help="the length of a turn")
    args = parser.parse_args()

    for family in args.only:
        if family in PRODUCTS:
            cases = PRODUCTS[family].draw(args.shapes, args.seed)
            tolerance = PRODUCTS[family].tolerance
        else:
            cases, tolerance = LAYERS[family](), 3e-2
        ratios = [compare(*case, args.seconds, tolerance) for case in cases.items()]
        if ratios:
            print(
                f"{family}: mean {statistics.geometric_mean(ratios):.2f} of {len(ratios)}, "
                f"{sum(ratio >= 0.9 for ratio in ratios) / len(ratios):.0%} at 0.9 or better, "
                f"{sum(ratio < 0.8 for ratio in ratios)} under 0.8, worst {min(ratios):.2f}"
            )


if __name__ == "__main__":
    main()

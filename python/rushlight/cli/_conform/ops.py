"""One op of each family, with its gradient, against the CPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import rushlight
from rushlight.cli._conform.compare import Check, difference, noise, require, require_none
from rushlight.nn import functional as F


def _against_cpu(op: Callable[..., Any], shapes: list[tuple[int, ...]], device: Any) -> None:
    def run(place: Any) -> list[Any]:
        inputs = [
            noise(*shape, seed=i).to(place).requires_grad_() for i, shape in enumerate(shapes)
        ]
        result = op(*inputs)
        if not result.requires_grad:
            return [result]
        seed = noise(*result.shape, seed=9).to(result.dtype).to(place)
        return [result, *rushlight.autograd.grad(result, inputs, seed)]

    names = ["result", *(f"gradient {i}" for i in range(len(shapes)))]
    require_none(
        (name, difference(actual, expected, 1e-4, 1e-4))
        for name, actual, expected in zip(names, run(device), run("cpu"))
    )


def _check(op: Callable[..., Any], *shapes: tuple[int, ...]) -> Check:
    return partial(_against_cpu, op, list(shapes))


def _like(x: Any, values: list[int]) -> Any:
    return rushlight.tensor(values).to(x.device)


def _random(device: Any) -> None:
    generator = rushlight.Generator(device)
    first, again, other = (
        rushlight.rand(1 << 16, device=device, generator=generator.manual_seed(seed)).cpu()
        for seed in (1, 1, 2)
    )
    require(first.equal(again) and not first.equal(other), "the numbers do not follow the seed")
    counts = first.histc(8, 0, 1)
    require((counts - 8192).abs().max() < 500, f"the eighths of [0, 1) hold {counts.tolist()}")


CHECKS: dict[str, Check] = {
    "op.pointwise": _check(lambda x, y: F.gelu(x.T) * y, (70, 33), (70,)),
    "op.sum": _check(lambda x: x.sum(1), (3, 5000)),
    "op.matmul": _check(rushlight.matmul, (70, 40), (40, 67)),
    "op.layer_norm": _check(lambda x: F.layer_norm(x, (50,)), (7, 50)),
    "op.attention": _check(
        partial(F.scaled_dot_product_attention, is_causal=True), *[(1, 2, 19, 16)] * 3
    ),
    "op.convolution": _check(lambda x, w: F.conv2d(x, w).detach(), (2, 3, 9, 8), (4, 3, 3, 3)),
    "op.embedding": _check(lambda x: F.embedding(_like(x, [3, 0, 3, 7]), x), (8, 12)),
    "op.sort": _check(lambda x: x.argsort(1), (3, 45)),
    "op.cumsum": _check(lambda x: x.detach().cumsum(1), (3, 700)),
    "op.cat": _check(lambda x, y: rushlight.cat([x, y], 1).detach(), (3, 5), (3, 70)),
    "op.random": _random,
}

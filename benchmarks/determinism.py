"""Times workloads with `use_deterministic_algorithms` off and on, and prints what the mode costs.

The two settings take turns in one process, and the best turn of each counts. A CPU gets float32,
and a GPU bfloat16 at larger sizes.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import rushlight as torch
from rushlight import nn
from rushlight.nn import functional

Work = Callable[[], Any]
TURNS = 5
TURN_SECONDS = 0.01


def with_backward(forward: Work, *leaves: torch.Tensor) -> Work:
    for leaf in leaves:
        leaf.requires_grad_()
    seed = torch.randn_like(forward())
    return lambda: torch.autograd.grad(forward(), leaves, seed)


def training_step(tokens: torch.Tensor, vocabulary: int, width: int, dtype: torch.dtype) -> Work:
    block = nn.TransformerEncoderLayer(width, width // 64, 4 * width, 0.0, batch_first=True)
    model = nn.Sequential(
        nn.Embedding(vocabulary, width),
        nn.TransformerEncoder(block, 4),
        nn.Linear(width, vocabulary),
    ).to(tokens.device, dtype)
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def workloads(device: str, dtype: torch.dtype) -> Iterator[tuple[str, Work]]:
    def randn(*shape: int) -> torch.Tensor:
        return torch.randn(shape, device=device, dtype=dtype)

    gpu = device == "cuda"
    width, rows, length, vocabulary = (4096, 8192, 4096, 32768) if gpu else (2048, 512, 512, 2048)
    weight, bias, x = randn(4 * width, width), randn(4 * width), randn(rows, width)
    for count in (1, 16, rows):
        yield (
            f"linear, {count} x {width} x {4 * width}",
            partial(functional.linear, x[:count], weight, bias),
        )
    yield f"matmul, 1 x {4 * width} x {width}", partial(torch.matmul, bias, weight)
    yield f"dot of {x.numel()}", partial(torch.dot, x.flatten(), x.flatten())
    yield f"softmax, {rows} x {width}", partial(x.softmax, 1)
    yield f"layer_norm, {rows} x {width}", partial(functional.layer_norm, x, [width])
    yield f"sum of each row, {rows} x {width}", partial(x.sum, 1)
    yield f"sum of each column, {rows} x {width}", partial(x.sum, 0)

    heads, depth = (32, 128) if gpu else (8, 64)
    query, key, value = (randn(1, count, length, depth) for count in (heads, *[heads // 4] * 2))
    attend = partial(functional.scaled_dot_product_attention, enable_gqa=True)
    prefill = partial(attend, query, key, value, is_causal=True)
    yield f"causal attention, {length} tokens", prefill
    yield f"decoding, {length} keys", partial(attend, query[:, :, -1:], key, value)
    yield "causal attention with its backward pass", with_backward(prefill, query, key, value)

    tokens = torch.randint(vocabulary, (8, rows // 8), device=device)
    table = randn(vocabulary, width // 4)
    yield (
        f"index_add of {rows} rows",
        partial(table.index_add_, 0, tokens.flatten(), randn(rows, width // 4)),
    )
    places = torch.randint(vocabulary, (32 * rows,), device=device)
    yield (
        f"scatter_add of {len(places)} elements",
        partial(randn(vocabulary).scatter_add_, 0, places, randn(len(places))),
    )
    yield (
        "a training step of a transformer",
        training_step(tokens, vocabulary, 1024 if gpu else 256, dtype),
    )


def seconds_each(work: Work, device: str, deterministic: bool, runs: int) -> float:
    torch.use_deterministic_algorithms(deterministic)
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(runs):
        work()
    wait()
    return (time.perf_counter() - start) / runs


def compare(work: Work, device: str) -> tuple[float, float]:
    timed = partial(seconds_each, work, device)
    for mode in (False, True):
        timed(mode, 1)
    runs = max(round(TURN_SECONDS / timed(True, 1)), 1)
    turns = [(timed(False, runs), timed(True, runs)) for _ in range(TURNS)]
    return min(usual for usual, _ in turns), min(ordered for _, ordered in turns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--dtype", choices=("float32", "bfloat16", "float16"))
    parser.add_argument("--only", default="", help="time the workloads whose name contains this")
    options = parser.parse_args()
    dtype = options.dtype or ("bfloat16" if options.device == "cuda" else "float32")

    print(f"{'':44}{'default, us':>14}{'deterministic':>15}{'ratio':>8}")
    for name, work in workloads(options.device, getattr(torch, dtype)):
        if options.only in name:
            usual, ordered = compare(work, options.device)
            times = f"{usual * 1e6:14.1f}{ordered * 1e6:15.1f}{ordered / usual:8.2f}"
            print(f"{name:44}{times}", flush=True)


if __name__ == "__main__":
    main()

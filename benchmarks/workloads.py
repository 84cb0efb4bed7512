"""The programs that speed.py times, and the process that runs one of them.

    workloads.py DEVICE                # list them as JSON
    workloads.py DEVICE LIBRARY NAME   # set one up, then answer commands from standard input

A workload builds its data from NumPy seeds and returns the call to time. That call returns the
tensor, or tensors, on which the two libraries must agree.
"""

from __future__ import annotations

import importlib
import json
import math
import os
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from llama_shape import llama_config

Call = Callable[[], Any]

DEVICE = sys.argv[1]
CUDA = DEVICE == "cuda"
F32, BF16 = "float32", "bfloat16"
USUAL = BF16 if CUDA else F32
# The largest error, as a share of the largest magnitude in the result.
TOLERANCE = {F32: 1e-4, BF16: 3e-2}
BYTES = {F32: 4, BF16: 2}
IMAGES = 64 if CUDA else 8
BATCH_SECONDS, TURN_SECONDS = 0.02, 0.15

torch: Any = None  # the library under test; NumPy itself can stand in for a plain product
rng = np.random.default_rng(0)


@dataclass
class Workload:
    setup: Callable[[], Call]
    tolerance: float = TOLERANCE[F32]
    numpy_competes: bool = False
    # The least arithmetic and traffic with memory that the call needs, where they are known.
    flops: float = 0
    bytes: float = 0


def noise(*shape: int, std: float = 1.0) -> np.ndarray:
    values = rng.random(shape, np.float32)
    values -= 0.5
    values *= std * 12**0.5
    return values


def tensor(*shape: int, dtype: str = F32, std: float = 1.0) -> Any:
    """Random data in memory that the library itself allocated."""
    values = noise(*shape, std=std)
    return (
        values
        if torch is np
        else torch.from_numpy(values).to(DEVICE).to(getattr(torch, dtype)).clone()
    )


def tokens(*shape: int) -> Any:
    return torch.from_numpy(rng.integers(3, 8000, shape)).to(DEVICE)


def seeded(model: Any, dtype: str = F32, std: float | None = None) -> Any:
    """New weights: scales near one, biases near zero, matrices of deviation `std` or unit gain."""
    with torch.no_grad():
        for name, weight in sorted(model.named_parameters(), key=lambda item: item[0]):
            if len(shape := tuple(weight.shape)) > 1:
                values = noise(*shape, std=std or float(np.prod(shape[1:])) ** -0.5)
            else:
                values = noise(*shape, std=0.02) + name.endswith("weight")
            weight.copy_(torch.from_numpy(values))
    return model.to(DEVICE).to(getattr(torch, dtype)).eval()


def applied(function: Callable[..., Any], *shapes: tuple[int, ...], dtype: str = F32) -> Call:
    return partial(function, *(tensor(*shape, dtype=dtype) for shape in shapes))


def inference(model: Call) -> Call:
    torch.set_grad_enabled(False)
    return model


def tiny_linear() -> Call:
    return partial(seeded(torch.nn.Linear(16, 16)), tensor(1, 16))


def tiny_backward() -> Call:
    nn, x = torch.nn, tensor(4, 16)
    model = seeded(nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 4)))
    first = next(model.parameters())

    def step() -> Any:
        model.zero_grad()
        model(x).sum().backward()
        return first.grad

    return step


def gemm(
    m: int, k: int, n: int, layout: str = "nn", batch: tuple[int, ...] = (), dtype: str = F32
) -> Call:
    """(m, k) @ (k, n); a `t` in the layout stores that operand transposed, as nn.Linear does."""
    a = tensor(k, m, dtype=dtype).T if layout[0] == "t" else tensor(*batch, m, k, dtype=dtype)
    b = tensor(n, k, dtype=dtype).T if layout[1] == "t" else tensor(*batch, k, n, dtype=dtype)
    return lambda: a @ b


def gemm_workload(
    dtype: str, m: int, k: int, n: int, layout: str = "nn", batch: tuple[int, ...] = ()
) -> Workload:
    return Workload(
        partial(gemm, m, k, n, layout, batch, dtype),
        TOLERANCE[dtype],
        numpy_competes=dtype == F32 and not CUDA,
        flops=2 * math.prod(batch) * m * k * n,
        bytes=BYTES[dtype] * math.prod(batch) * (m * k + k * n + m * n),
    )


def attention(shape: tuple[int, ...], backward: bool) -> Call:
    qkv = [tensor(*shape, dtype=USUAL).requires_grad_(backward) for _ in range(3)]
    forward = partial(torch.nn.functional.scaled_dot_product_attention, *qkv, is_causal=True)
    upstream = tensor(*shape, dtype=USUAL)
    return (lambda: torch.autograd.grad(forward(), qkv, upstream)) if backward else forward


def conv(inputs: int, outputs: int, side: int, window: int, stride: int, backward: bool) -> Call:
    x = tensor(IMAGES, inputs, side, side, dtype=USUAL).requires_grad_(backward)
    weight = tensor(outputs, inputs, window, window, dtype=USUAL).requires_grad_(backward)
    forward = partial(torch.nn.functional.conv2d, x, weight, None, stride, window // 2)
    upstream = tensor(IMAGES, outputs, side // stride, side // stride, dtype=USUAL)
    return (lambda: torch.autograd.grad(forward(), (x, weight), upstream)) if backward else forward


def conv_workload(
    inputs: int, outputs: int, side: int, window: int, stride: int, backward: bool = False
) -> Workload:
    pixels, passes = (side // stride) ** 2, 3 if backward else 1
    return Workload(
        partial(conv, inputs, outputs, side, window, stride, backward),
        TOLERANCE[USUAL],
        flops=passes * 2 * IMAGES * pixels * inputs * outputs * window**2,
        bytes=passes * BYTES[USUAL] * IMAGES * (inputs * side**2 + outputs * pixels),
    )


def gpt2(dtype: str) -> Any:
    from transformers import GPT2Config, GPT2LMHeadModel

    return seeded(
        GPT2LMHeadModel(GPT2Config(attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0)),
        dtype,
        std=0.02,
    )


def llama() -> Any:
    from transformers import LlamaForCausalLM

    config = llama_config(DEVICE)
    with torch.device(DEVICE):
        return seeded(LlamaForCausalLM(config), BF16, std=0.01)


def decode(model: Any, prompt_length: int = 8, steps: int = 32) -> Call:
    """`generate`, steered along fixed tokens so that a near-tie cannot part the two libraries."""
    prompt = tokens(1, prompt_length)
    push = np.zeros((steps, model.config.vocab_size), np.float32)
    push[np.arange(steps), rng.integers(3, 8000, steps)] = 1e4
    pushes = torch.from_numpy(push).to(DEVICE)

    def steer(ids: Any, scores: Any) -> Any:
        return scores + pushes[ids.shape[1] - prompt_length]

    return lambda: (
        model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=steps,
            do_sample=False,
            pad_token_id=0,
            logits_processor=[steer],
            return_dict_in_generate=True,
            output_logits=True,
        ).logits
    )


def prefill(model: Any) -> Call:
    prompt = tokens(1, 512)
    return inference(lambda: model(prompt).logits)


def gpt2_train() -> Call:
    """Returns the first three losses, which agree only if the updates do."""
    model, batch, losses = gpt2(F32).train(), tokens(4, 128), []
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def step() -> Any:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=CUDA):
            loss = model(batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
        return losses[:3]

    return step


def optimizer_step(name: str, **options: float) -> Call:
    """Both libraries take their default path. Returns the weights after the first step."""
    weights = [tensor(1024, 1024).requires_grad_() for _ in range(16)]
    for weight in weights:
        weight.grad = tensor(1024, 1024)
    optimizer = getattr(torch.optim, name)(weights, **options)
    optimizer.step()
    first = weights[0].detach().clone()
    return lambda: optimizer.step() or first


def layer_gradients(name: str, *sizes: float) -> Call:
    """A forward and a backward pass of `torch.nn.<name>`, over 64 steps of 32 sequences."""
    layer, x = seeded(getattr(torch.nn, name)(*sizes)).train(), tensor(64, 32, int(sizes[0]))
    first, upstream = next(layer.parameters()), tensor(*x.shape)

    def step() -> Any:
        layer.zero_grad()
        output = layer(x)
        (output[0] if isinstance(output, tuple) else output).backward(upstream)
        return first.grad

    return step


def parts_of(function: Callable[[Any], Any], x: Any) -> Any:
    return torch.view_as_real(function(x))


def doubled(images: Any, mode: str) -> Any:
    return torch.nn.functional.interpolate(images, scale_factor=2, mode=mode)


def epoch(rows: int, *shape: int, workers: int = 0) -> Call:
    """One shuffled pass. Workers read a list of pairs, as they would a folder of pictures."""
    dataset = torch.utils.data.TensorDataset(tensor(rows, *shape).cpu(), tokens(rows).cpu())
    loader = torch.utils.data.DataLoader(
        list(dataset) if workers else dataset,
        batch_size=32,
        shuffle=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        generator=(order := torch.Generator()),
    )

    def run() -> Any:
        order.manual_seed(0)
        return torch.stack([inputs.to(DEVICE).sum(0).flatten()[:8] for inputs, _ in loader])

    run()  # Only the first epoch of persistent workers draws their seed.
    return run


def catalogue() -> dict[str, Workload]:
    usual = partial(Workload, tolerance=TOLERANCE[USUAL])
    found = {
        "overhead.add": Workload(partial(applied, lambda a, b: a + b, (16,), (16,))),
        "overhead.view": Workload(partial(applied, lambda a: a.view(4, 4), (16,))),
        "overhead.linear": Workload(tiny_linear),
        "overhead.backward": Workload(tiny_backward),
    }

    squares = (256, 1024, 2048, 4096, 8192) if CUDA else (256, 1024, 2048)
    side, rows = (4096, 2048) if CUDA else (1024, 128)
    shapes: dict[str, tuple[Any, ...]] = {f"{n}": (n, n, n) for n in squares} | {
        "gpt2-gemv": (1, 768, 3072),
        "gpt2-head-gemv": (1, 768, 50257, "nt"),
        "gpt2-skinny": (8, 768, 2304),
        "gpt2-mlp": (4 * rows, 3072, 768),
        "llama-gemv": (1, 4096, 11008, "nt"),
        "llama-skinny": (16, 4096, 4096, "nt"),
        "llama-mlp": (rows, 2048, 8192, "nt"),
        "nt": (side, side, side, "nt"),
        "tn": (side, side, side, "tn"),
        "odd-small": (67, 131, 93),
        "odd-large": (side - 23, side + 7, side - 251),
        "batched": (side // 8, 64, side // 8, "nn", (48,)),
    }
    halves = shapes if CUDA else {"256": (256, 256, 256, "nt"), "llama-gemv": (1, 2048, 8192, "nt")}
    for dtype, prefix, table in (F32, "f32", shapes), (BF16, "bf16", halves):
        for name, shape in table.items():
            found[f"gemm.{prefix}-{name}"] = gemm_workload(dtype, *shape)

    for name, shape in {
        "stem-7x7": (3, 64, 224, 7, 2),
        "3x3-64": (64, 64, 56, 3, 1),
        "3x3-512": (512, 512, 7, 3, 1),
        "3x3-stride2": (128, 256, 28, 3, 2),
        "1x1": (256, 64, 56, 1, 1),
        "3x3-backward": (128, 128, 28, 3, 1, True),
    }.items():
        found[f"conv.{name}"] = conv_workload(*shape)

    big, row = (16384 if CUDA else 4096, 4096), (4096,)
    for name, (function, *operands) in {
        "add": (lambda a, b: a + b, big, big),
        "sum": (lambda a: a.sum(), big),
        "sum-columns": (lambda a: a.sum(0), big),
        "softmax": (lambda a: a.softmax(-1), big),
        "layer-norm": (lambda a, w, b: torch.nn.functional.layer_norm(a, row, w, b), big, row, row),
        "gelu": (lambda a: torch.nn.functional.gelu(a), big),
        "transpose": (lambda a: a.t().contiguous(), big),
    }.items():
        arrays = operands.count(big) + (not name.startswith("sum"))
        found[f"memory.{name}"] = Workload(
            partial(applied, function, *operands), bytes=arrays * BYTES[F32] * math.prod(big)
        )

    # Only the values of a sort are compared, since PyTorch's order of equals is unspecified.
    vocabulary = (1, 150_000)
    for name, (function, *operands) in {
        "cat-cache": (lambda a, b: torch.cat([a, b], -2), (1, 12, 200, 64), (1, 12, 1, 64)),
        "sort": (lambda a: a.sort(descending=True).values, vocabulary),
        "topk": (lambda a: a.topk(50).values, vocabulary),
        "cumsum": (lambda a: a.cumsum(-1), vocabulary),
    }.items():
        found[f"indexing.{name}"] = Workload(partial(applied, function, *operands))
    for name, (transform, shape) in {
        "batch": (lambda x: torch.fft.fft(torch.view_as_complex(x)), (256, 1024, 2)),
        "long": (lambda x: torch.fft.fft(torch.view_as_complex(x)), (2**20, 2)),
        "prime": (lambda x: torch.fft.fft(torch.view_as_complex(x)), (64, 1009, 2)),
        "image": (lambda x: torch.fft.fft2(torch.view_as_complex(x)), (512, 512, 2)),
        "real": (lambda x: torch.fft.rfft(x), (3000, 400)),
    }.items():
        found[f"fft.{name}"] = Workload(partial(applied, partial(parts_of, transform), shape))
    found["indexing.embedding"] = Workload(
        lambda: partial(torch.embedding, tensor(8000, 768), tokens(1, 1024))
    )
    found["indexing.elements"] = Workload(
        lambda: partial(tensor(8000).__getitem__, tokens(200_000))
    )

    for name, layer in {
        "lstm": ("LSTM", 256, 256, 2),
        "gru": ("GRU", 256, 256, 2),
        "encoder": ("TransformerEncoderLayer", 256, 4, 1024, 0.0),
    }.items():
        found[f"layer.{name}"] = Workload(partial(layer_gradients, *layer), 1e-2 if CUDA else 1e-4)
    for mode in ("nearest", "bilinear"):
        resize = partial(doubled, mode=mode)
        found[f"layer.{mode}"] = Workload(partial(applied, resize, (4, 64, 64, 64)))

    found["data.tensors"] = Workload(partial(epoch, 4096, 64))
    found["data.workers"] = Workload(partial(epoch, 512, 3, 128, 128, workers=2))

    heads = (8, 16, 2048, 128) if CUDA else (1, 12, 1024, 64)
    causal_product = math.prod(heads) * heads[2]
    gpt2_weights = 768 * (12 * 12 * 768 + 50257)  # those that products read
    transformer = partial(Workload, tolerance=5e-2 if CUDA else 1e-4)
    found |= {
        "optimizer.adamw": Workload(partial(optimizer_step, "AdamW")),
        "optimizer.sgd": Workload(partial(optimizer_step, "SGD", momentum=0.9)),
        "attention.forward": usual(partial(attention, heads, False), flops=2 * causal_product),
        "attention.backward": usual(partial(attention, heads, True), flops=7 * causal_product),
        "model.gpt2-decode": transformer(
            lambda: decode(gpt2(USUAL)), bytes=32 * BYTES[USUAL] * gpt2_weights
        ),
        "model.gpt2-prefill": transformer(
            lambda: prefill(gpt2(USUAL)), flops=2 * 512 * gpt2_weights
        ),
        "model.gpt2-train": transformer(
            gpt2_train, tolerance=1e-2 if CUDA else 1e-3, flops=6 * 512 * gpt2_weights
        ),
        "model.llama-decode": transformer(lambda: decode(llama()), tolerance=5e-2),
    }
    if CUDA:
        found["model.llama-prefill"] = transformer(lambda: prefill(llama()))
    return found


class Runner:
    """One workload, warmed up. Each method is a command of speed.py."""

    def __init__(self, workload: Workload) -> None:
        self.call, self.repeats = workload.setup(), 1
        self.batch()

    def batch(self) -> float:
        call, self.result = self.call, None
        if CUDA:
            torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(self.repeats - 1):
            call()
        self.result = call()
        if CUDA:
            torch.cuda.synchronize()
        return time.perf_counter() - start

    def time(self) -> float:
        """The best seconds per call in one turn, in batches long enough for the clock."""
        best, end = float("inf"), time.perf_counter() + TURN_SECONDS
        while best == float("inf") or time.perf_counter() < end:
            if (seconds := self.batch()) < BATCH_SECONDS:
                self.repeats *= 2
            else:
                best = min(best, seconds / self.repeats)
        return best

    def peak(self) -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    def arrays(self) -> list[np.ndarray]:
        parts = self.result if isinstance(self.result, (tuple, list)) else [self.result]
        return [np.asarray(part.detach().float().cpu().numpy()) for part in parts]

    def save(self, path: str) -> None:
        np.savez(path, *self.arrays())

    def error(self, path: str) -> float:
        """How far the result saved in `path` is from this one."""
        ours, theirs = self.arrays(), list(np.load(path).values())
        if [part.shape for part in ours] != [part.shape for part in theirs]:
            return float("inf")
        return float(np.max([np.abs(a - b).max() / np.abs(a).max() for a, b in zip(ours, theirs)]))


def serve(library: str, name: str) -> None:
    global torch
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever the library prints stays out of the replies
    torch = importlib.import_module(library)
    runner = Runner(catalogue()[name])
    print("null", file=replies)
    for line in sys.stdin:
        command, *arguments = json.loads(line)
        print(json.dumps(getattr(runner, command)(*arguments)), file=replies)


if __name__ == "__main__":
    if len(sys.argv) > 2:
        serve(*sys.argv[2:])
    else:
        print(
            json.dumps(
                {name: vars(workload) | {"setup": None} for name, workload in catalogue().items()}
            )
        )

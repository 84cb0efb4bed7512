"""Masks, activations, math functions and random numbers."""

import math

import numpy as np
from kernel_check import UNWRITTEN, blank, close, exact, host, normal, rng, tensor

import rushlight as torch
import rushlight.triton.language as tl
from rushlight import triton

erf = np.vectorize(math.erf)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = i < n
    tl.store(out + i, tl.load(x + i, mask=live) + tl.load(y + i, mask=live), mask=live)


def test_add():
    for n in (1, 1000, 4096, 100_003):
        x, y, out = normal(n), normal(n), blank(n + 64)
        add[lambda meta, n=n: (triton.cdiv(n, meta["BLOCK"]),)](x, y, out, n, BLOCK=1024)
        close(out, np.append(host(x) + host(y), [UNWRITTEN] * 64))


@triton.jit
def axpy(alpha, x, y, N: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(axis=0) * BLOCK + tl.arange(0, BLOCK)
    tl.static_assert(N % BLOCK == 0)
    tl.store(y + i[:], alpha * tl.load(x + i[:]) + tl.load(y + i[:]))


def test_axpy():
    for dtype in (torch.bfloat16, torch.float16, torch.float32, torch.float64):
        x, y = normal(2048, dtype=dtype), normal(2048, dtype=dtype)
        want = -2.5 * host(x) + host(y)
        axpy[(8,)](-2.5, x, y, 2048, 256)
        close(y, want, label=dtype)


@triton.jit
def pad_and_punch(x, out, rows, cols, SIZE: tl.constexpr):
    r, c = tl.arange(0, SIZE)[:, None], tl.arange(0, SIZE)[None, :]
    tile = tl.load(
        x + (r - 1) * cols + c, mask=(r >= 1) & (r <= rows) & (c < cols), other=-c.to(tl.float32)
    )
    tl.store(out + r * SIZE + c, tile, mask=~((r == c) | (r + c == 9)))


def test_masks_and_other():
    x, out = normal(11, 13), blank(16, 16)
    pad_and_punch[(1,)](x, out, 11, 13, SIZE=16)
    r, c = np.indices((16, 16))
    want = -c.astype(float)
    want[1:12, :13] = host(x)
    exact(out, np.where((r == c) | (r + c == 9), UNWRITTEN, want))


@triton.jit
def activate(x, out, KIND: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + i).to(tl.float32)
    if KIND == "relu":
        v = tl.maximum(v, 0.0)
    elif KIND == "leaky_relu":
        v = tl.where(v >= 0, v, 0.01 * v)
    elif KIND == "sigmoid":
        v = tl.sigmoid(v)
    elif KIND == "silu":
        v /= 1 + tl.exp(-v)
    else:
        v *= 0.5 + 0.5 * tl.erf(v * 2**-0.5)
    tl.store(out + i, v.to(out.dtype.element_ty))


def test_activations():
    for dtype in (torch.float32, torch.bfloat16):
        x = tensor(np.append(3 * rng.standard_normal(1020), [0, 1e-30, 200, -200]), dtype)
        v = host(x)
        wanted = {
            "relu": v.clip(0),
            "leaky_relu": np.maximum(v, 0.01 * v),
            "sigmoid": sigmoid(v),
            "silu": v * sigmoid(v),
        }
        for kind, want in dict(wanted, gelu=v * (1 + erf(v / math.sqrt(2))) / 2).items():
            out = blank(1024, dtype=dtype)
            activate[(4,)](x, out, kind, BLOCK=256)
            close(out, want, label=kind)


@triton.jit
def swiglu(packed, out, width, BLOCK: tl.constexpr):
    row, c = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    packed += row * 2 * width
    gate = tl.load(packed + c, c < width).to(tl.float32)
    up = tl.load(packed + width + c, c < width)
    tl.store(out + row * width + c, gate * tl.sigmoid(gate) * up, c < width)


def test_swiglu():
    packed, out = normal(7, 600, dtype=torch.bfloat16), blank(7, 300, dtype=torch.bfloat16)
    swiglu[(7, 3)](packed, out, 300, BLOCK=128)
    gate, up = np.split(host(packed), 2, axis=1)
    close(out, gate * sigmoid(gate) * up)


@triton.jit
def math_table(x, out, N: tl.constexpr):
    i = tl.arange(0, N)
    v = tl.load(x + i)
    p = tl.abs(v) + 0.125
    rows = (
        tl.exp(v),
        tl.exp2(v),
        tl.log(p),
        tl.log2(p),
        tl.sqrt(p),
        tl.math.rsqrt(p),
        tl.sin(v),
        tl.cos(v),
        tl.floor(v),
        tl.ceil(v),
        tl.fma(v, p, v),
        tl.clamp(v, -1.0, 0.5),
        tl.div_rn(v, p),
    )
    for k in tl.static_range(len(rows)):
        tl.store(out + k * N + i, rows[k])


def test_math():
    x, out = tensor(rng.uniform(-8, 8, 256)), blank(13, 256)
    math_table[(1,)](x, out, N=256)
    v = host(x)
    p = abs(v) + 0.125
    close(
        out,
        [
            np.exp(v),
            2**v,
            np.log(p),
            np.log2(p),
            p**0.5,
            p**-0.5,
            np.sin(v),
            np.cos(v),
            np.floor(v),
            np.ceil(v),
            v * p + v,
            v.clip(-1, 0.5),
            v / p,
        ],
    )


def test_libdevice():
    from rushlight.triton.language.extra import libdevice

    @triton.jit
    def table(x, out, N: tl.constexpr):
        i = tl.arange(0, N)
        v = tl.load(x + i)
        tl.store(out + i, libdevice.tanh(3 * v))
        tl.store(out + N + i, libdevice.asin(v))
        tl.store(out + 2 * N + i, libdevice.pow(v + 2, v))
        tl.store(out + 3 * N + i, libdevice.atan2(v, 0.5 - v))
        tl.store(out + 4 * N + i, libdevice.log1p(v) + libdevice.expm1(v))
        tl.store(out + 5 * N + i, libdevice.rint(v * 32))

    for dtype in (torch.float32, torch.float64):
        x, out = tensor(np.arange(-63.0, 65) / 64, dtype), blank(6, 128, dtype=dtype)
        table[(1,)](x, out, N=128)
        v = host(x)
        close(
            out,
            [
                np.tanh(3 * v),
                np.arcsin(v),
                (v + 2) ** v,
                np.arctan2(v, 0.5 - v),
                np.log1p(v) + np.expm1(v),
                np.rint(v * 32),
            ],
            label=dtype,
        )


def philox(seed, n):
    """The four output words of Philox4x32-10 for the counters 0..n-1."""
    low = 2**32 - 1
    a, (b, c, d) = np.arange(n, dtype=np.uint64), np.zeros((3, n), np.uint64)
    for step in range(10):
        key0, key1 = (seed + step * 0x9E3779B9) & low, ((seed >> 32) + step * 0xBB67AE85) & low
        left, right = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (right >> 32) ^ b ^ key0, right & low, (left >> 32) ^ d ^ key1, left & low
    return np.array([a, b, c, d], np.int64)


@triton.jit
def random_words(seed, out, N: tl.constexpr):
    i = tl.arange(0, N)
    a, b, c, d = tl.randint4x(seed, i)
    tl.store(out + i, a)
    tl.store(out + N + i, b)
    tl.store(out + 2 * N + i, c)
    tl.store(out + 3 * N + i, d)


def test_philox():
    assert philox(0, 1).ravel().tolist() == [
        0x6627E8D5,
        0xE169C58D,
        0xBC57AC4C,
        0x9B00DBD8,
    ]  # Published vector.
    for seed in (0, 2024, 0x1234_5678_9ABC):
        out = blank(4, 64, dtype=torch.int32)
        random_words[(1,)](seed, out, N=64)
        exact(out, philox(seed, 64).astype(np.int32), f"seed {seed}")


@triton.jit
def dropout(x, out, draws, n, p, seed, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    draw = tl.rand(seed, i)
    tl.store(draws + i, draw, i < n)
    tl.store(out + i, tl.where(draw > p, tl.load(x + i, i < n) / (1 - p), 0.0), i < n)


def test_dropout():
    x, out, draws = normal(3000), blank(3000), blank(3000)
    dropout[(6,)](x, out, draws, 3000, 0.25, 77, BLOCK=512)
    word = philox(77, 3000)[0].astype(np.int32)
    uniform = np.maximum(word, ~word).astype(np.float32) * np.float32(2**-31 * (1 - 2**-24))
    exact(draws, uniform)
    close(out, np.where(uniform > 0.25, host(x) / 0.75, 0))


@triton.jit
def wrapped_places(x, out, shift):
    i = tl.arange(0, 512)
    wrapped = (i.to(tl.uint32) - 16 * shift.to(tl.uint32)).to(tl.int32)
    tl.store(out + i, tl.load(x + 16 + wrapped % 16))
    negated = (tl.program_id(0) + 2) // -1 * 16 + i
    tl.store(out + 512 + i, tl.load(x + 16 + negated % 16))


def test_remainders_of_negative_runs():
    x, out = normal(32), blank(2, 512)
    wrapped_places[(1,)](x, out, 2)
    exact(out, np.tile(host(x)[16 + np.fmod(np.arange(512) - 32, 16)], (2, 1)))

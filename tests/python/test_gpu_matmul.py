"""Shapes that reach each kernel and block class of the GPU's matrix product."""

import os
import subprocess
import sys

import numpy as np
import pytest
from op_check import case, check, floats

import rushlight

# (m, k, n): tiles of each size, skinny, one row with narrow and with wide strips and with k in
# parts, and operands that are copied to align them.
SHAPES = [
    (256, 72, 512),
    (256, 40, 256),
    (128, 136, 256),
    (128, 48, 120),
    (64, 40, 64),
    (7, 520, 96),
    (1, 1100, 40),
    (1, 264, 520),
    (1, 131, 1031),
    (1, 17000, 1),
    (1, 9001, 12),
    (1, 8200, 72),
    (24, 259, 263),
    (301, 259, 263),
]


def operand(x, order):
    return x.mT if order == "t" else x


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("orders", ["nn", "nt", "tn"])
@pytest.mark.parametrize(("m", "k", "n"), SHAPES)
def test_products(m, k, n, orders, dtype):
    def product(torch, bias, a, b):
        return torch.addmm(bias, operand(a, orders[0]), operand(b, orders[1]))

    a = floats(m, k) if orders[0] == "n" else floats(k, m)
    b = floats(k, n) if orders[1] == "n" else floats(n, k)
    check(case("product", product, floats(n), a, b, order=0), dtype, "cuda")


@pytest.mark.parametrize("seed", range(12))
def test_products_of_random_sizes(seed):
    """These reach pairs, flipped blocks, a split of k and a rest. Small integers add up exactly."""
    rng = np.random.default_rng(seed)
    m, k, n = 8 * np.exp(rng.uniform(0.5, [5.2, 5.8, 5.2])).astype(int)
    k = min(k, 8 * max(4e6 // (m * n), 1).astype(int))
    a, b, bias = (rng.integers(-2, 3, shape).astype(np.float32) for shape in [(m, k), (n, k), (n,)])
    on_device = (rushlight.from_numpy(x).cuda().half() for x in (a, b, bias))
    out = rushlight.nn.functional.linear(*on_device)
    np.testing.assert_array_equal(out.float().cpu().numpy(), a @ b.T + bias)


@pytest.mark.parametrize("shared", [False, True])
def test_a_batch_of_unaligned_operands(shared):
    def product(torch, a, b):
        return (a[:1].expand(2, -1, -1) if shared else a)[..., 1:] @ b

    check(
        case("batch", product, floats(2, 257, 260), floats(2, 259, 129), order=0), "float16", "cuda"
    )


@pytest.mark.parametrize("rows", [1, 40])
def test_what_lies_past_the_end_of_a_row_is_not_summed(rows):
    padded = np.full((40, 48), np.nan, np.float32)
    padded[:, :37] = 1
    x = rushlight.from_numpy(padded).to("cuda")[:, :37]
    assert ((x[:rows] @ x.T).cpu().numpy() == 37).all()


@pytest.mark.parametrize("channels", [130, 260])
def test_convolutions_with_wide_blocks(channels):
    def convolve(torch, x, weight):
        return torch.nn.functional.conv2d(x, weight, padding=1)

    entry = case("wide", convolve, floats(2, 8, 9, 9), floats(channels, 8, 3, 3))
    check(entry, "bfloat16", "cuda")


@pytest.mark.parametrize("orders", ["nn", "nt", "tn"])
def test_tf32_is_used_only_when_allowed(orders):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 256, 256)).astype(np.float32)
    left, right = (operand(rushlight.from_numpy(x).cuda(), o) for x, o in zip((a, b), orders))
    exact = operand(a.astype(np.float64), orders[0]) @ operand(b, orders[1])

    def error():
        return np.linalg.norm((left @ right).cpu().numpy() - exact) / np.linalg.norm(exact)

    assert error() < 1e-6
    rushlight.set_float32_matmul_precision("high")
    try:
        assert rushlight.backends.cuda.matmul.allow_tf32
        assert 1e-5 < error() < 4e-4
    finally:
        rushlight.backends.cuda.matmul.allow_tf32 = False
    assert rushlight.get_float32_matmul_precision() == "highest"
    assert error() < 1e-6


def fp8(rng, *shape, dtype="float8_e4m3fn", device="cuda"):
    values = rng.integers(-4, 5, shape).astype(np.float32)
    return values, rushlight.from_numpy(values).to(device).to(getattr(rushlight, dtype))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("m", "k", "n", "b_type", "by_line", "fast"),
    [
        (256, 272, 256, "float8_e4m3fn", False, False),
        (250, 144, 512, "float8_e4m3fn", True, True),
        (64, 32, 48, "float8_e5m2", True, False),
        (1, 2048, 32, "float8_e4m3fn", False, True),
    ],
)
def test_scaled_mm(device, m, k, n, b_type, by_line, fast):
    rng = np.random.default_rng(0)
    (a, left), (b, right) = (
        fp8(rng, m, k, device=device),
        fp8(rng, n, k, dtype=b_type, device=device),
    )
    scales = [2.0 ** rng.integers(-2, 3, shape if by_line else ()) for shape in [(m, 1), (1, n)]]
    bias = rng.integers(-9, 9, n)
    on_device = [
        rushlight.tensor(x, dtype=rushlight.float32, device=device) for x in (*scales, bias)
    ]
    out = rushlight._scaled_mm(
        left, right.T, *on_device, out_dtype=rushlight.float32, use_fast_accum=fast
    )
    np.testing.assert_array_equal(out.cpu().numpy(), a @ b.T * scales[0] * scales[1] + bias)
    assert rushlight._scaled_mm(left, right.T, *on_device[:2]).dtype == left.dtype


def test_scaled_mm_refuses_what_it_cannot_scale():
    _, x = fp8(np.random.default_rng(0), 32, 32)
    one = rushlight.ones((), device="cuda")
    for arguments, words in [
        ((x.float(), x.T, one, one), "float8"),
        ((x, x[:16], one, one), "cannot be multiplied"),
        ((x, x.T, one.expand(32, 2), one), "scales"),
        ((x, x.T, one, one, one), "bias"),
    ]:
        with pytest.raises(RuntimeError, match=words):
            rushlight._scaled_mm(*arguments)


TUNED = """
import rushlight as torch
a, b = ((torch.arange(n * 64) % 5).reshape(n, 64).half() for n in (24, 40))
x, y = a.cuda(), b.cuda()
for _ in range(2):
    assert torch.equal((x @ y.T).cpu(), a @ b.T)
"""


def test_tuning_is_optional_and_saved(tmp_path):
    def trials(setting):
        settings = {"RUSHLIGHT_TUNE": setting, "RUSHLIGHT_CACHE_DIR": str(tmp_path)}
        done = subprocess.run(
            [sys.executable, "-c", TUNED],
            env=os.environ | settings | {"RUSHLIGHT_DEBUG": "1"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stderr.count("tuned gemm")

    assert [trials(setting) for setting in "011"] == [0, 1, 0]

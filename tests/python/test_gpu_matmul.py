"""Shapes that reach each kernel and block class of the GPU's matrix product."""

import numpy as np
import pytest
from op_check import case, check, floats

import rushlight

# (m, k, n): tiles of each size, skinny, one row with narrow and with wide strips, and operands
# that are copied to align them.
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

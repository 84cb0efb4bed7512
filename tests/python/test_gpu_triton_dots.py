"""Triton kernels with dots, in the forms that take different paths through the GPU's lowering.

The inputs are small integers, so every order of summation gives the same result.
"""

import numpy as np
import pytest

import rushlight
import rushlight.triton as triton
import rushlight.triton.language as tl


def on_gpu(values, dtype="float16"):
    return rushlight.from_numpy(np.array(values)).cuda().to(getattr(rushlight, dtype))


def small(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(np.float32)


def assert_equal(got, want):
    np.testing.assert_array_equal(got.float().cpu().numpy(), want)


@triton.jit
def wrapping_product(
    a, b, c, m, n, k, b_row, b_column, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    columns = tl.program_id(1) * BN + tl.arange(0, BN)
    depths = tl.arange(0, BK)
    left = a + (rows % m)[:, None] * k + depths[None, :]
    right = b + depths[:, None] * b_row + (columns % n)[None, :] * b_column
    sums = tl.zeros((BM, BN), c.dtype.element_ty)
    for step in range(tl.cdiv(k, BK)):
        x = tl.load(left, depths[None, :] < k - step * BK, 0)
        y = tl.load(right, depths[:, None] < k - step * BK, 0)
        sums = tl.dot(x, y, sums, out_dtype=c.dtype.element_ty)
        left += BK
        right += BK * b_row
    inside = (rows < m)[:, None] & (columns < n)[None, :]
    tl.store(c + rows[:, None] * n + columns[None, :], sums, inside)


@pytest.mark.parametrize(
    ("dtype", "block", "warps", "stages", "by_columns"),
    [
        ("float16", (64, 64, 32), 4, 3, False),
        ("bfloat16", (128, 64, 64), 8, 4, True),
        ("float16", (16, 16, 16), 1, 2, False),
        ("float16", (32, 32, 32), 32, 3, True),
        ("float16", (128, 128, 128), 16, 8, False),
        ("float32", (64, 32, 32), 4, 3, True),
        ("int8", (64, 64, 64), 4, 3, True),
        ("int8", (32, 64, 32), 2, 1, False),
        ("float8_e4m3fn", (64, 64, 64), 4, 3, True),
        ("float8_e5m2", (64, 32, 32), 4, 3, False),
    ],
)
def test_rows_and_columns_that_wrap(dtype, block, warps, stages, by_columns):
    m, n, k = block[0] + 7, block[1] + 16, 2 * block[2] + 16
    a, b = small(m, k), small(k, n)
    right = on_gpu(b.T.copy(), dtype).T if by_columns else on_gpu(b, dtype)
    c = on_gpu(np.zeros((m, n)), "int32" if dtype == "int8" else "float32")
    options = {"num_warps": warps, "num_stages": stages}
    wrapping_product[2, 2](on_gpu(a, dtype), right, c, m, n, k, *right.stride(), *block, **options)
    assert_equal(c, a @ b)


@triton.jit
def paged_sums(weights, pages, table, lengths, out, WIDTH: tl.constexpr):
    """Each program walks its own list of pages, and passes over those marked -1."""
    program = tl.program_id(0)
    square = tl.arange(0, 64)[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    left = tl.load(weights + square)
    sums = tl.zeros((64, WIDTH), tl.float32)
    place = 0
    while place < tl.load(lengths + program):
        page = tl.load(table + program * 8 + place)
        if page >= 0:
            sums += tl.dot(left, tl.load(pages + page * 64 * WIDTH + square))
        place += 1
    tl.store(out + program * 64 * WIDTH + square, sums)


def test_blocks_chosen_by_a_table_in_a_while_loop():
    weights, pages = small(64, 64), small(5, 64, 64)
    table = np.array([[4, -1, 0, 2, 2, 1, 3, 0], [0] * 8, [-1, 3, 0, 0, 0, 0, 0, 0]])
    lengths = [7, 0, 2]
    out = on_gpu(np.ones((3, 64, 64)), "float32")
    paged_sums[(3,)](
        on_gpu(weights), on_gpu(pages), on_gpu(table, "int32"), on_gpu(lengths, "int32"), out, 64
    )
    chosen = [[page for page in row[:length] if page >= 0] for row, length in zip(table, lengths)]
    assert_equal(out, [weights @ pages[some].sum(0) for some in chosen])


@triton.jit
def split_product(a, packed, c, k, SEM: tl.constexpr):
    """B has two 4-bit numbers in each byte, and the programs add up their parts of k."""
    rows, depths = tl.arange(0, 64), tl.arange(0, 32)
    sums = tl.zeros((64, 64), tl.float32)
    for first in range(tl.program_id(0) * 32, k, 64):
        x = tl.load(a + rows[:, None] * k + first + depths[None, :])
        pairs = tl.load(packed + (first + depths[:, None]) // 2 * 64 + rows[None, :])
        sums += tl.dot(x, ((pairs >> (depths[:, None] % 2 * 4)) & 15).to(tl.float16))
    tl.atomic_add(c + rows[:, None] * 64 + rows[None, :], sums, sem=SEM)


@pytest.mark.parametrize("sem", ["acq_rel", "relaxed"])
def test_packed_weights_and_atomic_sums(sem):
    a, b = small(64, 224), small(224, 64) + 3
    c = on_gpu(np.zeros((64, 64)), "float32")
    split_product[(2,)](on_gpu(a), on_gpu(b[0::2] + 16 * b[1::2], "uint8"), c, 224, sem)
    assert_equal(c, a @ b)


@triton.jit
def repeated_product(state, factor, rounds):
    """Each round reads what the one before wrote, so no load may run ahead."""
    square = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    for _ in range(rounds):
        tl.store(state + square, tl.dot(tl.load(state + square), tl.load(factor + square)))
        tl.debug_barrier()


def test_a_loop_that_reads_its_own_stores():
    start, shift = small(64, 64), np.roll(np.eye(64), 1, 1)
    state = on_gpu(start)
    repeated_product[(1,)](state, on_gpu(shift), 5)
    assert_equal(state, np.roll(start, 5, 1))

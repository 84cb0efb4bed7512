"""The CPU's matmul schedules, against float64 NumPy on values that make every sum exact."""

from collections.abc import Iterator

import numpy as np
import pytest

import rushlight


@pytest.fixture(params=[1, 3, 16])
def threads(request: pytest.FixtureRequest) -> Iterator[int]:
    before = rushlight.get_num_threads()
    rushlight.set_num_threads(request.param)
    yield request.param
    rushlight.set_num_threads(before)


def operand(
    rng: np.random.Generator, batch: int, rows: int, columns: int, layout: str
) -> np.ndarray:
    if layout == "t":
        return operand(rng, batch, columns, rows, "n").swapaxes(1, 2)
    return rng.integers(-3, 4, (batch, rows, columns)).astype(np.float32)


@pytest.mark.parametrize("layout", ["nn", "nt", "tn"])
def test_bytes_are_summed_as_int32(layout: str) -> None:
    rng = np.random.default_rng(0)
    for m, k, n in [(1, 700, 90), (7, 333, 45), (130, 601, 77), (90, 300, 1), (3, 0, 2)]:
        a, b = (
            (operand(rng, 1, *shape, order)[0] * 42).astype(np.int8)
            for shape, order in zip([(m, k), (k, n)], layout)
        )
        product = rushlight._int_mm(rushlight.from_numpy(a), rushlight.from_numpy(b)).numpy()
        np.testing.assert_array_equal(product, a.astype(np.int32) @ b, strict=True)


@pytest.mark.parametrize("layout", ["nn", "nt", "tn"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_random_shapes_on_any_number_of_threads(layout: str, dtype: str, threads: int) -> None:
    rng, kind = np.random.default_rng(threads), getattr(rushlight, dtype)
    for most_rows in [1, 1, 8, 40, 70, 200, 1100]:
        batch, m = int(rng.choice([1, 1, 3])), int(rng.integers(most_rows // 2 + 1, most_rows + 1))
        k, n = (int(size) for size in rng.integers(2, 5000 if m == 1 else 1100, 2))
        a, b = operand(rng, batch, m, k, layout[0]), operand(rng, batch, k, n, layout[1])
        product = rushlight.from_numpy(a).to(kind) @ rushlight.from_numpy(b).to(kind)
        exact = rushlight.from_numpy(a.astype(np.float64) @ b).to(kind)
        np.testing.assert_array_equal(
            product.float().numpy(), exact.float().numpy(), f"{batch=} {m=} {k=} {n=}"
        )


@pytest.mark.parametrize("layout", ["nn", "nt", "tn"])
@pytest.mark.parametrize("bias_shape", [(2,), (301, 1), (301, 2)])
def test_tall_and_thin_with_a_bias(layout: str, bias_shape: tuple[int, ...]) -> None:
    rng = np.random.default_rng(0)
    a, b = operand(rng, 1, 301, 270, layout[0])[0], operand(rng, 1, 270, 2, layout[1])[0]
    bias = rng.integers(-9, 9, bias_shape).astype(np.float32)
    result = rushlight.addmm(*map(rushlight.from_numpy, (bias, a, b)), alpha=2, beta=3)
    np.testing.assert_array_equal(result.numpy(), 2 * (a.astype(np.float64) @ b) + 3 * bias)


@pytest.mark.parametrize("layout", ["nn", "tn"])
def test_sums_that_grow_in_the_result_start_from_the_bias(layout: str) -> None:
    rng = np.random.default_rng(0)
    for m, k, n in [(70, 1100, 45), (101, 600, 300), (40, 100, 1100), (50, 0, 70)]:
        a, b = operand(rng, 1, m, k, layout[0])[0], operand(rng, 1, k, n, layout[1])[0]
        for shape in (n,), (m, n):
            bias = rng.integers(-9, 9, shape).astype(np.float32)
            exact = a.astype(np.float64) @ b + bias
            tensors = [rushlight.from_numpy(x) for x in (bias, a, b)]
            np.testing.assert_array_equal(rushlight.addmm(*tensors).numpy(), exact)
        np.testing.assert_array_equal(tensors[0].addmm_(*tensors[1:]).numpy(), exact)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_one_row_is_cut_along_the_depth(dtype: str, threads: int) -> None:
    rng, kind = np.random.default_rng(0), getattr(rushlight, dtype)
    for k, n in [(1528, 701), (1526, 701), (300, 4096)]:
        a, b, bias = (operand(rng, 1, *shape, "n")[0] for shape in [(1, k), (k, n), (1, n)])
        tensors = (rushlight.from_numpy(x).to(kind) for x in (bias, a, b))
        exact = rushlight.from_numpy(2 * (a.astype(np.float64) @ b) + 3 * bias).to(kind)
        result = rushlight.addmm(*tensors, alpha=2, beta=3)
        np.testing.assert_array_equal(result.float().numpy(), exact.float().numpy())


@pytest.mark.parametrize(("m", "n"), [(1, 1), (1, 3), (3, 1), (5, 6)])
def test_a_deep_product_keeps_its_digits(m, n):
    rng = np.random.default_rng(0)
    a, b = rng.random((1_000_003, m), np.float32).T, rng.random((1_000_003, n), np.float32)
    got = rushlight.from_numpy(a) @ rushlight.from_numpy(b)
    np.testing.assert_allclose(got.numpy(), a.astype(float) @ b.astype(float), rtol=2e-6)

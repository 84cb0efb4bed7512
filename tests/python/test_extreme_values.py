"""Ops on numbers that a dtype barely holds, or does not."""

import math

import pytest
from side_by_side import like_pytorch, outcome

import rushlight

TOO_MANY_FOR_FLOAT16 = 70_000


@like_pytorch
def test_isin_among_many_nans(torch):
    candidates = torch.cat([torch.arange(50.0), torch.full((60,), math.nan)])
    values = torch.cat([torch.arange(2000.0), torch.tensor([math.nan, math.inf])])
    yield torch.isin(values, candidates), torch.isin(values, candidates, invert=True)
    candidates[0] = math.inf
    yield torch.isin(values, candidates)


@like_pytorch
def test_large_integers_are_close_only_if_equal_without_a_tolerance(torch):
    a = torch.tensor([2**30, 2**62, 7])
    b = torch.tensor([2**30 + 1, 2**62 + 1, 7])
    return torch.isclose(a, b, 0, 0), torch.allclose(a, b, 0, 0)


@like_pytorch
def test_a_bound_must_fit_the_dtype(torch):
    functional = torch.nn.functional
    signed = torch.tensor([-100, 5, 100], dtype=torch.int8)
    unsigned = torch.tensor([0, 5, 200], dtype=torch.uint8)
    yield outcome(lambda: functional.hardtanh(unsigned))
    yield outcome(lambda: functional.hardtanh(unsigned, 0, 300))
    yield outcome(lambda: functional.hardtanh(signed, -200, 200))
    yield outcome(lambda: functional.threshold(signed, 200, 1))
    yield outcome(lambda: functional.threshold(signed, 10, 300))
    yield outcome(lambda: torch.add(signed, signed, alpha=300))
    yield outcome(lambda: torch.linspace(0, 300, 3, dtype=torch.uint8))
    yield outcome(lambda: torch.linspace(0, 1e5, 3, dtype=torch.float16))
    yield functional.hardtanh(unsigned, 1, 255), functional.relu6(unsigned), signed + 300


@pytest.mark.parametrize("name", ["max", "amin", "median", "nanmean", "norm"])
def test_a_gradient_shared_by_more_than_float16_counts(name):
    x = rushlight.ones(TOO_MANY_FOR_FLOAT16, dtype=rushlight.float16, requires_grad=True)
    result = x.norm(math.inf) if name == "norm" else getattr(x, name)()
    (result * 1024).backward()
    assert result.item() == 1
    assert x.grad.unique().item() == pytest.approx(1024 / TOO_MANY_FOR_FLOAT16, rel=1e-3)


def test_means_of_more_than_float16_counts():
    ones = rushlight.ones(TOO_MANY_FOR_FLOAT16, dtype=rushlight.float16)
    index = rushlight.zeros(TOO_MANY_FOR_FLOAT16, dtype=rushlight.int64)
    assert ones[:1].scatter_reduce(0, index, ones, "mean").item() == 1
    weight = rushlight.ones(1, 1, dtype=rushlight.float16, requires_grad=True)
    rows = rushlight.nn.functional.embedding(index, weight, scale_grad_by_freq=True)
    rows.backward(1024 * ones[:, None])
    assert weight.grad.item() == pytest.approx(1024, rel=1e-3)


@like_pytorch
def test_histc_of_one_large_value(torch):
    yield torch.histc(torch.tensor([1e8, 1e8]), 3)
    yield torch.histc(torch.tensor([-1e17, -1e17], dtype=torch.float64), 3)


def test_histc_of_a_range_wider_than_float32():
    assert rushlight.tensor([-3e38, 0, 0, 3e38]).histc(3).tolist() == [1, 2, 1]


@like_pytorch
def test_the_norm_of_a_lone_element(torch):
    x = torch.tensor([[1e-30], [-1e30]])
    for order in (2, 3, -2, 0):
        yield torch.linalg.vector_norm(x, order, dim=1).log()


@like_pytorch
def test_autocast_widens_what_becomes_complex(torch):
    x = torch.randn(4, 2).bfloat16()
    with torch.autocast("cpu"):
        yield torch.fft.fft(x), torch.fft.rfftn(x), torch.fft.irfft(x)
        yield torch.polar(x, x), torch.view_as_complex(x)


@like_pytorch
def test_a_factor_without_dimensions_is_not_rounded_to_float16(torch):
    x = torch.tensor([-0.25, 2.0**-10], dtype=torch.float16, requires_grad=True)
    for scale in (torch.tensor(2.0**17), torch.tensor(2**17)):
        scaled = x * scale
        yield scaled, scaled / scale, x.detach().clone().mul_(scale), x[0] * scale
        yield torch.autograd.grad(scaled, x, x.detach())
    yield torch.full((2,), 3.0).bfloat16() * torch.tensor(1.003)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@like_pytorch
def test_many_narrow_floats_at_one_index(torch, dtype):
    ones, index = torch.ones(3000, 9, dtype=getattr(torch, dtype)), torch.arange(3000) % 999 // 998
    table = ones[:5].clone().requires_grad_()
    yield table.index_add(0, index, ones), table.t().index_add(1, index, ones.t())
    yield table.scatter_add(0, index[:, None].expand(-1, 9), ones)
    yield torch.autograd.grad(table.index_select(0, index).sum(), table)
    wide = ones.new_zeros(9000, 18)
    wide[1:, ::2].index_add_(0, index * 8000, ones)
    yield wide[1], wide[8001], wide.count_nonzero()


@like_pytorch
def test_few_indices_of_a_huge_triangle(torch):
    yield torch.tril_indices(10**9, 10**9, 3 - 10**9), torch.triu_indices(10**9, 10**9, 10**9 - 3)
    yield torch.tril_indices(3, 10**12), torch.triu_indices(10**12, 3)
    for offset in range(-5, 6):
        yield torch.tril_indices(3, 4, offset), torch.triu_indices(4, 3, offset, dtype=torch.int32)


@like_pytorch
def test_slopes_of_large_integers(torch):
    times = 1_700_000_000 + torch.tensor([0, 3, 4, 9, 11])
    yield torch.gradient(times), torch.gradient(times, spacing=0.5)
    yield torch.gradient(times.int().expand(2, -1), dim=1)


@pytest.mark.parametrize("spacing", [2, (rushlight.tensor([0.0, 1, 3, 4, 8]),)])
def test_slopes_of_integers_ignore_an_offset(spacing):
    steps = rushlight.tensor([0, 3, 4, 9, 11])
    (found,) = rushlight.gradient(steps + 2**60, spacing=spacing, edge_order=2)
    (expected,) = rushlight.gradient(steps.double(), spacing=spacing, edge_order=2)
    assert found.tolist() == pytest.approx(expected.tolist(), rel=1e-5)


@like_pytorch
def test_a_nan_reaches_the_gradient_of_smooth_l1_loss(torch):
    x = torch.tensor([math.nan, math.inf, -math.inf, 0.5, 1, -3], requires_grad=True)
    loss = torch.nn.functional.smooth_l1_loss(x, torch.zeros(6), reduction="sum")
    return torch.autograd.grad(loss, x)


@pytest.mark.parametrize(("reduce", "sign"), [("amax", -1), ("amin", 1)])
@like_pytorch
def test_an_infinite_extreme_keeps_its_whole_gradient(torch, reduce, sign):
    start = torch.zeros(4, requires_grad=True)
    source = (sign * torch.tensor([math.inf] * 4 + [2])).requires_grad_()
    for op in (start.scatter_reduce, start.index_reduce):
        result = op(0, torch.tensor([0, 1, 1, 2, 2]), source, reduce, include_self=False)
        yield result, torch.autograd.grad(result, (start, source), torch.ones(4))


@like_pytorch
def test_a_selected_number_must_fit_the_dtype(torch):
    mask, x = torch.tensor([True, False]), torch.tensor([1, 2], dtype=torch.uint8)
    yield torch.where(mask, x, 255), torch.where(mask, x, -1), torch.where(mask, x, 300.0)
    yield torch.where(mask, x, torch.tensor(300))
    yield outcome(lambda: torch.where(mask, x, 300))
    yield outcome(lambda: torch.where(mask, 2**31, x.int()))


def test_searching_for_a_number_that_the_dtype_cannot_hold():
    small = rushlight.tensor([0, 44, 255], dtype=rushlight.uint8)
    halves = rushlight.tensor([0, 65504, math.inf], dtype=rushlight.float16)
    for sequence, number, place in [(small, 300, 3), (small, -1, 0), (halves, 1e5, 2)]:
        assert rushlight.bucketize(number, sequence).item() == place
        assert rushlight.searchsorted(sequence, number, right=True).item() == place
        assert not rushlight.isin(sequence, number).any()
        assert rushlight.isin(number, sequence, invert=True)

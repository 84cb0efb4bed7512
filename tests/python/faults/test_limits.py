"""What docs/limits.md states: just within a limit works, and past it is refused."""

import pytest
from isolation import alone

import rushlight as torch
import rushlight.triton as triton
import rushlight.triton.language as tl


def test_rank():
    x = torch.ones([2] + [1] * 62 + [3])
    assert (x + x).sum(0).flatten().tolist() == [4, 4, 4]
    nested = 1
    for _ in range(100_000):
        nested = [nested]
    (circular := []).append(circular)
    for attempt in (
        lambda: x[None],
        lambda: x.unsqueeze(0),
        lambda: torch.stack([x]),
        lambda: x.repeat([1] * 65),
        lambda: x.view([-1] + [1] * 64),
        lambda: x[torch.zeros(1, 1, dtype=torch.int64)],
        lambda: torch.empty([1] * 100_000),
        lambda: torch.tensor(nested),
        lambda: torch.tensor(circular),
    ):
        with pytest.raises((RuntimeError, ValueError, IndexError), match="dimensions"):
            attempt()


def test_element_count():
    most = torch.ones(1).expand(2**63 - 1)
    assert most[-1] == 1
    for attempt in (
        lambda: most.expand(2, -1),
        lambda: most.clone(),
        lambda: most[:, None] + most,
        lambda: torch.cat([most, most, most]),
        lambda: most.repeat(3),
        lambda: most.repeat_interleave(3),
        lambda: torch.nn.functional.pad(most, (2**63 - 1, 5)),
        lambda: torch.eye(2**32),
    ):
        with pytest.raises(RuntimeError):
            attempt()
    with pytest.raises(MemoryError):
        torch.tensor([[[[0] * 10**4] * 10**4] * 10**4] * 10**4)


@alone
def test_countless_empty_rows_take_no_time():
    layers = torch.nn.functional
    for op in (
        lambda x: x.softmax(-1),
        lambda x: x.log_softmax(-1),
        lambda x: layers.layer_norm(x, [0]),
        lambda x: layers.rms_norm(x, [0]),
        lambda x: layers.group_norm(x, 1),
        lambda x: layers.scaled_dot_product_attention(x.mT, x.mT, x.mT).mT,
    ):
        x = torch.empty(2**40, 2, 4, 0, requires_grad=True)
        y = op(x)
        assert y.shape == torch.autograd.grad(y, x, y)[0].shape == x.shape
    for order, left in [(1, 2**40 - 1), (2**39, 2**39), (2**41, 0)]:
        assert torch.empty(0, 2**40).diff(order).shape == (0, left)


@triton.jit
def total(out, SIZE: tl.constexpr):
    tl.store(out, tl.sum(tl.full((SIZE, 2), 1, tl.int32)))


@triton.jit
def unrolled(out, OUTER: tl.constexpr, INNER: tl.constexpr):
    for _ in tl.static_range(OUTER):
        for _ in tl.static_range(INNER):
            tl.atomic_add(out, 1)


@triton.jit
def doubling(DEPTH: tl.constexpr):
    if DEPTH > 0:
        doubling(DEPTH - 1)
        doubling(DEPTH - 1)


@triton.jit
def nested(out, DEPTH: tl.constexpr):
    if DEPTH > 0:
        if tl.load(out) < DEPTH + 1000:
            nested(out, DEPTH - 1)
    else:
        tl.store(out, 7)


@triton.jit
def many_steps(x, STEPS: tl.constexpr):
    i = tl.arange(0, 32)
    for step in tl.static_range(STEPS):
        row = tl.load(x + step * 32 + i, i < 30, 0)
        tl.store(x + (step + 1) * 32 + i, tl.where(i == 0, row + 1, tl.sqrt(row * row) + i))


def test_tile_size():
    total[(1,)](out := torch.zeros(1, dtype=torch.int32), 2**19)
    assert out == 2**20
    with pytest.raises(triton.CompilationError, match="1048576"):
        total[(1,)](out, 2**20)


def test_values_in_a_thread_of_a_gpu():
    @triton.jit
    def double(x):
        at = x + tl.arange(0, 2**20)
        tl.store(at, 2 * tl.load(at))

    with pytest.raises(ValueError, match="more than 65536 values"):
        double[(1,)](torch.empty(2**20, device="cuda"), num_warps=1)


def test_grid():
    for grid in [(2**31,), (1, 2**31), (2**31 - 1,) * 3, (1, 1, 1, 1)]:
        with pytest.raises(ValueError, match="grid"):
            total[grid](torch.zeros(1, dtype=torch.int32), 1)


@pytest.mark.parametrize("rounds", [(10**18, 1), (1000, 1000)])
def test_unrolling(rounds):
    with pytest.raises(triton.CompilationError, match="the limit is 65536"):
        unrolled[(1,)](torch.zeros(1, dtype=torch.int32), *rounds)


def test_instructions(monkeypatch):
    monkeypatch.setattr(tl._builder, "MAX_INSTRUCTIONS", 2000)
    doubling[(1,)](9)
    with pytest.raises(triton.CompilationError, match="more than 2000 instructions"):
        doubling[(1,)](60)


def test_nesting():
    nested[(1,)](out := torch.zeros(1, dtype=torch.int32), 20)
    assert out == 7
    with pytest.raises((triton.CompilationError, RuntimeError), match="nested"):
        nested[(1,)](out, 101)


@pytest.mark.parametrize("steps", [40, 1100])
def test_a_kernel_with_many_statements(steps):
    many_steps[(1,)](x := torch.zeros(steps + 1, 32), steps)
    assert x[-1].tolist() == [steps, *(steps * i for i in range(1, 30)), 30, 31]

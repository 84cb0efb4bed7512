"""Ctrl-C, and other signals, inside one long op."""

import os
import signal
import threading

import pytest
from cuda_support import SIMULATED
from isolation import alone

import rushlight as torch
import rushlight.triton as triton
import rushlight.triton.language as tl


def press_ctrl_c_soon():
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()


def time_out(call):
    """Raises from the third run of a handler before `call` returns, so from inside its op."""
    ticks = []

    def tick(number, frame):
        if frame.f_code is call.__code__:
            ticks.append(number)
        if len(ticks) == 3:
            ticks.append(number)
            raise TimeoutError

    signal.signal(signal.SIGALRM, tick)
    signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
    try:
        call()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


@triton.jit
def spin(flag, first):
    while (tl.program_id(0) >= first) & (tl.atomic_add(flag, 0) == 0):
        pass


@triton.jit
def count(out, rounds):
    total = 1
    for _ in range(rounds):
        for j in range(rounds):
            total = total * 3 + j
    tl.store(out, total)


@alone
def test_ctrl_c_ends_work_that_would_take_days():
    flag, one = torch.zeros(1, dtype=torch.int32), torch.ones(1, requires_grad=True)
    spin[(0,)](flag, 0), count[(0,)](flag, 2), count[(0,)](flag, 2**30)
    for endless in [
        lambda: one.expand(10**13).sum(),
        lambda: one.expand(10**13).backward(torch.ones(1).expand(10**13)),
        lambda: spin[(1,)](flag, 0),
        lambda: spin[(2,)](flag, 0),
        lambda: count[(1,)](flag, 2**30),
        lambda: count[(2**31 - 1, 60_000)](flag, 2),
    ]:
        with pytest.raises(KeyboardInterrupt):
            press_ctrl_c_soon()
            endless()
        assert torch.ones(300_000).sum() == 300_000 and torch.is_grad_enabled()


@alone
def test_ctrl_c_reaches_a_caller_that_only_waits_for_the_pool():
    @triton.jit
    def second_spins(flag):
        if tl.program_id(0) == 0:
            while tl.atomic_add(flag, 0) == 0:
                pass
        else:
            tl.atomic_xchg(flag, 1)
            while tl.atomic_add(flag, 0) == 1:
                pass

    flag = torch.zeros(1, dtype=torch.int32)
    second_spins[(0,)](flag)
    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c_soon()
        second_spins[(2,)](flag)


@alone
def test_ctrl_c_ends_the_interpreter():
    os.environ["TRITON_INTERPRET"] = "1"
    with pytest.raises(KeyboardInterrupt):
        spin[(0,)](flag := torch.zeros(1, dtype=torch.int32), 0)
        press_ctrl_c_soon()
        spin[(1,)](flag, 0)


@alone
def test_a_handler_can_end_any_long_op():
    square, line = torch.ones(6000, 6000), torch.rand(40_000_000)
    heads = square.view(1, 1, -1, 64)[:, :, :100_000]
    for call in [
        lambda: square @ square,
        lambda: square.clone().addmm_(square, square),
        lambda: line.sort(),
        lambda: line.tolist(),
        lambda: torch.randn(400_000_000, dtype=torch.bfloat16),
        lambda: torch.nn.functional.scaled_dot_product_attention(heads, heads, heads),
        lambda: torch.conv2d(square[None, None], square[None, None, :99, :99]),
    ]:
        with pytest.raises(TimeoutError):
            time_out(call)


@alone
def test_a_handler_that_returns_leaves_the_result_right():
    x, other = torch.ones(2000, 2000, dtype=torch.bfloat16), torch.full((99, 99), 7.0).bfloat16()
    results = []

    def work(*_):
        results.append((other @ other)[0, 0].item())

    work()
    signal.signal(signal.SIGALRM, work)
    signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
    product = x @ x
    signal.setitimer(signal.ITIMER_REAL, 0)
    assert (product == 2000).all() and set(results) == {4864}


@alone
def test_an_op_in_place_is_never_left_half_done():
    x = torch.full((10_000_000,), 1e300, dtype=torch.float64)
    once = x[:1].clone().tan_()
    with pytest.raises(KeyboardInterrupt):
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        x.tan_()
        signal.pause()
    assert x.min() == x.max() == once


@pytest.mark.skipif(SIMULATED, reason="a wait for the simulator takes no time")
@alone
def test_ctrl_c_ends_a_wait_for_the_gpu():
    small, large = torch.arange(4, device="cuda"), torch.ones(1 << 20, device="cuda")
    side, event = torch.cuda.Stream(), torch.cuda.Event()
    torch.cuda._sleep(6 * 10**9)
    event.record()
    for wait in [
        torch.cuda.synchronize,
        torch.cuda.current_stream().synchronize,
        event.synchronize,
        large.cpu,
        lambda: torch.ones(1 << 20).cuda(),
        small[1].item,
    ]:
        with pytest.raises(KeyboardInterrupt):
            press_ctrl_c_soon()
            wait()
        assert not event.query()
    with torch.cuda.stream(side):
        assert small[3].item() == 3
    assert small.tolist() == [0, 1, 2, 3]


@triton.jit
def sum_of_range(out, start, stop, STEP: tl.constexpr):
    total = tl.zeros((2,), tl.int64)
    for i in range(start, stop, STEP):
        total += i
    tl.store(out + tl.arange(0, 2), total)


@pytest.mark.parametrize("step", [1, 3, -7])
def test_a_loop_that_looks_for_signals_misses_no_round(step):
    out = torch.zeros(2, dtype=torch.int64)
    for rounds in (0, 2**16 - 1, 2**16, 2**16 + 1, 3 * 2**16, 1_000_003):
        for short in (0, 1 if step > 0 else -1):
            stop = 5 + rounds * step - short
            sum_of_range[(1,)](out, 5, stop, step)
            assert out[1] == sum(range(5, stop, step))

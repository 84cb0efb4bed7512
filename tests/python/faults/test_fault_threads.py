"""Threads that share tensors, and forks and exits while they work."""

import contextlib
import itertools
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from cuda_support import SIMULATED
from isolation import alone

import rushlight as torch
import rushlight.triton as triton
import rushlight.triton.language as tl


def repeat_in_background(*steps):
    """Returns once each step has begun, on a daemon thread of its own."""
    begun = threading.Barrier(len(steps) + 1)

    def repeat(step):
        begun.wait()
        while True:
            step()

    for step in steps:
        threading.Thread(target=repeat, args=(step,), daemon=True).start()
    begun.wait()


def compiling():
    """Each call needs a kernel that none before it did."""
    names = ["sin", "tan", "erf", "asinh", "expm1", "lgamma", "digamma", "softmax", "cumsum"]
    kinds = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
    cases = itertools.cycle(itertools.product(range(1, 7), kinds, names))

    def step():
        rank, dtype, name = next(cases)
        x = torch.ones((3,) * rank, dtype=dtype)[(slice(0, 2),) * rank]
        getattr(x, name)(*[0] * (name in ("softmax", "cumsum")))

    return step


@alone
def test_tensors_that_change_under_other_threads():
    functional = torch.nn.functional
    shared, weight = torch.ones(300, 400), torch.ones(400, requires_grad=True)
    errors = []

    def use():
        y = functional.layer_norm(shared, (400,), weight) + shared.sort().values
        (y @ shared.T + torch.cat([shared, shared]).sum() + shared.nonzero().sum()).sum().backward()

    def change():
        for mutation in [
            lambda: shared.resize_(3, 1, 1, 1, 1, 1, 1, 2),
            lambda: shared.untyped_storage().resize_(0),
            lambda: shared.set_(torch.ones(2)),
            lambda: shared.unsqueeze_(0),
            lambda: setattr(shared, "data", torch.ones(5, dtype=torch.int8)),
            lambda: torch.ones(900, 400, out=shared),
            lambda: setattr(weight, "data", torch.ones(1)),
            lambda: setattr(weight, "grad", None),
            lambda: weight.register_hook(lambda grad: grad * 2).remove(),
        ]:
            for step in (mutation, restore):
                with contextlib.suppress(RuntimeError):
                    step()
                time.sleep(0.001)

    def restore():
        shared.data, weight.data = torch.ones(300, 400), torch.ones(400)

    def repeat(step):
        while time.monotonic() < end:
            try:
                step()
            except (RuntimeError, IndexError) as error:
                errors.append(str(error))

    use()
    end = time.monotonic() + 1.5
    threads = [threading.Thread(target=repeat, args=(step,)) for step in (use, use, change)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not [error for error in errors if "internal error" in error]


@alone
def test_an_op_keeps_its_tensors_from_other_code():
    x, seen = torch.ones(1).expand(10**13), []

    def meddle(*_):
        for change in (x.untyped_storage().resize_, x.unsqueeze_, x.resize_):
            with pytest.raises(RuntimeError, match="while another thread is using it in sum"):
                change(0)
        x.data = torch.zeros(1).expand(10**13)
        seen.append(torch.ones(2, 3).t_().shape)
        raise TimeoutError

    x[: 10**7].sum()
    signal.signal(signal.SIGALRM, meddle)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    with pytest.raises(TimeoutError):
        x.sum()
    assert seen == [(3, 2)] and x.unsqueeze_(0)[0, 0] == 0


def test_backward_notices_a_saved_tensor_with_data_of_another_shape():
    x = torch.ones(64, 8, requires_grad=True)
    loss = torch.nn.functional.layer_norm(x, (8,)).sum()
    x.data = torch.ones(1, 8)
    with pytest.raises(RuntimeError, match=r"shape changed to \[1, 8\]"):
        loss.backward()


def test_backward_notices_a_hook_that_unpacks_another_shape():
    x = torch.ones(4, 8, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: x.flatten()[:1]):
        loss = x.softmax(1).sum()
    with pytest.raises(RuntimeError, match="unpack hook"):
        loss.backward()


@alone(cold=True)
def test_fork_while_other_threads_compile_allocate_and_run_backward():
    leaf = torch.ones(2_000_000, requires_grad=True)
    seed = torch.ones_like(leaf)
    leaf.backward(seed), leaf.backward(seed)
    repeat_in_background(compiling(), lambda: torch.ones(300_000), lambda: leaf.backward(seed))
    for index in range(6):
        time.sleep(0.01)
        if (child := os.fork()) == 0:
            signal.alarm(60)
            leaf.grad = None
            leaf.backward(seed)
            fresh = getattr(seed.to(torch.int16), ["neg", "abs", "sign"][index % 3])()
            os._exit(0 if leaf.grad.sum() == 2_000_000 == fresh.sum().abs() else 1)
        assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("work", ["kernels", "compiler", "callbacks"])
@alone(cold=True)
def test_exit_while_daemon_threads_work(work):
    class Slow(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: time.sleep(0.001) or grad)

    class Lingering:
        def __del__(self, sleep=time.sleep):
            sleep(0.05)  # The other threads ask for the interpreter's lock while it shuts down.

    x, hooked = torch.ones(500, 500, requires_grad=True), torch.ones(1, requires_grad=True)
    hooked.register_hook(lambda _: time.sleep(0.001))
    steps = {
        "kernels": [lambda: x @ x, lambda: x[0, 0].expand(10**13).sum()],
        "compiler": [compiling(), compiling()],
        "callbacks": [lambda: Slow.apply(x[0, 0]).backward(), lambda: hooked.backward()],
    }[work]
    steps[0]()
    sys.lingering = Lingering()
    repeat_in_background(*steps)
    time.sleep(0.2)


@alone
def test_exit_with_work_on_the_gpu():
    x = torch.ones(8, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        x.add(1)
    repeat_in_background(lambda: (x + 1).sum().item(), torch.cuda.synchronize)
    time.sleep(0.1)


@alone
def test_exit_with_live_loader_workers():
    loader = torch.utils.data.DataLoader(range(10**6), num_workers=2, persistent_workers=True)
    sys.batches = iter(loader)
    assert next(sys.batches) == 0


@pytest.mark.skipif(SIMULATED, reason="the simulator works after a fork")
@alone
def test_a_forked_child_is_told_about_cuda_and_keeps_the_cpu():
    x = torch.ones(8, device="cuda")
    event = torch.cuda.current_stream().record_event()
    if (child := os.fork()) == 0:
        for use in (x.sum, x.cpu, x.clone, torch.cuda.synchronize, torch.ones(1).cuda):
            with pytest.raises(RuntimeError, match="'spawn'"):
                use()
        del x, event, use
        sys.exit(torch.ones(10**6).sum().item() != 10**6)
    assert os.waitpid(child, 0)[1] == 0 and x.sum().item() == 8


def on_a_stack_of(size, work):
    threading.stack_size(size)
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


@alone(cold=True)
def test_compiling_and_factorising_on_a_small_stack():
    @triton.jit
    def chain(x):
        value = tl.load(x + tl.arange(0, 16))
        for _ in tl.static_range(750):
            value = -value * value + 1
        tl.store(x + tl.arange(0, 16), value)

    x, a = torch.ones(16), torch.randn(200, 200, dtype=torch.float64)
    on_a_stack_of(2**17, lambda: chain[(1,)](x))
    assert x.tolist() == [1] * 16
    u, s, vh = on_a_stack_of(2**17, lambda: torch.linalg.svd(a))
    torch.testing.assert_close(u * s @ vh, a)
    with pytest.raises(RuntimeError, match="pivots"):
        pivots = torch.tensor([1, -2], dtype=torch.int32)
        on_a_stack_of(2**17, lambda: torch.linalg.ldl_solve(a[:2, :2], pivots, a[:2, :2]))


@alone
def test_backward_passes_that_nest_without_end_on_a_small_stack():
    x = torch.ones(4, requires_grad=True)
    y = x.exp().sum()
    x.register_hook(lambda _: y.backward(retain_graph=True))
    with pytest.raises(RecursionError):
        on_a_stack_of(2**18, lambda: y.backward(retain_graph=True))


@alone
def test_a_module_that_calls_itself_under_a_raised_limit():
    class Endless(torch.nn.Module):
        def forward(self, x):
            return self(x + 1)

    sys.setrecursionlimit(10**6)
    with pytest.raises(RecursionError):
        Endless()(torch.ones(4))
    layers = torch.nn.Sequential(torch.nn.Sequential(torch.nn.ReLU()))
    assert on_a_stack_of(2**16, lambda: layers(torch.tensor([-1, 2]))).tolist() == [0, 2]

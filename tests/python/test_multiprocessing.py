"""Tensors share memory between processes; futures pass values between threads."""

import os
import signal
import sys
import threading
import time
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest

import rushlight
import rushlight.multiprocessing as mp


def sharing(lib):
    base = lib.arange(6.0)
    view = base[2:].add_(1)
    yield base.is_shared(), base.share_memory_() is base, view.is_shared(), base._version
    yield view.mul_(2), base, base.clone().is_shared()
    array = np.ones(3)
    yield lib.from_numpy(array).share_memory_().add_(1), array.tolist()
    yield lib.empty(0).share_memory_()
    yield [each.is_shared() for each in lib.nn.BatchNorm1d(2).share_memory().state_dict().values()]


def futures(lib):
    from side_by_side import outcome

    first, second, seen = lib.futures.Future(), lib.futures.Future(), []
    chained = first.then(lambda done: done.value() + 1)
    broken = first.then(lambda done: 1 / 0)
    first.add_done_callback(lambda done: seen.append(done.value()))
    both = lib.futures.collect_all([first, second])
    threading.Thread(target=second.set_result, args=("b",)).start()
    yield first.done(), both.done()
    first.set_result(1)
    yield chained.wait(), seen, [each.wait() for each in both.wait()], outcome(broken.wait)
    yield outcome(lambda: first.set_result(2)), lib.futures.wait_all([])
    (failed := lib.futures.Future()).set_exception(KeyError("k"))
    yield outcome(failed.wait), outcome(lambda: lib.futures.wait_all([first, failed]))


@pytest.mark.parametrize("program", [sharing, futures])
def test_like_pytorch(program):
    # The processes that other tests start import this file, and need not import PyTorch.
    from side_by_side import like_pytorch

    like_pytorch(program)()


def test_memory_that_an_array_uses_does_not_move():
    array = (tensor := rushlight.ones(3)).numpy()
    with pytest.raises(RuntimeError, match="NumPy"):
        tensor.share_memory_()
    assert array.tolist() == tensor.tolist()


def edit(index, whole, tail, weight, queue):
    assert isinstance(weight, rushlight.nn.Parameter) and weight.requires_grad
    assert tail.data_ptr() == whole[2:].data_ptr()
    tail.fill_(7)
    weight.data.fill_(3)
    queue.get().fill_(5)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_child_writes_to_our_tensors(method):
    whole, sent = rushlight.zeros(4).share_memory_(), rushlight.zeros(2, dtype=rushlight.bfloat16)
    weight = rushlight.nn.Parameter(rushlight.zeros(1)).share_memory_()
    queue = mp.get_context(method).SimpleQueue()
    queue.put(sent)
    mp.start_processes(edit, (whole, whole[2:], weight, queue), start_method=method)
    assert (whole.tolist(), weight.tolist(), sent.tolist()) == ([0, 0, 7, 7], [3], [5, 5])


def test_descriptors_close_with_their_tensors():
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(20):
        rushlight.ones(3).share_memory_()
    assert len(os.listdir("/proc/self/fd")) <= before


def test_what_cannot_be_sent():
    with pytest.raises(RuntimeError, match="non-leaf"):
        ForkingPickler.dumps(rushlight.ones(1, requires_grad=True) * 2)
    with pytest.raises(NotImplementedError, match="CUDA tensor"):
        ForkingPickler.dumps(rushlight.ones(1, device="cuda"))


@pytest.mark.parametrize(
    ("failure", "kind", "words"),
    [
        (lambda: int("x" * 100_000), mp.ProcessRaisedException, "ValueError"),
        (lambda: sys.exit(3), mp.ProcessExitedException, "exit code 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), mp.ProcessExitedException, "SIGKILL"),
    ],
)
def test_a_failure_ends_the_other_processes(failure, kind, words):
    run = lambda index: failure() if index else time.sleep(600)
    with pytest.raises(kind, match=words) as caught:
        mp.start_processes(run, nprocs=2, start_method="fork")
    assert caught.value.error_index == 1 and not mp.active_children()


def test_joining_later():
    release = mp.Event()
    context = mp.start_processes(lambda _: release.wait(), join=False, start_method="fork")
    assert not context.join(timeout=0.01)
    release.set()
    assert context.join()

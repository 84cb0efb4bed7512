"""Memory, disk and stack that run out, and a cache that processes share."""

import contextlib
import gc
import io
import os
import resource
import threading
from pathlib import Path

import pytest
from isolation import alone

import rushlight as torch
import rushlight.triton as triton
import rushlight.triton.language as tl


@contextlib.contextmanager
def limited(kind, amount):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (amount, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def memory_left(mebibytes):
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    return limited(resource.RLIMIT_AS, used + int(mebibytes * 2**20))


def train_a_little():
    """Gives the sum of a gradient, which is 64 * 64 * 8."""
    x = torch.ones(64, 64, requires_grad=True)
    (x @ torch.ones(64, 8)).relu().sum().backward()
    return x.grad.sum().item()


@alone(cold=True)
def test_no_memory_for_the_compiler():
    outcomes = []
    for mebibytes in (1, 4, 16, 48, 70, 100, 400):
        try:
            with memory_left(mebibytes):
                outcomes.append(train_a_little())
        except (torch.OutOfMemoryError, MemoryError):
            outcomes.append(None)
    assert set(outcomes) == {None, 64 * 64 * 8}
    with memory_left(2), pytest.raises(torch.OutOfMemoryError, match="compiling"):
        torch.ones(2).cosh()
    assert torch.zeros(2).cosh().tolist() == [1, 1]


@alone
def test_no_memory_in_a_backward_pass():
    x = torch.ones(2, requires_grad=True)
    row = x[:1].expand(1 << 33)[:2]
    loss = (row * row).sum()
    with memory_left(300), pytest.raises(torch.OutOfMemoryError, match="34359738368 bytes"):
        loss.backward()
    assert x.grad is None and torch.is_grad_enabled() and train_a_little() == 64 * 64 * 8


@alone
def test_no_memory_for_scratch_or_for_threads():
    @triton.jit
    def running_sums(out, SIZE: tl.constexpr):
        ones = tl.full((SIZE,), 1, tl.int64)
        tl.store(out + tl.program_id(0), tl.max(tl.cumsum(ones + tl.load(out + 64))))

    out, big = torch.zeros(65, dtype=torch.int64), torch.empty(300_000)
    running_sums[(0,)](out, 1 << 20)
    with memory_left(1), pytest.raises(torch.OutOfMemoryError):
        running_sums[(64,)](out, 1 << 20)
    running_sums[(2,)](out, 1 << 20)
    assert out[:2].tolist() == [1 << 20] * 2
    big.fill_(1)
    torch.set_num_threads(8)
    with memory_left(1):
        big.fill_(2)
    assert big.min() == 2


@pytest.mark.parametrize("size", [1, 3000])
@alone
def test_memory_filled_with_tensors_and_their_graph(size):
    kept = x = torch.ones(size, requires_grad=True)
    x.sin().sum().backward()
    torch.ones(10**6)
    with memory_left(8), pytest.raises((torch.OutOfMemoryError, MemoryError)):
        try:
            while True:
                kept = kept.sin()
        finally:
            del kept
    assert train_a_little() == 64 * 64 * 8


@alone
def test_no_memory_on_the_gpu_in_a_backward_pass():
    x = torch.ones(2, device="cuda", requires_grad=True)
    with pytest.raises(torch.OutOfMemoryError, match="CUDA out of memory"):
        x[:1].expand(1 << 40)[:2].sum().backward()
    (x * 3).sum().backward()
    assert x.grad.tolist() == [3, 3]


@alone(cold=True)
def test_a_full_disk():
    torch.save(torch.arange(3), "last.pt")
    with limited(resource.RLIMIT_FSIZE, 100):
        assert train_a_little() == 64 * 64 * 8
        with pytest.raises(OSError):
            torch.save(torch.arange(4), "last.pt")
        with pytest.raises((OSError, RuntimeError)):
            torch.ones(1000).share_memory_()
    assert torch.load("last.pt").tolist() == [0, 1, 2]
    assert sorted(os.listdir()) == ["cache", "last.pt", "program.py"]
    assert all(name.endswith(".kernel") for name in os.listdir("cache"))


@alone(cold=True)
def test_no_descriptors_left():
    torch.ones(2)
    with limited(resource.RLIMIT_NOFILE, 3):
        assert train_a_little() == 64 * 64 * 8


@alone(cold=True)
def test_processes_share_a_cache_and_mend_it():
    def run_children(count):
        children = []
        for _ in range(count):
            if (child := os.fork()) == 0:
                os._exit(train_a_little() != 64 * 64 * 8)
            children.append(child)
        assert [os.waitpid(child, 0)[1] for child in children] == [0] * count

    torch.zeros(1).cos()  # Loads the compiler once for all.
    run_children(3)
    entries = sorted(Path("cache").iterdir())
    assert {entry.suffix for entry in entries} == {".kernel"}
    other = entries[0].read_bytes()
    damages = [Path.mkdir, os.mkfifo, Path.touch, lambda entry: entry.write_bytes(other)]
    for index, entry in enumerate(entries):
        entry.unlink()
        damages[index % 4](entry)
    run_children(2)


@alone
def test_long_chains_are_freed_without_recursion():
    def build_and_drop():
        storage, tensor, graded = torch.UntypedStorage(8), torch.ones(1), torch.ones(1)
        for _ in range(20_000):
            storage, tensor = storage[:], torch.from_dlpack(tensor)
            graded, earlier = torch.empty(1), graded
            graded.grad = earlier
        finished.append(tensor.item())

    finished = []
    threading.stack_size(256 << 10)
    (thread := threading.Thread(target=build_and_drop)).start()
    thread.join()
    assert finished == [1]


@pytest.mark.parametrize("weights_only", [True, False])
def test_a_loaded_checkpoint_is_freed_without_the_cycle_collector(weights_only):
    torch.save(torch.ones(1 << 18), file := io.BytesIO())
    gc.disable()
    try:
        before = torch._C.memory_statistics("cpu")["allocated"]
        torch.load(io.BytesIO(file.getvalue()), weights_only=weights_only)
        assert torch._C.memory_statistics("cpu")["allocated"] == before
    finally:
        gc.enable()

"""Worker processes deliver their batches intact, report failures, and leave nothing behind."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import rushlight
from rushlight.utils.data import DataLoader, TensorDataset


class Items:
    def __init__(self, size, make):
        self.size, self.make = size, make

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.make(index)


def filled(index):
    return rushlight.full((2000,), float(index))


def resources():
    gc.collect()
    mappings = Path("/proc/self/maps").read_text().count("memfd:rushlight")
    return len(os.listdir("/proc/self/fd")), mappings, len(multiprocessing.active_children())


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_start_methods(method):
    rows = rushlight.arange(12_000.0).view(6, 2000)
    dataset = TensorDataset(rows, rows[:, 0])
    batches = list(DataLoader(dataset, 2, num_workers=1, multiprocessing_context=method))
    assert rushlight.cat([wide for wide, _ in batches]).equal(rows)
    assert rushlight.cat([first for _, first in batches]).equal(rows[:, 0])
    assert batches[0][0].is_shared()


def test_memory_is_reused_only_when_it_is_free():
    before, addresses, kept = resources(), set(), {}
    for step, batch in enumerate(DataLoader(Items(120, filled), 2, num_workers=1)):
        assert batch[:, -1].tolist() == [2 * step, 2 * step + 1]
        addresses.add(batch.data_ptr())
        if step % 20 == 0:
            kept[step] = batch[1].numpy()
    assert len(addresses) < 12
    assert all((row == 2 * step + 1).all() for step, row in kept.items())
    del batch, kept
    assert resources() == before


def test_kept_batches_hold_no_descriptors():
    before = resources()[0]
    batches = list(DataLoader(Items(300, filled), None, num_workers=1))
    assert [batch[7].item() for batch in batches] == list(range(300))
    assert resources()[0] == before


def test_views_and_long_messages():
    def collate(indices):
        whole = filled(len(indices))
        return whole, whole[1000:], indices

    loader = DataLoader(
        range(200_000), 10_000, collate_fn=collate, num_workers=1, prefetch_factor=20
    )
    for step, (whole, half, indices) in enumerate(loader):
        assert indices == list(range(step * 10_000, (step + 1) * 10_000))
        assert half.zero_().sum() == 0 and whole.sum() == 10_000 * 1000
    assert step == 19


def test_order_may_be_free():
    overtaken = multiprocessing.Event()
    dataset = Items(8, lambda index: index or int(not overtaken.wait(30)))
    batches = iter(DataLoader(dataset, None, num_workers=2, in_order=False))
    early = [next(batches) for _ in range(3)]
    overtaken.set()
    assert 0 not in early and sorted([*early, *batches]) == list(range(8))


def test_an_exception_arrives_with_its_traceback():
    batches = iter(DataLoader(Items(3, lambda index: {0: 5, 2: 7}[index]), None, num_workers=2))
    assert next(batches) == 5
    with pytest.raises(KeyError, match=r"(?s)worker process 1\.\n.*in __getitem__"):
        next(batches)
    assert list(batches) == [7]
    with pytest.raises(ZeroDivisionError):
        list(DataLoader([1], num_workers=1, worker_init_fn=lambda worker_id: 1 / worker_id))
    with pytest.raises(TypeError, match="pickle"):
        list(DataLoader([1], num_workers=1, collate_fn=lambda items: (each for each in items)))


def test_a_killed_worker_is_reported():
    before = resources()
    dataset = Items(9, lambda index: index == 3 and os.kill(os.getpid(), signal.SIGKILL))
    with pytest.raises(RuntimeError, match="SIGKILL"):
        list(DataLoader(dataset, None, num_workers=2))
    assert resources() == before


def test_a_timeout_leaves_the_iterator_usable():
    ready = multiprocessing.Event()
    batches = iter(DataLoader(Items(1, lambda _: ready.wait()), None, num_workers=1, timeout=0.1))
    with pytest.raises(RuntimeError, match="timed out"):
        next(batches)
    ready.set()
    batches._pool._timeout = 30
    assert list(batches) == [True]


def test_leaving_early_ends_the_workers():
    before = resources()
    assert next(iter(DataLoader(Items(100, filled), 2, num_workers=2))).shape == (2, 2000)
    assert resources() == before


STUCK = """
import signal, time
from rushlight.utils.data import DataLoader
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.
def collate(items):
    print("busy", flush=True)
    time.sleep(600)
list(DataLoader([1], num_workers=1, collate_fn=collate, multiprocessing_context="fork"))
"""


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_stuck_worker_ends_with_its_parent(ending):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", STUCK], text=True, **pipes) as parent:
        assert parent.stdout.readline() == "busy\n"
        time.sleep(0.1)
        parent.send_signal(ending)
        _, errors = parent.communicate(timeout=60)  # The worker holds these pipes open.
    assert errors.count("KeyboardInterrupt") == (ending == signal.SIGINT)


@pytest.mark.skipif(not rushlight.cuda.is_available(), reason="needs a GPU or the simulator")
@pytest.mark.parametrize("workers", [0, 1])
def test_pinning(workers):
    dataset = Items(2, lambda index: {"x": filled(index), "name": "a"})
    (batch,) = DataLoader(dataset, 2, pin_memory=True, num_workers=workers)
    assert batch["x"].is_pinned() and batch["x"][:, 0].tolist() == [0, 1]
    address, other = batch["x"].data_ptr(), batch["x"].clone().pin_memory()
    del batch
    assert other.clone().pin_memory().data_ptr() == address != other.data_ptr()


def test_a_forked_child_keeps_the_batch_it_inherited():
    batches, done = (
        iter(DataLoader(Items(40, filled), None, num_workers=1)),
        multiprocessing.Event(),
    )
    held = [next(batches)]
    check = lambda: sys.exit(not done.wait(30) or bool(held[0].any()))
    (child := multiprocessing.get_context("fork").Process(target=check)).start()
    held.clear()
    assert [batch[0].item() for batch in batches] == list(range(1, 40))
    done.set()
    child.join()
    assert child.exitcode == 0

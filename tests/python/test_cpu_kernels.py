"""What the CPU backend does for kernels only at scale, or on several threads."""

import os

import numpy as np
import pytest

import rushlight
import rushlight.triton as triton
import rushlight.triton.language as tl


@pytest.fixture(autouse=True)
def several_threads():
    before = rushlight.get_num_threads()
    rushlight.set_num_threads(4)
    yield
    rushlight.set_num_threads(before)


@triton.jit
def successors(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, i < n) + 1, i < n)


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64])
def test_outputs_larger_than_the_caches(dtype):
    n = (33 << 20) // np.dtype(dtype).itemsize + 5
    x = np.resize(np.arange(101, dtype=dtype), n)
    for skipped in (0, 1):
        out = rushlight.zeros(n + 2, dtype=rushlight.from_numpy(x).dtype)
        successors[(triton.cdiv(n, 1024),)](rushlight.from_numpy(x), out[skipped:], n, 1024)
        assert np.array_equal(out.numpy(), np.pad(x + 1, (skipped, 2 - skipped)))


@triton.jit
def add_in_three_ways(locked, grouped, lock, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(locked + i, tl.load(locked + i, i < n) + 1, i < n)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)
    tl.atomic_add(grouped + i, 1.0, i < n)
    tl.atomic_add(grouped + 5, 1.0)


def test_locks_and_atomics_lose_no_update():
    locked, grouped = rushlight.zeros(2, 256)
    lock = rushlight.zeros(1, dtype=rushlight.int32)
    add_in_three_ways[(5000,)](locked, grouped, lock, 250, 256)
    wanted = 5000.0 * (np.arange(256) < 250)
    np.testing.assert_array_equal(locked.numpy(), wanted)
    wanted[5] *= 2
    np.testing.assert_array_equal(grouped.numpy(), wanted)


@triton.jit
def wait_for_the_program_before(flags):
    me = tl.program_id(0)
    while tl.load(flags + me, volatile=True) == 0:
        pass
    tl.atomic_xchg(flags + me + 1, tl.load(flags + me) + 1)


def test_a_program_may_wait_for_a_lower_one():
    flags = rushlight.zeros(65, dtype=rushlight.int32)
    flags[0] = 1
    wait_for_the_program_before[(64,)](flags)
    assert flags.tolist() == list(range(1, 66))


@triton.jit
def wait_for_a_tile(flags, seen, rounds):
    at = tl.arange(0, 16)
    if tl.program_id(0) == 0:
        slowly = 0.0
        for _ in range(rounds):
            slowly = slowly * 0.5 + 1
        tl.store(flags + at, slowly)
    else:
        while tl.min(tl.load(flags + at)) == 0:
            pass
        tl.store(seen + at, tl.load(flags + at))


def test_a_waiting_loop_reads_a_whole_tile_afresh():
    flags, seen = rushlight.zeros(2, 16)
    wait_for_a_tile[(2,)](flags, seen, 20_000_000)
    assert seen.tolist() == [2] * 16


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_compiles_and_runs_in_parallel():
    assert rushlight.ones(1 << 20).sum().item() == 1 << 20
    if (child := os.fork()) == 0:
        total = (
            (rushlight.ones(1 << 20, dtype=rushlight.int16) * 3).sum(dtype=rushlight.int32).item()
        )
        os._exit(total != 3 << 20)
    assert os.waitpid(child, 0)[1] == 0

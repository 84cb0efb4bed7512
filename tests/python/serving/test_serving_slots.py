"""Allocating slots, recording them, and copying pages, against plain loops."""

import numpy as np
import pytest
from basics import LONG, longs
from kernel_check import UNWRITTEN, blank, exact, host, integers, normal, rng, tensor

import rushlight as torch
from rushlight import serving
from rushlight._npu.sgl_kernel_npu import kvcacheio
from rushlight._npu.sgl_kernel_npu.mem_cache.allocator import alloc_extend_kernel


def allocated(old, new, last, free, page):
    slots, taken = [], 0
    for start, end, slot in zip(old, new, last):
        for position in range(start, end):
            slot = slot + 1 if position % page else free[taken] * page
            taken += position % page == 0
            slots.append(slot)
    return slots, taken


@pytest.mark.parametrize("page", [1, 7, 16])
def test_allocate_slots(page):
    old, new = np.array([[0, 5, 16, 3, 14, 20], [33, 6, 17, 3, 1200, 32]])
    last = np.where(old > 0, (2000 + np.arange(6)) * page + (old - 1) % page, -1)
    free = rng.permutation(1300)
    want, taken = allocated(old, new, last, free, page)
    inputs = longs(old, new, last, free)
    slots, count = blank(len(want) + 2, dtype=LONG), blank(1, dtype=LONG)
    torch.ops.npu.alloc_extend(*inputs, page, slots, count)
    exact(slots, [*want, UNWRITTEN, UNWRITTEN])
    exact(count, [taken])

    alloc_extend_kernel[(2,)](*inputs, slots.fill_(-1), 2, page, 64)
    exact(slots[:36], [*want[:34], -1, -1])

    want, taken = allocated(old, old + 1, last, free, page)
    exact(serving.allocate_slots(slots, None, inputs[0] + 1, *inputs[2:], page), taken)
    exact(slots[:6], want)


def test_allocating_for_none_and_for_many():
    slots, nothing = blank(300, dtype=torch.int32), blank(0, dtype=LONG)
    exact(serving.allocate_slots(slots, None, nothing, nothing, nothing, 4), 0)
    new, free = rng.integers(1, 9, 270), rng.permutation(270)
    want, taken = allocated(new - 1, new, new + 4000, free, 4)
    exact(serving.allocate_slots(slots, None, *longs(new, new + 4000, free), 4), taken)
    exact(slots[:270], want)


@pytest.mark.parametrize(
    ("old", "new", "last", "free", "message"),
    [
        (0, 9, -1, [1, 2, 3], "room for only 8"),
        (0, 8, -1, [1], "only 1 free pages"),
        (5, 4, 0, [1], "from 5 to 4"),
        (-1, 4, 0, [1], "from -1 to 4"),
        (1, 2, -1, [1], "last slot is -1"),
        (0, 2, -1, [-1], "free page is -1"),
        (0, 2, -1, [2**29], "free page is 536870912"),
    ],
)
def test_a_bad_allocation_raises(old, new, last, free, message):
    slots = blank(12, dtype=torch.int32)
    with pytest.raises(IndexError, match=message):
        serving.allocate_slots(slots[:8], *longs([old], [new], [last], free), 4).item()
    exact(slots, [UNWRITTEN] * 12)


def test_write_and_read_slots():
    rows, starts, ends = [3, 0, -1, 3, 1], [2, 9, 0, 10, 0], [7, 9, 4, 600, 1]
    table, slots = blank(4, 600, dtype=torch.int32), integers(0, 99, 603, dtype=LONG)
    want, read, packed = host(table), np.full(603, UNWRITTEN), 0
    for row, start, end in zip(rows, starts, ends):
        run = slice(packed, packed := packed + end - start)
        if row >= 0:
            want[row, start:end] = read[run] = host(slots)[run]
    rows, *spans = longs(rows, starts, ends)
    exact(torch.ops.npu.cache_loc_assign(rows, table, *spans, slots), want)
    exact(torch.ops.npu.cache_loc_update(rows, table, *spans, blank(603, dtype=LONG)), read)


def test_slots_from_given_places():
    table, values = blank(2, 4, dtype=torch.int8), tensor(range(6), torch.int8)
    assert torch.ops.npu.assign_cache_op(table, values, *longs([1, 0], [3, 4], [4, 1, 9], [6, 5]))
    exact(table, [[UNWRITTEN, 4, 5, UNWRITTEN], [1, 2, 3, 4]])
    with pytest.raises(IndexError, match="no run of 2 entries from 0 to 3"):
        torch.ops.npu.assign_cache_op(table, values, *longs([1], [3], [0], [3]))
        table.cpu()


@pytest.mark.parametrize("op", [serving.write_slots, serving.read_slots])
@pytest.mark.parametrize(
    ("row", "start", "end", "message"),
    [
        (2, 0, 1, "row 2"),
        (-2, 0, 1, "row -2"),
        (1, 7, 9, "7 to 9"),
        (1, -1, 2, "-1 to 2"),
        (1, 3, 2, "3 to 2"),
        (1, 0, 5, "no run of 5"),
    ],
)
def test_a_bad_span_raises(op, row, start, end, message):
    table, slots = blank(4, 8, dtype=torch.int32), tensor(range(8), LONG)
    with pytest.raises(IndexError, match=message):
        op(table[1:3], *longs([row], [start], [end]), slots[:4]).cpu()
    exact(table, np.full((4, 8), UNWRITTEN))
    exact(slots, range(8))


def pinned(values):
    return values.cpu().pin_memory()


@pytest.mark.parametrize(
    ("shape", "order", "dtype"),
    [
        ((6,), (0,), torch.int64),
        ((6, 5000), (0, 1), torch.bfloat16),
        ((9, 6, 4, 40), (1, 0, 2, 3), torch.float8_e4m3fn),
        ((2, 3, 6, 4, 5), (2, 4, 0, 3, 1), torch.float32),
    ],
)
def test_copy_pages(shape, order, dtype):
    source = integers(0, 16, *shape).to(dtype).permute(order)
    target = blank(7, *source.shape[1:], dtype=dtype)
    want = host(target)
    want[[4, 0, 6]] = host(source)[[5, 2, 2]]
    serving.copy_pages(target, *longs([4, 0, -1, 4, 6, 1]), source, *longs([1, 2, 3, 5, 2, -1]))
    exact(target, want)
    serving.copy_pages(target, *longs([]), source, *longs([]))
    exact(target, want)


def test_pages_of_one_pool_are_read_before_they_are_written():
    pool, to = normal(300, 3), rng.integers(0, 300, 280)
    want, before = host(pool), host(pool)
    for origin, page in enumerate(to):
        want[page] = before[origin]
    serving.copy_pages(pool, *longs(to), pool, *longs(range(280)))
    exact(pool, want)


@pytest.mark.parametrize(("to", "origin"), [(2, 0), (-2, 0), (0, 2), (0, -2)])
def test_a_bad_page_raises(to, origin):
    target, source = blank(6, 3), normal(6, 3)
    with pytest.raises(IndexError, match=f"page {to or origin}"):
        serving.copy_pages(target[2:4], *longs([to]), source[2:4], *longs([origin]))
        target.cpu()
    exact(target, np.full((6, 3), UNWRITTEN))


def test_keys_and_values_go_to_the_host_and_back():
    pools = [normal(3, 5, 4, 2, depth, dtype=torch.bfloat16) for depth in (8, 4, 2)]
    stores = [pinned(blank(6, 3, 4, 2, pool.size(4), dtype=pool.dtype)) for pool in pools]
    before = [host(pool) for pool in pools]

    def transfer(device_pages, host_pages, direction):
        slots = [torch.tensor(p)[:, None] * 4 + torch.arange(4) for p in (device_pages, host_pages)]
        pairs = [each for pair in zip(pools, stores) for each in pair]
        kvcacheio.transfer_kv_dim_exchange(*(s.flatten() for s in slots), *pairs, 4, direction)

    transfer([4, 1], [0, 5], kvcacheio.TransferDirection.D2H)
    transfer([0, 2], [5, 0], kvcacheio.TransferDirection.H2D)
    with pytest.raises(IndexError, match="index 6"):
        transfer([3, 4], [0, 6], kvcacheio.TransferDirection.H2D)
    for pool, store, old in zip(pools, stores, before):
        exact(store[[0, 5]], old[:, [4, 1]].swapaxes(0, 1))
        assert (store[1:5] == UNWRITTEN).all()
        exact(pool, old[:, [1, 1, 4, 3, 4]])


def test_states_go_to_the_host_and_back():
    states = [normal(3, 4, 2, 5), normal(3, 4, 6)]
    stores = [pinned(blank(5, 3, 1, *state.shape[2:])) for state in states]
    slots = torch.tensor([[3, 1], [0, 4], [4, 4], [2, 0]])
    kvcacheio.transfer_state_all_layer_direct_lf_pf(states, stores, slots[0], slots[1])
    for state, store in zip(states, stores):
        want = host(state)
        exact(store[[0, 4], :, 0], want[:, [3, 1]].swapaxes(0, 1))
        kvcacheio.transfer_state_per_layer_direct_pf_lf(store, state[2], slots[2], slots[3], 2)
        want[2, [2, 0]] = want[2, 1]
        exact(state, want)
    with pytest.raises(IndexError, match="index -3"):
        kvcacheio.transfer_state_all_layer_direct_lf_pf(states, stores, -slots[0], slots[1])


def test_the_host_does_not_race_with_a_copy(device):
    if device == "cpu":
        pytest.skip("only a GPU runs behind the host")
    pool, store, (pages,) = normal(2, 8), pinned(blank(2, 8)), longs([0, 1])
    want = host(pool)
    torch.cuda._sleep(10**7)
    serving.copy_pages(store, pages, pool, pages)
    exact(store, want)
    torch.cuda._sleep(10**7)
    serving.copy_pages(pool.zero_(), pages, store, pages)
    store.zero_()
    exact(pool, want)
    with pytest.raises(RuntimeError, match="'source' is on the CPU, so it must be pinned"):
        serving.copy_pages(pool, pages, pool.cpu(), pages)


def test_a_graph_replays_a_copy_with_new_pages(device):
    if device == "cpu":
        pytest.skip("graphs are for GPUs")
    pool, store, (to, origin) = blank(2, 8), pinned(normal(2, 8)), longs([0, -1], [0, 0])
    want, graph = host(store)[[1, 1]], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        serving.copy_pages(pool, to, store, origin)
    del store
    others = [pinned(blank(2, 8)) for _ in range(3)]
    to[1] = 1
    origin.fill_(1)
    graph.replay()
    exact(pool, want)
    assert all((other == UNWRITTEN).all() for other in others)

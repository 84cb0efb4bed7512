"""The caching allocator: streams, pools, limits and statistics."""

import gc
import random

import pytest
from cuda_support import MIB, SIMULATED, both_libraries, simulator_only, stall

import rushlight


def empty(torch, size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def settled(torch):
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.reset_accumulated_memory_stats()
    return torch.cuda.memory_stats()


@both_libraries
def test_a_freed_block_returns_to_its_own_stream(torch):
    settled(torch)
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        address = empty(torch, 30 * MIB).data_ptr()
    assert empty(torch, 30 * MIB).data_ptr() != address
    with torch.cuda.stream(side):
        assert empty(torch, 30 * MIB).data_ptr() == address


def read_late(torch, record):
    side = torch.cuda.Stream()
    x = torch.full((256,), 1.0, device="cuda")
    (x + 1).cpu()
    with torch.cuda.stream(side):
        stall(torch)
        y = x + 1
    if record:
        x[5:].record_stream(side)
    del x
    others = [torch.full((256,), 7.0, device="cuda") for _ in range(8)]
    torch.cuda.current_stream().synchronize()
    side.synchronize()
    return y.tolist()[0], others


@both_libraries
def test_record_stream_keeps_a_block_for_the_other_stream(torch):
    assert read_late(torch, record=True)[0] == 2


@simulator_only
def test_the_simulator_exposes_a_missing_record_stream():
    assert read_late(rushlight, record=False)[0] == 8


@both_libraries
def test_a_recorded_block_stays_active_until_the_stream_has_passed(torch):
    before, side = settled(torch), torch.cuda.Stream()
    x = empty(torch, 30 * MIB)
    address = x.data_ptr()
    with torch.cuda.stream(side):
        stall(torch)
    x.record_stream(side)
    del x
    grown = {name: count - before[name] for name, count in torch.cuda.memory_stats().items()}
    assert (grown["allocated_bytes.all.current"], grown["active_bytes.all.current"]) == (
        0,
        30 * MIB,
    )
    side.synchronize()
    assert empty(torch, 30 * MIB).data_ptr() == address


@both_libraries
def test_statistics_follow_allocations(torch):
    before = settled(torch)
    small, large = empty(torch, 1000), empty(torch, 40 * MIB)
    del large
    stats = torch.cuda.memory_stats()
    grown = {name: count - before[name] for name, count in stats.items()}
    assert grown["allocated_bytes.all.current"] == grown["active_bytes.small_pool.current"] == 1024
    assert grown["requested_bytes.all.current"] == small.numel()
    assert grown["allocated_bytes.all.peak"] == 40 * MIB + 1024
    assert stats["allocated_bytes.large_pool.freed"] == 40 * MIB
    assert (stats["allocation.all.allocated"], stats["allocation.all.freed"]) == (2, 1)
    assert torch.cuda.memory_reserved() == stats["reserved_bytes.all.current"]
    assert torch.cuda.max_memory_allocated() == stats["allocated_bytes.all.peak"]
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == stats["reserved_bytes.all.current"] - 40 * MIB
    assert "Allocated memory" in torch.cuda.memory_summary()


@pytest.mark.skipif(SIMULATED, reason="PyTorch has statistics only on a GPU")
def test_statistics_have_the_names_of_pytorch():
    import torch

    torch.ones(1, device="cuda")
    assert set(torch.cuda.memory_stats()) - set(rushlight.cuda.memory_stats()) == set()


def test_statistics_agree_with_a_count_of_the_blocks():
    torch, draw = rushlight, random.Random(5)
    streams, held = [torch.cuda.default_stream(), torch.cuda.Stream()], {}
    for step in range(600):
        with draw.choice(streams):
            held[draw.randrange(30)] = x = empty(
                torch, draw.randrange(1, 1 << draw.randrange(4, 24))
            )
        if step % 7 == 0:
            x.record_stream(draw.choice(streams))
        if step % 50 == 0:
            torch.cuda.empty_cache()
    segments, stats = torch.cuda.memory_snapshot(), torch.cuda.memory_stats()
    blocks = [(block, len(each["blocks"]) > 1) for each in segments for block in each["blocks"]]
    fragments = [block["size"] for block, split in blocks if split and block["state"] == "inactive"]
    counted = {
        "segment": len(segments),
        "allocation": sum(block["state"] == "active_allocated" for block, _ in blocks),
        "inactive_split": len(fragments),
        "inactive_split_bytes": sum(fragments),
        "reserved_bytes": sum(each["total_size"] for each in segments),
    }
    for name in ("allocated", "active", "requested"):
        counted[f"{name}_bytes"] = sum(each[f"{name}_size"] for each in segments)
    assert counted == {name: stats[f"{name}.all.current"] for name in counted}


@both_libraries
def test_a_fraction_limits_memory_and_running_out_loses_nothing(torch):
    reserved = settled(torch)["reserved_bytes.all.current"]
    fraction = (reserved + 110 * MIB) / torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction(fraction)
    try:
        assert torch.cuda.get_per_process_memory_fraction() == pytest.approx(fraction)
        with torch.cuda.stream(torch.cuda.Stream()):
            empty(torch, 80 * MIB)
        kept = empty(torch, 80 * MIB)  # Fits once the other stream's cache is given up.
        kept[:3] = 4
        with pytest.raises(torch.cuda.OutOfMemoryError, match="CUDA out of memory"):
            empty(torch, 80 * MIB)
        assert torch.cuda.memory_stats()["num_ooms"] == 1 and kept[:3].tolist() == [4] * 3
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    with pytest.raises(torch.OutOfMemoryError):
        empty(torch, 1 << 42)
    with pytest.raises(ValueError, match="fraction"):
        torch.cuda.set_per_process_memory_fraction(1.5)
    with pytest.raises(TypeError):
        torch.cuda.set_per_process_memory_fraction(1)


@both_libraries
def test_a_pool_keeps_its_memory_to_itself(torch):
    reserved, pool = settled(torch)["reserved_bytes.all.current"], torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        assert pool.use_count() == 2
        address = empty(torch, 30 * MIB).data_ptr()
    assert empty(torch, 30 * MIB).data_ptr() != address
    torch.cuda.empty_cache()
    assert [each["address"] for each in pool.snapshot()] == [address]
    with torch.cuda.use_mem_pool(pool):
        assert empty(torch, 30 * MIB).data_ptr() == address
    del pool
    assert settled(torch)["reserved_bytes.all.current"] == reserved


def test_running_out_in_a_pool_that_has_been_deleted():
    cuda = rushlight.cuda
    room = settled(rushlight)["reserved_bytes.all.current"] + 100 * MIB
    empty(rushlight, 60 * MIB)
    with cuda.use_mem_pool(cuda.MemPool()):
        # Scopes that end out of order, as in two generators, leave the first pool in use.
        first, second = (cuda.use_mem_pool(cuda.MemPool()) for _ in range(2))
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None), second.__exit__(None, None, None)
        cuda.set_per_process_memory_fraction(room / cuda.mem_get_info()[1])
        try:
            x = empty(rushlight, 60 * MIB)
        finally:
            cuda.set_per_process_memory_fraction(1.0)
    assert x.data_ptr() in [segment["address"] for segment in cuda.memory_snapshot()]


@both_libraries
def test_memory_can_be_lent_by_address(torch):
    before = settled(torch)["allocated_bytes.all.current"]
    address = torch.cuda.caching_allocator_alloc(4096, stream=torch.cuda.Stream())
    assert torch.cuda.memory_allocated() == before + 4096
    torch.cuda.caching_allocator_delete(address)
    assert torch.cuda.memory_allocated() == before
    with pytest.raises(RuntimeError):
        torch.cuda.caching_allocator_delete(address)


def test_pinned_memory_is_counted_and_given_back():
    torch = rushlight
    gc.collect(), torch.accelerator.empty_host_cache()
    before = torch.cuda.host_memory_stats()
    x = torch.empty(MIB, dtype=torch.uint8, pin_memory=True)
    active = torch.cuda.host_memory_stats()["active_bytes.current"]
    assert active == before["active_bytes.current"] + MIB
    del x
    cached = before["allocated_bytes.current"] + MIB
    assert torch.cuda.host_memory_stats()["allocated_bytes.current"] == cached
    torch.accelerator.empty_host_cache()
    assert torch.cuda.host_memory_stats()["allocated_bytes.current"] == cached - MIB

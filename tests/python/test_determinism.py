"""`use_deterministic_algorithms`: a GPU then writes at indices in the order that the CPU does."""

import pytest
from side_by_side import like_pytorch, outcome

import rushlight as rl

WRITES = {
    "index_add of rows": lambda table, at, rows: table.index_add(0, at, rows),
    "index_copy of rows": lambda table, at, rows: table.index_copy(0, at, rows),
    "scatter_add": lambda table, at, rows: table[:, 0].scatter_add(0, at, rows[:, 0]),
    "index_put": lambda table, at, rows: table.index_put((at, at), rows[:, 0]),
    "product": lambda table, at, rows: table[0].scatter_reduce(0, at, rows[:, 0], "prod"),
    "counts": lambda table, at, rows: at.bincount(),
}


@pytest.fixture
def deterministic():
    rl.use_deterministic_algorithms(True)
    yield
    rl.use_deterministic_algorithms(False)


@pytest.mark.parametrize("name", WRITES)
def test_a_gpu_gives_the_bits_of_the_cpu(deterministic, name):
    rl.manual_seed(0)
    inputs = rl.randn(5, 300), rl.randint(5, (300,)), rl.randn(300, 300)
    assert rl.equal(WRITES[name](*(x.cuda() for x in inputs)).cpu(), WRITES[name](*inputs))


def test_negative_indices_meet_their_twins_in_order(deterministic):
    rl.manual_seed(0)
    table, at, rows = rl.randn(7, 9), rl.randint(-7, 7, (600,)), rl.randn(600, 9)
    on_gpu = table.cuda().index_put((at.cuda(),), rows.cuda(), accumulate=True)
    assert rl.equal(on_gpu.cpu(), table.index_put((at,), rows, accumulate=True))


def test_a_bad_index_still_raises(deterministic):
    with pytest.raises(IndexError, match="out of bounds"):
        rl.zeros(3).cuda().index_add(0, rl.tensor([3]).cuda(), rl.ones(1).cuda()).cpu()


@like_pytorch
def test_the_settings(lib):
    for mode in ("warn", 2, "default"):
        lib.set_deterministic_debug_mode(mode)
        yield lib.get_deterministic_debug_mode(), lib.are_deterministic_algorithms_enabled()
    yield outcome(lambda: lib.set_deterministic_debug_mode("loud"))

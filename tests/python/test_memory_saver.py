"""Pausing and resuming tagged memory."""

import copy
import gc
import io
import os
import pickle
import tempfile

import pytest
from cuda_support import MIB, SIMULATED, run_alone, stall

import rushlight as torch
from rushlight.memory_saver import torch_memory_saver as saver

on_both_devices = pytest.mark.parametrize("device", ["cpu", "cuda"])
BACKUPS = {
    "pinned": {"enable_cpu_backup": True},
    "mmap": {"enable_cpu_backup": True, "cpu_backup_backend": "mmap"},
    "disk": {"enable_disk_backup": True},
}


@pytest.fixture(autouse=True)
def restored_afterwards():
    yield
    saver.retain_cpu_backup = False
    saver.resume()
    saver.set_disk_backup_dir(tempfile.gettempdir())


def test_it_answers_to_the_name_of_the_package():
    program = """
        from importlib.metadata import version
        from torch_memory_saver import configure_subprocess, torch_memory_saver
        with configure_subprocess():
            assert torch_memory_saver is torch.memory_saver.torch_memory_saver
        print(version("torch-memory-saver"))
    """
    assert run_alone(program, USE_RUSHLIGHT="1") == "0.0.10"


@on_both_devices
def test_a_pause_gives_the_memory_to_the_system(device):
    if device == "cuda" and not SIMULATED and "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip("other processes change the GPU's free memory")

    def used():
        if device == "cuda":
            free, total = torch.cuda.mem_get_info()
            return total - free
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE")

    with saver.region():
        tensors = [torch.empty(n, dtype=torch.uint8, device=device) for n in [64 * MIB, 9000] * 2]
    for each in tensors if device == "cpu" else ():
        each.fill_(1)
    addresses, full = [each.data_ptr() for each in tensors], used()
    saver.pause()
    assert full - used() >= 0.95 * 128 * MIB
    assert [each.data_ptr() for each in tensors] == addresses
    saver.resume()
    assert [each.data_ptr() for each in tensors] == addresses
    assert all(each[-3:].fill_(7).tolist() == [7] * 3 for each in tensors)


USES = {
    "op": lambda x: x + 1,
    "second operand": lambda x: torch.ones_like(x, device=x.device) * x,
    "write": lambda x: x.fill_(1),
    "out": lambda x: torch.ones(8, device=x.device, out=x),
    "view": lambda x: x[2:].sum(),
    "item": lambda x: x[0].item(),
    "print": repr,
    "list": lambda x: x.tolist(),
    "numpy": lambda x: x.numpy(force=True),
    "move": lambda x: x.to("cuda" if x.device.type == "cpu" else "cpu", non_blocking=True),
    "save": lambda x: torch.save(x, io.BytesIO()),
    "pickle": pickle.dumps,
    "deepcopy": copy.deepcopy,
    "resize": lambda x: x.resize_(100),
    "storage": lambda x: x.untyped_storage()[4:8].tolist(),
    "share": lambda x: x.cpu().share_memory_(),
}


@on_both_devices
@pytest.mark.parametrize("use", USES)
def test_using_a_paused_tensor_names_its_tag(device, use):
    with saver.region("weights", enable_cpu_backup=True):
        x = torch.arange(8.0, device=device)
    saver.pause("weights")
    with pytest.raises(RuntimeError, match="paused under the tag 'weights'"):
        USES[use](x)
    saver.resume("weights")
    assert x.tolist() == list(range(8))


@on_both_devices
def test_tags_are_apart_and_repeats_are_harmless(device):
    with saver.region("a", enable_cpu_backup=True):
        with saver.region("b"):
            b = torch.full((4,), 2, device=device)
        with saver.disable():
            plain = torch.full((4,), 3, device=device)
        a = torch.full((4,), 1, device=device)
    saver.pause("a"), saver.pause("a"), saver.pause("unknown"), saver.resume("b")
    assert (b + plain).tolist() == [5] * 4
    with saver.region("a", enable_cpu_backup=True):
        late = torch.full((4,), 4, device=device)
    assert late.tolist() == [4] * 4
    saver.pause()
    assert plain.tolist() == [3] * 4
    saver.resume("a"), saver.resume("a")
    assert (a + late).tolist() == [5] * 4
    with pytest.raises(RuntimeError, match="'b'"):
        b.tolist()


@on_both_devices
@pytest.mark.parametrize("backup", BACKUPS)
def test_a_backup_restores_the_latest_contents(device, backup, tmp_path):
    saver.set_disk_backup_dir(str(tmp_path / "backups"))
    sources = [torch.randn(size) for size in (1, 700, 300, 5 * MIB)]
    with saver.region("kept", **BACKUPS[backup]):
        tensors = [source.to(device, copy=True) for source in sources]
    del tensors[1], sources[1]
    for step, retained in enumerate((True, False, False)):
        saver.retain_cpu_backup = retained
        with torch.cuda.Stream():
            stall()
            tensors[0].fill_(step), sources[0].fill_(step)
        saver.pause("kept")
        copied = saver.get_cpu_backup(tensors[1][10::3])
        assert copied is None if backup == "disk" else torch.equal(copied, sources[1][10::3])
        saver.resume("kept")
        assert all(torch.equal(each.cpu(), source) for each, source in zip(tensors, sources))
        is_kept = retained and device == "cuda" and backup != "disk"
        assert (saver.get_cpu_backup(tensors[0]) is not None) == is_kept
    assert saver.get_cpu_backup(tensors[0]) is None and not os.listdir(tmp_path / "backups")


def test_a_tensor_made_after_the_last_pause_has_no_backup():
    saver.retain_cpu_backup = True
    with saver.region("kept", enable_cpu_backup=True):
        first, middle, last = (torch.full([128], i, device="cuda") for i in range(3))
    saver.pause("kept")
    saver.resume("kept")
    address = middle.data_ptr()
    del middle
    with saver.region("kept", enable_cpu_backup=True):
        later = [torch.full([128], 7, device="cuda") for _ in range(2)]
    assert later[0].data_ptr() == address
    assert all(saver.get_cpu_backup(each) is None for each in later)
    assert [saver.get_cpu_backup(each)[-1].item() for each in (first, last)] == [0, 2]
    saver.pause("kept")
    assert all(saver.get_cpu_backup(each).tolist() == [7] * 128 for each in later)


def test_the_backup_of_a_lazy_conjugate_has_its_signs():
    with saver.region("kept", enable_cpu_backup=True):
        x = torch.tensor([1 + 2j], device="cuda").conj()
    saver.pause("kept")
    for zero_copy in False, True:
        assert saver.get_cpu_backup(x, zero_copy).tolist() == [1 - 2j]
        assert saver.get_cpu_backup(x.imag, zero_copy).tolist() == [-2]


def test_a_failed_backup_leaves_the_region_as_it_was(tmp_path):
    saver.set_disk_backup_dir(str(tmp_path / "gone"))
    os.rmdir(tmp_path / "gone")
    with saver.region("spilled", enable_disk_backup=True):
        x = torch.arange(4, device="cuda")
    with pytest.raises(OSError, match="gone"):
        saver.pause("spilled")
    assert x.tolist() == [0, 1, 2, 3]


def test_a_numpy_view_blocks_a_pause():
    with saver.region("viewed"):
        x = torch.ones(4)
    view = x.numpy()
    with pytest.raises(BufferError, match="'viewed'"):
        saver.pause("viewed")
    assert view.tolist() == x.tolist() == [1] * 4
    del view
    saver.pause("viewed")


@on_both_devices
def test_tensors_can_be_freed_while_paused(device):
    gc.collect(), torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    with saver.region("dropped", enable_cpu_backup=True):
        kept = torch.arange(4, device=device)
        dropped = torch.empty(40 * MIB, dtype=torch.uint8, device=device)
    saver.pause("dropped")
    assert (torch.cuda.memory_stats()["paused_bytes"] >= 40 * MIB) == (device == "cuda")
    del dropped
    saver.resume("dropped")
    assert kept.tolist() == [0, 1, 2, 3] and torch.cuda.memory_reserved() <= before + 2 * MIB
    assert torch.cuda.memory_stats()["paused_bytes"] == 0


def test_a_resume_without_memory_raises_and_can_be_retried():
    if not SIMULATED and "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip("this fills the GPU, which other processes are using")
    with saver.region("big", enable_cpu_backup=True):
        tensors = [torch.empty(24 * MIB, dtype=torch.uint8, device="cuda") for _ in range(4)]
    for number, each in enumerate(tensors):
        each[:2] = number
    saver.pause("big")
    torch.cuda.empty_cache()
    hog = torch.empty(torch.cuda.mem_get_info()[0] - 60 * MIB, dtype=torch.uint8, device="cuda")
    free = torch.cuda.mem_get_info()[0]
    with pytest.raises(torch.OutOfMemoryError, match="'big'"):
        saver.resume("big")
    assert torch.cuda.mem_get_info()[0] >= free - 4 * MIB
    with pytest.raises(RuntimeError, match="paused"):
        tensors[0].tolist()
    del hog  # It is only cached, so the resume must free it.
    saver.resume("big")
    assert [each[:2].tolist() for each in tensors] == [[number] * 2 for number in range(4)]


def test_a_margin_stays_free():
    saver.memory_margin_bytes = torch.cuda.mem_get_info()[1]
    try:
        with saver.region("margin"), pytest.raises(torch.OutOfMemoryError):
            torch.empty(MIB, device="cuda")
    finally:
        saver.memory_margin_bytes = 0


def test_a_graph_survives_a_pause_and_refuses_to_replay_during_it():
    with saver.region("weights", enable_cpu_backup=True):
        weights = torch.arange(4.0, device="cuda")
    with saver.region("other"):
        other = torch.ones(4, device="cuda")
    x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
    with saver.cuda_graph(graph, tag="graph"):
        scratch = torch.empty(30 * MIB, dtype=torch.uint8, device="cuda")[:4].fill_(2)
        y = weights * x * scratch + torch.rand_like(x).floor()
        del scratch
        with pytest.raises(RuntimeError, match="capturing"):
            saver.pause("weights")
    saver.pause("other")
    for factor, tag in enumerate(("weights", "graph"), start=2):
        saver.pause(tag)
        with pytest.raises(RuntimeError, match=f"graph uses memory that is paused .* '{tag}'"):
            graph.replay()
        assert (torch.cuda.memory_stats()["paused_bytes"] >= 30 * MIB) == (tag == "graph")
        saver.resume(tag)
        x.fill_(factor)
        graph.replay()
        assert y.tolist() == [2 * factor * weight for weight in range(4)]
    del other


def test_bad_arguments_are_refused():
    with pytest.raises(AssertionError):
        saver.region(enable_cpu_backup=True, enable_disk_backup=True)
    with pytest.raises(ValueError, match="enable_cpu_backup"):
        saver.region(cpu_backup_backend="mmap")
    with pytest.raises(ValueError, match="tape"):
        saver.region(enable_cpu_backup=True, cpu_backup_backend="tape")
    with pytest.raises(TypeError):
        saver.pause(3)

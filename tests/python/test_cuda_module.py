"""The names of `torch.cuda`, its description of a GPU, and NVTX."""

import pytest
import torch
from cuda_support import SIMULATED

import rushlight


def test_the_names_of_pytorch_are_there():
    absent = "AcceleratorError DeferredCudaCallError GreenContext cudaStatus get_gencode_flags"
    for theirs, ours in ((torch.cuda, rushlight.cuda), (torch.cuda.nvtx, rushlight.cuda.nvtx)):
        names = {name for name in theirs.__all__ if callable(getattr(theirs, name, None))}
        missing = {name for name in names if not hasattr(ours, name) and "Storage" not in name}
        assert missing <= {*absent.split(), "classproperty"}


@pytest.mark.skipif(SIMULATED, reason="needs a GPU")
def test_the_gpu_is_described_as_by_pytorch():
    ours, theirs = rushlight.cuda.get_device_properties(0), torch.cuda.get_device_properties(0)
    for name, value in vars(ours).items():
        assert str(value) == str(getattr(theirs, name, value)), name
    cuda = rushlight.cuda
    assert 0 < cuda.temperature() < 120 and 0 <= cuda.utilization() <= 100
    assert cuda.power_draw() > 1000 and cuda.clock_rate() > 100
    assert 0 < cuda.device_memory_used() < ours.total_memory
    assert cuda.list_gpu_processes().startswith("GPU:0\n")


def test_nvtx_ranges_nest():
    nvtx = rushlight.cuda.nvtx

    @nvtx.range("step {}", 3)
    def step():
        return nvtx.range_push("inner"), nvtx.range_pop()

    assert step() == (1, 1) and nvtx.range_pop() < 0
    nvtx.range_end(nvtx.range_start("anywhere"))
    with pytest.raises(TypeError):
        nvtx.mark(3)

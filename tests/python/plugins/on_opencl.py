"""What programs do with a device. test_opencl.py runs this with rushlight as `torch`."""

import copy
import io
import json
import pickle

import numpy
import torch
import triton
import triton.language as tl
from small_training import train


def check_tensors():
    x = torch.arange(3.0).to("opencl")
    assert repr(x) == "tensor([0., 1., 2.], device='opencl:0')"
    torch.save({"x": x}, file := io.BytesIO())
    for place, expected in (None, x.device), ("cpu", torch.device("cpu")):
        loaded = torch.load(io.BytesIO(file.getvalue()), map_location=place)["x"]
        assert (loaded.device, loaded.tolist()) == (expected, [0, 1, 2])
    for twin in pickle.loads(pickle.dumps(x)), copy.deepcopy(x):
        assert (twin.device, twin.tolist()) == (x.device, [0, 1, 2])
    with torch.device("opencl"):
        assert torch.empty(1).device == torch.get_default_device() == x.device


def check_dlpack():
    x = torch.arange(3.0).to("opencl")
    alias = torch.from_dlpack(x)
    x.add_(1)
    assert (alias.data_ptr(), alias.device, alias.tolist()) == (x.data_ptr(), x.device, [1, 2, 3])
    assert numpy.from_dlpack(x, device="cpu").tolist() == [1, 2, 3]


def check_random_numbers():
    torch.manual_seed(3)
    state = torch.opencl.get_rng_state()
    with torch.random.fork_rng(device_type="opencl"):
        first = torch.rand(4, device="opencl").tolist()
    assert torch.opencl.get_rng_state().equal(state)
    # Every accelerator draws the same numbers, and test_random.py checks CUDA's.
    assert first == torch.rand(4, device="cuda").tolist() == torch.rand(4, device="opencl").tolist()
    assert first != torch.rand(4, device="opencl").tolist()


def check_autocast():
    x = torch.tensor([[1.0, 2.0]])
    with torch.autocast("opencl", torch.bfloat16):
        product = x.to("opencl") @ x.T.to("opencl")
        assert (product.dtype, (x @ x.T).dtype) == (torch.bfloat16, torch.float32)
    assert product.item() == 5 and not torch.is_autocast_enabled("opencl")


def check_streams():
    x, side = torch.zeros(1 << 20).to("opencl"), torch.opencl.Stream()
    with torch.opencl.stream(side):
        assert torch.opencl.current_stream() == side != torch.opencl.default_stream()
        for _ in range(10):
            x.add_(1)
        x.record_stream(side)
    torch.cuda.current_stream().wait_stream(side)  # Across two types of device.
    assert side.query() and x.cpu().unique().tolist() == [10]


@triton.autotune(
    [triton.Config({"BLOCK": 8}), triton.Config({"BLOCK": 16})], key=[], rep=1, warmup=1
)
@triton.jit
def softmax(source, target, width, BLOCK: tl.constexpr):
    at = tl.program_id(0) * width + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < width
    powers = tl.exp(tl.load(source + at, inside, -float("inf")))
    tl.store(target + at, powers / tl.sum(powers), inside)


def check_triton():
    x = torch.linspace(-2, 2, 35).view(5, 7)
    y = torch.empty(5, 7, device="opencl")
    compiled = softmax[(5,)](x.to("opencl"), y, 7)
    torch.testing.assert_close(y.cpu(), x.double().softmax(1).float())
    assert (compiled.metadata.target.backend, list(compiled.asm)) == ("opencl", ["ttir"])


if __name__ == "__main__":
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            check()
    print(json.dumps(train("opencl")))
    torch.empty(1 << 24, device="opencl").add_(1)  # The process must end well while this runs.

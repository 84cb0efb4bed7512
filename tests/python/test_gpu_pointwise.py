"""Pointwise ops on arrays that are large enough for a GPU's larger blocks."""

import numpy as np
import pytest
from cuda_support import SIMULATED

import rushlight as torch


@pytest.mark.skipif(SIMULATED, reason="the simulator is too slow for these sizes")
@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float32])
@pytest.mark.parametrize(
    ("shape", "other"),
    [
        ((4194309,), (4194309,)),
        ((1031, 4099), (4099,)),
        ((3, 1500007), (3, 1)),
        ((700001, 7), (7,)),
        ((9, 130, 32, 128), (130, 1, 128)),
    ],
)
def test_broadcasting(dtype, shape, other):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 10, each, np.int8) for each in (shape, other))
    x, y = (torch.from_numpy(each).to("cuda", dtype) for each in (a, b))
    np.testing.assert_array_equal((x * y).float().cpu().numpy(), a * b)
    np.testing.assert_array_equal(x.transpose(0, -1).contiguous().float().cpu(), a.swapaxes(0, -1))

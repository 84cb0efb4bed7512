"""Inline PTX in a Triton kernel."""

import numpy as np
import pytest
from cuda_support import SIMULATED

import rushlight
import rushlight.triton as triton
import rushlight.triton.language as tl


@triton.jit
def with_assembly(x, y, out):
    i = tl.arange(0, 512)
    a, b = tl.load(x + i), tl.load(y + i)
    mixed = tl.inline_asm_elementwise("xor.b32 $0, $1, $2;", "=r,r,r", [a, b], tl.uint8, True, 4)
    total = tl.inline_asm_elementwise(
        "add.f32 $0, $1, $2;",
        "=f,f,f",
        [mixed.to(tl.float32), b.to(tl.float32)],
        tl.float32,
        True,
        1,
    )
    tl.store(out + i, total)


def test_a_gpu_runs_inline_assembly_and_the_simulator_refuses_it():
    x, y = np.random.default_rng(0).integers(0, 256, (2, 512))
    inputs = [rushlight.from_numpy(each.astype(np.uint8)).cuda() for each in (x, y)]
    out = rushlight.zeros(512, device="cuda")
    if SIMULATED:
        with pytest.raises(NotImplementedError, match="simulator"):
            with_assembly[(1,)](*inputs, out)
    else:
        with_assembly[(1,)](*inputs, out)
        np.testing.assert_array_equal(out.cpu().numpy(), (x ^ y) + y)

"""Gated activations and the small steps of a mixture of experts, against float64 formulas."""

import numpy as np
import pytest
from basics import sigmoid
from kernel_check import close, exact, host, normal, tensor

import rushlight as torch
from rushlight import serving
from rushlight._npu.sgl_kernel_npu.activation import situ
from rushlight._npu.sgl_kernel_npu.activation.swiglu_oai import swiglu_oai_triton
from rushlight._npu.sgl_kernel_npu.activation.swiglu_oai_quant import swiglu_oai_quant
from rushlight._npu.sgl_kernel_npu.activation.swiglu_quant import swiglu_quant
from rushlight._npu.sgl_kernel_npu.moe.mul_add import mul_add
from rushlight._npu.sgl_kernel_npu.moe.zero_experts_compute_identity import (
    zero_experts_compute_identity_triton,
)


def oai(gate, up):
    gate = np.minimum(gate, 3)
    return gate * sigmoid(1.7 * gate) * (np.clip(up, -3, 3) + 1)


def check_quantized(got, want):
    steps, scales = (t[: len(want)] for t in got)
    assert (steps.dtype, scales.dtype) == (torch.int8, torch.float32)
    peaks = np.abs(want).max(1)
    close(scales, peaks / 127, 1e-6)
    assert np.abs(host(steps) - want * 127 / peaks[:, None]).max() <= 0.5002


@pytest.mark.parametrize(
    "rows, width, dtype",
    [
        (5, 3, torch.float64),
        (300, 72, torch.float16),
        (3, 2568, torch.bfloat16),
        (2, 16390, torch.float32),
    ],
)
def test_swiglu(rows, width, dtype):
    x = normal(rows, 2 * width, dtype=dtype) * 4
    gate, up = np.split(host(x), 2, 1)
    want = gate * sigmoid(gate) * up
    close(serving.swiglu(x), want)
    check_quantized(serving.quantized_swiglu(x), want)
    close(swiglu_oai_triton(x, 2 * width, 1.7, 3), oai(host(x)[:, ::2], host(x)[:, 1::2]))


def test_interleaved_rows_that_start_anywhere():
    x = (normal(4, 41, dtype=torch.bfloat16) * 4)[:, 1:]
    want = oai(host(x)[:, ::2], host(x)[:, 1::2])
    close(serving.swiglu(x, alpha=1.7, limit=3, interleaved=True), want)
    check_quantized(serving.quantized_swiglu(x.clone(), alpha=1.7, limit=3, interleaved=True), want)


@pytest.mark.parametrize(
    "listed, kind, dtype", [([0, 30, 0, 7, 0], 1, torch.int64), ([0, 30, 30, 37], 0, torch.int32)]
)
def test_groups(listed, kind, dtype):
    x, groups = normal(90, 80) * 4, tensor(listed, dtype)
    gate, up = np.split(host(x)[:37], 2, 1)
    limited = np.minimum(gate * sigmoid(gate), 7) * np.clip(up, -7, 7)
    check_quantized(swiglu_quant(x, groups, kind, do_limit=True), limited)
    out, scales = swiglu_quant(x, groups, kind, need_quant=False)
    assert (out.shape, scales.shape) == ((90, 40), (90,))
    close(out[:37], gate * sigmoid(gate) * up)
    check_quantized(swiglu_oai_quant(x, 1.7, 3, True, groups, kind), oai(gate, up))
    soft = 4 * np.tanh(gate / 4) * sigmoid(gate)
    check_quantized(situ.situ(x, groups, kind, need_quant=True), soft * 25 * np.tanh(up / 25))
    close(situ.situ_and_mul(x, groups, kind, linear_beta=None)[:37], soft * up)
    assert situ.situ(x, groups * 0, kind, need_quant=False)[1] is None


def test_ties_zeros_and_extremes():
    gates = [[40] * 4, [0] * 4, [-200, 200, -1e30, 0]]
    ups = [[127, 2.5, -2.5, 0.5], [1] * 4, [1] * 4]
    steps, scales = serving.quantized_swiglu(tensor(np.concatenate([gates, ups], 1)))
    exact(steps, [[127, 3, -2, 1], [0, 0, 0, 0], [0, 127, 0, 0]])
    close(scales, [40, 0, 200 / 127])
    steps, scales = serving.quantized_swiglu(tensor([[1, np.nan, 1, 1], [1, 1, np.inf, 1]]))
    exact(steps, np.zeros((2, 2)))
    exact(scales, [np.nan, np.inf])


@pytest.mark.parametrize("count", [4, -1])
def test_groups_that_do_not_fit(count):
    with pytest.raises(IndexError, match=f"the groups have {count} rows, but the input has 3"):
        host(swiglu_quant(normal(3, 8), tensor([count], torch.int32), 1)[0])


def test_mul_add():
    routed, shared = normal(3, 50, dtype=torch.bfloat16), normal(3, 50, dtype=torch.bfloat16)
    close(mul_add(routed, shared, 2.5), host(routed) * 2.5 + host(shared))


def test_identity_experts():
    x, weights = normal(3, 4100), normal(3, 3)
    experts = tensor([[1, 8, 9], [9, 8, 11], [7, -1, 0]], torch.int32)
    identity, before = host(experts) >= 8, host(weights)
    got = zero_experts_compute_identity_triton(experts, weights, 8, "identity", x, -1)
    close(got, host(x) * (before * identity).sum(1, keepdims=True))
    exact(experts, [[1, -1, -1], [0, -1, -1], [7, -1, 0]])
    exact(weights, before * ~identity)


def test_refusals():
    x, groups = normal(3, 8), tensor([3], torch.int32)
    for call, error, words in [
        (lambda: serving.swiglu(normal(3, 7)), RuntimeError, "even size"),
        (lambda: serving.swiglu(x, limit=-1), RuntimeError, "negative"),
        (lambda: serving.situ(x, beta=0), RuntimeError, "cannot be 0"),
        (lambda: serving.identity_experts(x, groups, x, 1), RuntimeError, "'experts' must have"),
        (lambda: swiglu_quant(x, groups, 2), ValueError, "group_list_type"),
        (lambda: swiglu_quant(x, groups.float(), 1), ValueError, "int32 or int64"),
        (lambda: situ.situ_and_mul_quant(x, quant_type=1), NotImplementedError, "MXFP8"),
    ]:
        with pytest.raises(error, match=words):
            call()

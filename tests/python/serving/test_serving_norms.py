"""The fused norms and quantisation, against float64 formulas."""

from types import SimpleNamespace

import numpy as np
import pytest
from basics import sigmoid
from kernel_check import blank, close, exact, host, normal, rng, tensor

import rushlight as torch
from rushlight import serving
from rushlight._npu.sgl_kernel_npu.fla import l2norm, layernorm_gated
from rushlight._npu.sgl_kernel_npu.kimi_k3.attn_residual import mix_fused
from rushlight._npu.sgl_kernel_npu.norm.add_rmsnorm_bias import add_gemma_rms_norm, add_rmsnorm_bias
from rushlight._npu.sgl_kernel_npu.norm.fused_split_qk_norm import fused_split_qk_norm
from rushlight._npu.sgl_kernel_npu.norm.l1_norm import l1_norm
from rushlight._npu.sgl_kernel_npu.norm.rmsnorm_bias import rmsnorm_bias
from rushlight._npu.sgl_kernel_npu.norm.rmsnorm_split import fused_rsqrt_mul, fused_variance
from rushlight._npu.sgl_kernel_npu.norm.rmsnorm_without_weight import fused_rmsnorm_without_weight
from rushlight._npu.sgl_kernel_npu.norm.scale_shift import fused_scale_shift

EPS = 1e-2


def rms(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + EPS)


def nearest_steps(got, want):
    """Only a value within float32's error of a tie may round either way."""
    assert got.dtype == torch.int8
    assert np.abs(host(got) - np.clip(want, -128, 127)).max() <= 0.5001


@pytest.mark.parametrize(
    "rows, width, dtype",
    [
        (3, 7, torch.float64),
        (301, 72, torch.float16),
        (140, 2568, torch.bfloat16),
        (2, 17001, torch.float32),
    ],
)
def test_add_rms_norm(rows, width, dtype):
    x, residual = normal(rows, width, dtype=dtype), normal(rows, 2 * width, dtype=dtype)[:, width:]
    weight, bias = normal(width, dtype=dtype), normal(width)
    total = host(x) + host(residual)
    y, kept = add_rmsnorm_bias(x, residual, weight, bias, EPS)
    assert y.dtype == kept.dtype == dtype
    close(kept, total)
    close(y, rms(total) * host(weight) + host(bias))


def test_static_quantization():
    x, residual, weight, bias, offset = normal(5, 200), normal(5, 200), *normal(3, 200)
    scale = normal(200) * 60
    for got, total in [
        (rmsnorm_bias(x, weight, bias, EPS, scale, offset), host(x)),
        (add_rmsnorm_bias(x, residual, weight, bias, EPS, scale, offset)[0], host(x + residual)),
    ]:
        nearest_steps(got, (rms(total) * host(weight) + host(bias)) * host(scale) + host(offset))
    edges = tensor([0.25, 0.75, -0.25, 1e9, -np.inf, np.nan])
    exact(serving.quantize(edges, tensor(2), tensor([3], torch.int8)), [4, 4, 2, 127, -128, 0])
    exact(
        serving.quantize(edges, tensor(2), dtype=torch.float8_e4m3fn).float(),
        [0.5, 1.5, -0.5, 448, -448, np.nan],
    )


@pytest.mark.parametrize("width", [5, 1100, 16500])
def test_quantize_rows(width):
    x = normal(2, 3, width, dtype=torch.bfloat16)
    x[1, 1] = 0
    peaks = np.abs(host(x)).max(-1)
    steps, scales = serving.quantize_rows(x)
    close(scales, peaks / 127, 1e-7)
    nearest_steps(steps, host(x) * 127 / np.maximum(peaks, 1e-9)[..., None])
    steps, scales = serving.quantize_rows(x, dtype=torch.float8_e4m3fn)
    np.testing.assert_allclose(host(steps) * host(scales)[..., None], host(x), 2**-4, 1e-5)


def test_variants_of_rms_norm():
    x, residual, weight = normal(6, 40), normal(6, 40), normal(40)
    close(
        add_gemma_rms_norm(x, weight, residual, EPS)[0],
        rms(host(x) + host(residual)) * (1 + host(weight)),
    )
    y, kept = add_gemma_rms_norm(x, weight, None, EPS)
    close(y, rms(host(x)) * (1 + host(weight)))
    exact(kept, host(x))
    x = normal(40, 2, 3).permute(1, 2, 0)
    close(fused_rmsnorm_without_weight(x, EPS), rms(host(x)))
    squares = (host(x) ** 2).mean(-1, keepdims=True)
    close(fused_variance(x), squares)
    close(
        fused_rsqrt_mul(x, tensor(3 * squares).flatten(), weight, EPS),
        host(x) / np.sqrt(3 * squares + EPS) * host(weight),
    )


def test_l1_and_l2():
    x = tensor(rng.uniform(-0.2, 1, (70, 8)), torch.bfloat16)
    close(l1_norm(x), host(x) / host(x).sum(-1, keepdims=True), 1e-6)
    want = host(x) / np.sqrt((host(x) ** 2).sum(-1, keepdims=True) + EPS)
    close(l2norm.l2norm(x, EPS), want)
    close(l2norm.L2Norm(EPS, torch.float32)(x), want, 1e-6)


@pytest.mark.parametrize(
    "group, gate_last, is_rms",
    [(None, True, False), (24, False, True), (9, False, False), (8, True, True)],
)
def test_gated_norm(group, gate_last, is_rms):
    x, z, weight, bias, out = normal(37, 72), normal(37, 72), normal(72), normal(72), blank(37, 72)
    y, means, factors = layernorm_gated.layer_norm_fwd_npu(
        x, weight, bias, EPS, z, out, group, gate_last, is_rms
    )
    gate = host(z) * sigmoid(host(z))
    groups = (host(x) * (1 if gate_last else gate)).reshape(37, -1, group or 72)
    if is_rms:
        assert means is None
    else:
        close(means, groups.mean(-1).T.flatten())
        groups -= groups.mean(-1, keepdims=True)
    assert y is out
    close(y, (rms(groups).reshape(37, 72) * host(weight) + host(bias)) * (gate if gate_last else 1))
    close(factors, ((groups**2).mean(-1).T.flatten() + EPS) ** -0.5)


def test_norms_of_two_latents():
    x = normal(4, 70)
    first, second = (
        SimpleNamespace(weight=normal(48)),
        SimpleNamespace(weight=normal(16), bias=normal(16)),
    )
    q, k, rest = fused_split_qk_norm(x, first, second, 48, 16, 6, EPS)
    close(q, rms(host(x)[:, :48]) * host(first.weight))
    close(k, rms(host(x)[:, None, 48:64]) * host(second.weight) + host(second.bias))
    exact(rest, host(x)[:, None, 64:])


@pytest.mark.parametrize(
    "scale_shape, shift_shape", [((1,), (1,)), ((1, 1, 9), (9,)), ((9,), (2, 3, 9))]
)
def test_scale_shift(scale_shape, shift_shape):
    x, scale, shift = (
        normal(2, 3, 9, dtype=torch.float16),
        normal(*scale_shape),
        normal(*shift_shape),
    )
    y = fused_scale_shift(x, scale, shift, 0.5)
    assert y.dtype == torch.float16
    close(y, host(x) * (0.5 + host(scale)) + host(shift))


@pytest.mark.parametrize("valid", [0, 3])
def test_mix_residuals(valid):
    latest, bank, query = normal(4, 300), normal(4, 5, 300), normal(300) / 8
    rows = np.concatenate([host(bank)[:, :valid], host(latest)[:, None]], 1)
    weights = np.exp(rms(rows) @ host(query))
    want = np.einsum("tr,trd->td", weights / weights.sum(1, keepdims=True), rows)
    close(mix_fused(latest, bank, valid, query, EPS), want)


def test_empty_rows():
    for shape in (0, 8), (3, 0):
        assert serving.add_rms_norm(normal(*shape), normal(*shape))[0].shape == shape
        assert serving.quantize_rows(normal(*shape))[1].shape == shape[:1]


def test_refusals():
    x = normal(3, 8)
    for call, words in [
        (lambda: serving.rms_norm(x, normal(7)), "'weight' must have shape"),
        (lambda: serving.rms_norm(x[0, 0]), "at least one dimension"),
        (lambda: serving.rms_norm(x.int()), "must hold floats"),
        (lambda: serving.rms_norm(x, dtype=torch.int8), "needs a 'scale'"),
        (lambda: serving.rms_norm(x, offset=x[0]), "needs a 'scale'"),
        (lambda: serving.rms_norm(x, mean_square=normal(2)), "'mean_square' must have shape"),
        (lambda: serving.add_rms_norm(x, x[:2]), "'residual' must have shape"),
        (lambda: serving.gated_norm(x, x, group_size=3), "groups of 3"),
        (lambda: serving.gated_norm(x, x, group_size=0), "groups of 0"),
        (lambda: serving.quantize(x, normal(3)), "one real element"),
        (lambda: serving.quantize_rows(x, dtype=torch.int32), "can quantise to"),
        (lambda: serving.scale_shift(x, normal(3), x), "expand"),
        (lambda: serving.mix_residuals(x, normal(3, 2, 7), x[0]), "'earlier' must have shape"),
    ]:
        with pytest.raises(RuntimeError, match=words):
            call()

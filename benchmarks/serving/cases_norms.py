"""Fused norms, quantisation, and the weighted paths around a layer."""

from __future__ import annotations

from functools import partial

import torch
from frame import Inputs, Work, case
from torch import Tensor
from torch.nn import functional as F

from rushlight import serving
from rushlight._npu.sgl_kernel_npu.moe.mul_add import mul_add

WIDTH, EPS = 4096, 1e-6


def rows(make: Inputs) -> Tensor:
    return make.normal(make.size(cpu=256, gpu=32768), WIDTH)


def rms(x: Tensor, weight: Tensor | None = None) -> Tensor:
    return F.rms_norm(x, x.shape[-1:], weight, EPS)


def add_rms(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    total = x + residual
    return rms(total, weight), total


def to_int8(x: Tensor) -> Tensor:
    return x.round().clamp(-128, 127).to(torch.int8)


@case("norm.rms")
def plain(make: Inputs) -> Work:
    x = rows(make)
    return Work(rms, serving.rms_norm, (x, make.normal(WIDTH)), 2 * x.nbytes)


@case("norm.add-rms")
def added(make: Inputs) -> Work:
    x = rows(make)
    return Work(add_rms, serving.add_rms_norm, (x, rows(make), make.normal(WIDTH)), 4 * x.nbytes)


@case("norm.add-rms-7168")
def added_wide(make: Inputs) -> Work:
    x, residual = make.normal(2, make.size(cpu=128, gpu=16384), 7168)
    return Work(add_rms, serving.add_rms_norm, (x, residual, make.normal(7168)), 4 * x.nbytes)


@case("norm.add-rms-decode")
def added_once(make: Inputs) -> Work:
    x, residual = make.normal(2, 1, WIDTH)
    return Work(add_rms, serving.add_rms_norm, (x, residual, make.normal(WIDTH)))


@case("norm.add-rms-int8")
def added_and_quantized(make: Inputs) -> Work:
    def eager(
        x: Tensor, residual: Tensor, weight: Tensor, scale: Tensor, offset: Tensor
    ) -> tuple[Tensor, Tensor]:
        y, total = add_rms(x, residual, weight)
        return to_int8(y * scale + offset), total

    def ours(
        x: Tensor, residual: Tensor, weight: Tensor, scale: Tensor, offset: Tensor
    ) -> tuple[Tensor, Tensor]:
        return serving.add_rms_norm(x, residual, weight, scale=scale, offset=offset)

    x, (weight, scale, offset) = rows(make), make.normal(3, WIDTH)
    return Work(eager, ours, (x, rows(make), weight, scale * 20, offset), 7 * x.numel())


@case("norm.gated")
def gated(make: Inputs) -> Work:
    x, gate = rows(make).view(-1, 128), rows(make).view(-1, 128)
    return Work(
        lambda x, gate, weight: rms(x, weight) * F.silu(gate),
        lambda *arguments: serving.gated_norm(*arguments)[0],
        (x, gate, make.normal(128)),
        3 * x.nbytes,
    )


@case("norm.l2")
def l2(make: Inputs) -> Work:
    x = rows(make).view(-1, 128)
    return Work(partial(F.normalize, dim=1), serving.l2_norm, (x,), 2 * x.nbytes)


@case("norm.l1")
def l1(make: Inputs) -> Work:
    x = rows(make).abs()
    return Work(lambda x: x / x.sum(1, keepdim=True), serving.sum_norm, (x,), 2 * x.nbytes)


@case("norm.scale-shift")
def scale_shift(make: Inputs) -> Work:
    x = rows(make)
    return Work(
        lambda x, scale, shift: torch.addcmul(shift, x, 1 + scale),
        serving.scale_shift,
        (x, *make.normal(2, WIDTH)),
        2 * x.nbytes,
    )


@case("norm.quantize-rows")
def quantize_rows(make: Inputs) -> Work:
    def eager(x: Tensor) -> tuple[Tensor, Tensor]:
        scales = x.abs().amax(1).float() / 127
        return to_int8(x / scales.unsqueeze(1)), scales

    x = rows(make)
    return Work(eager, serving.quantize_rows, (x,), 3 * x.numel())


@case("residual.mix")
def mix(make: Inputs) -> Work:
    def eager(latest: Tensor, earlier: Tensor, query: Tensor) -> Tensor:
        every = torch.cat([earlier, latest.unsqueeze(1)], 1)
        return ((rms(every) @ query).softmax(1).unsqueeze(1) @ every).squeeze(1)

    tokens = make.size(cpu=64, gpu=8192)
    latest, earlier = make.normal(tokens, WIDTH), make.normal(tokens, 6, WIDTH)
    arguments = latest, earlier, make.normal(WIDTH) / 64
    return Work(eager, serving.mix_residuals, arguments, 2 * latest.nbytes + earlier.nbytes)


@case("residual.mul-add")
def shared_experts(make: Inputs) -> Work:
    x = rows(make)
    return Work(
        lambda routed, shared, factor: routed * factor + shared,
        mul_add,
        (x, rows(make), 2.5),
        3 * x.nbytes,
    )


@case("residual.identity-experts")
def identity_experts(make: Inputs) -> Work:
    """The first call, which is compared, clears the identities. Later ones move the same rows."""

    def eager(x: Tensor, experts: Tensor, weights: Tensor, real: int) -> tuple[Tensor, ...]:
        identity = experts >= real
        out = x * (weights * identity).sum(1, keepdim=True)
        experts.masked_fill_(identity, 0)
        weights.masked_fill_(identity, 0)
        return out, experts, weights

    def ours(x: Tensor, experts: Tensor, weights: Tensor, real: int) -> tuple[Tensor, ...]:
        return serving.identity_experts(x, experts, weights, real), experts, weights

    x = rows(make)
    arguments = x, make.integers(0, 96, len(x), 8), make.normal(len(x), 8), 64
    return Work(eager, ours, arguments, 2 * x.nbytes)

"""Folding a batch norm's running statistics into the layer before it."""

from __future__ import annotations

from copy import deepcopy

from rushlight import Tensor, no_grad
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter


@no_grad()
def fuse_conv_bn_weights(
    conv_w: Tensor,
    conv_b: Tensor | None,
    bn_rm: Tensor,
    bn_rv: Tensor,
    bn_eps: float,
    bn_w: Tensor | None,
    bn_b: Tensor | None,
    transpose: bool = False,
) -> tuple[Parameter, Parameter]:
    gain = (bn_rv + bn_eps).rsqrt() * (1 if bn_w is None else bn_w)
    offset = -bn_rm if conv_b is None else conv_b - bn_rm
    bias = offset * gain + (0 if bn_b is None else bn_b)
    weight = conv_w * gain.view(-1, *[1] * (conv_w.ndim - 1 - transpose))
    is_learnt = conv_b is not None and conv_b.requires_grad
    return (
        Parameter(weight.to(conv_w.dtype), conv_w.requires_grad),
        Parameter(bias.to((conv_w if conv_b is None else conv_b).dtype), is_learnt),
    )


def fuse_linear_bn_weights(
    linear_w: Tensor,
    linear_b: Tensor | None,
    bn_rm: Tensor,
    bn_rv: Tensor,
    bn_eps: float,
    bn_w: Tensor | None,
    bn_b: Tensor | None,
) -> tuple[Parameter, Parameter]:
    return fuse_conv_bn_weights(linear_w, linear_b, bn_rm, bn_rv, bn_eps, bn_w, bn_b)


def fuse_conv_bn_eval(conv: Module, bn: Module, transpose: bool = False) -> Module:
    """A copy of `conv` that computes `bn(conv(x))`."""
    if conv.training or bn.training or bn.running_mean is None:
        raise AssertionError("fusion needs both layers in eval mode, and running statistics")
    norm = (bn.running_mean, bn.running_var, bn.eps, bn.weight, bn.bias)
    layer = deepcopy(conv)
    layer.weight, layer.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *norm, transpose)
    return layer


def fuse_linear_bn_eval(linear: Module, bn: Module) -> Module:
    if bn.num_features not in (1, linear.out_features):
        raise AssertionError(f"cannot fuse {linear.out_features} with {bn.num_features} features")
    return fuse_conv_bn_eval(linear, bn)

"""Non-linearities."""

from __future__ import annotations

import warnings

import rushlight
from rushlight import Tensor
from rushlight._aten import aten

__all__ = [
    "celu", "celu_", "elu", "elu_", "gelu", "glu", "gumbel_softmax", "hardshrink", "hardsigmoid",
    "hardswish", "hardtanh", "hardtanh_", "leaky_relu", "leaky_relu_", "log_softmax", "logsigmoid",
    "mish", "prelu", "relu", "relu6", "relu_", "rrelu", "rrelu_", "selu", "selu_", "sigmoid",
    "silu", "softmax", "softmin", "softplus", "softshrink", "softsign", "tanh", "tanhshrink",
    "threshold", "threshold_",
]  # fmt: skip


gelu = aten.gelu
glu = aten.glu
hardshrink = aten.hardshrink
logsigmoid = aten.log_sigmoid
prelu = aten.prelu
sigmoid = aten.sigmoid
softplus = aten.softplus
softshrink = aten.softshrink
tanh = aten.tanh
celu_ = aten.celu_
elu_ = aten.elu_
hardtanh_ = aten.hardtanh_
leaky_relu_ = aten.leaky_relu_
relu_ = aten.relu_
selu_ = aten.selu_
threshold_ = aten.threshold_


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return aten.relu_(input) if inplace else aten.relu(input)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    return hardtanh(input, 0, 6, inplace)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    return aten.silu_(input) if inplace else aten.silu(input)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    return aten.mish_(input) if inplace else aten.mish(input)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    return aten.selu_(input) if inplace else aten.selu(input)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    return aten.hardsigmoid_(input) if inplace else aten.hardsigmoid(input)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    return aten.hardswish_(input) if inplace else aten.hardswish(input)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return (aten.elu_ if inplace else aten.elu)(input, alpha)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return (aten.celu_ if inplace else aten.celu)(input, alpha)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return (aten.leaky_relu_ if inplace else aten.leaky_relu)(input, negative_slope)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    return (aten.threshold_ if inplace else aten.threshold)(input, threshold, value)


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} is above max_val {max_val}")
    return (aten.hardtanh_ if inplace else aten.hardtanh)(input, min_val, max_val)


def softsign(input: Tensor) -> Tensor:
    return input / (1 + input.abs())


def tanhshrink(input: Tensor) -> Tensor:
    return input - aten.tanh(input)


def _implied_softmax_dim(input: Tensor, stacklevel: int) -> int:
    dim = 0 if input.ndim in (0, 1, 3) else 1
    warnings.warn(f"softmax without `dim` is deprecated; using dim={dim}", stacklevel=stacklevel)
    return dim


def softmax(
    input: Tensor,
    dim: int | None = None,
    _stacklevel: int = 3,
    dtype: rushlight.dtype | None = None,
) -> Tensor:
    if dim is None:
        dim = _implied_softmax_dim(input, _stacklevel)
    return aten.softmax(input, dim, dtype)


def softmin(
    input: Tensor,
    dim: int | None = None,
    _stacklevel: int = 3,
    dtype: rushlight.dtype | None = None,
) -> Tensor:
    return softmax(-input, dim, _stacklevel + 1, dtype)


def log_softmax(
    input: Tensor,
    dim: int | None = None,
    _stacklevel: int = 3,
    dtype: rushlight.dtype | None = None,
) -> Tensor:
    if dim is None:
        dim = _implied_softmax_dim(input, _stacklevel)
    return aten.log_softmax(input, dim, dtype)


def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """A relaxed sample. With `hard` it is one-hot, yet has the relaxed sample's gradient."""
    waits = logits.new_empty(logits.shape).exponential_()
    relaxed = ((logits - waits.log()) / tau).softmax(dim)
    if not hard:
        return relaxed
    winners = relaxed.argmax(dim, keepdim=True)
    return rushlight.zeros_like(relaxed).scatter_(dim, winners, 1.0) - relaxed.detach() + relaxed


def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """A leaky ReLU whose slopes are drawn in training, and are their mean afterwards."""
    if not lower <= upper:
        raise RuntimeError(f"rrelu: the bounds must be in order, but are [{lower}, {upper}]")
    if not training:
        return leaky_relu(input, (lower + upper) / 2, inplace)
    leaks = input <= 0
    draws = input.new_empty(int(leaks.sum()), dtype=rushlight.float64).uniform_(lower, upper)
    slopes = input.new_ones(input.shape).masked_scatter(leaks, draws.to(input.dtype))
    return input.mul_(slopes) if inplace else input * slopes


def rrelu_(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False
) -> Tensor:
    return rrelu(input, lower, upper, training, inplace=True)

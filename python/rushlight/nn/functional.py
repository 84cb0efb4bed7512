"""The functions behind the layers.

Where PyTorch's signature is that of the operator, the name is the operator itself. The rest only
translate their arguments.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight._aten import aten
from rushlight._unsupported import refuse, unsupported
from rushlight.nn import _reduction
from rushlight.nn._multi_head import multi_head_attention_forward as multi_head_attention_forward
from rushlight.nn.common_types import _size_any_t, expand_size

# Products

linear = aten.linear
bilinear = aten.bilinear
scaled_dot_product_attention = aten.scaled_dot_product_attention
conv1d = aten.conv1d
conv2d = aten.conv2d
conv3d = aten.conv3d
conv_transpose1d = aten.conv_transpose1d
conv_transpose2d = aten.conv_transpose2d
conv_transpose3d = aten.conv_transpose3d
cosine_similarity = aten.cosine_similarity

# Activations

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


# Dropout


def _check_probability(p: float) -> None:
    if not 0.0 <= p <= 1.0:
        raise ValueError(f"the probability of dropout must be between 0 and 1, but is {p}")


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    if not 0.0 <= p <= 1.0:
        _check_probability(p)
    if not training or p == 0:
        return input
    dropped = aten.dropout(input, p, True)
    return input.copy_(dropped) if inplace else dropped


def _drop_channels(input: Tensor, leading: int, p: float, training: bool, inplace: bool) -> Tensor:
    """Makes one draw for each position in the first `leading` dimensions."""
    _check_probability(p)
    if not training or p == 0:
        return input
    shape = [size if dim < leading else 1 for dim, size in enumerate(input.shape)]
    scales = aten.dropout(input.new_ones(shape), p, True)
    return input.mul_(scales) if inplace else input * scales


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    if input.ndim not in (2, 3):
        raise RuntimeError(f"dropout1d takes 2 or 3 dimensions, but got {list(input.shape)}")
    return _drop_channels(input, input.ndim - 1, p, training, inplace)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    return _drop_channels(input, 2, p, training, inplace)


def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    return _drop_channels(input, 2 if input.ndim == 5 else 1, p, training, inplace)


# Look-up

one_hot = aten.one_hot


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    row = -1
    if padding_idx is not None:
        rows = weight.shape[0]
        if not -rows <= padding_idx < rows:
            raise AssertionError(f"embedding: padding_idx {padding_idx} is not among {rows} rows")
        row = padding_idx % rows
    if max_norm is not None:
        table = weight.detach()
        used = aten.embedding(table, input)
        norms = used.norm(norm_type, -1, keepdim=True)
        table[input] = aten.where(norms > max_norm, used * (max_norm / (norms + 1e-7)), used)
    return aten.embedding(weight, input, row, scale_grad_by_freq, sparse)


# Normalisation

layer_norm = aten.layer_norm
rms_norm = aten.rms_norm
group_norm = aten.group_norm


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if training and input.shape[0] * math.prod(input.shape[2:]) == 1:
        raise ValueError(
            f"batch_norm: training needs more than 1 value per channel, but got {list(input.shape)}"
        )
    statistics = (running_mean, running_var)
    return aten.batch_norm(input, weight, bias, *statistics, training, momentum, eps, False)


def normalize(
    input: Tensor,
    p: float = 2.0,
    dim: int | Sequence[int] = 1,
    eps: float = 1e-12,
    out: Tensor | None = None,
) -> Tensor:
    lengths = input.norm(p, dim, keepdim=True).clamp(min=eps)
    return input / lengths if out is None else aten.div(input, lengths, out=out)


# Pooling

avg_pool1d = aten.avg_pool1d
avg_pool2d = aten.avg_pool2d
avg_pool3d = aten.avg_pool3d
adaptive_avg_pool1d = aten.adaptive_avg_pool1d


def _max_pool(rank: int) -> Any:
    def max_pool(
        input: Tensor,
        kernel_size: _size_any_t,
        stride: _size_any_t | None = None,
        padding: _size_any_t = 0,
        dilation: _size_any_t = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        operator = getattr(aten, name + ("_with_indices" if return_indices else ""))
        window = (kernel_size, stride or kernel_size, padding, dilation)
        return operator(input, *(expand_size(size, rank) for size in window), ceil_mode)

    max_pool.__name__ = max_pool.__qualname__ = name = f"max_pool{rank}d"
    return max_pool


max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))


def _pooled_size(input: Tensor, output_size: int | Sequence[int | None], rank: int) -> list[int]:
    """None keeps the size of a dimension."""
    wanted = expand_size(output_size, rank)
    if input.ndim <= rank or len(wanted) != rank:
        raise ValueError(f"cannot pool the last {rank} of {list(input.shape)} to {output_size}")
    return [old if new is None else new for old, new in zip(input.shape[-rank:], wanted)]


def adaptive_avg_pool2d(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
    return aten.adaptive_avg_pool2d(input, _pooled_size(input, output_size, 2))


def adaptive_avg_pool3d(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
    return aten.adaptive_avg_pool3d(input, _pooled_size(input, output_size, 3))


# Rearranging

pad = aten.pad
fold = unsupported("nn.functional.fold")
grid_sample = unsupported("nn.functional.grid_sample")
interpolate = unsupported("nn.functional.interpolate")
pixel_shuffle = unsupported("nn.functional.pixel_shuffle")
pixel_unshuffle = unsupported("nn.functional.pixel_unshuffle")
unfold = unsupported("nn.functional.unfold")

# Losses


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    code = _reduction.code(reduction, size_average, reduce)
    return aten.cross_entropy_loss(input, target, weight, code, ignore_index, label_smoothing)


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    code = _reduction.code(reduction, size_average, reduce)
    return aten.nll_loss_nd(input, target, weight, code, ignore_index)


def _warn_if_broadcast(loss: str, input: Tensor, target: Tensor) -> None:
    if input.shape != target.shape:
        warnings.warn(
            f"{loss}: input {list(input.shape)} and target {list(target.shape)} differ in shape "
            "and will be broadcast, which is seldom meant",
            stacklevel=3,
        )


def _require_same_shape(loss: str, input: Tensor, target: Tensor) -> None:
    if input.shape != target.shape:
        raise ValueError(
            f"{loss}: input {list(input.shape)} and target {list(target.shape)} differ in shape"
        )


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    if weight is not None:
        refuse("mse_loss with a weight")
    _warn_if_broadcast("mse_loss", input, target)
    return aten.mse_loss(input, target, _reduction.code(reduction, size_average, reduce))


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    if weight is not None:
        refuse("l1_loss with a weight")
    _warn_if_broadcast("l1_loss", input, target)
    return aten.l1_loss(input, target, _reduction.code(reduction, size_average, reduce))


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    _warn_if_broadcast("smooth_l1_loss", input, target)
    code = _reduction.code(reduction, size_average, reduce)
    return aten.smooth_l1_loss(input, target, code, beta)


def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    if weight is not None:
        refuse("huber_loss with a weight")
    _warn_if_broadcast("huber_loss", input, target)
    return aten.huber_loss(input, target, _reduction.code(reduction), delta)


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    _require_same_shape("binary_cross_entropy", input, target)
    code = _reduction.code(reduction, size_average, reduce)
    return aten.binary_cross_entropy(input, target, weight, code)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    _require_same_shape("binary_cross_entropy_with_logits", input, target)
    code = _reduction.code(reduction, size_average, reduce)
    return aten.binary_cross_entropy_with_logits(input, target, weight, pos_weight, code)


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    reduction = _reduction.name(reduction, size_average, reduce)
    per_batch = reduction == "batchmean"
    code = _reduction.code("sum" if per_batch else reduction)
    loss = aten.kl_div(input, target, code, log_target=log_target)
    return loss / input.shape[0] if per_batch and input.ndim else loss


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    code = _reduction.code(reduction)
    lengths = (input_lengths, target_lengths)
    return aten.ctc_loss(log_probs, targets, *lengths, blank, code, zero_infinity)

"""Normalisations."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rushlight import Tensor, float32, no_grad, promote_types
from rushlight._aten import aten

__all__ = [
    "batch_norm", "group_norm", "instance_norm", "layer_norm", "local_response_norm", "normalize",
    "rms_norm",
]  # fmt: skip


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


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each channel of each sample. The running statistics follow the batch's mean."""
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps)
    if math.prod(input.shape[2:]) == 1:
        raise ValueError(
            f"instance_norm needs more than 1 value per channel, but got {list(input.shape)}"
        )
    if (running_mean is None) != (running_var is None):
        raise ValueError("instance_norm takes both running_mean and running_var, or neither")
    if running_mean is not None and running_var is not None:
        with no_grad():
            wide = promote_types(input.dtype, promote_types(running_mean.dtype, float32))
            moments = aten.var_mean(input.detach().flatten(2).to(wide), 2)
            for running, fresh in zip((running_var, running_mean), moments):
                running.copy_(running.to(fresh.dtype).lerp(fresh, momentum).mean(0))
    return aten.group_norm(input, input.shape[1], weight, bias, eps)


def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Damps each value by the mean square of the `size` channels around it."""
    if input.ndim < 3:
        raise ValueError(f"local_response_norm takes 3 or more dimensions, not {list(input.shape)}")
    if input.numel() == 0:
        return input
    squares = aten.pad(input.square().flatten(2), (0, 0, size // 2, (size - 1) // 2))
    energy = aten.avg_pool2d(squares, (size, 1), 1).reshape(input.shape)
    return input * (k + alpha * energy) ** -beta

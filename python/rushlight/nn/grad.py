"""The gradients of convolutions, without a forward pass."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from rushlight import Tensor
from rushlight._aten import aten
from rushlight.nn.common_types import _size_any_t, expand_size


def _input_gradient(
    rank: int,
    input_size: Sequence[int],
    weight: Tensor,
    grad_output: Tensor,
    stride: _size_any_t = 1,
    padding: _size_any_t = 0,
    dilation: _size_any_t = 1,
    groups: int = 1,
) -> Tensor:
    window = [expand_size(size, rank) for size in (stride, padding, dilation)]
    return aten._convolution_input(weight, grad_output, None, input_size, *window, groups)


def _weight_gradient(
    rank: int,
    input: Tensor,
    weight_size: Sequence[int],
    grad_output: Tensor,
    stride: _size_any_t = 1,
    padding: _size_any_t = 0,
    dilation: _size_any_t = 1,
    groups: int = 1,
) -> Tensor:
    window = [expand_size(size, rank) for size in (stride, padding, dilation)]
    return aten._convolution_weight(input, grad_output, None, weight_size, *window, groups)


conv1d_input, conv2d_input, conv3d_input = (partial(_input_gradient, n) for n in (1, 2, 3))
conv1d_weight, conv2d_weight, conv3d_weight = (partial(_weight_gradient, n) for n in (1, 2, 3))

"""Normalisation of each channel of each sample."""

from __future__ import annotations

import warnings
from typing import Any

from rushlight import Tensor
from rushlight.nn import functional as F
from rushlight.nn.modules.batchnorm import _LazyNormBase, _NormBase

__all__ = [
    "InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d", "LazyInstanceNorm1d",
    "LazyInstanceNorm2d", "LazyInstanceNorm3d",
]  # fmt: skip


class _InstanceNorm(_NormBase):
    """The first of `_input_ranks` is that of an input without a batch."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        options = (eps, momentum, affine, track_running_stats, device, dtype)
        super().__init__(num_features, *options, bias=bias)

    def _channels_of(self, input: Tensor) -> int:
        return input.shape[-self._input_ranks[0]]

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        if self._channels_of(input) != self.num_features:
            message = f"{self._get_name()} is for {self.num_features} channels: {list(input.shape)}"
            if self.affine:
                raise ValueError(message)
            warnings.warn(message, stacklevel=2)
        is_single = input.ndim == self._input_ranks[0]
        output = F.instance_norm(
            input[None] if is_single else input,
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            self.training or not self.track_running_stats,
            self.momentum or 0.0,
            self.eps,
        )
        return output[0] if is_single else output


class InstanceNorm1d(_InstanceNorm):
    _input_ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    _input_ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    _input_ranks = (4, 5)


class LazyInstanceNorm1d(_LazyNormBase, _InstanceNorm):
    cls_to_become, _input_ranks = InstanceNorm1d, InstanceNorm1d._input_ranks


class LazyInstanceNorm2d(_LazyNormBase, _InstanceNorm):
    cls_to_become, _input_ranks = InstanceNorm2d, InstanceNorm2d._input_ranks


class LazyInstanceNorm3d(_LazyNormBase, _InstanceNorm):
    cls_to_become, _input_ranks = InstanceNorm3d, InstanceNorm3d._input_ranks

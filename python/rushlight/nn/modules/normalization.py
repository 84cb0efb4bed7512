"""Normalisations that treat each sample by itself."""

from __future__ import annotations

from typing import Any

from rushlight import Tensor
from rushlight.nn import functional as F
from rushlight.nn.common_types import _size_any_t, expand_size
from rushlight.nn.modules._layer import add_parameter, reset_to_identity, settings
from rushlight.nn.modules.module import Module

__all__ = ["GroupNorm", "LayerNorm", "RMSNorm"]


class LayerNorm(Module):
    """Gives the last dimensions zero mean and unit variance, then scales and shifts them."""

    def __init__(
        self,
        normalized_shape: _size_any_t,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = shape = expand_size(normalized_shape, 1)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        add_parameter(self, "weight", elementwise_affine, shape, device, dtype)
        add_parameter(self, "bias", elementwise_affine and bias, shape, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_to_identity(self)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        options = settings(self, "eps elementwise_affine")
        return f"{self.normalized_shape}, {options}, bias={self.bias is not None}"


class RMSNorm(Module):
    """Divides the last dimensions by their root mean square, then scales them."""

    def __init__(
        self,
        normalized_shape: _size_any_t,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = shape = expand_size(normalized_shape, 1)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        add_parameter(self, "weight", elementwise_affine, shape, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_to_identity(self)

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {settings(self, 'eps elementwise_affine')}"


class GroupNorm(Module):
    """Normalises each group of channels, then scales and shifts each channel."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if num_channels % num_groups:
            raise ValueError(f"{num_channels} channels do not divide into {num_groups} groups")
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine
        add_parameter(self, "weight", affine, (num_channels,), device, dtype)
        add_parameter(self, "bias", affine and bias, (num_channels,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_to_identity(self)

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        options = f"{settings(self, 'eps affine')}, bias={self.bias is not None}"
        return f"{self.num_groups}, {self.num_channels}, {options}"

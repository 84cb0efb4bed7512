"""Normalisations that treat each sample by itself."""

from __future__ import annotations

from typing import Any

from rushlight import Tensor
from rushlight.nn import functional as F
from rushlight.nn.common_types import _size_any_t, expand_size
from rushlight.nn.modules._layer import add_parameter, reset_to_identity, settings
from rushlight.nn.modules.module import Module

__all__ = ["CrossMapLRN2d", "GroupNorm", "LayerNorm", "LocalResponseNorm", "RMSNorm"]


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


class _ResponseNorm(Module):
    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k

    def extra_repr(self) -> str:
        return f"{self.size}, {settings(self, 'alpha beta k')}"


class LocalResponseNorm(_ResponseNorm):
    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)


class CrossMapLRN2d(_ResponseNorm):
    """An older LocalResponseNorm. As in PyTorch, the first channel never leaves its window."""

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1) -> None:
        super().__init__(size, alpha, beta, k)

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim != 4:
            raise ValueError(f"CrossMapLRN2d takes 4 dimensions, but got {list(input.shape)}")
        reach, squares = (self.size - 1) // 2, input.square()
        others = F.pad(squares[:, 1:], (0, 0, 0, 0, reach + 1, reach))
        energy = squares[:, :1] + others.unfold(1, 2 * reach + 1, 1).sum(-1)
        return input * (self.k + self.alpha / self.size * energy) ** -self.beta

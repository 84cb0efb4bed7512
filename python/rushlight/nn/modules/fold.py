"""Layers that cut images into patches, and put them together again."""

from __future__ import annotations

from rushlight import Tensor
from rushlight.nn import functional as F
from rushlight.nn.common_types import _size_any_t
from rushlight.nn.modules._layer import settings
from rushlight.nn.modules.module import Module

__all__ = ["Fold", "Unfold"]


class _Patchwork(Module):
    def __init__(
        self,
        kernel_size: _size_any_t,
        dilation: _size_any_t = 1,
        padding: _size_any_t = 0,
        stride: _size_any_t = 1,
    ) -> None:
        super().__init__()
        self.kernel_size, self.dilation = kernel_size, dilation
        self.padding, self.stride = padding, stride

    def _window(self) -> tuple[_size_any_t, ...]:
        return self.kernel_size, self.dilation, self.padding, self.stride

    def extra_repr(self) -> str:
        return settings(self, "kernel_size dilation padding stride")


class Unfold(_Patchwork):
    def forward(self, input: Tensor) -> Tensor:
        return F.unfold(input, *self._window())


class Fold(_Patchwork):
    def __init__(
        self,
        output_size: _size_any_t,
        kernel_size: _size_any_t,
        dilation: _size_any_t = 1,
        padding: _size_any_t = 0,
        stride: _size_any_t = 1,
    ) -> None:
        super().__init__(kernel_size, dilation, padding, stride)
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return F.fold(input, self.output_size, *self._window())

    def extra_repr(self) -> str:
        return f"{settings(self, 'output_size')}, {super().extra_repr()}"

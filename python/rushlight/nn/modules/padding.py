"""Layers that pad the last dimensions."""

from __future__ import annotations

from rushlight import Tensor
from rushlight.nn import functional as F
from rushlight.nn.common_types import _size_any_t, expand_size
from rushlight.nn.modules._layer import settings
from rushlight.nn.modules.module import Module

__all__ = [
    "CircularPad1d", "CircularPad2d", "CircularPad3d", "ConstantPad1d", "ConstantPad2d",
    "ConstantPad3d", "ReflectionPad1d", "ReflectionPad2d", "ReflectionPad3d", "ReplicationPad1d",
    "ReplicationPad2d", "ReplicationPad3d", "ZeroPad1d", "ZeroPad2d", "ZeroPad3d",
]  # fmt: skip


class _Pad(Module):
    _rank: int
    _mode = "constant"
    value: float | None = None

    def __init__(self, padding: _size_any_t) -> None:
        super().__init__()
        self.padding = expand_size(padding, 2 * self._rank)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode, self.value)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ConstantPadNd(_Pad):
    def __init__(self, padding: _size_any_t, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def extra_repr(self) -> str:
        return settings(self, "padding value")


class ConstantPad1d(_ConstantPadNd):
    _rank = 1


class ConstantPad2d(_ConstantPadNd):
    _rank = 2


class ConstantPad3d(_ConstantPadNd):
    _rank = 3


class ZeroPad1d(_Pad):
    _rank, value = 1, 0.0


class ZeroPad2d(_Pad):
    _rank, value = 2, 0.0


class ZeroPad3d(_Pad):
    _rank, value = 3, 0.0


class ReflectionPad1d(_Pad):
    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    _rank, _mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    _rank, _mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    _rank, _mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    _rank, _mode = 3, "replicate"


class CircularPad1d(_Pad):
    _rank, _mode = 1, "circular"


class CircularPad2d(_Pad):
    _rank, _mode = 2, "circular"


class CircularPad3d(_Pad):
    _rank, _mode = 3, "circular"

"""Convolutions and their transposes, in one to three dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight import Tensor
from rushlight.nn import functional as F
from rushlight.nn.common_types import _size_any_t, expand_size
from rushlight.nn.modules._layer import add_parameter, new_parameter, reset_by_fan_in, settings
from rushlight.nn.modules.lazy import LazyModuleMixin, materialize, postpone
from rushlight.nn.modules.module import Module

__all__ = [
    "Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d",
    "LazyConv1d", "LazyConv2d", "LazyConv3d", "LazyConvTranspose1d", "LazyConvTranspose2d",
    "LazyConvTranspose3d",
]  # fmt: skip

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(Module):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: tuple[int, ...],
        stride: tuple[int, ...],
        padding: str | tuple[int, ...],
        dilation: tuple[int, ...],
        transposed: bool,
        output_padding: tuple[int, ...],
        groups: int,
        bias: bool,
        padding_mode: str,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if groups <= 0 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"cannot divide {in_channels} inputs and {out_channels} outputs in {groups} groups"
            )
        if isinstance(padding, str) and padding not in ("same", "valid"):
            raise ValueError(f"padding must be 'same', 'valid' or sizes, but is {padding!r}")
        if padding == "same" and set(stride) != {1}:
            raise ValueError(f"padding='same' needs a stride of 1, but it is {stride}")
        if padding_mode not in _PADDING_MODES or (transposed and padding_mode != "zeros"):
            raise ValueError(f"{self._get_name()} has no padding_mode {padding_mode!r}")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = kernel_size, stride, dilation
        self.padding, self.padding_mode = padding, padding_mode
        self.transposed, self.output_padding = transposed, output_padding
        self._reversed_padding_repeated_twice = self._margins()
        self.weight = new_parameter(self._weight_shape(), device, dtype)
        add_parameter(self, "bias", bias, (out_channels,), device, dtype)
        self.reset_parameters()

    def _weight_shape(self) -> tuple[int, ...]:
        major, minor = (self.out_channels, self.in_channels)[:: -1 if self.transposed else 1]
        return major, minor // self.groups, *self.kernel_size

    def _margins(self) -> list[int]:
        """The padding in the form that `F.pad` takes."""
        if isinstance(self.padding, str):
            reaches = (step * (size - 1) for size, step in zip(self.kernel_size, self.dilation))
            totals = [reach if self.padding == "same" else 0 for reach in reaches]
        else:
            totals = [2 * size for size in self.padding]
        return [side for total in reversed(totals) for side in (total // 2, total - total // 2)]

    def reset_parameters(self) -> None:
        reset_by_fan_in(self)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * len(self.stride), (1,) * len(self.stride)
        window = settings(
            self, "kernel_size stride", padding=zeros, dilation=ones, output_padding=zeros, groups=1
        )
        parts = [f"{self.in_channels}, {self.out_channels}", window]
        parts += ["bias=False" if self.bias is None else "", settings(self, padding_mode="zeros")]
        return ", ".join(filter(None, parts))


class _Convolution(_ConvNd):
    _rank: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _size_any_t,
        stride: _size_any_t = 1,
        padding: str | _size_any_t = 0,
        dilation: _size_any_t = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            expand_size(kernel_size, self._rank),
            expand_size(stride, self._rank),
            padding if isinstance(padding, str) else expand_size(padding, self._rank),
            expand_size(dilation, self._rank),
            False,
            expand_size(0, self._rank),
            groups,
            bias,
            padding_mode,
            device,
            dtype,
        )

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input = F.pad(input, self._reversed_padding_repeated_twice, self.padding_mode)
            padding = expand_size(0, self._rank)
        convolve = (F.conv1d, F.conv2d, F.conv3d)[self._rank - 1]
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTransposeNd(_ConvNd):
    _rank: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _size_any_t,
        stride: _size_any_t = 1,
        padding: _size_any_t = 0,
        output_padding: _size_any_t = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: _size_any_t = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            expand_size(kernel_size, self._rank),
            expand_size(stride, self._rank),
            expand_size(padding, self._rank),
            expand_size(dilation, self._rank),
            True,
            expand_size(output_padding, self._rank),
            groups,
            bias,
            padding_mode,
            device,
            dtype,
        )

    def _padding_to_reach(self, output_size: Sequence[int], input: Tensor) -> tuple[int, ...]:
        if len(output_size) not in (self._rank, input.ndim):
            raise ValueError(f"output_size {output_size} does not suit input {list(input.shape)}")
        extras = []
        for dim in range(-self._rank, 0):
            reach = self.dilation[dim] * (self.kernel_size[dim] - 1) + 1
            least = (input.shape[dim] - 1) * self.stride[dim] + reach - 2 * int(self.padding[dim])
            if not least <= output_size[dim] < least + self.stride[dim]:
                raise ValueError(f"input {list(input.shape)} cannot give an output {output_size}")
            extras.append(output_size[dim] - least)
        return tuple(extras)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self.output_padding
        if output_size is not None:
            extra = self._padding_to_reach(output_size, input)
        convolve = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[self._rank - 1]
        window = (self.stride, self.padding, extra, self.groups, self.dilation)
        return convolve(input, self.weight, self.bias, *window)


class Conv1d(_Convolution):
    _rank = 1


class Conv2d(_Convolution):
    _rank = 2


class Conv3d(_Convolution):
    _rank = 3


class ConvTranspose1d(_ConvTransposeNd):
    _rank = 1


class ConvTranspose2d(_ConvTransposeNd):
    _rank = 2


class ConvTranspose3d(_ConvTransposeNd):
    _rank = 3


class _LazyConvXdMixin(LazyModuleMixin, _ConvNd):
    """Takes the arguments of the convolution that follows it among the bases, but the first."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)
        postpone(self, "weight bias", self.weight.device, self.weight.dtype)

    def reset_parameters(self) -> None:
        if self.in_channels and not self.has_uninitialized_params():
            super().reset_parameters()

    def initialize_parameters(self, input: Tensor, *args: Any, **kwargs: Any) -> None:
        rank = len(self.kernel_size)
        if input.ndim - rank not in (1, 2):
            raise RuntimeError(f"{self._get_name()} cannot take shape {list(input.shape)}")
        if (channels := input.shape[-rank - 1]) % self.groups:
            raise ValueError(f"{channels} channels do not divide into {self.groups} groups")
        self.in_channels = channels
        materialize(self, weight=self._weight_shape(), bias=(self.out_channels,))


class LazyConv1d(_LazyConvXdMixin, Conv1d):
    cls_to_become = Conv1d


class LazyConv2d(_LazyConvXdMixin, Conv2d):
    cls_to_become = Conv2d


class LazyConv3d(_LazyConvXdMixin, Conv3d):
    cls_to_become = Conv3d


class LazyConvTranspose1d(_LazyConvXdMixin, ConvTranspose1d):
    cls_to_become = ConvTranspose1d


class LazyConvTranspose2d(_LazyConvXdMixin, ConvTranspose2d):
    cls_to_become = ConvTranspose2d


class LazyConvTranspose3d(_LazyConvXdMixin, ConvTranspose3d):
    cls_to_become = ConvTranspose3d

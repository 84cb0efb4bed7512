"""Affine layers."""

from __future__ import annotations

from typing import Any

from rushlight import Tensor
from rushlight.nn import functional as F
from rushlight.nn import init
from rushlight.nn.modules._layer import add_parameter, new_parameter, reset_by_fan_in, settings
from rushlight.nn.modules.lazy import LazyModuleMixin, materialize, postpone
from rushlight.nn.modules.module import Module

__all__ = ["Bilinear", "Identity", "LazyLinear", "Linear"]


class Identity(Module):
    """Returns its input. It accepts any arguments, so that it can take another layer's place."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Linear(Module):
    """`input @ weight.T + bias`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = new_parameter((out_features, in_features), device, dtype)
        add_parameter(self, "bias", bias, (out_features,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_by_fan_in(self)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{settings(self, 'in_features out_features')}, bias={self.bias is not None}"


class LazyLinear(LazyModuleMixin, Linear):
    cls_to_become = Linear

    def __init__(
        self, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(0, out_features, bias, device, dtype)
        postpone(self, "weight bias", device, dtype)

    def reset_parameters(self) -> None:
        if self.in_features and not self.has_uninitialized_params():
            super().reset_parameters()

    def initialize_parameters(self, input: Tensor) -> None:
        self.in_features = input.shape[-1]
        materialize(self, weight=(self.out_features, self.in_features), bias=(self.out_features,))
        self.in_features = self.weight.shape[1]  # That of a loaded weight prevails.


class NonDynamicallyQuantizableLinear(Linear):
    """The type of `MultiheadAttention.out_proj`, which pickles and libraries name."""


class Bilinear(Module):
    """`input1 @ weight[k] @ input2 + bias[k]` for each output k."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.in1_features, self.in2_features = in1_features, in2_features
        self.out_features = out_features
        self.weight = new_parameter((out_features, in1_features, in2_features), device, dtype)
        add_parameter(self, "bias", bias, (out_features,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        limit = self.weight.shape[1] ** -0.5
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                init.uniform_(parameter, -limit, limit)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = settings(self, "in1_features in2_features out_features")
        return f"{sizes}, bias={self.bias is not None}"

"""The layout of convolution weights."""

from __future__ import annotations

import rushlight
from rushlight.nn.modules.conv import _ConvNd
from rushlight.nn.modules.module import Module


def _convert(module: Module, rank: int, memory_format: rushlight.memory_format) -> Module:
    for layer in module.modules():
        if isinstance(layer, _ConvNd) and len(layer.kernel_size) == rank:
            layer.weight.data = layer.weight.data.clone(memory_format=memory_format)
    return module


def convert_conv2d_weight_memory_format(
    module: Module, memory_format: rushlight.memory_format
) -> Module:
    return _convert(module, 2, memory_format)


def convert_conv3d_weight_memory_format(
    module: Module, memory_format: rushlight.memory_format
) -> Module:
    return _convert(module, 3, memory_format)

"""Functions that move values without changing them, and `fold`, which also adds them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import rushlight
from rushlight import Tensor
from rushlight._aten import aten
from rushlight.nn.common_types import _size_any_t, expand_size

__all__ = [
    "channel_shuffle", "fold", "native_channel_shuffle", "pad", "pixel_shuffle", "pixel_unshuffle",
    "unfold",
]  # fmt: skip

pad = aten.pad


def _check_factor(name: str, input: Tensor, factor: int, divided: Sequence[int]) -> None:
    if input.ndim < 3 or factor < 1 or any(size % factor for size in divided):
        raise RuntimeError(f"{name}: cannot split shape {list(input.shape)} by {factor}")


def _regrouped(input: Tensor, parts: Sequence[int], order: Sequence[int]) -> Tensor:
    """A new tensor: the last three dimensions are split into `parts`, which are then permuted."""
    split = input.reshape(*input.shape[:-3], *parts)
    moved = split.movedim([place - len(order) for place in order], list(range(-len(order), 0)))
    return moved.clone(memory_format=rushlight.contiguous_format)


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Turns each run of `upscale_factor ** 2` channels into a square of pixels."""
    side = upscale_factor
    _check_factor("pixel_shuffle", input, side * abs(side), input.shape[-3:-2])
    channels, height, width = input.shape[-3:]
    parts = (channels // side**2, side, side, height, width)
    return _regrouped(input, parts, (0, 3, 1, 4, 2)).flatten(-2).flatten(-3, -2)


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    side = downscale_factor
    _check_factor("pixel_unshuffle", input, side, input.shape[-2:])
    channels, height, width = input.shape[-3:]
    parts = (channels, height // side, side, width // side, side)
    return _regrouped(input, parts, (0, 2, 4, 1, 3)).flatten(-5, -3)


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleaves the channels of `groups` groups."""
    _check_factor("channel_shuffle", input, groups, input.shape[1:2])
    interleaved = input.unflatten(1, (groups, input.shape[1] // groups)).transpose(1, 2)
    return interleaved.clone(memory_format=rushlight.contiguous_format).flatten(1, 2)


def native_channel_shuffle(input: Tensor, groups: int) -> Tensor:
    return channel_shuffle(input, groups)


def _patches(
    name: str, padded: Tensor, kernel_size: _size_any_t, dilation: _size_any_t, stride: _size_any_t
) -> Tensor:
    """A view of the last two dimensions as [tap row, tap column, patch row, patch column]."""
    window = [expand_size(size, 2) for size in (kernel_size, dilation, stride)]
    if any(len(pair) != 2 or min(pair) < 1 for pair in window):
        raise RuntimeError(f"{name}: kernel_size, dilation and stride must be positive: {window}")
    for taps, gap, step in zip(*window):
        if (reach := gap * (taps - 1) + 1) > padded.size(-2):
            raise RuntimeError(f"{name}: a patch reaches over {reach} of {padded.size(-2)} pixels")
        padded = padded.unfold(-2, reach, step)[..., ::gap]
    return padded.movedim((-2, -1), (-4, -3))


def _margins(name: str, padding: _size_any_t) -> tuple[int, int]:
    margins = expand_size(padding, 2)
    if len(margins) != 2 or min(margins) < 0:
        raise RuntimeError(f"{name}: padding must be two sizes, but is {padding}")
    return margins


def unfold(
    input: Tensor,
    kernel_size: _size_any_t,
    dilation: _size_any_t = 1,
    padding: _size_any_t = 0,
    stride: _size_any_t = 1,
) -> Tensor:
    """The patches of images, as [channel and tap, patch]."""
    if input.ndim not in (3, 4):
        raise RuntimeError(f"unfold takes 3 or 4 dimensions, but got {list(input.shape)}")
    top, left = _margins("unfold", padding)
    padded = pad(input, (left, left, top, top))
    return (
        _patches("unfold", padded, kernel_size, dilation, stride)
        .contiguous()
        .flatten(-2)
        .flatten(-4, -2)
    )


def fold(
    input: Tensor,
    output_size: _size_any_t,
    kernel_size: _size_any_t,
    dilation: _size_any_t = 1,
    padding: _size_any_t = 0,
    stride: _size_any_t = 1,
) -> Tensor:
    """Adds patches, laid out as `unfold` gives them, into images."""
    top, left = _margins("fold", padding)
    height, width = expand_size(output_size, 2)
    canvas = (height + 2 * top, width + 2 * left)
    pixels = rushlight.arange(math.prod(canvas), device=input.device).view(canvas)
    places = _patches("fold", pixels, kernel_size, dilation, stride)
    taps, patches = math.prod(places.shape[:2]), math.prod(places.shape[2:])
    if input.ndim not in (2, 3) or input.size(-2) % taps or input.size(-1) != patches:
        raise RuntimeError(
            f"fold: expected [channels * {taps}, {patches}] for each image, not {list(input.shape)}"
        )
    planes = (*input.shape[:-2], input.size(-2) // taps)
    values = input.reshape(*planes, taps * patches)
    sums = input.new_zeros(*planes, pixels.numel()).index_add(-1, places.flatten(), values)
    return sums.unflatten(-1, canvas)[..., top : top + height, left : left + width].contiguous()

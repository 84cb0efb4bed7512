"""Resizing, one dimension at a time: each new pixel is a weighted sum of a few old ones."""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import rushlight
from rushlight import Tensor
from rushlight._aten import aten
from rushlight.nn.common_types import _size_any_t

__all__ = [
    "interpolate", "upsample", "upsample_bilinear", "upsample_nearest",
]  # fmt: skip

_RANKS = {
    "nearest": (1, 2, 3), "nearest-exact": (1, 2, 3), "area": (1, 2, 3), "linear": (1,),
    "bilinear": (2,), "trilinear": (3,), "bicubic": (2,), "lanczos": (2,),
}  # fmt: skip


def _cubic(distance: Tensor, slope: float = -0.75) -> Tensor:
    """Keys' filter, which has `slope` at a distance of one."""
    near = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
    far = slope * (distance - 1) * (distance - 2).square()
    return aten.where(distance <= 1, near, aten.where(distance < 2, far, 0))


# The radius and the filter of each mode that can antialias. They are Pillow's.
_SMOOTHING: dict[str, tuple[int, Callable[[Tensor], Tensor]]] = {
    "bilinear": (1, lambda distance: (1 - distance).clamp(min=0)),
    "bicubic": (2, lambda distance: _cubic(distance, -0.5)),
    "lanczos": (
        3,
        lambda distance: aten.where(distance < 3, distance.sinc() * (distance / 3).sinc(), 0),
    ),
}


class _Axis(NamedTuple):
    """One dimension's change of size. Taps are positions and weights, both [tap, new pixel]."""

    old: int
    new: int
    pitch: float  # Old pixels from one new one to the next.
    like: Tensor  # Has the device and the dtype of the weights.

    def ramp(self, start: int, stop: int) -> Tensor:
        return rushlight.arange(start, stop, dtype=self.like.dtype, device=self.like.device)

    def nearest(self, is_exact: bool) -> Tensor:
        # PyTorch finds these in float32 whatever the dtype, and a rounding moves a whole pixel.
        places = (self.ramp(0, self.new) + (0.5 if is_exact else 0)) * self.pitch
        return places.float().long().clamp(max=self.old - 1)

    def taps(self, is_cubic: bool, align_corners: bool) -> tuple[Tensor, Tensor]:
        centres = self.ramp(0, self.new)
        centres = centres * self.pitch if align_corners else (centres + 0.5) * self.pitch - 0.5
        centres = centres if is_cubic else centres.clamp(min=0)
        positions = centres.floor() + (self.ramp(-1, 3) if is_cubic else self.ramp(0, 2))[:, None]
        distances = (positions - centres).abs()
        return positions, _cubic(distances) if is_cubic else 1 - distances

    def smoothing_taps(self, mode: str) -> tuple[Tensor, Tensor]:
        """The filter widens as the image shrinks, and leaves out what lies beyond the edges."""
        (radius, weigh), stretch = _SMOOTHING[mode], max(self.pitch, 1.0)
        centres = (self.ramp(0, self.new) + 0.5) * self.pitch
        firsts = (centres - radius * stretch + 0.5).floor().clamp(min=0)
        positions = firsts + self.ramp(0, min(math.ceil(2 * radius * stretch), self.old))[:, None]
        weights = weigh((positions + 0.5 - centres).abs() / stretch) * (positions < self.old)
        return positions, weights / weights.sum(0)


def _in_fixed_point(positions: Tensor, weights: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """Taps for uint8, whose weights PyTorch rounds to 16 bits. Those on one pixel count as one."""
    first = positions[0].clamp(0, length - 1)
    slots = (positions.clamp(0, length - 1) - first).long()
    weights = rushlight.zeros_like(weights).scatter_add(0, slots, weights)
    unit = ((32767.5 / weights.max()).log2().ceil() - 1).clamp(max=22).exp2().round()
    steps = (weights.abs() * unit + 0.5).floor().copysign(weights)
    return positions - positions[0] + first, steps / unit


def _new_sizes(olds: Sequence[int], size: Any, scale_factor: Any) -> list[int]:
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate takes either a size or a scale_factor")
    wanted = _for_each(olds, scale_factor if size is None else size)
    if size is None:
        return [math.floor(old * float(factor)) for old, factor in zip(olds, wanted)]
    return list(map(operator.index, wanted))


def _for_each(olds: Sequence[int], setting: Any) -> Sequence[Any]:
    if not isinstance(setting, (list, tuple)):
        return [setting] * len(olds)
    if len(setting) != len(olds):
        raise ValueError(f"interpolate: {setting} needs one entry for each of {list(olds)}")
    return setting


def _check_mode(input: Tensor, mode: str, align_corners: bool | None, antialias: bool) -> None:
    if align_corners is not None and mode.startswith(("nearest", "area")):
        raise ValueError(f"interpolate: mode {mode!r} takes no align_corners")
    if antialias and (mode not in _SMOOTHING or input.ndim != 4):
        raise ValueError(f"interpolate: antialias needs 4 dimensions and one of {list(_SMOOTHING)}")
    if input.ndim - 2 not in _RANKS.get(mode, ()):
        raise NotImplementedError(f"interpolate has no mode {mode!r} for {list(input.shape)}")
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("interpolate: mode 'lanczos' needs antialias, and excludes align_corners")
    if not input.is_floating_point() and input.dtype != rushlight.uint8:
        raise NotImplementedError(f"interpolate takes floats or uint8, but got {input.dtype}")


def interpolate(
    input: Tensor,
    size: _size_any_t | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes all dimensions after the batch and the channels."""
    olds = input.shape[2:]
    news = _new_sizes(olds, size, scale_factor)
    _check_mode(input, mode, align_corners, antialias)
    if recompute_scale_factor and size is not None:
        raise ValueError("interpolate: recompute_scale_factor needs a scale_factor")
    if min(*olds, *news) < 1:
        raise RuntimeError(f"interpolate: cannot resize {list(olds)} to {news}")
    if mode == "area":
        return getattr(aten, f"adaptive_avg_pool{len(olds)}d")(input, news)

    if align_corners:
        pitches = [(old - 1) / (new - 1) if new > 1 else 0.0 for old, new in zip(olds, news)]
    elif scale_factor is None or recompute_scale_factor:
        pitches = [old / new for old, new in zip(olds, news)]
    else:
        pitches = [1 / float(factor) for factor in _for_each(olds, scale_factor)]
    is_fixed_point = input.dtype == rushlight.uint8 and not mode.startswith("nearest")
    least = rushlight.float64 if is_fixed_point else rushlight.float32
    like = input.new_empty(0, dtype=rushlight.promote_types(input.dtype, least))
    output = input
    for dim in range(-1, -1 - len(olds), -1):
        axis = _Axis(olds[dim], news[dim], pitches[dim], like)
        if mode.startswith("nearest"):
            output = output.index_select(dim, axis.nearest(mode == "nearest-exact"))
        elif axis.new != axis.old or (mode == "bicubic" and not antialias):
            is_cubic, is_aligned = mode == "bicubic", bool(align_corners)
            positions, weights = (
                axis.smoothing_taps(mode) if antialias else axis.taps(is_cubic, is_aligned)
            )
            if is_fixed_point:
                positions, weights = _in_fixed_point(positions, weights, axis.old)
                output = output.double()
            output = aten._resample(output, dim, positions.long(), weights)
            output = (output + 0.5).floor().clamp(0, 255) if is_fixed_point else output
    # Unlike `clone`, `cat` keeps no layout but that of channels last.
    return aten.cat([input]) if output is input else output.to(input.dtype)


def upsample(
    input: Tensor,
    size: _size_any_t | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    warnings.warn("the upsample functions are deprecated; call interpolate", stacklevel=2)
    return interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    return upsample(input, size, scale_factor)


def upsample_bilinear(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    return upsample(input, size, scale_factor, "bilinear", True)

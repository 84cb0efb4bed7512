"""The choice of operator for `interpolate` and `grid_sample`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rushlight import Tensor
from rushlight._aten import aten
from rushlight.nn.common_types import expand_size

# For each mode that blends neighbours, the number of dimensions that it resizes.
_BLENDING_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_PICKING = {"nearest": "upsample_nearest", "nearest-exact": "_upsample_nearest_exact"}
_GRID_MODES = ("bilinear", "nearest", "bicubic")
_GRID_PADDINGS = ("zeros", "border", "reflection")


def interpolate(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes the dimensions after batch and channel."""
    rank = input.ndim - 2
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate takes exactly one of size and scale_factor")
    sizes = None if size is None else expand_size(size, rank)
    scales = None if scale_factor is None else expand_size(scale_factor, rank)
    if len(sizes or scales or ()) != rank:
        raise ValueError(f"interpolate: {sizes or scales} does not suit input {list(input.shape)}")
    if align_corners is not None and mode not in _BLENDING_RANKS:
        raise ValueError(f"interpolate: align_corners has no meaning in mode {mode!r}")
    if antialias and _BLENDING_RANKS.get(mode) != 2:
        raise ValueError(f"interpolate: antialias has no meaning in mode {mode!r}")
    if scales is not None and (recompute_scale_factor or mode == "area"):
        sizes = tuple(math.floor(old * scale) for old, scale in zip(input.shape[2:], scales))
        scales = None

    if mode == "area" and 1 <= rank <= 3:
        return getattr(aten, f"adaptive_avg_pool{rank}d")(input, sizes)
    if mode in _PICKING and 1 <= rank <= 3:
        return getattr(aten, f"{_PICKING[mode]}{rank}d")(input, sizes, scales)
    if _BLENDING_RANKS.get(mode) != rank:
        raise NotImplementedError(f"interpolate: no mode {mode!r} for input {list(input.shape)}")
    name = f"_upsample_{mode}2d_aa" if antialias else f"upsample_{mode}{rank}d"
    return getattr(aten, name)(input, sizes, bool(align_corners), scales)


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Reads `input` at the points of `grid`, whose coordinates run from -1 to 1."""
    for given, known in (mode, _GRID_MODES), (padding_mode, _GRID_PADDINGS):
        if given not in known:
            raise ValueError(f"grid_sample: {given!r} is not one of {known}")
    codes = (_GRID_MODES.index(mode), _GRID_PADDINGS.index(padding_mode))
    return aten.grid_sampler(input, grid, *codes, bool(align_corners))

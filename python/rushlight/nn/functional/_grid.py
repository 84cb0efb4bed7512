"""Sampling of images at given places, which run from -1 to 1 along each dimension."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import rushlight
from rushlight import Tensor
from rushlight._aten import aten
from rushlight.nn.functional._autocast import in_float32
from rushlight.nn.functional._interpolate import _cubic

__all__ = [
    "GRID_SAMPLE_INTERPOLATION_MODES", "GRID_SAMPLE_PADDING_MODES", "affine_grid", "grid_sample",
]  # fmt: skip

GRID_SAMPLE_INTERPOLATION_MODES = {"bilinear": 0, "nearest": 1, "bicubic": 2}
GRID_SAMPLE_PADDING_MODES = {"zeros": 0, "border": 1, "reflection": 2}


def _reflected(places: Tensor, size: int, align_corners: bool) -> Tensor:
    low, span = (0.0, size - 1) if align_corners else (-0.5, size)
    if span == 0:
        return places * 0
    return low + span - ((places - low).remainder(2 * span) - span).abs()


def _confined(places: Tensor, size: int, padding_mode: str, align_corners: bool) -> Tensor:
    if padding_mode == "zeros":
        return places
    if padding_mode == "reflection":
        places = _reflected(places, size, align_corners)
    # NaN goes to the first pixel, and the edges pass no gradient.
    return aten.where(places > 0, aten.where(places < size - 1, places, size - 1), 0)


def _taps(
    coordinates: Tensor, size: int, mode: str, padding_mode: str, align_corners: bool
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Along one dimension: each tap's pixel, whether that exists, and its weight."""
    places = (
        (coordinates + 1) / 2 * (size - 1) if align_corners else ((coordinates + 1) * size - 1) / 2
    )
    if mode != "bicubic":
        places = _confined(places, size, padding_mode, align_corners)
    base = places.detach().round() if mode == "nearest" else places.detach().floor()
    if mode == "nearest":  # The grid still gets a gradient, of zeros.
        weights = {0: places.nan_to_num() * 0 + 1}
    elif mode == "bilinear":
        beyond = places - base
        weights = {0: 1 - beyond, 1: beyond}
    else:
        beyond = places - base
        weights = {step: _cubic((beyond - step).abs()) for step in range(-1, 3)}
    for step, weight in weights.items():
        pixel = base + step
        if mode == "bicubic":
            pixel = _confined(pixel, size, padding_mode, align_corners)
        exists = (pixel >= 0) & (pixel < size)
        yield aten.where(exists, pixel, 0).long(), exists, weight


@in_float32
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """The last dimension of `grid` is (x, y) or (x, y, z), where x runs along the width."""
    if mode not in GRID_SAMPLE_INTERPOLATION_MODES:
        raise ValueError(f"grid_sample has no mode {mode!r}")
    if padding_mode not in GRID_SAMPLE_PADDING_MODES:
        raise ValueError(f"grid_sample has no padding_mode {padding_mode!r}")
    sizes = input.shape[2:]
    is_fitting = grid.ndim == input.ndim and grid.shape[-1:] == (len(sizes),)
    if (
        len(sizes) not in ((2,) if mode == "bicubic" else (2, 3))
        or 0 in sizes
        or not is_fitting
        or len(grid) != len(input)
    ):
        raise RuntimeError(f"grid_sample: cannot sample {list(input.shape)} at {list(grid.shape)}")
    if grid.dtype != input.dtype:
        raise RuntimeError(f"grid_sample: the input is {input.dtype}, but the grid is {grid.dtype}")
    wide = grid.flatten(1, -2)[:, None].to(rushlight.promote_types(grid.dtype, rushlight.float32))
    options = (mode, padding_mode, bool(align_corners))
    axes = [_taps(x, size, *options) for x, size in zip(reversed(wide.unbind(-1)), sizes)]
    planes, total = input.flatten(2), wide.new_zeros(())
    for corner in itertools.product(*axes):
        offsets, exists, weight = corner[0]
        for (pixel, is_inside, share), size in zip(corner[1:], sizes[1:]):
            offsets, exists, weight = offsets * size + pixel, exists & is_inside, weight * share
        values = planes.gather(2, offsets.expand(-1, input.size(1), -1))
        total = aten.addcmul(total, aten.where(exists, values, 0), weight)
    return total.unflatten(2, grid.shape[1:-1]).to(input.dtype)


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid for an output of shape `size`, mapped by one [rank, rank + 1] matrix per image."""
    rank = len(size) - 2
    if rank not in (2, 3):
        raise NotImplementedError(f"affine_grid takes a size of 4 or 5 entries, but got {size}")
    if not theta.is_floating_point() or theta.shape[1:] != (rank, rank + 1) or min(size) < 1:
        raise ValueError(f"affine_grid: {theta.dtype} {list(theta.shape)} does not suit {size}")
    ramps = []
    for count in size[2:]:
        end = (1.0 if align_corners else 1 - 1 / count) if count > 1 else 0.0
        ramps.append(rushlight.linspace(-end, end, count, dtype=theta.dtype, device=theta.device))
    points = aten.stack(aten.meshgrid(ramps, indexing="ij")[::-1], -1).view(-1, rank)
    return (aten.pad(points, (0, 1), value=1.0) @ theta.mT).reshape(size[0], *size[2:], rank)

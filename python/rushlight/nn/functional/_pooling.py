"""Maxima, averages and norms over windows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import rushlight
from rushlight import _C, Tensor
from rushlight._aten import aten
from rushlight.nn.common_types import _size_any_t, expand_size

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool1d_with_indices", "adaptive_max_pool2d", "adaptive_max_pool2d_with_indices",
    "adaptive_max_pool3d", "adaptive_max_pool3d_with_indices", "avg_pool1d", "avg_pool2d",
    "avg_pool3d", "fractional_max_pool2d", "fractional_max_pool2d_with_indices",
    "fractional_max_pool3d", "fractional_max_pool3d_with_indices", "lp_pool1d", "lp_pool2d",
    "lp_pool3d", "max_pool1d", "max_pool1d_with_indices", "max_pool2d", "max_pool2d_with_indices",
    "max_pool3d", "max_pool3d_with_indices", "max_unpool1d", "max_unpool2d", "max_unpool3d",
]  # fmt: skip


avg_pool1d = aten.avg_pool1d
avg_pool2d = aten.avg_pool2d
avg_pool3d = aten.avg_pool3d
adaptive_avg_pool1d = aten.adaptive_avg_pool1d


def _stride(given: _size_any_t | None, kernel_size: _size_any_t) -> _size_any_t:
    return given if given or given == 0 else kernel_size


def _max_pool(rank: int) -> Any:
    def max_pool(
        input: Tensor,
        kernel_size: _size_any_t,
        stride: _size_any_t | None = None,
        padding: _size_any_t = 0,
        dilation: _size_any_t = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        pool = getattr(aten, name + ("_with_indices" if return_indices else ""))
        window = (kernel_size, _stride(stride, kernel_size), padding, dilation)
        return pool(input, *(expand_size(size, rank) for size in window), ceil_mode)

    max_pool.__name__ = max_pool.__qualname__ = name = f"max_pool{rank}d"
    return max_pool


max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))


def _pooled_size(input: Tensor, output_size: int | Sequence[int | None], rank: int) -> list[int]:
    """None keeps the size of a dimension."""
    wanted = expand_size(output_size, rank)
    if input.ndim <= rank or len(wanted) != rank:
        listed = not isinstance(output_size, int)
        error = ValueError if listed and 1 < len(wanted) >= input.ndim else RuntimeError
        raise error(f"cannot pool the last {rank} of {list(input.shape)} to {output_size}")
    return [old if new is None else new for old, new in zip(input.shape[-rank:], wanted)]


def adaptive_avg_pool2d(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
    return aten.adaptive_avg_pool2d(input, _pooled_size(input, output_size, 2))


def adaptive_avg_pool3d(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
    return aten.adaptive_avg_pool3d(input, _pooled_size(input, output_size, 3))


def _per_rank(function: Callable[..., Any], ranks: Iterable[int] = (1, 2, 3)) -> list[Any]:
    """`function` with each rank as its first argument."""
    return [partial(function, rank) for rank in ranks]


def _with_indices(pool: Callable[..., Any], place: int) -> Callable[..., Any]:
    """`pool` with `return_indices`, which is its argument number `place`, always True."""

    def pool_with_indices(*args: Any, **kwargs: Any) -> Any:
        if len(args) > place:
            return pool(*args[:place], True, *args[place + 1 :], **kwargs)
        return pool(*args, **kwargs | {"return_indices": True})

    return pool_with_indices


def _check_planes(name: str, input: Tensor, rank: int) -> None:
    if input.ndim - rank not in (1, 2) or 0 in input.shape[-rank - 1 :]:
        raise RuntimeError(
            f"{name}{rank}d takes {rank + 1} or {rank + 2} dimensions, of which only the batch may "
            f"be empty, but got {list(input.shape)}"
        )


def _maxima_at(input: Tensor, positions: list[Tensor], return_indices: bool) -> Any:
    """Each of `positions` is [..., window, tap] along one of the last dimensions of `input`."""
    rank = len(positions)
    offsets, planes = positions[0], input.flatten(-rank)
    for places, size in zip(positions[1:], input.shape[input.ndim - rank + 1 :]):
        crossed = offsets[..., :, None, :, None] * size + places[..., None, :, None, :]
        offsets = crossed.flatten(-2).flatten(-3, -2)
    offsets = offsets.expand(*planes.shape[:-1], -1, -1)
    taps = aten.gather(
        planes.detach()[..., None].expand(*planes.shape, offsets.size(-1)), -2, offsets
    )
    indices = offsets.gather(-1, taps.argmax(-1, keepdim=True)).squeeze(-1)
    shape = (*planes.shape[:-1], *(places.size(-2) for places in positions))
    maxima = planes.gather(-1, indices).reshape(shape)
    return (maxima, indices.reshape(shape)) if return_indices else maxima


def _adaptive_max_pool(
    rank: int, input: Tensor, output_size: Any, return_indices: bool = False
) -> Any:
    sizes = list(zip(input.shape[-rank:], _pooled_size(input, output_size, rank)))
    _check_planes("adaptive_max_pool", input, rank)
    if any(new < 1 for _, new in sizes):
        raise RuntimeError(f"adaptive_max_pool{rank}d: cannot pool to {output_size}")
    if all(new == 1 for _, new in sizes):
        found = [part.view(*part.shape, *[1] * rank) for part in input.flatten(-rank).max(-1)]
        return tuple(found) if return_indices else found[0]
    if all(old % new == 0 for old, new in sizes):
        pool = (max_pool1d, max_pool2d, max_pool3d)[rank - 1]
        return pool(input, [old // new for old, new in sizes], return_indices=return_indices)
    positions = []
    for old, new in sizes:  # A window that is narrower than the widest repeats its last tap.
        starts = rushlight.arange(new, device=input.device)[:, None] * old
        taps = rushlight.arange(min(old // new + 2, old), device=input.device)
        positions.append(aten.minimum(starts // new + taps, (starts + old - 1) // new))
    return _maxima_at(input, positions, return_indices)


def _fractional_max_pool(
    rank: int,
    input: Tensor,
    kernel_size: _size_any_t,
    output_size: _size_any_t | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """Spreads the windows evenly, from a random phase for each plane and dimension."""
    name, olds = f"fractional_max_pool{rank}d", input.shape[-rank:]
    if output_size is None:
        if output_ratio is None:
            raise ValueError(f"{name} needs an output_size or an output_ratio")
        output_size = [int(old * part) for old, part in zip(olds, expand_size(output_ratio, rank))]
    _check_planes("fractional_max_pool", input, rank)
    news, widths = expand_size(output_size, rank), expand_size(kernel_size, rank)
    fits = all(0 < min(n, w) and n + w - 1 <= old for old, n, w in zip(olds, news, widths))
    if not fits or not len(news) == len(widths) == rank:
        raise RuntimeError(f"{name}: {list(olds)} has no room for {news} windows of {widths}")
    shape, phases = (*input.shape[:-rank], rank), _random_samples
    if phases is None:
        phases = rushlight.rand(shape, dtype=input.dtype, device=input.device)
    # In two dimensions PyTorch gives the first phase to the width.
    each_phase = phases.detach().reshape(shape).split(1, -1)[:: -1 if rank == 2 else 1]
    positions = []
    for old, new, width, phase in zip(olds, news, widths, each_phase):
        pace = (old - width) / max(new - 1, 1)
        windows = rushlight.arange(new, device=input.device)
        starts = ((windows + phase) * pace).long() - (phase * pace).long()
        starts = starts.masked_fill(windows == new - 1, old - width)
        positions.append(starts[..., None] + rushlight.arange(width, device=input.device))
    return _maxima_at(input, positions, return_indices)


def _lp_pool(
    rank: int,
    input: Tensor,
    norm_type: float,
    kernel_size: _size_any_t,
    stride: _size_any_t | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    if norm_type == 0:
        raise ValueError(f"lp_pool{rank}d: norm_type must not be zero")
    window = expand_size(kernel_size, rank)
    if math.isinf(norm_type):
        sign, pool = math.copysign(1, norm_type), (max_pool1d, max_pool2d, max_pool3d)[rank - 1]
        return sign * pool(sign * input.abs(), window, stride, ceil_mode=ceil_mode)
    average = (avg_pool1d, avg_pool2d, avg_pool3d)[rank - 1]
    sums = average(input.pow(norm_type), window, _stride(stride, window), 0, ceil_mode) * math.prod(
        window
    )
    # The root's infinite slope at zero must not reach the input.
    return sums.masked_fill(sums == 0, 0) ** (1 / norm_type)


def _max_unpool(
    rank: int,
    input: Tensor,
    indices: Tensor,
    kernel_size: _size_any_t,
    stride: _size_any_t | None = None,
    padding: _size_any_t = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Zeros, with each value back at the place where a max pool found it."""
    _check_planes("max_unpool", input, rank)
    if indices.shape != input.shape or indices.dtype != rushlight.int64:
        raise RuntimeError(
            f"max_unpool{rank}d: the indices must be int64 {list(input.shape)}, "
            f"but are {indices.dtype} {list(indices.shape)}"
        )
    widths, steps, margins = (
        expand_size(x, rank) for x in (kernel_size, _stride(stride, kernel_size), padding)
    )
    axes = zip(input.shape[-rank:], widths, steps, margins)
    sizes = [(count - 1) * step + width - 2 * margin for count, width, step, margin in axes]
    if output_size is not None:
        wanted = list(output_size[-rank:])
        is_near = all(abs(a - b) < step for a, b, step in zip(wanted, sizes, steps))
        if len(output_size) not in (rank, rank + 2) or not is_near:
            raise ValueError(f"max_unpool{rank}d: {output_size} is not within a stride of {sizes}")
        sizes = wanted
    planes = input.new_zeros(*input.shape[:-rank], math.prod(sizes))
    places, values = indices.flatten(-rank), input.flatten(-rank)
    filled = _C.run_as(f"max_unpool{rank}d", lambda: planes.scatter(-1, places, values))
    return filled.unflatten(-1, sizes)


adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = _per_rank(_adaptive_max_pool)
fractional_max_pool2d, fractional_max_pool3d = _per_rank(_fractional_max_pool, (2, 3))
lp_pool1d, lp_pool2d, lp_pool3d = _per_rank(_lp_pool)
max_unpool1d, max_unpool2d, max_unpool3d = _per_rank(_max_unpool)
max_pool1d_with_indices = _with_indices(max_pool1d, 6)
max_pool2d_with_indices = _with_indices(max_pool2d, 6)
max_pool3d_with_indices = _with_indices(max_pool3d, 6)
adaptive_max_pool1d_with_indices = _with_indices(adaptive_max_pool1d, 2)
adaptive_max_pool2d_with_indices = _with_indices(adaptive_max_pool2d, 2)
adaptive_max_pool3d_with_indices = _with_indices(adaptive_max_pool3d, 2)
fractional_max_pool2d_with_indices = _with_indices(fractional_max_pool2d, 4)
fractional_max_pool3d_with_indices = _with_indices(fractional_max_pool3d, 4)

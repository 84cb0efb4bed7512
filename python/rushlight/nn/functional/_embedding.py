"""Look-up of rows by index."""

from __future__ import annotations

import math

import rushlight
from rushlight import _C, Tensor
from rushlight._aten import aten

__all__ = [
    "embedding", "embedding_bag", "one_hot",
]  # fmt: skip


one_hot = aten.one_hot


def limit_norms(table: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> None:
    used = aten.embedding(table, indices)
    norms = used.norm(norm_type, -1, keepdim=True)
    table[indices] = aten.where(norms > max_norm, used * (max_norm / (norms + 1e-7)), used)


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    row = -1
    if padding_idx is not None:
        rows = weight.shape[0]
        if not -rows <= padding_idx < rows:
            raise AssertionError(f"embedding: padding_idx {padding_idx} is not among {rows} rows")
        row = padding_idx % rows
    if max_norm is not None:
        limit_norms(weight.detach(), input, max_norm, norm_type)
    return aten.embedding(weight, input, row, scale_grad_by_freq, sparse)


def _bag_bounds(input: Tensor, offsets: Tensor | None, has_end: bool) -> Tensor:
    """Where each bag starts among the flattened indices, and then where the last one ends."""
    if input.ndim not in (1, 2) or (input.ndim == 1) != (offsets is not None):
        raise ValueError(
            "embedding_bag takes a vector with offsets or a matrix without, but got "
            f"{list(input.shape)} {'without' if offsets is None else 'with'} offsets"
        )
    if offsets is None:
        return rushlight.arange(len(input) + 1, device=input.device) * input.shape[1]
    if offsets.ndim != 1:
        raise ValueError(f"embedding_bag: offsets must be a vector, not {list(offsets.shape)}")
    if offsets.is_floating_point() or (has_end and not len(offsets)):
        raise RuntimeError(f"embedding_bag: {offsets} are not offsets")
    bounds = aten.pad(offsets.long(), (0, 1), value=len(input))
    if len(offsets) and (bounds[0] != 0) | (bounds.diff() < 0).any():
        raise RuntimeError(f"embedding_bag: offsets must rise from 0 to at most {len(input)}")
    return bounds[:-1] if has_end else bounds


def assign_bags(
    input: Tensor, offsets: Tensor | None, has_end: bool, ignored: int | None
) -> tuple[Tensor, int]:
    """The bag of each index, and how many bags there are. What is in none goes to one more."""
    bounds = _bag_bounds(input, offsets, has_end)
    spare, places = len(bounds) - 1, rushlight.arange(input.numel(), device=input.device)
    bags = aten.searchsorted(bounds[1:], places, right=True)
    return bags if ignored is None else bags.masked_fill(input.flatten() == ignored, spare), spare


def places_of_largest(rows: Tensor, bags: Tensor, count: int) -> Tensor:
    """Of equal values the first wins. An empty bag points past the rows."""
    owners, values, absent = bags[:, None].expand(rows.shape), rows.detach(), len(rows)
    peaks = values.new_full((count, rows.shape[1]), -math.inf).scatter_reduce(
        0, owners, values, "amax"
    )
    places = rushlight.arange(absent, device=rows.device)[:, None]
    places = aten.where((values == peaks[bags]) | values.isnan(), places, absent)
    return places.new_full(peaks.shape, absent).scatter_reduce(0, owners, places, "amin")


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """One vector for each row of `input`, or each run of it. `padding_idx` counts as absent."""
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"embedding_bag: mode must be 'sum', 'mean' or 'max', but is {mode!r}")
    if weight.ndim != 2:
        raise ValueError(f"embedding_bag: the weight must be a matrix, not {list(weight.shape)}")
    if mode == "max" and (scale_grad_by_freq or sparse):
        raise ValueError("embedding_bag: mode 'max' excludes scale_grad_by_freq and sparse")
    if per_sample_weights is not None and per_sample_weights.shape != input.shape:
        raise ValueError(f"embedding_bag: per_sample_weights needs shape {list(input.shape)}")
    if per_sample_weights is not None and mode != "sum":
        raise NotImplementedError("embedding_bag: per_sample_weights needs mode 'sum'")
    if padding_idx is not None and not -len(weight) <= padding_idx < len(weight):
        raise RuntimeError(f"embedding_bag: padding_idx {padding_idx} is not a row of the weight")

    ignored = None if padding_idx is None else padding_idx % len(weight)
    bags, spare = assign_bags(input, offsets, include_last_offset, ignored)
    options = max_norm, norm_type, scale_grad_by_freq, sparse
    rows = _C.run_as("embedding_bag", lambda: embedding(input.flatten(), weight, None, *options))
    if mode == "max":
        firsts = places_of_largest(rows, bags, spare + 1)[:spare]
        return aten.pad(rows, (0, 0, 0, 1)).gather(0, firsts)
    wide = rows.to(rushlight.promote_types(rows.dtype, rushlight.float32))
    dtype = rows.dtype
    if per_sample_weights is not None:
        wide = wide * per_sample_weights.reshape(-1, 1)
        dtype = rushlight.promote_types(dtype, per_sample_weights.dtype)
    totals = wide.new_zeros(spare + 1, rows.shape[1]).index_add(0, bags, wide)[:spare]
    if mode == "mean":
        totals = totals / bags.bincount(minlength=spare)[:spare, None].clamp(min=1)
    return totals.to(dtype)

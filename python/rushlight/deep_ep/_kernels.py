"""Packing, quantising and reducing rows. Callers check the indices; the kernels do not."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import rushlight
import rushlight.triton as triton
import rushlight.triton.language as tl
from rushlight import Tensor

FP8_GROUP = 128
_BLOCK = 1024


class Rows(NamedTuple):
    """Rows of contiguous tables, which may be given as bytes. Code `c` names row `c // len(tables)`
    of table `c % len(tables)`, and None counts from 0."""

    tables: Sequence[Tensor]
    codes: Tensor | None


def _bytes(x: Tensor) -> Tensor:
    """So that one kernel serves all dtypes."""
    if x.dtype == rushlight.uint8:
        return x
    return x.as_strided([x.numel()], [1]).view(rushlight.uint8)


@triton.jit
def _find_row(tables: Any, code: Any, size: Any) -> Any:
    table = tables[0]
    for number in tl.static_range(1, len(tables)):
        table = tl.where(code % len(tables) == number, tables[number], table)
    return table + code // len(tables) * size


@triton.jit
def _copy_rows(out: Any, to: Any, tables: Any, codes: Any, size: Any, BLOCK: tl.constexpr) -> None:
    i = tl.program_id(0).to(tl.int64)
    out += (i if to is None else tl.load(to + i)) * size
    row = _find_row(tables, i if codes is None else tl.load(codes + i), size)
    for start in range(0, size, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        tl.store(out + columns, tl.load(row + columns, columns < size), columns < size)


def copy_rows(out: Tensor, to: Tensor | None, rows: Rows, count: int, size: int = -1) -> None:
    """`out[to] = rows[:count]`, where None counts from 0. A row has `size` bytes, or else as many
    as one of `out`."""
    size = out.shape[1] * out.itemsize if size < 0 else size
    if count and size:
        tables = tuple(map(_bytes, rows.tables))
        _copy_rows[(count,)](_bytes(out), to, tables, rows.codes, size, BLOCK=4 * _BLOCK)


@triton.jit(do_not_specialize=["terms"])
def _sum_rows(
    out: Any,
    tables: Any,
    codes: Any,
    weights: Any,
    bias: Any,
    second_bias: Any,
    terms: Any,
    width: Any,
    ITEM: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    token = tl.program_id(1).to(tl.int64)
    columns = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = columns < width
    total = tl.zeros([BLOCK], tl.float32)
    for term in range(terms):
        code = tl.load(codes + token * terms + term)
        if code >= 0:
            row = _find_row(tables, code, width * ITEM).to(out.dtype)
            values = tl.load(row + columns, inside).to(tl.float32)
            if weights is not None:
                values *= tl.load(weights + token * terms + term)
            total += values
    if bias is not None:
        total += tl.load(bias + token * width + columns, inside).to(tl.float32)
    if second_bias is not None:
        total += tl.load(second_bias + token * width + columns, inside).to(tl.float32)
    tl.store(out + token * width + columns, total, inside)


def sum_rows(
    out: Tensor, rows: Rows, weights: Tensor | None = None, biases: Sequence[Tensor] = ()
) -> None:
    """The codes have a line for each token, whose rows are added in float32. -1 is left out."""
    assert rows.codes is not None
    if out.numel():
        tables, pair = tuple(map(_bytes, rows.tables)), [*biases, None, None][:2]
        sizes = rows.codes.shape[1], out.shape[1], out.itemsize, _BLOCK
        grid = triton.cdiv(out.shape[1], _BLOCK), len(out)
        _sum_rows[grid](out, tables, rows.codes, weights, *pair, *sizes)


@triton.jit(do_not_specialize=["filled", "total", "first", "count"])
def _keep_own(
    ids: Any, weights: Any, filled: Any, total: Any, first: Any, count: Any, BLOCK: tl.constexpr
) -> None:
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    local = tl.load(ids + at, at < filled, -1) - first
    is_own = (local >= 0) & (local < count)
    tl.store(ids + at, tl.where(is_own, local, -1), at < total)
    tl.store(weights + at, 0, ~is_own & (at < total))


def keep_own_experts(ids: Tensor, weights: Tensor, rows: int, own: range) -> None:
    """Numbers the `own` experts from 0. Others, and all after `rows`, become -1 with no weight."""
    if total := ids.numel():
        sizes = rows * ids.shape[1], total, own.start, len(own), _BLOCK
        _keep_own[(triton.cdiv(total, _BLOCK),)](ids, weights, *sizes)


@triton.jit(do_not_specialize=["groups"])
def _quantize(
    out: Any, scales: Any, x: Any, groups: Any, ROUND: tl.constexpr, GROUP: tl.constexpr
) -> None:
    group = tl.program_id(0).to(tl.int64) * 8 + tl.arange(0, 8)
    where, inside = group[:, None] * GROUP + tl.arange(0, GROUP), (group < groups)[:, None]
    values = tl.load(x + where, inside, 0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(values), 1), 1e-4) / 448
    if ROUND:
        bits = (scale.to(tl.int32, bitcast=True) + 0x7FFFFF) & 0x7F800000
        scale = bits.to(tl.float32, bitcast=True)
    tl.store(scales + group, scale, group < groups)
    tl.store(out + where, values / scale[:, None], inside)


def to_fp8(x: Tensor, round_scale: bool) -> tuple[Tensor, Tensor]:
    """With a scale for every 128 columns, which `round_scale` raises to a power of two."""
    out = rushlight.empty_like(x, dtype=rushlight.float8_e4m3fn)
    scales = x.new_empty(len(x), x.shape[1] // FP8_GROUP, dtype=rushlight.float32)
    if groups := scales.numel():
        grid = (triton.cdiv(groups, 8),)
        _quantize[grid](out, scales, x, groups, ROUND=bool(round_scale), GROUP=FP8_GROUP)
    return out, scales

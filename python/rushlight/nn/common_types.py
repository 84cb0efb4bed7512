"""Sizes that are given once for all dimensions, or once for each."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

_size_any_t = int | Sequence[int]
_size_1_t = _size_2_t = _size_3_t = _size_4_t = _size_6_t = _size_any_t


def expand_size(size: Any, rank: int) -> tuple[Any, ...]:
    return tuple(size) if isinstance(size, Iterable) else (size,) * rank

"""Helpers that libraries import from this path."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from rushlight.nn.common_types import expand_size


def _ntuple(n: int, name: str = "parse") -> Callable[[Any], tuple[Any, ...]]:
    return partial(expand_size, rank=n)


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))

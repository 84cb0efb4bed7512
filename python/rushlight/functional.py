"""Top-level functions that only look at shapes, or that unpack their arguments for an op."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from rushlight._aten import aten
from rushlight._C import Size, Tensor
from rushlight._unsupported import refuse


def broadcast_shapes(*shapes: int | Sequence[int]) -> Size:
    backwards = [[shape] if isinstance(shape, int) else reversed(shape) for shape in shapes]
    columns = [set(sizes) - {1} for sizes in zip_longest(*backwards, fillvalue=1)]
    if any(len(sizes) > 1 or min(sizes, default=0) < 0 for sizes in columns):
        raise RuntimeError(f"the shapes {shapes} cannot be broadcast together")
    return Size([min(sizes, default=1) for sizes in reversed(columns)])


def einsum(equation: str, *operands: Any) -> Tensor:
    """Takes its operands loose or as one sequence."""
    if not isinstance(equation, str):
        refuse("einsum with lists of integers in place of an equation")
    is_packed = len(operands) == 1 and isinstance(operands[0], (list, tuple))
    return aten.einsum(equation, operands[0] if is_packed else operands)

"""Distances between vectors."""

from __future__ import annotations

from rushlight import Tensor
from rushlight._aten import aten

__all__ = [
    "cosine_similarity", "pairwise_distance", "pdist",
]  # fmt: skip

cosine_similarity = aten.cosine_similarity


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    return aten.linalg_vector_norm(x1 - x2 + eps, p, -1, keepdim)


def pdist(input: Tensor, p: float = 2) -> Tensor:
    """The distance from each row to each later one."""
    if input.ndim != 2 or p < 0:
        raise RuntimeError(f"pdist takes a matrix and p >= 0, but got {list(input.shape)} and {p}")
    earlier, later = aten.triu_indices(len(input), len(input), 1, device=input.device)
    return aten.linalg_vector_norm(input[earlier] - input[later], p, -1)

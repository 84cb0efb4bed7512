"""Estimates of the largest singular value of a weight, whose rows run along one dimension."""

from __future__ import annotations

from rushlight import Tensor, no_grad
from rushlight.nn.functional import normalize
from rushlight.nn.modules.conv import _ConvTransposeNd
from rushlight.nn.modules.module import Module


def output_dim(module: Module, dim: int | None) -> int:
    return int(isinstance(module, _ConvTransposeNd)) if dim is None else dim


def check_iterations(count: int) -> int:
    if count < 1:
        raise ValueError(f"n_power_iterations must be positive, but is {count}")
    return count


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.size(dim), -1)


@no_grad()
def first_guesses(matrix: Tensor, eps: float) -> list[Tensor]:
    """For the left and the right singular vector."""
    return [normalize(matrix.new_empty(size).normal_(), dim=0, eps=eps) for size in matrix.shape]


@no_grad()
def refine(matrix: Tensor, left: Tensor, right: Tensor, count: int, eps: float) -> None:
    """Updates `left` and then `right`, `count` times."""
    for _ in range(count):
        left.copy_(normalize(matrix @ right, dim=0, eps=eps))
        right.copy_(normalize(matrix.mH @ left, dim=0, eps=eps))


def estimate(matrix: Tensor, left: Tensor, right: Tensor) -> Tensor:
    # Copies, because another call may refine the vectors before this one's backward pass.
    return left.clone().conj() @ (matrix @ right.clone())

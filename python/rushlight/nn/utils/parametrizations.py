"""Ready-made parametrizations."""

from __future__ import annotations

from typing import Any

from rushlight import Tensor
from rushlight._aten import aten
from rushlight.nn.functional import normalize
from rushlight.nn.modules.module import Module
from rushlight.nn.utils import _power_iteration as power
from rushlight.nn.utils._orthogonal import _Orthogonal
from rushlight.nn.utils.parametrize import _tensor_named, register_parametrization

_FIRST_POWER_ITERATIONS = 15


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return aten._weight_norm(weight_v, weight_g, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return aten.norm_except_dim(weight, 2, self.dim), weight


def weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> Module:
    """Learns the length and the direction of each slice along `dim` apart."""

    def rename_older_keys(state_dict: dict[str, Any], prefix: str, *rest: object) -> None:
        for index, part in enumerate("gv"):
            if (older := f"{prefix}{name}_{part}") in state_dict:
                state_dict[f"{prefix}parametrizations.{name}.original{index}"] = state_dict.pop(
                    older
                )

    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module._register_load_state_dict_pre_hook(rename_older_keys)
    return module


class _SpectralNorm(Module):
    def __init__(
        self, weight: Tensor, n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12
    ) -> None:
        super().__init__()
        matrix = power.as_matrix(weight, dim)
        self.n_power_iterations = power.check_iterations(n_power_iterations)
        self.dim, self.eps = dim % weight.ndim, eps
        if weight.ndim > 1:
            for name, guess in zip(("_u", "_v"), power.first_guesses(matrix, eps)):
                self.register_buffer(name, guess)
            power.refine(matrix, self._u, self._v, _FIRST_POWER_ITERATIONS, eps)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return normalize(weight, dim=0, eps=self.eps)
        matrix = power.as_matrix(weight, self.dim)
        if self.training:
            power.refine(matrix, self._u, self._v, self.n_power_iterations, self.eps)
        return weight / power.estimate(matrix, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: Module,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Module:
    """Divides the weight by its largest singular value, whose estimate improves in training."""
    weight, rows = _tensor_named(module, name), power.output_dim(module, dim)
    return register_parametrization(
        module, name, _SpectralNorm(weight, n_power_iterations, rows, eps)
    )


def orthogonal(
    module: Module,
    name: str = "weight",
    orthogonal_map: str | None = None,
    *,
    use_trivialization: bool = True,
) -> Module:
    """Keeps the rows or the columns, whichever are fewer, orthonormal."""
    weight = _tensor_named(module, name)
    if weight.ndim < 2:
        raise ValueError(f"only matrices can be orthogonal, but '{name}' is {list(weight.shape)}")
    is_square = weight.size(-2) == weight.size(-1)
    usual = "matrix_exp" if is_square or weight.is_complex() else "householder"
    step = _Orthogonal(weight, orthogonal_map or usual, use_trivialization)
    return register_parametrization(module, name, step, unsafe=True)

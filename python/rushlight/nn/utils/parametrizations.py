"""Ready-made parametrizations."""

from __future__ import annotations

from typing import Any

from rushlight import Tensor
from rushlight._aten import aten
from rushlight._unsupported import unsupported
from rushlight.nn.modules.module import Module
from rushlight.nn.utils.parametrize import register_parametrization

orthogonal = unsupported("nn.utils.parametrizations.orthogonal")
spectral_norm = unsupported("nn.utils.parametrizations.spectral_norm")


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

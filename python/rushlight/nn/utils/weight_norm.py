"""Weight normalisation by a hook, with the parameters `<name>_g` and `<name>_v`."""

from __future__ import annotations

import warnings

from rushlight import Tensor
from rushlight._aten import aten
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.nn.utils._derived import DerivingHook


class WeightNorm(DerivingHook):
    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, -1 if dim is None else dim

    def compute_weight(self, module: Module) -> Tensor:
        direction, length = (getattr(module, f"{self.name}_{part}") for part in "vg")
        return aten._weight_norm(direction, length, self.dim)

    @classmethod
    def apply(cls, module: Module, name: str, dim: int | None) -> WeightNorm:
        cls._check_absent(module, name)
        hook, direction = cls(name, dim), module.get_parameter(name).detach()
        length = aten.norm_except_dim(direction, 2, hook.dim)
        delattr(module, name)
        for part, value in (("g", length), ("v", direction)):
            module.register_parameter(f"{name}_{part}", Parameter(value))
        module.register_forward_pre_hook(hook)
        hook(module, ())
        return hook

    def remove(self, module: Module) -> None:
        setattr(module, self.name, Parameter(self.compute_weight(module).detach()))
        for part in "gv":
            delattr(module, f"{self.name}_{part}")


def weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> Module:
    message = "nn.utils.weight_norm is deprecated; use nn.utils.parametrizations.weight_norm"
    warnings.warn(message, FutureWarning, stacklevel=2)
    WeightNorm.apply(module, name, dim)
    return module


def remove_weight_norm(module: Module, name: str = "weight") -> Module:
    WeightNorm._unhook(module, name).remove(module)
    return module

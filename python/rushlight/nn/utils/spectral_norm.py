"""Spectral normalisation by a hook, with the tensors `<name>_orig`, `<name>_u` and `<name>_v`."""

from __future__ import annotations

from typing import Any

from rushlight import Tensor
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.nn.utils import _power_iteration as power
from rushlight.nn.utils._derived import DerivingHook


class SpectralNorm(DerivingHook):
    def __init__(
        self, name: str = "weight", n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12
    ) -> None:
        self.name, self.dim, self.eps = name, dim, eps
        self.n_power_iterations = power.check_iterations(n_power_iterations)

    def compute_weight(self, module: Module, do_power_iteration: bool | None = None) -> Tensor:
        original, left, right = (getattr(module, f"{self.name}_{x}") for x in ("orig", "u", "v"))
        matrix = power.as_matrix(original, self.dim)
        if module.training if do_power_iteration is None else do_power_iteration:
            power.refine(matrix.mH, right, left, self.n_power_iterations, self.eps)
        return original / power.estimate(matrix, left, right)

    @classmethod
    def apply(
        cls, module: Module, name: str, n_power_iterations: int, dim: int, eps: float
    ) -> SpectralNorm:
        cls._check_absent(module, name)
        hook, original = cls(name, n_power_iterations, dim, eps), module.get_parameter(name)
        guesses = power.first_guesses(power.as_matrix(original, dim), eps)
        delattr(module, name)
        module.register_parameter(f"{name}_orig", original)
        setattr(module, name, original.detach())  # So that an initialiser still reaches it.
        for part, guess in zip("uv", guesses):
            module.register_buffer(f"{name}_{part}", guess)
        module.register_forward_pre_hook(hook)
        module.register_state_dict_post_hook(_note_version)
        return hook

    def remove(self, module: Module) -> None:
        setattr(module, self.name, Parameter(self.compute_weight(module, False).detach()))
        for part in ("orig", "u", "v"):
            delattr(module, f"{self.name}_{part}")


def _note_version(module: Module, state_dict: Any, prefix: str, notes: dict[str, Any]) -> None:
    """Tells PyTorch, should it load this state dict, that the layout is the current one."""
    for hook in module._forward_pre_hooks.values():
        if isinstance(hook, SpectralNorm):
            notes.setdefault("spectral_norm", {})[f"{hook.name}.version"] = 1


def spectral_norm(
    module: Module,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Module:
    """Divides the weight by its largest singular value, whose estimate improves in training."""
    SpectralNorm.apply(module, name, n_power_iterations, power.output_dim(module, dim), eps)
    return module


def remove_spectral_norm(module: Module, name: str = "weight") -> Module:
    SpectralNorm._unhook(module, name).remove(module)
    return module

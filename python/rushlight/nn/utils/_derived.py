"""Weights that a forward pre-hook computes from other tensors before each call."""

from __future__ import annotations

from typing import Any, Self

from rushlight.nn.modules.module import Module


class DerivingHook:
    """Sets the plain attribute `self.name` of its module to `compute_weight(module)`."""

    name: str

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module))

    def compute_weight(self, module: Module) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define compute_weight()")

    @classmethod
    def _key_in(cls, module: Module, name: str) -> int | None:
        hooks = module._forward_pre_hooks
        found = (key for key in hooks if isinstance(hooks[key], cls) and hooks[key].name == name)
        return next(found, None)

    @classmethod
    def _check_absent(cls, module: Module, name: str) -> None:
        if cls._key_in(module, name) is not None:
            raise RuntimeError(f"'{name}' of {module._get_name()} already has a {cls.__name__}")

    @classmethod
    def _unhook(cls, module: Module, name: str) -> Self:
        if (key := cls._key_in(module, name)) is None:
            raise ValueError(f"'{name}' of {module._get_name()} has no {cls.__name__} to remove")
        return module._forward_pre_hooks.pop(key)

"""Modules that learn the shapes of their parameters from their first input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight import Tensor
from rushlight.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy


class LazyModuleMixin:
    """Goes before a module's class. The first call runs `initialize_parameters` on its arguments,
    and then turns the module into a `cls_to_become`. Loading a state dict also gives the shapes.
    """

    cls_to_become: type | None = None

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._initialize_hook = self.register_forward_pre_hook(_on_first_call, with_kwargs=True)
        self._load_hook = self.register_load_state_dict_pre_hook(_adopt_saved_shapes)

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not define initialize_parameters()")

    def has_uninitialized_params(self: Any) -> bool:
        return any(map(is_lazy, [*self._parameters.values(), *self._buffers.values()]))


def _on_first_call(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    module.initialize_parameters(*args, **kwargs)
    if module.has_uninitialized_params():
        raise RuntimeError(f"{module._get_name()} left some of its tensors uninitialized")
    for name in ("_initialize_hook", "_load_hook"):
        vars(module).pop(name).remove()
    if module.cls_to_become is not None:
        module.__class__ = module.cls_to_become


def _adopt_saved_shapes(module: Any, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
    for name, tensor in module._saved_tensors().items():
        saved = state_dict.get(prefix + name)
        if is_lazy(tensor) and isinstance(saved, Tensor) and not is_lazy(saved):
            tensor.materialize(saved.shape)


def postpone(layer: Any, names: str, device: Any, dtype: Any) -> None:
    """Replaces those of the named tensors that the layer has by uninitialised ones."""
    for name in names.split():
        if getattr(layer, name) is not None:
            kind = UninitializedParameter if name in layer._parameters else UninitializedBuffer
            setattr(layer, name, kind(device=device, dtype=dtype))


def materialize(layer: Any, **shapes: Sequence[int]) -> None:
    """Gives shapes and first values to the named tensors, unless a state dict has done so."""
    pending = [name for name in shapes if is_lazy(getattr(layer, name))]
    if not pending:
        return
    loaded = [(x, x.detach().clone()) for x in layer._saved_tensors().values() if not is_lazy(x)]
    for name in pending:
        getattr(layer, name).materialize(shapes[name])
    layer.reset_parameters()
    for tensor, values in loaded:
        tensor.detach().copy_(values)

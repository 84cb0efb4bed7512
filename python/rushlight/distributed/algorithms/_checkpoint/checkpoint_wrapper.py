"""Wrappers that recompute or offload a module's activations, and keep its state dict's keys."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from rushlight import nn
from rushlight._unsupported import refuse
from rushlight.autograd.graph import save_on_cpu
from rushlight.utils.checkpoint import checkpoint

_CHECKPOINT_WRAPPED_MODULE = "_checkpoint_wrapped_module"
_CHECKPOINT_PREFIX = _CHECKPOINT_WRAPPED_MODULE + "."


class CheckpointImpl(enum.Enum):
    REENTRANT = 1
    NO_REENTRANT = 2


def _rename(state: dict[str, Any], old: str, new: str) -> None:
    for key in [each for each in state if each.startswith(old)]:
        state[new + key[len(old) :]] = state.pop(key)


def _hide_wrapper(_: nn.Module, state: dict[str, Any], prefix: str, *rest: object) -> None:
    _rename(state, prefix + _CHECKPOINT_PREFIX, prefix)


def _show_wrapper(_: nn.Module, state: dict[str, Any], prefix: str, *rest: object) -> None:
    _rename(state, prefix, prefix + _CHECKPOINT_PREFIX)


class ActivationWrapper(nn.Module):
    def __init__(self, mod: nn.Module) -> None:
        super().__init__()
        self._checkpoint_wrapped_module = mod
        self.register_state_dict_post_hook(_hide_wrapper)
        self.register_load_state_dict_pre_hook(_show_wrapper)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if _CHECKPOINT_WRAPPED_MODULE not in vars(self).get("_modules", ()):
                raise
        return getattr(self._checkpoint_wrapped_module, name)

    def __getitem__(self, key: Any) -> Any:
        return self._checkpoint_wrapped_module[key]  # type: ignore[index]

    def named_parameters(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, nn.Parameter]]:
        for name, parameter in super().named_parameters(*args, **kwargs):
            yield name.replace(_CHECKPOINT_PREFIX, ""), parameter


class OffloadWrapper(ActivationWrapper):
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        with save_on_cpu(pin_memory=True):
            return self._checkpoint_wrapped_module(*args, **kwargs)


class CheckpointWrapper(ActivationWrapper):
    def __init__(
        self,
        mod: nn.Module,
        checkpoint_impl: CheckpointImpl = CheckpointImpl.NO_REENTRANT,
        checkpoint_fn: Callable[..., Any] | None = None,
        **checkpoint_fn_kwargs: Any,
    ) -> None:
        super().__init__(mod)
        self.checkpoint_impl = checkpoint_impl
        if checkpoint_fn is None:
            is_reentrant = checkpoint_impl is CheckpointImpl.REENTRANT
            checkpoint_fn = partial(checkpoint, use_reentrant=is_reentrant)
        self.checkpoint_fn = partial(checkpoint_fn, **checkpoint_fn_kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        module, count = self._checkpoint_wrapped_module, len(args)
        if self.checkpoint_impl is not CheckpointImpl.REENTRANT:
            return self.checkpoint_fn(module, *args, **kwargs)

        # A reentrant checkpoint sees only positional arguments.
        def call(*values: Any) -> Any:
            return module(*values[:count], **dict(zip(kwargs, values[count:])))

        return self.checkpoint_fn(call, *args, *kwargs.values())


def offload_wrapper(module: nn.Module) -> nn.Module:
    return OffloadWrapper(module)


def checkpoint_wrapper(
    module: nn.Module,
    checkpoint_impl: CheckpointImpl = CheckpointImpl.NO_REENTRANT,
    checkpoint_fn: Callable[..., Any] | None = None,
    **checkpoint_fn_kwargs: Any,
) -> nn.Module:
    return CheckpointWrapper(module, checkpoint_impl, checkpoint_fn, **checkpoint_fn_kwargs)


def apply_activation_checkpointing(
    model: nn.Module,
    checkpoint_wrapper_fn: Callable[[nn.Module], nn.Module] = checkpoint_wrapper,
    check_fn: Callable[[nn.Module], bool] = lambda _: True,
    auto_wrap_policy: Any = None,
) -> None:
    """Wraps each module inside `model` that `check_fn` accepts, from the inside out."""
    if auto_wrap_policy is not None:
        refuse("auto_wrap_policy of apply_activation_checkpointing")
    for name, child in [*model.named_children()]:
        apply_activation_checkpointing(child, checkpoint_wrapper_fn, check_fn)
        if check_fn(child):
            setattr(model, name, checkpoint_wrapper_fn(child))

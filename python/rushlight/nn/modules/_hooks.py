"""The call of a module that has hooks."""

from __future__ import annotations

import warnings
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from rushlight import Tensor, is_grad_enabled
from rushlight.autograd.function import Function
from rushlight.utils.hooks import RemovableHandle, _add_hook

if TYPE_CHECKING:
    from rushlight.nn.modules.module import Module

Hook = Callable[..., Any]
Hooks = OrderedDict[int, Any]
Gradients = tuple[Tensor | None, ...]


class HookTables:
    """The hooks around a call. A module has these attributes, and one more set serves them all."""

    def __init__(self) -> None:
        self._backward_pre_hooks: Hooks = OrderedDict()
        self._backward_hooks: Hooks = OrderedDict()
        self._is_full_backward_hook: bool | None = None
        self._forward_hooks: Hooks = OrderedDict()
        self._forward_hooks_with_kwargs: Hooks = OrderedDict()
        self._forward_hooks_always_called: Hooks = OrderedDict()
        self._forward_pre_hooks: Hooks = OrderedDict()
        self._forward_pre_hooks_with_kwargs: Hooks = OrderedDict()


for_all_modules = HookTables()


def add_forward(
    owner: HookTables | Module, hook: Hook, prepend: bool, with_kwargs: bool, always_call: bool
) -> RemovableHandle:
    options = [
        (owner._forward_hooks_with_kwargs, with_kwargs),
        (owner._forward_hooks_always_called, always_call),
    ]
    return _add_hook(owner._forward_hooks, hook, prepend, options)


def add_backward(
    owner: HookTables | Module, hook: Hook, prepend: bool, is_full: bool
) -> RemovableHandle:
    if owner._is_full_backward_hook not in (None, is_full):
        raise RuntimeError("full backward hooks cannot be mixed with the deprecated kind")
    owner._is_full_backward_hook = is_full
    return _add_hook(owner._backward_hooks, hook, prepend)


class _Tap(Function):
    """The identity, whose gradients pass through `listener`."""

    @staticmethod
    def forward(ctx: Any, listener: Hook, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.listener = listener
        ctx.set_materialize_grads(False)
        return tensors

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Gradients:
        return None, *ctx.listener(gradients)


def _tap(values: tuple[Any, ...], listener: Callable[[Gradients], Gradients]) -> tuple[Any, ...]:
    """`values`, or itself if none needs a gradient. `listener` sees one entry for each value."""
    places = [i for i, x in enumerate(values) if isinstance(x, Tensor) and x.requires_grad]
    if not places:
        return values
    count = len(values)

    def listen(gradients: Gradients) -> Gradients:
        by_place = dict(zip(places, gradients))
        changed = listener(tuple(map(by_place.get, range(count))))
        return tuple(changed[place] for place in places)

    tapped = dict(zip(places, _Tap.apply(listen, *(values[place] for place in places))))
    return tuple(tapped.get(place, value) for place, value in enumerate(values))


def _replaced(gradients: Gradients, replacement: Any) -> Gradients:
    if replacement is None:
        return gradients
    if len(replacement) != len(gradients):
        raise RuntimeError(
            f"a backward hook returned {len(replacement)} gradients in place of {len(gradients)}"
        )
    return tuple(replacement)


class _BackwardHooks:
    """Runs the backward hooks of one call, as gradients reach its outputs and then its inputs."""

    def __init__(self, module: Module, before: list[Hook], after: list[Hook]) -> None:
        self.module, self.before, self.after = module, before, after
        self.output_gradients: Gradients | None = None
        self.untapped_inputs: int | None = None

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        tapped = _tap(args, self.at_inputs)
        if tapped is args:
            self.untapped_inputs = len(args)
        return tapped

    def watch_outputs(self, result: Any) -> Any:
        if isinstance(result, Tensor):
            return _tap((result,), self.at_outputs)[0]
        if not isinstance(result, tuple):
            message = f"backward hooks do not run for an output of type {type(result).__name__}"
            warnings.warn(message, stacklevel=2)
            return result
        tapped = _tap(result, self.at_outputs)
        return tapped if type(result) is tuple else type(result)(*tapped)

    def at_outputs(self, gradients: Gradients) -> Gradients:
        for hook in self.before:
            gradients = _replaced(gradients, hook(self.module, gradients))
        self.output_gradients = gradients
        if self.untapped_inputs is not None:
            self.at_inputs((None,) * self.untapped_inputs)
        return gradients

    def at_inputs(self, gradients: Gradients) -> Gradients:
        from_outputs, self.output_gradients = self.output_gradients, None
        if from_outputs is not None:
            for hook in self.after:
                gradients = _replaced(gradients, hook(self.module, gradients, from_outputs))
        return gradients


def _hook_last_operation(module: Module, hooks: list[Hook], result: Any) -> None:
    """The deprecated kind of backward hook sees the gradients of the module's last op alone."""
    while not isinstance(result, Tensor):
        items = result.values() if isinstance(result, dict) else result
        result = next(item for item in items if isinstance(item, (Tensor, tuple, list, dict)))
    if result.grad_fn is not None:
        for hook in hooks:
            result.grad_fn.register_hook(partial(hook, module))


def _run_pre_hooks(
    module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    for key, hook in [
        *for_all_modules._forward_pre_hooks.items(),
        *module._forward_pre_hooks.items(),
    ]:
        if key not in module._forward_pre_hooks_with_kwargs:
            if (changed := hook(module, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        elif (changed := hook(module, args, kwargs)) is not None:
            if not isinstance(changed, tuple) or len(changed) != 2:
                raise RuntimeError(
                    f"a pre-hook with kwargs must return None or (args, kwargs), not {changed!r}"
                )
            args, kwargs = changed
    return args, kwargs


def _watch_backward(module: Module) -> tuple[_BackwardHooks | None, list[Hook]]:
    """The runner of the full backward hooks, if there are any, and the deprecated hooks."""
    before: list[Hook] = []
    full: list[Hook] = []
    deprecated: list[Hook] = []
    if is_grad_enabled():
        for owner in (for_all_modules, module):
            before += owner._backward_pre_hooks.values()
            (full if owner._is_full_backward_hook else deprecated).extend(
                owner._backward_hooks.values()
            )
    return (_BackwardHooks(module, before, full) if before or full else None), deprecated


def call(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls `module.forward` between its hooks."""
    started: set[int] = set()
    result = None

    def run_hooks(after_failure: bool) -> None:
        nonlocal result
        owners = (for_all_modules, module)
        entries = [(owner, entry) for owner in owners for entry in owner._forward_hooks.items()]
        for owner, (key, hook) in entries:
            if after_failure and (key in started or key not in owner._forward_hooks_always_called):
                continue
            started.add(key)
            inputs = (args, kwargs) if key in owner._forward_hooks_with_kwargs else (args,)
            try:
                changed = hook(module, *inputs, result)
            except Exception as error:
                if not after_failure:
                    raise
                message = f"a hook failed while another error was being handled: {error!r}"
                warnings.warn(message, stacklevel=2)
            else:
                result = result if changed is None else changed

    watcher, deprecated = _watch_backward(module)
    try:
        args, kwargs = _run_pre_hooks(module, args, kwargs)
        if watcher:
            args = watcher.watch_inputs(args)
        result = module.forward(*args, **kwargs)
        run_hooks(after_failure=False)
    except Exception:
        run_hooks(after_failure=True)
        raise
    if watcher:
        result = watcher.watch_outputs(result)
    if deprecated:
        _hook_last_operation(module, deprecated, result)
    return result

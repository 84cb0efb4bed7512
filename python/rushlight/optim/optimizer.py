"""The base of all optimisers: parameter groups, hooks and state dicts."""

from __future__ import annotations

import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from copy import deepcopy
from functools import wraps
from typing import Any, TypeAlias

from rushlight import _C, Tensor
from rushlight.utils._gradients import clear_gradients
from rushlight.utils.hooks import RemovableHandle, _add_hook

__all__ = ["Optimizer", "register_optimizer_step_post_hook", "register_optimizer_step_pre_hook"]

ParamsT: TypeAlias = Iterable[Tensor] | Iterable[dict[str, Any]] | Iterable[tuple[str, Tensor]]
StateDict: TypeAlias = dict[str, Any]
Hook: TypeAlias = Callable[..., Any]

_global_optimizer_pre_hooks: OrderedDict[int, Hook] = OrderedDict()
_global_optimizer_post_hooks: OrderedDict[int, Hook] = OrderedDict()

_HOOK_TABLES = [
    f"_optimizer_{event}_{moment}_hooks"
    for event in ("step", "state_dict", "load_state_dict")
    for moment in ("pre", "post")
]


class _Required:
    """As a default, it marks an option that every group must give."""

    def __repr__(self) -> str:
        return "<required parameter>"


required = _Required()


def register_optimizer_step_pre_hook(hook: Hook) -> RemovableHandle:
    """Like `Optimizer.register_step_pre_hook`, for every optimiser."""
    return _add_hook(_global_optimizer_pre_hooks, hook)


def register_optimizer_step_post_hook(hook: Hook) -> RemovableHandle:
    """Like `Optimizer.register_step_post_hook`, for every optimiser."""
    return _add_hook(_global_optimizer_post_hooks, hook)


def _profiled(optimizer: Optimizer, method: str) -> Any:
    if not _C.is_profiling():
        return nullcontext()
    from rushlight.profiler import record_function

    return record_function(f"Optimizer.{method}#{type(optimizer).__name__}.{method}")


def _with_hooks(step: Hook) -> Hook:
    @wraps(step)
    def hooked_step(*args: Any, **kwargs: Any) -> Any:
        self = args[0]
        self._opt_called = True
        for hook in (
            *_global_optimizer_pre_hooks.values(),
            *self._optimizer_step_pre_hooks.values(),
        ):
            if (replaced := hook(self, args, kwargs)) is None:
                continue
            if not isinstance(replaced, tuple) or len(replaced) != 2:
                raise RuntimeError(
                    f"a step pre-hook must return None or (args, kwargs), but returned {replaced!r}"
                )
            args, kwargs = replaced
        with _profiled(self, "step"):
            result = step(*args, **kwargs)
        for table in (self._optimizer_step_post_hooks, _global_optimizer_post_hooks):
            for hook in tuple(table.values()):
                hook(self, args, kwargs)
        return result

    hooked_step.hooked = True  # type: ignore[attr-defined]
    return hooked_step


def _listed_parameters(given: Any) -> tuple[list[Any], list[str]]:
    """The tensors of a group, and their names if it has any."""
    if isinstance(given, set):
        raise TypeError("parameters must come in an ordered collection, which a set is not")
    items = [given] if isinstance(given, Tensor) else list(given)
    names = [item[0] for item in items if isinstance(item, tuple)]
    if 0 < len(names) < len(items):
        raise ValueError("either all parameters of an optimizer have names, or none has")
    return [item[1] for item in items] if names else items, names


def _placed_like(parameter: Tensor, value: Any) -> Any:
    """`value`, with each tensor in it on the parameter's device and of its float dtype."""
    if isinstance(value, Tensor):
        dtype = parameter.dtype if parameter.is_floating_point() else value.dtype
        return value.to(parameter.device, dtype)
    if isinstance(value, dict):
        return {key: _placed_like(parameter, item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)([_placed_like(parameter, item) for item in value])
    return value


class Optimizer:
    """Holds `param_groups`, each a dict of parameters and options, and `state` for each parameter.

    `params` lists tensors, (name, tensor) pairs or groups. `defaults` fills in what a group omits.
    """

    # Entries of a parameter's state that keep their dtype and stay on the CPU, where reading them
    # costs no wait for a device.
    _host_state: tuple[str, ...] = ("step",)

    _optimizer_step_pre_hooks: OrderedDict[int, Hook]
    _optimizer_step_post_hooks: OrderedDict[int, Hook]
    _optimizer_state_dict_pre_hooks: OrderedDict[int, Hook]
    _optimizer_state_dict_post_hooks: OrderedDict[int, Hook]
    _optimizer_load_state_dict_pre_hooks: OrderedDict[int, Hook]
    _optimizer_load_state_dict_post_hooks: OrderedDict[int, Hook]

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("params must be an iterable of tensors or of dicts, not one tensor")
        self.defaults = defaults
        self.state: defaultdict[Any, Any] = defaultdict(dict)
        self.param_groups: list[dict[str, Any]] = []
        self._opt_called = False
        self._enable_hooks()
        given: list[Any] = list(params)
        if not given:
            raise ValueError("optimizer got an empty parameter list")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def _enable_hooks(self) -> None:
        for table in _HOOK_TABLES:
            vars(self).setdefault(table, OrderedDict())
        # Only classes that have instances are wrapped, so that a subclass which calls its base's
        # `step` does not run the hooks again.
        kind: Any = type(self)
        if not getattr(kind.step, "hooked", False):
            kind.step = _with_hooks(kind.step)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("defaults", "state", "param_groups")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._enable_hooks()

    def __repr__(self) -> str:
        sections = [
            f"\nParameter Group {index}\n"
            + "".join(f"    {key}: {group[key]}\n" for key in sorted(group) if key != "params")
            for index, group in enumerate(self.param_groups)
        ]
        return f"{type(self).__name__} ({''.join(sections)})"

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Starts to optimise more parameters, with options of their own."""
        if not isinstance(param_group, dict):
            raise TypeError(f"a parameter group must be a dict, not {type(param_group).__name__}")
        parameters, names = _listed_parameters(param_group["params"])
        param_group["params"] = parameters
        if names:
            param_group["param_names"] = names
        self._check_new_group(param_group)
        for name, default in self.defaults.items():
            if default is required and name not in param_group:
                raise ValueError(f"a parameter group does not give the required option '{name}'")
            param_group.setdefault(name, default)
        self.param_groups.append(param_group)

    def _check_new_group(self, group: dict[str, Any]) -> None:
        for parameter in group["params"]:
            if not isinstance(parameter, Tensor):
                raise TypeError(
                    f"optimizer can only optimize Tensors, but got {type(parameter).__name__}"
                )
            if not (parameter.is_leaf or parameter.retains_grad):
                if not self.defaults.get("differentiable"):
                    raise ValueError("can't optimize a non-leaf Tensor")
        distinct = set(map(id, group["params"]))
        if len(distinct) < len(group["params"]):
            warnings.warn("a parameter group has duplicate parameters", stacklevel=4)
        for other in self.param_groups:
            if ("param_names" in other) != ("param_names" in group):
                raise ValueError("either all parameters of an optimizer have names, or none has")
            if not distinct.isdisjoint(map(id, other["params"])):
                raise ValueError("some parameters appear in more than one parameter group")

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates the parameters. `closure` recomputes the loss, which is then returned."""
        raise NotImplementedError(f"{type(self).__name__} does not define step()")

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            clear_gradients(group["params"], set_to_none)

    def state_dict(self) -> StateDict:
        """`state` and `param_groups`, with a number for each parameter. Nothing is copied."""
        for hook in self._optimizer_state_dict_pre_hooks.values():
            hook(self)
        numbers: dict[int, int] = {}
        groups, start = [], 0
        for group in self.param_groups:
            own = [numbers.setdefault(id(p), n) for n, p in enumerate(group["params"], start)]
            groups.append({key: group[key] for key in group if key != "params"} | {"params": own})
            start += len(own)
        state = {
            numbers[id(key)] if isinstance(key, Tensor) else key: entry
            for key, entry in self.state.items()
        }
        saved = {"state": state, "param_groups": groups}
        return self._filtered(self._optimizer_state_dict_post_hooks, saved)

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Takes over the options and state of an optimiser whose groups had the same sizes."""
        saved = self._filtered(self._optimizer_load_state_dict_pre_hooks, dict(state_dict))
        groups = deepcopy(saved["param_groups"])
        theirs, ours = ([len(g["params"]) for g in each] for each in (groups, self.param_groups))
        if theirs != ours:
            raise ValueError(
                f"the loaded state dict has parameter groups of sizes {theirs}, which doesn't "
                f"match the size of the optimizer's groups, {ours}"
            )
        owners: dict[Any, Tensor] = {}
        for loaded, own in zip(groups, self.param_groups):
            owners.update(zip(loaded["params"], own["params"]))
            loaded["params"] = own["params"]
            if "param_names" in own:
                loaded.setdefault("param_names", own["param_names"])
        state: defaultdict[Any, Any] = defaultdict(dict)
        for key, entry in saved["state"].items():
            state[owners.get(key, key)] = (
                self._placed(owners[key], entry) if key in owners else entry
            )
        self.__setstate__({"state": state, "param_groups": groups})
        for hook in self._optimizer_load_state_dict_post_hooks.values():
            hook(self)

    def _placed(self, parameter: Tensor, entry: Any) -> Any:
        if not isinstance(entry, dict):
            return _placed_like(parameter, entry)
        placed = {}
        for name, value in entry.items():
            on_host = name in self._host_state and isinstance(value, Tensor)
            placed[name] = value.cpu() if on_host else _placed_like(parameter, value)
        return placed

    def _filtered(self, hooks: OrderedDict[int, Hook], saved: StateDict) -> StateDict:
        for hook in hooks.values():
            if (replaced := hook(self, saved)) is not None:
                saved = replaced
        return saved

    def register_step_pre_hook(self, hook: Hook) -> RemovableHandle:
        """`hook(optimizer, args, kwargs)` may return new (args, kwargs)."""
        return _add_hook(self._optimizer_step_pre_hooks, hook)

    def register_step_post_hook(self, hook: Hook) -> RemovableHandle:
        """`hook(optimizer, args, kwargs)`"""
        return _add_hook(self._optimizer_step_post_hooks, hook)

    def register_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """`hook(optimizer)`"""
        return _add_hook(self._optimizer_state_dict_pre_hooks, hook, prepend)

    def register_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """`hook(optimizer, state_dict)` may return another state dict."""
        return _add_hook(self._optimizer_state_dict_post_hooks, hook, prepend)

    def register_load_state_dict_pre_hook(
        self, hook: Hook, prepend: bool = False
    ) -> RemovableHandle:
        """`hook(optimizer, state_dict)` may return another state dict."""
        return _add_hook(self._optimizer_load_state_dict_pre_hooks, hook, prepend)

    def register_load_state_dict_post_hook(
        self, hook: Hook, prepend: bool = False
    ) -> RemovableHandle:
        """`hook(optimizer)`"""
        return _add_hook(self._optimizer_load_state_dict_post_hooks, hook, prepend)

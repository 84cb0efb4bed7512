"""Loading a state dict into a tree of modules."""

from __future__ import annotations

import warnings
import weakref
from collections import OrderedDict, defaultdict, namedtuple
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from rushlight import Tensor, no_grad
from rushlight.nn.parameter import Parameter, is_lazy

if TYPE_CHECKING:
    from rushlight.nn.modules.module import Module


class _IncompatibleKeys(namedtuple("IncompatibleKeys", "missing_keys unexpected_keys")):
    __slots__ = ()

    def __repr__(self) -> str:
        return super().__repr__() if any(self) else "<All keys matched successfully>"


class HookOfModule:
    """Calls `hook` with its module as the first argument, without keeping the module alive."""

    def __init__(self, hook: Callable[..., Any], module: Module) -> None:
        self.hook, self.module = hook, weakref.ref(module)

    def __call__(self, *args: Any) -> Any:
        return self.hook(self.module(), *args)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.hook, self.module())


def load_tensor(module: Module, name: str, key: str, saved: object, assign: bool) -> str | None:
    """Gives the parameter or buffer `name` its saved value. Returns what was wrong, if anything."""
    current = module._parameters[name] if name in module._parameters else module._buffers[name]
    assert current is not None
    if not isinstance(saved, Tensor):
        return f'"{key}" should be a tensor, but is a {type(saved).__name__}'
    if is_lazy(saved):
        return None if is_lazy(current) else f'"{key}" was saved before it had a shape'
    if current.ndim == 0 and saved.shape == (1,):
        saved = saved[0]
    assert isinstance(saved, Tensor)
    if saved.shape != current.shape:
        return f"size mismatch for {key}: saved as {saved.shape}, but the model has {current.shape}"
    if current.is_meta and not saved.is_meta and not assign:
        message = f"{key} is on the meta device and keeps no values; pass assign=True to load it"
        warnings.warn(message, stacklevel=2)
    try:
        with no_grad():
            if not assign:
                current.copy_(saved)
            elif not isinstance(current, Parameter):
                setattr(module, name, saved)
            elif isinstance(saved, Parameter):
                setattr(module, name, saved.requires_grad_(current.requires_grad))
            else:
                setattr(module, name, Parameter(saved, current.requires_grad))
    except (RuntimeError, TypeError) as error:
        return f'"{key}" could not be loaded: {error}'
    return None


def load_tree(
    root: Module, state_dict: Mapping[str, Any], strict: bool, assign: bool
) -> _IncompatibleKeys:
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"a state dict must be a mapping, but got {type(state_dict).__name__}")
    metadata = getattr(state_dict, "_metadata", None) or {}
    keys = _IncompatibleKeys([], [])
    errors: list[str] = []

    def visit(module: Module, entries: dict[str, Any], prefix: str) -> None:
        notes = dict(metadata.get(prefix[:-1], {}))
        if assign:
            notes["assign_to_params_buffers"] = True
        module._load_from_state_dict(entries, prefix, notes, True, *keys, errors)
        keys_of_child = defaultdict(list)
        for key in entries:
            keys_of_child[key.removeprefix(prefix).partition(".")[0]].append(key)
        for name, child in module._modules.items():
            if child is not None:
                path, own = f"{prefix}{name}.", keys_of_child[name.partition(".")[0]]
                visit(child, {key: entries[key] for key in own if key.startswith(path)}, path)
        for hook in module._load_state_dict_post_hooks.values():
            if hook(module, keys) is not None:
                raise AssertionError("a hook after loading must edit the keys and return None")

    # Hooks edit the entries, so they get a copy.
    copy: Any = OrderedDict(state_dict)
    copy._metadata = metadata
    visit(root, copy, "")
    listings = [
        f"{kind} key(s) in state_dict: " + ", ".join(f'"{key}"' for key in found)
        for kind, found in zip(("Missing", "Unexpected"), keys)
        if strict and found
    ]
    if listings or errors:
        heading = f"Error(s) in loading state_dict for {type(root).__name__}:"
        raise RuntimeError("\n\t".join([heading, *listings, *errors]))
    return keys

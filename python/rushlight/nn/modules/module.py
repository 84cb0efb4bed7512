"""The base class of layers and models."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

import rushlight
from rushlight import _C, Tensor, no_grad
from rushlight._conversion import parse_to
from rushlight.nn.modules import _hooks, _state
from rushlight.nn.modules._hooks import Hook, Hooks, for_all_modules
from rushlight.nn.modules._state import _IncompatibleKeys
from rushlight.nn.parameter import Buffer, Parameter, is_lazy
from rushlight.utils._gradients import clear_gradients
from rushlight.utils.hooks import RemovableHandle, _add_hook

_EXTRA_STATE_KEY_SUFFIX = "_extra_state"
_REGISTRIES = ("_parameters", "_buffers", "_modules")

_global_forward_pre_hooks = for_all_modules._forward_pre_hooks
_global_forward_hooks = for_all_modules._forward_hooks
_global_backward_pre_hooks = for_all_modules._backward_pre_hooks
_global_backward_hooks = for_all_modules._backward_hooks
_registration_hooks: dict[str, Hooks] = {registry: OrderedDict() for registry in _REGISTRIES}


def register_module_forward_pre_hook(hook: Hook) -> RemovableHandle:
    return _add_hook(_global_forward_pre_hooks, hook)


def register_module_forward_hook(
    hook: Hook, *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    return _hooks.add_forward(for_all_modules, hook, False, with_kwargs, always_call)


def register_module_full_backward_pre_hook(hook: Hook) -> RemovableHandle:
    return _add_hook(_global_backward_pre_hooks, hook)


def register_module_full_backward_hook(hook: Hook) -> RemovableHandle:
    return _hooks.add_backward(for_all_modules, hook, prepend=False, is_full=True)


def register_module_backward_hook(hook: Hook) -> RemovableHandle:
    return _hooks.add_backward(for_all_modules, hook, prepend=False, is_full=False)


def register_module_parameter_registration_hook(hook: Hook) -> RemovableHandle:
    return _add_hook(_registration_hooks["_parameters"], hook)


def register_module_buffer_registration_hook(hook: Hook) -> RemovableHandle:
    return _add_hook(_registration_hooks["_buffers"], hook)


def register_module_module_registration_hook(hook: Hook) -> RemovableHandle:
    return _add_hook(_registration_hooks["_modules"], hook)


def _addindent(text: str, spaces: int) -> str:
    """Indents all lines but the first."""
    return text.replace("\n", "\n" + " " * spaces)


def _empty_state() -> dict[str, Any]:
    """The attributes of a new module. Libraries read and edit them, so they are PyTorch's."""
    return {
        "training": True,
        "_parameters": {},
        "_buffers": {},
        "_non_persistent_buffers_set": set(),
        **vars(_hooks.HookTables()),
        "_state_dict_hooks": OrderedDict(),
        "_state_dict_pre_hooks": OrderedDict(),
        "_load_state_dict_pre_hooks": OrderedDict(),
        "_load_state_dict_post_hooks": OrderedDict(),
        "_modules": {},
    }


def _registry(module: Module, registry: str, name: str) -> dict[str, Any]:
    if registry not in module.__dict__:
        raise AttributeError(f"cannot register '{name}' before Module.__init__() has been called")
    return module.__dict__[registry]


def _check_new_member(module: Module, registry: str, name: str, value: object, kind: type) -> None:
    members = _registry(module, registry, name)
    if not isinstance(name, str):
        raise TypeError(f"a name must be a string, but got {type(name).__name__}")
    if not name or "." in name:
        raise KeyError(f"{name!r} cannot be a name: it must not be empty or contain a dot")
    if name not in members and hasattr(module, name):
        raise KeyError(f"attribute '{name}' already exists")
    _check_kind(name, value, kind)


def _check_kind(name: str, value: object, kind: type) -> None:
    if value is not None and not isinstance(value, kind):
        raise TypeError(
            f"cannot assign a {type(value).__name__} to '{name}', "
            f"which takes a {kind.__name__} or None"
        )


def _enter(module: Module, registry: str, name: str, value: object) -> None:
    for hook in _registration_hooks[registry].values():
        if (replacement := hook(module, name, value)) is not None:
            value = replacement
    module.__dict__[registry][name] = value


def _free_name(module: Module, name: str, keep: str) -> None:
    """Removes `name` from wherever it is, except from the registry `keep`."""
    _registry(module, keep, name)
    module.__dict__.pop(name, None)
    for registry in _REGISTRIES:
        if registry != keep:
            module.__dict__[registry].pop(name, None)
    module._non_persistent_buffers_set.discard(name)


def _converted(parameter: Parameter, convert: Callable[[Tensor], Tensor]) -> Parameter:
    """Keeps the object where it can, so that optimisers and tied weights stay attached."""
    with no_grad():
        data = convert(parameter)
        gradient = None if parameter.grad is None else convert(parameter.grad)
    if data is parameter:
        return parameter
    if data.is_meta == parameter.is_meta:
        parameter.data = data
    else:
        parameter = Parameter(data, parameter.requires_grad)
    if gradient is not None:
        parameter.grad = gradient
    return parameter


def _all_parameters(root: Module) -> Iterator[Parameter]:
    """The values of `named_parameters`, without the cost of names. Training does this each step."""
    seen: dict[int, object] = {id(None): None}
    pending = [root]
    while pending:
        module = pending.pop()
        if id(module) not in seen:
            if module.__class__.named_modules is not Module.named_modules:
                yield from (each for _, each in root.named_parameters() if id(each) not in seen)
                return
            seen[id(module)] = module
            for parameter in module._parameters.values():
                if id(parameter) not in seen:
                    seen[id(parameter)] = parameter
                    yield parameter  # type: ignore[misc]
            pending += reversed(module._modules.values())


class Module:
    """A computation with parameters, buffers and submodules, which assignment registers."""

    dump_patches = False
    call_super_init = False
    _version = 1
    _compiled_call_impl = None

    training: bool
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if (args or kwargs) and not self.call_super_init:
            raise TypeError(f"{type(self).__name__}() takes no arguments, but got {args or kwargs}")
        self.__dict__.update(_empty_state())
        if self.call_super_init:
            super().__init__(*args, **kwargs)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        _C.install_module_shortcuts(cls)

    # Calling

    def _missing_forward(self, *input: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define forward()")

    forward: Callable[..., Any] = _missing_forward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call_impl(*args, **kwargs)

    _wrapped_call_impl = __call__

    def _call_impl(self, /, *args: Any, **kwargs: Any) -> Any:
        for owner in (self, for_all_modules):
            forward_hooks = owner._forward_pre_hooks or owner._forward_hooks
            if forward_hooks or owner._backward_pre_hooks or owner._backward_hooks:
                return _hooks.call(self, args, kwargs)
        return self.forward(*args, **kwargs)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Like `torch.compile`, leaves the module to run eagerly."""

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """`hook(module, args[, kwargs])` runs before `forward`, and may return new arguments."""
        options = [(self._forward_pre_hooks_with_kwargs, with_kwargs)]
        return _add_hook(self._forward_pre_hooks, hook, prepend, options)

    def register_forward_hook(
        self,
        hook: Hook,
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """`hook(module, args[, kwargs], output)` runs after `forward`, and may replace output."""
        return _hooks.add_forward(self, hook, prepend, with_kwargs, always_call)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """`hook(module, grad_output)` may return other gradients for the outputs."""
        return _add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """`hook(module, grad_input, grad_output)` may return other gradients for the inputs."""
        return _hooks.add_backward(self, hook, prepend, is_full=True)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """Deprecated: the hook sees the gradients of the module's last op only."""
        return _hooks.add_backward(self, hook, prepend=False, is_full=False)

    # Members

    def __getattr__(self, name: str) -> Any:
        state = self.__dict__
        for registry in _REGISTRIES:
            if name in state.get(registry, ()):
                return state[registry][name]
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        state = self.__dict__
        if isinstance(value, Tensor) and isinstance(value, Parameter):
            _free_name(self, name, keep="_parameters")
            self.register_parameter(name, value)
        elif name in state.get("_parameters", ()):
            _check_kind(name, value, Parameter)
            self.register_parameter(name, value)
        elif isinstance(value, Module):
            _free_name(self, name, keep="_modules")
            _enter(self, "_modules", name, value)
        elif name in state.get("_modules", ()):
            _check_kind(name, value, Module)
            _enter(self, "_modules", name, value)
        elif isinstance(value, Tensor) and isinstance(value, Buffer):
            self.register_buffer(name, value, value.persistent)
        elif name in state.get("_buffers", ()):
            _check_kind(name, value, Tensor)
            if name in self._non_persistent_buffers_set:
                self.register_buffer(name, value, False)
            else:
                self.register_buffer(name, value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        for registry in _REGISTRIES:
            if name in self.__dict__.get(registry, ()):
                del self.__dict__[registry][name]
                self._non_persistent_buffers_set.discard(name)
                return
        super().__delattr__(name)

    def __dir__(self) -> list[str]:
        members = (name for registry in _REGISTRIES for name in self.__dict__[registry])
        return sorted(name for name in {*super().__dir__(), *members} if not name[0].isdigit())

    def __getstate__(self) -> dict[str, Any]:
        return dict(self.__dict__)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(_empty_state() | state)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        _check_new_member(self, "_parameters", name, param, Parameter)
        if param is None:
            self._parameters[name] = None
        elif param.grad_fn is not None:
            raise ValueError(f"parameter '{name}' must be a leaf, but is the result of an op")
        else:
            _enter(self, "_parameters", name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        _check_new_member(self, "_buffers", name, tensor, Tensor)
        _enter(self, "_buffers", name, tensor)
        transient = self._non_persistent_buffers_set
        (transient.discard if persistent else transient.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        _check_new_member(self, "_modules", name, module, Module)
        _enter(self, "_modules", name, module)

    def register_module(self, name: str, module: Module | None) -> None:
        self.add_module(name, module)

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path; the empty path is this module."""
        module = self
        for name in target.split(".") if target else ():
            parent, module = module, getattr(module, name)
            if not isinstance(module, Module):
                raise AttributeError(f"'{name}' of {parent._get_name()} is not a module")
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Puts `module` at a dotted path. With `strict`, one must be there already."""
        if not target or not isinstance(module, Module):
            raise ValueError(f"cannot put a {type(module).__name__} at the path {target!r}")
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent.get_submodule(name)
        setattr(parent, name, module)

    def get_parameter(self, target: str) -> Parameter:
        path, _, name = target.rpartition(".")
        found = getattr(self.get_submodule(path), name)
        if not isinstance(found, Parameter):
            raise AttributeError(f"'{target}' is not a parameter")
        return found

    def get_buffer(self, target: str) -> Tensor:
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        if name not in owner._buffers:
            raise AttributeError(f"'{target}' is not a buffer")
        return getattr(owner, name)

    # Traversal

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, parents first."""
        seen = set() if memo is None else memo
        if self in seen:
            return
        if remove_duplicate:
            seen.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                path = f"{prefix}.{name}" if prefix else name
                yield from child.named_modules(seen, path, remove_duplicate)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def named_children(self) -> Iterator[tuple[str, Module]]:
        seen = {id(None)}
        for name, child in self._modules.items():
            if id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def _named_members(
        self,
        get_members_fn: Callable[[Module], Iterable[tuple[str, Any]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        owners: Iterable[tuple[str, Module]] = [(prefix, self)]
        if recurse:
            owners = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate)
        seen = {}  # The values keep the ids from being reused.
        for path, owner in owners:
            for name, member in get_members_fn(owner):
                if member is not None and id(member) not in seen:
                    if remove_duplicate:
                        seen[id(member)] = member
                    yield (f"{path}.{name}" if path else name), member

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named_members(
            lambda owner: owner._parameters.items(), prefix, recurse, remove_duplicate
        )

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        if recurse and getattr(self.named_parameters, "__func__", None) is Module.named_parameters:
            return _all_parameters(self)
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named_members(
            lambda owner: owner._buffers.items(), prefix, recurse, remove_duplicate
        )

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Calls `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Training

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ValueError(f"the training mode must be a bool, but is {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(self.parameters(), set_to_none)

    # Conversion

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for child in self.children() if recurse else ():
            child._apply(fn)
        for name, parameter in self._parameters.items():
            if parameter is not None:
                self._parameters[name] = _converted(parameter, fn)
        for name, buffer in self._buffers.items():
            if buffer is not None:
                self._buffers[name] = fn(buffer)
        return self

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Takes the arguments of `Tensor.to`. Integer tensors move, but keep their dtype."""
        device, dtype, non_blocking, memory_format = parse_to(*args, **kwargs)
        if dtype is not None and not (dtype.is_floating_point or dtype.is_complex):
            raise TypeError(f"Module.to takes a floating-point or complex dtype, but got {dtype}")

        def convert(tensor: Tensor) -> Tensor:
            is_inexact = tensor.is_floating_point() or tensor.is_complex()
            layout = memory_format if tensor.ndim in (4, 5) else None
            return tensor.to(
                device=device or tensor.device,
                dtype=dtype if dtype is not None and is_inexact else tensor.dtype,
                non_blocking=non_blocking,
                memory_format=layout or rushlight.preserve_format,
            )

        return self._apply(convert)

    def to_empty(self, *, device: Any, recurse: bool = True) -> Self:
        """Moves to `device` without the values."""
        return self._apply(lambda tensor: rushlight.empty_like(tensor, device=device), recurse)

    def cuda(self, device: Any = None) -> Self:
        return self._apply(lambda tensor: tensor.cuda(device))

    def cpu(self) -> Self:
        return self._apply(lambda tensor: tensor.cpu())

    def type(self, dst_type: Any) -> Self:
        return self._apply(lambda tensor: tensor.type(dst_type))

    def _cast_floats(self, dtype: rushlight.dtype) -> Self:
        return self._apply(
            lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor
        )

    def float(self) -> Self:
        return self._cast_floats(rushlight.float32)

    def double(self) -> Self:
        return self._cast_floats(rushlight.float64)

    def half(self) -> Self:
        return self._cast_floats(rushlight.float16)

    def bfloat16(self) -> Self:
        return self._cast_floats(rushlight.bfloat16)

    def share_memory(self) -> Self:
        return self._apply(lambda tensor: tensor.share_memory_())

    # Saving and loading

    def get_extra_state(self) -> Any:
        """A subclass overrides this and `set_extra_state` to save more than tensors."""
        raise RuntimeError(f"{self._get_name()} does not override get_extra_state()")

    def set_extra_state(self, state: Any) -> None:
        raise RuntimeError(f"{self._get_name()} does not override set_extra_state()")

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """`hook(module, prefix, keep_vars)` runs before the module's entries are made."""
        return _add_hook(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """`hook(module, state_dict, prefix, local_metadata)` may edit the state dict."""
        return _add_hook(self._state_dict_hooks, hook)

    _register_state_dict_hook = register_state_dict_post_hook

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """`hook` gets the module and the arguments of `_load_from_state_dict`, and runs first."""
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def _register_load_state_dict_pre_hook(
        self, hook: Hook, with_module: bool = False
    ) -> RemovableHandle:
        bound = _state.HookOfModule(hook, self) if with_module else hook
        return _add_hook(self._load_state_dict_pre_hooks, bound)

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """`hook(module, incompatible_keys)` may edit the lists of missing and unexpected keys."""
        return _add_hook(self._load_state_dict_post_hooks, hook)

    def _saved_tensors(self) -> dict[str, Tensor]:
        transient = self._non_persistent_buffers_set
        members = [*self._parameters.items(), *self._buffers.items()]
        return {name: x for name, x in members if x is not None and name not in transient}

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        for name, tensor in Module._saved_tensors(self).items():
            destination[prefix + name] = tensor if keep_vars or is_lazy(tensor) else tensor.detach()
        if self.__class__.get_extra_state is not Module.get_extra_state:
            destination[prefix + _EXTRA_STATE_KEY_SUFFIX] = self.get_extra_state()

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> Any:
        """Parameters and persistent buffers by dotted name. They share memory with the module."""
        entries: Any = destination
        if entries is None:
            entries = OrderedDict()
            entries._metadata = OrderedDict()
        notes = {"version": self._version}
        if hasattr(entries, "_metadata"):
            entries._metadata[prefix[:-1]] = notes
        for hook in self._state_dict_pre_hooks.values():
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(entries, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(
                    destination=entries, prefix=f"{prefix}{name}.", keep_vars=keep_vars
                )
        for hook in self._state_dict_hooks.values():
            if (replacement := hook(self, entries, prefix, notes)) is not None:
                entries = replacement
        return entries

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Loads this module's own entries. Subclasses override it to read older layouts."""
        reports = (missing_keys, unexpected_keys, error_msgs)
        for hook in self._load_state_dict_pre_hooks.values():
            hook(state_dict, prefix, local_metadata, strict, *reports)
        names = list(Module._saved_tensors(self))
        if self.__class__.set_extra_state is not Module.set_extra_state:
            names.append(_EXTRA_STATE_KEY_SUFFIX)
        assign = local_metadata.get("assign_to_params_buffers", False)
        for name in names:
            if (key := prefix + name) not in state_dict:
                missing_keys += [key] if strict else []
            elif name == _EXTRA_STATE_KEY_SUFFIX:
                self.set_extra_state(state_dict[key])
            elif problem := _state.load_tensor(self, name, key, state_dict[key], assign):
                error_msgs.append(problem)
        for key in state_dict if strict else ():
            if key.startswith(prefix):
                name, is_deeper, _ = key.removeprefix(prefix).partition(".")
                if name not in (self._modules if is_deeper else names):
                    unexpected_keys.append(key)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        """Copies the values in or, with `assign`, adopts the tensors themselves."""
        return _state.load_tree(self, state_dict, strict, assign)

    # Printing

    def _get_name(self) -> str:
        return self.__class__.__name__

    def extra_repr(self) -> str:
        """The settings that `repr` shows."""
        return ""

    def __repr__(self) -> str:
        return outline(self, [f"({name}): {child!r}" for name, child in self._modules.items()])


def outline(module: Module, children: list[str]) -> str:
    """The printed form of a module, given that of each child."""
    settings = module.extra_repr()
    body = "\n".join([settings, *children] if settings else children)
    if children or "\n" in settings:
        body = _addindent("\n" + body, 2) + "\n"
    return f"{module._get_name()}({body})"


# Calls without hooks and the look-up of members run in C++, for as long as a class keeps the
# methods above that they stand for.
_C.define_module_shortcuts(Module, for_all_modules)
_C.install_module_shortcuts(Module)

"""Weights that are computed, at each use, from other parameters."""

from __future__ import annotations

import copy
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from rushlight import Tensor, no_grad
from rushlight.nn.modules.container import ModuleDict, ModuleList
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter


def _register(module: Module, name: str, tensor: Tensor) -> None:
    if isinstance(tensor, Parameter):
        module.register_parameter(name, tensor)
    else:
        module.register_buffer(name, tensor)


def _in_role_of(model: Tensor, value: Tensor) -> Tensor:
    return Parameter(value, model.requires_grad) if isinstance(model, Parameter) else value.detach()


def _inverted(step: Module, value: Any) -> Any:
    """For a first value only, a step that cannot be inverted counts as the identity."""
    with suppress(NotImplementedError):
        return step.right_inverse(value) if hasattr(step, "right_inverse") else value
    return value


def _tensor_named(module: Module, name: str) -> Tensor:
    found = getattr(module, name, None)
    if not isinstance(found, Tensor):
        raise ValueError(f"{module._get_name()} has no tensor named '{name}'")
    return found


class _Cache(threading.local):
    weights: dict[Module, Tensor] | None = None


_cache = _Cache()


@contextmanager
def cached() -> Iterator[None]:
    """Within a `with` statement, each weight is computed only at its first use."""
    outer = _cache.weights
    _cache.weights = {} if outer is None else outer
    try:
        yield
    finally:
        _cache.weights = outer


def _computed(steps: Module) -> Tensor:
    if (weights := _cache.weights) is None:
        return steps()
    if steps not in weights:
        weights[steps] = steps()
    return weights[steps]


class ParametrizationList(ModuleList):
    """Holds `original`, or `original0`, `original1` and so on, and the steps applied to them."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        super().__init__(modules)
        self.unsafe = unsafe
        parts = self._parts_of(original)
        self.is_tensor = isinstance(parts, Tensor)
        self.ntensors = 1 if self.is_tensor else len(parts)
        if self.is_tensor:  # The same object, which an optimiser may hold.
            original.data = parts
            _register(self, "original", original)
        else:
            for name, part in zip(self._names(), parts):
                _register(self, name, _in_role_of(original, part))

    @no_grad()
    def _parts_of(self, value: Tensor) -> Any:
        for step in reversed(list(self)):
            value = _inverted(step, value)
        return value

    def _names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{i}" for i in range(self.ntensors)]

    def right_inverse(self, value: Tensor) -> None:
        """Sets the originals so that they give `value`."""
        if not all(hasattr(step, "right_inverse") for step in self):
            raise RuntimeError("a weight can be assigned only if each step has a right_inverse")
        parts: Any = value
        with no_grad():
            for step in reversed(list(self)):
                parts = step.right_inverse(parts)
        parts = [parts] if isinstance(parts, Tensor) else list(parts)
        originals = [getattr(self, name) for name in self._names()]
        if [part.dtype for part in parts] != [original.dtype for original in originals]:
            raise ValueError("right_inverse must keep the number and the dtypes of the originals")
        for original, part in zip(originals, parts):
            original.data = part

    def forward(self) -> Tensor:
        values = [getattr(self, name) for name in self._names()]
        for step in self:
            values = [step(*values)]
        return values[0]


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    table = module._modules.get("parametrizations") or ()
    return len(table) > 0 if tensor_name is None else tensor_name in table


def _give_own_class(module: Module) -> None:
    """The computed weights are properties, which must not appear on other modules."""

    def __getstate__(self: Module) -> NoReturn:
        raise RuntimeError("a parametrized module cannot be pickled; save its state_dict()")

    def __deepcopy__(self: Module, memo: dict[int, Any]) -> Module:
        own = type(self)
        twin: Module = object.__new__(type(own.__name__, own.__bases__, dict(vars(own))))
        memo[id(self)] = twin
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    members: dict[str, Any] = {"__getstate__": __getstate__}
    if not hasattr(module, "__deepcopy__"):
        members["__deepcopy__"] = __deepcopy__
    module.__class__ = type(f"Parametrized{type(module).__name__}", (type(module),), members)
    module.parametrizations = ModuleDict()


def register_parametrization(
    module: Module, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> Module:
    """From now on `module.<tensor_name>` is `parametrization` of what it was."""
    before = _tensor_named(module, tensor_name)
    parametrization.train(module.training)
    if not unsafe:
        with no_grad():
            parts = _inverted(parametrization, before)
            after = parametrization(*[parts] if isinstance(parts, Tensor) else parts)
        if (after.shape, after.dtype) != (before.shape, before.dtype):
            raise ValueError(
                f"the parametrization turns {before.dtype} {list(before.shape)} into {after.dtype} "
                f"{list(after.shape)}; pass unsafe=True if that is meant"
            )
    if is_parametrized(module, tensor_name):
        module.parametrizations[tensor_name].append(parametrization)
        return module

    steps = ParametrizationList([parametrization], before, unsafe)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        _give_own_class(module)
    module.parametrizations[tensor_name] = steps
    computed = property(
        lambda self: _computed(self.parametrizations[tensor_name]),
        lambda self, value: self.parametrizations[tensor_name].right_inverse(value),
    )
    setattr(type(module), tensor_name, computed)
    return module


def remove_parametrizations(
    module: Module, tensor_name: str, leave_parametrized: bool = True
) -> Module:
    """Makes the weight a plain one again, with its computed value or else its original one."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"'{tensor_name}' of {module._get_name()} is not parametrized")
    steps = module.parametrizations[tensor_name]
    if not (steps.is_tensor or leave_parametrized):
        raise ValueError(f"'{tensor_name}' has several originals, so it cannot go back to one")
    with no_grad():
        value = steps() if leave_parametrized else steps.original
    delattr(type(module), tensor_name)
    del module.parametrizations[tensor_name]
    if not is_parametrized(module):
        del module.parametrizations
        module.__class__ = type(module).__bases__[0]
    if steps.is_tensor:
        steps.original.data = value
        _register(module, tensor_name, steps.original)
    else:
        _register(module, tensor_name, _in_role_of(steps.original0, value))
    return module


def type_before_parametrizations(module: Module) -> type:
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def transfer_parametrizations_and_params(
    from_module: Module, to_module: Module, tensor_name: str | None = None
) -> Module:
    """Makes `to_module` share the steps and the originals of one weight, or of all."""
    if not is_parametrized(from_module):
        return to_module
    for name in list(from_module.parametrizations) if tensor_name is None else [tensor_name]:
        source = from_module.parametrizations[name]
        if not hasattr(to_module, name):
            to_module.register_parameter(name, Parameter(source().detach()))
        for step in source:
            register_parametrization(to_module, name, step)
        for original in source._names():
            setattr(to_module.parametrizations[name], original, getattr(source, original))
    return to_module

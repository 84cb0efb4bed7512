"""Lists and dictionaries whose items are registered."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from itertools import groupby
from typing import Any, Self, SupportsIndex

from rushlight import Tensor
from rushlight.nn.modules.module import Module, _enter, outline
from rushlight.nn.parameter import Parameter

__all__ = ["Container", "ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]


def _position(index: SupportsIndex, length: int) -> int:
    position = operator.index(index)
    if not -length <= position < length:
        raise IndexError(f"index {position} is out of range for {length} items")
    return position % length


def _pairs(items: Any) -> Iterable[tuple[str, Any]]:
    return items.items() if isinstance(items, (Mapping, ModuleDict, ParameterDict)) else items


def _check_module(item: object) -> None:
    if item is not None and not isinstance(item, Module):
        raise TypeError(f"only modules can be added, but got a {type(item).__name__}")


class _ModuleSequence(Module):
    """Submodules that are reached by position."""

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Module]:
        return iter(self._modules.values())

    def _name_at(self, index: SupportsIndex) -> str:
        return list(self._modules)[_position(index, len(self._modules))]

    def __setitem__(self, idx: SupportsIndex, module: Module) -> None:
        setattr(self, self._name_at(idx), module)

    def _renumber(self, modules: list[Module]) -> None:
        self._modules = {str(position): module for position, module in enumerate(modules)}

    def __delitem__(self, idx: SupportsIndex | slice) -> None:
        modules = list(self._modules.values())
        del modules[idx]
        self._renumber(modules)

    def __iadd__(self, modules: Iterable[Module]) -> Self:
        return self.extend(modules)

    def append(self, module: Module) -> Self:
        return self.extend([module])

    def extend(self, modules: Iterable[Module]) -> Self:
        for module in list(modules):
            _check_module(module)
            _enter(self, "_modules", str(len(self._modules)), module)
        return self

    def insert(self, index: int, module: Module) -> Self:
        _check_module(module)
        modules = list(self._modules.values())
        if not -len(modules) <= index <= len(modules):
            raise IndexError(f"cannot insert at {index} among {len(modules)} items")
        modules.insert(index, module)
        self._renumber(modules)
        return self

    def __getitem__(self, idx: SupportsIndex | slice) -> Any:
        return self._slice(idx) if isinstance(idx, slice) else self._modules[self._name_at(idx)]

    def _slice(self, part: slice) -> Self:
        raise NotImplementedError

    def pop(self, key: int | slice) -> Any:
        removed = self[key]
        del self[key]
        return removed


class Sequential(_ModuleSequence):
    """Feeds each module the output of the one before."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        is_named = len(args) == 1 and isinstance(args[0], OrderedDict)
        for name, module in args[0].items() if is_named else enumerate(args):
            self.add_module(str(name), module)

    def _slice(self, part: slice) -> Self:
        return type(self)(OrderedDict(list(self._modules.items())[part]))

    def __add__(self, other: Sequential) -> Sequential:
        if not isinstance(other, Sequential):
            raise ValueError(f"cannot add a {type(other).__name__} to a Sequential")
        return Sequential(*self, *other)

    def __mul__(self, other: int) -> Sequential:
        if operator.index(other) <= 0:
            raise ValueError(f"a Sequential cannot be repeated {other} times")
        return Sequential(*list(self) * other)

    __rmul__ = __mul__

    def __imul__(self, other: int) -> Self:
        return self.extend(list(self * other)[len(self) :])

    def forward(self, input: Any) -> Any:
        for step in self:
            input = step(input)
        return input


class ModuleList(_ModuleSequence):
    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.extend(modules)

    def _slice(self, part: slice) -> Self:
        return type(self)(list(self._modules.values())[part])

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def __repr__(self) -> str:
        """Shows a run of equal layers once."""
        lines, first = [], 0
        for text, run in groupby(map(repr, self)):
            count = len(list(run))
            label = f"({first}):" if count == 1 else f"({first}-{first + count - 1}): {count} x"
            lines.append(f"{label} {text}")
            first += count
        return outline(self, lines)


class ModuleDict(Module):
    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        if modules is not None:
            self.update(modules)

    def __getitem__(self, key: str) -> Module:
        return self._modules[key]

    def __setitem__(self, key: str, module: Module) -> None:
        self.add_module(key, module)

    def __delitem__(self, key: str) -> None:
        del self._modules[key]

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)

    def __contains__(self, key: str) -> bool:
        return key in self._modules

    def clear(self) -> None:
        self._modules.clear()

    def pop(self, key: str) -> Module:
        return self._modules.pop(key)

    def keys(self) -> KeysView[str]:
        return self._modules.keys()

    def values(self) -> ValuesView[Module]:
        return self._modules.values()

    def items(self) -> ItemsView[str, Module]:
        return self._modules.items()

    def update(self, modules: Any) -> None:
        for key, module in _pairs(modules):
            self[key] = module


def _as_member(item: Any) -> Any:
    return Parameter(item) if isinstance(item, Tensor) and not isinstance(item, Parameter) else item


def _summary(items: Iterable[tuple[object, Any]], kind_of: Callable[[Tensor], object]) -> str:
    def describe(item: Any) -> str:
        if not isinstance(item, Tensor):
            return f"Object of type: {type(item).__name__}"
        size = "x".join(map(str, item.shape))
        place = f" ({item.device})" if item.is_cuda else ""
        role = "Parameter" if isinstance(item, Parameter) else "Tensor"
        return f"{role} containing: [{kind_of(item)} of size {size}{place}]"

    return "\n".join(f"  ({key}): {describe(item)}" for key, item in items)


class ParameterList(Module):
    """A list in which tensors become parameters."""

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self._size = 0
        if values is not None:
            self.extend(values)

    def __getitem__(self, idx: SupportsIndex | slice) -> Any:
        if isinstance(idx, slice):
            return type(self)(list(self)[idx])
        return getattr(self, str(_position(idx, self._size)))

    def __setitem__(self, idx: SupportsIndex, param: Any) -> None:
        setattr(self, str(_position(idx, self._size)), _as_member(param))

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(self._size))

    def __iadd__(self, parameters: Iterable[Any]) -> Self:
        return self.extend(parameters)

    def append(self, value: Any) -> Self:
        setattr(self, str(self._size), _as_member(value))
        self._size += 1
        return self

    def extend(self, values: Iterable[Any]) -> Self:
        if isinstance(values, Tensor):
            raise TypeError("ParameterList takes a collection of tensors, not one tensor")
        for value in list(values):
            self.append(value)
        return self

    def extra_repr(self) -> str:
        return _summary(enumerate(self), lambda tensor: tensor.dtype)


class ParameterDict(Module):
    """A dictionary in which tensors become parameters. The keys of a plain dict are sorted."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self._keys: dict[str, None] = {}
        if parameters is not None:
            self.update(parameters)

    def __getitem__(self, key: str) -> Any:
        return getattr(self, key)

    def __setitem__(self, key: str, value: Any) -> None:
        setattr(self, key, _as_member(value))
        self._keys[key] = None

    def __delitem__(self, key: str) -> None:
        del self._keys[key]
        delattr(self, key)

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._keys)

    def __contains__(self, key: str) -> bool:
        return key in self._keys

    def __or__(self, other: Any) -> ParameterDict:
        return self.copy().__ior__(other)

    def __ior__(self, other: Any) -> Self:
        self.update(other)
        return self

    def copy(self) -> ParameterDict:
        return ParameterDict(list(self.items()))

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def pop(self, key: str) -> Any:
        removed = self[key]
        del self[key]
        return removed

    def popitem(self) -> tuple[str, Any]:
        key = self._keys.copy().popitem()[0]
        return key, self.pop(key)

    def clear(self) -> None:
        for key in list(self):
            del self[key]

    def fromkeys(self, keys: Iterable[str], default: Any = None) -> ParameterDict:
        return ParameterDict([(key, default) for key in keys])

    def keys(self) -> KeysView[str]:
        return self._keys.keys()

    def values(self) -> Iterator[Any]:
        return map(self.__getitem__, self._keys)

    def items(self) -> Iterator[tuple[str, Any]]:
        return zip(self._keys, self.values())

    def update(self, parameters: Any) -> None:
        pairs = _pairs(parameters)
        if isinstance(parameters, Mapping) and not isinstance(parameters, OrderedDict):
            pairs = sorted(pairs, key=operator.itemgetter(0))
        for key, value in pairs:
            self[key] = value

    def extra_repr(self) -> str:
        return _summary(self.items(), lambda tensor: tensor.type())


class Container(Module):
    """Deprecated: a module with the given children."""

    def __init__(self, **kwargs: Module) -> None:
        super().__init__()
        for name in kwargs:
            self.add_module(name, kwargs[name])

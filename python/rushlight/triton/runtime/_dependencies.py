"""The globals and closure cells that a function names."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

Read = tuple[object, str, object]


def is_ours(module_name: object) -> bool:
    return str(module_name).partition(".")[0] == "rushlight"


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def named_values(fn: Any) -> Iterator[Read]:
    """(dict or cell, name, value) for all that `fn` may read, in its module or those it names."""
    names = dict.fromkeys(_names(fn.__code__))
    reads: list[Read] = [
        (fn.__globals__, name, fn.__globals__[name]) for name in names if name in fn.__globals__
    ]
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        with suppress(ValueError):  # The cell is empty.
            reads.append((cell, name, cell.cell_contents))
    yield from reads
    for _, _, module in reads:
        if isinstance(module, ModuleType) and not is_ours(module.__name__):
            yield from (
                (vars(module), name, vars(module)[name]) for name in names if name in vars(module)
            )


class Reads:
    """Those on which one translation depends."""

    def __init__(self) -> None:
        self.found: dict[tuple[int, str], Read] = {}

    def add(self, holder: object, name: str, value: Any) -> None:
        self.found[id(holder), name] = holder, name, value

    def lookup(self, fn: Any, name: str) -> Any:
        """A name that is not local to `fn`. Raises KeyError if it is not defined."""
        if name in fn.__code__.co_freevars:
            holder = fn.__closure__[fn.__code__.co_freevars.index(name)]
            value = holder.cell_contents
        else:
            holder = fn.__globals__
            value = holder[name]
        self.add(holder, name, value)
        return value

    def add_function(self, function: Any) -> None:
        """For a function that runs as Python, unseen by the front end, and those that it names."""
        if isinstance(function, type):
            function = inspect.getattr_static(function, "__init__")
        function = getattr(function, "__func__", function)
        fn = getattr(function, "fn", function)
        if not isinstance(fn, FunctionType) or is_ours(fn.__module__):
            return
        for holder, name, value in named_values(fn):
            if (id(holder), name) not in self.found:
                self.add(holder, name, value)
                if getattr(value, "__globals__", None) is fn.__globals__:
                    self.add_function(value)

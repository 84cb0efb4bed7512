"""Unpickling a checkpoint's object, with our names for PyTorch's."""

from __future__ import annotations

import pickle
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any, NoReturn

import rushlight
from rushlight.serialization import _allowed, _numpy
from rushlight.serialization._format import renamed
from rushlight.serialization._limits import Limited

# What instructions raise when they are given the wrong operands.
_SYMPTOMS = (
    AttributeError,
    EOFError,
    LookupError,
    OverflowError,
    TypeError,
    ValueError,
    struct.error,
)


class _Instructions(dict[int, Any]):
    def __missing__(self, code: int) -> NoReturn:
        raise pickle.UnpicklingError(f"the checkpoint is damaged: {code:#x} is no instruction")


class _Restricted(Limited):
    def find_class(self, module: str, name: str) -> Any:
        path = _allowed.path_of(module, name)
        if (found := _allowed.added(path)) is not None:
            return found
        if path in _numpy.STAND_INS:
            return _numpy.STAND_INS[path]
        if not _allowed.is_built_in(path):
            raise pickle.UnpicklingError(
                f"the checkpoint names {path}, which could run code. If you trust it, pass it to "
                "torch.serialization.add_safe_globals, or load with weights_only=False."
            )
        return super().find_class(renamed(path.rpartition(".")[0], "torch", "rushlight"), name)

    def load_build(self) -> None:
        target, state = self.stack[-2:]
        if isinstance(target, type) or hasattr(target, "__code__"):
            raise pickle.UnpicklingError("the checkpoint tries to alter a class or a function")
        if _allowed.added("numpy.dtype") is None:
            self.stack[-1] = _numpy.checked_state(target, state)
        super().load_build()  # type: ignore[misc]

    dispatch = _Instructions({**Limited.dispatch, pickle.BUILD[0]: load_build})

    def load(self) -> Any:
        try:
            return super().load()
        except _SYMPTOMS as error:
            message = f"the checkpoint is truncated or damaged: {error!r}"
            raise pickle.UnpicklingError(message) from error


def _renaming(base: Any) -> Any:
    class Unpickler(base):
        def find_class(self, module: str, name: str) -> Any:
            # Where PyTorch keeps the ops that are public in `torch` and in `nn.functional`.
            if (module, name) == ("torch._C", "_VariableFunctionsClass"):
                return rushlight
            module = "torch.nn.functional" if module == "torch._C._nn" else module
            return super().find_class(renamed(module, "torch", "rushlight"), name)

    return Unpickler


@dataclass
class Unpickling:
    module: Any  # Like `pickle`; None restricts loading to what `_allowed` lists.
    options: dict[str, Any]

    def load(self, file: IO[bytes], resolve: Callable[[Any], Any]) -> Any:
        """`resolve` gives the storage for a reference to one."""
        base: Any = _Restricted if self.module is None else _renaming(self.module.Unpickler)
        kind: Any = type("Unpickler", (base,), {"persistent_load": staticmethod(resolve)})
        try:
            return kind(file, **{"encoding": "utf-8", **self.options}).load()
        finally:
            del kind.persistent_load  # A class is a cycle, and this leads to every storage.

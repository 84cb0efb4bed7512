"""The classes and functions that a checkpoint may name when it is not trusted."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from rushlight import _C
from rushlight.serialization._format import renamed
from rushlight.storage import STORAGE_CLASSES

_NAMES = {
    "_codecs": "encode",
    "builtins": "bytearray bytes complex set",
    "collections": "Counter OrderedDict",
    "torch": " ".join(
        ["Size Tensor device", *_C.dtypes, *(kind.__name__ for kind in STORAGE_CLASSES.values())]
    ),
    "torch._tensor": "_rebuild_from_type_v2",
    "torch._utils": """
        _rebuild_meta_tensor_no_storage _rebuild_parameter _rebuild_parameter_with_state
        _rebuild_tensor _rebuild_tensor_v2 _rebuild_tensor_v3
    """,
    "torch.nn.parameter": "Parameter",
    "torch.serialization": "_get_layout",
    "torch.storage": "UntypedStorage",
}
_BUILT_IN = {f"{module}.{name}" for module, names in _NAMES.items() for name in names.split()}

# By the name that a pickle gives, each as it was added: an object, or a pair of it and a name.
_added: dict[str, Any] = {}


def path_of(module: str, name: str) -> str:
    """Protocol 2 writes the built-ins under their module's name in Python 2."""
    return f"{'builtins' if module == '__builtin__' else module}.{name}"


def is_built_in(name: str) -> bool:
    return name in _BUILT_IN


def added(name: str) -> Any:
    """What the user has allowed under `name`, or None."""
    entry = _added.get(name)
    return entry[0] if isinstance(entry, tuple) else entry


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    for entry in safe_globals:
        if isinstance(entry, tuple):
            _added[entry[1]] = entry
        else:
            _added[f"{renamed(entry.__module__, 'rushlight', 'torch')}.{entry.__qualname__}"] = (
                entry
            )


def get_safe_globals() -> list[Any]:
    return list(_added.values())


def clear_safe_globals() -> None:
    _added.clear()


@contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """`add_safe_globals` for the length of a `with` statement."""
    outer = dict(_added)
    add_safe_globals(safe_globals)
    try:
        yield
    finally:
        _added.clear()
        _added.update(outer)

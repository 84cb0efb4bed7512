"""`torch.ops`: operators by namespace and name."""

from __future__ import annotations

from typing import Any

from rushlight import _C

# For each namespace, its operators. `library` adds users' own.
registry: dict[str, dict[str, Any]] = {"aten": _C.operators}


class _OpNamespace:
    def __init__(self, name: str) -> None:
        self.name = name

    def __getattr__(self, operator: str) -> Any:
        namespace = vars(self).get("name", "")
        if operator not in registry.get(namespace, ()):
            raise AttributeError(f"there is no operator {namespace}::{operator}")
        return registry[namespace][operator]

    def __dir__(self) -> list[str]:
        return list(registry.get(self.name, ()))


class _Ops:
    """A namespace may be named before it has operators, so that libraries can probe for them."""

    def __getattr__(self, namespace: str) -> _OpNamespace:
        if namespace.startswith("__"):
            raise AttributeError(namespace)
        return vars(self).setdefault(namespace, _OpNamespace(namespace))

    def __dir__(self) -> list[str]:
        return [*registry, "load_library"]

    def load_library(self, path: object) -> None:
        raise OSError(f"cannot load {path}: it needs libtorch, which rushlight does not provide")


ops = _Ops()

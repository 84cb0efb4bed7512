"""Loading of submodules and rarely used names at their first use."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_INCIDENTAL = ("annotations", "sys", "torch", "TYPE_CHECKING")


def lazy_attributes(
    package: str,
    submodules: str,
    exports: dict[str, str] | None = None,
    otherwise: Callable[[str], object] | None = None,
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of `package`.

    `submodules` lists, between spaces, the ones that are reachable without an import statement.
    `exports` maps a submodule to the names that the package takes from it; one that starts with a
    dot is a module of `rushlight` itself. `otherwise` is asked for any other public name, and may
    give None.
    """
    namespace = vars(sys.modules[package])
    children = submodules.split()
    homes = {name: home for home, names in (exports or {}).items() for name in names.split()}

    def load(child: str) -> Any:
        name = f"rushlight{child}" if child.startswith(".") else f"{package}.{child}"
        __import__(name)
        return sys.modules[name]

    def __getattr__(name: str) -> Any:
        if name in homes:
            return namespace.setdefault(name, getattr(load(homes[name]), name))
        if name in children:
            return load(name)
        if name == "__all__":
            return [each for each in __dir__() if each[0] != "_" and each not in _INCIDENTAL]
        if otherwise and not name.startswith("_") and (found := otherwise(name)) is not None:
            return found
        raise AttributeError(f"module '{package}' has no attribute '{name}'", name=name)

    def __dir__() -> list[str]:
        return sorted({*namespace, *children, *homes})

    return __getattr__, __dir__

"""Finds plug-ins by their entry points, when a program first names one."""

from __future__ import annotations

import atexit
import os
import sys
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import PathFinder

import rushlight
from rushlight import _C, _plugins

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.metadata import EntryPoint
    from types import ModuleType

GROUP = "rushlight.backends"


def installed() -> dict[str, dict[str, EntryPoint]]:
    """The entry points of each name, by the package that has them."""
    return _installed(tuple(sys.path))


@lru_cache(maxsize=1)
def _installed(path: tuple[str, ...]) -> dict[str, dict[str, EntryPoint]]:
    from importlib.metadata import distributions

    found: dict[str, dict[str, EntryPoint]] = {}
    for package in distributions():
        try:
            for point in package.entry_points.select(group=GROUP):
                found.setdefault(point.name, {}).setdefault(package.name, point)
        except (OSError, TypeError, ValueError):
            continue  # One damaged record must not hide the others.
    return found


@lru_cache(maxsize=1)
def _declarations(path: tuple[str, ...]) -> str | None:
    """The texts of the lists of entry points that mention GROUP. None if not all are in folders."""
    for finder in sys.meta_path:
        is_known = finder is PathFinder or type(finder).__module__ == "_rushlight_redirect"
        if not is_known and hasattr(finder, "find_distributions"):
            return None
    texts = []
    for folder in path:
        try:
            records = [name for name in os.listdir(folder or ".") if name.lower().endswith("-info")]
        except FileNotFoundError:
            continue
        except (OSError, TypeError, ValueError):  # Such as an archive.
            return None
        for record in records:
            with (
                suppress(OSError),
                open(f"{folder or '.'}/{record}/entry_points.txt", "rb") as file,
            ):
                texts.append(file.read().decode(errors="replace"))
    return "".join(text for text in texts if GROUP in text)


def _is_installed(name: str) -> bool:
    """Most names are ruled out without `importlib.metadata`, which is slow to import."""
    texts = _declarations(tuple(sys.path))
    return (texts is None or name in texts) and name in installed()


def _could_name_a_device(name: str) -> bool:
    return name.isascii() and name.isidentifier() and name.islower() and name[0] != "_"


def _is_submodule(name: str) -> bool:
    return PathFinder.find_spec(f"rushlight.{name}", rushlight.__path__) is not None


def _check_name(name: str) -> None:
    from rushlight._plugins.module import DeviceModule

    if len(installed()[name]) > 1:
        raise RuntimeError("several packages give that name; uninstall all but one")
    if not _could_name_a_device(name):
        raise RuntimeError("a name has small letters, digits and '_', and starts with a letter")
    if name in _C.built_in_device_types():
        raise RuntimeError("that is the name of a built-in type of device")
    is_ours = isinstance(vars(rushlight).get(name), DeviceModule)
    if not is_ours and (name in dir(rushlight) or _is_submodule(name)):
        raise RuntimeError(f"torch.{name} exists already")


def load(name: str) -> None:
    """Adds the type of device `name`, if an installed plug-in has it."""
    if name in _C.plugin_device_types() or not _is_installed(name):
        return
    points = installed()[name]
    try:
        _check_name(name)
        [point] = points.values()
        library = point.load()
        if not isinstance(library, str | os.PathLike):
            raise RuntimeError(f"{point.value} must be the path of a library, but is {library!r}")
        # Importing the package may have named the device, or let another thread do so.
        if _C.add_plugin(name, os.path.abspath(library)):
            _plugins.apply_seed(name)
    except Exception as error:
        reason = error if type(error) is RuntimeError else f"{type(error).__name__}: {error}"
        raise RuntimeError(
            f"the plug-in '{name}' of {' and '.join(points)} cannot be used: {reason}"
        ) from error


def is_plugin(name: str) -> bool:
    """Loads it if so."""
    if name not in _C.built_in_device_types():
        load(name)
    return name in _C.plugin_device_types()


def device_module(name: str) -> ModuleType | None:
    """What `torch.<name>` is for an installed plug-in. This does not load it."""
    if not _could_name_a_device(name) or not _is_installed(name) or _is_submodule(name):
        return None
    from rushlight._plugins.module import DeviceModule

    module = sys.modules.setdefault(f"rushlight.{name}", DeviceModule(name))
    setattr(rushlight, name, module)
    return module


@atexit.register
def _finish_work() -> None:
    """A driver's threads may crash if they are still busy while its libraries are torn down."""
    for device in _plugins.open_devices():
        with suppress(Exception):
            _C.synchronize(device)

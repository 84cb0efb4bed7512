"""Adds what imports do not show: lazy modules, libraries, plug-ins, and kernels."""

from collections.abc import Iterator
from importlib.metadata import entry_points
from pathlib import Path
from types import CodeType
from typing import Any

from PyInstaller.lib.modulegraph.modulegraph import Script
from PyInstaller.utils.hooks import collect_data_files, collect_dynamic_libs, copy_metadata

from _rushlight_pyinstaller.graph import scripts

EXPORTED_KERNELS = "rushlight-kernels"  # rthooks/pyi_rth_rushlight.py looks for this name.


def _modules(package: Path) -> Iterator[str]:
    for file in sorted(package.rglob("*.py")):
        parts = file.relative_to(package).with_suffix("").parts
        if parts[0] not in ("cli", "__main__"):
            yield ".".join(("rushlight", *parts)).removesuffix(".__init__")


def _names_triton(code: CodeType) -> bool:
    return any("triton" in name.split(".") for name in code.co_names) or any(
        _names_triton(inner) for inner in code.co_consts if isinstance(inner, CodeType)
    )


def _keep_source_of_kernels(api: Any) -> None:
    """A kernel can be read from its bytecode too, but not every kernel."""
    for node in api.module_graph.nodes():
        if isinstance(node.code, CodeType) and _names_triton(node.code):
            if isinstance(node, Script):
                api.add_datas([(node.filename, ".")])
            else:
                api.set_module_collection_mode(node.identifier, "pyz+py")


def _add_plugins(api: Any) -> None:
    """Each one's whole package, and the record by which the app finds it."""
    for point in entry_points(group="rushlight.backends"):
        package = point.module.partition(".")[0]
        api.add_imports(point.module)
        api.add_binaries(collect_dynamic_libs(package, search_patterns=["*.so", "*.so.*"]))
        api.add_datas(collect_data_files(package))
        if point.dist is not None:
            api.add_datas(copy_metadata(point.dist.name))


def hook(api: Any) -> None:
    package = Path(api.__file__).parent
    api.add_imports(*_modules(package))
    api.add_binaries([(str(file), "rushlight") for file in package.glob("lib*.so*")])
    api.add_datas([(str(file), "rushlight") for file in package.glob("libdevice.*")])
    api.add_datas(copy_metadata("rushlight"))  # It holds the licences.
    _add_plugins(api)
    _keep_source_of_kernels(api)
    for script in scripts(api.module_graph):
        if (kernels := Path(script.filename).with_name(EXPORTED_KERNELS)).is_dir():
            api.add_datas([(str(kernels), EXPORTED_KERNELS)])

"""The `rushlight` command."""

import argparse
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import NoReturn

import _rushlight_redirect
import rushlight
from rushlight import _C
from rushlight._plugins import discovery

Rows = Iterator[tuple[str, str]]


def _run(arguments: Sequence[str]) -> NoReturn:
    # Becoming a new interpreter gives the script all of Python's own behaviour: its argv, sys.path,
    # tracebacks, signals and exit status.
    if not _rushlight_redirect.is_active():
        raise RuntimeError(
            "rushlight_redirect.pth did not run, so `import torch` cannot be redirected. "
            "Install rushlight into a site folder, such as that of a virtual environment."
        )
    os.execve(sys.executable, [sys.executable, *arguments], os.environ | {"USE_RUSHLIGHT": "1"})


def _size(count: int) -> str:
    for unit, scale in ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} bytes"


def _kernels(entries: int, size: int) -> str:
    return f"{entries} kernel{'' if entries == 1 else 's'}, {_size(size)}"


def _cache_rows() -> Rows:
    directory = _C.cache_directory()
    yield "cache", directory or "none; set RUSHLIGHT_CACHE_DIR"
    if directory:
        yield "cached", _kernels(*_C.cache_usage())
        yield "cache limit", _size(_C.cache_limit())


def _export_cache(folder: Path) -> str:
    files = [Path(file) for file in _C.cache_files()]
    if not files:
        raise RuntimeError("the cache holds no kernel to export; run your program first")
    folder.mkdir(parents=True, exist_ok=True)
    copies = [shutil.copyfile(file, folder / file.name) for file in files]
    return _kernels(len(copies), sum(copy.stat().st_size for copy in copies))


def _describe(device: str) -> str:
    chip = _C.chip(device)
    return f"{chip['name']}, {chip['architecture']}, {_size(chip['memory_bytes'])}"


def _gpu_rows() -> Rows:
    # Where there is no GPU, trying the first one tells why.
    for index in range(_C.device_count("cuda")) or [None]:
        device = "cuda" if index is None else f"cuda:{index}"
        try:
            yield device, _describe(device)
        except RuntimeError as error:
            yield device, f"unavailable: {error}"


def _plugin_rows() -> Rows:
    for name in discovery.installed():
        try:
            discovery.load(name)
            for index in range(_C.device_count(name) or 1):
                yield f"{name}:{index}", _describe(f"{name}:{index}")
        except RuntimeError as error:
            yield name, f"unavailable: {error}"


def _who_answers() -> str:
    if _rushlight_redirect.is_active() and _rushlight_redirect.is_redirected("torch"):
        return f"gives rushlight, as version {rushlight.__version__}"
    return "is not redirected; see `rushlight run`"


def _info_rows() -> Rows:
    yield "rushlight", f"{metadata.version('rushlight')} in {rushlight.__path__[0]}"
    yield "python", f"{sys.version.split()[0]} at {sys.executable}"
    yield "import torch", _who_answers()
    yield "cpu", _describe("cpu")
    yield "threads", str(rushlight.get_num_threads())
    yield from _gpu_rows()
    yield from _plugin_rows()
    yield from _cache_rows()


def _print(rows: Rows) -> None:
    for label, text in rows:
        print(f"{label:14}{text}")


def _add_compile_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("kernel", metavar="FILE:KERNEL", help="a Python file, which is imported, and a name in it")
    add("--emit", required=True, choices=["ir", "llvm", "asm", "ptx", "linalg"])
    add("-s", "--signature", default="", help="the arguments' types, such as '*fp32:16, i32'")
    add(
        "-D",
        "--constexpr",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="fixes a parameter to a Python expression",
    )
    add("--target", help="such as avx2 or sm_80; by default this CPU, or sm_90 for ptx")
    add("--config", type=int, default=0, help="which configuration of an autotuned kernel, from 0")
    add("--num-warps", type=int)
    add("--num-stages", type=int)
    add("-o", "--output", type=Path, help="a file to write, in place of the standard output")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rushlight", description="A small, fast drop-in for PyTorch."
    )
    parser.add_argument("--version", action="version", version=metadata.version("rushlight"))
    commands = parser.add_subparsers(dest="command", required=True)

    summary = "run a script with `import torch` giving rushlight, in its child processes too"
    run = commands.add_parser("run", help=summary, description=summary)
    run.add_argument("script", help="a file, or anything else that `python` takes, such as -m NAME")
    run.add_argument("arguments", nargs="*", default=[], help="passed on as they are")

    commands.add_parser("info", help="show the devices, instruction set, threads and cache")

    cache = commands.add_parser("cache", help="show, clear or export the compiled kernels")
    actions = cache.add_subparsers(dest="action")
    actions.add_parser("show", help="show the folder, contents and limit (the default)")
    actions.add_parser("clear", help="delete the cached kernels")
    export = actions.add_parser("export", help="copy the cached kernels, to ship them with an app")
    export.add_argument(
        "folder", nargs="?", type=Path, default="rushlight-kernels", help="default: %(default)s"
    )

    summary = "list the torch and triton names in your code that rushlight lacks"
    check = commands.add_parser("check", help=summary, description=summary)
    check.add_argument(
        "paths", nargs="+", type=Path, metavar="PATH", help="a script, a notebook or a folder"
    )

    summary = "print a Triton kernel as tile IR, LLVM IR, assembly, PTX or MLIR's Linalg"
    _add_compile_arguments(commands.add_parser("compile", help=summary, description=summary))

    summary = "score a device against the IR's interpreter and the CPU, and name what fails"
    conform = commands.add_parser("conform", help=summary, description=summary)
    conform.add_argument("device", help="such as opencl or cuda:1")
    conform.add_argument(
        "--only", action="append", default=[], metavar="GLOB", help="checks to run, such as 'op.*'"
    )
    conform.add_argument(
        "--timeout",
        type=float,
        default=300,
        metavar="SECONDS",
        help="for each check; default: %(default)s",
    )

    summary = "record torch and triton as installed here, so that pip and uv do not fetch them"
    substitute = commands.add_parser("substitute", help=summary, description=summary)
    substitute.add_argument("--undo", action="store_true", help="remove that record")
    return parser


def _execute(arguments: Sequence[str]) -> int:
    match arguments:
        # argparse would take the script's options for ours.
        case ["run", first, *_] if first not in ("-h", "--help"):
            _run(arguments[1:])
    options = _parser().parse_args(arguments)
    if options.command == "check":
        from rushlight.cli._check import check

        return check(options.paths)
    if options.command == "compile":
        from rushlight.cli._compile import compile_kernel

        return compile_kernel(options)
    if options.command == "conform":
        from rushlight.cli._conform import conform

        return conform(options.device, options.only, options.timeout)
    if options.command == "substitute":
        from rushlight.cli._substitute import substitute, undo

        for line in undo() if options.undo else substitute():
            print(line)
    elif options.command == "info":
        _print(_info_rows())
    elif options.action == "clear":
        print(f"Deleted {_kernels(*_C.clear_cache())}")
    elif options.action == "export":
        print(f"Exported {_export_cache(options.folder)} to {options.folder}")
    else:
        _print(_cache_rows())
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        return _execute(sys.argv[1:] if arguments is None else arguments)
    except (OSError, RuntimeError, ValueError) as error:
        print(f"rushlight: {error}", file=sys.stderr)
        return 1

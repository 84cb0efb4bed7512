"""Checks that each folder of the C++ source includes only the folders beneath it.

usage: check_layers.py SRC
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Lowest first.
LAYERS = (
    "base ir compiler runtime backends tensor autograd ops serving interop distributed api python"
).split()

# Others' headers that one folder keeps to itself.
CONFINED = {
    "llvm/": "compiler/llvm",
    "llvm-c/": "compiler/llvm",
    "gloo/": "distributed/gloo/library",
    "Python.h": "python",
}

INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)[>"]')


def objection(file: Path, header: str) -> str | None:
    """Why `file`, a path relative to SRC, may not include `header`."""
    for prefix, folder in CONFINED.items():
        if header.startswith(prefix) and not file.is_relative_to(folder):
            return f"only {folder} may include {header}"
    if ".." in header.split("/"):
        return f'write {header} as "rushlight/<folder>/<name>.h"'
    if header.startswith("rushlight/") and header != "rushlight/backend.h":  # It includes none.
        own, other = file.parts[0], header.split("/")[1]
        if other not in LAYERS[: LAYERS.index(own) + 1]:
            return f"{own} may not include {header}"
    return None


def findings(source: Path) -> Iterator[str]:
    for path in sorted([*source.glob("*/**/*.h"), *source.glob("*/**/*.cpp")]):
        file = path.relative_to(source)
        if file.parts[0] not in LAYERS:
            yield f"{path}: give {file.parts[0]} its place in LAYERS"
            continue
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if (match := INCLUDE.match(line)) and (reason := objection(file, match[1])):
                yield f"{path}:{number}: {reason}"


if __name__ == "__main__":
    sys.exit("\n".join(findings(Path(sys.argv[1]))) or None)

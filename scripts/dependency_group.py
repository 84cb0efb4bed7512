"""Prints the requirements of a dependency group of pyproject.toml, for any version of pip."""

import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

PYPROJECT = Path(__file__).resolve().parents[1] / "pyproject.toml"
GROUPS = tomllib.loads(PYPROJECT.read_text())["dependency-groups"]


def requirements(group: str) -> Iterator[str]:
    for entry in GROUPS[group]:
        yield from [entry] if isinstance(entry, str) else requirements(entry["include-group"])


if __name__ == "__main__":
    print(*requirements(sys.argv[1]))

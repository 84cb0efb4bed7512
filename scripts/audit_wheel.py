"""Checks that a wheel is small and self-contained, and prints the platform tag that it earns.

usage: audit_wheel.py WHEEL
"""

import platform
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

MAX_BYTES = 30_000_000
OLDEST_PLATFORM = 17
SYSTEM_LIBRARY = re.compile(
    r"(libc|libm|libdl|libpthread|librt|libgcc_s|libstdc\+\+|ld-linux.*)\.so"
)

# For each version of libstdc++'s symbols, the first manylinux_2_N that promises it.
FIRST_PLATFORM = {
    "GLIBCXX_3.4": {29: 34, 30: 35, 33: 39, 34: 42},
    "CXXABI_1.3": {13: 34, 15: 39},
}


def readelf(option: str, file: Path) -> str:
    return subprocess.check_output(["readelf", "--wide", option, file], text=True)


def oldest_platform(library: Path) -> int | None:
    """The N of the first manylinux_2_N that has all that `library` asks for, if we know one."""
    needs = readelf("--version-info", library).partition("Version needs")[2]
    minors = [int(minor) for minor in re.findall(r"Name: GLIBC_2\.(\d+)", needs)]
    for family, platforms in FIRST_PLATFORM.items():
        for version in re.findall(rf"Name: {re.escape(family)}\.(\d+)", needs):
            able = [minor for last, minor in platforms.items() if int(version) <= last]
            if not able:
                return None
            minors.append(min(able))
    return max([OLDEST_PLATFORM, *minors])


def check_library(library: Path) -> None:
    dynamic = readelf("--dynamic", library)
    for needed in re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic):
        if not SYSTEM_LIBRARY.match(needed) and not library.with_name(needed).exists():
            sys.exit(f"{library.name} needs {needed}, which is neither in the wheel nor in glibc")
    for search_path in re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", dynamic):
        if search_path != "$ORIGIN":
            sys.exit(f"{library.name} looks for libraries in {search_path}")
    if ".symtab" in readelf("--sections", library):
        sys.exit(f"{library.name} is not stripped")


def audit(wheel: Path) -> str:
    size = wheel.stat().st_size
    print(f"The wheel has {size / 1e6:.1f} MB of {MAX_BYTES / 1e6:.0f} allowed.", file=sys.stderr)
    if size >= MAX_BYTES:
        sys.exit(f"{wheel.name} is too large")
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
        minors = []
        for library in Path(folder).rglob("*.so*"):
            check_library(library)
            minors.append(oldest_platform(library))
    system = "linux" if None in minors else f"manylinux_2_{max(filter(None, minors))}"
    return f"{system}_{platform.machine()}"


if __name__ == "__main__":
    print(audit(Path(sys.argv[1])))

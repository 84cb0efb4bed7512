"""The scripts that guard the build must themselves be able to fail."""

import random
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "scripts"


def run(script, argument):
    command = [sys.executable, SCRIPTS / script, argument]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("file", "header", "complaint"),
    [
        ("ops/a/b.cpp", '"rushlight/ir/tile.h"', ""),
        ("compiler/llvm/a.cpp", "<llvm/IR/Module.h>", ""),
        ("ir/a.h", '"rushlight/ops/b.h"', "a.h:1: ir may not include rushlight/ops/b.h"),
        ("ir/a.h", '"../ops/b.h"', "write ../ops/b.h as"),
        ("compiler/cpu/a.cpp", "<llvm/IR/Module.h>", "only compiler/llvm may include"),
        ("tensor/a.cpp", "<Python.h>", "only python may include"),
        ("novel/a.cpp", "<vector>", "give novel its place"),
    ],
)
def test_layering(tmp_path, file, header, complaint):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f"#include {header}\n")
    done = run("check_layers.py", tmp_path)
    assert done.returncode == bool(complaint)
    assert complaint in done.stderr


def audit(folder, content):
    wheel = folder / "test.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("package/libtest.so", content)
    return run("audit_wheel.py", wheel)


def test_large_wheel_is_refused(tmp_path):
    done = audit(tmp_path, random.Random(0).randbytes(30_000_000))
    assert done.returncode == 1
    assert "too large" in done.stderr


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["-s"], ""),
        ([], "is not stripped"),
        (["-s", "-lsleef"], "needs libsleef.so.3"),
        (["-s", "-Wl,-rpath,/opt"], "looks for libraries in /opt"),
    ],
)
def test_wheel_must_be_self_contained(tmp_path, flags, complaint):
    library = tmp_path / "libtest.so"
    command = ["clang-19", "-shared", "-xc", "/dev/null", "-Wl,--no-as-needed", "-o", library]
    subprocess.run([*command, *flags], check=True)
    done = audit(tmp_path, library.read_bytes())
    assert done.returncode == bool(complaint)
    assert complaint in done.stderr
    assert done.stdout.startswith("manylinux_2_17_") != bool(complaint)

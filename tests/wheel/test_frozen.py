"""Programs that PyInstaller froze with the wheel's hooks, run with no environment at all."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

APP = Path(__file__).with_name("app")


def run(program, folder, **variables):
    done = subprocess.run(
        [program], cwd=folder, env=variables, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def frozen(with_transformers, opencl_wheel, tmp_path_factory):
    """Holds the app in both forms, frozen beside another `torch`. Its sources are gone."""
    with_transformers.pip("install", opencl_wheel)
    home = tmp_path_factory.mktemp("frozen")
    sources = shutil.copytree(APP, home / "sources")
    (other := sources / "installed" / "torch").mkdir(parents=True)
    (other / "__init__.py").write_text("raise SystemExit('the other torch')")
    variables = {
        "PATH": os.environ["PATH"],  # For objdump and ldd.
        "PYINSTALLER_CONFIG_DIR": str(sources / "config"),
        "PYINSTALLER_ZLIB_COMPRESSION_LEVEL": "1",  # Quicker and larger than the default.
        "PYTHONPATH": str(other.parent),
        "RUSHLIGHT_CACHE_DIR": str(sources / "cache"),
    }

    def rushlight(*arguments):
        with_transformers.run("rushlight", *arguments, **variables)

    rushlight("run", sources / "app.py")
    rushlight("cache", "export", sources / "rushlight-kernels")
    places = [f"--workpath={sources / 'work'}", f"--distpath={home}"]
    rushlight("run", "-m", "PyInstaller", *places, sources / "both.spec")
    shutil.rmtree(sources)
    shutil.rmtree(with_transformers.packages / "rushlight_opencl")
    shutil.rmtree(*with_transformers.packages.glob("rushlight_opencl-*.dist-info"))
    return home


@pytest.fixture(scope="module")
def one_file(frozen):
    return frozen / "one_file"


@pytest.fixture(scope="module")
def expected():
    """The model's part is PyTorch's, and the kernels' parts are their formulas."""
    text = (APP / "app.py").read_text()
    model = text[text.index("def losses") : text.index("if __name__")]
    program = f"import torch\n{model}print(list(losses()))"
    losses = json.loads(subprocess.check_output([sys.executable, "-E", "-c", program]))
    return {
        "names": ["rushlight", "rushlight.triton", "2.13.0", "the app"],
        "losses": pytest.approx(losses, rel=1e-5),
        "script": [x + x * x for x in range(5)],
        "module": [6 * x * x + 1 for x in range(5)],
    }


def test_one_file_is_under_60_mb(one_file):
    assert one_file.stat().st_size < 60e6


def test_starts_from_exported_kernels(one_file, expected, tmp_path):
    done = run(one_file, tmp_path, RUSHLIGHT_DEBUG="1")
    assert json.loads(done.stdout) == expected
    assert "read from the cache" in done.stderr
    assert "compiled" not in done.stderr


def test_compiles_for_another_processor(one_file, expected, tmp_path):
    done = run(one_file, tmp_path, RUSHLIGHT_DEBUG="1", RUSHLIGHT_CPU="x86-64")
    assert json.loads(done.stdout) == expected
    assert "power_sum for x86-64: compiled" in done.stderr


def test_kernels_ignore_namesakes_in_the_working_directory(one_file, expected, tmp_path):
    shutil.copytree(APP, tmp_path, dirs_exist_ok=True)
    for file in tmp_path.rglob("*.py"):
        file.write_text(file.read_text().replace("x * factor", "x - factor"))
    assert json.loads(run(one_file, tmp_path).stdout) == expected


def test_folder_runs_and_has_what_gpus_and_ranks_need(frozen, expected, tmp_path):
    folder = frozen / "folder"
    assert json.loads(run(folder / "app", tmp_path).stdout) == expected
    files = {file.name for file in folder.rglob("*")}
    assert {"libdevice.10.bc", "libgloo.so.0", "THIRD_PARTY_NOTICES.md"} <= files


def test_includes_an_installed_plugin(one_file, expected, tmp_path):
    # PoCL runs the system's linker.
    variables = {"PATH": os.defpath, "POCL_CACHE_DIR": str(tmp_path), "RUSHLIGHT_DEBUG": "1"}
    done = run(one_file, tmp_path, KERNEL_DEVICE="opencl", **variables)
    assert json.loads(done.stdout) == expected
    assert "power_sum for opencl: compiled" in done.stderr


def test_the_plugin_links_nothing_of_rushlight(frozen):
    [library] = (frozen / "folder").rglob("librushlight_opencl.so")
    needed = subprocess.check_output(["patchelf", "--print-needed", library], text=True)
    assert "libOpenCL.so.1" in needed and "rushlight" not in needed


def test_each_stand_in_has_a_hook(bare):
    names = bare.run("python", "-c", "import _rushlight_redirect as r; print(*r.STAND_INS)")
    hooks = bare.packages.glob("_rushlight_pyinstaller/pre_safe_import_module/*.py")
    assert {hook.stem.removeprefix("hook-") for hook in hooks} == set(names.split())

"""Installs the wheel into a new environment, far from the checkout, PyTorch and any compiler."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--wheel", type=Path, required=True, help="the wheel to test")
    parser.addoption(
        "--libraries-of", required=True, help="an interpreter with transformers and no PyTorch"
    )


class Installation:
    def __init__(self, folder, wheel, base_python):
        self.folder = folder
        subprocess.run([base_python, "-m", "venv", "--without-pip", folder], check=True)
        self.pip("install", wheel)
        [self.packages] = folder.glob("lib/python*/site-packages")

    def pip(self, command, *arguments):
        pip = [sys.executable, "-I", "-m", "pip", "--python", self.folder / "bin" / "python"]
        subprocess.run([*pip, command, "--quiet", "--no-index", *arguments], check=True)

    def attempt(self, program, *arguments, **variables):
        """Runs a program of the environment. Only the model hub's settings are passed on."""
        kept = ("HOME", "HF_", "SSL_", "XDG_CACHE_HOME", "HTTPS_PROXY", "https_proxy")
        environment = {name: value for name, value in os.environ.items() if name.startswith(kept)}
        environment |= {"PATH": "/nonexistent", "RUSHLIGHT_CACHE_DIR": str(self.folder / "kernels")}
        return subprocess.run(
            [self.folder / "bin" / program, *arguments],
            cwd=self.folder,
            env=environment | variables,
            capture_output=True,
            text=True,
            timeout=900,
        )

    def run(self, *arguments, **variables):
        done = self.attempt(*arguments, **variables)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()


@pytest.fixture(scope="session")
def wheel(pytestconfig):
    return pytestconfig.getoption("--wheel").resolve()


@pytest.fixture(scope="session")
def bare(tmp_path_factory, pytestconfig, wheel):
    """The wheel and no other package."""
    python = pytestconfig.getoption("--libraries-of")
    return Installation(tmp_path_factory.mktemp("bare"), wheel, python)


@pytest.fixture(scope="session")
def with_transformers(tmp_path_factory, pytestconfig, wheel):
    python = pytestconfig.getoption("--libraries-of")
    installation = Installation(tmp_path_factory.mktemp("transformers"), wheel, python)
    where = [python, "-I", "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"]
    (installation.packages / "libraries.pth").write_bytes(subprocess.check_output(where))
    return installation


@pytest.fixture(scope="session")
def opencl_wheel(with_transformers, tmp_path_factory):
    """plugins/opencl, built away from the checkout. Those libraries include its build tool."""
    folder = tmp_path_factory.mktemp("opencl")
    source = shutil.copytree(Path(__file__).parents[2] / "plugins" / "opencl", folder / "source")
    with_transformers.pip("wheel", "--no-deps", "--no-build-isolation", "-w", folder, source)
    [built] = folder.glob("*.whl")
    return built

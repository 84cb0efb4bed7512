"""Builds examples/cpp against the installed wheel, and compares what it prints with PyTorch."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

EXAMPLE = Path(__file__).parents[2] / "examples" / "cpp"


@pytest.fixture(scope="module")
def expected():
    """The example's losses and chances, from the same float32 start but trained in float64."""
    generator = torch.Generator().manual_seed(0)
    points, weight, bias, output = (
        torch.randn(shape, generator=generator).double()
        for shape in [(256, 2), (24, 2), (24,), (2, 24)]
    )
    output *= 0.1
    classes = (points.prod(1) > 0).long()
    optimizer = torch.optim.SGD([each.requires_grad_() for each in (weight, bias, output)], lr=0.2)

    def logits(x):
        return F.linear(F.rms_norm(F.gelu(F.linear(x, weight, bias)), (24,), eps=1e-5), output)

    losses = []
    for _ in range(101):
        optimizer.zero_grad()
        loss = F.cross_entropy(logits(points), classes)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 3
    probes = torch.tensor([[1, 1], [1, -1], [-1, 1], [-1, -1]]).double()
    return losses[::20] + logits(probes).softmax(1)[:, 1].tolist()


@pytest.fixture(scope="module", params=["g++", "clang++-19"])
def build(request, bare, tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    prefix = bare.run("python", "-c", "import torch; print(torch.utils.cmake_prefix_path)")
    source = shutil.copytree(EXAMPLE, folder / "source")
    settings = [
        f"-DCMAKE_PREFIX_PATH={prefix}",
        f"-DCMAKE_CXX_COMPILER={request.param}",
        "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror",
    ]
    subprocess.run(["cmake", "-S", source, "-B", folder, "-G", "Ninja", *settings], check=True)
    subprocess.run(["cmake", "--build", folder], check=True)
    return folder


def run(build, *arguments, **variables):
    """With a kernel cache of its own, and no program on the path."""
    environment = {"PATH": "/nonexistent", "RUSHLIGHT_CACHE_DIR": str(build / "kernels")}
    return subprocess.run(
        [build / "train", *arguments],
        cwd="/",
        env=environment | variables,
        capture_output=True,
        text=True,
        timeout=300,
    )


def test_trains_as_pytorch_does(build, expected):
    done = run(build)
    assert (done.returncode, done.stderr) == (0, "")
    printed = [float(number) for number in re.findall(r"\d+\.\d+", done.stdout)]
    assert printed == pytest.approx(expected, abs=1e-5)


def test_catches_the_librarys_errors(build):
    done = run(build, "abacus")
    assert done.returncode == 1
    assert re.match("train: .*abacus", done.stderr)


def test_links_nothing_but_the_wheel_and_the_c_and_cpp_runtimes(build, bare):
    loaded = dict(
        re.findall(r"(\S+)\.so\S* => (\S+)", run(build, LD_TRACE_LOADED_OBJECTS="1").stdout)
    )
    assert Path(loaded.pop("librushlight")) == bare.packages / "rushlight" / "librushlight.so"
    assert set(loaded) <= {"libstdc++", "libgcc_s", "libm", "libc"}


def test_headers_include_only_each_other_and_the_standard_library(bare):
    folder = bare.packages / "rushlight" / "include"
    assert [path.name for path in folder.iterdir()] == ["rushlight"]
    text = "".join(path.read_text() for path in folder.rglob("*.h"))
    # The names of the C++ standard's headers have no dot and no slash. backend.h has two of C's.
    included = set(re.findall(r'(?m)^#include [<"](.*[./].*)[>"]', text)) - {"stddef.h", "stdint.h"}
    assert "rushlight/tensor/tensor.h" in included
    assert [name for name in included if not (folder / name).exists()] == []

"""Finding plug-ins, overrides, and each way of being broken. Each case has its own process."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest
import torch

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    strict = ["-std=c99", "-D_POSIX_C_SOURCE=200112L", "-pedantic", "-Wall", "-Werror"]
    build = [os.environ.get("CC", "clang-19"), "-shared", "-fPIC", f"-I{ROOT}/build/include"]
    source = Path(__file__).with_name("toy.c")
    subprocess.run([*build, *strict, source, "-o", folder / "toy.so"], check=True)
    subprocess.run([*build, "-xc", "/dev/null", "-o", folder / "empty.so"], check=True)
    return folder


class Site:
    def __init__(self, folder, libraries):
        self.folder, self.libraries = folder, libraries

    def install(self, name="toy", package="toy_package", code="library = f'{folder}/toy.so'"):
        (self.folder / f"{package}.py").write_text(f"folder = {str(self.libraries)!r}\n{code}")
        (record := self.folder / f"{package}-1.dist-info").mkdir()
        (record / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        (record / "entry_points.txt").write_text(
            f"[rushlight.backends]\n{name} = {package}:library"
        )
        return self

    def attempt(self, *arguments, **variables):
        path = os.pathsep.join([str(self.folder), *sys.path])
        # A toy that fails to compile must not find what one that pretends to has left.
        variables |= {"PYTHONPATH": path, "USE_RUSHLIGHT": "1", "RUSHLIGHT_CACHE_LIMIT_MB": "0"}
        command = [sys.executable, *arguments]
        return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)

    def run(self, code, **variables):
        done = self.attempt("-c", "import json, sys, torch\n" + dedent(code), **variables)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    def error_of(self, statement, **variables):
        """The error, which must be the same again, and must leave the other devices working."""
        code = f"""
            for _ in range(2):
                try:
                    {statement}
                except Exception as error:
                    print(type(error).__name__, error)
            torch.manual_seed(1)
            assert torch.tensor([1, 2]).cuda().cpu().tolist() == [1, 2]
        """
        first, second = self.run(code, **variables).splitlines()
        assert first == second
        return first


@pytest.fixture
def site(tmp_path, libraries):
    return Site(tmp_path, libraries)


def test_nothing_is_looked_for_until_it_is_named(site):
    site.install().run("""
        from torch import nn, triton
        torch.manual_seed(5), torch.device("cpu"), torch.is_autocast_enabled("cpu")
        assert not hasattr(torch, "npu")
        assert not {"importlib.metadata", "toy_package"} & set(sys.modules)
        assert not hasattr(torch, "to") and hasattr(torch, "toy")
        assert "toy_package" not in sys.modules
        assert torch.toy.device_count() == 2 and not torch.toy.is_initialized()
        assert torch.toy.initial_seed() == 5
    """)


def test_a_package_in_an_archive_is_found(site):
    archive = shutil.make_archive(site.libraries / "packed", "zip", site.install().folder)
    shutil.rmtree(site.folder)
    site.run(f"""
        assert not hasattr(torch, "toy")
        sys.path.append({archive!r})
        assert torch.toy.device_count() == 2
    """)


def test_devices_and_copies(site):
    site.install().install("twin", "other").run("""
        x = torch.tensor([1.5, 2.5], device="toy")
        assert (str(x.device), x.is_cuda, x.is_cpu) == ("toy:0", False, False)
        with torch.toy.device(1):
            assert torch.empty(1, device="toy").device.index == torch.toy.current_device() == 1
            assert torch.twin.current_device() == torch.cuda.current_device() == 0
        assert torch.toy.current_device() == 0 and torch.get_device_module("toy") is torch.toy
        moved = x.to("toy:1").to("twin").cuda().to("toy", non_blocking=True)
        assert moved.tolist() == [1.5, 2.5]
        assert torch.toy.memory_allocated() > 0 == torch.twin.memory_allocated()
        assert torch.toy.current_stream().query()
    """)


def test_an_override_computes_and_keeps_the_derivative(site):
    a, b = torch.arange(6.0).view(2, 3) - 2, torch.arange(12.0).view(4, 3)
    printed = site.install().run(f"""
        a, b = (torch.tensor(x, device="toy") for x in {[a.tolist(), b.tolist()]})
        product = a.requires_grad_().mm(b.T)
        assert product.grad_fn is not None
        print(product.tolist())
    """)
    assert json.loads(printed) == (a @ b.T).tolist()


ON_TOY = "torch.tensor([[1.0, 2.0]], device='toy')"


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        (f"{ON_TOY}.mm({ON_TOY})", r"RuntimeError .*\[1, 2\]"),
        (f"{ON_TOY}.mm(torch.empty(2, 1))", "RuntimeError .*same device.*toy:0 and cpu"),
        ("x = torch.empty(2, 2, dtype=torch.float64, device='toy'); x.mm(x)", ".*'gemm'.*compiler"),
        ("torch.empty(1, device='toy:2')", "RuntimeError there is no device toy:2: .* found 2"),
        ("torch.empty(1 << 40, device='toy')", "OutOfMemoryError toy out of memory"),
        ("torch.toy.Stream()", "NotImplementedError .*toy:0 has no stream but the default"),
        ("torch.toy.Event().record()", "NotImplementedError .*toy:0 has no events"),
        ("torch.toy.synchronize('cpu')", "ValueError .*toy, but got cpu"),
        (f"torch.from_dlpack({ON_TOY})", "BufferError .*toy:0"),
        ("torch.device('toys')", "RuntimeError invalid device string 'toys'"),
    ],
)
def test_refusals(site, statement, error):
    assert re.match(error, site.install().error_of(statement))


UNUSABLE = "the plug-in 'toy' of toy_package cannot be used: "


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("version", UNUSABLE + "it was built for version 99 .* has version 1"),
        ("null_table", UNUSABLE + "rushlight_backend returned null"),
        ("null_entries", UNUSABLE + "its table lacks copy, launch"),
        ("some_streams", UNUSABLE + ".* lacks record, hold, query, elapsed, release_event"),
        ("dlpack", UNUSABLE + "its dlpack_type, 2, is that of a built-in device"),
        ("null_override", UNUSABLE + "its override number 0 is null"),
        ("unknown_op", UNUSABLE + ".* there is no operator named 'frobnicate'"),
        ("composed_op", UNUSABLE + "it overrides 'contiguous', which is made of other ops"),
        ("view_op", UNUSABLE + "it overrides 'permute'"),
        ("count", "the plug-in 'toy' failed while counting its devices: it is a toy"),
        ("open", "the plug-in 'toy' failed while opening toy:0: it is a toy"),
        ("warp_size", ".* describing toy:0: warp_size must be a power of two"),
        ("nameless", ".* describing toy:0: name, .* must not be null"),
        ("misaligned", ".* allocating .* not a multiple of 256"),
        ("copy", ".* copying 8 bytes: it is a toy"),
        ("override", ".* running its override of mm: it is a toy"),
        ("load", ".* loading kernel 'exp': it is a toy"),
        ("launch", ".* launching kernel 'exp': it is a toy"),
    ],
)
def test_a_broken_library(site, fault, error):
    statement = f"x = {ON_TOY}; x.mm(x.T).exp()"
    assert re.match("RuntimeError " + error, site.install().error_of(statement, TOY_FAULT=fault))


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("import absent_module", "ModuleNotFoundError: No module named 'absent_module'"),
        ("", "AttributeError: .*'library'"),
        ("library = 5", "toy_package:library must be the path of a library, but is 5"),
        ("library = f'{folder}/absent.so'", ".*absent.so: cannot open shared object file"),
        (
            "library = f'{folder}/empty.so'",
            ".*empty.so does not export the function rushlight_backend",
        ),
    ],
)
def test_a_broken_package(site, code, error):
    statement = "assert not torch.toy.is_available(); torch.ones(1, device='toy')"
    assert re.match(f"RuntimeError {UNUSABLE}{error}", site.install(code=code).error_of(statement))


def test_names_that_are_taken(site):
    site.install().install("toy", "rival").install("cuda", "usurper").install("abs", "third")
    site.install("sound", "fourth", "import torch; library = f'{folder}/toy.so'")
    (damaged := site.folder / "damaged-1.dist-info").mkdir()
    (damaged / "entry_points.txt").write_text("[rushlight.backends]\nno equals sign")
    assert re.search("toy_package|rival", error := site.error_of("torch.device('toy')"))
    assert "several packages give that name" in error
    assert "torch.abs exists already" in site.error_of("torch.device('abs')")
    listed = site.attempt("-m", "rushlight", "info").stdout
    assert "of usurper cannot be used: that is the name of a built-in type" in listed
    assert re.search(r"(?m)^sound:1 +toy, none", listed)


def test_a_forked_process_is_refused_the_device_and_keeps_the_others(site):
    printed = site.install().run(f"""
        import os
        x = {ON_TOY}
        if os.fork() == 0:
            try:
                x.cpu()
            except RuntimeError as error:
                del x
                torch.cuda.Stream().synchronize()
                print(error, flush=True)
            os._exit(0)
        os.wait()
        assert x.tolist() == [[1, 2]]
    """, RUSHLIGHT_SIMULATOR="1")  # fmt: skip
    assert "'toy' cannot be used in a process that was forked" in printed


@pytest.mark.parametrize(
    ("fault", "failure"),
    [
        ("idle", "program_id: element 0 is 0, but should be 1;"),
        ("crash", "the process ended .* -6"),
    ],
)
def test_conform_names_what_fails_and_goes_on(site, fault, failure):
    only = ["--only=memory.copies", "--only=*.streams", "--only=program.[gr]*"]
    done = site.install().attempt("-m", "rushlight", "conform", "toy", *only, TOY_FAULT=fault)
    assert done.returncode == 1
    assert re.search(r"memory.copies +ok\nruntime.streams +skipped: .*\n", done.stdout)
    assert re.search(rf"program.grid +FAILED: {failure}", done.stdout)
    assert "Failed: program.grid, program.rearrange\ntoy passes 1 of 3 checks" in done.stdout


def test_the_walk_through_quotes_code_that_is_tested():
    page = (ROOT / "docs" / "backends.md").read_text()
    quotes = re.findall(r"\]\(\.\./(\S+)\):\n\n```\w+\n(.*?)```", page, re.DOTALL)
    assert len(quotes) >= 6
    for file, quote in quotes:
        assert " ".join(quote.split()) in " ".join((ROOT / file).read_text().split())

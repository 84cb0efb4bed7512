"""The `rushlight` command. `run` is compared with Python itself."""

import os
import subprocess
import sys

import pytest

COMPUTE = "import torch; torch.ones(3).exp()"


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_CACHE_DIR", str(tmp_path / "kernels"))
    monkeypatch.setenv("USE_RUSHLIGHT", "0")
    monkeypatch.chdir(tmp_path)


def python(*arguments, **variables):
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, env=os.environ | variables, input="typed", capture_output=True, text=True
    )


def rushlight(*arguments, **variables):
    return python("-m", "rushlight", *arguments, **variables)


def table(*arguments, **variables):
    done = rushlight(*arguments, **variables)
    assert done.returncode == 0, done.stderr
    return {line[:14].strip(): line[14:] for line in done.stdout.splitlines()}


@pytest.mark.parametrize(
    "program",
    [
        "import sys; print(sys.argv, sys.path[0], __name__, __file__, input())",
        "raise SystemExit(7)",
        "def fail():\n    1 / 0\nfail()",
        "not python at all",
        "import os; os.kill(os.getpid(), 15)",
        None,
    ],
)
def test_run_behaves_as_python_does(tmp_path, program):
    (tmp_path / "folder").mkdir()
    if program:
        (tmp_path / "folder" / "script.py").write_text(program)
    arguments = ["folder/script.py", "--help", "--", "two words", "-h"]
    ours, theirs = rushlight("run", *arguments), python(*arguments)
    assert ours.returncode == theirs.returncode
    assert (ours.stdout, ours.stderr) == (theirs.stdout, theirs.stderr)


def test_run_redirects_the_script_and_its_children(tmp_path):
    (tmp_path / "script.py").write_text(
        "import subprocess, sys, torch\n"
        "print(torch.__name__, flush=True)\n"
        "subprocess.run([sys.executable, '-c', 'import torch; print(torch.__name__)'])"
    )
    assert rushlight("run", "script.py").stdout.split() == ["rushlight"] * 2
    assert rushlight("run", "-m", "script").stdout.split() == ["rushlight"] * 2


def test_run_refuses_if_the_hook_did_not_start():
    program = """
import sys, _rushlight_redirect, rushlight.cli
sys.meta_path[:] = [f for f in sys.meta_path if not isinstance(f, _rushlight_redirect.Finder)]
sys.exit(rushlight.cli.main(["run", "script.py"]))
"""
    done = python("-c", program)
    assert done.returncode == 1
    assert "rushlight_redirect.pth did not run" in done.stderr


@pytest.mark.parametrize("arguments", [[], ["run"], ["nonsense"], ["cache", "nonsense"]])
def test_misuse_shows_usage(arguments):
    done = rushlight(*arguments)
    assert done.returncode == 2
    assert done.stderr.startswith("usage: rushlight")


def test_info_shows_the_settings_in_force(tmp_path):
    rows = table("info", RUSHLIGHT_NUM_THREADS="3", RUSHLIGHT_CPU="x86-64", USE_RUSHLIGHT="1")
    assert rows["threads"] == "3" and rows["rushlight"].endswith("/rushlight")
    assert ", x86-64, " in rows["cpu"]
    assert rows["cache"] == str(tmp_path / "kernels")
    assert rows["import torch"].startswith("gives rushlight")


def test_info_shows_a_gpu_or_why_there_is_none():
    assert ", sm_" in table("info", RUSHLIGHT_SIMULATOR="1")["cuda:0"]
    rows = table("info", RUSHLIGHT_SIMULATOR="0", CUDA_VISIBLE_DEVICES="")
    assert rows["cuda"].startswith("unavailable: ")
    assert rows["import torch"].startswith("is not redirected")


@pytest.mark.parametrize(
    "variable",
    ["RUSHLIGHT_CPU", "RUSHLIGHT_NUM_THREADS", "RUSHLIGHT_CACHE_LIMIT_MB", "USE_RUSHLIGHT"],
)
def test_info_names_a_bad_setting(variable):
    done = rushlight("info", **{variable: "nonsense"})
    assert done.returncode == 1
    assert done.stderr.startswith(f"rushlight: {variable}")
    assert "nonsense" in done.stderr


def test_exported_kernels_stand_behind_the_cache(tmp_path):
    def outcomes(**variables):
        done = rushlight("run", "-c", COMPUTE, RUSHLIGHT_DEBUG="1", **variables)
        assert done.returncode == 0, done.stderr
        return {line.split(": ")[2].partition(" in ")[0] for line in done.stderr.splitlines()}

    empty = rushlight("cache", "export")
    assert empty.returncode == 1 and "no kernel" in empty.stderr
    assert outcomes() == {"compiled"}
    kernels = {path.name for path in (tmp_path / "kernels").iterdir()}
    (tmp_path / "kernels" / "notes.txt").write_text("mine")
    assert rushlight("cache", "export", tmp_path / "kernels").returncode == 1
    assert rushlight("cache", "export").stdout.startswith(f"Exported {len(kernels)} kernel")
    exported = tmp_path / "rushlight-kernels"
    assert {path.name for path in exported.iterdir()} == kernels

    elsewhere = {"RUSHLIGHT_CACHE_DIR": "other", "RUSHLIGHT_EXPORTED_KERNELS": str(exported)}
    assert outcomes(**elsewhere) == {"read from the cache"}
    for path in exported.iterdir():
        path.write_bytes(path.read_bytes()[1:])
    damaged = {path: path.read_bytes() for path in exported.iterdir()}
    assert outcomes(**elsewhere) == {"compiled"}
    assert {path: path.read_bytes() for path in exported.iterdir()} == damaged


def test_cache_counts_kernels_and_clears_only_them(tmp_path):
    assert table("cache")["cached"] == "0 kernels, 0 bytes"
    assert rushlight("run", "-c", COMPUTE).returncode == 0
    count = sum(path.is_file() for path in (tmp_path / "kernels").rglob("*"))
    assert int(table("cache", "show")["cached"].split()[0]) == count > 0

    stranger = tmp_path / "kernels" / "notes.txt"
    stranger.write_text("mine")
    assert rushlight("cache", "clear").stdout.startswith(f"Deleted {count} kernel")
    assert [path for path in (tmp_path / "kernels").rglob("*") if path.is_file()] == [stranger]

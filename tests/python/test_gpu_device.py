"""Opening the device "cuda", each time in a process of its own."""

import os
import subprocess
import sys

import pytest
from cuda_support import SIMULATED, run_alone

gpu_only = pytest.mark.skipif(SIMULATED, reason="needs a GPU")


def run(program, **variables):
    """Both outputs of a program that may fail. The simulator is off unless it is asked for."""
    environment = os.environ | {"RUSHLIGHT_SIMULATOR": "0"} | variables
    done = subprocess.run(
        [sys.executable, "-c", "import os, rushlight as torch\n" + program],
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    return done.stdout.strip(), done.stderr


def test_without_a_device_opening_says_so():
    program = "print(torch.cuda.device_count())\ntorch.ones(2, device='cuda')"
    count, errors = run(program, CUDA_VISIBLE_DEVICES="")
    assert count == "0"
    assert "RuntimeError: CUDA is not available" in errors and "NVIDIA driver" in errors


def test_a_device_past_the_last_is_refused():
    _, errors = run("torch.ones(2, device='cuda:1')", RUSHLIGHT_SIMULATOR="1")
    assert "RuntimeError: there is no device cuda:1" in errors


IN_A_CHILD = """
if os.fork() == 0:
    print(torch.ones(3, device='cuda').sum().item())
else:
    os.wait()
"""


@gpu_only
def test_counting_devices_leaves_them_usable_after_fork():
    assert run("assert torch.cuda.is_available()" + IN_A_CHILD)[0] == "3.0"


@gpu_only
def test_use_after_fork_says_what_to_do():
    _, errors = run("x = torch.ones(1, device='cuda')" + IN_A_CHILD)
    assert "RuntimeError" in errors and "'spawn'" in errors


@gpu_only
def test_threads_copy_and_compute_at_once():
    program = """
from concurrent.futures import ThreadPoolExecutor
def work(size):
    sums = [(torch.full((size,), i).to('cuda') + 1).sum().item() for i in range(60)]
    return sums == [(i + 1) * size for i in range(60)]
print(all(ThreadPoolExecutor(4).map(work, [1, 3000, 30000, 100000])))
"""
    assert run(program) == ("True", "")


@gpu_only
def test_a_second_run_does_not_load_the_compiler(tmp_path):
    program = """
assert (torch.ones(8, device='cuda') * 2).cpu().tolist() == [2] * 8
print('librushlight_llvm' in open('/proc/self/maps').read())
"""
    loaded = [run_alone(program, RUSHLIGHT_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert loaded == ["True", "False"]

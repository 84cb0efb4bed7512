"""plugins/opencl on PoCL, which compiles slowly. So this runs only a part of `conform`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from small_training import train

SITE = Path(__file__).parents[3] / "build" / "plugins" / "site"

pytestmark = pytest.mark.skipif(
    not (SITE / "rushlight_opencl" / "librushlight_opencl.so").exists(),
    reason="`./dev test python` builds the plug-in",
)


def run(*arguments, **variables):
    variables |= {
        "PYTHONPATH": os.pathsep.join([str(SITE), *sys.path]),
        "USE_RUSHLIGHT": "1",
        "RUSHLIGHT_SIMULATOR": "1",
        "POCL_WORK_GROUP_SPECIALIZATION": "0",  # Or PoCL compiles each kernel twice.
    }
    command = [sys.executable, *arguments]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def conform(checks, **variables):
    return run(
        "-m",
        "rushlight",
        "conform",
        "opencl",
        *(f"--only={each}" for each in checks.split()),
        **variables,
    )


def test_conforms():
    checks = """
        memory.* runtime.* elementwise.bool elementwise.int8 elementwise.uint64 elementwise.float32
        atomic.int64 atomic.float16 program.grid program.control
    """
    assert "opencl passes 14 of 14 checks" in conform(checks)


def test_conforms_with_threads_in_groups():
    printed = conform(
        "dot.float16 program.rearrange program.control", RUSHLIGHT_OPENCL_GROUP_SIZE="32"
    )
    assert "opencl passes 3 of 3 checks" in printed


def test_serves_programs_and_trains_as_pytorch_does():
    losses = json.loads(run(Path(__file__).with_name("on_opencl.py")))
    assert losses == pytest.approx(train("cpu"), rel=1e-4)

"""The training example, as a user runs it."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import rushlight

SCRIPT = Path(__file__).parents[2] / "examples" / "train_gpt.py"
TINY = "--steps 20 --layers 1 --width 16 --heads 2 --context 12 --batch 4 --lr 0.02".split()


def train(out, *options, ours=True):
    environment = os.environ | {"USE_RUSHLIGHT": str(int(ours))}
    command = [sys.executable, SCRIPT, "--out", out, *TINY, *options]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def curve(out, *options, ours=True):
    result = train(out, *options, ours=ours)
    assert result.returncode == 0, result.stderr
    return rushlight.load(out / "checkpoint.pt")["losses"]


def test_a_resumed_run_follows_the_same_curve(tmp_path):
    whole = curve(tmp_path / "whole", "--dropout", "0.1")
    assert whole[-1] < 0.9 * whole[0]
    assert curve(tmp_path, "--dropout", "0.1", "--stop-at", "7") == whole[:7]
    assert "--resume" in train(tmp_path).stderr
    assert curve(tmp_path, "--resume") == whole
    line = ElementTree.parse(tmp_path / "loss.svg").find("{*}polyline")
    assert len(line.get("points").split()) == 20


def test_bfloat16_on_a_gpu_stays_near_the_float32_curve(tmp_path):
    exact = curve(tmp_path / "exact", "--stop-at", "4")
    rounded = curve(tmp_path, "--stop-at", "4", "--device", "cuda", "--bfloat16")
    assert rounded != exact
    assert rounded == pytest.approx(exact, rel=2e-2)


def test_pytorch_can_take_over_a_run(tmp_path):
    whole = curve(tmp_path / "whole", "--text", __file__)
    curve(tmp_path, "--text", __file__, "--stop-at", "7")
    assert curve(tmp_path, "--resume", ours=False) == pytest.approx(whole, rel=1e-3)
